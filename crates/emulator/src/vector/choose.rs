//! Finds the loop that gives a formula's results.

use cuwhy_ptx::ir::{Comparison, ProductPart};

use super::loops::LoopKind::{self, *};
use super::loops::VectorLoop;
use crate::formula::{
    AddressFormula, BitFormula, BitOperation, CompareFormula, CompareOutput, Conversion,
    ConversionTarget, FloatFormula, FloatOperation, Formula, IntegerFormula, IntegerLimit,
    IntegerOperation, IntegerType, NumberType,
};
use crate::lanes::Slot;
use crate::softfloat::{FloatFormat, Rounding};

pub(crate) fn shortcut_for(
    formula: &Formula,
    sources: &[Slot],
    results: &[Slot],
) -> Option<VectorLoop> {
    let &[result] = results else {
        return None;
    };
    let kind = match formula {
        Formula::Move if result.is_wide => Move64,
        Formula::Move => Move32,
        Formula::Select if result.is_wide => Select64,
        Formula::Select => Select32,
        Formula::Integer(formula) => integer_loop(formula)?,
        Formula::Bits(formula) => bit_loop(formula)?,
        Formula::Float(formula) => float_loop(formula)?,
        Formula::Compare(formula) => return comparison_loop(formula, sources, result),
        Formula::Convert(conversion) => conversion_loop(conversion)?,
        Formula::Address(AddressFormula::Unchanged) => Move64,
        Formula::Address(AddressFormula::SharedToGeneric) => SharedToGeneric,
        Formula::Address(AddressFormula::GenericToShared) => GenericToShared,
        _ => return None,
    };
    VectorLoop::new(kind, result, sources)
}

/// For an operation in which neither the sign nor any junk matters.
fn by_width(of_type: IntegerType, [narrow, wide]: [LoopKind; 2]) -> Option<LoopKind> {
    Some(if of_type.bits == 64 { wide } else { narrow })
}

fn by_type(of_type: IntegerType, [s32, u32, s64, u64]: [LoopKind; 4]) -> Option<LoopKind> {
    match of_type {
        IntegerType::S32 => Some(s32),
        IntegerType::U32 => Some(u32),
        IntegerType::S64 => Some(s64),
        IntegerType::U64 => Some(u64),
        _ => None,
    }
}

fn by_format(format: FloatFormat, [single, double]: [LoopKind; 2]) -> Option<LoopKind> {
    match format {
        FloatFormat::Single => Some(single),
        FloatFormat::Double => Some(double),
        _ => None,
    }
}

fn integer_loop(formula: &IntegerFormula) -> Option<LoopKind> {
    use IntegerOperation::*;
    if formula.is_pair || formula.limit != IntegerLimit::Wraps {
        return None;
    }
    let of_type = formula.of_type;
    match formula.operation {
        Add => by_width(of_type, [Add32, Add64]),
        Subtract => by_width(of_type, [Subtract32, Subtract64]),
        Negate => by_width(of_type, [Negate32, Negate64]),
        Multiply(ProductPart::Low) => by_width(of_type, [Multiply32, Multiply64]),
        MultiplyAdd(ProductPart::Low) => by_width(of_type, [MultiplyAdd32, MultiplyAdd64]),
        Multiply(ProductPart::Wide) if of_type == IntegerType::S32 => Some(MultiplyWideS32),
        Multiply(ProductPart::Wide) if of_type == IntegerType::U32 => Some(MultiplyWideU32),
        MultiplyAdd(ProductPart::Wide) if of_type == IntegerType::S32 => Some(MultiplyAddWideS32),
        MultiplyAdd(ProductPart::Wide) if of_type == IntegerType::U32 => Some(MultiplyAddWideU32),
        Min => by_type(of_type, [MinS32, MinU32, MinS64, MinU64]),
        Max => by_type(of_type, [MaxS32, MaxU32, MaxS64, MaxU64]),
        _ => None,
    }
}

fn bit_loop(formula: &BitFormula) -> Option<LoopKind> {
    let of_type = formula.of_type;
    match formula.operation {
        BitOperation::And => by_width(of_type, [And32, And64]),
        BitOperation::Or => by_width(of_type, [Or32, Or64]),
        BitOperation::Xor => by_width(of_type, [Xor32, Xor64]),
        BitOperation::Not => by_width(of_type, [Not32, Not64]),
        BitOperation::ShiftLeft => by_width(of_type, [ShiftLeft32, ShiftLeft64]),
        BitOperation::ShiftRight => by_type(
            of_type,
            [ShiftRightS32, ShiftRightU32, ShiftRightS64, ShiftRightU64],
        ),
        _ => None,
    }
}

