//! One warp: 32 threads that run each operation together.
//!
//! Lanes that branch apart become separate paths. The path that is furthest behind runs first, so
//! paths meet again where their code does. A path that loops for long gives way, so that a thread
//! may wait for its neighbour.

use std::cmp::Reverse;
use std::rc::Rc;

use super::collective::complete_collectives;
use super::constants::{block_value, set_block_constants, set_launch_constants};
use super::frame::{BarrierWait, LanePath, PathState, PausedPath, RoutineFrame, RowStack};
use super::interpret::{PathPause, PathTurn};
use super::launch::LaunchStop;
use super::local::LocalMemory;
use super::misuse::WarpCall;
use super::running::RunningPath;
use super::worker::{BlockState, Worker};
use crate::lanes::LaneMask;
use crate::watch::WarpTaints;

/// A path's fuel, in kernels whose threads may wait for each other and in the rest.
const SHORT_TURN: u32 = 128;
const LONG_TURN: u32 = 1 << 13;

pub(super) struct Warp<'a> {
    /// In the block.
    pub number: u32,
    pub paths: Vec<LanePath<'a>>,
    pub rows: RowStack,
    pub local: LocalMemory,
    pub taints: WarpTaints,
    /// The lanes that have not exited.
    pub alive: LaneMask,
    /// All lanes, in the kernel's own frame. It is kept apart, since most warps never need another.
    first_path: LanePath<'a>,
    /// Its block has started, and it has not.
    pub is_fresh: bool,
    clock: u64,
}

pub(super) struct PausedWarp {
    paths: Vec<PausedPath>,
    rows: RowStack,
    local: LocalMemory,
    taints: WarpTaints,
    alive: LaneMask,
    clock: u64,
}

impl<'a> Warp<'a> {
    pub(super) fn paused(self) -> PausedWarp {
        let Self {
            paths,
            rows,
            local,
            taints,
            alive,
            clock,
            ..
        } = self;
        let paths = paths.iter().map(PausedPath::of).collect();
        PausedWarp {
            paths,
            rows,
            local,
            taints,
            alive,
            clock,
        }
    }

    pub(super) fn resumed(paused: PausedWarp, worker: &Worker<'a>, number: u32) -> Self {
        let PausedWarp {
            paths,
            rows,
            local,
            taints,
            alive,
            clock,
        } = paused;
        let code = worker.launch.code;
        let kernel_frame = Rc::new(RoutineFrame::of_kernel(
            code.routine(worker.launch.kernel.function),
        ));
        let paths = paths
            .iter()
            .map(|path| path.resumed(&kernel_frame, code))
            .collect();
        Self {
            number,
            paths,
            rows,
            local,
            taints,
            alive,
            first_path: LanePath::at_the_start(kernel_frame),
            is_fresh: false,
            clock,
        }
    }

    /// It can be started for one block after another.
    pub(super) fn new(worker: &Worker<'a>, number: u32) -> Self {
        let routine = worker.launch.code.routine(worker.launch.kernel.function);
        let frame = Rc::new(RoutineFrame::of_kernel(routine));
        let mut warp = Self {
            number,
            paths: Vec::new(),
            rows: RowStack::default(),
            local: LocalMemory::default(),
            taints: WarpTaints::default(),
            alive: LaneMask::NONE,
            first_path: LanePath::at_the_start(frame.clone()),
            is_fresh: false,
            clock: 0,
        };
        warp.set_up_frame(&frame, LaneMask::ALL, worker);
        warp
    }

    pub(super) fn set_up_frame(&mut self, frame: &RoutineFrame, lanes: LaneMask, worker: &Worker) {
        self.rows.make_room(frame);
        self.local.make_room(frame);
        set_launch_constants(&mut self.rows.of(frame), lanes, frame, self.number, worker);
    }

