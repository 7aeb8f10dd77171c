//! System calls behind safe functions.
//!
//! Signals are plain numbers here, and the calls that carry one go through `libc`, because nix's
//! `Signal` has no real-time signals.

pub(crate) mod assembler;
pub(crate) mod compilers;
pub(crate) mod driver;
pub(crate) mod files;
pub(crate) mod limits;
pub(crate) mod ptrace;
pub(crate) mod signals;
pub(crate) mod sockets;
pub(crate) mod spawn;

pub(crate) type Pid = libc::pid_t;
