//! Finds what an address points at.

use cuwhy_abi::blocks::{BlockEntry, BlockIndex};
use cuwhy_cuda::{Address, Bytes, Effect};
use cuwhy_debuginfo::{self as debuginfo, Home, demangle};
use cuwhy_evidence::{Block, Elements, Place, Storage, Variable};

use super::frames::name_as_written;
use super::observer::Observer;

pub(super) fn elements(of_type: debuginfo::DebugType) -> Option<Elements> {
    Some(Elements {
        type_name: of_type.name(),
        size: Bytes(of_type.size().filter(|&size| size > 0)?),
        is_number: matches!(of_type.shape(), debuginfo::TypeShape::Number),
    })
}

fn freed_entry(table: &impl BlockIndex, address: u64) -> Option<BlockEntry> {
    let holds = |entry: &BlockEntry| entry.freed.is_some() && entry.contains(Address(address));
    table.find(Address(address), holds)
}

fn frame_holds(frame: &debuginfo::MachineFrame, address: u64) -> bool {
    // A function that is not in a call may use this much below its stack pointer.
    let red_zone = if frame.is_in_call { 0 } else { 128 };
    let start = frame.stack_pointer().saturating_sub(red_zone);
    (start..frame.base.unwrap_or(0)).contains(&address)
}

fn inside(block: Block, address: u64) -> Place {
    let offset = address - block.start.0;
    Place::Block {
        block,
        offset: Bytes(offset),
    }
}

