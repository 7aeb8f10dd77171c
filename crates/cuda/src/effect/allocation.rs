//! Calls that give a program memory, and take it back.

use crate::arguments::{Arg, Arguments, In, Out};
use crate::memory::{CallingProgram, Memory};
use crate::structs::{AllocationNode, Extent, PitchedPointer};
use crate::units::{Address, Bytes};

#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub memory: Memory,
    pub form: AllocationForm,
}

#[derive(Clone, Copy, Debug)]
pub enum AllocationForm {
    Plain {
        address: Arg<Out<Address>>,
        size: Arg<Bytes>,
        flags: Option<Arg<u32>>,
    },
    /// CUDA chooses the pitch.
    Rows {
        address: Arg<Out<Address>>,
        pitch: Arg<Out<Bytes>>,
        width: Arg<Bytes>,
        height: Arg<u64>,
    },
    Volume {
        pointer: Arg<Out<PitchedPointer>>,
        extent: Arg<Extent>,
    },
    /// A module's variable, which is only looked up. The caller need not ask for its size.
    Variable {
        address: Arg<Out<Address>>,
        size: Arg<Out<Bytes>>,
    },
    Node(Arg<In<AllocationNode>>),
    /// One of the C library's, which returns the address. The agent has its own stand-in for each.
    Returned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NewBlock {
    pub start: Address,
    pub size: Bytes,
}

impl Allocation {
    /// The argument that points to the pointer that is filled in.
    pub fn output(&self) -> Option<Arg<Out<Address>>> {
        match self.form {
            AllocationForm::Plain { address, .. }
            | AllocationForm::Rows { address, .. }
            | AllocationForm::Variable { address, .. } => Some(address),
            AllocationForm::Volume { pointer, .. } => Some(pointer.cast()),
            AllocationForm::Node(_) | AllocationForm::Returned => None,
        }
    }

    /// What a call that has succeeded gave.
    pub fn block(&self, arguments: &Arguments, program: &impl CallingProgram) -> Option<NewBlock> {
        let (start, size) = match self.form {
            AllocationForm::Plain { address, size, .. } => {
                let start = arguments.get(address).read(program).ok()?;
                (start, arguments.get(size))
            }
            AllocationForm::Rows {
                address,
                pitch,
                height,
                ..
            } => {
                let start = arguments.get(address).read(program).ok()?;
                let pitch = arguments.get(pitch).read(program).ok()?;
                (start, pitch.times(arguments.get(height)))
            }
            AllocationForm::Volume { pointer, extent } => {
                let pointer = arguments.get(pointer).read(program).ok()?;
                let extent = arguments.get(extent);
                let slice = pointer.pitch.times(extent.height);
                (pointer.address, slice.times(extent.depth))
            }
            AllocationForm::Variable { address, size } => {
                let start = arguments.get(address).read(program).ok()?;
                (start, arguments.get(size).read(program).ok()?)
            }
            AllocationForm::Node(node) => {
                let node = arguments.get(node).read(program).ok()?;
                (node.address, node.size)
            }
            AllocationForm::Returned => return None,
        };
        if start.is_null() {
            return None;
        }
        Some(NewBlock { start, size })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Deallocation {
    /// What releases device memory releases managed memory too.
    pub memory: Memory,
    pub pointer: Arg<Address>,
}

/// Makes memory usable by kernels that CUDA did not allocate here, or unusable again.
#[derive(Clone, Copy, Debug)]
pub enum MemoryMapping {
    /// Pins the program's own memory.
    Register {
        start: Arg<Address>,
        size: Arg<Bytes>,
    },
    Unregister(Arg<Address>),
    /// Puts memory behind addresses that the program has reserved.
    Map {
        start: Arg<Address>,
        size: Arg<Bytes>,
    },
    /// From another process or another API. Only the driver knows its extent.
    Import(Arg<Out<Address>>),
    /// Anything else that changes which addresses lead to memory.
    Other,
}
