//! Asks about another process's socket.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use nix::sys::socket::{SockType, getsockopt, sockopt};

use super::Pid;

pub(crate) struct Socket(OwnedFd);

#[derive(Clone, Copy)]
pub(crate) enum SocketTimeout {
    Receive,
    Send,
}

/// # Safety
/// `result` must be negative, or else a descriptor that has no other owner.
unsafe fn own(result: libc::c_long) -> Option<OwnedFd> {
    // SAFETY: the caller's promise.
    (result >= 0).then(|| unsafe { OwnedFd::from_raw_fd(result as RawFd) })
}

impl Socket {
    /// `None` if the descriptor can't be had. It may turn out not to be a socket.
    pub(crate) fn of(process: Pid, descriptor: u64) -> Option<Self> {
        // SAFETY: both calls take plain numbers, and give a new descriptor.
        unsafe {
            let process = own(libc::syscall(libc::SYS_pidfd_open, process, 0))?;
            let copy = libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor, 0);
            own(copy).map(Self)
        }
    }

    pub(crate) fn is_stream(&self) -> bool {
        getsockopt(&self.0, sockopt::SockType) == Ok(SockType::Stream)
    }

    /// `None` if it waits for ever.
    pub(crate) fn timeout(&self, which: SocketTimeout) -> Option<Duration> {
        let time = match which {
            SocketTimeout::Receive => getsockopt(&self.0, sockopt::ReceiveTimeout).ok()?,
            SocketTimeout::Send => getsockopt(&self.0, sockopt::SendTimeout).ok()?,
        };
        let seconds = Duration::from_secs(time.tv_sec() as u64);
        let time = seconds + Duration::from_micros(time.tv_usec() as u64);
        (!time.is_zero()).then_some(time)
    }
}
