//! Calls that make, change and destroy streams, graphs, contexts and code.

use super::launch::NodeArgument;
use crate::arguments::{Arg, ArgumentType, In, Out, ParameterType};
use crate::handles::{
    Array, DeviceNumber, Event, Executable, Graph, HandleKind, KernelHandle, Node, OtherHandle,
    Stream,
};
use crate::structs::{ChannelFormat, Extent, Resource, TextureSettings};
use crate::units::Address;

/// An argument that is a handle of any kind, or with `Out`, a pointer to one.
#[derive(Clone, Copy, Debug)]
pub struct HandleArgument<T> {
    pub kind: HandleKind,
    pub argument: Arg<T>,
}

const fn kind_of<T: ArgumentType>() -> HandleKind {
    match T::TYPE {
        ParameterType::Handle(kind) => kind,
        _ => HandleKind::Other,
    }
}

impl HandleArgument<u64> {
    pub(crate) const fn given<T: ArgumentType>(argument: Arg<T>) -> Self {
        Self {
            kind: kind_of::<T>(),
            argument: argument.cast(),
        }
    }
}

impl HandleArgument<Out<u64>> {
    pub(crate) const fn answered<T: ArgumentType>(argument: Arg<Out<T>>) -> Self {
        Self {
            kind: kind_of::<T>(),
            argument: argument.cast(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Creation {
    Stream {
        stream: Arg<Out<Stream>>,
        flags: Option<Arg<u32>>,
        priority: Option<Arg<i32>>,
    },
    Event {
        event: Arg<Out<Event>>,
        flags: Option<Arg<u32>>,
    },
    Graph {
        graph: Arg<Out<Graph>>,
        copy_of: Option<Arg<Graph>>,
    },
    Executable {
        executable: Arg<Out<Executable>>,
        graph: Arg<Graph>,
    },
    Array {
        array: Arg<Out<Array>>,
        format: Arg<In<ChannelFormat>>,
        size: ArraySize,
        flags: Arg<u32>,
    },
    /// The short descriptor has no depth and no flags.
    DriversArray {
        array: Arg<Out<Array>>,
        descriptor: Arg<Address>,
        is_short: bool,
    },
    /// Arrays of which each is half as large as the one before.
    Levels {
        levels: Arg<Out<OtherHandle>>,
        format: Arg<In<ChannelFormat>>,
        extent: Arg<Extent>,
        count: Arg<u32>,
        flags: Arg<u32>,
    },
    Texture {
        texture: Arg<Out<OtherHandle>>,
        resource: Arg<In<Resource>>,
        settings: Arg<In<TextureSettings>>,
        view: Arg<Address>,
    },
    /// The primary one is only retained.
    Context {
        context: Arg<Out<OtherHandle>>,
        is_primary: bool,
    },
    /// One of which only the handle is described.
    Other(HandleArgument<Out<u64>>),
}

#[derive(Clone, Copy, Debug)]
pub enum ArraySize {
    Flat { width: Arg<u64>, height: Arg<u64> },
    Extent(Arg<Extent>),
}

impl Creation {
    pub const fn handle(self) -> HandleArgument<Out<u64>> {
        match self {
            Self::Stream { stream, .. } => HandleArgument::answered(stream),
            Self::Event { event, .. } => HandleArgument::answered(event),
            Self::Graph { graph, .. } => HandleArgument::answered(graph),
            Self::Executable { executable, .. } => HandleArgument::answered(executable),
            Self::Array { array, .. } | Self::DriversArray { array, .. } => {
                HandleArgument::answered(array)
            }
            Self::Levels { levels, .. } => HandleArgument::answered(levels),
            Self::Texture { texture, .. } => HandleArgument::answered(texture),
            Self::Context { context, .. } => HandleArgument::answered(context),
            Self::Other(handle) => handle,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum GraphChange {
    /// Gives an executable graph the arguments of another graph's nodes.
    Update {
        executable: Arg<Executable>,
        graph: Arg<Graph>,
        result: Arg<Out<u32>>,
    },
    /// A node that runs a copy of this graph.
    Child(Arg<Graph>),
    /// Removes a node, or switches it off or on.
    Node(Arg<Node>),
    /// Changes which nodes wait for which.
    Edges,
}

#[derive(Clone, Copy, Debug)]
pub enum ContextChange {
    Start,
    /// Destroys a context, with all of its memory, streams and code.
    End,
    /// Does the same to a device's primary context, if nobody else holds it.
    Release(Arg<DeviceNumber>),
}

/// The driver's modules and libraries.
#[derive(Clone, Copy, Debug)]
pub enum CodeChange {
    Load {
        owner: Arg<Out<OtherHandle>>,
        image: Arg<Address>,
    },
    LoadFile {
        owner: Arg<Out<OtherHandle>>,
        path: Arg<Address>,
    },
    Unload(Arg<OtherHandle>),
    ModuleOfLibrary {
        module: Arg<Out<OtherHandle>>,
        library: Arg<OtherHandle>,
    },
    FunctionOfKernel {
        function: Arg<Out<KernelHandle>>,
        kernel: Arg<KernelHandle>,
    },
    /// Fills in the struct with a node's kernel and arguments.
    KernelOfNode(NodeArgument),
}

/// What nvcc's generated code tells the runtime as a program starts and ends. These return no status.
#[derive(Clone, Copy, Debug)]
pub enum Registration {
    /// Returns the handle by which the others name the binary.
    Binary {
        wrapper: Arg<Address>,
    },
    Kernel(Registered),
    Variable(Registered),
    /// The stand-in is the pointer through which the host reaches it.
    ManagedVariable(Registered),
    /// Loads the binary at once. Returns whether it could.
    Load {
        binary: Arg<Address>,
    },
    Unregister {
        binary: Arg<Address>,
    },
    KernelHandle {
        handle: Arg<Out<KernelHandle>>,
        stand_in: Arg<KernelHandle>,
    },
    /// Nothing that cuwhy needs.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Registered {
    pub binary: Arg<Address>,
    /// What the host's code has in its place.
    pub stand_in: Arg<Address>,
    pub name: Arg<Address>,
}
