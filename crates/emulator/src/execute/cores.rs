//! Shares a launch among the processor's cores.
//!
//! Only blocks that can't learn anything from each other are shared. What they print or reduce is `postponed`. Blocks
//! that use an atomic operation's result or volatile global memory, or allocate, run in order on one core. Either way,
//! every run has the same outcome.

use std::collections::HashSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rayon::ThreadPool;
use zerocopy::IntoBytes;

use super::launch::{EmulatedLaunch, LaunchOutcome};
use super::postponed::BlockOrder;
use super::resident::{BlockQueue, CoreOutcome, PausedLaunch, ResidentBlocks, Standstill, TurnEnd};
use super::shared::SharedLayout;
use super::worker::Worker;
use crate::order_traces::OrderTraces;
use crate::os::helper_pool;
use crate::regions::PARAMETERS;
use crate::watch::RaceWatch;
use crate::window::ObjectWindow;

/// Waking other threads is not worth it for less work than this.
const HELP_AFTER: Duration = Duration::from_micros(300);
/// How often the host is asked whether to keep going.
const TICK: Duration = Duration::from_millis(50);
/// Reading the clock takes as long as a warp's few instructions, so short blocks share one look.
const BLOCKS_PER_LOOK: u64 = 8;

/// For how many rounds a launch must stand still before it is paused.
const STILL_ROUNDS: u32 = 4;

/// How long a launch that stands still runs before it is paused.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// Its blocks only watch memory.
    watching: Duration,
    /// They write too, so they may be at work.
    heeding: Duration,
}

impl Patience {
    /// It is long, since what runs after a pause is not watched for races.
    pub(crate) const AT_FIRST: Self = Self {
        watching: Duration::from_millis(20),
        heeding: Duration::from_millis(500),
    };
    pub(crate) const LATER: Self = Self {
        watching: Duration::ZERO,
        heeding: Duration::from_millis(5),
    };
    pub(crate) const ENDLESS: Self = Self {
        watching: Duration::MAX,
        heeding: Duration::MAX,
    };

    fn is_over(self, standstill: &Standstill, elapsed: Duration) -> bool {
        (standstill.watching >= STILL_ROUNDS && elapsed >= self.watching)
            || (standstill.heeding >= STILL_ROUNDS && elapsed >= self.heeding)
    }
}

#[derive(Clone, Copy)]
pub struct Progress {
    pub finished_blocks: u64,
    pub blocks: u64,
    pub elapsed: Duration,
}

impl Progress {
    /// How long the whole launch takes at this pace. `None` until a block has ended.
    pub fn whole_seconds(&self) -> Option<u64> {
        let share = self.finished_blocks as f64 / self.blocks as f64;
        (share > 0.0).then(|| (self.elapsed.as_secs_f64() / share) as u64)
    }
}

/// Keeps the host informed, on the thread that it called from.
struct LaunchWatch<'a> {
    keep_going: &'a mut dyn FnMut(Progress) -> bool,
    queue: &'a BlockQueue,
    blocks: u64,
    started: Instant,
    next_tick: Duration,
    patience: Patience,
}

