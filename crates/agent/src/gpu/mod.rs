//! Checks kernels on a real GPU, by launching a rewritten copy of each in its place.
//!
//! The program's own modules are never changed, so whatever goes wrong here, the original kernel is launched instead.
//! Unlike the rest of the agent this part takes locks, which it may because it runs only inside CUDA calls.

mod around;
mod clocks;
mod driver;
mod faults;
mod held;
mod journal;
mod launch;
mod likeness;
mod loading;
mod lock;
mod nodes;
mod original;
mod parameters;
mod prepared;
mod proving;
mod questions;
mod quiet;
mod reach;
mod spacing;
mod table;
mod table_copy;
mod tensors;
mod variants;

pub(crate) use around::{around, has_ended};
pub(crate) use faults::look_for_faults;
pub(crate) use held::freed;
pub(crate) use likeness::settings_have_changed;
pub(crate) use parameters::Parameters;
pub(crate) use prepared::load_copies;
pub(crate) use quiet::is_any_capturing;
pub(crate) use table::{allocated, release_lost_blocks};
pub(crate) use tensors::after_call as follow_tensors;
