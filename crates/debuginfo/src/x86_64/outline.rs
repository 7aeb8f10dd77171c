//! How much stack each function of a file takes, and which others it calls.

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};
use object::{Object, ObjectSection};

use super::instruction::{address_of, decode_range, target_of};
use crate::address::{CodeAddress, FileAddress};
use crate::space::Loaded;

#[derive(Default)]
pub struct Outline {
    /// Without what is pushed.
    pub frame: u64,
    pub callees: Vec<CodeAddress>,
    /// An instruction that makes room of a size known only at run time.
    pub grows_at: Option<CodeAddress>,
}

/// The instruction's second operand, if it is a constant, or the one before has just made it one.
fn constant_operand(instruction: &Instruction, previous: &Instruction) -> Option<i64> {
    let is_just_set = previous.mnemonic() == Mnemonic::Mov
        && previous.op0_kind() == OpKind::Register
        && previous.op0_register().full_register() == instruction.op1_register();
    let source = if is_just_set { previous } else { instruction };
    Some(source.try_immediate(1).ok()? as i64)
}

impl Loaded {
    /// By each function's address. `None` for another processor's code.
    pub fn outlines(&self) -> Option<BTreeMap<CodeAddress, Outline>> {
        if !self.module.is_native() || self.module.eh_frame_hdr().is_none() {
            return None;
        }
        let text = self.module.file.section_by_name(".text")?;
        let mut address = self.address(FileAddress(text.address()));
        let end = address.saturating_add(text.data().ok()?.len() as u64);
        let mut outlines = BTreeMap::new();
        while address < end {
            match self.function_range(CodeAddress(address)) {
                Some(range) if range.end > CodeAddress(address) => {
                    address = range.end.into();
                    if let Some(outline) = self.outline(range.clone()) {
                        outlines.insert(range.start, outline);
                    }
                }
                _ => address += 1,
            }
        }
        Some(outlines)
    }

    /// What `cudaRuntimeGetVersion` would give, such as 13000. That is the constant which it
    /// stores, or else which a small function that it calls does.
    pub fn cuda_runtime_version(&self) -> Option<u32> {
        const SMALL: u64 = 256;
        let range = self.function_range(CodeAddress(self.address_of("cudaRuntimeGetVersion")?))?;
        if let Some(version) = self.version_stored_in(range.clone()) {
            return Some(version);
        }
        let callees = self.outline(range)?.callees.into_iter();
        callees
            .filter_map(|callee| self.function_range(callee))
            .filter(|callee| u64::from(callee.end).wrapping_sub(callee.start.into()) < SMALL)
            .find_map(|callee| self.version_stored_in(callee))
    }

    fn version_stored_in(&self, range: Range<CodeAddress>) -> Option<u32> {
        decode_range(self, range)?
            .filter(|instruction| instruction.code() == Code::Mov_rm32_imm32)
            .map(|store| store.immediate32())
            .find(|number| (9000..40_000).contains(number) && number.is_multiple_of(10))
    }

    fn outline(&self, range: Range<CodeAddress>) -> Option<Outline> {
        let mut outline = Outline::default();
        let mut previous = Instruction::default();
        for instruction in decode_range(self, range)? {
            let constant = constant_operand(&instruction, &previous);
            let growth = match (instruction.mnemonic(), instruction.op0_register(), constant) {
                (Mnemonic::Sub, Register::RSP, Some(bytes)) => bytes,
                (Mnemonic::Add, Register::RSP, Some(bytes)) => bytes.saturating_neg(),
                (Mnemonic::Sub, Register::RSP, None) => {
                    outline.grows_at = Some(address_of(&instruction));
                    0
                }
                // The end of a loop that touches each page of a large frame.
                (Mnemonic::Lea, Register::R11, _) if instruction.memory_base() == Register::RSP => {
                    (instruction.memory_displacement64() as i64).saturating_neg()
                }
                _ => 0,
            };
            // The same frame may be set up on several paths, so the parts are not added.
            outline.frame = outline.frame.max(growth.try_into().unwrap_or(0));
            if instruction.is_call_near() {
                outline.callees.push(target_of(&instruction));
            }
            previous = instruction;
        }
        Some(outline)
    }
}
