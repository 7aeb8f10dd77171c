//! Passes over a proof's finished steps.

use cuwhy_abi::proof::{ProofStep, RangeOperation, StepIndex};

/// Only the steps that a requirement rests on, with the launch's inputs first.
pub(super) fn compact(steps: &[ProofStep]) -> Vec<ProofStep> {
    let mut is_needed = vec![false; steps.len()];
    for (index, mut step) in steps.iter().copied().enumerate().rev() {
        is_needed[index] |= matches!(step, ProofStep::Require { .. });
        if is_needed[index] {
            step.visit_sources(|&mut source| is_needed[usize::from(source)] = true);
        }
    }
    let mut order: Vec<usize> = (0..steps.len()).filter(|&index| is_needed[index]).collect();
    order.sort_by_key(|&index| !steps[index].is_input());

    let mut new_index = vec![0; steps.len()];
    let mut kept = Vec::new();
    for index in order {
        let mut step = steps[index];
        step.visit_sources(|source| *source = new_index[usize::from(*source)]);
        new_index[index] = kept.len() as StepIndex;
        kept.push(step);
    }
    kept
}

/// For each step, whether its range is likely as wide as an unknown number's. It is only a guess.
pub(super) fn unbounded(steps: &[ProofStep]) -> Vec<bool> {
    const NARROW_BITS: u8 = 16;
    let mut all: Vec<bool> = Vec::new();
    for &step in steps {
        let of = |index: StepIndex| all[usize::from(index)];
        all.push(match step {
            ProofStep::Unknown => true,
            ProofStep::Apply(RangeOperation::And | RangeOperation::Least, first, second)
            | ProofStep::Where(first, _, second) => of(first) && of(second),
            ProofStep::Apply(RangeOperation::Given | RangeOperation::IfSmall, value, _) => {
                of(value)
            }
            ProofStep::Apply(RangeOperation::Remainder, _, divisor) => of(divisor),
            ProofStep::Apply(_, first, second) => of(first) || of(second),
            ProofStep::Signed(value, bits) | ProofStep::Unsigned(value, bits) => {
                of(value) && bits > NARROW_BITS
            }
            ProofStep::Turns {
                first, step, bound, ..
            } => of(first) || of(step) || of(bound),
            _ => false,
        });
    }
    all
}
