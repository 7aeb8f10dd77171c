//! The blocks that one core is running.
//!
//! That is one block at a time, unless it seems to wait for another that has not started.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cuwhy_evidence::Problem;

use super::block::{PausedBlock, ThreadBlock};
use super::cluster::Membership;
use super::launch::LaunchStop;
use super::postponed::{BlockOrder, Postponed};
use super::worker::{Activity, Worker, WorkerOutput};
use crate::hardware::{BLOCKS_PER_MULTIPROCESSOR, MULTIPROCESSORS, THREADS_PER_MULTIPROCESSOR};

/// In rounds of turns.
const PATIENCE: u32 = 16;
/// For a core that waits for an earlier block.
const NAP: Duration = Duration::from_micros(200);

/// The blocks that have not started, which all cores take from in order.
pub(super) struct BlockQueue {
    next: AtomicU64,
    /// Blocks from this one on are not needed: the grid ends there, or a block has stopped.
    end: AtomicU64,
    is_cancelled: AtomicBool,
    /// It lags a little, since a core tells of short blocks only when it claims more.
    finished: AtomicU64,
}

impl BlockQueue {
    pub(super) fn new(blocks: u64) -> Self {
        Self {
            next: AtomicU64::new(0),
            end: AtomicU64::new(blocks),
            is_cancelled: AtomicBool::new(false),
            finished: AtomicU64::new(0),
        }
    }

    pub(super) fn finished(&self) -> u64 {
        self.finished.load(Relaxed)
    }

    pub(super) fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }

    fn is_needed(&self, block: u64) -> bool {
        block < self.end.load(Relaxed)
    }

    /// Several neighbouring blocks at once, so that cores seldom touch the same cache lines.
    fn claim(&self) -> Range<u64> {
        let count = (self.end.load(Relaxed) / 256).clamp(1, 32);
        let first = self.next.fetch_add(count, Relaxed);
        first..first + count
    }
}

pub(super) struct StoppedBlock {
    pub number: u64,
    pub stop: LaunchStop,
}

/// What came of one core's blocks.
pub(super) struct CoreOutcome {
    pub stopped: Option<StoppedBlock>,
    pub output: WorkerOutput,
}

/// A launch whose blocks seem to wait for the CPU or for another kernel.
pub(crate) struct PausedLaunch {
    blocks: Vec<PausedBlock>,
    /// The number of the first that has not started.
    next: u64,
    finished: u64,
}

/// For how many rounds no block has started or ended, while the resident ones have looked at memory.
#[derive(Default)]
pub(super) struct Standstill {
    /// They have written nothing.
    pub watching: u32,
    /// What they saw may have decided what they did.
    pub heeding: u32,
}

pub(super) struct ResidentBlocks<'a> {
    pub worker: Worker<'a>,
    queue: &'a BlockQueue,
    /// The blocks that this core has claimed and not started.
    claimed: Range<u64>,
    /// The first of those that it claimed last.
    first_claimed: u64,
    blocks: Vec<ThreadBlock<'a>>,
    /// The index of the one whose turn is next.
    next_turn: usize,
    /// Finished ones, kept for their memory.
    spare: Vec<ThreadBlock<'a>>,
    /// In how many rounds they have heeded memory, since a block last ended or their number grew.
    heedful_rounds: u32,
    pub standstill: Standstill,
    /// Finished blocks that the queue does not know of yet.
    untold: u64,
    stopped: Option<StoppedBlock>,
}

/// What happened in one turn.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TurnEnd {
    BlockFinished,
    BlockPaused,
    NothingLeft,
}

impl<'a> ResidentBlocks<'a> {
    pub(super) fn new(worker: Worker<'a>, queue: &'a BlockQueue) -> Self {
        Self {
            worker,
            queue,
            claimed: 0..0,
            first_claimed: 0,
            blocks: Vec::new(),
            next_turn: 0,
            spare: Vec::new(),
            heedful_rounds: 0,
            standstill: Standstill::default(),
            untold: 0,
            stopped: None,
        }
    }

