//! The processor's own breakpoints. They belong to one thread, change no code, and are not inherited.

use std::io;
use std::mem::offset_of;

use cuwhy_debuginfo::CodeAddress;
use cuwhy_trail::Breakpoint;

use crate::os::{Pid, ptrace};

const DEBUG_REGISTERS: usize = 4;
const STATUS: usize = 6;
const CONTROL: usize = 7;
/// In a register's own four bits of the control word.
const READ_OR_WRITE: u64 = 0b11;

/// What one thread's registers have been set to.
#[derive(Default)]
pub(crate) struct DebugRegisters {
    addresses: [u64; DEBUG_REGISTERS],
    control: u64,
    breakpoints: Vec<Breakpoint>,
}

fn offset_of(register: usize) -> usize {
    offset_of!(libc::user, u_debugreg) + 8 * register
}

impl DebugRegisters {
    /// Makes a stopped thread stop again at the first four of these, and at no other.
    pub(crate) fn set(
        &mut self,
        thread: Pid,
        wanted: impl Iterator<Item = Breakpoint>,
    ) -> io::Result<()> {
        self.breakpoints = wanted.take(DEBUG_REGISTERS).collect();
        let mut control = 0;
        for (register, &breakpoint) in self.breakpoints.iter().enumerate() {
            let (address, condition) = match breakpoint {
                Breakpoint::Instruction(address) => (address.into(), 0),
                Breakpoint::Byte(address) => (address, READ_OR_WRITE),
            };
            if self.addresses[register] != address {
                ptrace::set_user_word(thread, offset_of(register), address)?;
                self.addresses[register] = address;
            }
            control |= 1 << (2 * register) | condition << (16 + 4 * register);
        }
        if self.control != control {
            ptrace::set_user_word(thread, offset_of(CONTROL), control)?;
            self.control = control;
        }
        Ok(())
    }

    /// Those for which a thread has stopped at `pc`.
    pub(crate) fn hit(&self, thread: Pid, pc: CodeAddress) -> io::Result<Vec<Breakpoint>> {
        if !self
            .breakpoints
            .iter()
            .any(|breakpoint| matches!(breakpoint, Breakpoint::Byte(_)))
        {
            return Ok(vec![Breakpoint::Instruction(pc)]);
        }
        let status = ptrace::user_word(thread, offset_of(STATUS))?;
        let registers = self.breakpoints.iter().enumerate();
        let hit = registers.filter(|(register, _)| status >> register & 1 == 1);
        Ok(hit.map(|(_, &breakpoint)| breakpoint).collect())
    }
}
