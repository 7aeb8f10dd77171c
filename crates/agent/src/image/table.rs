//! Writing to a block table.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{CUWHY_LEDGER as LEDGER, Shared, x86_64};
use cuwhy_abi::blocks::{
    LEAF_BITS, LEVELS, StackId, Table, freed_word, index_of, is_recordable, level_of, live_word,
};
use cuwhy_abi::ledger::BlockTable;

pub(super) static HEAP_BLOCKS: Blocks = Blocks(&LEDGER.heap);
pub(super) static CUDA_BLOCKS: Blocks = Blocks(&LEDGER.cuda);

pub(super) struct Blocks(&'static BlockTable);

impl Table for Blocks {
    fn word(&self, index: u64) -> u64 {
        self.slot(index).map_or(0, Shared::get)
    }

    fn largest(&self) -> u64 {
        self.0.largest.get()
    }
}

impl Blocks {
    #[inline(always)]
    fn slot(&self, index: u64) -> Option<&AtomicU64> {
        let leaf = self.0.leaves.get((index >> LEAF_BITS) as usize)?.get();
        // SAFETY: a leaf is a mapping of 2^LEAF_BITS words that is never removed.
        (leaf != 0).then(|| unsafe {
            &*(leaf as *const AtomicU64).add((index % (1 << LEAF_BITS)) as usize)
        })
    }

    #[cold]
    fn add_leaf(&self, index: u64) -> Option<&AtomicU64> {
        const BYTES: u64 = 8 << LEAF_BITS;
        let place = self.0.leaves.get((index >> LEAF_BITS) as usize)?;
        let leaf = x86_64::map_sparse(BYTES)?;
        if place.compare_exchange(0, leaf, Relaxed, Relaxed).is_err() {
            // SAFETY: another thread's leaf won, and nobody has seen this one.
            unsafe { x86_64::unmap(leaf, BYTES) };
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
    pub(super) fn record(&self, start: u64, size: u64, allocated: StackId) {
        if !is_recordable(start) {
        } else if level_of(size) == 0 {
            self.store(index_of(0, start), live_word(0, start, size, allocated));
        } else {
            self.record_large(start, size, allocated);
        }
    }

    #[inline(never)]
    fn record_large(&self, start: u64, size: u64, allocated: StackId) {
        if size > self.0.largest.get() {
            self.0.largest.fetch_max(size, Relaxed);
        }
        let level = level_of(size);
        self.store(index_of(level, start) + 1, size);
        self.store(
            index_of(level, start),
            live_word(level, start, size, allocated),
        );
    }

    /// False if no live block begins at `start`.
    #[inline(always)]
    pub(super) fn release(&self, start: u64, freed: StackId) -> bool {
        is_recordable(start)
            && (self.release_from(0, start, freed) || self.release_large(start, freed))
    }

    #[inline(never)]
    fn release_large(&self, start: u64, freed: StackId) -> bool {
        (1..LEVELS).any(|level| self.release_from(level, start, freed))
    }

    #[inline(always)]
    fn release_from(&self, level: usize, start: u64, freed: StackId) -> bool {
        let Some(slot) = self.slot(index_of(level, start)) else {
            return false;
        };
        freed_word(level, slot.get(), start, freed)
            .map(|word| slot.set(word))
            .is_some()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use cuwhy_abi::blocks::Block;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Default::default() })]

        #[test]
        fn every_byte_of_a_live_block_finds_it(
            base in 1u64..1 << 40,
            layout in prop::collection::vec((0u32..36, any::<u64>(), any::<bool>()), 1..24),
        ) {
            // SAFETY: the mapping is large enough, and zeros are a valid table.
            let table = unsafe { &*(x86_64::map_sparse(size_of::<BlockTable>() as u64).unwrap() as *const BlockTable) };
            let table = Blocks(table);
            let mut start = base * 16;
            let mut blocks = Vec::new();
            for (id, (bits, random, freed)) in (1..).zip(layout) {
                let size = 1 + random % (1 << bits);
                table.record(start, size, id);
                prop_assert!(!table.release(start + 8, 9));
                prop_assert!(!freed || table.release(start, id + 100));
                blocks.push(Block { start, size, allocated: id, freed: freed.then_some(id + 100) });
                start += (size + 8).next_multiple_of(16).max(32);
            }
            for block in blocks {
                let live = block.freed.is_none().then_some(block);
                for address in [block.start, block.start + block.size / 2, block.end() - 1] {
                    prop_assert_eq!(table.live_containing(address), live);
                    prop_assert_eq!(table.find(address, |it| it.contains(address)), Some(block));
                }
                prop_assert_eq!(table.live_containing(block.end()), None);
                prop_assert_eq!(table.live_ending_at(block.end()), live);
                prop_assert_eq!(table.live_starting_at(block.start), live);
            }
        }
    }
}
