//! A routine in the making: it hands out rows, finds the row of each operand, and takes operations.

use std::collections::{HashMap, HashSet};

use cuwhy_ptx::ir::{Instruction, PtxFunction, PtxOperand, ScalarType, StateSpace};

use super::locals;
use super::manner::RegisterUses;
use super::special::{FixedValue, special_value};
use crate::formula::{BitFormula, BitOperation, Formula, IntegerType};
use crate::lanes::{Slot, predicate_bits};
use crate::link::{FunctionId, LinkedSymbol, ModuleLinker, SharedId, literal_bits};
use crate::operation::{Computation, RowGuard, WarpAction, WarpOperation};
use crate::regions::PARAMETERS;
use crate::routine::{ConstantRow, Routine, RowConstant};
use crate::vector::shortcut_for;

const NOT: Formula = Formula::Bits(BitFormula {
    operation: BitOperation::Not,
    of_type: IntegerType::U32,
    clamps: false,
});

pub(super) struct RoutineBuilder<'a> {
    pub linker: &'a ModuleLinker,
    pub function: &'a PtxFunction,
    pub routine: Routine,
    /// The rows of registers that live only within one straight run of instructions.
    pub temporaries: HashSet<Slot>,
    /// The rows that hold a number which is written in the code.
    pub literal_rows: HashSet<Slot>,
    pub uses: RegisterUses,
    pub carry_flag: Slot,
    /// The instruction that is being lowered, and its index.
    instruction: &'a Instruction,
    pub index: usize,
    /// By value, and by whether the row is wide.
    constant_rows: HashMap<(FixedValue, bool), Slot>,
    /// By number, and by whether the row is wide.
    scratch_rows: HashMap<(usize, bool), Slot>,
    narrow_sink: Slot,
    wide_sink: Slot,
}

pub(super) fn is_wide(of_type: ScalarType) -> bool {
    of_type.size() >= 8
}

impl<'a> RoutineBuilder<'a> {
    /// Anything that is emitted before the first instruction is begun counts as `unguarded`'s.
    pub(super) fn new(
        linker: &'a ModuleLinker,
        id: FunctionId,
        unguarded: &'a Instruction,
    ) -> Self {
        let mut builder = Self {
            linker,
            function: linker.function(id),
            routine: Routine::empty(id),
            temporaries: HashSet::new(),
            literal_rows: HashSet::new(),
            uses: RegisterUses::of(linker.function(id)),
            carry_flag: Slot::default(),
            instruction: unguarded,
            index: 0,
            constant_rows: HashMap::new(),
            scratch_rows: HashMap::new(),
            narrow_sink: Slot::default(),
            wide_sink: Slot::default(),
        };
        builder.narrow_sink = builder.new_row(false);
        builder.wide_sink = builder.new_row(true);
        builder.carry_flag = builder.new_row(false);
        builder
    }

    pub(super) fn begin(&mut self, index: usize, instruction: &'a Instruction) {
        self.index = index;
        self.instruction = instruction;
    }

    /// Adds an operation, under the guard of the instruction that is being lowered.
    pub(super) fn emit(&mut self, mut action: WarpAction) {
        let mut guard = None;
        if let Some(written) = self.instruction.guard {
            let slot = self.slot_of(written.register);
            if slot.is_wide {
                let what = "a guard that is not a predicate".into();
                action = WarpAction::Unsupported { what };
            } else {
                guard = Some(RowGuard {
                    predicate: slot.index,
                    is_negated: written.is_negated,
                });
            }
        }
        self.routine.operations.push(WarpOperation {
            action,
            guard,
            keeps_other_lanes: !self.may_write_whole_rows(),
            instruction: self.index as u32,
        });
    }

    fn may_write_whole_rows(&self) -> bool {
        let written = self.instruction.written_registers();
        let is_temporary = |&register: &u32| self.temporaries.contains(&self.slot_of(register));
        // Lanes that are in another device function use the same rows for other registers.
        self.function.is_kernel && !written.is_empty() && written.iter().all(is_temporary)
    }

    pub(super) fn compute(&mut self, formula: Formula, sources: Vec<Slot>, results: Vec<Slot>) {
        self.emit(WarpAction::Compute {
            shortcut: shortcut_for(&formula, &sources, &results),
            computation: Box::new(Computation {
                formula,
                sources,
                results,
            }),
        });
    }

    pub(super) fn new_row(&mut self, is_wide: bool) -> Slot {
        let rows = if is_wide {
            &mut self.routine.wide_rows
        } else {
            &mut self.routine.narrow_rows
        };
        let index = *rows as u32;
        *rows += 1;
        Slot { index, is_wide }
    }

    /// A row for passing a value between the operations of one instruction.
    pub(super) fn scratch_row(&mut self, number: usize, is_wide: bool) -> Slot {
        if let Some(&slot) = self.scratch_rows.get(&(number, is_wide)) {
            return slot;
        }
        let slot = self.new_row(is_wide);
        self.scratch_rows.insert((number, is_wide), slot);
        slot
    }

    /// A row for results that nobody wants.
    pub(super) fn sink(&self, is_wide: bool) -> Slot {
        if is_wide {
            self.wide_sink
        } else {
            self.narrow_sink
        }
    }

