//! Reads the agent's ledger out of a stopped process.

use std::mem::offset_of;

use cuwhy_abi::blocks::{LEAF_BITS, LEAVES, StackId, Table};
use cuwhy_abi::ledger::{
    self, BlockTable, Call, HISTORY, Ledger, RegisteredKernel, STACK_DEPTH, Stack,
};
use cuwhy_cuda::{
    Address, Arguments, Array, Bytes, Callee, CallingProgram, CudaFunction, Invocation,
    KernelHandle, Plain,
};
use cuwhy_debuginfo::ReadMemory;
use cuwhy_evidence::{Gap, KernelLimits, Limit, Totals};

/// The program can overwrite the ledger like any other memory, so nothing in it is trusted as an index.
#[derive(Clone, Copy)]
pub(crate) struct RemoteLedger<'a> {
    pub memory: &'a dyn ReadMemory,
    pub address: u64,
}

pub(crate) struct RawCall {
    pub sequence: u64,
    pub invocation: Invocation,
    pub stack: StackId,
    pub result: u32,
}

/// A CUDA call that a thread is in.
pub(crate) struct CurrentCall {
    pub call: RawCall,
    /// Where its return address lies.
    pub return_slot: u64,
    pub device_memory: Option<(u64, u64)>,
    pub kernel_limits: KernelLimits,
}

pub(crate) struct KnownHandle {
    pub created: StackId,
    pub end: Option<HandleEnd>,
    element_size: Bytes,
}

pub(crate) enum HandleEnd {
    Destroyed(StackId),
    Reset(StackId),
}

pub(crate) struct RawStack {
    pub function: Option<&'static CudaFunction>,
    pub return_addresses: Vec<u64>,
    pub replaced_heap_block: StackId,
}

impl<'a> RemoteLedger<'a> {
    fn at(&self, base: u64, offset: usize) -> u64 {
        self.memory
            .word(base.wrapping_add(offset as u64))
            .unwrap_or(0)
    }

    /// A word of [`Ledger`], by its offset.
    pub(crate) fn field(&self, offset: usize) -> u64 {
        self.at(self.address, offset)
    }

    pub(crate) fn totals(&self) -> Totals {
        Totals {
            processes: 0,
            calls: self.field(offset_of!(Ledger, calls)),
            failed_calls: self.field(offset_of!(Ledger, failures)),
            launches: self.field(offset_of!(Ledger, launches)),
        }
    }

    /// What the agent has had to leave out. `undescribed` names the functions that have a flag.
    pub(crate) fn gaps(&self, undescribed: &[String], has_found_overruns: bool) -> Vec<Gap> {
        let is_set = |offset: usize| self.field(offset) > 0;
        let counters = [
            (offset_of!(Ledger, unchecked_copies), Gap::UncheckedCopies),
            (
                offset_of!(Ledger, unsized_array_copies),
                Gap::UnsizedArrayCopies,
            ),
            (
                offset_of!(Ledger, unplanned_launches),
                Gap::UnplannedLaunches,
            ),
            (
                offset_of!(Ledger, launches_between_blocks),
                Gap::TouchingBlocks,
            ),
            (offset_of!(Ledger, stale_graph_launches), Gap::StaleBounds),
            (
                offset_of!(Ledger, launches_with_full_table),
                Gap::LimitReached(Limit::Blocks),
            ),
            (
                offset_of!(Ledger, lost_stacks),
                Gap::LimitReached(Limit::Stacks),
            ),
        ];
        let mut gaps = Vec::new();
        for (offset, gap) in counters {
            if is_set(offset) {
                gaps.push(gap);
            }
        }
        // A call that has been reported once needs no word for its later copies.
        if is_set(offset_of!(Ledger, unchecked_suspects)) && !has_found_overruns {
            gaps.push(Gap::UncheckedCopies);
        }
        if self.field(offset_of!(Ledger, stale_arguments)) > ledger::STALE_ARGUMENTS {
            gaps.push(Gap::LimitReached(Limit::StaleArguments));
        }
        for (index, name) in undescribed.iter().enumerate() {
            if is_set(offset_of!(Ledger, undescribed_calls) + 8 * index) {
                gaps.push(Gap::UndescribedCall(name.clone()));
            }
        }
        for index in 0..ledger::UNFOLLOWED {
            let word = self.field(offset_of!(Ledger, unfollowed_calls) + 8 * index);
            if word != 0
                && let Some(callee) = Callee::from_word(word)
            {
                gaps.push(Gap::UndescribedCall(callee.function().public_name().into()));
            }
        }
        gaps
    }

