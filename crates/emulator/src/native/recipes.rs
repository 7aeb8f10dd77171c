//! The instructions for one vector's worth of each loop.

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, YMM0, YMM1, YMM2, YMM3, YMM4, YMM5};

use super::assembler::{Assembler, emit};
use crate::vector::{LoopKind, VectorLoop};

/// A recipe reads the sources, changes only the three after them, and leaves its value in the first of those.
pub(super) const SOURCES: [Register; 3] = [YMM1, YMM2, YMM3];
pub(super) const RESULT: Register = YMM0;
pub(super) const SPARE: Register = YMM4;
pub(super) const CONSTANT: Register = YMM5;

/// The conditions of `vcmpps` and `vcmppd`.
const EQUAL: i32 = 0;
const LESS: i32 = 1;
const AT_MOST: i32 = 2;
pub(super) const UNORDERED: i32 = 3;
const OTHER: i32 = 4;
const NOT_LESS: i32 = 5;
const NOT_AT_MOST: i32 = 6;
const ORDERED_AND_UNEQUAL: i32 = 12;

#[derive(Clone, Copy)]
pub(super) enum Recipe {
    Copy,
    Unary(Code),
    Binary(Code),
    /// A product, and then a sum with the third source.
    Two(Code, Code),
    /// The same with 64-bit products, for which there is no instruction.
    LongProduct {
        adds: bool,
    },
    Fused(Code),
    /// With the sources the other way round.
    Swapped(Code),
    /// Between a constant and the first source.
    WithConstant(Code, u32),
    Inverted(Code),
    /// Whether the first source is the lesser of two unsigned ones, or whether the second is not.
    Unsigned {
        is_strict: bool,
    },
    CompareFloats(Code, i32),
    Select,
    ReciprocalRoot,
}

