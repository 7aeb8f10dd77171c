//! Words that several formats use.

use cuwhy_evidence::TrailTopic;
use cuwhy_evidence::{Ending, Frame};
use cuwhy_rules::{
    Finding, Grade, Label, LifeStep, Picture, Report, Severity, cuda_version, line, number, plural,
    rank_list, short_name, signal_name, size, usual_gap,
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

fn work_done(report: &Report) -> String {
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

pub(crate) fn step(step: LifeStep) -> &'static str {
    match step {
        LifeStep::Allocated => "allocated",
        LifeStep::Released => "released",
        LifeStep::Used => "used",
        LifeStep::ReleasedAgain => "released again",
        LifeStep::ReleasedWrongly => "released wrongly",
    }
}

/// Without the axes whose size is 1.
pub(crate) fn axes(values: [u32; 3], sizes: [u32; 3], separator: &str) -> String {
    let used = match sizes {
        [_, 1, 1] => 1,
        [_, _, 1] => 2,
        _ => 3,
    };
    let numbers: Vec<_> = values[..used].iter().map(|&value| number(value)).collect();
    let text = numbers.join(separator);
    if used > 1 && separator == ", " {
        format!("({text})")
    } else {
        text
    }
}

/// What a picture shows, in a sentence.
pub(crate) fn caption(picture: &Picture) -> String {
    match picture {
        Picture::Stack {
            limit,
            needed,
            parts,
        } => {
            let mut text = format!(
                "the stack has {}, and {} are needed",
                size(*limit),
                size(*needed)
            );
            for (name, bytes) in parts {
                text += &format!("; {} takes {}", named(name, "a function"), size(*bytes));
            }
            text
        }
        Picture::Buffer {
            name,
            size,
            start,
            length,
            element,
        } => {
            let name = named(name, "the buffer");
            if *element > 1 && length <= element {
                let count = plural(size / element, "element");
                let index = number(i128::from(*start).div_euclid(i128::from(*element)));
                format!("{name} has {count} of {element} bytes, and element {index} is used")
            } else {
                let size = plural(*size, "byte");
                let length = plural(*length, "byte");
                let start = number(*start);
                format!("{name} has {size}, and {length} from byte {start} on are used")
            }
        }
        Picture::Sides {
            name,
            points_to_gpu,
            size,
        } => {
            let name = named(name, "the pointer");
            if *points_to_gpu {
                let memory = amount_of("GPU memory", *size);
                format!("{name} points to {memory}, and the CPU uses it")
            } else {
                let memory = amount_of("host memory", *size);
                format!("{name} points to {memory}, and a kernel uses it")
            }
        }
        Picture::Life { name, size, steps } => {
            let mut events = Vec::new();
            for (what, at) in steps {
                match at {
                    Some(at) => events.push(format!("{} at {}", step(*what), line(at))),
                    None => events.push(step(*what).to_owned()),
                }
            }
            let name = named(name, "the block");
            let memory = amount_of("memory", *size);
            format!("{name} ({memory}) is {}", events.join(", then "))
        }
        &Picture::Grid {
            grid,
            block,
            block_index,
            thread_index,
        } => format!(
            "it is thread {} of block {}, in a grid of {} with blocks of {}",
            axes(thread_index, block, ", "),
            axes(block_index, grid, ", "),
            axes(grid, grid, " x "),
            axes(block, block, " x ")
        ),
    }
}

fn named(name: &str, otherwise: &str) -> String {
    if name.is_empty() {
        otherwise.into()
    } else {
        format!("`{name}`")
    }
}

fn amount_of(memory: &str, bytes: Option<u64>) -> String {
    match bytes {
        Some(bytes) => format!("{} of {memory}", plural(bytes, "byte")),
        None => memory.into(),
    }
}

/// Above the steps of a trail that lead to one value.
pub(crate) fn heading(topic: TrailTopic) -> &'static str {
    match topic {
        TrailTopic::Shared => "both from",
        other => other.words(),
    }
}
