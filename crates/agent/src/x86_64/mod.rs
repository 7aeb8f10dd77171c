//! Everything in the agent that is particular to the processor.

pub(crate) mod entry;
pub mod supervisor;
pub(crate) mod system;
pub(crate) mod thread;

pub(crate) const DWARF_FRAME_POINTER: u64 = 6;
pub(crate) const DWARF_STACK_POINTER: u64 = 7;
