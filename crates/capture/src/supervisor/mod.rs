//! The event loop: follows every thread and process until the program ends.

mod leaving;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use cuwhy_evidence::{Ending, Evidence, Gap};

use crate::events::{Outbox, RunOutcome};
use crate::image::{Image, LeakCheck, Start};
use crate::incidents::Incidents;
use crate::interrupted::{self, InterruptedCalls};
use crate::options::RunOptions;
use crate::os::Pid;
use crate::os::ptrace::{self, Event};
use crate::os::signals::{SignalInfo, Signals};
use crate::process::{Reaction, TracedProcess};
use crate::procfs::Status;
use crate::relay::Relay;
use crate::shared::RunState;

/// A program in which everything fails must not pay for a report each time.
const EARLY_REPORTS: usize = 16;

/// A thread that is deep inside the driver may never stop.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

/// How long a signal is given to wake the thread that the kernel has chosen for it.
const DELIVERY_PATIENCE: Duration = Duration::from_millis(2);

/// The others tell of a thread's event, or of one of cuwhy's own writes.
fn is_for_the_program(info: &SignalInfo) -> bool {
    match info.sender {
        Some(sender) => sender != std::process::id() as Pid,
        None => info.signal != libc::SIGCHLD,
    }
}

pub(crate) struct Supervisor<'a> {
    root: Pid,
    signals: &'a Signals,
    relay: Relay,
    shared: RunState,
    /// Each traced thread's process.
    threads: HashMap<Pid, Pid>,
    processes: HashMap<Pid, TracedProcess>,
    /// New threads that stopped before their parent reported them.
    unclaimed: HashSet<Pid>,
    /// Threads past their last stop. A process's first thread lingers like this until the others end.
    finished: HashSet<Pid>,
    /// Threads that have stopped since the time ran out.
    held: Vec<Pid>,
    interrupted: InterruptedCalls,
    /// Threads that may be about to start a sanitizer's leak check.
    leak_checkers: HashSet<Pid>,
    /// Processes that are being let go, each with the threads that stay stopped until it has been.
    leaving: HashMap<Pid, Vec<Pid>>,
    is_root_untraced: bool,
    incidents: Incidents,
    evidence: Evidence,
    has_ended: bool,
}

impl<'a> Supervisor<'a> {
    pub(crate) fn new(
        root: Pid,
        agent: &File,
        signals: &'a Signals,
        options: RunOptions,
        outbox: Outbox,
    ) -> Self {
        let agent_path = format!("/proc/{}/fd/{}", std::process::id(), agent.as_raw_fd());
        Self {
            root,
            signals,
            relay: Relay::new(root),
            shared: RunState::new(agent_path, options, outbox),
            threads: [(root, root)].into(),
            processes: [(root, TracedProcess::root(root))].into(),
            unclaimed: HashSet::new(),
            finished: HashSet::new(),
            held: Vec::new(),
            interrupted: InterruptedCalls::default(),
            leak_checkers: HashSet::new(),
            leaving: HashMap::new(),
            is_root_untraced: false,
            incidents: Incidents::default(),
            evidence: Evidence::default(),
            has_ended: false,
        }
    }

    pub(crate) fn follow(mut self) -> io::Result<RunOutcome> {
        while !self.has_ended {
            if self.is_overdue() {
                self.time_out()?;
                continue;
            }
            let patience = self
                .shared
                .deadline
                .map(|it| it.saturating_duration_since(Instant::now()));
            let signal = self.signals.next(patience).filter(is_for_the_program);
            let is_queued = signal.is_some_and(|info| self.relay.is_queued(info.signal));
            self.handle_waiting_events(signal)?;
            if let Some(info) = signal {
                let from_program = info
                    .sender
                    .is_some_and(|sender| self.processes.contains_key(&sender));
                self.relay
                    .pass_on(info, is_queued || from_program || self.has_ended);
            }
        }
        self.shared.deadline = None;
        self.resume_held();
        while let Some(info) = self.signals.next(Some(Duration::ZERO)) {
            self.relay.pass_on(info, true);
        }
        self.release_survivors();
        (self.evidence.was_emulated, self.evidence.abandoned) =
            (self.shared.options.emulates, self.shared.abandoned);
        self.shared.gaps.extend(self.incidents.gaps);
        self.evidence.processes = self.incidents.processes;
        self.evidence.gaps = self.shared.gaps.into_iter().collect();
        self.evidence.sources = self.shared.sources.files;
        Ok(RunOutcome {
            evidence: self.evidence,
            was_interrupted: self.relay.was_interrupted,
        })
    }

    fn is_overdue(&self) -> bool {
        self.shared.deadline.is_some_and(|it| it <= Instant::now())
    }

