//! Words that several formats use.

use cuwhy_evidence::TrailTopic;
use cuwhy_evidence::{Ending, Frame};
use cuwhy_rules::{
    Finding, Grade, Label, PastCall, Report, Severity, cuda_version, line, number, plural,
    rank_list, short_name, signal_name, usual_gap,
};

pub(crate) fn closing_line(report: &Report) -> String {
    // Each of these two is empty, or starts with what parts it from the words before.
    let mut scope = String::new();
    if let Some(files) = report.checked_files {
        scope += &format!(" in {}", plural(files, "file"));
    }
    if report.allowed > 0 {
        scope += &format!(" ({} allowed)", report.allowed);
    }
    let ending = ending_clause(report);

    let is_problem = |finding: &&Finding| finding.severity != Severity::Advice;
    let problems: Vec<_> = report.findings.iter().filter(is_problem).collect();
    if let Some(first) = problems.first() {
        let count = plural(problems.len() as u64, "problem");
        let kind = &first.kind;
        let mut text =
            format!("{count} found{scope}{ending}; for more, run `cuwhy explain {kind}`");
        if let Some(next) = next_step(report, first) {
            text += &format!("; {next}");
        }
        return text;
    }
    if report.checked_files.is_some() {
        const LIMIT: &str = "nothing was run, so what depends on input or data was not checked";
        let but = if report.not_checked.is_empty() {
            ""
        } else {
            ", but parts were left out"
        };
        return format!("no problem found{scope}{but}; {LIMIT}");
    }

    let mut text = format!("no problem found{scope}; {}{ending}", work_done(report));
    if report.lacked_a_gpu {
        text += "; there is no GPU here, but `cuwhy --emulate` needs none";
    }
    let mut left_out: Vec<_> = report
        .not_checked
        .iter()
        .map(|gap| usual_gap(gap).unwrap_or("what is listed above"))
        .collect();
    left_out.sort_unstable();
    left_out.dedup();
    if !left_out.is_empty() {
        text += &format!("; not checked: {}", left_out.join("; "));
    }
    text
}

/// The closing line, or why the run was stopped.
pub(crate) fn verdict(report: &Report) -> String {
    match &report.abandoned {
        Some(reason) => format!("the run was stopped: {reason}"),
        None => closing_line(report),
    }
}

fn ending_clause(report: &Report) -> String {
    if report.findings.iter().any(|finding| finding.ended_the_run) {
        return "; cuwhy ended the run".into();
    }
    match report.ending {
        Ending::Exited(0) => String::new(),
        Ending::Exited(status) => format!("; the program exited with status {status}"),
        Ending::Signalled(signal) => format!("; the program was ended by {}", signal_name(signal)),
    }
}

/// A command that the user may want next. The reader of a shared report has no use for one.
fn next_step(report: &Report, first: &Finding) -> Option<String> {
    if report.is_shared {
        return None;
    }
    if report.checked_files.is_some() {
        let has_safe_fix = |finding: &&Finding| finding.fix == Some(Grade::Safe);
        return match report.findings.iter().filter(has_safe_fix).count() {
            0 => None,
            count => Some(format!("`--fix` mends {count}")),
        };
    }
    let label = first.labels.iter().find(|label| is_in_a_source(label))?;
    let file = shlex::try_quote(&label.at.file).ok()?;
    Some(format!("`cuwhy check {file}` looks for others"))
}

fn is_in_a_source(label: &Label) -> bool {
    const EXTENSIONS: [&str; 5] = [".cu", ".c", ".cpp", ".cc", ".cxx"];
    label.code.is_some() && EXTENSIONS.iter().any(|end| label.at.file.ends_with(end))
}

pub(crate) fn work_done(report: &Report) -> String {
    let totals = report.totals;
    let mut text = String::new();
    if report.was_emulated {
        text += &format!("emulated {}, ", plural(totals.launches, "launch"));
    }
    text += &format!("checked {}", plural(totals.calls, "CUDA call"));
    if totals.failed_calls > 0 {
        text += &format!(" ({} failed", number(totals.failed_calls));
        for (index, call) in report.survived_failures.iter().enumerate() {
            let at = call
                .site
                .as_ref()
                .map(|site| format!(" at {}", line(site)))
                .unwrap_or_default();
            text += &format!(
                "{} `{}`{at} with {}",
                if index == 0 { ":" } else { "," },
                call.function,
                call.result
            );
        }
        text += ")";
    }
    let processes = plural(totals.processes, "process");
    format!("{text} and watched {processes} for crashes")
}

pub(crate) fn frame_line(frame: &Frame) -> String {
    match (&frame.function, &frame.location) {
        (Some(function), Some(at)) if frame.is_users => format!("{function} at {}", line(at)),
        (Some(function), Some(at)) if frame.module == "Python" => {
            format!(
                "{function} in {}",
                at.file.rsplit('/').next().unwrap_or_default()
            )
        }
        (Some(function), _) => format!("{} in {}", short_name(function), frame.module),
        _ if frame.module.is_empty() => format!("{:#x}", frame.offset),
        _ => format!("{}+{:#x}", frame.module, frame.offset),
    }
}

pub(crate) fn severity(finding: &Finding) -> &'static str {
    match finding.severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Advice => "advice",
    }
}

pub(crate) fn with_ranks(finding: &Finding, message: &str) -> String {
    if finding.ranks.is_empty() {
        message.into()
    } else {
        format!("{}: {message}", rank_list(&finding.ranks))
    }
}

pub(crate) fn headline(finding: &Finding) -> String {
    with_ranks(finding, &finding.message)
}

pub(crate) fn versions(report: &Report) -> String {
    let versions = &report.versions;
    let mut text = format!("cuwhy {}", versions.cuwhy).trim_end().to_owned();
    if let Some(runtime) = versions.runtime {
        text += &format!(", CUDA runtime {}", cuda_version(runtime));
    }
    if let Some(driver) = versions.driver {
        text += &format!(", driver for CUDA {}", cuda_version(driver));
    }
    if report.was_emulated {
        text += ", emulated";
    }
    text
}

/// Above the steps of a trail that lead to one value.
pub(crate) fn heading(topic: TrailTopic) -> &'static str {
    match topic {
        TrailTopic::Shared => "both from",
        other => other.words(),
    }
}

/// The stack in runs: each of the user's frames by itself, and others' that follow each other together.
pub(crate) fn folded(frames: &[Frame], has_users: bool) -> impl Iterator<Item = &[Frame]> {
    frames.chunk_by(move |inner, outer| {
        let are_alike = has_users || inner.module == outer.module && inner.function.is_some();
        are_alike && !inner.is_users && !outer.is_users
    })
}

/// "cudaMemcpy", or "launch of scale".
pub(crate) fn call_name(call: &PastCall) -> String {
    match &call.kernel {
        Some(kernel) => format!("launch of {}", short_name(kernel)),
        None => call.function.clone(),
    }
}

pub(crate) fn call_result(call: &PastCall) -> &str {
    if call.went_wrong {
        "its kernel went wrong"
    } else {
        &call.result
    }
}

pub(crate) const SHARED_NOTICE: &str =
    "names are stand-ins, and … is a value or a text that was left out";
