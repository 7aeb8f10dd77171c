//! The table of memory blocks: where a block's entry lives, and how it is packed.
//!
//! An entry's place follows from the block's address, so recording one needs no lock and no search. Blocks are
//! sorted into levels by size. Each level divides the address space into granules no larger than its smallest block,
//! so live blocks never share an entry, and an interior pointer is at most 64 granules past its block's entry.
//! A freed block keeps its entry until another block takes it.

use cuwhy_cuda::{Address, Bytes};

/// Each level's granule, as a power of two. glibc's blocks are at least 32 bytes apart; with an allocator that packs
/// them closer, a neighbour takes the entry and the block is merely unknown.
const GRANULE_BITS: [u32; LEVELS] = [5, 11, 17, 23, 29];
pub const LEVELS: usize = 5;
const ADDRESS_BITS: u32 = 47;
/// The words of the table are a sparse array, mapped a leaf at a time.
pub const LEAF_BITS: u32 = 21;
pub const LEAVES: usize = (1 << 21) + (1 << 18);

const LIVE: u64 = 1;
const FREED: u64 = 2;
const STATE: u64 = 3;
const ALLOCATED_SHIFT: u32 = 2;
const FREED_SHIFT: u32 = 18;
const PLACE_SHIFT: u32 = 34;

/// A call stack's number in the ledger; 0 is "unknown".
pub type StackId = u16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockEntry {
    pub start: Address,
    pub size: Bytes,
    pub allocated: StackId,
    pub freed: Option<StackId>,
}

impl BlockEntry {
    pub fn end(&self) -> Address {
        Address(self.start.0.saturating_add(self.size.0))
    }

    pub fn is_live(&self) -> bool {
        self.freed.is_none()
    }

    /// An empty block contains its start.
    pub fn contains(&self, address: Address) -> bool {
        address == self.start || (self.start..self.end()).contains(&address)
    }
}

/// Read access to a table, from inside the program or from the supervisor.
pub trait BlockIndex {
    /// 0 where nothing was ever written.
    fn word(&self, index: u64) -> u64;
    /// The size of the largest block beyond the first level, which bounds a search.
    fn largest(&self) -> Bytes;

    /// The first block that is wanted among those that start near enough before `address` to reach it, larger
    /// levels first.
    fn find(
        &self,
        address: Address,
        is_wanted: impl Fn(&BlockEntry) -> bool,
    ) -> Option<BlockEntry> {
        if !is_recordable(address) {
            return None;
        }
        let largest = self.largest();
        let top_level = level_of(largest);
        for level in (0..=top_level).rev() {
            let bits = granule_bits(level);
            let reach = if level == top_level && level > 0 {
                (largest.0 >> bits) + 1
            } else {
                64
            };
            let last = address.0 >> bits;
            for granule in (last.saturating_sub(reach)..last + 1).rev() {
                if let Some(block) = self.entry(level, Address(granule << bits))
                    && block.start <= address
                    && is_wanted(&block)
                {
                    return Some(block);
                }
            }
        }
        None
    }

    fn live_containing(&self, address: Address) -> Option<BlockEntry> {
        self.find(address, |block| block.is_live() && block.contains(address))
    }

    fn live_ending_at(&self, address: Address) -> Option<BlockEntry> {
        self.find(address, |block| block.is_live() && block.end() == address)
    }

    fn live_starting_at(&self, start: Address) -> Option<BlockEntry> {
        if !is_recordable(start) {
            return None;
        }
        let mut entries = (0..LEVELS).filter_map(|level| self.entry(level, start));
        entries.find(|block| block.start == start && block.is_live())
    }

    fn entry(&self, level: usize, address: Address) -> Option<BlockEntry> {
        let index = index_of(level, address);
        let word = self.word(index);
        if word & STATE == 0 {
            return None;
        }
        let place = word >> PLACE_SHIFT;
        let mask = granule_mask(level);
        let size = if level == 0 {
            place >> granule_bits(0)
        } else {
            self.word(index + 1)
        };
        Some(BlockEntry {
            start: Address(address.0 & !mask | place & mask),
            size: Bytes(size),
            allocated: (word >> ALLOCATED_SHIFT) as StackId,
            freed: (word & STATE == FREED).then_some((word >> FREED_SHIFT) as StackId),
        })
    }
}

#[inline(always)]
fn granule_bits(level: usize) -> u32 {
    GRANULE_BITS[level.min(LEVELS - 1)]
}

#[inline(always)]
fn granule_mask(level: usize) -> u64 {
    (1 << granule_bits(level)) - 1
}

#[inline(always)]
pub fn is_recordable(address: Address) -> bool {
    address.0 >> ADDRESS_BITS == 0
}

#[inline(always)]
pub fn level_of(size: Bytes) -> usize {
    let upper_levels = GRANULE_BITS[1..].iter();
    upper_levels
        .take_while(|&&bits| size.0 >> bits != 0)
        .count()
}

/// The first level has one word an entry. The others have two; the second is the size.
#[inline(always)]
pub fn index_of(level: usize, address: Address) -> u64 {
    let granule = address.0 >> granule_bits(level);
    match level as u64 {
        0 => granule,
        upper => (1 << 42) + ((upper - 1) << 37) + granule * 2,
    }
}

#[inline(always)]
pub fn live_word(level: usize, start: Address, size: Bytes, allocated: StackId) -> u64 {
    let mut place = start.0 & granule_mask(level);
    if level == 0 {
        place |= size.0 << granule_bits(0);
    }
    LIVE | u64::from(allocated) << ALLOCATED_SHIFT | place << PLACE_SHIFT
}

/// The entry after its block is freed, or `None` if `word` is not a live block's that begins at `start`.
#[inline(always)]
pub fn freed_word(level: usize, word: u64, start: Address, freed: StackId) -> Option<u64> {
    let starts_there = (word >> PLACE_SHIFT ^ start.0) & granule_mask(level) == 0;
    if word & STATE != LIVE || !starts_there {
        return None;
    }
    Some(word ^ (LIVE | FREED) | u64::from(freed) << FREED_SHIFT)
}
