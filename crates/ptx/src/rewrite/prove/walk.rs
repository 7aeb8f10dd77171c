//! Goes through a kernel once, giving each integer register a term.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cuwhy_abi::proof::{Operation, Order, Relation, Step};

use super::terms::{Facts, Id, Term, Terms};
use crate::ir::SpecialRegister;
use crate::origin::Root;
use crate::rewrite::subjects::Subjects;
use crate::{Class, Function, Instruction, Operand, Space, Type};

/// Where a variable is taken to lie, plus its alignment. Only the distances within one variable matter.
const VARIABLES: i64 = 1 << 24;

#[derive(Clone, Default)]
pub(super) struct State {
    pub registers: BTreeMap<u32, Id>,
    pub facts: Facts,
}

pub(super) struct Loop {
    pub before: State,
    /// As the loop goes round again.
    pub after: Vec<State>,
}

pub(super) struct Walk<'a> {
    pub function: &'a Function,
    subjects: &'a Subjects<'a>,
    pub terms: Terms,
    /// By first instruction.
    pub loops: HashMap<usize, Loop>,
    /// Each access, trap and assert that can be reached: its index, its base address, and what is known there.
    pub reached: Vec<(usize, Id, Facts)>,
}

/// The instructions that can be reached, each before all that it leads to but for the start of a loop.
fn forward_order(function: &Function) -> Vec<usize> {
    let (mut seen, mut order) = (vec![false; function.instructions.len()], Vec::new());
    let mut pending: Vec<_> = (!seen.is_empty())
        .then_some((0, false))
        .into_iter()
        .collect();
    while let Some((index, is_finished)) = pending.pop() {
        if is_finished {
            order.push(index);
        } else if !std::mem::replace(&mut seen[index], true) {
            pending.push((index, true));
            pending.extend(
                function
                    .successors(index)
                    .into_iter()
                    .map(|next| (next, false)),
            );
        }
    }
    order.reverse();
    order
}

/// The registers that each loop writes. `None` if a loop has a second way in.
fn loop_writes(function: &Function, order: &[usize]) -> Option<HashMap<usize, BTreeSet<u32>>> {
    let position: HashMap<_, _> = order
        .iter()
        .zip(0..)
        .map(|(&index, position)| (index, position))
        .collect();
    let mut before = vec![Vec::new(); function.instructions.len()];
    order.iter().for_each(|&index| {
        function
            .successors(index)
            .into_iter()
            .for_each(|next| before[next].push(index))
    });
    let mut loops = HashMap::new();
    for &header in order {
        let mut pending: Vec<_> = before[header]
            .iter()
            .copied()
            .filter(|it| position[it] >= position[&header])
            .collect();
        if pending.is_empty() {
            continue;
        }
        let mut body = BTreeSet::from([header]);
        while let Some(index) = pending.pop() {
            (position[&index] >= position[&header]).then_some(())?;
            pending.extend(
                body.insert(index)
                    .then_some(&before[index])
                    .into_iter()
                    .flatten(),
            );
        }
        loops.insert(
            header,
            body.into_iter()
                .flat_map(|it| function.instructions[it].written_registers())
                .collect(),
        );
    }
    Some(loops)
}

impl<'a> Walk<'a> {
    pub(super) fn through(subjects: &'a Subjects<'a>) -> Option<Self> {
        let (function, order) = (subjects.function, forward_order(subjects.function));
        let writes = loop_writes(function, &order)?;
        let mut walk = Self {
            function,
            subjects,
            terms: Terms::default(),
            loops: HashMap::new(),
            reached: Vec::new(),
        };
        let mut arriving = HashMap::from([(0, vec![State::default()])]);
        for index in order {
            let mut state = walk.merge(arriving.remove(&index)?);
            if let Some(written) = writes.get(&index) {
                walk.loops.insert(
                    index,
                    Loop {
                        before: state.clone(),
                        after: Vec::new(),
                    },
                );
                state.registers.extend(
                    written
                        .iter()
                        .map(|&it| (it, walk.terms.add(Term::Carried(index, it)))),
                );
            }
            let instruction = &function.instructions[index];
            let [if_run, if_skipped] = [true, false].map(|runs| match instruction.guard {
                Some(guard) if let Some(&predicate) = state.registers.get(&guard.register) => walk
                    .terms
                    .assume(&state.facts, predicate, runs != guard.is_negated),
                _ => state.facts.clone(),
            });
            walk.execute(index, &mut state, &if_run);
            let mut ways: Vec<_> = function
                .targets(index)
                .into_iter()
                .map(|it| {
                    (
                        it,
                        State {
                            facts: if_run.clone(),
                            ..state.clone()
                        },
                    )
                })
                .collect();
            if ["bra", "brx", "ret", "exit", "trap"].contains(&instruction.name()) {
                state.facts = if_skipped;
            }
            ways.extend(function.falls_through(index).then_some((index + 1, state)));
            for (next, state) in ways {
                match walk.loops.get_mut(&next) {
                    Some(entered) => entered.after.push(state),
                    None => arriving.entry(next).or_default().push(state),
                }
            }
        }
        Some(walk)
    }

