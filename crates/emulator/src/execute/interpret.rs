//! Runs a path's operations, for as long as its lanes stay together.

use super::launch::LaunchStop;
use super::observe::Observed;
use super::running::RunningPath;
use crate::formula::MOST_OPERANDS;
use crate::lanes::{LaneMask, RegisterRows, Slot};
use crate::operation::{CallTarget, Computation, RowGuard, WarpAction, WarpOperation};
use crate::os::Vectors;

/// Time passes only when it is looked at, so that runs are alike and timed waits are short.
const TICKS_PER_LOOK: u64 = 1000;

/// What a path has of its warp while it runs.
pub(super) struct PathTurn {
    /// The lanes that have not exited.
    pub alive: LaneMask,
    /// The `pc` at which another path waits to be joined.
    pub meeting: u32,
    /// How many more backward branches and calls the path may take before it gives way.
    pub fuel: u32,
    pub clock: u64,
}

/// Why a path is no longer running.
pub(super) enum PathPause {
    /// It has come to the meeting, or is out of fuel.
    Resting,
    /// The whole warp has returned from the kernel.
    Finished,
    /// Its next operation changes which paths there are. These are the lanes that it applies to.
    Redirected(LaneMask),
    /// These lanes go elsewhere: by a branch, or to where its ways meet if a preview does not know which they take.
    Skipping { lanes: LaneMask, to: u32 },
}

impl RunningPath<'_, '_> {
    pub(super) fn run(&mut self, turn: &mut PathTurn) -> Result<PathPause, LaunchStop> {
        if self.needs_observing() {
            return self.run_observed(turn);
        }
        // The loop is compiled twice more: with the processor's widest vectors, and without.
        match self.worker.vectors {
            Some(vectors) => vectors.run(
                #[inline(always)]
                || self.run_with_vectors(turn, vectors),
            ),
            None => self.run_without_vectors(turn),
        }
    }

    #[inline(always)]
    fn run_with_vectors(
        &mut self,
        turn: &mut PathTurn,
        vectors: Vectors,
    ) -> Result<PathPause, LaunchStop> {
        if self.path.frame.depth == 0 {
            self.worker.warm_up();
            if let Some(kernel) = self.worker.native
                && let Some(pause) = self.run_compiled(kernel, turn, vectors)?
            {
                return Ok(pause);
            }
        }
        self.run_operations::<false>(turn, Some(vectors))
    }

    #[inline(never)]
    fn run_without_vectors(&mut self, turn: &mut PathTurn) -> Result<PathPause, LaunchStop> {
        self.run_operations::<false>(turn, None)
    }

    #[inline(never)]
    fn run_observed(&mut self, turn: &mut PathTurn) -> Result<PathPause, LaunchStop> {
        match self.worker.vectors {
            Some(vectors) => vectors.run(
                #[inline(always)]
                || self.run_operations::<true>(turn, Some(vectors)),
            ),
            None => self.run_operations::<true>(turn, None),
        }
    }

