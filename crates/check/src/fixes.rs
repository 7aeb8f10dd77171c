//! Decides which fixes are safe, and works out the files that they give.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cuwhy_evidence::Source;
use cuwhy_rules::{Finding, Grade, Kind, Repair, Report, Severity, hash_of_source};

use crate::parse::{Overlays, Parsed};
use crate::sources::Checker;
use crate::{Error, Options, edits, inputs};

/// Each trial parses again, so only so many fixes are tried one by one.
const TRIAL_LIMIT: usize = 16;

pub struct Change {
    pub path: PathBuf,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

fn edited(findings: &[&Finding]) -> Option<Overlays> {
    let all = || findings.iter().flat_map(|it| &it.edits);
    let files: BTreeSet<_> = all().map(|it| &it.at.file).collect();
    let edit = |file: &String| {
        let bytes = inputs::read(file.as_ref(), inputs::SOURCE_LIMIT).ok()?;
        Some((
            file.clone(),
            edits::apply(&bytes, all().filter(|it| it.at.file == *file))?,
        ))
    };
    files.into_iter().map(edit).collect()
}

fn counts<'f>(findings: impl Iterator<Item = &'f Finding>) -> BTreeMap<&'f str, usize> {
    let mut counts = BTreeMap::new();
    findings
        .filter(|it| it.severity != Severity::Advice)
        .for_each(|it| *counts.entry(it.kind.as_str()).or_default() += 1);
    counts
}

fn parse_with_edits(
    checker: &Checker,
    chosen: &[&Finding],
) -> Result<Option<(Vec<Parsed>, Overlays)>, Error> {
    let Some(overlays) = edited(chosen) else {
        return Ok(None);
    };
    Ok(checker
        .parse_with(&overlays)?
        .map(|parsed| (parsed, overlays)))
}

/// Whether the files compile with these fixes, and give no finding that they did not give before.
fn holds(checker: &Checker, before: &Report, chosen: &[&Finding]) -> Result<bool, Error> {
    let Some((parsed, overlays)) = parse_with_edits(checker, chosen)? else {
        return Ok(false);
    };
    let is_left = |old: &&Finding| {
        !chosen
            .iter()
            .any(|it| (&it.kind, &it.cause) == (&old.kind, &old.cause))
    };
    let (allowed, after) = (
        counts(before.findings.iter().filter(is_left)),
        checker.report_of(parsed, &overlays)?,
    );
    Ok(counts(after.findings.iter())
        .into_iter()
        .all(|(kind, count)| allowed.get(kind) >= Some(&count)))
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
    checker: &Checker,
    before: &Report,
    findings: &mut [Finding],
) -> Result<(), Error> {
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
fn try_other_fixes(checker: &Checker, findings: &mut [Finding]) -> Result<(), Error> {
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
    checker: &Checker,
    before: &Report,
    findings: &mut [Finding],
) -> Result<(), Error> {
    checker.mend(findings)?;
    try_safe_fixes(checker, before, findings)?;
    try_other_fixes(checker, findings)
}

/// It is a source file, it belongs to whoever runs cuwhy, and no package put it there.
fn is_own(path: &Path) -> bool {
    const INSTALLED: [&str; 4] = [
        "/usr/local/include/",
        "/usr/local/cuda",
        "/site-packages/",
        "/dist-packages/",
    ];
    let Ok(real) = path.canonicalize() else {
        return false;
    };
    let owners = [&real, Path::new("/proc/self")].map(|it| it.metadata().ok().map(|it| it.uid()));
    let text = real.to_string_lossy();
    let is_installed = !cuwhy_debuginfo::is_users(cuwhy_debuginfo::KnownCode::in_source(&text))
        || INSTALLED.iter().any(|it| text.contains(it));
    inputs::language(&real).is_some()
        && !is_installed
        && (owners[0] == owners[1] || owners[1] == Some(0))
}

fn safe(report: &Report) -> Vec<&Finding> {
    report
        .findings
        .iter()
        .filter(|it| it.fix == Some(Grade::Safe))
        .collect()
}

fn ensure_unchanged<'r>(
    report: &Report,
    files: impl Iterator<Item = &'r String>,
) -> Result<(), Error> {
    for file in files.collect::<BTreeSet<_>>() {
        Path::new(file)
            .metadata()
            .map_err(|error| Error::Unreadable(file.into(), error))?;
        is_own(file.as_ref())
            .then_some(())
            .ok_or_else(|| Error::NotOwn(file.into()))?;
        match Source::of_bytes(&inputs::read(file.as_ref(), inputs::SOURCE_LIMIT)?) {
            Source::Text(text)
                if report.source_hashes.get(file) == Some(&hash_of_source(&text)) => {}
            _ => return Err(Error::Changed(file.into())),
        }
    }
    Ok(())
}

/// A run does not parse the sources, so the fixes for its findings are worked out here.
pub fn work_out_saved(report: &mut Report, options: &Options) -> Result<(), Error> {
    if safe(report)
        .iter()
        .any(|finding| finding.repairs.is_empty())
    {
        return Err(Error::OldFixes);
    }
    if report.checked_files.is_some() {
        return Ok(());
    }
    for finding in &mut report.findings {
        finding.fix = finding.fix.map(|_| Grade::NeedsReview);
    }
    let mendable: Vec<_> = report
        .findings
        .iter()
        .filter(|it| it.repairs.iter().any(Repair::may_be_safe))
        .collect();
    let causes = || mendable.iter().filter_map(|finding| finding.cause.as_ref());
    ensure_unchanged(report, causes().map(|at| &at.file))?;
    let places = causes().chain(
        mendable
            .iter()
            .flat_map(|finding| &finding.labels)
            .map(|label| &label.at),
    );
    let mut files: BTreeSet<_> = places
        .map(|at| PathBuf::from(&at.file))
        .filter(|file| is_own(file))
        .collect();
    if files.is_empty() {
        return Ok(());
    }
    // A header may not stand alone, so the sources that called it are read too.
    let callers = mendable
        .iter()
        .flat_map(|finding| &finding.stack.0)
        .filter(|frame| frame.is_users);
    let caller_files = callers
        .filter_map(|frame| frame.location.as_ref())
        .map(|at| PathBuf::from(&at.file));
    if files.iter().any(|file| inputs::is_header(file)) {
        files.extend(caller_files.filter(|file| is_own(file)));
    }
    let checker = Checker::new(inputs::sources(&Vec::from_iter(files), options)?, options)?;
    let before = checker.report()?;
    match before
        .findings
        .iter()
        .find(|it| it.kind == Kind::SyntaxError)
    {
        Some(error) => Err(Error::Unverified(error.message.clone())),
        None => work_out(&checker, &before, &mut report.findings),
    }
}

/// What the safe fixes make of each file.
pub fn changes(report: &Report) -> Result<Vec<Change>, Error> {
    ensure_unchanged(
        report,
        safe(report)
            .into_iter()
            .flat_map(|it| &it.edits)
            .map(|edit| &edit.at.file),
    )?;
    let change = |(file, new): (String, _)| {
        Ok(Change {
            old: inputs::read(file.as_ref(), inputs::SOURCE_LIMIT)?,
            path: file.into(),
            new,
        })
    };
    edited(&safe(report))
        .ok_or(Error::Clash)?
        .into_iter()
        .map(change)
        .collect()
}
