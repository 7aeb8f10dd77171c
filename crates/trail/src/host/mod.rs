//! The CPU's side: looks ahead from breakpoints, and reads back what that missed.

mod bounds;
mod budget;
mod checks;
mod code;
#[cfg(test)]
mod differential;
mod follower;
mod library;
mod look_ahead;
mod processor;
mod recall;
mod strand;

pub use bounds::{HostBlocks, ShortVector, Stray, StrayHome, StrayMaker};
pub use follower::{Breakpoint, Breakpoints, Follower, StoppedThread};
pub(crate) use processor::Touch;
pub(crate) use recall::Recalled;
