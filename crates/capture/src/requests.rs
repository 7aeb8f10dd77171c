//! Answers the agent when it stops.

use std::collections::HashMap;
use std::io;
use std::mem::offset_of;

use cuwhy_abi::ledger::Ledger;
use cuwhy_abi::repeats::PERMITS;
use cuwhy_abi::request::Request;
use cuwhy_cuda::{Address, Error, OtherHandle};
use cuwhy_emulator::Emulator;
use cuwhy_evidence::{
    self as evidence, Call, Gap, KernelFault, KernelLimits, Launch, Limit, LostBecause, Problem,
    Trail,
};
use cuwhy_trail::{Inquiry, Stray};

use crate::agent::Agent;
use crate::analysis::Analysis;
use crate::emulation::{Seen, Session};
use crate::following::Following;
use crate::gpu::{Checker, Stop};
use crate::graph_nodes::SuspectNodes;
use crate::hazards::CallWatch;
use crate::image::Image;
use crate::kernel_sources::LoadedKernels;
use crate::memory::{Reader, Writer};
use crate::observe::{CopyVerdict, Observer, StackVerdict, Trace};
use crate::os::Pid;
use crate::repeats::RepeatsTold;
use crate::shared::RunState;
use crate::x86_64::Registers;

/// Bounds the evidence of a program in which everything fails.
const INCIDENT_LIMIT: usize = 1024;

/// The incidents after so many are reported without their variables.
const MOMENT_LIMIT: usize = 8;

/// What one process's requests have built up.
#[derive(Default)]
pub(crate) struct Answers {
    pub seen: evidence::Process,
    pub emulator: Option<Box<Emulator>>,
    pub following: Following,
    /// How many trails have been looked for.
    trails: usize,
    checker: Checker,
    calls: CallWatch,
    repeats: RepeatsTold,
    has_answered: bool,
    suspect_nodes: SuspectNodes,
    /// Where this process was forked from one that had used CUDA.
    forked_at: Option<Trace>,
    /// What the emulator knows about a launch whose failure the agent is about to report, by thread.
    refused_launches: HashMap<Pid, (Launch, KernelLimits)>,
}

impl Answers {
    pub(crate) fn fork(&self, forked_at: Option<Trace>) -> Self {
        let emulator = self.emulator.as_ref();
        Self {
            forked_at,
            following: Following::hindered_by(LostBecause::OtherCode),
            emulator: emulator.map(|emulator| emulator.fork().into()),
            ..Self::default()
        }
    }

    /// Adds what explains the incidents so far, and can't be read once the process is gone.
    pub(crate) fn note_circumstances(&mut self, observer: &Observer) {
        let seen = &mut self.seen;
        let limit = if seen.crash.is_some() {
            3 * MOMENT_LIMIT
        } else {
            MOMENT_LIMIT
        };
        observer.attempt(Analysis::Circumstances, || {
            seen.rank = observer.rank();
            if seen.moments.len() < limit {
                seen.moments.push(observer.moment());
                seen.driver = observer.driver();
            }
        });
        observer.attempt(Analysis::History, || {
            if seen.fork.is_none()
                && let Some(trace) = &self.forked_at
            {
                seen.fork = Some(observer.fork(trace));
            }
        });
    }

    /// An empty one for a process that has had many already, unless it `is_the_last`.
    pub(crate) fn trail(
        &mut self,
        thread: Pid,
        observer: &Observer,
        is_the_last: bool,
        ask: impl FnOnce(Inquiry) -> Trail,
    ) -> Trail {
        self.trails += 1;
        if self.trails > MOMENT_LIMIT && !is_the_last {
            return Trail::default();
        }
        let kernels = LoadedKernels {
            emulator: self.emulator.as_deref(),
            checker: &self.checker,
            thread,
        };
        observer.trail(&mut self.following, Some(&kernels), ask)
    }

    pub(crate) fn note_stray(&mut self, thread: Pid, observer: &Observer, stray: &Stray) {
        let Some(mut access) = observer.stray_access(stray) else {
            return;
        };
        let mut past = None;
        access.trail = self.trail(thread, observer, true, |inquiry| {
            let (trail, found) = inquiry.stray(stray, &access.home);
            past = found;
            trail
        });
        if past.is_none() && stray.needs_proof {
            return;
        }
        observer.name_pointer(&mut access, past.unwrap_or_default());
        self.seen.strays.push(access);
        self.note_circumstances(observer);
    }

    pub(crate) fn note_touch(
        &mut self,
        thread: Pid,
        observer: &Observer,
        touch: (u64, Option<u64>),
    ) {
        let incidents = self.seen.incidents();
        let known_results = self.seen.unset_results.len();
        self.calls
            .lookouts
            .on_touch(thread, observer, touch, &mut self.seen);
        if let Some(result) = self.seen.unset_results.get(known_results) {
            let address = result.source.address;
            let trail = self.trail(thread, observer, false, |inquiry| {
                inquiry.unset_memory(address)
            });
            self.seen.unset_results[known_results].slip = trail.slip().cloned();
        }
        self.following
            .look_out(thread, self.calls.lookouts.addresses());
        if self.seen.incidents() > incidents {
            self.note_circumstances(observer);
        }
    }

