//! What a preview does where it does not know a value: it leaves out all that depends on that, and
//! forgets whatever the part that is left out could change.

use super::interpret::PathPause;
use super::launch::LaunchStop;
use super::running::RunningPath;
use crate::lanes::LaneMask;
use crate::operation::{
    AccessEffect, Builtin, CallTarget, OrderStep, WarpAccess, WarpAction, WarpOperation,
};
use crate::watch::Taint;
use cuwhy_ptx::ir::StateSpace;

impl RunningPath<'_, '_> {
    pub(super) fn spend(&mut self, steps: u64) -> Result<(), LaunchStop> {
        self.worker.steps += steps;
        match &self.worker.launch.preview {
            Some(preview) if self.worker.steps > preview.step_limit => Err(LaunchStop::Undecided),
            _ => Ok(()),
        }
    }

    /// For lanes that may or may not run an operation.
    pub(super) fn pass_over(
        &mut self,
        operation: &WarpOperation,
        lanes: LaneMask,
    ) -> Result<Option<PathPause>, LaunchStop> {
        if !matches!(
            operation.action,
            WarpAction::Branch { .. } | WarpAction::Return
        ) {
            self.forget_effects(operation, lanes)?;
            return Ok(None);
        }
        let routine = self.path.frame.routine;
        let branch = self.path.pc as usize;
        let region = routine.flow().region(branch);
        self.spend(region.len() as u64)?;
        for index in region {
            self.forget_effects(&routine.operations[index], lanes)?;
        }
        // The last operation is a return.
        let meeting = routine
            .flow()
            .meeting(branch)
            .min(routine.operations.len() - 1);
        Ok(Some(PathPause::Skipping {
            lanes,
            to: meeting as u32,
        }))
    }

    fn forget_effects(
        &mut self,
        operation: &WarpOperation,
        lanes: LaneMask,
    ) -> Result<(), LaunchStop> {
        match &operation.action {
            WarpAction::Compute { computation, .. } => {
                for &result in &computation.results {
                    self.taint(result, lanes, Taint::UNKNOWN);
                }
            }
            &WarpAction::ActiveMask { result } | &WarpAction::Clock { result } => {
                self.taint(result, lanes, Taint::UNKNOWN)
            }
            WarpAction::Access(access) => self.forget_access(access, lanes),
            WarpAction::Order(step @ OrderStep::Fence { .. }) => self.note_order(*step, lanes),
            WarpAction::Call(call) if let CallTarget::Builtin(builtin) = call.callee => {
                self.pass_over_builtin(builtin)?
            }
            WarpAction::Branch { .. }
            | WarpAction::Table { .. }
            | WarpAction::Return
            | WarpAction::GiveWay
            | WarpAction::Trap => {}
            _ => return Err(LaunchStop::Undecided),
        }
        Ok(())
    }

    /// The device's heap is not previewed, and the program's output is the GPU's to print.
    pub(super) fn pass_over_builtin(&mut self, builtin: Builtin) -> Result<(), LaunchStop> {
        match builtin {
            Builtin::Printf | Builtin::Assert => Ok(()),
            Builtin::Malloc | Builtin::Free | Builtin::Runtime(_) => Err(LaunchStop::Undecided),
        }
    }

    /// For an access that may not happen, or whose address is not known.
    pub(super) fn forget_access(&mut self, access: &WarpAccess, lanes: LaneMask) {
        if access.effect != AccessEffect::Store {
            for &slot in &access.values {
                self.taint(slot, lanes, Taint::UNKNOWN);
            }
        }
        self.synchronise_by(access);
        if !access.writes() {
            return;
        }
        let may_be = |space| access.space == space || access.space == StateSpace::Generic;
        let forgotten = &self.block.forgotten;
        forgotten
            .shared
            .update(|was| was || may_be(StateSpace::Shared));
        forgotten
            .local
            .update(|was| was || may_be(StateSpace::Local) || may_be(StateSpace::Parameter));
        self.worker.has_forgotten_global |= may_be(StateSpace::Global);
    }
}
