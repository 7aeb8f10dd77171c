//! Follows taints through a path's operations, while its warp has any or races are watched.

use cuwhy_evidence::{Problem, UnsetUsage};

use super::interpret::PathPause;
use super::launch::LaunchStop;
use super::running::RunningPath;
use crate::formula::MOST_OPERANDS;
use crate::lanes::{LaneMask, Slot};
use crate::operation::{
    CallTarget, Computation, OrderStep, StackChange, WarpAction, WarpOperation,
};
use crate::watch::{ByteState, Taint, UnsetOrigin, propagate};

/// What is to be done with an operation once it has been looked at.
pub(super) enum Observed {
    Run(LaneMask),
    Pause(PathPause),
}

impl RunningPath<'_, '_> {
    #[inline(always)]
    pub(super) fn needs_observing(&self) -> bool {
        self.worker.races.is_some()
            || !self.taints.is_empty()
            || self.worker.launch.preview.is_some()
    }

    pub(super) fn tainted(&self, slot: Slot) -> LaneMask {
        self.taints.lanes(self.path.frame.in_warp(slot))
    }

    pub(super) fn taint_of(&self, slot: Slot, lane: usize) -> Taint {
        self.taints.get(self.path.frame.in_warp(slot), lane)
    }

    pub(super) fn taint(&mut self, slot: Slot, lanes: LaneMask, taint: Taint) {
        self.taints.set(self.path.frame.in_warp(slot), lanes, taint);
    }

    /// `lanes` are those that pass its guard.
    #[inline(never)]
    pub(super) fn before(
        &mut self,
        operation: &WarpOperation,
        mut lanes: LaneMask,
    ) -> Result<Observed, LaunchStop> {
        self.spend(1)?;
        if let Some(guard) = operation.guard {
            let unknown = self.use_value(guard.slot(), self.path.lanes, UnsetUsage::Test);
            if !unknown.is_empty() {
                if let Some(pause) = self.pass_over(operation, unknown)? {
                    return Ok(Observed::Pause(pause));
                }
                lanes = lanes.without(unknown);
            }
        }
        if lanes.is_empty() {
            return Ok(Observed::Run(lanes));
        }
        match &operation.action {
            WarpAction::Compute { computation, .. } => self.before_computing(computation, lanes),
            WarpAction::Table { index, .. } => {
                self.require_known(*index, lanes, UnsetUsage::Test)?
            }
            WarpAction::Call(call) if let CallTarget::Indirect { pointer } = call.callee => {
                self.require_known(pointer, lanes, UnsetUsage::Address)?
            }
            WarpAction::Call(call)
                if let CallTarget::Builtin(builtin) = call.callee
                    && self.worker.launch.preview.is_some() =>
            {
                self.pass_over_builtin(builtin)?;
                lanes = LaneMask::NONE;
            }
            WarpAction::Collective(collective) => {
                self.require_known(collective.members, lanes, UnsetUsage::Test)?
            }
            &WarpAction::Clock { result } if self.worker.launch.preview.is_some() => {
                self.taint(result, lanes, Taint::UNKNOWN)
            }
            &WarpAction::Clock { result } | &WarpAction::ActiveMask { result } => {
                self.taint(result, lanes, Taint::NONE)
            }
            WarpAction::Stack(change) => match **change {
                StackChange::Allocate { address, size } => {
                    self.require_known(size, lanes, UnsetUsage::Address)?;
                    self.taint(address, lanes, Taint::NONE);
                }
                StackChange::Save { mark } => self.taint(mark, lanes, Taint::NONE),
                StackChange::Restore { .. } => {}
            },
            WarpAction::Order(step) => self.note_order(*step, lanes),
            _ => {}
        }
        Ok(Observed::Run(lanes))
    }

    pub(super) fn note_order(&mut self, step: OrderStep, lanes: LaneMask) {
        let (block, warp) = (self.block.number, self.warp);
        let Some(races) = &mut self.worker.races else {
            return;
        };
        match step {
            OrderStep::Fence { is_block_scoped } => races.release(block, warp, is_block_scoped),
            OrderStep::CommitCopies => races.commit_copies(block, warp, lanes),
            OrderStep::AwaitCopies { groups_left } => {
                races.await_copies(block, warp, lanes, groups_left)
            }
        }
    }

    fn before_computing(&mut self, computation: &Computation, lanes: LaneMask) {
        let mut tainted = LaneMask::NONE;
        for &source in &computation.sources {
            tainted = tainted | (self.tainted(source) & lanes);
        }
        for lane in tainted.iter() {
            let mut values = [0; MOST_OPERANDS];
            let mut taints = [Taint::NONE; MOST_OPERANDS];
            for (index, &source) in computation.sources.iter().enumerate() {
                values[index] = self.registers.get(source, lane);
                taints[index] = self.taint_of(source, lane);
            }
            let results = propagate(&computation.formula, values, taints);
            for (&slot, taint) in computation.results.iter().zip(results) {
                self.taint(slot, LaneMask::only(lane), taint);
            }
        }
        self.worker.steps += u64::from(tainted.count()) / 4;
        for &slot in &computation.results {
            self.taint(slot, lanes.without(tainted), Taint::NONE);
        }
    }

    fn require_known(
        &mut self,
        slot: Slot,
        lanes: LaneMask,
        usage: UnsetUsage,
    ) -> Result<(), LaunchStop> {
        if self.use_value(slot, lanes, usage).is_empty() {
            Ok(())
        } else {
            Err(LaunchStop::Undecided)
        }
    }

    /// Reports an unset value that decides what the lanes do. Returns those for which it is unknown.
    pub(super) fn use_value(&mut self, slot: Slot, lanes: LaneMask, usage: UnsetUsage) -> LaneMask {
        let mut unknown = LaneMask::NONE;
        for lane in (self.tainted(slot) & lanes).iter() {
            let taint = self.taint_of(slot, lane);
            if taint.is_unknown() {
                unknown.insert(lane);
            } else {
                self.report_use(taint.state, lane, Some(usage));
            }
        }
        unknown
    }

    /// With no usage, the value is only stored among the kernel's results.
    pub(super) fn report_use(&mut self, state: ByteState, lane: usize, usage: Option<UnsetUsage>) {
        // A library's own tests may come first, so each line that uses it gets its turn.
        if !self.worker.used.insert((state.0, self.place())) {
            return;
        }
        let fault = match (self.worker.launch.origins.get(state), usage) {
            (Some(UnsetOrigin::Shuffle(fault)), _) => fault,
            (Some(UnsetOrigin::Memory(source)), Some(usage)) => *self.fault(
                lane,
                Problem::Unset {
                    usage,
                    source: source.into(),
                },
            ),
            _ => return,
        };
        let line = crate::watch::line_key(&fault.stack);
        self.worker.note_hazard(self.block, (line, state.0), fault);
    }
}
