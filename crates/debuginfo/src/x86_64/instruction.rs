//! Questions about one instruction.

use std::ops::Range;

use iced_x86::{Decoder, FlowControl, Instruction, OpAccess, OpKind};

use crate::address::CodeAddress;
use crate::space::Loaded;

/// From the file, where cuwhy's patches are not.
pub(super) fn decode(
    loaded: &Loaded,
    start: CodeAddress,
) -> Option<impl Iterator<Item = Instruction>> {
    let code = loaded.module.bytes_at(loaded.in_file(start))?;
    Some(Decoder::with_ip(64, code, start.into(), 0).into_iter())
}

pub(super) fn decode_range(
    loaded: &Loaded,
    range: Range<CodeAddress>,
) -> Option<impl Iterator<Item = Instruction>> {
    let code = decode(loaded, range.start)?;
    Some(code.take_while(move |instruction| address_of(instruction) < range.end))
}

pub(super) fn address_of(instruction: &Instruction) -> CodeAddress {
    CodeAddress(instruction.ip())
}

/// Of a direct call or jump.
pub(super) fn target_of(instruction: &Instruction) -> CodeAddress {
    CodeAddress(instruction.near_branch_target())
}

pub(super) fn is_call(instruction: &Instruction) -> bool {
    matches!(
        instruction.flow_control(),
        FlowControl::Call | FlowControl::IndirectCall
    )
}

pub(super) fn is_write(access: OpAccess) -> bool {
    matches!(
        access,
        OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite
    )
}

pub(super) fn is_read(access: OpAccess) -> bool {
    matches!(
        access,
        OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite
    )
}

pub(super) fn operand_size(instruction: &Instruction, operand: u32) -> usize {
    match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand).size(),
        OpKind::Memory => instruction.memory_size().size(),
        _ => 8,
    }
}

pub(super) fn truncated(value: u64, size: usize) -> u64 {
    if (1..8).contains(&size) {
        value & ((1 << (size * 8)) - 1)
    } else {
        value
    }
}
