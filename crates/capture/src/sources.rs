//! Reads the user's source files that the evidence points into.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use cuwhy_debuginfo::Line;
use cuwhy_evidence::{Location, Source};

const SIZE_LIMIT: u64 = 16 << 20;
/// Copying a folder gives its files times in any order, within a moment of each other.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct SourceFiles {
    pub files: BTreeMap<String, Source>,
    pub map: Vec<(PathBuf, PathBuf)>,
}

impl SourceFiles {
    /// Names a line as the user would, from the current folder. `binary` is what it was compiled
    /// into.
    pub(crate) fn locate(
        &mut self,
        line: &Line,
        binary: Option<&Path>,
        keeps_text: bool,
    ) -> Location {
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
