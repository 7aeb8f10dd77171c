//! The registers of one function on a stack.

use crate::address::{CodeAddress, ReturnAddress};
use crate::x86_64::registers::{CALLEE_SAVED, PC, REGISTERS, STACK_POINTER};

#[derive(Clone, Debug, Default)]
pub struct MachineFrame {
    /// By DWARF number.
    pub registers: [Option<u64>; REGISTERS],
    /// The caller's stack pointer before the call.
    pub base: Option<u64>,
    /// The program counter is a return address, so the instruction of interest lies before it.
    pub is_in_call: bool,
}

impl MachineFrame {
    /// The frame that made the call whose return address lies in this slot.
    pub fn returning_through(slot: u64, ReturnAddress(address): ReturnAddress) -> Self {
        let mut frame = Self {
            is_in_call: true,
            ..Self::default()
        };
        frame.set_register(PC, Some(address));
        frame.set_register(STACK_POINTER, Some(slot.wrapping_add(8)));
        frame
    }

    pub fn register(&self, number: u16) -> Option<u64> {
        *self.registers.get(usize::from(number))?
    }

    /// Does nothing for a register that is not kept, such as a vector register.
    pub fn set_register(&mut self, number: u16, value: Option<u64>) {
        if let Some(register) = self.registers.get_mut(usize::from(number)) {
            *register = value;
        }
    }

    /// Takes over the registers that a call leaves as they were.
    pub(crate) fn keep_saved_registers(&mut self, callee: &Self) {
        for number in CALLEE_SAVED {
            self.set_register(number, callee.register(number));
        }
    }

    /// The register's value. To look anything up, use [`Self::code_address`].
    pub fn pc(&self) -> u64 {
        self.register(PC).unwrap_or(0)
    }

    pub fn stack_pointer(&self) -> u64 {
        self.register(STACK_POINTER).unwrap_or(0)
    }

    /// The instruction that the frame is executing.
    pub fn code_address(&self) -> CodeAddress {
        if self.is_in_call {
            ReturnAddress(self.pc()).call_site()
        } else {
            CodeAddress(self.pc())
        }
    }
}
