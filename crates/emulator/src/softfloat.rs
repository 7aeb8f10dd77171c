//! Floating-point arithmetic in any format and rounding mode, for what the processor's own can't do.
//!
//! Every format's values are also `f64` values, so operands are given that way.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    Nearest,
    NearestAway,
    Zero,
    Down,
    Up,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
}

pub(crate) const HALF: Format = Format {
    exponent_bits: 5,
    fraction_bits: 10,
};
pub(crate) const BRAIN: Format = Format {
    exponent_bits: 8,
    fraction_bits: 7,
};
pub(crate) const TENSOR: Format = Format {
    exponent_bits: 8,
    fraction_bits: 10,
};
pub(crate) const SINGLE: Format = Format {
    exponent_bits: 8,
    fraction_bits: 23,
};
pub(crate) const DOUBLE: Format = Format {
    exponent_bits: 11,
    fraction_bits: 52,
};

/// A result before rounding.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Exact {
    /// Zero, an infinity or a NaN.
    Special(f64),
    /// `digits` times two to the `scale`. Its lowest bit may stand for further digits that are not all zero.
    Finite {
        is_negative: bool,
        digits: u128,
        scale: i32,
    },
}

impl From<f64> for Exact {
    fn from(value: f64) -> Self {
        let (exponent, fraction) = (
            (value.to_bits() >> 52 & 0x7ff) as i32,
            u128::from(value.to_bits() & ((1 << 52) - 1)),
        );
        match value == 0.0 || !value.is_finite() {
            true => Self::Special(value),
            false => Self::Finite {
                is_negative: value < 0.0,
                digits: fraction | u128::from(exponent > 0) << 52,
                scale: exponent.max(1) - 1075,
            },
        }
    }
}

impl From<i128> for Exact {
    fn from(value: i128) -> Self {
        if value == 0 {
            Self::Special(0.0)
        } else {
            Self::Finite {
                is_negative: value < 0,
                digits: value.unsigned_abs(),
                scale: 0,
            }
        }
    }
}

/// Shifts the digits so that the highest is at this bit.
fn aligned(digits: u128, scale: i32, top: u32) -> (u128, i32) {
    let shift = top - digits.ilog2();
    (digits << shift, scale - shift as i32)
}

fn shifted_down(digits: u128, shift: u32) -> u128 {
    digits.unbounded_shr(shift) | u128::from(digits.trailing_zeros() < shift)
}

impl Exact {
    /// Stands in for a finite value where only its sign matters.
    fn sample(self) -> f64 {
        match self {
            Self::Special(value) => value,
            Self::Finite { is_negative, .. } => {
                if is_negative {
                    -1.0
                } else {
                    1.0
                }
            }
        }
    }

    pub(crate) fn product(first: f64, second: f64) -> Self {
        match (first.into(), second.into()) {
            (
                Self::Finite {
                    digits: a,
                    scale: i,
                    ..
                },
                Self::Finite {
                    digits: b,
                    scale: j,
                    ..
                },
            ) => Self::Finite {
                is_negative: (first < 0.0) != (second < 0.0),
                digits: a * b,
                scale: i + j,
            },
            (first, second) => Self::Special(first.sample() * second.sample()),
        }
    }

    pub(crate) fn quotient(first: f64, second: f64) -> Self {
        match (first.into(), second.into()) {
            (
                Self::Finite {
                    digits: a,
                    scale: i,
                    ..
                },
                Self::Finite {
                    digits: b,
                    scale: j,
                    ..
                },
            ) => {
                let (a, i) = aligned(a, i, 126);
                Self::Finite {
                    is_negative: (first < 0.0) != (second < 0.0),
                    digits: (a / b) | u128::from(a % b != 0),
                    scale: i - j,
                }
            }
            (first, second) => Self::Special(first.sample() / second.sample()),
        }
    }

    pub(crate) fn root(value: f64) -> Self {
        let Self::Finite {
            is_negative: false,
            digits,
            scale,
        } = value.into()
        else {
            return Self::Special(value.sqrt());
        };
        let (digits, scale) = aligned(digits, scale, 125);
        let (digits, scale) = (digits << (scale & 1), scale & !1);
        let root = digits.isqrt();
        Self::Finite {
            is_negative: false,
            digits: root | u128::from(root * root != digits),
            scale: scale / 2,
        }
    }

    pub(crate) fn plus(self, other: f64, rounding: Rounding) -> Self {
        let cancelled = Self::Special(if rounding == Rounding::Down {
            -0.0
        } else {
            0.0
        });
        match (self, other.into()) {
            (
                Self::Finite {
                    is_negative: s,
                    digits: a,
                    scale: i,
                },
                Self::Finite {
                    is_negative: t,
                    digits: b,
                    scale: j,
                },
            ) => {
                let ((a, i), (b, j)) = (aligned(a, i, 125), aligned(b, j, 125));
                let scale = i.max(j);
                let signed = |is_negative, digits, own: i32| {
                    shifted_down(digits, (scale - own) as u32) as i128
                        * if is_negative { -1 } else { 1 }
                };
                match signed(s, a, i) + signed(t, b, j) {
                    0 => cancelled,
                    sum => Self::Finite {
                        is_negative: sum < 0,
                        digits: sum.unsigned_abs(),
                        scale,
                    },
                }
            }
            (Self::Special(a), Self::Special(b))
                if a == 0.0 && b == 0.0 && a.to_bits() != b.to_bits() =>
            {
                cancelled
            }
            (Self::Special(0.0), finite @ Self::Finite { .. })
            | (finite @ Self::Finite { .. }, Self::Special(0.0)) => finite,
            (first, second) => Self::Special(first.sample() + second.sample()),
        }
    }
}

