//! cuwhy's own signals, and sending signals to others.

use std::fs::File;
use std::io;
use std::mem::zeroed;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use libc::c_int;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::time::TimeSpec;

use super::Pid;

/// Rust ignores SIGPIPE before `main`, so what the program should inherit is noted earlier still.
static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        SIGPIPE_WAS_IGNORED.store(set_ignored(libc::SIGPIPE, true), Relaxed);
    }
    note
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct SignalInfo {
    pub signal: c_int,
    pub code: c_int,
    pub address: u64,
    /// What `sigqueue` sent with it.
    pub value: u64,
    /// `None` when the kernel made the signal: a fault, or a key on the terminal.
    pub sender: Option<Pid>,
}

impl From<libc::siginfo_t> for SignalInfo {
    fn from(info: libc::siginfo_t) -> Self {
        // SAFETY: these read initialised integers from a union. The code says which mean something.
        unsafe {
            Self {
                signal: info.si_signo,
                code: info.si_code,
                address: info.si_addr() as u64,
                value: info.si_value().sival_ptr as u64,
                sender: (info.si_code <= 0).then_some(info.si_pid()),
            }
        }
    }
}

/// A signal's place in one of the kernel's sets.
pub(crate) fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

fn set_of_one(signal: c_int) -> SigSet {
    let mut set = *SigSet::empty().as_ref();
    // SAFETY: the set is initialised, and the call writes only to it.
    unsafe {
        libc::sigaddset(&mut set, signal);
        SigSet::from_sigset_t_unchecked(set)
    }
}

/// Changes this thread's mask, and returns the one that it had.
fn change_mask(how: SigmaskHow, set: SigSet) -> SigSet {
    // It fails only for a `how` that is not in the enum.
    set.thread_swap_mask(how).unwrap_or(SigSet::empty())
}

/// A signal that is not ignored has its default action. Returns whether it was ignored before.
fn set_ignored(signal: c_int, is_ignored: bool) -> bool {
    let action = if is_ignored {
        libc::SIG_IGN
    } else {
        libc::SIG_DFL
    };
    // SAFETY: neither action runs any code.
    unsafe { libc::signal(signal, action) == libc::SIG_IGN }
}

/// cuwhy takes its signals from a queue, and remembers the settings that it was started with.
pub(crate) struct Signals {
    inherited_mask: SigSet,
    sigchld_was_ignored: bool,
}

impl Signals {
    pub(crate) fn take_over() -> Self {
        Self {
            sigchld_was_ignored: set_ignored(libc::SIGCHLD, false),
            inherited_mask: change_mask(SigmaskHow::SIG_BLOCK, SigSet::all()),
        }
    }

    pub(super) fn restore(&self) {
        set_ignored(libc::SIGCHLD, self.sigchld_was_ignored);
        set_ignored(libc::SIGPIPE, SIGPIPE_WAS_IGNORED.load(Relaxed));
        change_mask(SigmaskHow::SIG_SETMASK, self.inherited_mask);
    }

    /// `None` if none comes in that time, or if the wait was cut short.
    pub(crate) fn next(&self, patience: Option<Duration>) -> Option<SignalInfo> {
        const FOR_EVER: Duration = Duration::from_secs(1 << 30);
        let time = TimeSpec::from_duration(patience.unwrap_or(FOR_EVER).min(FOR_EVER));
        // SAFETY: zeros are a valid `siginfo_t`, and the call writes only to it.
        unsafe {
            let mut info = zeroed();
            let signal = libc::sigtimedwait(SigSet::all().as_ref(), &mut info, time.as_ref());
            (signal > 0).then(|| info.into())
        }
    }
}

pub(crate) fn send(process: Pid, signal: c_int) {
    // SAFETY: touches no memory.
    unsafe { libc::kill(process, signal) };
}

/// The whole process stops, and this thread runs no further instruction first.
pub(crate) fn stop_thread(process: Pid, thread: Pid) {
    // SAFETY: touches no memory.
    unsafe { libc::syscall(libc::SYS_tgkill, process, thread, libc::SIGSTOP) };
}

/// Stands for one process, even once its number has been given to another.
pub(crate) struct ProcessHandle(File);

impl ProcessHandle {
    pub(crate) fn of(process: Pid) -> io::Result<Self> {
        File::open(format!("/proc/{process}")).map(Self)
    }

    pub(crate) fn kill(&self) {
        let no_details = std::ptr::null::<libc::siginfo_t>();
        // SAFETY: touches no memory.
        unsafe {
            libc::syscall(
                libc::SYS_pidfd_send_signal,
                self.0.as_raw_fd(),
                libc::SIGKILL,
                no_details,
                0,
            )
        };
    }
}

/// Sends it again, with its value if it has one.
pub(crate) fn forward(process: Pid, info: SignalInfo) {
    if info.code != libc::SI_QUEUE {
        return send(process, info.signal);
    }
    let value = libc::sigval {
        sival_ptr: info.value as *mut _,
    };
    // SAFETY: touches no memory; the value is only a number here.
    unsafe { libc::sigqueue(process, info.signal, value) };
}

/// Lets a signal do to cuwhy what it does by default.
pub(crate) fn suffer(signal: c_int) {
    set_ignored(signal, false);
    // SAFETY: touches no memory. It goes to this thread, so that no other takes it from the queue.
    unsafe { libc::raise(signal) };
    let before = change_mask(SigmaskHow::SIG_UNBLOCK, set_of_one(signal));
    change_mask(SigmaskHow::SIG_SETMASK, before);
}

/// A shell leaves a loop on Ctrl-C only if the command dies of the signal, not if it exits with
/// 130.
pub fn die_of_interrupt() {
    suffer(libc::SIGINT);
}
