//! Recognises a loop that the compiler has unrolled.
//!
//! nvcc counts such a loop's turns ahead, takes them four at a time, and then takes those that are left over. No one
//! instruction is the source's test or its access any more, so a slip has to be tried on several at once.

use cuwhy_debuginfo::operator::{NumberKind, Operator};

use super::code::{DeviceAction, DeviceInput, DeviceStep, KernelCode};
use crate::graph::Making;

pub(crate) struct UnrolledLoop {
    /// Of the source's test.
    source: [u32; 3],
    /// The steps from which its jumps' conditions are worked out.
    pub control: Vec<usize>,
}

/// The `n` of `i <= n`.
pub(crate) struct InclusiveBound {
    pub register: u32,
    /// Those that decide the number of turns. An index may be worked out from the same register.
    pub readers: Vec<usize>,
}

impl DeviceStep {
    /// The register and the constant, if it applies this operator to such a pair.
    fn with_constant(&self, operator: Operator) -> Option<(u32, u64)> {
        let DeviceAction::Compute { making, inputs, .. } = &self.action else {
            return None;
        };
        let [
            (DeviceInput::Register(register), _),
            (DeviceInput::Literal(constant), _),
        ] = inputs[..]
        else {
            return None;
        };
        (*making == Making::Compute(operator)).then_some((register, constant))
    }

    fn compares_signed_numbers(&self) -> bool {
        let DeviceAction::Compute {
            making: Making::Compute(operator),
            ..
        } = self.action
        else {
            return false;
        };
        matches!(
            operator,
            Operator::Compare {
                kind: NumberKind::Signed,
                ..
            }
        )
    }
}

impl KernelCode<'_> {
    /// The one whose test this jump is a part of.
    pub(crate) fn unrolled_loop(&self, jump: usize) -> Option<UnrolledLoop> {
        let source = self.source_of(jump)?;
        let function = self.steps[jump].function;
        let mut jumps = self.jumps_of(function);
        jumps.retain(|&other| self.source_of(other) == Some(source));
        if !jumps.iter().any(|&jump| self.leaves_a_loop(jump)) {
            return None;
        }
        let deciding = self.registers_that_decide(function, &jumps);
        let mut control = Vec::new();
        for step in self.functions[function].steps.clone() {
            if self.steps[step]
                .result()
                .is_some_and(|result| deciding.contains(&result))
            {
                control.push(step);
            }
        }
        let counts_leftovers = |&step: &usize| {
            matches!(
                self.steps[step].with_constant(Operator::And),
                Some((_, 1 | 3 | 7 | 15))
            )
        };
        control
            .iter()
            .any(counts_leftovers)
            .then_some(UnrolledLoop { source, control })
    }

    /// Whether the compiler has recorded the step as a part of the loop's test.
    pub(crate) fn is_of_loop(&self, step: usize, found: &UnrolledLoop) -> bool {
        self.source_of_instruction(step, self.steps[step].instruction) == Some(found.source)
    }

    /// The bound to which the loop's own line adds 1, to count the turns.
    pub(crate) fn inclusive_bound(&self, found: &UnrolledLoop) -> Option<InclusiveBound> {
        for &step in &found.control {
            let Some((register, 1)) = self.steps[step].with_constant(Operator::Add) else {
                continue;
            };
            let is_on_another_line = self
                .source_of(step)
                .is_some_and(|at| at[1] != 0 && at != found.source);
            if is_on_another_line || self.adds_a_constant_in_place(step) {
                continue;
            }
            let mut readers = found.control.clone();
            readers.retain(|&reader| self.steps[reader].registers_read().contains(&register));
            // A loop that strides adds 1 as well, but to a quotient, which the test before its first turn does not read.
            if readers
                .iter()
                .any(|&reader| self.steps[reader].compares_signed_numbers())
            {
                return Some(InclusiveBound { register, readers });
            }
        }
        None
    }
}
