//! Carries a function's own declarations and instructions over into its checked copy.
//!
//! Registers and labels keep their numbers. What changes is how the rest of the program is reached.

use super::builder::{
    B64, FunctionBuilder, IntoOperand, Reg, S64, U64, Via, at, instruction, symbol,
};
use super::link::{ItemId, KernelParts, LinkedItem};
use super::lookup::{LinkedWord, linked};
use crate::ir::{
    CacheHint, CallOperands, Comparison, Instruction, Linkage, Modifier, Modifiers, Opcode,
    PtxFunction, PtxOperand, PtxVariable, RoundingMode, SpaceName,
};

/// The copy of a function, without its instructions.
pub(super) fn outline(program: &KernelParts, item: ItemId) -> PtxFunction {
    let original = program.function(item);
    let linkage = match original.linkage {
        _ if original.is_kernel => Linkage::Visible,
        Linkage::Extern => Linkage::Extern,
        Linkage::Internal | Linkage::Visible => Linkage::Internal,
    };
    let mut directives = original.directives.clone();
    // Launch bounds would override the limit on registers that keeps a waiting kernel's blocks
    // resident.
    if program.may_wait {
        directives.retain(|(name, _)| !["maxntid", "minnctapersm"].contains(&name.as_str()));
    }
    PtxFunction {
        name: program.function_name(item),
        is_kernel: original.is_kernel,
        linkage,
        variables: original.variables.clone(),
        results: original.results.clone(),
        parameters: original.parameters.clone(),
        directives,
        registers: original.registers.clone(),
        ..PtxFunction::default()
    }
}

pub(super) struct Transcriber<'a> {
    program: &'a KernelParts<'a>,
    item: ItemId,
    keeps_products_apart: bool,
    /// The copy has one more parameter, which moves the body's variables up by one.
    added_parameter: Option<u32>,
}

impl<'a> Transcriber<'a> {
    /// Also returns the builder of the copy.
    pub(super) fn begin(
        program: &'a KernelParts<'a>,
        item: ItemId,
        keeps_products_apart: bool,
        added_parameter: Option<PtxVariable>,
    ) -> (Self, FunctionBuilder) {
        let mut transcriber = Self {
            program,
            item,
            keeps_products_apart,
            added_parameter: None,
        };
        let mut copy = outline(program, item);
        if let Some(parameter) = added_parameter {
            transcriber.added_parameter = Some(copy.parameters.end as u32);
            copy.variables.insert(copy.parameters.end, parameter);
            copy.parameters.end += 1;
        }
        // A label may follow the last instruction.
        let labels = program.function(item).instructions.len() + 1;
        (transcriber, FunctionBuilder::new(copy, labels))
    }

    pub(super) fn added_parameter(&self) -> Option<PtxOperand> {
        Some(PtxOperand::Variable(self.added_parameter?, 0))
    }

    pub(super) fn instruction(&self, code: &mut FunctionBuilder, original: &Instruction) {
        let mut operands = self.operands(code, &original.operands);
        if let Some(call) = original.call_operands()
            && let Some(pointer) = call.callee.register()
        {
            let target = self.virtual_target(code, call, Reg(pointer));
            for operand in &mut operands {
                if operand == call.callee {
                    *operand = target.operand();
                }
            }
        }
        let mut copy = Instruction::new(original.opcode, self.modifiers(original), operands);
        copy.guard = original.guard;
        code.push(copy);
    }

    fn modifiers(&self, original: &Instruction) -> Modifiers {
        let mut modifiers: Vec<Modifier> = Vec::new();
        // A rounding that is spelled out keeps ptxas from fusing it with a sum.
        if self.keeps_products_apart && original.opcode == Opcode::Mul && original.may_be_fused() {
            modifiers.push(RoundingMode::Nearest.into());
        }
        for modifier in original.modifiers.iter() {
            if *modifier != SpaceName::Constant.into() {
                modifiers.push(modifier.clone());
                continue;
            }
            // The program's constants are not in this module's constant bank, so they are read as
            // global memory. A tensor map is prefetched from there by its generic address.
            if original.opcode != Opcode::Prefetch {
                modifiers.push(SpaceName::Global.into());
            }
            if original.opcode == Opcode::Ld {
                modifiers.push(CacheHint::NonCoherent.into());
            }
        }
        modifiers.into_iter().collect()
    }

    fn operands(&self, code: &mut FunctionBuilder, originals: &[PtxOperand]) -> Vec<PtxOperand> {
        let originals = originals.iter();
        originals
            .map(|original| self.operand(code, original))
            .collect()
    }

    /// It may add the instructions that fetch a variable's address.
    pub(super) fn operand(&self, code: &mut FunctionBuilder, original: &PtxOperand) -> PtxOperand {
        match *original {
            PtxOperand::Variable(index, offset) => {
                let is_moved = self.added_parameter.is_some_and(|added| index >= added);
                PtxOperand::Variable(index + u32::from(is_moved), offset)
            }
            PtxOperand::Symbol(ref name, offset) => {
                match self.program.resolve(self.item.unit, name) {
                    Some(LinkedItem::Function(item)) => symbol(&self.program.function_name(item)),
                    Some(LinkedItem::Variable(item)) => self.variable_address(code, item, offset),
                    None => original.clone(),
                }
            }
            PtxOperand::Address(ref base, offset) => {
                PtxOperand::Address(self.operand(code, base).into(), offset)
            }
            PtxOperand::List(ref members) => PtxOperand::List(self.operands(code, members)),
            PtxOperand::Indexed(ref members) => PtxOperand::Indexed(self.operands(code, members)),
            _ => original.clone(),
        }
    }

    fn variable_address(
        &self,
        code: &mut FunctionBuilder,
        item: ItemId,
        offset: i64,
    ) -> PtxOperand {
        let mut borrowed = self.program.borrowed.iter();
        let Some(number) = borrowed.position(|&other| other == item) else {
            return PtxOperand::Symbol(item.variable_name().into(), offset);
        };
        let start = linked(code, LinkedWord::Variable(number));
        if offset == 0 {
            start.operand()
        } else {
            code.add(S64, start, offset).operand()
        }
    }

    /// The address of the copy of the virtual function that `pointer` is to.
    fn virtual_target(&self, code: &mut FunctionBuilder, call: CallOperands, pointer: Reg) -> Reg {
        let caller = self.program.function(self.item);
        // Linking has refused the kernel if this fails.
        let callees = self
            .program
            .virtual_callees(caller, call)
            .unwrap_or_default();
        let mut target = pointer;
        for callee in callees {
            let table = self.variable_address(code, callee.table, 0);
            let entry = code.load(Via::ReadOnly, U64, at(table, 8 * callee.slot));
            let is_meant = code.compare(Comparison::Equal, U64, entry, pointer);
            let copy = code.copy(U64, symbol(&self.program.function_name(callee.function)));
            target = code.value(
                B64,
                instruction!(Opcode::Selp, [B64], copy, target, is_meant),
            );
        }
        target
    }
}
