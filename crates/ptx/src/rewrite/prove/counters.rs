//! Writes the steps that give the range of a register that a loop changes.

use cuwhy_abi::proof::{ProofStep, RangeOperation, StepIndex};

use super::division::Scaled;
use super::ranges::Prover;
use super::terms::{Facts, Term};
use super::values::ThreadState;

/// A register's value as a loop is entered, and what each turn adds to it.
struct Progression {
    first: StepIndex,
    step: StepIndex,
}

impl Prover<'_> {
    /// `after` is the state as the loop goes round again.
    fn progression(
        &mut self,
        header: usize,
        register: u32,
        after: &ThreadState,
    ) -> Option<Progression> {
        let before = &self.walk.loops.get(&header)?.before;
        let (first, facts) = (*before.registers.get(&register)?, before.facts.clone());
        let bits = self.subjects.function.register_type(register).bits;
        let next = *after.registers.get(&register)?;
        let sum = self.walk.terms.split(next, header, bits)?;
        if sum.register != register {
            return None;
        }
        Some(Progression {
            first: self.operand(first, &facts)?,
            step: self.operand(sum.added, &facts)?,
        })
    }

    /// At the start of any turn.
    pub(super) fn carried(&mut self, header: usize, register: u32) -> Option<StepIndex> {
        let walked = self.walk.loops.get(&header)?;
        let facts = walked.before.facts.clone();
        let first = *walked.before.registers.get(&register)?;
        let after = self.walk.merge(walked.after.clone());
        let next = *after.registers.get(&register)?;
        let own = self.walk.terms.add(Term::Carried { header, register });
        let bits = self.subjects.function.register_type(register).bits;
        let first = self.operand(first, &facts)?;

        let scaled = self.walk.terms.as_scaled(next, own);
        if bits >= 32 && scaled.is_some_and(Scaled::is_shrinking) {
            let zero = self.step(ProofStep::Constant(0))?;
            let all = self.apply(RangeOperation::Either, first, zero)?;
            return self.apply(RangeOperation::IfSmall, all, first);
        }
        let growth = self.walk.terms.growth(next, own).filter(|_| bits >= 32);
        let later = match self.counted(header, register, &facts, &after) {
            Some(counted) => counted,
            None if growth.is_some() => self.not_negative()?,
            None => self.step(ProofStep::Unknown)?,
        };
        let mut later = self.step(ProofStep::Signed(later, bits))?;
        // In a grid-stride loop only its own condition knows that the last thread makes fewer turns.
        for fact in after.facts.iter() {
            if fact.subject == next {
                let bound = self.operand(fact.other, &facts)?;
                later = self.step(ProofStep::Where(later, fact.relation, bound))?;
            }
        }
        let all = self.apply(RangeOperation::Either, first, later)?;
        let Some(factor) = growth else {
            return Some(all);
        };
        // It was taken not to be negative, which holds if it can't grow so far that it wraps round.
        let factor = self.step(ProofStep::Constant(factor))?;
        let grown = self.apply(RangeOperation::Multiply, all, factor)?;
        self.apply(RangeOperation::IfSmall, all, grown)
    }

    fn not_negative(&mut self) -> Option<StepIndex> {
        let any = self.step(ProofStep::Unknown)?;
        self.step(ProofStep::Unsigned(any, 31))
    }

    /// Its first value plus its step times the turns.
    fn counted(
        &mut self,
        header: usize,
        register: u32,
        facts: &Facts,
        after: &ThreadState,
    ) -> Option<StepIndex> {
        let Progression { first, step } = self.progression(header, register, after)?;
        let turns = self.turns(header, facts, after)?;
        let added = self.apply(RangeOperation::Multiply, step, turns)?;
        self.apply(RangeOperation::Add, first, added)
    }

    /// How often a loop has gone round, which each condition for doing so may limit. `facts` hold
    /// before the loop.
    fn turns(&mut self, header: usize, facts: &Facts, after: &ThreadState) -> Option<StepIndex> {
        let mut turns = None;
        for condition in after.facts.iter() {
            if facts.contains(condition) {
                continue;
            }
            let relation = condition.relation;
            let Some(counter) = self
                .walk
                .terms
                .split(condition.subject, header, relation.bits)
            else {
                continue;
            };
            let counter_bits = self.subjects.function.register_type(counter.register).bits;
            // An offset that changed from turn to turn could carry the counter past its bound.
            if !self.walk.terms.is_uniform(counter.added) || counter_bits < relation.bits {
                continue;
            }
            let Some(Progression { first, step }) =
                self.progression(header, counter.register, after)
            else {
                continue;
            };
            let offset = self.operand(counter.added, facts)?;
            let bound = self.operand(condition.other, facts)?;
            let first = self.apply(RangeOperation::Add, first, offset)?;
            let first = self.step(ProofStep::Signed(first, relation.bits))?;
            let limit = self.step(ProofStep::Turns {
                first,
                step,
                relation,
                bound,
            })?;
            turns = Some(self.accumulate(RangeOperation::Least, turns, limit)?);
        }
        turns
    }
}
