//! What most mistakes are made of: a buffer, a use of it, and a call.

use cuwhy_cuda::Bytes;

use crate::{
    Access, Block, Call, Elements, Location, Memory, ObjectKind, Piece, Place, Stack, Storage,
    Variable,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    Certain,
    Probable,
}

impl Certainty {
    pub fn certain_if(condition: bool) -> Self {
        if condition {
            Self::Certain
        } else {
            Self::Probable
        }
    }
}

/// A place in the user's code. With no debug info, the function may be all that is known.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spot {
    pub line: Option<Location>,
    pub function: Option<String>,
}

impl Spot {
    pub fn of_stack(stack: &Stack) -> Self {
        Self {
            line: stack.user_location().cloned(),
            function: stack.user_frame().and_then(|frame| frame.function.clone()),
        }
    }

    /// Nothing is known in a stripped program.
    pub fn is_known(&self) -> bool {
        self.line.is_some() || self.function.is_some()
    }

    pub fn on_line(line: Option<Location>) -> Self {
        Self {
            line,
            function: None,
        }
    }
}

/// A function, and the user's line that calls it.
#[derive(Clone, Debug, PartialEq)]
pub struct CallSite {
    pub function: String,
    pub line: Option<Location>,
}

impl CallSite {
    pub fn of_call(call: &Call) -> Self {
        Self {
            function: call.function.clone(),
            line: call.stack.user_location().cloned(),
        }
    }
}

/// A block, an array or a variable.
#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    /// A block goes by the name of a pointer to it.
    pub name: Option<String>,
    pub home: BufferHome,
    pub size: Option<Bytes>,
    /// Its allocation or declaration.
    pub made: Spot,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BufferHome {
    Block {
        memory: Memory,
        allocator: String,
    },
    /// A part of a block, from a pool.
    Piece(Piece),
    Variable(Storage),
    /// Memory that only kernels know.
    OfKernel(ObjectKind),
    /// Somewhere in this function's frame. The size is what is left up to its return address.
    StackFrame(Option<String>),
    /// The size is what is left of the mapping.
    Mapping,
    /// Whatever a kernel is given, where no launch of it is seen.
    Unknown,
}

impl Buffer {
    pub fn of_block(block: &Block, pointer: Option<&str>) -> Self {
        Self {
            name: pointer.map(String::from),
            home: match &block.piece {
                Some(piece) => BufferHome::Piece(piece.clone()),
                None => BufferHome::Block {
                    memory: block.memory,
                    allocator: block.allocator.clone(),
                },
            },
            size: Some(block.size),
            made: Spot::of_stack(&block.allocated),
        }
    }

    pub fn of_variable(variable: &Variable) -> Self {
        Self {
            name: Some(variable.name.clone()),
            home: BufferHome::Variable(variable.storage),
            size: variable.size,
            made: Spot::on_line(variable.declared.clone()),
        }
    }

    /// `None` where there is no memory.
    pub fn of_place(place: &Place, pointer: Option<&str>) -> Option<Self> {
        let (home, room) = match place {
            Place::Block { block, .. } => return Some(Self::of_block(block, pointer)),
            Place::Variable { variable, .. } => return Some(Self::of_variable(variable)),
            Place::Frame { function, room } => (BufferHome::StackFrame(function.clone()), room),
            Place::Mapping { room, .. } => (BufferHome::Mapping, room),
            Place::Reserved | Place::Unmapped => return None,
        };
        Some(Self {
            name: pointer.map(String::from),
            home,
            size: Some(*room),
            made: Spot::default(),
        })
    }

    /// `None` also where its start is not known, so that its size is only what is left of it.
    pub fn whole_size(&self) -> Option<Bytes> {
        match self.home {
            BufferHome::StackFrame(_) | BufferHome::Mapping => None,
            _ => self.size,
        }
    }

    /// `None` unless it is a block.
    pub fn allocator(&self) -> Option<&str> {
        match &self.home {
            BufferHome::Block { allocator, .. } => Some(allocator),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ElementType {
    pub name: Option<String>,
    pub size: Bytes,
}

impl From<&Elements> for ElementType {
    fn from(elements: &Elements) -> Self {
        Self {
            name: Some(elements.type_name.clone()),
            size: elements.size,
        }
    }
}

/// A read, a write or a call through a pointer.
#[derive(Clone, Debug, PartialEq)]
pub struct Usage {
    pub actor: Actor,
    /// `Unknown` for a kernel that is only known to be given the pointer.
    pub access: Access,
    pub pointer: PointerName,
    pub line: Option<Location>,
    /// How a kernel came by the pointer.
    pub handover: Option<Handover>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Actor {
    /// The user's own host code.
    Cpu,
    /// A library's function, which is given the pointer.
    Function(String),
    Kernel(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum PointerName {
    Written(String),
    /// Of the kernel, counting from 0.
    Argument(usize),
    ReadFromMemory,
    Unknown,
}

impl PointerName {
    pub fn of(name: Option<&str>) -> Self {
        match name {
            Some(name) => Self::Written(name.into()),
            None => Self::Unknown,
        }
    }

    pub fn written(&self) -> Option<&str> {
        match self {
            Self::Written(name) => Some(name),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Handover {
    /// It is an argument of the launch, where it may have another name.
    Launch {
        line: Option<Location>,
        argument: Option<String>,
    },
    /// It is among the bytes that this call copied to the GPU.
    Copy(CallSite),
}
