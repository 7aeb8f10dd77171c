//! The commonest access that is not a plain row: a word or less for each lane, anywhere in one object.
//!
//! All addresses are checked together. If any is bad, or any word that is read is not set, nothing
//! is done here and each lane goes alone.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::access::address_of;
use super::postponed::{Reduction, WordReduction};
use super::running::RunningPath;
use crate::formula::Combiner;
use crate::lanes::{LANES, LaneMask, extend};
use crate::operation::{AccessEffect, WarpAccess};
use crate::os::{Vectors, bytes_of};
use crate::regions::AddressRegion;

/// A word of one object for each lane. A lane that is idle has that of the first which is not.
struct ScatteredWords<'a> {
    words: &'a [AtomicU32],
    states: &'a [AtomicU32],
    /// What the states of a word that is set look like.
    set: u32,
    indices: [u32; LANES],
}

impl ScatteredWords<'_> {
    #[inline(always)]
    fn are_set(&self) -> bool {
        if self.states.is_empty() {
            return true;
        }
        let mut differences = 0;
        for &index in &self.indices {
            differences |= self.states[index as usize].load(Relaxed) ^ self.set;
        }
        differences == 0
    }

    /// Adds each lane's term to its word, and gives what was there.
    #[inline(always)]
    fn add(&self, terms: &[u32; LANES]) -> [u32; LANES] {
        let mut old_values = [0; LANES];
        for ((old, &index), &term) in old_values.iter_mut().zip(&self.indices).zip(terms) {
            let word = &self.words[index as usize];
            *old = word.load(Relaxed);
            word.store(old.wrapping_add(term), Relaxed);
        }
        old_values
    }

    /// `new_value` gets a lane and its word's old value. Lanes go in order, and may share a word.
    #[inline(always)]
    fn update(&self, lanes: LaneMask, mut new_value: impl FnMut(usize, u32) -> u32) -> bool {
        let mut has_changed = false;
        for lane in lanes.iter() {
            let word = &self.words[self.indices[lane] as usize];
            let old = word.load(Relaxed);
            let new = new_value(lane, old);
            word.store(new, Relaxed);
            has_changed |= new != old;
        }
        has_changed
    }
}

