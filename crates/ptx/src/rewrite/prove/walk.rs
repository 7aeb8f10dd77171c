//! Goes through a kernel once, giving each integer register a term, and notes what a proof must
//! show.

use std::collections::{BTreeMap, HashMap};

use cuwhy_abi::proof::ProofStep;

use super::loops::{forward_order, written_in_loops};
use super::placement::{Placement, Placements};
use super::terms::{Facts, MergedValue, Term, TermId, Terms};
use super::values::{ThreadState, Valuation};
use crate::ir::{AccessLength, ControlFlow, Guard, Opcode, PtxOperand, TypeClass};
use crate::origin::PointerRoot;
use crate::rewrite::subjects::{Subject, Subjects};

pub(super) struct WalkedLoop {
    pub before: ThreadState,
    /// As the loop goes round again.
    pub after: Vec<ThreadState>,
}

/// Each comes with what is known where it happens.
pub(super) enum Obligation<'a> {
    /// That this many bytes at an access's address lie in its object.
    Inside {
        subject: &'a Subject<'a>,
        base: TermId,
        bytes: u64,
        facts: Facts,
    },
    /// That no thread gets to a trap or an assert. Only the checked copy can say where one failed.
    Unreached(Facts),
}

impl<'a> Obligation<'a> {
    pub(super) fn subject(&self) -> Option<&'a Subject<'a>> {
        match self {
            Self::Inside { subject, .. } => Some(subject),
            Self::Unreached(_) => None,
        }
    }
}

pub(super) struct KernelWalk<'a> {
    subjects: &'a Subjects<'a>,
    placements: Placements<'a>,
    pub terms: Terms,
    /// By first instruction.
    pub loops: HashMap<usize, WalkedLoop>,
    pub obligations: Vec<Obligation<'a>>,
}

impl<'a> KernelWalk<'a> {
    pub(super) fn through(subjects: &'a Subjects<'a>) -> Option<Self> {
        let function = subjects.function;
        let order = forward_order(function);
        let written_in = written_in_loops(function, &order)?;
        let mut walk = Self {
            subjects,
            placements: Placements::new(subjects, &order),
            terms: Terms::default(),
            loops: HashMap::new(),
            obligations: Vec::new(),
        };
        let mut arriving = HashMap::from([(0, vec![ThreadState::default()])]);
        for index in order {
            let mut state = walk.merge(arriving.remove(&index)?);
            if let Some(written) = written_in.get(&index) {
                let entered = WalkedLoop {
                    before: state.clone(),
                    after: Vec::new(),
                };
                walk.loops.insert(index, entered);
                for &register in written {
                    let carried = Term::Carried {
                        header: index,
                        register,
                    };
                    state.registers.insert(register, walk.terms.add(carried));
                }
            }
            for (next, state) in walk.step(index, state) {
                match walk.loops.get_mut(&next) {
                    Some(entered) => entered.after.push(state),
                    None => arriving.entry(next).or_default().push(state),
                }
            }
        }
        Some(walk)
    }

    /// Returns the instructions that may come next, each with the state in which it is reached.
    fn step(&mut self, index: usize, mut state: ThreadState) -> Vec<(usize, ThreadState)> {
        let function = self.subjects.function;
        let instruction = &function.instructions[index];
        let if_run = self.given(&state, &state.facts, instruction.guard, true);
        let if_skipped = self.given(&state, &state.facts, instruction.guard, false);
        if instruction.opcode == Opcode::Trap || instruction.is_assert() {
            self.obligations.push(Obligation::Unreached(if_run.clone()));
        }
        for subject in self.subjects.of_instruction(index) {
            self.require_inside(subject, &state, &if_run);
        }
        self.write_results(index, &mut state, &if_run);

        let mut ways = Vec::new();
        for target in function.targets(index) {
            let mut taken = state.clone();
            taken.facts = if_run.clone();
            ways.push((target, taken));
        }
        if function.falls_through(index) {
            if !matches!(
                instruction.control_flow(),
                ControlFlow::Next | ControlFlow::Call
            ) {
                state.facts = if_skipped;
            }
            ways.push((index + 1, state));
        }
        ways
    }

    /// The facts, and what follows if a condition holds or does not.
    fn given(
        &self,
        state: &ThreadState,
        facts: &Facts,
        condition: Option<Guard>,
        holds: bool,
    ) -> Facts {
        if let Some(condition) = condition
            && let Some(&predicate) = state.registers.get(&condition.register)
        {
            self.terms
                .assume(facts, predicate, holds != condition.is_negated)
        } else {
            facts.clone()
        }
    }

