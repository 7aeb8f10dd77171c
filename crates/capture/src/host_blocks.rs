//! The ledger's blocks that the CPU can use.

use cuwhy_abi::blocks::{BlockEntry, BlockIndex, LEVELS};
use cuwhy_cuda::{Address, Effect, Memory};
use cuwhy_trail::HostBlocks;

use crate::image::Image;
use crate::ledger::RemoteLedger;
use crate::memory::Reader;

pub(crate) struct RecordedBlocks<'a> {
    ledger: Option<RemoteLedger<'a>>,
    has_glibc_heap: bool,
}

impl<'a> RecordedBlocks<'a> {
    pub(crate) fn of(image: &Image, memory: &'a Reader) -> Self {
        Self {
            ledger: image.agent.map(|agent| agent.ledger_in(memory)),
            has_glibc_heap: image.has_glibc_heap,
        }
    }
}

fn freed_at(table: &impl BlockIndex, start: Address) -> Option<BlockEntry> {
    let mut entries = (0..LEVELS).filter_map(|level| table.entry(level, start));
    entries.find(|block| block.start == start)
}

impl HostBlocks for RecordedBlocks<'_> {
    fn starting_at(&self, start: u64) -> Option<BlockEntry> {
        let (ledger, start) = (self.ledger?, Address(start));
        if let Some(block) = ledger.heap().live_starting_at(start) {
            return Some(block);
        }
        let Some(block) = ledger.cuda().live_starting_at(start) else {
            return freed_at(&ledger.heap(), start);
        };
        let Effect::Allocate(allocation) = ledger.stack(block.allocated).function?.effect else {
            return None;
        };
        (allocation.memory != Memory::Device).then_some(block)
    }

    fn live_around(&self, address: u64) -> Option<BlockEntry> {
        let (ledger, address) = (self.ledger?, Address(address));
        let of_the_heap = ledger.heap().live_containing(address);
        of_the_heap.or_else(|| ledger.cuda().live_containing(address))
    }

    /// With another allocator, close neighbours take each other's entries.
    fn is_complete(&self) -> bool {
        self.has_glibc_heap
    }
}