    fn call(&self, address: u64) -> Option<RawCall> {
        let field = |offset: usize| self.at(address, offset);
        let sequence = field(offset_of!(Call, sequence));
        if sequence == 0 {
            return None;
        }
        let callee = Callee::from_word(field(offset_of!(Call, function)))?;
        let words = std::array::from_fn(|index| field(offset_of!(Call, arguments) + 8 * index));
        Some(RawCall {
            sequence,
            invocation: Invocation::new(callee, Arguments(words), self),
            stack: field(offset_of!(Call, stack)) as StackId,
            result: field(offset_of!(Call, result)) as u32,
        })
    }

    /// What is remembered of a stream, an event, an executable graph or an array.
    pub(crate) fn handle(&self, value: u64) -> Option<KnownHandle> {
        let place =
            offset_of!(Ledger, handles) + ledger::handle_place(value) * size_of::<ledger::Handle>();
        let field = |offset: usize| self.field(place + offset);
        if value == 0 || field(offset_of!(ledger::Handle, value)) != value {
            return None;
        }
        let destroyed = field(offset_of!(ledger::Handle, destroyed)) as StackId;
        let was_reset =
            field(offset_of!(ledger::Handle, resets)) != self.field(offset_of!(Ledger, resets));
        let end = if destroyed != 0 {
            Some(HandleEnd::Destroyed(destroyed))
        } else if was_reset {
            Some(HandleEnd::Reset(
                self.field(offset_of!(Ledger, last_reset)) as StackId
            ))
        } else {
            None
        };
        Some(KnownHandle {
            created: field(offset_of!(ledger::Handle, created)) as StackId,
            end,
            element_size: Bytes(field(offset_of!(ledger::Handle, element_size))),
        })
    }

    /// Oldest first.
    pub(crate) fn history(&self) -> Vec<RawCall> {
        let place =
            |index| self.address + (offset_of!(Ledger, history) + index * size_of::<Call>()) as u64;
        let mut calls: Vec<_> = (0..HISTORY)
            .filter_map(|index| self.call(place(index)))
            .collect();
        calls.sort_by_key(|call| call.sequence);
        calls
    }

    /// A word of [`ledger::Thread`], by its offset.
    pub(crate) fn thread_field(&self, thread_pointer: u64, offset: usize) -> Option<u64> {
        let thread =
            Some(self.field(offset_of!(Ledger, thread_offset))).filter(|&offset| offset != 0)?;
        Some(self.at(thread_pointer.wrapping_add(thread), offset))
    }

    pub(crate) fn current_call(
        &self,
        thread_pointer: u64,
        stack_pointer: u64,
    ) -> Option<CurrentCall> {
        let offset =
            Some(self.field(offset_of!(Ledger, thread_offset))).filter(|&offset| offset != 0)?;
        let thread = thread_pointer.wrapping_add(offset);
        let return_slot = self.at(thread, offset_of!(ledger::Thread, outer_stack_pointer));
        let free = self.at(thread, offset_of!(ledger::Thread, free_bytes));
        let total = self.at(thread, offset_of!(ledger::Thread, total_bytes));
        let [threads, registers, static_shared, dynamic] = [0, 8, 16, 24]
            .map(|it| self.at(thread, offset_of!(ledger::Thread, kernel_limits) + it));
        let kernel_limits = KernelLimits {
            bounded_threads: (threads > 0).then_some(threads as u32),
            registers: (threads > 0).then_some(registers as u32),
            static_shared,
            dynamic_shared: (threads > 0).then_some(dynamic),
            ..KernelLimits::default()
        };
        let call = self.call(thread.wrapping_add(offset_of!(ledger::Thread, call) as u64))?;
        (return_slot > stack_pointer).then_some(CurrentCall {
            call,
            return_slot,
            kernel_limits,
            device_memory: (total > 0).then_some((free, total)),
        })
    }

