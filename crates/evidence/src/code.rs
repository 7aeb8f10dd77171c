//! Places in the program's code.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stack(pub Vec<Frame>);

impl Stack {
    pub fn user_frame(&self) -> Option<&Frame> {
        self.0.iter().find(|frame| frame.is_users)
    }

    pub fn user_location(&self) -> Option<&Location> {
        self.user_frame()?.location.as_ref()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Text(String),
    Unreadable(String),
    /// Edited since the build, so its lines may not be the ones that ran.
    Newer,
}
