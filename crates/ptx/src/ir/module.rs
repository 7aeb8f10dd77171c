//! A module, and the functions and variables in it.

use std::collections::HashMap;
use std::ops::Range;

use super::instruction::{Guard, Instruction};
use super::operand::PtxOperand;
use super::types::{ScalarType, StateSpace};

#[derive(Clone, Debug, Default)]
pub struct PtxModule {
    pub header: ModuleHeader,
    pub variables: Vec<PtxVariable>,
    pub functions: Vec<PtxFunction>,
    pub files: HashMap<u32, String>,
    pub positions: Vec<SourcePosition>,
    /// The names of inlined functions, by label.
    pub strings: HashMap<String, String>,
}

/// What `.version` and `.target` say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModuleHeader {
    /// Major and minor.
    pub version: [u32; 2],
    /// 90 for `sm_90a`.
    pub architecture: u32,
    /// The `a` or `f` of a target with features that later GPUs may lack.
    pub architecture_suffix: String,
    /// It was built with `-G`.
    pub is_debug: bool,
    /// The other words of `.target`.
    pub options: Vec<String>,
}

/// A line of source, from `.loc`.
#[derive(Clone, Debug)]
pub struct SourcePosition {
    pub file: u32,
    pub line: u32,
    pub column: u32,
    /// The label of the inlined function's name, and the earlier position at which it was called.
    pub inlined: Option<(String, Option<u32>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linkage {
    #[default]
    Internal,
    Visible,
    Extern,
}

#[derive(Clone, Debug)]
pub struct PtxVariable {
    pub name: String,
    pub space: StateSpace,
    pub linkage: Linkage,
    pub element: ScalarType,
    pub alignment: u64,
    /// 0 for an array of unstated length.
    pub size: u64,
    pub is_managed: bool,
    /// One operand for each element.
    pub initial: Vec<PtxOperand>,
}

#[derive(Clone, Debug, Default)]
pub struct PtxFunction {
    pub name: String,
    pub is_kernel: bool,
    pub linkage: Linkage,
    /// The results come first, then the parameters, then what the body declares.
    pub variables: Vec<PtxVariable>,
    pub results: Range<usize>,
    pub parameters: Range<usize>,
    /// Such as `.maxntid`, with their numbers.
    pub directives: Vec<(String, Vec<u64>)>,
    pub registers: Vec<PtxRegister>,
    pub instructions: Vec<Instruction>,
    /// The instructions that follow `.pragma "nounroll"`.
    pub not_unrolled: Vec<usize>,
    /// The function that this is another name for.
    pub alias_of: Option<String>,
    pub has_body: bool,
}

#[derive(Clone, Debug)]
pub struct PtxRegister {
    pub name: String,
    pub of_type: ScalarType,
}

impl PtxFunction {
    pub fn directive(&self, wanted: &str) -> Option<&[u64]> {
        let (_, numbers) = self.directives.iter().find(|(name, _)| name == wanted)?;
        Some(numbers)
    }

    pub fn register_type(&self, register: u32) -> ScalarType {
        self.registers[register as usize].of_type
    }

    /// Which of the parameters a variable is, if it is one.
    pub fn parameter_number(&self, variable: u32) -> Option<usize> {
        let variable = variable as usize;
        self.parameters
            .contains(&variable)
            .then(|| variable - self.parameters.start)
    }

    /// For an operand that is a predicate or its negation.
    pub fn as_condition(&self, operand: &PtxOperand) -> Option<Guard> {
        let (register, is_negated) = match *operand {
            PtxOperand::Register(register) => (register, false),
            PtxOperand::Not(register) => (register, true),
            _ => return None,
        };
        let is_predicate = self.register_type(register) == ScalarType::PRED;
        is_predicate.then_some(Guard {
            register,
            is_negated,
        })
    }

    /// The offset of each parameter in the block that a launch passes, and its size.
    pub fn parameter_layout(&self) -> Vec<(u64, u64)> {
        let mut layout = Vec::new();
        let mut end = 0u64;
        for parameter in &self.variables[self.parameters.clone()] {
            let offset = end.next_multiple_of(parameter.alignment);
            layout.push((offset, parameter.size));
            end = offset + parameter.size;
        }
        layout
    }
}
