//! Turns the evidence of a run into a report.

use cuwhy_evidence::{Evidence, Gap, Process, Work, contain};

use crate::context::RunContext;
use crate::diagnosis::{Diagnosis, is_same};
use crate::kinds::{RULES, Rules, timeout};
use crate::source::Sources;
use crate::words::{module, plural};
use crate::{Allowance, Finding, Report, SCHEMA, Versions, details, gaps};

pub fn diagnose(evidence: &Evidence, allowances: &[Allowance]) -> Report {
    diagnose_with(&RULES, evidence, allowances)
}

fn diagnose_with(rules: &Rules, evidence: &Evidence, allowances: &[Allowance]) -> Report {
    let sources = Sources::new(&evidence.sources);
    let mut own_failures = Vec::new();
    let mut findings = of_all_processes(rules, evidence, &sources, &mut own_failures);

    let work = Work::Analysis("where the threads were when the time ran out".into());
    match contain(work, || timeout::describe(evidence, &sources)) {
        Ok(finding) => findings.extend(finding),
        Err(gap) => own_failures.push(gap),
    }
    for finding in &mut findings {
        let Some(cause) = &finding.cause else {
            continue;
        };
        let work = Work::Fixes(cause.file.clone());
        if let Err(gap) = contain(work, || finding.sketch_edits(&sources, |_| true)) {
            own_failures.push(gap);
        }
    }

    let processes = &evidence.processes;
    let mut failures = processes.iter().flat_map(|process| &process.failures);
    let found_no_gpu = failures.any(|failure| failure.error().is_for_want_of_a_gpu());
    let mut report = Report {
        schema: SCHEMA,
        program: evidence.program.clone(),
        ending: evidence.ending,
        totals: evidence.totals,
        was_emulated: evidence.was_emulated,
        lacked_a_gpu: found_no_gpu && !evidence.was_emulated,
        lacked_lines: evidence
            .gaps
            .iter()
            .any(|gap| matches!(gap, Gap::NoDebugInfo(_) | Gap::NoLineInfo(_))),
        abandoned: evidence.abandoned.clone(),
        findings,
        versions: Versions {
            driver: processes.iter().find_map(|process| process.driver.version),
            runtime: processes
                .iter()
                .find_map(|process| process.driver.runtime_version),
            ..Versions::default()
        },
        ..Report::default()
    };
    report.conclude(&sources, &evidence.sources, allowances);
    if report.findings.is_empty() {
        report.survived_failures = details::first_failures(processes);
    }
    report.not_checked = gaps::not_checked(evidence, &report.findings);
    own_failures.sort();
    own_failures.dedup();
    for gap in &own_failures {
        report.add_gap(gap);
    }
    report
}

/// A finding, and in how many processes it was made.
struct Repeated {
    finding: Finding,
    processes: u64,
}

fn of_all_processes(
    rules: &Rules,
    evidence: &Evidence,
    sources: &Sources,
    own_failures: &mut Vec<Gap>,
) -> Vec<Finding> {
    let mut all = Vec::new();
    for process in &evidence.processes {
        let context = RunContext {
            process,
            sources,
            ended_badly: evidence.ending.status() != 0,
            was_emulated: evidence.was_emulated,
        };
        let mut diagnosis = Diagnosis::new(&context, rules);
        let work = Work::Analysis(format!("what went wrong in `{}`", process.name));
        match contain(work, || diagnosis.findings()) {
            Ok(findings) => {
                for finding in findings {
                    add(&mut all, finding, process);
                }
            }
            Err(gap) => own_failures.push(gap),
        }
        own_failures.append(&mut diagnosis.own_failures);
    }
    all.into_iter().map(with_count).collect()
}

fn add(all: &mut Vec<Repeated>, mut finding: Finding, process: &Process) {
    if let Some(earlier) = all
        .iter_mut()
        .find(|earlier| is_same(&earlier.finding, &finding))
    {
        earlier.finding.ranks.extend(process.rank);
        earlier.processes += 1;
        return;
    }
    finding.ranks.extend(process.rank);
    if process.is_child && process.rank.is_none() {
        let name = module(&process.name);
        finding.note(text!(
            "this happened in `{name}`, a process that the command started"
        ));
    }
    all.push(Repeated {
        finding,
        processes: 1,
    });
}

fn with_count(
    Repeated {
        mut finding,
        processes,
    }: Repeated,
) -> Finding {
    finding.ranks.sort_unstable();
    finding.ranks.dedup();
    let already_named = finding.ranks.len().max(1) as u64;
    if processes > already_named {
        let others = plural(processes - 1, "other process");
        finding.note(text!("the same happened in {others}"));
    }
    finding
}

#[cfg(test)]
mod tests {
    use cuwhy_evidence::{Frame, KernelFault, Launch, Problem, Stack};

    use super::*;
    use crate::Kind;
    use crate::kernel::Scene;
    use crate::kinds::{device_assert, interrupted};

    #[test]
    fn a_rule_that_panics_costs_only_the_explanation_of_its_own_incident() {
        fn faulty(scene: &Scene) -> Option<Finding> {
            assert!(!matches!(scene.fault.problem, Problem::Trap));
            None
        }
        let fault = |problem, offset| KernelFault {
            launch: Launch {
                kernel: "scale".into(),
                ..Launch::default()
            },
            block: [0; 3],
            thread: [0; 3],
            stack: Stack(vec![Frame {
                offset,
                is_users: true,
                ..Frame::default()
            }]),
            problem,
            ended_the_run: false,
            trail: Default::default(),
        };
        let process = Process {
            kernel_faults: vec![
                fault(Problem::Trap, 1),
                fault(
                    Problem::Interrupted {
                        whole_seconds: None,
                    },
                    2,
                ),
            ],
            ..Process::default()
        };
        let evidence = Evidence {
            processes: vec![process],
            ..Evidence::default()
        };
        let rules = Rules {
            kernel: &[faulty, device_assert::in_kernel, interrupted::in_kernel],
            ..RULES
        };
        let kinds = |report: &Report| -> Vec<Kind> {
            report
                .findings
                .iter()
                .map(|finding| finding.kind.clone())
                .collect()
        };

        let whole = diagnose(&evidence, &[]);
        assert_eq!(kinds(&whole), [Kind::DeviceAssert, Kind::Interrupted]);
        assert!(whole.not_checked.is_empty());

        let damaged = diagnose_with(&rules, &evidence, &[]);
        assert_eq!(kinds(&damaged), [Kind::UnexplainedCrash, Kind::Interrupted]);
        assert_eq!(damaged.exit_status(), 1);
        assert!(
            damaged.not_checked[0].starts_with("why kernel `scale` went wrong: a bug in cuwhy")
        );
    }
}
