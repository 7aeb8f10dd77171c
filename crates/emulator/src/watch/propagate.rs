//! Which bits of a formula's results depend on its sources' tainted bits.
//!
//! Compilers move, mask and select unset values freely, so those operations are followed exactly.

use cuwhy_ptx::ir::{Comparison, ProductPart};

use super::{ByteState, Taint};
use crate::formula::{
    BitOperation, ConversionTarget, Formula, IntegerFormula, IntegerLimit, IntegerOperation,
    MOST_OPERANDS, NumberType,
};
use crate::lanes::low_bits;

type Operands<T> = [T; MOST_OPERANDS];

pub(crate) fn propagate(
    formula: &Formula,
    values: Operands<u64>,
    taints: Operands<Taint>,
) -> Operands<Taint> {
    let [first, second, choice, _] = taints;
    if *formula == Formula::Select {
        let chosen = match (choice.is_none(), values[2]) {
            (true, 0) => second,
            (true, _) => first,
            (false, _) if first.is_none() && second.is_none() && values[0] == values[1] => {
                Taint::NONE
            }
            (false, _) => Taint::whole(choice.state),
        };
        return [chosen; _];
    }
    let is_unset = |taint: &&Taint| !taint.is_none() && !taint.is_unknown();
    let has_unknown = taints.iter().any(|taint| taint.is_unknown());
    let state = match taints.iter().find(is_unset) {
        Some(unset) if !has_unknown || !may_mask(formula) => unset.state,
        _ => ByteState::UNKNOWN,
    };
    // An unknown value may be anything, also where it is 0 here.
    let masks = tainted_bits(formula, values, taints.map(|taint| taint.bits));
    masks
        .unwrap_or([u64::MAX; _])
        .map(|bits| Taint { bits, state })
}

/// Whether an unknown source might keep an unset one out of the result.
fn may_mask(formula: &Formula) -> bool {
    match formula {
        Formula::Float(_) | Formula::Compare(_) => false,
        Formula::Integer(integer) => !matches!(
            integer.operation,
            IntegerOperation::Add
                | IntegerOperation::Subtract
                | IntegerOperation::Min
                | IntegerOperation::Max
        ),
        _ => true,
    }
}

/// `None` for all of them.
fn tainted_bits(
    formula: &Formula,
    values: Operands<u64>,
    masks: Operands<u64>,
) -> Option<Operands<u64>> {
    let ([a, b, ..], [in_a, in_b, in_c, in_d]) = (values, masks);
    // The formula itself moves the masks of its first sources, if the others are sound.
    let moved = |count: usize| {
        let mut sources = values;
        sources[..count].copy_from_slice(&masks[..count]);
        masks[count..]
            .iter()
            .all(|&mask| mask == 0)
            .then(|| formula.evaluate(sources))
    };
    let bits = match formula {
        Formula::Move | Formula::Join { .. } => return moved(MOST_OPERANDS),
        Formula::Split { part_bits } => {
            return Some(moved(1)?.map(|part| part & low_bits(*part_bits)));
        }
        Formula::Convert(conversion) => {
            let (
                NumberType::Integer(_),
                ConversionTarget::Integer {
                    saturates: false, ..
                },
            ) = (conversion.from, conversion.to)
            else {
                return None;
            };
            return moved(1);
        }
        Formula::Bits(logic) => {
            let bits = match logic.operation {
                BitOperation::And => in_a & in_b | in_a & b | in_b & a,
                BitOperation::Or => in_a & in_b | in_a & !b | in_b & !a,
                BitOperation::Xor | BitOperation::Not | BitOperation::ByTable => {
                    in_a | in_b | in_c | in_d
                }
                // This is a product with a small number. Packing shifts by whole bytes.
                BitOperation::ShiftLeft if b < 8 && in_a as u32 == u32::MAX => return None,
                BitOperation::ShiftLeft
                | BitOperation::ShiftRight
                | BitOperation::ExtractField
                | BitOperation::Extend
                | BitOperation::Reverse => moved(1)?[0],
                BitOperation::FunnelLeft
                | BitOperation::FunnelRight
                | BitOperation::InsertField
                | BitOperation::PermuteBytes
                | BitOperation::PermuteByMode(_) => moved(2)?[0],
                _ => return None,
            };
            bits & low_bits(logic.of_type.bits)
        }
        Formula::Integer(integer) => of_arithmetic(integer, values, masks)?,
        Formula::Compare(compare) => {
            let (NumberType::Integer(of_type), None) = (compare.of_type, compare.combination)
            else {
                return None;
            };
            let own = low_bits(of_type.bits);
            let is_equality =
                matches!(compare.comparison, Comparison::Equal | Comparison::NotEqual);
            let surely_differs = is_equality && (a ^ b) & !(in_a | in_b) & own != 0;
            if !surely_differs && (in_a | in_b) & own != 0 {
                return None;
            }
            0
        }
        _ => return None,
    };
    Some([bits; _])
}

