//! The code for the first lane of the usual steps towards an address. It uses ordinary registers, from which
//! the next step gets a result much sooner than from vectors.

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, EAX, R9, RAX};

use super::assembler::{Assembler, emit, in_row};
use super::compile::Compiler;
use crate::lanes::Slot;
use crate::vector::{LoopKind, VectorLoop};

/// Brings a first lane into a 64-bit register.
fn load(out: &mut Assembler, register: Register, slot: Slot, is_signed: bool) {
    let first = in_row(slot, 0);
    if slot.is_wide {
        emit!(out, Mov_r64_rm64, register, first);
    } else if is_signed {
        emit!(out, Movsxd_r64_rm32, register, first);
    } else {
        emit!(out, Mov_r32_rm32, EAX + register.number() as u32, first);
    }
}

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
    /// `None` if it has no such code.
    pub(super) fn compute_first_lane(&mut self, vector_loop: &VectorLoop) -> Option<()> {
        use LoopKind::*;
        let (kind, sources) = (vector_loop.kind, vector_loop.source_slots());
        let is_signed = matches!(
            kind,
            WidenS32 | MultiplyWideS32 | MultiplyAddWideS32 | ShiftRightS32
        );
        let out = &mut self.out;
        if let Some(shift) = shift_of(kind) {
            let distance = self
                .known
                .number(sources[1])
                .filter(|&distance| distance < 64)?;
            load(out, RAX, sources[0], is_signed);
            emit!(out, shift, RAX, distance as u32);
        } else {
            let steps = steps_of(kind)?;
            load(out, RAX, sources[0], is_signed);
            for (&step, &source) in steps.iter().zip(&sources[1..]) {
                load(out, R9, source, is_signed);
                emit!(out, step, RAX, R9);
            }
        }
        let result = vector_loop.result_slot();
        if result.is_wide {
            emit!(out, Mov_rm64_r64, in_row(result, 0), RAX);
        } else {
            emit!(out, Mov_rm32_r32, in_row(result, 0), EAX);
        }
        Some(())
    }
}
