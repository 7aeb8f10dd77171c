//! The C library's number formatting, which a kernel's `printf` must match.

use std::ffi::CString;

/// What stands between a `%` and the letter of its conversion.
#[derive(Clone, Copy)]
pub(crate) struct NumberLayout<'a> {
    pub flags: &'a [u8],
    /// Negative to pad on the right.
    pub width: i32,
    /// Negative if there is none.
    pub precision: i32,
}

impl NumberLayout<'_> {
    pub(crate) const FLAGS: &'static [u8] = b"#0- +";
    /// No width or precision counts as more than this.
    pub(crate) const MOST_CHARACTERS: i32 = 4096;
}

#[derive(Clone, Copy)]
pub(crate) enum PrintedNumber {
    Integer(u64),
    Float(f64),
}

/// Room for the largest `double`, written out in full.
const MOST_DIGITS: usize = 400;

/// One conversion. The format is put together here, so that it always matches the arguments.
pub(crate) fn format_number(layout: NumberLayout, letter: u8, number: PrintedNumber) -> Vec<u8> {
    let (length, letters): (&[u8], &[u8]) = match number {
        PrintedNumber::Integer(_) => (b"ll", b"diouxX"),
        PrintedNumber::Float(_) => (b"", b"aAeEfFgG"),
    };
    let is_flag = |flag| NumberLayout::FLAGS.contains(flag);
    if !letters.contains(&letter) || !layout.flags.iter().all(is_flag) {
        return Vec::new();
    }
    let Ok(format) = CString::new([b"%", layout.flags, b"*.*", length, &[letter]].concat()) else {
        return Vec::new();
    };

    let most = NumberLayout::MOST_CHARACTERS;
    let width = layout.width.clamp(-most, most);
    let precision = layout.precision.min(most);
    let room = width.unsigned_abs() as usize + precision.max(0) as usize + MOST_DIGITS;
    let mut text = vec![0u8; room];
    let buffer = text.as_mut_ptr().cast();
    // SAFETY: the format takes two ints and one number of this type, and the buffer has that room.
    let written = unsafe {
        match number {
            PrintedNumber::Integer(value) => {
                libc::snprintf(buffer, room, format.as_ptr(), width, precision, value)
            }
            PrintedNumber::Float(value) => {
                libc::snprintf(buffer, room, format.as_ptr(), width, precision, value)
            }
        }
    };
    text.truncate(written.max(0) as usize);
    text
}
