//! Finds the line of work that a compiler has moved out of a loop.
//!
//! nvcc works out `row * width` once, ahead of the loop that uses it, and gives it the place of the loop's test.
//! A wrong `width` would then be blamed on the `for`.

use std::collections::{HashMap, HashSet};

use super::code::{DeviceAction, DeviceInput, DeviceStep, KernelCode};

impl DeviceStep {
    fn result(&self) -> Option<u32> {
        match self.action {
            DeviceAction::Move { result, .. } | DeviceAction::Compute { result, .. } => {
                Some(result)
            }
            _ => None,
        }
    }

    fn registers_read(&self) -> Vec<u32> {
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
    /// Gives each such step the place of the first step in a loop that uses its result.
    pub(super) fn place_hoisted_steps(&mut self, function: usize) {
        let all = self.functions[function].steps.clone();
        let mut in_loops = HashSet::new();
        for found in self.functions[function]
            .flow
            .iter()
            .flat_map(|flow| &flow.loops)
        {
            in_loops.extend(found.body.iter().map(|step| all.start + step));
        }
        let mut tests = HashSet::new();
        for &step in &in_loops {
            let is_a_jump = matches!(self.steps[step].action, DeviceAction::Jump { .. });
            if is_a_jump && self.leaves_a_loop(step) {
                tests.extend(self.source_of(step));
            }
        }
        let deciding = self.registers_that_decide(function);

        // Backwards, so that a step's users have their places already.
        let mut first_user = HashMap::new();
        for step in all.rev() {
            let has_a_tests_place = self.source_of(step).is_some_and(|at| tests.contains(&at));
            let mut place = in_loops.contains(&step).then_some(step);
            if has_a_tests_place {
                let result = self.steps[step].result();
                let result = result.filter(|result| !deciding.contains(result));
                place = result.and_then(|result| first_user.get(&result).copied());
            }
            if let Some(place) = place {
                self.steps[step].placed_as = self.steps[place].instruction;
                for register in self.steps[step].registers_read() {
                    first_user.insert(register, place);
                }
            }
        }
    }

    /// Those from which a jump's condition is worked out, with no load between.
    fn registers_that_decide(&self, function: usize) -> HashSet<u32> {
        let mut made_from: HashMap<u32, Vec<u32>> = HashMap::new();
        let mut pending = Vec::new();
        for step in &self.steps[self.functions[function].steps.clone()] {
            if let Some(result) = step.result() {
                made_from
                    .entry(result)
                    .or_default()
                    .extend(step.registers_read());
            } else if matches!(step.action, DeviceAction::Jump { .. }) {
                pending.extend(step.registers_read());
            }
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
