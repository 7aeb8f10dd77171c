//! Floating-point arithmetic. The approximate instructions are at least as near to the true result
//! as a GPU's, but don't give its very bits.

use cuwhy_ptx::ir::{Flag, FloatTest, Instruction, Opcode};

use super::number::{FloatFinish, NumberType, on_pair};
use crate::lanes::predicate_bits;
use crate::softfloat::{Exact, FloatFormat};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FloatFormula {
    pub operation: FloatOperation,
    /// If it flushes its result, it flushes its sources too.
    pub finish: FloatFinish,
    pub is_pair: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FloatOperation {
    Add,
    Subtract,
    Multiply,
    /// Rounded once.
    MultiplyAdd,
    Divide,
    /// Multiplies by a reciprocal, which is flushed to zero when it is tiny.
    ApproximateDivide,
    Reciprocal,
    Root,
    ReciprocalRoot,
    Negate,
    Absolute,
    Sine,
    Cosine,
    HyperbolicTangent,
    Log2,
    Exp2,
    Extreme(FloatExtreme),
    /// The second source, with the sign of the first.
    CopySign,
    Test(FloatTest),
}

/// `min` or `max`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FloatExtreme {
    pub is_max: bool,
    /// A NaN wins. Otherwise it loses to any number.
    pub keeps_nan: bool,
    /// Magnitudes are compared, and the result is negative if the signs differ.
    pub mixes_signs: bool,
}

impl FloatFormula {
    pub(super) fn decode(instruction: &Instruction) -> Option<Self> {
        let modifiers = &instruction.modifiers;
        let operation = match instruction.opcode {
            Opcode::Add => FloatOperation::Add,
            Opcode::Sub => FloatOperation::Subtract,
            Opcode::Mul => FloatOperation::Multiply,
            Opcode::Fma | Opcode::Mad if !modifiers.has(Flag::OutOfBounds) => {
                FloatOperation::MultiplyAdd
            }
            Opcode::Div if modifiers.has(Flag::Approximate) => FloatOperation::ApproximateDivide,
            Opcode::Div => FloatOperation::Divide,
            Opcode::Rcp => FloatOperation::Reciprocal,
            Opcode::Sqrt => FloatOperation::Root,
            Opcode::Rsqrt => FloatOperation::ReciprocalRoot,
            Opcode::Neg => FloatOperation::Negate,
            Opcode::Abs => FloatOperation::Absolute,
            Opcode::Sin => FloatOperation::Sine,
            Opcode::Cos => FloatOperation::Cosine,
            Opcode::Tanh => FloatOperation::HyperbolicTangent,
            Opcode::Lg2 => FloatOperation::Log2,
            Opcode::Ex2 => FloatOperation::Exp2,
            // Later GPUs have a form with three sources.
            Opcode::Min | Opcode::Max if instruction.operands.len() == 3 => {
                FloatOperation::Extreme(FloatExtreme {
                    is_max: instruction.opcode == Opcode::Max,
                    keeps_nan: modifiers.has(Flag::KeepNan),
                    mixes_signs: modifiers.has(Flag::XorSign),
                })
            }
            Opcode::Copysign => FloatOperation::CopySign,
            Opcode::Testp => FloatOperation::Test(modifiers.float_test()?),
            _ => return None,
        };
        // They also have forms that mix two types.
        let of_type = modifiers.last_type()?;
        if modifiers.first_type() != Some(of_type) {
            return None;
        }
        let NumberType::Float(format) = NumberType::of(of_type)? else {
            return None;
        };
        Some(Self {
            operation,
            finish: FloatFinish::of(modifiers, format)?,
            is_pair: of_type.is_pair,
        })
    }

    pub(super) fn evaluate(&self, a: u64, b: u64, c: u64) -> u64 {
        if self.is_pair {
            on_pair([a, b, c], |sources| self.on_element(sources))
        } else {
            self.on_element([a, b, c])
        }
    }

