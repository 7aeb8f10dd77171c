//! Every form of `cudaMemcpy` and `cudaMemset`.

use std::ops::Range;

use cuwhy_cuda::effect::{Content, GivenAs, Piece, Region, Rows, Transfer, Volume};
use cuwhy_cuda::{Address, Bytes, Direction, Error, Invocation, Side};

use super::host::UnsetDownload;
use super::refusal::{Result, require};
use super::serving::{Serving, require_all};
use super::state::Emulator;
use super::work::{PendingCopy, PendingFill, StreamWork};
use crate::memory::{BlockKind, DeviceMemory, MemoryBlock};
use crate::os::PAGE;
use crate::watch::{ByteState, UnsetOrigin};

/// How much is moved at a time.
const CHUNK: u64 = 1 << 20;

fn row_starts(rows: Rows, volume: Volume) -> impl Iterator<Item = Address> {
    (0..volume.slices).flat_map(move |slice| {
        let first = rows.start() + rows.slice_pitch.times(slice);
        (0..volume.rows).map(move |row| first + rows.pitch.times(row))
    })
}

/// Registered memory is used where it is, in the program.
fn own_block(memory: &mut DeviceMemory, address: Address) -> Option<&mut MemoryBlock> {
    let block = memory.containing_mut(address.0)?;
    (block.kind != BlockKind::Registered).then_some(block)
}

fn own_bytes(memory: &mut DeviceMemory, address: Address, length: usize) -> Option<&mut [u8]> {
    own_block(memory, address)?.bytes(address.0, length as u64)
}

