//! The record of each word: its last write and two of its reads, however many threads touch it.

use cuwhy_evidence::{Apart, MemoryAction};
use rustc_hash::FxHashMap;

use super::SiteId;

const PAGE_WORDS: usize = 32;

/// What an access does, as far as the memory model cares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Deed {
    #[default]
    Read,
    /// The first half of an update such as `+=`.
    UpdateRead,
    /// These two are volatile, in code that tests no volatile value, and so waits for none.
    VolatileRead,
    VolatileWrite,
    /// A read before an atomic operation on the same address, which may spare that or feed it.
    Peek,
    /// Volatile, relaxed or stronger.
    StrongRead,
    Write,
    /// Of a number that is written in the code.
    ConstantWrite,
    StrongWrite,
    Atomic,
    BlockAtomic,
    PendingCopy,
}

impl Deed {
    pub(crate) fn writes(self) -> bool {
        self.action() != MemoryAction::Read
    }

    pub(crate) fn is_volatile(self) -> bool {
        matches!(self, Self::VolatileRead | Self::VolatileWrite)
    }

    pub(crate) fn is_atomic(self) -> bool {
        matches!(self, Self::Atomic | Self::BlockAtomic)
    }

    pub(crate) fn is_strong(self) -> bool {
        self.is_atomic()
            || self.is_volatile()
            || matches!(self, Self::StrongRead | Self::StrongWrite)
    }

    pub(crate) fn action(self) -> MemoryAction {
        match self {
            Self::Read | Self::UpdateRead | Self::VolatileRead | Self::Peek | Self::StrongRead => {
                MemoryAction::Read
            }
            Self::Write | Self::VolatileWrite | Self::ConstantWrite | Self::StrongWrite => {
                MemoryAction::Write
            }
            Self::Atomic => MemoryAction::Atomic,
            Self::BlockAtomic => MemoryAction::BlockAtomic,
            Self::PendingCopy => MemoryAction::PendingCopy,
        }
    }

    fn conflicts_with(self, other: Self, apart: Apart, is_shared: bool) -> bool {
        let either = |deed| self == deed || other == deed;
        if self.is_strong() && other.is_strong() {
            return apart == Apart::Blocks && either(Self::BlockAtomic);
        }
        let is_volatile = [self, other]
            .iter()
            .any(|deed| deed.is_strong() && !deed.is_atomic());
        // Code from before Volta counts on a warp's lanes going in step.
        if either(Self::Peek) || (is_volatile && apart == Apart::Lanes) {
            return false;
        }
        // Flags, counters and minima in global memory are commonly watched with plain reads.
        let is_watched_flag = self.is_strong() || other.is_strong() || either(Self::ConstantWrite);
        is_shared || (self.writes() && other.writes()) || !is_watched_flag
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RecordedAccess {
    pub time: u32,
    pub block: u32,
    pub thread: u16,
    pub site: SiteId,
    /// One bit for each byte of the word. With none, there has been no access.
    pub bytes: u8,
    pub deed: Deed,
}

impl RecordedAccess {
    pub(super) fn warp(&self) -> usize {
        usize::from(self.thread) / 32
    }

    pub(super) fn lane(&self) -> usize {
        usize::from(self.thread) % 32
    }

    /// Whether the two need something to order them. One of them writes.
    pub(super) fn conflicts_with(&self, other: &Self, is_shared: bool) -> bool {
        let apart = self.apart_from(other);
        if is_shared && apart == Apart::Warps && self.deed.is_volatile() && other.deed.is_volatile()
        {
            // In a warp's own reduction, the upper lanes read the next warp's part and drop the result.
            return [self, other]
                .iter()
                .any(|access| !access.deed.writes() && access.lane() == 0);
        }
        self.deed.conflicts_with(other.deed, apart, is_shared)
    }

    pub(crate) fn apart_from(&self, other: &Self) -> Apart {
        if self.block != other.block {
            Apart::Blocks
        } else if self.warp() != other.warp() {
            Apart::Warps
        } else if self.thread != other.thread {
            Apart::Lanes
        } else {
            Apart::Same
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct WordCell {
    pub write: RecordedAccess,
    /// What that stored. `None` if it is not known.
    pub value: Option<u32>,
    /// Several threads have stored that same value, so any read of theirs is safe.
    pub is_repeated: bool,
    pub is_read_since: bool,
    /// The latest, and the one furthest from it.
    pub reads: [RecordedAccess; 2],
}

#[derive(Default)]
pub(super) struct WordCells {
    places: FxHashMap<u64, usize>,
    pages: Vec<Box<[WordCell]>>,
    /// The number and the place of the last page that was asked for.
    recent: Option<(u64, usize)>,
}

impl WordCells {
    #[inline]
    pub(super) fn at(&mut self, address: u64) -> &mut WordCell {
        let word = address / 4;
        let number = word / PAGE_WORDS as u64;
        let place = match self.recent {
            Some((recent, place)) if recent == number => place,
            _ => *self.places.entry(number).or_insert_with(|| {
                self.pages.push(Box::new([WordCell::default(); PAGE_WORDS]));
                self.pages.len() - 1
            }),
        };
        self.recent = Some((number, place));
        &mut self.pages[place][word as usize % PAGE_WORDS]
    }

    pub(super) fn words(&self) -> u64 {
        (self.pages.len() * PAGE_WORDS) as u64
    }
}