    #[inline(always)]
    fn set_block_constants(&mut self, worker: &Worker<'a>, block: &BlockState) {
        let frame = &self.first_path.frame;
        set_block_constants(
            &mut self.rows.of(frame),
            LaneMask::ALL,
            frame.routine,
            block,
            worker,
        );
    }

    #[inline(always)]
    fn prepare(&mut self, worker: &Worker<'a>) {
        let frame = &self.first_path.frame;
        self.local.leave(LaneMask::ALL, frame);
        self.local.clear();
        self.taints.reset();
        self.clock = 0;
        self.alive = LaneMask::below(worker.launch.threads_per_block() - 32 * self.number);
        (self.first_path.lanes, self.first_path.pc) = (self.alive, 0);
        self.is_fresh = false;
    }

    pub(super) fn start_if_fresh(&mut self, worker: &Worker<'a>, block: &BlockState) {
        if self.is_fresh {
            self.prepare(worker);
            self.set_block_constants(worker, block);
            self.paths.push(self.first_path.clone());
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.paths.is_empty() && !self.is_fresh
    }

    /// The barrier at which every living lane waits.
    pub(super) fn barrier(&self) -> Option<BarrierWait> {
        let (first, others) = self.paths.split_first()?;
        let PathState::AtBarrier(wait) = first.state else {
            return None;
        };
        let is_whole_warp = others.iter().all(|other| other.state == first.state);
        is_whole_warp.then_some(wait)
    }

    /// Runs until every path has finished, is waiting or has given way.
    #[inline(always)]
    pub(super) fn take_turn(
        &mut self,
        worker: &mut Worker<'a>,
        block: &mut BlockState,
    ) -> Result<(), LaunchStop> {
        let full_tank = if worker.launch.kernel.communicates {
            SHORT_TURN
        } else {
            LONG_TURN
        };
        let mut fuel = full_tank;
        if self.is_fresh {
            self.prepare(worker);
            let mut turn = PathTurn {
                alive: self.alive,
                meeting: u32::MAX,
                fuel,
                clock: 0,
            };
            if self.run_first_path(worker, block, &mut turn)? {
                return Ok(());
            }
            self.set_block_constants(worker, block);
            self.paths.push(self.first_path.clone());
            fuel = turn.fuel;
        }
        if fuel == 0 {
            return Ok(());
        }
        self.run_paths(worker, block, fuel, full_tank)
    }

    /// Runs it as far as compiled code can. Returns whether that was to its end, as it is in many short kernels.
    #[inline(always)]
    fn run_first_path(
        &mut self,
        worker: &mut Worker<'a>,
        block: &BlockState,
        turn: &mut PathTurn,
    ) -> Result<bool, LaunchStop> {
        let (Some(kernel), Some(vectors)) = (worker.native, worker.vectors) else {
            return Ok(false);
        };
        let mut running = RunningPath {
            worker,
            block,
            warp: self.number,
            registers: self.rows.of(&self.first_path.frame),
            local: &self.local,
            taints: &mut self.taints,
            path: &mut self.first_path,
        };
        if self.alive != LaneMask::ALL || running.needs_observing() {
            return Ok(false);
        }
        let Some(Some(entry)) = kernel.for_whole_warps.first() else {
            return Ok(false);
        };
        for row in &running.path.frame.routine.block_constants {
            running.registers.set(
                row.slot,
                0,
                block_value(row.constant, block, running.worker),
            );
        }
        let pause = running.enter(kernel, entry.label, turn, vectors)?;
        Ok(matches!(pause, Some(PathPause::Finished)))
    }

    #[inline(never)]
    fn run_paths(
        &mut self,
        worker: &mut Worker<'a>,
        block: &mut BlockState,
        mut fuel: u32,
        full_tank: u32,
    ) -> Result<(), LaunchStop> {
        while self.choose_path(worker, block)
            && let Some((path, others)) = self.paths.split_last_mut()
        {
            let mut turn = PathTurn {
                alive: self.alive,
                meeting: next_meeting(path, others),
                fuel,
                clock: self.clock,
            };
            let mut running = RunningPath {
                worker,
                block,
                warp: self.number,
                registers: self.rows.of(&path.frame),
                local: &self.local,
                taints: &mut self.taints,
                path,
            };
            let pause = running.run(&mut turn)?;
            worker.count_loops(fuel - turn.fuel);
            self.clock = turn.clock;
            fuel = turn.fuel;
            if fuel == 0 {
                path.state = PathState::GivingWay;
                fuel = full_tank;
            }
            match pause {
                PathPause::Finished => self.paths.clear(),
                PathPause::Resting => {}
                PathPause::Skipping { lanes, to } => self.skip(lanes, to),
                PathPause::Redirected(lanes) => self.redirect_last(lanes, worker, block)?,
            }
        }
        for path in &mut self.paths {
            if path.state == PathState::GivingWay {
                path.state = PathState::Ready;
            }
        }
        Ok(())
    }

    /// Puts the path that is to run next at the end. Returns whether there is one.
    #[inline(always)]
    fn choose_path(&mut self, worker: &mut Worker<'a>, block: &BlockState) -> bool {
        match &self.paths[..] {
            [] => false,
            [only] if only.state != PathState::AtCollective => only.is_ready(),
            _ => self.choose_furthest_behind(worker, block),
        }
    }

    /// Of the ready paths. It is joined with any at the same place.
    #[inline(never)]
    fn choose_furthest_behind(&mut self, worker: &mut Worker<'a>, block: &BlockState) -> bool {
        let is_at_collective = |path: &LanePath| path.state == PathState::AtCollective;
        if self.paths.iter().any(is_at_collective) {
            let call = &mut WarpCall {
                worker,
                block,
                warp: self.number,
            };
            complete_collectives(
                &mut self.paths,
                (&mut self.rows, &mut self.taints),
                self.alive,
                call,
            );
        }
        let numbered = self.paths.iter().enumerate();
        let ready = numbered.filter(|(_, path)| path.is_ready());
        let Some((index, _)) = ready.min_by_key(|(_, path)| (Reverse(path.frame.depth), path.pc))
        else {
            return false;
        };
        // Paths are changed where they lie, since moving them takes longer than all the rest.
        let last = self.paths.len() - 1;
        if index != last {
            self.paths.swap(index, last);
        }
        for index in (0..last).rev() {
            let [other, .., path] = &mut self.paths[index..] else {
                continue;
            };
            if other.is_ready() && other.pc == path.pc && other.frame.is_same(&path.frame) {
                other.lanes = other.lanes | path.lanes;
                self.paths.pop();
                let last = self.paths.len() - 1;
                if index != last {
                    self.paths.swap(index, last);
                }
            }
        }
        true
    }

    /// Sends some lanes of the path that has just run elsewhere.
    #[inline(always)]
    fn skip(&mut self, lanes: LaneMask, to: u32) {
        let Some(path) = self.paths.last_mut() else {
            return;
        };
        let others = path.lanes.without(lanes);
        if others.is_empty() {
            path.pc = to;
            return;
        }
        // The one that is further behind will run next, so it is put last.
        let mut parts = [(lanes, to), (others, path.pc)];
        if to < path.pc {
            parts.reverse();
        }
        let [ahead, (lanes, pc)] = parts;
        (path.lanes, path.pc) = ahead;
        let (frame, state) = (path.frame.clone(), path.state);
        self.paths.push(LanePath {
            lanes,
            pc,
            frame,
            state,
        });
    }
}

/// The `pc` of the nearest path that is ahead of this one, or `u32::MAX`.
#[inline(always)]
fn next_meeting(path: &LanePath, others: &[LanePath]) -> u32 {
    let mut meeting = u32::MAX;
    for other in others {
        if other.is_ready() && other.frame.is_same(&path.frame) {
            meeting = meeting.min(other.pc);
        }
    }
    meeting
}