impl Serving<'_> {
    pub(super) fn prepare_transfer(
        &mut self,
        transfer: &Transfer,
        call: &Invocation,
    ) -> Result<Vec<StreamWork>> {
        let pieces: Vec<_> = transfer.pieces(&call.arguments, self).collect();
        let mut work = Vec::new();
        for piece in pieces {
            let piece = piece?;
            let to = self.rows_of(piece.destination, piece.volume)?;
            let prepared = match piece.source {
                Content::Region(from) => {
                    self.prepare_copy(to, self.rows_of(from, piece.volume)?, &piece)?
                }
                Content::Pattern { value, size } => {
                    self.prepare_fill(to, value, size, piece.volume)?
                }
            };
            work.extend(prepared);
        }
        Ok(work)
    }

    fn rows_of(&self, region: Region, volume: Volume) -> Result<Rows> {
        match region {
            Region::Memory(rows) => Ok(rows),
            Region::Array(corner) => self.rows_in_array(corner, volume),
        }
    }

    fn prepare_copy(&mut self, to: Rows, from: Rows, piece: &Piece) -> Result<Option<StreamWork>> {
        let volume = piece.volume;
        let direction = piece.direction.unwrap_or(Direction::Default);
        let to = self.resolve_symbol(to, volume, direction.destination())?;
        let from = self.resolve_symbol(from, volume, direction.source())?;
        require(
            direction != Direction::Invalid,
            Error::InvalidMemcpyDirection,
        )?;
        if volume.is_empty() {
            return Ok(None);
        }
        require(
            volume.is_one_row() || volume.width <= to.pitch.min(from.pitch),
            Error::InvalidPitchValue,
        )?;
        self.require_valid(to, volume)?;
        self.require_valid(from, volume)?;
        Ok(Some(StreamWork::Copy(
            PendingCopy { to, from, volume }.into(),
        )))
    }

    fn prepare_fill(
        &self,
        to: Rows,
        value: u64,
        size: Bytes,
        volume: Volume,
    ) -> Result<Option<StreamWork>> {
        require(matches!(size.0, 1 | 2 | 4), Error::InvalidValue)?;
        if volume.is_empty() {
            return Ok(None);
        }
        require(
            volume.is_one_row() || volume.width <= to.pitch,
            Error::InvalidValue,
        )?;
        self.require_valid(to, volume)?;
        let pattern = value.to_le_bytes()[..size.0 as usize].to_vec();
        Ok(Some(StreamWork::Fill(
            PendingFill {
                to,
                pattern,
                volume,
            }
            .into(),
        )))
    }

    /// Puts a variable's own address in the place of its stand-in. `by_direction` is where the direction says it is.
    fn resolve_symbol(
        &mut self,
        mut rows: Rows,
        volume: Volume,
        by_direction: Side,
    ) -> Result<Rows> {
        if let GivenAs::Symbol(_) = rows.given {
            let variable = self.symbol(rows.base)?;
            require(
                rows.offset + volume.width <= variable.size,
                Error::InvalidValue,
            )?;
            require(by_direction != Side::Host, Error::InvalidMemcpyDirection)?;
            rows.base = variable.start;
        }
        Ok(rows)
    }

    /// The driver knows its own blocks' sizes exactly, and nothing about other memory.
    pub(super) fn require_valid(&self, rows: Rows, volume: Volume) -> Result {
        let (start, length) = (rows.start(), rows.length(volume));
        // The lengths of several rows saturate.
        let has_overflowed = !volume.is_one_row() && length == Bytes(u64::MAX);
        require(!start.is_null() && !has_overflowed, Error::InvalidValue)?;
        if let Some(block) = self.emulator.context.memory.containing(start.0) {
            return require(block.window().holds(start.0, length.0), Error::InvalidValue);
        }
        let [device_arena, _] = &self.emulator.arenas;
        let is_in_device_arena = device_arena
            .as_ref()
            .is_some_and(|arena| arena.holds(start.0));
        require(
            rows.side != Side::Device && !is_in_device_arena,
            Error::InvalidValue,
        )
    }

    pub(super) fn run_copy(&mut self, copy: &PendingCopy) -> Result {
        let width = copy.volume.width.0;
        let mut buffer = Vec::new();
        let start = copy.to.start().0;
        let block = self.emulator.context.memory.containing_mut(start);
        let mut covers_its_block = false;
        // That is cheaper at once than bit by bit.
        if let Some(block) = block
            && copy.volume.is_one_row()
            && (block.start, block.size) == (start, width)
            && copy.from.start().0 != start
        {
            block.mark(start, width, ByteState::SET);
            covers_its_block = true;
        }
        for (to, from) in row_starts(copy.to, copy.volume).zip(row_starts(copy.from, copy.volume)) {
            for offset in (0..width).step_by(CHUNK as usize) {
                buffer.resize(CHUNK.min(width - offset) as usize, 0);
                self.load(from + Bytes(offset), &mut buffer)?;
                self.store(to + Bytes(offset), &buffer)?;
                self.copy_states(
                    to + Bytes(offset),
                    from + Bytes(offset),
                    &buffer,
                    covers_its_block,
                );
            }
        }
        Ok(())
    }

    /// `is_marked` says that the destination counts as set already.
    fn copy_states(&mut self, to: Address, from: Address, bytes: &[u8], is_marked: bool) {
        let Emulator {
            context, aftermath, ..
        } = &mut *self.emulator;
        let (memory, origins) = (&mut context.memory, &context.hazards.origins);
        let length = bytes.len() as u64;
        if memory
            .containing(to.0)
            .is_none_or(|block| block.states.is_none())
        {
            if aftermath.unset_download.is_none()
                && let Some((run, source)) = memory.first_unset(from.0, length, origins)
            {
                aftermath.unset_download = Some(UnsetDownload { to, run, source });
            }
            return self.tell_of_non_finite(from, bytes);
        }
        if let Some(states) = memory.states_to_copy(from.0, length, origins) {
            memory.put_states(to.0, &states);
            return;
        }
        if !is_marked {
            memory.mark(to.0, length, ByteState::SET);
        }
        if memory.containing(from.0).is_none()
            && let Some((runs, source)) = self.host.unset_in(from, bytes)
        {
            let state = origins.state_for(self.site.stack.into(), || UnsetOrigin::Memory(source));
            for run in runs {
                memory.mark(to.0 + run.start as u64, run.len() as u64, state);
            }
        }
    }

    pub(super) fn load(&mut self, address: Address, buffer: &mut [u8]) -> Result {
        if let Some(bytes) = own_bytes(&mut self.emulator.context.memory, address, buffer.len()) {
            buffer.copy_from_slice(bytes);
            return Ok(());
        }
        require_all(
            address,
            self.host.read(address, buffer),
            buffer.len(),
            false,
        )
    }

    pub(super) fn store(&mut self, address: Address, bytes: &[u8]) -> Result {
        if let Some(place) = own_bytes(&mut self.emulator.context.memory, address, bytes.len()) {
            place.copy_from_slice(bytes);
            return Ok(());
        }
        require_all(address, self.host.write(address, bytes), bytes.len(), true)
    }

    pub(super) fn run_fill(&mut self, fill: &PendingFill) {
        let width = fill.volume.width;
        let is_zero = fill.pattern.iter().all(|&byte| byte == 0);
        let chunk = fill
            .pattern
            .repeat(CHUNK.min(width.0) as usize / fill.pattern.len());
        for start in row_starts(fill.to, fill.volume) {
            let row = start.0..start.0 + width.0;
            self.emulator
                .context
                .memory
                .mark(start.0, width.0, ByteState::SET);
            let whole_pages = row.start.next_multiple_of(PAGE)..row.end / PAGE * PAGE;
            // Clearing a large block should not make it take up memory.
            if is_zero && width.0 >= CHUNK && self.discard(whole_pages.clone()) {
                self.fill_range(row.start..whole_pages.start, &chunk);
                self.fill_range(whole_pages.end..row.end, &chunk);
            } else {
                self.fill_range(row, &chunk);
            }
        }
    }

    fn discard(&mut self, pages: Range<u64>) -> bool {
        let Some(block) = own_block(&mut self.emulator.context.memory, Address(pages.start)) else {
            return false;
        };
        let offset = pages.start - block.start;
        block
            .pages
            .discard(offset as usize, (pages.end - pages.start) as usize)
    }

    fn fill_range(&mut self, range: Range<u64>, chunk: &[u8]) {
        for address in range.clone().step_by(chunk.len()) {
            let length = chunk.len().min((range.end - address) as usize);
            // A graph may fill memory that has been freed since it was made.
            if self.store(Address(address), &chunk[..length]).is_err() {
                return;
            }
        }
    }
}
