//! The GPU code in a binary: unpacking it, parsing it, finding where each access's pointer comes from,
//! and adding checks.

pub mod assembler;
mod describe;
pub mod fatbin;
mod flow;
pub mod ir;
mod lexer;
pub mod origin;
mod parser;
pub mod rewrite;
mod spelled;

pub use parser::parse;
// The names by which code that does not use the typed IR yet knows its types.
pub use ir::{
    Instruction, Linkage, MemoryAccess as Access, PtxFunction as Function, PtxModule as Module,
    PtxOperand as Operand, PtxRegister as Register, PtxVariable as Variable, ScalarType as Type,
    SourcePosition as Position, StateSpace as Space, TypeClass as Class,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("its fatbin is damaged: {0}")]
    Fatbin(&'static str),
    #[error("its PTX can't be read at line {line}: {problem}")]
    Syntax { line: usize, problem: String },
}
