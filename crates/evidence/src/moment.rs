//! What a thread was doing when something went wrong.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Call, Frame, Stack};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Moment {
    /// The user's innermost frames, each with its variables.
    pub frames: Vec<(Frame, Vec<Local>)>,
    /// The last CUDA calls that finished, oldest first.
    pub calls: Vec<Call>,
}

/// A variable, or a part of one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "VariablePart")]
pub struct Local {
    pub name: String,
    pub type_name: String,
    pub size: Option<u64>,
    /// A number, a pointer, how many elements it has, or "not yet set".
    pub value: Option<String>,
    /// A struct's members, or the first elements of an array or a vector.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Local>,
}

/// The threads that have one stack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StuckThreads {
    pub count: u64,
    pub stack: Stack,
    /// The CUDA call that they are in.
    pub call: Option<String>,
}
