//! What a mistake calls for, and a sketch of that as edits of the user's lines.
//!
//! A sketch comes from the text alone, so it always needs review. Only `check` reads the syntax, and
//! can grade a fix safe. Both write the new code with the functions in [`code`].

pub mod code;
mod sketch;

use cuwhy_evidence::Location;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each applies to the line of the finding's cause, where `function` is called.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Repair {
    Replace {
        old: String,
        new: String,
    },
    /// The array is declared at `at`.
    ToHeap {
        name: String,
        at: Location,
    },
    /// `T **name` holds one flat block, and is indexed twice at `used_at`.
    ToRows {
        name: String,
        used_at: Location,
    },
    Release {
        old: String,
        new: String,
        pointer: String,
    },
    AddAmpersand {
        function: String,
        name: String,
    },
    RemoveAmpersand {
        function: String,
        name: String,
    },
    /// Both of a copy's pointers are on the wrong side.
    Direction {
        function: String,
    },
    /// The size that it is given counts elements.
    ToBytes {
        function: String,
        element: String,
    },
    TestResult {
        function: String,
    },
}

impl Repair {
    pub fn replace(old: &str, new: &str) -> Self {
        Self::Replace {
            old: old.into(),
            new: new.into(),
        }
    }

    pub fn needs_syntax(&self) -> bool {
        !matches!(self, Self::Replace { .. })
    }

    /// A test ends runs that went on, and mends nothing.
    pub fn may_be_safe(&self) -> bool {
        !matches!(self, Self::Replace { .. } | Self::TestResult { .. })
    }
}
