//! System calls behind safe functions.

pub(crate) mod driver;
pub(crate) mod files;
pub(crate) mod ptrace;
pub(crate) mod signals;
pub(crate) mod sockets;
pub(crate) mod spawn;

use std::io;

pub(crate) type Pid = libc::pid_t;

fn checked<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
