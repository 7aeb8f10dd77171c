//! One block of threads: its warps take turns, and meet at barriers.

use std::sync::atomic::AtomicU32;

use cuwhy_evidence::{Problem, Stack};

use super::cluster::Membership;
use super::frame::LanePath;
use super::launch::{Hazard, LaunchStop};
use super::misuse::check_barrier;
use super::warp::{PausedWarp, Warp};
use super::worker::{BARRIERS, BlockState, CLUSTER_BARRIER, Worker};
use crate::lanes::{LaneMask, predicate_bits};
use crate::operation::{BarrierVote, VoteQuestion, WarpAction};
use crate::watch::Taint;

pub(super) struct ThreadBlock<'a> {
    state: BlockState,
    warps: Vec<Warp<'a>>,
}

pub(super) struct PausedBlock {
    state: BlockState,
    warps: Vec<PausedWarp>,
}

impl<'a> ThreadBlock<'a> {
    pub(super) fn paused(mut self) -> PausedBlock {
        // It belongs to a watch that ends here.
        self.state.last_barrier = None;
        PausedBlock {
            state: self.state,
            warps: self.warps.into_iter().map(Warp::paused).collect(),
        }
    }

    pub(super) fn resumed(paused: PausedBlock, worker: &Worker<'a>) -> Self {
        let warps = (0..).zip(paused.warps);
        Self {
            state: paused.state,
            warps: warps
                .map(|(number, warp)| Warp::resumed(warp, worker, number))
                .collect(),
        }
    }

    /// It can be started as one block of the grid after another.
    pub(super) fn new(worker: &Worker<'a>) -> Self {
        let mut shared = Vec::new();
        shared.resize_with(worker.shared.words(), AtomicU32::default);
        let warps = worker.launch.threads_per_block().div_ceil(32);
        Self {
            state: BlockState {
                shared,
                ..BlockState::default()
            },
            warps: (0..warps).map(|number| Warp::new(worker, number)).collect(),
        }
    }

    pub(super) fn start(&mut self, worker: &Worker<'a>, number: u64, cluster: Option<Membership>) {
        let mut shared = std::mem::take(&mut self.state.shared);
        shared.fill_with(AtomicU32::default);
        self.state = BlockState {
            number,
            index: worker.launch.block_index(number),
            cluster,
            shared,
            ..BlockState::default()
        };
        for warp in &mut self.warps {
            warp.is_fresh = true;
        }
    }

    /// Otherwise each starts at its first turn.
    pub(super) fn start_warps(&mut self, worker: &Worker<'a>) {
        for warp in &mut self.warps {
            warp.start_if_fresh(worker, &self.state);
        }
    }

    pub(super) fn number(&self) -> u64 {
        self.state.number
    }

    pub(super) fn is_finished(&self) -> bool {
        self.warps.iter().all(Warp::is_finished)
    }

