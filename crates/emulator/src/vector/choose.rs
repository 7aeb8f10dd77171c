//! Finds the loop that gives a formula's results.

use cuwhy_ptx::ir::{Comparison, ProductPart};

use super::loops::LoopKind::{self, *};
use super::loops::VectorLoop;
use crate::formula::{
    AddressFormula, BitFormula, BitOperation, CompareFormula, CompareOutput, Conversion,
    ConversionTarget, FloatExtreme, FloatFinish, FloatFormula, FloatOperation, Formula,
    IntegerFormula, IntegerLimit, IntegerOperation, IntegerType, NumberType,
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
        Formula::Float(formula) => return float_loop(formula, sources, result),
        Formula::Compare(formula) => return comparison_loop(formula, sources, result),
        Formula::Convert(conversion) if let Some(kind) = rounding_loop(conversion) => {
            return Some(VectorLoop {
                flushes: conversion.flushes_source,
                ..VectorLoop::new(kind, result, sources)?
            });
        }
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

/// For 32 bits only.
fn by_sign(of_type: IntegerType, [signed, unsigned]: [LoopKind; 2]) -> Option<LoopKind> {
    (of_type.bits == 32).then_some(if of_type.is_signed { signed } else { unsigned })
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
        Multiply(ProductPart::Wide) if of_type == IntegerType::U16 => Some(MultiplyWideU16),
        Multiply(ProductPart::High) => by_sign(of_type, [MultiplyHighS32, MultiplyHighU32]),
        Divide => by_sign(of_type, [DivideS32, DivideU32]),
        Remainder => by_sign(of_type, [RemainderS32, RemainderU32]),
        Absolute if of_type == IntegerType::S32 => Some(AbsoluteS32),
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

fn float_loop(formula: &FloatFormula, sources: &[Slot], result: Slot) -> Option<VectorLoop> {
    let flushes = formula.finish.flushes;
    let finish = FloatFinish {
        flushes: false,
        ..formula.finish
    };
    let is_single = finish.format == FloatFormat::Single;
    let rounded_to_nearest = FloatFinish {
        rounding: Rounding::Nearest,
        ..finish
    };
    let kind = match formula.operation {
        _ if flushes && !is_single || !rounded_to_nearest.is_plain() => None,
        FloatOperation::MultiplyAdd if is_single && finish.rounding == Rounding::Down => {
            Some(MultiplyAddDownF32)
        }
        _ if finish.rounding != Rounding::Nearest => None,
        FloatOperation::CopySign if flushes => None,
        operation if is_single && let Some(kind) = single_loop(operation) => Some(kind),
        operation => arithmetic_loop(operation, finish.format),
    };
    Some(VectorLoop {
        flushes,
        ..VectorLoop::new(kind?, result, sources)?
    })
}

/// Those that there are only for 32-bit floats.
fn single_loop(operation: FloatOperation) -> Option<LoopKind> {
    Some(match operation {
        FloatOperation::ReciprocalRoot => ReciprocalRootF32,
        FloatOperation::ApproximateDivide => ApproximateDivideF32,
        FloatOperation::Exp2 => Exp2F32,
        FloatOperation::Log2 => Log2F32,
        FloatOperation::Sine => SineF32,
        FloatOperation::Cosine => CosineF32,
        FloatOperation::HyperbolicTangent => HyperbolicTangentF32,
        FloatOperation::CopySign => CopySign32,
        FloatOperation::Extreme(FloatExtreme {
            is_max,
            keeps_nan: false,
            mixes_signs: false,
        }) => {
            if is_max {
                MaxF32
            } else {
                MinF32
            }
        }
        _ => return None,
    })
}

fn arithmetic_loop(operation: FloatOperation, format: FloatFormat) -> Option<LoopKind> {
    let kinds = match operation {
        FloatOperation::Add => [AddF32, AddF64],
        FloatOperation::Subtract => [SubtractF32, SubtractF64],
        FloatOperation::Multiply => [MultiplyF32, MultiplyF64],
        FloatOperation::MultiplyAdd => [MultiplyAddF32, MultiplyAddF64],
        FloatOperation::Divide => [DivideF32, DivideF64],
        FloatOperation::Negate => [NegateF32, NegateF64],
        FloatOperation::Absolute => [AbsoluteF32, AbsoluteF64],
        FloatOperation::Reciprocal => [ReciprocalF32, ReciprocalF64],
        FloatOperation::Root => [RootF32, RootF64],
        _ => return None,
    };
    by_format(format, kinds)
}

fn comparison_loop(formula: &CompareFormula, sources: &[Slot], result: Slot) -> Option<VectorLoop> {
    let is_plain = formula.output == CompareOutput::Predicates
        && formula.combination.is_none()
        && (!formula.flushes || formula.of_type == NumberType::Float(FloatFormat::Single))
        && !formula.is_pair;
    let (true, &[a, b]) = (is_plain, sources) else {
        return None;
    };
    let of_floats = |kinds| match formula.of_type {
        NumberType::Integer(_) => None,
        NumberType::Float(format) => by_format(format, kinds),
    };
    let pick = |for_u16, for_integers, for_floats| match formula.of_type {
        NumberType::Integer(IntegerType::U16) => Some(for_u16),
        NumberType::Integer(IntegerType { bits: 16, .. }) => {
            matches!(for_u16, Equal16 | NotEqual16).then_some(for_u16)
        }
        NumberType::Integer(of_type) => by_type(of_type, for_integers),
        NumberType::Float(format) => by_format(format, for_floats),
    };
    let equal = pick(
        Equal16,
        [Equal32, Equal32, Equal64, Equal64],
        [EqualF32, EqualF64],
    );
    let not_equal = pick(
        NotEqual16,
        [NotEqual32, NotEqual32, NotEqual64, NotEqual64],
        [NotEqualF32, NotEqualF64],
    );
    let less = pick(
        LessU16,
        [LessS32, LessU32, LessS64, LessU64],
        [LessF32, LessF64],
    );
    let at_most = pick(
        AtMostU16,
        [AtMostS32, AtMostU32, AtMostS64, AtMostU64],
        [AtMostF32, AtMostF64],
    );
    let not_less = of_floats([NotLessF32, NotLessF64]);
    let not_at_most = of_floats([NotAtMostF32, NotAtMostF64]);
    let (kind, sources) = match formula.comparison {
        Comparison::Equal => (equal, [a, b]),
        Comparison::NotEqual => (not_equal, [a, b]),
        Comparison::Less | Comparison::Lower => (less, [a, b]),
        Comparison::Greater | Comparison::Higher => (less, [b, a]),
        Comparison::LessOrEqual | Comparison::LowerOrSame => (at_most, [a, b]),
        Comparison::GreaterOrEqual | Comparison::HigherOrSame => (at_most, [b, a]),
        Comparison::UnorderedGreaterOrEqual => (not_less, [a, b]),
        Comparison::UnorderedLessOrEqual => (not_less, [b, a]),
        Comparison::UnorderedGreater => (not_at_most, [a, b]),
        Comparison::UnorderedLess => (not_at_most, [b, a]),
        Comparison::UnorderedNotEqual => (of_floats([OtherF32, OtherF64]), [a, b]),
        _ => return None,
    };
    Some(VectorLoop {
        flushes: formula.flushes,
        ..VectorLoop::new(kind?, result, &sources)?
    })
}

/// From a 32-bit float to another.
fn rounding_loop(conversion: &Conversion) -> Option<LoopKind> {
    let (NumberType::Float(FloatFormat::Single), ConversionTarget::Float(finish)) =
        (conversion.from, conversion.to)
    else {
        return None;
    };
    if finish.format != FloatFormat::Single || finish.rectifies || finish.stays_finite {
        return None;
    }
    match (conversion.to_whole, finish.saturates) {
        (None, true) => Some(SaturateF32),
        (Some(Rounding::Down), false) => Some(FloorF32),
        (Some(Rounding::Up), false) => Some(CeilingF32),
        (Some(Rounding::Zero), false) => Some(TruncateF32),
        (Some(Rounding::Nearest), false) => Some(RoundF32),
        _ => None,
    }
}

fn conversion_loop(conversion: &Conversion) -> Option<LoopKind> {
    use FloatFormat::{Double, Half, Single};
    use NumberType::{Float, Integer};
    let to = match conversion.to {
        // Cut down to an integer, a subnormal number is 0 anyway.
        _ if conversion.flushes_source && conversion.to_whole != Some(Rounding::Zero) => {
            return None;
        }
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
        (Integer(IntegerType::U8), Integer(IntegerType::U32), None) => Low8,
        (Integer(IntegerType::U16), Float(Single), None) => U16ToF32,
        (Float(Single), Integer(IntegerType::U32), Some(Rounding::Zero)) => F32ToU32,
        (Integer(IntegerType::S32), Float(Single), None) => S32ToF32,
        (Integer(IntegerType::U32), Float(Single), None) => U32ToF32,
        (Integer(IntegerType::S32), Float(Double), None) => S32ToF64,
        (Float(Single), Integer(IntegerType::S32), Some(Rounding::Zero)) => F32ToS32,
        (Float(Half), Float(Single), None) => HalfToF32,
        (Float(Single), Float(Half), None) => F32ToHalf,
        (Float(Single), Float(Double), None) => F32ToF64,
        (Float(Double), Float(Single), None) => F64ToF32,
        _ => return None,
    })
}
