//! The types of numbers, as formulas see them.

use cuwhy_ptx::ir::{Flag, Modifiers, RoundingMode, ScalarType, TypeClass};

use crate::lanes::extend;
use crate::softfloat::{Exact, FloatFormat, Rounding};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct IntegerType {
    /// At most 64.
    pub bits: u32,
    pub is_signed: bool,
}

impl IntegerType {
    pub(crate) const U8: Self = Self::new(8, false);
    pub(crate) const U16: Self = Self::new(16, false);
    pub(crate) const S32: Self = Self::new(32, true);
    pub(crate) const U32: Self = Self::new(32, false);
    pub(crate) const S64: Self = Self::new(64, true);
    pub(crate) const U64: Self = Self::new(64, false);

    pub(super) const fn new(bits: u32, is_signed: bool) -> Self {
        Self { bits, is_signed }
    }

    pub(super) fn of(of_type: ScalarType) -> Option<Self> {
        match NumberType::of(of_type)? {
            NumberType::Integer(integer) => Some(integer),
            NumberType::Float(_) => None,
        }
    }

    pub(super) fn with_bits(self, bits: u32) -> Self {
        Self { bits, ..self }
    }

    /// What these bits stand for, as a number that sums don't overflow.
    #[inline(always)]
    pub(crate) fn value(self, bits: u64) -> i128 {
        let extended = extend(bits, self.bits, self.is_signed);
        if self.is_signed {
            (extended as i64).into()
        } else {
            extended.into()
        }
    }

    /// The bits of the type's value that is nearest to a number.
    pub(super) fn clamp(self, value: i128) -> u64 {
        let (least, end) = if self.is_signed {
            (-1i128 << (self.bits - 1), 1i128 << (self.bits - 1))
        } else {
            (0, 1 << self.bits)
        };
        value.clamp(least, end - 1) as u64
    }
}

/// Of one element, if the type is a pair.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NumberType {
    Integer(IntegerType),
    Float(FloatFormat),
}

impl NumberType {
    pub(crate) fn of(of_type: ScalarType) -> Option<Self> {
        if of_type.is_pair && of_type.bits != 16 {
            return None;
        }
        Some(match (of_type.class, of_type.bits) {
            (TypeClass::Brain, _) => Self::Float(FloatFormat::Brain),
            (TypeClass::Float, 16) => Self::Float(FloatFormat::Half),
            (TypeClass::Float, 32) => Self::Float(FloatFormat::Single),
            (TypeClass::Float, 64) => Self::Float(FloatFormat::Double),
            (TypeClass::Float | TypeClass::Tensor | TypeClass::E4M3 | TypeClass::E5M2, _)
            | (_, 65..) => return None,
            (_, bits) => Self::Integer(IntegerType::new(bits.into(), of_type.is_signed())),
        })
    }
}

/// Works on the two 16-bit elements of `f16x2` and the like, one after the other.
#[inline(always)]
pub(super) fn on_pair<const N: usize>(
    sources: [u64; N],
    on_element: impl Fn([u64; N]) -> u64,
) -> u64 {
    let low = on_element(sources);
    let high = on_element(sources.map(|bits| bits >> 16));
    (low & 0xffff) | high << 16
}

/// `None` for a mode that is not emulated.
pub(super) fn rounding_of(modifiers: &Modifiers) -> Option<Rounding> {
    match modifiers.rounding().or(modifiers.integer_rounding()) {
        None | Some(RoundingMode::Nearest) => Some(Rounding::Nearest),
        Some(RoundingMode::NearestAway) => Some(Rounding::NearestAway),
        Some(RoundingMode::Zero) => Some(Rounding::Zero),
        Some(RoundingMode::Down) => Some(Rounding::Down),
        Some(RoundingMode::Up) => Some(Rounding::Up),
        Some(RoundingMode::Stochastic) => None,
    }
}

/// How an exact result becomes the bits of a float.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FloatFinish {
    pub format: FloatFormat,
    pub rounding: Rounding,
    /// A subnormal number becomes a zero.
    pub flushes: bool,
    /// The result is kept between 0 and 1.
    pub saturates: bool,
    /// A negative result becomes 0.
    pub rectifies: bool,
    /// An infinity becomes the largest number.
    pub stays_finite: bool,
}

impl FloatFinish {
    pub(super) fn of(modifiers: &Modifiers, format: FloatFormat) -> Option<Self> {
        Some(Self {
            format,
            rounding: rounding_of(modifiers)?,
            flushes: modifiers.has(Flag::FlushToZero),
            saturates: modifiers.has(Flag::Saturate),
            rectifies: modifiers.has(Flag::Relu),
            stays_finite: modifiers.has(Flag::SaturateFinite),
        })
    }

    fn limits_range(self) -> bool {
        self.saturates || self.rectifies || self.stays_finite
    }

    /// Whether it only rounds to the nearest, as the processor's own arithmetic does.
    pub(crate) fn is_plain(self) -> bool {
        self.rounding == Rounding::Nearest && !self.flushes && !self.limits_range()
    }

    pub(super) fn bits(self, exact: Exact) -> u64 {
        let bits = if self.flushes {
            self.format.round_flushing(exact, self.rounding)
        } else {
            self.format.round(exact, self.rounding)
        };
        if !self.limits_range() {
            return bits;
        }
        let value = self.format.value(bits);
        let becomes_zero = if value.is_nan() {
            self.saturates
        } else {
            value <= 0.0 && (self.saturates || self.rectifies)
        };
        if becomes_zero {
            0
        } else if self.saturates && value > 1.0 {
            self.format.one()
        } else if self.stays_finite && value.is_infinite() {
            bits - 1
        } else {
            bits
        }
    }
}