/// `None` for one that is left to the interpreter.
pub(super) fn recipe_for(VectorLoop { kind, flushes, .. }: VectorLoop) -> Option<Recipe> {
    use LoopKind::*;
    use Recipe::*;
    let one = 1f32.to_bits();
    Some(match kind {
        // They work on bits, which the processor does not flush.
        NegateF32 | AbsoluteF32 if flushes => return None,
        Move32 | Move64 | WidenS32 | WidenU32 | Low32 => Copy,
        Select32 | Select64 => Select,
        Add32 => Binary(VEX_Vpaddd_ymm_ymm_ymmm256),
        Add64 => Binary(VEX_Vpaddq_ymm_ymm_ymmm256),
        Subtract32 => Binary(VEX_Vpsubd_ymm_ymm_ymmm256),
        Subtract64 => Binary(VEX_Vpsubq_ymm_ymm_ymmm256),
        Negate32 => WithConstant(VEX_Vpsubd_ymm_ymm_ymmm256, 0),
        Negate64 => WithConstant(VEX_Vpsubq_ymm_ymm_ymmm256, 0),
        Multiply32 => Binary(VEX_Vpmulld_ymm_ymm_ymmm256),
        MultiplyAdd32 => Two(VEX_Vpmulld_ymm_ymm_ymmm256, VEX_Vpaddd_ymm_ymm_ymmm256),
        Multiply64 => LongProduct { adds: false },
        MultiplyAdd64 => LongProduct { adds: true },
        MultiplyWideS32 => Binary(VEX_Vpmuldq_ymm_ymm_ymmm256),
        MultiplyWideU32 => Binary(VEX_Vpmuludq_ymm_ymm_ymmm256),
        MultiplyAddWideS32 => Two(VEX_Vpmuldq_ymm_ymm_ymmm256, VEX_Vpaddq_ymm_ymm_ymmm256),
        MultiplyAddWideU32 => Two(VEX_Vpmuludq_ymm_ymm_ymmm256, VEX_Vpaddq_ymm_ymm_ymmm256),
        MinS32 => Binary(VEX_Vpminsd_ymm_ymm_ymmm256),
        MinU32 => Binary(VEX_Vpminud_ymm_ymm_ymmm256),
        MaxS32 => Binary(VEX_Vpmaxsd_ymm_ymm_ymmm256),
        MaxU32 => Binary(VEX_Vpmaxud_ymm_ymm_ymmm256),

        And32 | And64 => Binary(VEX_Vpand_ymm_ymm_ymmm256),
        Or32 | Or64 => Binary(VEX_Vpor_ymm_ymm_ymmm256),
        Xor32 | Xor64 => Binary(VEX_Vpxor_ymm_ymm_ymmm256),
        Not32 | Not64 => WithConstant(VEX_Vpxor_ymm_ymm_ymmm256, u32::MAX),
        Low8 => WithConstant(VEX_Vpand_ymm_ymm_ymmm256, 0xff),
        AbsoluteS32 => Unary(VEX_Vpabsd_ymm_ymmm256),
        Low16 => WithConstant(VEX_Vpand_ymm_ymm_ymmm256, 0xffff),
        ShiftLeft32 => Binary(VEX_Vpsllvd_ymm_ymm_ymmm256),
        ShiftLeft64 => Binary(VEX_Vpsllvq_ymm_ymm_ymmm256),
        ShiftRightS32 => Binary(VEX_Vpsravd_ymm_ymm_ymmm256),
        ShiftRightU32 => Binary(VEX_Vpsrlvd_ymm_ymm_ymmm256),
        ShiftRightU64 => Binary(VEX_Vpsrlvq_ymm_ymm_ymmm256),

        AddF32 => Binary(VEX_Vaddps_ymm_ymm_ymmm256),
        SubtractF32 => Binary(VEX_Vsubps_ymm_ymm_ymmm256),
        MultiplyF32 => Binary(VEX_Vmulps_ymm_ymm_ymmm256),
        DivideF32 => Binary(VEX_Vdivps_ymm_ymm_ymmm256),
        MultiplyAddF32 => Fused(VEX_Vfmadd231ps_ymm_ymm_ymmm256),
        NegateF32 => WithConstant(VEX_Vpxor_ymm_ymm_ymmm256, 1 << 31),
        AbsoluteF32 => WithConstant(VEX_Vpand_ymm_ymm_ymmm256, u32::MAX >> 1),
        ReciprocalF32 => WithConstant(VEX_Vdivps_ymm_ymm_ymmm256, one),
        RootF32 => Unary(VEX_Vsqrtps_ymm_ymmm256),
        ReciprocalRootF32 => ReciprocalRoot,
        S32ToF32 => Unary(VEX_Vcvtdq2ps_ymm_ymmm256),
        AddF64 => Binary(VEX_Vaddpd_ymm_ymm_ymmm256),
        SubtractF64 => Binary(VEX_Vsubpd_ymm_ymm_ymmm256),
        MultiplyF64 => Binary(VEX_Vmulpd_ymm_ymm_ymmm256),
        DivideF64 => Binary(VEX_Vdivpd_ymm_ymm_ymmm256),
        MultiplyAddF64 => Fused(VEX_Vfmadd231pd_ymm_ymm_ymmm256),
        RootF64 => Unary(VEX_Vsqrtpd_ymm_ymmm256),

        Equal32 => Binary(VEX_Vpcmpeqd_ymm_ymm_ymmm256),
        Equal64 => Binary(VEX_Vpcmpeqq_ymm_ymm_ymmm256),
        NotEqual32 => Inverted(VEX_Vpcmpeqd_ymm_ymm_ymmm256),
        NotEqual64 => Inverted(VEX_Vpcmpeqq_ymm_ymm_ymmm256),
        LessS32 => Swapped(VEX_Vpcmpgtd_ymm_ymm_ymmm256),
        LessS64 => Swapped(VEX_Vpcmpgtq_ymm_ymm_ymmm256),
        AtMostS32 => Inverted(VEX_Vpcmpgtd_ymm_ymm_ymmm256),
        AtMostS64 => Inverted(VEX_Vpcmpgtq_ymm_ymm_ymmm256),
        LessU32 => Unsigned { is_strict: true },
        AtMostU32 => Unsigned { is_strict: false },
        EqualF32 => CompareFloats(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, EQUAL),
        LessF32 => CompareFloats(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, LESS),
        AtMostF32 => CompareFloats(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, AT_MOST),
        NotEqualF32 => CompareFloats(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, ORDERED_AND_UNEQUAL),
        NotLessF32 => CompareFloats(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, NOT_LESS),
        NotAtMostF32 => CompareFloats(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, NOT_AT_MOST),
        OtherF32 => CompareFloats(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, OTHER),
        NotLessF64 => CompareFloats(VEX_Vcmppd_ymm_ymm_ymmm256_imm8, NOT_LESS),
        NotAtMostF64 => CompareFloats(VEX_Vcmppd_ymm_ymm_ymmm256_imm8, NOT_AT_MOST),
        OtherF64 => CompareFloats(VEX_Vcmppd_ymm_ymm_ymmm256_imm8, OTHER),
        EqualF64 => CompareFloats(VEX_Vcmppd_ymm_ymm_ymmm256_imm8, EQUAL),
        LessF64 => CompareFloats(VEX_Vcmppd_ymm_ymm_ymmm256_imm8, LESS),
        AtMostF64 => CompareFloats(VEX_Vcmppd_ymm_ymm_ymmm256_imm8, AT_MOST),
        NotEqualF64 => CompareFloats(VEX_Vcmppd_ymm_ymm_ymmm256_imm8, ORDERED_AND_UNEQUAL),
        _ => return None,
    })
}

