//! Runs one launch.
//!
//! Blocks that can't affect each other are shared among the processor's cores. Blocks that use atomics or volatile
//! global memory, print or allocate run in order on one, so that every run gives the same result.

mod access;
mod block;
mod builtins;
mod collective;
mod explain;
mod printf;
mod warp;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};

use cuwhy_evidence::KernelFault;

use crate::code::{LoadedCode, LoadedKernel};
use crate::hardware::MULTIPROCESSORS;
use crate::heap::Heap;
use crate::link::FunctionId;
use crate::memory::{Arena, DeviceMemory, PARAMETERS, SHARED_WINDOW_BITS, Window};
use crate::os::Vectors;
use block::Block;

/// Starting threads is not worth it for less work than this.
const HELP_AFTER: Duration = Duration::from_micros(300);
const TICK: Duration = Duration::from_millis(50);

pub(crate) struct KernelLaunch<'a> {
    pub code: &'a LoadedCode,
    pub memory: &'a DeviceMemory,
    pub arenas: &'a [Option<Arena>; 2],
    pub heap: &'a Heap,
    pub kernel: &'a LoadedKernel,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u64,
    pub parameters: &'a [u8],
    pub stack_limit: u64,
    pub workspace: u64,
    /// A bad access is noted, reads as 0 and writes nothing, and the kernel goes on.
    pub is_tolerant: bool,
}

#[derive(Clone, Copy)]
pub struct Progress {
    pub blocks_started: u64,
    pub blocks: u64,
    pub elapsed: Duration,
}

/// What ends a launch early.
pub(crate) enum LaunchStop {
    Fault(Box<KernelFault>),
    /// What is not emulated, and where it was met.
    Unsupported {
        what: String,
        place: Box<KernelFault>,
    },
}

#[derive(Default)]
pub(crate) struct LaunchOutcome {
    pub stop: Option<LaunchStop>,
    pub tolerated: Vec<KernelFault>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// A shared variable's place in a block's shared memory.
#[derive(Clone, Copy)]
struct SharedWindow {
    start: u32,
    size: u64,
    first: u64,
}

/// What one core needs while it runs blocks.
struct Worker<'a> {
    launch: &'a KernelLaunch<'a>,
    /// Indexed by window number; the first is empty and the second is the dynamic one.
    shared: &'a [SharedWindow],
    parameters: Window<'a>,
    recent: [Window<'a>; 32],
    vectors: Option<Vectors>,
    outcome: LaunchOutcome,
    tolerated_at: HashSet<(FunctionId, u32)>,
    /// Whether the blocks have changed any memory lately, and whether they have been watching some.
    has_written: bool,
    has_polled: bool,
}

struct Schedule {
    next: AtomicU64,
    /// Blocks from this one on are not needed: the grid ends there, or an earlier block has stopped.
    end: AtomicU64,
    is_cancelled: AtomicBool,
}

impl Schedule {
    /// A core claims several neighbouring blocks at once, so that cores seldom touch the same cache lines.
    fn take(&self, claimed: &mut Range<u64>) -> u64 {
        claimed.next().unwrap_or_else(|| {
            let count = (self.end.load(Relaxed) / 256).clamp(1, 32);
            let first = self.next.fetch_add(count, Relaxed);
            *claimed = first + 1..first + count;
            first
        })
    }
}

impl KernelLaunch<'_> {
    fn threads(&self) -> u32 {
        self.block.iter().product()
    }

    fn shared_windows(&self) -> Vec<SharedWindow> {
        let sizes = self
            .kernel
            .shared
            .iter()
            .map(|&id| self.code.linker().shared_variable(id).size);
        let window = |first: &mut u64, (size, number): (u64, u32)| {
            let start = number.wrapping_shl(SHARED_WINDOW_BITS) | 1 << (SHARED_WINDOW_BITS - 1);
            Some(SharedWindow {
                start,
                size,
                first: std::mem::replace(first, *first + size.next_multiple_of(32)),
            })
        };
        [0, self.dynamic_shared]
            .into_iter()
            .chain(sizes)
            .zip(0..)
            .scan(0, window)
            .collect()
    }