    pub(super) fn constant_row(&mut self, value: FixedValue, is_wide: bool) -> Slot {
        if let Some(&slot) = self.constant_rows.get(&(value, is_wide)) {
            return slot;
        }
        let slot = self.new_row(is_wide);
        self.constant_rows.insert((value, is_wide), slot);
        match value {
            FixedValue::InLaunch(constant) => {
                if let RowConstant::Value(_) = constant {
                    self.literal_rows.insert(slot);
                }
                self.routine.constants.push(ConstantRow { slot, constant });
            }
            FixedValue::InBlock(constant) => {
                let row = ConstantRow { slot, constant };
                self.routine.block_constants.push(row);
            }
        }
        slot
    }

    pub(super) fn number_row(&mut self, number: u64, is_wide: bool) -> Slot {
        self.constant_row(RowConstant::Value(number).into(), is_wide)
    }

    fn slot_of(&self, register: u32) -> Slot {
        self.routine.slots[register as usize]
    }

    /// A register keeps its own width. Anything else is taken to be of this type.
    pub(super) fn source(&mut self, operand: &PtxOperand, of_type: ScalarType) -> Option<Slot> {
        match *operand {
            PtxOperand::Register(register) => Some(self.slot_of(register)),
            PtxOperand::Not(register) => {
                let opposite = self.new_row(false);
                self.compute(NOT, vec![self.slot_of(register)], vec![opposite]);
                Some(opposite)
            }
            PtxOperand::Integer(number) if of_type == ScalarType::PRED => {
                Some(self.number_row(predicate_bits(number != 0), false))
            }
            _ => {
                let value = self.fixed_value(operand, is_wide(of_type))?;
                Some(self.constant_row(value, is_wide(of_type)))
            }
        }
    }

    pub(super) fn result(&self, operand: &PtxOperand) -> Option<Slot> {
        match *operand {
            PtxOperand::Register(register) => Some(self.slot_of(register)),
            PtxOperand::Sink => Some(self.narrow_sink),
            _ => None,
        }
    }

    /// Of one result, of a list, or of `a|b`.
    pub(super) fn results(&self, operand: &PtxOperand) -> Option<Vec<Slot>> {
        let parts = operand.parts().into_iter();
        parts.map(|part| self.result(part)).collect()
    }

    /// The low and the high half of a 128-bit register, or of a list of two.
    pub(super) fn halves(&mut self, operand: &PtxOperand) -> Option<[Slot; 2]> {
        match operand {
            &PtxOperand::Register(register)
                if self.function.register_type(register).bits == 128 =>
            {
                let low = self.slot_of(register);
                let index = low.index + 1;
                Some([low, Slot { index, ..low }])
            }
            PtxOperand::List(parts) if let [low, high] = &parts[..] => {
                Some([self.half(low)?, self.half(high)?])
            }
            _ => None,
        }
    }

    fn half(&mut self, part: &PtxOperand) -> Option<Slot> {
        if *part == PtxOperand::Sink {
            return Some(self.wide_sink);
        }
        let slot = self.source(part, ScalarType::B64)?;
        slot.is_wide.then_some(slot)
    }

    /// Of a number, an address or a special register.
    pub(super) fn fixed_value(
        &mut self,
        operand: &PtxOperand,
        is_wide: bool,
    ) -> Option<FixedValue> {
        let constant = match operand {
            PtxOperand::Special(register) => return special_value(*register),
            PtxOperand::Symbol(name, offset) => self.symbol_address(name, *offset)?,
            PtxOperand::Variable(index, offset) => self.variable_address(*index, *offset)?,
            number => RowConstant::Value(literal_bits(number, is_wide)?),
        };
        Some(constant.into())
    }

    fn symbol_address(&mut self, name: &str, offset: i64) -> Option<RowConstant> {
        Some(match self.linker.resolve(self.routine.function, name)? {
            LinkedSymbol::Memory(start) => RowConstant::Value(start.wrapping_add_signed(offset)),
            LinkedSymbol::Function(function) => RowConstant::Value(function.address()),
            LinkedSymbol::Shared(variable) => self.shared_address(variable, offset),
        })
    }

    fn variable_address(&mut self, variable: u32, offset: i64) -> Option<RowConstant> {
        let index = variable as usize;
        if self.function.variables[index].space == StateSpace::Shared {
            let function = self.routine.function;
            return Some(self.shared_address(SharedId::OfFunction { function, index }, offset));
        }
        if let Some(address) = locals::address(&self.routine.locals, variable, offset) {
            return Some(address);
        }
        // What is left is a kernel's parameter.
        let position = index.checked_sub(self.function.parameters.start)?;
        let (start, _) = *self.function.parameter_layout().get(position)?;
        let address = (PARAMETERS + start).wrapping_add_signed(offset);
        Some(RowConstant::Value(address))
    }

    fn shared_address(&mut self, variable: SharedId, offset: i64) -> RowConstant {
        if !self.routine.shared.contains(&variable) {
            self.routine.shared.push(variable);
        }
        RowConstant::Shared { variable, offset }
    }
}
