//! Holds a report against what the comments in a test program expect. See `programs/scenario.h`.

use std::fs;
use std::path::Path;

use cuwhy_evidence::Location;
use cuwhy_rules::{Finding, Report};
use xtask::scenarios::Scenario;

use super::{build, diagnose, programs, sharing, shown};

/// How much of a finding is compared.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Kind,
    /// An optimiser keeps lines, and loses some names.
    Lines,
    Words,
}

/// The scenarios of `programs/NAME.cu` that apply to a build.
pub fn of(name: &str, build_name: &str) -> Vec<Scenario> {
    let source = fs::read_to_string(programs().join(format!("{name}.cu"))).unwrap();
    let scenarios = xtask::scenarios::parse(&source, build_name);
    assert!(!scenarios.is_empty(), "{name} has none for {build_name}");
    scenarios
}

pub fn emulated(program: &Path, scenario: &str) -> Report {
    emulated_with(&[], &[], program, scenario)
}

/// With more of cuwhy's options, and with variables of the form `NAME=value`.
pub fn emulated_with(
    options: &[&str],
    variables: &[&str],
    program: &Path,
    scenario: &str,
) -> Report {
    let unhide_the_gpu = ["--emulate", "env", "-u", "CUDA_VISIBLE_DEVICES"];
    let command = [program.to_str().unwrap(), scenario];
    let arguments = [options, &unhide_the_gpu, variables, &command].concat();
    let (_, report) = diagnose(&programs(), &arguments);
    report
}

/// Runs each of a program's scenarios that applies to the build.
pub fn assert_explained_when_emulated(file: &str, flags: &str, build_name: &str, detail: Detail) {
    let program = build(file, flags);
    let mut complaints = Vec::new();
    for scenario in of(file, build_name) {
        let report = emulated(&program, &scenario.name);
        complaints.extend(complaint(&scenario, &report, detail));
    }
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

/// What is wrong with the report, followed by the report.
pub fn complaint(scenario: &Scenario, report: &Report, detail: Detail) -> Option<String> {
    let problem = problem(scenario, report, detail).or_else(|| sharing::problem(report))?;
    Some(format!(
        "=== {}: {problem}\n{}",
        scenario.name,
        shown(report)
    ))
}

fn problem(scenario: &Scenario, report: &Report, detail: Detail) -> Option<String> {
    let has_expected_gaps = match scenario.gap.as_deref() {
        None => true,
        Some("nothing") => report.not_checked.is_empty(),
        Some("only races") => report
            .not_checked
            .iter()
            .all(|gap| gap.starts_with("races")),
        Some(words) => report.not_checked.iter().any(|gap| gap.contains(words)),
    };
    if !has_expected_gaps {
        return Some(format!("expected as not checked: {:?}", scenario.gap));
    }
    let has_failed = report.exit_status() != 0;
    match (&scenario.kind, report.findings.as_slice()) {
        (None, []) if !has_failed => None,
        (None, _) => Some("a false alarm, or a failed run".into()),
        (Some(kind), [finding]) if finding.kind.as_str() == kind && has_failed => {
            problem_of_finding(scenario, finding, detail)
        }
        (Some(kind), _) => Some(format!("expected one {kind}")),
    }
}

fn problem_of_finding(scenario: &Scenario, finding: &Finding, detail: Detail) -> Option<String> {
    if detail == Detail::Kind {
        return None;
    }
    if !is_on_a_marked_line(&finding.cause, &scenario.causes) {
        return Some(format!("the cause is on one of {:?}", scenario.causes));
    }
    if scenario.has_no_cause && finding.cause.is_some() {
        return Some("no line should be named".into());
    }
    let is_on_the_trail = |line: &&u32| finding.trail.iter().any(|step| step.at.line == **line);
    if let Some(missing) = scenario.steps.iter().find(|line| !is_on_the_trail(line)) {
        return Some(format!("the trail lacks line {missing}"));
    }
    if !is_on_a_marked_line(&finding.site, &scenario.sites) {
        return Some(format!("the site is on one of {:?}", scenario.sites));
    }
    if detail == Detail::Lines {
        return None;
    }
    let said = all_words(finding);
    let missing = scenario.words.iter().find(|words| !said.contains(*words))?;
    Some(format!("it never says {missing:?}"))
}

/// Where no line is marked, any will do.
fn is_on_a_marked_line(found: &Option<Location>, marked: &[u32]) -> bool {
    marked.is_empty() || found.as_ref().is_some_and(|at| marked.contains(&at.line))
}

fn all_words(finding: &Finding) -> String {
    let mut sentences = vec![finding.message.clone()];
    sentences.extend(finding.notes.iter().cloned());
    sentences.extend(finding.labels.iter().map(|label| label.text.clone()));
    sentences.extend(finding.help.clone());

    sentences.join("\n")
}
