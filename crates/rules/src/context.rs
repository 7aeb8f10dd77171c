//! What a rule may look at, besides the incident that it is asked about.

use cuwhy_evidence::{Call, Failure, Process, ResultUse};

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
