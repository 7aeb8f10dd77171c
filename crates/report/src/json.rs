//! The saved report.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use cuwhy_rules::{Report, SCHEMA};
use serde::Deserialize;
use serde::de::IgnoredAny;

const SIZE_LIMIT: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read `{0}`: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("`{0}` is not a cuwhy report: {1}")]
    NotAReport(PathBuf, String),
    #[error("`{0}` was saved by a newer cuwhy (schema {1}); upgrade to read it")]
    TooNew(PathBuf, u32),
    #[error("cannot write the report to `{0}`: {1}")]
    Unwritable(PathBuf, io::Error),
    #[error("`{0}` exists and is not a cuwhy report, so it was left alone; choose another name")]
    Occupied(PathBuf),
}

/// What every version of the format has.
#[derive(Deserialize)]
struct Header {
    schema: u32,
    #[serde(rename = "findings")]
    _findings: Vec<IgnoredAny>,
}

fn read_text(path: &Path) -> Result<(String, Header), Error> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(SIZE_LIMIT + 1).read_to_string(&mut text));
    if read.map_err(|error| Error::Unreadable(path.into(), error))? as u64 > SIZE_LIMIT {
        return Err(Error::NotAReport(path.into(), "it is larger than 64 MiB".into()));
    }
    let text = text.trim_start_matches('\u{feff}').to_owned();
    let header = serde_json::from_str(&text).map_err(|error| Error::NotAReport(path.into(), error.to_string()))?;
    Ok((text, header))
}

pub fn read(path: &Path) -> Result<Report, Error> {
    match read_text(path)? {
        (_, Header { schema, .. }) if schema > SCHEMA => Err(Error::TooNew(path.into(), schema)),
        (text, _) => serde_json::from_str(&text).map_err(|error| Error::NotAReport(path.into(), error.to_string())),
    }
}

/// A path that was found writable before the run.
pub struct Destination(PathBuf);

impl Destination {
    pub fn check(path: &Path) -> Result<Self, Error> {
        let destination = Self(path.into());
        if !destination.is_stream() {
            destination.draft()?;
        }
        Ok(destination)
    }

    /// A pipe, a terminal or an open descriptor, which is written to rather than replaced.
    pub fn is_stream(&self) -> bool {
        let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|name| self.0.starts_with(name));
        is_descriptor || self.0.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
    }

    /// A temporary file beside the real one, and the path that it is to take.
    fn draft(&self) -> Result<(tempfile::NamedTempFile, PathBuf), Error> {
        let unwritable = |error| Error::Unwritable(self.0.clone(), error);
        match self.0.metadata() {
            Ok(file) if file.is_dir() => return Err(unwritable(io::ErrorKind::IsADirectory.into())),
            Ok(file) if file.len() > 0 && read_text(&self.0).is_err() => return Err(Error::Occupied(self.0.clone())),
            Ok(file) if file.permissions().readonly() => {
                return Err(unwritable(io::ErrorKind::PermissionDenied.into()));
            }
            Err(error)
                if error.kind() != io::ErrorKind::NotFound || self.0.as_os_str().as_encoded_bytes().ends_with(b"/") =>
            {
                return Err(unwritable(error));
            }
            _ => {}
        }
        let target = self.0.canonicalize().or_else(|_| std::path::absolute(&self.0)).map_err(unwritable)?;
        let draft = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target));
        Ok((draft.map_err(|error| unwritable(error.kind().into()))?, target))
    }

    pub fn write(&self, report: &Report) -> Result<(), Error> {
        let unwritable = |error| Error::Unwritable(self.0.clone(), error);
        let text = serde_json::to_string_pretty(report).map_err(|error| unwritable(error.into()))? + "\n";
        if self.is_stream() {
            return File::options()
                .append(true)
                .open(&self.0)
                .and_then(|mut it| it.write_all(text.as_bytes()))
                .map_err(unwritable);
        }
        // The program may have put a file of its own there meanwhile, so this checks again.
        let (mut draft, target) = self.draft()?;
        draft.write_all(text.as_bytes()).map_err(unwritable)?;
        draft.persist(target).map(drop).map_err(|error| unwritable(error.error))
    }
}
