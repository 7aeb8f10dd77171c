//! Follows values back to the lines that made them.
//!
//! While the program runs, a [`Follower`] gives each value in its cold code a node. At a fault, an
//! [`Inquiry`] adds the nodes of the kernel's thread, joins them through memory, tries the usual
//! slips on them, and picks the lines that tell most. Nothing here changes a process.

mod cells;
mod flow;
mod graph;
mod history;
mod host;
mod inquiry;
mod kernel;
mod slips;
mod steps;

pub use host::{
    Breakpoint, Breakpoints, Follower, HostBlocks, ShortVector, StoppedThread, Stray, StrayHome,
    StrayMaker,
};
pub use inquiry::{Inquiry, KernelSource, PointersPast, Surroundings};
