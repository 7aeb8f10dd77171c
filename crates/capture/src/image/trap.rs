//! What a program has inherited for SIGTRAP, which the kernel resets at a breakpoint.

use std::io;

use crate::agent::Agent;
use crate::memory::Writer;
use crate::os::{Pid, ptrace, signals};
use crate::procfs::Status;
use crate::x86_64::Registers;

#[derive(Clone, Copy)]
pub(super) struct TrapSettings {
    is_blocked: bool,
    is_ignored: bool,
}

impl TrapSettings {
    pub(super) fn of(thread: Pid) -> Self {
        let status = Status::of(thread);
        Self {
            is_blocked: status.has("SigBlk", libc::SIGTRAP),
            is_ignored: status.has("SigIgn", libc::SIGTRAP),
        }
    }

    pub(super) fn restore(self, thread: Pid, writer: &Writer, agent: Agent) -> io::Result<()> {
        if self.is_blocked {
            let mask = ptrace::signal_mask(thread)? | signals::bit(libc::SIGTRAP);
            ptrace::swap_signal_mask(thread, mask)?;
        }
        if self.is_ignored {
            const MASK_BYTES: u64 = 8;
            // The kernel's `sigaction`: a handler, flags, a restorer and a mask.
            let ignore = [libc::SIG_IGN as u64, 0, 0, 0];
            let action = Registers::of(thread)?.scratch(size_of_val(&ignore) as u64);
            writer.words(action, &ignore)?;
            let arguments = [libc::SIGTRAP as u64, action, 0, MASK_BYTES, 0, 0];
            agent.system_call(thread, libc::SYS_rt_sigaction, arguments)?;
        }
        Ok(())
    }
}