    /// This must be the launch's only core.
    pub(super) fn pause(&mut self) {
        for block in &mut self.blocks {
            block.start_warps(&self.worker);
        }
        let unfinished = self.blocks.drain(..).filter(|block| !block.is_finished());
        let paused = PausedLaunch {
            blocks: unfinished.map(ThreadBlock::paused).collect(),
            next: self.claimed.start,
            finished: self.queue.finished() + self.untold,
        };
        self.stopped = Some(StoppedBlock {
            number: u64::MAX,
            stop: LaunchStop::Paused(paused.into()),
        });
    }

    pub(super) fn is_paused(&self) -> bool {
        matches!(
            self.stopped,
            Some(StoppedBlock {
                stop: LaunchStop::Paused(_),
                ..
            })
        )
    }

    pub(super) fn resume(&mut self, paused: PausedLaunch) {
        self.queue.next.store(paused.next, Relaxed);
        self.claimed = paused.next..paused.next;
        self.untold = paused.finished;
        for block in paused.blocks {
            self.blocks.push(ThreadBlock::resumed(block, &self.worker));
        }
    }

    pub(super) fn first_claimed(&self) -> u64 {
        self.first_claimed
    }

    pub(super) fn postponing(mut self, order: Option<&'a BlockOrder<'a>>) -> Self {
        self.worker.postponed = order.map(Postponed::new);
        self.worker.forget_sites();
        self
    }

    /// Gives the next block a turn, unless this core has to wait for another.
    pub(super) fn take_turn(&mut self) -> TurnEnd {
        let Some(postponed) = &mut self.worker.postponed else {
            return self.run_next_block();
        };
        let is_wanted = self.queue.is_needed(self.first_claimed) && !self.queue.is_cancelled();
        if is_wanted && postponed.must_wait(self.first_claimed) {
            std::thread::sleep(NAP);
            return TurnEnd::BlockPaused;
        }
        let is_long = postponed.is_long();
        let end = self.run_next_block();
        // What a block has printed before it stopped the launch is still wanted.
        if is_long || end == TurnEnd::NothingLeft {
            self.hand_in(self.first_claimed);
        }
        end
    }

    fn hand_in(&mut self, end: u64) {
        if let Some(postponed) = &mut self.worker.postponed {
            postponed.hand_in(
                self.first_claimed..end,
                std::mem::take(&mut self.worker.output.stdout),
            );
        }
    }

    #[inline(always)]
    fn run_next_block(&mut self) -> TurnEnd {
        if self.next_turn == self.blocks.len() {
            self.start_round();
        }
        let Some(block) = self.blocks.get_mut(self.next_turn) else {
            return TurnEnd::NothingLeft;
        };
        self.next_turn += 1;
        let result = if self.queue.is_cancelled() {
            block.start_warps(&self.worker);
            Err(block.stop_with(
                &self.worker,
                Problem::Interrupted {
                    whole_seconds: None,
                },
            ))
        } else {
            block.take_turn(&mut self.worker)
        };
        match result {
            Ok(()) if block.is_finished() => {
                self.heedful_rounds = 0;
                self.standstill = Standstill::default();
                self.untold += 1;
                TurnEnd::BlockFinished
            }
            Ok(()) => {
                self.tell_of_finished();
                TurnEnd::BlockPaused
            }
            Err(stop) => {
                let number = block.number();
                self.queue.end.fetch_min(number, Relaxed);
                self.stopped = Some(StoppedBlock { number, stop });
                TurnEnd::NothingLeft
            }
        }
    }

