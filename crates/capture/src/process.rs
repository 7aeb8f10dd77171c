//! One traced process: what its stops mean, and what has been seen in it.

use std::collections::HashMap;
use std::io;
use std::mem::{offset_of, take};

use cuwhy_abi::ledger::{Ledger, Request};
use cuwhy_evidence::{Crash, StuckThreads, Totals};

use crate::emulation;
use crate::image::Image;
use crate::incidents::Incidents;
use crate::ledger::RemoteLedger;
use crate::memory::Reader;
use crate::observe::{self, Observer};
use crate::os::Pid;
use crate::os::signals::{self, SignalInfo};
use crate::procfs::Status;
use crate::requests::Answers;
use crate::shared::RunState;
use crate::x86_64::Registers;

/// A program that handles faults as a matter of course pays for this many snapshots.
const EARLY_SNAPSHOTS: u32 = 8;

/// A fault that went to the program's own handler. It counts only if the thread never comes out of there.
struct Handled {
    registers: Registers,
    info: SignalInfo,
    snapshot: Option<Crash>,
}

/// What is to become of a thread that has stopped for a signal.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reaction {
    Deliver,
    /// The signal was cuwhy's own doing.
    Swallow,
    /// The same, and the thread may be about to start a sanitizer's leak check.
    AwaitLeakCheck,
    /// The same, and it is about to have this thread traced by another.
    MakeWayForTracer(Pid),
}

#[derive(Default)]
pub(crate) struct TracedProcess {
    pid: Pid,
    /// `None` for the command itself.
    pub parent: Option<Pid>,
    /// It is a child of `vfork` that has yet to call `exec`.
    pub borrows_memory: bool,
    pub image: Image,
    answers: Answers,
    handled: HashMap<Pid, Handled>,
    handled_count: u32,
    /// A forked child starts with its parent's counts.
    inherited: Totals,
    totals: Totals,
}

impl TracedProcess {
    pub(crate) fn root(pid: Pid) -> Self {
        Self {
            pid,
            ..Self::default()
        }
    }

    pub(crate) fn fork(&self, parent: Pid, pid: Pid, shared: &mut RunState) -> Self {
        let inherited = self.read_totals(parent);
        let trace = |registers| {
            Observer::new(
                self.pid,
                parent,
                registers,
                &self.image,
                &Reader::new(parent),
                shared,
            )
            .trace()
        };
        let forked_at = Registers::of(parent)
            .ok()
            .filter(|_| inherited.calls > 0)
            .map(trace);
        Self {
            pid,
            parent: Some(self.pid),
            answers: self.answers.fork(forked_at),
            image: self.image.clone(),
            inherited,
            ..Self::default()
        }
    }

    fn read_totals(&self, thread: Pid) -> Totals {
        let read = |address| {
            RemoteLedger {
                memory: &Reader::new(thread),
                address,
            }
            .totals()
        };
        self.image
            .agent
            .map(|agent| read(agent.ledger))
            .unwrap_or_default()
    }

    pub(crate) fn check_emulable(&self, shared: &mut RunState) {
        if let Some(obstacle) = shared
            .options
            .emulates
            .then(|| self.image.obstacle_to_emulation())
            .flatten()
        {
            shared.abandoned.get_or_insert(obstacle);
            signals::send(self.pid, libc::SIGKILL);
        }
    }

    pub(crate) fn uses_cuda(&self, thread: Pid) -> bool {
        self.image.has_cuda_functions || self.read_totals(thread).calls > 0
    }

    pub(crate) fn on_signal(
        &mut self,
        thread: Pid,
        info: SignalInfo,
        shared: &mut RunState,
    ) -> io::Result<Reaction> {
        if info.signal == libc::SIGTRAP && info.sender.is_none() {
            return self.on_breakpoint(thread, Registers::of(thread)?, shared);
        }
        if observe::fatal_signal(info.signal).is_some() {
            let registers = Registers::of(thread)?;
            if info.sender.is_none()
                && self
                    .image
                    .agent
                    .is_some_and(|agent| agent.peek == registers.pc())
            {
                return registers.return_zero(thread).map(|()| Reaction::Swallow);
            }
            self.on_fault(thread, registers, info, shared);
        }
        Ok(Reaction::Deliver)
    }

    fn on_loader_event(&mut self, thread: Pid, shared: &mut RunState) {
        _ = self.image.on_loader_event(thread, shared);
        self.check_emulable(shared);
    }

