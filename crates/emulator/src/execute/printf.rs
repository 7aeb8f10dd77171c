//! A kernel's `printf`.

use crate::lanes::extend;
use crate::os::{NumberLayout, PrintedNumber, format_number};

/// Reads a value, given its address and size.
pub(super) type ReadValue<'a> = dyn FnMut(u64, u64) -> Option<u64> + 'a;

pub(super) struct UnreadableAddress(pub u64);

pub(super) struct FormattedText {
    pub text: Vec<u8>,
    /// What a kernel's `printf` returns.
    pub arguments_taken: u64,
}

/// A C string, or its first `limit` bytes.
pub(super) fn string(
    read: &mut ReadValue,
    start: u64,
    limit: usize,
) -> Result<Vec<u8>, UnreadableAddress> {
    let mut bytes = Vec::new();
    for address in (start..=u64::MAX).take(limit) {
        match read(address, 1) {
            None => return Err(UnreadableAddress(address)),
            Some(0) => break,
            Some(byte) => bytes.push(byte as u8),
        }
    }
    Ok(bytes)
}

/// `arguments` is the address of a struct that holds them all.
pub(super) fn format(
    read: &mut ReadValue,
    format: u64,
    arguments: u64,
) -> Result<FormattedText, UnreadableAddress> {
    let format = string(read, format, usize::MAX)?;
    let mut formatter = PrintfFormatter {
        read,
        rest: &format,
        next_argument: arguments,
        arguments_taken: 0,
    };
    let mut text = Vec::new();
    while let Some(&byte) = formatter.rest.split_off_first() {
        if byte == b'%' {
            text.extend(formatter.conversion()?);
        } else {
            text.push(byte);
        }
    }
    Ok(FormattedText {
        text,
        arguments_taken: formatter.arguments_taken,
    })
}

struct PrintfFormatter<'a, 'read> {
    read: &'a mut ReadValue<'read>,
    /// Of the format.
    rest: &'a [u8],
    next_argument: u64,
    arguments_taken: u64,
}

impl<'a> PrintfFormatter<'a, '_> {
    /// One that the caller left out reads as 0.
    fn take_argument(&mut self, size: u64) -> u64 {
        let address = self.next_argument.wrapping_add(size - 1) & !(size - 1);
        self.next_argument = address.wrapping_add(size);
        self.arguments_taken += 1;
        (self.read)(address, size).unwrap_or(0)
    }

    /// Takes characters from the format for as long as they are in a set.
    fn take_any_of(&mut self, set: &[u8]) -> &'a [u8] {
        let in_set = self.rest.iter().take_while(|byte| set.contains(byte));
        let (taken, rest) = self.rest.split_at(in_set.count());
        self.rest = rest;
        taken
    }

    /// A width or a precision.
    fn take_count(&mut self) -> i32 {
        if let Some(rest) = self.rest.strip_prefix(b"*") {
            self.rest = rest;
            return self.take_argument(4) as i32;
        }
        let mut count = 0i32;
        for digit in self.take_any_of(b"0123456789") {
            count = count
                .saturating_mul(10)
                .saturating_add(i32::from(digit - b'0'));
        }
        count
    }

    /// Formats what follows a `%`.
    fn conversion(&mut self) -> Result<Vec<u8>, UnreadableAddress> {
        let flags = self.take_any_of(NumberLayout::FLAGS);
        let width = self.take_count();
        let has_precision = !self.take_any_of(b".").is_empty();
        let precision = if has_precision { self.take_count() } else { -1 };
        let layout = NumberLayout {
            flags,
            width,
            precision,
        };
        let integer_bits = match self.take_any_of(b"hlzjtL") {
            b"hh" => 8,
            b"h" => 16,
            b"" => 32,
            _ => 64,
        };
        let letter = self.rest.split_off_first().copied().unwrap_or(b'%');
        Ok(match letter {
            b'd' | b'i' | b'o' | b'u' | b'x' | b'X' => {
                let bits = self.take_argument(if integer_bits == 64 { 8 } else { 4 });
                let value = extend(bits, integer_bits, matches!(letter, b'd' | b'i'));
                format_number(layout, letter, PrintedNumber::Integer(value))
            }
            b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' => {
                let value = f64::from_bits(self.take_argument(8));
                format_number(layout, letter, PrintedNumber::Float(value))
            }
            b'c' => padded(layout, &[self.take_argument(4) as u8]),
            b'p' => match self.take_argument(8) {
                0 => padded(layout, b"(nil)"),
                address => padded(layout, format!("{address:#x}").as_bytes()),
            },
            b's' => match self.take_argument(8) {
                0 => padded(layout, b"(null)"),
                address => {
                    let limit = usize::try_from(precision).unwrap_or(usize::MAX);
                    padded(layout, &string(self.read, address, limit)?)
                }
            },
            b'%' => vec![b'%'],
            unknown => vec![b'%', unknown],
        })
    }
}

fn padded(layout: NumberLayout, content: &[u8]) -> Vec<u8> {
    let width = layout.width.saturating_abs();
    let width = width.min(NumberLayout::MOST_CHARACTERS) as usize;
    let spaces = vec![b' '; width.saturating_sub(content.len())];
    if layout.width < 0 || layout.flags.contains(&b'-') {
        [content, &spaces].concat()
    } else {
        [&spaces, content].concat()
    }
}
