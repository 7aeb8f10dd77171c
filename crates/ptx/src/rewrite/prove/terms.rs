//! Integers as terms over a launch's sizes and arguments, and what a branch makes known about them.

use std::collections::HashMap;
use std::rc::Rc;

use cuwhy_abi::proof::{Order, ProofStep, RangeOperation, Relation};

/// How many parts of one predicate are looked at.
const PREDICATE_LIMIT: usize = 64;
/// How deep a term is searched for a loop's counter.
const SPLIT_DEPTH: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct TermId(usize);

/// That `subject` stands in the relation to `other`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fact {
    pub subject: TermId,
    pub relation: Relation,
    pub other: TermId,
}

pub(super) type Facts = Rc<[Fact]>;

/// One value that a merged term may have, with what is known when it has that value.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct MergedValue {
    pub value: TermId,
    pub facts: Facts,
}

/// A register's value is taken as signed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Term {
    /// A step that needs no other.
    Leaf(ProofStep),
    /// The result of one instruction that is not followed.
    Opaque {
        instruction: usize,
        register: u32,
    },
    Apply(RangeOperation, TermId, TermId),
    /// Wrapped to this many bits.
    Signed(TermId, u8),
    Unsigned(TermId, u8),
    Merge(Vec<MergedValue>),
    /// A register at the start of a turn of the loop that begins at `header`.
    Carried {
        header: usize,
        register: u32,
    },
    Compare(Fact),
    Not(TermId),
    Both(TermId, TermId),
}

/// A register that a loop carries, plus something.
pub(super) struct CarriedSum {
    pub register: u32,
    pub added: TermId,
}

/// A term as another plus a single number, or as that number minus the other.
#[derive(Clone, Copy)]
pub(super) struct Moved {
    pub distance: TermId,
    pub is_mirrored: bool,
    /// Both are signed numbers of this width.
    pub bits: u8,
}

/// Equal terms have the same number.
#[derive(Default)]
pub(super) struct Terms {
    all: Vec<Term>,
    /// Whether each is one number for a whole launch.
    is_uniform: Vec<bool>,
    ids: HashMap<Term, TermId>,
}

impl std::ops::Index<TermId> for Terms {
    type Output = Term;

    fn index(&self, TermId(index): TermId) -> &Term {
        &self.all[index]
    }
}

impl Terms {
    pub(super) fn add(&mut self, term: Term) -> TermId {
        if let Some(&known) = self.ids.get(&term) {
            return known;
        }
        let is_uniform = match term {
            Term::Leaf(step) => !matches!(step, ProofStep::Unknown | ProofStep::Index(_)),
            Term::Apply(_, first, second) => self.is_uniform(first) && self.is_uniform(second),
            Term::Signed(value, _) | Term::Unsigned(value, _) => self.is_uniform(value),
            _ => false,
        };
        let id = TermId(self.all.len());
        self.all.push(term.clone());
        self.is_uniform.push(is_uniform);
        self.ids.insert(term, id);
        id
    }

    pub(super) fn constant(&mut self, value: i64) -> TermId {
        self.add(Term::Leaf(ProofStep::Constant(value)))
    }

    pub(super) fn apply(
        &mut self,
        operation: RangeOperation,
        first: TermId,
        second: TermId,
    ) -> TermId {
        self.add(Term::Apply(operation, first, second))
    }

    pub(super) fn is_uniform(&self, TermId(index): TermId) -> bool {
        self.is_uniform[index]
    }

    /// Wraps a value into the signed numbers of that many bits.
    pub(super) fn signed(&mut self, value: TermId, bits: u8) -> TermId {
        match self[value] {
            _ if bits >= 64 => value,
            Term::Signed(_, own_bits) if own_bits <= bits => value,
            Term::Leaf(ProofStep::Constant(number)) => {
                let spare = 64 - bits;
                self.constant(number << spare >> spare)
            }
            _ => self.add(Term::Signed(value, bits)),
        }
    }

    pub(super) fn unsigned(&mut self, value: TermId, bits: u8) -> TermId {
        match self.number(value) {
            Some(number) => self.constant(number & (u64::MAX >> (64 - bits)) as i64),
            None => self.add(Term::Unsigned(value, bits)),
        }
    }

    /// If the term is a constant.
    pub(super) fn number(&self, id: TermId) -> Option<i64> {
        match self[id] {
            Term::Leaf(ProofStep::Constant(number)) => Some(number),
            _ => None,
        }
    }

    pub(super) fn merge(&mut self, ways: Vec<MergedValue>) -> TermId {
        match ways.first() {
            Some(first) if ways.iter().all(|way| way.value == first.value) => first.value,
            _ => self.add(Term::Merge(ways)),
        }
    }

