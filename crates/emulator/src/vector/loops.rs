//! The loops. They run on all 32 lanes, so none may mind junk.

use std::cmp::Ordering;

use super::steps::{
    approximate_quotient, extreme, from_half, multiply_add_down, quotient, remainder, to_half,
    with_usual_nan,
};
use crate::formula::exp2;
use crate::lanes::{LANES, LaneMask, LaneValue, RegisterRows, RowBits, Slot};
use crate::os::{Vectors, call_apart};
use crate::regions::{generic_to_shared, shared_to_generic};

/// A loop, and the indices of its rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct VectorLoop {
    pub kind: LoopKind,
    /// It takes subnormal floats for zeros, among its sources and its results.
    pub flushes: bool,
    pub(super) result: u32,
    pub(super) sources: [u32; 3],
}

impl VectorLoop {
    /// `None` unless the slots have the widths that the loop needs.
    pub(super) fn new(kind: LoopKind, result: Slot, sources: &[Slot]) -> Option<Self> {
        let slots = sources.iter().chain([&result]);
        if !slots.map(|slot| &slot.is_wide).eq(kind.wide_rows()) {
            return None;
        }
        let mut indices = [0; 3];
        for (index, slot) in indices.iter_mut().zip(sources) {
            *index = slot.index;
        }
        Some(Self {
            kind,
            flushes: false,
            result: result.index,
            sources: indices,
        })
    }

    pub(crate) fn source_slots(&self) -> Vec<Slot> {
        let widths = self.kind.wide_rows();
        let of_sources = self.sources.iter().zip(&widths[..widths.len() - 1]);
        of_sources
            .map(|(&index, &is_wide)| Slot { index, is_wide })
            .collect()
    }

    pub(crate) fn result_slot(&self) -> Slot {
        Slot {
            index: self.result,
            is_wide: self.kind.wide_rows().ends_with(&[true]),
        }
    }

    /// The same loop, on the first four rows.
    pub(crate) fn on_first_rows(&self) -> Self {
        Self {
            result: 3,
            sources: [0, 1, 2],
            ..*self
        }
    }
}

/// Defines [`LoopKind`] and [`VectorLoop::run`] from what each loop does in one lane.
macro_rules! vector_loops {
    ($($name:ident($($source:ident: $type:ty),*) -> $result:ty = $value:expr;)*) => {
        /// A name without `S`, `U` or `F` is for any integers of that width. Those for 32 bits also
        /// serve shorter ones, whose junk harms no bits below it.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum LoopKind {
            $($name,)*
        }

        impl LoopKind {
            #[cfg(test)]
            pub(super) const ALL: &[Self] = &[$(Self::$name,)*];

            pub(crate) fn reads_floats(self) -> bool {
                match self {
                    $(Self::$name => [$(<$type>::IS_FLOAT),*].contains(&true),)*
                }
            }

            /// Whether each source is wide, and then whether the result is.
            fn wide_rows(self) -> &'static [bool] {
                match self {
                    $(Self::$name => &[$(<$type>::IS_WIDE,)* <$result>::IS_WIDE],)*
                }
            }
        }

        impl VectorLoop {
            /// Writes the result in all lanes but the `kept` ones.
            #[inline(always)]
            pub(crate) fn run(
                &self,
                registers: &mut RegisterRows,
                kept: LaneMask,
                vectors: Option<Vectors>,
            ) {
                if self.flushes {
                    return call_apart(vectors, self, registers, kept, #[inline(always)]
                    |rows, registers, kept| rows.run_flushing(registers, kept, vectors));
                }
                match self.kind {
                    $(LoopKind::$name => {
                        call_apart(vectors, self, registers, kept, #[inline(always)]
                        |rows, registers, kept| {
                            let [$($source,)* ..] = rows.sources;
                            $(let $source = <$type as LaneValue>::Bits::row(registers, $source);)*
                            let mut results = [0; LANES];
                            for lane in 0..LANES {
                                $(let $source = <$type>::from_lane($source.lanes[lane]);)*
                                results[lane] = <$result>::to_lane($value);
                            }
                            registers.store(rows.result, results, kept);
                        });
                    })*
                }
            }
        }
    };
}

