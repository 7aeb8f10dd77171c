//! Evaluates DWARF expressions against a frame.

use gimli::{Evaluation, EvaluationResult as Needs, Location, Value};

use crate::address::FileAddress;
use crate::dwarf::{DwarfExpression, DwarfReader, DwarfUnit};
use crate::frame::MachineFrame;
use crate::space::{Loaded, ReadMemory};

const STEP_LIMIT: u32 = 1000;
/// For the expressions of unwinding tables, which belong to no unit.
const PLAIN_ENCODING: gimli::Encoding = gimli::Encoding {
    address_size: 8,
    format: gimli::Format::Dwarf32,
    version: 4,
};

/// Where a variable lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    Memory(u64),
    /// By DWARF number.
    Register(u16),
    Value(u64),
}

impl Home {
    /// What lies there. Only memory needs the size; a register is given whole.
    pub fn bits(
        self,
        frame: &MachineFrame,
        memory: &dyn ReadMemory,
        size: Option<u64>,
    ) -> Option<u64> {
        match self {
            Self::Memory(address) => memory.integer(address, size? as usize),
            Self::Register(register) => frame.register(register),
            Self::Value(value) => Some(value),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ExpressionEvaluator<'a> {
    pub memory: &'a dyn ReadMemory,
    pub loaded: &'a Loaded,
    pub frame: &'a MachineFrame,
    pub frame_base: Option<u64>,
    pub unit: Option<DwarfUnit>,
}

impl<'a> ExpressionEvaluator<'a> {
    pub(crate) fn new(
        memory: &'a dyn ReadMemory,
        loaded: &'a Loaded,
        frame: &'a MachineFrame,
    ) -> Self {
        Self {
            memory,
            loaded,
            frame,
            frame_base: None,
            unit: None,
        }
    }

    /// `pushed` is on the stack at the start. `None` also for a value that lies in several pieces.
    pub(crate) fn home(&self, expression: DwarfExpression, pushed: Option<u64>) -> Option<Home> {
        let encoding = self.unit.map_or(PLAIN_ENCODING, |unit| unit.encoding());
        let mut evaluation = expression.evaluation(encoding);
        evaluation.set_max_iterations(STEP_LIMIT);
        if let Some(value) = pushed {
            evaluation.set_initial_value(value);
        }
        let mut needs = evaluation.evaluate().ok()?;
        while needs != Needs::Complete {
            needs = self.supply(needs, &mut evaluation)?;
        }
        let [piece] = evaluation.as_result() else {
            return None;
        };
        match piece.location {
            Location::Address { address } => Some(Home::Memory(address)),
            Location::Register { register } => Some(Home::Register(register.0)),
            Location::Value { value } => value.to_u64(u64::MAX).ok().map(Home::Value),
            _ => None,
        }
    }

    /// Gives the evaluation what it needs, and returns what it needs next.
    fn supply(
        &self,
        needs: Needs<DwarfReader>,
        evaluation: &mut Evaluation<DwarfReader>,
    ) -> Option<Needs<DwarfReader>> {
        let next = match needs {
            Needs::RequiresMemory { address, size, .. } => {
                let value = self.memory.integer(address, size.into())?;
                evaluation.resume_with_memory(Value::Generic(value))
            }
            Needs::RequiresRegister { register, .. } => {
                let value = self.frame.register(register.0)?;
                evaluation.resume_with_register(Value::Generic(value))
            }
            Needs::RequiresFrameBase => evaluation.resume_with_frame_base(self.frame_base?),
            Needs::RequiresCallFrameCfa => evaluation.resume_with_call_frame_cfa(self.frame.base?),
            Needs::RequiresRelocatedAddress(in_file) => {
                evaluation.resume_with_relocated_address(self.loaded.address(FileAddress(in_file)))
            }
            Needs::RequiresIndexedAddress { index, .. } => {
                let in_file = FileAddress(self.unit?.address(index).ok()?);
                evaluation.resume_with_indexed_address(self.loaded.address(in_file))
            }
            _ => return None,
        };
        next.ok()
    }

    /// For an expression that computes a number rather than naming a place.
    pub(crate) fn number(&self, expression: DwarfExpression, pushed: Option<u64>) -> Option<u64> {
        match self.home(expression, pushed)? {
            Home::Memory(number) | Home::Value(number) => Some(number),
            Home::Register(register) => self.frame.register(register),
        }
    }
}
