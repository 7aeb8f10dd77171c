//! What an address points at.

use cuwhy_cuda::{Address, Bytes, Memory};
use serde::{Deserialize, Serialize};

use crate::{Location, Stack};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub memory: Memory,
    pub start: Address,
    pub size: Bytes,
    pub allocator: String,
    pub allocated: Stack,
    pub freed: Option<Stack>,
    /// The function that did so.
    #[serde(default)]
    pub freed_by: Option<String>,
    /// Where the heap block was allocated whose address this allocation overwrote with its own.
    pub replaced: Option<Stack>,
    /// Set if a pool has handed it out of a larger block.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub piece: Option<Piece>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub owner: PoolOwner,
    pub shape: Option<ArrayShape>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PoolOwner {
    Torch,
    Cupy,
    Program,
}

/// As an array was made. A view of it may have another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArrayShape {
    pub lengths: Vec<u64>,
    /// Such as `float32`.
    pub element_type: String,
    pub element_size: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Storage {
    Stack,
    Global,
    /// A `__device__` or `__constant__` variable.
    Device,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Elements {
    pub type_name: String,
    pub size: Bytes,
    pub is_number: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub storage: Storage,
    pub size: Option<Bytes>,
    pub declared: Option<Location>,
    pub type_name: Option<String>,
    pub is_pointer: bool,
    /// Set for an array.
    pub elements: Option<Elements>,
    pub is_sized_at_run_time: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// The offset is the block's size for an address just past its end.
    Block {
        block: Block,
        offset: Bytes,
    },
    Variable {
        variable: Variable,
        offset: Bytes,
    },
    /// In a function's stack frame, this many bytes before its return address.
    Frame {
        function: Option<String>,
        room: Bytes,
    },
    /// Mapped by other means, for this many more bytes.
    Mapping {
        writable: bool,
        room: Bytes,
    },
    /// Address space that is set aside, and can't be read or written.
    Reserved,
    #[default]
    Unmapped,
}

impl Place {
    /// Of the tensor or the array that it is in.
    pub fn shape(&self) -> Option<&ArrayShape> {
        self.live_block()?.piece.as_ref()?.shape.as_ref()
    }

    /// How many bytes from here on belong to the same object.
    pub fn room(&self) -> Option<Bytes> {
        match self {
            Self::Block { block, offset } if block.freed.is_none() => Some(block.size - *offset),
            Self::Variable { variable, offset } => Some(variable.size? - *offset),
            Self::Frame { room, .. } | Self::Mapping { room, .. } => Some(*room),
            _ => None,
        }
    }

    pub fn live_block(&self) -> Option<&Block> {
        match self {
            Self::Block { block, .. } if block.freed.is_none() => Some(block),
            _ => None,
        }
    }
}
