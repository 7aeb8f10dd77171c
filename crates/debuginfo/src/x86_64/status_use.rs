//! Decides whether a caller ever looks at the status that a call returns.

use std::collections::HashSet;

use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::function::{MachineFunction, ValueHolder};
use super::instruction::{is_call, is_read};
use super::registers::ARGUMENTS;
use crate::frame::MachineFrame;
use crate::space::Space;

const STEP_LIMIT: usize = 200_000;
const STATUS: ValueHolder = ValueHolder::Register(Register::RAX);
/// How far before a slot the struct that holds it is taken to start, at the most.
const STRUCT_REACH: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusUse {
    Discarded,
    Used,
    Unknown,
}

impl Space<'_> {
    /// `frames[0]` made the call.
    pub fn result_use(&self, frames: &[MachineFrame]) -> StatusUse {
        for frame in frames {
            let Some(function) = MachineFunction::of(self, frame) else {
                break;
            };
            if let Some(verdict) = status_use_in(&function) {
                return verdict;
            }
        }
        StatusUse::Unknown
    }
}

/// Follows each copy of the status along every path, until something reads or overwrites it. `None`
/// if the function only returns it, which leaves the matter to its caller.
fn status_use_in(function: &MachineFunction) -> Option<StatusUse> {
    let first = function.successors(function.current);
    let mut pending: Vec<_> = first.map(|index| (index, STATUS)).collect();
    let mut seen = HashSet::new();
    let mut is_returned = false;
    let mut factory = InstructionInfoFactory::new();
    while let Some((index, holder)) = pending.pop() {
        if !seen.insert((index, holder)) {
            continue;
        }
        if seen.len() > STEP_LIMIT {
            return Some(StatusUse::Unknown);
        }
        let mut holders = Vec::new();
        if reads(function, index, holder, &mut factory) {
            match copy_made_by(function, index) {
                Some(copy) => holders.push(copy),
                None => return Some(StatusUse::Used),
            }
        }
        if !function.writes(index).contains(&holder) {
            holders.push(holder);
        }

        let instruction = &function.instructions[index];
        let is_argument =
            matches!(holder, ValueHolder::Register(register) if ARGUMENTS.contains(&register));
        if is_call(instruction) && is_argument {
            return Some(StatusUse::Used);
        }
        if may_jump_out(function, index) {
            return Some(StatusUse::Unknown);
        }
        is_returned |= instruction.flow_control() == FlowControl::Return && holder == STATUS;
        for next in function.successors(index) {
            pending.extend(holders.iter().map(|&holder| (next, holder)));
        }
    }
    (!is_returned).then_some(StatusUse::Discarded)
}

fn reads(
    function: &MachineFunction,
    index: usize,
    holder: ValueHolder,
    factory: &mut InstructionInfoFactory,
) -> bool {
    let instruction = &function.instructions[index];
    // Padding names registers without reading them.
    if instruction.mnemonic() == Mnemonic::Nop {
        return false;
    }
    let info = factory.info(instruction);
    match holder {
        ValueHolder::Register(register) => info
            .used_registers()
            .iter()
            .any(|used| is_read(used.access()) && used.register().full_register() == register),
        ValueHolder::Slot(slot) => {
            info.used_memory().iter().any(|used| is_read(used.access()))
                && function.slot(index) == Some(slot)
        }
    }
}

fn may_jump_out(function: &MachineFunction, index: usize) -> bool {
    let ways_inside = function.successors(index).count();
    match function.instructions[index].flow_control() {
        FlowControl::IndirectBranch => true,
        FlowControl::UnconditionalBranch => ways_inside < 1,
        FlowControl::ConditionalBranch => ways_inside < 2,
        _ => false,
    }
}

/// Where a plain move puts its operand, if only this function can read it there.
fn copy_made_by(function: &MachineFunction, index: usize) -> Option<ValueHolder> {
    let instruction = &function.instructions[index];
    if instruction.mnemonic() != Mnemonic::Mov {
        return None;
    }
    if instruction.op0_kind() == OpKind::Register {
        return Some(ValueHolder::Register(
            instruction.op0_register().full_register(),
        ));
    }
    let is_global = !instruction.memory_base().is_gpr();
    if is_global {
        return None;
    }
    let slot = function.slot(index)?;
    // Unless the debug info says otherwise, it may be a member of a struct whose address is taken.
    let reach = if function.has_scalar_at(index, slot) {
        1
    } else {
        STRUCT_REACH
    };
    let mut exposed = function.exposed_slots().into_iter();
    let is_exposed = exposed.any(|start| slot.wrapping_sub(start) < reach);
    (!is_exposed).then_some(ValueHolder::Slot(slot))
}