impl Format {
    pub(crate) fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    pub(crate) fn infinity(self) -> u64 {
        ((1 << self.exponent_bits) - 1) << self.fraction_bits
    }

    fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    /// The NaN that the GPU's arithmetic makes. Only 64-bit operations pass on an operand's NaN instead.
    pub(crate) fn nan(self) -> u64 {
        if self == DOUBLE {
            0xfff8 << 48
        } else {
            self.sign() - 1
        }
    }

    /// Another format's NaN, with as much of its payload as fits.
    pub(crate) fn nan_from(self, other: Self, bits: u64) -> Option<u64> {
        let payload = bits << (64 - other.fraction_bits) >> (64 - self.fraction_bits)
            | 1 << (self.fraction_bits - 1);
        other.value(bits).is_nan().then(|| {
            (self.sign() * u64::from(bits & other.sign() != 0)) | self.infinity() | payload
        })
    }

    /// Makes a subnormal number a zero of the same sign.
    pub(crate) fn flushed(self, bits: u64) -> u64 {
        if bits & self.infinity() == 0 {
            bits & self.sign()
        } else {
            bits
        }
    }

    pub(crate) fn value(self, bits: u64) -> f64 {
        match self {
            DOUBLE => f64::from_bits(bits),
            HALF => {
                let (exponent, fraction) = (bits >> 10 & 31, bits & 1023);
                let magnitude = match exponent {
                    31 => {
                        if fraction == 0 {
                            f64::INFINITY
                        } else {
                            f64::NAN
                        }
                    }
                    _ => {
                        ((fraction | u64::from(exponent > 0) << 10) << exponent.max(1)) as f64
                            / f64::from(1 << 25)
                    }
                };
                if bits & self.sign() == 0 {
                    magnitude
                } else {
                    -magnitude
                }
            }
            _ => f32::from_bits((bits << (23 - self.fraction_bits)) as u32).into(),
        }
    }

    /// A result is flushed if it would be subnormal even with all its digits kept.
    pub(crate) fn round_flushing(self, exact: Exact, rounding: Rounding) -> u64 {
        let bits = self.round(exact, rounding);
        let Exact::Finite {
            is_negative,
            digits,
            scale,
        } = exact
        else {
            return bits;
        };
        let doubled = self.round(
            Exact::Finite {
                is_negative,
                digits,
                scale: scale + 1,
            },
            rounding,
        );
        if doubled & self.infinity() <= 1 << self.fraction_bits {
            bits & self.sign()
        } else {
            bits
        }
    }

    pub(crate) fn round(self, exact: Exact, rounding: Rounding) -> u64 {
        let (is_negative, digits, scale) = match exact {
            Exact::Special(value) if value.is_nan() => return self.nan(),
            Exact::Special(value) => {
                return (self.sign() * u64::from(value.is_sign_negative()))
                    | (self.infinity() * u64::from(value != 0.0));
            }
            Exact::Finite {
                is_negative,
                digits,
                scale,
            } => (is_negative, digits, scale),
        };
        let (digits, scale) = aligned(digits, scale, 127);
        let exponent = (scale + 127).max(1 - self.bias());
        // Two more bits are kept: the half, and whether anything lies below it.
        let kept = shifted_down(
            digits,
            (exponent - self.fraction_bits as i32 - 2 - scale) as u32,
        ) as u64;
        let is_outward = rounding
            == if is_negative {
                Rounding::Down
            } else {
                Rounding::Up
            };
        let goes_up = match rounding {
            Rounding::Nearest => kept & 3 == 3 || kept & 7 == 6,
            Rounding::NearestAway => kept & 2 != 0,
            _ => is_outward && kept & 3 != 0,
        };
        let biased = (exponent + self.bias() - 1).min(1 << self.exponent_bits) as u64;
        let magnitude = (biased << self.fraction_bits) + (kept >> 2) + u64::from(goes_up);
        let overflows_to_infinity =
            is_outward || matches!(rounding, Rounding::Nearest | Rounding::NearestAway);
        magnitude.min(self.infinity() - u64::from(!overflows_to_infinity))
            | (self.sign() * u64::from(is_negative))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(4), failure_persistence: None, cases: 20_000, ..Default::default()
        })]

        #[test]
        fn rounding_to_nearest_agrees_with_the_processor(a in prop::num::f64::ANY, b in prop::num::f64::ANY, c in prop::num::f64::ANY) {
            let nearest = Rounding::Nearest;
            let pairs = [
                (Exact::from(a).plus(b, nearest), a + b),
                (Exact::product(a, b).plus(c, nearest), a.mul_add(b, c)),
                (Exact::product(a, b).plus(-(a * b), nearest), a.mul_add(b, -(a * b))),
                (Exact::quotient(a, b), a / b),
                (Exact::root(a), a.sqrt()),
            ];
            for (exact, native) in pairs {
                prop_assert_eq!(DOUBLE.round(exact, nearest), if native.is_nan() { DOUBLE.nan() } else { native.to_bits() });
            }
            prop_assert!(a.is_nan() || SINGLE.round(a.into(), nearest) == u64::from((a as f32).to_bits()));
        }
    }
}
