//! A checked view of one object in device memory.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::lanes::{LANES, low_bits};
use crate::os::{bytes_of, read_row, write_row};
use crate::watch::ByteState;

/// One object, as a kernel sees it. Whatever address it is given, it touches only its own words.
#[derive(Clone, Copy, Default)]
pub(crate) struct ObjectWindow<'a> {
    pub start: u64,
    pub size: u64,
    /// The object's bytes are in these words, from `first_byte` on. Kernels race with each other,
    /// so they see memory only as atomics.
    pub words: &'a [AtomicU32],
    pub first_byte: u64,
    /// For each of those bytes, how its [`ByteState`] differs from `usual_state`. With none, all are set.
    pub states: &'a [AtomicU32],
    pub usual_state: ByteState,
    /// The compiler placed it, and may read it with a vector load that runs into the padding.
    pub is_variable: bool,
}

impl<'a> ObjectWindow<'a> {
    #[inline(always)]
    pub(crate) fn holds(&self, address: u64, size: u64) -> bool {
        size <= self.size && address.wrapping_sub(self.start) <= self.size - size
    }

    #[inline(always)]
    fn byte_number(&self, address: u64) -> u64 {
        let offset = address.wrapping_sub(self.start);
        offset.wrapping_add(self.first_byte)
    }

    /// The word that holds an address, and all after it.
    #[inline(always)]
    pub(crate) fn words_from(&self, address: u64) -> Option<&'a [AtomicU32]> {
        self.words.get(self.byte_number(address) as usize / 4..)
    }

    /// Reads an aligned value of 1, 2, 4 or 8 bytes. The bits above a short one are junk.
    #[inline(always)]
    pub(crate) fn read(&self, address: u64, size: u64) -> u64 {
        let byte = self.byte_number(address);
        let index = byte as usize / 4;
        let word = |index| match self.words.get(index) {
            Some(word) => u64::from(AtomicU32::load(word, Relaxed)),
            None => 0,
        };
        if size == 8 {
            word(index) | word(index + 1) << 32
        } else {
            word(index) >> (byte % 4 * 8)
        }
    }

    /// Writes an aligned value of 1, 2, 4 or 8 bytes.
    #[inline(always)]
    pub(crate) fn write(&self, address: u64, size: u64, value: u64) {
        let byte = self.byte_number(address);
        let index = byte as usize / 4;
        let Some(word) = self.words.get(index) else {
            return;
        };
        if size < 4 {
            // Another thread may be writing the word's other bytes.
            let places = bytes_of(self.words)
                .iter()
                .skip(byte as usize)
                .take(size as usize);
            for (place, new) in places.zip(value.to_le_bytes()) {
                place.store(new, Relaxed);
            }
            return;
        }
        word.store(value as u32, Relaxed);
        if size == 8
            && let Some(high) = self.words.get(index + 1)
        {
            high.store((value >> 32) as u32, Relaxed);
        }
    }
}

impl ObjectWindow<'_> {
    #[inline(always)]
    fn of_states(&self) -> Self {
        Self {
            words: self.states,
            ..*self
        }
    }

    /// The states of a value's bytes, unless all are set.
    #[inline(always)]
    pub(crate) fn unset_states(&self, address: u64, size: u64) -> Option<u64> {
        if self.states.is_empty() {
            return None;
        }
        let states = self.of_states().read(address, size) ^ self.usual_state.repeated();
        (!states & low_bits(8 * size as u32) != 0).then_some(states)
    }

    /// The whole words round an address in which nothing has been stored, as far as is worth looking.
    pub(crate) fn unset_stretch(&self, address: u64) -> std::ops::Range<u64> {
        const REACH: usize = cuwhy_evidence::UnsetSource::STRETCH_REACH as usize / 4;
        let is_unset = |offset: &u64| {
            let word = self.start + offset;
            self.holds(word, 4)
                && self
                    .unset_states(word, 4)
                    .is_some_and(|states| states as u32 == ByteState::UNSET.repeated() as u32)
        };
        let here = address.wrapping_sub(self.start).min(self.size) / 4 * 4;
        let before = (0..here / 4)
            .rev()
            .map(|word| 4 * word)
            .take(REACH)
            .take_while(is_unset);
        let after = (here..self.size)
            .step_by(4)
            .take(REACH)
            .take_while(is_unset);
        here - 4 * before.count() as u64..here + 4 * after.count() as u64
    }

    #[inline(always)]
    pub(crate) fn set_states(&self, address: u64, size: u64, states: u64) {
        let wanted = states ^ self.usual_state.repeated();
        // A page that is never written takes no memory.
        if (self.of_states().read(address, size) ^ wanted) & low_bits(8 * size as u32) != 0 {
            self.of_states().write(address, size, wanted);
        }
    }

    /// The states of so many rows of 32 words, and what they hold where they are set.
    #[inline(always)]
    fn state_rows(&self, address: u64, rows: usize) -> (impl Iterator<Item = &[AtomicU32]>, u32) {
        let words = self.of_states().words_from(address).unwrap_or_default();
        (
            words.chunks(LANES).take(rows),
            !self.usual_state.repeated() as u32,
        )
    }

    #[inline(always)]
    pub(crate) fn are_rows_set(&self, address: u64, rows: usize) -> bool {
        let (mut rows, set) = self.state_rows(address, rows);
        rows.all(|row| {
            read_row::<u32>(row)
                .is_some_and(|row| row.iter().fold(0, |all, word| all | (word ^ set)) == 0)
        })
    }

    #[inline(always)]
    pub(crate) fn set_rows(&self, address: u64, rows: usize) {
        if self.usual_state == ByteState::SET && self.are_rows_set(address, rows) {
            return;
        }
        let (rows, set) = self.state_rows(address, rows);
        for row in rows {
            write_row(row, &[set; LANES]);
        }
    }
}
