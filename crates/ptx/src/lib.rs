//! The GPU code in a binary: unpacking it, parsing it, finding where each access's pointer comes from,
//! and adding checks.

pub mod assembler;
pub mod fatbin;
mod flow;
mod lexer;
pub mod origin;
mod parser;
pub mod rewrite;
mod syntax;

pub use parser::parse;
pub use syntax::*;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("its fatbin is damaged: {0}")]
    Fatbin(&'static str),
    #[error("its PTX can't be read at line {line}: {problem}")]
    Syntax { line: usize, problem: String },
}
