//! Builds the code that sends a function's calls through the agent.
//!
//! The function's first bytes become a jump to an *island*, mapped within a 32-bit reach of it.
//! Each function has a cell there: its `Hook`, a stub that enters the agent, and a *trampoline*,
//! which runs the displaced instructions and goes back to the rest of the function.

use cuwhy_abi::ledger::Hook;
use cuwhy_debuginfo::{CodeAddress, ElfSymbol, Loaded};
use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, Decoder, FlowControl, Instruction, InstructionBlock,
    MemoryOperand, Mnemonic, Register,
};

use super::BREAKPOINT;

pub(crate) const CELL: u64 = 128;
pub(crate) const REACH: u64 = 0x7000_0000;

// Where the parts of a cell lie.
const STUB: u64 = size_of::<Hook>() as u64;
const RETURN_ADDRESS: u64 = 40;
const TRAMPOLINE: u64 = 48;

// The lengths of the two jumps.
const NEAR_JUMP: u64 = 5;
const SHORT_JUMP: u64 = 2;
/// Compilers pad between functions to a multiple of this.
const ALIGNMENT: u64 = 16;

/// A function that is to be patched.
pub(crate) struct PatchTarget {
    start: u64,
    instructions: Vec<Instruction>,
    /// How many bytes from its start on are its own or padding.
    room: u64,
    /// There is room for a near jump in the padding just before it.
    has_room_before: bool,
}

/// Where a patched function's calls go.
#[derive(Clone, Copy)]
pub(crate) struct Detour {
    pub cell: u64,
    /// The agent's entry point, and the number by which it knows the function.
    pub entry: u64,
    pub function: u64,
    /// False where the emulator answers each call, so that no trampoline is needed.
    pub runs_original: bool,
}

pub(crate) struct EntryPatch {
    /// Addresses, each with the bytes to write there.
    pub writes: Vec<(u64, Vec<u8>)>,
    /// Each displaced instruction's address in the cell, and its own.
    pub moved: Vec<(u64, u64)>,
}

#[derive(Default)]
struct Trampoline {
    code: Vec<u8>,
    /// What it pushes in place of a displaced call.
    return_address: u64,
    moved: Vec<(u64, u64)>,
}

fn is_padding(bytes: &[u8]) -> bool {
    let mut instructions = Decoder::new(64, bytes, 0).into_iter();
    instructions.all(|filler| matches!(filler.mnemonic(), Mnemonic::Nop | Mnemonic::Int3))
}

/// The bytes between a function and the one before it, as the unwinding tables bound that.
fn gap_before(loaded: &Loaded, start: u64) -> Option<&[u8]> {
    let mut nearby = (start.saturating_sub(ALIGNMENT)..start).rev();
    let before = nearby.find_map(|address| loaded.function_range(CodeAddress(address)))?;
    let end = u64::from(before.end);
    let bytes = loaded.module.bytes_at(loaded.in_file(end))?;
    bytes.get(..start.checked_sub(end)? as usize)
}

/// `None` if the target is out of reach.
fn near_jump(from: u64, to: u64) -> Option<Vec<u8>> {
    let distance = i32::try_from(to.wrapping_sub(from + NEAR_JUMP) as i64).ok()?;
    Some([&[0xe9], &distance.to_le_bytes()[..]].concat())
}

impl PatchTarget {
    pub(crate) fn of(loaded: &Loaded, symbol: ElfSymbol) -> Option<Self> {
        let start = loaded.address(symbol.address);
        let bytes = loaded.module.bytes_at(symbol.address)?;
        let (code, rest) = bytes.split_at_checked(symbol.size as usize)?;
        let mut target = Self::new(code, start);
        if start.is_multiple_of(ALIGNMENT) {
            let padded_size = symbol.size.next_multiple_of(ALIGNMENT);
            let gap_after = rest.get(..(padded_size - symbol.size) as usize);
            if gap_after.is_some_and(is_padding) {
                target.room = padded_size;
            }
            target.has_room_before = gap_before(loaded, start)
                .is_some_and(|gap| gap.len() as u64 >= NEAR_JUMP && is_padding(gap));
        }
        Some(target)
    }

