//! Checked loads, stores and atomic operations.
//!
//! Every instruction that touches memory goes through [`RunningPath::access`], with its addresses
//! still in the registers. Only the driver's functions read memory otherwise, through
//! [`RunningPath::read_for_driver`].
//!
//! Most often a warp's 32 addresses are the same or follow each other, and one check covers them.
//! Failing that they may be `scattered` in one object. Otherwise each lane goes alone.

use std::sync::atomic::AtomicU32;

use cuwhy_evidence::Problem;
use cuwhy_ptx::ir::StateSpace;

use super::explain::explain_access;
use super::launch::LaunchStop;
use super::postponed::Reduction;
use super::running::RunningPath;
use super::worker::{ToleratedFault, UnsetLoad};
use crate::formula::Combiner;
use crate::lanes::{LANES, LaneMask, RegisterRows, Slot, extend, low_bits};
use crate::operation::{AccessEffect, WarpAccess};
use crate::os::{Vectors, prefetch_after, read_row, write_row};
use crate::regions::{AddressRegion, shared_to_generic};
use crate::watch::ByteState;
use crate::window::ObjectWindow;

/// How a warp's addresses lie, when all are valid.
enum WarpPattern<'a> {
    /// Lane 0 has the first of these words, at this address, and each other lane follows its neighbour.
    Consecutive(&'a [AtomicU32], ObjectWindow<'a>, u64),
    /// All lanes have this address.
    Same(ObjectWindow<'a>, u64),
}

/// One lane's generic address.
#[inline(always)]
pub(super) fn address_of(registers: &RegisterRows, access: &WarpAccess, lane: usize) -> u64 {
    let base = registers.get(access.base, lane);
    let address = base.wrapping_add_signed(access.offset);
    if access.space == StateSpace::Shared {
        shared_to_generic(address)
    } else {
        address
    }
}

/// The size is a power of two, which spares a division.
#[inline(always)]
fn is_aligned(address: u64, size: u64) -> bool {
    address & (size - 1) == 0
}

/// Whether each of these lanes holds `first + lane * step`.
#[inline(always)]
fn is_progression(
    vectors: Vectors,
    registers: &RegisterRows,
    slot: Slot,
    lanes: LaneMask,
    first: u64,
    step: u32,
) -> bool {
    let index = slot.index as usize;
    if slot.is_wide {
        vectors.is_wide_progression(&registers.wide[index], lanes, first, step)
    } else {
        vectors.is_narrow_progression(&registers.narrow[index], lanes, first as u32, step)
    }
}

