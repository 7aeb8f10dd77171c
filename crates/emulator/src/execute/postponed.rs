//! Reductions and printed text that wait until all earlier blocks have had theirs.
//!
//! Each core keeps its own, in one batch for each range of blocks that it has claimed. So however many cores there
//! are, floats are added, and lines come out, in the order of the blocks.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::builtins::append_printed;
use super::running::RunningPath;
use crate::formula::Combiner;
use crate::lanes::{LANES, LaneMask, low_bits};
use crate::operation::WarpAccess;
use crate::regions::AddressRegion;
use crate::window::ObjectWindow;

/// A core that holds more bytes than this waits for its turn.
const MOST_HELD: usize = 32 << 20;

#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
pub(super) enum Reduction<'a> {
    Words(WordReduction<'a>),
    OneLane {
        window: ObjectWindow<'a>,
        address: u64,
        size: u64,
        combiner: Combiner,
        operands: [u64; 2],
    },
}

/// Each of the lanes puts its term into a word of one object.
pub(super) struct WordReduction<'a> {
    pub words: &'a [AtomicU32],
    pub lanes: LaneMask,
    pub combiner: Combiner,
    pub indices: [u32; LANES],
    pub terms: [u32; LANES],
}

impl WordReduction<'_> {
    #[inline(always)]
    pub(super) fn apply(&self) {
        // A sum is by far the commonest, and gets a loop of its own.
        if self.combiner == Combiner::Add && self.lanes == LaneMask::ALL {
            for (&index, &term) in self.indices.iter().zip(&self.terms) {
                let word = &self.words[index as usize];
                word.store(word.load(Relaxed).wrapping_add(term), Relaxed);
            }
            return;
        }
        for lane in self.lanes.iter() {
            let word = &self.words[self.indices[lane] as usize];
            let new = self
                .combiner
                .apply(word.load(Relaxed).into(), [self.terms[lane].into(); 2]);
            word.store(new as u32, Relaxed);
        }
    }
}

impl Reduction<'_> {
    fn apply(&self) {
        match *self {
            Self::Words(ref reduction) => reduction.apply(),
            Self::OneLane {
                window,
                address,
                size,
                combiner,
                operands,
            } => {
                let old = window.read(address, size) & low_bits(8 * size as u32);
                window.write(address, size, combiner.apply(old, operands));
            }
        }
    }
}

/// What the cores of a launch have in common.
#[derive(Default)]
pub(super) struct BlockOrder {
    /// The first block of the batch whose turn it is.
    turn: AtomicU64,
    printed: Mutex<Vec<u8>>,
}

impl BlockOrder {
    pub(super) fn starting_at(block: u64) -> Self {
        Self {
            turn: block.into(),
            ..Self::default()
        }
    }

    pub(super) fn take_printed(&self) -> Vec<u8> {
        self.printed
            .lock()
            .map(|mut printed| std::mem::take(&mut *printed))
            .unwrap_or_default()
    }
}

struct Batch {
    blocks: Range<u64>,
    reductions: usize,
    printed: Vec<u8>,
}

/// One core's.
pub(super) struct Postponed<'a> {
    order: &'a BlockOrder,
    /// Oldest first. The last of them are of blocks that are in no batch yet.
    reductions: VecDeque<Reduction<'a>>,
    batches: VecDeque<Batch>,
    /// These two count what the batches hold.
    reductions_in_batches: usize,
    printed_in_batches: usize,
}

impl<'a> Postponed<'a> {
    pub(super) fn new(order: &'a BlockOrder) -> Self {
        Self {
            order,
            reductions: VecDeque::new(),
            batches: VecDeque::new(),
            reductions_in_batches: 0,
            printed_in_batches: 0,
        }
    }

    /// With an empty range, the turn stays with its first block.
    pub(super) fn close_batch(&mut self, blocks: Range<u64>, printed: Vec<u8>) {
        let reductions = self.reductions.len() - self.reductions_in_batches;
        self.reductions_in_batches += reductions;
        self.printed_in_batches += printed.len();
        self.batches.push_back(Batch {
            blocks,
            reductions,
            printed,
        });
    }

    /// Does the batches whose turn has come.
    pub(super) fn catch_up(&mut self) {
        let order = self.order;
        while let Some(batch) = self
            .batches
            .pop_front_if(|batch| batch.blocks.start == order.turn.load(Acquire))
        {
            for reduction in self.reductions.range(..batch.reductions) {
                reduction.apply();
            }
            self.reductions.drain(..batch.reductions);
            if !batch.printed.is_empty()
                && let Ok(mut printed) = order.printed.lock()
            {
                append_printed(&mut printed, &batch.printed);
            }
            self.reductions_in_batches -= batch.reductions;
            self.printed_in_batches -= batch.printed.len();
            order.turn.store(batch.blocks.end, Release);
        }
    }

    /// The first block of the oldest batch that is not done.
    pub(super) fn first_waiting(&self) -> Option<u64> {
        Some(self.batches.front()?.blocks.start)
    }

    pub(super) fn is_full(&self) -> bool {
        self.reductions.len() * size_of::<Reduction>()
            + self.batches.len() * size_of::<Batch>()
            + self.printed_in_batches
            > MOST_HELD
    }
}

impl<'a> RunningPath<'_, 'a> {
    /// The object at an address, if the access is to be put off.
    #[inline(always)]
    pub(super) fn postponing_window(
        &mut self,
        access: &WarpAccess,
        address: u64,
    ) -> Option<ObjectWindow<'a>> {
        let waits = access.is_a_reduction
            && self.worker.postponed.is_some()
            && AddressRegion::of(address) == AddressRegion::Process;
        if !waits {
            return None;
        }
        self.worker.global_window(address, self.path.pc)
    }

    #[inline(always)]
    pub(super) fn postpone(&mut self, reduction: Reduction<'a>) {
        if let Some(postponed) = &mut self.worker.postponed {
            postponed.reductions.push_back(reduction);
        }
    }
}