impl Recipe {
    /// The word that it needs in [`CONSTANT`].
    pub(super) fn constant(self) -> Option<u32> {
        match self {
            Self::WithConstant(_, word) => Some(word),
            Self::Inverted(_) | Self::Unsigned { is_strict: true } => Some(u32::MAX),
            Self::ReciprocalRoot => Some(1f32.to_bits()),
            _ => None,
        }
    }

    pub(super) fn write(self, out: &mut Assembler) {
        let [a, b, c] = SOURCES;
        let invert =
            |out: &mut Assembler| emit!(out, VEX_Vpxor_ymm_ymm_ymmm256, RESULT, RESULT, CONSTANT);
        match self {
            Self::Copy => emit!(out, VEX_Vmovdqu_ymm_ymmm256, RESULT, a),
            Self::Unary(code) => emit!(out, code, RESULT, a),
            Self::Binary(code) => emit!(out, code, RESULT, a, b),
            Self::Swapped(code) => emit!(out, code, RESULT, b, a),
            Self::WithConstant(code, _) => emit!(out, code, RESULT, CONSTANT, a),
            Self::CompareFloats(code, condition) => emit!(out, code, RESULT, a, b, condition),
            Self::Select => emit!(out, VEX_Vblendvps_ymm_ymm_ymmm256_ymm, RESULT, b, a, c),
            Self::Two(product, sum) => {
                emit!(out, product, RESULT, a, b);
                emit!(out, sum, RESULT, RESULT, c);
            }
            Self::Fused(code) => {
                emit!(out, VEX_Vmovdqu_ymm_ymmm256, RESULT, c);
                emit!(out, code, RESULT, a, b);
            }
            Self::Inverted(code) => {
                emit!(out, code, RESULT, a, b);
                invert(out);
            }
            Self::Unsigned { is_strict } => {
                emit!(out, VEX_Vpminud_ymm_ymm_ymmm256, RESULT, a, b);
                emit!(
                    out,
                    VEX_Vpcmpeqd_ymm_ymm_ymmm256,
                    RESULT,
                    RESULT,
                    if is_strict { b } else { a }
                );
                if is_strict {
                    invert(out);
                }
            }
            Self::ReciprocalRoot => {
                emit!(out, VEX_Vsqrtps_ymm_ymmm256, RESULT, a);
                emit!(out, VEX_Vdivps_ymm_ymm_ymmm256, RESULT, CONSTANT, RESULT);
            }
            Self::LongProduct { adds } => {
                // Each high half times the other's low half, and then the two low halves.
                emit!(out, VEX_Vpsrlq_ymm_ymm_imm8, RESULT, a, 32);
                emit!(out, VEX_Vpmuludq_ymm_ymm_ymmm256, RESULT, RESULT, b);
                emit!(out, VEX_Vpsrlq_ymm_ymm_imm8, SPARE, b, 32);
                emit!(out, VEX_Vpmuludq_ymm_ymm_ymmm256, SPARE, SPARE, a);
                emit!(out, VEX_Vpaddq_ymm_ymm_ymmm256, RESULT, RESULT, SPARE);
                emit!(out, VEX_Vpsllq_ymm_ymm_imm8, RESULT, RESULT, 32);
                emit!(out, VEX_Vpmuludq_ymm_ymm_ymmm256, SPARE, a, b);
                emit!(out, VEX_Vpaddq_ymm_ymm_ymmm256, RESULT, RESULT, SPARE);
                if adds {
                    emit!(out, VEX_Vpaddq_ymm_ymm_ymmm256, RESULT, RESULT, c);
                }
            }
        }
    }
}
