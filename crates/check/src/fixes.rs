//! Decides which fixes are safe, and works out the files that they give.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cuwhy_debuginfo::{KnownCode, is_users};
use cuwhy_evidence::{Gap, Source};
use cuwhy_rules::{Finding, Grade, Kind, Repair, Report, Severity, hash_of_source};

use crate::parse::{Overlays, Parsed};
use crate::sources::SourceChecker;
use crate::{CheckError, Options, edits, inputs};

/// Each trial parses again, so only so many fixes are tried one by one.
const TRIAL_LIMIT: usize = 16;

pub struct Change {
    pub path: PathBuf,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

/// `None` if an edit does not fit its file, or two clash.
fn edited(findings: &[&Finding]) -> Option<Overlays> {
    let mut by_file = BTreeMap::<&String, Vec<_>>::new();
    for edit in findings.iter().flat_map(|finding| &finding.edits) {
        by_file.entry(&edit.at.file).or_default().push(edit);
    }
    let mut overlays = Overlays::new();
    for (file, edits) in by_file {
        let bytes = inputs::read(file.as_ref(), inputs::SOURCE_LIMIT).ok()?;
        overlays.insert(file.clone(), edits::apply(&bytes, edits.into_iter())?);
    }
    Some(overlays)
}

/// Advice does not count.
fn count_by_kind<'f>(findings: impl Iterator<Item = &'f Finding>) -> BTreeMap<&'f Kind, usize> {
    let mut counts = BTreeMap::new();
    for finding in findings {
        if finding.severity != Severity::Advice {
            *counts.entry(&finding.kind).or_default() += 1;
        }
    }
    counts
}

/// `None` if the files no longer compile.
fn parse_with_edits(
    checker: &SourceChecker,
    chosen: &[&Finding],
) -> Result<Option<(Vec<Parsed>, Overlays)>, CheckError> {
    let Some(overlays) = edited(chosen) else {
        return Ok(None);
    };
    let parsed = checker.parse_with(&overlays)?;
    Ok(parsed.map(|parsed| (parsed, overlays)))
}

/// Whether the files compile with these fixes, and give no finding that they did not give before.
fn holds(
    checker: &SourceChecker,
    before: &Report,
    chosen: &[&Finding],
) -> Result<bool, CheckError> {
    let Some((parsed, overlays)) = parse_with_edits(checker, chosen)? else {
        return Ok(false);
    };
    let inspection = checker.inspect_with(parsed, &overlays)?;
    // What was lost may have held a new finding.
    if inspection
        .gaps
        .iter()
        .any(|gap| matches!(gap, Gap::OwnFailure { .. }))
    {
        return Ok(false);
    }
    let after = checker.review(&inspection);
    let is_fixed = |old: &Finding| {
        chosen
            .iter()
            .any(|fixed| fixed.kind == old.kind && fixed.cause == old.cause)
    };
    let left = count_by_kind(before.findings.iter().filter(|old| !is_fixed(old)));
    let found = count_by_kind(after.findings.iter());
    Ok(found
        .into_iter()
        .all(|(kind, count)| left.get(kind) >= Some(&count)))
}

fn with_grade(findings: &[Finding], grade: Grade) -> Vec<usize> {
    (0..findings.len())
        .filter(|&index| findings[index].fix == Some(grade))
        .collect()
}

fn pick<'f>(findings: &'f [Finding], indices: &[usize]) -> Vec<&'f Finding> {
    indices.iter().map(|&index| &findings[index]).collect()
}

/// Safe fixes are applied together, so those that stay safe have been tried together.
fn try_safe_fixes(
    checker: &SourceChecker,
    before: &Report,
    findings: &mut [Finding],
) -> Result<(), CheckError> {
    let candidates = with_grade(findings, Grade::Safe);
    if candidates.is_empty() || holds(checker, before, &pick(findings, &candidates))? {
        return Ok(());
    }
    let mut accepted = Vec::new();
    for (trial, &index) in candidates.iter().enumerate() {
        accepted.push(index);
        if trial >= TRIAL_LIMIT
            || candidates.len() == 1
            || !holds(checker, before, &pick(findings, &accepted))?
        {
            accepted.pop();
            findings[index].fix = Some(Grade::NeedsReview);
        }
    }
    Ok(())
}

/// Takes away the other edits that don't compile, which are found by halving.
fn try_other_fixes(checker: &SourceChecker, findings: &mut [Finding]) -> Result<(), CheckError> {
    let mut groups = vec![with_grade(findings, Grade::NeedsReview)];
    for _ in 0..TRIAL_LIMIT {
        let Some(group) = groups.pop().filter(|group| !group.is_empty()) else {
            break;
        };
        if parse_with_edits(checker, &pick(findings, &group))?.is_some() {
            continue;
        }
        if let [index] = group[..] {
            (findings[index].fix, findings[index].edits) = (None, Vec::new());
        } else {
            let (first, second) = group.split_at(group.len() / 2);
            groups.extend([second.to_vec(), first.to_vec()]);
        }
    }
    Ok(())
}

