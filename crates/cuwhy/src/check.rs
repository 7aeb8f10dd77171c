//! `cuwhy check` and `cuwhy fix`.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cuwhy_check::{Change, Options};
use cuwhy_report::{Stream, json, terminal};
use cuwhy_rules::{Grade, Report, plural};

use crate::cli;
use crate::diff::Diff;
use crate::output::Outputs;

fn options_of(build: &cli::Build) -> Options {
    let mut flags = Vec::new();
    for folder in &build.includes {
        flags.push(format!("-I{folder}"));
    }
    for definition in &build.macros {
        flags.push(format!("-D{definition}"));
    }
    if let Some(standard) = &build.std {
        flags.push(format!("-std={standard}"));
    }
    Options {
        flags,
        database: build.database.clone(),
        ..Options::default()
    }
}

pub(crate) fn check(arguments: &cli::Check) -> Result<u8> {
    let outputs = Outputs::check(&arguments.output, None, &[])?;
    let prints_diff = arguments.fix || arguments.diff;
    if prints_diff && outputs.takes(Stream::Output) {
        bail!("the diff goes to the standard output, so give the report a file");
    }
    let options = Options {
        lists_advice: arguments.advice,
        allowances: crate::settings::allowances(&arguments.output)?,
        ..options_of(&arguments.build)
    };
    let check = || cuwhy_check::check(&arguments.files, &options, cuwhy_capture::open_module);
    let mut report = check()?;
    if prints_diff {
        let is_changed = repair(&report, arguments.diff)?;
        if is_changed {
            report = check()?;
        }
    }
    outputs.deliver(&report)
}

pub(crate) fn fix(path: &Path, build: &cli::Build, only_shows: bool) -> Result<u8> {
    let mut report = json::read(path)?;
    cuwhy_check::work_out_saved(&mut report, &options_of(build))?;
    repair(&report, only_shows)?;
    Ok(0)
}

/// Returns whether a file was changed.
fn repair(report: &Report, only_shows: bool) -> Result<bool> {
    let changes = cuwhy_check::changes(report)?;
    let mut drafts = Vec::new();
    if !only_shows {
        for change in &changes {
            let path = change.path.display();
            let failure = || format!("cannot edit `{path}`, so nothing was changed");
            drafts.push(draft(change).with_context(failure)?);
        }
    }
    let diff = Diff::of(&changes).context("cannot make the diff, so nothing was edited")?;
    // The diff is the way back, so nothing changes unless it could be printed.
    diff.print()
        .context("cannot print the diff, so nothing was edited")?;
    let is_changed = !drafts.is_empty();
    for (draft, path) in drafts {
        let has_other_names = path.metadata().is_ok_and(|file| file.nlink() > 1);
        draft
            .persist(&path)
            .with_context(|| format!("cannot replace `{}`", path.display()))?;
        if has_other_names {
            say(&format!(
                "`{}` was a hard link; its other names keep the old text",
                path.display()
            ));
        }
    }
    let count = |grade| {
        let graded = report
            .findings
            .iter()
            .filter(|finding| finding.fix == Some(grade));
        graded.count() as u64
    };
    let verb = if only_shows { "would apply" } else { "applied" };
    let mut summary = format!("{verb} {}", plural(count(Grade::Safe), "safe fix"));
    if is_changed {
        summary += &format!("; `{}` on this diff undoes that", diff.undo_command());
    }
    let left = count(Grade::NeedsReview);
    if left > 0 {
        summary += &format!("; {left} more to review by hand");
    }
    say(&summary);
    Ok(is_changed)
}

fn say(sentence: &str) {
    _ = writeln!(
        std::io::stderr(),
        "cuwhy: {}",
        terminal::printable(sentence)
    );
}

/// The new file beside the old one, and the path that it is to take.
fn draft(change: &Change) -> Result<(tempfile::NamedTempFile, PathBuf)> {
    let path = change.path.canonicalize()?;
    let old = path.metadata()?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    ensure!(!old.permissions().readonly(), "it is read-only");
    draft.write_all(&change.new)?;
    // Only root can give a file away, so the owner is kept where that is allowed.
    _ = std::os::unix::fs::fchown(draft.as_file(), Some(old.uid()), Some(old.gid()));
    draft.as_file().set_permissions(old.permissions())?;
    draft.as_file().sync_all()?;
    Ok((draft, path))
}
