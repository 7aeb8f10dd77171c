use cuwhy_evidence::Crash;

use crate::context::RunContext;
use crate::{Finding, Kind, cuda_errors, words};

pub(super) const EXPLANATION: &str = "\
A C++ exception was thrown, and nothing caught it.

The standard library throws when it can't do what it is asked: `at` beyond the end, `new` with no memory left, `stoi`
of something that is no number. Thrust throws when a CUDA call fails. The exception's message says which.

Remove the reason, or catch it:

    try { run(); } catch (const std::exception &error) { std::cerr << error.what() << '\\n'; return 1; }";

/// The program's own `throw` is only where it noticed something, as an `assert` is.
fn is_programs_own(crash: &Crash) -> bool {
    crash
        .stack
        .0
        .windows(2)
        .any(|pair| pair[0].function.as_deref() == Some("__cxa_throw") && pair[1].is_users)
}

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let exception = crash.exception.as_ref()?;
    let mut message = text!(
        "nothing caught a `{}`",
        words::type_name(words::short_name(&exception.type_name))
    );
    if let Some(said) = &exception.message {
        message += text!(": {}", words::data(said));
    }
    let mut finding = Finding::new(Kind::UncaughtException, message, &crash.stack);
    let site = crash.stack.user_location();
    let label = context.sources.label(site, &["throw"], "thrown here");
    if is_programs_own(crash) {
        finding.mark(label);
    } else {
        finding.blame(label);
    }
    if exception.type_name == "std::bad_alloc"
        && let Some(asked) = crash.failed_heap_size
    {
        finding.note(words::too_much(asked.0));
    }
    if exception.type_name.starts_with("thrust")
        && let Some(failure) = context.process.failures.last()
    {
        let reason = cuda_errors::reason(failure, &context.process.driver);
        finding.note(text!("{} had failed: {reason}", words::call(&failure.call)));
    }
    finding.may_be_a_consequence = true;
    Some(finding)
}