/// Makes the findings' edits, and grades them. The syntax tree shows that a fix is safe; a trial can only show that it
/// is not.
pub(crate) fn work_out(
    checker: &SourceChecker,
    before: &Report,
    report: &mut Report,
) -> Result<(), CheckError> {
    for gap in checker.mend(&mut report.findings)? {
        report.add_gap(&gap);
    }
    try_safe_fixes(checker, before, &mut report.findings)?;
    try_other_fixes(checker, &mut report.findings)
}

/// It is a source file, it belongs to whoever runs cuwhy, and no package put it there.
fn may_edit(path: &Path) -> bool {
    const ROOT: u32 = 0;
    let Ok(real) = path.canonicalize() else {
        return false;
    };
    let owner_of = |path: &Path| path.metadata().ok().map(|file| file.uid());
    let user = owner_of(Path::new("/proc/self"));
    let is_owned = owner_of(&real) == user || user == Some(ROOT);
    is_owned
        && inputs::language(&real).is_some()
        && is_users(KnownCode::in_source(&real.to_string_lossy()))
}

fn safe(report: &Report) -> Vec<&Finding> {
    pick(&report.findings, &with_grade(&report.findings, Grade::Safe))
}

fn ensure_unchanged<'r>(
    report: &Report,
    files: impl Iterator<Item = &'r String>,
) -> Result<(), CheckError> {
    for file in files.collect::<BTreeSet<_>>() {
        let path = Path::new(file);
        if let Err(error) = path.metadata() {
            return Err(CheckError::Unreadable(path.into(), error));
        }
        if !may_edit(path) {
            return Err(CheckError::NotOwn(path.into()));
        }
        match Source::of_bytes(&inputs::read(path, inputs::SOURCE_LIMIT)?) {
            Source::Text(text)
                if report.source_hashes.get(file) == Some(&hash_of_source(&text)) => {}
            _ => return Err(CheckError::Changed(path.into())),
        }
    }
    Ok(())
}

/// A run does not parse the sources, so the fixes for its findings are worked out here.
pub fn work_out_saved(report: &mut Report, options: &Options) -> Result<(), CheckError> {
    if safe(report)
        .iter()
        .any(|finding| finding.repairs.is_empty())
    {
        return Err(CheckError::OldFixes);
    }
    if report.checked_files.is_some() {
        return Ok(());
    }
    for finding in &mut report.findings {
        if finding.fix.is_some() {
            finding.fix = Some(Grade::NeedsReview);
        }
    }
    let is_mendable = |finding: &&Finding| finding.repairs.iter().any(Repair::may_be_safe);
    let mendable: Vec<_> = report.findings.iter().filter(is_mendable).collect();
    let causes = mendable.iter().filter_map(|finding| finding.cause.as_ref());
    ensure_unchanged(report, causes.map(|cause| &cause.file))?;
    let files = files_to_parse(&mendable);
    if files.is_empty() {
        return Ok(());
    }
    let checker = SourceChecker::new(inputs::sources(&files, options)?, options)?;
    let before = checker.review(&checker.inspect()?);
    if let Some(error) = before
        .findings
        .iter()
        .find(|finding| finding.kind == Kind::SyntaxError)
    {
        return Err(CheckError::Unverified(error.message.to_string()));
    }
    work_out(&checker, &before, report)
}

fn files_to_parse(findings: &[&Finding]) -> Vec<PathBuf> {
    let mut marked = BTreeSet::new();
    let mut callers = BTreeSet::new();
    for finding in findings {
        let lines = finding
            .labels
            .iter()
            .map(|label| &label.at)
            .chain(&finding.cause);
        marked.extend(lines.map(|line| Path::new(&line.file)));
        let frames = finding.stack.0.iter().filter(|frame| frame.is_users);
        callers.extend(frames.filter_map(|frame| Some(Path::new(&frame.location.as_ref()?.file))));
    }
    marked.retain(|file| may_edit(file));
    // A header may not stand alone, so the sources that called it are read too.
    if marked.iter().any(|file| inputs::is_header(file)) {
        marked.extend(callers.into_iter().filter(|file| may_edit(file)));
    }
    marked.into_iter().map(PathBuf::from).collect()
}

/// What the safe fixes make of each file.
pub fn changes(report: &Report) -> Result<Vec<Change>, CheckError> {
    let safe = safe(report);
    let edits = safe.iter().flat_map(|finding| &finding.edits);
    ensure_unchanged(report, edits.map(|edit| &edit.at.file))?;
    let mut changes = Vec::new();
    for (file, new) in edited(&safe).ok_or(CheckError::Clash)? {
        let old = inputs::read(file.as_ref(), inputs::SOURCE_LIMIT)?;
        changes.push(Change {
            path: file.into(),
            old,
            new,
        });
    }
    Ok(changes)
}