    /// Puts away the blocks that have finished, and starts others.
    fn start_round(&mut self) {
        self.next_turn = 0;
        let uses_clusters = self.worker.launch.kernel.uses_clusters;
        // By far the commonest case, in which nothing need be moved.
        if !uses_clusters
            && matches!(&self.blocks[..], [only] if only.is_finished())
            && let Some(number) = self.next_block()
        {
            self.worker.lately = Activity::default();
            return self.blocks[0].start(&self.worker, number, None);
        }
        let finished = self.blocks.extract_if(.., |block| block.is_finished());
        self.spare.extend(finished);
        let wanted = self.blocks_wanted();
        if uses_clusters {
            self.release_clusters();
            for _ in 0..wanted.div_ceil(self.worker.launch.blocks_per_cluster() as usize) {
                for membership in Membership::of_new_cluster(&self.worker) {
                    self.start_block(Some(membership));
                }
            }
        } else {
            for _ in 0..wanted {
                self.start_block(None);
            }
        }
        self.blocks
            .retain(|block| self.queue.is_needed(block.number()));
    }

    fn start_block(&mut self, cluster: Option<Membership>) {
        let Some(number) = self.next_block() else {
            return;
        };
        let spare = self.spare.pop();
        let mut block = spare.unwrap_or_else(|| ThreadBlock::new(&self.worker));
        block.start(&self.worker, number, cluster);
        self.blocks.push(block);
        self.standstill = Standstill::default();
    }

    /// Lets each cluster go on whose blocks have all come to its barrier.
    fn release_clusters(&mut self) {
        let size = self.worker.launch.blocks_per_cluster();
        for cluster in self
            .blocks
            .chunk_by_mut(|one, next| one.number() / size == next.number() / size)
        {
            if cluster.iter().all(ThreadBlock::waits_for_its_cluster) {
                cluster
                    .iter_mut()
                    .for_each(ThreadBlock::pass_cluster_barrier);
            }
        }
    }

    /// Blocks that only watch memory may be waiting for one that has not started, as in a grid-wide
    /// barrier. So may those that watch it for long, whatever else they do. Then their number
    /// doubles, up to what a GPU would hold.
    fn blocks_wanted(&mut self) -> usize {
        let lately = std::mem::take(&mut self.worker.lately);
        let resident = self.blocks.len();
        if resident == 0 {
            return 1;
        }
        self.heedful_rounds += u32::from(lately.has_heeded);
        let only_watches = lately.has_polled && !lately.has_written;
        let Standstill { watching, heeding } = &mut self.standstill;
        *watching = if only_watches {
            watching.saturating_add(1)
        } else {
            0
        };
        *heeding = heeding.saturating_add(lately.has_heeded.into());
        if self.heedful_rounds >= PATIENCE {
            self.heedful_rounds = 0;
        } else if !only_watches {
            return 0;
        }
        let threads = u64::from(self.worker.launch.threads_per_block()).next_multiple_of(32);
        let fitting = (THREADS_PER_MULTIPROCESSOR / threads).min(BLOCKS_PER_MULTIPROCESSOR);
        let most = (MULTIPROCESSORS * fitting) as usize;
        resident.min(most.saturating_sub(resident))
    }

    fn tell_of_finished(&mut self) {
        if self.untold > 0 {
            self.queue
                .finished
                .fetch_add(std::mem::take(&mut self.untold), Relaxed);
        }
    }

    fn next_block(&mut self) -> Option<u64> {
        if self.claimed.is_empty() {
            self.tell_of_finished();
            if self.claimed.end > self.first_claimed {
                self.hand_in(self.claimed.end);
            }
            self.claimed = self.queue.claim();
            self.first_claimed = self.claimed.start;
        }
        let number = self.claimed.next()?;
        self.queue.is_needed(number).then_some(number)
    }

    pub(super) fn into_outcome(self) -> CoreOutcome {
        if let Some(postponed) = self.worker.postponed {
            postponed.hand_in_sums();
        }
        CoreOutcome {
            stopped: self.stopped,
            output: self.worker.output,
        }
    }
}