impl Observer<'_> {
    pub(crate) fn place(&self, address: u64) -> Place {
        // A thread's or a coroutine's stack may itself be a heap block.
        if let Some(place) = self.on_stack(address) {
            return place;
        }
        if let Some(block) = self.block_at(address) {
            return inside(block, address);
        }
        if let Some(place) = self.global_at(address) {
            return place;
        }
        match self.unmapped_block_at(address) {
            Some(block) => inside(block, address),
            None => self.mapped(address),
        }
    }

    /// Like [`Self::place`], but an address just past a heap block counts as that block's.
    pub(super) fn place_of_range(&self, address: u64) -> Place {
        // glibc's own bookkeeping follows each block, so nothing else can start there.
        if let Some(ledger) = self.ledger
            && self.image.has_glibc_heap
            && self.block_at(address).is_none()
            && let Some(entry) = ledger.heap().live_ending_at(Address(address))
            && self.is_glibc_chunk(&entry)
            && let Some(block) = self.block(entry)
        {
            return inside(block, address);
        }
        self.place(address)
    }

    pub(super) fn block_at(&self, address: u64) -> Option<Block> {
        let ledger = self.ledger?;
        if let Some(entry) = ledger.cuda().live_containing(Address(address)) {
            return self.block(entry);
        }
        let entry = ledger.heap().live_containing(Address(address))?;
        if self.image.has_glibc_heap && !self.is_glibc_chunk(&entry) {
            return None;
        }
        self.block(entry)
    }

    /// The driver may have mapped something of its own where a block was.
    pub(super) fn device_place(&self, address: u64) -> Place {
        let place = self.place(address);
        if let Place::Reserved | Place::Unmapped = place
            && let Some(entry) = self
                .ledger
                .and_then(|ledger| ledger.cuda().live_ending_at(Address(address)))
            && let Some(block) = self.block(entry)
        {
            return inside(block, address);
        }
        let holds = |entry: &BlockEntry| entry.contains(Address(address));
        if let Place::Mapping { .. } = place
            && let Some(ledger) = self.ledger
            && let Some(entry) = ledger.cuda().find(Address(address), holds)
            && let Some(block) = self.block(entry)
        {
            return inside(block, address);
        }
        place
    }

    /// A freed block whose addresses have not been put to another use since.
    fn unmapped_block_at(&self, address: u64) -> Option<Block> {
        if self
            .mapping_at(address)
            .is_some_and(|mapping| mapping.readable)
        {
            return None;
        }
        let ledger = self.ledger?;
        let entry =
            freed_entry(&ledger.cuda(), address).or_else(|| freed_entry(&ledger.heap(), address));
        self.block(entry?)
    }

    /// Also a heap block that has been freed, if its memory has not been given out again.
    pub(super) fn block_or_remains_at(&self, address: u64) -> Option<Block> {
        if let Some(block) = self.block_at(address) {
            return Some(block);
        }
        let heap = self.ledger?.heap();
        if heap.live_containing(Address(address)).is_some() {
            return None;
        }
        self.block(freed_entry(&heap, address)?)
    }

    pub(super) fn block(&self, entry: BlockEntry) -> Option<Block> {
        let ledger = self.ledger?;
        let origin = ledger.stack(entry.allocated);
        let function = origin.function?;
        let Effect::Allocate(allocation) = function.effect else {
            return None;
        };
        let allocated = self.recorded_stack(entry.allocated);
        let releaser = entry.freed.and_then(|stack| ledger.stack(stack).function);
        let replaced = origin.replaced_heap_block;
        Some(Block {
            memory: allocation.memory,
            start: entry.start,
            size: entry.size,
            allocator: name_as_written(function.public_name(), &allocated),
            allocated,
            freed: entry.freed.map(|stack| self.recorded_stack(stack)),
            freed_by: releaser.map(|function| function.public_name().into()),
            replaced: (replaced != 0).then(|| self.recorded_stack(replaced)),
            piece: None,
        })
    }

    fn on_stack(&self, address: u64) -> Option<Place> {
        let frames = self.frames();
        let depth = frames
            .iter()
            .position(|frame| frame_holds(frame, address))?;
        let frame = &frames[depth];
        // A signal frame spans whatever lies between two stacks.
        let is_signal_frame = frames
            .get(depth + 1)
            .is_some_and(|caller| !caller.is_in_call);
        if is_signal_frame || frame.base > Some(self.mapping_at(address)?.range.end) {
            return None;
        }
        let pc = frame.code_address();
        let mut candidates = Vec::new();
        for variable in self.space.variables(frame, pc) {
            if let Some(offset) = variable.offset_of(address) {
                candidates.push((offset, variable));
            }
        }
        // Optimised code lets variables share a slot, so only the roomiest one sets a limit.
        let roomiest = candidates.into_iter().max_by_key(|(offset, variable)| {
            (variable.size.unwrap_or(0) - offset, variable.is_in_scope)
        });
        if let Some((offset, variable)) = roomiest
            && variable.is_in_scope
        {
            let variable = self.variable(&variable, Storage::Stack, pc);
            return Some(Place::Variable {
                variable,
                offset: Bytes(offset),
            });
        }
        Some(Place::Frame {
            function: self.frame_at(pc).function,
            room: Address(frame.base? - 8).distance_from(Address(address))?,
        })
    }

    pub(super) fn global_at(&self, address: u64) -> Option<Place> {
        let symbol = self
            .space
            .symbol_at(address)
            .filter(|symbol| !symbol.is_function)?;
        let user = self
            .frames()
            .iter()
            .map(|frame| frame.code_address())
            .find(|&pc| self.is_users_code(pc));
        let described = self
            .space
            .global(address, user)
            .map(|global| self.variable(&global, Storage::Global, address));
        let is_stand_in = self
            .ledger
            .is_some_and(|ledger| ledger.has_symbol(symbol.address));
        let storage = if is_stand_in {
            Storage::Device
        } else {
            Storage::Global
        };
        let variable = described.unwrap_or_else(|| Variable {
            name: demangle(symbol.name),
            storage: Storage::Global,
            size: None,
            declared: None,
            type_name: None,
            is_pointer: false,
            elements: None,
            is_sized_at_run_time: false,
        });
        Some(Place::Variable {
            variable: Variable {
                size: Some(Bytes(symbol.size)),
                storage,
                ..variable
            },
            offset: Bytes(address - symbol.address),
        })
    }

    pub(super) fn mapped(&self, address: u64) -> Place {
        // Mappings that touch count as one.
        let mut end = address;
        for mapping in self.mappings() {
            if mapping.readable && mapping.range.contains(&end) {
                end = mapping.range.end;
            }
        }
        match self.mapping_at(address) {
            Some(mapping) if mapping.readable => Place::Mapping {
                writable: mapping.writable,
                room: Bytes(end - address),
            },
            Some(_) => Place::Reserved,
            None => Place::Unmapped,
        }
    }

    /// `owner` is any address in the module that defines the variable.
    pub(super) fn variable(
        &self,
        variable: &debuginfo::DebugVariable,
        storage: Storage,
        owner: impl Into<u64>,
    ) -> Variable {
        let is_static = matches!(variable.home, Some(Home::Memory(address)) if self.space.module_at(address).is_some());
        Variable {
            name: variable.name.clone(),
            storage: if is_static && storage == Storage::Stack && !variable.is_sized_at_run_time() {
                Storage::Global
            } else {
                storage
            },
            size: variable.size.map(Bytes),
            declared: variable
                .declared
                .as_ref()
                .zip(self.space.module_at(owner))
                .map(|(line, loaded)| self.location(line, loaded)),
            type_name: Some(variable.of_type.name()),
            is_pointer: variable.of_type.is_pointer(),
            elements: variable.of_type.element().and_then(elements),
            is_sized_at_run_time: variable.is_sized_at_run_time(),
        }
    }
}
