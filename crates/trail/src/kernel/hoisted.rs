//! Finds the line of work that a compiler has moved out of a loop.
//!
//! nvcc works out `row * width` once, ahead of the loop that uses it, and gives it the place of the loop's test.
//! A wrong `width` would then be blamed on the `for`.

use std::collections::{HashMap, HashSet};

use super::code::KernelCode;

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
        let jumps = self.jumps_of(function);
        let mut tests = HashSet::new();
        for &step in &jumps {
            if self.leaves_a_loop(step) {
                tests.extend(self.source_of(step));
            }
        }
        let deciding = self.registers_that_decide(function, &jumps);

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
}
