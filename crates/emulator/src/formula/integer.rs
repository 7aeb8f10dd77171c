//! Integer arithmetic.

use cuwhy_ptx::ir::{Flag, Instruction, Opcode, ProductPart};

use super::number::{IntegerType, on_pair};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct IntegerFormula {
    pub operation: IntegerOperation,
    pub of_type: IntegerType,
    pub is_pair: bool,
    pub limit: IntegerLimit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum IntegerOperation {
    Add,
    Subtract,
    Negate,
    Absolute,
    Min,
    Max,
    /// Dividing by zero gives all ones.
    Divide,
    Remainder,
    Multiply(ProductPart),
    /// The third source is added.
    MultiplyAdd(ProductPart),
    /// Of the low 24 bits of each factor. A third source is added, if there is one.
    Multiply24 {
        is_high: bool,
    },
    /// The distance between the first two sources, plus the third.
    AddDistance,
    /// The first source is split into parts of this type, and the second into bytes. The products
    /// of the parts and the bytes from `first_byte` on are added to the third source.
    DotProduct {
        part: IntegerType,
        first_byte: u32,
    },
}

/// What becomes of a result that is out of range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum IntegerLimit {
    Wraps,
    Saturates,
    /// A negative one becomes 0.
    Rectifies,
}

impl IntegerFormula {
    pub(super) fn decode(instruction: &Instruction) -> Option<Self> {
        let modifiers = &instruction.modifiers;
        let last_type = modifiers.last_type()?;
        let first_type = IntegerType::of(modifiers.first_type()?)?;
        let part = modifiers.product_part().unwrap_or(ProductPart::Low);
        let is_high = part == ProductPart::High;
        let operation = match instruction.opcode {
            Opcode::Add => IntegerOperation::Add,
            Opcode::Sub => IntegerOperation::Subtract,
            Opcode::Neg => IntegerOperation::Negate,
            Opcode::Abs => IntegerOperation::Absolute,
            Opcode::Min => IntegerOperation::Min,
            Opcode::Max => IntegerOperation::Max,
            Opcode::Div => IntegerOperation::Divide,
            Opcode::Rem => IntegerOperation::Remainder,
            Opcode::Mul => IntegerOperation::Multiply(part),
            Opcode::Mad => IntegerOperation::MultiplyAdd(part),
            Opcode::Mul24 | Opcode::Mad24 => IntegerOperation::Multiply24 { is_high },
            Opcode::Sad => IntegerOperation::AddDistance,
            Opcode::Dp4a => IntegerOperation::DotProduct {
                part: first_type.with_bits(8),
                first_byte: 0,
            },
            Opcode::Dp2a => IntegerOperation::DotProduct {
                part: first_type.with_bits(16),
                first_byte: if is_high { 2 } else { 0 },
            },
            _ => return None,
        };
        let limit = if modifiers.has(Flag::Saturate) {
            IntegerLimit::Saturates
        } else if modifiers.has(Flag::Relu) {
            IntegerLimit::Rectifies
        } else {
            IntegerLimit::Wraps
        };
        Some(Self {
            operation,
            of_type: IntegerType::of(last_type)?,
            is_pair: last_type.is_pair,
            limit,
        })
    }

    pub(super) fn evaluate(&self, a: u64, b: u64, c: u64) -> u64 {
        if self.is_pair {
            on_pair([a, b, c], |[a, b, c]| self.on_element(a, b, c))
        } else {
            self.on_element(a, b, c)
        }
    }

    fn on_element(&self, a: u64, b: u64, c: u64) -> u64 {
        let of_type = self.of_type;
        let first = of_type.value(a);
        let second = of_type.value(b);
        let exact = match self.operation {
            IntegerOperation::Add => first + second,
            IntegerOperation::Subtract => first - second,
            IntegerOperation::Negate => -first,
            IntegerOperation::Absolute => first.abs(),
            IntegerOperation::Min => first.min(second),
            IntegerOperation::Max => first.max(second),
            IntegerOperation::Divide => first.checked_div(second).unwrap_or(-1),
            IntegerOperation::Remainder => first.checked_rem(second).unwrap_or(-1),
            IntegerOperation::Multiply(part) => product(first, second, part, of_type),
            IntegerOperation::MultiplyAdd(part) => {
                let third = match part {
                    ProductPart::Wide => c.into(),
                    ProductPart::Low | ProductPart::High => of_type.value(c),
                };
                product(first, second, part, of_type).wrapping_add(third)
            }
            IntegerOperation::Multiply24 { is_high } => {
                let factor = of_type.with_bits(24);
                let whole = factor.value(a) * factor.value(b);
                let kept = if is_high { whole >> 16 } else { whole };
                of_type.value(kept as u64) + of_type.value(c)
            }
            IntegerOperation::AddDistance => (first - second).abs() + of_type.value(c),
            IntegerOperation::DotProduct { part, first_byte } => {
                let byte = of_type.with_bits(8);
                let mut sum = of_type.value(c);
                for index in 0..32 / part.bits {
                    let left = part.value(a >> (part.bits * index));
                    let right = byte.value(b >> (8 * (first_byte + index)));
                    sum += left * right;
                }
                sum
            }
        };
        match self.limit {
            IntegerLimit::Wraps => exact as u64,
            IntegerLimit::Saturates => of_type.clamp(exact),
            IntegerLimit::Rectifies => exact.max(0) as u64,
        }
    }
}

/// Only the largest 64-bit products wrap, and their bits are still right.
pub(super) fn product(first: i128, second: i128, part: ProductPart, of_type: IntegerType) -> i128 {
    let whole = first.wrapping_mul(second);
    match part {
        ProductPart::High => whole >> of_type.bits,
        ProductPart::Low | ProductPart::Wide => whole,
    }
}
