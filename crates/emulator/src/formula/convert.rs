//! `cvt`: conversions between number types.

use cuwhy_ptx::ir::{Flag, Instruction, ScalarType};

use super::number::{FloatFinish, IntegerType, NumberType, rounding_of};
use crate::softfloat::{Exact, FloatFormat, Rounding};

/// A tf32 is kept as a 32-bit float whose lowest bits are zeros.
const TENSOR_SPARE_BITS: u32 = 13;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Conversion {
    pub from: NumberType,
    pub flushes_source: bool,
    /// How a float is first rounded to a whole number, if it is.
    pub to_whole: Option<Rounding>,
    pub to: ConversionTarget,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ConversionTarget {
    /// From a float it always saturates.
    Integer {
        of_type: IntegerType,
        saturates: bool,
    },
    Float(FloatFinish),
    /// Of two sources, the first of which becomes the high element.
    FloatPair(FloatFinish),
}

impl Conversion {
    pub(super) fn decode(instruction: &Instruction) -> Option<Self> {
        let modifiers = &instruction.modifiers;
        let types: Vec<_> = modifiers.types().collect();
        let [to_type, from_type] = types[..] else {
            return None;
        };
        if from_type.is_pair || modifiers.has(Flag::Pack) {
            return None;
        }
        // Flushing is only ever about 32-bit numbers.
        let flushes = |of_type| modifiers.has(Flag::FlushToZero) && of_type == ScalarType::F32;
        let finish = |format| {
            Some(FloatFinish {
                flushes: flushes(to_type),
                ..FloatFinish::of(modifiers, format)?
            })
        };
        let to = if to_type == ScalarType::TF32 {
            ConversionTarget::Float(finish(FloatFormat::Tensor)?)
        } else {
            match NumberType::of(to_type)? {
                NumberType::Float(format) if to_type.is_pair => {
                    ConversionTarget::FloatPair(finish(format)?)
                }
                NumberType::Float(format) => ConversionTarget::Float(finish(format)?),
                NumberType::Integer(of_type) => ConversionTarget::Integer {
                    of_type,
                    saturates: modifiers.has(Flag::Saturate),
                },
            }
        };
        let rounding = rounding_of(modifiers)?;
        Some(Self {
            from: NumberType::of(from_type)?,
            flushes_source: flushes(from_type),
            to_whole: modifiers.integer_rounding().is_some().then_some(rounding),
            to,
        })
    }

    pub(super) fn evaluate(&self, a: u64, b: u64) -> u64 {
        match self.to {
            ConversionTarget::Integer { of_type, saturates } => match self.from {
                NumberType::Integer(from) if saturates => of_type.clamp(from.value(a)),
                NumberType::Integer(from) => of_type.value(from.value(a) as u64) as u64,
                NumberType::Float(from) => self.float_to_integer(from, of_type, a),
            },
            ConversionTarget::Float(finish) => {
                let nan = self.kept_nan(finish, a);
                let bits = nan.unwrap_or_else(|| finish.bits(self.exact(a)));
                if finish.format == FloatFormat::Tensor {
                    bits << TENSOR_SPARE_BITS
                } else {
                    bits
                }
            }
            ConversionTarget::FloatPair(finish) => {
                finish.bits(self.exact(a)) << 16 | finish.bits(self.exact(b))
            }
        }
    }

    fn float_value(&self, format: FloatFormat, bits: u64) -> f64 {
        let value = format.operand(bits, self.flushes_source);
        match self.to_whole {
            None => value,
            Some(Rounding::Nearest) => value.round_ties_even(),
            Some(Rounding::NearestAway) => value.round(),
            Some(Rounding::Zero) => value.trunc(),
            Some(Rounding::Down) => value.floor(),
            Some(Rounding::Up) => value.ceil(),
        }
    }

    fn exact(&self, bits: u64) -> Exact {
        match self.from {
            NumberType::Integer(from) => from.value(bits).into(),
            NumberType::Float(from) => self.float_value(from, bits).into(),
        }
    }

    fn float_to_integer(&self, from: FloatFormat, to: IntegerType, bits: u64) -> u64 {
        let value = self.float_value(from, bits);
        if !value.is_nan() {
            to.clamp(value as i128)
        } else if from == FloatFormat::Double || to.bits == 64 {
            to.value(1 << (to.bits - 1)) as u64
        } else {
            0
        }
    }

    /// Some conversions keep a NaN's sign and payload. The rest give the usual NaN.
    fn kept_nan(&self, finish: FloatFinish, bits: u64) -> Option<u64> {
        let NumberType::Float(from) = self.from else {
            return None;
        };
        let is_kept = match (from, finish.format) {
            (_, FloatFormat::Tensor) => finish.rounding == Rounding::NearestAway,
            (FloatFormat::Double, _)
            | (_, FloatFormat::Double)
            | (FloatFormat::Brain, FloatFormat::Single) => !finish.saturates,
            _ => false,
        };
        if !is_kept || !from.value(bits).is_nan() {
            return None;
        }
        // Flushing is arithmetic, which has made the usual NaN of it already.
        let source = if self.flushes_source {
            from.nan()
        } else {
            bits
        };
        Some(finish.format.nan_from(from, source))
    }
}
