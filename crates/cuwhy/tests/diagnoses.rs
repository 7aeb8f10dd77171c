//! Every scenario that needs no GPU, in each way that people build.
#![cfg(test)]

mod common;

use common::scenarios::{self, Detail};
use common::{DEBUG, build, diagnose, programs};

fn check(build_name: &str, flags: &str, detail: Detail, files: &[&str]) {
    let mut complaints = Vec::new();
    for file in files {
        let program = build(file, flags);
        for scenario in scenarios::of(file, build_name) {
            let (outcome, report) =
                diagnose(&programs(), &[program.to_str().unwrap(), &scenario.name]);
            assert_eq!(outcome.status, Some(report.exit_status().into()));
            complaints.extend(scenarios::complaint(&scenario, &report, detail));
        }
    }
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

const ALL: [&str; 3] = ["stack", "pointers", "calls"];

#[test]
fn a_debug_build_gives_lines_and_names() {
    check("debug", DEBUG, Detail::Words, &ALL);
}

#[test]
fn an_optimised_build_gives_lines() {
    check("optimised", "-O2 -g -lineinfo", Detail::Lines, &ALL);
}

/// Ubuntu's and Fedora's compilers use these flags by default.
#[test]
fn a_hardened_build_gives_lines_and_names() {
    let flags = "-g -Xcompiler -fstack-clash-protection,-fstack-protector-strong,-fcf-protection";
    check("probing", flags, Detail::Words, &ALL);
}

#[test]
fn a_build_without_debug_info_gives_kinds() {
    check("bare", "", Detail::Kind, &ALL);
}

#[test]
fn a_stripped_build_gives_kinds() {
    check("bare", "-Xlinker -s", Detail::Kind, &["stack", "pointers"]);
}

#[test]
fn the_shared_runtime_is_seen_too() {
    check(
        "debug",
        "-g -cudart none -l:libcudart.so.13",
        Detail::Words,
        &["calls"],
    );
}
