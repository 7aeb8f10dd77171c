//! One function's instructions, the ways between them, and what each reads and writes.

use gimli::CfaRule;
use iced_x86::{
    Decoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::{FRAME_POINTER, STACK_POINTER, number_of, survives_calls};
use crate::{Frame, Loaded, Space, demangle};

/// Larger functions are not analysed.
const SIZE_LIMIT: u64 = 1 << 20;

/// Where a value can be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Holder {
    Register(Register),
    /// A stack slot or a global, by address.
    Slot(u64),
}

pub(super) struct Function<'a> {
    pub loaded: &'a Loaded,
    pub frame: &'a Frame,
    pub instructions: Vec<Instruction>,
    /// The index of the instruction that the frame is executing.
    pub current: usize,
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

/// From the file, where cuwhy's patches are not.
pub(super) fn decode(loaded: &Loaded, start: u64) -> Option<impl Iterator<Item = Instruction>> {
    Some(Decoder::with_ip(64, loaded.module.bytes_at(loaded.in_file(start))?, start, 0).into_iter())
}

impl<'a> Function<'a> {
    pub(super) fn of(space: &Space<'a>, frame: &'a Frame) -> Option<Self> {
        let pc = frame.code_address();
        let loaded = space.module_at(pc)?;
        let range = loaded
            .function_range(pc)
            .filter(|range| range.end.wrapping_sub(range.start) <= SIZE_LIMIT)?;
        let instructions: Vec<_> = decode(loaded, range.start)?
            .take_while(|it| it.ip() < range.end)
            .collect();
        let current = instructions.iter().position(|it| pc < it.next_ip())?;
        Some(Self {
            loaded,
            frame,
            instructions,
            current,
        })
    }

    /// Leaves out jumps that leave the function, and indirect ones.
    pub(super) fn successors(&self, index: usize) -> impl Iterator<Item = usize> + use<> {
        let instruction = &self.instructions[index];
        let target = self
            .instructions
            .binary_search_by_key(&instruction.near_branch_target(), Instruction::ip)
            .ok();
        let next = Some(index + 1).filter(|&next| next < self.instructions.len());
        match instruction.flow_control() {
            FlowControl::ConditionalBranch => [next, target],
            FlowControl::UnconditionalBranch => [target, None],
            FlowControl::Return | FlowControl::IndirectBranch | FlowControl::Exception => {
                [None, None]
            }
            _ => [next, None],
        }
        .into_iter()
        .flatten()
    }

    pub(super) fn predecessors(&self) -> Vec<Vec<usize>> {
        let mut predecessors = vec![Vec::new(); self.instructions.len()];
        for (index, instruction) in self.instructions.iter().enumerate() {
            let is_padding = index > 0
                && instruction.mnemonic() == Mnemonic::Nop
                && predecessors[index].is_empty();
            for successor in self.successors(index).filter(|_| !is_padding) {
                predecessors[successor].push(index);
            }
        }
        predecessors
    }

    /// A part that the compiler split off, such as `main.cold`, starts in the middle of a frame.
    pub(super) fn starts_at_a_call(&self) -> bool {
        let rules = self
            .instructions
            .first()
            .and_then(|first| self.loaded.rules(first.ip()));
        rules
            .is_some_and(|rules| matches!(rules.base, CfaRule::RegisterAndOffset { offset: 8, .. }))
    }

    /// The value at this instruction of the stack pointer, or of `rbp` where it is the frame pointer.
    pub(super) fn frame_register(&self, index: usize, register: Register) -> Option<u64> {
        let number =
            number_of(register).filter(|number| [STACK_POINTER, FRAME_POINTER].contains(number))?;
        let base = self.frame.base?;
        match self.loaded.rules(self.instructions[index].ip())?.base {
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
        match instruction.memory_base() {
            Register::RIP | Register::None => Some(instruction.memory_displacement64()),
            base => Some(
                self.frame_register(index, base)?
                    .wrapping_add(instruction.memory_displacement64()),
            ),
        }
    }

    /// The addresses in the frame that the function computes, and so may hand to others.
    pub(super) fn exposed_slots(&self) -> Vec<u64> {
        let exposed = |(index, instruction): (usize, &Instruction)| match instruction.mnemonic() {
            Mnemonic::Lea if instruction.memory_base() != Register::RIP => {
                let base = self.frame_register(index, instruction.memory_base())?;
                Some(base.wrapping_add(instruction.memory_displacement64()))
            }
            Mnemonic::Mov if instruction.op1_register() == Register::RSP && index > 2 => {
                self.frame_register(index, Register::RSP)
            }
            _ => None,
        };
        self.instructions
            .iter()
            .enumerate()
            .filter_map(exposed)
            .collect()
    }

    /// What an instruction surely writes. A call's effect on memory is left out.
    pub(super) fn writes(&self, index: usize) -> Vec<Holder> {
        let instruction = &self.instructions[index];
        if is_call(instruction) {
            return super::BY_NUMBER
                .into_iter()
                .filter(|&it| !survives_calls(it))
                .map(Holder::Register)
                .collect();
        }
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(instruction);
        let registers = info
            .used_registers()
            .iter()
            .filter(|used| is_write(used.access()));
        let mut written: Vec<_> = registers
            .map(|used| Holder::Register(used.register().full_register()))
            .collect();
        if instruction.op0_kind() == OpKind::Memory
            && is_write(info.op0_access())
            && let Some(slot) = self.slot(index)
        {
            let size = instruction.memory_size().size() as u64;
            written.extend(
                (0..size)
                    .step_by(4)
                    .map(|offset| Holder::Slot(slot.wrapping_add(offset))),
            );
        }
        written
    }

    /// The name of the function that a call instruction calls, also through the PLT.
    pub(super) fn callee(&self, index: usize) -> Option<String> {
        let (mut call, module) = (self.instructions[index], &self.loaded.module);
        if call.is_call_near() {
            let target = self.loaded.in_file(call.near_branch_target());
            if ![".plt", ".plt.sec", ".plt.got"]
                .iter()
                .any(|name| module.section_holds(name, target))
            {
                return module.symbol_at(target).map(|symbol| demangle(symbol.name));
            }
            call = decode(self.loaded, call.near_branch_target())?
                .take(2)
                .find(Instruction::is_jmp_near_indirect)?;
        }
        let slot = call
            .is_ip_rel_memory_operand()
            .then(|| self.loaded.in_file(call.ip_rel_memory_address()))?;
        module.import_at(slot).map(demangle)
    }
}
