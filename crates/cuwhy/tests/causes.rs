//! Crashes whose cause lies elsewhere than the crash, and needs a runtime that works.
#![cfg(test)]

mod common;

use common::scenarios::{self, Detail};
use common::*;

fn check(build_name: &str, flags: &str, detail: Detail) {
    // Where the compiler probes each page of a frame, no frame jumps a guard page.
    let program = build("causes", &format!("{flags} -arch=sm_90 -Xcompiler -fno-stack-clash-protection"));
    let source = std::fs::read_to_string(programs().join("causes.cu")).unwrap();
    let complaint = |scenario: &scenarios::Scenario| {
        let command = ["--emulate", "env", "-u", "CUDA_VISIBLE_DEVICES", program.to_str().unwrap(), &scenario.name];
        scenario.complaint(&diagnose(&programs(), &command).1, detail)
    };
    let complaints: Vec<_> =
        scenarios::parse(&source).iter().filter(|it| it.applies_to(build_name)).filter_map(complaint).collect();
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

#[test]
fn a_debug_build_gives_lines_and_names() {
    check("debug", DEBUG, Detail::Words);
}

#[test]
fn an_optimised_build_gives_lines() {
    check("optimised", "-O2 -g -lineinfo", Detail::Lines);
}
