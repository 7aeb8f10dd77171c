use std::mem::zeroed;
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use libc::{c_int, sigset_t};

use super::{Pid, checked};

/// Rust ignores SIGPIPE before `main`, so what the program should inherit is noted earlier still.
static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        SIGPIPE_WAS_IGNORED.store(
            set_action(libc::SIGPIPE, libc::SIG_IGN) == libc::SIG_IGN,
            Relaxed,
        );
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
        // SAFETY: all read initialised integers from the union; the code says which one means something.
        let (address, sender, value) = unsafe {
            (
                info.si_addr() as u64,
                info.si_pid(),
                info.si_value().sival_ptr as u64,
            )
        };
        let sender = (info.si_code <= 0).then_some(sender);
        Self {
            signal: info.si_signo,
            code: info.si_code,
            address,
            value,
            sender,
        }
    }
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: zeros are an empty set, and the calls write only to it.
    unsafe {
        let mut set = zeroed();
        signals
            .into_iter()
            .for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

fn set_mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut before = set_of([]);
    // SAFETY: both sets are valid.
    unsafe { libc::sigprocmask(how, set, &mut before) };
    before
}

fn set_action(signal: c_int, action: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: the action is only ever the default or "ignore".
    unsafe { libc::signal(signal, action) }
}

/// cuwhy takes its signals from a queue, and remembers the settings that it was started with.
pub(crate) struct Signals {
    awaited: sigset_t,
    inherited_mask: sigset_t,
    inherited_sigchld: libc::sighandler_t,
}

impl Signals {
    pub(crate) fn take_over() -> Self {
        let awaited = set_of(1..=libc::SIGRTMAX());
        let inherited_sigchld = set_action(libc::SIGCHLD, libc::SIG_DFL);
        Self {
            awaited,
            inherited_mask: set_mask(libc::SIG_BLOCK, &awaited),
            inherited_sigchld,
        }
    }

    pub(super) fn restore(&self) {
        set_action(libc::SIGCHLD, self.inherited_sigchld);
        set_action(
            libc::SIGPIPE,
            if SIGPIPE_WAS_IGNORED.load(Relaxed) {
                libc::SIG_IGN
            } else {
                libc::SIG_DFL
            },
        );
        set_mask(libc::SIG_SETMASK, &self.inherited_mask);
    }

    /// `None` if none comes in that time, or if the wait was cut short.
    pub(crate) fn next(&self, patience: Option<Duration>) -> Option<SignalInfo> {
        let time = patience.map(|it| libc::timespec {
            tv_sec: it.as_secs().min(1 << 30) as _,
            tv_nsec: it.subsec_nanos().into(),
        });
        // SAFETY: zeros are a valid `siginfo_t`, and the call writes only to it.
        unsafe {
            let mut info = zeroed();
            checked(libc::sigtimedwait(
                &self.awaited,
                &mut info,
                time.as_ref().map_or(null(), |it| it),
            ))
            .ok()?;
            Some(info.into())
        }
    }
}

pub(crate) fn send(process: Pid, signal: c_int) {
    // SAFETY: touches no memory.
    unsafe { libc::kill(process, signal) };
}

/// Sends it again, with its value if it has one.
pub(crate) fn forward(process: Pid, info: SignalInfo) {
    if info.code != libc::SI_QUEUE {
        return send(process, info.signal);
    }
    // SAFETY: touches no memory; the value is only a number here.
    unsafe {
        libc::sigqueue(
            process,
            info.signal,
            libc::sigval {
                sival_ptr: info.value as *mut _,
            },
        )
    };
}

/// Lets a signal do to cuwhy what it does by default.
pub(crate) fn suffer(signal: c_int) {
    set_action(signal, libc::SIG_DFL);
    // SAFETY: touches no memory. It goes to this thread, so that no other takes it from the queue.
    unsafe { libc::raise(signal) };
    let before = set_mask(libc::SIG_UNBLOCK, &set_of([signal]));
    set_mask(libc::SIG_SETMASK, &before);
}

/// A shell leaves a loop on Ctrl-C only if the command dies of the signal, not if it exits with 130.
pub fn die_of_interrupt() {
    suffer(libc::SIGINT);
}
