//! One traced process: what its stops mean, and what has been seen in it.

use std::collections::HashMap;
use std::io;
use std::mem::offset_of;

use cuwhy_abi::ledger::Ledger;
use cuwhy_abi::request::Request;
use cuwhy_cuda::Error;
use cuwhy_debuginfo::CodeAddress;
use cuwhy_evidence::{Crash, Gap, Location, LostBecause, StuckThreads, Totals};
use cuwhy_trail::{Stray, StrayMaker};

use crate::agent::Agent;
use crate::analysis::Analysis;
use crate::emulation;
use crate::following::Following;
use crate::image::Image;
use crate::incidents::Incidents;
use crate::memory::{Reader, Writer};
use crate::observe::{self, Observer};
use crate::os::Pid;
use crate::os::signals::{self, SignalInfo};
use crate::procfs::Status;
use crate::requests::Answers;
use crate::shared::RunState;
use crate::unemulated;
use crate::x86_64::Registers;

/// A program that handles faults as a matter of course pays for this many snapshots.
const EARLY_SNAPSHOTS: u32 = 8;

/// A fault that went to the program's own handler. It counts only if the thread never comes out of
/// there.
struct HandledFault {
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
    /// It stays where it is, and the run ends.
    StopForDebugger,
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
    handled: HashMap<Pid, HandledFault>,
    handled_count: u32,
    /// A forked child starts with its parent's counts.
    inherited: Totals,
    totals: Totals,
}

/// What tells one group of stuck threads from another: the function, the line and the CUDA call.
fn place_of(stuck: &StuckThreads) -> (Option<&str>, Option<&Location>, Option<&str>) {
    let frame = stuck.stack.user_frame().or(stuck.stack.0.first());
    let function = frame.and_then(|frame| frame.function.as_deref());
    let location = frame.and_then(|frame| frame.location.as_ref());
    (function, location, stuck.call.as_deref())
}

impl TracedProcess {
    pub(crate) fn root(pid: Pid) -> Self {
        Self {
            pid,
            ..Self::default()
        }
    }

    /// Looks at a stopped thread. Gives the default, and notes a gap, if that panics.
    fn observe<T: Default>(
        &mut self,
        thread: Pid,
        registers: Registers,
        shared: &mut RunState,
        look: impl FnOnce(&Observer, &mut Answers) -> T,
    ) -> T {
        let memory = Reader::new(thread);
        let observer = Observer::new(self.pid, thread, registers, &self.image, &memory, shared);
        observer.attempt(Analysis::Circumstances, || {
            look(&observer, &mut self.answers)
        })
    }

    /// With no agent, nothing has kept the list of modules up to date.
    fn catch_up_with_modules(&mut self, thread: Pid, shared: &mut RunState) {
        if self.image.agent.is_none() {
            shared.attempt(Analysis::Program, |shared| {
                self.image.refresh_modules(thread, &mut shared.modules)
            });
        }
    }

    /// The process that the thread `parent` has just made.
    pub(crate) fn fork(&mut self, parent: Pid, pid: Pid, shared: &mut RunState) -> Self {
        let inherited = self.read_totals(parent);
        let mut forked_at = None;
        if inherited.calls > 0
            && let Ok(registers) = Registers::of(parent)
        {
            forked_at =
                Some(self.observe(parent, registers, shared, |observer, _| observer.trace()));
        }
        Self {
            pid,
            parent: Some(self.pid),
            answers: self.answers.fork(forked_at),
            image: self.image.clone(),
            inherited,
            ..Self::default()
        }
    }

    /// For a new process that has memory of its own.
    pub(crate) fn mark_as_forked(&self) -> io::Result<()> {
        match self.image.agent {
            Some(agent) if self.inherited.calls > 0 => {
                agent.set(&Writer::new(self.pid)?, offset_of!(Ledger, is_forked), &[1])
            }
            _ => Ok(()),
        }
    }

    fn read_totals(&self, thread: Pid) -> Totals {
        let Some(agent) = self.image.agent else {
            return Totals::default();
        };
        agent.ledger_in(&Reader::new(thread)).totals()
    }

