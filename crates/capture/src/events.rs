//! What a run hands to whoever drives it, and the answers that it waits for.

use std::sync::mpsc::{self, Sender};

use cuwhy_evidence::{Evidence, KernelFault};

use crate::error::CaptureError;
use crate::os::Pid;

pub enum RunEvent {
    /// Something new went wrong, and this is all that has been seen so far.
    Incident(RunQuestion<Evidence, AfterIncident>),
    /// A kernel went wrong. The answer is whether the user lets that pass.
    KernelFault(RunQuestion<Box<KernelFault>, bool>),
    Ended(RunOutcome),
}

pub struct RunOutcome {
    pub evidence: Evidence,
    /// Ctrl-C reached cuwhy too.
    pub was_interrupted: bool,
    /// Set if the run was ended with [`AfterIncident::Stop`].
    pub stopped: Option<StoppedThread>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum AfterIncident {
    #[default]
    GoOn,
    /// End the run, and leave the process stopped for a debugger.
    Stop,
}

pub struct StoppedThread {
    pub(crate) process: Pid,
    pub(crate) thread: Pid,
}

/// The run waits until this is answered. Dropping it gives the default answer.
pub struct RunQuestion<Subject, Answer> {
    pub subject: Subject,
    reply: Sender<Answer>,
}

impl<Subject, Answer> RunQuestion<Subject, Answer> {
    pub fn answer(self, answer: Answer) {
        // Nobody is waiting only if the run is over.
        self.reply.send(answer).ok();
    }
}

/// The tracer's end of the channel to whoever drives the run.
#[derive(Clone)]
pub(crate) struct Outbox(Sender<Result<RunEvent, CaptureError>>);

impl Outbox {
    pub(crate) fn new(events: Sender<Result<RunEvent, CaptureError>>) -> Self {
        Self(events)
    }

    /// For a core file, which raises no questions.
    pub(crate) fn unread() -> Self {
        let (events, _) = mpsc::channel();
        Self(events)
    }

    fn ask<Subject, Answer: Default>(
        &self,
        event: fn(RunQuestion<Subject, Answer>) -> RunEvent,
        subject: Subject,
    ) -> Answer {
        let (reply, answer) = mpsc::channel();
        self.0.send(Ok(event(RunQuestion { subject, reply }))).ok();
        answer.recv().unwrap_or_default()
    }

    pub(crate) fn pause_at_incident(&self, so_far: Evidence) -> AfterIncident {
        self.ask(RunEvent::Incident, so_far)
    }

    pub(crate) fn finish(self, outcome: Result<RunOutcome, CaptureError>) {
        self.0.send(outcome.map(RunEvent::Ended)).ok();
    }
}

/// Finds out which faults in kernels the user has chosen to let pass.
pub(crate) struct Allowances {
    pub outbox: Outbox,
    pub may_allow_accesses: bool,
}

impl Allowances {
    pub(crate) fn has_kernel_kinds(&self) -> bool {
        self.may_allow_accesses
    }

    pub(crate) fn covers(&self, fault: &KernelFault) -> bool {
        self.outbox
            .ask(RunEvent::KernelFault, Box::new(fault.clone()))
    }
}