    fn on_breakpoint(
        &mut self,
        thread: Pid,
        registers: Registers,
        shared: &mut RunState,
    ) -> io::Result<Reaction> {
        let (address, agent) = (registers.breakpoint(), self.image.agent);
        if agent.is_some_and(|agent| agent.request == address) {
            let request @ [kind, target, _] = registers.arguments();
            match Request::from_word(kind) {
                Some(Request::LoaderEvent) => self.on_loader_event(thread, shared),
                Some(Request::Trace) if target == 0 => {
                    return Ok(Reaction::MakeWayForTracer(thread));
                }
                Some(Request::Trace) => return Ok(Reaction::MakeWayForTracer(target as Pid)),
                _ => {
                    _ = self.answers.answer(
                        [self.pid, thread],
                        registers,
                        request,
                        &self.image,
                        shared,
                    )
                }
            }
        } else if self.image.is_loader_breakpoint(address) {
            registers.return_zero(thread)?;
            self.on_loader_event(thread, shared);
        } else if let Some((sentence, agent)) = self.image.unemulated.get(&address).zip(agent) {
            let memory = Reader::new(thread);
            let line = Observer::new(
                self.pid,
                thread,
                registers.before_breakpoint(),
                &self.image,
                &memory,
                shared,
            )
            .users_line();
            shared.abandoned.get_or_insert(format!(
                "{sentence}{}",
                line.map(|at| format!(" ({at})")).unwrap_or_default()
            ));
            registers.divert(thread, agent.end_run, emulation::OWN_FAILURE)?;
        } else if self.image.leak_check.pass_breakpoint(thread, registers)? {
            return Ok(Reaction::AwaitLeakCheck);
        } else {
            return Ok(Reaction::Deliver);
        }
        Ok(Reaction::Swallow)
    }

    fn on_fault(
        &mut self,
        thread: Pid,
        registers: Registers,
        info: SignalInfo,
        shared: &mut RunState,
    ) {
        if self.answers.seen.crash.is_some() {
            return;
        }
        let status = Status::of(thread);
        let is_caught = status.has("SigCgt", info.signal);
        if !is_caught && status.has("SigIgn", info.signal) {
            return;
        }
        // A child that is killed on purpose has not crashed.
        if self.parent.is_some()
            && info
                .sender
                .is_some_and(|sender| Some(sender) != status.own_process_id())
        {
            return;
        }
        let earlier = self.unresolved_fault(thread, registers, shared);
        if !is_caught {
            self.answers.seen.crash = match earlier {
                Some(handled) => self.snapshot_of(thread, handled, shared),
                None => self.snapshot(thread, registers, info, shared),
            };
        } else if let Some(earlier) = earlier.filter(|_| info.sender.is_some()) {
            // The handler aborts, and SIGABRT has a handler too.
            self.handled.insert(thread, earlier);
        } else {
            self.handled_count = self.handled_count.saturating_add(1);
            let snapshot = (self.handled_count <= EARLY_SNAPSHOTS)
                .then(|| self.snapshot(thread, registers, info, shared));
            self.handled.insert(
                thread,
                Handled {
                    registers,
                    info,
                    snapshot: snapshot.flatten(),
                },
            );
        }
    }

    /// The fault whose handler this thread is still in, or has left only to meet the same fault again.
    fn unresolved_fault(
        &mut self,
        thread: Pid,
        registers: Registers,
        shared: &mut RunState,
    ) -> Option<Handled> {
        let handled = self.handled.remove(&thread)?;
        let memory = Reader::new(thread);
        let observer = Observer::new(self.pid, thread, registers, &self.image, &memory, shared);
        observer
            .was_interrupted_at(handled.registers)
            .then_some(handled)
    }

    fn snapshot_of(
        &mut self,
        thread: Pid,
        handled: Handled,
        shared: &mut RunState,
    ) -> Option<Crash> {
        let crash = handled
            .snapshot
            .or_else(|| self.snapshot(thread, handled.registers, handled.info, shared))?;
        // The handler may have flushed the buffer since.
        let memory = Reader::new(thread);
        let buffered_stdout = Observer::new(
            self.pid,
            thread,
            handled.registers,
            &self.image,
            &memory,
            shared,
        )
        .buffered_stdout();
        Some(Crash {
            was_handled: true,
            buffered_stdout,
            ..crash
        })
    }

