//! Writes the proof by which a launch may find that all of a kernel's accesses stay in their
//! objects.
//!
//! Most indices are made of thread numbers, loop counters and arguments, whose ranges are known at
//! the launch. Where the proof holds the original kernel runs, at no cost. It never reports
//! anything: if it fails, the checked copy runs.

mod loops;
mod placement;
mod terms;
mod values;
mod walk;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use cuwhy_abi::proof::{ProofStep, RangeOperation, STEPS, StepIndex};
use cuwhy_evidence::ObjectKind;

use super::subjects::{Subject, Subjects};
use crate::origin::PointerRoot;
use placement::made_up_address;
use terms::{Fact, Facts, MergedValue, Term, TermId};
use values::ThreadState;
use walk::{KernelWalk, Obligation};

/// These bound the work, and the stack that it takes.
const INSTRUCTION_LIMIT: usize = 3000;
const WORK_LIMIT: usize = 50_000;
const DEPTH_LIMIT: usize = 300;

/// Accesses that differ only in their offsets need one step between them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Requirement {
    address: StepIndex,
    start: StepIndex,
    end: StepIndex,
    /// The alignment's logarithm.
    zeros: u8,
}

/// A register's value as a loop is entered, and what each turn adds to it.
struct Progression {
    first: StepIndex,
    step: StepIndex,
}

/// Its methods give `None` when no proof can be written, as when it would be too long.
struct Prover<'a> {
    subjects: &'a Subjects<'a>,
    walk: KernelWalk<'a>,
    steps: Vec<ProofStep>,
    positions: HashMap<ProofStep, StepIndex>,
    known: HashMap<(TermId, Facts), StepIndex>,
    /// The terms that are being worked out, which say nothing about themselves.
    open: HashSet<TermId>,
}

/// `passed` are the pointers whose bounds a launch looks up.
pub(super) fn proof<'a>(subjects: &'a Subjects<'a>, passed: &[[u32; 2]]) -> Option<Vec<ProofStep>> {
    if subjects.function.instructions.len() > INSTRUCTION_LIMIT || !subjects.omissions.is_empty() {
        return None;
    }
    let mut prover = Prover {
        subjects,
        walk: KernelWalk::through(subjects)?,
        steps: Vec::new(),
        positions: HashMap::new(),
        known: HashMap::new(),
        open: HashSet::new(),
    };
    // With the bytes that are used, counted from the address.
    let mut requirements: BTreeMap<Requirement, Range<i64>> = BTreeMap::new();
    for obligation in std::mem::take(&mut prover.walk.obligations) {
        match obligation {
            Obligation::Unreached(facts) => prover.require_unreached(&facts)?,
            Obligation::Inside {
                subject,
                base,
                bytes,
                facts,
            } => {
                let (requirement, offset) = prover.requirement(subject, base, &facts, passed)?;
                let end = offset.checked_add_unsigned(bytes)?;
                let used = requirements.entry(requirement).or_insert(offset..end);
                *used = used.start.min(offset)..used.end.max(end);
            }
        }
    }
    for (requirement, used) in requirements {
        let low = prover.less(requirement.start, used.start)?;
        let high = prover.less(requirement.end, used.end)?;
        prover.step(ProofStep::Require {
            address: requirement.address,
            low,
            high,
            zeros: requirement.zeros,
        })?;
    }
    Some(prover.steps)
}

