//! What the recorder and the tests must do alike.

pub mod instructions;
pub mod recordings;
pub mod releases;
pub mod scenarios;
