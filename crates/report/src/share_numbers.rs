//! Tells a size or an index from a piece of the program's data that was passed as one by mistake.

/// A number that is text, or that is text times the size of an element.
fn spells_something(number: u64) -> bool {
    const SHORTEST: usize = 3;
    let is_text = |value: u64| {
        let bytes = value.to_le_bytes();
        let length = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let is_readable = |character: char| !character.is_control() || character.is_ascii_whitespace();
        length >= SHORTEST && str::from_utf8(&bytes[..length]).is_ok_and(|text| text.chars().all(is_readable))
    };
    [1, 2, 4, 8, 16].into_iter().any(|element| number.is_multiple_of(element) && is_text(number / element))
}

/// Whether it can be posted. It may be negative, in 64 bits.
pub(crate) fn is_plain(number: u64) -> bool {
    // Larger than any memory, so most of its bits are something else: a pointer, a `double`, a key.
    const LARGEST: u64 = 1 << 40;
    const LARGEST_ROUND: u64 = 1 << 48;
    let magnitude = (number as i64).unsigned_abs();
    let is_round = magnitude <= LARGEST_ROUND && magnitude.is_multiple_of(1 << 30);
    (magnitude < LARGEST || is_round) && !spells_something(number) && !spells_something(magnitude)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_kept_and_data_is_not() {
        for size in [0, 400, 4_000_000, 16 << 20, 3_200_000_000, 1 << 40, -4i64 as u64, -1_794_967_296i64 as u64] {
            assert!(is_plain(size), "{size}");
        }
        let text = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes);
        for data in
            [text(b"hunter22"), text(b"pass\0\0\0\0"), 4 * text(b"pass\0\0\0\0"), 0x7ffd_1234_5678, 1.5f64.to_bits()]
        {
            assert!(!is_plain(data), "{data:x}");
        }
    }
}
