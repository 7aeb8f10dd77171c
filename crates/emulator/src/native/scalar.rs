//! The code for the first lane of the usual steps towards an address. It uses ordinary registers, from which
//! the next step gets a result much sooner than from vectors.

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, EAX, R9, RAX};

use super::ExitReason;
use super::assembler::{at, emit, in_row};
use super::compile::Compiler;
use super::held::FIRST_LANE;
use super::shapes::{Proviso, no_wrapping};
use crate::lanes::Slot;
use crate::vector::{LoopKind, VectorLoop};

/// What is done with each source after the first.
fn steps_of(kind: LoopKind) -> Option<&'static [Code]> {
    use LoopKind::*;
    Some(match kind {
        Move32 | Move64 | WidenS32 | WidenU32 | Low32 => &[],
        Add32 | Add64 => &[Add_r64_rm64],
        Subtract32 | Subtract64 => &[Sub_r64_rm64],
        And32 | And64 => &[And_r64_rm64],
        Or32 | Or64 => &[Or_r64_rm64],
        Xor32 | Xor64 => &[Xor_r64_rm64],
        Multiply32 | Multiply64 | MultiplyWideS32 | MultiplyWideU32 => &[Imul_r64_rm64],
        MultiplyAdd32 | MultiplyAdd64 | MultiplyAddWideS32 | MultiplyAddWideU32 => {
            &[Imul_r64_rm64, Add_r64_rm64]
        }
        _ => return None,
    })
}

fn shift_of(kind: LoopKind) -> Option<Code> {
    match kind {
        LoopKind::ShiftLeft32 | LoopKind::ShiftLeft64 => Some(Shl_rm64_imm8),
        LoopKind::ShiftRightU32 | LoopKind::ShiftRightU64 => Some(Shr_rm64_imm8),
        LoopKind::ShiftRightS32 => Some(Sar_rm64_imm8),
        _ => None,
    }
}

impl Compiler<'_> {
    pub(super) fn leave_unless(&mut self, proviso: Proviso) {
        let exit = self.exit(ExitReason::Leave);
        let out = &mut self.out;
        match proviso {
            // The comparison itself sees to it.
            Proviso::Alike => {}
            Proviso::Clear { slot, bits } => {
                emit!(out, Test_rm32_imm32, in_row(slot, 0), bits);
                out.jump(Jne_rel32_64, exit);
            }
            Proviso::Within {
                slot,
                least,
                greatest,
            } => {
                // In 32 bits, whatever is below the range wraps around to above it.
                emit!(out, Mov_r32_rm32, EAX, in_row(slot, 0));
                emit!(out, Sub_rm32_imm32, EAX, least as u32);
                emit!(out, Cmp_rm32_imm32, EAX, (greatest - least) as u32);
                out.jump(Ja_rel32_64, exit);
            }
        }
    }

    /// For two stepped sources, of which one at least is uniform. It leaves unless all lanes agree.
    pub(super) fn compare_first_lanes(&mut self, vector_loop: &VectorLoop) -> Option<()> {
        let (is_signed, margin) = match vector_loop.kind {
            LoopKind::LessS32 => (true, 0),
            LoopKind::AtMostS32 => (true, 1),
            LoopKind::LessU32 => (false, 0),
            LoopKind::AtMostU32 => (false, 1),
            _ => return None,
        };
        let slots = vector_loop.source_slots();
        let [left, right] = [
            self.known.get(slots[0])?.clone(),
            self.known.get(slots[1])?.clone(),
        ];
        if left.first.is_some() && right.first.is_some() {
            return None;
        }
        let [(left_least, left_greatest), (right_least, right_greatest)] =
            [left.range()?, right.range()?];
        for (slot, source) in [(slots[0], &left), (slots[1], &right)] {
            if !source.is_uniform() {
                self.leave_unless(no_wrapping(slot, source, is_signed)?);
            }
        }
        // It is true where the difference is negative, so the least and the greatest of those decide.
        let (least, greatest) = (left_least - right_greatest, left_greatest - right_least);
        self.load(RAX, slots[0], is_signed);
        self.load(R9, slots[1], is_signed);
        emit!(self.out, Sub_r64_rm64, RAX, R9);
        emit!(self.out, Add_rm64_imm32, RAX, (least - margin) as i32);
        if least != greatest {
            let parting = self.exit(ExitReason::Leave);
            emit!(self.out, Lea_r64_m, R9, at(RAX, greatest - least));
            emit!(self.out, Xor_r64_rm64, R9, RAX);
            self.out.jump(Js_rel32_64, parting);
        }
        emit!(self.out, Sar_rm64_imm8, RAX, 63);
        self.store(vector_loop.result_slot());
        Some(())
    }

    /// `None` if it has no such code.
    pub(super) fn compute_first_lane(&mut self, vector_loop: &VectorLoop) -> Option<()> {
        use LoopKind::*;
        let (kind, sources) = (vector_loop.kind, vector_loop.source_slots());
        let is_signed = matches!(
            kind,
            WidenS32 | MultiplyWideS32 | MultiplyAddWideS32 | ShiftRightS32
        );
        if let Some(shift) = shift_of(kind) {
            let distance = self
                .known
                .number(sources[1])
                .filter(|&distance| distance < 64)?;
            self.load(RAX, sources[0], is_signed);
            emit!(self.out, shift, RAX, distance as u32);
        } else {
            let steps = steps_of(kind)?;
            self.load(RAX, sources[0], is_signed);
            for (&step, &source) in steps.iter().zip(&sources[1..]) {
                self.load(R9, source, is_signed);
                emit!(self.out, step, RAX, R9);
            }
        }
        self.store(vector_loop.result_slot());
        Some(())
    }

    /// Brings a first lane into a 64-bit register.
    fn load(&mut self, register: Register, slot: Slot, is_signed: bool) {
        let low_half = |register: Register| EAX + register.number() as u32;
        let (code, to, held) = if slot.is_wide {
            (Mov_r64_rm64, register, FIRST_LANE)
        } else if is_signed {
            (Movsxd_r64_rm32, register, low_half(FIRST_LANE))
        } else {
            (Mov_r32_rm32, low_half(register), low_half(FIRST_LANE))
        };
        if self.held.first_lane == Some(slot) {
            emit!(self.out, code, to, held);
        } else {
            emit!(self.out, code, to, in_row(slot, 0));
        }
    }

    /// From `rax`.
    fn store(&mut self, result: Slot) {
        if result.is_wide {
            emit!(self.out, Mov_rm64_r64, in_row(result, 0), RAX);
        } else {
            emit!(self.out, Mov_rm32_r32, in_row(result, 0), EAX);
        }
        emit!(self.out, Mov_r64_rm64, FIRST_LANE, RAX);
        self.held.forget(result);
        self.held.first_lane = Some(result);
    }
}
