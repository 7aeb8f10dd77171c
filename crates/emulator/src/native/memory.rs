//! The code for a load or a store at stepped addresses: one check of bounds and alignment, one of
//! the bytes' states, and then plain moves.

use std::ops::Range;

use cuwhy_ptx::ir::StateSpace;
use iced_x86::Code::*;
use iced_x86::Register::{self, EAX, R9, R10, RAX, XMM2, YMM0, YMM1, YMM2};

use super::arithmetic::broadcast_code;
use super::assembler::{VECTOR_BYTES, at, emit, in_context, in_row, lane_bytes};
use super::compile::Compiler;
use super::{ExitReason, context};
use crate::lanes::{LANES, Slot};
use crate::operation::WarpAccess;

/// These point at the lowest byte that the warp touches, and at its state.
const BYTES: Register = R9;
const STATES: Register = R10;
/// It holds the states of bytes that are set.
const SET: Register = YMM2;
/// The next warps will want what lies this far ahead, and come too slowly for the processor to notice that.
const PREFETCH_DISTANCE: i64 = 2048;

/// The bytes that a warp's access touches.
#[derive(Clone, Copy)]
pub(crate) struct AccessSite {
    /// From the first lane's address to the lowest of them.
    pub lowest: i64,
    /// From there to their end.
    pub span: u64,
}

/// The bytes that lanes at these offsets touch, in order, with neighbours joined.
fn touched_ranges(mut offsets: [i64; LANES], size: i64) -> Vec<Range<i64>> {
    offsets.sort_unstable();
    let mut ranges: Vec<Range<i64>> = Vec::new();
    for offset in offsets {
        match ranges.last_mut() {
            Some(last) if offset <= last.end => last.end = offset + size,
            _ => ranges.push(offset..offset + size),
        }
    }
    ranges
}

/// Cuts ranges of whole words into pieces of 32, 16 and 4 bytes. Each is an offset and a size.
fn pieces_of(ranges: &[Range<i64>]) -> Vec<(i64, i64)> {
    let mut pieces = Vec::new();
    for range in ranges {
        let mut start = range.start;
        for size in [32, 16, 4] {
            while start + size <= range.end {
                pieces.push((start, size));
                start += size;
            }
        }
    }
    pieces
}

