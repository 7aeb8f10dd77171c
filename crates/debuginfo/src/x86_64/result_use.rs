//! Decides whether a caller ever looks at the status that a call returns.

use std::collections::HashSet;

use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::ARGUMENTS;
use super::function::{Function, Holder, is_call, is_read};
use crate::{Frame, Space};

const STEP_LIMIT: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultUse {
    Discarded,
    Used,
    Unknown,
}

impl Space<'_> {
    /// `frames[0]` made the call. A function that returns the status leaves the matter to its own caller.
    pub fn result_use(&self, frames: &[Frame]) -> ResultUse {
        for frame in frames {
            match Function::of(self, frame)
                .map_or(Err(ResultUse::Unknown), |function| is_returned(&function))
            {
                Ok(true) => {}
                Ok(false) => return ResultUse::Discarded,
                Err(verdict) => return verdict,
            }
        }
        ResultUse::Unknown
    }
}

/// Follows each copy of the status along every path, until something reads or overwrites it.
fn is_returned(function: &Function) -> Result<bool, ResultUse> {
    let status = Holder::Register(Register::RAX);
    let mut pending: Vec<_> = function
        .successors(function.current)
        .map(|index| (index, status))
        .collect();
    let (mut seen, mut returned) = (HashSet::new(), false);
    let mut factory = InstructionInfoFactory::new();
    while let Some((index, holder)) = pending.pop() {
        if !seen.insert((index, holder)) {
            continue;
        } else if seen.len() > STEP_LIMIT {
            return Err(ResultUse::Unknown);
        }
        let instruction = &function.instructions[index];
        let is_argument =
            matches!(holder, Holder::Register(register) if ARGUMENTS.contains(&register));
        let info = factory.info(instruction);
        let reads = match holder {
            // Padding names registers without reading them.
            _ if instruction.mnemonic() == Mnemonic::Nop => false,
            Holder::Register(register) => info
                .used_registers()
                .iter()
                .any(|it| is_read(it.access()) && it.register().full_register() == register),
            Holder::Slot(slot) => {
                info.used_memory().iter().any(|it| is_read(it.access()))
                    && function.slot(index) == Some(slot)
            }
        };
        let mut next = Vec::new();
        if reads {
            next.push(copy_made_by(function, index).ok_or(ResultUse::Used)?);
        }
        if !function.writes(index).contains(&holder) {
            next.push(holder);
        }
        let ways_on = function.successors(index).count();
        match instruction.flow_control() {
            _ if is_call(instruction) && is_argument => return Err(ResultUse::Used),
            FlowControl::Return => returned |= holder == status,
            FlowControl::IndirectBranch => return Err(ResultUse::Unknown),
            FlowControl::UnconditionalBranch if ways_on < 1 => return Err(ResultUse::Unknown),
            FlowControl::ConditionalBranch if ways_on < 2 => return Err(ResultUse::Unknown),
            _ => {}
        }
        pending.extend(
            function
                .successors(index)
                .flat_map(|index| next.iter().map(move |&holder| (index, holder))),
        );
    }
    Ok(returned)
}

/// Where a plain move puts its operand, if only this function can read it there.
fn copy_made_by(function: &Function, index: usize) -> Option<Holder> {
    let instruction =
        Some(&function.instructions[index]).filter(|it| it.mnemonic() == Mnemonic::Mov)?;
    if instruction.op0_kind() == OpKind::Register {
        return Some(Holder::Register(instruction.op0_register().full_register()));
    }
    let slot = function
        .slot(index)
        .filter(|_| instruction.memory_base().is_gpr())?;
    // The slot may be a member of a struct whose address is taken, unless the debug info says that it is a scalar.
    let reach = function.scalar_at(index, slot).map_or(4096, |_| 1);
    (!function
        .exposed_slots()
        .iter()
        .any(|&start| slot.wrapping_sub(start) < reach))
    .then_some(Holder::Slot(slot))
}
