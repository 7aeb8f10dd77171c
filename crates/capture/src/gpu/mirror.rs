//! Tells the previewer of each call that changes the GPU's memory, for as long as a budget lasts.

use cuwhy_cuda::effect::{AllocationForm, Content, GivenAs, Piece, Region, Rows};
use cuwhy_cuda::{Address, Bytes, Effect, Memory, Side};
use cuwhy_emulator::{Previewer, UnsetDownload};

use cuwhy_evidence::Gap;

use super::checker::Checker;
use super::previews::NoticedLaunch;
use crate::order::{MadeCall, StreamOrder};
use crate::os::ptrace;

/// A larger block stays unknown.
const LARGEST_BLOCK: Bytes = Bytes(1 << 30);
const MOST_ROWS: u64 = 1 << 14;
const REPEATED_THREADS: u64 = 4096;
/// Handing one to the other thread takes as long as so many steps of a preview.
const STEPS_OF_A_ROW: u64 = 3000;

/// What a mirror may still cost.
pub(super) struct MirrorBudget {
    calls: u64,
    bytes: u64,
    /// Small launches of a kernel with a shape that it has had before. A loop may be timed, and shows little that is new.
    repeats: u64,
    pub steps: u64,
    is_deep: bool,
}

impl MirrorBudget {
    /// Enough for a small program, in about 100 ms.
    const USUAL: Self = Self {
        calls: 64,
        repeats: 6,
        bytes: 8 << 20,
        steps: 6_000_000,
        is_deep: false,
    };
    /// About a minute.
    const DEEP: Self = Self {
        calls: u64::MAX,
        repeats: u64::MAX,
        bytes: u64::MAX,
        steps: 2_000_000_000,
        is_deep: true,
    };
}

impl Checker {
    pub(crate) fn start_mirror(&mut self, is_deep: bool) {
        self.previews.mirror = Some(if is_deep {
            MirrorBudget::DEEP
        } else {
            MirrorBudget::USUAL
        });
    }

    pub(crate) fn has_mirror(&self) -> bool {
        self.previews.mirror.is_some()
    }

    pub(crate) fn end_mirror(&mut self) {
        if let Some(budget) = self.previews.mirror.take()
            && self.previews.has_launched()
        {
            self.gaps.push(if budget.is_deep {
                Gap::PartlyMirrored
            } else {
                Gap::PreviewedRaces
            });
        }
    }

    /// After a launch that it could not follow. Only `--deep` goes on, with all memory unknown.
    pub(super) fn lose_mirrors_contents(&mut self) {
        match &self.previews.mirror {
            Some(budget) if budget.is_deep => self.gaps.push(Gap::PartlyMirrored),
            _ => self.end_mirror(),
        }
    }

    /// Ends the mirror, unless it has room for this launch.
    pub(crate) fn admit_to_mirror(&mut self, launch: &NoticedLaunch) {
        let is_a_repeat = self.previews.has_started(launch);
        let Some(budget) = &mut self.previews.mirror else {
            return;
        };
        if budget.is_deep || !is_a_repeat {
            return;
        }
        let threads = launch
            .shape
            .blocks()
            .saturating_mul(launch.shape.threads_per_block());
        if budget.repeats == 0 || threads > REPEATED_THREADS {
            return self.end_mirror();
        }
        budget.repeats -= 1;
    }

    pub(crate) fn pay_for_mirror(&mut self, calls: u64, bytes: Bytes, steps: u64) {
        let Some(budget) = &mut self.previews.mirror else {
            return;
        };
        budget.calls = budget.calls.saturating_sub(calls);
        budget.bytes = budget.bytes.saturating_sub(bytes.0);
        budget.steps = budget.steps.saturating_sub(steps);
        if budget.calls == 0 || budget.bytes == 0 || budget.steps == 0 {
            self.end_mirror();
        }
    }

