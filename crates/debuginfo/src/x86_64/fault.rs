//! Reads the instruction that faulted.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, Register};

use super::instruction::{decode, is_call, is_write, operand_size, truncated};
use super::registers::number_of;
use super::trace::Tracer;
use super::traced::TracedValue;
use crate::frame::MachineFrame;
use crate::space::Space;

/// The bytes of the widest vector.
const WIDEST_ACCESS: u64 = 64;
/// How many instructions may lie between the load of a function's address and its call.
const CALL_DISTANCE: usize = 24;

#[derive(Clone, Copy)]
pub struct Fault {
    pub is_write: bool,
    pub address: u64,
    base: Register,
}

fn is_indirect(branch: &Instruction) -> bool {
    branch.is_call_near_indirect() || branch.is_jmp_near_indirect()
}

impl Space<'_> {
    fn code_from(&self, frame: &MachineFrame) -> Option<impl Iterator<Item = Instruction>> {
        let pc = frame.code_address();
        decode(self.module_at(pc)?, pc)
    }

    /// The access that faulted. The processor reports no address that is outside its 48 bits.
    pub fn fault(&self, frame: &MachineFrame, reported: Option<u64>) -> Option<Fault> {
        let instruction = self.code_from(frame)?.next()?;
        let value = |register: Register, _, _| match register {
            Register::FS | Register::GS => None,
            _ if register.is_segment_register() => Some(0),
            _ => frame.register(number_of(register)?),
        };
        let mut factory = InstructionInfoFactory::new();
        for used in factory.info(&instruction).used_memory() {
            let Some(start) = used.virtual_address(0, value) else {
                continue;
            };
            let is_at_fault = match reported {
                Some(address) => address.wrapping_sub(start) < WIDEST_ACCESS,
                None => self.memory.integer(start, 1).is_none(),
            };
            if is_at_fault {
                return Some(Fault {
                    is_write: is_write(used.access()),
                    address: reported.unwrap_or(start),
                    base: used.base(),
                });
            }
        }
        None
    }

    /// Whether the frame's instruction reads the address of a function that is about to be called.
    pub fn fetches_callee(&self, frame: &MachineFrame) -> bool {
        let mut code = self.code_from(frame).into_iter().flatten();
        let Some(load) = code.next() else {
            return false;
        };
        if is_indirect(&load) {
            return true;
        }
        if load.mnemonic() != Mnemonic::Mov || !load.op0_register().is_gpr64() {
            return false;
        }
        for later in code.take(CALL_DISTANCE) {
            // An optimiser may first compare it with the function that it expects.
            let compares = later.mnemonic() == Mnemonic::Cmp && later.op1_register().is_gpr64();
            if later.op0_register() == load.op0_register() && (is_indirect(&later) || compares) {
                return true;
            }
            if is_call(&later) {
                break;
            }
        }
        false
    }
}

impl Tracer<'_> {
    /// The address that the innermost frame faulted on.
    pub fn faulting_pointer(&self, fault: Fault) -> Option<TracedValue> {
        self.in_frame(0, |point| {
            // A string instruction names no operand for it.
            let is_explicit = point.instruction().memory_base() == fault.base;
            Some(if is_explicit {
                self.address(point)
            } else {
                self.register(point, fault.base, None)
            })
        })
    }

    /// The function pointer that `frames[depth]` called.
    pub fn called_pointer(&self, depth: usize, value: u64) -> Option<TracedValue> {
        self.in_frame(depth, |point| {
            let is_through_a_pointer = point.instruction().is_call_near_indirect();
            is_through_a_pointer.then(|| self.operand(point, 0, Some(value)))
        })
    }

    pub fn divisor(&self) -> Option<TracedValue> {
        self.in_frame(0, |point| {
            let division = point.instruction();
            if !matches!(division.mnemonic(), Mnemonic::Div | Mnemonic::Idiv) {
                return None;
            }
            let size = operand_size(division, 0);
            let mut trail = self.operand(point, 0, None);
            trail.value = trail.value.map(|value| truncated(value, size));
            Some(trail)
        })
    }
}
