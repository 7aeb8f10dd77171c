//! Moves a whole row to or from device memory at once.
//!
//! Like a GPU's, such an access is atomic only word by word. If the program's blocks race, the
//! worst that comes of it is a mix of their values, which nothing here relies on.

use std::sync::atomic::{AtomicU8, AtomicU32};

use zerocopy::{FromBytes, IntoBytes};

use crate::lanes::LANES;

/// The start of the words, if a row fits there and is aligned.
#[inline(always)]
fn row_at<T>(words: &[AtomicU32]) -> Option<*const [T; LANES]> {
    let row = words.as_ptr().cast::<[T; LANES]>();
    let fits = size_of_val(words) >= size_of::<[T; LANES]>();
    (fits && row.is_aligned()).then_some(row)
}

#[inline(always)]
pub(crate) fn read_row<T: FromBytes + Copy>(words: &[AtomicU32]) -> Option<[T; LANES]> {
    let source = row_at(words)?;
    // SAFETY: the row is aligned and within the words, and any bits are a valid `T`.
    Some(unsafe { *source })
}

/// Returns whether it could.
#[inline(always)]
pub(crate) fn write_row<T: IntoBytes + Copy>(words: &[AtomicU32], row: &[T; LANES]) -> bool {
    let Some(target) = row_at(words) else {
        return false;
    };
    // SAFETY: the row is aligned and within the words, a `T` has no padding, and atomics may be
    // written through a shared reference.
    unsafe { *target.cast_mut() = *row };
    true
}

#[inline(always)]
pub(crate) fn bytes_of(words: &[AtomicU32]) -> &[AtomicU8] {
    // SAFETY: the same memory, and any bits are valid. Accesses of two sizes meet only where the program's blocks race.
    unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
}
