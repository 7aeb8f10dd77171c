//! Evaluates DWARF expressions against a frame.

use gimli::{EvaluationResult as Needs, Location, Value};

use crate::{Frame, Home, Loaded, Memory, Reader};

#[derive(Clone, Copy)]
pub(crate) struct Evaluator<'a> {
    pub memory: &'a dyn Memory,
    pub loaded: &'a Loaded,
    pub frame: &'a Frame,
    pub frame_base: Option<u64>,
    pub unit: Option<crate::Unit>,
}

impl Evaluator<'_> {
    /// `None` also for a value that lies in several pieces.
    pub(crate) fn home(
        &self,
        expression: gimli::Expression<Reader>,
        pushed: Option<u64>,
    ) -> Option<Home> {
        let plain = gimli::Encoding {
            address_size: 8,
            format: gimli::Format::Dwarf32,
            version: 4,
        };
        let mut evaluation = expression.evaluation(self.unit.map_or(plain, |unit| unit.encoding()));
        evaluation.set_max_iterations(1000);
        if let Some(value) = pushed {
            evaluation.set_initial_value(value);
        }
        let mut state = evaluation.evaluate().ok()?;
        while state != Needs::Complete {
            state = match state {
                Needs::RequiresMemory { address, size, .. } => evaluation
                    .resume_with_memory(Value::Generic(self.memory.integer(address, size.into())?)),
                Needs::RequiresRegister { register, .. } => evaluation
                    .resume_with_register(Value::Generic(self.frame.register(register.0)?)),
                Needs::RequiresFrameBase => evaluation.resume_with_frame_base(self.frame_base?),
                Needs::RequiresCallFrameCfa => {
                    evaluation.resume_with_call_frame_cfa(self.frame.base?)
                }
                Needs::RequiresRelocatedAddress(at) => {
                    evaluation.resume_with_relocated_address(self.loaded.address(at))
                }
                Needs::RequiresIndexedAddress { index, .. } => evaluation
                    .resume_with_indexed_address(
                        self.loaded.address(self.unit?.address(index).ok()?),
                    ),
                _ => return None,
            }
            .ok()?;
        }
        match evaluation.as_result() {
            [piece] => match piece.location {
                Location::Address { address } => Some(Home::Memory(address)),
                Location::Register { register } => Some(Home::Register(register.0)),
                Location::Value { value } => value.to_u64(u64::MAX).ok().map(Home::Value),
                _ => None,
            },
            _ => None,
        }
    }

    /// For an expression that computes a number rather than naming a place.
    pub(crate) fn number(
        &self,
        expression: gimli::Expression<Reader>,
        pushed: Option<u64>,
    ) -> Option<u64> {
        match self.home(expression, pushed)? {
            Home::Memory(number) | Home::Value(number) => Some(number),
            Home::Register(register) => self.frame.register(register),
        }
    }
}
