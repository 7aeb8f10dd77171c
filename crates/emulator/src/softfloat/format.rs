//! The GPU's floating-point formats: reading their bits, and rounding to them.

use super::exact::{Exact, Rounding, ScaledDigits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FloatFormat {
    Half,
    /// bfloat16
    Brain,
    /// tf32, without the zeros that pad it to 32 bits.
    Tensor,
    Single,
    Double,
}

impl FloatFormat {
    fn exponent_bits(self) -> u32 {
        match self {
            Self::Half => 5,
            Self::Brain | Self::Tensor | Self::Single => 8,
            Self::Double => 11,
        }
    }

    fn fraction_bits(self) -> u32 {
        match self {
            Self::Brain => 7,
            Self::Half | Self::Tensor => 10,
            Self::Single => 23,
            Self::Double => 52,
        }
    }

    fn bias(self) -> i32 {
        (1 << (self.exponent_bits() - 1)) - 1
    }

    /// The sign bit.
    pub(crate) fn sign(self) -> u64 {
        1 << (self.exponent_bits() + self.fraction_bits())
    }

    fn sign_if(self, is_negative: bool) -> u64 {
        if is_negative { self.sign() } else { 0 }
    }

    /// Also the mask of the exponent.
    fn infinity(self) -> u64 {
        ((1 << self.exponent_bits()) - 1) << self.fraction_bits()
    }

    pub(crate) fn one(self) -> u64 {
        (self.bias() as u64) << self.fraction_bits()
    }

    /// The NaN that the GPU's arithmetic makes.
    pub(crate) fn nan(self) -> u64 {
        match self {
            Self::Double => 0xfff8 << 48,
            _ => self.sign() - 1,
        }
    }

    /// Another format's NaN, made quiet, with its sign and as much of its payload as fits.
    pub(crate) fn nan_from(self, other: Self, nan: u64) -> u64 {
        let payload = nan << (64 - other.fraction_bits()) >> (64 - self.fraction_bits());
        let quiet = 1 << (self.fraction_bits() - 1);
        self.sign_if(nan & other.sign() != 0) | self.infinity() | quiet | payload
    }

    /// Only 64-bit operations pass on the first NaN among their operands.
    pub(crate) fn passed_on_nan(self, operands: &[u64]) -> Option<u64> {
        if self != Self::Double {
            return None;
        }
        let nan = operands.iter().find(|&&bits| self.value(bits).is_nan())?;
        Some(self.nan_from(self, *nan))
    }

    /// Makes a subnormal number a zero of the same sign.
    pub(crate) fn flushed(self, bits: u64) -> u64 {
        if bits & self.infinity() == 0 {
            bits & self.sign()
        } else {
            bits
        }
    }

    /// Bits above the format's own are ignored.
    #[inline(always)]
    pub(crate) fn value(self, bits: u64) -> f64 {
        let single = |bits: u64| f64::from(f32::from_bits(bits as u32));
        match self {
            Self::Half => half_value(bits),
            Self::Brain => single(bits << 16),
            Self::Tensor => single(bits << 13),
            Self::Single => single(bits),
            Self::Double => f64::from_bits(bits),
        }
    }

    /// The value as an instruction reads it.
    #[inline(always)]
    pub(crate) fn operand(self, bits: u64, flushes: bool) -> f64 {
        self.value(if flushes { self.flushed(bits) } else { bits })
    }

    /// A result is flushed if it would be subnormal even with all its digits kept.
    pub(crate) fn round_flushing(self, exact: Exact, rounding: Rounding) -> u64 {
        if let Exact::Finite(number) = exact {
            // Doubled, a number near the least normal one is rounded with all its digits.
            let doubled = ScaledDigits {
                scale: number.scale + 1,
                ..number
            };
            let exponent = self.round_finite(doubled, rounding) & self.infinity();
            if exponent >> self.fraction_bits() <= 1 {
                return self.sign_if(number.is_negative);
            }
        }
        self.round(exact, rounding)
    }

    pub(crate) fn round(self, exact: Exact, rounding: Rounding) -> u64 {
        match exact {
            Exact::Finite(number) => self.round_finite(number, rounding),
            Exact::Special(value) if value.is_nan() => self.nan(),
            Exact::Special(zero @ 0.0) => self.sign_if(zero.is_sign_negative()),
            Exact::Special(infinity) => self.sign_if(infinity < 0.0) | self.infinity(),
        }
    }

    fn round_finite(self, number: ScaledDigits, rounding: Rounding) -> u64 {
        let number = number.with_top_at(127);
        let exponent = (number.scale + 127).max(1 - self.bias());
        // Two more bits are kept: the half, and whether anything lies below it.
        let digits = number.digits_at(exponent - self.fraction_bits() as i32 - 2) as u64;
        let truncated = digits >> 2;
        let has_half = digits & 2 != 0;
        let has_more = digits & 1 != 0;

        let is_outward = match rounding {
            Rounding::Down => number.is_negative,
            Rounding::Up => !number.is_negative,
            _ => false,
        };
        let goes_outward = match rounding {
            Rounding::Nearest => has_half && (has_more || truncated & 1 != 0),
            Rounding::NearestAway => has_half,
            _ => is_outward && (has_half || has_more),
        };
        // A normal number's leading one adds the last 1 to the exponent, as does a carry.
        let biased = (exponent + self.bias() - 1).min(1 << self.exponent_bits()) as u64;
        let magnitude = (biased << self.fraction_bits()) + truncated + u64::from(goes_outward);

        let may_overflow =
            is_outward || matches!(rounding, Rounding::Nearest | Rounding::NearestAway);
        let largest = if may_overflow {
            self.infinity()
        } else {
            self.infinity() - 1
        };
        self.sign_if(number.is_negative) | magnitude.min(largest)
    }
}

fn half_value(bits: u64) -> f64 {
    let exponent = (bits >> 10) & 31;
    let fraction = bits & 1023;
    // The least subnormal number is two to the -24.
    let in_least_units = |count: u64| count as f64 / f64::from(1 << 24);
    let magnitude = match exponent {
        0 => in_least_units(fraction),
        31 if fraction == 0 => f64::INFINITY,
        31 => f64::NAN,
        _ => in_least_units((1024 | fraction) << (exponent - 1)),
    };
    if bits & FloatFormat::Half.sign() == 0 {
        magnitude
    } else {
        -magnitude
    }
}
