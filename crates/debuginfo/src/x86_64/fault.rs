//! Reads the instruction that faulted.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::function::{Function, decode, is_call, is_write};
use super::trace::{operand_size, truncated};
use super::{Tracer, Trail, number_of};
use crate::{Frame, Space};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

#[derive(Clone, Copy)]
pub struct Fault {
    pub access: Access,
    pub address: u64,
    base: Register,
}

impl Space<'_> {
    /// The access that faulted. The processor reports no address for one outside the 48-bit address space.
    pub fn fault(&self, frame: &Frame, reported: Option<u64>) -> Option<Fault> {
        let instruction = decode(self.module_at(frame.pc())?, frame.pc())?.next()?;
        let value = |register: Register, _, _| match register {
            Register::FS | Register::GS => None,
            _ if register.is_segment_register() => Some(0),
            _ => frame.register(number_of(register)?),
        };
        InstructionInfoFactory::new()
            .info(&instruction)
            .used_memory()
            .iter()
            .find_map(|used| {
                let start = used.virtual_address(0, value)?;
                let address = match reported {
                    Some(address) => {
                        Some(address).filter(|address| address.wrapping_sub(start) < 64)?
                    }
                    None => Some(start).filter(|&start| self.memory.integer(start, 1).is_none())?,
                };
                let access = if is_write(used.access()) {
                    Access::Write
                } else {
                    Access::Read
                };
                Some(Fault {
                    access,
                    address,
                    base: used.base(),
                })
            })
    }

    /// Whether the frame's instruction reads the address of a function that is about to be called.
    pub fn fetches_callee(&self, frame: &Frame) -> bool {
        let is_indirect =
            |it: &Instruction| it.is_call_near_indirect() || it.is_jmp_near_indirect();
        let Some(mut code) = self
            .module_at(frame.pc())
            .and_then(|loaded| decode(loaded, frame.pc()))
        else {
            return false;
        };
        let Some(load) = code.next() else {
            return false;
        };
        let mut until_a_call = code.take(24).scan(true, |goes_on, it| {
            std::mem::replace(goes_on, !is_call(&it)).then_some(it)
        });
        // An optimiser may first compare it with the function that it expects.
        let uses_it = |it: Instruction| {
            (is_indirect(&it) || it.mnemonic() == Mnemonic::Cmp)
                && it.op0_register() == load.op0_register()
                && (is_indirect(&it) || it.op1_register().is_gpr64())
        };
        is_indirect(&load)
            || load.mnemonic() == Mnemonic::Mov
                && load.op0_register().is_gpr64()
                && until_a_call.any(uses_it)
    }

    /// Where a function that is touching its new frame, one page at a time, means the stack pointer to end up.
    pub fn probe_target(&self, frame: &Frame) -> Option<u64> {
        let function = Function::of(self, frame)?;
        let nearby = function
            .instructions
            .iter()
            .skip(function.current.saturating_sub(3))
            .take(6);
        nearby
            .filter(|it| it.mnemonic() == Mnemonic::Cmp)
            .find_map(|it| match (it.op0_register(), it.op1_register()) {
                (Register::RSP, target) | (target, Register::RSP) => {
                    frame.register(number_of(target)?)
                }
                _ => None,
            })
    }

    /// The last instruction before the frame's own that makes room for `alloca` or an array sized at run time.
    pub fn frame_growth(&self, frame: &Frame) -> Option<u64> {
        let function = Function::of(self, frame)?;
        // clang works the new stack pointer out in another register.
        let is_taken = |it: &Instruction| {
            let after = &function.instructions[function
                .instructions
                .partition_point(|other| other.ip() <= it.ip())..];
            after.iter().take(3).any(|next| {
                next.mnemonic() == Mnemonic::Mov
                    && (next.op0_register(), next.op1_register())
                        == (Register::RSP, it.op0_register())
            })
        };
        let grows = |it: &&Instruction| {
            it.mnemonic() == Mnemonic::Sub
                && it.op1_kind() == OpKind::Register
                && it.op0_register().is_gpr64()
                && (it.op0_register() == Register::RSP || is_taken(it))
        };
        let (before, after) = function.instructions.split_at(function.current);
        let while_probing = after
            .iter()
            .take(8)
            .find(grows)
            .filter(|_| self.probe_target(frame).is_some());
        while_probing
            .or_else(|| before.iter().rev().find(grows))
            .map(Instruction::ip)
    }
}

impl Tracer<'_> {
    /// The address that the innermost frame faulted on.
    pub fn faulting_pointer(&self, fault: Fault) -> Option<Trail> {
        self.in_frame(0, |point| {
            let is_explicit = point.instruction().memory_base() == fault.base;
            Some(if is_explicit {
                self.address(point)
            } else {
                self.register(point, fault.base, None)
            })
        })
    }

    /// The function pointer that `frames[depth]` called.
    pub fn called_pointer(&self, depth: usize, value: u64) -> Option<Trail> {
        self.in_frame(depth, |point| {
            point
                .instruction()
                .is_call_near_indirect()
                .then(|| self.operand(point, 0, Some(value)))
        })
    }

    pub fn divisor(&self) -> Option<Trail> {
        self.in_frame(0, |point| {
            let division = Some(point.instruction())
                .filter(|it| matches!(it.mnemonic(), Mnemonic::Div | Mnemonic::Idiv))?;
            let trail = self.operand(point, 0, None);
            Some(Trail {
                value: trail
                    .value
                    .map(|value| truncated(value, operand_size(division, 0))),
                ..trail
            })
        })
    }
}