impl Compiler<'_> {
    /// For one that [`is_compiled`](super::shapes::Known::is_compiled).
    pub(super) fn access(&mut self, access: &WarpAccess) -> Option<()> {
        let addresses = self.known.get(access.base)?.clone();
        let (least, greatest) = addresses.range()?;
        let offsets = addresses.offsets.map(|offset| offset - least);
        let site = self.sites.len();
        self.sites.push(AccessSite {
            lowest: least,
            span: (greatest - least) as u64 + access.size(),
        });
        if access.may_fetch_pointer {
            // A report may ask where the pointer was read from.
            self.fill(access.base);
        }
        self.check_bounds(access, site, least);
        self.see_to_states(access, site, &touched_ranges(offsets, access.size() as i64));

        let gives_uniform = addresses.is_uniform() && !access.may_fetch_pointer;
        for (index, &slot) in (0..).zip(&access.values) {
            let offsets = offsets.map(|offset| offset + index * access.element_size as i64);
            if access.writes() {
                self.fill(slot);
                self.move_row(slot, &offsets, true);
            } else if gives_uniform {
                self.held.forget(slot);
                self.move_lane(slot, 0, offsets[0], false);
            } else {
                self.move_row(slot, &offsets, false);
            }
        }
        if access.writes() {
            emit!(
                self.out,
                Mov_rm64_imm32,
                in_context(context::HAS_WRITTEN),
                1
            );
        }
        let is_dense = self.sites[site].span == LANES as u64 * access.size();
        if is_dense && access.space != StateSpace::Shared {
            for line in (0..self.sites[site].span as i64).step_by(64) {
                emit!(self.out, Prefetcht0_m8, at(BYTES, PREFETCH_DISTANCE + line));
            }
        }
        Some(())
    }

    /// Leaves the lowest byte's offset in its object in `rax`, and sets [`BYTES`].
    fn check_bounds(&mut self, access: &WarpAccess, site: usize, least: i64) {
        let word = |field| in_context(context::first_word_of(site) + field);
        let (retry, here) = (self.out.new_label(), self.out.label_here());
        self.held.first_lane = None;
        self.returns.push((retry, self.held, here));
        let elsewhere = self.exit(ExitReason::Locate { site, retry });
        let out = &mut self.out;
        let to_lowest = (access.offset + least) as i32;
        if access.space == StateSpace::Shared {
            emit!(out, Mov_r32_rm32, EAX, in_row(access.base, 0));
            emit!(out, Add_rm32_imm32, EAX, to_lowest);
        } else {
            emit!(out, Mov_r64_rm64, RAX, in_row(access.base, 0));
            emit!(out, Add_rm64_imm32, RAX, to_lowest);
        }
        emit!(out, Test_rm32_imm32, EAX, access.size() as u32 - 1);
        out.jump(Jne_rel32_64, elsewhere);
        emit!(out, Sub_r64_rm64, RAX, word(context::START));
        emit!(out, Cmp_r64_rm64, RAX, word(context::ROOM));
        out.jump(Jae_rel32_64, elsewhere);
        emit!(out, Mov_r64_rm64, BYTES, word(context::BYTES));
        emit!(out, Add_r64_rm64, BYTES, RAX);
    }

    /// A load leaves unless all its bytes are set. A store sets them, but writes only if it must,
    /// since a page of states that is never written takes no memory.
    fn see_to_states(&mut self, access: &WarpAccess, site: usize, ranges: &[Range<i64>]) {
        let word = |field| in_context(context::first_word_of(site) + field);
        let pieces = pieces_of(ranges);
        let done = self.out.new_label();
        let out = &mut self.out;
        emit!(out, Mov_r64_rm64, STATES, word(context::STATES));
        emit!(out, Test_rm64_r64, STATES, STATES);
        out.jump(Je_rel32_64, done);
        emit!(out, Add_r64_rm64, STATES, RAX);
        emit!(out, VEX_Vpbroadcastd_ymm_xmmm32, SET, word(context::SET));
        // The first register gathers the differences.
        for (index, &(offset, size)) in pieces.iter().enumerate() {
            let load = match size {
                32 => VEX_Vmovdqu_ymm_ymmm256,
                16 => VEX_Vbroadcasti128_ymm_m128,
                _ => VEX_Vpbroadcastd_ymm_xmmm32,
            };
            let difference = if index == 0 { YMM0 } else { YMM1 };
            emit!(out, load, difference, at(STATES, offset));
            emit!(out, VEX_Vpxor_ymm_ymm_ymmm256, difference, difference, SET);
            if index > 0 {
                emit!(out, VEX_Vpor_ymm_ymm_ymmm256, YMM0, YMM0, YMM1);
            }
        }
        emit!(out, VEX_Vptest_ymm_ymmm256, YMM0, YMM0);
        if access.writes() {
            out.jump(Je_rel32_64, done);
            for (offset, size) in pieces {
                match size {
                    32 => emit!(out, VEX_Vmovdqu_ymmm256_ymm, at(STATES, offset), SET),
                    16 => emit!(out, VEX_Vmovdqu_xmmm128_xmm, at(STATES, offset), XMM2),
                    _ => emit!(out, VEX_Vmovd_rm32_xmm, at(STATES, offset), XMM2),
                }
            }
        } else {
            let unset = self.exit(ExitReason::Leave);
            self.out.jump(Jne_rel32_64, unset);
        }
        self.out.place(done);
    }

    /// Stores go in the order of the lanes, as the interpreter's do.
    fn move_row(&mut self, slot: Slot, offsets: &[i64; LANES], is_store: bool) {
        let size = lane_bytes(slot);
        let per_vector = VECTOR_BYTES / size;
        let steps_by = |group: &[i64], step| group.windows(2).all(|pair| pair[1] - pair[0] == step);
        let is_one_move =
            |group: &[i64]| steps_by(group, size as i64) || steps_by(group, 0) && !is_store;
        let bank = if is_store {
            self.held.bank_of(slot)
        } else {
            self.held.forget(slot);
            let is_all_vectors = offsets.chunks(per_vector).all(is_one_move);
            is_all_vectors.then(|| self.held.claim(slot)).flatten()
        };
        for (lane, group) in (0..).step_by(per_vector).zip(offsets.chunks(per_vector)) {
            if !is_one_move(group) {
                for (index, &offset) in group.iter().enumerate() {
                    self.move_lane(slot, lane + index, offset, is_store);
                }
                continue;
            }
            let (mut from, mut to) = (at(BYTES, group[0]), in_row(slot, lane));
            if is_store {
                (from, to) = (to, from);
            }
            let values = bank.map_or(YMM0, |bank| bank.register(lane));
            if steps_by(group, 0) {
                emit!(self.out, broadcast_code(slot), values, from);
            } else if !is_store || bank.is_none() {
                emit!(self.out, VEX_Vmovdqu_ymm_ymmm256, values, from);
            }
            emit!(self.out, VEX_Vmovdqu_ymmm256_ymm, to, values);
        }
    }

    fn move_lane(&mut self, slot: Slot, lane: usize, offset: i64, is_store: bool) {
        let (mut from, mut to) = (at(BYTES, offset), in_row(slot, lane));
        if is_store {
            (from, to) = (to, from);
        }
        if slot.is_wide {
            emit!(self.out, Mov_r64_rm64, RAX, from);
            emit!(self.out, Mov_rm64_r64, to, RAX);
        } else {
            emit!(self.out, Mov_r32_rm32, EAX, from);
            emit!(self.out, Mov_rm32_r32, to, EAX);
        }
    }
}