impl<'r> RunningPath<'r, '_> {
    /// Makes an access for these lanes. A load may overwrite any other lanes but the `kept` ones.
    #[inline(always)]
    pub(super) fn access(
        &mut self,
        access: &WarpAccess,
        lanes: LaneMask,
        kept: LaneMask,
        vectors: Option<Vectors>,
    ) -> Result<(), LaunchStop> {
        match access.effect {
            AccessEffect::Load => {
                self.worker.lately.note_read(access);
                if let Some(vectors) = vectors
                    && (self.load_at_once(vectors, access, lanes, kept)
                        || self.access_scattered(vectors, access, lanes, kept))
                {
                    return Ok(());
                }
                self.load_by_lane(access, lanes)
            }
            AccessEffect::PartialLoad { length } => self.load_in_part(access, lanes, length),
            AccessEffect::Store => {
                let is_own = matches!(access.space, StateSpace::Local | StateSpace::Parameter);
                self.worker.lately.has_written |= !is_own;
                if let Some(vectors) = vectors
                    && (self.store_at_once(vectors, access, lanes)
                        || self.access_scattered(vectors, access, lanes, kept))
                {
                    return Ok(());
                }
                self.store_by_lane(access, lanes)
            }
            AccessEffect::Atomic { combiner, operands } => {
                self.worker.lately.note_read(access);
                if let Some(vectors) = vectors
                    && self.access_scattered(vectors, access, lanes, kept)
                {
                    return Ok(());
                }
                self.update_by_lane(access, lanes, combiner, operands)
            }
        }
    }

    /// Reads what a lane has passed to `printf` or `assert`. `None` if it is in no object.
    pub(super) fn read_for_driver(&mut self, lane: usize, address: u64, size: u64) -> Option<u64> {
        let window = self.window(address, lane)?;
        if !window.holds(address, size) {
            return None;
        }
        Some(window.read(address, size) & low_bits(8 * size as u32))
    }

    #[inline(always)]
    fn pattern(
        &mut self,
        vectors: Vectors,
        access: &WarpAccess,
        lanes: LaneMask,
    ) -> Option<WarpPattern<'r>> {
        let leader = lanes.first();
        let size = access.size();
        let address = address_of(&self.registers, access, leader);
        // The same local address is other memory in each lane.
        let is_local = AddressRegion::of(address) == AddressRegion::Local;
        if !access.is_plain || is_local || !is_aligned(address, size) {
            return None;
        }
        let window = self.window(address, leader)?;
        let registers = &self.registers;
        let base = registers.get(access.base, leader);

        if registers.get(access.base, lanes.last()) == base {
            let is_same = window.holds(address, size)
                && is_progression(vectors, registers, access.base, lanes, base, 0);
            return is_same.then_some(WarpPattern::Same(window, address));
        }

        let before_leader = leader as u64 * size;
        let start = address.wrapping_sub(before_leader);
        let first = base.wrapping_sub(before_leader);
        let is_consecutive = access.values.len() == 1
            && window.holds(start, LANES as u64 * size)
            && is_progression(vectors, registers, access.base, lanes, first, size as u32);
        if !is_consecutive {
            return None;
        }
        let words = window.words_from(start)?;
        prefetch_after(words);
        Some(WarpPattern::Consecutive(words, window, start))
    }

    /// Returns whether it could.
    #[inline(always)]
    fn load_at_once(
        &mut self,
        vectors: Vectors,
        access: &WarpAccess,
        lanes: LaneMask,
        kept: LaneMask,
    ) -> bool {
        match self.pattern(vectors, access, lanes) {
            Some(WarpPattern::Consecutive(words, window, start)) => {
                let slot = access.values[0];
                if !window.are_rows_set(start, access.element_size as usize / 4) {
                    return false;
                }
                if slot.is_wide {
                    let Some(row) = read_row::<u64>(words) else {
                        return false;
                    };
                    self.registers.store(slot.index, row, kept);
                } else {
                    let Some(row) = read_row::<u32>(words) else {
                        return false;
                    };
                    self.registers.store(slot.index, row, kept);
                }
                true
            }
            Some(WarpPattern::Same(window, address)) => {
                for index in 0..access.values.len() as u64 {
                    if window
                        .unset_states(address + index * access.element_size, access.element_size)
                        .is_some()
                    {
                        return false;
                    }
                }

                // Otherwise the compiler works out masks for kept lanes when there are none.
                if kept.is_empty() {
                    self.broadcast(&access.values, &window, address, LaneMask::NONE);
                } else {
                    self.broadcast(&access.values, &window, address, kept);
                }
                true
            }
            None => false,
        }
    }

    /// Gives all lanes but the `kept` ones the values at one address.
    #[inline(always)]
    fn broadcast(
        &mut self,
        slots: &[Slot],
        window: &ObjectWindow,
        mut address: u64,
        kept: LaneMask,
    ) {
        for &slot in slots {
            let size = if slot.is_wide { 8 } else { 4 };
            self.registers.fill(slot, window.read(address, size), kept);
            address += size;
        }
    }

    /// Returns whether it could.
    #[inline(always)]
    fn store_at_once(&mut self, vectors: Vectors, access: &WarpAccess, lanes: LaneMask) -> bool {
        if lanes != LaneMask::ALL {
            return false;
        }
        let Some(WarpPattern::Consecutive(words, window, start)) =
            self.pattern(vectors, access, lanes)
        else {
            return false;
        };
        window.set_rows(start, access.element_size as usize / 4);
        let slot = access.values[0];
        if slot.is_wide {
            write_row(words, &self.registers.wide[slot.index as usize].lanes)
        } else {
            write_row(words, &self.registers.narrow[slot.index as usize].lanes)
        }
    }

    #[inline(never)]
    fn load_by_lane(&mut self, access: &WarpAccess, lanes: LaneMask) -> Result<(), LaunchStop> {
        let size = access.element_size;

        self.each_lane(access, lanes, |running, lane, window, mut address| {
            for &slot in &access.values {
                let value = extend(
                    window.read(address, size),
                    8 * size as u32,
                    access.is_signed,
                );
                running.registers.set(slot, lane, value);
                running.note_states(slot, lane, window, (address, size));
                address = address.wrapping_add(size);
            }
        })
    }

    #[inline(always)]
    fn note_states(
        &mut self,
        slot: Slot,
        lane: usize,
        window: &ObjectWindow,
        (address, size): (u64, u64),
    ) {
        if let Some(states) = window.unset_states(address, size) {
            self.worker.unset_loads.push(UnsetLoad {
                slot,
                lane,
                address,
                states,
            });
        }
    }

    #[inline(never)]
    fn load_in_part(
        &mut self,
        access: &WarpAccess,
        lanes: LaneMask,
        length: Slot,
    ) -> Result<(), LaunchStop> {
        for lane in lanes.iter() {
            let mut bytes_left = self.registers.get(length, lane).min(access.size());
            let mut address = address_of(&self.registers, access, lane);
            let window = if bytes_left == 0 {
                ObjectWindow::default()
            } else {
                self.checked_window(access, lane, address, bytes_left)?
            };
            for &slot in &access.values {
                let bytes = bytes_left.min(access.element_size);
                let value = window.read(address, access.element_size) & low_bits(8 * bytes as u32);
                self.registers.set(slot, lane, value);
                if bytes == access.element_size {
                    self.note_states(slot, lane, &window, (address, bytes));
                }
                bytes_left -= bytes;
                address = address.wrapping_add(access.element_size);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn store_by_lane(&mut self, access: &WarpAccess, lanes: LaneMask) -> Result<(), LaunchStop> {
        let size = access.element_size;
        self.each_lane(access, lanes, |running, lane, window, mut address| {
            for &slot in &access.values {
                window.write(address, size, running.registers.get(slot, lane));
                window.set_states(address, size, ByteState::SET.repeated());
                address = address.wrapping_add(size);
            }
        })
    }

    /// No other core touches this memory meanwhile, so reading and then writing is atomic.
    #[inline(never)]
    fn update_by_lane(
        &mut self,
        access: &WarpAccess,
        lanes: LaneMask,
        combiner: Combiner,
        [first, second]: [Slot; 2],
    ) -> Result<(), LaunchStop> {
        let size = access.element_size;
        let own_bits = low_bits(8 * size as u32);
        let result = access.values[0];
        let mut has_written = false;
        self.each_lane(access, lanes, |running, lane, window, address| {
            running.note_states(result, lane, window, (address, size));
            let operands = [first, second].map(|slot| running.registers.get(slot, lane));
            // A bad access that is tolerated has an empty object.
            if window.size > 0
                && let Some(window) = running.postponing_window(access, address)
            {
                return running.postpone(Reduction::OneLane {
                    window,
                    address,
                    size,
                    combiner,
                    operands,
                });
            }
            let registers = &mut running.registers;
            let old = window.read(address, size) & own_bits;
            let new = combiner.apply(old, operands) & own_bits;
            if new != old {
                window.write(address, size, new);
                has_written = true;
            }
            registers.set(result, lane, old);
        })?;
        self.worker.lately.has_written |= has_written;
        Ok(())
    }

    /// Checks each lane's address, and gives it to `visit` with its object. A bad access that is
    /// tolerated gets an empty object, which reads as 0 and takes no writes.
    #[inline(always)]
    fn each_lane(
        &mut self,
        access: &WarpAccess,
        lanes: LaneMask,
        mut visit: impl FnMut(&mut Self, usize, &ObjectWindow, u64),
    ) -> Result<(), LaunchStop> {
        let size = access.size();
        let mut pending = lanes;
        while !pending.is_empty() {
            let leader = pending.first();
            let address = address_of(&self.registers, access, leader);
            let window = self.checked_window(access, leader, address, size)?;
            visit(self, leader, &window, address);
            pending.remove_first();
            if AddressRegion::of(address) == AddressRegion::Local {
                continue;
            }
            // The next lanes are most often in the same object, which spares looking for theirs.
            for lane in pending.iter() {
                let address = address_of(&self.registers, access, lane);
                if !window.holds(address, size) || !is_aligned(address, size) {
                    break;
                }
                visit(self, lane, &window, address);
                pending.remove_first();
            }
        }
        Ok(())
    }

    /// The object that holds the `length` bytes that a lane touches.
    #[inline(always)]
    fn checked_window(
        &mut self,
        access: &WarpAccess,
        lane: usize,
        address: u64,
        length: u64,
    ) -> Result<ObjectWindow<'r>, LaunchStop> {
        if let Some(window) = self.window(address, lane)
            && is_aligned(address, access.size())
        {
            let may_run_into_padding = window.is_variable && !access.writes();
            let checked_size = if may_run_into_padding {
                length.min(access.element_size)
            } else {
                length
            };
            if window.holds(address, checked_size) {
                return Ok(window);
            }
        }
        self.note_bad_access(access, lane, address)?;
        Ok(ObjectWindow::default())
    }

    /// Stops the launch, unless that is tolerant.
    #[cold]
    fn note_bad_access(
        &mut self,
        access: &WarpAccess,
        lane: usize,
        address: u64,
    ) -> Result<(), LaunchStop> {
        let launch = self.worker.launch;
        if let Some(block) = launch.memory.containing(address)
            && !launch.reach.includes(block)
        {
            let problem = Problem::OtherGpu {
                running_on: launch.reach.own.0,
                owner: block.owner.0,
            };
            return Err(LaunchStop::Fault(self.fault(lane, problem)));
        }
        let is_tolerant = launch.is_tolerant;
        let place = self.place();
        if is_tolerant && !self.worker.tolerated_at.insert(place) {
            return Ok(());
        }
        let explained = explain_access(self, access, lane, address);
        let fault = self.fault(lane, Problem::Access(explained.into()));
        if !is_tolerant {
            return Err(LaunchStop::Fault(fault));
        }
        self.worker.output.tolerated.push(ToleratedFault {
            block: self.block.number,
            place,
            fault: *fault,
        });
        Ok(())
    }
}