fn float_loop(formula: &FloatFormula) -> Option<LoopKind> {
    if !formula.finish.is_plain() {
        return None;
    }
    let format = formula.finish.format;
    let kinds = match formula.operation {
        FloatOperation::Add => [AddF32, AddF64],
        FloatOperation::Subtract => [SubtractF32, SubtractF64],
        FloatOperation::Multiply => [MultiplyF32, MultiplyF64],
        FloatOperation::MultiplyAdd => [MultiplyAddF32, MultiplyAddF64],
        FloatOperation::Divide => [DivideF32, DivideF64],
        FloatOperation::Negate => [NegateF32, NegateF64],
        FloatOperation::Absolute => [AbsoluteF32, AbsoluteF64],
        FloatOperation::Reciprocal => [ReciprocalF32, ReciprocalF64],
        FloatOperation::Root => [RootF32, RootF64],
        FloatOperation::ReciprocalRoot if format == FloatFormat::Single => {
            return Some(ReciprocalRootF32);
        }
        _ => return None,
    };
    by_format(format, kinds)
}

fn comparison_loop(formula: &CompareFormula, sources: &[Slot], result: Slot) -> Option<VectorLoop> {
    let is_plain = formula.output == CompareOutput::Predicates
        && formula.combination.is_none()
        && !formula.flushes
        && !formula.is_pair;
    let (true, &[a, b]) = (is_plain, sources) else {
        return None;
    };
    let pick = |for_integers, for_floats| match formula.of_type {
        NumberType::Integer(of_type) => by_type(of_type, for_integers),
        NumberType::Float(format) => by_format(format, for_floats),
    };
    let equal = pick([Equal32, Equal32, Equal64, Equal64], [EqualF32, EqualF64]);
    let not_equal = pick(
        [NotEqual32, NotEqual32, NotEqual64, NotEqual64],
        [NotEqualF32, NotEqualF64],
    );
    let less = pick([LessS32, LessU32, LessS64, LessU64], [LessF32, LessF64]);
    let at_most = pick(
        [AtMostS32, AtMostU32, AtMostS64, AtMostU64],
        [AtMostF32, AtMostF64],
    );
    let (kind, sources) = match formula.comparison {
        Comparison::Equal => (equal, [a, b]),
        Comparison::NotEqual => (not_equal, [a, b]),
        Comparison::Less | Comparison::Lower => (less, [a, b]),
        Comparison::Greater | Comparison::Higher => (less, [b, a]),
        Comparison::LessOrEqual | Comparison::LowerOrSame => (at_most, [a, b]),
        Comparison::GreaterOrEqual | Comparison::HigherOrSame => (at_most, [b, a]),
        _ => return None,
    };
    VectorLoop::new(kind?, result, &sources)
}

fn conversion_loop(conversion: &Conversion) -> Option<LoopKind> {
    use FloatFormat::{Double, Single};
    use NumberType::{Float, Integer};
    let to = match conversion.to {
        _ if conversion.flushes_source => return None,
        ConversionTarget::Integer { of_type, saturates } if !saturates => Integer(of_type),
        ConversionTarget::Float(finish) if finish.is_plain() => Float(finish.format),
        _ => return None,
    };
    Some(match (conversion.from, to, conversion.to_whole) {
        (Integer(IntegerType::S32), Integer(IntegerType::S64), None) => WidenS32,
        (Integer(IntegerType::U32), Integer(IntegerType::U64), None) => WidenU32,
        (Integer(IntegerType::U64), Integer(IntegerType::U32), None) => Low32,
        (Integer(IntegerType::U32), Integer(IntegerType::U16), None) => Low16,
        (Integer(IntegerType::U16), Integer(IntegerType::U32), None) => Low16,
        (Integer(IntegerType::S32), Float(Single), None) => S32ToF32,
        (Integer(IntegerType::U32), Float(Single), None) => U32ToF32,
        (Integer(IntegerType::S32), Float(Double), None) => S32ToF64,
        (Float(Single), Integer(IntegerType::S32), Some(Rounding::Zero)) => F32ToS32,
        (Float(Single), Float(Double), None) => F32ToF64,
        (Float(Double), Float(Single), None) => F64ToF32,
        _ => return None,
    })
}
