//! One warp: 32 threads that run each operation together.
//!
//! Lanes that branch apart become separate paths. The path that is furthest behind runs first, so
//! paths meet again where their code does. A path that loops for long gives way, so that a thread
//! may wait for its neighbour.

use std::cmp::Reverse;
use std::rc::Rc;

use cuwhy_evidence::{KernelFault, Problem};

use super::collective::complete_collectives;
use super::constants::{set_block_constants, set_launch_constants};
use super::explain::bad_call;
use super::frame::{BarrierWait, LanePath, PathState, PausedPath, RoutineFrame, RowStack};
use super::interpret::{PathPause, PathTurn};
use super::launch::LaunchStop;
use super::local::LocalMemory;
use super::misuse::WarpCall;
use super::running::RunningPath;
use super::worker::{BARRIERS, BlockState, CLUSTER_BARRIER, Worker};
use crate::lanes::{LaneMask, Slot};
use crate::link::FunctionId;
use crate::operation::{BlockBarrier, CallTarget, RoutineCall, StackChange, WarpAction};
use crate::regions::LocalPlace;
use crate::watch::WarpTaints;

/// A path's fuel, in kernels whose threads may wait for each other and in the rest.
const SHORT_TURN: u32 = 128;
const LONG_TURN: u32 = 1 << 13;

