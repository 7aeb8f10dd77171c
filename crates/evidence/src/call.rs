//! Calls of CUDA and of the C library.

use cuwhy_cuda::{Address, Api, Bytes, Error, HostAddress, Memory, Side};
use serde::{Deserialize, Serialize};

use crate::{Elements, KernelLimits, Launch, Place, Stack, Trail, Variable};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Allocate(Memory),
    Free(Memory),
    Transfer,
    Launch,
    /// Answers through its first argument.
    Query,
    /// Returns an earlier call's error.
    LastError,
    #[default]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Argument {
    pub name: String,
    pub value: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    /// Orders the calls of one process.
    pub sequence: u64,
    pub function: String,
    pub role: Role,
    pub arguments: Vec<Argument>,
    /// `None` while the call is in progress.
    pub result: Option<u32>,
    pub stack: Stack,
    /// The memory that a copy or a free is given. Empty for a call taken from the history.
    pub operands: Vec<Operand>,
    #[serde(default)]
    pub stale_handle: Option<StaleHandle>,
    #[serde(default, skip_serializing_if = "Trail::is_empty")]
    pub trail: Trail,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub library_fault: Option<LibraryFault>,
}

/// What is wrong with a call of an emulated library. The memory that it is about is the call's only operand.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum LibraryFault {
    /// The handle is not that of anything that exists.
    UnknownHandle,
    /// With the argument's position, and the least that it may be if that is the trouble.
    IllegalValue { position: usize, least: Option<u64> },
    /// The operand does not lie in one live block of the GPU's.
    Outside(OperandShape),
    /// The CPU is to read or write a number that is in the GPU's memory.
    ScalarOnDevice,
}

/// How a vector or a matrix lies in memory, counted in elements.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OperandShape {
    pub element_size: u64,
    /// Of the elements that lie side by side.
    pub run: u64,
    pub runs: u64,
    /// From one run to the next, and the position of the argument that says so.
    pub pitch: u64,
    pub pitch_position: Option<usize>,
    pub is_matrix: bool,
    /// Which of a batch it is, counted from 0.
    pub number: u64,
}

/// A stream, an event or a graph that no longer exists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StaleHandle {
    pub noun: String,
    pub created: Stack,
    pub ended: Stack,
    pub by_reset: bool,
}

impl Call {
    pub fn argument(&self, name: &str) -> Option<u64> {
        self.arguments
            .iter()
            .find(|argument| argument.name == name)
            .map(|argument| argument.value)
    }

    /// The runtime's own use of the driver looks like this too, where the runtime's names are stripped.
    pub fn is_driver(&self) -> bool {
        Api::of(self.function.as_bytes()) == Api::Driver
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operand {
    /// Counts from 0.
    pub argument: usize,
    /// The pointer is in the struct or the array that that argument gives.
    #[serde(default)]
    pub is_indirect: bool,
    pub side: Side,
    pub written: bool,
    pub address: Address,
    pub length: Bytes,
    pub place: Place,
    /// The pointer's name in the caller.
    pub name: Option<String>,
    pub pointee: Option<Elements>,
    /// Its first word is the address of a live heap block.
    #[serde(default)]
    pub holds_pointers: bool,
}

impl Operand {
    pub fn overruns(&self) -> bool {
        self.place.room().is_some_and(|room| self.length > room)
    }
}

/// What the caller's machine code does with the status that a call returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResultUse {
    Discarded,
    Used,
    Unknown,
}

/// The variable that a failed call should have filled in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    pub address: HostAddress,
    /// What it held after the call.
    pub value: u64,
    pub name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub call: Call,
    pub result_use: ResultUse,
    pub output: Option<Output>,
    /// Free and total bytes, when the device ran out.
    pub device_memory: Option<(Bytes, Bytes)>,
    /// For a launch, where they are known.
    #[serde(default)]
    pub launch: Option<(Launch, KernelLimits)>,
    /// For a release after CUDA has shut down, the global that holds what is released.
    #[serde(default)]
    pub owner: Option<Variable>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<RefusedArgument>,
    /// When memory has run out. The largest comes first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<MemoryHolder>,
}

/// An argument that CUDA can't have accepted.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RefusedArgument {
    /// Counts from 0.
    pub position: usize,
    pub fault: ArgumentFault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ArgumentFault {
    /// It is where the call would put its answer.
    NullForAnswer,
    UnknownStream,
    UnknownEvent,
    NoSuchDevice,
    NoSuchDirection,
    PitchBelow(Bytes),
}

/// The live blocks that were allocated with one stack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemoryHolder {
    pub stack: Stack,
    pub blocks: u64,
    pub bytes: Bytes,
    /// With those that have been released.
    pub allocations: u64,
}

impl Failure {
    pub fn error(&self) -> Error {
        self.call.result.map_or(Error::Unknown, Error::from_code)
    }
}
