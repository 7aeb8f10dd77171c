//! Values are followed back to the line that made them, whatever things are called.
#![cfg(test)]

mod common;

use std::fs;

use common::scenarios::{self, Detail};
use common::*;

#[test]
fn a_debug_build_gives_causes_and_words() {
    scenarios::assert_explained_when_emulated("trails", FOR_THE_GPU, "debug", Detail::Words);
}

#[test]
fn an_optimised_build_names_the_right_line_or_none() {
    let program = build("trails", "-O2 -g -lineinfo -arch=sm_90");
    for scenario in scenarios::of("trails", "debug") {
        let report = scenarios::emulated(&program, &scenario.name);
        let cause = report
            .findings
            .first()
            .and_then(|finding| finding.cause.as_ref());
        // The optimiser has taken this loop away, and with it the reason for having no cause.
        let may_be_wrong = scenario.name == "late_turn_is_skipped";
        let is_right = cause.is_none_or(|at| scenario.causes.contains(&at.line) || may_be_wrong);
        assert!(is_right, "{}:\n{}", scenario.name, shown(&report));
        if scenario.applies_to("optimised") {
            assert_eq!(
                scenarios::complaint(&scenario, &report, Detail::Lines),
                None
            );
        }
    }
}

#[test]
fn a_slip_in_an_unrolled_loop_is_named_however_many_turns_are_left_over() {
    let program = build("unrolled", FOR_THE_GPU);
    let mut complaints = Vec::new();
    for scenario in scenarios::of("unrolled", "debug") {
        for length in 20..24 {
            let length = format!("LENGTH={length}");
            let report = scenarios::emulated_with(&[], &[&length], &program, &scenario.name);
            complaints.extend(scenarios::complaint(&scenario, &report, Detail::Words));
        }
    }
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

#[test]
fn a_race_or_a_gap_that_comes_from_a_wrong_index_is_blamed_on_the_index() {
    scenarios::assert_explained_when_emulated("indices", FOR_THE_GPU, "debug", Detail::Words);
}

#[test]
fn deep_follows_a_loops_late_turns() {
    let program = build("trails", FOR_THE_GPU);
    let program = program.to_str().unwrap();
    let arguments = [
        "--deep",
        "--emulate",
        "env",
        "-u",
        "CUDA_VISIBLE_DEVICES",
        program,
        "late_turn_is_skipped",
    ];
    let (_, report) = diagnose(&programs(), &arguments);
    let cause = report.findings[0].labels[0].code.as_deref();
    assert!(report.findings[0].cause.is_some(), "{}", shown(&report));
    assert_holds(cause.unwrap(), "places[1] = -1");
    assert!(!shown(&report).contains("--deep"));
}

#[test]
fn without_debug_info_the_report_says_what_that_would_add() {
    let program = build("trails", "-lineinfo -arch=sm_90");
    let report = scenarios::emulated(&program, "stride_is_made_in_a_helper");
    assert_eq!(report.findings[0].cause, None);
    assert_holds(&shown(&report), "build with `-g` to see the CPU's lines");
}

/// The words of `trails.cu` that it does not define itself.
const GIVEN_WORDS: &str = "char OPAQUE REQUIRE SCENARIO SIGUSR1 _exit blockDim blockIdx catch const data dim3 extern for fork if int long min \
    nullptr pthread_create pthread_join pthread_t raise return short sigjmp_buf siglongjmp signal sigsetjmp size size_t sizeof static \
    std struct template threadIdx throw try typename unknown vector void volatile wait x y";

fn renamed(word: &str) -> String {
    let is_given = GIVEN_WORDS.split(' ').any(|given| given == word)
        || word.starts_with("cuda")
        || word.starts_with("__");
    if is_given || !word.starts_with(char::is_alphabetic) {
        return word.to_owned();
    }
    word.chars()
        .rev()
        .chain(['_', 'q'])
        .collect::<String>()
        .replace('1', "one")
}

/// With other names, no spaces round operators, and other line numbers. The comments stay.
fn disguised(source: &str) -> String {
    let is_in_a_word = |character: char| character.is_alphanumeric() || character == '_';
    let mut text = String::new();
    for line in source.lines() {
        let code_length = if line.starts_with('#') {
            0
        } else {
            line.find("//").unwrap_or(line.len())
        };
        let (code, comment) = line.split_at(code_length);
        let mut new = String::new();
        for piece in code.split_inclusive(|character| !is_in_a_word(character)) {
            let word = piece.trim_end_matches(|character| !is_in_a_word(character));
            new += &renamed(word);
            new += &piece[word.len()..];
        }
        for operator in ["*", "+", "-", "/", "=", "<"] {
            new = new.replace(&format!(" {operator} "), operator);
        }
        text += &format!("{}{comment}\n\n", new.replace("    ", " "));
    }
    text
}

#[test]
fn other_names_and_another_layout_give_the_same_causes() {
    let read = |name: &str| fs::read_to_string(programs().join(name)).unwrap();
    let source = disguised(&read("trails.cu"));
    assert!(!source.contains("columns * columns") && source.contains("snmuloc_q*snmuloc_q"));
    let folder = folder_of(&[("other.cu", &source), ("scenario.h", &read("scenario.h"))]);
    nvcc(
        folder.path(),
        &format!("{FOR_THE_GPU} -o other"),
        "other.cu".as_ref(),
    );
    for scenario in xtask::scenarios::parse(&source, "debug") {
        let report = scenarios::emulated(&folder.path().join("other"), &scenario.name);
        if let Some(complaint) = scenarios::complaint(&scenario, &report, Detail::Lines) {
            panic!("{complaint}");
        }
    }
}

/// Only a program with debug info is followed.
#[test]
fn a_followed_program_does_what_it_does_alone() {
    for flags in ["-g", "-g -O2"] {
        let folder = gcc(
            "app",
            include_str!("programs/followed.c"),
            &format!("-pthread {flags}"),
        );
        let alone = run(command("./app").current_dir(&folder));
        assert_eq!(
            (alone.status, alone.stdout.lines().count()),
            (Some(0), 7),
            "{}",
            alone.stdout
        );
        for options in [&[][..], &["--deep"]] {
            let followed = run(cuwhy().current_dir(&folder).args(options).arg("./app"));
            assert_eq!(
                (followed.status, &followed.stdout),
                (alone.status, &alone.stdout),
                "{flags} {options:?}"
            );
        }
    }
}
