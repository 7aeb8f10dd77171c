//! Checked loads, stores and atomic operations.
//!
//! Nearly always a warp's 32 addresses lie in one object, and are checked at once. Otherwise each lane goes alone.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cuwhy_ptx::Space;

use super::warp::Running;
use super::{Stop, Worker};
use crate::lanes::{self, BITS, LANES, extend, row};
use crate::memory::{
    HEAP, LOCAL, LOCAL_OBJECT_BITS, LOCAL_WINDOW_BITS, PARAMETERS, REGION, SHARED, SHARED_WINDOW_BITS, Window,
};
use crate::routine::{Access, Atomic};

/// Whether each lane's index is `stride` more than the one before.
#[inline(always)]
fn has_stride(indices: &[u32; LANES], stride: u32) -> bool {
    indices
        .iter()
        .zip(0u32..)
        .fold(0, |differences, (index, lane)| differences | index ^ indices[0].wrapping_add(lane.wrapping_mul(stride)))
        == 0
}

#[inline(always)]
fn gather(words: &[AtomicU32], indices: &[u32; LANES]) -> [u32; LANES] {
    match words[indices[0] as usize..].first_chunk::<LANES>() {
        _ if has_stride(indices, 0) => [words[indices[0] as usize].load(Relaxed); LANES],
        Some(run) if has_stride(indices, 1) => row(
            #[inline(always)]
            |lane| run[lane].load(Relaxed),
        ),
        _ => row(
            #[inline(always)]
            |lane| words[indices[lane] as usize].load(Relaxed),
        ),
    }
}

#[inline(always)]
fn scatter(words: &[AtomicU32], indices: &[u32; LANES], lanes: u32, values: [u32; LANES]) {
    match words[indices[0] as usize..].first_chunk::<LANES>() {
        Some(run) if lanes == u32::MAX && has_stride(indices, 1) => {
            run.iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed))
        }
        _ => lanes::each(lanes).for_each(|lane| words[indices[lane] as usize].store(values[lane], Relaxed)),
    }
}

impl<'a> Worker<'a> {
    #[inline(always)]
    fn global_window(&mut self, address: u64) -> Option<Window<'a>> {
        self.recent
            .iter()
            .find(|it| address.wrapping_sub(it.start) < it.size)
            .copied()
            .or_else(|| self.look_up(address))
    }

    #[cold]
    fn look_up(&mut self, address: u64) -> Option<Window<'a>> {
        let window = match address & REGION {
            0 => self.launch.memory.containing(address)?.window(),
            HEAP => self.launch.heap.window(address)?,
            region if region == PARAMETERS & REGION => self.launch.parameters,
            _ => return None,
        };
        self.next_recent = (self.next_recent + 1) % self.recent.len();
        self.recent[self.next_recent] = window;
        Some(window)
    }
}