vector_loops! {
    Move32(a: u32) -> u32 = a;
    Move64(a: u64) -> u64 = a;
    Select32(a: u32, b: u32, is_first: bool) -> u32 = if is_first { a } else { b };
    Select64(a: u64, b: u64, is_first: bool) -> u64 = if is_first { a } else { b };

    Add32(a: u32, b: u32) -> u32 = a.wrapping_add(b);
    Add64(a: u64, b: u64) -> u64 = a.wrapping_add(b);
    Subtract32(a: u32, b: u32) -> u32 = a.wrapping_sub(b);
    Subtract64(a: u64, b: u64) -> u64 = a.wrapping_sub(b);
    Negate32(a: u32) -> u32 = a.wrapping_neg();
    Negate64(a: u64) -> u64 = a.wrapping_neg();
    Multiply32(a: u32, b: u32) -> u32 = a.wrapping_mul(b);
    Multiply64(a: u64, b: u64) -> u64 = a.wrapping_mul(b);
    MultiplyAdd32(a: u32, b: u32, c: u32) -> u32 = a.wrapping_mul(b).wrapping_add(c);
    MultiplyAdd64(a: u64, b: u64, c: u64) -> u64 = a.wrapping_mul(b).wrapping_add(c);
    MultiplyWideS32(a: i32, b: i32) -> i64 = i64::from(a).wrapping_mul(b.into());
    MultiplyWideU32(a: u32, b: u32) -> u64 = u64::from(a).wrapping_mul(b.into());
    MultiplyAddWideS32(a: i32, b: i32, c: i64) -> i64 = c.wrapping_add(i64::from(a) * i64::from(b));
    MultiplyAddWideU32(a: u32, b: u32, c: u64) -> u64 = c.wrapping_add(u64::from(a) * u64::from(b));
    MultiplyHighS32(a: i32, b: i32) -> i32 = ((i64::from(a) * i64::from(b)) >> 32) as i32;
    MultiplyHighU32(a: u32, b: u32) -> u32 = ((u64::from(a) * u64::from(b)) >> 32) as u32;
    MultiplyWideU16(a: u32, b: u32) -> u32 = (a & 0xffff) * (b & 0xffff);
    DivideS32(a: i32, b: i32) -> u32 = if b == 0 { u32::MAX } else { quotient(a.into(), b.into()) };
    DivideU32(a: u32, b: u32) -> u32 = if b == 0 { u32::MAX } else { quotient(a.into(), b.into()) };
    RemainderS32(a: i32, b: i32) -> u32 = remainder(a as u32, b as u32, quotient(a.into(), b.into()));
    RemainderU32(a: u32, b: u32) -> u32 = remainder(a, b, quotient(a.into(), b.into()));
    AbsoluteS32(a: i32) -> i32 = a.wrapping_abs();
    MinS32(a: i32, b: i32) -> i32 = a.min(b);
    MinU32(a: u32, b: u32) -> u32 = a.min(b);
    MinS64(a: i64, b: i64) -> i64 = a.min(b);
    MinU64(a: u64, b: u64) -> u64 = a.min(b);
    MaxS32(a: i32, b: i32) -> i32 = a.max(b);
    MaxU32(a: u32, b: u32) -> u32 = a.max(b);
    MaxS64(a: i64, b: i64) -> i64 = a.max(b);
    MaxU64(a: u64, b: u64) -> u64 = a.max(b);

    And32(a: u32, b: u32) -> u32 = a & b;
    And64(a: u64, b: u64) -> u64 = a & b;
    Or32(a: u32, b: u32) -> u32 = a | b;
    Or64(a: u64, b: u64) -> u64 = a | b;
    Xor32(a: u32, b: u32) -> u32 = a ^ b;
    Xor64(a: u64, b: u64) -> u64 = a ^ b;
    Not32(a: u32) -> u32 = !a;
    Not64(a: u64) -> u64 = !a;
    ShiftLeft32(a: u32, count: u32) -> u32 = a.unbounded_shl(count);
    ShiftLeft64(a: u64, count: u32) -> u64 = a.unbounded_shl(count);
    ShiftRightS32(a: i32, count: u32) -> i32 = a.unbounded_shr(count);
    ShiftRightU32(a: u32, count: u32) -> u32 = a.unbounded_shr(count);
    ShiftRightS64(a: i64, count: u32) -> i64 = a.unbounded_shr(count);
    ShiftRightU64(a: u64, count: u32) -> u64 = a.unbounded_shr(count);

    AddF32(a: f32, b: f32) -> u32 = with_usual_nan(a + b);
    SubtractF32(a: f32, b: f32) -> u32 = with_usual_nan(a - b);
    MultiplyF32(a: f32, b: f32) -> u32 = with_usual_nan(a * b);
    MultiplyAddF32(a: f32, b: f32, c: f32) -> u32 = with_usual_nan(a.mul_add(b, c));
    DivideF32(a: f32, b: f32) -> u32 = with_usual_nan(a / b);
    NegateF32(a: f32) -> u32 = with_usual_nan(-a);
    AbsoluteF32(a: f32) -> u32 = with_usual_nan(a.abs());
    ReciprocalF32(a: f32) -> u32 = with_usual_nan(a.recip());
    RootF32(a: f32) -> u32 = with_usual_nan(a.sqrt());
    ReciprocalRootF32(a: f32) -> u32 = with_usual_nan(a.sqrt().recip());
    ApproximateDivideF32(a: f32, b: f32) -> u32 = with_usual_nan(approximate_quotient(a, b));
    MultiplyAddDownF32(a: f32, b: f32, c: f32) -> u32 = with_usual_nan(multiply_add_down(a, b, c));
    MinF32(a: f32, b: f32) -> u32 = extreme(a, b, a < b, a.to_bits() | b.to_bits());
    MaxF32(a: f32, b: f32) -> u32 = extreme(a, b, a > b, a.to_bits() & b.to_bits());
    SaturateF32(a: f32) -> f32 = if a > 0.0 { a.min(1.0) } else { 0.0 };
    FloorF32(a: f32) -> u32 = with_usual_nan(a.floor());
    CeilingF32(a: f32) -> u32 = with_usual_nan(a.ceil());
    TruncateF32(a: f32) -> u32 = with_usual_nan(a.trunc());
    RoundF32(a: f32) -> u32 = with_usual_nan(a.round_ties_even());
    CopySign32(sign: u32, a: u32) -> u32 = sign & 1 << 31 | a & u32::MAX >> 1;
    Exp2F32(a: f32) -> u32 = with_usual_nan(exp2(a.into()) as f32);
    Log2F32(a: f32) -> u32 = with_usual_nan(f64::from(a).log2() as f32);
    SineF32(a: f32) -> u32 = with_usual_nan(f64::from(a).sin() as f32);
    CosineF32(a: f32) -> u32 = with_usual_nan(f64::from(a).cos() as f32);
    HyperbolicTangentF32(a: f32) -> u32 = with_usual_nan(f64::from(a).tanh() as f32);

    AddF64(a: f64, b: f64) -> f64 = a + b;
    SubtractF64(a: f64, b: f64) -> f64 = a - b;
    MultiplyF64(a: f64, b: f64) -> f64 = a * b;
    MultiplyAddF64(a: f64, b: f64, c: f64) -> f64 = a.mul_add(b, c);
    DivideF64(a: f64, b: f64) -> f64 = a / b;
    NegateF64(a: f64) -> f64 = if a.is_nan() { a } else { -a };
    AbsoluteF64(a: f64) -> f64 = if a.is_nan() { a } else { a.abs() };
    ReciprocalF64(a: f64) -> f64 = a.recip();
    RootF64(a: f64) -> f64 = a.sqrt();

    Equal32(a: u32, b: u32) -> bool = a == b;
    Equal64(a: u64, b: u64) -> bool = a == b;
    EqualF32(a: f32, b: f32) -> bool = a == b;
    EqualF64(a: f64, b: f64) -> bool = a == b;
    NotEqual32(a: u32, b: u32) -> bool = a != b;
    NotEqual64(a: u64, b: u64) -> bool = a != b;
    // Unlike `!=`, these are false for a NaN.
    NotEqualF32(a: f32, b: f32) -> bool = (a < b) | (b < a);
    NotEqualF64(a: f64, b: f64) -> bool = (a < b) | (b < a);
    LessS32(a: i32, b: i32) -> bool = a < b;
    LessU32(a: u32, b: u32) -> bool = a < b;
    LessS64(a: i64, b: i64) -> bool = a < b;
    LessU64(a: u64, b: u64) -> bool = a < b;
    LessF32(a: f32, b: f32) -> bool = a < b;
    LessF64(a: f64, b: f64) -> bool = a < b;
    AtMostS32(a: i32, b: i32) -> bool = a <= b;
    AtMostU32(a: u32, b: u32) -> bool = a <= b;
    AtMostS64(a: i64, b: i64) -> bool = a <= b;
    AtMostU64(a: u64, b: u64) -> bool = a <= b;
    AtMostF32(a: f32, b: f32) -> bool = a <= b;
    AtMostF64(a: f64, b: f64) -> bool = a <= b;
    // These are true for a NaN.
    NotLessF32(a: f32, b: f32) -> bool = a.partial_cmp(&b).is_none_or(Ordering::is_ge);
    NotLessF64(a: f64, b: f64) -> bool = a.partial_cmp(&b).is_none_or(Ordering::is_ge);
    NotAtMostF32(a: f32, b: f32) -> bool = a.partial_cmp(&b).is_none_or(Ordering::is_gt);
    NotAtMostF64(a: f64, b: f64) -> bool = a.partial_cmp(&b).is_none_or(Ordering::is_gt);
    OtherF32(a: f32, b: f32) -> bool = a != b;
    OtherF64(a: f64, b: f64) -> bool = a != b;
    Equal16(a: u32, b: u32) -> bool = a as u16 == b as u16;
    NotEqual16(a: u32, b: u32) -> bool = a as u16 != b as u16;
    LessU16(a: u32, b: u32) -> bool = (a as u16) < b as u16;
    AtMostU16(a: u32, b: u32) -> bool = a as u16 <= b as u16;

    WidenS32(a: i32) -> i64 = a.into();
    WidenU32(a: u32) -> u64 = a.into();
    Low32(a: u64) -> u32 = a as u32;
    Low16(a: u32) -> u32 = a & 0xffff;
    Low8(a: u32) -> u32 = a & 0xff;
    U16ToF32(a: u32) -> f32 = (a as u16).into();
    F32ToU32(a: f32) -> u32 = a as u32;
    HalfToF32(a: u32) -> u32 = from_half(a);
    F32ToHalf(a: f32) -> u32 = to_half(a);
    S32ToF32(a: i32) -> f32 = a as f32;
    U32ToF32(a: u32) -> f32 = a as f32;
    S32ToF64(a: i32) -> f64 = a.into();
    F32ToS32(a: f32) -> i32 = a as i32;
    F32ToF64(a: f32) -> f64 = a.into();
    F64ToF32(a: f64) -> f32 = a as f32;

    SharedToGeneric(address: u64) -> u64 = shared_to_generic(address);
    GenericToShared(address: u64) -> u64 = generic_to_shared(address);
}
