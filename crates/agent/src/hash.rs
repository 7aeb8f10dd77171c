//! Spreading keys over the agent's fixed tables.

/// Multiplicative hashing: the top bits of the result depend on every bit of `value`.
#[inline(always)]
pub(crate) fn scatter(value: u64) -> u64 {
    value.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A place in a table of 2^`bits`.
#[inline(always)]
pub(crate) fn place(value: u64, bits: u32) -> usize {
    (scatter(value) >> (64 - bits)) as usize
}
