//! `setp`, `set` and `slct`.

use std::cmp::Ordering;

use cuwhy_ptx::ir::{Combination, Comparison, Flag, Instruction, Opcode};

use super::number::NumberType;
use crate::lanes::predicate_bits;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CompareFormula {
    pub comparison: Comparison,
    pub of_type: NumberType,
    pub is_pair: bool,
    pub flushes: bool,
    /// How each outcome is put together with the third source, a predicate.
    pub combination: Option<Combination>,
    pub output: CompareOutput,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CompareOutput {
    /// The second is about the other element of a pair, or else the opposite of the first.
    Predicates,
    /// These bits for true, and zeros for false.
    Value { truth: u64 },
}

/// `None` if either is a NaN.
#[inline(always)]
fn order(of_type: NumberType, flushes: bool, a: u64, b: u64) -> Option<Ordering> {
    match of_type {
        NumberType::Integer(integer) => Some(integer.value(a).cmp(&integer.value(b))),
        NumberType::Float(format) => {
            let first = format.operand(a, flushes);
            first.partial_cmp(&format.operand(b, flushes))
        }
    }
}

fn holds(comparison: Comparison, order: Option<Ordering>) -> bool {
    use Comparison::*;
    match comparison {
        Equal => order.is_some_and(Ordering::is_eq),
        NotEqual => order.is_some_and(Ordering::is_ne),
        Less | Lower => order.is_some_and(Ordering::is_lt),
        LessOrEqual | LowerOrSame => order.is_some_and(Ordering::is_le),
        Greater | Higher => order.is_some_and(Ordering::is_gt),
        GreaterOrEqual | HigherOrSame => order.is_some_and(Ordering::is_ge),
        UnorderedEqual => order.is_none_or(Ordering::is_eq),
        UnorderedNotEqual => order.is_none_or(Ordering::is_ne),
        UnorderedLess => order.is_none_or(Ordering::is_lt),
        UnorderedLessOrEqual => order.is_none_or(Ordering::is_le),
        UnorderedGreater => order.is_none_or(Ordering::is_gt),
        UnorderedGreaterOrEqual => order.is_none_or(Ordering::is_ge),
        Numbers => order.is_some(),
        EitherNan => order.is_none(),
    }
}

impl CompareFormula {
    pub(super) fn decode(instruction: &Instruction) -> Option<Self> {
        let modifiers = &instruction.modifiers;
        let of_type = modifiers.last_type()?;
        let output = match NumberType::of(modifiers.first_type()?)? {
            _ if instruction.opcode == Opcode::Setp => CompareOutput::Predicates,
            NumberType::Integer(_) => CompareOutput::Value { truth: u64::MAX },
            NumberType::Float(format) => CompareOutput::Value {
                truth: format.one(),
            },
        };
        Some(Self {
            comparison: modifiers.comparison()?,
            of_type: NumberType::of(of_type)?,
            is_pair: of_type.is_pair,
            flushes: modifiers.has(Flag::FlushToZero),
            combination: modifiers.combination(),
            output,
        })
    }

    pub(super) fn evaluate(&self, a: u64, b: u64, predicate: u64) -> [u64; 2] {
        let test = |a, b| holds(self.comparison, order(self.of_type, self.flushes, a, b));
        let first = test(a, b);
        let second = if self.is_pair {
            test(a >> 16, b >> 16)
        } else {
            !first
        };
        let predicate = predicate != 0;
        let outcomes = [first, second].map(|outcome| match self.combination {
            Some(Combination::And) => outcome && predicate,
            Some(Combination::Or) => outcome || predicate,
            Some(Combination::Xor) => outcome != predicate,
            _ => outcome,
        });
        let CompareOutput::Value { truth } = self.output else {
            return outcomes.map(predicate_bits);
        };
        let [low, high] = outcomes.map(|outcome| if outcome { truth } else { 0 });
        if self.is_pair {
            [(low & 0xffff) | high << 16, 0]
        } else {
            [low, 0]
        }
    }
}

/// What `slct` asks of its last source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SignTest {
    pub of_type: NumberType,
    pub flushes: bool,
}

impl SignTest {
    pub(super) fn decode(instruction: &Instruction) -> Option<Self> {
        Some(Self {
            of_type: NumberType::of(instruction.modifiers.last_type()?)?,
            flushes: instruction.modifiers.has(Flag::FlushToZero),
        })
    }

    /// False for a NaN.
    pub(super) fn is_not_negative(&self, bits: u64) -> bool {
        order(self.of_type, self.flushes, bits, 0).is_some_and(Ordering::is_ge)
    }
}
