//! Writes the steps that give a term's range.

use std::collections::{HashMap, HashSet};

use cuwhy_abi::proof::{Order, ProofStep, RangeOperation, Relation, StepIndex};

use super::terms::{Fact, Facts, MergedValue, Moved, Term, TermId};
use super::walk::KernelWalk;
use crate::rewrite::subjects::Subjects;

/// These bound the work, and the stack that it takes.
const WORK_LIMIT: usize = 200_000;
const DEPTH_LIMIT: usize = 300;

/// Its methods give `None` when no steps can be written, as when there would be too many.
pub(super) struct Prover<'a> {
    pub subjects: &'a Subjects<'a>,
    pub walk: KernelWalk<'a>,
    pub steps: Vec<ProofStep>,
    pub step_limit: usize,
    positions: HashMap<ProofStep, StepIndex>,
    known: HashMap<(TermId, Facts), StepIndex>,
    /// The terms that are being worked out, which say nothing about themselves.
    open: HashSet<TermId>,
}

impl<'a> Prover<'a> {
    pub(super) fn new(subjects: &'a Subjects<'a>, walk: KernelWalk<'a>, step_limit: usize) -> Self {
        Self {
            subjects,
            walk,
            steps: Vec::new(),
            step_limit,
            positions: HashMap::new(),
            known: HashMap::new(),
            open: HashSet::new(),
        }
    }

    pub(super) fn step(&mut self, step: ProofStep) -> Option<StepIndex> {
        if let Some(&known) = self.positions.get(&step) {
            return Some(known);
        }
        if self.steps.len() >= self.step_limit {
            return None;
        }
        let position = self.steps.len() as StepIndex;
        self.steps.push(step);
        self.positions.insert(step, position);
        Some(position)
    }

    pub(super) fn apply(
        &mut self,
        operation: RangeOperation,
        first: StepIndex,
        second: StepIndex,
    ) -> Option<StepIndex> {
        let is_zero = |index: StepIndex| self.steps[usize::from(index)] == ProofStep::Constant(0);
        match operation {
            RangeOperation::Add | RangeOperation::Subtract if is_zero(second) => Some(first),
            RangeOperation::Add if is_zero(first) => Some(second),
            _ => self.step(ProofStep::Apply(operation, first, second)),
        }
    }

    pub(super) fn less(&mut self, value: StepIndex, number: i64) -> Option<StepIndex> {
        let number = self.step(ProofStep::Constant(number))?;
        self.apply(RangeOperation::Subtract, value, number)
    }

    /// Applies an operation to the result so far, if there is one, and the next value.
    pub(super) fn accumulate(
        &mut self,
        operation: RangeOperation,
        so_far: Option<StepIndex>,
        next: StepIndex,
    ) -> Option<StepIndex> {
        match so_far {
            Some(so_far) => self.apply(operation, so_far, next),
            None => Some(next),
        }
    }

    /// The value, or nothing if the fact can't hold.
    pub(super) fn if_possible(
        &mut self,
        value: StepIndex,
        fact: &Fact,
        facts: &Facts,
    ) -> Option<StepIndex> {
        let possible = self.range(fact.subject, facts)?;
        self.apply(RangeOperation::Given, value, possible)
    }

    /// The same for all facts but those about single threads, which are seldom worth their steps.
    pub(super) fn if_reached(&mut self, mut value: StepIndex, facts: &Facts) -> Option<StepIndex> {
        for fact in facts.iter() {
            if self.walk.terms.is_uniform(fact.subject) {
                value = self.if_possible(value, fact, facts)?;
            }
        }
        Some(value)
    }

    /// The values that a term has where the facts hold.
    pub(super) fn range(&mut self, id: TermId, facts: &Facts) -> Option<StepIndex> {
        if let Some(&known) = self.known.get(&(id, facts.clone())) {
            return Some(known);
        }
        if self.known.len() > WORK_LIMIT || self.open.len() > DEPTH_LIMIT {
            return None;
        }
        if !self.open.insert(id) {
            return self.step(ProofStep::Unknown);
        }
        let range = self.restricted(id, facts);
        self.open.remove(&id);
        self.known.insert((id, facts.clone()), range?);
        range
    }

    fn restricted(&mut self, id: TermId, facts: &Facts) -> Option<StepIndex> {
        let mut range = self.unrestricted(id, facts)?;
        for fact in facts.iter() {
            if fact.subject == id {
                let other = self.operand(fact.other, facts)?;
                range = self.step(ProofStep::Where(range, fact.relation, other))?;
            } else if let Some(moved) = self.walk.terms.as_moved(fact.subject, id) {
                range = self.restricted_through(range, moved, fact, facts)?;
            }
        }
        Some(range)
    }

    /// `x + 1 < n` says something about `x` too: the sum is narrowed, and the addition undone.
    fn restricted_through(
        &mut self,
        range: StepIndex,
        moved: Moved,
        fact: &Fact,
        facts: &Facts,
    ) -> Option<StepIndex> {
        const SAME: Relation = Relation {
            order: Order::Equal,
            is_unsigned: false,
            bits: 64,
        };
        let distance = self.operand(moved.distance, facts)?;
        let other = self.operand(fact.other, facts)?;
        let there = if moved.is_mirrored {
            self.apply(RangeOperation::Subtract, distance, range)?
        } else {
            self.apply(RangeOperation::Add, range, distance)?
        };
        let there = self.step(ProofStep::Signed(there, moved.bits))?;
        let there = self.step(ProofStep::Where(there, fact.relation, other))?;
        let back = if moved.is_mirrored {
            self.apply(RangeOperation::Subtract, distance, there)?
        } else {
            self.apply(RangeOperation::Subtract, there, distance)?
        };
        let back = self.step(ProofStep::Signed(back, moved.bits))?;
        self.step(ProofStep::Where(range, SAME, back))
    }

    /// Facts can't narrow what is a single number, and leaving them out lets its steps be shared.
    pub(super) fn operand(&mut self, id: TermId, facts: &Facts) -> Option<StepIndex> {
        if self.walk.terms.is_uniform(id) {
            self.range(id, &Facts::default())
        } else {
            self.range(id, facts)
        }
    }

    fn unrestricted(&mut self, id: TermId, facts: &Facts) -> Option<StepIndex> {
        let step = match self.walk.terms[id].clone() {
            Term::Leaf(step) => step,
            Term::Apply(operation, first, second) => {
                let first = self.operand(first, facts)?;
                let second = self.operand(second, facts)?;
                return self.apply(operation, first, second);
            }
            Term::Signed(value, bits) => ProofStep::Signed(self.operand(value, facts)?, bits),
            Term::Unsigned(value, bits) => ProofStep::Unsigned(self.operand(value, facts)?, bits),
            Term::Merge(ways) => return self.merged(&ways),
            Term::Carried { header, register } => match self.carried(header, register) {
                Some(range) => return Some(range),
                None => ProofStep::Unknown,
            },
            Term::Opaque { .. } | Term::Compare(_) | Term::Not(_) | Term::Both(..) => {
                ProofStep::Unknown
            }
        };
        self.step(step)
    }

    fn merged(&mut self, ways: &[MergedValue]) -> Option<StepIndex> {
        let mut all = None;
        for way in ways {
            let value = self.operand(way.value, &way.facts)?;
            let value = self.if_reached(value, &way.facts)?;
            all = Some(self.accumulate(RangeOperation::Either, all, value)?);
        }
        all
    }
}
