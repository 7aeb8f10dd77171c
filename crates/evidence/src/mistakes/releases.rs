//! Releases that are wrong, or come too early.

use cuwhy_cuda::Bytes;

use super::parts::{Buffer, CallSite, Spot, Usage};
use crate::{Block, Memory};

/// The end of a block's life.
#[derive(Clone, Debug, PartialEq)]
pub struct PastRelease {
    pub function: Option<String>,
    pub spot: Spot,
}

impl PastRelease {
    /// `None` for a live block.
    pub fn of_block(block: &Block) -> Option<Self> {
        Some(Self {
            function: block.freed_by.clone(),
            spot: Spot::of_stack(block.freed.as_ref()?),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct UseAfterFree {
    pub usage: Usage,
    /// What is used is a pointer that was read out of the freed block.
    pub reads_a_pointer: bool,
    /// `None` for a block from a kernel's `malloc`, whose history is not kept.
    pub history: Option<(Buffer, PastRelease)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DoubleFree {
    pub call: CallSite,
    pub pointer: Option<String>,
    pub buffer: Buffer,
    pub first: PastRelease,
}

/// A block is given to another allocator's release.
#[derive(Clone, Debug, PartialEq)]
pub struct WrongRelease {
    pub call: CallSite,
    /// What that function releases.
    pub takes: Memory,
    pub pointer: Option<String>,
    pub buffer: Buffer,
    /// What the buffer is.
    pub memory: Memory,
}

/// A release is given a variable, or the middle of a block.
#[derive(Clone, Debug, PartialEq)]
pub struct NotABlock {
    pub call: CallSite,
    pub pointer: Option<String>,
    pub buffer: Buffer,
    /// `None` if the pointer lies before the buffer.
    pub offset: Option<Bytes>,
}
