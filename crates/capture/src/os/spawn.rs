//! Starts a command that is traced from before its first instruction.

use std::ffi::{CStr, CString, OsStr};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::errno::Errno;
use nix::sys::signal::SigSet;
use nix::unistd::{self, ForkResult};

use super::signals::{self, Signals};
use super::{Pid, ptrace};

/// Rust opens `/dev/null` in place of a closed standard stream, so that is noted before `main`.
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_CLOSED_STREAMS: extern "C" fn() = {
    extern "C" fn note() {
        for (descriptor, was_closed) in (0..).zip(&WAS_CLOSED) {
            // SAFETY: only asks about the descriptor.
            let flags = unsafe { libc::fcntl(descriptor, libc::F_GETFD) };
            was_closed.store(flags < 0, Relaxed);
        }
    }
    note
};

fn close_streams_again() {
    for (descriptor, was_closed) in (0..).zip(&WAS_CLOSED) {
        if was_closed.load(Relaxed) {
            // SAFETY: nothing uses it between here and the `exec`.
            unsafe { libc::close(descriptor) };
        }
    }
}

/// Returns only if it fails.
fn exec(path: &CStr, words: &[CString], is_script: bool) -> Errno {
    // The `p` form hands a script without `#!` to the shell, and would do so with a foreign binary.
    let Err(error) = if is_script {
        unistd::execvp(path, words)
    } else {
        unistd::execv(path, words)
    };
    error
}

/// A child that runs its command once it is traced. It exits if this is dropped instead.
pub(crate) struct WaitingChild {
    pid: Pid,
    start: PipeWriter,
    errors: PipeReader,
}

pub(crate) struct TracedChild {
    pub pid: Pid,
    errors: PipeReader,
}

impl WaitingChild {
    /// The calling process must have one thread.
    pub(crate) fn fork(
        path: &Path,
        command: &[&OsStr],
        is_script: bool,
        signals: &Signals,
    ) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let words = command.iter().map(|word| CString::new(word.as_bytes()));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let (mut may_start, start) = io::pipe()?;
        let (errors, mut report) = io::pipe()?;

        // SAFETY: the process has one thread, so the child may run any code.
        if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
            let pid = child.as_raw();
            return Ok(Self { pid, start, errors });
        }
        drop(start);
        if may_start.read_exact(&mut [0]).is_ok() {
            signals.restore();
            close_streams_again();
            let error = exec(&path, &words, is_script) as i32;
            report.write_all(&error.to_ne_bytes()).ok();
        }
        // SAFETY: leaves without running the parent's destructors.
        unsafe { libc::_exit(127) }
    }

    /// Makes the calling thread its tracer, and lets it run.
    pub(crate) fn trace(mut self) -> io::Result<TracedChild> {
        let pid = self.pid;
        if let Err(error) = ptrace::seize(pid) {
            signals::send(pid, libc::SIGKILL);
            ptrace::wait(pid).ok();
            return Err(error);
        }
        self.start.write_all(&[0])?;
        let errors = self.errors;
        Ok(TracedChild { pid, errors })
    }
}

impl TracedChild {
    /// Ask only once the child has ended.
    pub(crate) fn exec_error(mut self) -> Option<io::Error> {
        let mut code = [0; 4];
        self.errors.read_exact(&mut code).ok()?;
        Some(io::Error::from_raw_os_error(i32::from_ne_bytes(code)))
    }
}

/// During a run cuwhy blocks all signals, and a command would inherit that.
pub(crate) fn unblock_signals_in(command: &mut Command) {
    // SAFETY: setting the mask is allowed between `fork` and `exec`.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
}