    fn paths(&self) -> impl Iterator<Item = &LanePath<'a>> {
        self.warps.iter().flat_map(|warp| &warp.paths)
    }

    pub(super) fn take_turn(&mut self, worker: &mut Worker<'a>) -> Result<(), LaunchStop> {
        match worker.vectors {
            Some(vectors) => vectors.run(
                #[inline(always)]
                || self.run_warps(worker),
            )?,
            None => self.run_warps(worker)?,
        }
        if self.is_finished() {
            return Ok(());
        }
        let mut is_awaited = [false; BARRIERS];
        for wait in self.warps.iter().filter_map(Warp::barrier) {
            if wait.number != CLUSTER_BARRIER {
                is_awaited[wait.number] = true;
            }
        }
        for (number, is_awaited) in is_awaited.into_iter().enumerate() {
            if is_awaited {
                self.try_to_release(number, worker);
            }
        }
        if self.paths().any(LanePath::is_ready) || self.waits_for_its_cluster() {
            Ok(())
        } else {
            Err(self.deadlock(worker))
        }
    }

    #[inline(always)]
    fn run_warps(&mut self, worker: &mut Worker<'a>) -> Result<(), LaunchStop> {
        for warp in &mut self.warps {
            warp.take_turn(worker, &mut self.state)?;
        }
        Ok(())
    }

    /// So does one that has finished.
    pub(super) fn waits_for_its_cluster(&self) -> bool {
        let waits = |warp: &Warp| {
            warp.barrier()
                .is_some_and(|wait| wait.number == CLUSTER_BARRIER)
        };
        self.warps
            .iter()
            .all(|warp| warp.is_finished() || waits(warp))
    }

    pub(super) fn pass_cluster_barrier(&mut self) {
        release(&mut Vec::from_iter(&mut self.warps));
    }

    /// Lets the warps at a barrier go on, if enough have come.
    fn try_to_release(&mut self, number: usize, worker: &mut Worker<'a>) {
        let all_warps = self.warps.len() as u32;
        let mut living = 0;
        let mut waiting = Vec::with_capacity(self.warps.len());
        for warp in &mut self.warps {
            if !warp.is_finished() {
                living += 1;
            }
            if warp.barrier().is_some_and(|wait| wait.number == number) {
                waiting.push(warp);
            }
        }
        let first_wait = waiting.first().and_then(|warp| warp.barrier());
        let expected = match first_wait.and_then(|wait| wait.threads) {
            Some(threads) => threads.div_ceil(32),
            None => living,
        };
        // At a barrier for the whole block, threads that have exited count as having arrived.
        let has_everyone = expected == all_warps && waiting.len() as u32 == living;
        let arrivals = &mut self.state.arrivals[number];
        if waiting.len() as u32 + *arrivals < expected && !has_everyone {
            return;
        }
        // Any warps beyond the expected ones are for the barrier's next round.
        let used_arrivals = (*arrivals).min(expected.saturating_sub(1));
        *arrivals -= used_arrivals;
        waiting.truncate((expected - used_arrivals).max(1) as usize);
        check_barrier(&waiting, worker, &self.state);
        let path = waiting
            .first()
            .and_then(|warp| warp.paths.first())
            .filter(|_| worker.races.is_some())
            .cloned();
        release(&mut waiting);
        if let Some(path) = path {
            self.order_by_barrier(&path, worker);
        }
    }

    /// A barrier for only some warps counts as one for all.
    fn order_by_barrier(&mut self, path: &LanePath, worker: &mut Worker) {
        let Some(site) = worker.site_of(path) else {
            return;
        };
        let threads = worker.launch.threads_per_block();
        let mut exited = Vec::new();
        let mut arrived = 0;
        for (number, warp) in (0..).zip(&self.warps) {
            let alive = if warp.is_finished() {
                LaneMask::NONE
            } else {
                warp.alive
            };
            exited.push(LaneMask::below(threads - 32 * number).without(alive));
            arrived += alive.count();
        }
        if arrived < threads {
            worker
                .branches
                .entry(site)
                .or_insert_with(|| worker.launch.branch_before(path));
        }
        if let Some(races) = &mut worker.races {
            races.barrier(self.state.number, site, &exited, arrived);
        }
        self.state.last_barrier = Some(site);
        worker.stop_watching_if_used_up();
    }

    fn deadlock(&self, worker: &mut Worker<'a>) -> LaunchStop {
        // After a misuse, the barriers at which the threads end up are innocent.
        let hazards = &mut worker.output.hazards;
        let is_a_misuse = |hazard: &Hazard| {
            matches!(
                hazard.fault.problem,
                Problem::UnevenBarrier(_) | Problem::LeftOut { .. }
            )
        };
        if self.state.has_misused_a_barrier.get()
            && worker.launch.preview.is_none()
            && let Some(index) = hazards.iter().rposition(is_a_misuse)
        {
            return LaunchStop::Fault(hazards.remove(index).fault.into());
        }
        let mut waits: Vec<(u32, Stack)> = Vec::new();
        for path in self.paths() {
            let stack = worker.launch.stack(path);
            match waits.iter_mut().find(|(_, other)| *other == stack) {
                Some((threads, _)) => *threads += path.lanes.count(),
                None => waits.push((path.lanes.count(), stack)),
            }
        }
        self.stop_with(worker, Problem::Deadlock { waits })
    }

    /// Names a thread that is running, or else one that is waiting.
    pub(super) fn stop_with(&self, worker: &Worker<'a>, problem: Problem) -> LaunchStop {
        let warps = self.warps.iter();
        let paths = warps.flat_map(|warp| warp.paths.iter().map(move |path| (warp, path)));
        LaunchStop::Fault(match paths.min_by_key(|(_, path)| !path.is_ready()) {
            Some((warp, path)) => warp.fault(path, problem, worker, &self.state),
            None => worker.fault(&self.state, [0; 3], Stack::default(), problem),
        })
    }
}

fn vote_of(path: &LanePath) -> Option<BarrierVote> {
    match &path.operation().action {
        WarpAction::Barrier(barrier) => barrier.vote,
        _ => None,
    }
}

/// Counts the votes of the warps at a barrier, gives them the answers, and lets them go on.
fn release(warps: &mut [&mut Warp]) {
    let mut voters = 0;
    let mut yes = 0;
    let mut taint = Taint::NONE;
    for warp in warps.iter_mut() {
        for path in &warp.paths {
            if let Some(vote) = vote_of(path) {
                let registers = warp.rows.of(&path.frame);
                let votes_yes = |lane| registers.get(vote.predicate, lane) != 0;
                voters += path.lanes.count();
                let predicate = path.frame.in_warp(vote.predicate);
                for lane in (warp.taints.lanes(predicate) & path.lanes).iter() {
                    if !taint.is_unknown() {
                        taint = Taint::whole(warp.taints.get(predicate, lane).state);
                    }
                }
                yes += path.lanes.filter(votes_yes).count();
            }
        }
    }
    for warp in warps {
        for path in &mut warp.paths {
            if let Some(vote) = vote_of(path) {
                let answer = match vote.question {
                    VoteQuestion::HowMany => yes.into(),
                    VoteQuestion::All => predicate_bits(yes == voters),
                    VoteQuestion::Any => predicate_bits(yes > 0),
                };
                let mut registers = warp.rows.of(&path.frame);
                for lane in path.lanes.iter() {
                    registers.set(vote.result, lane, answer);
                }
                warp.taints
                    .set(path.frame.in_warp(vote.result), path.lanes, taint);
            }
            path.release();
        }
    }
}
