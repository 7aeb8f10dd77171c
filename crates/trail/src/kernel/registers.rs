//! Which registers a step reads and writes, and which of them decide a jump.

use std::collections::{HashMap, HashSet};

use cuwhy_evidence::ThreadNumber;

use super::code::{DeviceAction, DeviceInput, DeviceStep, KernelCode};

impl DeviceStep {
    pub(super) fn result(&self) -> Option<u32> {
        match self.action {
            DeviceAction::Move { result, .. } | DeviceAction::Compute { result, .. } => {
                Some(result)
            }
            _ => None,
        }
    }

    pub(super) fn registers_read(&self) -> Vec<u32> {
        let mut inputs = match &self.action {
            DeviceAction::Move { from, .. } => vec![*from],
            DeviceAction::Compute { inputs, .. } => inputs.iter().map(|input| input.0).collect(),
            DeviceAction::Access(access) => {
                [&[DeviceInput::Register(access.address)], &access.stored[..]].concat()
            }
            DeviceAction::Jump { index, .. } => vec![*index],
            _ => Vec::new(),
        };
        inputs.extend(self.guard.map(|guard| DeviceInput::Register(guard.0)));
        let mut registers = Vec::new();
        for input in inputs {
            if let DeviceInput::Register(register) = input {
                registers.push(register);
            }
        }
        registers
    }
}

impl KernelCode<'_> {
    /// Which of a thread's numbers an input of this step is, if it is always that.
    pub(crate) fn thread_number_in(&self, step: usize, input: DeviceInput) -> Option<ThreadNumber> {
        let register = match input {
            DeviceInput::Thread(number) => return Some(number),
            DeviceInput::Register(register) => register,
            _ => return None,
        };
        let all = &self.steps[self.functions[self.steps[step].function].steps.clone()];
        let mut makers = all.iter().filter(|maker| maker.result() == Some(register));
        match (&makers.next()?.action, makers.next()) {
            (
                DeviceAction::Move {
                    from: DeviceInput::Thread(number),
                    ..
                },
                None,
            ) => Some(*number),
            _ => None,
        }
    }

    pub(super) fn jumps_of(&self, function: usize) -> Vec<usize> {
        let all = self.functions[function].steps.clone();
        let is_a_jump =
            |&step: &usize| matches!(self.steps[step].action, DeviceAction::Jump { .. });
        all.filter(is_a_jump).collect()
    }

    /// Those from which the jumps' conditions are worked out, with no load between.
    pub(super) fn registers_that_decide(&self, function: usize, jumps: &[usize]) -> HashSet<u32> {
        let mut made_from: HashMap<u32, Vec<u32>> = HashMap::new();
        for step in &self.steps[self.functions[function].steps.clone()] {
            if let Some(result) = step.result() {
                let inputs = made_from.entry(result).or_default();
                inputs.extend(step.registers_read());
            }
        }
        let mut pending = Vec::new();
        for &jump in jumps {
            pending.extend(self.steps[jump].registers_read());
        }
        let mut deciding = HashSet::new();
        while let Some(register) = pending.pop() {
            if deciding.insert(register) {
                pending.extend(made_from.get(&register).into_iter().flatten());
            }
        }
        deciding
    }
}
