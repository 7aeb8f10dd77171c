//! Finds what went wrong in the C library's heap.

use std::mem::offset_of;

use cuwhy_abi::blocks::{Block as Known, LEVELS, Table};
use cuwhy_abi::ledger::Thread;
use cuwhy_debuginfo::ReadMemory;
use cuwhy_evidence::{Block, Call, Place};

use super::observer::Observer;
use crate::modules;
use crate::procfs::Mapping;

/// The heaps of other threads than the first start at multiples of this.
const THREAD_HEAP: u64 = 64 << 20;
const CHUNK_LIMIT: usize = 2_000_000;

impl Observer<'_> {
    /// The `free` that the thread is in, if it was given no live block.
    pub(super) fn bad_free(&self) -> Option<Call> {
        let ledger = self.ledger?;
        let address = ledger
            .thread_field(
                self.registers.thread_pointer(),
                offset_of!(Thread, unknown_free),
            )
            .filter(|&it| it != 0)?;
        let mut call = self.free_in_progress(address)?;
        let freed = ledger
            .heap()
            .find(address, |it| it.start == address && it.freed.is_some())
            .and_then(|it| self.block(it));
        if let Some(block) = freed {
            call.operands[0].place = Place::Block { block, offset: 0 };
        }
        Some(call)
    }

    pub(super) fn is_in_allocator(&self) -> bool {
        let is_in = |test: fn(&_) -> bool| {
            move |frame: &&cuwhy_debuginfo::MachineFrame| {
                self.space.module_at(frame.code_address()).is_some_and(test)
            }
        };
        let mut outside = self
            .frames()
            .iter()
            .skip_while(is_in(modules::is_c_library));
        let is_first = is_in(modules::is_c_library)(&&self.innermost());
        is_first
            && outside
                .next()
                .is_some_and(|frame| is_in(modules::is_agent)(&frame))
    }

    /// The block after which the chain of glibc's headers is broken.
    pub(super) fn overrun_block(&self) -> Option<Block> {
        let heap = self.ledger.filter(|_| self.image.has_glibc_heap)?.heap();
        // The block that is being freed is already marked as free.
        let known_at = |at: u64| {
            (0..LEVELS).find_map(|level| {
                heap.entry(level, at)
                    .filter(|it| it.start == at && self.is_glibc_chunk(it))
            })
        };
        let is_heap = |it: &&Mapping| {
            it.writable
                && (it.path.as_os_str() == "[heap]"
                    || it.path.as_os_str().is_empty() && it.range.start.is_multiple_of(THREAD_HEAP))
        };
        let broken = self.mappings().iter().filter(is_heap).find_map(|mapping| {
            let first = (mapping.range.start..mapping.range.end)
                .step_by(16)
                .take(1 << 14)
                .find(|&it| known_at(it).is_some())?;
            let end = self.mapped(first).room().map(|room| first + room)?;
            let (mut at, mut previous) = (first, None);
            for _ in 0..CHUNK_LIMIT {
                let (header, live) = (self.memory.word(at - 8)?, heap.live_starting_at(at));
                let (size, room) = (header & !7, end + 16 - at);
                // The last chunk ends at a page's end, with nothing after it.
                if live.is_none()
                    && (at - 16).wrapping_add(size) % 4096 == 0
                    && size <= room
                    && size >= 32
                    && self
                        .memory
                        .word((at - 8).wrapping_add(size))
                        .is_none_or(|it| it == 0)
                {
                    return None;
                }
                let follows_a_used_chunk =
                    header & 1 != 0 || previous.is_none_or(|it: Known| it.freed.is_some());
                if size < 32
                    || size % 16 != 0
                    || size >= room
                    || header & 2 != 0
                    || !follows_a_used_chunk
                    || live.is_some_and(|it| it.size > size || !self.is_glibc_chunk(&it))
                {
                    return previous;
                }
                (at, previous) = (at + size, live.or_else(|| known_at(at)));
            }
            None
        });
        self.block(broken?)
    }

    /// The block that an access has run off the end of, if the address is the first after it that can't be used.
    pub(super) fn block_before(&self, address: u64) -> Option<Block> {
        // CUDA maps its host memory in pieces of up to this size, and the heap in pages.
        const CUDA_PIECE: u64 = 2 << 20;
        let (ledger, page) = (self.ledger?, address / 4096 * 4096);
        self.mapping_at(page.checked_sub(1)?)
            .filter(|it| it.readable && address - page < 256)?;
        let ends_within = |reach: u64| {
            move |it: &Known| {
                it.freed.is_none() && it.end() <= address && address - it.end() < reach
            }
        };
        let of_cuda = || {
            (1..=CUDA_PIECE / 4096).find_map(|pages| {
                ledger
                    .cuda()
                    .find(page.checked_sub(pages * 4096)?, ends_within(CUDA_PIECE))
            })
        };
        let block = ledger
            .heap()
            .find(page.checked_sub(4096)?, ends_within(4096 + 256))
            .or_else(of_cuda)?;
        self.block(block).filter(|it| {
            it.memory != cuwhy_evidence::Memory::Device
                && self.mapped(it.start).room() >= Some(page - it.start)
        })
    }
}
