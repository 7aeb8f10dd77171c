//! Results before they are rounded.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    /// A tie goes to the even neighbour.
    Nearest,
    /// A tie goes away from zero.
    NearestAway,
    Zero,
    Down,
    Up,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Exact {
    /// Zero, an infinity or a NaN.
    Special(f64),
    Finite(ScaledDigits),
}

/// `digits` times two to the `scale`. The digits are never 0, and their lowest bit may stand for
/// further ones that are not all zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ScaledDigits {
    pub(super) is_negative: bool,
    pub(super) digits: u128,
    pub(super) scale: i32,
}

impl ScaledDigits {
    /// The same number, with its highest digit at this bit.
    pub(super) fn with_top_at(self, top: u32) -> Self {
        let shift = top - self.digits.ilog2();
        Self {
            digits: self.digits << shift,
            scale: self.scale - shift as i32,
            ..self
        }
    }

    /// Its digits at a larger scale. The lowest is set if any that fall off were.
    pub(super) fn digits_at(self, scale: i32) -> u128 {
        let shift = (scale - self.scale) as u32;
        let loses_digits = self.digits.trailing_zeros() < shift;
        self.digits.unbounded_shr(shift) | u128::from(loses_digits)
    }

    fn signed_digits_at(self, scale: i32) -> i128 {
        let magnitude = self.digits_at(scale) as i128;
        if self.is_negative {
            -magnitude
        } else {
            magnitude
        }
    }
}

impl From<f64> for Exact {
    fn from(value: f64) -> Self {
        if value == 0.0 || !value.is_finite() {
            return Self::Special(value);
        }
        let exponent = ((value.to_bits() >> 52) & 0x7ff) as i32;
        let fraction = value.to_bits() & ((1 << 52) - 1);
        let leading_one = u64::from(exponent > 0) << 52;
        Self::Finite(ScaledDigits {
            is_negative: value < 0.0,
            digits: (leading_one | fraction).into(),
            scale: exponent.max(1) - 1023 - 52,
        })
    }
}

impl From<i128> for Exact {
    fn from(value: i128) -> Self {
        if value == 0 {
            return Self::Special(0.0);
        }
        Self::Finite(ScaledDigits {
            is_negative: value < 0,
            digits: value.unsigned_abs(),
            scale: 0,
        })
    }
}

impl Exact {
    /// Stands in for it beside a special value, where only a finite one's sign matters.
    fn sample(self) -> f64 {
        match self {
            Self::Special(value) => value,
            Self::Finite(number) if number.is_negative => -1.0,
            Self::Finite(_) => 1.0,
        }
    }

    pub(crate) fn product(first: f64, second: f64) -> Self {
        match (first.into(), second.into()) {
            (Self::Finite(first), Self::Finite(second)) => Self::Finite(ScaledDigits {
                is_negative: first.is_negative != second.is_negative,
                digits: first.digits * second.digits,
                scale: first.scale + second.scale,
            }),
            (first, second) => Self::Special(first.sample() * second.sample()),
        }
    }

    pub(crate) fn quotient(dividend: f64, divisor: f64) -> Self {
        match (dividend.into(), divisor.into()) {
            (Self::Finite(dividend), Self::Finite(divisor)) => {
                let dividend = dividend.with_top_at(126);
                let has_remainder = dividend.digits % divisor.digits != 0;
                Self::Finite(ScaledDigits {
                    is_negative: dividend.is_negative != divisor.is_negative,
                    digits: (dividend.digits / divisor.digits) | u128::from(has_remainder),
                    scale: dividend.scale - divisor.scale,
                })
            }
            (dividend, divisor) => Self::Special(dividend.sample() / divisor.sample()),
        }
    }

    pub(crate) fn root(value: f64) -> Self {
        let mut square = match value.into() {
            Self::Finite(square) if !square.is_negative => square.with_top_at(125),
            _ => return Self::Special(value.sqrt()),
        };
        // The scale is halved, so it must be even.
        if square.scale % 2 != 0 {
            square = square.with_top_at(126);
        }
        let root = square.digits.isqrt();
        Self::Finite(ScaledDigits {
            is_negative: false,
            digits: root | u128::from(root * root != square.digits),
            scale: square.scale / 2,
        })
    }

    /// The rounding decides only the sign of a sum that cancels.
    pub(crate) fn plus(self, other: f64, rounding: Rounding) -> Self {
        let cancelled = match rounding {
            Rounding::Down => Self::Special(-0.0),
            _ => Self::Special(0.0),
        };
        match (self, other.into()) {
            (Self::Finite(first), Self::Finite(second)) => {
                let first = first.with_top_at(125);
                let second = second.with_top_at(125);
                let scale = first.scale.max(second.scale);
                let sum = first.signed_digits_at(scale) + second.signed_digits_at(scale);
                if sum == 0 {
                    return cancelled;
                }
                Self::Finite(ScaledDigits {
                    is_negative: sum < 0,
                    digits: sum.unsigned_abs(),
                    scale,
                })
            }
            // The pattern `0.0` matches both zeros.
            (Self::Special(first @ 0.0), Self::Special(second @ 0.0))
                if first.is_sign_negative() != second.is_sign_negative() =>
            {
                cancelled
            }
            (Self::Special(0.0), finite @ Self::Finite(_))
            | (finite @ Self::Finite(_), Self::Special(0.0)) => finite,
            (first, second) => Self::Special(first.sample() + second.sample()),
        }
    }
}
