//! A panic in one of capture's analyses costs that part of the report, and never harms the program.
//!
//! In a debug build, `CUWHY_BREAK` names an analysis that is to panic.
#![cfg(test)]

mod common;

use std::path::Path;

use common::*;
use cuwhy_rules::Report;

/// Prints what shows of cuwhy, makes a CUDA call that fails, and then does as its argument says.
const PROGRAM: &str = r#"#include <stdio.h>
#include <stdlib.h>
int cudaSetDevice(int device) { return 101; }
int main(int count, char **words) {
    printf("preloads %d\n", getenv("LD_PRELOAD") != 0);
    fflush(stdout);
    if (cudaSetDevice(9) == 0) return 2;
    int *nowhere = 0;
    if (words[1][0] == 'c') return *nowhere;
    if (words[1][0] == 'a') abort();
    puts("done");
}
"#;

/// `None` where the test is skipped.
fn broken(folder: &Path, analysis: &str, arguments: &[&str]) -> Option<(Outcome, Report)> {
    if !cfg!(debug_assertions) {
        skip("the whole test", "only a debug build can be made to fail");
        return None;
    }
    let outcome = run(cuwhy()
        .current_dir(folder)
        .env("CUWHY_BREAK", analysis)
        .args(["--json", "report.json"])
        .args(arguments));
    let report = cuwhy_report::json::read(&folder.join("report.json")).unwrap();
    let gap = format!("{analysis}: a bug in cuwhy");
    assert_holds(&report.not_checked.concat(), &gap);
    assert!(!outcome.stderr.contains("panicked"), "{}", outcome.stderr);
    Some((outcome, report))
}

#[test]
fn a_correct_program_runs_as_it_does_alone() {
    let folder = gcc("app", PROGRAM, "-g");
    for analysis in [
        "what a program is made of",
        "the CUDA calls of some libraries",
        "a CUDA call or a kernel",
        "the calls on the stack",
        "functions' names and lines",
        "the values of variables",
        "earlier CUDA calls",
        "the state of the process",
    ] {
        let Some((outcome, report)) = broken(folder.path(), analysis, &["./app", "works"]) else {
            return;
        };
        let seen = (outcome.status, outcome.stdout.as_str());
        assert_eq!(seen, (Some(0), "preloads 0\ndone\n"), "{analysis}");
        assert_eq!(report.findings, [], "{analysis}");
    }
}

#[test]
fn a_crash_is_reported_with_what_is_left() {
    let folder = gcc("app", PROGRAM, "-g");
    // Each with the way to crash, and the line that is still found.
    for (analysis, way, site) in [
        ("the state of the thread that crashed", "crash", None),
        ("the calls on the stack", "crash", None),
        ("functions' names and lines", "crash", None),
        ("the values of variables", "crash", Some(9)),
        ("the CUDA call that was in progress", "crash", Some(9)),
        ("earlier CUDA calls", "crash", Some(9)),
        ("the instruction that crashed", "crash", Some(9)),
        ("where the pointer came from", "crash", Some(9)),
        ("the use of the stack", "crash", Some(9)),
        ("the C library's heap", "crash", Some(9)),
        ("the state of the process", "crash", Some(9)),
        ("the exception that was thrown", "abort", Some(7)),
    ] {
        let Some((outcome, report)) = broken(folder.path(), analysis, &["./app", way]) else {
            return;
        };
        let status = if way == "abort" { 134 } else { 139 };
        assert_eq!(outcome.status, Some(status), "{analysis}");
        let found = report.findings[0].site.as_ref().map(|site| site.line);
        assert_eq!(found, site, "{analysis}: {}", outcome.stderr);
    }
}

#[test]
fn an_emulated_run_stops_rather_than_go_on_with_wrong_results() {
    let folder = gcc("app", PROGRAM, "-g");
    for analysis in [
        "what a program is made of",
        "the CUDA calls of some libraries",
        "a CUDA call or a kernel",
    ] {
        let arguments = ["--emulate", "./app", "works"];
        let Some((outcome, _)) = broken(folder.path(), analysis, &arguments) else {
            return;
        };
        assert_eq!(outcome.status, Some(125), "{analysis}: {}", outcome.stderr);
        assert!(!outcome.stdout.contains("done"), "{analysis}");
    }
}
