//! One block of threads: its warps take turns, and meet at barriers.

use std::sync::atomic::AtomicU32;

use cuwhy_evidence::Problem;

use super::warp::{State, Warp};
use super::{LaunchStop, Worker};
use crate::hardware::MULTIPROCESSORS;
use crate::lanes::{self, Lane};
use crate::routine::{Action, Constant, Reduction};

pub(super) const BARRIERS: usize = 16;

/// What the warps of a block have in common.
pub(super) struct Common {
    pub number: u64,
    pub index: [u32; 3],
    pub shared: Vec<AtomicU32>,
    /// Warps that have arrived at each barrier without waiting there.
    pub arrivals: [u32; BARRIERS],
}

impl Common {
    pub(super) fn constant(&self, constant: Constant) -> u64 {
        if let Constant::Block(axis) = constant {
            self.index[axis].into()
        } else {
            self.number % MULTIPROCESSORS
        }
    }
}

pub(super) struct Block<'a> {
    pub number: u64,
    common: Common,
    warps: Vec<Warp<'a>>,
}

/// A number as x, y and z.
pub(super) fn coordinates(number: u64, size: [u32; 3]) -> [u32; 3] {
    let [width, height, _] = size.map(u64::from);
    [
        number % width,
        number / width % height,
        number / width / height,
    ]
    .map(|it| it as u32)
}

impl<'a> Block<'a> {
    pub(super) fn new(worker: &Worker<'a>) -> Self {
        let words = worker
            .shared
            .last()
            .map_or(0, |last| last.first + last.size.next_multiple_of(32))
            / 4;
        let common = Common {
            number: 0,
            index: [0; 3],
            shared: (0..words).map(|_| 0.into()).collect(),
            arrivals: [0; BARRIERS],
        };
        let warps = (0..worker.launch.threads().div_ceil(32))
            .map(|index| Warp::new(worker, &common, index))
            .collect();
        Self {
            number: 0,
            common,
            warps,
        }
    }

    pub(super) fn start(&mut self, worker: &Worker<'a>, number: u64) {
        (self.number, self.common.number, self.common.index) =
            (number, number, coordinates(number, worker.launch.grid));
        self.common.shared.fill_with(AtomicU32::default);
        self.common.arrivals = [0; BARRIERS];
        self.warps
            .iter_mut()
            .for_each(|warp| warp.start(worker, &self.common));
    }

    pub(super) fn is_finished(&self) -> bool {
        self.warps.iter().all(|warp| warp.paths.is_empty())
    }

    pub(super) fn take_turn(&mut self, worker: &mut Worker<'a>) -> Result<(), LaunchStop> {
        for warp in &mut self.warps {
            warp.take_turn(worker, &mut self.common)?;
        }
        let numbers = self
            .warps
            .iter()
            .filter_map(Warp::barrier)
            .fold(0, |numbers, (number, _)| numbers | 1 << number);
        let has_released =
            lanes::each(numbers).fold(false, |any, number| self.release(number) | any);
        let is_stuck = || {
            self.warps
                .iter()
                .flat_map(|warp| &warp.paths)
                .all(|path| path.state != State::Ready)
        };
        if !has_released && is_stuck() && !self.is_finished() {
            Err(self.deadlock(worker))
        } else {
            Ok(())
        }
    }

    /// Threads that have exited count as having arrived.
    fn release(&mut self, number: usize) -> bool {
        let is_there = |warp: &Warp| warp.barrier().is_some_and(|(at, _)| at == number);
        let waiting = self.warps.iter().filter(|warp| is_there(warp)).count() as u32;
        let living = self
            .warps
            .iter()
            .filter(|warp| !warp.paths.is_empty())
            .count() as u32;
        let threads = self
            .warps
            .iter()
            .filter_map(Warp::barrier)
            .find(|(at, _)| *at == number)
            .and_then(|(_, threads)| threads);
        let expected = threads.map_or(living, |threads| threads.div_ceil(32));
        let is_everyone = expected as usize == self.warps.len() && waiting == living;
        let arrivals = &mut self.common.arrivals[number];
        if waiting + *arrivals < expected && !is_everyone {
            return false;
        }
        let from_arrivals = (*arrivals).min(expected.saturating_sub(1));
        *arrivals -= from_arrivals;
        let mut released: Vec<_> = self
            .warps
            .iter_mut()
            .filter(|warp| is_there(warp))
            .take((expected - from_arrivals).max(1) as usize)
            .collect();

        let (mut threads, mut votes) = (0, 0);
        for pass in [Pass::Count, Pass::Answer] {
            for Warp { paths, storage, .. } in released.iter_mut().map(|warp| &mut **warp) {
                for path in paths {
                    if let Action::Barrier(barrier) = &path.operation().action
                        && let Some((reduction, result, predicate)) = barrier.reduction
                    {
                        let mut registers = storage.registers(&path.frame);
                        for lane in lanes::each(path.lanes) {
                            match (pass, reduction) {
                                (Pass::Count, _) => {
                                    (threads, votes) = (
                                        threads + 1,
                                        votes + u64::from(registers.get(predicate, lane) != 0),
                                    )
                                }
                                (_, Reduction::Count) => registers.set(result, lane, votes),
                                (_, Reduction::All) => {
                                    registers.set(result, lane, (votes == threads).bits())
                                }
                                (_, Reduction::Any) => {
                                    registers.set(result, lane, (votes > 0).bits())
                                }
                            }
                        }
                    }
                    if pass == Pass::Answer {
                        (path.pc, path.state) = (path.pc + 1, State::Ready);
                    }
                }
            }
        }
        true
    }

    fn deadlock(&self, worker: &Worker<'a>) -> LaunchStop {
        let mut waits: Vec<(u32, _)> = Vec::new();
        for path in self.warps.iter().flat_map(|warp| &warp.paths) {
            let stack = worker.stack(path);
            match waits.iter_mut().find(|(_, other)| *other == stack) {
                Some((threads, _)) => *threads += path.lanes.count_ones(),
                None => waits.push((path.lanes.count_ones(), stack)),
            }
        }
        self.stop_with(worker, Problem::Deadlock { waits })
    }

    pub(super) fn interruption(&self, worker: &Worker<'a>) -> LaunchStop {
        self.stop_with(worker, Problem::Interrupted)
    }

    /// Names a thread that is running, or else one that is waiting.
    fn stop_with(&self, worker: &Worker<'a>, problem: Problem) -> LaunchStop {
        let paths = self
            .warps
            .iter()
            .flat_map(|warp| warp.paths.iter().map(move |path| (warp.index, path)));
        let chosen = paths.min_by_key(|(_, path)| path.state != State::Ready);
        let (thread, stack) = chosen
            .map(|(warp, path)| (warp * 32 + path.lanes.trailing_zeros(), worker.stack(path)))
            .unwrap_or_default();
        LaunchStop::Fault(worker.fault(&self.common, thread, stack, problem).into())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Count,
    Answer,
}
