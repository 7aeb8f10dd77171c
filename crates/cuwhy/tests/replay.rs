//! Evidence that was recorded on a GPU, put through today's rules.
#![cfg(test)]

mod common;

use std::collections::BTreeSet;
use std::fs;
use std::sync::LazyLock;

use common::scenarios::{self, Detail};
use common::{recordings, replayed, tests};
use cuwhy_evidence::Evidence;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::Value;
use xtask::recordings::{Kept, PROGRAMS, programs_with_evidence, scenarios_for_a_gpu, source_name};
use xtask::scenarios::Scenario;

const RECORD_AGAIN: &str = "run `cargo xtask record` on a GPU";

#[test]
fn each_recorded_scenario_gets_its_diagnosis() {
    let mut complaints = Vec::new();
    for program in programs_with_evidence() {
        for scenario in recordings(program).scenarios().unwrap() {
            let report = replayed(program, &scenario.name);
            complaints.extend(scenarios::complaint(&scenario, &report, Detail::Words));
        }
    }
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

fn names(scenarios: Vec<Scenario>) -> BTreeSet<String> {
    let names = scenarios.into_iter().map(|scenario| scenario.name);
    names.collect()
}

#[test]
fn each_gpu_scenario_has_a_recording_and_each_recording_a_scenario() {
    for program in PROGRAMS {
        let name = program.name;
        let recorded = if program.keeps == Kept::Evidence {
            let recorded = recordings(name).names().unwrap();
            let in_the_copy = names(recordings(name).scenarios().unwrap());
            assert_eq!(recorded, in_the_copy, "{name}: {RECORD_AGAIN}");
            recorded
        } else {
            let output = fs::read_to_string(tests().join(format!("recorded/{name}.txt"))).unwrap();
            let headings = output.lines().filter_map(|line| line.strip_prefix("== "));
            headings.map(String::from).collect()
        };
        let today =
            names(scenarios_for_a_gpu(&common::programs().join(source_name(name))).unwrap());
        assert_eq!(recorded, today, "{name}: {RECORD_AGAIN}");
    }
}

#[test]
fn nothing_is_kept_that_the_recorder_does_not_write() {
    let mut expected = BTreeSet::from(["instructions.txt".to_owned(), "targets.txt".to_owned()]);
    expected
        .extend(xtask::releases::RECORDED_RELEASES.map(|version| format!("runtime-{version}.txt")));
    for program in PROGRAMS {
        expected.insert(match program.keeps {
            Kept::Evidence => program.name.to_owned(),
            Kept::Output | Kept::CheckedOutput => format!("{}.txt", program.name),
        });
    }
    assert_eq!(common::file_names(&tests().join("recorded")), expected);
}

/// The recorder has made sure that each build printed the same alone, on an `sm_90` GPU.
#[test]
fn a_kernel_is_checked_only_as_the_code_that_the_driver_runs() {
    let expected = "\
-gencode arch=compute_75,code=compute_75 -gencode arch=compute_90,code=sm_90: 900 fused; its only PTX is for another GPU
-gencode arch=compute_75,code=compute_75 -gencode arch=compute_75,code=sm_90: 750 fused; checked
-gencode arch=compute_90,code=compute_90 -gencode arch=compute_90a,code=sm_90a: 901 fused; its only PTX is for another GPU
-arch=sm_90a: 901 fused; checked
-arch=sm_90 -rdc=true: 900 fused; checked
-arch=sm_90 -Xptxas --fmad=false: 900 apart; checked
-arch=sm_90 -Xptxas -O0: 900 apart; checked
-arch=sm_90 -Xptxas -dlcm=cg: 900 fused; checked
-arch=sm_90 -Xptxas -dscm=wt: 900 fused; it was assembled with `-dscm=wt`
";
    assert_eq!(
        fs::read_to_string(tests().join("recorded/targets.txt")).unwrap(),
        expected
    );
}

/// Every number in the evidence, but for those of its stacks.
fn numbers(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(numbers).collect(),
        Value::Object(fields) => fields
            .iter_mut()
            .filter(|(name, _)| *name != "stack")
            .flat_map(|(_, field)| numbers(field))
            .collect(),
        Value::Number(_) => vec![value],
        _ => Vec::new(),
    }
}

static ALL_EVIDENCE: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let mut all = Vec::new();
    for program in programs_with_evidence() {
        let recordings = recordings(program);
        for scenario in recordings.names().unwrap() {
            let evidence = recordings.load(&scenario).unwrap();
            all.push(serde_json::to_value(evidence).unwrap());
        }
    }
    all
});

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..Default::default()
    })]

    /// A program can overwrite the ledger, so any number in the evidence may be wild.
    #[test]
    fn wild_numbers_never_lose_a_crash(
        choice in any::<Index>(),
        changes in prop::collection::vec((any::<Index>(), select(vec![0, 1, 200, u64::MAX])), 1..8),
    ) {
        let mut recording = choice.get(&ALL_EVIDENCE).clone();
        let mut numbers = numbers(&mut recording);
        for (index, value) in changes {
            **index.get_mut(&mut numbers) = value.into();
        }
        // A number that does not fit its field makes no evidence, and does not count as a case.
        let loaded = serde_json::from_value::<Evidence>(recording);
        prop_assume!(loaded.is_ok());
        let evidence = loaded.unwrap();
        let report = cuwhy_rules::diagnose(&evidence, &[]);
        common::assert_no_own_failure(&report);
        let shown = cuwhy_report::terminal::render(&report, true);
        let has_crash = evidence.processes.iter().any(|process| process.crash.is_some());
        prop_assert!(!has_crash || shown.contains("error"));
    }
}
