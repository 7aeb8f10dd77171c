//! Decides which fixes are safe, and works out the files that they give.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cuwhy_evidence::Source;
use cuwhy_rules::{Finding, Grade, Report, Severity, hash_of_source};

use crate::parse::Overlays;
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
        Some((file.clone(), edits::apply(&bytes, all().filter(|it| it.at.file == *file))?))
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

/// A fix stays safe only if the files with it give no finding that they did not give before.
pub(crate) fn grade(checker: &Checker, before: &Report, findings: &mut [Finding]) -> Result<(), Error> {
    let holds = |chosen: &[usize], findings: &[Finding]| {
        let chosen: Vec<_> = chosen.iter().map(|&it| &findings[it]).collect();
        let Some(overlays) = edited(&chosen) else { return Ok(false) };
        let is_left = |old: &&Finding| !chosen.iter().any(|it| (&it.kind, &it.cause) == (&old.kind, &old.cause));
        let (allowed, after) = (counts(before.findings.iter().filter(is_left)), checker.report(&overlays)?);
        Ok::<_, Error>(counts(after.findings.iter()).into_iter().all(|(kind, count)| allowed.get(kind) >= Some(&count)))
    };
    let candidates: Vec<_> = (0..findings.len()).filter(|&it| findings[it].fix == Some(Grade::Safe)).collect();
    if candidates.is_empty() || holds(&candidates, findings)? {
        return Ok(());
    }
    let mut accepted = Vec::new();
    for (trial, &index) in candidates.iter().enumerate() {
        accepted.push(index);
        if trial >= TRIAL_LIMIT || candidates.len() == 1 || !holds(&accepted, findings)? {
            accepted.pop();
            findings[index].fix = Some(Grade::NeedsReview);
        }
    }
    Ok(())
}

/// It is a source file, it belongs to whoever runs cuwhy, and no package put it there.
fn is_own(path: &Path) -> bool {
    const INSTALLED: [&str; 4] = ["/usr/local/include/", "/usr/local/cuda", "/site-packages/", "/dist-packages/"];
    let Ok(real) = path.canonicalize() else { return false };
    let owners = [&real, Path::new("/proc/self")].map(|it| it.metadata().ok().map(|it| it.uid()));
    let text = real.to_string_lossy();
    let is_installed = !cuwhy_debuginfo::is_users_file(&text) || INSTALLED.iter().any(|it| text.contains(it));
    inputs::language(&real).is_some() && !is_installed && (owners[0] == owners[1] || owners[1] == Some(0))
}

fn safe(report: &Report) -> Vec<&Finding> {
    report.findings.iter().filter(|it| it.fix == Some(Grade::Safe)).collect()
}

fn ensure_unchanged(report: &Report) -> Result<(), Error> {
    for file in safe(report).iter().flat_map(|it| &it.edits).map(|it| &it.at.file).collect::<BTreeSet<_>>() {
        Path::new(file).metadata().map_err(|error| Error::Unreadable(file.into(), error))?;
        is_own(file.as_ref()).then_some(()).ok_or_else(|| Error::NotOwn(file.into()))?;
        match Source::of_bytes(&inputs::read(file.as_ref(), inputs::SOURCE_LIMIT)?) {
            Source::Text(text) if report.source_hashes.get(file) == Some(&hash_of_source(&text)) => {}
            _ => return Err(Error::Changed(file.into())),
        }
    }
    Ok(())
}

/// A run does not parse the sources, so the fixes in its report are put to the test here.
pub fn grade_saved(report: &mut Report, options: &Options) -> Result<(), Error> {
    ensure_unchanged(report)?;
    let places = safe(report)
        .into_iter()
        .flat_map(|it| it.edits.iter().map(|it| &it.at).chain(it.labels.iter().map(|it| &it.at)));
    let files: BTreeSet<_> = places.map(|it| PathBuf::from(&it.file)).filter(|it| is_own(it)).collect();
    if files.is_empty() || report.checked_files.is_some() {
        return Ok(());
    }
    let checker = Checker::new(inputs::sources(&Vec::from_iter(files), options)?, options)?;
    let before = checker.report(&Overlays::new())?;
    match before.findings.iter().find(|it| it.kind == "syntax-error") {
        Some(error) => Err(Error::Unverified(error.message.clone())),
        None => grade(&checker, &before, &mut report.findings),
    }
}

/// What the safe fixes make of each file.
pub fn changes(report: &Report) -> Result<Vec<Change>, Error> {
    ensure_unchanged(report)?;
    let change = |(file, new): (String, _)| {
        Ok(Change { old: inputs::read(file.as_ref(), inputs::SOURCE_LIMIT)?, path: file.into(), new })
    };
    edited(&safe(report)).ok_or(Error::Clash)?.into_iter().map(change).collect()
}
