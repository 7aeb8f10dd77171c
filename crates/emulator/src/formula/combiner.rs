//! How `atom`, `red` and `redux` put a new value together with an old one.

use cuwhy_ptx::ir::{Combination, Instruction, StateSpace};

use super::mbarrier::BarrierState;
use super::number::{IntegerType, NumberType, on_pair};
use crate::softfloat::{Exact, FloatFormat, Rounding};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Combiner {
    Add,
    And,
    Or,
    Xor,
    Exchange,
    /// The second operand, if the old value equals the first.
    CompareAndSwap(IntegerType),
    /// Counts up to the operand, and then starts again at 0.
    Increment(IntegerType),
    /// Counts down to 0, and then starts again at the operand.
    Decrement(IntegerType),
    Min(IntegerType),
    Max(IntegerType),
    /// At an `mbarrier`, so many times.
    Arrive {
        leaves: bool,
    },
    AddFloats {
        format: FloatFormat,
        is_pair: bool,
        flushes: bool,
    },
}

impl Combiner {
    pub(crate) fn decode(instruction: &Instruction) -> Option<Self> {
        let modifiers = &instruction.modifiers;
        let combination = modifiers.combination()?;
        let last_type = modifiers.last_type()?;
        let of_type = match NumberType::of(last_type)? {
            NumberType::Integer(of_type) => of_type,
            NumberType::Float(format) if combination == Combination::Add => {
                let is_shared = modifiers.space() == StateSpace::Shared;
                return Some(Self::AddFloats {
                    format,
                    is_pair: last_type.is_pair,
                    flushes: format == FloatFormat::Single && !is_shared,
                });
            }
            NumberType::Float(_) => return None,
        };
        Some(match combination {
            Combination::Add => Self::Add,
            Combination::And => Self::And,
            Combination::Or => Self::Or,
            Combination::Xor => Self::Xor,
            Combination::Exchange => Self::Exchange,
            Combination::CompareAndSwap => Self::CompareAndSwap(of_type),
            Combination::Increment => Self::Increment(of_type),
            Combination::Decrement => Self::Decrement(of_type),
            Combination::Min => Self::Min(of_type),
            Combination::Max => Self::Max(of_type),
            Combination::Count => return None,
        })
    }

    /// The result may have junk above its type's width.
    #[inline(always)]
    pub(crate) fn apply(self, old: u64, [operand, swapped_in]: [u64; 2]) -> u64 {
        let order = |of_type: IntegerType| of_type.value(old).cmp(&of_type.value(operand));
        match self {
            Self::Add => old.wrapping_add(operand),
            Self::And => old & operand,
            Self::Or => old | operand,
            Self::Xor => old ^ operand,
            Self::Exchange => operand,
            Self::CompareAndSwap(of_type) if order(of_type).is_eq() => swapped_in,
            Self::Increment(of_type) if order(of_type).is_ge() => 0,
            Self::Increment(_) => old.wrapping_add(1),
            Self::Decrement(of_type) if of_type.value(old) == 0 || order(of_type).is_gt() => {
                operand
            }
            Self::Decrement(_) => old.wrapping_sub(1),
            Self::Min(of_type) if order(of_type).is_gt() => operand,
            Self::Max(of_type) if order(of_type).is_lt() => operand,
            Self::CompareAndSwap(_) | Self::Min(_) | Self::Max(_) => old,
            Self::Arrive { leaves } => BarrierState::from_bits(old)
                .after_arrivals(operand, leaves)
                .bits(),
            Self::AddFloats {
                format,
                is_pair,
                flushes,
            } => {
                let add = |terms| add_floats(format, flushes, terms);
                if is_pair {
                    on_pair([old, operand], add)
                } else {
                    add([old, operand])
                }
            }
        }
    }
}

fn add_floats(format: FloatFormat, flushes: bool, terms: [u64; 2]) -> u64 {
    if let Some(nan) = format.passed_on_nan(&terms) {
        return nan;
    }
    let [first, second] = terms.map(|bits| format.operand(bits, flushes));
    let bits = if format == FloatFormat::Single && !(first + second).is_nan() {
        (first as f32 + second as f32).to_bits().into()
    } else {
        let sum = Exact::from(first).plus(second, Rounding::Nearest);
        format.round(sum, Rounding::Nearest)
    };
    if flushes { format.flushed(bits) } else { bits }
}
