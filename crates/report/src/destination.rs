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
            Self::Json => json::saved(report),
            Self::Html => html::render(report),
            Self::Sarif => sarif::render(report),
            Self::Markdown => markdown::render(report),
        }
    }

    fn is_in(self, path: &Path) -> bool {
        // A file that can't be read has no head, and so is no report.
        let mut head = Vec::new();
        if let Ok(file) = File::open(path) {
            _ = file.take(512).read_to_end(&mut head);
        }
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
    /// It shares its place in a file with the stream itself, which a file that is opened anew would
    /// not.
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
pub struct Destination {
    path: PathBuf,
    format: Format,
}

impl Destination {
    /// `-` is the standard output.
    pub fn check(path: &Path, format: Format) -> Result<Self, DestinationError> {
        let path = if path == Path::new("-") {
            Path::new("/dev/stdout")
        } else {
            path
        };
        let destination = Self {
            path: path.into(),
            format,
        };
        if !destination.is_stream() {
            destination.draft()?;
        }
        Ok(destination)
    }

    /// A pipe, a terminal or an open descriptor, which is written to rather than replaced.
    pub fn is_stream(&self) -> bool {
        const DESCRIPTORS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
        let names_descriptor = |path: &Path| DESCRIPTORS.iter().any(|name| path.starts_with(name));
        if names_descriptor(&self.path) {
            return true;
        }
        if let Ok(target) = self.path.read_link()
            && names_descriptor(&target)
        {
            return true;
        }
        let Ok(file) = self.path.metadata() else {
            return false;
        };
        !file.is_file() && !file.is_dir()
    }

    fn leads_to(&self, stream: Stream) -> bool {
        let Ok(own) = self.path.metadata() else {
            return false;
        };
        let Ok(other) = stream.file().and_then(|file| file.metadata()) else {
            return false;
        };
        self.is_stream() && is_same_file(&own, &other)
    }

    /// Whether other text on that stream would spoil the report. On a terminal it would not.
    pub fn takes(&self, stream: Stream) -> bool {
        let Ok(file) = self.path.metadata() else {
            return false;
        };
        self.leads_to(stream) && !file.file_type().is_char_device()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_file(&self, path: &Path) -> bool {
        match (self.path.metadata(), path.metadata()) {
            (Ok(own), Ok(other)) => is_same_file(&own, &other),
            _ => false,
        }
    }

    fn unwritable(&self, error: impl Into<io::Error>) -> DestinationError {
        DestinationError::Unwritable(self.path.clone(), error.into())
    }

    /// Whatever then keeps cuwhy from writing a new report, the old one can't be taken for it.
    pub fn remove_old(&self) -> Result<(), DestinationError> {
        if self.is_stream() || !self.path.metadata().is_ok_and(|file| file.len() > 0) {
            return Ok(());
        }
        // It is emptied if a link leads to it, so that the link still does.
        let result = if self.path.is_symlink() {
            std::fs::write(&self.path, "")
        } else {
            std::fs::remove_file(&self.path)
        };
        result.map_err(|error| self.unwritable(error))
    }

    /// Only nothing, an empty file or an earlier report may be replaced.
    fn check_replaceable(&self) -> Result<(), DestinationError> {
        let file = match self.path.metadata() {
            Ok(file) => file,
            Err(error) => {
                let names_folder = self.path.as_os_str().as_encoded_bytes().ends_with(b"/");
                if error.kind() == io::ErrorKind::NotFound && !names_folder {
                    return Ok(());
                }
                return Err(self.unwritable(error));
            }
        };
        if file.is_dir() {
            return Err(self.unwritable(io::ErrorKind::IsADirectory));
        }
        if file.len() > 0 && !self.format.is_in(&self.path) {
            return Err(DestinationError::Occupied(self.path.clone()));
        }
        if file.permissions().readonly() {
            return Err(self.unwritable(io::ErrorKind::PermissionDenied));
        }
        Ok(())
    }

    /// A temporary file beside the real one, and the path that it is to take.
    fn draft(&self) -> Result<(tempfile::NamedTempFile, PathBuf), DestinationError> {
        self.check_replaceable()?;
        let target = match self.path.canonicalize() {
            Ok(existing) => existing,
            Err(_) => std::path::absolute(&self.path).map_err(|error| self.unwritable(error))?,
        };
        let folder = target.parent().unwrap_or(&target);
        match tempfile::NamedTempFile::new_in(folder) {
            Ok(draft) => Ok((draft, target)),
            // The whole error would name the temporary file, which means nothing to the user.
            Err(error) => Err(self.unwritable(error.kind())),
        }
    }

    fn open_stream(&self) -> io::Result<File> {
        for stream in [Stream::Output, Stream::Error] {
            if self.leads_to(stream) {
                return stream.file();
            }
        }
        File::options().append(true).open(&self.path)
    }

    pub fn write(&self, report: &Report) -> Result<(), DestinationError> {
        let unwritable = |error: io::Error| self.unwritable(error);
        let text = self.format.render(report);
        if self.is_stream() {
            let mut stream = self.open_stream().map_err(unwritable)?;
            return stream.write_all(text.as_bytes()).map_err(unwritable);
        }
        // The program may have put a file of its own there meanwhile, so this checks again.
        let (mut draft, target) = self.draft()?;
        draft.write_all(text.as_bytes()).map_err(unwritable)?;
        match draft.persist(target) {
            Ok(_) => Ok(()),
            Err(failure) => Err(unwritable(failure.error)),
        }
    }
}
