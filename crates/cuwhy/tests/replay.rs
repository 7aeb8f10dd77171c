//! Evidence that was recorded on a GPU, put through today's rules.
#![cfg(test)]

mod common;

use std::collections::BTreeMap;
use std::fs;

use common::programs;
use common::scenarios::{self, Detail};
use cuwhy_evidence::{Evidence, Source};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

/// By `PROGRAM.SCENARIO`.
fn recordings() -> BTreeMap<String, Value> {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let path = entry.unwrap().path();
        (
            path.file_stem().unwrap().to_str().unwrap().to_owned(),
            serde_json::from_slice(&fs::read(&path).unwrap()).unwrap(),
        )
    };
    fs::read_dir(programs().join("../recorded"))
        .unwrap()
        .filter(|it| it.as_ref().unwrap().path().extension().unwrap() == "json")
        .map(read)
        .collect()
}

/// A recording leaves out the program's text, so a program that is edited must be recorded again.
fn evidence(program: &str, recording: Value) -> Option<Evidence> {
    let mut evidence: Evidence = serde_json::from_value(recording).ok()?;
    let file = format!("{program}.cu");
    evidence.sources.insert(
        file.clone(),
        Source::Text(fs::read_to_string(programs().join(file)).unwrap()),
    );
    Some(evidence)
}

#[test]
fn each_recorded_scenario_gets_its_diagnosis() {
    let (mut recordings, mut complaints) = (recordings(), Vec::new());
    for program in ["gpu", "causes", "faults", "hardware", "unnoticed"] {
        let scenarios = scenarios::parse(
            &fs::read_to_string(programs().join(format!("{program}.cu"))).unwrap(),
        );
        for scenario in scenarios
            .iter()
            .filter(|scenario| scenario.applies_to("gpu"))
        {
            let recording = recordings
                .remove(&format!("{program}.{}", scenario.name))
                .expect("run `cargo xtask record` on a GPU");
            let report = cuwhy_rules::diagnose(&evidence(program, recording).unwrap(), &[]);
            complaints.extend(scenario.complaint(&report, Detail::Words));
        }
    }
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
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
        fs::read_to_string(programs().join("../recorded/targets.txt")).unwrap(),
        expected
    );
}

fn numbers(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(numbers).collect(),
        Value::Object(fields) => fields
            .iter_mut()
            .filter(|(name, _)| *name != "stack")
            .flat_map(|(_, it)| numbers(it))
            .collect(),
        Value::Number(_) => vec![value],
        _ => Vec::new(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    /// A program can overwrite the ledger, so any number in the evidence may be wild.
    #[test]
    fn wild_numbers_never_lose_a_crash(
        choice in any::<prop::sample::Index>(),
        changes in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(vec![0, 1, 200, u64::MAX])), 1..8),
    ) {
        static RECORDINGS: std::sync::LazyLock<Vec<(String, Value)>> = std::sync::LazyLock::new(|| recordings().into_iter().collect());
        let (name, mut recording) = choice.get(&RECORDINGS).clone();
        let mut numbers = numbers(&mut recording);
        for (index, value) in changes {
            **index.get_mut(&mut numbers) = value.into();
        }
        if let Some(evidence) = evidence(name.split('.').next().unwrap(), recording) {
            let report = cuwhy_rules::diagnose(&evidence, &[]);
            let shown = cuwhy_report::terminal::render(&report, true);
            prop_assert!(evidence.processes.iter().all(|process| process.crash.is_none()) || shown.contains("error"));
        }
    }
}
