//! What some loops do in one lane, written so that it becomes vector code.

/// The bits of a result as a GPU gives them. It works on bits, since the compiler takes all NaNs
/// for the same.
#[inline(always)]
pub(super) fn with_usual_nan(value: f32) -> u32 {
    let is_nan = value.to_bits() << 1 > f32::INFINITY.to_bits() << 1;
    if is_nan { 0x7fff_ffff } else { value.to_bits() }
}

/// Of two 32-bit integers, which doubles divide exactly enough. It wraps round.
#[inline(always)]
pub(super) fn quotient(dividend: f64, divisor: f64) -> u32 {
    // A sum with this has the whole number in its low bits.
    const SHIFT: f64 = (3u64 << 51) as f64;
    ((dividend / divisor).trunc() + SHIFT).to_bits() as u32
}

#[inline(always)]
pub(super) fn remainder(dividend: u32, divisor: u32, quotient: u32) -> u32 {
    if divisor == 0 {
        return u32::MAX;
    }
    dividend.wrapping_sub(quotient.wrapping_mul(divisor))
}

#[inline(always)]
pub(super) fn approximate_quotient(dividend: f32, divisor: f32) -> f32 {
    if divisor.abs() > f32::MIN_POSITIVE.recip() {
        dividend * 0f32.copysign(divisor)
    } else {
        dividend / divisor
    }
}

/// A NaN loses. Two equal numbers may be the two zeros, of which `of_equals` has the right one.
#[inline(always)]
pub(super) fn extreme(first: f32, second: f32, first_wins: bool, of_equals: u32) -> u32 {
    if first == second {
        of_equals
    } else if first_wins || second.is_nan() {
        with_usual_nan(first)
    } else {
        second.to_bits()
    }
}

/// `expf` has this, rounded towards minus infinity.
#[inline(always)]
pub(super) fn multiply_add_down(a: f32, b: f32, c: f32) -> f32 {
    let (product, addend) = (f64::from(a) * f64::from(b), f64::from(c));
    // Negated twice, a sum that is exactly zero gets the sign that this rounding gives it.
    let sum = -(-product - addend);
    let addends_share = sum - product;
    let left_out = (product - (sum - addends_share)) + (addend - addends_share);
    let nearest = sum as f32;
    let is_too_high = f64::from(nearest) > sum || f64::from(nearest) == sum && left_out < 0.0;
    if is_too_high {
        nearest.next_down()
    } else {
        nearest
    }
}

/// The bits that a float's fraction has beyond a half's, and the difference of their exponents' biases.
const SPARE_BITS: u32 = 13;
const MORE_BIAS: u32 = 112;
const HALF_INFINITY: u32 = 0x7c00;

#[inline(always)]
pub(super) fn from_half(bits: u32) -> u32 {
    let (sign, size) = ((bits & 0x8000) << 16, bits & 0x7fff);
    match size {
        ..0x400 => sign | (size as f32 / (1 << 24) as f32).to_bits(),
        0x400..HALF_INFINITY => sign | ((size << SPARE_BITS) + (MORE_BIAS << 23)),
        HALF_INFINITY => sign | f32::INFINITY.to_bits(),
        _ => 0x7fff_ffff,
    }
}

#[inline(always)]
pub(super) fn to_half(value: f32) -> u32 {
    let (sign, size) = (value.to_bits() >> 16 & 0x8000, value.abs());
    if size.is_nan() {
        return 0x7fff;
    }
    if size < 1.0 / (1 << 14) as f32 {
        // In a sum with a half, the last bit is worth what a subnormal result's is.
        return sign | (size + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    }
    let bits = size.to_bits().wrapping_sub(MORE_BIAS << 23);
    let towards_even = (1 << (SPARE_BITS - 1)) - 1 + (bits >> SPARE_BITS & 1);
    sign | (bits.wrapping_add(towards_even) >> SPARE_BITS).min(HALF_INFINITY)
}
