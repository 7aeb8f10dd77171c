use cuwhy_evidence::mistakes::{UncheckedCall, UncheckedCalls};

use crate::source::Sources;
use crate::words::plural;
use crate::{Finding, Kind, Repair, Severity};

pub(super) const EXPLANATION: &str = "\
The results of some CUDA calls are never looked at.

This is advice, and does not fail a check. CUDA never stops a program: a call that fails returns an error and does
nothing, and the program goes wrong somewhere else.

`cuwhy explain ignored-failure` has a macro that tests each call.";

pub(super) fn word_one(sources: &Sources, facts: &UncheckedCall) -> Finding {
    let function = facts.call.function.clone();
    let message = text!("the result of `{function}` is not looked at");
    let mut finding = Finding::unplaced(Kind::UncheckedCall, message);
    finding.blame(sources.call_label(&facts.call, "if this fails, the program goes on"));
    finding.repairs.push(Repair::TestResult { function });
    finding.graded(Severity::Advice).helped("test it")
}

pub(super) fn word_all(sources: &Sources, facts: &UncheckedCalls) -> Finding {
    const SHOWN: usize = 3;
    let message = text!(
        "{} can fail unnoticed",
        plural(facts.calls.len() as u64, "CUDA call")
    );
    let mut finding = Finding::unplaced(Kind::UncheckedCall, message);
    for call in facts.calls.iter().take(SHOWN) {
        finding.mark(sources.call_label(call, "its result is dropped"));
    }
    finding
        .graded(Severity::Advice)
        .helped("`--advice` lists them all, with a test for each")
}
