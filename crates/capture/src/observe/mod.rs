//! Looks at one stopped thread and turns what it finds into evidence. It judges nothing.

mod calls;
mod crash;
mod exception;
mod frames;
mod glibc;
mod hazards;
mod heap;
mod history;
mod kernels;
mod moment;
mod observer;
mod overflow;
mod pieces;
mod places;
mod pointers;
mod python;
mod python_locals;
mod refusals;
mod strays;
mod trails;
mod variables;

pub(crate) use calls::CopyVerdict;
pub(crate) use crash::fatal_signal;
pub(crate) use history::Trace;
pub(crate) use observer::Observer;
pub(crate) use overflow::StackVerdict;
