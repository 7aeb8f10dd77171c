//! The code for a computation. It goes through the rows a vector at a time, or does only the first
//! vector if the result is stepped.

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, RAX, XMM0, XMM4, YMM0, YMM1, YMM2, YMM3, YMM4, YMM5, YMM6, YMM7};
use zerocopy::transmute;

use super::assembler::{Assembler, VECTOR_BYTES, emit, idle_lanes, in_row, lane_bytes};
use super::compile::Compiler;
use super::shapes::{Proviso, Stepped};
use crate::lanes::{LANES, Slot};
use crate::vector::{LoopKind, VectorLoop};

/// A recipe reads the sources, changes only the three after them, and leaves its value in the first of those.
const SOURCES: [Register; 3] = [YMM1, YMM2, YMM3];
const RESULT: Register = YMM0;
const SPARE: Register = YMM4;
const CONSTANT: Register = YMM5;

/// The conditions of `vcmpps` and `vcmppd`.
const EQUAL: i32 = 0;
const LESS: i32 = 1;
const AT_MOST: i32 = 2;
const UNORDERED: i32 = 3;
const OTHER: i32 = 4;
const NOT_LESS: i32 = 5;
const NOT_AT_MOST: i32 = 6;
const ORDERED_AND_UNEQUAL: i32 = 12;

