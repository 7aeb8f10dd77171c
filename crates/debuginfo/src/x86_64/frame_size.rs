//! Reads how a function makes room on the stack.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::function::MachineFunction;
use super::registers::number_of;
use crate::address::CodeAddress;
use crate::frame::MachineFrame;
use crate::space::Space;

impl MachineFunction<'_> {
    /// Whether the instruction makes room of a size that is known only at run time.
    fn grows_frame_at(&self, index: usize) -> bool {
        let instruction = &self.instructions[index];
        let target = instruction.op0_register();
        // clang works the new stack pointer out in another register.
        let takes_it = |later: &Instruction| {
            later.mnemonic() == Mnemonic::Mov
                && later.op0_register() == Register::RSP
                && later.op1_register() == target
        };
        let mut next_few = self.instructions[index + 1..].iter().take(3);
        instruction.mnemonic() == Mnemonic::Sub
            && instruction.op1_kind() == OpKind::Register
            && target.is_gpr64()
            && (target == Register::RSP || next_few.any(takes_it))
    }
}

impl Space<'_> {
    /// Where the stack pointer is to end up, in a function that is touching its new frame page by
    /// page.
    pub fn probe_target(&self, frame: &MachineFrame) -> Option<u64> {
        let function = MachineFunction::of(self, frame)?;
        let nearby = &function.instructions[function.current.saturating_sub(3)..];
        let is_comparison = |instruction: &&Instruction| instruction.mnemonic() == Mnemonic::Cmp;
        let mut comparisons = nearby.iter().take(6).filter(is_comparison);
        comparisons.find_map(|test| match (test.op0_register(), test.op1_register()) {
            (Register::RSP, target) | (target, Register::RSP) => frame.register(number_of(target)?),
            _ => None,
        })
    }

    /// The instruction that last made room for `alloca`, or for an array that is sized at run time.
    pub fn frame_growth(&self, frame: &MachineFrame) -> Option<CodeAddress> {
        let function = MachineFunction::of(self, frame)?;
        let grows = |&index: &usize| function.grows_frame_at(index);
        // While the pages are being touched, that instruction is still to come.
        let mut ahead = (function.current..function.instructions.len()).take(8);
        if let Some(index) = ahead.find(grows)
            && self.probe_target(frame).is_some()
        {
            return Some(function.address(index));
        }
        let index = (0..function.current).rfind(grows)?;
        Some(function.address(index))
    }
}