/// A carry takes a taint only upwards.
fn of_arithmetic(
    formula: &IntegerFormula,
    [a, b, ..]: Operands<u64>,
    [in_a, in_b, in_c, _]: Operands<u64>,
) -> Option<u64> {
    if formula.is_pair || formula.limit != IntegerLimit::Wraps {
        return None;
    }
    let own = low_bits(formula.of_type.bits);
    let has_zero_factor = (a | in_a) & own == 0 || (b | in_b) & own == 0;
    let in_product = if has_zero_factor {
        0
    } else {
        (in_a | in_b) & own
    };
    let (lowest, width) = match formula.operation {
        IntegerOperation::Add | IntegerOperation::Subtract | IntegerOperation::Negate => {
            (in_a | in_b, own)
        }
        IntegerOperation::Multiply(ProductPart::Low)
        | IntegerOperation::MultiplyAdd(ProductPart::Low) => (in_product | in_c, own),
        IntegerOperation::Multiply(ProductPart::Wide)
        | IntegerOperation::MultiplyAdd(ProductPart::Wide) => {
            (in_product | in_c, low_bits(2 * formula.of_type.bits))
        }
        _ => return None,
    };
    Some((lowest | lowest.wrapping_neg()) & width)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::formula::{BitFormula, IntegerType};

    fn formulas() -> Vec<Formula> {
        use BitOperation::*;
        let mut formulas = vec![Formula::Move, Formula::Join { part_bits: 8 }];
        for of_type in [IntegerType::S32, IntegerType::U32] {
            for operation in [
                And,
                Or,
                Xor,
                Not,
                ShiftLeft,
                ShiftRight,
                ExtractField,
                InsertField,
                PermuteBytes,
                CountOnes,
            ] {
                formulas.push(Formula::Bits(BitFormula {
                    operation,
                    of_type,
                    clamps: false,
                }));
            }
            for operation in [
                IntegerOperation::Add,
                IntegerOperation::Subtract,
                IntegerOperation::MultiplyAdd(ProductPart::Low),
            ] {
                formulas.push(Formula::Integer(IntegerFormula {
                    operation,
                    of_type,
                    is_pair: false,
                    limit: IntegerLimit::Wraps,
                }));
            }
        }
        formulas
    }

    fn sparse() -> impl Strategy<Value = u64> {
        prop_oneof![
            Just(0),
            0u64..40,
            Just(0xff00),
            any::<u32>().prop_map(u64::from)
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_bit_with_no_taint_does_not_depend_on_the_tainted_ones(
            formula in select(formulas()),
            values in prop::array::uniform4(sparse()),
            masks in prop::array::uniform4(sparse()),
            junk in any::<[u64; 4]>(),
        ) {
            let taints = masks.map(|bits| Taint { bits, state: ByteState(1) });
            let sound = !propagate(&formula, values, taints)[0].bits & low_bits(32);
            let others = std::array::from_fn(|index| values[index] ^ (junk[index] & masks[index]));
            prop_assert_eq!(formula.evaluate(values)[0] & sound, formula.evaluate(others)[0] & sound);
        }
    }
}