pub(super) struct Warp<'a> {
    /// In the block.
    number: u32,
    pub paths: Vec<LanePath<'a>>,
    pub rows: RowStack,
    local: LocalMemory,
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

    fn set_up_frame(&mut self, frame: &RoutineFrame, lanes: LaneMask, worker: &Worker) {
        self.rows.make_room(frame);
        self.local.make_room(frame);
        set_launch_constants(&mut self.rows.of(frame), lanes, frame, self.number, worker);
    }

    #[inline(always)]
    fn prepare(&mut self, worker: &Worker<'a>, block: &BlockState) {
        let frame = &self.first_path.frame;
        set_block_constants(
            &mut self.rows.of(frame),
            LaneMask::ALL,
            frame.routine,
            block,
            worker,
        );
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
            self.prepare(worker, block);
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
            self.prepare(worker, block);
            let mut turn = PathTurn {
                alive: self.alive,
                meeting: u32::MAX,
                fuel,
                clock: 0,
            };
            if self.run_first_path(worker, block, &mut turn)? {
                return Ok(());
            }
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
        let pause = running.run_compiled(kernel, turn, vectors)?;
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
            _ => {
                let chosen = self.take_furthest_behind(worker, block);
                let has_one = chosen.is_some();
                self.paths.extend(chosen);
                has_one
            }
        }
    }

    /// Takes out the ready path that is furthest behind, joined with any at the same place.
    #[inline(never)]
    fn take_furthest_behind(
        &mut self,
        worker: &mut Worker<'a>,
        block: &BlockState,
    ) -> Option<LanePath<'a>> {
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
        let (index, _) = ready.min_by_key(|(_, path)| (Reverse(path.frame.depth), path.pc))?;
        let mut path = self.paths.swap_remove(index);
        self.paths.retain(|other| {
            let joins = other.is_ready() && other.pc == path.pc && other.frame.is_same(&path.frame);
            if joins {
                path.lanes = path.lanes | other.lanes;
            }
            !joins
        });
        Some(path)
    }

    /// Sends some lanes of the path that has just run ahead.
    fn skip(&mut self, lanes: LaneMask, to: u32) {
        let Some(mut path) = self.paths.pop() else {
            return;
        };
        let mut skipping = path.split_off(lanes);
        skipping.pc = to;
        self.paths.push(skipping);
        if !path.lanes.is_empty() {
            self.paths.push(path);
        }
    }

    /// The other lanes of the path that has just run go on after its operation.
    #[inline(never)]
    fn redirect_last(
        &mut self,
        lanes: LaneMask,
        worker: &Worker<'a>,
        block: &mut BlockState,
    ) -> Result<(), LaunchStop> {
        let Some(mut path) = self.paths.pop() else {
            return Ok(());
        };
        if lanes != path.lanes {
            let mut skipping = path.split_off(path.lanes.without(lanes));
            skipping.pc += 1;
            self.paths.push(skipping);
        }
        self.redirect(path, worker, block)
    }

    /// Carries out an operation that changes which paths there are.
    fn redirect(
        &mut self,
        mut path: LanePath<'a>,
        worker: &Worker<'a>,
        block: &mut BlockState,
    ) -> Result<(), LaunchStop> {
        let outcome = match &path.operation().action {
            WarpAction::Branch { target } => {
                path.pc = *target;
                Ok(())
            }
            WarpAction::Table { index, targets } => self.jump_by_table(&mut path, *index, targets),
            WarpAction::Call(call) => self.call(&mut path, call, worker, block),
            WarpAction::Return if path.frame.depth > 0 => {
                self.return_to_caller(&mut path);
                Ok(())
            }
            WarpAction::Return | WarpAction::Exit => {
                self.alive = self.alive.without(path.lanes);
                return Ok(());
            }
            WarpAction::Barrier(barrier) => {
                self.arrive(&mut path, barrier, block);
                Ok(())
            }
            WarpAction::Collective(_) => {
                path.state = PathState::AtCollective;
                Ok(())
            }
            WarpAction::Stack(change) => {
                if self.change_stack(&path, **change, worker).is_none() {
                    return Err(LaunchStop::Unsupported {
                        what: "`alloca` for more than `cudaLimitStackSize` allows".into(),
                        place: self.fault(&path, Problem::Trap, worker, block),
                    });
                }
                path.pc += 1;
                Ok(())
            }
            WarpAction::Unsupported { what } => {
                return Err(LaunchStop::Unsupported {
                    what: what.to_string(),
                    place: self.fault(&path, Problem::Trap, worker, block),
                });
            }
            // Of the rest, only a trap comes here.
            _ => Err(Problem::Trap),
        };
        if let Err(problem) = outcome {
            return Err(LaunchStop::Fault(self.fault(&path, problem, worker, block)));
        }
        self.paths.push(path);
        Ok(())
    }

    /// A fault of a path's first lane.
    pub(super) fn fault(
        &self,
        path: &LanePath,
        problem: Problem,
        worker: &Worker,
        block: &BlockState,
    ) -> Box<KernelFault> {
        let thread = worker.launch.thread_index(self.number, path.lanes.first());
        worker.fault(block, thread, worker.launch.stack(path), problem)
    }

    /// Returns what the path's first lane holds. Lanes that hold something else stay behind, and
    /// run the operation again.
    fn keep_lanes_that_agree(&mut self, path: &mut LanePath<'a>, slot: Slot) -> u64 {
        let registers = self.rows.of(&path.frame);
        let value = registers.get(slot, path.lanes.first());
        let others = path.lanes.filter(|lane| registers.get(slot, lane) != value);
        if !others.is_empty() {
            self.paths.push(path.split_off(others));
        }
        value
    }

    fn jump_by_table(
        &mut self,
        path: &mut LanePath<'a>,
        index: Slot,
        targets: &[u32],
    ) -> Result<(), Problem> {
        let index = self.keep_lanes_that_agree(path, index);
        path.pc = *targets.get(index as usize).ok_or(Problem::Trap)?;
        Ok(())
    }

    fn callee(
        &mut self,
        path: &mut LanePath<'a>,
        call: &RoutineCall,
        worker: &Worker,
    ) -> Result<FunctionId, Problem> {
        match call.callee {
            CallTarget::Direct(function) => Ok(function),
            CallTarget::Indirect { pointer } => {
                let address = self.keep_lanes_that_agree(path, pointer);
                let function = worker.launch.code.linker().function_at(address);
                function.ok_or_else(|| bad_call(address))
            }
            // The interpreter calls these itself.
            CallTarget::Builtin(_) => Err(Problem::Trap),
        }
    }

    fn call(
        &mut self,
        path: &mut LanePath<'a>,
        call: &RoutineCall,
        worker: &Worker<'a>,
        block: &BlockState,
    ) -> Result<(), Problem> {
        let launch = worker.launch;
        let function = self.callee(path, call, worker)?;
        let frame = RoutineFrame::of_call(path, call, launch.code.routine(function));
        if frame.stack_bytes > launch.stack_limit || frame.depth >= LocalPlace::DEPTH_LIMIT {
            return Err(Problem::StackOverflow {
                calls: Some(frame.depth),
                limit: Some(launch.stack_limit),
            });
        }
        self.set_up_frame(&frame, path.lanes, worker);
        // An earlier call has used the same rows.
        for row in &frame.routine.constants {
            self.taints.clear(frame.in_warp(row.slot), path.lanes);
        }
        for row in &frame.routine.block_constants {
            self.taints.clear(frame.in_warp(row.slot), path.lanes);
        }
        set_block_constants(
            &mut self.rows.of(&frame),
            path.lanes,
            frame.routine,
            block,
            worker,
        );
        let parameters = launch.code.linker().function(function).parameters.clone();
        for (&argument, parameter) in call.arguments.iter().zip(parameters) {
            self.local
                .pass(path.lanes, (&path.frame, argument), (&frame, parameter));
        }
        path.frame = Rc::new(frame);
        path.pc = 0;
        Ok(())
    }

    fn return_to_caller(&mut self, path: &mut LanePath<'a>) {
        let Some(caller) = path.frame.caller.clone() else {
            return;
        };
        let operation = &caller.frame.routine.operations[caller.pc as usize];
        if let WarpAction::Call(call) = &operation.action {
            for (result, &receiver) in call.results.iter().enumerate() {
                self.local
                    .pass(path.lanes, (&path.frame, result), (&caller.frame, receiver));
            }
        }
        self.local.leave(path.lanes, &path.frame);
        path.frame = caller.frame;
        path.pc = caller.pc + 1;
    }

    /// `None` if a lane has no room.
    fn change_stack(
        &mut self,
        path: &LanePath,
        change: StackChange,
        worker: &Worker,
    ) -> Option<()> {
        let mut registers = self.rows.of(&path.frame);
        for lane in path.lanes.iter() {
            let memory = self.local.for_allocating(lane);
            match change {
                StackChange::Allocate { address, size } => {
                    let size = registers.get(size, lane);
                    let start = memory.allocate(&path.frame, size, worker.launch.stack_limit)?;
                    registers.set(address, lane, start);
                }
                StackChange::Save { mark } => registers.set(mark, lane, memory.mark()),
                StackChange::Restore { mark } => memory.release_since(registers.get(mark, lane)),
            }
        }
        Some(())
    }

    fn arrive(&mut self, path: &mut LanePath, barrier: &BlockBarrier, block: &mut BlockState) {
        let registers = self.rows.of(&path.frame);
        let leader = path.lanes.first();
        let mut number = registers.get(barrier.number, leader) as usize % BARRIERS;
        if barrier.is_for_cluster {
            number = CLUSTER_BARRIER;
        }
        if barrier.waits {
            let threads = barrier
                .threads
                .map(|slot| registers.get(slot, leader) as u32);
            path.state = PathState::AtBarrier(BarrierWait { number, threads });
            return;
        }
        // A warp counts once, however many paths it has.
        if leader == self.alive.first() {
            block.arrivals[number] += 1;
        }
        path.pc += 1;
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
