//! The table of memory blocks: where a block's entry lives, and how it is packed.
//!
//! An entry's place follows from the block's address, so recording one needs no lock and no search. Blocks are
//! sorted into levels by size. Each level divides the address space into granules no larger than its smallest block,
//! so live blocks never share an entry, and an interior pointer is at most 64 granules past its block's entry.
//! A freed block keeps its entry until another block takes it.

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
pub struct Block {
    pub start: u64,
    pub size: u64,
    pub allocated: StackId,
    pub freed: Option<StackId>,
}

impl Block {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.size)
    }

    pub fn contains(&self, address: u64) -> bool {
        address == self.start || (self.start..self.end()).contains(&address)
    }
}

/// Read access to a table, from inside the program or from the supervisor.
pub trait Table {
    /// 0 where nothing was ever written.
    fn word(&self, index: u64) -> u64;
    /// The size of the largest block beyond the first level, which bounds a search.
    fn largest(&self) -> u64;

    /// The first block that is `wanted` among those that start near enough before `address` to reach it, larger
    /// levels first.
    fn find(&self, address: u64, wanted: impl Fn(&Block) -> bool) -> Option<Block> {
        if !is_recordable(address) {
            return None;
        }
        let largest = self.largest();
        (0..=level_of(largest)).rev().find_map(|level| {
            let bits = granule_bits(level);
            let reach = if level == level_of(largest) && level > 0 {
                (largest >> bits) + 1
            } else {
                64
            };
            let last = address >> bits;
            (last.saturating_sub(reach)..=last)
                .rev()
                .find_map(|granule| {
                    self.entry(level, granule << bits)
                        .filter(|it| it.start <= address && wanted(it))
                })
        })
    }

    fn live_containing(&self, address: u64) -> Option<Block> {
        self.find(address, |block| {
            block.freed.is_none() && block.contains(address)
        })
    }

    fn live_ending_at(&self, address: u64) -> Option<Block> {
        self.find(address, |block| {
            block.freed.is_none() && block.end() == address
        })
    }

    fn live_starting_at(&self, start: u64) -> Option<Block> {
        let levels = if is_recordable(start) { LEVELS } else { 0 };
        (0..levels).find_map(|level| {
            self.entry(level, start)
                .filter(|it| it.start == start && it.freed.is_none())
        })
    }

    fn entry(&self, level: usize, address: u64) -> Option<Block> {
        let index = index_of(level, address);
        let word = self.word(index);
        if word & STATE == 0 {
            return None;
        }
        let (place, mask) = (word >> PLACE_SHIFT, granule_mask(level));
        Some(Block {
            start: address & !mask | place & mask,
            size: if level == 0 {
                place >> granule_bits(0)
            } else {
                self.word(index + 1)
            },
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
pub fn is_recordable(address: u64) -> bool {
    address >> ADDRESS_BITS == 0
}

#[inline(always)]
pub fn level_of(size: u64) -> usize {
    GRANULE_BITS[1..]
        .iter()
        .take_while(|&&bits| size >> bits != 0)
        .count()
}

/// The first level has one word an entry. The others have two; the second is the size.
#[inline(always)]
pub fn index_of(level: usize, address: u64) -> u64 {
    match level as u64 {
        0 => address >> granule_bits(0),
        upper => (1 << 42) + ((upper - 1) << 37) + (address >> granule_bits(level)) * 2,
    }
}

#[inline(always)]
pub fn live_word(level: usize, start: u64, size: u64, allocated: StackId) -> u64 {
    let packed_size = if level == 0 {
        size << granule_bits(0)
    } else {
        0
    };
    LIVE | u64::from(allocated) << ALLOCATED_SHIFT
        | (start & granule_mask(level) | packed_size) << PLACE_SHIFT
}

/// The entry after its block is freed, or `None` if `word` is not a live block's that begins at `start`.
#[inline(always)]
pub fn freed_word(level: usize, word: u64, start: u64, freed: StackId) -> Option<u64> {
    let matches = word & STATE == LIVE && (word >> PLACE_SHIFT ^ start) & granule_mask(level) == 0;
    matches.then_some(word ^ (LIVE | FREED) | u64::from(freed) << FREED_SHIFT)
}