    fn snapshot(
        &mut self,
        thread: Pid,
        registers: Registers,
        info: SignalInfo,
        shared: &mut RunState,
    ) -> Option<Crash> {
        if self.image.agent.is_none() {
            self.image.refresh_modules(thread, &mut shared.modules);
        }
        let memory = Reader::new(thread);
        let observer = Observer::new(self.pid, thread, registers, &self.image, &memory, shared);
        self.answers.seen.crash = observer.crash(info);
        self.answers.note_circumstances(&observer);
        self.answers.seen.crash.take()
    }

    pub(crate) fn note_stuck(&mut self, thread: Pid, shared: &mut RunState) {
        let (Ok(registers), memory) = (Registers::of(thread), Reader::new(thread)) else {
            return;
        };
        if self.image.agent.is_none() {
            self.image.refresh_modules(thread, &mut shared.modules);
        }
        let observer = Observer::new(self.pid, thread, registers, &self.image, &memory, shared);
        let (stuck, all) = (observer.stuck(), &mut self.answers.seen.stuck);
        let place = |it: &StuckThreads| {
            (
                it.stack
                    .user_frame()
                    .or(it.stack.0.first())
                    .map(|it| (it.function.clone(), it.location.clone())),
                it.call.clone(),
            )
        };
        match all.iter_mut().find(|it| place(it) == place(&stuck)) {
            Some(same) => same.count += 1,
            None => {
                all.push(stuck);
                self.answers.note_circumstances(&observer);
            }
        }
    }

    /// At the last stop of a thread that ends, or that is let go.
    pub(crate) fn on_thread_exit(&mut self, thread: Pid, shared: &mut RunState) {
        self.answers
            .emulator
            .iter_mut()
            .for_each(|emulator| emulator.forget_thread(thread));
        if let Some(agent) = self.image.agent {
            let ledger = RemoteLedger {
                memory: &Reader::new(thread),
                address: agent.ledger,
            };
            self.totals = Some(ledger.totals())
                .filter(|now| now.calls >= self.totals.calls)
                .unwrap_or(self.totals);
            shared
                .gaps
                .extend(ledger.gaps(!self.answers.seen.misuses.is_empty()));
            shared.gaps.extend(
                (self.totals.launches > 0 && thread == self.pid)
                    .then(|| self.image.caching_allocators(thread))
                    .into_iter()
                    .flatten(),
            );
            // A program may end without another CUDA call.
            if ledger.field(offset_of!(Ledger, mailbox)) != 0
                && let Ok(registers) = Registers::of(thread)
            {
                _ = self.answers.answer(
                    [self.pid, thread],
                    registers,
                    [Request::KernelFault as u64, 0, 0],
                    &self.image,
                    shared,
                );
            }
        }
        if self.answers.seen.crash.is_none()
            && self.handled.contains_key(&thread)
            && let Ok(registers) = Registers::of(thread)
            && let Some(handled) = self.unresolved_fault(thread, registers, shared)
        {
            self.answers.seen.crash = self.snapshot_of(thread, handled, shared);
        }
    }

    /// A fault that is in the program's handler counts, since a launcher may end the job from there.
    pub(crate) fn incidents(&self) -> usize {
        self.answers.seen.incidents()
            + self
                .handled
                .values()
                .filter(|it| it.snapshot.is_some())
                .count()
    }

    pub(crate) fn seen_so_far(&self) -> cuwhy_evidence::Process {
        let seen = self.answers.seen.clone();
        let crash = seen
            .crash
            .or_else(|| self.handled.values().find_map(|it| it.snapshot.clone()));
        cuwhy_evidence::Process {
            name: self.image.name.clone(),
            is_child: self.parent.is_some(),
            crash,
            ..seen
        }
    }

    /// Hands over what was seen, when the program ends or is replaced by another.
    pub(crate) fn close_image(&mut self, all: &mut Totals, incidents: &mut Incidents) {
        let Self {
            image,
            answers: Answers { mut seen, .. },
            totals,
            inherited,
            pid,
            parent,
            ..
        } = take(self);
        (self.pid, self.parent) = (pid, parent);
        all.calls += totals.calls.saturating_sub(inherited.calls);
        all.failed_calls += totals.failed_calls.saturating_sub(inherited.failed_calls);
        all.launches += totals.launches.saturating_sub(inherited.launches);
        (seen.name, seen.is_child) = (image.name, parent.is_some());
        incidents.add(seen);
    }
}
