//! The event loop: follows every thread and process until the program ends.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use cuwhy_evidence::{Ending, Evidence, Gap};

use crate::image::{Image, Shared, Start};
use crate::os::Pid;
use crate::os::ptrace::{self, Event};
use crate::os::signals::{SignalInfo, Signals};
use crate::process::Process;
use crate::procfs::Status;
use crate::relay::Relay;
use crate::{Options, Run};

/// A program in which everything fails must not pay for a report each time.
const EARLY_REPORTS: usize = 16;

/// A thread that is deep inside the driver may never stop.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Supervisor {
    root: Pid,
    signals: Signals,
    relay: Relay,
    shared: Shared,
    /// Each traced thread's process.
    threads: HashMap<Pid, Pid>,
    processes: HashMap<Pid, Process>,
    /// New threads that stopped before their parent reported them.
    unclaimed: HashSet<Pid>,
    /// Threads past their last stop. A process's first thread lingers like this until the others end.
    finished: HashSet<Pid>,
    /// Threads that have stopped since the time ran out.
    held: Vec<Pid>,
    evidence: Evidence,
    has_ended: bool,
}

impl Supervisor {
    pub(crate) fn new(root: Pid, agent: &File, signals: Signals, options: Options) -> Self {
        let agent_path = format!("/proc/{}/fd/{}", std::process::id(), agent.as_raw_fd());
        Self {
            root,
            signals,
            relay: Relay::new(root),
            shared: Shared::new(agent_path, options),
            threads: [(root, root)].into(),
            processes: [(root, Process::root(root))].into(),
            unclaimed: HashSet::new(),
            finished: HashSet::new(),
            held: Vec::new(),
            evidence: Evidence::default(),
            has_ended: false,
        }
    }

    pub(crate) fn follow(mut self) -> io::Result<Run> {
        while !self.has_ended {
            if self.is_overdue() {
                self.time_out()?;
                continue;
            }
            let patience = self.shared.deadline.map(|it| it.saturating_duration_since(Instant::now()));
            let signal = self.signals.next(patience).filter(|info| info.signal != libc::SIGCHLD);
            let is_queued = signal.is_some_and(|info| self.relay.is_queued(info.signal));
            self.handle_waiting_events(signal)?;
            if let Some(info) = signal {
                let from_program = info.sender.is_some_and(|sender| self.processes.contains_key(&sender));
                self.relay.pass_on(info, is_queued || from_program || self.has_ended);
            }
        }
        self.shared.deadline = None;
        self.held.drain(..).for_each(|thread| _ = ptrace::resume(thread, 0));
        while let Some(info) = self.signals.next(Some(Duration::ZERO)) {
            self.relay.pass_on(info, true);
        }
        self.release_survivors();
        (self.evidence.was_emulated, self.evidence.abandoned) = (self.shared.options.emulates, self.shared.abandoned);
        self.evidence.gaps = self.shared.gaps.into_iter().collect();
        self.evidence.sources = self.shared.sources.files;
        Ok(Run { evidence: self.evidence, was_interrupted: self.relay.was_interrupted })
    }

    fn is_overdue(&self) -> bool {
        self.shared.deadline.is_some_and(|it| it <= Instant::now())
    }

    /// Notes where each thread is, and kills them all.
    fn time_out(&mut self) -> io::Result<()> {
        let start = Instant::now();
        self.threads.keys().for_each(|&thread| _ = ptrace::interrupt(thread));
        let is_running =
            |this: &Self| this.threads.keys().any(|it| !this.held.contains(it) && !this.finished.contains(it));
        while is_running(self) && !self.has_ended && start.elapsed() < STOP_PATIENCE {
            self.handle_waiting_events(None)?;
            std::thread::sleep(Duration::from_millis(1));
        }
        if self.has_ended {
            return Ok(());
        }
        self.held.sort_unstable();
        for thread in self.held.iter().filter(|it| !self.finished.contains(it)) {
            if let Some(process) = self.threads.get(thread).and_then(|pid| self.processes.get_mut(pid)) {
                process.note_stuck(*thread, &mut self.shared);
            }
        }
        self.evidence.timed_out = self.shared.options.timeout.map(|it| it.as_secs_f64());
        self.shared.deadline = None;
        self.processes.keys().for_each(|&pid| crate::os::signals::send(pid, libc::SIGKILL));
        self.held.drain(..).for_each(|thread| _ = ptrace::resume(thread, 0));
        Ok(())
    }

    fn handle_waiting_events(&mut self, signal: Option<SignalInfo>) -> io::Result<()> {
        // A busy tree always has another event, and must not keep a signal waiting for ever.
        for _ in 0..1024 {
            let Some((thread, event)) = ptrace::wait(-1, false)? else { return Ok(()) };
            self.handle(thread, event, signal.is_some_and(|info| info.signal == libc::SIGCONT));
            if self.has_ended {
                return Ok(());
            }
        }
        crate::os::signals::send(std::process::id() as Pid, libc::SIGCHLD);
        Ok(())
    }