impl LaunchWatch<'_> {
    /// Asks the host whether to keep going, if it is time to. Returns how long the launch has run.
    fn look(&mut self) -> Duration {
        let elapsed = self.started.elapsed();
        if elapsed >= self.next_tick {
            self.next_tick = elapsed + TICK;
            let progress = Progress {
                finished_blocks: self.queue.finished(),
                blocks: self.blocks,
                elapsed,
            };
            if !(self.keep_going)(progress) {
                self.queue.cancel();
            }
        }
        elapsed
    }

    fn pause_if_waiting(&self, resident: &mut ResidentBlocks, elapsed: Duration) -> bool {
        let is_waiting =
            self.patience.is_over(&resident.standstill, elapsed) && !self.queue.is_cancelled();
        if is_waiting {
            resident.pause();
        }
        is_waiting
    }

    /// Runs blocks until the launch is `deadline` old. Returns whether there is nothing left.
    fn run_until(&mut self, resident: &mut ResidentBlocks, deadline: Duration) -> bool {
        let mut finished = 0;
        loop {
            match resident.take_turn() {
                TurnEnd::NothingLeft => return true,
                TurnEnd::BlockPaused => {}
                TurnEnd::BlockFinished => {
                    finished += 1;
                    if finished > BLOCKS_PER_LOOK && finished % BLOCKS_PER_LOOK != 0 {
                        continue;
                    }
                }
            }
            let elapsed = self.look();
            if self.pause_if_waiting(resident, elapsed) {
                return true;
            }
            if elapsed > deadline {
                return false;
            }
        }
    }

    /// Returns whether there is nothing left.
    fn run_while_watched(&mut self, resident: &mut ResidentBlocks) -> bool {
        while resident.worker.races.is_some() {
            if resident.take_turn() == TurnEnd::NothingLeft {
                return true;
            }
            let elapsed = self.look();
            if self.pause_if_waiting(resident, elapsed) {
                return true;
            }
        }
        false
    }

    /// Runs the remaining blocks here and in the pool.
    fn run_with_help<'a>(
        &mut self,
        mut own: ResidentBlocks,
        pool: &ThreadPool,
        new_core: &(impl Fn() -> ResidentBlocks<'a> + Sync),
    ) -> Vec<CoreOutcome> {
        let helpers = (pool.current_num_threads() as u64).min(self.blocks - 1);
        let (sender, receiver) = mpsc::channel();
        pool.in_place_scope(|scope| {
            for _ in 0..helpers {
                let sender = sender.clone();
                scope.spawn(move |_| {
                    let mut resident = new_core();
                    while resident.take_turn() != TurnEnd::NothingLeft {}
                    // The receiver waits for as long as there is a sender.
                    sender.send(resident.into_outcome()).ok();
                });
            }
            drop(sender);
            self.run_until(&mut own, Duration::MAX);
            let mut outcomes = vec![own.into_outcome()];
            // A helper's block may never end, so the host must still be asked.
            loop {
                match receiver.recv_timeout(TICK) {
                    Ok(outcome) => outcomes.push(outcome),
                    Err(RecvTimeoutError::Timeout) => {
                        self.look();
                    }
                    Err(RecvTimeoutError::Disconnected) => return outcomes,
                }
            }
        })
    }
}

impl EmulatedLaunch<'_> {
    /// `keep_going` is asked now and then, on the calling thread.
    pub(crate) fn run(
        &self,
        paused: Option<PausedLaunch>,
        patience: Patience,
        keep_going: &mut dyn FnMut(Progress) -> bool,
    ) -> LaunchOutcome {
        let mut words = Vec::new();
        words.resize_with(self.parameters.len().div_ceil(4), AtomicU32::default);
        words.as_mut_bytes()[..self.parameters.len()].copy_from_slice(self.parameters);
        let parameters = ObjectWindow {
            start: PARAMETERS,
            size: self.parameters.len() as u64,
            words: &words,
            is_variable: true,
            ..ObjectWindow::default()
        };
        let shared = SharedLayout::of(self);
        let queue = BlockQueue::new(self.blocks());
        let native = OnceLock::new();
        let order = BlockOrder::default();
        let new_core =
            || ResidentBlocks::new(Worker::new(self, &shared, parameters, &native), &queue);
        let mut watch = LaunchWatch {
            keep_going,
            queue: &queue,
            blocks: self.blocks(),
            started: Instant::now(),
            next_tick: TICK,
            patience: if self.kernel.communicates {
                patience
            } else {
                Patience::ENDLESS
            },
        };

        let mut own = new_core();
        if let Some(paused) = paused {
            own.resume(paused);
        }
        let mut is_done = false;
        if self.races.budget > 0 {
            let warps = self.threads_per_block().div_ceil(32) as usize;
            own.worker.races =
                Some(RaceWatch::new(self.races.budget, warps, self.races.keeps_footprint).into());
            is_done = watch.run_while_watched(&mut own);
        }
        let was_watched_whole = own.worker.races.is_some() && !own.is_paused();
        let races = own.worker.races.take().or(own.worker.used_up_races.take());
        let leaves_traces = !matches!(self.kernel.traces, OrderTraces::None);
        let may_share = !is_done
            && !self.kernel.communicates
            && self.blocks() > 1
            && self.preview.is_none()
            && (!leaves_traces || self.kernel.traces.can_wait(self.memory, self.parameters));
        if !is_done && !may_share {
            is_done = watch.run_until(&mut own, Duration::MAX);
        } else if !is_done && !self.kernel.was_slow.load(Relaxed) {
            is_done = watch.run_until(&mut own, HELP_AFTER);
        }
        let (steps, has_forgotten_global) = (own.worker.steps, own.worker.has_forgotten_global);
        let first_non_finite = own.worker.output.first_non_finite.take();
        let non_finite_stores = std::mem::take(&mut own.worker.output.non_finite_stores);
        let outcomes = if is_done {
            vec![own.into_outcome()]
        } else if let Some(pool) = helper_pool() {
            order.start_at(own.first_claimed());
            let wanted = leaves_traces.then_some(&order);
            watch.run_with_help(own.postponing(wanted), pool, &|| {
                new_core().postponing(wanted)
            })
        } else {
            watch.run_until(&mut own, Duration::MAX);
            vec![own.into_outcome()]
        };
        let was_slow = watch.started.elapsed() > HELP_AFTER;
        self.kernel.was_slow.store(was_slow, Relaxed);
        let mut merged = merge(outcomes);
        merged.stdout.extend(order.finish());
        LaunchOutcome {
            spent_on_races: races.as_ref().map_or(0, |races| races.spent()),
            footprint: races
                .map(|races| races.into_footprint())
                .unwrap_or_default(),
            was_watched_whole,
            first_non_finite,
            non_finite_stores,
            steps,
            has_forgotten_global,
            ..merged
        }
    }
}

