//! Everything about reading code that is particular to the processor.

mod definitions;
mod fault;
mod frame_size;
mod function;
mod instruction;
mod naming;
mod outline;
pub(crate) mod registers;
mod status_use;
mod trace;
mod trail;

pub use fault::Fault;
pub use naming::ValueName;
pub use outline::Outline;
pub use registers::PC;
pub use status_use::StatusUse;
pub use trace::Tracer;
pub use trail::{Trail, ValueSource};
