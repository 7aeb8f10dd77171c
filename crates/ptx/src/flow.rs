//! The ways between a function's instructions, and what defines its registers.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::ir::{ControlFlow, PtxFunction, PtxOperand};

impl PtxFunction {
    /// Where a branch may go. The index one past the last instruction is the function's end.
    pub fn targets(&self, index: usize) -> Vec<usize> {
        let instruction = &self.instructions[index];
        let mut targets = Vec::new();
        if instruction.control_flow() == ControlFlow::Branch
            && let Some(labels) = instruction.operands.last()
        {
            for label in labels.parts() {
                if let PtxOperand::Label(target) = label {
                    targets.push(*target as usize);
                }
            }
        }
        targets
    }

    pub fn falls_through(&self, index: usize) -> bool {
        let instruction = &self.instructions[index];
        let goes_on = matches!(
            instruction.control_flow(),
            ControlFlow::Next | ControlFlow::Call
        );
        goes_on || instruction.guard.is_some()
    }

    pub fn successors(&self, index: usize) -> Vec<usize> {
        let mut successors = self.targets(index);
        if self.falls_through(index) {
            successors.push(index + 1);
        }
        successors.retain(|&next| next < self.instructions.len());
        successors
    }

    /// The straight runs of instructions, in order. Each ends at a label, a branch or a call.
    pub fn basic_blocks(&self) -> Vec<Range<usize>> {
        let mut edges = BTreeSet::from([0, self.instructions.len()]);
        for (index, instruction) in self.instructions.iter().enumerate() {
            if instruction.control_flow() != ControlFlow::Next {
                edges.insert(index + 1);
                edges.extend(self.targets(index));
            }
        }
        let ends = edges.iter().skip(1);
        let blocks = edges.iter().zip(ends);
        blocks.map(|(&start, &end)| start..end).collect()
    }

    /// For each register, the instructions that write it.
    pub fn definitions(&self) -> Vec<Vec<usize>> {
        let mut definitions = vec![Vec::new(); self.registers.len()];
        for (index, instruction) in self.instructions.iter().enumerate() {
            for register in instruction.written_registers() {
                definitions[register as usize].push(index);
            }
        }
        definitions
    }

    /// The registers that are set before an instruction and surely needed after it.
    pub fn kept_across(&self, index: usize) -> Vec<u32> {
        let definitions = self.definitions();
        let is_older = |register: &u32| {
            let writers = &definitions[*register as usize];
            writers.iter().all(|&writer| writer < index)
        };
        let mut is_seen = vec![false; self.instructions.len()];
        let mut pending = vec![index];
        let mut kept = BTreeSet::new();
        while let Some(current) = pending.pop() {
            for next in self.successors(current) {
                if next > index && !is_seen[next] {
                    is_seen[next] = true;
                    pending.push(next);
                    let read = self.instructions[next].read_registers();
                    kept.extend(read.into_iter().filter(is_older));
                }
            }
        }
        kept.into_iter().collect()
    }
}
