//! What the emulator needs of the system and the processor. All of its `unsafe` code is here, but
//! for the one call into compiled code.

mod executable;
mod numbers;
mod pages;
mod rows;
mod threads;
mod x86_64;

pub(crate) use executable::ExecutableCode;
pub(crate) use numbers::{NumberLayout, PrintedNumber, format_number};
pub(crate) use pages::{PAGE, Pages, SharedFile};
pub(crate) use rows::{bytes_of, read_row, write_row};
pub(crate) use threads::helper_pool;
pub(crate) use x86_64::{Vectors, call_apart, prefetch_after};
