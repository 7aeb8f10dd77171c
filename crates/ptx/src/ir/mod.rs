//! PTX as typed data. Text is parsed into this once, every analysis reads it, and text is printed
//! from it last.
//!
//! Names inside a function are resolved to numbers; those of the module stay names. An
//! [`Instruction`] is an [`Opcode`], its [`Modifiers`] and its [`PtxOperand`]s. What it does to
//! registers, memory, control and other threads follows from its one entry in `opcode.rs`.

mod effects;
mod instruction;
mod modifiers;
mod module;
mod opcode;
mod operand;
mod print;
mod special;
mod types;
mod words;

pub use effects::{AccessLength, MemoryAccess};
pub use instruction::{CallOperands, Guard, Instruction};
pub use modifiers::{
    CacheHint, Combination, Comparison, Flag, FloatTest, Geometry, MatrixLayout, MatrixRole,
    MatrixShape, MemoryOrder, MemoryScope, Modifier, Modifiers, PermuteMode, ProductPart,
    RoundingMode, SamplingWord, ShuffleMode, SpaceName, VoteMode,
};
pub use module::{
    Linkage, ModuleHeader, PtxFunction, PtxModule, PtxRegister, PtxVariable, SourcePosition,
};
pub use opcode::{AccessKind, ControlFlow, Opcode, Synchronisation, Topic};
pub use operand::PtxOperand;
pub use special::{Axis, LaneSet, SpecialRegister};
pub use types::{ScalarType, StateSpace, TypeClass};
