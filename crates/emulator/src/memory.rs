//! The blocks of memory that the program and its modules have asked for.
//!
//! Blocks lie far apart, at irregular distances, and an address is not used again until all are
//! used up. So an access that leaves its block lands in no other, and the address alone says
//! whether it is valid. That needs no guess about which pointer it came from, and so raises no
//! alarm on `a + (b - a)` or on a base that is off by one.

use std::collections::{BTreeMap, HashMap, VecDeque};

use cuwhy_evidence::{Memory as Allocation, ObjectKind};

use crate::os::{PAGE, Pages};
use crate::states::BlockStates;
use crate::texture::Sampler;
use crate::watch::ByteState;
use crate::window::ObjectWindow;

const REMEMBERED_FREES: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum BlockKind {
    Allocated(Allocation),
    Variable {
        name: String,
        kind: ObjectKind,
        is_managed: bool,
    },
    /// The program's own memory, of which the pages are a copy while a kernel runs.
    Registered,
}

impl BlockKind {
    /// The program has the same pages mapped.
    pub(crate) fn is_mapped(&self) -> bool {
        match self {
            Self::Allocated(Allocation::Pinned | Allocation::Managed) => true,
            Self::Variable { is_managed, .. } => *is_managed,
            Self::Allocated(_) | Self::Registered => false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct GpuNumber(pub u8);

/// A GPU, and the others whose memory its kernels may use.
#[derive(Clone, Default)]
pub(crate) struct Reach {
    pub own: GpuNumber,
    pub peers: Vec<GpuNumber>,
}

impl Reach {
    pub(crate) fn includes(&self, block: &MemoryBlock) -> bool {
        block.owner == self.own
            || self.peers.contains(&block.owner)
            || block.kind.is_mapped()
            || block.kind == BlockKind::Registered
    }
}

pub(crate) struct MemoryBlock {
    pub start: u64,
    pub size: u64,
    pub kind: BlockKind,
    pub pages: Pages,
    /// Only memory from `cudaMalloc` and its like starts unset, and is out of the CPU's reach.
    pub states: Option<BlockStates>,
    /// The same for blocks that are allocated in the same place.
    pub site: u16,
    /// The GPU that was current when it was made.
    pub owner: GpuNumber,
}

impl MemoryBlock {
    pub(crate) fn new(start: u64, size: u64, kind: BlockKind, pages: Pages, site: u16) -> Self {
        let mut states = None;
        if kind == BlockKind::Allocated(Allocation::Device) {
            states = Pages::private(size).map(|pages| BlockStates {
                pages,
                usual: ByteState::UNSET,
            });
        }
        Self {
            start,
            size,
            kind,
            pages,
            states,
            site,
            owner: GpuNumber::default(),
        }
    }

    /// Where in the pages it starts. Only the program's own memory may start within a page.
    fn first_byte(&self) -> u64 {
        if self.kind == BlockKind::Registered {
            self.start % PAGE
        } else {
            0
        }
    }

    pub(crate) fn window(&self) -> ObjectWindow<'_> {
        ObjectWindow {
            start: self.start,
            size: self.size,
            words: self.pages.words(),
            first_byte: self.first_byte(),
            states: self
                .states
                .as_ref()
                .map_or(&[], |states| states.pages.words()),
            usual_state: self
                .states
                .as_ref()
                .map_or(ByteState::SET, |states| states.usual),
            is_variable: matches!(self.kind, BlockKind::Variable { .. }),
        }
    }

    /// `None` unless all of them are in the block.
    pub(crate) fn bytes(&mut self, address: u64, length: u64) -> Option<&mut [u8]> {
        if !self.window().holds(address, length) {
            return None;
        }
        let first = (address - self.start + self.first_byte()) as usize;
        self.pages.bytes().get_mut(first..first + length as usize)
    }

    fn span(&self) -> BlockSpan {
        BlockSpan {
            start: self.start,
            size: self.size,
        }
    }
}

#[derive(Clone, Copy)]
struct BlockSpan {
    start: u64,
    size: u64,
}

impl BlockSpan {
    /// 0 for an address in the span or just after it.
    fn distance_to(self, address: u64) -> u64 {
        let before = self.start.saturating_sub(address);
        let after = address.saturating_sub(self.start + self.size);
        before.max(after)
    }
}

/// A range of the program's addresses, handed out in order.
pub(crate) struct Arena {
    pub start: u64,
    size: u64,
    next: u64,
    blocks_placed: u64,
}

impl Arena {
    pub(crate) fn new(start: u64, size: u64) -> Self {
        Self {
            start,
            size,
            next: start,
            blocks_placed: 0,
        }
    }

    pub(crate) fn end_of_latest(&self) -> u64 {
        self.next
    }

    pub(crate) fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }

    /// The gaps shrink as the blocks grow in number, so that there is always room: the nth is
    /// about 1/n of a constant.
    fn next_gap(&mut self) -> u64 {
        self.blocks_placed += 1;
        (self.size / 32 / (self.blocks_placed + 63)).max(16 * PAGE)
    }
}

#[derive(Default)]
pub(crate) struct DeviceMemory {
    /// By start.
    pub blocks: BTreeMap<u64, MemoryBlock>,
    /// Textures and surfaces, by their handles.
    pub samplers: HashMap<u64, Sampler>,
    /// Oldest first.
    freed: VecDeque<BlockSpan>,
}

impl DeviceMemory {
    /// Chooses the start of a new block, with a gap on both sides.
    pub(crate) fn place(&mut self, arena: &mut Arena, size: u64) -> Option<u64> {
        let gap = arena.next_gap();
        let mut has_wrapped = false;
        loop {
            let start = (arena.next + gap).next_multiple_of(PAGE);
            let end = start.checked_add(size)?.checked_add(gap)?;
            if !arena.holds(end) {
                if has_wrapped {
                    return None;
                }
                has_wrapped = true;
                arena.next = arena.start;
                self.freed.retain(|span| !arena.holds(span.start));
            } else if let Some((_, obstacle)) = self.blocks.range(arena.next..end).next_back() {
                arena.next = obstacle.start + obstacle.size.max(1);
            } else {
                arena.next = start + size.max(1);
                return Some(start);
            }
        }
    }

    pub(crate) fn remove(&mut self, start: u64) -> Option<MemoryBlock> {
        let block = self.blocks.remove(&start)?;
        if block.kind != BlockKind::Registered {
            if self.freed.len() == REMEMBERED_FREES {
                self.freed.pop_front();
            }
            self.freed.push_back(block.span());
        }
        Some(block)
    }

    pub(crate) fn containing(&self, address: u64) -> Option<&MemoryBlock> {
        let (_, block) = self.blocks.range(..=address).next_back()?;
        (address - block.start < block.size).then_some(block)
    }

    pub(crate) fn containing_mut(&mut self, address: u64) -> Option<&mut MemoryBlock> {
        let (_, block) = self.blocks.range_mut(..=address).next_back()?;
        (address - block.start < block.size).then_some(block)
    }

    /// The start of the live or freed block that an address is in, or is within `reach` of.
    pub(crate) fn nearest(&self, address: u64, reach: u64) -> Option<u64> {
        let below = self.blocks.range(..=address).next_back();
        let above = self.blocks.range(address..).next();
        let live = below.into_iter().chain(above);
        let nearest = live
            .map(|(_, block)| block.span())
            .chain(self.freed.iter().copied())
            .min_by_key(|span| (span.distance_to(address), span.start))?;
        (nearest.distance_to(address) <= reach).then_some(nearest.start)
    }
}
