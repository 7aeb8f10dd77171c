//! Reads ELF, DWARF and machine code: stacks, lines, variables, and where a value came from.
//!
//! Nothing here opens a file itself, or touches a process. Bytes are `'static` because a run maps
//! each file once and keeps it. Whatever is damaged or missing comes back as `None`.

mod address;
mod core_file;
mod debug_files;
mod demangle;
mod dwarf;
mod expression;
mod frame;
pub mod lifted;
mod lines;
mod module;
pub mod operator;
mod ownership;
mod space;
mod types;
mod unwind;
mod variables;
pub mod x86_64;

pub use address::{CodeAddress, FileAddress, ReturnAddress};
pub use core_file::{CoreFile, MappedFile, Segment};
pub use demangle::demangle;
pub use dwarf::DebugInfo;
pub use expression::Home;
pub use frame::MachineFrame;
pub use lines::{Line, SourceFrame};
pub use module::{ElfModule, ElfSymbol, ReadFile};
pub use ownership::{CodeLanguage, KnownCode, is_users, library_stem};
pub use space::{Loaded, NoMemory, ReadMemory, Space};
pub use types::{DebugType, RecordMember, TypeShape};
pub use variables::DebugVariable;
