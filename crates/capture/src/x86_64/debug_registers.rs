//! The processor's own breakpoints. They belong to one thread, change no code, and are not inherited.

use std::io;
use std::mem::offset_of;

use crate::os::{Pid, ptrace};

pub(crate) const DEBUG_REGISTERS: usize = 4;
const CONTROL: usize = 7;

/// What one thread's registers have been set to.
#[derive(Default)]
pub(crate) struct DebugRegisters {
    addresses: [u64; DEBUG_REGISTERS],
    control: u64,
}

fn write(thread: Pid, register: usize, value: u64) -> io::Result<()> {
    ptrace::set_user_word(
        thread,
        offset_of!(libc::user, u_debugreg) + 8 * register,
        value,
    )
}

impl DebugRegisters {
    /// Makes a stopped thread stop again before each of these instructions, and before no other.
    pub(crate) fn set(
        &mut self,
        thread: Pid,
        wanted: [Option<u64>; DEBUG_REGISTERS],
    ) -> io::Result<()> {
        let mut control = 0;
        for (register, address) in wanted.into_iter().enumerate() {
            let Some(address) = address else {
                continue;
            };
            if self.addresses[register] != address {
                write(thread, register, address)?;
                self.addresses[register] = address;
            }
            control |= 1 << (2 * register);
        }
        if self.control != control {
            write(thread, CONTROL, control)?;
            self.control = control;
        }
        Ok(())
    }
}
