//! Device, pinned and managed memory.

use cuwhy_cuda::effect::{Allocation, AllocationForm, Deallocation, MemoryQuestion};
use cuwhy_cuda::structs::{PitchedPointer, PointerAttributes};
use cuwhy_cuda::{Address, Api, Bytes, Error, H100, Invocation, Memory, Out, Pool};
use cuwhy_evidence::{Gap, Limit};

use super::refusal::{CallRefusal, Result, require, unsupported, unsupported_call};
use super::serving::Serving;
use super::work::StreamWork;
use crate::memory::{Arena, BlockKind, MemoryBlock};
use crate::os::{PAGE, Pages, SharedFile};

pub(super) const DEFAULT_POOL: Pool = Pool(0x100);
/// Pinned memory must be real, and no machine has this much.
pub(super) const PINNED_LIMIT: Bytes = Bytes(1 << 39);
const DEVICE_ARENA: Bytes = Bytes(1 << 45);
const MAPPED_ARENA: Bytes = Bytes(1 << 43);
const PITCH: u64 = 512;
/// A block that the CPU can't overrun takes two of the program's mappings, of which Linux allows 65,530.
const MOST_FENCED_BLOCKS: u64 = 16_384;

/// `cudaMemoryType`
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MemoryType {
    Unknown = 0,
    Pinned = 1,
    Device = 2,
    Managed = 3,
}

/// What a block takes of the GPU's own memory.
fn device_bytes(kind: &BlockKind, size: Bytes) -> Bytes {
    if *kind == BlockKind::Allocated(Memory::Device) {
        Bytes(size.0.next_multiple_of(PITCH))
    } else {
        Bytes::ZERO
    }
}

fn no_room() -> CallRefusal {
    unsupported("the emulated GPU's memory could not be mapped; is there a `ulimit -v`?")
}

fn are_valid_flags(memory: Memory, flags: u32) -> bool {
    match memory {
        // Attached to all streams, or to the host.
        Memory::Managed => matches!(flags, 1 | 2),
        // Any of portable, mapped and write-combined.
        _ => flags <= 7,
    }
}

fn pitch_for(width: Bytes, rows: u64) -> Result<Bytes> {
    let pitch = width
        .0
        .checked_next_multiple_of(PITCH)
        .ok_or(Error::MemoryAllocation)?;
    Ok(Bytes(if rows == 0 { 0 } else { pitch }))
}

