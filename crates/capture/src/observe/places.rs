//! Finds what an address points at.

use cuwhy_abi::blocks::{self, Table};
use cuwhy_cuda::{Address, Effect};
use cuwhy_debuginfo::{self as debuginfo, Home, demangle};
use cuwhy_evidence::{Block, Elements, Place, Storage, Variable};

use super::frames::name_as_written;
use super::observer::Observer;

pub(super) fn elements(of_type: debuginfo::DebugType) -> Option<Elements> {
    Some(Elements {
        type_name: of_type.name(),
        size: of_type.size().filter(|&size| size > 0)?,
        is_number: matches!(of_type.shape(), debuginfo::TypeShape::Number),
    })
}

impl Observer<'_> {
    pub(crate) fn place(&self, address: u64) -> Place {
        let block = || {
            self.block_at(address).map(|block| Place::Block {
                offset: address - block.start,
                block,
            })
        };
        // A thread's or a coroutine's stack may itself be a heap block.
        (self
            .on_stack(address)
            .or_else(block)
            .or_else(|| self.global_at(address)))
        .or_else(|| self.freed_block_at(address))
        .unwrap_or_else(|| self.mapped(address))
    }

    /// Like [`Self::place`], but an address just past a heap block counts as that block's.
    pub(super) fn place_of_range(&self, address: u64) -> Place {
        let ended = self
            .ledger
            .filter(|_| self.image.has_glibc_heap && self.block_at(address).is_none());
        // glibc's own bookkeeping follows each block, so nothing else can start there.
        match ended
            .and_then(|ledger| ledger.heap().live_ending_at(Address(address)))
            .filter(|it| self.is_glibc_chunk(it))
        {
            Some(block) => self.block(block).map_or_else(
                || self.place(address),
                |block| Place::Block {
                    offset: block.size,
                    block,
                },
            ),
            None => self.place(address),
        }
    }

    pub(super) fn block_at(&self, address: u64) -> Option<Block> {
        let ledger = self.ledger?;
        let heap = || {
            ledger
                .heap()
                .live_containing(Address(address))
                .filter(|it| !self.image.has_glibc_heap || self.is_glibc_chunk(it))
        };
        self.block(
            ledger
                .cuda()
                .live_containing(Address(address))
                .or_else(heap)?,
        )
    }

    /// The driver may have mapped something of its own where a block was.
    pub(super) fn device_place(&self, address: u64) -> Place {
        let freed = || {
            self.block(
                self.ledger?
                    .cuda()
                    .find(Address(address), |block| block.contains(Address(address)))?,
            )
        };
        match self.place(address) {
            Place::Mapping { .. } if let Some(block) = freed() => Place::Block {
                offset: address - block.start,
                block,
            },
            place => place,
        }
    }

    fn freed_block_at(&self, address: u64) -> Option<Place> {
        let (ledger, holds) = (self.ledger?, |block: &blocks::Block| {
            block.freed.is_some() && block.contains(Address(address))
        });
        let block = ledger
            .cuda()
            .find(Address(address), holds)
            .or_else(|| ledger.heap().find(Address(address), holds))?;
        // The address may have been put to another use since.
        let is_gone = self
            .mapping_at(address)
            .is_none_or(|mapping| !mapping.readable);
        Some(Place::Block {
            offset: address - block.start.0,
            block: self.block(block).filter(|_| is_gone)?,
        })
    }

    /// Also a heap block that has been freed, if its memory has not been given out again.
    pub(super) fn block_or_remains_at(&self, address: u64) -> Option<Block> {
        let holds =
            |block: &blocks::Block| block.freed.is_some() && block.contains(Address(address));
        let heap = self.ledger?.heap();
        self.block_at(address).or_else(|| {
            self.block(
                heap.find(Address(address), holds)
                    .filter(|_| heap.live_containing(Address(address)).is_none())?,
            )
        })
    }

    pub(super) fn block(&self, block: blocks::Block) -> Option<Block> {
        let origin = self.ledger?.stack(block.allocated);
        let function = origin.function?;
        let Effect::Allocate(allocation) = function.effect else {
            return None;
        };
        let allocated = self.recorded_stack(block.allocated);

        Some(Block {
            memory: allocation.memory,
            start: block.start.0,
            size: block.size.0,
            allocator: name_as_written(function.public_name(), &allocated),
            allocated,
            freed: block.freed.map(|stack| self.recorded_stack(stack)),
            freed_by: block
                .freed
                .and_then(|stack| Some(self.ledger?.stack(stack).function?.public_name().into())),
            replaced: Some(origin.replaced_heap_block)
                .filter(|&id| id != 0)
                .map(|id| self.recorded_stack(id)),
        })
    }

    fn on_stack(&self, address: u64) -> Option<Place> {
        let holds = |frame: &&debuginfo::MachineFrame| {
            (frame
                .stack_pointer()
                .saturating_sub(128 * u64::from(!frame.is_in_call))
                ..frame.base.unwrap_or(0))
                .contains(&address)
        };
        let depth = self.frames().iter().position(|frame| holds(&frame))?;
        let frame = &self.frames()[depth];
        // A signal frame spans whatever lies between two stacks.
        let end = self.mapping_at(address).map(|mapping| mapping.range.end)?;
        if self
            .frames()
            .get(depth + 1)
            .is_some_and(|caller| !caller.is_in_call)
            || frame.base > Some(end)
        {
            return None;
        }
        let pc = frame.code_address();
        // Optimised code lets variables share a slot, so only the roomiest one sets a limit.
        let candidates = self
            .space
            .variables(frame, pc)
            .into_iter()
            .filter_map(|it| Some((it.offset_of(address)?, it)));
        let variable =
            candidates.max_by_key(|(offset, it)| (it.size.unwrap_or(0) - offset, it.is_in_scope));
        match variable.filter(|(_, it)| it.is_in_scope) {
            Some((offset, it)) => Some(Place::Variable {
                variable: self.variable(&it, Storage::Stack, pc),
                offset,
            }),
            None => Some(Place::Frame {
                function: self.frame_at(pc).function,
                room: (frame.base? - 8).checked_sub(address)?,
            }),
        }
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
            .map(|it| self.variable(&it, Storage::Global, address));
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
                size: Some(symbol.size),
                storage,
                ..variable
            },
            offset: address - symbol.address,
        })
    }

    pub(super) fn mapped(&self, address: u64) -> Place {
        let from_here = self
            .mappings()
            .iter()
            .skip_while(|mapping| mapping.range.end <= address);
        let end = from_here.fold(address, |end, it| {
            if it.readable && it.range.contains(&end) {
                it.range.end
            } else {
                end
            }
        });
        match self.mapping_at(address) {
            Some(mapping) if mapping.readable => Place::Mapping {
                writable: mapping.writable,
                room: end - address,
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
            size: variable.size,
            declared: variable
                .declared
                .as_ref()
                .zip(self.space.module_at(owner))
                .map(|(line, it)| self.location(line, it)),
            type_name: Some(variable.of_type.name()),
            is_pointer: variable.of_type.is_pointer(),
            elements: variable.of_type.element().and_then(elements),
            is_sized_at_run_time: variable.is_sized_at_run_time(),
        }
    }
}
