//! Which registers hold the addresses of variables.
//!
//! Where a variable lies is not known at a launch, so a proof gives it a made-up address with the
//! right alignment. That is sound only while nothing but distances within the variable matter: the
//! walk must not follow a test of an address's higher bits, or a comparison of two variables.

use crate::ir::{Instruction, Opcode, PtxOperand, PtxVariable};
use crate::origin::PointerRoot;
use crate::rewrite::subjects::Subjects;

/// Where every variable is taken to lie, plus its alignment.
const VARIABLES: i64 = 1 << 24;

pub(super) fn made_up_address(variable: &PtxVariable) -> i64 {
    VARIABLES + variable.alignment as i64
}

#[derive(Clone, PartialEq)]
pub(super) enum Placement {
    /// It does not depend on where any variable lies.
    Number,
    /// This variable's address, plus a number.
    In(PointerRoot),
    /// Not always the same one of those.
    Mixed,
}

impl Placement {
    fn or(self, other: Self) -> Self {
        if self == other { self } else { Self::Mixed }
    }
}

pub(super) struct Placements<'a> {
    subjects: &'a Subjects<'a>,
    /// For each register that is written, what all of its followed values have in common.
    registers: Vec<Option<Placement>>,
}

impl<'a> Placements<'a> {
    /// `order` has each instruction after those that first give its sources their values.
    pub(super) fn new(subjects: &'a Subjects<'a>, order: &[usize]) -> Self {
        let function = subjects.function;
        let mut placements = Self {
            subjects,
            registers: vec![None; function.registers.len()],
        };
        // A register changes at most twice: to its first placement, and to `Mixed`.
        let mut has_changed = true;
        while has_changed {
            has_changed = false;
            for &index in order {
                let instruction = &function.instructions[index];
                // A result that is not followed is any number.
                let result = placements
                    .of_result(instruction)
                    .unwrap_or(Placement::Number);
                for register in instruction.written_registers() {
                    let known = &mut placements.registers[register as usize];
                    let joined = match known.clone() {
                        Some(earlier) => earlier.or(result.clone()),
                        None => result.clone(),
                    };
                    has_changed |= known.as_ref() != Some(&joined);
                    *known = Some(joined);
                }
            }
        }
        placements
    }

    pub(super) fn of(&self, operand: &PtxOperand) -> Placement {
        if let Some(root) = PointerRoot::of_variable(operand) {
            return Placement::In(root);
        }
        let register = operand.register();
        let known = register.and_then(|register| self.registers[register as usize].clone());
        known.unwrap_or(Placement::Number)
    }

    /// `None` if the result would differ in another way than by the variable's own address, were
    /// the variable somewhere else.
    pub(super) fn of_result(&self, instruction: &Instruction) -> Option<Placement> {
        use Placement::{In, Number};
        if !instruction.is_arithmetic() {
            return Some(Number);
        }
        let operands = instruction.operands.get(1..)?;
        let sources: Vec<_> = operands.iter().map(|source| self.of(source)).collect();
        if sources.iter().all(|source| *source == Number) {
            return Some(Number);
        }
        let keeps_addresses = instruction.modifiers.types().all(|own| own.bits >= 32);
        match (instruction.opcode, &sources[..]) {
            _ if !keeps_addresses => None,
            (Opcode::Mov | Opcode::Cvta | Opcode::Cvt, [address])
            | (Opcode::Add | Opcode::Sub, [address, Number])
            | (Opcode::Add, [Number, address])
            | (Opcode::Mad, [Number, Number, address]) => Some(address.clone()),
            (Opcode::Selp, [first, second, Number]) => Some(first.clone().or(second.clone())),
            (Opcode::Setp, [In(first), In(second)]) if first == second => Some(Number),
            // The bits below the alignment are known.
            (Opcode::Or | Opcode::And, [In(root), Number]) => {
                let PtxOperand::Integer(bits) = operands[1] else {
                    return None;
                };
                let alignment = self.subjects.variable(root)?.alignment;
                match instruction.opcode {
                    Opcode::Or if bits < alignment => Some(In(root.clone())),
                    Opcode::And if bits < alignment => Some(Number),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}
