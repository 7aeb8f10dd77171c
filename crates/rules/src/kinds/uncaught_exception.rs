use cuwhy_evidence::Crash;

use crate::diagnosis::Context;
use crate::words::size;
use crate::{Finding, Kind, cuda_errors, words};

pub(super) const EXPLANATION: &str = "\
A C++ exception was thrown, and nothing caught it.

The standard library throws when it can't do what it is asked: `at` beyond the end, `new` with no memory left, `stoi`
of something that is no number. Thrust throws when a CUDA call fails. The exception's message says which.

Remove the reason, or catch it:

    try { run(); } catch (const std::exception &error) { std::cerr << error.what() << '\\n'; return 1; }";

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let exception = crash.exception.as_ref()?;
    let said = exception
        .message
        .as_ref()
        .map(|message| format!(": {message}"))
        .unwrap_or_default();
    let mut finding = Finding::new(
        Kind::UncaughtException,
        format!(
            "nothing caught a `{}`{said}",
            words::short_name(&exception.type_name)
        ),
        &crash.stack,
    );
    finding.blame(
        context
            .sources
            .label(crash.stack.user_location(), &["throw"], "thrown here"),
    );
    let asked = crash
        .failed_heap_size
        .filter(|_| exception.type_name == "std::bad_alloc");
    finding.notes.extend(asked.map(|bytes| {
        format!(
            "it asked for {}, which is more than it could get",
            size(bytes)
        )
    }));
    if let Some(failure) = context
        .process
        .failures
        .last()
        .filter(|_| exception.type_name.starts_with("thrust"))
    {
        finding.note(format!(
            "{} had failed: {}",
            words::call(&failure.call),
            cuda_errors::reason(failure, &context.process.driver)
        ));
    }
    Some(Finding {
        may_be_a_consequence: true,
        ..finding
    })
}
