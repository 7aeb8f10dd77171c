//! The commonest formulas again, as loops over whole rows that become vector instructions.
//!
//! They are only shortcuts: each gives what its formula does. An instruction that has none is
//! evaluated lane by lane.

mod choose;
mod flushing;
mod loops;
mod steps;
#[cfg(test)]
mod tests;

pub(crate) use choose::shortcut_for;
pub(crate) use loops::{LoopKind, VectorLoop};
