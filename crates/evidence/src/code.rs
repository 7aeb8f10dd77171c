//! Places in the program's code.

use std::path::{Component, Path};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Location {
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Frame {
    pub function: Option<String>,
    pub location: Option<Location>,
    /// The file name of the executable or library.
    pub module: String,
    /// The address in that file.
    pub offset: u64,
    /// Not CUDA's, the compiler's or the system's code.
    pub is_users: bool,
}

/// Innermost frame first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Stack(pub Vec<Frame>);

impl Stack {
    pub fn user_frame(&self) -> Option<&Frame> {
        self.0.iter().find(|frame| frame.is_users)
    }

    /// Without the start-up code round the user's outermost function.
    pub fn up_to_users(&self) -> &[Frame] {
        &self.0[..self
            .0
            .iter()
            .rposition(|frame| frame.is_users)
            .map_or(self.0.len(), |last| last + 1)]
    }

    pub fn user_location(&self) -> Option<&Location> {
        self.user_frame()?.location.as_ref()
    }

    /// The innermost comes first.
    pub fn user_locations(&self) -> impl Iterator<Item = &Location> {
        let users = self.0.iter().filter(|frame| frame.is_users);
        users.filter_map(|frame| frame.location.as_ref())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Text(String),
    Unreadable(String),
    /// Edited since the build, so its lines may not be the ones that ran.
    Newer,
}

impl Source {
    /// With line ends as LF, and no byte-order mark.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self::Text(
            String::from_utf8_lossy(bytes)
                .trim_start_matches('\u{feff}')
                .replace("\r\n", "\n")
                .replace('\r', "\n"),
        )
    }
}

/// As a report names a file: from the folder `here` if it lies inside that.
pub fn file_name(path: &Path, here: &Path) -> String {
    // A build folder's `../src/a.cu` does not lie inside it.
    let has_way_up = path.components().any(|part| part == Component::ParentDir);
    let real = if has_way_up {
        path.canonicalize().ok()
    } else {
        None
    };
    let path = real.as_deref().unwrap_or(path);
    // Everything lies inside the root, where whole paths read better.
    let is_root = here.parent().is_none();
    let shown = match path.strip_prefix(here) {
        Ok(inside) if !is_root => inside,
        _ => path,
    };
    shown.to_string_lossy().into_owned()
}