    pub(crate) fn has_work_for_the_end(&self) -> bool {
        self.checker.has_work_for_the_end()
    }

    fn note_call_on_gpu(
        &mut self,
        stop: Stop,
        observer: &Observer,
        notice: Address,
    ) -> Vec<KernelFault> {
        let launch = self.checker.noticed_launch(stop, notice);
        let hazards = self.calls.after_call_on_gpu(
            (stop, observer),
            &mut self.checker,
            launch,
            &mut self.seen,
        );
        self.following
            .look_out(stop.thread, self.calls.lookouts.addresses());
        self.limit_telling(stop);
        hazards
    }

    /// Has the agent tell of no more calls than are of use.
    fn limit_telling(&self, stop: Stop) {
        if self.calls.has_given_up() {
            stop.set_in_ledger(offset_of!(Ledger, ordered_calls_left), &[0]);
        } else if !self.calls.has_begun && !self.checker.has_mirror() {
            // The agent starts again by itself, at a call that makes the order matter.
            stop.set_in_ledger(offset_of!(Ledger, tells_of_order), &[0]);
        }
    }

    fn note_failure(&mut self, thread: Pid, observer: &Observer) {
        if self.seen.failures.len() >= INCIDENT_LIMIT {
            self.seen.failures_lost = true;
            return;
        }
        let refused = self.refused_launches.remove(&thread);
        let Some(mut failure) = observer.failure() else {
            return;
        };
        if let Some((launch, limits)) = refused
            && launch.sequence == failure.call.sequence
        {
            failure.launch = Some((launch, limits));
        }
        // These say nothing about the call's own arguments.
        let error = failure.error();
        if !error.is_sticky() && !error.is_for_want_of_a_gpu() && error != Error::NotReady {
            let launch = failure.launch.as_ref().map(|(launch, _)| launch);
            failure.call.trail = self.trail(thread, observer, false, |inquiry| {
                inquiry.call(&mut failure.call, launch, failure.refused)
            });
        }
        self.seen.failures.push(failure);
    }

    fn watch_graphs(&self, agent: Agent, thread: Pid) -> io::Result<()> {
        let has_suspects = !self.suspect_nodes.is_empty();
        agent.set(
            &Writer::new(thread)?,
            offset_of!(Ledger, watches_graphs),
            &[has_suspects.into()],
        )
    }

