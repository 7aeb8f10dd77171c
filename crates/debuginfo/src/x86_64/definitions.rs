//! Finds the instructions that could last have written a register or a stack slot.

use std::collections::HashSet;
use std::ops::Range;

use iced_x86::{Instruction, Mnemonic};

use super::convention::RED_ZONE;
use super::function::{MachineFunction, ValueHolder};
use super::instruction::is_call;
use crate::address::CodeAddress;

/// Without debug info, a slot is taken to lie at most this far into its variable.
const UNKNOWN_REACH: u64 = 64;

/// The moment just before an instruction runs.
#[derive(Clone)]
pub(super) struct Point<'a> {
    pub function: &'a MachineFunction<'a>,
    pub predecessors: &'a [Vec<usize>],
    /// Of the function's frame on the stack.
    pub depth: usize,
    pub index: usize,
    /// What has been written between then and where the frame is now.
    pub written: HashSet<ValueHolder>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Definer {
    /// The holder had its value when the function was entered.
    Entry,
    Instruction(usize),
}

#[derive(Default)]
pub(super) struct ReachingDefinitions {
    pub found: Vec<Definer>,
    /// Some way leads here from a place that is not known, such as a table of jumps.
    pub is_incomplete: bool,
    /// The holder was stepped along, as in `p++`.
    pub was_advanced: bool,
    pub passed_a_call: bool,
    pub written: HashSet<ValueHolder>,
}

fn adds_a_constant(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Add | Mnemonic::Sub)
        && instruction.try_immediate(1).is_ok()
}

impl Point<'_> {
    pub(super) fn instruction(&self) -> &Instruction {
        &self.function.instructions[self.index]
    }

    pub(super) fn pc(&self) -> CodeAddress {
        self.function.address(self.index)
    }

    /// The address of the instruction's memory operand, if it is the same each time.
    pub(super) fn slot(&self) -> Option<u64> {
        self.function.slot(self.index)
    }

    pub(super) fn definitions(&self, holder: ValueHolder) -> ReachingDefinitions {
        let mut definitions = ReachingDefinitions::default();
        let mut pending = vec![self.index];
        let mut seen = HashSet::new();
        while let Some(after) = pending.pop() {
            if after == 0 {
                definitions.found.push(Definer::Entry);
            } else if self.predecessors[after].is_empty() {
                definitions.is_incomplete = true;
            }
            for &index in &self.predecessors[after] {
                if !seen.insert(index) {
                    continue;
                }
                let instruction = &self.function.instructions[index];
                let writes = self.function.writes(index);
                let writes_holder = writes.contains(&holder);
                definitions.written.extend(writes);
                if writes_holder && !self.is_step_of_a_loop(index, holder) {
                    definitions.found.push(Definer::Instruction(index));
                    continue;
                }
                definitions.was_advanced |= writes_holder;
                definitions.passed_a_call |= is_call(instruction);
                pending.push(index);
            }
        }
        definitions
    }

    /// Adding a constant to what has only just been set is one more part of a sum instead.
    fn is_step_of_a_loop(&self, index: usize, holder: ValueHolder) -> bool {
        let leads_straight_on = |&earlier: &usize| self.predecessors[earlier + 1] == [earlier];
        let mut just_before = (0..index).rev().take(8).take_while(leads_straight_on);
        adds_a_constant(&self.function.instructions[index])
            && !just_before.any(|earlier| self.function.writes(earlier).contains(&holder))
    }

    /// Whether no instruction on any way here has written these bytes of the frame, or taken their address.
    pub(super) fn is_untouched(&self, bytes: &Range<u64>) -> bool {
        let frame = self.function.frame;
        let own = frame.stack_pointer().saturating_sub(RED_ZONE)..frame.base.unwrap_or(0);
        if !own.contains(&bytes.start) || !self.function.starts_at_a_call() {
            return false;
        }
        let mut pending = vec![self.index];
        let mut seen = HashSet::new();
        while let Some(after) = pending.pop() {
            if after > 0 && self.predecessors[after].is_empty() {
                return false;
            }
            for &index in &self.predecessors[after] {
                if self.may_set(index, bytes) {
                    return false;
                }
                if seen.insert(index) {
                    pending.push(index);
                }
            }
        }
        true
    }

    fn may_set(&self, index: usize, bytes: &Range<u64>) -> bool {
        let instruction = &self.function.instructions[index];
        if let Some(slot) = self.function.exposed_by(index) {
            return bytes.contains(&slot);
        }
        let Some(slot) = self.function.slot(index) else {
            return false;
        };
        let end = slot.saturating_add(instruction.memory_size().size().max(1) as u64);
        let is_written = self
            .function
            .writes(index)
            .contains(&ValueHolder::Slot(slot));
        is_written && slot < bytes.end && bytes.start < end
    }

    /// Whether other code may have written this slot.
    pub(super) fn is_exposed(&self, slot: u64) -> bool {
        let frame = self.function.frame;
        let own = frame.stack_pointer().saturating_sub(RED_ZONE)..frame.base.unwrap_or(0);
        if !own.contains(&slot) {
            return true;
        }
        let mut variables = self.function.variables(self.index);
        let offset = variables.find_map(|variable| variable.offset_of(slot));
        let reach = offset.unwrap_or(UNKNOWN_REACH);
        let mut exposed = self.function.exposed_slots().into_iter();
        exposed.any(|start| slot.wrapping_sub(start) <= reach)
    }
}
