//! Device, pinned, managed and registered memory.

use cuwhy_evidence::Memory as Allocation;

use super::device::{RESERVED_BYTES, TOTAL_BYTES, check_device};
use super::{Call, INVALID_VALUE, OUT_OF_MEMORY, Refusal, Result, Work, require};
use crate::memory::{Arena, BlockKind, MemoryBlock};
use crate::os::{self, PAGE, Pages};

const ARENA_BYTES: [u64; 2] = [1 << 45, 1 << 43];
const PITCH: u64 = 512;
/// Pinned memory must be real, and no machine has this much.
const PINNED_LIMIT: u64 = 1 << 39;
const DEFAULT_POOL: u64 = 0x100;

fn device_bytes(kind: &BlockKind, size: u64) -> u64 {
    if *kind == BlockKind::Allocated(Allocation::Device) {
        size.next_multiple_of(PITCH)
    } else {
        0
    }
}

impl Call<'_> {
    pub(super) fn allocation(&mut self, function: &str, arguments: [u64; 14]) -> Option<Result> {
        let [a, b, c, d, _, _, e, f, g, ..] = arguments;
        Some(match function {
            "cudaMalloc" => self.allocate_into(a, b, Allocation::Device),
            "cudaMallocAsync" => self
                .outside_capture(function, c)
                .and_then(|()| self.allocate_into(a, b, Allocation::Device)),
            "cudaMallocFromPoolAsync" => self
                .outside_capture(function, d)
                .and_then(|()| self.allocate_into(a, b, Allocation::Device)),
            "cudaMallocHost" => self.allocate_into(a, b, Allocation::Pinned),
            "cudaHostAlloc" => require(c as u32 <= 7, INVALID_VALUE)
                .and_then(|()| self.allocate_into(a, b, Allocation::Pinned)),
            "cudaMallocManaged" => require(matches!(c as u32, 1 | 2), INVALID_VALUE)
                .and_then(|()| self.allocate_into(a, b, Allocation::Managed)),
            "cudaMallocPitch" => self.allocate_rows(a, b, c, d),
            "cudaMalloc3D" => self
                .allocate_rows(a, a.wrapping_add(8), e, f.saturating_mul(g))
                .and_then(|()| {
                    self.put(
                        a.wrapping_add(16),
                        [e, f].map(u64::to_le_bytes).as_flattened(),
                    )
                }),
            "cudaFree" => self.free(a, &[Allocation::Device, Allocation::Managed]),
            "cudaFreeAsync" => self
                .outside_capture(function, b)
                .and_then(|()| self.free(a, &[Allocation::Device])),
            "cudaFreeHost" => self.free(a, &[Allocation::Pinned]),
            "cudaHostRegister" => self.register(a, b),
            "cudaHostUnregister" => {
                match self
                    .context()
                    .memory
                    .containing(a)
                    .map(|block| (block.start == a, &block.kind))
                {
                    Some((true, BlockKind::Registered)) => self
                        .context()
                        .memory
                        .remove(a)
                        .map(drop)
                        .ok_or(INVALID_VALUE),
                    Some(_) => Err(INVALID_VALUE),
                    None => Err(Refusal::Error(713)),
                }
            }
            "cudaHostGetDevicePointer" => {
                require(self.memory_type(b) == 1 && c as u32 == 0, INVALID_VALUE)
                    .and_then(|()| self.put_word(a, b))
            }
            "cudaPointerGetAttributes" => {
                let kind = self.memory_type(b);
                let device = if kind == 0 { -2i32 as u32 } else { 0 };
                let words = [
                    kind | u64::from(device) << 32,
                    if kind == 0 { 0 } else { b },
                    if kind == 2 { 0 } else { b },
                ];
                self.put(a, words.map(u64::to_le_bytes).as_flattened())
            }
            "cudaMemGetInfo" => {
                let free = TOTAL_BYTES - RESERVED_BYTES - self.context().used_bytes;
                self.put_optional(a, &free.to_le_bytes())
                    .and_then(|()| self.put_optional(b, &TOTAL_BYTES.to_le_bytes()))
            }
            // Where managed memory is kept changes no result.
            "cudaMemPrefetchAsync"
            | "cudaMemPrefetchAsync_v2"
            | "cudaMemAdvise"
            | "cudaMemAdvise_v2" => self.check_managed(a, b),
            "cudaStreamAttachMemAsync" => self.capture_of(a).and_then(|_| self.check_managed(b, c)),
            "cudaDeviceGetDefaultMemPool" | "cudaDeviceGetMemPool" => {
                check_device(b).and_then(|()| self.put_word(a, DEFAULT_POOL))
            }
            "cudaMemPoolSetAttribute" | "cudaMemPoolTrimTo" => {
                require(a == DEFAULT_POOL, INVALID_VALUE)
            }
            _ => return None,
        })
    }

    /// As `cudaMemoryType`: unknown, pinned, device or managed.
    pub(super) fn memory_type(&self, address: u64) -> u64 {
        self.emulator
            .context
            .memory
            .containing(address)
            .map_or(0, |block| match block.kind {
                BlockKind::Allocated(Allocation::Pinned) | BlockKind::Registered => 1,
                _ if block.kind.is_mapped() => 3,
                _ => 2,
            })
    }

    fn check_managed(&self, address: u64, length: u64) -> Result {
        let block = self.emulator.context.memory.containing(address);
        require(
            self.memory_type(address) == 3
                && block.is_some_and(|it| it.window().holds(address, length)),
            INVALID_VALUE,
        )
    }

    fn allocate_into(&mut self, output: u64, size: u64, allocation: Allocation) -> Result {
        require(output != 0, INVALID_VALUE)?;
        let allocated = self.forbid_in_capture().and_then(|()| {
            if size == 0 {
                Ok(0)
            } else {
                self.allocate(size, BlockKind::Allocated(allocation))
            }
        });
        self.put_word(output, *allocated.as_ref().unwrap_or(&0))?;
        allocated.map(drop)
    }

    fn allocate_rows(&mut self, output: u64, pitch_output: u64, width: u64, rows: u64) -> Result {
        let pitch = width.checked_next_multiple_of(PITCH).ok_or(OUT_OF_MEMORY)?;
        self.put_word(pitch_output, if rows == 0 { 0 } else { pitch })?;
        self.allocate_into(output, pitch.saturating_mul(rows), Allocation::Device)
    }

    pub(super) fn allocate(&mut self, size: u64, kind: BlockKind) -> Result<u64> {
        require(size < PINNED_LIMIT, OUT_OF_MEMORY)?;
        require(
            self.context().used_bytes + device_bytes(&kind, size) <= TOTAL_BYTES - RESERVED_BYTES,
            OUT_OF_MEMORY,
        )?;
        let is_mapped = kind.is_mapped();
        let no_room = || {
            Refusal::Unsupported(
                "the emulated GPU's memory could not be mapped; is there a `ulimit -v`?".into(),
            )
        };
        if self.emulator.arenas[usize::from(is_mapped)].is_none() {
            let bytes = ARENA_BYTES[usize::from(is_mapped)];
            let file = is_mapped
                .then(|| os::sparse_file(bytes).ok_or_else(no_room))
                .transpose()?;
            let start = self
                .host
                .reserve(bytes, file.as_ref().map(|(_, path)| path.as_str()))
                .ok_or_else(no_room)?;
            self.emulator.arenas[usize::from(is_mapped)] = Some(Arena::new(start, bytes));
            self.emulator.shared_file = file
                .map(|(file, _)| file)
                .or(self.emulator.shared_file.take());
        }
        let (context, arena) = (
            &mut self.emulator.context,
            self.emulator.arenas[usize::from(is_mapped)]
                .as_mut()
                .ok_or_else(no_room)?,
        );
        let start = context.memory.place(arena, size).ok_or(OUT_OF_MEMORY)?;
        let pages = match self.emulator.shared_file.as_ref().filter(|_| is_mapped) {
            Some(file) => Pages::shared(file, start - arena.start, size)
                .filter(|_| self.host.protect(start, size.max(1), true)),
            None => Pages::private(size),
        };
        context.used_bytes += device_bytes(&kind, size);
        context.memory.blocks.insert(
            start,
            MemoryBlock {
                start,
                size,
                kind,
                pages: pages.ok_or_else(no_room)?,
            },
        );
        Ok(start)
    }

    fn free(&mut self, start: u64, accepted: &[Allocation]) -> Result {
        if start == 0 {
            return Ok(());
        }
        self.forbid_in_capture()?;
        let is_accepted = |block: &MemoryBlock| matches!(block.kind, BlockKind::Allocated(allocation) if accepted.contains(&allocation));
        require(
            self.context()
                .memory
                .blocks
                .get(&start)
                .is_some_and(is_accepted),
            INVALID_VALUE,
        )?;
        self.release(start);
        self.then(Work::Flush);
        Ok(())
    }

    pub(super) fn release(&mut self, start: u64) {
        let Some(block) = self.context().memory.remove(start) else {
            return;
        };
        self.context().used_bytes -= device_bytes(&block.kind, block.size);
        if block.kind.is_mapped() {
            self.host.protect(start, block.size.max(1), false);
        }
    }

    pub(super) fn release_everything(&mut self) {
        let starts: Vec<_> = self.context().memory.blocks.keys().copied().collect();
        starts.into_iter().for_each(|start| self.release(start));
    }

    fn register(&mut self, start: u64, size: u64) -> Result {
        let end = start
            .checked_add(size)
            .filter(|_| start != 0 && (1..PINNED_LIMIT).contains(&size))
            .ok_or(INVALID_VALUE)?;
        match self
            .context()
            .memory
            .blocks
            .range(..end)
            .next_back()
            .filter(|(_, it)| it.start + it.size > start)
        {
            Some((_, block)) if block.kind == BlockKind::Registered => {
                return Err(Refusal::Error(712));
            }
            Some(_) => return Err(INVALID_VALUE),
            None => require(
                [start, end - 1]
                    .iter()
                    .all(|&address| self.host.read(address, &mut [0]) == 1),
                INVALID_VALUE,
            )?,
        }
        let pages = Pages::private(size + PAGE).ok_or(OUT_OF_MEMORY)?;
        self.context().memory.blocks.insert(
            start,
            MemoryBlock {
                start,
                size,
                kind: BlockKind::Registered,
                pages,
            },
        );
        self.context().registered.retain(|&other| other != start);
        self.context().registered.push(start);
        Ok(())
    }

    /// Copies in the program's registered memory, and returns what it held.
    pub(super) fn borrow_registered(&mut self) -> Vec<(u64, Vec<u8>)> {
        let context = &mut self.emulator.context;
        context.registered.retain(|start| {
            context
                .memory
                .blocks
                .get(start)
                .is_some_and(|it| it.kind == BlockKind::Registered)
        });
        let copy_in = |start: &u64| {
            let block = context.memory.blocks.get_mut(start)?;
            let bytes = block.bytes(block.start, block.size)?;
            self.host.read(*start, bytes);
            Some((*start, bytes.to_vec()))
        };
        context.registered.iter().filter_map(copy_in).collect()
    }

    /// Writes back only the bytes that changed, since the program's other threads may be using the rest.
    pub(super) fn return_registered(&mut self, before: Vec<(u64, Vec<u8>)>) {
        for (start, old) in before {
            let block = self.emulator.context.memory.blocks.get_mut(&start);
            let Some(new) = block
                .and_then(|it| it.bytes(start, old.len() as u64))
                .filter(|new| **new != old)
            else {
                continue;
            };
            let is_changed: Vec<_> = old
                .chunks(8)
                .zip(new.chunks(8))
                .map(|(old, new)| old != new)
                .collect();
            let mut offset = 0;
            for run in is_changed.chunk_by(PartialEq::eq) {
                let end = (offset + 8 * run.len()).min(new.len());
                if run[0] {
                    self.host.write(start + offset as u64, &new[offset..end]);
                }
                offset = end;
            }
        }
    }
}