impl<'r> RunningPath<'r, '_> {
    /// Returns whether it could.
    #[inline(never)]
    pub(super) fn access_scattered(
        &mut self,
        vectors: Vectors,
        access: &WarpAccess,
        lanes: LaneMask,
        kept: LaneMask,
    ) -> bool {
        vectors.run(
            #[inline(always)]
            || self.try_scattered(access, lanes, kept).is_some(),
        )
    }

    #[inline(always)]
    fn try_scattered(
        &mut self,
        access: &WarpAccess,
        lanes: LaneMask,
        kept: LaneMask,
    ) -> Option<()> {
        match (&access.values[..], access.element_size) {
            (&[slot], 1) if !slot.is_wide => return self.access_short::<1>(access, lanes, kept),
            (&[slot], 2) if !slot.is_wide => return self.access_short::<2>(access, lanes, kept),
            _ => {}
        }
        let (&[slot], 4, true) = (&access.values[..], access.element_size, access.is_plain) else {
            return None;
        };
        let scattered = self.scattered_words::<4>(access, lanes)?;
        let row = slot.index as usize;
        match access.effect {
            AccessEffect::Load if scattered.are_set() => {
                let mut values = [0; LANES];
                for (value, &index) in values.iter_mut().zip(&scattered.indices) {
                    *value = scattered.words[index as usize].load(Relaxed);
                }
                self.registers.store(slot.index, values, kept);
            }
            AccessEffect::Store => {
                let values = &self.registers.narrow[row].lanes;
                scattered.update(lanes, |lane, _| values[lane]);
                if !scattered.are_set() {
                    for &index in &scattered.indices {
                        scattered.states[index as usize].store(scattered.set, Relaxed);
                    }
                }
            }
            AccessEffect::Atomic {
                combiner,
                operands: [first, second],
            } if access.is_a_reduction => {
                if first != second || first.is_wide || !scattered.are_set() {
                    return None;
                }
                let (indices, terms) = (
                    scattered.indices,
                    self.registers.narrow[first.index as usize].lanes,
                );
                let address = address_of(&self.registers, access, lanes.first());
                self.worker.lately.has_written = true;
                match self.postponing_window(access, address) {
                    Some(window) => self.postpone(Reduction::Words(WordReduction {
                        words: window.words,
                        lanes,
                        combiner,
                        indices,
                        terms,
                    })),
                    None => WordReduction {
                        words: scattered.words,
                        lanes,
                        combiner,
                        indices,
                        terms,
                    }
                    .apply(),
                }
            }
            AccessEffect::Atomic {
                combiner,
                operands: [first, second],
            } if !first.is_wide && scattered.are_set() => {
                let terms = self.registers.narrow[first.index as usize].lanes;
                let registers = &mut self.registers;
                // A sum is by far the commonest, and gets a loop of its own.
                self.worker.lately.has_written |=
                    if combiner == Combiner::Add && lanes == LaneMask::ALL {
                        registers.narrow[row].lanes = scattered.add(&terms);
                        terms != [0; LANES]
                    } else {
                        scattered.update(lanes, |lane, old| {
                            let operands = [terms[lane].into(), registers.get(second, lane)];
                            registers.set(slot, lane, old.into());
                            combiner.apply(old.into(), operands) as u32
                        })
                    };
            }
            _ => return None,
        }
        Some(())
    }

    /// For values of one byte or two.
    #[inline(always)]
    fn access_short<const SIZE: usize>(
        &mut self,
        access: &WarpAccess,
        lanes: LaneMask,
        kept: LaneMask,
    ) -> Option<()> {
        let scattered = self.scattered_words::<SIZE>(access, lanes)?;
        let (values, _) = bytes_of(scattered.words).as_chunks::<SIZE>();
        let (states, _) = bytes_of(scattered.states).as_chunks::<SIZE>();
        let set = scattered.set as u8;
        let mut differences = 0;
        if !states.is_empty() {
            for &index in &scattered.indices {
                for state in &states[index as usize] {
                    differences |= state.load(Relaxed) ^ set;
                }
            }
        }
        let are_set = differences == 0;
        let row = access.values[0].index;
        match access.effect {
            AccessEffect::Load if are_set => {
                let mut results = [0; LANES];
                for (result, &index) in results.iter_mut().zip(&scattered.indices) {
                    for (place, byte) in values[index as usize].iter().enumerate() {
                        *result |= u32::from(byte.load(Relaxed)) << (8 * place);
                    }
                    *result = extend((*result).into(), 8 * SIZE as u32, access.is_signed) as u32;
                }
                self.registers.store(row, results, kept);
            }
            AccessEffect::Store => {
                for lane in lanes.iter() {
                    let index = scattered.indices[lane] as usize;
                    let value = self.registers.narrow[row as usize].lanes[lane];
                    for (byte, new) in values[index].iter().zip(value.to_le_bytes()) {
                        byte.store(new, Relaxed);
                    }
                    if !are_set {
                        states[index]
                            .iter()
                            .for_each(|state| state.store(set, Relaxed));
                    }
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// Its indices count values of this size.
    #[inline(always)]
    fn scattered_words<const SIZE: usize>(
        &mut self,
        access: &WarpAccess,
        lanes: LaneMask,
    ) -> Option<ScatteredWords<'r>> {
        let leader = lanes.first();
        let address = address_of(&self.registers, access, leader);
        // The same local address is other memory in each lane.
        if AddressRegion::of(address) == AddressRegion::Local {
            return None;
        }
        let window = self.window(address, leader)?;
        let size = SIZE as u64;
        let last_offset = window.size.checked_sub(size)?;
        // Indices have 32 bits.
        if (window.first_byte + window.size) / size > u32::MAX.into() {
            return None;
        }

        let row = access.base.index as usize;
        let bases = if access.base.is_wide {
            self.registers.wide[row].lanes
        } else {
            self.registers.narrow[row].lanes.map(u64::from)
        };
        let leaders_offset = address.wrapping_sub(window.start);
        let to_offset = leaders_offset.wrapping_sub(bases[leader]);
        let mut indices = [0; LANES];
        // No object is so large that a good offset, or its distance to the last, has the top bit.
        let mut top_bits = 0;
        let mut low_bits = window.first_byte | window.start;
        for (lane, (index, base)) in indices.iter_mut().zip(bases).enumerate() {
            let is_running = u64::from(lanes.bits) & 1 << lane != 0;
            let offset = if is_running {
                base.wrapping_add(to_offset)
            } else {
                leaders_offset
            };
            top_bits |= offset | last_offset.wrapping_sub(offset);
            low_bits |= offset;
            *index = (offset.wrapping_add(window.first_byte) / size) as u32;
        }
        (top_bits >> 63 == 0 && low_bits % size == 0).then_some(ScatteredWords {
            words: window.words,
            states: window.states,
            set: !window.usual_state.repeated() as u32,
            indices,
        })
    }
}
