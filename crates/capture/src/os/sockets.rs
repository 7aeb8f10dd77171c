//! Asks about another process's socket.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use libc::c_int;

use super::{Pid, checked};

pub(crate) struct Socket(OwnedFd);

impl Socket {
    /// `None` if the descriptor can't be had. It may turn out not to be a socket.
    pub(crate) fn of(process: Pid, descriptor: u64) -> Option<Self> {
        // SAFETY: both calls take plain numbers, and give a new descriptor that has no other owner.
        unsafe {
            let own = |result| {
                checked(result)
                    .ok()
                    .map(|number| OwnedFd::from_raw_fd(number as c_int))
            };
            let process = own(libc::syscall(libc::SYS_pidfd_open, process, 0))?;
            own(libc::syscall(
                libc::SYS_pidfd_getfd,
                process.as_raw_fd(),
                descriptor,
                0,
            ))
            .map(Self)
        }
    }

    /// For options of up to two words.
    fn option(&self, name: c_int) -> Option<[u64; 2]> {
        let mut value = [0u64; 2];
        let mut length = size_of_val(&value) as libc::socklen_t;
        // SAFETY: writes no more than that length, to a local.
        let status = unsafe {
            libc::getsockopt(
                self.0.as_raw_fd(),
                libc::SOL_SOCKET,
                name,
                (&raw mut value).cast(),
                &mut length,
            )
        };
        (status == 0).then_some(value)
    }

    pub(crate) fn is_stream(&self) -> bool {
        self.option(libc::SO_TYPE) == Some([libc::SOCK_STREAM as u64, 0])
    }

    /// `name` is `SO_RCVTIMEO` or `SO_SNDTIMEO`.
    pub(crate) fn timeout(&self, name: c_int) -> Option<Duration> {
        let [seconds, microseconds] = self.option(name)?;
        Some(Duration::from_secs(seconds) + Duration::from_micros(microseconds))
            .filter(|time| !time.is_zero())
    }
}
