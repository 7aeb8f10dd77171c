//! A call that failed with `EINTR`, and how long it still has to wait.

use std::time::{Duration, Instant};

use cuwhy_debuginfo::ReadMemory;
use libc::*;

use crate::memory::{Reader, Writer};
use crate::os::Pid;
use crate::os::sockets::{Socket, SocketTimeout};
use crate::x86_64::Registers;
use crate::x86_64::system_call::SystemCall;

/// Where a call's time limit is given.
#[derive(Clone, Copy)]
enum TimeLimit {
    /// In the argument at this position.
    Milliseconds(usize),
    /// In the `timespec` that it points to.
    Timespec(usize),
    /// In this option of its socket.
    Socket(SocketTimeout),
}

pub(super) struct Wait {
    pub call: SystemCall,
    /// It is counted from the first interruption, since the kernel does not tell when the call
    /// began.
    deadline: Option<(TimeLimit, Instant)>,
}

impl TimeLimit {
    #[allow(non_upper_case_globals)]
    fn of(number: c_long) -> Option<Self> {
        match number {
            SYS_epoll_wait | SYS_epoll_pwait => Some(Self::Milliseconds(3)),
            SYS_rt_sigtimedwait => Some(Self::Timespec(2)),
            SYS_epoll_pwait2 | SYS_semtimedop => Some(Self::Timespec(3)),
            SYS_io_getevents => Some(Self::Timespec(4)),
            SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_accept
            | SYS_accept4 => Some(Self::Socket(SocketTimeout::Receive)),
            SYS_write | SYS_writev | SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_connect => {
                Some(Self::Socket(SocketTimeout::Send))
            }
            _ => None,
        }
    }

    /// `None` if the call waits for ever.
    fn time(self, process: Pid, thread: Pid, call: SystemCall) -> Option<Duration> {
        match self {
            Self::Milliseconds(position) => {
                let milliseconds = u64::try_from(call.arguments[position] as i32).ok()?;
                Some(Duration::from_millis(milliseconds))
            }
            Self::Timespec(position) => {
                let memory = Reader::new(thread);
                let address = call.arguments[position];
                let seconds = Duration::from_secs(memory.word(address)?);
                seconds.checked_add(Duration::from_nanos(memory.word(address + 8)?))
            }
            Self::Socket(option) => Socket::of(process, call.arguments[0])?.timeout(option),
        }
    }
}

impl Wait {
    pub(super) fn of(process: Pid, thread: Pid, call: SystemCall) -> Option<Self> {
        // The descriptor is closed even so, and may be another file's by now.
        if call.number == SYS_close {
            return None;
        }
        let deadline = TimeLimit::of(call.number).and_then(|limit| {
            let time = limit.time(process, thread, call)?;
            Some((limit, Instant::now().checked_add(time)?))
        });
        Some(Self { call, deadline })
    }

    /// What the first call would have given, where a second gives this.
    pub(super) fn result(&self, second: i64) -> i64 {
        let is_still_connecting = self.call.number == SYS_connect && second == -i64::from(EALREADY);
        if is_still_connecting {
            -i64::from(EINPROGRESS)
        } else {
            second
        }
    }

    /// The call with what is left of its time, or else the result of a call whose time is up.
    pub(super) fn rest(&self, thread: Pid, registers: Registers) -> Result<SystemCall, i64> {
        let mut call = self.call;
        let Some((limit, deadline)) = self.deadline else {
            return Ok(call);
        };
        let left = deadline.saturating_duration_since(Instant::now());
        match limit {
            TimeLimit::Milliseconds(position) => {
                call.arguments[position] = left.as_micros().div_ceil(1000) as u64
            }
            TimeLimit::Timespec(position) => {
                let time = [left.as_secs(), left.subsec_nanos().into()];
                let address = registers.scratch(size_of_val(&time) as u64);
                if let Ok(writer) = Writer::new(thread)
                    && writer.words(address, &time).is_ok()
                {
                    call.arguments[position] = address;
                }
            }
            TimeLimit::Socket(_) if left.is_zero() => {
                let error = if call.number == SYS_connect {
                    EINPROGRESS
                } else {
                    EAGAIN
                };
                return Err(-i64::from(error));
            }
            TimeLimit::Socket(_) => {}
        }
        Ok(call)
    }
}
