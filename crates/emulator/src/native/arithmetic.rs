//! The code for a computation. It goes through the rows a vector at a time, or does only the first
//! vector if the result is stepped.

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, RAX, XMM0, XMM4, YMM6, YMM7};
use zerocopy::transmute;

use super::assembler::{Assembler, VECTOR_BYTES, emit, idle_lanes, in_row, lane_bytes};
use super::compile::Compiler;
use super::recipes::{CONSTANT, RESULT, SOURCES, SPARE, UNORDERED, recipe_for};
use super::shapes::{Proviso, Stepped};
use crate::lanes::{LANES, Slot};
use crate::vector::{LoopKind, VectorLoop};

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
