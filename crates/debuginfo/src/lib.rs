//! Reads ELF, DWARF and machine code: stacks, lines, variables, and where a value came from.
//!
//! Nothing here opens a file itself, or touches a process. Bytes are `'static` because a run maps each file once and keeps
//! it. Whatever is damaged or missing comes back as `None`.

mod core_file;
mod expression;
mod lines;
mod module;
mod ownership;
mod space;
mod types;
mod unwind;
mod variables;
pub mod x86_64;

pub use core_file::{CoreFile, MappedFile, Segment};
pub use lines::{DebugInfo, Line, SourceFrame};
pub use module::{Module, ReadFile, Symbol, demangle};
pub use ownership::{CodeLanguage, KnownCode, is_users, library_stem};
pub use space::{Loaded, Memory, Space};
pub use types::{Shape, Type};
pub use unwind::Frame;
pub use variables::{Home, Variable};

type Reader = gimli::EndianSlice<'static, gimli::LittleEndian>;
type Unit = gimli::UnitRef<'static, Reader>;
type Entry = gimli::DebuggingInformationEntry<Reader>;