impl<'r> Running<'r, '_> {
    #[inline(always)]
    pub(super) fn address(&self, access: &Access, lane: usize) -> u64 {
        let address = self.registers.get(access.base, lane).wrapping_add_signed(access.offset);
        if access.space == Space::Shared { SHARED | address & 0xffff_ffff } else { address }
    }

    /// The object that an address is in or near.
    #[inline(always)]
    pub(super) fn window(&mut self, address: u64, lane: usize) -> Option<Window<'r>> {
        match address & REGION {
            SHARED => {
                let window = self.worker.shared.get(((address - SHARED) >> SHARED_WINDOW_BITS) as usize)?;
                let start = SHARED + u64::from(window.start);
                Some(Window {
                    start,
                    size: window.size,
                    words: &self.block.shared,
                    first: window.first,
                    is_variable: true,
                })
            }
            LOCAL => {
                let number = (address - LOCAL) >> LOCAL_WINDOW_BITS;
                let frame = self.path.frame.chain().find(|frame| frame.depth == number >> LOCAL_OBJECT_BITS)?;
                Some(Window {
                    words: &self.local[lane],
                    ..frame.local_window((number % (1 << LOCAL_OBJECT_BITS)) as usize)?
                })
            }
            _ => self.worker.global_window(address),
        }
    }

    /// If all the lanes make valid accesses of whole words in one object: its words, and each lane's index in them.
    #[inline(always)]
    fn together(&mut self, access: &Access, lanes: u32) -> Option<(Window<'r>, [u32; LANES])> {
        let leader = lanes.trailing_zeros() as usize % LANES;
        let (size, first) = (access.size(), self.address(access, leader));
        let window = self.window(first, leader).filter(|_| access.is_plain && first & REGION != LOCAL)?;
        // The indices are 32 bits wide, so of a huge block only the part around the first lane counts.
        let skipped = first.wrapping_sub(window.start).saturating_sub(1 << 30) & !31;
        let last = window.size.checked_sub(size)?.checked_sub(skipped)?.min(1 << 31) as u32;
        let bias = (access.offset as u64).wrapping_sub(window.start.wrapping_add(skipped));
        let offsets: [u32; LANES] = match (access.base.is_wide, access.space == Space::Shared) {
            (true, false) => {
                let bases = self.registers.load::<u64>(access.base.index);
                let offsets = row(
                    #[inline(always)]
                    |lane| bases[lane].wrapping_add(bias),
                );
                row(
                    #[inline(always)]
                    |lane| offsets[lane] as u32 | u32::from((offsets[lane] >> 32) as u32 != 0).wrapping_neg(),
                )
            }
            (false, true) => {
                let bases = self.registers.load::<u32>(access.base.index);
                row(
                    #[inline(always)]
                    |lane| bases[lane].wrapping_add(bias as u32),
                )
            }
            _ => return None,
        };
        let offsets = row(
            #[inline(always)]
            |lane| if lanes & BITS[lane] == 0 { offsets[leader] } else { offsets[lane] },
        );
        let (highest, bits) =
            offsets.iter().fold((0, window.start as u32), |(highest, bits), &it| (it.max(highest), bits | it));
        let words = window.words.get(((window.first + skipped) / 4) as usize..)?;
        (highest <= last && u64::from(bits) & (size - 1) == 0).then(|| {
            (
                Window { words, ..window },
                row(
                    #[inline(always)]
                    |lane| offsets[lane] / 4,
                ),
            )
        })
    }

    /// `None` if the access is bad and is to be skipped.
    #[inline(always)]
    fn alone(&mut self, access: &Access, lane: usize, writes: bool) -> Result<Option<(Window<'r>, u64)>, Stop> {
        let (address, size) = (self.address(access, lane), access.size());
        let fits =
            |window: &Window| window.holds(address, if window.is_variable && !writes { access.element } else { size });
        match self.window(address, lane).filter(fits) {
            Some(window) if address & (size - 1) == 0 => Ok(Some((window, address))),
            _ => self.bad_access(access, lane, writes).map(|()| None),
        }
    }

    #[inline(always)]
    pub(super) fn load(&mut self, access: &Access, lanes: u32, keep: u32) -> Result<(), Stop> {
        self.worker.has_polled |= access.may_poll;
        let Some((window, indices)) = self.together(access, lanes) else { return self.load_alone(access, lanes) };

        for (slot, part) in access.values.iter().zip(0..) {
            if slot.is_wide {
                let (low, high) =
                    (gather(&window.words[2 * part..], &indices), gather(&window.words[2 * part + 1..], &indices));
                self.registers.store(
                    slot.index,
                    row(
                        #[inline(always)]
                        |lane| u64::from(high[lane]) << 32 | u64::from(low[lane]),
                    ),
                    keep,
                );
            } else {
                self.registers.store(slot.index, gather(&window.words[part..], &indices), keep);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn load_alone(&mut self, access: &Access, lanes: u32) -> Result<(), Stop> {
        for lane in lanes::each(lanes) {
            let place = self.alone(access, lane, false)?;
            for (&slot, part) in access.values.iter().zip(0..) {
                let value =
                    place.map_or(0, |(window, address)| window.read(address + part * access.element, access.element));
                self.registers.set(slot, lane, extend(value, 8 * access.element as u32, access.is_signed));
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn store(&mut self, access: &Access, lanes: u32) -> Result<(), Stop> {
        self.worker.has_written = true;
        let Some((window, indices)) = self.together(access, lanes) else { return self.store_alone(access, lanes) };
        for (slot, part) in access.values.iter().zip(0..) {
            if slot.is_wide {
                let values = self.registers.load::<u64>(slot.index);
                scatter(
                    &window.words[2 * part..],
                    &indices,
                    lanes,
                    row(
                        #[inline(always)]
                        |lane| values[lane] as u32,
                    ),
                );
                scatter(
                    &window.words[2 * part + 1..],
                    &indices,
                    lanes,
                    row(
                        #[inline(always)]
                        |lane| (values[lane] >> 32) as u32,
                    ),
                );
            } else {
                scatter(&window.words[part..], &indices, lanes, self.registers.load(slot.index));
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn store_alone(&mut self, access: &Access, lanes: u32) -> Result<(), Stop> {
        for lane in lanes::each(lanes) {
            let Some((window, address)) = self.alone(access, lane, true)? else { continue };
            for (&slot, part) in access.values.iter().zip(0..) {
                window.write(address + part * access.element, access.element, self.registers.get(slot, lane));
            }
        }
        Ok(())
    }

    /// No other core can be running this memory's kernel, so reading and then writing is atomic.
    #[inline(never)]
    pub(super) fn atomic(&mut self, atomic: &Atomic, lanes: u32) -> Result<(), Stop> {
        let (access, bits) = (&atomic.access, 8 * atomic.access.element as u32);
        self.worker.has_polled = true;
        for lane in lanes::each(lanes) {
            let Some((window, address)) = self.alone(access, lane, true)? else { continue };
            let old = extend(window.read(address, access.element), bits, false);
            let [first, second] = atomic.operands.map(|slot| self.registers.get(slot, lane));
            let new = extend((atomic.update)(old, first, second), bits, false);
            if new != old {
                window.write(address, access.element, new);
                self.worker.has_written = true;
            }
            self.registers.set(access.values[0], lane, old);
        }
        Ok(())
    }
}