    /// Notes where each thread is, and kills them all.
    fn time_out(&mut self) -> io::Result<()> {
        let start = Instant::now();
        self.threads
            .keys()
            .for_each(|&thread| _ = ptrace::interrupt(thread));
        let is_running = |this: &Self| {
            this.threads
                .keys()
                .any(|it| !this.held.contains(it) && !this.finished.contains(it))
        };
        while is_running(self) && !self.has_ended && start.elapsed() < STOP_PATIENCE {
            self.handle_waiting_events(None)?;
            std::thread::sleep(Duration::from_millis(1));
        }
        if self.has_ended {
            return Ok(());
        }
        self.held.sort_unstable();
        for thread in self.held.iter().filter(|it| !self.finished.contains(it)) {
            if let Some(process) = self
                .threads
                .get(thread)
                .and_then(|pid| self.processes.get_mut(pid))
            {
                process.note_stuck(*thread, &mut self.shared);
            }
        }
        self.evidence.timed_out = self.shared.options.timeout.map(|it| it.as_secs_f64());
        self.shared.deadline = None;
        self.processes
            .keys()
            .for_each(|&pid| crate::os::signals::send(pid, libc::SIGKILL));
        self.resume_held();
        Ok(())
    }

    fn resume_held(&mut self) {
        for thread in std::mem::take(&mut self.held) {
            self.resume(thread, 0);
        }
    }

    fn resume(&self, thread: Pid, signal: i32) {
        if self.interrupted.is_finishing(thread) || self.leak_checkers.contains(&thread) {
            _ = ptrace::resume_until_system_call(thread, signal);
        } else {
            _ = ptrace::resume(thread, signal);
        }
    }

    fn handle_waiting_events(&mut self, signal: Option<SignalInfo>) -> io::Result<()> {
        // A busy tree always has another event, and must not keep a signal waiting for ever.
        for _ in 0..1024 {
            let Some((thread, event)) = ptrace::wait(-1, false)? else {
                return Ok(());
            };
            self.handle(
                thread,
                event,
                signal.is_some_and(|info| info.signal == libc::SIGCONT),
            );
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
            Event::Exited(status) => return self.on_end(thread, pid, Ending::Exited(status)),
            Event::Killed(signal) => {
                return self.on_end(thread, pid, Ending::Signalled(signal as u8));
            }
            Event::Signal(signal) if thread == self.root && self.is_root_untraced => {
                return self.relay.follow_stop(signal);
            }
            Event::Suspended(_) if self.is_overdue() => {}
            Event::Suspended(signal) => {
                return self.on_suspended(thread, pid, signal, is_continuing);
            }
            Event::Paused if self.is_overdue() => {}
            Event::Paused => _ = self.interrupted.take_up(pid, thread),
            Event::SystemCall if self.interrupted.is_finishing(thread) => {
                _ = self.interrupted.on_system_call(thread)
            }
            Event::SystemCall if LeakCheck::is_starting_its_tracer(thread) => {
                return self.make_way(thread, thread);
            }
            Event::SystemCall => {}
            Event::Spawned | Event::SpawnedByVfork => {
                _ = self.adopt(thread, pid, event == Event::SpawnedByVfork)
            }
            Event::Exec => {
                if !self.on_exec(thread).unwrap_or(true) {
                    return self.make_way(thread, thread);
                }
            }
            Event::Exiting => {
                self.finished.insert(thread);
                self.interrupted.forget(thread);
                if let Some(process) = self.processes.get_mut(&pid) {
                    process.on_thread_exit(thread, &mut self.shared);
                }
            }
            Event::Signal(number) => match self.on_signal(thread, pid).unwrap_or(Reaction::Deliver)
            {
                Reaction::Deliver => signal = self.signal_to_deliver(thread, pid, number),
                Reaction::Swallow => {}
                Reaction::AwaitLeakCheck => _ = self.leak_checkers.insert(thread),
                Reaction::MakeWayForTracer(_) if self.has_ended => {}
                Reaction::MakeWayForTracer(target) => {
                    let traced = self
                        .threads
                        .get(&target)
                        .and_then(|pid| self.processes.get(pid));
                    self.shared.gaps.extend(
                        traced.map(|process| Gap::TracedByAnother(process.image.name.clone())),
                    );
                    return self.make_way(thread, target);
                }
            },
        }
        self.go_on(thread, pid, signal);
    }

    fn go_on(&mut self, thread: Pid, pid: Pid, signal: i32) {
        if self.is_leaving(pid) {
            let is_starting = self
                .processes
                .get(&pid)
                .is_some_and(|process| process.image.is_starting());
            // A breakpoint that was hit just before it was removed is still to be reported.
            let status = Status::of(thread);
            let has_hit_breakpoint =
                status.has("SigPnd", libc::SIGTRAP) && !status.has("SigBlk", libc::SIGTRAP);
            if self.interrupted.is_in_kernel(thread) {
                // So that it comes straight out again.
                _ = ptrace::interrupt(thread);
            } else if !is_starting && !has_hit_breakpoint {
                return self.let_go(thread, signal);
            }
        }
        if signal == 0 && self.is_overdue() {
            self.held.push(thread);
        } else {
            self.resume(thread, signal);
        }
    }

