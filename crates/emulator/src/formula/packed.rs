//! The video instructions that work on two or four small integers in one word.

use cuwhy_ptx::ir::{Combination, Comparison, Flag, Instruction, Opcode};

use super::number::IntegerType;
use crate::lanes::low_bits;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PackedFormula {
    operation: PackedOperation,
    /// Of the elements of the first two sources.
    source_types: [IntegerType; 2],
    /// The type to whose range each result is kept, if it is.
    saturates_to: Option<IntegerType>,
    /// The results are added to the third source, and not packed.
    accumulates: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum PackedOperation {
    Add,
    Subtract,
    Average,
    Distance,
    Min,
    Max,
    Compare(Comparison),
}

impl PackedFormula {
    pub(super) fn decode(instruction: &Instruction) -> Option<Self> {
        use Opcode::*;
        let modifiers = &instruction.modifiers;
        let bits = match instruction.opcode {
            Vadd2 | Vsub2 | Vavrg2 | Vabsdiff2 | Vmin2 | Vmax2 | Vset2 => 16,
            Vadd4 | Vsub4 | Vavrg4 | Vabsdiff4 | Vmin4 | Vmax4 | Vset4 => 8,
            _ => return None,
        };
        let operation = match instruction.opcode {
            Vadd2 | Vadd4 => PackedOperation::Add,
            Vsub2 | Vsub4 => PackedOperation::Subtract,
            Vavrg2 | Vavrg4 => PackedOperation::Average,
            Vabsdiff2 | Vabsdiff4 => PackedOperation::Distance,
            Vmin2 | Vmin4 => PackedOperation::Min,
            Vmax2 | Vmax4 => PackedOperation::Max,
            _ => PackedOperation::Compare(modifiers.comparison()?),
        };
        let types: Vec<_> = modifiers
            .types()
            .map(|of_type| IntegerType::new(bits, of_type.is_signed()))
            .collect();
        Some(Self {
            operation,
            source_types: *types.last_chunk()?,
            saturates_to: modifiers.has(Flag::Saturate).then_some(types[0]),
            accumulates: modifiers.has(Combination::Add),
        })
    }

    pub(super) fn evaluate(&self, a: u64, b: u64, c: u64) -> u64 {
        let [first_type, second_type] = self.source_types;
        let mut sum = c;
        let mut packed = 0;
        for shift in (0..32).step_by(first_type.bits as usize) {
            let first = first_type.value(a >> shift);
            let second = second_type.value(b >> shift);
            let exact = self.operation.apply(first, second);
            let result = match self.saturates_to {
                Some(of_type) => of_type.clamp(exact),
                None => exact as u64,
            };
            sum = sum.wrapping_add(result);
            packed |= (result & low_bits(first_type.bits)) << shift;
        }
        if self.accumulates { sum } else { packed }
    }
}

impl PackedOperation {
    fn apply(self, first: i128, second: i128) -> i128 {
        let sum = first + second;
        match self {
            Self::Add => sum,
            Self::Subtract => first - second,
            // A half is rounded away from zero.
            Self::Average => (sum + sum.signum()) / 2,
            Self::Distance => (first - second).abs(),
            Self::Min => first.min(second),
            Self::Max => first.max(second),
            Self::Compare(Comparison::Equal) => (first == second).into(),
            Self::Compare(Comparison::Less) => (first < second).into(),
            Self::Compare(Comparison::LessOrEqual) => (first <= second).into(),
            Self::Compare(Comparison::Greater) => (first > second).into(),
            Self::Compare(Comparison::GreaterOrEqual) => (first >= second).into(),
            Self::Compare(_) => (first != second).into(),
        }
    }
}
