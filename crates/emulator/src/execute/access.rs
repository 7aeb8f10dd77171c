//! Checked loads, stores and atomic operations.
//!
//! Most often a warp's 32 addresses are the same or follow each other, and one check covers them. Otherwise each lane goes alone.

use std::sync::atomic::AtomicU32;

use cuwhy_ptx::Space;

use super::warp::Running;
use super::{LaunchStop, Worker};
use crate::lanes::{self, LANES, Registers, extend};
use crate::memory::{
    HEAP, LOCAL, LOCAL_OBJECT_BITS, LOCAL_WINDOW_BITS, PARAMETERS, REGION, SHARED,
    SHARED_WINDOW_BITS, Window,
};
use crate::os::{Vectors, prefetch_after, read_row, write_row};
use crate::routine::{Access, Atomic};

/// How a warp's addresses lie, if all are valid.
enum Pattern<'a> {
    /// One after the other, from the first of these words.
    Run(&'a [AtomicU32]),
    Same(Window<'a>, u64),
}

impl<'a> Worker<'a> {
    /// `site` picks the place where the object is remembered, since an instruction tends to use one object.
    #[inline(always)]
    fn global_window(&mut self, address: u64, site: u32) -> Option<Window<'a>> {
        let place = site as usize % self.recent.len();
        if address.wrapping_sub(self.recent[place].start) >= self.recent[place].size {
            self.look_up(address, place)?;
        }
        Some(self.recent[place])
    }

    #[cold]
    fn look_up(&mut self, address: u64, place: usize) -> Option<()> {
        self.recent[place] = match address & REGION {
            0 => self.launch.memory.containing(address)?.window(),
            HEAP => self.launch.heap.window(address)?,
            region if region == PARAMETERS & REGION => self.parameters,
            _ => return None,
        };
        Some(())
    }
}

