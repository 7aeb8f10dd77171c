//! The term for the integer that an instruction gives.

use std::collections::BTreeMap;

use cuwhy_abi::proof::{Order, ProofStep, RangeOperation, Relation};

use super::placement::made_up_address;
use super::terms::{Fact, Facts, MergedValue, Term, TermId, Terms};
use crate::ir::{
    Comparison, Flag, Instruction, Opcode, ProductPart, PtxOperand, ScalarType, SpecialRegister,
    StateSpace, TypeClass,
};
use crate::origin::PointerRoot;
use crate::rewrite::subjects::Subjects;

const LANE_BITS: u8 = 5;

/// What is known of a thread at one place in the code.
#[derive(Clone, Default)]
pub(super) struct ThreadState {
    pub registers: BTreeMap<u32, TermId>,
    pub facts: Facts,
}

/// Each of its methods gives `None` for a value that it can't follow.
pub(super) struct Valuation<'a> {
    pub subjects: &'a Subjects<'a>,
    pub terms: &'a mut Terms,
    pub state: &'a ThreadState,
}

impl Valuation<'_> {
    /// The number that the low bits of a value are, in this type.
    pub(super) fn seen_as(&mut self, value: TermId, of_type: ScalarType) -> TermId {
        if of_type.is_signed() || of_type.bits >= 64 {
            self.terms.signed(value, of_type.bits)
        } else {
            self.terms.unsigned(value, of_type.bits)
        }
    }

    /// What a load of a kernel's parameter gives the `part`th of its registers.
    pub(super) fn parameter(&mut self, load: &Instruction, part: usize) -> Option<TermId> {
        let function = self.subjects.function;
        let access = load.access()?;
        let bytes = access.element.size();
        let (StateSpace::Parameter, &PtxOperand::Variable(variable, 0)) =
            (access.space, access.base)
        else {
            return None;
        };
        let results = load.operands.first()?.parts();
        let has_sink = results.iter().any(|result| result.register().is_none());
        let offset = u64::try_from(access.offset).ok()? + bytes * part as u64;
        let is_inside = offset + bytes <= function.variables[variable as usize].size;
        if access.element.is_float() || bytes > 8 || has_sink || !is_inside {
            return None;
        }
        let value = self.terms.add(Term::Leaf(ProofStep::Parameter {
            index: function.parameter_number(variable)?.try_into().ok()?,
            offset: offset.try_into().ok()?,
            bytes: bytes as u8,
        }));
        Some(self.seen_as(value, access.element))
    }

    pub(super) fn operand(&mut self, operand: &PtxOperand) -> Option<TermId> {
        let step = match *operand {
            PtxOperand::Register(register) => return self.state.registers.get(&register).copied(),
            PtxOperand::Not(register) => {
                let predicate = *self.state.registers.get(&register)?;
                return Some(self.terms.add(Term::Not(predicate)));
            }
            PtxOperand::Integer(value) => ProofStep::Constant(value as i64),
            PtxOperand::Variable(_, offset) | PtxOperand::Symbol(_, offset) => {
                let variable = self
                    .subjects
                    .variable(&PointerRoot::of_variable(operand)?)?;
                ProofStep::Constant(made_up_address(variable).wrapping_add(offset))
            }
            PtxOperand::Special(SpecialRegister::GridSize(axis)) => ProofStep::Size(axis as u8),
            PtxOperand::Special(SpecialRegister::BlockIndex(axis)) => ProofStep::Index(axis as u8),
            PtxOperand::Special(SpecialRegister::BlockSize(axis)) => {
                ProofStep::Size(ProofStep::BLOCK + axis as u8)
            }
            PtxOperand::Special(SpecialRegister::ThreadIndex(axis)) => {
                ProofStep::Index(ProofStep::BLOCK + axis as u8)
            }
            PtxOperand::Special(SpecialRegister::Lane) => {
                let number = self.terms.add(Term::Leaf(ProofStep::Unknown));
                return Some(self.terms.unsigned(number, LANE_BITS));
            }
            _ => return None,
        };
        Some(self.terms.add(Term::Leaf(step)))
    }

    /// The operand at `position`, which the instruction takes as that many bits.
    fn source(&mut self, instruction: &Instruction, position: usize, bits: u8) -> Option<TermId> {
        match instruction.operands.get(position)? {
            PtxOperand::Integer(_) if bits == ScalarType::PRED.bits => None,
            // A literal may be written as signed or as unsigned.
            PtxOperand::Integer(value) => {
                let spare = 64 - bits.min(64);
                Some(self.terms.constant((value << spare) as i64 >> spare))
            }
            operand => self.operand(operand),
        }
    }

    /// Of an instruction whose result is one register. It is not yet wrapped to that register.
    pub(super) fn result(&mut self, instruction: &Instruction) -> Option<TermId> {
        let modifiers = &instruction.modifiers;
        let is_plain = |of_type: ScalarType| !of_type.is_float() && !of_type.is_pair;
        if !modifiers.types().all(is_plain)
            || modifiers.has(Flag::Saturate)
            || modifiers.has(Flag::Relu)
            || modifiers.has_unknown()
            || instruction.operands.first()?.register().is_none()
        {
            return None;
        }
        let of_type = modifiers.last_type()?;
        let first = self.source(instruction, 1, of_type.bits)?;
        match instruction.operands.len() {
            2 => self.unary(instruction, of_type, first),
            3 => {
                let is_shift = matches!(instruction.opcode, Opcode::Shl | Opcode::Shr);
                let bits = if is_shift { 32 } else { of_type.bits };
                let second = self.source(instruction, 2, bits)?;
                self.binary(instruction, of_type, first, second)
            }
            4 if instruction.opcode == Opcode::Bfe => self.bit_field(instruction, of_type, first),
            4 => {
                let second = self.source(instruction, 2, of_type.bits)?;
                self.ternary(instruction, of_type, first, second)
            }
            _ => None,
        }
    }

    fn unary(
        &mut self,
        instruction: &Instruction,
        of_type: ScalarType,
        value: TermId,
    ) -> Option<TermId> {
        let subtracted_from = match instruction.opcode {
            Opcode::Mov | Opcode::Cvta => return Some(value),
            Opcode::Cvt => {
                let value = self.seen_as(value, of_type);
                return Some(self.seen_as(value, instruction.modifiers.first_type()?));
            }
            Opcode::Not if of_type.class == TypeClass::Predicate => {
                return Some(self.terms.add(Term::Not(value)));
            }
            Opcode::Not => self.terms.constant(-1),
            Opcode::Neg => self.terms.constant(0),
            _ => return None,
        };
        Some(
            self.terms
                .apply(RangeOperation::Subtract, subtracted_from, value),
        )
    }

    fn binary(
        &mut self,
        instruction: &Instruction,
        of_type: ScalarType,
        mut first: TermId,
        mut second: TermId,
    ) -> Option<TermId> {
        if of_type.class == TypeClass::Predicate {
            return self.logic(instruction.opcode, first, second);
        }
        let operation = match instruction.opcode {
            Opcode::Setp => return self.comparison(instruction, of_type, first, second),
            Opcode::Mul => return self.product(instruction, of_type, first, second),
            Opcode::Add => return Some(self.sum(of_type, first, second)),
            Opcode::Sub => match self.terms.remainder(first, second) {
                Some(remainder) => return Some(remainder),
                None => RangeOperation::Subtract,
            },
            Opcode::Div => RangeOperation::Divide,
            Opcode::Rem => RangeOperation::Remainder,
            Opcode::And => RangeOperation::And,
            Opcode::Or => RangeOperation::Or,
            Opcode::Shl => RangeOperation::ShiftLeft,
            Opcode::Xor => RangeOperation::Xor,
            Opcode::Shr if of_type.is_signed() => RangeOperation::SignedShiftRight,
            Opcode::Shr => {
                first = self.seen_as(first, of_type);
                RangeOperation::ShiftRight
            }
            // Ranges are signed, and the largest unsigned 64-bit numbers are not among them.
            Opcode::Min | Opcode::Max if of_type.is_signed() || of_type.bits < 64 => {
                first = self.seen_as(first, of_type);
                second = self.seen_as(second, of_type);
                if instruction.opcode == Opcode::Min {
                    RangeOperation::Least
                } else {
                    RangeOperation::Most
                }
            }
            _ => return None,
        };
        Some(self.terms.apply(operation, first, second))
    }

    fn ternary(
        &mut self,
        instruction: &Instruction,
        of_type: ScalarType,
        first: TermId,
        second: TermId,
    ) -> Option<TermId> {
        match instruction.opcode {
            Opcode::Mad => {
                let is_wide = instruction.modifiers.has(ProductPart::Wide);
                let addend =
                    self.source(instruction, 3, if is_wide { 64 } else { of_type.bits })?;
                let product = self.product(instruction, of_type, first, second)?;
                Some(self.sum(of_type, product, addend))
            }
            Opcode::Selp => {
                let choice = self.source(instruction, 3, ScalarType::PRED.bits)?;
                let way = |value, is_true| MergedValue {
                    value,
                    facts: self.terms.assume(&self.state.facts, choice, is_true),
                };
                let ways = vec![way(first, true), way(second, false)];
                Some(self.terms.merge(ways))
            }
            _ => None,
        }
    }

    fn sum(&mut self, of_type: ScalarType, first: TermId, second: TermId) -> TermId {
        if of_type.bits == 32
            && let Some(product) = self.terms.wide_product(first, second)
        {
            return product;
        }
        // `x - q * 7` may be written as `q * -7 + x`.
        if let Term::Apply(RangeOperation::Multiply, quotient, factor) = self.terms[first]
            && let Some(number @ ..0) = self.terms.number(factor)
        {
            let divisor = self.terms.constant(number.wrapping_neg());
            let multiple = self
                .terms
                .apply(RangeOperation::Multiply, quotient, divisor);
            if let Some(remainder) = self.terms.remainder(second, multiple) {
                return remainder;
            }
        }
        self.terms.apply(RangeOperation::Add, first, second)
    }

    fn bit_field(
        &mut self,
        instruction: &Instruction,
        of_type: ScalarType,
        value: TermId,
    ) -> Option<TermId> {
        let [
            PtxOperand::Integer(start @ ..64),
            PtxOperand::Integer(length @ 1..32),
        ] = instruction.operands[2..]
        else {
            return None;
        };
        if of_type.is_signed() || start + length > of_type.bits.into() {
            return None;
        }
        let start = self.terms.constant(start as i64);
        let shifted = self
            .terms
            .apply(RangeOperation::SignedShiftRight, value, start);
        Some(self.terms.unsigned(shifted, length as u8))
    }

    fn logic(&mut self, opcode: Opcode, first: TermId, second: TermId) -> Option<TermId> {
        match opcode {
            Opcode::And => Some(self.terms.add(Term::Both(first, second))),
            Opcode::Or => {
                let not_first = self.terms.add(Term::Not(first));
                let not_second = self.terms.add(Term::Not(second));
                let neither = self.terms.add(Term::Both(not_first, not_second));
                Some(self.terms.add(Term::Not(neither)))
            }
            _ => None,
        }
    }

    fn comparison(
        &mut self,
        instruction: &Instruction,
        of_type: ScalarType,
        subject: TermId,
        other: TermId,
    ) -> Option<TermId> {
        let order = match instruction.modifiers.comparison()? {
            Comparison::Less | Comparison::Lower => Order::Less,
            Comparison::LessOrEqual | Comparison::LowerOrSame => Order::AtMost,
            Comparison::Greater | Comparison::Higher => Order::More,
            Comparison::GreaterOrEqual | Comparison::HigherOrSame => Order::AtLeast,
            Comparison::Equal => Order::Equal,
            Comparison::NotEqual => Order::Unequal,
            _ => return None,
        };
        let relation = Relation {
            order,
            is_unsigned: !of_type.is_signed(),
            bits: of_type.bits,
        };
        Some(self.terms.add(Term::Compare(Fact {
            subject,
            relation,
            other,
        })))
    }

    fn product(
        &mut self,
        instruction: &Instruction,
        of_type: ScalarType,
        mut first: TermId,
        mut second: TermId,
    ) -> Option<TermId> {
        let part = instruction.modifiers.product_part()?;
        if part != ProductPart::Low {
            first = self.seen_as(first, of_type);
            second = self.seen_as(second, of_type);
        }
        if part == ProductPart::High {
            return self.upper_half(of_type, first, second);
        }
        Some(self.terms.apply(RangeOperation::Multiply, first, second))
    }

    fn upper_half(&mut self, of_type: ScalarType, first: TermId, second: TermId) -> Option<TermId> {
        if of_type.bits >= 64 {
            return None;
        }
        let product = self.terms.apply(RangeOperation::Multiply, first, second);
        let bits = self.terms.constant(of_type.bits.into());
        let shift = if of_type.is_signed() {
            RangeOperation::SignedShiftRight
        } else {
            RangeOperation::ShiftRight
        };
        Some(self.terms.apply(shift, product, bits))
    }
}
