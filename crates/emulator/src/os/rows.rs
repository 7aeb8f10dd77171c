//! Moves a whole row to or from device memory at once.
//!
//! Like a GPU's, such an access is atomic only word by word. If the program's blocks race, the
//! worst that comes of it is a mix of their values, which nothing here relies on.

use std::sync::atomic::AtomicU32;

use zerocopy::{FromBytes, IntoBytes};

use crate::lanes::LANES;

/// `None` if there are too few words.
#[inline(always)]
pub(crate) fn read_row<T: FromBytes>(words: &[AtomicU32]) -> Option<[T; LANES]> {
    if size_of_val(words) < size_of::<[T; LANES]>() {
        return None;
    }
    // SAFETY: the words are that long, and any bits are a valid `T`.
    Some(unsafe { words.as_ptr().cast::<[T; LANES]>().read_unaligned() })
}

/// Returns whether there were enough words.
#[inline(always)]
pub(crate) fn write_row<T: IntoBytes + Copy>(words: &[AtomicU32], row: &[T; LANES]) -> bool {
    if size_of_val(words) < size_of_val(row) {
        return false;
    }
    let target = words.as_ptr().cast::<[T; LANES]>().cast_mut();
    // SAFETY: the words are that long, a `T` has no padding, and atomics may be written through a
    // shared reference.
    unsafe { target.write_unaligned(*row) };
    true
}
