//! Reads the agent's ledger out of a stopped process.

use std::mem::offset_of;

use cuwhy_abi::blocks::{BlockIndex, LEAF_BITS, LEAVES, StackId};
use cuwhy_abi::ledger::{
    self, BlockTable, HISTORY, Ledger, LedgerCall, LedgerStack, LedgerThread, RegisteredKernel,
    STACK_DEPTH,
};
use cuwhy_abi::pieces::PoolKind;
use cuwhy_abi::python;
use cuwhy_cuda::{
    Address, Arguments, Array, Bytes, Callee, CallingProgram, CudaFunction, Effect, Invocation,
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
    pub device_memory: Option<(Bytes, Bytes)>,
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

#[derive(Default)]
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
                offset_of!(Ledger, lost_pieces),
                Gap::LimitReached(Limit::Pieces),
            ),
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
        let pools = [
            Gap::TorchAllocator,
            Gap::CupyAllocator,
            Gap::AnnouncedPieces,
        ];
        for (pool, gap) in PoolKind::ALL.into_iter().zip(pools) {
            if is_set(offset_of!(Ledger, unfollowed_pools) + 8 * pool as usize)
                && is_set(offset_of!(Ledger, launches))
            {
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
        let sequence = field(offset_of!(LedgerCall, sequence));
        if sequence == 0 {
            return None;
        }
        let callee = Callee::from_word(field(offset_of!(LedgerCall, function)))?;
        let words =
            std::array::from_fn(|index| field(offset_of!(LedgerCall, arguments) + 8 * index));
        Some(RawCall {
            sequence,
            invocation: Invocation::new(callee, Arguments(words), self),
            stack: field(offset_of!(LedgerCall, stack)) as StackId,
            result: field(offset_of!(LedgerCall, result)) as u32,
        })
    }

    /// What is remembered of a stream, an event, an executable graph or an array.
    pub(crate) fn handle(&self, value: u64) -> Option<KnownHandle> {
        let index = ledger::handle_place(value);
        let place = offset_of!(Ledger, handles) + index * size_of::<ledger::LedgerHandle>();
        let field = |offset: usize| self.field(place + offset);
        if value == 0 || field(offset_of!(ledger::LedgerHandle, value)) != value {
            return None;
        }
        let destroyed = field(offset_of!(ledger::LedgerHandle, destroyed)) as StackId;
        let resets_before = field(offset_of!(ledger::LedgerHandle, resets));
        let end = if destroyed != 0 {
            Some(HandleEnd::Destroyed(destroyed))
        } else if resets_before != self.field(offset_of!(Ledger, resets)) {
            let reset = self.field(offset_of!(Ledger, last_reset));
            Some(HandleEnd::Reset(reset as StackId))
        } else {
            None
        };
        Some(KnownHandle {
            created: field(offset_of!(ledger::LedgerHandle, created)) as StackId,
            end,
            element_size: Bytes(field(offset_of!(ledger::LedgerHandle, element_size))),
        })
    }

    /// Oldest first.
    pub(crate) fn history(&self) -> Vec<RawCall> {
        let mut calls = Vec::new();
        for index in 0..HISTORY {
            let offset = offset_of!(Ledger, history) + index * size_of::<LedgerCall>();
            calls.extend(self.call(self.address + offset as u64));
        }
        calls.sort_by_key(|call| call.sequence);
        calls
    }

    /// The address of a thread's own record.
    fn thread_record(&self, thread_pointer: u64) -> Option<u64> {
        let offset = self.field(offset_of!(Ledger, thread_offset));
        (offset != 0).then_some(thread_pointer.wrapping_add(offset))
    }

    /// A word of [`LedgerThread`], by its offset.
    pub(crate) fn thread_field(&self, thread_pointer: u64, offset: usize) -> Option<u64> {
        Some(self.at(self.thread_record(thread_pointer)?, offset))
    }

    pub(crate) fn current_call(
        &self,
        thread_pointer: u64,
        stack_pointer: u64,
    ) -> Option<CurrentCall> {
        let thread = self.thread_record(thread_pointer)?;
        let return_slot = self.at(thread, offset_of!(LedgerThread, outer_stack_pointer));
        if return_slot <= stack_pointer {
            return None;
        }
        let free = self.at(thread, offset_of!(LedgerThread, free_bytes));
        let total = self.at(thread, offset_of!(LedgerThread, total_bytes));
        Some(CurrentCall {
            call: self.call(thread.wrapping_add(offset_of!(LedgerThread, call) as u64))?,
            return_slot,
            kernel_limits: self.kernel_limits(thread),
            device_memory: (total > 0).then_some((Bytes(free), Bytes(total))),
        })
    }

    /// What the driver said of the kernel whose launch this thread has seen refused.
    fn kernel_limits(&self, thread: u64) -> KernelLimits {
        let word =
            |index: usize| self.at(thread, offset_of!(LedgerThread, kernel_limits) + 8 * index);
        let [threads, registers, static_shared, dynamic_shared] = std::array::from_fn(word);
        let is_known = threads > 0;
        KernelLimits {
            bounded_threads: is_known.then_some(threads as u32),
            registers: is_known.then_some(registers as u32),
            static_shared: Bytes(static_shared),
            dynamic_shared: is_known.then_some(Bytes(dynamic_shared)),
            ..KernelLimits::default()
        }
    }

    pub(crate) fn stack(&self, id: StackId) -> RawStack {
        let place = offset_of!(Ledger, stacks) + usize::from(id) * size_of::<LedgerStack>();
        let field = |offset: usize| self.field(place + offset);
        let mut stack = RawStack::default();
        for depth in 0..STACK_DEPTH {
            match field(offset_of!(LedgerStack, frames) + 8 * depth) {
                0 => break,
                address => stack.return_addresses.push(address),
            }
        }
        // Number 0 stands for every stack that was not kept.
        if id != 0 {
            let callee = Callee::from_word(field(offset_of!(LedgerStack, function)));
            stack.function = callee.map(Callee::function);
            stack.replaced_heap_block =
                field(offset_of!(LedgerStack, replaced_heap_block)) as StackId;
        }
        stack
    }

    /// Python's frames of a stack, innermost first.
    pub(crate) fn python_places(&self, id: StackId) -> Vec<[u64; 2]> {
        const PLACE: usize = size_of::<[u64; 2]>();
        let first = offset_of!(Ledger, python_stacks) + usize::from(id) * python::DEPTH * PLACE;
        let offsets = (0..python::DEPTH).map(|depth| first + depth * PLACE);
        let places = offsets.map(|offset| [self.field(offset), self.field(offset + 8)]);
        places.take_while(|&[code, _]| code != 0).collect()
    }

    /// For each stack that has live blocks of CUDA's: its number, its allocations, those blocks, and their size.
    pub(crate) fn holders(&self) -> Vec<(StackId, [u64; 3])> {
        let count = self
            .field(offset_of!(Ledger, stack_count))
            .min(StackId::MAX.into()) as StackId;
        let mut holders = Vec::new();
        for id in 1..=count {
            let place = offset_of!(Ledger, stacks) + usize::from(id) * size_of::<LedgerStack>();
            let offsets = [
                offset_of!(LedgerStack, allocations),
                offset_of!(LedgerStack, live_blocks),
                offset_of!(LedgerStack, live_bytes),
            ];
            let counts @ [_, blocks, _] = offsets.map(|offset| self.field(place + offset));
            if blocks > 0 {
                holders.push((id, counts));
            }
        }
        holders
    }

    /// The number of the last launch, copy or allocation that succeeded, or of the oldest call that is remembered.
    pub(crate) fn last_work(&self) -> u64 {
        let history = self.history();
        let is_work = |call: &&RawCall| {
            call.result == 0
                && matches!(
                    call.invocation.effect,
                    Effect::Launch(_) | Effect::Transfer(_) | Effect::Allocate(_)
                )
        };
        match history.iter().rfind(is_work) {
            Some(call) => call.sequence,
            None => history
                .first()
                .map_or(0, |oldest| oldest.sequence.saturating_sub(1)),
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

impl BlockIndex for RemoteTable<'_> {
    fn word(&self, index: u64) -> u64 {
        let leaf = (index >> LEAF_BITS) as usize;
        if leaf >= LEAVES {
            return 0;
        }
        let entries = self
            .ledger
            .field(self.offset + offset_of!(BlockTable, leaves) + 8 * leaf);
        if entries == 0 {
            return 0;
        }
        self.ledger
            .at(entries, 8 * (index % (1 << LEAF_BITS)) as usize)
    }

    fn largest(&self) -> Bytes {
        Bytes(
            self.ledger
                .field(self.offset + offset_of!(BlockTable, largest)),
        )
    }
}
