//! The code for a load or an atomic sum whose lanes go anywhere in one object. If a lane's address is elsewhere, or its bytes
//! are not set, the interpreter makes the whole access.

use cuwhy_ptx::ir::StateSpace;
use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{
    self, EAX, R9, R10D, RAX, XMM2, YMM0, YMM1, YMM2, YMM3, YMM5, YMM6, YMM7, YMM8, YMM9, YMM10,
    YMM11, YMM12, YMM13, YMM14, YMM15,
};

use super::arithmetic::{broadcast_code, load_words, store_lanes};
use super::assembler::{Assembler, Label, emit, idle_lanes, in_context, in_row, offset_in_object};
use super::compile::Compiler;
use super::held::Held;
use super::shapes::{SMALL, is_ordinary};
use super::{AccessSite, Attendance, ExitReason, context};
use crate::lanes::{LANES, Slot};
use crate::operation::{WarpAccess, WarpOperation};

/// The gatherer reads a word for each lane, at its offset from this register. It leaves them in the next.
const OBJECT: Register = R9;
const WORDS: [Register; 4] = [YMM8, YMM9, YMM10, YMM11];
const LOW_WORDS: [Register; 4] = [YMM12, YMM13, YMM14, YMM15];
/// Any bit in it means that something is wrong.
const WRONG: Register = YMM5;
/// For `vpermq`. Shuffles keep to each half of a vector, and this swaps the two middle quarters.
const ACROSS_HALVES: i32 = 0b11_01_10_00;

pub(super) fn can_gather(access: &WarpAccess, attendance: Attendance) -> bool {
    let has_whole_address = access.base.is_wide != (access.space == StateSpace::Shared);
    let is_a_sum = access.terms_of_sum().is_some()
        && attendance == Attendance::WholeWarp
        && access.offset.unsigned_abs() < SMALL;
    has_whole_address && (is_a_sum || is_ordinary(access) && !access.writes())
}

/// One subroutine serves all loads. Many processors' own gather instruction is slower than this.
pub(super) fn write_gatherer(out: &mut Assembler) -> Label {
    let label = out.label_here();
    let word = MemoryOperand::with_base_index(OBJECT, RAX);
    for lane in 0..LANES {
        let words = WORDS[lane / 8];
        emit!(out, Mov_r32_rm32, EAX, offset_in_object(lane));
        if lane % 8 == 0 {
            emit!(out, VEX_Vpbroadcastd_ymm_xmmm32, words, word);
        } else {
            emit!(out, VEX_Vpbroadcastd_ymm_xmmm32, YMM0, word);
            emit!(
                out,
                VEX_Vpblendd_ymm_ymm_ymmm256_imm8,
                words,
                words,
                YMM0,
                1 << (lane % 8)
            );
        }
    }
    emit!(out, Retnq);
    label
}

