//! Everything about reading code that is particular to the processor.

pub mod convention;
mod definitions;
mod fault;
mod frame_size;
mod function;
mod instruction;
mod lift;
mod naming;
mod outline;
pub(crate) mod registers;
mod status_use;
mod stripped;
mod trace;
mod traced;

pub use fault::Fault;
pub use lift::lift_bytes;
pub use naming::ValueName;
pub use outline::Outline;
pub use registers::PC;
pub use status_use::StatusUse;
pub use trace::Tracer;
pub use traced::{TracedValue, ValueSource};
