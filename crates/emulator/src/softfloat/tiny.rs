//! The two floats of 8 bits. Unlike the larger ones, they saturate instead of overflowing.

use cuwhy_ptx::ir::{ScalarType, TypeClass};

use super::FloatFormat;

const SIGN: u64 = 0x80;
const NAN: u64 = 0x7f;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TinyFormat {
    /// It has no infinities, and one NaN of each sign.
    E4M3,
    /// The upper half of a 16-bit float.
    E5M2,
}

impl TinyFormat {
    pub(crate) fn of(of_type: ScalarType) -> Option<Self> {
        match of_type.class {
            TypeClass::E4M3 => Some(Self::E4M3),
            TypeClass::E5M2 => Some(Self::E5M2),
            _ => None,
        }
    }

    /// The bits of its largest finite number.
    fn largest(self) -> u64 {
        match self {
            Self::E4M3 => 0x7e,
            Self::E5M2 => 0x7b,
        }
    }

    /// Bits above its eight are ignored.
    pub(crate) fn value(self, bits: u64) -> f64 {
        let half = FloatFormat::Half;
        match self {
            Self::E5M2 => half.value(bits << 8),
            Self::E4M3 if bits & NAN == NAN => f64::NAN,
            // As a 16-bit float its exponent has a bias that is greater by 8.
            Self::E4M3 => 256.0 * half.value((bits & SIGN) << 8 | (bits & NAN) << 7),
        }
    }

    /// The nearest finite number. Of two that are equally near, it is the even one.
    pub(crate) fn nearest(self, value: f64) -> u64 {
        if value.is_nan() {
            return NAN;
        }
        let magnitude = value.abs();
        // Magnitudes grow with their bits, so the greatest that is not above it is found bit by bit.
        let mut below = 0;
        for bit in (0..7).rev() {
            let trial = below | 1 << bit;
            if trial <= self.largest() && self.value(trial) <= magnitude {
                below = trial;
            }
        }
        let above = (below + 1).min(self.largest());
        let middle = (self.value(below) + self.value(above)) / 2.0;
        let goes_up = magnitude > middle || (magnitude == middle && below % 2 == 1);
        let sign = if value.is_sign_negative() { SIGN } else { 0 };
        sign | if goes_up { above } else { below }
    }
}
