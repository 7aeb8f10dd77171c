//! Whole reports, held against the copies in `snapshots/`.
//!
//! After a change that is meant, run `INSTA_UPDATE=always cargo xtask test --test snapshots`, and
//! read the diff.
#![cfg(test)]

mod common;

use std::collections::BTreeSet;

use common::*;
use cuwhy_evidence::Frame;
use cuwhy_report::{markdown, sarif, share};
use cuwhy_rules::Report;
use xtask::recordings::programs_with_evidence;

/// Programs that crash with no GPU.
const HOST: [&str; 3] = ["stack", "pointers", "calls"];
/// Programs that need a runtime that works, each with the name of its build.
const EMULATED: [(&str, &str); 2] = [("faults", "emulated"), ("causes", "debug")];
const CHECKED: [&str; 2] = ["static", "automaton"];
/// Recordings that are also shown in the other formats.
const CONVERTED: [(&str, &str); 3] = [
    ("faults", "last_block_has_no_guard"),
    ("gpu", "free_of_device_memory"),
    ("gpu", "out_of_memory"),
];

/// Their reports depend on what happened to lie in memory, or on where the stack ended.
const DEPEND_ON_THE_MACHINE: &[&str] = &[
    "flat_block_as_rows",
    "never_set",
    "member_is_never_set",
    "mutual_recursion",
];

/// Short numbers, such as an offset from NULL, are the same in each run and stay.
fn without_addresses(text: &str) -> String {
    let mut parts = text.split("0x");
    let mut masked = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|digit: char| digit.is_ascii_hexdigit());
        if part.len() - rest.len() > 8 {
            masked += &format!("[address]{rest}");
        } else {
            masked += &format!("0x{part}");
        }
    }
    masked
}

/// How deep a recursion gets depends on the environment's size, and glibc's words on its version.
fn without_surroundings(line: &str) -> String {
    const QUOTE: &str = "the C library said: ";
    if let Some((start, _)) = line.split_once(QUOTE) {
        return format!("{start}{QUOTE}[its words]\n");
    }
    for unit in [" calls deep", " times"] {
        if let Some((start, end)) = line.split_once(unit)
            && let Some((start, count)) = start.rsplit_once(' ')
            && count.contains(',')
            && start.contains("stack")
        {
            return format!("{start} [many]{unit}{end}\n");
        }
    }
    format!("{line}\n")
}

fn assert_snapshot(name: &str, text: &str) {
    let mut settings = insta::Settings::clone_current();
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    let text = without_addresses(text).replace(env!("CARGO_PKG_VERSION"), "[version]");
    settings.bind(|| insta::assert_snapshot!(name, text));
}

fn section(name: &str, report: &Report) -> String {
    format!("=== {name}\n{}\n", shown(report))
}

/// The frames of libraries and of the toolkit differ by version, so one stands for each run of
/// them.
fn with_stable_frames(mut report: Report) -> Report {
    for finding in &mut report.findings {
        let frames = &mut finding.stack.0;
        for frame in frames.iter_mut().filter(|frame| !frame.is_users) {
            *frame = Frame {
                function: Some("[code]".into()),
                module: "[a library]".into(),
                ..Frame::default()
            };
        }
        frames.dedup_by(|outer, inner| !outer.is_users && !inner.is_users);
        // The stack may end at any line of a recursive function.
        if let [innermost, caller, ..] = frames.as_slice()
            && innermost.function == caller.function
        {
            frames.remove(0);
        }
    }
    report
}

/// The reports of a program's scenarios, as `report_of` gives them by name.
fn live_reports(program: &str, build_name: &str, report_of: impl Fn(&str) -> Report) -> String {
    let mut text = String::new();
    for scenario in scenarios::of(program, build_name) {
        if !DEPEND_ON_THE_MACHINE.contains(&scenario.name.as_str()) {
            let report = with_stable_frames(report_of(&scenario.name));
            text += &section(&scenario.name, &report);
        }
    }
    text.lines().map(without_surroundings).collect()
}

#[test]
fn recordings_from_a_gpu() {
    for program in programs_with_evidence() {
        let mut text = String::new();
        for scenario in recordings(program).scenarios().unwrap() {
            text += &section(&scenario.name, &replayed(program, &scenario.name));
        }
        assert_snapshot(&format!("recorded-{program}"), &text);
    }
}

#[test]
fn host_crashes() {
    // An empty file hides a driver, so that CUDA calls fail as they do where there is none.
    let no_driver = folder_of(&[("libcuda.so.1", "")]);
    let libraries = format!("LD_LIBRARY_PATH={}", no_driver.path().display());
    for program in HOST {
        let executable = build(program, DEBUG);
        let text = live_reports(program, "debug", |scenario| {
            let command = ["env", &libraries, executable.to_str().unwrap(), scenario];
            let (_, report) = diagnose(&programs(), &command);
            report
        });
        assert_snapshot(&format!("host-{program}"), &text);
    }
}

#[test]
fn emulated_faults() {
    for (program, build_name) in EMULATED {
        let executable = match program {
            "causes" => build(program, &format!("{DEBUG} {UNPROBED}")),
            _ => build(program, FOR_THE_GPU),
        };
        let text = live_reports(program, build_name, |scenario| {
            scenarios::emulated(&executable, scenario)
        });
        assert_snapshot(&format!("emulated-{program}"), &text);
    }
}

#[test]
fn checked_sources() {
    for program in CHECKED {
        let (_, report) = check(&programs(), &[&format!("{program}.cu")]);
        assert_snapshot(&format!("check-{program}"), &shown(&report));
    }
}

fn json(report: &Report) -> String {
    serde_json::to_string_pretty(report).unwrap()
}

#[test]
fn other_formats() {
    for (program, scenario) in CONVERTED {
        let report = replayed(program, scenario);
        let shared = share::redacted(&report);
        let formats = [
            ("JSON", json(&report)),
            ("SARIF", sarif::render(&report)),
            ("Markdown", markdown::render(&report)),
            ("shared JSON", json(&shared)),
            ("shared Markdown", markdown::render(&shared)),
        ];
        let sections = formats.map(|(format, text)| format!("=== {format}\n{text}\n"));
        assert_snapshot(&format!("formats-{scenario}"), &sections.concat());
    }
}

#[test]
fn no_snapshot_is_left_over() {
    let mut expected = BTreeSet::new();
    expected.extend(programs_with_evidence().map(|program| format!("recorded-{program}.snap")));
    expected.extend(HOST.map(|program| format!("host-{program}.snap")));
    expected.extend(EMULATED.map(|(program, _)| format!("emulated-{program}.snap")));
    expected.extend(CHECKED.map(|program| format!("check-{program}.snap")));
    expected.extend(CONVERTED.map(|(_, scenario)| format!("formats-{scenario}.snap")));

    let mut kept = file_names(&tests().join("snapshots"));
    kept.retain(|name| name.ends_with(".snap"));
    let left_over: Vec<_> = kept.difference(&expected).collect();
    assert!(left_over.is_empty(), "no test reads {left_over:?}");
}
