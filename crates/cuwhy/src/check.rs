//! `cuwhy check` and `cuwhy fix`.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cuwhy_check::{Change, Options};
use cuwhy_report::{Stream, json, terminal};
use cuwhy_rules::{Grade, Report, plural};

use crate::cli;
use crate::diff::Diff;
use crate::output::Outputs;

fn options_of(build: &cli::Build) -> Options {
    let flags = [
        ("-I", &build.includes[..]),
        ("-D", &build.macros),
        ("-std=", build.std.as_slice()),
    ];
    let flags = flags
        .into_iter()
        .flat_map(|(flag, values)| values.iter().map(move |it| format!("{flag}{it}")));
    Options {
        flags: flags.collect(),
        database: build.database.clone(),
        ..Options::default()
    }
}

pub(crate) fn check(arguments: &cli::Check) -> Result<u8> {
    let outputs = Outputs::check(&arguments.output, None, &[])?;
    ensure!(
        !(arguments.fix || arguments.diff) || !outputs.takes(Stream::Output),
        "the diff goes to the standard output, so give the report a file"
    );
    let options = Options {
        lists_advice: arguments.advice,
        allowances: crate::settings::allowances(&arguments.output)?,
        ..options_of(&arguments.build)
    };
    let check = || cuwhy_check::check(&arguments.files, &options, cuwhy_capture::open_module);
    let mut report = check()?;
    if (arguments.fix || arguments.diff) && repair(&report, arguments.diff)? {
        report = check()?;
    }
    outputs.deliver(&report)
}

pub(crate) fn fix(path: &Path, build: &cli::Build, only_shows: bool) -> Result<u8> {
    let mut report = json::read(path)?;
    cuwhy_check::work_out_saved(&mut report, &options_of(build))?;
    repair(&report, only_shows).map(|_| 0)
}

/// Returns whether a file was changed.
fn repair(report: &Report, only_shows: bool) -> Result<bool> {
    let changes = cuwhy_check::changes(report)?;
    let mut drafts = Vec::new();
    if !only_shows {
        drafts = changes.iter().map(draft).collect::<Result<_>>()?;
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
    let write = || {
        let path = change.path.canonicalize()?;
        let (old, mut draft) = (
            path.metadata()?,
            tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?,
        );
        ensure!(!old.permissions().readonly(), "it is read-only");
        draft.write_all(&change.new)?;
        _ = std::os::unix::fs::fchown(draft.as_file(), Some(old.uid()), Some(old.gid()));
        draft.as_file().set_permissions(old.permissions())?;
        draft.as_file().sync_all()?;
        Ok((draft, path))
    };
    write().with_context(|| {
        format!(
            "cannot edit `{}`, so nothing was changed",
            change.path.display()
        )
    })
}
