//! Which rows each operation reads and writes.

use crate::lanes::Slot;
use crate::matrix::MatrixStep;
use crate::operation::{
    AccessEffect, CallTarget, RowGuard, StackChange, WarpAction, WarpOperation,
};

impl RowGuard {
    pub(crate) fn slot(self) -> Slot {
        Slot {
            index: self.predicate,
            is_wide: false,
        }
    }
}

impl WarpOperation {
    /// Those that it reads, and those that it may leave as they are in some lanes.
    pub(crate) fn needed_slots(&self) -> Vec<Slot> {
        let mut slots = self.action.read_slots();
        if let Some(guard) = self.guard {
            slots.push(guard.slot());
            slots.extend(self.action.written_slots());
        }
        slots
    }
}

impl WarpAction {
    fn read_slots(&self) -> Vec<Slot> {
        match self {
            Self::Compute { computation, .. } => computation.sources.clone(),
            Self::Access(access) => match access.effect {
                AccessEffect::Load => vec![access.base],
                AccessEffect::PartialLoad { length } => vec![access.base, length],
                AccessEffect::Store => [&[access.base][..], &access.values].concat(),
                AccessEffect::Atomic {
                    operands: [first, second],
                    ..
                } => vec![access.base, first, second],
            },
            Self::Table { index, .. } => vec![*index],
            Self::Call(call) => match call.callee {
                CallTarget::Indirect { pointer } => vec![pointer],
                CallTarget::Direct(_) | CallTarget::Builtin(_) => Vec::new(),
            },
            Self::Barrier(barrier) => {
                let vote = barrier.vote.map(|vote| vote.predicate);
                [Some(barrier.number), barrier.threads, vote]
                    .into_iter()
                    .flatten()
                    .collect()
            }
            Self::Collective(collective) => vec![
                collective.members,
                collective.value,
                collective.selector,
                collective.bounds,
            ],
            Self::Matrix(step) => match &**step {
                MatrixStep::Multiply(product) => [&product.left, &product.right, &product.addend]
                    .map(|fragment| &fragment.registers[..])
                    .concat(),
                MatrixStep::Rearrange(rearrangement) => rearrangement.from.registers().into(),
            },
            Self::Sampler(step) if step.is_a_store() => {
                [step.place_slots(), step.values.clone()].concat()
            }
            Self::Sampler(step) => step.place_slots(),
            Self::Stack(change) => match **change {
                StackChange::Allocate { size, .. } => vec![size],
                StackChange::Restore { mark } => vec![mark],
                StackChange::Save { .. } => Vec::new(),
            },
            Self::Branch { .. }
            | Self::Return
            | Self::Exit
            | Self::Trap
            | Self::GiveWay
            | Self::Order(_)
            | Self::ActiveMask { .. }
            | Self::Clock { .. }
            | Self::Unsupported { .. } => Vec::new(),
        }
    }

    pub(crate) fn written_slots(&self) -> Vec<Slot> {
        match self {
            Self::Compute { computation, .. } => computation.results.clone(),
            Self::Access(access) if access.effect == AccessEffect::Store => Vec::new(),
            Self::Access(access) => access.values.clone(),
            Self::Barrier(barrier) => barrier.vote.iter().map(|vote| vote.result).collect(),
            Self::Collective(collective) => vec![collective.result, collective.flag],
            Self::Matrix(step) => match &**step {
                MatrixStep::Multiply(product) => product.sum.registers.clone(),
                MatrixStep::Rearrange(rearrangement) => rearrangement.to.registers().into(),
            },
            Self::Sampler(step) if step.is_a_store() => Vec::new(),
            Self::Sampler(step) => step.values.clone(),
            Self::Stack(change) => match **change {
                StackChange::Allocate { address, .. } => vec![address],
                StackChange::Save { mark } => vec![mark],
                StackChange::Restore { .. } => Vec::new(),
            },
            Self::ActiveMask { result } | Self::Clock { result } => vec![*result],
            Self::Branch { .. }
            | Self::Table { .. }
            | Self::Call(_)
            | Self::Return
            | Self::Exit
            | Self::Trap
            | Self::GiveWay
            | Self::Order(_)
            | Self::Unsupported { .. } => Vec::new(),
        }
    }
}
