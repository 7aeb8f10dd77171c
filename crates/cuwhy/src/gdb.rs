//! `--gdb`: which findings stop the program, and what the user is told of that.

use std::io::Write;

use anyhow::Result;
use cuwhy_capture::{Debugger, StoppedThread};
use cuwhy_evidence::Evidence;
use cuwhy_rules::{Finding, Kind, Report, Severity};

/// The finding at which to stop, in a report of the run so far.
pub(crate) fn finding_to_stop_at<'r>(report: &'r Report, so_far: &Evidence) -> Option<&'r Finding> {
    let has_crashed = so_far
        .processes
        .iter()
        .any(|process| process.crash.is_some());
    report.findings.iter().find(|finding| {
        // A correct program may yet ask whether those calls have failed, and try another way.
        let is_certain =
            has_crashed || !matches!(finding.kind, Kind::InvalidLaunch | Kind::IgnoredFailure);
        is_certain && finding.severity == Severity::Error && finding.kernel.is_none()
    })
}

fn say(sentence: &str) {
    _ = writeln!(std::io::stderr(), "cuwhy: {sentence}");
}

pub(crate) fn take_over(
    debugger: &Debugger,
    stopped: Option<&StoppedThread>,
    report: &Report,
    evidence: &Evidence,
) -> Result<()> {
    let Some(stopped) = stopped else {
        if !report.findings.is_empty() {
            say(
                "gdb was not started, since no finding on the CPU was certain while the program still ran",
            );
        }
        return Ok(());
    };
    say(
        "the program is stopped there; in gdb try `bt`, `info locals` and `print NAME`, and `quit` ends it",
    );
    let mut crashes = evidence
        .processes
        .iter()
        .filter_map(|process| process.crash.as_ref());
    let line = match crashes.next_back() {
        Some(crash) => crash.stack.user_location(),
        None => finding_to_stop_at(report, evidence).and_then(|finding| finding.site.as_ref()),
    };
    Ok(debugger.take_over(stopped, line)?)
}