    fn new(code: &[u8], start: u64) -> Self {
        Self {
            start,
            instructions: Decoder::with_ip(64, code, start, 0).into_iter().collect(),
            room: code.len() as u64,
            has_room_before: false,
        }
    }

    /// `None` if there is no way to patch it.
    pub(crate) fn plan(&self, detour: Detour) -> Option<EntryPatch> {
        let stub = detour.cell + STUB;
        if let Some(mut patch) = self.fill_cell(NEAR_JUMP, detour) {
            patch
                .writes
                .push((self.start, near_jump(self.start, stub)?));
            return Some(patch);
        }
        if !self.has_room_before {
            return None;
        }
        // A short jump displaces less. It leads back to a near jump in the padding.
        let mut patch = self.fill_cell(SHORT_JUMP, detour)?;
        let padding = self.start - NEAR_JUMP;
        let back = ((NEAR_JUMP + SHORT_JUMP) as u8).wrapping_neg();
        patch.writes.push((padding, near_jump(padding, stub)?));
        patch.writes.push((self.start, vec![0xeb, back]));
        Some(patch)
    }

    /// The cell for a jump that overwrites so many bytes.
    fn fill_cell(&self, overwritten: u64, detour: Detour) -> Option<EntryPatch> {
        if self.room < overwritten {
            return None;
        }
        let trampoline = if detour.runs_original {
            self.trampoline(overwritten, detour.cell)?
        } else {
            Trampoline::default()
        };
        let hook = [detour.cell + TRAMPOLINE, detour.function];
        let mut cell = hook.map(u64::to_le_bytes).concat();
        // lea r11, [the hook]
        cell.extend(b"\x4c\x8d\x1d");
        cell.extend((-(cell.len() as i32 + 4)).to_le_bytes());
        // jmp [the word that follows]
        cell.extend(b"\xff\x25\0\0\0\0");
        cell.extend(detour.entry.to_le_bytes());
        cell.resize(RETURN_ADDRESS as usize, BREAKPOINT);
        cell.extend(trampoline.return_address.to_le_bytes());
        cell.extend(trampoline.code);
        if cell.len() as u64 > CELL {
            return None;
        }
        Some(EntryPatch {
            writes: vec![(detour.cell, cell)],
            moved: trampoline.moved,
        })
    }

    fn trampoline(&self, overwritten: u64, cell: u64) -> Option<Trampoline> {
        let end = self.start + overwritten;
        let count = self.instructions.partition_point(|own| own.ip() < end);
        let (last, earlier) = self.instructions[..count].split_last()?;
        let rest = last.next_ip();
        let lost = self.start + 1..rest;
        let jumps_in = |own: &Instruction| lost.contains(&own.near_branch_target());
        // An earlier call would return into the bytes that are overwritten.
        if self.instructions.iter().any(jumps_in)
            || earlier.iter().any(is_call)
            || earlier.iter().chain([last]).any(Instruction::is_invalid)
        {
            return None;
        }

        let mut code = earlier.to_vec();
        let mut origins: Vec<_> = earlier.iter().map(Instruction::ip).collect();
        origins.push(last.ip());
        if is_call(last) {
            // The callee returns straight into the function, where unwinders know the way.
            let slot =
                MemoryOperand::with_base_displ(Register::RIP, (cell + RETURN_ADDRESS) as i64);
            code.push(Instruction::with1(Code::Push_rm64, slot).ok()?);
            code.push(jump_in_place_of(last)?);
        } else {
            code.push(*last);
            code.push(Instruction::with_branch(Code::Jmp_rel32_64, rest).ok()?);
            origins.push(rest);
        }

        let block = InstructionBlock::new(&code, cell + TRAMPOLINE);
        let options = BlockEncoderOptions::RETURN_NEW_INSTRUCTION_OFFSETS;
        let encoded = BlockEncoder::encode(64, block, options).ok()?;
        let offsets = encoded.new_instruction_offsets.into_iter();
        let addresses = offsets.map(|offset| cell + TRAMPOLINE + u64::from(offset));
        Some(Trampoline {
            code: encoded.code_buffer,
            return_address: rest,
            moved: addresses.zip(origins).collect(),
        })
    }
}

