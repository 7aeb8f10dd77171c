//! What a thread was doing when something went wrong.

use serde::{Deserialize, Serialize};

use crate::{Call, Frame, Stack};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Moment {
    /// The user's innermost frames, each with its variables.
    pub frames: Vec<(Frame, Vec<Local>)>,
    /// The last CUDA calls that finished, oldest first.
    pub calls: Vec<Call>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Local {
    pub name: String,
    pub type_name: String,
    pub size: Option<u64>,
    /// For a number or a pointer that is still kept somewhere.
    pub value: Option<String>,
}

/// The threads that have one stack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StuckThreads {
    pub count: u64,
    pub stack: Stack,
    /// The CUDA call that they are in.
    pub call: Option<String>,
}
