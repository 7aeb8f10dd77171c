//! Answers the agent when it stops.

use std::collections::HashMap;
use std::io;
use std::mem::offset_of;

use cuwhy_abi::ledger::{Ledger, Request};
use cuwhy_emulator::Emulator;
use cuwhy_evidence::{
    self as evidence, Failure, Gap, KernelFault, KernelLimits, Launch, Limit, Place, Problem,
    Trigger,
};

use crate::emulation::{Seen, Session};
use crate::gpu::{Checker, Stop};
use crate::image::Image;
use crate::memory::{Reader, Writer};
use crate::observe::{CopyVerdict, Observer, Trace};
use crate::os::Pid;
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
    checker: Checker,
    /// Where this process was forked from one that had used CUDA.
    forked_at: Option<Trace>,
    /// What the emulator knows about a launch whose failure the agent is about to report, by thread.
    refused_launches: HashMap<Pid, (Launch, KernelLimits)>,
}

impl Answers {
    pub(crate) fn fork(&self, forked_at: Option<Trace>) -> Self {
        Self {
            forked_at,
            emulator: self
                .emulator
                .as_ref()
                .map(|emulator| emulator.fork().into()),
            ..Self::default()
        }
    }

    /// Adds what explains the incidents so far, and can't be read once the process is gone.
    pub(crate) fn note_circumstances(&mut self, observer: &Observer) {
        let seen = &mut self.seen;
        if seen.moments.len() < MOMENT_LIMIT
            || seen.crash.is_some() && seen.moments.len() < 3 * MOMENT_LIMIT
        {
            seen.moments.push(observer.moment());
            seen.driver = observer.driver();
        }
        seen.rank = observer.rank();
        seen.fork = seen
            .fork
            .take()
            .or_else(|| Some(observer.fork(self.forked_at.as_ref()?)));
        let is_nowhere = |place: &Place| *place == Place::Unmapped;
        let crash_needs_them = seen
            .crash
            .as_ref()
            .is_some_and(|it| matches!(it.trigger, Trigger::Memory { .. } | Trigger::Other));
        let failure_does = seen
            .failures
            .last()
            .is_some_and(|it| it.call.operands.iter().any(|it| is_nowhere(&it.place)));
        let kernel_does = seen
            .kernel_faults
            .last()
            .is_some_and(|it| matches!(&it.problem, Problem::Access(it) if is_nowhere(&it.place)));
        if crash_needs_them
            || seen.allocation_sites.is_empty()
                && (failure_does && seen.failures.len() < 8 || kernel_does)
        {
            seen.allocation_sites.extend(observer.allocation_sites());
        }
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
        let observer = &Observer::new(pid, thread, registers, image, memory, shared);
        let incidents = self.seen.incidents();
        let stop = Stop {
            thread,
            agent,
            image,
            memory,
            allowances,
        };
        let (mut misuse, mut faults, mut abandoned): (_, Vec<KernelFault>, _) =
            (None, Vec::new(), None);
        match kind {
            Request::CheckCopy => match observer.check_copy(first as usize) {
                CopyVerdict::Safe(range) => {
                    Writer::new(thread)?.words(second, &[range.start, range.end])?
                }
                CopyVerdict::Overrun(call) => misuse = Some(call),
                CopyVerdict::Undecided => {}
            },
            Request::ForeignFree => misuse = observer.foreign_free(first),
            Request::CheckStack => match observer.check_stack() {
                Ok(floor) => Writer::new(thread)?.words(first, &[floor])?,
                Err(state) => {
                    self.seen.overrun_stack = self.seen.overrun_stack.take().or(state.map(|it| *it))
                }
            },
            Request::Failed if self.seen.failures.len() >= INCIDENT_LIMIT => {
                self.seen.failures_lost = true
            }
            // The process answers these itself.
            Request::LoaderEvent | Request::Trace => {}
            Request::Failed => {
                let refused = self.refused_launches.remove(&thread);
                self.seen.failures.extend(observer.failure().map(|failure| {
                    let is_it =
                        |(launch, _): &(Launch, _)| launch.sequence == failure.call.sequence;
                    Failure {
                        launch: refused.filter(is_it).or(failure.launch),
                        ..failure
                    }
                }));
            }
            Request::Emulate | Request::Resume => {
                let mut session = Session {
                    thread,
                    agent,
                    exchange: first,
                    observer,
                    allowances,
                    deadline,
                    seen: Seen::default(),
                };
                session.serve(
                    self.emulator.get_or_insert_default(),
                    kind == Request::Emulate,
                )?;
                self.refused_launches
                    .extend(session.seen.refused_launch.map(|launch| (thread, launch)));
                (faults, abandoned) = (session.seen.faults, session.seen.abandoned);
            }
            Request::Loaded => self.checker.loaded(stop, first, second),
            Request::LoadedFile => self.checker.loaded_file(stop, first, second),
            Request::Alias => self.checker.alias(first, second),
            Request::Plan => self.checker.plan(stop, first),
            Request::Compiled => _ = self.checker.compiled(stop, first, second),
            Request::NotLoaded => self.checker.not_loaded(stop, first, second),
            Request::NotChecked => self.checker.not_checked(first, second),
            Request::StaleArgument => {
                faults.extend(self.checker.stale_argument(stop, observer, first, second))
            }
            Request::KernelFault => {
                faults = self.checker.faults(stop, observer, first as u32);
                // What other threads of the same kernel met before it stopped is more of the same.
                if let Some(first) = faults.iter().position(|fault| fault.ended_the_run) {
                    faults.truncate(first + 1);
                    agent.set(&Writer::new(thread)?, offset_of!(Ledger, must_end), &[1])?;
                }
            }
        }
        let is_full = self.seen.misuses.len() >= INCIDENT_LIMIT;
        let has_lost_some = self.seen.failures_lost || is_full && misuse.is_some();
        self.seen.misuses.extend(misuse.filter(|_| !is_full));
        faults
            .into_iter()
            .for_each(|fault| self.seen.add_kernel_fault(fault));
        if self.seen.incidents() > incidents {
            self.note_circumstances(observer);
        }
        shared
            .gaps
            .extend(has_lost_some.then_some(Gap::LimitReached(Limit::Calls)));
        shared.gaps.extend(self.checker.gaps.drain(..));
        shared.abandoned = shared.abandoned.take().or(abandoned);
        Ok(())
    }
}
