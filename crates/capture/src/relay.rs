//! Makes signals and job control work as if cuwhy were not between the shell and the program.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::os::Pid;
use crate::os::signals::{self, SignalInfo, Signals};
use crate::procfs::Status;

/// A signal that reaches both processes from one sender within this time was sent to their whole
/// group.
const SAME_MOMENT: Duration = Duration::from_millis(250);

struct Delivery {
    info: SignalInfo,
    at: Instant,
}

impl Delivery {
    fn is_recent(&self) -> bool {
        self.at.elapsed() < SAME_MOMENT
    }
}

pub(crate) struct Relay {
    program: Pid,
    /// The program's recent signals that none of cuwhy's has been matched with.
    delivered: Vec<Delivery>,
    /// The real-time signals that have been passed on. One of them in the queue need not be a twin.
    forwarded: HashSet<i32>,
    asked_to_stop: bool,
    pub was_interrupted: bool,
}

impl Relay {
    pub(crate) fn new(program: Pid) -> Self {
        Self {
            program,
            delivered: Vec::new(),
            forwarded: HashSet::new(),
            asked_to_stop: false,
            was_interrupted: false,
        }
    }

    pub(crate) fn note_delivery(&mut self, info: SignalInfo) {
        // Real-time signals queue up, and the others merge.
        let merges = info.signal < libc::SIGRTMIN();
        self.delivered.retain(|earlier| {
            earlier.is_recent() && !(merges && earlier.info.signal == info.signal)
        });
        let at = Instant::now();
        self.delivered.push(Delivery { info, at });
    }

    /// Ask before handling the waiting events, which may take the signal out of the queue.
    pub(crate) fn is_queued(&self, signal: i32) -> bool {
        !self.forwarded.contains(&signal) && Status::of(self.program).has("ShdPnd", signal)
    }

    /// Passes on a signal that cuwhy got, unless the program got it too or a traced process sent
    /// it.
    pub(crate) fn pass_on(&mut self, info: SignalInfo, needless: bool) {
        // A terminal signals its whole foreground group, but on hanging up only the session's
        // leader.
        const TERMINALS: [i32; 6] = [
            libc::SIGINT,
            libc::SIGQUIT,
            libc::SIGTSTP,
            libc::SIGTTIN,
            libc::SIGTTOU,
            libc::SIGWINCH,
        ];
        let from_keyboard = info.sender.is_none() && TERMINALS.contains(&info.signal);
        self.was_interrupted |= from_keyboard && info.signal == libc::SIGINT;
        match info.signal {
            libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => self.asked_to_stop = true,
            libc::SIGCONT => self.asked_to_stop = false,
            _ => {}
        }
        let is_twin = |delivery: &Delivery| {
            delivery.is_recent()
                && delivery.info.signal == info.signal
                && delivery.info.sender == info.sender
        };
        if let Some(twin) = self.delivered.iter().position(is_twin) {
            self.delivered.remove(twin);
            return;
        }
        if !from_keyboard && !needless {
            signals::forward(self.program, info);
            if info.signal >= libc::SIGRTMIN() {
                self.forwarded.insert(info.signal);
            }
        }
    }

    /// The shell watches cuwhy, so cuwhy stops when the program does. A SIGSTOP aimed at the
    /// program alone is the exception: its sender will continue only the program.
    pub(crate) fn follow_stop(&mut self, signal: i32) {
        if signal != libc::SIGSTOP || self.asked_to_stop {
            signals::suffer(signal);
        }
    }
}

/// Once the program has ended, signals are for cuwhy itself, which may be stuck on a pipe that
/// nobody reads. Each takes effect after the grace.
pub(crate) fn obey_signals(signals: &Signals, grace: Duration) -> ! {
    let cuwhy = std::process::id() as Pid;
    loop {
        if let Some(info) = signals.next(None)
            && info.sender != Some(cuwhy)
            && !Status::of(cuwhy).ignores(info.signal)
        {
            std::thread::sleep(grace);
            signals::suffer(info.signal);
        }
    }
}
