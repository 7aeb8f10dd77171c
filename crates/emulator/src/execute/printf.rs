//! A kernel's `printf`.

use crate::os::{Number, format_number};

/// An error is the address that could not be read.
pub(super) trait Memory {
    fn read(&mut self, address: u64, size: u64) -> Result<u64, u64>;
}

pub(super) fn string(memory: &mut impl Memory, address: u64, limit: usize) -> Result<Vec<u8>, u64> {
    let bytes = (address..=u64::MAX)
        .take(limit)
        .map(|address| memory.read(address, 1).map(|byte| byte as u8));
    bytes.take_while(|byte| *byte != Ok(0)).collect()
}

struct Arguments<'a, M> {
    memory: &'a mut M,
    next: u64,
    count: u64,
}

impl<M: Memory> Arguments<'_, M> {
    /// One that the caller left out reads as 0.
    fn take(&mut self, size: u64) -> u64 {
        let address = self.next.wrapping_add(size - 1) & !(size - 1);
        (self.next, self.count) = (address.wrapping_add(size), self.count + 1);
        self.memory.read(address, size).unwrap_or(0)
    }

    fn number(&mut self, rest: &mut &[u8]) -> i32 {
        if let [b'*', after @ ..] = *rest {
            *rest = after;
            return self.take(4) as i32;
        }
        take_while(rest, b"0123456789")
            .iter()
            .fold(0i32, |value, digit| {
                value
                    .saturating_mul(10)
                    .saturating_add((digit - b'0').into())
            })
    }
}

fn take_while<'a>(rest: &mut &'a [u8], set: &[u8]) -> &'a [u8] {
    let (taken, after) = rest.split_at(rest.iter().take_while(|byte| set.contains(byte)).count());
    *rest = after;
    taken
}

/// The text, and the number of arguments, which is what a kernel's `printf` returns.
pub(super) fn format(
    memory: &mut impl Memory,
    format: u64,
    arguments: u64,
) -> Result<(Vec<u8>, u64), u64> {
    if format == 0 {
        return Ok((Vec::new(), u64::MAX));
    }
    let format = string(memory, format, usize::MAX)?;
    let (mut text, mut rest, mut arguments) = (
        Vec::new(),
        &format[..],
        Arguments {
            memory,
            next: arguments,
            count: 0,
        },
    );
    while let Some(&byte) = rest.split_off_first() {
        if byte != b'%' {
            text.push(byte);
            continue;
        }
        let (flags, width) = (take_while(&mut rest, b"#0- +"), arguments.number(&mut rest));
        let precision = if take_while(&mut rest, b".").is_empty() {
            -1
        } else {
            arguments.number(&mut rest)
        };
        let bits = match take_while(&mut rest, b"hlzjtL") {
            b"" => 32,
            b"h" => 16,
            b"hh" => 8,
            _ => 64,
        };
        let padded = |content: Vec<u8>| {
            let spaces =
                vec![b' '; (width.unsigned_abs().min(4096) as usize).saturating_sub(content.len())];
            if width < 0 || flags.contains(&b'-') {
                [content, spaces].concat()
            } else {
                [spaces, content].concat()
            }
        };
        text.extend(match rest.split_off_first().copied() {
            Some(conversion @ (b'd' | b'i' | b'o' | b'u' | b'x' | b'X')) => {
                let value = crate::lanes::extend(
                    arguments.take(if bits == 64 { 8 } else { 4 }),
                    bits,
                    b"di".contains(&conversion),
                );
                format_number(flags, width, precision, conversion, Number::Integer(value))
            }
            Some(conversion) if b"aAeEfFgG".contains(&conversion) => format_number(
                flags,
                width,
                precision,
                conversion,
                Number::Float(f64::from_bits(arguments.take(8))),
            ),
            Some(b'c') => padded(vec![arguments.take(4) as u8]),
            Some(conversion @ (b'p' | b's')) => padded(match (conversion, arguments.take(8)) {
                (b'p', 0) => b"(nil)".into(),
                (b'p', address) => format!("{address:#x}").into(),
                (_, 0) => b"(null)".into(),
                (_, address) => string(arguments.memory, address, precision as usize)?,
            }),
            Some(b'%') | None => vec![b'%'],
            Some(other) => vec![b'%', other],
        });
    }
    Ok((text, arguments.count))
}
