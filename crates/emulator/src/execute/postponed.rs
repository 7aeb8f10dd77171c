//! Reductions and printed text that wait until all earlier blocks have had theirs.
//!
//! A core hands in a batch for each range of blocks that it has claimed, and does all whose turn has come. So however many cores there
//! are, floats are added, and lines come out, in the order of the blocks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::builtins::append_printed;
use super::running::RunningPath;
use crate::formula::Combiner;
use crate::lanes::{LANES, LaneMask, low_bits};
use crate::operation::WarpAccess;
use crate::order_traces::OrderTraces;
use crate::regions::AddressRegion;
use crate::window::ObjectWindow;

/// In bytes. When more wait, so do the cores that are ahead.
const MOST_HELD: usize = 64 << 20;
/// A long block hands in its reductions so many at a time.
const LONGEST_BATCH: usize = 4096;
/// A core has sums of its own for so many bytes at an object's start. More would take too long to add up.
pub(super) const OWN_SUMS_BYTES: u64 = 64 << 10;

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

/// What one core is to add to each word of an object, once all cores have ended.
struct OwnSums<'a> {
    target: ObjectWindow<'a>,
    sums: Box<[AtomicU32]>,
}

struct Batch<'a> {
    /// The turn then goes to this block.
    next: u64,
    reductions: Vec<Reduction<'a>>,
    printed: Vec<u8>,
}

impl Batch<'_> {
    fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.reductions[..]) + self.printed.len()
    }
}

#[derive(Default)]
struct Batches<'a> {
    /// The first block of the batch whose turn it is.
    turn: u64,
    /// By their first blocks, and then in the order in which they came.
    waiting: BTreeMap<(u64, u64), Batch<'a>>,
    handed_in: u64,
    held_bytes: usize,
    is_being_done: bool,
    sums: Vec<OwnSums<'a>>,
    printed: Vec<u8>,
}

/// What the cores of a launch have in common.
#[derive(Default)]
pub(super) struct BlockOrder<'a>(Mutex<Batches<'a>>);

impl<'a> BlockOrder<'a> {
    fn lock(&self) -> MutexGuard<'_, Batches<'a>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn start_at(&self, block: u64) {
        self.lock().turn = block;
    }

    /// For when all cores have ended. Gives what was printed.
    pub(super) fn finish(&self) -> Vec<u8> {
        let batches = std::mem::take(&mut *self.lock());
        for OwnSums { target, sums } in batches.sums {
            for (word, sum) in target
                .words_from(target.start)
                .unwrap_or_default()
                .iter()
                .zip(sums)
            {
                let sum = sum.into_inner();
                if sum != 0 {
                    word.fetch_add(sum, Relaxed);
                }
            }
        }
        batches.printed
    }

    /// Returns whether too much is waiting.
    fn hand_in(&self, first_block: u64, batch: Batch<'a>) -> bool {
        let mut batches = self.lock();
        batches.handed_in += 1;
        batches.held_bytes += batch.bytes();
        let key = (first_block, batches.handed_in);
        batches.waiting.insert(key, batch);
        while !batches.is_being_done
            && batches
                .waiting
                .first_key_value()
                .is_some_and(|(&(first, _), _)| first == batches.turn)
            && let Some((_, batch)) = batches.waiting.pop_first()
        {
            // Other cores can hand theirs in meanwhile.
            batches.is_being_done = true;
            drop(batches);
            for reduction in &batch.reductions {
                reduction.apply();
            }
            batches = self.lock();
            batches.is_being_done = false;
            batches.turn = batch.next;
            batches.held_bytes -= batch.bytes();
            append_printed(&mut batches.printed, &batch.printed);
        }
        batches.held_bytes > MOST_HELD
    }
}

/// One core's.
pub(super) struct Postponed<'a> {
    order: &'a BlockOrder<'a>,
    reductions: Vec<Reduction<'a>>,
    sums: Vec<OwnSums<'a>>,
    may_be_ahead: bool,
}

impl<'a> Postponed<'a> {
    pub(super) fn new(order: &'a BlockOrder<'a>) -> Self {
        Self {
            order,
            reductions: Vec::new(),
            sums: Vec::new(),
            may_be_ahead: false,
        }
    }

    pub(super) fn hand_in_sums(self) {
        self.order.lock().sums.extend(self.sums);
    }

    pub(super) fn is_long(&self) -> bool {
        self.reductions.len() >= LONGEST_BATCH
    }

    /// With an empty range, the turn stays with its first block.
    pub(super) fn hand_in(&mut self, blocks: Range<u64>, printed: Vec<u8>) {
        let next_ones = Vec::with_capacity(self.reductions.len());
        let reductions = std::mem::replace(&mut self.reductions, next_ones);
        self.may_be_ahead = self.order.hand_in(
            blocks.start,
            Batch {
                next: blocks.end,
                reductions,
                printed,
            },
        );
    }

    /// The core whose turn it is waits only for its own batches.
    pub(super) fn must_wait(&mut self, first_block: u64) -> bool {
        if self.may_be_ahead {
            let batches = self.order.lock();
            self.may_be_ahead = batches.held_bytes > MOST_HELD
                && (batches.turn != first_block || batches.is_being_done);
        }
        self.may_be_ahead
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

    /// Zeroed words for the start of an object, which last until this core has ended. Compiled code adds to them in its place.
    pub(super) fn own_sums_for(&mut self, target: ObjectWindow<'a>) -> Option<&[AtomicU32]> {
        let only_sums = matches!(
            self.worker.launch.kernel.traces,
            OrderTraces::CanWait {
                only_sums: true,
                ..
            }
        );
        if !only_sums {
            return None;
        }
        let own = &mut self.worker.postponed.as_mut()?.sums;
        if !own.iter().any(|sums| sums.target.start == target.start) {
            let sums = (0..target.size.min(OWN_SUMS_BYTES).div_ceil(4))
                .map(|_| AtomicU32::new(0))
                .collect();
            own.push(OwnSums { target, sums });
        }
        Some(
            &own.iter()
                .find(|sums| sums.target.start == target.start)?
                .sums,
        )
    }

    #[inline(always)]
    pub(super) fn postpone(&mut self, reduction: Reduction<'a>) {
        if let Some(postponed) = &mut self.worker.postponed {
            postponed.reductions.push(reduction);
        }
    }
}
