//! Pointers that lead nowhere, or to the other side's memory.

use cuwhy_cuda::Address;

use super::parts::{Buffer, CallSite, Certainty, Spot, Usage};
use crate::{Location, Side};

#[derive(Clone, Debug, PartialEq)]
pub struct DevicePointerOnHost {
    pub usage: Usage,
    /// `None` if the address only looks like the GPU's.
    pub buffer: Option<Buffer>,
    /// The allocation of the host block that the pointer held until it was given the GPU's.
    pub replaced: Option<Spot>,
    /// The library functions that make the access for the user.
    pub inside: Vec<String>,
}

/// An allocation on the GPU overwrites the only pointer to a host block.
#[derive(Clone, Debug, PartialEq)]
pub struct OverwrittenHostPointer {
    pub buffer: Buffer,
    pub replaced: Spot,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HostPointerOnDevice {
    pub usage: Usage,
    pub buffer: Buffer,
}

/// The host's stand-in for a `__device__` or `__constant__` variable is taken for the variable.
#[derive(Clone, Debug, PartialEq)]
pub struct SymbolOnHost {
    pub usage: Usage,
    pub variable: String,
    pub declared: Option<Location>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NullPointer {
    pub usage: Usage,
    /// Set if the pointer itself is not known, and only this low address suggests NULL.
    pub guessed_from: Option<Address>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UnsetPointer {
    /// It may have another name where it is used.
    pub name: Option<String>,
    pub usage: Usage,
    /// The variable or block that the pointer is read from.
    pub holder: Option<Buffer>,
    pub value: Option<Address>,
    pub certainty: Certainty,
}

/// One block of numbers is indexed twice, as if it held pointers to rows.
#[derive(Clone, Debug, PartialEq)]
pub struct FlatBlockAsRows {
    pub usage: Usage,
    pub table: Buffer,
    /// What is taken for a row's address.
    pub value: Option<Address>,
    pub certainty: Certainty,
}

/// A helper allocates into its own copy of a pointer, so its caller's pointer does not change.
#[derive(Clone, Debug, PartialEq)]
pub struct LostAllocation {
    /// The helper, and the caller's line.
    pub helper: CallSite,
    pub parameter: String,
    pub parameter_line: Location,
    pub allocation: CallSite,
    /// The caller's pointer.
    pub argument: Option<String>,
    /// Otherwise the caller's pointer is unset.
    pub is_null: bool,
    /// `None` until the caller's pointer is used.
    pub usage: Option<Usage>,
}

/// An allocator is given a pointer's value, and needs its address.
#[derive(Clone, Debug, PartialEq)]
pub struct MissingAmpersand {
    pub call: CallSite,
    pub pointer: Option<String>,
    /// The name is that of an array, and the pointer one of its elements.
    pub is_an_element: bool,
    /// What the pointer points into.
    pub target: Option<Buffer>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WrongDirection {
    pub call: CallSite,
    pub destination: CopyEnd,
    pub source: CopyEnd,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CopyEnd {
    pub pointer: Option<String>,
    /// What the copy's direction says.
    pub said: Side,
    /// `None` if it is not known, or either would do.
    pub found: Option<Side>,
    pub buffer: Option<Buffer>,
}

impl CopyEnd {
    pub fn is_wrong(&self) -> bool {
        self.said != Side::Either && self.found.is_some_and(|found| found != self.said)
    }
}
