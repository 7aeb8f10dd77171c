//! The code for a conditional branch. It leaves if the lanes part there.

use iced_x86::Code::*;
use iced_x86::Register::{EAX, R9D, YMM0, YMM1};

use super::assembler::{emit, in_context, in_row};
use super::compile::Compiler;
use super::{Attendance, ExitReason, context};
use crate::lanes::{LANES, Slot};
use crate::operation::RowGuard;

impl Compiler<'_> {
    pub(super) fn branch_if(&mut self, guard: RowGuard, target: usize) {
        let predicate = guard.slot();
        let not_taken = self.out.new_label();
        if self.known.is_uniform(predicate) {
            emit!(self.out, Cmp_rm32_imm8, in_row(predicate, 0), 0);
        } else if self.known.attendance == Attendance::AnyLanes {
            self.leave_unless_running_lanes_agree(predicate);
        } else {
            self.leave_unless_lanes_agree(predicate);
        }
        let skip = if guard.is_negated {
            Jne_rel32_64
        } else {
            Je_rel32_64
        };
        self.out.jump(skip, not_taken);
        self.go_to(target);
        self.out.place(not_taken);
    }

    /// After each of these two, the flags say "equal" if the predicate is false.
    fn leave_unless_running_lanes_agree(&mut self, predicate: Slot) {
        self.fill(predicate);
        let parting = self.exit(ExitReason::Leave);
        let out = &mut self.out;
        for lane in (0..LANES).step_by(8) {
            emit!(out, VEX_Vmovdqu_ymm_ymmm256, YMM0, in_row(predicate, lane));
            emit!(
                out,
                VEX_Vmovmskps_r32_ymm,
                if lane == 0 { EAX } else { R9D },
                YMM0
            );
            if lane > 0 {
                emit!(out, Shl_rm32_imm8, R9D, lane as u32);
                emit!(out, Or_r32_rm32, EAX, R9D);
            }
        }
        let agreed = out.new_label();
        emit!(out, And_r32_rm32, EAX, in_context(context::LANES));
        out.jump(Je_rel32_64, agreed);
        emit!(out, Cmp_r32_rm32, EAX, in_context(context::LANES));
        out.jump(Jne_rel32_64, parting);
        emit!(out, Test_rm32_r32, EAX, EAX);
        out.place(agreed);
    }

    fn leave_unless_lanes_agree(&mut self, predicate: Slot) {
        self.fill(predicate);
        // The first register gathers whether any lane is true, and the second whether all are.
        emit!(
            self.out,
            VEX_Vmovdqu_ymm_ymmm256,
            YMM0,
            in_row(predicate, 0)
        );
        emit!(self.out, VEX_Vmovdqu_ymm_ymmm256, YMM1, YMM0);
        for lane in (8..LANES).step_by(8) {
            emit!(
                self.out,
                VEX_Vpor_ymm_ymm_ymmm256,
                YMM0,
                YMM0,
                in_row(predicate, lane)
            );
            emit!(
                self.out,
                VEX_Vpand_ymm_ymm_ymmm256,
                YMM1,
                YMM1,
                in_row(predicate, lane)
            );
        }
        let agreed = self.out.new_label();
        let parting = self.exit(ExitReason::Leave);
        emit!(self.out, VEX_Vmovmskps_r32_ymm, EAX, YMM0);
        emit!(self.out, Test_rm32_r32, EAX, EAX);
        self.out.jump(Je_rel32_64, agreed);
        emit!(self.out, VEX_Vmovmskps_r32_ymm, EAX, YMM1);
        emit!(self.out, Cmp_rm32_imm32, EAX, 0xff);
        self.out.jump(Jne_rel32_64, parting);
        emit!(self.out, Test_rm32_r32, EAX, EAX);
        self.out.place(agreed);
    }
}
