//! Calls that only ask or tune. They are described so that they can be emulated, and their failures explained.

use crate::arguments::{Arg, In, Out};
use crate::handles::{DeviceNumber, Event, Graph, KernelHandle, Node, OtherHandle, Pool, Stream};
use crate::release::Release;
use crate::structs::PointerAttributes;
use crate::units::{Address, Bytes};

#[derive(Clone, Copy, Debug)]
pub enum Question {
    /// Returns an earlier call's error.
    LastError {
        clears: bool,
    },
    DriverVersion(Arg<Out<u32>>),
    Device(DeviceQuestion),
    Memory(MemoryQuestion),
    Pointer(PointerQuestion),
    Kernel(KernelQuestion),
    Stream(Arg<Stream>, StreamQuestion),
    ElapsedTime {
        milliseconds: Arg<Out<f32>>,
        start: Arg<Event>,
        end: Arg<Event>,
    },
    /// The count is the room in the array, and then the number of nodes.
    Nodes {
        graph: Arg<Graph>,
        nodes: Arg<Out<Node>>,
        count: Arg<Out<u64>>,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum DeviceQuestion {
    Count(Arg<Out<i32>>),
    Current(Arg<Out<i32>>),
    /// The one that is most like a description.
    Closest(Arg<Out<i32>>),
    Properties {
        properties: Arg<Out<()>>,
        layout: Release,
    },
    Attribute {
        value: Arg<Out<i32>>,
        attribute: Arg<u32>,
    },
    CanAccessPeer(Arg<Out<i32>>),
    Flags(Arg<Out<u32>>),
    Limit {
        value: Arg<Out<u64>>,
        limit: Arg<u32>,
    },
    PriorityRange {
        least: Arg<Out<i32>>,
        greatest: Arg<Out<i32>>,
    },
    CacheConfiguration(Arg<Out<u32>>),
}

impl DeviceQuestion {
    /// The others can still be asked after a kernel has faulted.
    pub fn needs_a_context(self) -> bool {
        matches!(
            self,
            Self::Limit { .. } | Self::PriorityRange { .. } | Self::CacheConfiguration(_)
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub enum MemoryQuestion {
    Free {
        free: Arg<Out<Bytes>>,
        total: Arg<Out<Bytes>>,
    },
    SymbolAddress {
        address: Arg<Out<Address>>,
        symbol: Arg<Address>,
    },
    SymbolSize {
        size: Arg<Out<Bytes>>,
        symbol: Arg<Address>,
    },
    /// The address at which kernels see pinned memory.
    DevicePointer {
        address: Arg<Out<Address>>,
        host: Arg<Address>,
        flags: Arg<u32>,
    },
    Attributes {
        attributes: Arg<Out<PointerAttributes>>,
        pointer: Arg<Address>,
    },
    DefaultPool(Arg<Out<Pool>>),
}

/// Asks the driver about the block that an address lies in.
#[derive(Clone, Copy, Debug)]
pub struct PointerQuestion {
    pub pointer: Arg<Address>,
    pub answers: PointerAnswers,
}

#[derive(Clone, Copy, Debug)]
pub enum PointerAnswers {
    Range {
        size: Arg<Out<Bytes>>,
    },
    Attribute {
        attribute: Arg<u32>,
        answer: Arg<Address>,
    },
    Attributes {
        count: Arg<u32>,
        attributes: Arg<In<u32>>,
        answers: Arg<In<Address>>,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum KernelQuestion {
    /// The struct is shorter in CUDA 11.
    Attributes {
        attributes: Arg<Out<()>>,
        kernel: Arg<KernelHandle>,
    },
    /// How many blocks fit on one multiprocessor.
    Occupancy {
        blocks: Arg<Out<i32>>,
        kernel: Arg<KernelHandle>,
        threads: Arg<i32>,
        dynamic_shared: Arg<Bytes>,
    },
    InModule {
        function: Arg<Out<KernelHandle>>,
        module: Arg<OtherHandle>,
        name: Arg<Address>,
    },
    Handle {
        handle: Arg<Out<KernelHandle>>,
        stand_in: Arg<KernelHandle>,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum StreamQuestion {
    Flags(Arg<Out<u32>>),
    Priority(Arg<Out<i32>>),
    Device(Arg<Out<i32>>),
    IsCapturing(Arg<Out<u32>>),
}

#[derive(Clone, Copy, Debug)]
pub enum Setting {
    /// With none, a device is only got ready.
    Device(Option<Arg<DeviceNumber>>),
    DeviceFlags(Arg<u32>),
    Limit {
        limit: Arg<u32>,
        value: Arg<u64>,
    },
    KernelAttribute {
        kernel: Arg<KernelHandle>,
        attribute: Arg<u32>,
        value: Arg<i32>,
    },
    /// One of the driver's settings of a kernel, which its checked copy must be given too.
    OfLoadedKernel,
    /// With no flags it is taken away. The driver names a context instead of a device.
    PeerAccess {
        peer: Option<Arg<DeviceNumber>>,
        flags: Option<Arg<u32>>,
    },
    /// Where managed memory is best kept.
    Placement {
        start: Arg<Address>,
        size: Arg<Bytes>,
    },
    /// It changes only how fast the program runs.
    Tuning,
    Other,
}