    pub(crate) fn stack(&self, id: StackId) -> RawStack {
        let address = self.address
            + (offset_of!(Ledger, stacks) + usize::from(id) * size_of::<Stack>()) as u64;
        let frames =
            (0..STACK_DEPTH).map(|depth| self.at(address, offset_of!(Stack, frames) + 8 * depth));
        RawStack {
            function: Callee::from_word(self.at(address, offset_of!(Stack, function)))
                .filter(|_| id != 0)
                .map(Callee::function),
            return_addresses: frames.take_while(|&frame| frame != 0).collect(),
            replaced_heap_block: self.at(address, offset_of!(Stack, replaced_heap_block))
                as StackId
                * u16::from(id != 0),
        }
    }

    /// Whether an address is the host's stand-in for a `__device__` variable.
    pub(crate) fn has_symbol(&self, address: u64) -> bool {
        let count = (self.field(offset_of!(Ledger, symbol_count)) as usize).min(ledger::SYMBOLS);
        (0..count).any(|index| self.field(offset_of!(Ledger, symbols) + 8 * index) == address)
    }

    /// The wrapper of the binary that CUDA 11's runtime has last been told a kernel is in.
    pub(crate) fn binary_of(&self, stand_in: KernelHandle) -> Option<Address> {
        let count = self.field(offset_of!(Ledger, registered_kernel_count)) as usize;
        for number in (0..count).rev().take(ledger::REGISTERED_KERNELS) {
            let index = number % ledger::REGISTERED_KERNELS;
            let entry =
                offset_of!(Ledger, registered_kernels) + index * size_of::<RegisteredKernel>();
            if self.field(entry + offset_of!(RegisteredKernel, stand_in)) == stand_in.0 {
                let handle = self.field(entry + offset_of!(RegisteredKernel, binary));
                return self.memory.word(handle).map(Address);
            }
        }
        None
    }

    pub(crate) fn heap(self) -> RemoteTable<'a> {
        RemoteTable {
            ledger: self,
            offset: offset_of!(Ledger, heap),
        }
    }

    pub(crate) fn cuda(self) -> RemoteTable<'a> {
        RemoteTable {
            ledger: self,
            offset: offset_of!(Ledger, cuda),
        }
    }
}

impl CallingProgram for RemoteLedger<'_> {
    fn read<T: Plain>(&self, address: Address) -> Option<T> {
        let mut bytes = vec![0; size_of::<T>()];
        if !self.memory.read(address.0, &mut bytes) {
            return None;
        }
        T::read_from_bytes(&bytes).ok()
    }

    fn element_size(&self, array: Array) -> Option<Bytes> {
        let handle = self.handle(array.0)?;
        let is_known = handle.end.is_none() && handle.element_size != Bytes::ZERO;
        is_known.then_some(handle.element_size)
    }
}

pub(crate) struct RemoteTable<'a> {
    ledger: RemoteLedger<'a>,
    offset: usize,
}

impl Table for RemoteTable<'_> {
    fn word(&self, index: u64) -> u64 {
        let leaf = (index >> LEAF_BITS) as usize;
        match (leaf < LEAVES).then(|| {
            self.ledger
                .field(self.offset + offset_of!(BlockTable, leaves) + 8 * leaf)
        }) {
            None | Some(0) => 0,
            Some(leaf) => self
                .ledger
                .at(leaf, 8 * (index % (1 << LEAF_BITS)) as usize),
        }
    }

    fn largest(&self) -> Bytes {
        Bytes(
            self.ledger
                .field(self.offset + offset_of!(BlockTable, largest)),
        )
    }
}