    /// Ends the process if the run is to be emulated, and can't be.
    pub(crate) fn check_emulable(&self, shared: &mut RunState) {
        if shared.options.emulates
            && let Some(obstacle) = self.image.obstacle_to_emulation()
        {
            shared.abandon(obstacle);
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
        let is_own_doing = info.sender.is_none();
        if info.signal == libc::SIGTRAP
            && info.code == libc::TRAP_HWBKPT
            && self.following().follows(thread)
        {
            self.follow(thread, shared, |following, image| {
                following.on_breakpoint(thread, image)
            });
            if let Some(stray) = self.following().stray.take() {
                self.note_stray(thread, &stray, shared)?;
            }
            if let Some(touch) = self.following().touch.take() {
                let registers = Registers::of(thread)?;
                // The processor stops after the instruction.
                let registers = registers.at_instruction(CodeAddress(registers.pc() - 1));
                self.observe(thread, registers, shared, |observer, answers| {
                    answers.note_touch(thread, observer, touch)
                });
            }
            return Ok(Reaction::Swallow);
        }
        if info.signal == libc::SIGTRAP && is_own_doing {
            return self.on_breakpoint(thread, Registers::of(thread)?, shared);
        }
        if observe::fatal_signal(info.signal).is_none() {
            return Ok(Reaction::Deliver);
        }
        let registers = Registers::of(thread)?;
        let is_agents_peek = self
            .image
            .agent
            .is_some_and(|agent| agent.peek == registers.pc());
        if is_own_doing && is_agents_peek {
            registers.return_with(thread, 0)?;
            return Ok(Reaction::Swallow);
        }
        self.on_fault(thread, registers, info, shared);
        Ok(Reaction::Deliver)
    }

    fn note_stray(&mut self, thread: Pid, stray: &Stray, shared: &mut RunState) -> io::Result<()> {
        let mut registers = Registers::of(thread)?;
        if let StrayMaker::Instruction(instruction) = stray.maker {
            registers = registers.at_instruction(instruction);
        }
        self.observe(thread, registers, shared, |observer, answers| {
            answers.note_stray(thread, observer, stray)
        });
        Ok(())
    }

    fn on_loader_event(&mut self, thread: Pid, shared: &mut RunState) {
        // It fails only if the thread has been killed.
        self.image.on_loader_event(thread, shared).ok();
        self.check_emulable(shared);
        let is_deep = shared.options.is_deep;
        self.follow(thread, shared, |following, image| {
            following.on_libraries(thread, image, is_deep);
            Ok(())
        });
    }

    pub(crate) fn following(&mut self) -> &mut Following {
        &mut self.answers.following
    }

    pub(crate) fn stops_at_system_calls(&self, thread: Pid) -> bool {
        self.answers.following.is_paused(thread)
    }

    /// A thread is no longer followed once that has failed.
    pub(crate) fn follow(
        &mut self,
        thread: Pid,
        shared: &mut RunState,
        work: impl FnOnce(&mut Following, &Image) -> io::Result<()>,
    ) {
        let following = &mut self.answers.following;
        let outcome = shared.attempt(Analysis::Following, |_| work(following, &self.image));
        if !matches!(outcome, Some(Ok(()))) {
            following.give_up(thread, LostBecause::OtherCode);
        }
    }

    fn on_breakpoint(
        &mut self,
        thread: Pid,
        registers: Registers,
        shared: &mut RunState,
    ) -> io::Result<Reaction> {
        let address = registers.breakpoint();
        if let Some(agent) = self.image.agent {
            if address == agent.request {
                return self.on_request(thread, registers, agent, shared);
            }
            if let Some(sentence) = self.image.unemulated.get(&address).cloned() {
                let at_entry = registers.before_breakpoint();
                let (line, is_harmless) = self.observe(thread, at_entry, shared, |observer, _| {
                    (
                        observer.users_line(),
                        observer.is_inside(unemulated::is_harmless),
                    )
                });
                // Where there is a driver, the runtime starts it even to word an error. It can do without.
                if is_harmless {
                    registers.return_with(thread, Error::NoDevice.code().into())?;
                    return Ok(Reaction::Swallow);
                }
                shared.abandon(match line {
                    Some(line) => format!("{sentence} ({line})"),
                    None => sentence,
                });
                registers.divert(thread, agent.end_run, emulation::OWN_FAILURE)?;
                return Ok(Reaction::Swallow);
            }
        }
        if self.image.is_loader_breakpoint(address) {
            registers.return_with(thread, 0)?;
            self.on_loader_event(thread, shared);
            Ok(Reaction::Swallow)
        } else if self.image.leak_check.pass_breakpoint(thread, registers)? {
            Ok(Reaction::AwaitLeakCheck)
        } else {
            Ok(Reaction::Deliver)
        }
    }

    fn on_request(
        &mut self,
        thread: Pid,
        registers: Registers,
        agent: Agent,
        shared: &mut RunState,
    ) -> io::Result<Reaction> {
        let request @ [kind, target, _] = registers.arguments();
        match Request::from_word(kind) {
            Some(Request::LoaderEvent) => self.on_loader_event(thread, shared),
            // A thread that asks to be traced by its parent names no target.
            Some(Request::Trace) if target == 0 => return Ok(Reaction::MakeWayForTracer(thread)),
            Some(Request::Trace) => return Ok(Reaction::MakeWayForTracer(target as Pid)),
            kind => {
                let is_answered = self.answer(thread, registers, request, shared);
                // The program can go on without any other answer.
                if !is_answered && matches!(kind, Some(Request::Emulate | Request::Resume)) {
                    shared.abandon("a bug in cuwhy stopped the emulator".into());
                    registers.divert(thread, agent.end_run, emulation::OWN_FAILURE)?;
                }
            }
        }
        Ok(Reaction::Swallow)
    }

    /// Returns false if that panics.
    fn answer(
        &mut self,
        thread: Pid,
        registers: Registers,
        request: [u64; 3],
        shared: &mut RunState,
    ) -> bool {
        let ids = [self.pid, thread];
        let outcome = shared.attempt(Analysis::Request, |shared| {
            self.answers
                .answer(ids, registers, request, &self.image, shared)
        });
        if outcome.is_none() {
            // It may have been about a failed call.
            self.answers.seen.failures_lost = true;
        }
        outcome.is_some()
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
        let is_ignored = !is_caught && status.has("SigIgn", info.signal);
        // A child that is killed on purpose has not crashed.
        let is_from_outside = info.sender.is_some() && info.sender != status.own_process_id();
        if is_ignored || (self.parent.is_some() && is_from_outside) {
            return;
        }
        match self.unresolved_fault(thread, registers, shared) {
            Some(earlier) if !is_caught => {
                self.answers.seen.crash = self.snapshot_of(thread, earlier, shared)
            }
            None if !is_caught => {
                self.answers.seen.crash = self.snapshot(thread, registers, info, shared)
            }
            // The handler aborts, and SIGABRT has a handler too.
            Some(earlier) if info.sender.is_some() => {
                self.handled.insert(thread, earlier);
            }
            _ => {
                self.handled_count = self.handled_count.saturating_add(1);
                let snapshot = if self.handled_count <= EARLY_SNAPSHOTS {
                    self.snapshot(thread, registers, info, shared)
                } else {
                    None
                };
                self.handled.insert(
                    thread,
                    HandledFault {
                        registers,
                        info,
                        snapshot,
                    },
                );
            }
        }
    }

    /// The fault whose handler this thread is still in, or has left only to meet the same fault
    /// again.
    fn unresolved_fault(
        &mut self,
        thread: Pid,
        registers: Registers,
        shared: &mut RunState,
    ) -> Option<HandledFault> {
        let handled = self.handled.remove(&thread)?;
        let is_unresolved = self.observe(thread, registers, shared, |observer, _| {
            observer.was_interrupted_at(handled.registers)
        });
        is_unresolved.then_some(handled)
    }

    fn snapshot_of(
        &mut self,
        thread: Pid,
        handled: HandledFault,
        shared: &mut RunState,
    ) -> Option<Crash> {
        let HandledFault {
            registers,
            info,
            snapshot,
        } = handled;
        let mut crash = snapshot.or_else(|| self.snapshot(thread, registers, info, shared))?;
        crash.was_handled = true;
        // The handler may have flushed the buffer since.
        crash.buffered_stdout = self.observe(thread, registers, shared, |observer, _| {
            observer.buffered_stdout()
        });
        Some(crash)
    }

    fn snapshot(
        &mut self,
        thread: Pid,
        registers: Registers,
        info: SignalInfo,
        shared: &mut RunState,
    ) -> Option<Crash> {
        self.catch_up_with_modules(thread, shared);
        let memory = Reader::new(thread);
        let observer = Observer::new(self.pid, thread, registers, &self.image, &memory, shared);
        // Which circumstances are gathered depends on the crash.
        let mut crash = observer.crash(info);
        if let Some(crash) = &mut crash {
            let is_the_last = self.handled_count <= 1;
            crash.trail = self
                .answers
                .trail(thread, &observer, is_the_last, |inquiry| {
                    inquiry.crash(crash)
                });
        }
        self.answers.seen.crash = crash;
        self.answers.note_circumstances(&observer);
        self.answers.seen.crash.take()
    }

    /// Notes where a thread is when the time has run out.
    pub(crate) fn note_stuck(&mut self, thread: Pid, shared: &mut RunState) {
        let Ok(registers) = Registers::of(thread) else {
            return;
        };
        self.catch_up_with_modules(thread, shared);
        self.observe(thread, registers, shared, |observer, answers| {
            let stuck = observer.stuck();
            let groups = &mut answers.seen.stuck;
            match groups
                .iter_mut()
                .find(|group| place_of(group) == place_of(&stuck))
            {
                Some(group) => group.count += 1,
                None => {
                    groups.push(stuck);
                    answers.note_circumstances(observer);
                }
            }
        });
    }

    /// At the last stop of a thread that ends, or that is let go.
    pub(crate) fn on_thread_exit(&mut self, thread: Pid, shared: &mut RunState) {
        self.following().release(thread);
        if shared.options.is_deep && self.following().follower.has_left_accesses_unchecked() {
            shared.gaps.insert(Gap::UncheckedTurns);
        }
        // Where something went wrong, the module that it was in has been noted instead.
        let lacks_lines = self.following().obstacle == Some(LostBecause::NoDebugInfo);
        if lacks_lines && self.image.has_cuda_functions && self.incidents() == 0 {
            shared
                .gaps
                .insert(Gap::NoDebugInfo(self.image.name.clone()));
        }
        if let Some(emulator) = &mut self.answers.emulator {
            emulator.forget_thread(thread);
        }
        if let Some(agent) = self.image.agent {
            self.read_last_entries(thread, agent, shared);
        }
        if self.answers.seen.crash.is_none()
            && self.handled.contains_key(&thread)
            && let Ok(registers) = Registers::of(thread)
            && let Some(handled) = self.unresolved_fault(thread, registers, shared)
        {
            self.answers.seen.crash = self.snapshot_of(thread, handled, shared);
        }
    }

    /// Takes what is still wanted from the ledger, which may be about to go with the process.
    fn read_last_entries(&mut self, thread: Pid, agent: Agent, shared: &mut RunState) {
        let memory = Reader::new(thread);
        let ledger = agent.ledger_in(&memory);
        // Memory that is gone already reads as zeros.
        let totals = ledger.totals();
        if totals.calls >= self.totals.calls {
            self.totals = totals;
        }
        if !self.answers.seen.failures.is_empty() {
            let seen = &mut self.answers.seen;
            seen.last_work = seen.last_work.max(ledger.last_work());
        }
        let has_misuses = !self.answers.seen.misuses.is_empty();
        shared
            .gaps
            .extend(ledger.gaps(&self.image.undescribed, has_misuses));

        if thread == self.pid
            && self.answers.has_work_for_the_end()
            && let Ok(registers) = Registers::of(thread)
        {
            self.answer(thread, registers, [Request::Ending as u64, 0, 0], shared);
        }
        // A program may end without another CUDA call.
        if ledger.field(offset_of!(Ledger, mailbox)) != 0
            && let Ok(registers) = Registers::of(thread)
        {
            self.answer(
                thread,
                registers,
                [Request::KernelFault as u64, 0, 0],
                shared,
            );
        }
    }

    /// The faults that are in the program's handlers. A launcher may end the job from there.
    fn handled_crashes(&self) -> impl Iterator<Item = &Crash> {
        let faults = self.handled.values();
        faults.filter_map(|fault| fault.snapshot.as_ref())
    }

    pub(crate) fn incidents(&self) -> usize {
        self.answers.seen.incidents() + self.handled_crashes().count()
    }

    pub(crate) fn seen_for_sure(&self) -> cuwhy_evidence::Process {
        let mut seen = self.answers.seen.clone();
        seen.name = self.image.name.clone();
        seen.is_child = self.parent.is_some();
        seen
    }

    /// With a fault that is still in the program's handler.
    pub(crate) fn seen_so_far(&self) -> cuwhy_evidence::Process {
        let mut seen = self.seen_for_sure();
        if seen.crash.is_none() {
            seen.crash = self.handled_crashes().next().cloned();
        }
        seen
    }

    /// Hands over what was seen, when the program ends or is replaced by another.
    pub(crate) fn close_image(&mut self, all: &mut Totals, incidents: &mut Incidents) {
        let fresh = Self {
            pid: self.pid,
            parent: self.parent,
            ..Self::default()
        };
        let Self {
            image,
            answers,
            totals,
            inherited,
            ..
        } = std::mem::replace(self, fresh);
        all.calls += totals.calls.saturating_sub(inherited.calls);
        all.failed_calls += totals.failed_calls.saturating_sub(inherited.failed_calls);
        all.launches += totals.launches.saturating_sub(inherited.launches);
        incidents.add(cuwhy_evidence::Process {
            name: image.name,
            is_child: self.parent.is_some(),
            ..answers.seen
        });
    }
}
