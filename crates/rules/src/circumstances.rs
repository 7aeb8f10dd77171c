//! What is said about any crash: where it came, what is ruled out, and what output was lost.

use cuwhy_evidence::{Crash, Signal, Trigger};

use crate::words::{self, plural};
use crate::{Finding, Text, details};

pub(crate) fn signal(signal: Signal) -> &'static str {
    match signal {
        Signal::Segv => "a segmentation fault (SIGSEGV)",
        Signal::Bus => "a bus error (SIGBUS)",
        Signal::Abort => "an abort (SIGABRT)",
        Signal::Arithmetic => "an arithmetic fault (SIGFPE)",
        Signal::IllegalInstruction => "an illegal instruction (SIGILL)",
    }
}

/// The library function that was given the bad pointer, and as which argument.
pub(crate) fn passed_to(crash: &Crash) -> Option<(&str, usize)> {
    let (function, position) = crash.pointer.as_ref()?.passed_to.as_ref()?;
    Some((function, *position))
}

pub(crate) fn note_abort_message(finding: &mut Finding, crash: &Crash) {
    if let Some(message) = &crash.abort_message {
        finding.note(text!("the C library said: {}", words::data(message)));
    }
}

pub(crate) fn describe(finding: &mut Finding, crash: &Crash) {
    if let Some((function, position)) = passed_to(crash) {
        let function = words::function(function);
        let module = match crash.stack.0.first() {
            Some(frame) if !frame.module.is_empty() => {
                text!(", in {}", words::module(&frame.module))
            }
            _ => Text::default(),
        };
        finding.note(text!(
            "the crash is inside `{function}`{module}, which was given this pointer as its {} argument",
            words::ordinal(position)
        ));
    }
    if crash.was_handled {
        let signal = signal(crash.signal);
        finding.note(text!(
            "the program's own handler caught {signal}, and then the process ended"
        ));
    }
    let is_a_fault = !matches!(crash.trigger, Trigger::Raised | Trigger::Sent);
    if is_a_fault && finding.kernel.is_none() {
        rule_out_the_gpu(finding, crash);
    }
    finding.buffered_stdout.clone_from(&crash.buffered_stdout);
    if finding.recent_calls.len() < crash.recent_calls.len() {
        finding.recent_calls = crash.recent_calls.iter().map(details::past_call).collect();
    }
}

fn rule_out_the_gpu(finding: &mut Finding, crash: &Crash) {
    if crash.calls == Some(0) {
        finding.note("the GPU is not involved: no CUDA call had run yet");
    } else if crash.launches > 0 {
        let launches = plural(crash.launches, "kernel launch");
        finding.note(text!(
            "this is a crash on the CPU, not in a kernel; it came after {launches}"
        ));
    } else if crash.calls.is_some() {
        finding.note("this is a crash on the CPU: no kernel had run yet, so kernel code and block sizes are ruled out");
    }
}
