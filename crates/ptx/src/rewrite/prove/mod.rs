//! Writes the proof by which a launch may find that all of a kernel's accesses stay in their objects.
//!
//! Most indices are made of thread numbers, loop counters and arguments, whose ranges are known at the launch. Where
//! the proof holds the original kernel runs, at no cost. It never reports anything: if it fails, the checked copy runs.

mod terms;
mod walk;

use std::collections::{BTreeMap, HashMap, HashSet};

use cuwhy_abi::proof::{At, Operation, STEPS, Step};
use cuwhy_evidence::ObjectKind;

use super::subjects::Subjects;
use crate::origin::Root;
use terms::{Facts, Id, Term};
use walk::Walk;

/// These bound the work, and the stack that it takes.
const INSTRUCTION_LIMIT: usize = 3000;
const WORK_LIMIT: usize = 50_000;
const DEPTH_LIMIT: usize = 300;

struct Prover<'a> {
    walk: Walk<'a>,
    steps: Vec<Step>,
    positions: HashMap<Step, At>,
    known: HashMap<(Id, Facts), At>,
    /// The terms that are being worked out, which say nothing about themselves.
    open: HashSet<Id>,
}

/// `roots` are the pointers whose bounds a launch looks up.
pub(super) fn proof(subjects: &Subjects, roots: &[[u32; 2]]) -> Option<Vec<Step>> {
    let instructions = &subjects.function.instructions;
    (instructions.len() <= INSTRUCTION_LIMIT).then_some(())?;
    let walk = Walk::through(subjects)?;
    let mut prover = Prover {
        walk,
        steps: Vec::new(),
        positions: HashMap::new(),
        known: HashMap::new(),
        open: HashSet::new(),
    };
    // From an address, its object's start and end, and its alignment, to the offsets that it is used with.
    let mut needs: BTreeMap<(At, At, At, u8), (i64, i64)> = BTreeMap::new();
    for (index, base, facts) in std::mem::take(&mut prover.walk.reached) {
        let Some(access) = instructions[index].access() else {
            // Only the checked copy can say where an assert failed.
            let [low, high] = [1, 0].map(|it| prover.step(Step::Constant(it)));
            let address = prover.if_reached(low?, &facts, true)?;
            prover.step(Step::Require {
                address,
                low: low?,
                high: high?,
                zeros: 0,
            })?;
            continue;
        };
        let Some(origin) = subjects.origin(index) else {
            continue;
        };
        let [root] = &origin.roots[..] else {
            return None;
        };
        let [start, end] = prover.bounds(subjects, root, roots)?;
        let rest = access.offset.rem_euclid(access.size() as i64);
        let (base, addend) = (
            prover.range(base, &facts)?,
            prover.step(Step::Constant(rest))?,
        );
        let address = prover.apply(Operation::Add, base, addend)?;
        let address = prover.if_reached(address, &facts, false)?;
        let low = access.offset - rest;
        let high = low.checked_add(access.checked_size(subjects.object(root).is_some()) as i64)?;
        let offsets = needs
            .entry((address, start, end, access.size().trailing_zeros() as u8))
            .or_insert((low, high));
        *offsets = (offsets.0.min(low), offsets.1.max(high));
    }
    for ((address, start, end, zeros), (low, high)) in needs {
        let [low, high] = [(start, low), (end, high)].map(|(bound, offset)| {
            let offset = prover.step(Step::Constant(offset))?;
            prover.apply(Operation::Subtract, bound, offset)
        });
        prover.step(Step::Require {
            address,
            low: low?,
            high: high?,
            zeros,
        })?;
    }
    Some(prover.steps)
}