    /// For any call but a previewed launch.
    pub(crate) fn mirror(&mut self, made: &MadeCall, order: &StreamOrder) -> Option<UnsetDownload> {
        let call = &made.call.invocation;
        if !self.has_mirror() || order.is_captured(made) {
            return None;
        }
        match call.effect {
            Effect::Allocate(allocation)
                if allocation.memory == Memory::Device
                    && !matches!(allocation.form, AllocationForm::Variable { .. }) =>
            {
                let block = allocation.block(&call.arguments, &made.ledger)?;
                self.pay_for_mirror(0, block.size, 0);
                if block.size > LARGEST_BLOCK {
                    return None;
                }
                let site = made.call.stack;
                self.on_mirror(move |mirror| mirror.allocate(block.start, block.size, site));
            }
            Effect::Free(deallocation) => {
                let start = call.get(deallocation.pointer);
                self.on_mirror(move |mirror| mirror.free(start));
            }
            Effect::Transfer(transfer) => {
                let mut download = None;
                for piece in transfer.pieces(&call.arguments, &made.ledger) {
                    match piece {
                        Ok(piece) => download = self.mirror_piece(made, order, piece).or(download),
                        Err(_) => self.end_mirror(),
                    }
                }
                return download;
            }
            Effect::Launch(_)
            | Effect::Unfollowed
            | Effect::Context(cuwhy_cuda::effect::ContextChange::End) => {
                self.on_mirror(Previewer::forget);
                if !matches!(call.effect, Effect::Context(_)) {
                    self.lose_mirrors_contents();
                }
            }
            _ => {}
        }
        None
    }

    fn mirror_piece(
        &mut self,
        made: &MadeCall,
        order: &StreamOrder,
        piece: Piece,
    ) -> Option<UnsetDownload> {
        let Region::Memory(to) = piece.destination else {
            return None;
        };
        let volume = piece.volume;
        let start = to.start();
        self.pay_for_mirror(
            0,
            Bytes::default(),
            volume.rows.saturating_mul(STEPS_OF_A_ROW),
        );
        if !self.on_mirror(move |mirror| mirror.holds(start))? {
            let Content::Region(Region::Memory(from)) = piece.source else {
                return None;
            };
            let is_to_cpu =
                to.side == Side::Host && !made.call.invocation.function.timing.is_deferred();
            let (run, source) =
                self.on_mirror(move |mirror| mirror.first_unset(from.start(), volume.width))??;
            return is_to_cpu.then_some(UnsetDownload {
                to: start,
                run,
                source,
            });
        }
        if volume.slices != 1 || volume.rows > MOST_ROWS {
            return self
                .on_mirror(move |mirror| mirror.write(start, to.length(volume), None))
                .and(None);
        }
        for row in 0..volume.rows {
            let at = |rows: Rows| rows.start() + rows.pitch.times(row);
            self.mirror_row(made, order, (at(to), volume.width), piece.source, at);
        }
        None
    }

    fn mirror_row(
        &mut self,
        made: &MadeCall,
        order: &StreamOrder,
        (to, width): (Address, Bytes),
        source: Content,
        at: impl Fn(Rows) -> Address,
    ) {
        let length = width.min(LARGEST_BLOCK).0 as usize;
        let bytes = match source {
            Content::Pattern { value, size } => {
                let pattern = &value.to_le_bytes()[..size.0.clamp(1, 8) as usize];
                Some(pattern.repeat(length / pattern.len()))
            }
            Content::Region(Region::Memory(rows)) if !matches!(rows.given, GivenAs::Symbol(_)) => {
                let from = at(rows);
                if self.on_mirror(move |mirror| mirror.holds(from)) == Some(true) {
                    self.on_mirror(move |mirror| mirror.copy(to, from, width));
                    return;
                }
                // Other work may yet change pinned or managed memory before a deferred copy reads it.
                let is_settled = !order.is_reachable_by_cpu(from.0)
                    || !made.call.invocation.function.timing.is_deferred();
                let mut bytes = vec![0; length];
                let is_read = is_settled
                    && rows.side != Side::Device
                    && ptrace::read_memory(made.thread, from.0, &mut bytes) == length;
                is_read.then_some(bytes)
            }
            Content::Region(_) => None,
        };
        self.on_mirror(move |mirror| mirror.write(to, width, bytes.as_deref()));
    }
}
