//! Saves a report, and never in place of a file that is something else.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use cuwhy_rules::Report;

use crate::{html, json, markdown, sarif};

#[derive(Debug, thiserror::Error)]
pub enum DestinationError {
    #[error("cannot write the report to `{0}`: {1}")]
    Unwritable(PathBuf, io::Error),
    #[error(
        "`{0}` exists and is not a cuwhy report in that format, so it was left alone; choose another name"
    )]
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

/// One of cuwhy's own.
#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Output,
    Error,
}

impl Stream {
    /// It shares its place in a file with the stream itself, which a file that is opened anew would not.
    pub fn file(self) -> io::Result<File> {
        let descriptor = match self {
            Self::Output => io::stdout().as_fd().try_clone_to_owned(),
            Self::Error => io::stderr().as_fd().try_clone_to_owned(),
        };
        descriptor.map(File::from)
    }
}

fn is_same_file(first: &Metadata, second: &Metadata) -> bool {
    (first.dev(), first.ino()) == (second.dev(), second.ino())
}

/// A path that was found writable before the run.
pub struct Destination(PathBuf, Format);

impl Destination {
    /// `-` is the standard output.
    pub fn check(path: &Path, format: Format) -> Result<Self, DestinationError> {
        let path = if path == Path::new("-") {
            Path::new("/dev/stdout")
        } else {
            path
        };
        let destination = Self(path.into(), format);
        if !destination.is_stream() {
            destination.draft()?;
        }
        Ok(destination)
    }

    /// A pipe, a terminal or an open descriptor, which is written to rather than replaced.
    pub fn is_stream(&self) -> bool {
        const DESCRIPTORS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
        let names_descriptor = |path: &Path| DESCRIPTORS.iter().any(|name| path.starts_with(name));
        names_descriptor(&self.0)
            || self
                .0
                .read_link()
                .is_ok_and(|target| names_descriptor(&target))
            || self
                .0
                .metadata()
                .is_ok_and(|file| !file.is_file() && !file.is_dir())
    }

    fn leads_to(&self, stream: Stream) -> bool {
        let files = self
            .0
            .metadata()
            .ok()
            .zip(stream.file().and_then(|file| file.metadata()).ok());
        self.is_stream() && files.is_some_and(|(own, other)| is_same_file(&own, &other))
    }

    /// Whether other text on that stream would spoil the report. On a terminal it would not.
    pub fn takes(&self, stream: Stream) -> bool {
        self.leads_to(stream)
            && self
                .0
                .metadata()
                .is_ok_and(|file| !file.file_type().is_char_device())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn is_file(&self, path: &Path) -> bool {
        let files = self.0.metadata().ok().zip(path.metadata().ok());
        files.is_some_and(|(own, other)| is_same_file(&own, &other))
    }

    /// Whatever then keeps cuwhy from writing a new report, the old one can't be taken for it.
    pub fn remove_old(&self) -> Result<(), DestinationError> {
        if self.is_stream() || !self.0.metadata().is_ok_and(|file| file.len() > 0) {
            return Ok(());
        }
        // It is emptied if a link leads to it, so that the link still does.
        let result = match self.0.is_symlink() {
            true => File::create(&self.0).map(drop),
            false => std::fs::remove_file(&self.0),
        };
        result.map_err(|error| DestinationError::Unwritable(self.0.clone(), error))
    }

    /// A temporary file beside the real one, and the path that it is to take.
    fn draft(&self) -> Result<(tempfile::NamedTempFile, PathBuf), DestinationError> {
        let unwritable = |error| DestinationError::Unwritable(self.0.clone(), error);
        match self.0.metadata() {
            Ok(file) if file.is_dir() => {
                return Err(unwritable(io::ErrorKind::IsADirectory.into()));
            }
            Ok(file) if file.len() > 0 && !self.1.is_in(&self.0) => {
                return Err(DestinationError::Occupied(self.0.clone()));
            }
            Ok(file) if file.permissions().readonly() => {
                return Err(unwritable(io::ErrorKind::PermissionDenied.into()));
            }
            Err(error)
                if error.kind() != io::ErrorKind::NotFound
                    || self.0.as_os_str().as_encoded_bytes().ends_with(b"/") =>
            {
                return Err(unwritable(error));
            }
            _ => {}
        }
        let target = self
            .0
            .canonicalize()
            .or_else(|_| std::path::absolute(&self.0))
            .map_err(unwritable)?;
        let draft = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target));
        Ok((
            draft.map_err(|error| unwritable(error.kind().into()))?,
            target,
        ))
    }

    pub fn write(&self, report: &Report) -> Result<(), DestinationError> {
        let unwritable = |error| DestinationError::Unwritable(self.0.clone(), error);
        let text = self.1.render(report);
        if self.is_stream() {
            let file = match [Stream::Output, Stream::Error]
                .into_iter()
                .find(|&stream| self.leads_to(stream))
            {
                Some(stream) => stream.file(),
                None => File::options().append(true).open(&self.0),
            };
            return file
                .and_then(|mut file| file.write_all(text.as_bytes()))
                .map_err(unwritable);
        }
        // The program may have put a file of its own there meanwhile, so this checks again.
        let (mut draft, target) = self.draft()?;
        draft.write_all(text.as_bytes()).map_err(unwritable)?;
        draft
            .persist(target)
            .map(drop)
            .map_err(|error| unwritable(error.error))
    }
}
