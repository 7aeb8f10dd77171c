//! Builds the code that sends a function's calls through the agent.
//!
//! The function's first bytes become a jump to an *island*, mapped within a 32-bit reach of it. Each function has a
//! cell there: its `Hook`, a stub that enters the agent, and the displaced instructions followed by a jump back.

use cuwhy_abi::ledger::Hook;
use iced_x86::{BlockEncoder, Code, Decoder, FlowControl, Instruction, InstructionBlock};

pub(crate) const CELL: u64 = 128;
pub(crate) const REACH: u64 = 0x7000_0000;
const JUMP: u64 = 5;
const STUB: u64 = size_of::<Hook>() as u64;
const TRAMPOLINE: u64 = 48;

pub(crate) struct Patch {
    pub cell: Vec<u8>,
    pub jump: Vec<u8>,
    /// Each displaced instruction's address in the cell, and its own.
    pub moved: Vec<(u64, u64)>,
}

/// `code` is the whole function, which lies at `start`. `None` if its beginning can't be moved.
pub(crate) fn plan(
    code: &[u8],
    start: u64,
    function: usize,
    cell: u64,
    entry: u64,
) -> Option<Patch> {
    let all: Vec<_> = Decoder::with_ip(64, code, start, 0).into_iter().collect();
    let mut displaced: Vec<_> = all
        .iter()
        .copied()
        .take_while(|it| it.ip() < start + JUMP)
        .collect();
    let last = *displaced.last()?;
    let is_jumped_into = all
        .iter()
        .any(|it| (start + 1..last.next_ip()).contains(&it.near_branch_target()));
    // A moved call would leave a return address that no unwinder knows.
    let can_move = |it: &Instruction| {
        !it.is_invalid()
            && !matches!(
                it.flow_control(),
                FlowControl::Call | FlowControl::IndirectCall
            )
    };
    if last.next_ip() < start + JUMP || is_jumped_into || !displaced.iter().all(can_move) {
        return None;
    }
    let mut back = Instruction::with_branch(Code::Jmp_rel32_64, last.next_ip()).ok()?;
    back.set_ip(u64::MAX);
    displaced.push(back);
    let block = InstructionBlock::new(&displaced, cell + TRAMPOLINE);
    let encoded = BlockEncoder::encode(
        64,
        block,
        iced_x86::BlockEncoderOptions::RETURN_NEW_INSTRUCTION_OFFSETS,
    )
    .ok()?;

    let mut bytes = [cell + TRAMPOLINE, function as u64]
        .map(u64::to_le_bytes)
        .concat();
    // lea r11, [the hook]; jmp [the word that follows]
    bytes.extend(
        b"\x4c\x8d\x1d"
            .iter()
            .chain(&(-(STUB as i32) - 7).to_le_bytes()),
    );
    bytes.extend(b"\xff\x25\0\0\0\0".iter().chain(&entry.to_le_bytes()));
    bytes.resize(TRAMPOLINE as usize, super::BREAKPOINT);
    bytes.extend(encoded.code_buffer);

    let distance = i32::try_from((cell + STUB).wrapping_sub(start + JUMP) as i64).ok()?;
    let offsets = encoded
        .new_instruction_offsets
        .iter()
        .map(|&offset| cell + TRAMPOLINE + u64::from(offset));
    let moved = offsets
        .zip(displaced.iter().map(|it| it.ip().min(last.next_ip())))
        .collect();
    (bytes.len() as u64 <= CELL).then(|| Patch {
        cell: bytes,
        jump: [&[0xe9], &distance.to_le_bytes()[..]].concat(),
        moved,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moved_load_still_reads_the_same_address() {
        // mov rax, [rip + 0x100]; ret
        let patch = plan(b"\x48\x8b\x05\0\x01\0\0\xc3", 0x40_0000, 1, 0x10_0000, 0).unwrap();
        let moved: Vec<_> = Decoder::with_ip(64, &patch.cell[48..], 0x10_0030, 0)
            .into_iter()
            .collect();
        assert_eq!(
            (
                moved[0].ip_rel_memory_address(),
                moved[1].near_branch_target()
            ),
            (0x40_0107, 0x40_0007)
        );
    }

    #[test]
    fn a_function_that_is_too_short_or_loops_into_its_start_is_left_alone() {
        assert!(plan(b"\x31\xc0\xc3", 0x40_0000, 1, 0x10_0000, 0).is_none());
        assert!(
            plan(
                b"\x31\xc0\xff\xc0\x39\xf8\x75\xfa\xc3",
                0x40_0000,
                1,
                0x10_0000,
                0
            )
            .is_none()
        );
    }
}