    /// `keep_going` is asked now and then, on the calling thread.
    pub(crate) fn run(&self, keep_going: &mut dyn FnMut(Progress) -> bool) -> LaunchOutcome {
        let total = self.grid.iter().map(|&size| u64::from(size)).product();
        let schedule = Schedule {
            next: 0.into(),
            end: AtomicU64::new(total),
            is_cancelled: false.into(),
        };
        let (shared, started) = (self.shared_windows(), Instant::now());
        let word = |bytes: &[u8]| {
            AtomicU32::new(
                bytes
                    .iter()
                    .rev()
                    .fold(0, |word, &byte| word << 8 | u32::from(byte)),
            )
        };
        let words: Vec<_> = self.parameters.chunks(4).map(word).collect();
        let parameters = Window {
            start: PARAMETERS,
            size: self.parameters.len() as u64,
            words: &words,
            first: 0,
            is_variable: true,
        };
        let work = |between_turns: &mut dyn FnMut()| {
            let (recent, outcome, tolerated_at) = Default::default();
            let worker = Worker {
                launch: self,
                shared: &shared,
                parameters,
                recent,

                vectors: Vectors::detect(),
                outcome,
                tolerated_at,
                has_written: false,
                has_polled: false,
            };
            worker.run(&schedule, between_turns)
        };
        let mut last_tick = Duration::ZERO;
        let mut tick = |elapsed: Duration| {
            if elapsed >= last_tick + TICK {
                last_tick = elapsed;
                let progress = Progress {
                    blocks_started: schedule.next.load(Relaxed).min(total),
                    blocks: total,
                    elapsed,
                };
                schedule
                    .is_cancelled
                    .fetch_or(!keep_going(progress), Relaxed);
            }
        };

        let mut outcomes = std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            let mut may_help = !self.kernel.communicates;
            let mut start_helpers = || {
                static CORES: LazyLock<u64> = LazyLock::new(|| {
                    std::thread::available_parallelism().map_or(1, usize::from) as u64
                });
                let helpers = if std::mem::take(&mut may_help) {
                    (*CORES).min(total) - 1
                } else {
                    0
                };
                for (work, sender) in (0..helpers).map(|_| (&work, sender.clone())) {
                    // Without a helper the others do its share.
                    _ = std::thread::Builder::new()
                        .spawn_scoped(scope, move || _ = sender.send(work(&mut || ())));
                }
            };
            if self.kernel.was_slow.load(Relaxed) {
                start_helpers();
            }
            let mut outcomes = vec![work(&mut || {
                let elapsed = started.elapsed();
                if elapsed > HELP_AFTER {
                    start_helpers();
                }
                tick(elapsed);
            })];
            drop(sender);
            loop {
                match receiver.recv_timeout(TICK) {
                    Ok(outcome) => outcomes.push(outcome),
                    Err(mpsc::RecvTimeoutError::Timeout) => tick(started.elapsed()),
                    Err(mpsc::RecvTimeoutError::Disconnected) => return outcomes,
                }
            }
        });
        self.kernel
            .was_slow
            .store(started.elapsed() > HELP_AFTER, Relaxed);
        // The lowest block's fault is the one that a single core would have met.
        outcomes.sort_by_key(|(block, _)| *block);
        let merge = |mut all: LaunchOutcome, other: LaunchOutcome| {
            all.tolerated.extend(other.tolerated);
            all
        };
        outcomes
            .into_iter()
            .map(|(_, outcome)| outcome)
            .reduce(merge)
            .unwrap_or_default()
    }
}

impl<'a> Worker<'a> {
    /// Also returns the number of the block that stopped, or `u64::MAX`.
    fn run(mut self, schedule: &Schedule, between_turns: &mut dyn FnMut()) -> (u64, LaunchOutcome) {
        let most_resident = MULTIPROCESSORS as usize
            * (2048 / self.launch.threads().next_multiple_of(32)).min(32) as usize;
        let (mut resident, mut spare): (Vec<Block<'a>>, Vec<Block<'a>>) = Default::default();
        let (mut claimed, mut turns) = (0..0, 0u64);
        loop {
            // Blocks that only watch memory may be waiting for one that has not started, as in a grid-wide barrier.
            let is_waiting =
                std::mem::take(&mut self.has_polled) & !std::mem::take(&mut self.has_written);
            let wanted = if resident.is_empty() {
                1
            } else {
                usize::from(is_waiting) * resident.len().min(most_resident - resident.len())
            };
            for number in (0..wanted)
                .map(|_| schedule.take(&mut claimed))
                .take_while(|&it| it < schedule.end.load(Relaxed))
            {
                let mut block = spare.pop().unwrap_or_else(|| Block::new(&self));
                block.start(&self, number);
                resident.push(block);
            }
            resident.retain(|block| block.number < schedule.end.load(Relaxed));
            if resident.is_empty() {
                return (u64::MAX, self.outcome);
            }
            for block in &mut resident {
                let turn = if schedule.is_cancelled.load(Relaxed) {
                    Err(block.interruption(&self))
                } else {
                    block.take_turn(&mut self)
                };
                if let Err(stop) = turn {
                    schedule.end.fetch_min(block.number, Relaxed);
                    return (
                        block.number,
                        LaunchOutcome {
                            stop: Some(stop),
                            ..self.outcome
                        },
                    );
                }
                turns += 1;
                // Reading the clock takes as long as a warp's few instructions.
                if turns % 8 == 0 || turns < 8 || !block.is_finished() {
                    between_turns();
                }
            }
            spare.extend(resident.extract_if(.., |block| block.is_finished()));
        }
    }
}
