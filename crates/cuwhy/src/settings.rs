//! A project's `cuwhy.toml`.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use cuwhy_rules::Allowance;

use crate::cli;

const SIZE_LIMIT: u64 = 1 << 20;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(default)]
    allow: Vec<String>,
}

/// The nearest one at or above the current folder. The search ends with the repository, and before a folder such as
/// `/tmp` in which anyone could leave one.
fn find() -> Option<PathBuf> {
    const STICKY: u32 = 0o1000;
    let here = std::env::current_dir().ok()?;
    let is_inside = |folder: &Path| !folder.join(".git").exists();
    let above =
        |folder: &&Path| -> bool { folder.metadata().is_ok_and(|it| it.mode() & STICKY == 0) };
    let folders = std::iter::successors(Some(here.as_path()), |it| {
        it.parent().filter(|_| is_inside(it)).filter(above)
    });
    folders
        .map(|it| it.join("cuwhy.toml"))
        .find(|it| it.is_file())
}

fn read(path: &Path) -> Result<Vec<Allowance>> {
    let mut bytes = Vec::new();
    ensure!(
        std::fs::File::open(path)?
            .take(SIZE_LIMIT + 1)
            .read_to_end(&mut bytes)? as u64
            <= SIZE_LIMIT,
        "it is larger than 1 MiB"
    );
    let text = String::from_utf8_lossy(&bytes);
    let settings: Settings = toml::from_str(&text).map_err(|error| {
        let line = error
            .span()
            .and_then(|it| text.get(..it.start))
            .map_or(0, |it| it.matches('\n').count())
            + 1;
        anyhow!("line {line}: {}", error.message())
    })?;
    settings
        .allow
        .iter()
        .map(|it| it.parse().map_err(anyhow::Error::msg))
        .collect()
}

/// The project's, and those on the command line.
pub(crate) fn allowances(options: &cli::OutputOptions) -> Result<Vec<Allowance>> {
    let projects = find()
        .map(|path| read(&path).with_context(|| format!("cannot use `{}`", path.display())))
        .transpose()?;
    Ok([projects.unwrap_or_default(), options.allow.clone()].concat())
}