impl Prover<'_> {
    fn step(&mut self, step: ProofStep) -> Option<StepIndex> {
        let position = *self.positions.entry(step).or_insert_with(|| {
            self.steps.push(step);
            (self.steps.len() - 1) as StepIndex
        });
        (self.steps.len() <= STEPS).then_some(position)
    }

    fn apply(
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

    fn less(&mut self, value: StepIndex, number: i64) -> Option<StepIndex> {
        let number = self.step(ProofStep::Constant(number))?;
        self.apply(RangeOperation::Subtract, value, number)
    }

    /// Applies an operation to the result so far, if there is one, and the next value.
    fn accumulate(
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

    /// No number lies from 1 to 0, so this holds only if the facts can't.
    fn require_unreached(&mut self, facts: &Facts) -> Option<()> {
        let low = self.step(ProofStep::Constant(1))?;
        let high = self.step(ProofStep::Constant(0))?;
        let mut address = low;
        for fact in facts.iter() {
            address = self.if_possible(address, fact, facts)?;
        }
        self.step(ProofStep::Require {
            address,
            low,
            high,
            zeros: 0,
        })?;
        Some(())
    }

    /// Also returns the access's offset from the requirement's address, which keeps its alignment.
    fn requirement(
        &mut self,
        subject: &Subject,
        base: TermId,
        facts: &Facts,
        passed: &[[u32; 2]],
    ) -> Option<(Requirement, i64)> {
        let [root] = &subject.origin.roots[..] else {
            return None;
        };
        let [start, end] = self.bounds(root, passed)?;
        let access = subject.access;
        let unaligned_part = access.offset.rem_euclid(access.size() as i64);
        let base = self.range(base, facts)?;
        let addend = self.step(ProofStep::Constant(unaligned_part))?;
        let address = self.apply(RangeOperation::Add, base, addend)?;
        let requirement = Requirement {
            address: self.if_reached(address, facts)?,
            start,
            end,
            zeros: access.size().trailing_zeros() as u8,
        };
        Some((requirement, access.offset - unaligned_part))
    }

    /// The start and the end of a root's object.
    fn bounds(&mut self, root: &PointerRoot, passed: &[[u32; 2]]) -> Option<[StepIndex; 2]> {
        if let PointerRoot::Parameter { index, offset } = *root {
            let place = [index as u32, offset as u32];
            let root = passed.iter().position(|&other| other == place)? as u8;
            return Some([
                self.step(ProofStep::Bound { root, side: 0 })?,
                self.step(ProofStep::Bound { root, side: 1 })?,
            ]);
        }
        let object = self.subjects.object(root)?;
        let variable = made_up_address(self.subjects.variable(root)?);
        let start = variable.checked_add_unsigned(root.offset_in_variable())?;
        let start = self.step(ProofStep::Constant(start))?;
        let size = if object.kind == ObjectKind::DynamicShared {
            self.step(ProofStep::Size(ProofStep::DYNAMIC_SHARED))?
        } else {
            self.step(ProofStep::Constant(object.size.0 as i64))?
        };
        Some([start, self.apply(RangeOperation::Add, start, size)?])
    }

    /// The value, or nothing if the fact can't hold.
    fn if_possible(&mut self, value: StepIndex, fact: &Fact, facts: &Facts) -> Option<StepIndex> {
        let possible = self.range(fact.subject, facts)?;
        self.apply(RangeOperation::Given, value, possible)
    }

    /// The same for all facts but those about single threads, which are seldom worth their steps.
    fn if_reached(&mut self, mut value: StepIndex, facts: &Facts) -> Option<StepIndex> {
        for fact in facts.iter() {
            if self.walk.terms.is_uniform(fact.subject) {
                value = self.if_possible(value, fact, facts)?;
            }
        }
        Some(value)
    }

    /// The values that a term has where the facts hold.
    fn range(&mut self, id: TermId, facts: &Facts) -> Option<StepIndex> {
        if let Some(&known) = self.known.get(&(id, facts.clone())) {
            return Some(known);
        }
        if self.known.len() > WORK_LIMIT || self.open.len() > DEPTH_LIMIT {
            return None;
        }
        if !self.open.insert(id) {
            return self.step(ProofStep::Unknown);
        }
        let mut range = self.unrestricted(id, facts)?;
        for fact in facts.iter() {
            if fact.subject == id {
                let other = self.operand(fact.other, facts)?;
                range = self.step(ProofStep::Where(range, fact.relation, other))?;
            }
        }
        self.open.remove(&id);
        self.known.insert((id, facts.clone()), range);
        Some(range)
    }

    /// Facts can't narrow what is a single number, and leaving them out lets its steps be shared.
    fn operand(&mut self, id: TermId, facts: &Facts) -> Option<StepIndex> {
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

    /// It is its first value plus its step times the turns.
    fn carried(&mut self, header: usize, register: u32) -> Option<StepIndex> {
        let walked = self.walk.loops.get(&header)?;
        let facts = walked.before.facts.clone();
        let after = self.walk.merge(walked.after.clone());
        let Progression { first, step } = self.progression(header, register, &after)?;
        let turns = self.turns(header, &facts, &after)?;
        let added = self.apply(RangeOperation::Multiply, step, turns)?;
        let value = self.apply(RangeOperation::Add, first, added)?;
        let bits = self.subjects.function.register_type(register).bits;
        let mut later = self.step(ProofStep::Signed(value, bits))?;
        // In a grid-stride loop only its own condition knows that the last thread makes fewer turns.
        let next = *after.registers.get(&register)?;
        for fact in after.facts.iter() {
            if fact.subject == next {
                let bound = self.operand(fact.other, &facts)?;
                later = self.step(ProofStep::Where(later, fact.relation, bound))?;
            }
        }
        self.apply(RangeOperation::Either, first, later)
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
            // An offset that changed from turn to turn could carry the counter past its bound.
            if !self.walk.terms.is_uniform(counter.added) {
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
