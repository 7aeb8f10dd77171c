//! `cvt` to and from pairs of 8-bit floats.

use cuwhy_ptx::ir::{Flag, Instruction, RoundingMode, ScalarType};

use super::number::NumberType;
use crate::softfloat::{FloatFormat, Rounding, TinyFormat};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TinyConversion {
    format: TinyFormat,
    direction: Direction,
    /// A negative number becomes 0.
    rectifies: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Direction {
    /// The first source becomes the high element.
    FromTwoSingles,
    FromPair(FloatFormat),
    ToPair(FloatFormat),
}

fn format_of_pair(of_type: ScalarType) -> Option<FloatFormat> {
    match NumberType::of(of_type)? {
        NumberType::Float(format) if of_type.is_pair => Some(format),
        _ => None,
    }
}

impl TinyConversion {
    pub(super) fn decode(instruction: &Instruction) -> Option<Self> {
        let modifiers = &instruction.modifiers;
        let (to, from) = (modifiers.first_type()?, modifiers.last_type()?);
        if !to.is_pair || modifiers.rounding() != Some(RoundingMode::Nearest) {
            return None;
        }
        let (format, direction) = match TinyFormat::of(to) {
            Some(format) if from == ScalarType::F32 => (format, Direction::FromTwoSingles),
            Some(format) => (format, Direction::FromPair(format_of_pair(from)?)),
            None => (
                TinyFormat::of(from)?,
                Direction::ToPair(format_of_pair(to)?),
            ),
        };
        Some(Self {
            format,
            direction,
            rectifies: modifiers.has(Flag::Relu),
        })
    }

    pub(super) fn evaluate(&self, a: u64, b: u64) -> u64 {
        let limited = |value: f64| {
            if self.rectifies && value <= 0.0 {
                0.0
            } else {
                value
            }
        };
        let narrowed = |from: FloatFormat, bits| self.format.nearest(limited(from.value(bits)));
        match self.direction {
            Direction::FromTwoSingles => {
                narrowed(FloatFormat::Single, a) << 8 | narrowed(FloatFormat::Single, b)
            }
            Direction::FromPair(from) => narrowed(from, a >> 16) << 8 | narrowed(from, a),
            Direction::ToPair(to) => {
                let widened =
                    |bits| to.round(limited(self.format.value(bits)).into(), Rounding::Nearest);
                widened(a >> 8) << 16 | widened(a)
            }
        }
    }
}