    pub(super) fn merge(&mut self, mut ways: Vec<State>) -> State {
        if ways.len() <= 1 {
            return ways.pop().unwrap_or_default();
        }
        let facts = ways[0]
            .facts
            .iter()
            .copied()
            .filter(|fact| ways.iter().all(|way| way.facts.contains(fact)))
            .collect();
        let mut merged = |&register: &u32| {
            let values = ways
                .iter()
                .map(|way| Some((*way.registers.get(&register)?, way.facts.clone())));
            Some((register, self.terms.merge(values.collect::<Option<_>>()?)))
        };
        State {
            registers: ways[0].registers.keys().filter_map(&mut merged).collect(),
            facts,
        }
    }

    fn execute(&mut self, index: usize, state: &mut State, facts: &Facts) {
        let instruction = &self.function.instructions[index];
        if instruction.access().is_some() || instruction.name() == "trap" || instruction.is_assert()
        {
            let base = instruction
                .access()
                .and_then(|access| self.operand(access.base, state));
            let base = base.unwrap_or_else(|| self.terms.add(Term::Leaf(Step::Unknown)));
            self.reached.push((index, base, facts.clone()));
        }
        let written = instruction.written_registers();
        for (part, &register) in written.iter().enumerate() {
            let of_type = self.function.registers[register as usize].of_type;
            if of_type.is_float() {
                continue;
            }
            let value = self.parameter(instruction, part).or_else(|| {
                self.result(instruction, state)
                    .filter(|_| written.len() == 1)
            });
            let mut value = value.unwrap_or_else(|| {
                let opaque = self.terms.add(Term::Opaque(index, register));
                let loaded = instruction.access().filter(|it| !it.element.is_float());
                loaded.map_or(opaque, |access| self.seen_as(opaque, access.element))
            });
            if of_type.class != Class::Predicate
                && of_type.bits < 64
                && !matches!(self.terms[value], Term::Signed(_, bits) if bits <= of_type.bits)
            {
                value = self.terms.add(Term::Signed(value, of_type.bits));
            }
            if instruction.guard.is_some() {
                let old = state
                    .registers
                    .get(&register)
                    .copied()
                    .unwrap_or_else(|| self.terms.add(Term::Opaque(index, register)));
                value = self
                    .terms
                    .merge(vec![(value, facts.clone()), (old, state.facts.clone())]);
            }
            state.registers.insert(register, value);
        }
    }

    fn seen_as(&mut self, value: Id, of_type: Type) -> Id {
        match of_type.class {
            _ if of_type.bits >= 64 => value,
            Class::Signed if matches!(self.terms[value], Term::Signed(_, bits) if bits <= of_type.bits) => {
                value
            }
            Class::Signed => self.terms.add(Term::Signed(value, of_type.bits)),
            _ => self.terms.add(Term::Unsigned(value, of_type.bits)),
        }
    }

    fn parameter(&mut self, instruction: &Instruction, part: usize) -> Option<Id> {
        let access = instruction.access().filter(|it| {
            it.space == Space::Parameter && !it.element.is_float() && it.element.size() <= 8
        })?;
        let Operand::Variable(variable, 0) = *access.base else {
            return None;
        };
        let index = self
            .function
            .parameters
            .clone()
            .position(|it| it == variable as usize)?;
        let (bytes, parts) = (access.element.size(), instruction.operands.first()?.parts());
        let offset = u64::try_from(access.offset)
            .ok()
            .filter(|_| parts.iter().all(|it| it.register().is_some()))?
            + bytes * part as u64;
        (offset + bytes <= self.function.variables[variable as usize].size).then_some(())?;
        let step = Step::Parameter {
            index: index.try_into().ok()?,
            offset: offset.try_into().ok()?,
            bytes: bytes as u8,
        };
        let value = self.terms.add(Term::Leaf(step));
        Some(self.seen_as(value, access.element))
    }

    /// The start of the variable that an object lies in.
    pub(super) fn variable_address(&self, root: &Root) -> Option<i64> {
        Some(VARIABLES + self.subjects.variable(root)?.alignment.min(1 << 20) as i64)
    }

