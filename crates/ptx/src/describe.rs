//! What a module tells of its source, in the terms of the evidence: lines, parameters and asserts.

use cuwhy_evidence::{Frame, KernelLanguage, Location, Parameter, ParameterKind};

use crate::ir::{PtxFunction, PtxModule, PtxOperand, SourcePosition};
use crate::origin::{PointerOrigins, PointerRoot};

/// Bounds the frames of one instruction.
const INLINING_LIMIT: usize = 64;

impl PtxFunction {
    /// The values in a launch's block of parameters, with as much of their types as PTX keeps.
    pub fn describe_parameters(&self, block: &[u8]) -> Vec<Parameter> {
        let variables = &self.variables[self.parameters.clone()];
        let mut parameters = Vec::new();
        for (variable, (offset, size)) in variables.iter().zip(self.parameter_layout()) {
            let kind = if variable.element.is_float() || size != variable.element.size() {
                ParameterKind::Other
            } else if size == 8 {
                ParameterKind::Word
            } else {
                ParameterKind::Integer
            };
            let given = block.iter().skip(offset as usize).take(size as usize);
            let bytes: Vec<u8> = given.copied().collect();
            let mut value = [0; 8];
            for (byte, given) in value.iter_mut().zip(&bytes) {
                *byte = *given;
            }
            parameters.push(Parameter {
                kind,
                size,
                value: u64::from_le_bytes(value),
                bytes,
                ..Parameter::default()
            });
        }
        parameters
    }
}

impl PtxModule {
    /// Only Triton fixes the size of its blocks.
    pub fn language_of(&self, kernel: &PtxFunction) -> KernelLanguage {
        if !self.files.values().any(|path| path.ends_with(".py")) {
            KernelLanguage::Cuda
        } else if kernel.directive("reqntid").is_some() {
            KernelLanguage::Triton
        } else {
            KernelLanguage::Numba
        }
    }

    /// The file that a function is written in.
    pub fn file_of(&self, function: &PtxFunction) -> Option<String> {
        let mut instructions = 0..function.instructions.len();
        instructions
            .find_map(|index| Some(self.source_frames(function, index).pop()?.location?.file))
    }

    /// The text of the condition that a call of `__assertfail` is given.
    pub fn assert_condition(&self, function: &PtxFunction, call: usize) -> String {
        match self.first_argument_text(function, call) {
            Some(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            None => "...".into(),
        }
    }

    fn first_argument_text(&self, function: &PtxFunction, call: usize) -> Option<Vec<u8>> {
        let instructions = &function.instructions;
        let argument = instructions[call].call_operands()?.arguments.first()?;
        let store = instructions[..call].iter().rposition(|instruction| {
            let access = instruction.access();
            access.is_some_and(|access| access.base == argument)
        })?;
        let pointer = instructions[store].operands.get(1)?;
        let origin = PointerOrigins::new(function).of(pointer, store);
        let PointerRoot::Symbol(name) = origin.roots.first()? else {
            return None;
        };
        let mut variables = self.variables.iter();
        let text = variables.find(|variable| variable.name == **name)?;
        let bytes = text.initial.iter().map_while(|element| match element {
            PtxOperand::Integer(byte @ 1..) => Some(*byte as u8),
            _ => None,
        });
        Some(bytes.collect())
    }

    /// Innermost first: the functions that are inlined at an instruction, then the one that holds
    /// it. Names are still mangled, and paths are as the compiler wrote them.
    pub fn source_frames(&self, function: &PtxFunction, instruction: usize) -> Vec<Frame> {
        let unplaced = Frame {
            function: Some(function.name.clone()),
            offset: instruction as u64,
            ..Frame::default()
        };
        let instruction = function.instructions.get(instruction);
        let mut next = instruction.and_then(|instruction| instruction.position);
        let mut frames = Vec::new();
        while let Some(position) = next.and_then(|index| self.positions.get(index as usize))
            && frames.len() < INLINING_LIMIT
        {
            let mut frame = unplaced.clone();
            frame.location = self.location(position);
            next = None;
            if let Some((label, caller)) = &position.inlined {
                if let Some(name) = self.strings.get(label) {
                    frame.function = Some(name.clone());
                }
                next = *caller;
            }
            frames.push(frame);
        }
        if frames.is_empty() {
            frames.push(unplaced);
        }
        frames
    }

    fn location(&self, position: &SourcePosition) -> Option<Location> {
        if position.line == 0 {
            return None;
        }
        Some(Location {
            file: self.files.get(&position.file)?.clone(),
            line: position.line,
        })
    }
}
