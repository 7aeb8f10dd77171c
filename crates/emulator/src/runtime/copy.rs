//! Every form of `cudaMemcpy` and `cudaMemset`.

use super::device::check_device;
use super::{Call, INVALID_VALUE, Refusal, Result, Work, require};
use crate::memory::{BlockKind, DeviceMemory, MemoryBlock};
use crate::os::PAGE;

const INVALID_PITCH: Refusal = Refusal::Error(12);
const INVALID_DIRECTION: Refusal = Refusal::Error(21);
const DEVICE_TO_DEVICE: u64 = 3;
const CHUNK: u64 = 1 << 20;

/// One side of a copy of slices of rows.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub address: u64,
    pub pitch: u64,
    pub slice_pitch: u64,
}

/// Bytes in a row, rows in a slice, and slices.
type Extent = [u64; 3];

#[derive(Clone)]
pub(super) struct Copy {
    to: Rows,
    from: Rows,
    extent: Extent,
}

#[derive(Clone)]
pub(super) struct Fill {
    to: Rows,
    pattern: Vec<u8>,
    extent: Extent,
}

impl Rows {
    pub(super) fn new(address: u64, pitch: u64) -> Self {
        Self {
            address,
            pitch,
            slice_pitch: 0,
        }
    }

    /// From a `cudaPos` and the `cudaPitchedPtr` after it.
    fn of_volume([x, y, z, address, pitch, _, height]: [u64; 7]) -> Self {
        let slice_pitch = pitch.wrapping_mul(height);
        let skipped = z
            .wrapping_mul(slice_pitch)
            .wrapping_add(y.wrapping_mul(pitch))
            .wrapping_add(x);
        Self {
            address: address.wrapping_add(skipped),
            pitch,
            slice_pitch,
        }
    }

    fn length(self, [width, rows, slices]: Extent) -> Option<u64> {
        self.slice_pitch
            .checked_mul(slices - 1)?
            .checked_add(self.pitch.checked_mul(rows - 1)?)?
            .checked_add(width)
    }

    fn starts(self, [_, rows, slices]: Extent) -> impl Iterator<Item = u64> {
        (0..slices).flat_map(move |slice| {
            (0..rows).map(move |row| {
                self.address
                    .wrapping_add(slice * self.slice_pitch + row * self.pitch)
            })
        })
    }
}

/// Registered memory is used where it is, in the program.
fn own_block(memory: &mut DeviceMemory, address: u64) -> Option<&mut MemoryBlock> {
    memory
        .containing_mut(address)
        .filter(|block| block.kind != BlockKind::Registered)
}

