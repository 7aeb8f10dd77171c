//! Integers as terms over a launch's sizes and arguments, and what a branch makes known about them.

use std::collections::HashMap;
use std::rc::Rc;

use cuwhy_abi::proof::{Operation, Order, Relation, Step};

pub(super) type Id = usize;

/// That the first term stands in the relation to the second.
pub(super) type Fact = (Id, Relation, Id);
pub(super) type Facts = Rc<[Fact]>;

/// A register's value is taken as signed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Term {
    /// A step that needs no other.
    Leaf(Step),
    /// The result of one instruction that is not followed: its index, and the register.
    Opaque(usize, u32),
    Apply(Operation, Id, Id),
    Signed(Id, u8),
    Unsigned(Id, u8),
    /// One of these, each with what is known on its way here.
    Merge(Vec<(Id, Facts)>),
    /// A register at the start of a loop, by the loop's first block.
    Carried(usize, u32),
    Compare(Fact),
    Not(Id),
    Both(Id, Id),
}

#[derive(Default)]
pub(super) struct Terms {
    all: Vec<Term>,
    /// Whether each is one number for a whole launch.
    is_uniform: Vec<bool>,
    ids: HashMap<Term, Id>,
}

impl std::ops::Index<Id> for Terms {
    type Output = Term;

    fn index(&self, id: Id) -> &Term {
        &self.all[id]
    }
}

impl Terms {
    pub(super) fn add(&mut self, term: Term) -> Id {
        let is_uniform = match &term {
            Term::Leaf(step) => !matches!(step, Step::Unknown | Step::Index(_)),
            Term::Apply(_, a, b) => self.is_uniform[*a] && self.is_uniform[*b],
            Term::Signed(value, _) | Term::Unsigned(value, _) => self.is_uniform[*value],
            _ => false,
        };
        *self.ids.entry(term).or_insert_with_key(|term| {
            self.all.push(term.clone());
            self.is_uniform.push(is_uniform);
            self.all.len() - 1
        })
    }

    pub(super) fn constant(&mut self, value: i64) -> Id {
        self.add(Term::Leaf(Step::Constant(value)))
    }

    pub(super) fn apply(&mut self, operation: Operation, a: Id, b: Id) -> Id {
        self.add(Term::Apply(operation, a, b))
    }

    pub(super) fn is_uniform(&self, id: Id) -> bool {
        self.is_uniform[id]
    }

    pub(super) fn merge(&mut self, ways: Vec<(Id, Facts)>) -> Id {
        match ways.first() {
            Some(&(first, _)) if ways.iter().all(|it| it.0 == first) => first,
            _ => self.add(Term::Merge(ways)),
        }
    }

    /// The facts, and what follows from a predicate's having this value.
    pub(super) fn assume(&self, facts: &Facts, predicate: Id, is_true: bool) -> Facts {
        use Order::*;
        let (mut facts, mut pending) = (facts.to_vec(), vec![(predicate, is_true)]);
        for _ in 0..64 {
            let Some((predicate, is_true)) = pending.pop() else {
                break;
            };
            match self[predicate] {
                Term::Not(inner) => pending.push((inner, !is_true)),
                Term::Both(a, b) if is_true => pending.extend([(a, true), (b, true)]),
                Term::Compare((a, relation, b)) => {
                    let opposite =
                        [AtLeast, More, AtMost, Less, Unequal, Equal][relation.order as usize];
                    let order = if is_true { relation.order } else { opposite };
                    let mirrored = [More, AtLeast, Less, AtMost, Equal, Unequal][order as usize];
                    facts.extend((!self.is_uniform(a) || self.is_uniform(b)).then_some((
                        a,
                        Relation { order, ..relation },
                        b,
                    )));
                    facts.extend((!self.is_uniform(b)).then_some((
                        b,
                        Relation {
                            order: mirrored,
                            ..relation
                        },
                        a,
                    )));
                }
                _ => {}
            }
        }
        facts.into()
    }

    /// Splits a term into a register that this loop carries, and what is added to it in that many bits.
    pub(super) fn split(
        &mut self,
        id: Id,
        header: usize,
        bits: u8,
        depth: usize,
    ) -> Option<(u32, Id)> {
        let depth = depth.checked_sub(1)?;
        match self[id] {
            Term::Carried(at, register) if at == header => Some((register, self.constant(0))),
            Term::Signed(inner, width) if width == bits => self.split(inner, header, bits, depth),
            Term::Apply(Operation::Add, a, b)
                if self.is_uniform(a) || a < b && !self.is_uniform(b) =>
            {
                let (register, rest) = self
                    .split(b, header, bits, depth)
                    .map(|it| (it, a))
                    .or_else(|| {
                        // Only one side is followed far, which keeps the work linear.
                        Some((self.split(a, header, bits, depth.min(3))?, b))
                    })?;
                Some((register.0, self.apply(Operation::Add, register.1, rest)))
            }
            Term::Apply(operation @ (Operation::Add | Operation::Subtract), a, b) => {
                let (register, rest) = self.split(a, header, bits, depth)?;
                Some((register, self.apply(operation, rest, b)))
            }
            _ => None,
        }
    }
}