impl Serving<'_> {
    pub(super) fn allocate_for(&mut self, allocation: Allocation, call: &Invocation) -> Result {
        self.require_outside_graphs(call)?;
        if let AllocationForm::Variable { address, size } = allocation.form {
            return self.find_variable(call.get(address), call.get(size), call);
        }
        let Some(output) = allocation.output() else {
            return Err(unsupported_call(call));
        };
        let (output, memory) = (call.get(output), allocation.memory);
        match allocation.form {
            AllocationForm::Plain { size, flags, .. } => {
                let flags = flags.map(|flags| call.get(flags));
                require(
                    flags.is_none_or(|flags| are_valid_flags(memory, flags)),
                    Error::InvalidValue,
                )?;
                let is_empty = call.get(size) == Bytes::ZERO;
                require(
                    !is_empty || call.function.api != Api::Driver,
                    Error::InvalidValue,
                )?;
                self.allocate_into(output, call.get(size), memory)?;
            }
            AllocationForm::Rows {
                pitch,
                width,
                height,
                ..
            } => {
                let rows = call.get(height);
                let chosen = pitch_for(call.get(width), rows)?;
                self.put(call.get(pitch), chosen)?;
                self.allocate_into(output, chosen.times(rows), memory)?;
            }
            AllocationForm::Volume { pointer, extent } => {
                let extent = call.get(extent);
                let rows = extent.height.saturating_mul(extent.depth);
                let pitch = pitch_for(Bytes(extent.width), rows)?;
                let address = self.allocate_into(output, pitch.times(rows), memory)?;
                let (width, height) = (extent.width, extent.height);
                self.put(
                    call.get(pointer),
                    PitchedPointer {
                        address,
                        pitch,
                        width,
                        height,
                    },
                )?;
            }
            _ => return Err(unsupported_call(call)),
        }
        Ok(())
    }

    /// A graph's own memory is not emulated.
    fn require_outside_graphs(&self, call: &Invocation) -> Result {
        if call.function.timing.is_in_a_graph() {
            return Err(unsupported_call(call));
        }
        if call.function.timing.is_deferred() && self.capture_of(self.stream_of(call)?)?.is_some() {
            let name = call.function.public_name();
            return Err(unsupported(format!(
                "`{name}` in a captured stream is not emulated"
            )));
        }
        Ok(())
    }

    /// A call that fails leaves NULL there.
    fn allocate_into(
        &mut self,
        output: Out<Address>,
        size: Bytes,
        memory: Memory,
    ) -> Result<Address> {
        require(!output.address.is_null(), Error::InvalidValue)?;
        let allocated = match self.forbid_in_capture() {
            Err(refusal) => Err(refusal),
            Ok(()) if size == Bytes::ZERO => Ok(Address::NULL),
            Ok(()) => self.allocate(size, BlockKind::Allocated(memory)),
        };
        self.put(output, *allocated.as_ref().unwrap_or(&Address::NULL))?;
        allocated
    }

    pub(super) fn free_memory(&self) -> Bytes {
        H100.total_memory - H100.context_memory - self.emulator.context.gpu.used_memory
    }

    pub(super) fn allocate(&mut self, size: Bytes, kind: BlockKind) -> Result<Address> {
        require(size < PINNED_LIMIT, Error::MemoryAllocation)?;
        let cost = device_bytes(&kind, size);
        require(cost <= self.free_memory(), Error::MemoryAllocation)?;
        let is_mapped = kind.is_mapped();
        self.open_arena(is_mapped)?;

        let context = &mut self.emulator.context;
        let arena = self.emulator.arenas[usize::from(is_mapped)]
            .as_mut()
            .ok_or_else(no_room)?;
        let end_of_previous = arena.end_of_latest();
        let start = context
            .memory
            .place(arena, size.0)
            .ok_or(Error::MemoryAllocation)?;
        let pages = match &self.emulator.shared_file {
            Some(file) if is_mapped => file.pages(start - arena.start, size.0),
            _ => Pages::private(size.0),
        };
        let pages = pages.ok_or_else(no_room)?;
        if is_mapped {
            let mut opened = start;
            if context.mapped_blocks >= MOST_FENCED_BLOCKS {
                // With the gap before it, it joins the previous block's mapping.
                opened = start.min(end_of_previous.next_multiple_of(PAGE));
                self.emulator
                    .aftermath
                    .gaps
                    .push(Gap::LimitReached(Limit::MappedBlocks));
            }
            let length = Bytes(start - opened) + size.max(Bytes(1));
            if !self.host.protect(Address(opened), length, true) {
                return Err(no_room());
            }
            context.mapped_blocks += 1;
        }
        context.gpu.used_memory = context.gpu.used_memory + cost;
        let size = size.0;
        let mut block = MemoryBlock::new(start, size, kind, pages, self.site.stack);
        block.owner = context.gpu.reach.own;
        context.memory.blocks.insert(start, block);
        Ok(Address(start))
    }

    /// Reserves its addresses in the program, the first time.
    fn open_arena(&mut self, is_mapped: bool) -> Result {
        if self.emulator.arenas[usize::from(is_mapped)].is_some() {
            return Ok(());
        }
        let size = if is_mapped {
            MAPPED_ARENA
        } else {
            DEVICE_ARENA
        };
        let start = if is_mapped {
            let file = SharedFile::new(size.0).ok_or_else(no_room)?;
            let path = file.path();
            self.emulator.shared_file = Some(file);
            self.host.reserve(size, Some(&path))
        } else {
            self.host.reserve(size, None)
        };
        let start = start.ok_or_else(no_room)?;
        self.emulator.arenas[usize::from(is_mapped)] = Some(Arena::new(start.0, size.0));
        Ok(())
    }

    pub(super) fn free_for(&mut self, deallocation: Deallocation, call: &Invocation) -> Result {
        self.require_outside_graphs(call)?;
        let start = call.get(deallocation.pointer);
        if start.is_null() {
            return Ok(());
        }
        self.forbid_in_capture()?;
        let is_accepted = match self
            .context()
            .memory
            .blocks
            .get(&start.0)
            .map(|block| &block.kind)
        {
            // A pool has no managed memory.
            Some(BlockKind::Allocated(Memory::Managed)) => {
                deallocation.memory == Memory::Device && !call.function.timing.is_deferred()
            }
            Some(BlockKind::Allocated(memory)) => *memory == deallocation.memory,
            _ => false,
        };
        require(is_accepted, Error::InvalidValue)?;
        if call.function.timing.is_deferred() {
            self.start_job(
                self.stream_of(call)?,
                vec![StreamWork::Release(start)],
                None,
            );
        } else {
            self.release(start);
        }
        self.then(StreamWork::Flush);
        Ok(())
    }

    pub(super) fn release(&mut self, start: Address) {
        let context = &mut self.emulator.context;
        let Some(block) = context.memory.remove(start.0) else {
            return;
        };
        let mut gpus = context.other_gpus.iter_mut().chain([&mut context.gpu]);
        if let Some(owner) = gpus.find(|gpu| gpu.reach.own == block.owner) {
            owner.used_memory = owner.used_memory - device_bytes(&block.kind, Bytes(block.size));
        }
        if !block.kind.is_mapped() {
            return;
        }
        context.mapped_blocks -= 1;
        // Closing a block in the midst of others would split their mapping.
        if context.mapped_blocks < MOST_FENCED_BLOCKS {
            self.host.protect(start, Bytes(block.size.max(1)), false);
        }
    }

    pub(super) fn release_everything(&mut self) {
        let starts: Vec<_> = self.context().memory.blocks.keys().copied().collect();
        for start in starts {
            self.release(Address(start));
        }
    }

    pub(super) fn memory_type(&self, address: Address) -> MemoryType {
        let Some(block) = self.emulator.context.memory.containing(address.0) else {
            return MemoryType::Unknown;
        };
        match block.kind {
            BlockKind::Allocated(Memory::Pinned) | BlockKind::Registered => MemoryType::Pinned,
            _ if block.kind.is_mapped() => MemoryType::Managed,
            _ => MemoryType::Device,
        }
    }

    pub(super) fn require_managed(&self, start: Address, size: Bytes) -> Result {
        require(
            self.memory_type(start) == MemoryType::Managed,
            Error::InvalidValue,
        )?;
        let block = self.emulator.context.memory.containing(start.0);
        require(
            block.is_some_and(|block| block.window().holds(start.0, size.0)),
            Error::InvalidValue,
        )
    }

    pub(super) fn answer_about_memory(
        &mut self,
        question: MemoryQuestion,
        call: &Invocation,
    ) -> Result {
        match question {
            MemoryQuestion::Free { free, total } => {
                self.put_optional(call.get(free), self.free_memory())?;
                self.put_optional(call.get(total), H100.total_memory)
            }
            MemoryQuestion::SymbolAddress { address, symbol } => {
                let variable = self.symbol(call.get(symbol))?;
                self.put(call.get(address), variable.start)
            }
            MemoryQuestion::SymbolSize { size, symbol } => {
                let variable = self.symbol(call.get(symbol))?;
                self.put(call.get(size), variable.size)
            }
            MemoryQuestion::DevicePointer {
                address,
                host,
                flags,
            } => {
                let is_pinned = self.memory_type(call.get(host)) == MemoryType::Pinned;
                require(is_pinned && call.get(flags) == 0, Error::InvalidValue)?;
                self.put(call.get(address), call.get(host))
            }
            MemoryQuestion::Attributes {
                attributes,
                pointer,
            } => self.put(call.get(attributes), self.attributes_of(call.get(pointer))),
            MemoryQuestion::DefaultPool(pool) => self.put(call.get(pool), DEFAULT_POOL),
        }
    }

    fn attributes_of(&self, pointer: Address) -> PointerAttributes {
        const NO_DEVICE: i32 = -2;
        let memory_type = self.memory_type(pointer);
        let mut attributes = PointerAttributes {
            memory_type: memory_type as u32,
            device: self
                .emulator
                .context
                .memory
                .containing(pointer.0)
                .map_or(0, |block| block.owner.0.into()),
            device_pointer: pointer,
            host_pointer: pointer,
        };
        match memory_type {
            MemoryType::Unknown => {
                attributes.device = NO_DEVICE;
                attributes.device_pointer = Address::NULL;
            }
            MemoryType::Device => attributes.host_pointer = Address::NULL,
            MemoryType::Pinned | MemoryType::Managed => {}
        }
        attributes
    }
}