impl Call<'_> {
    pub(super) fn transfer(&mut self, function: &str, arguments: [u64; 14]) -> Option<Result> {
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, _] = arguments;
        let (name, is_async) = function
            .strip_suffix("Async")
            .map_or((function, false), |name| (name, true));
        let line = |address| Rows::new(address, 0);
        let (work, stream) = match name {
            "cudaMemcpy" => (self.copy(line(a), line(b), [c, 1, 1], d), e),
            "cudaMemcpyPeer" => (
                check_device(b)
                    .and(check_device(d))
                    .and_then(|()| self.copy(line(a), line(c), [e, 1, 1], DEVICE_TO_DEVICE)),
                f,
            ),
            "cudaMemcpy2D" => (self.copy(Rows::new(a, b), Rows::new(c, d), [e, f, 1], g), h),
            "cudaMemcpy3D" => (self.copy_volume(a), b),
            "cudaMemcpyToSymbol" => (
                self.in_symbol(a, d, c, e, 1)
                    .and_then(|to| self.copy(line(to), line(b), [c, 1, 1], e)),
                f,
            ),
            "cudaMemcpyFromSymbol" => (
                self.in_symbol(b, d, c, e, 2)
                    .and_then(|from| self.copy(line(a), line(from), [c, 1, 1], e)),
                f,
            ),
            "cudaMemset" => (self.fill(line(a), vec![b as u8], [c, 1, 1]), d),
            "cudaMemset2D" => (self.fill(Rows::new(a, b), vec![c as u8], [d, e, 1]), f),
            // The pointer and the extent are structs, which are passed on the stack.
            "cudaMemset3D" => (
                self.fill(
                    Rows::of_volume([0, 0, 0, g, h, i, j]),
                    vec![a as u8],
                    [k, l, m],
                ),
                b,
            ),
            _ => return None,
        };
        Some(work.and_then(|work| {
            let flush = (!is_async && name.starts_with("cudaMemcpy")).then_some(Work::Flush);
            self.enqueue(
                if is_async { stream } else { 0 },
                flush.into_iter().chain(work),
            )
        }))
    }

    fn in_symbol(
        &mut self,
        symbol: u64,
        offset: u64,
        length: u64,
        kind: u64,
        own_kind: u32,
    ) -> Result<u64> {
        let (address, size) = self.symbol(symbol)?;
        require(
            offset.checked_add(length).is_some_and(|end| end <= size),
            INVALID_VALUE,
        )?;
        require([own_kind, 3, 4].contains(&(kind as u32)), INVALID_DIRECTION)
            .map(|()| address + offset)
    }

    pub(super) fn copy_volume(&mut self, parameters: u64) -> Result<Option<Work>> {
        let words: [u64; 20] = self.get_words(parameters)?;
        require(words[0] == 0 && words[8] == 0, INVALID_VALUE)?;
        let side =
            |first: usize| Rows::of_volume(std::array::from_fn(|index| words[first + index]));
        self.copy(
            side(9),
            side(1),
            [words[16], words[17], words[18]],
            words[19],
        )
    }

    /// The driver knows its own blocks' sizes exactly, and nothing about other memory.
    fn check_rows(&self, rows: Rows, extent: Extent, must_be_known: bool) -> Result {
        let length = rows
            .length(extent)
            .filter(|_| rows.address != 0)
            .ok_or(INVALID_VALUE)?;
        let is_in_an_arena = self.emulator.arenas[0]
            .as_ref()
            .is_some_and(|arena| arena.holds(rows.address));
        match self.emulator.context.memory.containing(rows.address) {
            Some(block) => require(block.window().holds(rows.address, length), INVALID_VALUE),
            None => require(!must_be_known && !is_in_an_arena, INVALID_VALUE),
        }
    }

    pub(super) fn copy(
        &mut self,
        to: Rows,
        from: Rows,
        extent: Extent,
        kind: u64,
    ) -> Result<Option<Work>> {
        let kind = kind as u32;
        require(kind <= 4, INVALID_DIRECTION)?;
        if extent.contains(&0) {
            return Ok(None);
        }
        require(
            extent[1..] == [1, 1] || extent[0] <= to.pitch.min(from.pitch),
            INVALID_PITCH,
        )?;
        self.check_rows(to, extent, kind == 1 || kind == 3)?;
        self.check_rows(from, extent, kind == 2 || kind == 3)?;
        Ok(Some(Work::Copy(Copy { to, from, extent })))
    }

    pub(super) fn fill(
        &mut self,
        to: Rows,
        pattern: Vec<u8>,
        extent: Extent,
    ) -> Result<Option<Work>> {
        if extent.contains(&0) {
            return Ok(None);
        }
        require(
            extent[1..] == [1, 1] || extent[0] <= to.pitch,
            INVALID_VALUE,
        )?;
        self.check_rows(to, extent, true).map(|()| {
            Some(Work::Fill(Fill {
                to,
                pattern,
                extent,
            }))
        })
    }

    pub(super) fn run_copy(&mut self, copy: &Copy) -> Result {
        let (memory, width, mut buffer) = (
            &mut self.emulator.context.memory,
            copy.extent[0],
            Vec::new(),
        );
        for (to, from) in copy
            .to
            .starts(copy.extent)
            .zip(copy.from.starts(copy.extent))
        {
            for offset in (0..width).step_by(CHUNK as usize) {
                let (to, from, length) = (
                    to.wrapping_add(offset),
                    from.wrapping_add(offset),
                    CHUNK.min(width - offset),
                );
                buffer.resize(length as usize, 0);
                let bad = |address: u64, done: usize, writes| {
                    require(
                        done as u64 == length,
                        Refusal::BadPointer {
                            address: address.wrapping_add(done as u64),
                            writes,
                        },
                    )
                };
                match own_block(memory, from).and_then(|block| block.bytes(from, length)) {
                    Some(bytes) => buffer.copy_from_slice(bytes),
                    None => bad(from, self.host.read(from, &mut buffer), false)?,
                }
                match own_block(memory, to).and_then(|block| block.bytes(to, length)) {
                    Some(bytes) => bytes.copy_from_slice(&buffer),
                    None => bad(to, self.host.write(to, &buffer), true)?,
                }
            }
        }
        Ok(())
    }

    pub(super) fn run_fill(&mut self, fill: &Fill) {
        let (width, is_zero) = (fill.extent[0], fill.pattern.iter().all(|&byte| byte == 0));
        let chunk: Vec<_> = fill
            .pattern
            .iter()
            .copied()
            .cycle()
            .take(width.min(CHUNK) as usize)
            .collect();
        for start in fill.to.starts(fill.extent) {
            let mut parts = [start..start + width, 0..0];
            // Clearing a large block should not make it take up memory.
            let whole_pages = start.next_multiple_of(PAGE)..(start + width) / PAGE * PAGE;
            if let Some(block) = own_block(&mut self.emulator.context.memory, start)
                .filter(|_| is_zero && width >= CHUNK)
                && block.pages.discard(
                    (whole_pages.start - block.start) as usize,
                    (whole_pages.end - whole_pages.start) as usize,
                )
            {
                parts = [start..whole_pages.start, whole_pages.end..start + width];
            }
            for (address, end) in parts.into_iter().flat_map(|part| {
                part.clone()
                    .step_by(CHUNK as usize)
                    .map(move |it| (it, part.end))
            }) {
                let part = &chunk[..CHUNK.min(end - address) as usize];
                match own_block(&mut self.emulator.context.memory, address)
                    .and_then(|it| it.bytes(address, part.len() as u64))
                {
                    Some(bytes) => bytes.copy_from_slice(part),
                    None => _ = self.host.write(address, part),
                }
            }
        }
    }
}
