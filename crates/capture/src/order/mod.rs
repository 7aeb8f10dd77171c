//! Which of a process's launches, copies and releases are ordered, and which may run at once.
//!
//! Wherever a call's meaning is in doubt it is taken to order more, so only a certain race is found.

mod calls;
mod graphs;
mod timeline;
mod work;

pub(crate) use calls::{MadeCall, StreamOrder};
pub(crate) use work::{Clash, PieceOfWork, WorkSide};