    fn on_element(&self, sources: [u64; 3]) -> u64 {
        let FloatFinish {
            format,
            rounding,
            flushes,
            ..
        } = self.finish;
        let value = |position: usize| format.operand(sources[position], flushes);
        let (x, y) = (value(0), value(1));
        let exact = match self.operation {
            FloatOperation::Add => Exact::from(x).plus(y, rounding),
            FloatOperation::Subtract => Exact::from(x).plus(-y, rounding),
            FloatOperation::Multiply => Exact::product(x, y),
            FloatOperation::MultiplyAdd => Exact::product(x, y).plus(value(2), rounding),
            FloatOperation::ApproximateDivide if y.abs() > 2f64.powi(126) => {
                Exact::product(x, 0f64.copysign(y))
            }
            FloatOperation::Divide | FloatOperation::ApproximateDivide => Exact::quotient(x, y),
            FloatOperation::Reciprocal => Exact::quotient(1.0, x),
            FloatOperation::Root => Exact::root(x),
            // Rounded twice, as in the vector loop.
            FloatOperation::ReciprocalRoot if format == FloatFormat::Single => {
                f64::from((x as f32).sqrt().recip()).into()
            }
            FloatOperation::ReciprocalRoot => x.sqrt().recip().into(),
            FloatOperation::Negate => (-x).into(),
            FloatOperation::Absolute => x.abs().into(),
            FloatOperation::Sine => x.sin().into(),
            FloatOperation::Cosine => x.cos().into(),
            FloatOperation::HyperbolicTangent => x.tanh().into(),
            FloatOperation::Log2 => x.log2().into(),
            FloatOperation::Exp2 => exp2(x).into(),
            FloatOperation::Extreme(extreme) => extreme.of(x, y).into(),
            FloatOperation::CopySign => {
                let [sign, magnitude, _] = sources;
                return (sign & format.sign()) | (magnitude & !format.sign());
            }
            FloatOperation::Test(test) => return predicate_bits(passes(test, format, sources[0])),
        };
        let bits = self.finish.bits(exact);
        if bits == format.nan() {
            return format.passed_on_nan(&sources).unwrap_or(bits);
        }
        bits
    }
}

/// Exact to ten digits, in the range of floats. Unlike the library's, it becomes vector code.
#[inline(always)]
pub(crate) fn exp2(power: f64) -> f64 {
    // A sum with this has the nearest whole number in its low bits.
    const SHIFT: f64 = (3u64 << 51) as f64;
    let power = power.clamp(-200.0, 200.0);
    let shifted = power + SHIFT;
    let natural = (power - (shifted - SHIFT)) * std::f64::consts::LN_2;
    // Taylor's series, from its tenth term back.
    let mut sum = 1.0;
    for term in (1..10).rev() {
        sum = 1.0 + sum * (natural * f64::from(term).recip());
    }
    sum * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)
}

impl FloatExtreme {
    fn of(self, first: f64, second: f64) -> f64 {
        if !self.mixes_signs {
            return self.choose(first, second);
        }
        let magnitude = self.choose(first.abs(), second.abs());
        if first.is_sign_negative() == second.is_sign_negative() {
            magnitude
        } else {
            -magnitude
        }
    }

    fn choose(self, first: f64, second: f64) -> f64 {
        match (first.is_nan(), second.is_nan()) {
            (true, _) | (_, true) if self.keeps_nan => f64::NAN,
            (true, _) => second,
            (_, true) => first,
            // In this order, -0 is less than 0.
            _ if first.total_cmp(&second).is_gt() == self.is_max => first,
            _ => second,
        }
    }
}

fn passes(test: FloatTest, format: FloatFormat, bits: u64) -> bool {
    let value = format.value(bits);
    let is_subnormal = value != 0.0 && format.operand(bits, true) == 0.0;
    match test {
        FloatTest::Finite => value.is_finite(),
        FloatTest::Infinite => value.is_infinite(),
        FloatTest::Number => !value.is_nan(),
        FloatTest::NotANumber => value.is_nan(),
        FloatTest::Normal => value.is_finite() && !is_subnormal,
        FloatTest::Subnormal => is_subnormal,
    }
}
