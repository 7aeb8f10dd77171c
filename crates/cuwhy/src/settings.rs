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
    let mut folder = here.as_path();
    loop {
        let file = folder.join("cuwhy.toml");
        if file.is_file() {
            return Some(file);
        }
        if folder.join(".git").exists() {
            return None;
        }
        folder = folder.parent()?;
        if folder.metadata().ok()?.mode() & STICKY != 0 {
            return None;
        }
    }
}

fn read(path: &Path) -> Result<Vec<Allowance>> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path)?;
    file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= SIZE_LIMIT, "it is larger than 1 MiB");
    let text = String::from_utf8_lossy(&bytes);
    let settings: Settings = toml::from_str(&text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.unwrap_or_default().matches('\n').count() + 1;
        anyhow!("line {line}: {}", error.message())
    })?;
    let allowed = settings.allow.iter();
    allowed
        .map(|entry| entry.parse().map_err(anyhow::Error::msg))
        .collect()
}

/// The project's, and those on the command line.
pub(crate) fn allowances(options: &cli::OutputOptions) -> Result<Vec<Allowance>> {
    let projects = find()
        .map(|path| read(&path).with_context(|| format!("cannot use `{}`", path.display())))
        .transpose()?;
    Ok([projects.unwrap_or_default(), options.allow.clone()].concat())
}
