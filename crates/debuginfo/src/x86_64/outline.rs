//! How much stack each function of a file takes, and which others it calls.

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::{Code, Mnemonic, OpKind, Register};
use object::{Object, ObjectSection};

use super::function::decode;
use crate::Loaded;

#[derive(Default)]
pub struct Outline {
    /// Without what is pushed.
    pub frame: u64,
    pub callees: Vec<u64>,
    /// An instruction that makes room of a size known only at run time.
    pub grows_at: Option<u64>,
}

impl Loaded {
    /// By each function's address. `None` for another processor's code.
    pub fn outlines(&self) -> Option<BTreeMap<u64, Outline>> {
        let file = &self.module.file;
        let text = file
            .section_by_name(".text")
            .filter(|_| self.module.is_native() && self.module.eh_frame_hdr().is_some())?;
        let (mut address, mut outlines) = (self.address(text.address()), BTreeMap::new());
        let end = address.saturating_add(text.data().ok()?.len() as u64);
        while address < end {
            let range = self.function_range(address).filter(|it| it.end > address);
            outlines.extend(
                range
                    .clone()
                    .and_then(|it| Some((it.start, self.outline(it)?))),
            );
            address = range.map_or(address + 1, |it| it.end);
        }
        Some(outlines)
    }

    /// What `cudaRuntimeGetVersion` would give, such as 13000: the constant that it, or a function that it calls, stores.
    pub fn cuda_runtime_version(&self) -> Option<u32> {
        let range = self.function_range(self.address_of("cudaRuntimeGetVersion")?)?;
        let callees = self
            .outline(range.clone())?
            .callees
            .into_iter()
            .filter_map(|it| self.function_range(it));
        std::iter::once(range)
            .chain(callees.filter(|it| it.end - it.start < 256))
            .find_map(|range| {
                let stores = decode(self, range.start)?
                    .take_while(|it| it.ip() < range.end)
                    .filter(|it| it.code() == Code::Mov_rm32_imm32);
                stores
                    .map(|it| it.immediate32())
                    .find(|it| (9000..40_000).contains(it) && it.is_multiple_of(10))
            })
    }

    fn outline(&self, range: Range<u64>) -> Option<Outline> {
        let (mut outline, mut constant) = (Outline::default(), None);
        for instruction in decode(self, range.start)?.take_while(|it| it.ip() < range.end) {
            let (target, source) = (instruction.op0_register(), instruction.op1_register());
            let immediate = instruction.try_immediate(1).ok().map(|it| it as i64);
            let given = immediate.or(constant
                .filter(|(register, _)| *register == source)
                .map(|it| it.1));
            let growth = match (instruction.mnemonic(), target) {
                (Mnemonic::Sub, Register::RSP) if given.is_none() => {
                    outline.grows_at = Some(instruction.ip());
                    0
                }
                (Mnemonic::Sub, Register::RSP) => given.unwrap_or(0),
                (Mnemonic::Add, Register::RSP) => given.unwrap_or(0).saturating_neg(),
                // The end of a loop that touches each page of a large frame.
                (Mnemonic::Lea, Register::R11) if instruction.memory_base() == Register::RSP => {
                    (instruction.memory_displacement64() as i64).saturating_neg()
                }
                _ => 0,
            };
            // The same frame may be set up on several paths, so the parts are not added.
            outline.frame = outline.frame.max(growth.try_into().unwrap_or(0));
            constant = match (instruction.mnemonic(), immediate) {
                (Mnemonic::Mov, Some(value)) if instruction.op0_kind() == OpKind::Register => {
                    Some((target.full_register(), value))
                }
                _ => None,
            };
            outline.callees.extend(
                instruction
                    .is_call_near()
                    .then(|| instruction.near_branch_target()),
            );
        }
        Some(outline)
    }
}
