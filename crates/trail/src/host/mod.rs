//! The CPU's side: looks ahead from breakpoints, and reads back what that missed.

mod budget;
mod code;
#[cfg(test)]
mod differential;
mod follower;
mod library;
mod look_ahead;
mod processor;
mod recall;
mod strand;

pub use follower::{Breakpoints, Follower, StoppedThread};
pub(crate) use processor::Touch;
pub(crate) use recall::Recalled;