    pub(super) fn merge(&mut self, mut ways: Vec<ThreadState>) -> ThreadState {
        let [first, _, ..] = &ways[..] else {
            return ways.pop().unwrap_or_default();
        };
        let mut facts = first.facts.to_vec();
        facts.retain(|fact| ways.iter().all(|way| way.facts.contains(fact)));
        let mut registers = BTreeMap::new();
        for &register in first.registers.keys() {
            let values = ways.iter().map(|way| {
                Some(MergedValue {
                    value: *way.registers.get(&register)?,
                    facts: way.facts.clone(),
                })
            });
            if let Some(values) = values.collect() {
                registers.insert(register, self.terms.merge(values));
            }
        }
        ThreadState {
            registers,
            facts: facts.into(),
        }
    }

    fn require_inside(&mut self, subject: &'a Subject<'a>, state: &ThreadState, facts: &Facts) {
        let mut valuation = Valuation {
            subjects: self.subjects,
            terms: &mut self.terms,
            state,
        };
        let base = match valuation.operand(subject.access.base) {
            Some(base) if self.is_placed_as_its_root(subject) => base,
            _ => self.terms.add(Term::Leaf(ProofStep::Unknown)),
        };
        for (bytes, facts) in self.lengths(subject, state, facts) {
            if bytes > 0 {
                self.obligations.push(Obligation::Inside {
                    subject,
                    base,
                    bytes,
                    facts,
                });
            }
        }
    }

    /// Whether the only made-up address in an access's own is that of the variable it is for.
    fn is_placed_as_its_root(&self, subject: &Subject) -> bool {
        let expected = match subject.origin.roots[..] {
            [PointerRoot::Variable { index, .. }] => {
                Placement::In(PointerRoot::Variable { index, array: None })
            }
            [ref symbol @ PointerRoot::Symbol(_)] => Placement::In(symbol.clone()),
            _ => Placement::Number,
        };
        self.placements.of(subject.access.base) == expected
    }

    /// The most bytes that an access reaches in each of its cases, and what is known in that case.
    fn lengths(&self, subject: &Subject, state: &ThreadState, facts: &Facts) -> Vec<(u64, Facts)> {
        let access = subject.access;
        let AccessLength::LimitedBy(limit) = access.length else {
            let is_of_variable = subject.origin.roots.iter().any(PointerRoot::is_variable);
            return vec![(access.checked_size(is_of_variable), facts.clone())];
        };
        if let Some(ignores) = self.subjects.function.as_condition(limit) {
            return vec![(
                access.size(),
                self.given(state, facts, Some(ignores), false),
            )];
        }
        if let PtxOperand::Integer(bytes) = *limit {
            return vec![(bytes.min(access.size()), facts.clone())];
        }
        // Mostly the length is chosen between all and nothing.
        let length = limit.register().and_then(|own| state.registers.get(&own));
        let Some(Term::Merge(ways)) = length.map(|&length| self.unwrapped(length)) else {
            return vec![(access.size(), facts.clone())];
        };
        let mut cases = Vec::new();
        for way in ways {
            let bytes = match *self.unwrapped(way.value) {
                Term::Leaf(ProofStep::Constant(bytes)) => access.size().min(bytes as u64),
                _ => access.size(),
            };
            let mut known = facts.to_vec();
            known.extend(way.facts.iter().filter(|fact| !facts.contains(fact)));
            cases.push((bytes, known.into()));
        }
        cases
    }

    /// A 32-bit register's value before it was wrapped.
    fn unwrapped(&self, value: TermId) -> &Term {
        match self.terms[value] {
            Term::Signed(inner, 32) => &self.terms[inner],
            ref term => term,
        }
    }

    /// `facts` hold if the instruction's guard lets it run.
    fn write_results(&mut self, index: usize, state: &mut ThreadState, facts: &Facts) {
        let function = self.subjects.function;
        let instruction = &function.instructions[index];
        let is_followed = self.placements.of_result(instruction).is_some();
        for (part, register) in instruction.written_registers().into_iter().enumerate() {
            let of_type = function.register_type(register);
            if of_type.is_float() {
                continue;
            }
            let opaque = Term::Opaque {
                instruction: index,
                register,
            };
            let mut valuation = Valuation {
                subjects: self.subjects,
                terms: &mut self.terms,
                state,
            };
            let mut followed = valuation.parameter(instruction, part);
            if followed.is_none() && is_followed {
                followed = valuation.result(instruction);
            }
            let mut value = followed.unwrap_or_else(|| valuation.terms.add(opaque.clone()));
            // A narrow load bounds its result.
            if followed.is_none()
                && let Some(load) = instruction.access()
                && !load.element.is_float()
                && !load.element.is_pair
            {
                value = valuation.seen_as(value, load.element);
            }
            if of_type.class != TypeClass::Predicate {
                value = self.terms.signed(value, of_type.bits);
            }
            if instruction.guard.is_some() {
                let old = state.registers.get(&register).copied();
                let if_skipped = MergedValue {
                    value: old.unwrap_or_else(|| self.terms.add(opaque)),
                    facts: state.facts.clone(),
                };
                let facts = facts.clone();
                value = self
                    .terms
                    .merge(vec![MergedValue { value, facts }, if_skipped]);
            }
            state.registers.insert(register, value);
        }
    }
}
