//! The kinds of memory, and reading the structs that a call's arguments point to.

use crate::handles::Array;
use crate::units::{Address, Bytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(agent_image), derive(serde::Serialize, serde::Deserialize))]
pub enum Memory {
    Heap,
    Device,
    Pinned,
    Managed,
}

/// Which memory a call takes a pointer to be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(agent_image), derive(serde::Serialize, serde::Deserialize))]
pub enum Side {
    Host,
    Device,
    Either,
}

/// `cudaMemcpyKind`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    HostToHost,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    /// CUDA works it out from the pointers.
    Default,
    Invalid,
}

impl Direction {
    /// In the order of their numbers.
    pub const VALID: [Self; 5] = [
        Self::HostToHost,
        Self::HostToDevice,
        Self::DeviceToHost,
        Self::DeviceToDevice,
        Self::Default,
    ];

    pub fn from_number(number: u32) -> Self {
        let direction = Self::VALID.get(number as usize);
        direction.copied().unwrap_or(Self::Invalid)
    }

    pub fn between(source: Side, destination: Side) -> Self {
        match (source, destination) {
            (Side::Host, Side::Host) => Self::HostToHost,
            (Side::Host, Side::Device) => Self::HostToDevice,
            (Side::Device, Side::Host) => Self::DeviceToHost,
            (Side::Device, Side::Device) => Self::DeviceToDevice,
            (Side::Either, _) | (_, Side::Either) => Self::Default,
        }
    }

    pub fn source(self) -> Side {
        match self {
            Self::HostToHost | Self::HostToDevice => Side::Host,
            Self::DeviceToHost | Self::DeviceToDevice => Side::Device,
            Self::Default | Self::Invalid => Side::Either,
        }
    }

    pub fn destination(self) -> Side {
        match self {
            Self::HostToHost | Self::DeviceToHost => Side::Host,
            Self::HostToDevice | Self::DeviceToDevice => Side::Device,
            Self::Default | Self::Invalid => Side::Either,
        }
    }

    /// As a program writes it.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::HostToHost => Some("cudaMemcpyHostToHost"),
            Self::HostToDevice => Some("cudaMemcpyHostToDevice"),
            Self::DeviceToHost => Some("cudaMemcpyDeviceToHost"),
            Self::DeviceToDevice => Some("cudaMemcpyDeviceToDevice"),
            Self::Default => Some("cudaMemcpyDefault"),
            Self::Invalid => None,
        }
    }
}

/// A type for which any bytes are a valid value.
#[cfg(not(agent_image))]
pub trait Plain: Copy + zerocopy::FromBytes {}
#[cfg(not(agent_image))]
impl<T: Copy + zerocopy::FromBytes> Plain for T {}

/// The agent is built without zerocopy. The ordinary build of the same code has checked each use.
#[cfg(agent_image)]
pub trait Plain: Copy {}
#[cfg(agent_image)]
impl<T: Copy> Plain for T {}

/// The program in which a call is made.
pub trait CallingProgram {
    fn read<T: Plain>(&self, address: Address) -> Option<T>;

    /// The size of one of an array's elements, if it is known.
    fn element_size(&self, array: Array) -> Option<Bytes>;
}

/// Why it can't be told what a call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    Unreadable(Address),
    ArrayElement,
}
