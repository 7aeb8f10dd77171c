//! The ways between a function's instructions, and what defines its registers.

use crate::{Function, Operand};

impl Function {
    /// Where a branch may go. The index one past the last instruction is the function's end.
    pub fn targets(&self, index: usize) -> Vec<usize> {
        let branch =
            Some(&self.instructions[index]).filter(|it| matches!(it.name(), "bra" | "brx"));
        let labels = branch
            .and_then(|it| it.operands.last())
            .map(Operand::parts)
            .unwrap_or_default();
        labels
            .into_iter()
            .filter_map(|it| {
                if let Operand::Label(target) = it {
                    Some(*target as usize)
                } else {
                    None
                }
            })
            .collect()
    }

    pub fn falls_through(&self, index: usize) -> bool {
        let instruction = &self.instructions[index];
        instruction.guard.is_some()
            || !matches!(instruction.name(), "bra" | "brx" | "ret" | "exit" | "trap")
    }

    pub fn successors(&self, index: usize) -> impl Iterator<Item = usize> + use<> {
        let length = self.instructions.len();
        self.targets(index)
            .into_iter()
            .chain(self.falls_through(index).then_some(index + 1))
            .filter(move |&it| it < length)
    }

    /// For each register, the instructions that write it.
    pub fn definitions(&self) -> Vec<Vec<usize>> {
        let mut definitions = vec![Vec::new(); self.registers.len()];
        for (index, instruction) in self.instructions.iter().enumerate() {
            instruction
                .written_registers()
                .into_iter()
                .for_each(|register| definitions[register as usize].push(index));
        }
        definitions
    }

    /// The registers that are set before an instruction and surely needed after it.
    pub fn kept_across(&self, index: usize) -> Vec<u32> {
        let definitions = self.definitions();
        let (mut seen, mut pending, mut kept) = (
            vec![false; self.instructions.len()],
            vec![index],
            Vec::new(),
        );
        while let Some(at) = pending.pop() {
            for next in self
                .successors(at)
                .filter(|&next| next > index && !std::mem::replace(&mut seen[next], true))
            {
                let is_older =
                    |register: &u32| definitions[*register as usize].iter().all(|&at| at < index);
                kept.extend(
                    self.instructions[next]
                        .read_registers()
                        .into_iter()
                        .filter(is_older),
                );
                pending.push(next);
            }
        }
        kept.sort_unstable();
        kept.dedup();
        kept
    }
}
