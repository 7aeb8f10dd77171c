//! One file a format.

pub mod json;
pub mod terminal;
