//! Makes a CUDA program that runs each form in `instructions.txt` on many operands, and sums up
//! what it writes.

mod forms;
mod operands;
mod program;
mod summary;

pub use forms::forms;
pub use program::program;
pub use summary::summary;
