//! Reads the user's source files that the evidence points into.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use cuwhy_debuginfo::Line;
use cuwhy_evidence::{Location, Source};

use crate::quoted_sources::line_in_host;

const SIZE_LIMIT: u64 = 16 << 20;
/// Copying a folder gives its files times in any order, within a moment of each other.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct SourceFiles {
    pub files: BTreeMap<String, Source>,
    map: Vec<(PathBuf, PathBuf)>,
    /// By the path that kernels give.
    quoted: BTreeMap<String, QuotedSource>,
}

/// Of kernels, and made at run time from a string.
struct QuotedSource {
    text: String,
    /// The files in which that string may stand.
    hosts: Vec<String>,
}

impl SourceFiles {
    pub(crate) fn new(map: Vec<(PathBuf, PathBuf)>) -> Self {
        Self {
            map,
            ..Self::default()
        }
    }

    /// Names a line as the user would, from the current folder. `binary` is what it was compiled
    /// into.
    pub(crate) fn locate(
        &mut self,
        line: &Line,
        binary: Option<&Path>,
        keeps_text: bool,
    ) -> Location {
        if let Some(location) = self.locate_quoted(line) {
            return location;
        }
        let parts = Path::new(&line.path).components();
        let compiled: PathBuf = parts.filter(|part| *part != Component::CurDir).collect();
        let (path, binary) = match self.moved(&compiled) {
            // A copy has the time at which it was made, which says nothing about edits.
            Some(copy) => (copy, None),
            None => (compiled, binary),
        };
        let here = std::env::current_dir().unwrap_or_default();
        let file = cuwhy_evidence::file_name(&path, &here);
        if keeps_text && !self.files.contains_key(&file) {
            self.files.insert(file.clone(), read(&path, binary));
        }
        Location {
            file,
            line: line.number,
        }
    }

    /// With no `text`, the path is that of a file into which the string was written.
    pub(crate) fn add_quoted(&mut self, path: String, text: Option<String>, hosts: Vec<String>) {
        let source = match text {
            Some(text) => Source::of_bytes(text.as_bytes()),
            None => read(Path::new(&path), None),
        };
        if let Source::Text(text) = source {
            self.quoted
                .entry(path)
                .or_insert(QuotedSource { text, hosts });
        }
    }

    fn locate_quoted(&mut self, line: &Line) -> Option<Location> {
        let quoted = self.quoted.get(&line.path)?;
        for file in &quoted.hosts {
            if let Some(Source::Text(host)) = self.files.get(file)
                && let Some(line) = line_in_host(&quoted.text, line.number, host)
            {
                return Some(Location {
                    file: file.clone(),
                    line,
                });
            }
        }
        if Path::new(&line.path).exists() {
            return None;
        }
        let name = line.path.rsplit('/').next()?;
        let file = format!("<string {}>", name.get(..6).unwrap_or(name));
        self.files
            .insert(file.clone(), Source::Text(quoted.text.clone()));
        Some(Location {
            file,
            line: line.number,
        })
    }

    fn moved(&self, path: &Path) -> Option<PathBuf> {
        let mut folders = self.map.iter();
        folders.find_map(|(old, new)| Some(new.join(path.strip_prefix(old).ok()?)))
    }
}

fn time_of_change(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

fn unreadable(error: io::Error) -> Source {
    Source::Unreadable(match error.kind() {
        io::ErrorKind::NotFound => {
            "it is no longer where it was compiled; give `--source-map OLD=NEW`".into()
        }
        kind => kind.to_string(),
    })
}

fn read(path: &Path, binary: Option<&Path>) -> Source {
    let file = match path.metadata() {
        Ok(file) => file,
        Err(error) => return unreadable(error),
    };
    if !file.is_file() || file.len() > SIZE_LIMIT {
        return Source::Unreadable("it is not a text file of at most 16 MiB".into());
    }
    if let Some(built) = binary.and_then(time_of_change)
        && file
            .modified()
            .is_ok_and(|edited| edited > built + CLOCK_SLACK)
    {
        return Source::Newer;
    }
    match fs::read(path) {
        Ok(bytes) => Source::of_bytes(&bytes),
        Err(error) => unreadable(error),
    }
}
