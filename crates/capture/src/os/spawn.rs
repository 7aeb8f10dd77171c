use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::signals::{self, Signals};
use super::{Pid, checked, ptrace};
use crate::{Error, program};

/// Rust opens `/dev/null` in place of a standard stream that is closed, so that is noted before `main`.
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_CLOSED_STREAMS: extern "C" fn() = {
    extern "C" fn note() {
        for (descriptor, was_closed) in (0..).zip(&WAS_CLOSED) {
            // SAFETY: only asks about the descriptor.
            was_closed.store(
                unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0,
                Relaxed,
            );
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

pub(crate) struct Child {
    pub pid: Pid,
    errors: PipeReader,
}

impl Child {
    /// Ask only once the child has ended.
    pub(crate) fn exec_error(mut self) -> Option<io::Error> {
        let mut code = [0; 4];
        self.errors
            .read_exact(&mut code)
            .ok()
            .map(|()| io::Error::from_raw_os_error(i32::from_ne_bytes(code)))
    }
}

/// Starts a command that is traced from before its first instruction.
pub(crate) fn traced(
    path: &Path,
    command: &[&OsString],
    signals: &Signals,
) -> Result<Child, Error> {
    let c_path = CString::new(path.as_os_str().as_bytes()).map_err(io::Error::from)?;
    let words = command
        .iter()
        .map(|word| CString::new(word.as_bytes()))
        .collect::<Result<Vec<_>, _>>();
    let words = words.map_err(io::Error::from)?;
    let pointers: Vec<_> = words
        .iter()
        .map(|word| word.as_ptr())
        .chain([std::ptr::null()])
        .collect();
    // The `p` form hands a script without `#!` to the shell, but would do so with a foreign binary too.
    let exec = if program::is_plain_text(path) {
        libc::execvp
    } else {
        libc::execv
    };
    let ((mut go, mut allow), (errors, mut report)) = (io::pipe()?, io::pipe()?);

    // SAFETY: the process has one thread, so the child may run any code.
    let pid = checked(unsafe { libc::fork() })?;
    if pid == 0 {
        drop(allow);
        if go.read_exact(&mut [0]).is_ok() {
            signals.restore();
            close_streams_again();
            // SAFETY: C strings, in an array that ends with a null pointer.
            unsafe { exec(c_path.as_ptr(), pointers.as_ptr()) };
            _ = report.write_all(
                &io::Error::last_os_error()
                    .raw_os_error()
                    .unwrap_or(0)
                    .to_ne_bytes(),
            );
        }
        // SAFETY: leaves without running the parent's destructors.
        unsafe { libc::_exit(127) };
    }
    if let Err(error) = ptrace::seize(pid) {
        signals::send(pid, libc::SIGKILL);
        _ = ptrace::wait(pid, true);
        return Err(Error::TraceRefused(error));
    }
    allow.write_all(&[0])?;
    Ok(Child { pid, errors })
}
