//! Joins the reports of a parallel job's processes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use cuwhy_evidence::Ending;

use crate::{Finding, Report, words};

/// "ranks 0 to 2, 7 and 12"
pub fn rank_list(ranks: &[u32]) -> String {
    const SHOWN: usize = 12;
    let mut parts = Vec::new();
    for run in ranks.chunk_by(|rank, next| rank.checked_add(1) == Some(*next)) {
        match run {
            [first, _, .., last] => parts.push(text!("{first} to {last}")),
            _ => parts.extend(run.iter().map(|rank| text!("{rank}"))),
        }
    }
    if parts.len() > SHOWN {
        parts.truncate(SHOWN);
        parts.push(text!(
            "others, {} in all",
            words::number(ranks.len() as u64)
        ));
    }
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", words::list(parts))
}

/// Findings of one kind and one cause become one. Each report's root cause stays ahead of the rest.
pub fn merge(reports: Vec<Report>) -> Option<Report> {
    let mut reports = reports.into_iter();
    let mut merged = reports.next()?;
    if reports.len() == 0 {
        return Some(merged);
    }
    let mut all: Vec<(usize, Finding)> = merged.findings.drain(..).enumerate().collect();
    for mut report in reports {
        all.extend(report.findings.drain(..).enumerate());
        add_all_but_findings(&mut merged, report);
    }
    all.sort_by_key(|(position, finding)| (*position, finding.ranks.first().copied()));

    let mut positions = HashMap::new();
    for (_, finding) in all {
        let line = finding.cause.clone().or(finding.site.clone());
        // With no debug info, the instruction stands for the line.
        let instruction = match finding.stack.user_frame() {
            Some(frame) if line.is_none() => Some((frame.module.clone(), frame.offset)),
            _ => None,
        };
        match positions.entry((finding.kind.clone(), line, instruction)) {
            Entry::Vacant(entry) => {
                entry.insert(merged.findings.len());
                merged.findings.push(finding);
            }
            Entry::Occupied(entry) => merged.findings[*entry.get()].ranks.extend(finding.ranks),
        }
    }
    for finding in &mut merged.findings {
        finding.ranks.sort_unstable();
        finding.ranks.dedup();
    }
    merged
        .not_checked
        .sort_by(|first, second| str::cmp(first, second));
    merged.not_checked.dedup();
    Some(merged)
}

fn add_all_but_findings(merged: &mut Report, report: Report) {
    let (sum, more) = (&mut merged.totals, report.totals);
    sum.processes = sum.processes.saturating_add(more.processes);
    sum.calls = sum.calls.saturating_add(more.calls);
    sum.failed_calls = sum.failed_calls.saturating_add(more.failed_calls);
    sum.launches = sum.launches.saturating_add(more.launches);
    merged.allowed = merged.allowed.saturating_add(report.allowed);
    merged.abandoned = merged.abandoned.take().or(report.abandoned);
    merged.lacked_a_gpu |= report.lacked_a_gpu;
    merged.lacked_lines |= report.lacked_lines;
    if merged.survived_failures.is_empty() {
        merged.survived_failures = report.survived_failures;
    }
    merged.source_hashes.extend(report.source_hashes);
    merged.not_checked.extend(report.not_checked);
    if gravity(report.ending) > gravity(merged.ending) {
        merged.ending = report.ending;
    }
}

/// A launcher ends the healthy ranks with SIGKILL or SIGTERM, so those say less than any other failure.
fn gravity(ending: Ending) -> u8 {
    const KILLED: u8 = 128 + 9;
    const TERMINATED: u8 = 128 + 15;
    match ending.status() {
        0 => 0,
        KILLED | TERMINATED => 1,
        _ => 2,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn runs_of_ranks_are_folded() {
        let lists = [&[4][..], &[3, 7, 12], &[0, 1, 2, 3, 8, 9]].map(super::rank_list);
        assert_eq!(
            lists,
            ["rank 4", "ranks 3, 7 and 12", "ranks 0 to 3, 8 and 9"]
        );
    }
}
