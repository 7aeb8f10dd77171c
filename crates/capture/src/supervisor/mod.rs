//! The event loop: follows every thread and process until the program ends.
//!
//! A thread can be killed at any moment. So where a request about one fails, that is passed over:
//! it only means that the thread's next event is its death.

mod hand_over;
mod leaving;
mod timeout;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use cuwhy_evidence::{Ending, Evidence, Gap, Process};

use crate::events::{AfterIncident, Outbox, RunOutcome, StoppedThread};
use crate::image::{Image, LeakCheck, Start};
use crate::incidents::Incidents;
use crate::interrupted::{self, InterruptedCalls};
use crate::options::RunOptions;
use crate::os::Pid;
use crate::os::ptrace::{self, Event};
use crate::os::signals::{self, SignalInfo, Signals};
use crate::process::{Reaction, TracedProcess};
use crate::procfs::Status;
use crate::relay::Relay;
use crate::shared::RunState;

/// A program in which everything fails must not pay for a report each time.
const EARLY_REPORTS: usize = 16;

/// A busy tree always has another event, and must not keep a signal waiting for ever.
const EVENTS_AT_A_TIME: usize = 1024;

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
    /// Threads past their last stop. A process's first thread lingers like this until the others
    /// end.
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
    stopped: Option<StoppedThread>,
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
            stopped: None,
        }
    }

    pub(crate) fn follow(mut self) -> io::Result<RunOutcome> {
        while !self.has_ended {
            if self.is_overdue() {
                self.time_out()?;
            } else {
                self.wait_and_handle()?;
            }
        }
        self.lift_deadline();
        while let Some(info) = self.signals.next(Some(Duration::ZERO)) {
            self.relay.pass_on(info, true);
        }
        self.release_survivors();
        crate::gpu::close_workshop();

        self.shared.gaps.extend(self.incidents.gaps);
        let evidence = Evidence {
            was_emulated: self.shared.options.emulates,
            abandoned: self.shared.abandoned,
            processes: self.incidents.processes,
            gaps: self.shared.gaps.into_iter().collect(),
            sources: self.shared.sources.files,
            ..self.evidence
        };
        Ok(RunOutcome {
            evidence,
            was_interrupted: self.relay.was_interrupted,
            stopped: self.stopped,
        })
    }

    /// A thread's event comes as a SIGCHLD. Any other signal may be meant for the program.
    fn wait_and_handle(&mut self) -> io::Result<()> {
        let signal = self.signals.next(self.time_left());
        let Some(info) = signal.filter(is_for_the_program) else {
            return self.handle_waiting_events(false);
        };
        let is_queued = self.relay.is_queued(info.signal);
        self.handle_waiting_events(info.signal == libc::SIGCONT)?;
        let is_from_program = info
            .sender
            .is_some_and(|sender| self.processes.contains_key(&sender));
        self.relay
            .pass_on(info, is_queued || is_from_program || self.has_ended);
        Ok(())
    }

    fn process_of(&self, thread: Pid) -> Option<&TracedProcess> {
        self.processes.get(self.threads.get(&thread)?)
    }

    fn resume(&mut self, thread: Pid, signal: i32) {
        let mut stops_at_calls =
            self.interrupted.is_finishing(thread) || self.leak_checkers.contains(&thread);
        if let Some(process) = self
            .threads
            .get(&thread)
            .and_then(|pid| self.processes.get_mut(pid))
        {
            if signal != 0 {
                process.following().pause(thread);
            }
            process.following().prepare(thread);
            stops_at_calls |= process.stops_at_system_calls(thread);
        }
        if stops_at_calls {
            ptrace::resume_until_system_call(thread, signal).ok();
        } else {
            ptrace::resume(thread, signal).ok();
        }
    }

    /// `is_continuing` means that cuwhy itself has just got a SIGCONT.
    fn handle_waiting_events(&mut self, is_continuing: bool) -> io::Result<()> {
        for _ in 0..EVENTS_AT_A_TIME {
            let Some((thread, event)) = ptrace::poll()? else {
                return Ok(());
            };
            self.handle(thread, event, is_continuing);
            if self.has_ended {
                return Ok(());
            }
        }
        // This wakes the loop again for the rest.
        signals::send(std::process::id() as Pid, libc::SIGCHLD);
        Ok(())
    }

    fn handle(&mut self, thread: Pid, event: Event, is_continuing: bool) {
        let Some(&pid) = self.threads.get(&thread) else {
            return self.on_unknown_thread(thread, event);
        };
        match event {
            Event::Exited(status) => self.on_end(thread, pid, Ending::Exited(status)),
            Event::Killed(signal) => self.on_end(thread, pid, Ending::Signalled(signal as u8)),
            Event::Signal(signal) if thread == self.root && self.is_root_untraced => {
                self.relay.follow_stop(signal)
            }
            Event::Signal(signal) => self.on_signal(thread, pid, signal),
            Event::Suspended(_) | Event::Paused if self.is_overdue() => self.go_on(thread, pid, 0),
            Event::Suspended(signal) => self.on_suspended(thread, pid, signal, is_continuing),
            Event::Paused => {
                self.interrupted.take_up(pid, thread).ok();
                self.go_on(thread, pid, 0);
            }
            Event::SystemCall => self.on_system_call(thread, pid),
            Event::Spawned | Event::SpawnedByVfork => {
                self.adopt(thread, pid, event == Event::SpawnedByVfork).ok();
                self.go_on(thread, pid, 0);
            }
            Event::Exec => self.on_exec(pid),
            Event::Exiting => self.on_exiting(thread, pid),
        }
    }

    fn on_unknown_thread(&mut self, thread: Pid, event: Event) {
        match event {
            Event::Exited(_) | Event::Killed(_) => {
                self.unclaimed.remove(&thread);
            }
            Event::Exiting => {
                ptrace::resume(thread, 0).ok();
            }
            _ => {
                self.unclaimed.insert(thread);
            }
        }
    }

    fn on_system_call(&mut self, thread: Pid, pid: Pid) {
        if self.interrupted.is_finishing(thread) {
            self.interrupted.on_system_call(thread).ok();
        } else if self.leak_checkers.contains(&thread) && LeakCheck::is_starting_its_tracer(thread)
        {
            return self.make_way(thread, thread);
        } else if let Some(process) = self.processes.get_mut(&pid) {
            process.follow(thread, &mut self.shared, |following, image| {
                following.on_system_call(thread, image)
            });
        }
        self.go_on(thread, pid, 0);
    }

    fn on_exiting(&mut self, thread: Pid, pid: Pid) {
        self.finished.insert(thread);
        self.interrupted.forget(thread);
        if let Some(process) = self.processes.get_mut(&pid) {
            process.on_thread_exit(thread, &mut self.shared);
        }
        self.go_on(thread, pid, 0);
    }

    fn on_signal(&mut self, thread: Pid, pid: Pid, signal: i32) {
        let mut delivered = 0;
        match self.react(thread, pid).unwrap_or(Reaction::Deliver) {
            Reaction::Deliver => delivered = self.signal_to_deliver(thread, pid, signal),
            Reaction::Swallow => {}
            Reaction::StopForDebugger => return self.hand_over(thread, pid, signal),
            Reaction::AwaitLeakCheck => {
                self.leak_checkers.insert(thread);
            }
            Reaction::MakeWayForTracer(_) if self.has_ended => {}
            Reaction::MakeWayForTracer(target) => {
                if let Some(process) = self.process_of(target) {
                    let name = process.image.name.clone();
                    self.shared.gaps.insert(Gap::TracedByAnother(name));
                }
                return self.make_way(thread, target);
            }
        }
        self.go_on(thread, pid, delivered);
    }

    /// Ends a stop: the thread is resumed with this signal or with 0, or is let go, or is held.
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
                ptrace::interrupt(thread).ok();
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
        self.interrupted.give_up(pid, thread).ok();
        if self.is_leaving(pid) {
            return self.let_go(thread, 0);
        }
        ptrace::listen(thread).ok();
        if thread == self.root && !is_continuing {
            self.relay.follow_stop(signal);
        }
    }

    /// 0 for a signal that the thread would never have seen alone.
    fn signal_to_deliver(&mut self, thread: Pid, pid: Pid, signal: i32) -> i32 {
        if !interrupted::would_be_dropped(thread, signal) {
            self.interrupted.give_up(pid, thread).ok();
            return signal;
        }
        // These two come from a call that has failed, and did not interrupt it.
        if signal != libc::SIGPIPE && signal != libc::SIGXFSZ {
            self.interrupted.take_up(pid, thread).ok();
        }
        0
    }

    fn react(&mut self, thread: Pid, pid: Pid) -> io::Result<Reaction> {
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
        let incidents = process.incidents();
        if incidents <= before {
            return result;
        }
        let options = &self.shared.options;
        if options.is_for_a_debugger && !self.has_ended {
            // The program may yet end well, and a fault that is in its handler may be resolved.
            let so_far = self.evidence_so_far(Ending::Exited(0), TracedProcess::seen_for_sure);
            if self.shared.outbox.pause_at_incident(so_far) == AfterIncident::Stop {
                return Ok(Reaction::StopForDebugger);
            }
        } else if options.pauses_at_incidents && (is_fault || incidents <= EARLY_REPORTS) {
            let killed = Ending::Signalled(libc::SIGKILL as u8);
            let so_far = self.evidence_so_far(killed, TracedProcess::seen_so_far);
            self.shared.outbox.pause_at_incident(so_far);
        }
        result
    }

    fn evidence_so_far(&self, ending: Ending, seen_in: fn(&TracedProcess) -> Process) -> Evidence {
        let mut processes = self.incidents.processes.clone();
        for process in self.processes.values() {
            if process.incidents() > 0 {
                processes.push(seen_in(process));
            }
        }
        Evidence {
            ending,
            processes,
            was_emulated: self.shared.options.emulates,
            gaps: self.shared.gaps.iter().cloned().collect(),
            sources: self.shared.sources.files.clone(),
            ..Evidence::default()
        }
    }

    /// Takes on the thread or the process that `parent` has just made.
    fn adopt(&mut self, parent: Pid, parent_pid: Pid, borrows_memory: bool) -> io::Result<()> {
        let child = ptrace::related_thread(parent)?;
        let pid = Status::of(child)
            .process_id()
            .ok_or(io::ErrorKind::NotFound)?;
        if pid == child
            && let Some(parent_process) = self.processes.get_mut(&parent_pid)
        {
            let mut forked = parent_process.fork(parent, child, &mut self.shared);
            forked.borrows_memory = borrows_memory;
            if !borrows_memory {
                forked.mark_as_forked().ok();
            }
            self.processes.insert(child, forked);
        }
        if pid != child
            && let Some(process) = self.processes.get_mut(&pid)
        {
            process.following().on_new_thread(parent, child);
        }
        self.threads.insert(child, pid);
        if self.unclaimed.remove(&child) {
            self.handle(child, Event::Paused, false);
        }
        Ok(())
    }

    /// The thread that called `exec` has taken over the process's id, and the others are gone.
    fn on_exec(&mut self, pid: Pid) {
        self.threads
            .retain(|&thread, &mut process| process != pid || thread == pid);
        self.finished.remove(&pid);
        self.interrupted.forget(pid);
        self.leak_checkers.remove(&pid);
        let is_leaving = self.is_leaving(pid);
        if let Some(process) = self.processes.get_mut(&pid) {
            process.close_image(&mut self.evidence.totals, &mut self.incidents);
            if !is_leaving {
                match Image::start(pid, &mut self.shared) {
                    Ok(Start::Traced(image)) => {
                        process.image = *image;
                        process.check_emulable(&mut self.shared);
                    }
                    Ok(Start::Untraced) => return self.make_way(pid, pid),
                    Err(_) => {}
                }
            }
        }
        self.go_on(pid, pid, 0);
    }

    fn on_end(&mut self, thread: Pid, pid: Pid, ending: Ending) {
        let parent = self
            .processes
            .get(&thread)
            .and_then(|process| process.parent);
        self.forget(thread);
        if thread == self.root {
            self.evidence.ending = ending;
            self.has_ended = true;
        }
        self.finish_leaving(pid);
        if let Some(parent) = parent {
            await_delivery(parent, libc::SIGCHLD);
        }
    }

    fn forget(&mut self, thread: Pid) {
        self.threads.remove(&thread);
        self.finished.remove(&thread);
        self.leak_checkers.remove(&thread);
        self.interrupted.forget(thread);
        if let Some(mut process) = self.processes.remove(&thread) {
            process.close_image(&mut self.evidence.totals, &mut self.incidents);
            self.evidence.totals.processes += 1;
        }
    }
}

/// A thread that is resumed now could take an ignored signal from the one that was woken for it.
/// That one's call would then fail with no stop at which to mend it.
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