impl Prover<'_> {
    fn step(&mut self, step: Step) -> Option<At> {
        let position = *self.positions.entry(step).or_insert_with(|| {
            self.steps.push(step);
            (self.steps.len() - 1) as At
        });
        (self.steps.len() <= STEPS).then_some(position)
    }

    fn apply(&mut self, operation: Operation, a: At, b: At) -> Option<At> {
        match (
            operation,
            self.steps[usize::from(a)],
            self.steps[usize::from(b)],
        ) {
            (Operation::Add | Operation::Subtract, _, Step::Constant(0)) => Some(a),
            (Operation::Add, Step::Constant(0), _) => Some(b),
            _ => self.step(Step::Apply(operation, a, b)),
        }
    }

    fn bounds(&mut self, subjects: &Subjects, root: &Root, roots: &[[u32; 2]]) -> Option<[At; 2]> {
        if let Root::Parameter { index, offset } = *root {
            let root = roots
                .iter()
                .position(|it| *it == [index as u32, offset as u32])? as u8;
            return Some([
                self.step(Step::Bound { root, side: 0 })?,
                self.step(Step::Bound { root, side: 1 })?,
            ]);
        }
        let (object, array) = (
            subjects.object(root)?,
            if let Root::Variable {
                array: Some(at), ..
            } = root
            {
                *at
            } else {
                0
            },
        );
        let start = self.step(Step::Constant(
            self.walk
                .variable_address(root)?
                .checked_add_unsigned(array)?,
        ))?;
        let size = if object.kind == ObjectKind::DynamicShared {
            Step::Size(6)
        } else {
            Step::Constant(object.size as i64)
        };
        let size = self.step(size)?;
        Some([start, self.apply(Operation::Add, start, size)?])
    }

    /// Empty if a fact can't hold. Facts about single threads are seldom worth their steps.
    fn if_reached(&mut self, mut value: At, facts: &Facts, uses_all: bool) -> Option<At> {
        for &(subject, ..) in facts.iter() {
            if uses_all || self.walk.terms.is_uniform(subject) {
                let possible = self.range(subject, facts)?;
                value = self.apply(Operation::Given, value, possible)?;
            }
        }
        Some(value)
    }

    fn range(&mut self, id: Id, facts: &Facts) -> Option<At> {
        if let Some(&known) = self.known.get(&(id, facts.clone())) {
            return Some(known);
        } else if self.known.len() > WORK_LIMIT || self.open.len() > DEPTH_LIMIT {
            return None;
        } else if !self.open.insert(id) {
            return self.step(Step::Unknown);
        }
        let mut range = self.unrestricted(id, facts)?;
        for &(_, relation, other) in facts.iter().filter(|fact| fact.0 == id) {
            let other = self.operand(other, facts)?;
            range = self.step(Step::Where(range, relation, other))?;
        }
        self.open.remove(&id);
        self.known.insert((id, facts.clone()), range);
        Some(range)
    }

    /// Facts can't narrow what is a single number, and leaving them out lets its steps be shared.
    fn operand(&mut self, id: Id, facts: &Facts) -> Option<At> {
        self.range(
            id,
            &if self.walk.terms.is_uniform(id) {
                Facts::default()
            } else {
                facts.clone()
            },
        )
    }

    fn unrestricted(&mut self, id: Id, facts: &Facts) -> Option<At> {
        let step = match self.walk.terms[id].clone() {
            Term::Leaf(step) => step,
            Term::Apply(operation, a, b) => {
                let (a, b) = (self.operand(a, facts)?, self.operand(b, facts)?);
                return self.apply(operation, a, b);
            }
            Term::Signed(value, bits) => Step::Signed(self.operand(value, facts)?, bits),
            Term::Unsigned(value, bits) => Step::Unsigned(self.operand(value, facts)?, bits),
            Term::Merge(ways) => {
                let mut all = None;
                for (value, facts) in ways {
                    let value = self.operand(value, &facts)?;
                    let value = self.if_reached(value, &facts, false)?;
                    all = Some(all.map_or(Some(value), |others| {
                        self.apply(Operation::Either, others, value)
                    })?);
                }
                return all;
            }
            Term::Carried(header, register) => {
                return self
                    .carried(header, register)
                    .or_else(|| self.step(Step::Unknown));
            }
            _ => Step::Unknown,
        };
        self.step(step)
    }

    /// A register's value as a loop is entered, and what each turn adds to it.
    fn progression(
        &mut self,
        header: usize,
        register: u32,
        after: &walk::State,
    ) -> Option<(At, At)> {
        let before = self.walk.loops.get(&header)?.before.clone();
        let bits = self.walk.function.registers[register as usize].of_type.bits;
        let (same, step) =
            self.walk
                .terms
                .split(*after.registers.get(&register)?, header, bits, 100)?;
        (same == register).then_some(())?;
        Some((
            self.operand(*before.registers.get(&register)?, &before.facts)?,
            self.operand(step, &before.facts)?,
        ))
    }

    /// It is its first value plus its step times the turns, which each condition for going round again may limit.
    fn carried(&mut self, header: usize, register: u32) -> Option<At> {
        let turning = self.walk.loops.get(&header)?;
        let (facts, after) = (turning.before.facts.clone(), turning.after.clone());
        let after = self.walk.merge(after);
        let (first, step) = self.progression(header, register, &after)?;
        let mut turns = None;
        for &(subject, relation, bound) in after.facts.iter().filter(|fact| !facts.contains(fact)) {
            let Some((counter, offset)) =
                self.walk.terms.split(subject, header, relation.bits, 100)
            else {
                continue;
            };
            // An offset that changed from turn to turn could carry the counter past its bound.
            let is_steady = self.walk.terms.is_uniform(offset);
            let Some((first, step)) = is_steady
                .then(|| self.progression(header, counter, &after))
                .flatten()
            else {
                continue;
            };
            let (offset, bound) = (self.operand(offset, &facts)?, self.operand(bound, &facts)?);
            let first = self.apply(Operation::Add, first, offset)?;
            let first = self.step(Step::Signed(first, relation.bits))?;
            let limit = self.step(Step::Turns {
                first,
                step,
                relation,
                bound,
            })?;
            turns = Some(turns.map_or(Some(limit), |others| {
                self.apply(Operation::Least, others, limit)
            })?);
        }
        let added = self.apply(Operation::Multiply, step, turns?)?;
        let value = self.apply(Operation::Add, first, added)?;
        let mut later = self.step(Step::Signed(
            value,
            self.walk.function.registers[register as usize].of_type.bits,
        ))?;
        // In a grid-stride loop only its own condition knows that the last thread makes fewer turns.
        for &(_, relation, bound) in after
            .facts
            .iter()
            .filter(|fact| Some(&fact.0) == after.registers.get(&register))
        {
            let bound = self.operand(bound, &facts)?;
            later = self.step(Step::Where(later, relation, bound))?;
        }
        self.apply(Operation::Either, first, later)
    }
}