    /// The facts, and what follows from a predicate's having this value.
    pub(super) fn assume(&self, facts: &Facts, predicate: TermId, is_true: bool) -> Facts {
        let mut facts = facts.to_vec();
        let mut pending = vec![(predicate, is_true)];
        for _ in 0..PREDICATE_LIMIT {
            let Some((predicate, is_true)) = pending.pop() else {
                break;
            };
            match self[predicate] {
                Term::Not(inner) => pending.push((inner, !is_true)),
                Term::Both(first, second) if is_true => {
                    pending.extend([(first, true), (second, true)]);
                }
                Term::Compare(mut fact) => {
                    if !is_true {
                        fact.relation.order = fact.relation.order.opposite();
                    }
                    self.add_both_ways(fact, &mut facts);
                    self.add_signs_of_parts(fact, &mut facts);
                }
                _ => {}
            }
        }
        facts.into()
    }

    /// A comparison narrows each side that is not a single number. One of two single numbers is
    /// kept too, since it may show that the code is never reached.
    fn add_both_ways(&self, fact: Fact, facts: &mut Vec<Fact>) {
        if !self.is_uniform(fact.subject) || self.is_uniform(fact.other) {
            facts.push(fact);
        }
        if !self.is_uniform(fact.other) {
            let mut relation = fact.relation;
            relation.order = relation.order.mirrored();
            facts.push(Fact {
                subject: fact.other,
                relation,
                other: fact.subject,
            });
        }
    }

    /// nvcc turns `x >= 0 && y >= 0` into `(x | y) > -1`.
    fn add_signs_of_parts(&self, fact: Fact, facts: &mut Vec<Fact>) {
        let is_not_negative = matches!(
            (fact.relation.order, self.number(fact.other)),
            (Order::More, Some(-1)) | (Order::AtLeast, Some(0))
        );
        if is_not_negative
            && !fact.relation.is_unsigned
            && let Term::Signed(both, bits) = self[fact.subject]
            && let Term::Apply(RangeOperation::Or, first, second) = self[both]
        {
            for subject in [first, second] {
                if matches!(self[subject], Term::Signed(_, own_bits) if own_bits <= bits) {
                    facts.push(Fact { subject, ..fact });
                }
            }
        }
    }

    pub(super) fn as_moved(&self, id: TermId, from: TermId) -> Option<Moved> {
        let (sum, bits) = match (&self[id], &self[from]) {
            (&Term::Signed(sum, bits), &Term::Signed(_, own_bits)) if own_bits <= bits => {
                (sum, bits)
            }
            _ => (id, 64),
        };
        let (distance, is_mirrored) = match self[sum] {
            Term::Apply(RangeOperation::Add, first, second) if first == from => (second, false),
            Term::Apply(RangeOperation::Add, first, second) if second == from => (first, false),
            Term::Apply(RangeOperation::Subtract, first, second) if second == from => (first, true),
            _ => return None,
        };
        self.is_uniform(distance).then_some(Moved {
            distance,
            is_mirrored,
            bits,
        })
    }

    /// The factor, if a term is another that is shifted left by a few bits.
    pub(super) fn growth(&self, id: TermId, from: TermId) -> Option<i64> {
        let Term::Apply(RangeOperation::ShiftLeft, shifted, bits) = *self.bare(id) else {
            return None;
        };
        let bits = self.number(bits).filter(|bits| (1..16).contains(bits))?;
        (shifted == from).then_some(1 << bits)
    }

    /// Splits a term into a register that this loop carries, and what is added to it in that many
    /// bits.
    pub(super) fn split(&mut self, id: TermId, header: usize, bits: u8) -> Option<CarriedSum> {
        self.split_within(id, header, bits, SPLIT_DEPTH)
    }

    fn split_within(
        &mut self,
        id: TermId,
        header: usize,
        bits: u8,
        depth: usize,
    ) -> Option<CarriedSum> {
        let depth = depth.checked_sub(1)?;
        let (mut sum, operation, rest) = match self[id] {
            Term::Carried {
                header: own,
                register,
            } if own == header => {
                let added = self.constant(0);
                return Some(CarriedSum { register, added });
            }
            Term::Signed(inner, width) | Term::Unsigned(inner, width) if width >= bits => {
                return self.split_within(inner, header, bits, depth);
            }
            // The newer side is the likelier one. Only one side is followed far, which keeps the
            // work linear.
            Term::Apply(RangeOperation::Add, first, second)
                if self.is_uniform(first) || first < second && !self.is_uniform(second) =>
            {
                match self.split_within(second, header, bits, depth) {
                    Some(sum) => (sum, RangeOperation::Add, first),
                    None => {
                        let sum = self.split_within(first, header, bits, depth.min(3))?;
                        (sum, RangeOperation::Add, second)
                    }
                }
            }
            Term::Apply(
                operation @ (RangeOperation::Add | RangeOperation::Subtract),
                first,
                second,
            ) => (
                self.split_within(first, header, bits, depth)?,
                operation,
                second,
            ),
            _ => return None,
        };
        sum.added = self.apply(operation, sum.added, rest);
        Some(sum)
    }
}