    #[inline(always)]
    fn run_operations<const IS_OBSERVED: bool>(
        &mut self,
        turn: &mut PathTurn,
        vectors: Option<Vectors>,
    ) -> Result<PathPause, LaunchStop> {
        let routine = self.path.frame.routine;
        let end = routine.operations.len().min(turn.meeting as usize);
        let operations = &routine.operations[..end];
        let whole_path = self.path.lanes;
        let other_paths = turn.alive.without(whole_path);
        // Compiled code can take over again after a branch.
        let has_code = !IS_OBSERVED && self.worker.native.is_some() && self.path.frame.depth == 0;

        loop {
            if !IS_OBSERVED {
                self.run_shortcuts(operations, other_paths, vectors);
            } else if self.taints.is_empty() && !self.seeks_non_finite() {
                let start = self.path.pc;
                self.run_shortcuts(operations, other_paths, vectors);
                self.worker.steps += u64::from(self.path.pc - start) / 2;
            }
            let Some(operation) = operations.get(self.path.pc as usize) else {
                break;
            };
            let mut lanes = match operation.guard {
                Some(guard) => whole_path & self.lanes_passing(guard, vectors),
                None => whole_path,
            };
            if IS_OBSERVED {
                match self.before(operation, lanes)? {
                    Observed::Run(known) => lanes = known,
                    Observed::Pause(pause) => return Ok(pause),
                }
            }
            let kept = operation.kept_of(turn.alive.without(lanes));
            match &operation.action {
                WarpAction::Branch { .. } if has_code && lanes.is_empty() => {
                    self.path.pc += 1;
                    break;
                }
                _ if lanes.is_empty() => {}
                WarpAction::Compute {
                    shortcut,
                    computation,
                } if IS_OBSERVED
                    && self.seeks_non_finite()
                    && let Some(before) = self.row_to_restore(computation) =>
                {
                    match shortcut {
                        Some(vector_loop) => vector_loop.run(&mut self.registers, kept, vectors),
                        None => compute_by_lane(computation, &mut self.registers, lanes),
                    }
                    self.look_for_non_finite(computation, lanes, &before);
                    self.worker.pay_for_watching();
                }
                WarpAction::Compute {
                    shortcut: Some(vector_loop),
                    ..
                } => vector_loop.run(&mut self.registers, kept, vectors),
                WarpAction::Compute { computation, .. } => {
                    compute_by_lane(computation, &mut self.registers, lanes);
                }
                WarpAction::Access(access) if IS_OBSERVED => self.watched_access(access, lanes)?,
                WarpAction::Access(access) => {
                    self.access(access, lanes, kept, vectors)?;
                    if !self.worker.unset_loads.is_empty() {
                        // The path goes on observed.
                        self.take_unset_loads(access);
                        self.path.pc += 1;
                        break;
                    }
                }
                WarpAction::Matrix(step) => self.matrix_step(step, lanes)?,
                WarpAction::Sampler(step) => self.sampler_step(step, lanes)?,
                WarpAction::Collective(collective)
                    if !IS_OBSERVED
                        && let Some(vectors) = vectors
                        && self.exchange_at_once(vectors, collective, lanes) => {}
                WarpAction::Order(_) => {}
                WarpAction::GiveWay => turn.fuel = 1,
                &WarpAction::Branch { target } => {
                    if target <= self.path.pc {
                        turn.fuel -= 1;
                    }
                    if lanes != whole_path {
                        self.path.pc += 1;
                        return Ok(PathPause::Skipping { lanes, to: target });
                    }
                    self.path.pc = target;
                    if turn.fuel == 0 || has_code || (IS_OBSERVED && !self.needs_observing()) {
                        break;
                    }
                    continue;
                }
                WarpAction::Return if lanes == turn.alive && self.path.frame.depth == 0 => {
                    return Ok(PathPause::Finished);
                }
                WarpAction::Call(call) if let CallTarget::Builtin(builtin) = call.callee => {
                    self.call_builtin(builtin, call, lanes)?;
                }
                &WarpAction::ActiveMask { result } => self.give(result, lanes, lanes.bits.into()),
                &WarpAction::Clock { result } => {
                    turn.clock += TICKS_PER_LOOK;
                    self.give(result, lanes, turn.clock);
                }
                WarpAction::Call(_) | WarpAction::Table { .. } => {
                    turn.fuel -= 1;
                    return Ok(PathPause::Redirected(lanes));
                }
                WarpAction::Return
                | WarpAction::Exit
                | WarpAction::Trap
                | WarpAction::Barrier(_)
                | WarpAction::Collective(_)
                | WarpAction::Stack(_)
                | WarpAction::Unsupported { .. } => return Ok(PathPause::Redirected(lanes)),
            }
            self.path.pc += 1;
        }
        Ok(PathPause::Resting)
    }

    /// Most operations are unguarded vector loops. This runs as many as come next, with less ado.
    #[inline(always)]
    fn run_shortcuts(
        &mut self,
        operations: &[WarpOperation],
        other_paths: LaneMask,
        vectors: Option<Vectors>,
    ) {
        let mut pc = self.path.pc as usize;
        while let Some(operation) = operations.get(pc)
            && operation.guard.is_none()
            && let WarpAction::Compute { shortcut, .. } = &operation.action
            && let Some(vector_loop) = shortcut
        {
            vector_loop.run(&mut self.registers, operation.kept_of(other_paths), vectors);
            pc += 1;
        }
        self.path.pc = pc as u32;
    }

    #[inline(always)]
    pub(super) fn lanes_passing(&self, guard: RowGuard, vectors: Option<Vectors>) -> LaneMask {
        let predicate = &self.registers.narrow[guard.predicate as usize];
        let true_lanes = match vectors {
            Some(vectors) => vectors.true_lanes(predicate),
            None => predicate.true_lanes(),
        };
        if guard.is_negated {
            LaneMask::ALL.without(true_lanes)
        } else {
            true_lanes
        }
    }

    #[inline(never)]
    fn give(&mut self, result: Slot, lanes: LaneMask, value: u64) {
        self.registers
            .fill(result, value, LaneMask::ALL.without(lanes));
    }
}

/// For the formulas that have no vector loop.
#[inline(never)]
pub(super) fn compute_by_lane(
    computation: &Computation,
    registers: &mut RegisterRows,
    lanes: LaneMask,
) {
    for lane in lanes.iter() {
        let mut sources = [0; MOST_OPERANDS];
        for (value, &slot) in sources.iter_mut().zip(&computation.sources) {
            *value = registers.get(slot, lane);
        }
        let results = computation.formula.evaluate(sources);
        for (value, &slot) in results.into_iter().zip(&computation.results) {
            registers.set(slot, lane, value);
        }
    }
}