fn is_call(instruction: &Instruction) -> bool {
    matches!(
        instruction.flow_control(),
        FlowControl::Call | FlowControl::IndirectCall
    )
}

/// Goes where the call does, once the return address has been pushed.
fn jump_in_place_of(call: &Instruction) -> Option<Instruction> {
    let mut jump = *call;
    match call.code() {
        Code::Call_rel32_64 => jump.set_code(Code::Jmp_rel32_64),
        Code::Call_rm64 if call.op0_register() != Register::RSP => jump.set_code(Code::Jmp_rm64),
        _ => return None,
    }
    if call.memory_base() == Register::RSP {
        // The push moves the stack pointer, and overwrites what lay just below it.
        let offset = i64::try_from(call.memory_displacement64()).ok()?;
        jump.set_memory_displacement64(offset as u64 + 8);
        jump.set_memory_displ_size(8);
    }
    Some(jump)
}

/// How many bytes of an empty function, and of the padding after it, a jump may take.
pub(crate) const EMPTY_FUNCTION_ROOM: usize = ALIGNMENT as usize;

/// The jump to write over a function that only returns. `None` if other code follows too closely.
pub(crate) fn jump_over_empty_function(code: &[u8], function: u64, target: u64) -> Option<Vec<u8>> {
    use Mnemonic::{Endbr64, Int3, Nop, Ret};
    let is_empty = Decoder::new(64, code, 0)
        .into_iter()
        .take_while(|covered| covered.ip() < NEAR_JUMP)
        .all(|covered| matches!(covered.mnemonic(), Ret | Endbr64 | Nop | Int3));
    if is_empty && function.is_multiple_of(ALIGNMENT) {
        near_jump(function, target)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 0x40_0000;

    fn plan(code: &[u8], runs_original: bool) -> Option<EntryPatch> {
        PatchTarget::new(code, START).plan(Detour {
            cell: 0x10_0000,
            entry: 0,
            function: 1,
            runs_original,
        })
    }

    #[test]
    fn a_moved_load_still_reads_the_same_address() {
        // mov rax, [rip + 0x100]; ret
        let patch = plan(b"\x48\x8b\x05\0\x01\0\0\xc3", true).unwrap();
        let (cell, bytes) = &patch.writes[0];
        let mut moved = Decoder::with_ip(64, &bytes[TRAMPOLINE as usize..], cell + TRAMPOLINE, 0);
        assert_eq!(moved.decode().ip_rel_memory_address(), START + 0x107);
        assert_eq!(moved.decode().near_branch_target(), START + 7);
    }

    #[test]
    fn a_function_with_no_room_for_a_jump_is_left_alone() {
        // xor eax, eax; ret
        assert!(plan(b"\x31\xc0\xc3", true).is_none());
        assert!(plan(b"\x31\xc0\xc3", false).is_none());
    }

    #[test]
    fn what_cannot_be_moved_matters_only_where_the_original_runs() {
        // xor eax, eax; again: inc eax; cmp eax, edi; jne again; ret
        let loops_into_its_start = b"\x31\xc0\xff\xc0\x39\xf8\x75\xfa\xc3";
        // push rbx; call [rsp - 8]; pop rbx; ret
        let calls_what_a_push_overwrites = b"\x53\xff\x54\x24\xf8\x5b\xc3";
        for code in [&loops_into_its_start[..], calls_what_a_push_overwrites] {
            assert!(plan(code, true).is_none());
            assert!(plan(code, false).is_some());
        }
    }
}