    fn operand(&mut self, operand: &Operand, state: &State) -> Option<Id> {
        let step = match operand {
            Operand::Register(register) => return state.registers.get(register).copied(),
            Operand::Not(register) => {
                return Some(self.terms.add(Term::Not(*state.registers.get(register)?)));
            }
            Operand::Integer(value) => Step::Constant(*value as i64),
            Operand::Variable(index, offset) => Step::Constant(
                self.variable_address(&Root::Variable {
                    index: *index,
                    array: None,
                })?
                .wrapping_add(*offset),
            ),
            Operand::Special(special) => match *special {
                SpecialRegister::GridSize(axis) => Step::Size(axis as u8),
                SpecialRegister::BlockIndex(axis) => Step::Index(axis as u8),
                SpecialRegister::BlockSize(axis) => Step::Size(3 + axis as u8),
                SpecialRegister::ThreadIndex(axis) => Step::Index(3 + axis as u8),
                _ => return None,
            },
            Operand::Symbol(name, offset) => Step::Constant(
                self.variable_address(&Root::Symbol(name.clone()))?
                    .wrapping_add(*offset),
            ),
            _ => return None,
        };
        Some(self.terms.add(Term::Leaf(step)))
    }

    fn result(&mut self, instruction: &Instruction, state: &State) -> Option<Id> {
        let of_type = instruction.types().next_back()?;
        if instruction.types().any(|it| it.is_float() || it.is_pair)
            || instruction.has("sat")
            || instruction.has("relu")
        {
            return None;
        }
        let is_wide = instruction.has("wide");
        let mut source = |position: usize| {
            // A literal may be written as signed or as unsigned.
            let spare = if is_wide && position == 3 {
                0
            } else {
                64 - of_type.bits.min(64)
            };
            match instruction.operands.get(position)? {
                Operand::Integer(_) if of_type.class == Class::Predicate => None,
                Operand::Integer(value) => {
                    Some(self.terms.constant((value << spare) as i64 >> spare))
                }
                operand => self.operand(operand, state),
            }
        };
        let (a, b, c) = (source(1)?, source(2), source(3));
        let (is_predicate, is_signed) = (
            of_type.class == Class::Predicate,
            of_type.class == Class::Signed,
        );
        let operation = match instruction.name() {
            "mov" if instruction.operands[0].register().is_some() => return Some(a),
            "cvta" => return Some(a),
            "cvt" if instruction.operands.len() == 2 => {
                let value = self.seen_as(a, of_type);
                return Some(self.seen_as(value, instruction.types().next()?));
            }
            "not" if is_predicate => return Some(self.terms.add(Term::Not(a))),
            "and" if is_predicate => return Some(self.terms.add(Term::Both(a, b?))),
            "or" if is_predicate => {
                let [a, b] = [a, b?].map(|it| self.terms.add(Term::Not(it)));
                let neither = self.terms.add(Term::Both(a, b));
                return Some(self.terms.add(Term::Not(neither)));
            }
            "setp"
                if instruction.operands.len() == 3
                    && instruction.operands[0].register().is_some() =>
            {
                let order = match instruction.modifiers().next()? {
                    "lt" | "lo" => Order::Less,
                    "le" | "ls" => Order::AtMost,
                    "gt" | "hi" => Order::More,
                    "ge" | "hs" => Order::AtLeast,
                    "eq" => Order::Equal,
                    "ne" => Order::Unequal,
                    _ => return None,
                };
                let relation = Relation {
                    order,
                    is_unsigned: !is_signed,
                    bits: of_type.bits,
                };
                return Some(self.terms.add(Term::Compare((a, relation, b?))));
            }
            "selp" => {
                let (b, c) = (b?, c?);
                let ways = [(a, true), (b, false)]
                    .map(|(value, is)| (value, self.terms.assume(&state.facts, c, is)));
                return Some(self.terms.merge(ways.into()));
            }
            name @ ("neg" | "not") => {
                let from = self.terms.constant(if name == "neg" { 0 } else { -1 });
                return Some(self.terms.apply(Operation::Subtract, from, a));
            }
            name @ ("mul" | "mad") if is_wide || instruction.has("lo") => {
                let [a, b] = [a, b?].map(|it| {
                    if is_wide {
                        self.seen_as(it, of_type)
                    } else {
                        it
                    }
                });
                let product = self.terms.apply(Operation::Multiply, a, b);
                return if name == "mad" {
                    Some(self.terms.apply(Operation::Add, product, c?))
                } else {
                    Some(product)
                };
            }
            "add" => Operation::Add,
            "sub" => Operation::Subtract,
            "div" => Operation::Divide,
            "rem" => Operation::Remainder,
            "shl" => Operation::ShiftLeft,
            "shr" => Operation::ShiftRight,
            "and" => Operation::And,
            "or" => Operation::Or,
            name @ ("min" | "max") if is_signed || of_type.bits < 64 => {
                let [a, b] = [a, b?].map(|it| self.seen_as(it, of_type));
                return Some(self.terms.apply(
                    if name == "min" {
                        Operation::Least
                    } else {
                        Operation::Most
                    },
                    a,
                    b,
                ));
            }
            _ => return None,
        };
        let a = if operation == Operation::ShiftRight && !is_signed {
            self.seen_as(a, of_type)
        } else {
            a
        };
        Some(self.terms.apply(operation, a, b?))
    }
}
