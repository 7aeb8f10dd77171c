//! Finds what went wrong in the C library's heap.

use std::mem::offset_of;

use cuwhy_abi::blocks::{BlockEntry, BlockIndex, LEVELS};
use cuwhy_abi::ledger::LedgerThread;
use cuwhy_cuda::{Address, Bytes};
use cuwhy_debuginfo::{Loaded, MachineFrame};
use cuwhy_evidence::{Block, Call, Memory, Place};

use super::observer::Observer;
use crate::memory::PAGE;
use crate::modules;
use crate::procfs::Mapping;

/// The heaps of other threads than the first start at multiples of this.
const THREAD_HEAP: u64 = 64 << 20;
const CHUNK_LIMIT: usize = 2_000_000;
/// Chunks are multiples of this, and each starts this far before its block.
const CHUNK_UNIT: u64 = 16;
const SMALLEST_CHUNK: u64 = 32;

fn may_be_a_heap(mapping: &Mapping) -> bool {
    let name = mapping.path.as_os_str();
    let is_a_threads = name.is_empty() && mapping.range.start.is_multiple_of(THREAD_HEAP);
    mapping.writable && (name == "[heap]" || is_a_threads)
}

impl Observer<'_> {
    /// The `free` that the thread is in, if it was given no live block.
    pub(super) fn bad_free(&self) -> Option<Call> {
        let ledger = self.ledger?;
        let thread = self.registers.thread_pointer();
        let address = ledger.thread_field(thread, offset_of!(LedgerThread, unknown_free))?;
        if address == 0 {
            return None;
        }
        let mut call = self.free_in_progress(address)?;
        let was_freed = |known: &BlockEntry| known.start.0 == address && known.freed.is_some();
        if let Some(known) = ledger.heap().find(Address(address), was_freed)
            && let Some(block) = self.block(known)
        {
            call.operands[0].place = Place::Block {
                block,
                offset: Bytes::ZERO,
            };
        }
        Some(call)
    }

    /// The freed block that an address lies in, if its memory is still the C library's. `place` is where it lies.
    pub(super) fn heap_remains_at(&self, address: u64, place: &Place) -> Option<Block> {
        let is_in_a_heap = matches!(place, Place::Mapping { .. })
            && self.image.has_glibc_heap
            && may_be_a_heap(self.mapping_at(address)?);
        self.block_or_remains_at(address)
            .filter(|block| is_in_a_heap && block.freed.is_some())
    }

    /// The thread is in the C library, and got there through one of the agent's heap functions.
    pub(super) fn is_in_allocator(&self) -> bool {
        let is_in = |frame: &MachineFrame, is_module: fn(&Loaded) -> bool| {
            self.space
                .module_at(frame.code_address())
                .is_some_and(is_module)
        };
        let mut frames = self.frames().iter();
        let caller = frames.find(|frame| !is_in(frame, modules::is_c_library));
        is_in(&self.innermost(), modules::is_c_library)
            && caller.is_some_and(|caller| is_in(caller, modules::is_agent))
    }

    /// The block after which the chain of glibc's headers is broken.
    pub(super) fn overrun_block(&self) -> Option<Block> {
        if !self.image.has_glibc_heap {
            return None;
        }
        let mut heaps = self
            .mappings()
            .iter()
            .filter(|mapping| may_be_a_heap(mapping));
        self.block(heaps.find_map(|heap| self.block_before_the_break(heap))?)
    }

    /// Freed or not, since the block that is being freed is already marked so.
    fn known_chunk_at(&self, start: u64) -> Option<BlockEntry> {
        let heap = self.ledger?.heap();
        let mut entries = (0..LEVELS).filter_map(|level| heap.entry(level, Address(start)));
        entries.find(|known| known.start.0 == start && self.is_glibc_chunk(known))
    }

    /// Walks a heap's chunks, from the first that the ledger knows.
    fn block_before_the_break(&self, mapping: &Mapping) -> Option<BlockEntry> {
        let heap = self.ledger?.heap();
        let mut starts = mapping
            .range
            .clone()
            .step_by(CHUNK_UNIT as usize)
            .take(1 << 14);
        let mut start = starts.find(|&start| self.known_chunk_at(start).is_some())?;
        let end = start + self.mapped(start).room()?.0;
        let mut previous: Option<BlockEntry> = None;
        for _ in 0..CHUNK_LIMIT {
            let header = self.chunk_header(start)?;
            let live = heap.live_starting_at(Address(start));
            let size = header.size();
            let room = end + CHUNK_UNIT - start;
            let next = start.wrapping_add(size);
            // The last chunk ends at a page's end, with nothing after it.
            let is_last = live.is_none()
                && (SMALLEST_CHUNK..=room).contains(&size)
                && (next - CHUNK_UNIT).is_multiple_of(PAGE)
                && self.chunk_header(next).is_none_or(|after| after.is_blank());
            if is_last {
                return None;
            }
            let is_sound = (SMALLEST_CHUNK..room).contains(&size)
                && size.is_multiple_of(CHUNK_UNIT)
                && !header.is_mapped()
                && (header.follows_a_used_chunk()
                    || previous.is_none_or(|known| known.freed.is_some()))
                && live.is_none_or(|known| self.is_glibc_chunk(&known));
            if !is_sound {
                return previous;
            }
            previous = live.or_else(|| self.known_chunk_at(start));
            start = next;
        }
        None
    }

    /// The block that an access has run off the end of, if the address is among the first after it
    /// that can't be used.
    pub(super) fn block_before(&self, address: u64) -> Option<Block> {
        const NEAR: u64 = 256;
        // CUDA maps its host memory in pieces of up to this size, and the heap in pages.
        const CUDA_PIECE: u64 = 2 << 20;
        let ledger = self.ledger?;
        let page = address / PAGE * PAGE;
        if !self.mapping_at(page.checked_sub(1)?)?.readable || address - page >= NEAR {
            return None;
        }
        let ends_within = |reach: u64| {
            move |known: &BlockEntry| {
                known.freed.is_none() && known.end().0 <= address && address - known.end().0 < reach
            }
        };
        let of_cuda = || {
            let mut pages = (1..=CUDA_PIECE / PAGE).map_while(|back| page.checked_sub(back * PAGE));
            pages.find_map(|page| ledger.cuda().find(Address(page), ends_within(CUDA_PIECE)))
        };
        let of_the_heap = ledger
            .heap()
            .find(Address(page - PAGE), ends_within(PAGE + NEAR));
        let block = self.block(of_the_heap.or_else(of_cuda)?)?;
        let is_unbroken =
            self.mapped(block.start.0).room() >= Some(Address(page).distance_from(block.start)?);
        (block.memory != Memory::Device && is_unbroken).then_some(block)
    }
}
