//! An instruction's words as strings, for code that does not use the typed IR yet.

use crate::ir::{Instruction, PtxOperand, ScalarType, StateSpace};

impl Instruction {
    pub fn name(&self) -> &str {
        self.words.split('.').next().unwrap_or_default()
    }

    pub fn modifiers(&self) -> impl DoubleEndedIterator<Item = &str> {
        let rest = self.words.split_once('.').map(|(_, rest)| rest);
        rest.into_iter().flat_map(|rest| rest.split('.'))
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers().any(|word| word == modifier)
    }

    pub fn types(&self) -> impl DoubleEndedIterator<Item = ScalarType> {
        let types = self.modifiers.types();
        types.filter(|&of_type| of_type != ScalarType::TF32)
    }

    pub fn space(&self) -> StateSpace {
        self.modifiers.space()
    }

    pub fn call(&self) -> Option<(&[PtxOperand], &PtxOperand, &[PtxOperand])> {
        let call = self.call_operands()?;
        Some((call.results, call.callee, call.arguments))
    }
}
