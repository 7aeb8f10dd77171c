//! Crashes whose cause lies elsewhere than the crash, and needs a runtime that works.
#![cfg(test)]

mod common;

use common::scenarios::{self, Detail};
use common::*;

fn check(build_name: &str, flags: &str, detail: Detail) {
    let flags = format!("{flags} {UNPROBED}");
    scenarios::assert_explained_when_emulated("causes", &flags, build_name, detail);
}

#[test]
fn a_debug_build_gives_lines_and_names() {
    check("debug", DEBUG, Detail::Words);
}

#[test]
fn an_optimised_build_gives_lines() {
    check("optimised", "-O2 -g -lineinfo", Detail::Lines);
}
