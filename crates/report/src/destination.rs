//! Saves a report, and never in place of a file that is something else.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use cuwhy_rules::Report;

use crate::{html, json, markdown, sarif};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write the report to `{0}`: {1}")]
    Unwritable(PathBuf, io::Error),
    #[error("`{0}` exists and is not a cuwhy report in that format, so it was left alone; choose another name")]
    Occupied(PathBuf),
}

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Html,
    Sarif,
    Markdown,
}

impl Format {
    fn render(self, report: &Report) -> String {
        match self {
            Self::Json => json::render(report),
            Self::Html => html::render(report),
            Self::Sarif => sarif::render(report),
            Self::Markdown => markdown::render(report),
        }
    }

    fn is_in(self, path: &Path) -> bool {
        let mut head = Vec::new();
        _ = File::open(path).and_then(|file| file.take(512).read_to_end(&mut head));
        match self {
            Self::Json => json::is_report(path),
            Self::Html => head.starts_with(html::START.as_bytes()),
            Self::Sarif => sarif::is_ours(&String::from_utf8_lossy(&head)),
            Self::Markdown => head.starts_with(markdown::START.as_bytes()),
        }
    }
}

/// A path that was found writable before the run.
pub struct Destination(PathBuf, Format);

impl Destination {
    pub fn check(path: &Path, format: Format) -> Result<Self, Error> {
        let destination = Self(path.into(), format);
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
            Ok(file) if file.len() > 0 && !self.1.is_in(&self.0) => return Err(Error::Occupied(self.0.clone())),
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
        let text = self.1.render(report);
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
