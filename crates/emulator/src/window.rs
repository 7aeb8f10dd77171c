//! A checked view of one object in device memory.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// One object, as a kernel sees it. Whatever address it is given, it touches only its own words.
#[derive(Clone, Copy, Default)]
pub(crate) struct ObjectWindow<'a> {
    pub start: u64,
    pub size: u64,
    /// The object's bytes are in these words, from `first_byte` on. Kernels race with each other,
    /// so they see memory only as atomics.
    pub words: &'a [AtomicU32],
    pub first_byte: u64,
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
            // Another thread may be writing the word's other bytes, so flip only this value's bits.
            let shift = byte % 4 * 8;
            let own_bits = ((1 << (size * 8)) - 1) << shift;
            let difference = word.load(Relaxed) ^ (value as u32) << shift;
            word.fetch_xor(difference & own_bits, Relaxed);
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
