//! A sanitizer looks for leaks by tracing its own process, which it can't do while cuwhy does.
//!
//! Breakpoints show which thread may be about to look. Its system calls are then watched until it
//! starts its tracer.

use std::io;

use cuwhy_debuginfo::{Loaded, ReadMemory};

use crate::memory::{Reader, Writer};
use crate::os::Pid;
use crate::x86_64::{self, Registers};

const WAYS_IN: [&str; 3] = [
    "exit",
    "__lsan_do_leak_check",
    "__lsan_do_recoverable_leak_check",
];

#[derive(Clone, Copy)]
struct Breakpoint {
    address: u64,
    replaced_byte: u8,
}

#[derive(Clone, Default)]
pub(crate) struct LeakCheck {
    /// They stay listed once they are removed, since another thread may have hit one already.
    breakpoints: Vec<Breakpoint>,
}

impl LeakCheck {
    pub(super) fn watch(
        &mut self,
        thread: Pid,
        writer: &Writer,
        modules: &[Loaded],
    ) -> io::Result<()> {
        let memory = Reader::new(thread);
        for loaded in modules {
            for address in WAYS_IN
                .into_iter()
                .filter_map(|name| loaded.address_of(name))
            {
                let byte = memory
                    .integer(address, 1)
                    .ok_or(io::ErrorKind::InvalidData)?;
                self.breakpoints.push(Breakpoint {
                    address,
                    replaced_byte: byte as u8,
                });
                writer.bytes(address, &[x86_64::BREAKPOINT])?;
            }
        }
        Ok(())
    }

    /// Returns whether the thread has hit one of the breakpoints. It then goes on as if there had
    /// been none.
    pub(crate) fn pass_breakpoint(&self, thread: Pid, registers: Registers) -> io::Result<bool> {
        let Some(hit) = self
            .breakpoints
            .iter()
            .find(|breakpoint| breakpoint.address == registers.breakpoint())
        else {
            return Ok(false);
        };
        Writer::new(thread)?.bytes(hit.address, &[hit.replaced_byte])?;
        registers.before_breakpoint().set(thread)?;
        Ok(true)
    }

    pub(super) fn release(&self, writer: &Writer) -> io::Result<()> {
        for breakpoint in &self.breakpoints {
            writer.bytes(breakpoint.address, &[breakpoint.replaced_byte])?;
        }
        Ok(())
    }

    /// For a thread that has stopped at a system call.
    pub(crate) fn is_starting_its_tracer(thread: Pid) -> bool {
        let call = Registers::of(thread)
            .ok()
            .and_then(|registers| registers.system_call());
        call.is_some_and(|call| {
            call.number == libc::SYS_clone && call.arguments[0] & libc::CLONE_UNTRACED as u64 != 0
        })
    }
}