/// What a single core would have met, going through the blocks in order.
fn merge(mut outcomes: Vec<CoreOutcome>) -> LaunchOutcome {
    let last_block = |core: &CoreOutcome| core.stopped.as_ref().map_or(u64::MAX, |at| at.number);
    let mut tolerated = Vec::new();
    let mut hazards = Vec::new();
    for core in &mut outcomes {
        hazards.append(&mut core.output.hazards);
        tolerated.append(&mut core.output.tolerated);
    }
    let was_shared = outcomes.len() > 1;
    // Of what shared blocks print, only an assert's message is still here.
    let Some(first_to_stop) = outcomes.into_iter().min_by_key(last_block) else {
        return LaunchOutcome::default();
    };
    if was_shared {
        let mut seen = HashSet::new();
        tolerated.sort_by_key(|fault| fault.block);
        tolerated
            .retain(|fault| fault.block <= last_block(&first_to_stop) && seen.insert(fault.place));
    }
    hazards.sort_by_key(|hazard| hazard.block);
    hazards.retain(|hazard| hazard.block <= last_block(&first_to_stop));
    LaunchOutcome {
        hazards,
        stop: first_to_stop.stopped.map(|stopped| stopped.stop),
        tolerated: tolerated.into_iter().map(|noted| noted.fault).collect(),
        stdout: first_to_stop.output.stdout,
        stderr: first_to_stop.output.stderr,
        ..LaunchOutcome::default()
    }
}

#[cfg(test)]
mod tests {
    use cuwhy_evidence::{KernelFault, Problem};

    use super::*;
    use crate::execute::launch::LaunchStop;
    use crate::execute::resident::StoppedBlock;
    use crate::execute::worker::{OperationPlace, ToleratedFault, WorkerOutput};
    use crate::link::FunctionId;

    fn fault_in(block: u32) -> KernelFault {
        KernelFault {
            launch: Default::default(),
            block: [block, 0, 0],
            thread: [0; 3],
            stack: Default::default(),
            problem: Problem::Trap,
            ended_the_run: false,
            trail: Default::default(),
        }
    }

    /// Each tolerated fault is a block and a `pc`.
    fn core(tolerated: [(u32, u32); 2], stopped_in: u32) -> CoreOutcome {
        let noted = |(block, pc): (u32, u32)| ToleratedFault {
            block: block.into(),
            place: OperationPlace {
                function: FunctionId::default(),
                pc,
            },
            fault: fault_in(block),
        };
        CoreOutcome {
            stopped: Some(StoppedBlock {
                number: stopped_in.into(),
                stop: LaunchStop::Fault(fault_in(stopped_in).into()),
            }),
            output: WorkerOutput {
                tolerated: tolerated.map(noted).into(),
                stderr: stopped_in.to_string().into(),
                ..WorkerOutput::default()
            },
        }
    }

    #[test]
    fn cores_together_give_what_one_would_have_whichever_ends_first() {
        let early = || core([(2, 10), (4, 20)], 6);
        let late = || core([(1, 10), (7, 30)], 9);
        for outcomes in [vec![early(), late()], vec![late(), early()]] {
            let merged = merge(outcomes);
            let blocks = merged.tolerated.iter().map(|fault| fault.block[0]);
            assert_eq!(blocks.collect::<Vec<_>>(), [1, 4]);
            assert!(matches!(merged.stop, Some(LaunchStop::Fault(fault)) if fault.block[0] == 6));
            assert_eq!(merged.stderr, b"6");
        }
    }
}
