//! Tells a size or an index from a piece of the program's data that was passed as one by mistake.

/// A number that is text, or that is text times the size of an element.
fn spells_something(number: u64) -> bool {
    (1..=64).any(|element| number.is_multiple_of(element) && is_text(number / element))
}

/// Whether its bytes, up to the zeros at their end, can be read.
fn is_text(number: u64) -> bool {
    const SHORTEST: usize = 3;
    let bytes = number.to_le_bytes();
    let length = bytes.len() - number.leading_zeros() as usize / 8;
    let Ok(text) = str::from_utf8(&bytes[..length]) else {
        return false;
    };
    let is_readable = |character: char| !character.is_control() || "\t\n\r".contains(character);
    length >= SHORTEST && text.chars().all(is_readable)
}

/// What is left of it without its factors of 2 and 5. Sizes are mostly round, and so tell little.
fn detail(mut number: u64) -> u64 {
    for factor in [2, 5] {
        while number > 0 && number.is_multiple_of(factor) {
            number /= factor;
        }
    }
    number
}

/// Whether it can be posted. It may be negative, in 64 bits.
pub(super) fn is_plain(number: u64) -> bool {
    // Larger than any memory, so it is something else: a `double`, a key.
    const LARGEST: u64 = 1 << 48;
    // In bits: two characters' worth, and less than four.
    const LITTLE: u64 = 1 << 16;
    const MUCH: u64 = 1 << 26;
    let signed = number as i64;
    let magnitude = signed.unsigned_abs();
    if magnitude > LARGEST {
        return false;
    }
    // An `int` that has wrapped was round before it did.
    let has_wrapped = (i64::from(i32::MIN)..0).contains(&signed);
    let unwrapped = if has_wrapped {
        number & 0xffff_ffff
    } else {
        magnitude
    };
    // An unsigned -1 may be a factor.
    let minus_one = u64::from(u32::MAX);
    let other_factor = if magnitude.is_multiple_of(minus_one) {
        magnitude / minus_one
    } else {
        magnitude
    };
    // A last index is one less than a round count.
    let least_detail = [other_factor, magnitude + 1, unwrapped]
        .map(detail)
        .into_iter()
        .min();
    match least_detail.unwrap_or(u64::MAX) {
        ..LITTLE => true,
        LITTLE..MUCH => !spells_something(magnitude) && !spells_something(unwrapped),
        _ => false,
    }
}

/// Keeps the leading bits, for a measure that is never round by itself, such as the depth of a
/// stack.
pub(super) fn rounded(number: u64) -> u64 {
    const KEPT_BITS: u32 = 12;
    let dropped = (u64::BITS - number.leading_zeros()).saturating_sub(KEPT_BITS);
    number >> dropped << dropped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_keeps_a_size_and_drops_its_detail() {
        assert_eq!(
            [0, 4095, (16 << 20) + 0x1234].map(rounded),
            [0, 4095, 16 << 20]
        );
        assert_eq!(rounded(u64::from_le_bytes(*b"hunter22")), 0x3230 << 48);
    }

    #[test]
    fn sizes_are_kept_and_data_is_not() {
        for size in [
            0,
            400,
            4_000_000,
            16 << 20,
            3_200_000_000,
            4_000_012,
            1 << 40,
            999_999_999,
            u64::from(u32::MAX) * 256,
            -4i64 as u64,
            -1_794_967_296i64 as u64,
        ] {
            assert!(is_plain(size), "{size}");
        }
        let text = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes);
        for data in [
            text(b"hunter22"),
            text(b"pass\0\0\0\0"),
            12 * text(b"abc\0\0\0\0\0"),
            100 * text(b"pass\0\0\0\0"),
            0x7ffd_1234_5678,
            1.5f64.to_bits(),
        ] {
            assert!(!is_plain(data), "{data:x}");
        }
    }
}
