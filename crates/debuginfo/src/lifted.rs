//! Machine code as a few steps that name no processor.

use crate::address::CodeAddress;
use crate::operator::{Inequality, NumberKind, Operator};

/// A place for up to eight bytes: a register, half of a vector register, or a temporary. The
/// general registers come first, by DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MachineSlot(pub u8);

impl MachineSlot {
    pub const COUNT: usize = 64;

    pub fn index(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MachineInput {
    Slot(MachineSlot),
    /// A number that the source may have had.
    Literal(u64),
    /// The address of a global or of code.
    Address(u64),
}

/// A sum, as a load or a store takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MachineAddress {
    pub base: MachineInput,
    pub offset: i64,
}

/// What later tests can ask about a pair of values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remembered {
    Integers,
    Floats,
    /// The first is a result, of which only the sign and whether it is 0 can be asked.
    Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MachineTest {
    Order(Inequality, NumberKind),
    IsNegative(bool),
    IsUnordered(bool),
    HasOverflowed(bool),
}

/// Widths are in bytes. A step that sets a slot clears what lies above its width, but for `Merge`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MachineStep {
    Move {
        result: MachineSlot,
        from: MachineInput,
        width: u8,
    },
    /// Sets the low bytes, and keeps the others.
    Merge {
        result: MachineSlot,
        from: MachineInput,
        width: u8,
    },
    /// Two halves of four bytes.
    Join {
        result: MachineSlot,
        halves: [MachineInput; 2],
    },
    Compute {
        result: MachineSlot,
        operator: Operator,
        width: u8,
        inputs: [MachineInput; 3],
    },
    /// Takes an address in the frame.
    Point {
        result: MachineSlot,
        address: MachineAddress,
    },
    Load {
        result: MachineSlot,
        address: MachineAddress,
        width: u8,
    },
    Store {
        address: MachineAddress,
        from: MachineInput,
        width: u8,
    },
    Remember {
        what: Remembered,
        width: u8,
        pair: [MachineInput; 2],
    },
    /// 1 or 0, about what was last remembered.
    Test {
        result: MachineSlot,
        test: MachineTest,
    },
    /// It now holds something that is not worked out.
    Forget(MachineSlot),
    ForgetRemembered,
    /// The steps that follow are right only if these two are equal.
    Require {
        pair: [MachineInput; 2],
        width: u8,
    },
}

impl MachineStep {
    /// The slot that it sets.
    pub fn result(&self) -> Option<MachineSlot> {
        match *self {
            Self::Move { result, .. }
            | Self::Merge { result, .. }
            | Self::Join { result, .. }
            | Self::Compute { result, .. }
            | Self::Point { result, .. }
            | Self::Load { result, .. }
            | Self::Test { result, .. }
            | Self::Forget(result) => Some(result),
            Self::Store { .. }
            | Self::Remember { .. }
            | Self::ForgetRemembered
            | Self::Require { .. } => None,
        }
    }
}

/// What follows an instruction's steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MachineFlow {
    Next,
    Jump(MachineInput),
    Branch {
        condition: MachineSlot,
        target: CodeAddress,
    },
    /// The steps have not yet saved the return address.
    Call(MachineInput),
    Return(MachineSlot),
    /// Its steps have put `memmove`'s arguments where a call would.
    BulkCopy,
    /// The same for `memset`.
    BulkFill,
    /// Only the processor can run it.
    Opaque,
    /// It traps.
    Stop,
}

#[derive(Clone, Debug)]
pub struct LiftedInstruction {
    pub address: CodeAddress,
    pub next: CodeAddress,
    pub steps: Vec<MachineStep>,
    pub flow: MachineFlow,
    /// It may touch only some of the bytes that its steps name.
    pub is_masked: bool,
}
