//! What a rule may look at, besides the incident that it is asked about.

use cuwhy_evidence::{Call, Failure, Process, ResultUse, Role, Trigger};

use crate::functions;
use crate::source::Sources;

pub(crate) struct RunContext<'a> {
    pub process: &'a Process,
    pub sources: &'a Sources<'a>,
    /// The command did not exit with 0.
    pub ended_badly: bool,
    pub was_emulated: bool,
}

impl<'a> RunContext<'a> {
    /// A program that looks at a failure and goes on to end well has dealt with it.
    pub(crate) fn matters(&self, failure: &Failure) -> bool {
        let ended_badly = self.ended_badly || self.process.crash.is_some();
        let was_dealt_with = failure.result_use != ResultUse::Discarded && !ended_badly;
        has_no_library_between(&failure.call) && !was_dealt_with
    }

    /// The failure for which the program gave up: it may have looked at it, and did no more work.
    pub(crate) fn last_straw(&self) -> Option<&'a Failure> {
        let gave_up = match &self.process.crash {
            Some(crash) => matches!(crash.trigger, Trigger::Raised),
            None => self.ended_badly,
        };
        let mut failures = self
            .direct_failures()
            .filter(|_| gave_up && !self.process.failures_lost);
        let noticed = failures.find(|failure| {
            failure.result_use != ResultUse::Discarded
                && failure.call.sequence > self.process.last_work
                && !self.was_tried_again(failure)
        })?;
        if noticed.call.role != Role::LastError {
            return Some(noticed);
        }
        let is_its_source = |earlier: &&Failure| {
            earlier.call.sequence < noticed.call.sequence
                && earlier.call.role != Role::LastError
                && earlier.error() == noticed.error()
        };
        self.direct_failures()
            .filter(is_its_source)
            .last()
            .or(Some(noticed))
    }

    /// A later failure that is no mere tidying up shows that the program went on after this one.
    fn was_tried_again(&self, failure: &Failure) -> bool {
        self.direct_failures().any(|later| {
            let goes_on =
                !functions::only_tidies(&later.call.function) && later.call.role != Role::LastError;
            later.call.sequence > failure.call.sequence
                && later.result_use != ResultUse::Discarded
                && goes_on
        })
    }

    pub(crate) fn ended_the_run(&self, failure: &Failure) -> bool {
        self.last_straw()
            .is_some_and(|last| last.call.sequence == failure.call.sequence)
    }

    /// It ended the run, or it left work undone and nothing looked.
    pub(crate) fn did_harm(&self, failure: &Failure) -> bool {
        let is_lost_work = failure.result_use == ResultUse::Discarded
            && failure.call.role == Role::Transfer
            && has_no_library_between(&failure.call);
        is_lost_work || self.ended_the_run(failure)
    }

    /// The failures whose results came back to the program itself.
    pub(crate) fn direct_failures(&self) -> impl Iterator<Item = &'a Failure> + use<'a> {
        let failures = self.process.failures.iter();
        failures.filter(|failure| has_no_library_between(&failure.call))
    }
}

/// Whether the call is made from the very executable or library that holds the user's code. A
/// library in between, such as cuBLAS, has its own ways of reporting errors.
pub(crate) fn has_no_library_between(call: &Call) -> bool {
    match (call.stack.0.first(), call.stack.user_frame()) {
        (Some(caller), Some(user)) => caller.module == user.module,
        _ => false,
    }
}
