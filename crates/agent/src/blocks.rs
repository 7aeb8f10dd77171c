//! Writing to the tables of blocks.

use cuwhy_abi::Word;
use cuwhy_abi::blocks::{
    BlockIndex, LEAF_BITS, LEVELS, StackId, freed_word, index_of, is_recordable, level_of,
    live_word,
};
use cuwhy_abi::ledger::BlockTable;
use cuwhy_cuda::{Address, Bytes};

use crate::ledger::LEDGER;
use crate::stacks;
use crate::x86_64::system;

pub(crate) static HEAP_BLOCKS: Blocks = Blocks(&LEDGER.heap);
pub(crate) static CUDA_BLOCKS: Blocks = Blocks(&LEDGER.cuda);

pub(crate) struct Blocks(pub &'static BlockTable);

/// Also counts it for the stack that allocates it.
pub(crate) fn record_cuda_block(start: Address, size: Bytes, allocated: StackId) {
    CUDA_BLOCKS.record(start, size, allocated);
    let site = stacks::by_id(allocated);
    site.allocations.bump();
    site.live_blocks.bump();
    site.live_bytes.add(size.0);
}

pub(crate) fn release_cuda_block(start: Address, freed: StackId) {
    if let Some(block) = CUDA_BLOCKS.live_starting_at(start)
        && CUDA_BLOCKS.release(start, freed)
    {
        let site = stacks::by_id(block.allocated);
        site.live_blocks.add(1u64.wrapping_neg());
        site.live_bytes.add(block.size.0.wrapping_neg());
    }
}

impl BlockIndex for Blocks {
    fn word(&self, index: u64) -> u64 {
        self.slot(index).map_or(0, Word::get)
    }

    fn largest(&self) -> Bytes {
        Bytes(self.0.largest.get())
    }
}

impl Blocks {
    #[inline(always)]
    fn slot(&self, index: u64) -> Option<&Word> {
        let leaf = self.0.leaves.get((index >> LEAF_BITS) as usize)?.get();
        if leaf == 0 {
            return None;
        }
        let place = (index % (1 << LEAF_BITS)) as usize;
        // SAFETY: a leaf is a mapping of 2^LEAF_BITS words that is never removed.
        Some(unsafe { &*(leaf as *const Word).add(place) })
    }

    #[cold]
    fn add_leaf(&self, index: u64) -> Option<&Word> {
        const SIZE: Bytes = Bytes(8 << LEAF_BITS);
        let place = self.0.leaves.get((index >> LEAF_BITS) as usize)?;
        let leaf = system::map_sparse(SIZE)?;
        if !place.claim(leaf.0) {
            // SAFETY: another thread's leaf won, and nobody has seen this one.
            unsafe { system::unmap(leaf, SIZE) };
        }
        self.slot(index)
    }

    #[inline(always)]
    fn store(&self, index: u64, word: u64) {
        if let Some(slot) = self.slot(index).or_else(|| self.add_leaf(index)) {
            slot.set(word);
        }
    }

    #[inline(always)]
    pub(crate) fn record(&self, start: Address, size: Bytes, allocated: StackId) {
        if !is_recordable(start) {
            return;
        }
        if level_of(size) == 0 {
            self.store(index_of(0, start), live_word(0, start, size, allocated));
        } else {
            self.record_large(start, size, allocated);
        }
    }

    #[inline(never)]
    fn record_large(&self, start: Address, size: Bytes, allocated: StackId) {
        // Reading first spares the threads a write to one shared word.
        if size > self.largest() {
            self.0.largest.raise_to(size.0);
        }
        let level = level_of(size);
        let index = index_of(level, start);
        self.store(index + 1, size.0);
        self.store(index, live_word(level, start, size, allocated));
    }

    /// False if no live block begins at `start`.
    #[inline(always)]
    pub(crate) fn release(&self, start: Address, freed: StackId) -> bool {
        if !is_recordable(start) {
            return false;
        }
        self.release_from(0, start, freed) || self.release_large(start, freed)
    }

    #[inline(never)]
    fn release_large(&self, start: Address, freed: StackId) -> bool {
        (1..LEVELS).any(|level| self.release_from(level, start, freed))
    }

    #[inline(always)]
    fn release_from(&self, level: usize, start: Address, freed: StackId) -> bool {
        let Some(slot) = self.slot(index_of(level, start)) else {
            return false;
        };
        let Some(word) = freed_word(level, slot.get(), start, freed) else {
            return false;
        };
        slot.set(word);
        true
    }
}

#[cfg(test)]
mod tests {
    use cuwhy_abi::blocks::BlockEntry;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn empty_table() -> Blocks {
        let mapping = system::map_sparse(Bytes(size_of::<BlockTable>() as u64)).unwrap();
        // SAFETY: the mapping is large enough, and zeros are a valid table.
        Blocks(unsafe { &*(mapping.0 as *const BlockTable) })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Default::default() })]

        #[test]
        fn every_byte_of_a_live_block_finds_it(
            base in 1u64..1 << 40,
            layout in prop::collection::vec((0u32..36, any::<u64>(), any::<bool>()), 1..24),
        ) {
            let table = empty_table();
            let mut start = Address(base * 16);
            let mut blocks = Vec::new();
            for (id, (bits, random, freed)) in (1..).zip(layout) {
                let size = Bytes(1 + random % (1 << bits));
                table.record(start, size, id);
                prop_assert!(!table.release(start + Bytes(8), 9));
                prop_assert!(!freed || table.release(start, id + 100));
                blocks.push(BlockEntry { start, size, allocated: id, freed: freed.then_some(id + 100) });
                start = start + Bytes((size.0 + 8).next_multiple_of(16).max(32));
            }
            for block in blocks {
                let live = block.is_live().then_some(block);
                for offset in [0, block.size.0 / 2, block.size.0 - 1] {
                    let address = block.start + Bytes(offset);
                    prop_assert_eq!(table.live_containing(address), live);
                    prop_assert_eq!(table.find(address, |found| found.contains(address)), Some(block));
                }
                prop_assert_eq!(table.live_containing(block.end()), None);
                prop_assert_eq!(table.live_ending_at(block.end()), live);
                prop_assert_eq!(table.live_starting_at(block.start), live);
            }
        }
    }
}
