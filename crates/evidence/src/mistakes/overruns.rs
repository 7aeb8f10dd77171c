//! Accesses and copies that leave their buffer.

use cuwhy_cuda::Bytes;

use super::parts::{Buffer, CallSite, ElementType, Usage};
use crate::Location;

#[derive(Clone, Debug, PartialEq)]
pub struct Overrun {
    pub buffer: Buffer,
    pub is_before_start: bool,
    /// In bytes from the buffer's start.
    pub offset: Option<i128>,
    pub length: Option<Bytes>,
    pub element: Option<ElementType>,
}

/// By the CPU or by a kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct OutOfBounds {
    pub usage: Usage,
    pub overrun: Overrun,
    pub cause: BoundsCause,
    /// Set by `check`. A run says which thread it was for every fault in a kernel.
    pub thread: Option<SampledThread>,
}

/// Which line is to blame for an access, and why.
#[derive(Clone, Debug, PartialEq)]
pub enum BoundsCause {
    /// A run's trail says that, or that it can't be told.
    Followed,
    Index,
    /// The allocation is given a number of elements.
    CountedInElements,
    TooSmall,
    /// A Python array's elements are half as wide as the kernel takes them to be.
    NarrowType,
    /// This loop's test is `<=`.
    InclusiveLoop(Location),
    /// This launch asks for too little dynamic shared memory.
    SharedSize(Option<Location>),
    /// The grid has more threads than there are elements, and nothing stops them.
    LastThreads {
        threads: Option<i128>,
        bound: Option<String>,
    },
    /// The same, unless the length happens to fill the last block.
    RoundedGrid {
        block_width: u64,
    },
    /// The index is negative, in a kernel that may be given a pointer into the middle of a block.
    NoLaunchSeen,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SampledThread {
    At { thread: [u32; 3], block: [u32; 3] },
    InLastBlock,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CopyOverrun {
    pub call: CallSite,
    /// Which argument points into the buffer, counting from 0.
    pub argument: usize,
    /// The pointer is in the struct or the array that the argument gives.
    pub is_indirect: bool,
    pub writes: bool,
    pub overrun: Overrun,
    pub cause: CopyCause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CopyCause {
    /// A run's trail says that, or that it can't be told.
    Followed,
    /// The buffer holds pointers to rows, and is copied as if it held the rows.
    TableOfRows,
    /// The allocation is given a number of elements.
    CountedInElements,
    /// The other buffer is exactly as long as the copy.
    TooSmall,
    TooLong,
    TooLongForBoth,
}

/// A copy is given `&pointer` in place of `pointer`.
#[derive(Clone, Debug, PartialEq)]
pub struct PointerCopied {
    pub call: CallSite,
    pub writes: bool,
    pub length: Option<Bytes>,
    pub pointer: String,
    pub declared: Option<Location>,
}
