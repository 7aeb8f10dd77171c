//! One function's instructions, the ways between them, and what each reads and writes.

use gimli::CfaRule;
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::instruction::{address_of, decode, decode_range, is_call, is_write, target_of};
use super::registers::{BY_NUMBER, FRAME_POINTER, STACK_POINTER, number_of, survives_calls};
use crate::address::CodeAddress;
use crate::demangle::demangle;
use crate::frame::MachineFrame;
use crate::space::{Loaded, Space};

/// Larger functions are not analysed.
const SIZE_LIMIT: u64 = 1 << 20;

/// Where a value can be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum ValueHolder {
    Register(Register),
    /// A stack slot or a global, by address.
    Slot(u64),
}

pub(super) struct MachineFunction<'a> {
    pub loaded: &'a Loaded,
    pub frame: &'a MachineFrame,
    pub instructions: Vec<Instruction>,
    /// The index of the instruction that the frame is executing.
    pub current: usize,
}

impl<'a> MachineFunction<'a> {
    pub(super) fn of(space: &Space<'a>, frame: &'a MachineFrame) -> Option<Self> {
        let pc = frame.code_address();
        let loaded = space.module_at(pc)?;
        let range = loaded.function_range(pc)?;
        if u64::from(range.end).wrapping_sub(range.start.into()) > SIZE_LIMIT {
            return None;
        }
        let instructions: Vec<_> = decode_range(loaded, range)?.collect();
        let ends_after_pc = |instruction: &Instruction| pc < CodeAddress(instruction.next_ip());
        let current = instructions.iter().position(ends_after_pc)?;
        Some(Self {
            loaded,
            frame,
            instructions,
            current,
        })
    }

    pub(super) fn address(&self, index: usize) -> CodeAddress {
        address_of(&self.instructions[index])
    }

    /// Leaves out jumps that leave the function, and indirect ones.
    pub(super) fn successors(&self, index: usize) -> impl Iterator<Item = usize> + use<> {
        let all = &self.instructions;
        let target = all.binary_search_by_key(&target_of(&all[index]), address_of);
        let next = (index + 1 < all.len()).then_some(index + 1);
        let ways = match all[index].flow_control() {
            FlowControl::ConditionalBranch => [next, target.ok()],
            FlowControl::UnconditionalBranch => [target.ok(), None],
            FlowControl::Return | FlowControl::IndirectBranch | FlowControl::Exception => [None; 2],
            _ => [next, None],
        };
        ways.into_iter().flatten()
    }

    pub(super) fn predecessors(&self) -> Vec<Vec<usize>> {
        let mut predecessors = vec![Vec::new(); self.instructions.len()];
        for (index, instruction) in self.instructions.iter().enumerate() {
            let is_padding = index > 0
                && instruction.mnemonic() == Mnemonic::Nop
                && predecessors[index].is_empty();
            if is_padding {
                continue;
            }
            for successor in self.successors(index) {
                predecessors[successor].push(index);
            }
        }
        predecessors
    }

    /// A part that the compiler split off, such as `main.cold`, starts in the middle of a frame.
    pub(super) fn starts_at_a_call(&self) -> bool {
        let rules = self.loaded.rules(self.address(0));
        rules
            .is_some_and(|rules| matches!(rules.base, CfaRule::RegisterAndOffset { offset: 8, .. }))
    }

    /// The value at this instruction of the stack pointer, or of `rbp` where it is the frame
    /// pointer.
    pub(super) fn frame_register(&self, index: usize, register: Register) -> Option<u64> {
        let number = number_of(register)?;
        if number != STACK_POINTER && number != FRAME_POINTER {
            return None;
        }
        let base = self.frame.base?;
        match self.loaded.rules(self.address(index))?.base {
            CfaRule::RegisterAndOffset { register, offset } if register.0 == number => {
                Some(base.wrapping_sub(offset as u64))
            }
            CfaRule::RegisterAndOffset { .. } if number == FRAME_POINTER => None,
            _ => self.frame.register(number),
        }
    }

    /// The address of an instruction's memory operand, if it is the same each time.
    pub(super) fn slot(&self, index: usize) -> Option<u64> {
        let instruction = &self.instructions[index];
        if !instruction.op_kinds().any(|kind| kind == OpKind::Memory)
            || instruction.memory_index() != Register::None
            || matches!(instruction.segment_prefix(), Register::FS | Register::GS)
        {
            return None;
        }
        let start = match instruction.memory_base() {
            // The decoder has added `rip` to the displacement.
            Register::RIP | Register::None => 0,
            base => self.frame_register(index, base)?,
        };
        Some(start.wrapping_add(instruction.memory_displacement64()))
    }

    /// The addresses in the frame that the function computes, and so may hand to others.
    pub(super) fn exposed_slots(&self) -> Vec<u64> {
        let indices = 0..self.instructions.len();
        indices.filter_map(|index| self.exposed_by(index)).collect()
    }

    pub(super) fn exposed_by(&self, index: usize) -> Option<u64> {
        // The first few set up the frame pointer.
        const PROLOGUE: usize = 3;
        let instruction = &self.instructions[index];
        match instruction.mnemonic() {
            Mnemonic::Lea if instruction.memory_base() != Register::RIP => {
                let base = self.frame_register(index, instruction.memory_base())?;
                Some(base.wrapping_add(instruction.memory_displacement64()))
            }
            Mnemonic::Mov if instruction.op1_register() == Register::RSP && index >= PROLOGUE => {
                self.frame_register(index, Register::RSP)
            }
            _ => None,
        }
    }

    /// What an instruction surely writes. A call's effect on memory is left out.
    pub(super) fn writes(&self, index: usize) -> Vec<ValueHolder> {
        let instruction = &self.instructions[index];
        if is_call(instruction) {
            let lost = BY_NUMBER
                .into_iter()
                .filter(|&register| !survives_calls(register));
            return lost.map(ValueHolder::Register).collect();
        }
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(instruction);
        let mut written = Vec::new();
        for used in info.used_registers() {
            if is_write(used.access()) {
                written.push(ValueHolder::Register(used.register().full_register()));
            }
        }
        if instruction.op0_kind() == OpKind::Memory
            && is_write(info.op0_access())
            && let Some(slot) = self.slot(index)
        {
            let size = instruction.memory_size().size() as u64;
            for offset in (0..size).step_by(4) {
                written.push(ValueHolder::Slot(slot.wrapping_add(offset)));
            }
        }
        written
    }

    /// The name of the function that a call instruction calls, also through the PLT.
    pub(super) fn callee(&self, index: usize) -> Option<String> {
        let call = &self.instructions[index];
        if !call.is_call_near() {
            return self.import_behind(call);
        }
        let module = &self.loaded.module;
        let target = self.loaded.in_file(target_of(call));
        let stubs = [".plt", ".plt.sec", ".plt.got"];
        if stubs.iter().any(|name| module.section_holds(name, target)) {
            let mut stub = decode(self.loaded, target_of(call))?.take(2);
            self.import_behind(&stub.find(Instruction::is_jmp_near_indirect)?)
        } else {
            Some(demangle(module.symbol_at(target)?.name))
        }
    }

    /// For a call or a jump through a slot that the loader fills.
    fn import_behind(&self, branch: &Instruction) -> Option<String> {
        if !branch.is_ip_rel_memory_operand() {
            return None;
        }
        let slot = self.loaded.in_file(branch.ip_rel_memory_address());
        self.loaded.module.import_at(slot).map(demangle)
    }
}
