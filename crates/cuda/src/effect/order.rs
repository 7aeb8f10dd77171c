//! When a call's effect takes place, and what waits for what.

use crate::arguments::{Arg, In, Out};
use crate::handles::{Event, Executable, Graph, Node, Stream};
use crate::structs::{CallbackNode, DriverLaunchConfiguration, LaunchConfiguration};
use crate::units::Address;

#[derive(Clone, Copy, Debug)]
pub enum Timing {
    /// During the call, whatever the GPU is doing.
    AtOnce,
    /// During the call, which may first wait for all of the GPU's work.
    AfterDevice,
    /// In the default stream. The call returns once it no longer needs the host's memory, so a download has ended.
    Blocking,
    /// In the default stream. The call may return before that.
    InDefaultStream,
    InStream(Arg<Stream>),
    InConfiguredStream(Arg<In<LaunchConfiguration>>),
    InDriverConfiguredStream(Arg<In<DriverLaunchConfiguration>>),
    /// As if in every stream of a context.
    InAllStreams,
    /// Each time that a graph made from this one is launched.
    NewNode {
        node: Arg<Out<Node>>,
        graph: Arg<Graph>,
        /// The nodes that it waits for.
        after: Arg<In<Node>>,
        after_count: Arg<u64>,
    },
    /// In the place of what a node did: in one executable graph, or else in the node's own graph.
    ChangedNode {
        executable: Option<Arg<Executable>>,
        node: Arg<Node>,
    },
}

impl Timing {
    /// The effect may not have begun when the call returns.
    pub const fn is_deferred(self) -> bool {
        !matches!(self, Self::AtOnce | Self::AfterDevice | Self::Blocking)
    }

    pub const fn is_in_a_graph(self) -> bool {
        matches!(self, Self::NewNode { .. } | Self::ChangedNode { .. })
    }
}

/// The work that the CPU waits for, or asks about.
#[derive(Clone, Copy, Debug)]
pub enum Awaited {
    Device,
    Stream(Arg<Stream>),
    Event(Arg<Event>),
    /// A part of the device's work that cuwhy can't tell from the rest.
    Other,
}

/// A step in a stream or a graph that only orders other work.
#[derive(Clone, Copy, Debug)]
pub enum Ordering {
    /// In these two, a flag makes it a node of a captured graph instead of an edge.
    RecordEvent {
        event: Arg<Event>,
        flags: Option<Arg<u32>>,
    },
    WaitForEvent {
        event: Arg<Event>,
        flags: Option<Arg<u32>>,
    },
    /// For a value in memory, or for another API or process.
    WaitForOutside,
    SignalOutside,
    /// A node that only joins others.
    Nothing,
}

/// A function of the program's that the CPU runs when the work before it is done.
#[derive(Clone, Copy, Debug)]
pub enum Callback {
    Plain {
        function: Arg<Address>,
        data: Arg<Address>,
    },
    /// It is given the stream and a status before its data. The flags must be 0.
    WithStatus {
        function: Arg<Address>,
        data: Arg<Address>,
        flags: Arg<u32>,
    },
    Node(Arg<In<CallbackNode>>),
}

/// While a stream is captured, its work goes into a graph instead of running.
#[derive(Clone, Copy, Debug)]
pub enum StreamCapture {
    Begin {
        stream: Arg<Stream>,
        mode: Option<Arg<u32>>,
    },
    /// Into a graph that exists already.
    BeginInGraph(Arg<Stream>),
    End {
        stream: Arg<Stream>,
        graph: Option<Arg<Out<Graph>>>,
    },
}
