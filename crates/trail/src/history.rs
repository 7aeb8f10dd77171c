//! What the followed code did besides computing: its library calls, and the loops that were skipped.

use std::ops::Range;
use std::rc::Rc;

use cuwhy_cuda::{ARGUMENT_WORDS, Callee};
use cuwhy_evidence::LostBecause;

use crate::graph::{Graph, NodeId};

pub(crate) struct LibraryFunction {
    /// Its symbol, or nothing.
    pub name: String,
    pub cuda: Option<Callee>,
}

impl LibraryFunction {
    /// The registers beyond these hold only what was left in them.
    pub(crate) fn most_arguments(&self) -> usize {
        match self.cuda {
            Some(callee) => {
                let function = callee.function();
                let words = (0..function.parameters.len())
                    .filter_map(|position| function.word_of(position));
                words.max().map_or(0, |last| last + 1)
            }
            // A C++ function with no parameters has an object, and perhaps a place for its result.
            None if self.name.starts_with("_ZN") && self.name.ends_with("Ev") => 2,
            None => ARGUMENT_WORDS,
        }
    }
}

pub(crate) struct LibraryCall {
    pub at: NodeId,
    pub function: Rc<LibraryFunction>,
    /// The registers, and then the words on the stack.
    pub arguments: [Option<NodeId>; ARGUMENT_WORDS],
    pub deed: Deed,
}

/// One end of a copy or a fill.
#[derive(Clone, Copy)]
pub(crate) struct MovedSpan {
    pub pointer: NodeId,
    pub length: NodeId,
}

#[derive(Clone, Copy)]
pub(crate) enum MovedContent {
    Copy(MovedSpan),
    Fill(NodeId),
    Unknown,
}

#[derive(Clone, Copy)]
pub(crate) struct SeenLaunch {
    /// The host's function that stands for the kernel.
    pub stand_in: u64,
    /// The grid, the block, and the dynamic shared memory.
    pub shape: [NodeId; 7],
    /// The array with the address of each parameter.
    pub parameters: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Deed {
    Allocate {
        size: NodeId,
        /// Once it has succeeded.
        pointer: Option<NodeId>,
        /// The block whose contents it takes over.
        resized: Option<u64>,
        is_zeroed: bool,
    },
    Release {
        pointer: NodeId,
    },
    Move {
        to: Option<MovedSpan>,
        content: MovedContent,
    },
    Launch(SeenLaunch),
    Other,
}

/// A block of memory whose size has a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SizedBlock {
    pub start: u64,
    pub bytes: u64,
    pub size: NodeId,
    /// The call that allocated it, if that was followed.
    pub call: Option<usize>,
}

impl SizedBlock {
    /// Its end counts, since a pointer may rest there.
    pub(crate) fn reaches(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) <= self.bytes
    }

    pub(crate) fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes
    }
}

#[derive(Default)]
pub(crate) struct History {
    pub calls: Vec<LibraryCall>,
    /// For each loop that went on unfollowed, the nodes of the turns that were followed.
    pub skipped: Vec<Range<NodeId>>,
    /// Why a thread was first left alone before its end.
    pub cut_short: Option<LostBecause>,
    /// Of some loop, only the edges of its arrays were watched.
    pub has_unchecked_turns: bool,
}

impl History {
    /// With their indices, newest first.
    pub(crate) fn calls_before(&self, time: NodeId) -> impl Iterator<Item = (usize, &LibraryCall)> {
        let count = self.calls.partition_point(|call| call.at < time);
        self.calls[..count].iter().enumerate().rev()
    }

    pub(crate) fn block_of_call(&self, graph: &Graph, index: usize) -> Option<SizedBlock> {
        let Deed::Allocate { size, pointer, .. } = self.calls.get(index)?.deed else {
            return None;
        };
        Some(SizedBlock {
            start: graph[pointer?].value?,
            bytes: graph[size].value?,
            size,
            call: Some(index),
        })
    }

    /// The latest block that was allocated there, freed or not.
    pub(crate) fn block_at(&self, graph: &Graph, time: NodeId, address: u64) -> Option<SizedBlock> {
        let mut blocks = self
            .calls_before(time)
            .filter_map(|(index, _)| self.block_of_call(graph, index));
        blocks.find(|block| block.holds(address) || block.start == address)
    }

    /// The call that released a block.
    pub(crate) fn release_of(&self, graph: &Graph, block: SizedBlock) -> Option<usize> {
        let allocated = block.call?;
        let releases = |call: &LibraryCall| match call.deed {
            Deed::Release { pointer } => graph[pointer].value == Some(block.start),
            Deed::Allocate { resized, .. } => resized == Some(block.start),
            _ => false,
        };
        let later = self.calls[allocated + 1..].iter().position(releases)?;
        Some(allocated + 1 + later)
    }

    /// The outermost loop that made a node, and then went on unfollowed before `time`.
    pub(crate) fn skip_after(&self, node: NodeId, time: NodeId) -> Option<Range<NodeId>> {
        let mut newest_first = self.skipped.iter().rev();
        newest_first
            .find(|turns| turns.contains(&node) && turns.end <= time)
            .cloned()
    }
}
