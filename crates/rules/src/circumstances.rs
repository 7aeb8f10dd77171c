//! What is said about any crash: where it came, what is ruled out, and what output was lost.

use cuwhy_evidence::{Access, Crash, Signal, Trigger};

use crate::words::{self, plural};
use crate::{Finding, details};

pub(crate) fn signal(signal: Signal) -> &'static str {
    match signal {
        Signal::Segv => "a segmentation fault (SIGSEGV)",
        Signal::Bus => "a bus error (SIGBUS)",
        Signal::Abort => "an abort (SIGABRT)",
        Signal::Arithmetic => "an arithmetic fault (SIGFPE)",
        Signal::IllegalInstruction => "an illegal instruction (SIGILL)",
    }
}

/// To follow "the CPU".
pub(crate) fn verb(crash: &Crash) -> &'static str {
    match crash.trigger {
        Trigger::Memory {
            access: Access::Read,
            ..
        } => "reads",
        Trigger::Memory {
            access: Access::Write,
            ..
        } => "writes",
        Trigger::Memory {
            access: Access::Execute,
            ..
        } => "calls",
        _ => "goes",
    }
}

pub(crate) fn describe(finding: &mut Finding, crash: &Crash) {
    let passed_to = crash
        .pointer
        .as_ref()
        .and_then(|pointer| pointer.passed_to.as_ref());
    if let Some((function, position)) = passed_to {
        let module = crash
            .stack
            .0
            .first()
            .filter(|it| !it.module.is_empty())
            .map(|it| format!(", in {}", it.module));
        finding.note(format!(
            "the crash is inside `{function}`{}, which was given this pointer as its {} argument",
            module.unwrap_or_default(),
            words::ordinal(*position)
        ));
    }
    if crash.was_handled {
        finding.note(format!(
            "the program's own handler caught {}, and then the process ended",
            signal(crash.signal)
        ));
    }
    let is_on_the_cpu =
        !matches!(crash.trigger, Trigger::Raised | Trigger::Sent) && finding.kernel.is_none();
    match (crash.calls, crash.launches) {
        (Some(0), _) if is_on_the_cpu => {
            finding.note("the GPU is not involved: no CUDA call had run yet")
        }
        (Some(_), 0) if is_on_the_cpu => {
            finding.note(
                "this is a crash on the CPU: no kernel had run yet, so kernel code and block sizes are ruled out",
            );
        }
        (_, launches @ 1..) if is_on_the_cpu => {
            finding.note(format!(
                "this is a crash on the CPU, not in a kernel; it came after {}",
                plural(launches, "kernel launch")
            ));
        }
        _ => {}
    }
    finding.buffered_stdout.clone_from(&crash.buffered_stdout);
    if finding.recent_calls.len() < crash.recent_calls.len() {
        finding.recent_calls = crash.recent_calls.iter().map(details::past_call).collect();
    }
}
