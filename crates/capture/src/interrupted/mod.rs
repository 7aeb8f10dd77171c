//! Finishes the system calls that were cut short only because their thread is traced.
//!
//! The kernel drops an ignored signal before it disturbs anybody, but wakes a traced thread for it;
//! so does cuwhy's own request to stop. The kernel then restarts most calls. The others fail with
//! `EINTR`, or report part of their work.

mod transfer;
mod wait;

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;

use crate::os::{Pid, ptrace, signals};
use crate::procfs::Status;
use crate::x86_64::Registers;
use crate::x86_64::system_call::{self, SystemCall};
use transfer::PartialTransfer;
use wait::Wait;

const INTERRUPTED: i64 = -(libc::EINTR as i64);

/// `EINTR`, or one of the kernel's own codes for a call that it would restart.
fn is_interruption(result: i64) -> bool {
    const RESTARTS: RangeInclusive<i64> = -516..=-512;
    result == INTERRUPTED || RESTARTS.contains(&result)
}

/// Whether the kernel would have dropped the signal, had the thread not been traced.
pub(crate) fn would_be_dropped(thread: Pid, signal: i32) -> bool {
    let is_blocked = ptrace::signal_mask(thread).is_ok_and(|mask| mask & signals::bit(signal) != 0);
    !is_blocked && Status::of(thread).ignores(signal)
}

enum UnfinishedWork {
    Wait(Wait),
    Transfer(PartialTransfer),
}

/// A call that cuwhy is making again, in place of the thread.
struct Unfinished {
    /// As the thread's own call left them.
    registers: Registers,
    work: UnfinishedWork,
    is_in_kernel: bool,
}

impl Unfinished {
    fn of(process: Pid, thread: Pid) -> Option<Self> {
        let registers = Registers::of(thread).ok()?;
        let call = registers.system_call()?;
        let work = match registers.result() {
            INTERRUPTED => UnfinishedWork::Wait(Wait::of(process, thread, call)?),
            done @ 1.. => {
                UnfinishedWork::Transfer(PartialTransfer::of(process, thread, call, done as u64)?)
            }
            _ => return None,
        };
        Some(Self {
            registers,
            work,
            is_in_kernel: false,
        })
    }

    /// What the thread's call gives if it ends now.
    fn result_so_far(&self) -> i64 {
        match &self.work {
            UnfinishedWork::Wait(_) => INTERRUPTED,
            UnfinishedWork::Transfer(transfer) => transfer.done as i64,
        }
    }

    /// The next call to make, or else the result.
    fn next_call(&self, thread: Pid) -> Result<SystemCall, i64> {
        match &self.work {
            UnfinishedWork::Wait(wait) => wait.rest(thread, self.registers),
            UnfinishedWork::Transfer(transfer) => transfer
                .rest()
                .first()
                .map(|piece| piece.call)
                .ok_or(self.result_so_far()),
        }
    }

    fn end(&self, thread: Pid, result: i64) -> io::Result<()> {
        self.registers.with_final_result(result).set(thread)
    }
}

#[derive(Default)]
pub(crate) struct InterruptedCalls {
    by_thread: HashMap<Pid, Unfinished>,
}

impl InterruptedCalls {
    /// Then the thread must be resumed so that it stops at system calls.
    pub(crate) fn is_finishing(&self, thread: Pid) -> bool {
        self.by_thread.contains_key(&thread)
    }

    pub(crate) fn forget(&mut self, thread: Pid) {
        self.by_thread.remove(&thread);
    }

    /// The call that is being finished, or else the one that the thread has just come out of.
    fn take(&mut self, process: Pid, thread: Pid) -> Option<Unfinished> {
        let known = self.by_thread.remove(&thread);
        known.or_else(|| Unfinished::of(process, thread))
    }

    fn go_on(&mut self, thread: Pid, unfinished: Unfinished) -> io::Result<()> {
        match unfinished.next_call(thread) {
            Ok(call) => unfinished.registers.repeating(call).set(thread)?,
            Err(result) => return unfinished.end(thread, result),
        }
        self.by_thread.insert(
            thread,
            Unfinished {
                is_in_kernel: false,
                ..unfinished
            },
        );
        Ok(())
    }

    /// The thread has stopped for something that it would never have noticed alone.
    pub(crate) fn take_up(&mut self, process: Pid, thread: Pid) -> io::Result<()> {
        match self.take(process, thread) {
            Some(unfinished) => self.go_on(thread, unfinished),
            None => Ok(()),
        }
    }

    /// The thread has stopped for something that would have cut its call short alone, too.
    pub(crate) fn give_up(&mut self, process: Pid, thread: Pid) -> io::Result<()> {
        match self.take(process, thread) {
            Some(unfinished) => unfinished.end(thread, unfinished.result_so_far()),
            None => Ok(()),
        }
    }

    pub(crate) fn on_system_call(&mut self, thread: Pid) -> io::Result<()> {
        let Some(mut unfinished) = self.by_thread.remove(&thread) else {
            return Ok(());
        };
        // Each call stops twice: on its way in, and on its way out.
        if !unfinished.is_in_kernel {
            unfinished.is_in_kernel = true;
            self.by_thread.insert(thread, unfinished);
            return Ok(());
        }
        let result = Registers::of(thread)?.result();
        match &mut unfinished.work {
            // The stop for whatever interrupted it comes next, and decides.
            _ if is_interruption(result) => {}
            UnfinishedWork::Wait(wait) => {
                let result = wait.result(result);
                return unfinished.end(thread, result);
            }
            UnfinishedWork::Transfer(transfer) if result > 0 => transfer.done += result as u64,
            UnfinishedWork::Transfer(_) => {
                return unfinished.end(thread, unfinished.result_so_far());
            }
        }
        self.go_on(thread, unfinished)
    }

    /// Whether the thread is stopped on its way into a call that cuwhy has changed, and can't be
    /// let go there.
    pub(crate) fn is_in_kernel(&self, thread: Pid) -> bool {
        self.by_thread
            .get(&thread)
            .is_some_and(|unfinished| unfinished.is_in_kernel)
    }

    /// Leaves a thread that is about to be let go with all that it needs to finish by itself.
    pub(crate) fn hand_back(&mut self, thread: Pid) -> io::Result<()> {
        let Some(unfinished) = self.by_thread.remove(&thread) else {
            return Ok(());
        };
        match &unfinished.work {
            UnfinishedWork::Wait(wait) => unfinished.registers.repeating(wait.call).set(thread),
            UnfinishedWork::Transfer(transfer) => {
                unfinished.end(thread, unfinished.result_so_far())?;
                system_call::finish_alone(
                    thread,
                    unfinished.registers,
                    transfer.done,
                    &transfer.rest(),
                )
            }
        }
    }
}