impl<'r> Running<'r, '_> {
    #[inline(always)]
    pub(super) fn address(&self, access: &Access, lane: usize) -> u64 {
        let address = self
            .registers
            .get(access.base, lane)
            .wrapping_add_signed(access.offset);
        if access.space == Space::Shared {
            SHARED | address & 0xffff_ffff
        } else {
            address
        }
    }

    /// The object that an address is in or near.
    #[inline(always)]
    pub(super) fn window(&mut self, address: u64, lane: usize) -> Option<Window<'r>> {
        match address & REGION {
            SHARED => {
                let window = self
                    .worker
                    .shared
                    .get(((address - SHARED) >> SHARED_WINDOW_BITS) as usize)?;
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
                let frame = self
                    .path
                    .frame
                    .chain()
                    .find(|frame| frame.depth == number >> LOCAL_OBJECT_BITS)?;
                Some(Window {
                    words: &self.local[lane],
                    ..frame.local_window((number % (1 << LOCAL_OBJECT_BITS)) as usize)?
                })
            }
            _ => self.worker.global_window(address, self.path.pc),
        }
    }

    #[inline(always)]
    fn pattern(&mut self, access: &Access, lanes: u32) -> Option<Pattern<'r>> {
        let (vectors, leader) = (
            self.worker.vectors?,
            lanes.trailing_zeros() as usize % LANES,
        );
        let (size, address) = (access.size(), self.address(access, leader));
        if !access.is_plain || address & REGION == LOCAL || address & (size - 1) != 0 {
            return None;
        }
        let (window, base) = (
            self.window(address, leader)?,
            self.registers.get(access.base, leader),
        );
        let skipped = leader as u64 * size;
        let last = (u32::BITS - 1 - lanes.leading_zeros()) as usize % LANES;
        if self.registers.get(access.base, last) == base {
            return (window.holds(address, size) && self.follows(vectors, access, lanes, base, 0))
                .then_some(Pattern::Same(window, address));
        }
        let start = address.wrapping_sub(skipped);
        let is_run = access.values.len() == 1 && window.holds(start, LANES as u64 * size);
        if !is_run
            || !self.follows(
                vectors,
                access,
                lanes,
                base.wrapping_sub(skipped),
                size as u32,
            )
        {
            return None;
        }
        let words = window
            .words
            .get(((start - window.start + window.first) / 4) as usize..)?;
        prefetch_after(words);
        Some(Pattern::Run(words))
    }

    #[inline(always)]
    fn follows(
        &self,
        vectors: Vectors,
        access: &Access,
        lanes: u32,
        first: u64,
        step: u32,
    ) -> bool {
        match access.base.is_wide {
            true => vectors.wide_progression(
                &self.registers.wide[access.base.index as usize],
                lanes,
                first,
                step,
            ),
            false => vectors.narrow_progression(
                &self.registers.narrow[access.base.index as usize],
                lanes,
                first as u32,
                step,
            ),
        }
    }

    /// Visits the lanes that make valid accesses in the same object as the first, and returns the others.
    #[inline(always)]
    fn neighbours(
        &mut self,
        access: &Access,
        lanes: u32,
        mut visit: impl FnMut(&mut Registers, usize, &Window, u64),
    ) -> u32 {
        let (leader, size) = (lanes.trailing_zeros() as usize % LANES, access.size());
        let first = self.address(access, leader);
        let Some(window) = self
            .window(first, leader)
            .filter(|_| first & REGION != LOCAL)
        else {
            return lanes;
        };
        let mut others = 0;
        for lane in lanes::each(lanes) {
            match self.address(access, lane) {
                address if window.holds(address, size) && address & (size - 1) == 0 => {
                    visit(&mut self.registers, lane, &window, address)
                }
                _ => others |= 1 << lane,
            }
        }
        others
    }

    /// `None` if the access is bad and is to be skipped.
    #[inline(always)]
    fn alone(
        &mut self,
        access: &Access,
        lane: usize,
        writes: bool,
    ) -> Result<Option<(Window<'r>, u64)>, LaunchStop> {
        let (address, size) = (self.address(access, lane), access.size());
        let fits = |window: &Window| {
            window.holds(
                address,
                if window.is_variable && !writes {
                    access.element
                } else {
                    size
                },
            )
        };
        match self.window(address, lane).filter(fits) {
            Some(window) if address & (size - 1) == 0 => Ok(Some((window, address))),
            _ => self.bad_access(access, lane, writes).map(|()| None),
        }
    }

    #[inline(always)]
    pub(super) fn load(
        &mut self,
        access: &Access,
        lanes: u32,
        keep: u32,
    ) -> Result<(), LaunchStop> {
        self.worker.has_polled |= access.may_poll;
        let first = access.values[0];
        match self.pattern(access, lanes) {
            Some(Pattern::Run(words))
                if first.is_wide
                    && let Some(row) = read_row::<u64>(words) =>
            {
                self.registers.store(first.index, row, keep)
            }
            Some(Pattern::Run(words))
                if !first.is_wide
                    && let Some(row) = read_row::<u32>(words) =>
            {
                self.registers.store(first.index, row, keep)
            }
            Some(Pattern::Same(window, address)) => {
                for (slot, part) in access.values.iter().zip(0..) {
                    match slot.is_wide {
                        true => self.registers.store(
                            slot.index,
                            [window.read(address + 8 * part, 8); LANES],
                            keep,
                        ),
                        false => self.registers.store(
                            slot.index,
                            [window.read(address + 4 * part, 4) as u32; LANES],
                            keep,
                        ),
                    }
                }
            }
            _ => return self.load_by_lane(access, lanes),
        }
        Ok(())
    }

    #[inline(never)]
    fn load_by_lane(&mut self, access: &Access, lanes: u32) -> Result<(), LaunchStop> {
        let load = |registers: &mut Registers, lane, window: &Window, address: u64| {
            for (&slot, part) in access.values.iter().zip(0..) {
                let value =
                    window.read(address.wrapping_add(part * access.element), access.element);
                registers.set(
                    slot,
                    lane,
                    extend(value, 8 * access.element as u32, access.is_signed),
                );
            }
        };
        let others = match access.values[..] {
            [slot] if access.element == 4 && access.is_plain => {
                self.neighbours(access, lanes, |registers, lane, window, address| {
                    registers.set(slot, lane, window.read(address, 4))
                })
            }
            _ => self.neighbours(access, lanes, load),
        };
        for lane in lanes::each(others) {
            let (window, address) = self.alone(access, lane, false)?.unwrap_or_default();
            load(&mut self.registers, lane, &window, address);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn store(&mut self, access: &Access, lanes: u32) -> Result<(), LaunchStop> {
        self.worker.has_written = true;
        let first = access.values[0];
        let written = match self.pattern(access, lanes).filter(|_| lanes == u32::MAX) {
            Some(Pattern::Run(words)) if first.is_wide => {
                write_row(words, &self.registers.wide[first.index as usize])
            }
            Some(Pattern::Run(words)) => {
                write_row(words, &self.registers.narrow[first.index as usize])
            }
            _ => None,
        };
        if written.is_some() {
            Ok(())
        } else {
            self.store_by_lane(access, lanes)
        }
    }

    #[inline(never)]
    fn store_by_lane(&mut self, access: &Access, lanes: u32) -> Result<(), LaunchStop> {
        let store = |registers: &mut Registers, lane, window: &Window, address: u64| {
            for (&slot, part) in access.values.iter().zip(0..) {
                window.write(
                    address.wrapping_add(part * access.element),
                    access.element,
                    registers.get(slot, lane),
                );
            }
        };
        for lane in lanes::each(self.neighbours(access, lanes, store)) {
            let (window, address) = self.alone(access, lane, true)?.unwrap_or_default();
            store(&mut self.registers, lane, &window, address);
        }
        Ok(())
    }

    /// No other core can be running this memory's kernel, so reading and then writing is atomic.
    #[inline(never)]
    pub(super) fn atomic(&mut self, atomic: &Atomic, lanes: u32) -> Result<(), LaunchStop> {
        let (access, bits) = (&atomic.access, 8 * atomic.access.element as u32);
        self.worker.has_polled = true;
        for lane in lanes::each(lanes) {
            let Some((window, address)) = self.alone(access, lane, true)? else {
                continue;
            };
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