impl Compiler<'_> {
    pub(super) fn gather(&mut self, operation: &WarpOperation, access: &WarpAccess) {
        let site = self.sites.len();
        self.sites.push(AccessSite {
            lowest: 0,
            span: access.size(),
        });
        for slot in operation.needed_slots() {
            self.fill(slot);
        }
        let mut afterwards = self.known.clone();
        afterwards.advance(operation);
        let resume = self.out.new_label();
        let reason = ExitReason::Help {
            resume,
            site: Some(site),
        };
        let unusual = self.exit_at(self.pc, reason, afterwards.computed);

        self.find_offsets(access, site, unusual);
        self.check_states(access, site, unusual);
        emit!(
            self.out,
            Mov_r64_rm64,
            OBJECT,
            in_context(context::first_word_of(site) + context::BYTES)
        );
        if let Some(terms) = access.terms_of_sum() {
            self.add_up(terms);
        } else {
            let keeps_idle_lanes = self.known.must_keep_idle_lanes(operation);
            for &slot in &access.values {
                self.gather_row(slot, keeps_idle_lanes);
            }
        }
        self.out.place(resume);
        self.held = Held::default();
    }

    fn add_up(&mut self, terms: Slot) {
        let is_uniform = self.known.is_uniform(terms);
        let out = &mut self.out;
        for lane in 0..LANES {
            if lane == 0 || !is_uniform {
                emit!(out, Mov_r32_rm32, R10D, in_row(terms, lane));
            }
            emit!(out, Mov_r32_rm32, EAX, offset_in_object(lane));
            emit!(
                out,
                Add_rm32_r32,
                MemoryOperand::with_base_index(OBJECT, RAX),
                R10D
            );
        }
        emit!(out, Mov_rm64_imm32, in_context(context::HAS_WRITTEN), 1);
    }

    /// Makes a register 0 in the idle lanes.
    fn clear_idle(&mut self, register: Register, lane: usize) {
        if self.known.attendance == Attendance::AnyLanes {
            emit!(
                self.out,
                VEX_Vmovdqu_ymm_ymmm256,
                YMM3,
                idle_lanes(false, lane)
            );
            emit!(
                self.out,
                VEX_Vpandn_ymm_ymm_ymmm256,
                register,
                YMM3,
                register
            );
        }
    }

    /// Puts each lane's offset on the workbench, and checks it. An idle lane gets 0.
    fn find_offsets(&mut self, access: &WarpAccess, site: usize, unusual: Label) {
        const START: Register = YMM2;
        const GREATEST: Register = YMM6;
        const ALL_BITS: Register = YMM7;
        const EVEN_WORDS: i32 = 0b10_00_10_00;
        const ODD_WORDS: i32 = 0b11_01_11_01;
        let word = |field| in_context(context::first_word_of(site) + field);
        let base = access.base;
        let out = &mut self.out;
        emit!(out, Mov_r64_rm64, RAX, word(context::START));
        emit!(out, Sub_rm64_imm32, RAX, access.offset as i32);
        emit!(out, VEX_Vmovq_xmm_rm64, XMM2, RAX);
        emit!(out, broadcast_code(base), START, XMM2);
        for register in [WRONG, GREATEST, ALL_BITS] {
            emit!(out, VEX_Vpxor_ymm_ymm_ymmm256, register, register, register);
        }
        for lane in (0..LANES).step_by(8) {
            let out = &mut self.out;
            emit!(out, VEX_Vmovdqu_ymm_ymmm256, YMM0, in_row(base, lane));
            if base.is_wide {
                emit!(out, VEX_Vmovdqu_ymm_ymmm256, YMM3, in_row(base, lane + 4));
                emit!(out, VEX_Vpsubq_ymm_ymm_ymmm256, YMM0, YMM0, START);
                emit!(out, VEX_Vpsubq_ymm_ymm_ymmm256, YMM3, YMM3, START);
                // The high halves must be 0, and the low ones are the offsets.
                for (halves, words) in [(YMM1, ODD_WORDS), (YMM0, EVEN_WORDS)] {
                    emit!(
                        out,
                        VEX_Vshufps_ymm_ymm_ymmm256_imm8,
                        halves,
                        YMM0,
                        YMM3,
                        words
                    );
                    emit!(
                        out,
                        VEX_Vpermq_ymm_ymmm256_imm8,
                        halves,
                        halves,
                        ACROSS_HALVES
                    );
                }
                self.clear_idle(YMM1, lane);
                emit!(self.out, VEX_Vpor_ymm_ymm_ymmm256, WRONG, WRONG, YMM1);
            } else {
                emit!(out, VEX_Vpsubd_ymm_ymm_ymmm256, YMM0, YMM0, START);
            }
            self.clear_idle(YMM0, lane);
            let out = &mut self.out;
            emit!(out, VEX_Vmovdqu_ymmm256_ymm, offset_in_object(lane), YMM0);
            emit!(out, VEX_Vpmaxud_ymm_ymm_ymmm256, GREATEST, GREATEST, YMM0);
            emit!(out, VEX_Vpor_ymm_ymm_ymmm256, ALL_BITS, ALL_BITS, YMM0);
        }
        let out = &mut self.out;
        load_words(out, YMM0, [access.size() as u32 - 1; 8]);
        emit!(out, VEX_Vpand_ymm_ymm_ymmm256, YMM0, YMM0, ALL_BITS);
        emit!(out, VEX_Vpor_ymm_ymm_ymmm256, WRONG, WRONG, YMM0);
        // An offset is too large if it is the greater of itself and the room.
        emit!(out, VEX_Vpbroadcastd_ymm_xmmm32, YMM0, word(context::ROOM));
        emit!(out, VEX_Vpmaxud_ymm_ymm_ymmm256, YMM0, YMM0, GREATEST);
        emit!(out, VEX_Vpcmpeqd_ymm_ymm_ymmm256, YMM0, YMM0, GREATEST);
        emit!(out, VEX_Vpor_ymm_ymm_ymmm256, WRONG, WRONG, YMM0);
        emit!(out, VEX_Vptest_ymm_ymmm256, WRONG, WRONG);
        out.jump(Jne_rel32_64, unusual);
    }

    fn check_states(&mut self, access: &WarpAccess, site: usize, unusual: Label) {
        const SET: Register = YMM2;
        let word = |field| in_context(context::first_word_of(site) + field);
        let done = self.out.new_label();
        emit!(self.out, Mov_r64_rm64, OBJECT, word(context::STATES));
        emit!(self.out, Test_rm64_r64, OBJECT, OBJECT);
        self.out.jump(Je_rel32_64, done);
        emit!(
            self.out,
            VEX_Vpbroadcastd_ymm_xmmm32,
            SET,
            word(context::SET)
        );
        for _ in 0..access.size() / 4 {
            self.gather_next_words();
            for (lane, states) in (0..).step_by(8).zip(WORDS) {
                emit!(self.out, VEX_Vpxor_ymm_ymm_ymmm256, states, states, SET);
                self.clear_idle(states, lane);
                emit!(self.out, VEX_Vpor_ymm_ymm_ymmm256, WRONG, WRONG, states);
            }
        }
        emit!(self.out, VEX_Vptest_ymm_ymmm256, WRONG, WRONG);
        self.out.jump(Jne_rel32_64, unusual);
        self.out.place(done);
    }

    fn gather_next_words(&mut self) {
        self.out.jump(Call_rel32_64, self.gatherer);
        emit!(self.out, Add_rm64_imm8, OBJECT, 4);
    }

    fn gather_row(&mut self, slot: Slot, keeps_idle_lanes: bool) {
        self.gather_next_words();
        if !slot.is_wide {
            for (lane, words) in (0..).step_by(8).zip(WORDS) {
                store_lanes(&mut self.out, words, slot, lane, keeps_idle_lanes);
            }
            return;
        }
        for (low, words) in LOW_WORDS.into_iter().zip(WORDS) {
            emit!(
                self.out,
                VEX_Vpermq_ymm_ymmm256_imm8,
                low,
                words,
                ACROSS_HALVES
            );
        }
        self.gather_next_words();
        let out = &mut self.out;
        for (lane, (low, high)) in (0..).step_by(8).zip(LOW_WORDS.into_iter().zip(WORDS)) {
            emit!(out, VEX_Vpermq_ymm_ymmm256_imm8, high, high, ACROSS_HALVES);
            emit!(out, VEX_Vpunpckldq_ymm_ymm_ymmm256, YMM0, low, high);
            store_lanes(out, YMM0, slot, lane, keeps_idle_lanes);
            emit!(out, VEX_Vpunpckhdq_ymm_ymm_ymmm256, YMM0, low, high);
            store_lanes(out, YMM0, slot, lane + 4, keeps_idle_lanes);
        }
    }
}
