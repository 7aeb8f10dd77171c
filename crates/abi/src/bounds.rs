//! The table in which a checked kernel looks up the block that a pointer lies in. The agent keeps it on the host, and
//! copies what has changed to the GPU before a kernel that needs it.
//!
//! A lookup is three loads and no branch: the entry of the address's 2 MiB page, the block number of its 512 bytes,
//! and that block's bounds.

pub const PAGE_BITS: u32 = 21;
pub const GRANULE_BITS: u32 = 9;
pub const PAGES: usize = 1 << 17;
const GRANULES: usize = 1 << (PAGE_BITS - GRANULE_BITS);
const LEAVES: usize = 512;
const BLOCKS: usize = 1 << 16;

/// Nothing is known of the address. Its bounds are 0 and 0.
const UNKNOWN: u16 = 0;
/// Memory whose blocks are not followed, in which everything is allowed.
const TRUSTED: u16 = 1;
pub const UNBOUNDED: [u64; 2] = [0, 1 << 62];

/// The first two numbers are themselves, then comes one for each page, then the leaves.
const FIRST_LEAF: usize = 4096 + PAGES;
pub const CHUNK: usize = 16 << 10;
const CHUNKS: usize = size_of::<Shared>().div_ceil(CHUNK);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Page {
    /// The block number is at `first | (granule & mask)`, or at `other` if the tag is another page's.
    pub first: u32,
    pub mask: u32,
    /// The address's bits from [`PAGE_BITS`] up.
    pub tag: u32,
    pub other: u32,
}

/// The part that the GPU has a copy of.
#[repr(C)]
pub struct Shared {
    pub pages: [Page; PAGES],
    pub numbers: [u16; FIRST_LEAF + LEAVES * GRANULES],
    /// Start and end. They are equal for a block that has been freed and is being held back.
    pub blocks: [[u64; 2]; BLOCKS],
    /// 1 once a block has begun just where another ends.
    pub has_touching_blocks: u64,
}

/// All zeros is an empty table.
#[repr(C, align(16))]
pub struct Bounds {
    pub shared: Shared,
    /// Counts changes, and says which was the last in each chunk.
    pub version: u64,
    pub versions: [u64; CHUNKS],
    /// Some block had to be trusted for want of room.
    pub has_overflowed: bool,
    leaves: usize,
    highest: u16,
    spare: [u16; BLOCKS],
    spare_count: usize,
}

impl Bounds {
    pub const EMPTY: Self = Self {
        shared: Shared {
            pages: [Page {
                tag: 0,
                first: 0,
                mask: 0,
                other: 0,
            }; _],
            numbers: [0; _],
            blocks: [[0; 2]; _],
            has_touching_blocks: 0,
        },
        version: 0,
        versions: [0; _],
        has_overflowed: false,
        leaves: 0,
        highest: 0,
        spare: [0; _],
        spare_count: 0,
    };

    fn touch(&mut self, offset: usize) {
        self.version += 1;
        self.versions[offset / CHUNK % CHUNKS] = self.version;
    }

    fn set_numbers(&mut self, range: core::ops::Range<usize>, number: u16) {
        for index in [range.start, range.end - 1] {
            self.touch(core::mem::offset_of!(Shared, numbers) + 2 * index);
        }
        self.shared.numbers[range].fill(number);
    }

    fn set_block(&mut self, number: u16, bounds: [u64; 2]) {
        self.shared.blocks[usize::from(number)] = bounds;
        self.touch(core::mem::offset_of!(Shared, blocks) + 16 * usize::from(number));
    }

    fn number_at(&self, address: u64) -> u16 {
        let page = self.shared.pages[(address >> PAGE_BITS) as usize % PAGES];
        let index = if page.tag == (address >> PAGE_BITS) as u32 {
            page.first + ((address >> GRANULE_BITS) as u32 & page.mask)
        } else {
            page.other
        };
        self.shared
            .numbers
            .get(index as usize)
            .copied()
            .unwrap_or(UNKNOWN)
    }

    pub fn at(&self, address: u64) -> [u64; 2] {
        self.shared.blocks[usize::from(self.number_at(address))]
    }

    /// Where the table has no room, memory becomes trusted: that can hide a bug, but never invents one.
    fn fill(&mut self, start: u64, size: u64, number: u16) {
        if self.highest == 0 {
            self.highest = TRUSTED;
            self.set_numbers(1..2, TRUSTED);
            self.set_block(TRUSTED, UNBOUNDED);
        }
        let first = start >> GRANULE_BITS;
        let end = start.saturating_add(size).div_ceil(1 << GRANULE_BITS);
        let tags = first / GRANULES as u64..end.div_ceil(GRANULES as u64);
        for tag in tags.take(2 * PAGES) {
            let base = tag * GRANULES as u64;
            let first_in_page = first.saturating_sub(base) as usize;
            let end_in_page = (end - base).min(GRANULES as u64) as usize;
            self.fill_page(tag, first_in_page..end_in_page, number);
        }
    }