#[derive(Clone, Copy)]
enum Recipe {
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
fn recipe_for(VectorLoop { kind, flushes, .. }: VectorLoop) -> Option<Recipe> {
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

/// Whether a GPU gives its own NaN in place of any other.
pub(super) fn gives_usual_nan(kind: LoopKind) -> bool {
    use LoopKind::*;
    matches!(
        kind,
        AddF32
            | SubtractF32
            | MultiplyF32
            | DivideF32
            | MultiplyAddF32
            | NegateF32
            | AbsoluteF32
            | ReciprocalF32
            | RootF32
            | ReciprocalRootF32
    )
}

pub(super) fn write_flushing(out: &mut Assembler, flushes: bool) {
    const USUAL: u32 = 0x1f80;
    const FLUSHING_SOURCES_AND_RESULTS: u32 = 0x8040;
    let control = if flushes {
        USUAL | FLUSHING_SOURCES_AND_RESULTS
    } else {
        USUAL
    };
    let constant = out.constant(transmute!([control; 8]));
    emit!(out, VEX_Vldmxcsr_m32, constant);
}

pub(super) fn load_words(out: &mut Assembler, register: Register, words: [u32; 8]) {
    let constant = out.constant(transmute!(words));
    emit!(out, VEX_Vmovdqu_ymm_ymmm256, register, constant);
}

impl Recipe {
    /// The word that it needs in [`CONSTANT`].
    fn constant(self) -> Option<u32> {
        match self {
            Self::WithConstant(_, word) => Some(word),
            Self::Inverted(_) | Self::Unsigned { is_strict: true } => Some(u32::MAX),
            Self::ReciprocalRoot => Some(1f32.to_bits()),
            _ => None,
        }
    }

    fn write(self, out: &mut Assembler) {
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

pub(super) fn broadcast_code(slot: Slot) -> Code {
    if slot.is_wide {
        VEX_Vpbroadcastq_ymm_xmmm64
    } else {
        VEX_Vpbroadcastd_ymm_xmmm32
    }
}

/// The lanes of a stepped row from `lane` on, given its first in all of `first`. Returns the register that has them.
fn step(
    out: &mut Assembler,
    (slot, stepped): (Slot, &Stepped),
    lane: usize,
    first: Register,
    room: Register,
) -> Register {
    let size = lane_bytes(slot);
    let mut offsets = [0; VECTOR_BYTES];
    for (bytes, offset) in offsets.chunks_mut(size).zip(&stepped.offsets[lane..]) {
        bytes.copy_from_slice(&offset.to_le_bytes()[..size]);
    }
    if offsets == [0; VECTOR_BYTES] {
        return first;
    }
    let add = if slot.is_wide {
        VEX_Vpaddq_ymm_ymm_ymmm256
    } else {
        VEX_Vpaddd_ymm_ymm_ymmm256
    };
    let offsets = out.constant(offsets);
    emit!(out, add, room, first, offsets);
    room
}

/// Writes a vector to a row, and may change it.
pub(super) fn store_lanes(
    out: &mut Assembler,
    values: Register,
    slot: Slot,
    lane: usize,
    keeps_idle_lanes: bool,
) {
    if keeps_idle_lanes {
        emit!(
            out,
            VEX_Vmovdqu_ymm_ymmm256,
            SPARE,
            idle_lanes(slot.is_wide, lane)
        );
        emit!(
            out,
            VEX_Vblendvps_ymm_ymm_ymmm256_ymm,
            values,
            values,
            in_row(slot, lane),
            SPARE
        );
    }
    emit!(out, VEX_Vmovdqu_ymmm256_ymm, in_row(slot, lane), values);
}

impl Compiler<'_> {
    /// Floats are flushed just as a GPU does it, while the processor is told to.
    fn set_flushing(&mut self, flushes: bool) {
        if self.ever_flushes && self.held.flushes.replace(flushes) != Some(flushes) {
            write_flushing(&mut self.out, flushes);
        }
    }

    /// Works out a row's other lanes, if only its first is there.
    pub(super) fn fill(&mut self, slot: Slot) {
        let Some(stepped) = self.known.computed.get(slot) else {
            return;
        };
        let out = &mut self.out;
        emit!(out, broadcast_code(slot), SPARE, in_row(slot, 0));
        for lane in (0..LANES).step_by(VECTOR_BYTES / lane_bytes(slot)) {
            let values = step(out, (slot, stepped), lane, SPARE, RESULT);
            emit!(out, VEX_Vmovdqu_ymmm256_ymm, in_row(slot, lane), values);
        }
    }

    /// Returns whether it could. If not, the interpreter's loop is still to be run.
    pub(super) fn compute(
        &mut self,
        vector_loop: &VectorLoop,
        stepped: Option<(Stepped, Option<Proviso>)>,
        keeps_idle_lanes: bool,
    ) -> bool {
        const NAN: Register = YMM6;
        const LOW_HALVES: Register = YMM7;
        let (sources, result) = (vector_loop.source_slots(), vector_loop.result_slot());
        if stepped.is_some() && self.compare_first_lanes(vector_loop).is_some() {
            return true;
        }
        if let Some((_, Some(proviso))) = stepped {
            self.leave_unless(proviso);
        }
        if let Some((
            Stepped {
                first: Some(value), ..
            },
            _,
        )) = stepped
        {
            self.held.forget(result);
            emit!(self.out, Mov_r64_imm64, RAX, value);
            emit!(self.out, Mov_rm64_r64, in_row(result, 0), RAX);
            return true;
        }
        if stepped.is_some() && self.compute_first_lane(vector_loop).is_some() {
            return true;
        }
        let Some(recipe) = recipe_for(*vector_loop) else {
            return false;
        };
        if vector_loop.kind.reads_floats() {
            self.set_flushing(vector_loop.flushes);
        }

        // If any row is wide, all is done in 64-bit lanes.
        let is_wide = result.is_wide || sources.iter().any(|slot| slot.is_wide);
        let packs = is_wide && !result.is_wide;
        let widen = match vector_loop.kind {
            LoopKind::WidenS32 | LoopKind::Select64 => VEX_Vpmovsxdq_ymm_xmmm128,
            _ => VEX_Vpmovzxdq_ymm_xmmm128,
        };
        let mut varying = Vec::new();
        let mut stepping = Vec::new();
        for (&slot, register) in sources.iter().zip(SOURCES) {
            if stepped.is_none() && !self.known.is_uniform(slot) {
                if slot.is_wide == is_wide
                    && let Some(source) = self.known.computed.get(slot)
                {
                    let first = self.held.lend().register(8 * stepping.len());
                    emit!(self.out, broadcast_code(slot), first, in_row(slot, 0));
                    stepping.push((slot, source.clone(), first, register));
                } else {
                    self.fill(slot);
                    varying.push((slot, register));
                }
                continue;
            }
            emit!(self.out, broadcast_code(slot), register, in_row(slot, 0));
            if is_wide && !slot.is_wide {
                emit!(self.out, widen, register, XMM0 + register.number() as u32);
            }
        }

        let held = self.held;
        self.held.forget(result);
        let may_hold = stepped.is_none() && !is_wide && stepping.is_empty();
        let results_bank = may_hold.then(|| self.held.claim(result)).flatten();
        let out = &mut self.out;
        let mends_nans = gives_usual_nan(vector_loop.kind) && self.nans_that_show[self.pc];
        if let Some(word) = recipe.constant() {
            load_words(out, CONSTANT, [word; 8]);
        }
        if mends_nans {
            load_words(out, NAN, [0x7fff_ffff; 8]);
        }
        if packs {
            load_words(out, LOW_HALVES, [0, 2, 4, 6, 0, 0, 0, 0]);
        }
        let lanes = if stepped.is_some() { 1 } else { LANES };
        for lane in (0..lanes).step_by(if is_wide { 4 } else { 8 }) {
            for &(slot, register) in &varying {
                if !is_wide && let Some(bank) = held.bank_of(slot) {
                    emit!(out, VEX_Vmovdqu_ymm_ymmm256, register, bank.register(lane));
                    continue;
                }
                let load = if is_wide && !slot.is_wide {
                    widen
                } else {
                    VEX_Vmovdqu_ymm_ymmm256
                };
                emit!(out, load, register, in_row(slot, lane));
            }
            for &(slot, ref source, first, register) in &stepping {
                if step(out, (slot, source), lane, first, register) == first {
                    emit!(out, VEX_Vmovdqu_ymm_ymmm256, register, first);
                }
            }
            recipe.write(out);
            if mends_nans {
                emit!(
                    out,
                    VEX_Vcmpps_ymm_ymm_ymmm256_imm8,
                    SPARE,
                    RESULT,
                    RESULT,
                    UNORDERED
                );
                emit!(
                    out,
                    VEX_Vblendvps_ymm_ymm_ymmm256_ymm,
                    RESULT,
                    RESULT,
                    NAN,
                    SPARE
                );
            }
            if packs {
                emit!(out, VEX_Vpermd_ymm_ymm_ymmm256, RESULT, LOW_HALVES, RESULT);
                if keeps_idle_lanes {
                    emit!(out, VEX_Vmovdqu_xmm_xmmm128, XMM4, idle_lanes(false, lane));
                    emit!(
                        out,
                        VEX_Vblendvps_xmm_xmm_xmmm128_xmm,
                        XMM0,
                        XMM0,
                        in_row(result, lane),
                        XMM4
                    );
                }
                emit!(out, VEX_Vmovdqu_xmmm128_xmm, in_row(result, lane), XMM0);
            } else {
                store_lanes(out, RESULT, result, lane, keeps_idle_lanes);
            }
            if let Some(bank) = results_bank {
                emit!(out, VEX_Vmovdqu_ymm_ymmm256, bank.register(lane), RESULT);
            }
        }
        true
    }
}
