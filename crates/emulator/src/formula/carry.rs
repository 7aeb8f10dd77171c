//! Sums that take or give a carry, of which longer integers are made.

use cuwhy_ptx::ir::{Instruction, Opcode, ProductPart};

use super::integer::product;
use super::number::IntegerType;
use crate::lanes::low_bits;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CarryFormula {
    pub operation: CarryOperation,
    pub of_type: IntegerType,
    pub takes_carry: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CarryOperation {
    Add,
    Subtract,
    MultiplyAdd(ProductPart),
}

impl CarryFormula {
    pub(super) fn decode(instruction: &Instruction) -> Option<Self> {
        let modifiers = &instruction.modifiers;
        let part = modifiers.product_part().unwrap_or(ProductPart::Low);
        let opcode = instruction.opcode;
        let operation = match opcode {
            Opcode::Add | Opcode::Addc => CarryOperation::Add,
            Opcode::Sub | Opcode::Subc => CarryOperation::Subtract,
            Opcode::Mad | Opcode::Madc => CarryOperation::MultiplyAdd(part),
            _ => return None,
        };
        Some(Self {
            operation,
            of_type: IntegerType::of(modifiers.last_type()?)?,
            takes_carry: matches!(opcode, Opcode::Addc | Opcode::Subc | Opcode::Madc),
        })
    }

    /// Gives the sum and the new carry.
    pub(super) fn evaluate(&self, [a, b, c, d]: [u64; 4]) -> [u64; 2] {
        let of_type = self.of_type;
        // `a - b` is `a + !b + 1`, so a subtraction sets the flag when it does not borrow.
        let (first, second, flag) = match self.operation {
            CarryOperation::Add => (a, b, c),
            CarryOperation::Subtract => (a, !b, c),
            CarryOperation::MultiplyAdd(part) => {
                let product = product(of_type.value(a), of_type.value(b), part, of_type);
                (product as u64, c, d)
            }
        };
        let carry = if self.takes_carry {
            flag & 1 != 0
        } else {
            self.operation == CarryOperation::Subtract
        };
        let own_bits = low_bits(of_type.bits);
        let sum = u128::from(first & own_bits) + u128::from(second & own_bits) + u128::from(carry);
        [sum as u64, (sum >> of_type.bits) as u64]
    }
}
