//! Turns the incidents that `cuwhy check` has found into a report.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use cuwhy_evidence::mistakes::Mistake;
use cuwhy_evidence::{Approach, Incident, InspectedBinary, Inspection, Work, contain};

use crate::source::Sources;
use crate::{Allowance, Finding, Kind, Report, SCHEMA, gaps, kinds, words};

pub fn review(inspection: &Inspection, allowances: &[Allowance]) -> Report {
    review_with(kinds::word_prediction, inspection, allowances)
}

fn review_with(
    word: fn(&Sources, &Mistake) -> Finding,
    inspection: &Inspection,
    allowances: &[Allowance],
) -> Report {
    let sources = Sources::new(&inspection.sources);
    let mut gaps = inspection.gaps.clone();
    let mut findings = Vec::new();
    for incident in &inspection.incidents {
        let subject = match &incident.site {
            Some(site) => format!("what is wrong at {}", words::line(site)),
            None => "one of the mistakes that were found".into(),
        };
        let worded = contain(Work::Analysis(subject), || {
            place(word(&sources, &incident.mistake), &sources, incident)
        });
        match worded {
            Ok(finding) => findings.push(finding),
            Err(gap) => gaps.push(gap),
        }
    }
    gaps.dedup();

    let mut report = Report {
        schema: SCHEMA,
        checked_files: Some(inspection.files),
        findings: one_for_each_cause(findings),
        facts: inspection.binaries.iter().map(where_it_runs).collect(),
        not_checked: gaps.iter().map(gaps::sentence).collect(),
        ..Report::default()
    };
    report.conclude(&sources, &inspection.sources, allowances);
    report
}

/// Says where the mistake takes effect, and how the program gets there.
fn place(mut finding: Finding, sources: &Sources, incident: &Incident) -> Finding {
    // The source shows all that leads to a mistake, so one of its lines is always the cause.
    finding.blame_first_label();
    finding.site = incident.site.clone().or(finding.cause.clone());
    finding.function.clone_from(&incident.function);
    match &incident.reached_by {
        Some(Approach::Call(call)) => finding.mark(sources.call_label(call, "called here")),
        Some(Approach::Launch(launch)) => finding.mark(sources.call_label(launch, "launched here")),
        None => {}
    }
    // The other repairs get their edits from the syntax tree.
    finding.sketch_edits(sources, |repair| !repair.needs_syntax());
    finding
}

fn where_it_runs(binary: &InspectedBinary) -> String {
    let path = &binary.path;
    match &binary.targets {
        Some(targets) => format!("`{path}` runs on {}", words::gpus(targets)),
        None => format!("`{path}` has no GPU code of its own"),
    }
}

/// Keeps the gravest and fullest finding of each kind and cause, and puts errors first.
fn one_for_each_cause(findings: Vec<Finding>) -> Vec<Finding> {
    const OVERRUNS: [Kind; 3] = [
        Kind::CopyOverrun,
        Kind::HostOutOfBounds,
        Kind::KernelOutOfBounds,
    ];
    let mut kept: Vec<Finding> = Vec::new();
    let mut positions = HashMap::new();
    let mut overrun_sites = HashSet::new();
    for finding in findings {
        let mut family = finding.kind.clone();
        if OVERRUNS.contains(&finding.kind) {
            // However many ways one access misses, it is one mistake.
            if !overrun_sites.insert((finding.site.clone(), family, finding.severity)) {
                continue;
            }
            // And so it is however many accesses and copies show that one array is too small.
            family = Kind::CopyOverrun;
        }
        let Some(cause) = finding.labels.first() else {
            kept.push(finding);
            continue;
        };
        match positions.entry((family, cause.at.clone(), cause.span.clone())) {
            Entry::Vacant(entry) => {
                entry.insert(kept.len());
                kept.push(finding);
            }
            Entry::Occupied(entry) => {
                let earlier = &mut kept[*entry.get()];
                if says_more(&finding, earlier) {
                    *earlier = finding;
                }
            }
        }
    }
    kept.sort_by_key(|finding| finding.severity);
    kept
}

fn says_more(finding: &Finding, earlier: &Finding) -> bool {
    if finding.severity == earlier.severity {
        finding.repairs.len() > earlier.repairs.len()
    } else {
        finding.severity < earlier.severity
    }
}

#[cfg(test)]
mod tests {
    use cuwhy_evidence::Location;
    use cuwhy_evidence::mistakes::{KernelsWithoutPtx, PointerComparison};

    use super::*;

    #[test]
    fn a_wording_that_panics_costs_only_its_own_finding() {
        fn word(sources: &Sources, mistake: &Mistake) -> Finding {
            assert!(!matches!(mistake, Mistake::PointerComparison(_)));
            kinds::word_prediction(sources, mistake)
        }
        let line = Location {
            file: "a.cu".into(),
            line: 7,
        };
        let lost = Incident {
            site: Some(line.clone()),
            ..Incident::anywhere(PointerComparison { line })
        };
        let kept = Incident::anywhere(KernelsWithoutPtx {
            binary: "app".into(),
            kernels: vec!["scale".into()],
        });
        let inspection = Inspection {
            incidents: vec![lost, kept],
            ..Inspection::default()
        };

        let report = review_with(word, &inspection, &[]);
        let kinds: Vec<_> = report
            .findings
            .iter()
            .map(|finding| &finding.kind)
            .collect();
        assert_eq!(kinds, [&Kind::UncheckedKernel]);
        assert!(report.not_checked[0].starts_with("what is wrong at a.cu:7: a bug in cuwhy"));
    }
}
