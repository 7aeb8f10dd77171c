//! Barrier objects in shared memory. An arrival is an atomic operation that releases, and a test is
//! a load that acquires, so races are judged as they are around a lock.

use cuwhy_ptx::ir::{Flag, Instruction, Opcode, PtxOperand, ScalarType, Topic};

use super::builder::RoutineBuilder;
use super::memory::plain_access;
use crate::formula::{BarrierFormula, Combiner, Formula};
use crate::lanes::Slot;
use crate::operation::{AccessEffect, OrderStep, WarpAccess, WarpAction};
use crate::watch::Deed;

pub(super) fn lower(builder: &mut RoutineBuilder, instruction: &Instruction) -> Option<()> {
    let modifiers = &instruction.modifiers;
    // Counts of bytes serve only bulk copies, which are not emulated.
    if modifiers.has(Flag::ExpectTransfer) || instruction.topic() == Some(Topic::Clusters) {
        return None;
    }
    match (instruction.opcode, &instruction.operands[..]) {
        (Opcode::MbarrierInval, _) => Some(()),
        (Opcode::MbarrierInit, [_address, count]) => initialise(builder, instruction, count),
        (Opcode::MbarrierArrive | Opcode::MbarrierArriveDrop, [state, _address, count @ ..]) => {
            let state = builder.result(state)?;
            arrive(builder, instruction, state, count.first())
        }
        (Opcode::MbarrierTestWait | Opcode::MbarrierTryWait, [answer, _address, phase, ..]) => {
            test(builder, instruction, answer, phase)
        }
        // The thread's copies have been made already, so the arrival that they owe is due at once.
        (Opcode::CpAsyncMbarrierArrive, _) => {
            builder.emit(WarpAction::Order(OrderStep::AwaitCopies {
                groups_left: None,
            }));
            if modifiers.has(Flag::NoIncrement) {
                return arrive(builder, instruction, builder.sink(true), None);
            }
            builder.emit(WarpAction::Order(OrderStep::Fence {
                is_block_scoped: true,
            }));
            Some(())
        }
        _ => None,
    }
}

fn access_to_state(
    builder: &mut RoutineBuilder,
    instruction: &Instruction,
    effect: AccessEffect,
    value: Slot,
) -> Option<WarpAccess> {
    let [access] = instruction.accesses()[..] else {
        return None;
    };
    if access.is_remote {
        return None;
    }
    plain_access(builder, instruction, &access, effect, vec![value])
}

fn initialise(
    builder: &mut RoutineBuilder,
    instruction: &Instruction,
    count: &PtxOperand,
) -> Option<()> {
    let count = builder.source(count, ScalarType::U32)?;
    let state = builder.scratch_row(0, true);
    let store = access_to_state(builder, instruction, AccessEffect::Store, state)?;
    builder.compute(
        Formula::Barrier(BarrierFormula::InitialState),
        vec![count],
        vec![state],
    );
    builder.emit(WarpAction::Access(store.into()));
    Some(())
}

fn arrive(
    builder: &mut RoutineBuilder,
    instruction: &Instruction,
    old_state: Slot,
    count: Option<&PtxOperand>,
) -> Option<()> {
    let count = builder.source(count.unwrap_or(&PtxOperand::Integer(1)), ScalarType::U32)?;
    let effect = AccessEffect::Atomic {
        combiner: Combiner::Arrive {
            leaves: instruction.opcode == Opcode::MbarrierArriveDrop,
        },
        operands: [count; 2],
    };
    let mut update = access_to_state(builder, instruction, effect, old_state)?;
    update.manner.releases = true;
    update.manner.is_block_scoped = true;
    builder.emit(WarpAction::Access(update.into()));
    Some(())
}

fn test(
    builder: &mut RoutineBuilder,
    instruction: &Instruction,
    answer: &PtxOperand,
    phase: &PtxOperand,
) -> Option<()> {
    let formula = if instruction.modifiers.has(Flag::Parity) {
        BarrierFormula::HasPassedParity
    } else {
        BarrierFormula::HasPassedState
    };
    let state = builder.scratch_row(0, true);
    let mut load = access_to_state(builder, instruction, AccessEffect::Load, state)?;
    load.manner.deed = Deed::StrongRead;
    load.manner.acquires = true;
    let sources = vec![state, builder.source(phase, ScalarType::B64)?];
    let answer = builder.result(answer)?;
    builder.emit(WarpAction::Access(load.into()));
    builder.compute(Formula::Barrier(formula), sources, vec![answer]);
    builder.emit(WarpAction::GiveWay);
    Some(())
}
