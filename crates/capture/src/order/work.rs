//! One launch, copy, fill or release, with the memory that it surely touches.

use std::ops::Range;
use std::rc::Rc;

use cuwhy_abi::blocks::StackId;
use cuwhy_cuda::Stream;
use cuwhy_emulator::Touched;
use cuwhy_evidence::{MemoryAction, StreamActor};

#[derive(Clone)]
pub(crate) struct PieceOfWork {
    pub actor: StreamActor,
    /// Of the call that asked for it.
    pub sequence: u64,
    pub stack: StackId,
    pub stream: Stream,
    pub releases: bool,
    /// Two pieces with the same store the same values.
    pub content: u64,
    pub touched: Vec<Touched>,
}

/// A piece of work, and the index of one of its ranges.
#[derive(Clone)]
pub(crate) struct WorkSide {
    pub work: Rc<PieceOfWork>,
    pub range: usize,
}

pub(crate) struct Clash {
    pub earlier: WorkSide,
    pub later: WorkSide,
    pub address: u64,
    pub is_within_a_graph: bool,
}

pub(super) fn overlap(first: &Range<u64>, second: &Range<u64>) -> Option<u64> {
    let start = first.start.max(second.start);
    (start < first.end.min(second.end)).then_some(start)
}

impl WorkSide {
    pub(crate) fn touched(&self) -> &Touched {
        &self.work.touched[self.range]
    }

    pub(crate) fn writes(&self) -> bool {
        self.touched().action != MemoryAction::Read
    }
}

impl PieceOfWork {
    fn hull(&self) -> Range<u64> {
        let ranges = self.touched.iter().map(|touched| touched.bytes.clone());
        ranges
            .reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
            .unwrap_or_default()
    }
}

impl Clash {
    /// For two pieces that nothing orders.
    pub(super) fn between(earlier: &Rc<PieceOfWork>, later: &Rc<PieceOfWork>) -> Option<Self> {
        use MemoryAction::{Atomic, Read, Write};
        overlap(&earlier.hull(), &later.hull())?;
        for (second, theirs) in later.touched.iter().enumerate() {
            for (first, own) in earlier.touched.iter().enumerate() {
                let is_harmless = match (own.action, theirs.action) {
                    (Read, Read) | (Atomic, Atomic) => true,
                    (Write, Write) => earlier.content == later.content,
                    _ => false,
                };
                if !is_harmless && let Some(address) = overlap(&own.bytes, &theirs.bytes) {
                    return Some(Self {
                        earlier: WorkSide {
                            work: earlier.clone(),
                            range: first,
                        },
                        later: WorkSide {
                            work: later.clone(),
                            range: second,
                        },
                        address,
                        is_within_a_graph: false,
                    });
                }
            }
        }
        None
    }
}
