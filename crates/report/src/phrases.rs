//! Words that several formats use.

use cuwhy_evidence::{Ending, Frame};
use cuwhy_rules::{
    Finding, Grade, Label, LifeStep, Picture, Report, Severity, cuda_version, line, number, plural,
    rank_list, short_name, signal_name, size,
};

pub(crate) fn closing_line(report: &Report) -> String {
    let ending = match report.ending {
        _ if report.findings.iter().any(|finding| finding.ended_the_run) => {
            "; cuwhy ended the run".into()
        }
        Ending::Exited(0) => String::new(),
        Ending::Exited(status) => format!("; the program exited with status {status}"),
        Ending::Signalled(signal) => format!("; the program was ended by {}", signal_name(signal)),
    };
    let allowed = if report.allowed > 0 {
        format!(" ({} allowed)", report.allowed)
    } else {
        String::new()
    };
    let problems: Vec<_> = report
        .findings
        .iter()
        .filter(|it| it.severity != Severity::Advice)
        .collect();
    let files = report
        .checked_files
        .map(|it| format!(" in {}", plural(it, "file")))
        .unwrap_or_default();
    if let Some(first) = problems.first() {
        let safe = report
            .findings
            .iter()
            .filter(|it| it.fix == Some(Grade::Safe))
            .count();
        let is_source = |it: &&Label| {
            it.code.is_some()
                && [".cu", ".c", ".cpp", ".cc", ".cxx"]
                    .iter()
                    .any(|end| it.at.file.ends_with(end))
        };
        let next = match first.labels.iter().find(is_source) {
            _ if report.is_shared => None,
            _ if report.checked_files.is_some() => {
                (safe > 0).then(|| format!("; `--fix` mends {safe}"))
            }
            source => source.and_then(|it| {
                Some(format!(
                    "; `cuwhy check {}` looks for others",
                    shlex::try_quote(&it.at.file).ok()?
                ))
            }),
        };
        let count = plural(problems.len() as u64, "problem");
        return format!(
            "{count} found{files}{allowed}{ending}; for more, run `cuwhy explain {}`{}",
            first.kind,
            next.unwrap_or_default()
        );
    }
    if report.checked_files.is_some() {
        return format!(
            "no problem found{files}{allowed}; nothing was run, so what depends on input or data was not checked"
        );
    }
    let totals = report.totals;
    let ending = if report.lacked_a_gpu {
        format!("{ending}; there is no GPU here, but `cuwhy --emulate` needs none")
    } else {
        ending
    };
    let failed = if totals.failed_calls > 0 {
        format!(" ({} failed)", number(totals.failed_calls))
    } else {
        String::new()
    };
    let gaps = if report.not_checked.is_empty() {
        String::new()
    } else {
        format!("; not checked: {}", report.not_checked.join("; "))
    };
    let (calls, processes) = (
        plural(totals.calls, "CUDA call"),
        plural(totals.processes, "process"),
    );
    let emulated = if report.was_emulated {
        format!(" emulated {},", plural(totals.launches, "launch"))
    } else {
        String::new()
    };
    format!(
        "no problem found{allowed};{emulated} checked {calls}{failed} and watched {processes} for crashes{ending}{gaps}"
    )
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
    let cuda = [
        ("CUDA runtime", versions.runtime),
        ("driver for CUDA", versions.driver),
    ]
    .into_iter();
    let cuda =
        cuda.filter_map(|(name, version)| Some(format!(", {name} {}", cuda_version(version?))));
    format!("cuwhy {}", versions.cuwhy).trim_end().to_owned()
        + &cuda.collect::<String>()
        + if report.was_emulated {
            ", emulated"
        } else {
            ""
        }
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
    let used = sizes.iter().rposition(|&it| it != 1).unwrap_or(0) + 1;
    let text = values[..used]
        .iter()
        .map(|&it| number(it))
        .collect::<Vec<_>>()
        .join(separator);
    if used > 1 && separator == ", " {
        format!("({text})")
    } else {
        text
    }
}

/// What a picture shows, in a sentence.
pub(crate) fn caption(picture: &Picture) -> String {
    let named = |name: &str, otherwise: &str| {
        if name.is_empty() {
            otherwise.into()
        } else {
            format!("`{name}`")
        }
    };
    let of_size = |bytes: &Option<u64>| {
        bytes
            .map(|it| format!("{} of ", plural(it, "byte")))
            .unwrap_or_default()
    };
    match picture {
        Picture::Stack {
            limit,
            needed,
            parts,
        } => {
            let parts: String = parts
                .iter()
                .map(|(name, bytes)| {
                    format!("; {} takes {}", named(name, "a function"), size(*bytes))
                })
                .collect();
            format!(
                "the stack has {}, and {} are needed{parts}",
                size(*limit),
                size(*needed)
            )
        }
        &Picture::Buffer {
            ref name,
            size,
            start,
            length,
            element,
        } => {
            let (name, unit) = (named(name, "the buffer"), element.max(1));
            match length <= unit && unit > 1 {
                true => format!(
                    "{name} has {} of {unit} bytes, and element {} is used",
                    plural(size / unit, "element"),
                    number(i128::from(start).div_euclid(unit.into()))
                ),
                false => format!(
                    "{name} has {}, and {} from byte {} on are used",
                    plural(size, "byte"),
                    plural(length, "byte"),
                    number(start)
                ),
            }
        }
        Picture::Sides {
            name,
            points_to_gpu,
            size,
        } => {
            let (memory, user) = if *points_to_gpu {
                ("GPU", "the CPU")
            } else {
                ("host", "a kernel")
            };
            format!(
                "{} points to {}{memory} memory, and {user} uses it",
                named(name, "the pointer"),
                of_size(size)
            )
        }
        Picture::Life { name, size, steps } => {
            let steps: Vec<_> = steps
                .iter()
                .map(|(what, at)| {
                    step(*what).to_owned()
                        + &at
                            .as_ref()
                            .map(|it| format!(" at {}", line(it)))
                            .unwrap_or_default()
                })
                .collect();
            format!(
                "{} ({}memory) is {}",
                named(name, "the block"),
                of_size(size),
                steps.join(", then ")
            )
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
