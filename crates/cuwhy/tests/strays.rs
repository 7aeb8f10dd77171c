//! Bugs that end no run by themselves: the CPU's stray accesses, and calls that CUDA refuses.
#![cfg(test)]

mod common;

use common::scenarios::{self, Detail};
use common::*;

const OPTIMISED: &str = "-O2 -g -lineinfo";

#[test]
fn a_stray_access_is_found_at_its_line() {
    scenarios::assert_explained_when_emulated("strays", DEBUG, "debug", Detail::Words);
}

#[test]
fn optimised_code_raises_no_false_alarm() {
    scenarios::assert_explained_when_emulated("strays", OPTIMISED, "optimised", Detail::Kind);
}

#[test]
fn deep_checks_every_turn() {
    let program = build("strays", DEBUG);
    let mut complaints = Vec::new();
    for scenario in scenarios::of("strays", "deep") {
        let report = scenarios::emulated_with(&["--deep"], &[], &program, &scenario.name);
        complaints.extend(scenarios::complaint(&scenario, &report, Detail::Words));
    }
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

#[test]
fn a_refused_call_is_one_finding_that_says_why() {
    scenarios::assert_explained_when_emulated("refusals", DEBUG, "debug", Detail::Words);
}

#[test]
fn a_failure_that_is_survived_is_named_in_the_closing_line() {
    let report = scenarios::emulated(&build("refusals", DEBUG), "failure_with_a_way_out");
    let said = shown(&report);
    assert!(
        said.contains("failed: `cudaMalloc` at refusals.cu:"),
        "{said}"
    );
}
