//! The device's address space.
//!
//! Objects lie far apart, at irregular distances, and an address is not used again until all are used up. So an
//! access that leaves its object lands in no other, and the address alone says whether it is valid. That needs no
//! guess about which pointer it came from, and so raises no alarm on `a + (b - a)` or on a base that is off by one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cuwhy_evidence::{Memory as Allocation, ObjectKind};

use crate::os::{PAGE, Pages};

// What only kernels can reach lies where no process can have memory.
pub(crate) const REGION: u64 = 0xff << 56;
pub(crate) const SHARED: u64 = 1 << 56;
pub(crate) const LOCAL: u64 = 2 << 56;
pub(crate) const PARAMETERS: u64 = 3 << 56 | 1 << 40;
pub(crate) const FUNCTIONS: u64 = 4 << 56;
pub(crate) const HEAP: u64 = 5 << 56;

/// Each shared variable sits in the middle of a window of this many address bits.
pub(crate) const SHARED_WINDOW_BITS: u32 = 22;
/// A local address is the call's depth, the object's number in its function, and a window of this many bits.
pub(crate) const LOCAL_WINDOW_BITS: u32 = 26;
pub(crate) const LOCAL_OBJECT_BITS: u32 = 13;

const REMEMBERED_FREES: usize = 1 << 16;

/// One object, as a kernel sees it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Window<'a> {
    pub start: u64,
    pub size: u64,
    /// The object's bytes are in these words, from byte `first` on.
    pub words: &'a [AtomicU32],
    pub first: u64,
    /// The compiler placed it, and may read it with a vector load that runs into the padding after it.
    pub is_variable: bool,
}

impl Window<'_> {
    #[inline(always)]
    pub(crate) fn holds(&self, address: u64, size: u64) -> bool {
        self.size
            .checked_sub(size)
            .is_some_and(|last| address.wrapping_sub(self.start) <= last)
    }

    fn word(&self, address: u64) -> (Option<&AtomicU32>, u64) {
        let byte = address.wrapping_sub(self.start).wrapping_add(self.first);
        (self.words.get((byte / 4) as usize), byte % 4 * 8)
    }

    /// An aligned value of 1, 2, 4 or 8 bytes. The bits above a short one are junk.
    #[inline(always)]
    pub(crate) fn read(&self, address: u64, size: u64) -> u64 {
        let load = |address| {
            let (word, shift) = self.word(address);
            u64::from(word.map_or(0, |word| word.load(Relaxed))) >> shift
        };
        if size == 8 {
            load(address) | load(address.wrapping_add(4)) << 32
        } else {
            load(address)
        }
    }

    #[inline(always)]
    pub(crate) fn write(&self, address: u64, size: u64, value: u64) {
        let (Some(word), shift) = self.word(address) else {
            return;
        };
        if size < 4 {
            // Another thread may be writing the word's other bytes.
            word.fetch_xor(
                (word.load(Relaxed) ^ (value as u32) << shift) & ((1 << (size * 8)) - 1) << shift,
                Relaxed,
            );
            return;
        }
        word.store(value as u32, Relaxed);
        if let (8, (Some(high), _)) = (size, self.word(address.wrapping_add(4))) {
            high.store((value >> 32) as u32, Relaxed);
        }
    }
}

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
        matches!(
            self,
            Self::Allocated(Allocation::Pinned | Allocation::Managed)
                | Self::Variable {
                    is_managed: true,
                    ..
                }
        )
    }
}

pub(crate) struct MemoryBlock {
    pub start: u64,
    pub size: u64,
    pub kind: BlockKind,
    pub pages: Pages,
}

impl MemoryBlock {
    fn first(&self) -> u64 {
        if self.kind == BlockKind::Registered {
            self.start % PAGE
        } else {
            0
        }
    }

    pub(crate) fn window(&self) -> Window<'_> {
        let is_variable = matches!(self.kind, BlockKind::Variable { .. });
        Window {
            start: self.start,
            size: self.size,
            words: self.pages.words(),
            first: self.first(),
            is_variable,
        }
    }

    pub(crate) fn bytes(&mut self, address: u64, length: u64) -> Option<&mut [u8]> {
        let offset = self
            .window()
            .holds(address, length)
            .then(|| address - self.start + self.first())?;
        self.pages
            .bytes()
            .get_mut(offset as usize..(offset + length) as usize)
    }
}

/// A range of the program's addresses, handed out in order.
pub(crate) struct Arena {
    pub start: u64,
    size: u64,
    next: u64,
    count: u64,
}

impl Arena {
    pub(crate) fn new(start: u64, size: u64) -> Self {
        Self {
            start,
            size,
            next: start,
            count: 0,
        }
    }

    pub(crate) fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }
}

#[derive(Default)]
pub(crate) struct DeviceMemory {
    pub blocks: BTreeMap<u64, MemoryBlock>,
    /// The start and size of each, oldest first.
    freed: VecDeque<(u64, u64)>,
}

impl DeviceMemory {
    /// The gaps shrink as the blocks grow in number, so that there is always room: the nth is 1/n of a constant.
    pub(crate) fn place(&mut self, arena: &mut Arena, size: u64) -> Option<u64> {
        arena.count += 1;
        let gap = (arena.size / 32 / (arena.count + 63)).max(16 * PAGE);
        let mut has_wrapped = false;
        loop {
            let start = (arena.next + gap).next_multiple_of(PAGE);
            let end = start.checked_add(size)?.checked_add(gap)?;
            if !arena.holds(end) {
                if std::mem::replace(&mut has_wrapped, true) {
                    return None;
                }
                arena.next = arena.start;
                self.freed.retain(|&(start, _)| !arena.holds(start));
            } else if let Some((_, block)) = self.blocks.range(arena.next..end).next_back() {
                arena.next = block.start + block.size.max(1);
            } else {
                arena.next = start + size.max(1);
                return Some(start);
            }
        }
    }

    pub(crate) fn remove(&mut self, start: u64) -> Option<MemoryBlock> {
        let block = self.blocks.remove(&start)?;
        if self.freed.len() == REMEMBERED_FREES {
            self.freed.pop_front();
        }
        self.freed
            .extend((block.kind != BlockKind::Registered).then_some((start, block.size)));
        Some(block)
    }

    pub(crate) fn containing(&self, address: u64) -> Option<&MemoryBlock> {
        self.blocks
            .range(..=address)
            .next_back()
            .map(|(_, block)| block)
            .filter(|it| address - it.start < it.size)
    }

    pub(crate) fn containing_mut(&mut self, address: u64) -> Option<&mut MemoryBlock> {
        self.blocks
            .range_mut(..=address)
            .next_back()
            .map(|(_, block)| block)
            .filter(|it| address - it.start < it.size)
    }

    /// The start of the live or freed block that an address is in, or is within `reach` of.
    pub(crate) fn nearest(&self, address: u64, reach: u64) -> Option<u64> {
        let around = self
            .blocks
            .range(..=address)
            .next_back()
            .into_iter()
            .chain(self.blocks.range(address..).next());
        let extents = around
            .map(|(_, block)| (block.start, block.size))
            .chain(self.freed.iter().copied());
        let distance = |(start, size): (u64, u64)| {
            (
                start
                    .saturating_sub(address)
                    .max(address.saturating_sub(start + size)),
                start,
            )
        };
        extents
            .map(distance)
            .min()
            .filter(|&(distance, _)| distance <= reach)
            .map(|(_, start)| start)
    }
}