    /// A thread can be killed at any moment, so a failure here only means that its next event is its death.
    fn handle(&mut self, thread: Pid, event: Event, is_continuing: bool) {
        let Some(&pid) = self.threads.get(&thread) else {
            match event {
                Event::Exited(_) | Event::Killed(_) => _ = self.unclaimed.remove(&thread),
                Event::Exiting => _ = ptrace::resume(thread, 0),
                _ => _ = self.unclaimed.insert(thread),
            }
            return;
        };
        let mut signal = 0;
        match event {
            Event::Exited(status) => return self.forget(thread, Some(Ending::Exited(status))),
            Event::Killed(signal) => return self.forget(thread, Some(Ending::Signalled(signal as u8))),
            Event::Suspended(_) if self.has_ended => return self.let_go(thread, 0),
            Event::Suspended(_) if self.is_overdue() => {}
            Event::Suspended(signal) => {
                _ = ptrace::listen(thread);
                if thread == self.root && !is_continuing {
                    self.relay.follow_stop(signal);
                }
                return;
            }
            Event::Paused => {}
            Event::Spawned => _ = self.adopt(thread, pid),
            Event::Exec => {
                if !self.on_exec(thread).unwrap_or(true) {
                    return self.let_go(thread, 0);
                }
            }
            Event::Exiting => {
                self.finished.insert(thread);
                if let Some(process) = self.processes.get_mut(&pid) {
                    process.on_thread_exit(thread, &mut self.shared);
                }
            }
            Event::Signal(number) => signal = if self.on_signal(thread, pid).unwrap_or(true) { number } else { 0 },
        }
        let is_starting = self.processes.get(&pid).is_some_and(|process| process.image.is_starting());
        // A breakpoint that was hit just before it was removed is still to be reported.
        if self.has_ended && !is_starting && !Status::of(thread).has("SigPnd", libc::SIGTRAP) {
            self.let_go(thread, signal);
        } else if signal == 0 && self.is_overdue() {
            self.held.push(thread);
        } else {
            _ = ptrace::resume(thread, signal);
        }
    }

    /// Returns whether the thread should get the signal.
    fn on_signal(&mut self, thread: Pid, pid: Pid) -> io::Result<bool> {
        let info = ptrace::signal_info(thread)?;
        if pid == self.root {
            self.relay.note_delivery(info);
        }
        let Some(process) = self.processes.get_mut(&pid) else { return Ok(true) };
        let before = process.incidents();
        let result = process.on_signal(thread, info, &mut self.shared);
        let is_fault = info.signal != libc::SIGTRAP;
        if process.incidents() > before && (is_fault || process.incidents() <= EARLY_REPORTS) {
            self.tell_listener();
        }
        result
    }

    fn tell_listener(&self) {
        let Some(listener) = &self.shared.options.on_incident else { return };
        let running = self.processes.values().filter(|it| it.incidents() > 0).map(Process::seen_so_far);
        listener(Evidence {
            ending: Ending::Signalled(libc::SIGKILL as u8),
            processes: self.evidence.processes.iter().cloned().chain(running).collect(),
            was_emulated: self.shared.options.emulates,
            gaps: self.shared.gaps.iter().cloned().collect(),
            sources: self.shared.sources.files.clone(),
            ..Evidence::default()
        });
    }

    fn adopt(&mut self, parent: Pid, parent_pid: Pid) -> io::Result<()> {
        let child = ptrace::related_thread(parent)?;
        let status = Status::of(child);
        let pid = status.field("Tgid").and_then(|it| it.parse().ok()).ok_or(io::ErrorKind::NotFound)?;
        if pid == child
            && let Some(forked) = self.processes.get(&parent_pid).map(|it| it.fork(parent, child, &mut self.shared))
        {
            self.processes.insert(child, forked);
        }
        self.threads.insert(child, pid);
        if self.unclaimed.remove(&child) {
            self.handle(child, Event::Paused, false);
        }
        Ok(())
    }

    /// Returns whether to go on tracing.
    fn on_exec(&mut self, pid: Pid) -> io::Result<bool> {
        // The thread that called exec takes over the process's id, and the others are gone.
        self.threads.retain(|&thread, &mut process| process != pid || thread == pid);
        self.finished.remove(&pid);
        let Some(process) = self.processes.get_mut(&pid) else { return Ok(true) };
        process.close_image(&mut self.evidence);
        if !self.has_ended {
            match Image::start(pid, &mut self.shared)? {
                Start::Traced(image) => {
                    process.image = *image;
                    process.check_emulable(&mut self.shared);
                }
                Start::Again => {}
                Start::Untraced => return Ok(false),
            }
        }
        Ok(true)
    }

    fn let_go(&mut self, thread: Pid, signal: i32) {
        if let Some(process) = self.threads.get(&thread).and_then(|pid| self.processes.get(pid)) {
            _ = process.image.release(thread);
        }
        _ = ptrace::detach(thread, signal);
        // The program is still cuwhy's child, and its end is still reported.
        if thread != self.root {
            self.threads.remove(&thread);
        }
    }

    fn forget(&mut self, thread: Pid, ending: Option<Ending>) {
        self.threads.remove(&thread);
        self.finished.remove(&thread);
        if let Some(mut process) = self.processes.remove(&thread) {
            process.close_image(&mut self.evidence);
            self.evidence.totals.processes += 1;
        }
        if let Some(ending) = ending.filter(|_| thread == self.root) {
            (self.evidence.ending, self.has_ended) = (ending, true);
        }
    }

    /// What would have outlived the program goes on without cuwhy.
    fn release_survivors(&mut self) {
        self.threads.retain(|&thread, _| ptrace::interrupt(thread).is_ok());
        while self.threads.keys().any(|thread| !self.finished.contains(thread)) {
            let Ok(Some((thread, event))) = ptrace::wait(-1, true) else { break };
            if !matches!(event, Event::Exiting | Event::Exited(_) | Event::Killed(_))
                && let Some(process) = self.threads.get(&thread).and_then(|pid| self.processes.get(pid))
                && process.uses_cuda(thread)
            {
                self.shared.gaps.insert(Gap::StillRunning(process.image.name.clone()));
            }
            self.handle(thread, event, false);
        }
        for pid in self.processes.keys().copied().collect::<Vec<_>>() {
            self.forget(pid, None);
        }
        self.unclaimed.drain().for_each(|thread| _ = ptrace::detach(thread, 0));
    }
}
