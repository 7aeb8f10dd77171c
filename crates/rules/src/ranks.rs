//! Joins the reports of a parallel job's processes.

use std::collections::HashMap;

use cuwhy_evidence::Ending;

use crate::{Finding, Report, words};

/// "ranks 0 to 2, 7 and 12"
pub fn rank_list(ranks: &[u32]) -> String {
    const SHOWN: usize = 12;
    let runs = ranks
        .chunk_by(|a, b| a.checked_add(1) == Some(*b))
        .flat_map(|run| match run {
            [first, _, .., last] => vec![format!("{first} to {last}")],
            _ => run.iter().map(u32::to_string).collect(),
        });
    let mut runs: Vec<_> = runs.collect();
    if runs.len() > SHOWN {
        runs.splice(
            SHOWN..,
            [format!(
                "others, {} in all",
                words::number(ranks.len() as u64)
            )],
        );
    }
    format!(
        "rank{} {}",
        if ranks.len() == 1 { "" } else { "s" },
        words::list(runs)
    )
}

/// Findings of one kind and one cause become one. Each report's root cause stays ahead of the rest.
pub fn merge(reports: Vec<Report>) -> Option<Report> {
    let mut reports = reports.into_iter();
    let mut merged = reports.next()?;
    if reports.len() == 0 {
        return Some(merged);
    }
    let mut all: Vec<(usize, Finding)> = merged.findings.drain(..).enumerate().collect();
    for report in reports {
        all.extend(report.findings.into_iter().enumerate());
        merged.totals.processes = merged
            .totals
            .processes
            .saturating_add(report.totals.processes);
        merged.totals.calls = merged.totals.calls.saturating_add(report.totals.calls);
        merged.totals.failed_calls = merged
            .totals
            .failed_calls
            .saturating_add(report.totals.failed_calls);
        merged.totals.launches = merged
            .totals
            .launches
            .saturating_add(report.totals.launches);
        merged.allowed = merged.allowed.saturating_add(report.allowed);
        merged.abandoned = merged.abandoned.or(report.abandoned);
        merged.lacked_a_gpu |= report.lacked_a_gpu;
        merged.source_hashes.extend(report.source_hashes);
        merged.not_checked.extend(report.not_checked);
        // A launcher ends the healthy ranks with SIGTERM or SIGKILL.
        let weight = |ending: Ending| match ending.status() {
            0 => 0,
            137 | 143 => 1,
            _ => 2,
        };
        merged.ending =
            std::cmp::max_by_key(report.ending, merged.ending, |&ending| weight(ending));
    }
    all.sort_by_key(|(position, finding)| (*position, finding.ranks.first().copied()));
    let mut places: HashMap<_, usize> = HashMap::new();
    for (_, finding) in all {
        let at = finding
            .cause
            .as_ref()
            .or(finding.site.as_ref())
            .map(|at| (at.file.clone(), at.line));
        let code = finding
            .stack
            .user_frame()
            .filter(|_| at.is_none())
            .map(|frame| (frame.module.clone(), frame.offset));
        match *places
            .entry((finding.kind.clone(), at, code))
            .or_insert(merged.findings.len())
        {
            place if place == merged.findings.len() => merged.findings.push(finding),
            place => merged.findings[place].ranks.extend(finding.ranks),
        }
    }
    for finding in &mut merged.findings {
        finding.ranks.sort_unstable();
        finding.ranks.dedup();
    }
    merged.not_checked.sort();
    merged.not_checked.dedup();
    Some(merged)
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
