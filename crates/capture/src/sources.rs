//! Reads the user's source files that the evidence points into.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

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
    /// Names a line as the user would, from the current folder, and keeps its file's text.
    pub(crate) fn locate(
        &mut self,
        line: &Line,
        binary: Option<&Path>,
        keeps_text: bool,
    ) -> Location {
        let path: PathBuf = Path::new(&line.path)
            .components()
            .filter(|part| *part != Component::CurDir)
            .collect();
        let moved = self
            .map
            .iter()
            .find_map(|(old, new)| Some(new.join(path.strip_prefix(old).ok()?)));
        // A copy has the time at which it was made.
        let (binary, path) = (binary.filter(|_| moved.is_none()), moved.unwrap_or(path));
        let file = cuwhy_evidence::file_name(&path, &std::env::current_dir().unwrap_or_default());
        if keeps_text {
            let built = || binary?.metadata().and_then(|binary| binary.modified()).ok();
            self.files
                .entry(file.clone())
                .or_insert_with(|| read(&path, built()));
        }
        Location {
            file,
            line: line.number,
        }
    }
}

fn read(path: &Path, built: Option<SystemTime>) -> Source {
    let unreadable = |error: std::io::Error| match error.kind() {
        std::io::ErrorKind::NotFound => Source::Unreadable(
            "it is no longer where it was compiled; give `--source-map OLD=NEW`".into(),
        ),
        kind => Source::Unreadable(kind.to_string()),
    };
    match path.metadata() {
        Err(error) => unreadable(error),
        Ok(file) if !file.is_file() || file.len() > SIZE_LIMIT => {
            Source::Unreadable("it is not a text file of at most 16 MiB".into())
        }
        Ok(file)
            if file
                .modified()
                .ok()
                .zip(built)
                .is_some_and(|(edited, built)| edited > built + CLOCK_SLACK) =>
        {
            Source::Newer
        }
        Ok(_) => fs::read(path).map_or_else(unreadable, |bytes| Source::of_bytes(&bytes)),
    }
}