    fn on_suspended(&mut self, thread: Pid, pid: Pid, signal: i32, is_continuing: bool) {
        _ = self.interrupted.give_up(pid, thread);
        if self.is_leaving(pid) {
            return self.let_go(thread, 0);
        }
        _ = ptrace::listen(thread);
        if thread == self.root && !is_continuing {
            self.relay.follow_stop(signal);
        }
    }

    /// 0 for a signal that the thread would never have seen alone.
    fn signal_to_deliver(&mut self, thread: Pid, pid: Pid, signal: i32) -> i32 {
        if !interrupted::would_be_dropped(thread, signal) {
            _ = self.interrupted.give_up(pid, thread);
            return signal;
        }
        // These two come from a call that has failed, and did not interrupt it.
        if signal != libc::SIGPIPE && signal != libc::SIGXFSZ {
            _ = self.interrupted.take_up(pid, thread);
        }
        0
    }

    fn on_signal(&mut self, thread: Pid, pid: Pid) -> io::Result<Reaction> {
        let info = ptrace::signal_info(thread)?;
        if pid == self.root {
            self.relay.note_delivery(info);
        }
        let Some(process) = self.processes.get_mut(&pid) else {
            return Ok(Reaction::Deliver);
        };
        let before = process.incidents();
        let result = process.on_signal(thread, info, &mut self.shared);
        let is_fault = info.signal != libc::SIGTRAP;
        if process.incidents() > before && (is_fault || process.incidents() <= EARLY_REPORTS) {
            self.pause_at_incident();
        }
        result
    }

    fn pause_at_incident(&self) {
        if !self.shared.options.pauses_at_incidents {
            return;
        }
        let running = self
            .processes
            .values()
            .filter(|it| it.incidents() > 0)
            .map(TracedProcess::seen_so_far);
        self.shared.outbox.pause_at_incident(Evidence {
            ending: Ending::Signalled(libc::SIGKILL as u8),
            processes: self
                .incidents
                .processes
                .iter()
                .cloned()
                .chain(running)
                .collect(),
            was_emulated: self.shared.options.emulates,
            gaps: self.shared.gaps.iter().cloned().collect(),
            sources: self.shared.sources.files.clone(),
            ..Evidence::default()
        });
    }

    fn adopt(&mut self, parent: Pid, parent_pid: Pid, borrows_memory: bool) -> io::Result<()> {
        let child = ptrace::related_thread(parent)?;
        let status = Status::of(child);
        let pid = status
            .field("Tgid")
            .and_then(|it| it.parse().ok())
            .ok_or(io::ErrorKind::NotFound)?;
        if pid == child
            && let Some(mut forked) = self
                .processes
                .get_mut(&parent_pid)
                .map(|it| it.fork(parent, child, &mut self.shared))
        {
            forked.borrows_memory = borrows_memory;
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
        self.threads
            .retain(|&thread, &mut process| process != pid || thread == pid);
        self.finished.remove(&pid);
        self.interrupted.forget(pid);
        self.leak_checkers.remove(&pid);
        let is_leaving = self.is_leaving(pid);
        let Some(process) = self.processes.get_mut(&pid) else {
            return Ok(true);
        };
        process.close_image(&mut self.evidence.totals, &mut self.incidents);
        if !is_leaving {
            match Image::start(pid, &mut self.shared)? {
                Start::Traced(image) => {
                    process.image = *image;
                    process.check_emulable(&mut self.shared);
                }
                Start::Untraced => return Ok(false),
            }
        }
        Ok(true)
    }

    fn on_end(&mut self, thread: Pid, pid: Pid, ending: Ending) {
        let parent = self
            .processes
            .get(&thread)
            .and_then(|process| process.parent);
        self.forget(thread, Some(ending));
        self.finish_leaving(pid);
        if let Some(parent) = parent {
            await_delivery(parent, libc::SIGCHLD);
        }
    }

    fn forget(&mut self, thread: Pid, ending: Option<Ending>) {
        self.threads.remove(&thread);
        self.finished.remove(&thread);
        self.leak_checkers.remove(&thread);
        self.interrupted.forget(thread);
        if let Some(mut process) = self.processes.remove(&thread) {
            process.close_image(&mut self.evidence.totals, &mut self.incidents);
            self.evidence.totals.processes += 1;
        }
        if let Some(ending) = ending.filter(|_| thread == self.root) {
            (self.evidence.ending, self.has_ended) = (ending, true);
        }
    }
}

/// A thread that is resumed now could take an ignored signal from the one that was woken for it. That one's call would
/// then fail with no stop at which to mend it.
fn await_delivery(process: Pid, signal: i32) {
    let is_at_stake = || {
        let status = Status::of(process);
        status.has("ShdPnd", signal)
            && status.ignores(signal)
            && status.field("Threads") != Some("1")
    };
    let start = Instant::now();
    while is_at_stake() && start.elapsed() < DELIVERY_PATIENCE {
        std::thread::yield_now();
    }
}
