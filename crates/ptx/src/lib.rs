//! The GPU code in a binary: unpacking it, parsing it, finding where each access's pointer comes from,
//! and adding checks.

pub mod assembler;
pub mod cubin;
mod describe;
pub mod dominators;
pub mod fatbin;
mod flow;
pub mod ir;
mod lexer;
pub mod origin;
mod parser;
pub mod rewrite;

pub use parser::parse;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PtxError {
    #[error("its fatbin is damaged: {0}")]
    Fatbin(&'static str),
    #[error("its PTX can't be read at line {line}: {problem}")]
    Syntax { line: usize, problem: String },
}
