//! The operations that change which paths a warp has: jumps by a table, calls, returns and barriers.

use super::constants::set_block_constants;
use super::explain::bad_call;
use super::frame::{BarrierWait, LanePath, PathState, RoutineFrame, RowStack};
use super::launch::LaunchStop;
use super::warp::Warp;
use super::worker::{BARRIERS, BlockState, CLUSTER_BARRIER, Worker};
use crate::lanes::{LaneMask, Slot};
use crate::link::FunctionId;
use crate::operation::{BlockBarrier, CallTarget, RoutineCall, StackChange, WarpAction};
use crate::regions::LocalPlace;
use cuwhy_evidence::{KernelFault, Problem};
use std::rc::Rc;

impl<'a> Warp<'a> {
    /// The other lanes of the path that has just run go on after its operation.
    #[inline(never)]
    pub(super) fn redirect_last(
        &mut self,
        lanes: LaneMask,
        worker: &Worker<'a>,
        block: &mut BlockState,
    ) -> Result<(), LaunchStop> {
        let Some(last) = self.paths.len().checked_sub(1) else {
            return Ok(());
        };
        let skipping_lanes = self.paths[last].lanes.without(lanes);
        if !skipping_lanes.is_empty() {
            let mut skipping = self.paths[last].split_off(skipping_lanes);
            skipping.pc += 1;
            self.paths.insert(last, skipping);
        }
        // A barrier is by far the commonest, and its path can stay where it is.
        if let Some(path) = self.paths.last_mut()
            && let WarpAction::Barrier(barrier) = &path.operation().action
        {
            arrive(path, barrier, (&mut self.rows, self.alive), block);
            return Ok(());
        }
        match self.paths.pop() {
            Some(path) => self.redirect(path, worker, block),
            None => Ok(()),
        }
    }

    /// Carries out an operation that changes which paths there are.
    fn redirect(
        &mut self,
        mut path: LanePath<'a>,
        worker: &Worker<'a>,
        block: &mut BlockState,
    ) -> Result<(), LaunchStop> {
        let outcome = match &path.operation().action {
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
}

#[inline(always)]
fn arrive(
    path: &mut LanePath,
    barrier: &BlockBarrier,
    (rows, alive): (&mut RowStack, LaneMask),
    block: &mut BlockState,
) {
    let registers = rows.of(&path.frame);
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
    if leader == alive.first() {
        block.arrivals[number] += 1;
    }
    path.pc += 1;
}
