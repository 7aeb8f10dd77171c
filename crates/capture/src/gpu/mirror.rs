//! Tells the previewer of each call that changes the GPU's memory, for as long as a budget lasts.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use cuwhy_abi::kernels::MIRRORED_REPEATS;
use cuwhy_cuda::effect::{AllocationForm, Content, GivenAs, Piece, Region, Rows};
use cuwhy_cuda::{Address, Bytes, Effect, Memory, Side};
use cuwhy_emulator::{Previewer, UnsetDownload, UnsetRun};
use cuwhy_evidence::{Gap, UnsetSource};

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

/// What the supervisor knows of the mirror, and what that may still cost.
pub(super) struct Mirror {
    /// The end of each, by its start.
    blocks: BTreeMap<Address, Address>,
    calls: u64,
    bytes: u64,
    repeats: u64,
    is_deep: bool,
}

impl Mirror {
    /// Enough for a small program, in about 100 ms.
    const USUAL: Self = Self {
        blocks: BTreeMap::new(),
        calls: 64,
        repeats: MIRRORED_REPEATS,
        bytes: 8 << 20,
        is_deep: false,
    };
    const USUAL_STEPS: u64 = 6_000_000;
    /// About a minute.
    const DEEP: Self = Self {
        blocks: BTreeMap::new(),
        calls: u64::MAX,
        repeats: u64::MAX,
        bytes: u64::MAX,
        is_deep: true,
    };
    const DEEP_STEPS: u64 = 2_000_000_000;

    fn holds(&self, address: Address) -> bool {
        let before = self.blocks.range(..=address).next_back();
        before.is_some_and(|(_, &end)| address < end)
    }

    fn add(&mut self, start: Address, end: Address) {
        self.blocks
            .retain(|&other, &mut other_end| other_end <= start || end <= other);
        self.blocks.insert(start, end);
    }
}

impl Checker {
    pub(crate) fn start_mirror(&mut self, is_deep: bool) {
        let (mirror, steps) = if is_deep {
            (Mirror::DEEP, Mirror::DEEP_STEPS)
        } else {
            (Mirror::USUAL, Mirror::USUAL_STEPS)
        };
        self.previews.mirror = Some(mirror);
        self.previews
            .desk
            .mirror_steps
            .store(steps, Ordering::SeqCst);
    }

    pub(crate) fn has_mirror(&self) -> bool {
        self.previews.mirror.is_some()
    }

    pub(crate) fn has_deep_mirror(&self) -> bool {
        let mirror = self.previews.mirror.as_ref();
        mirror.is_some_and(|mirror| mirror.is_deep)
    }

    /// Its steps run out on the desk's thread.
    pub(crate) fn notice_mirrors_end(&mut self) {
        if !self.previews.desk.has_mirror() {
            self.end_mirror();
        }
    }

    fn is_mirrored(&self, address: Address) -> bool {
        let mirror = self.previews.mirror.as_ref();
        mirror.is_some_and(|mirror| mirror.holds(address))
    }

    /// It is not waited for.
    fn on_mirror(&mut self, work: impl FnOnce(&mut Previewer) + Send + 'static) {
        if self.has_mirror() {
            self.previews.desk.send(|desk| {
                if desk.has_mirror() {
                    work(&mut desk.previewer);
                }
            });
        }
    }

    fn first_unset(&mut self, from: Address, length: Bytes) -> Option<(UnsetRun, UnsetSource)> {
        if !self.is_mirrored(from) {
            return None;
        }
        let answer = self.previews.desk.send(move |desk| {
            let has_mirror = desk.has_mirror();
            has_mirror.then(|| desk.previewer.first_unset(from, length))?
        });
        self.previews.desk.await_mirror(&answer)?.ok()?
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
        if launch.follows_a_gap {
            return self.end_mirror();
        }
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

    pub(crate) fn pay_for_mirror(&mut self, calls: u64, bytes: Bytes) {
        let Some(budget) = &mut self.previews.mirror else {
            return;
        };
        budget.calls = budget.calls.saturating_sub(calls);
        budget.bytes = budget.bytes.saturating_sub(bytes.0);
        if budget.calls == 0 || budget.bytes == 0 {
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
                self.pay_for_mirror(0, block.size);
                if block.size > LARGEST_BLOCK {
                    return None;
                }
                let site = made.call.stack;
                let end = block.start + block.size;
                self.previews.mirror.as_mut()?.add(block.start, end);
                self.on_mirror(move |mirror| mirror.allocate(block.start, block.size, site));
            }
            Effect::Free(deallocation) => {
                let start = call.get(deallocation.pointer);
                self.previews.mirror.as_mut()?.blocks.remove(&start);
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
        let steps = volume.rows.saturating_mul(STEPS_OF_A_ROW);
        self.previews.desk.send(move |desk| desk.pay(steps));
        if !self.is_mirrored(start) {
            let Content::Region(Region::Memory(from)) = piece.source else {
                return None;
            };
            let is_to_cpu =
                to.side == Side::Host && !made.call.invocation.function.timing.is_deferred();
            if !is_to_cpu {
                return None;
            }
            let (run, source) = self.first_unset(from.start(), volume.width)?;
            return Some(UnsetDownload {
                to: start,
                run,
                source,
            });
        }
        if !self.has_deep_mirror() && steps >= Mirror::USUAL_STEPS {
            self.end_mirror();
            return None;
        }
        if volume.slices != 1 || volume.rows > MOST_ROWS {
            self.on_mirror(move |mirror| mirror.write(start, to.length(volume), None));
            return None;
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
                if self.is_mirrored(from) {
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