    fn fill_page(&mut self, tag: u64, granules: core::ops::Range<usize>, number: u16) {
        let index = tag as usize % PAGES;
        // Where the number is kept while one holds for the whole page.
        let whole = FIRST_LEAF - PAGES + index;
        let mut page = self.shared.pages[index];
        let has_leaf = page.mask != 0;
        let is_unused = page.first == 0 || !has_leaf && self.shared.numbers[whole] == UNKNOWN;
        if is_unused {
            page.tag = tag as u32;
            page.first = whole as u32;
        }
        if page.tag != tag as u32 {
            page.other = TRUSTED.into();
            self.has_overflowed |= number > TRUSTED;
        } else if !has_leaf && granules.len() == GRANULES {
            self.set_numbers(whole..whole + 1, number);
        } else if !has_leaf && self.leaves == LEAVES {
            self.set_numbers(whole..whole + 1, TRUSTED);
            self.has_overflowed |= number > TRUSTED;
        } else if !granules.is_empty() {
            if !has_leaf {
                page.first = self.new_leaf(self.shared.numbers[whole]) as u32;
                page.mask = GRANULES as u32 - 1;
            }
            let leaf = page.first as usize;
            self.set_numbers(leaf + granules.start..leaf + granules.end, number);
        }
        self.shared.pages[index] = page;
        self.touch(index * size_of::<Page>());
    }

    fn new_leaf(&mut self, number: u16) -> usize {
        let first = FIRST_LEAF + self.leaves * GRANULES;
        self.leaves += 1;
        self.set_numbers(first..first + GRANULES, number);
        first
    }

    pub fn note_touching_blocks(&mut self) {
        self.shared.has_touching_blocks = 1;
        self.touch(core::mem::offset_of!(Shared, has_touching_blocks));
    }

    pub fn trust(&mut self, start: u64, size: u64) {
        let last = start.saturating_add(size).saturating_sub(1);
        if self.number_at(start) != TRUSTED || self.number_at(last) != TRUSTED {
            self.fill(start, size, TRUSTED);
        }
    }

    pub fn add(&mut self, start: u64, size: u64) {
        let number = match self.spare_count.checked_sub(1) {
            _ if !start.is_multiple_of(1 << GRANULE_BITS) => None,
            Some(last) => {
                self.spare_count = last;
                self.spare.get(last).copied()
            }
            None => self.highest.max(TRUSTED).checked_add(1),
        };
        self.has_overflowed |= number.is_none() && self.highest == u16::MAX;
        self.fill(start, size, number.unwrap_or(TRUSTED));
        if let Some(number) = number {
            self.highest = self.highest.max(number);
            self.set_block(number, [start, start.saturating_add(size)]);
        }
    }

    fn number_of(&self, start: u64, inside: u64) -> Option<u16> {
        Some(self.number_at(inside))
            .filter(|&number| number > TRUSTED && self.at(inside)[0] == start)
    }

    /// The block stays in the table, and no access fits in it.
    pub fn empty(&mut self, start: u64) {
        if let Some(number) = self.number_of(start, start) {
            self.set_block(number, [start; 2]);
        }
    }

    pub fn remove(&mut self, start: u64, size: u64) {
        // Where the table was short of room, only some of a block's pages have its number.
        let end = start.saturating_add(size);
        let mut pages = (start..end)
            .step_by(1 << PAGE_BITS)
            .take(2 * PAGES)
            .chain([end.saturating_sub(1)]);
        if let Some(number) = pages.find_map(|address| self.number_of(start, address)) {
            self.fill(start, size, UNKNOWN);
            self.set_block(number, [0; 2]);
            self.spare[self.spare_count % BLOCKS] = number;
            self.spare_count += 1;
        }
    }

    /// The bounds that have each number, of which 0 and 0 are none.
    pub fn blocks(&self) -> &[[u64; 2]] {
        self.shared
            .blocks
            .get(2..=usize::from(self.highest))
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    static TABLE: std::sync::Mutex<Bounds> = std::sync::Mutex::new(Bounds::EMPTY);

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

        /// The table is never cleared, so its leaves run out, and far pages collide.
        #[test]
        fn a_live_byte_has_its_own_block_or_is_trusted(
            base in 1u64 << 20..1 << 30,
            layout in prop::collection::vec((0u32..27, any::<u64>(), any::<bool>()), 1..12),
        ) {
            let (mut table, mut start, mut blocks) = (TABLE.lock().unwrap(), base << 12, Vec::new());
            for (bits, random, is_freed) in layout {
                let size = 1 + random % (1 << bits);
                table.add(start, size);
                blocks.push((start, size, is_freed));
                start += size.next_multiple_of(512);
            }
            for &(start, size, is_freed) in &blocks {
                if is_freed {
                    table.remove(start, size);
                }
            }
            for &(start, size, is_freed) in &blocks {
                for address in [start, start + size / 2, start + size - 1] {
                    let expected = if is_freed { [0; 2] } else { [start, start + size] };
                    prop_assert!([expected, UNBOUNDED].contains(&table.at(address)), "{:x?}", table.at(address));
                }
            }
            for (start, size, _) in blocks {
                table.remove(start, size);
            }
        }
    }
}