    /// `request` is a [`Request`] and its two arguments.
    pub(crate) fn answer(
        &mut self,
        [pid, thread]: [Pid; 2],
        registers: Registers,
        request: [u64; 3],
        image: &Image,
        shared: &mut RunState,
    ) -> io::Result<()> {
        let (Some(agent), Some(kind), [_, first, second]) =
            (image.agent, Request::from_word(request[0]), request)
        else {
            return Ok(());
        };
        let memory = &Reader::new(thread);
        let allowances = &shared.allowances();
        let deadline = shared.deadline;
        let is_deep = shared.options.is_deep;
        let more_gpus = shared.options.more_gpus;
        if !std::mem::replace(&mut self.has_answered, true) {
            self.checker.start_mirror(is_deep);
        }
        let observer = &Observer::new(pid, thread, registers, image, memory, shared);
        let incidents = self.seen.incidents();
        let stop = Stop {
            thread,
            agent,
            image,
            memory,
            allowances,
        };
        let mut misuses: Vec<Call> = Vec::new();
        let mut has_lost_a_node = false;
        let mut faults: Vec<KernelFault> = Vec::new();
        let mut abandoned = None;
        if matches!(
            kind,
            Request::Ordered | Request::TakeLaunches | Request::Ending | Request::KernelFault
        ) {
            self.calls.take_queued_launches(stop, &mut self.checker);
        }
        match kind {
            Request::CheckCopy => match observer.check_copy(first as usize) {
                CopyVerdict::Safe(range) => {
                    Writer::new(thread)?.words(second, &[range.start, range.end])?
                }
                CopyVerdict::Overrun(call, timing) if timing.is_in_a_graph() => {
                    has_lost_a_node = !self.suspect_nodes.add(*call, timing);
                    self.watch_graphs(agent, thread)?;
                }
                CopyVerdict::Overrun(call, _) => misuses.push(*call),
                CopyVerdict::Undecided => {}
            },
            Request::GraphCall => {
                misuses = observer.follow_graph_call(&mut self.suspect_nodes);
                self.watch_graphs(agent, thread)?;
            }
            Request::ForeignFree => misuses.extend(observer.foreign_free(first)),
            Request::CheckStack => match observer.check_stack() {
                StackVerdict::SafeAbove(floor) => Writer::new(thread)?.words(first, &[floor])?,
                StackVerdict::Overrun(state) if self.seen.overrun_stack.is_none() => {
                    self.seen.overrun_stack = Some(*state)
                }
                StackVerdict::Overrun(_) | StackVerdict::Undecided => {}
            },
            // The process answers these itself.
            Request::LoaderEvent | Request::Trace => {}
            Request::Failed => self.note_failure(thread, observer),
            Request::Emulate | Request::Resume => {
                let recover_ptx = |code: &[u8]| self.checker.recovered_ptx(stop, observer, code);
                let mut session = Session {
                    thread,
                    agent,
                    exchange: first,
                    observer,
                    allowances,
                    deadline,
                    recover_ptx: &recover_ptx,
                    repeats: &mut self.repeats,
                    seen: Seen::default(),
                };
                let emulator = self.emulator.get_or_insert_default();
                emulator.is_deep = is_deep;
                emulator.more_gpus = more_gpus;
                emulator.most_permits = PERMITS;
                emulator.keeps_footprints = self.calls.is_following();
                session.serve(emulator, kind == Request::Emulate)?;
                if session.seen.has_succeeded {
                    let aftermath = std::mem::take(&mut emulator.aftermath);
                    self.calls
                        .after_emulated_call(stop, observer, aftermath, &mut self.seen);
                    self.following
                        .look_out(thread, self.calls.lookouts.addresses());
                }
                if let Some(launch) = session.seen.refused_launch {
                    self.refused_launches.insert(thread, launch);
                }
                misuses = session.seen.misuses;
                faults = session.seen.faults;
                abandoned = session.seen.abandoned;
            }
            Request::Ordered => faults = self.note_call_on_gpu(stop, observer, Address(first)),
            Request::TakeLaunches => {}
            Request::Ending => {
                self.checker.keep_launched_kernels(stop);
                faults = self.checker.finish_previews(stop, observer);
            }
            Request::Loaded => {
                self.checker
                    .loaded(stop, observer, OtherHandle(first), Address(second))
            }
            Request::CompilerCall => {
                self.checker
                    .compiler_called(stop, observer, first, Address(second))
            }
            Request::DriversAssert => self.checker.note_assert(
                stop,
                observer,
                Address(first),
                &mut self.seen.kernel_faults,
            ),
            Request::EarlyUse => {
                let race = memory
                    .value(Address(first))
                    .and_then(|piece| observer.early_use(&piece));
                self.calls.add_race(race, &mut self.seen);
            }
            Request::LoadedFile => {
                self.checker
                    .loaded_file(stop, OtherHandle(first), Address(second))
            }
            Request::Alias => self
                .checker
                .alias(stop, OtherHandle(first), OtherHandle(second)),
            Request::Plan => self.checker.plan(stop, observer, Address(first)),
            Request::Copy => _ = self.checker.copy(stop, first, Address(second)),
            Request::Compiled => _ = self.checker.compiled(stop, first, Address(second)),
            Request::NotLoaded => self.checker.not_loaded(stop, first, Address(second)),
            Request::NotChecked => self.checker.not_checked(first, second),
            Request::StaleArgument => faults.extend(self.checker.stale_argument(
                stop,
                observer,
                Address(first),
                Address(second),
            )),
            Request::KernelFault => {
                // A hazard may be the fault's cause.
                faults = self.checker.settle_previews(stop, observer);
                let error = Error::of_status(first as u32);
                faults.extend(self.checker.faults(stop, observer, error));
                // What other threads of the same kernel met before it stopped is more of the same.
                if let Some(first) = faults.iter().position(|fault| fault.ended_the_run) {
                    faults.truncate(first + 1);
                    agent.set(&Writer::new(thread)?, offset_of!(Ledger, must_end), &[1])?;
                }
            }
        }
        let is_full = self.seen.misuses.len() >= INCIDENT_LIMIT;
        let has_lost_some = self.seen.failures_lost || (is_full && !misuses.is_empty());
        if is_full {
            misuses.clear();
        }
        for mut call in misuses {
            call.trail = self.trail(thread, observer, false, |inquiry| {
                inquiry.call(&mut call, None, None)
            });
            self.seen.misuses.push(call);
        }
        for mut fault in faults {
            if matches!(fault.problem, Problem::Unlocated { error, .. } if error == Error::IllegalInstruction.code())
            {
                fault.trail = self.trail(thread, observer, true, |inquiry| {
                    inquiry.illegal_instruction(&mut fault)
                });
            } else if fault.problem.is_a_hazard()
                || !(allowances.has_kernel_kinds() && allowances.covers(&fault))
            {
                let ask = |inquiry: Inquiry| inquiry.kernel_fault(&fault, &fault.launch.symbol);
                fault.trail = self.trail(thread, observer, fault.ended_the_run, ask);
            }
            self.seen.add_kernel_fault(fault);
        }
        if self.seen.incidents() > incidents {
            self.note_circumstances(observer);
        }
        if has_lost_some {
            shared.gaps.insert(Gap::LimitReached(Limit::Calls));
        }
        if has_lost_a_node {
            shared.gaps.insert(Gap::UnfollowedNodeOverrun);
        }
        shared.gaps.extend(self.checker.gaps.drain(..));
        shared.gaps.extend(self.calls.gaps.drain(..));
        if let Some(reason) = abandoned {
            shared.abandon(reason);
        }
        Ok(())
    }
}
