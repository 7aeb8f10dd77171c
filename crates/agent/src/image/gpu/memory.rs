//! Keeps the table of bounds, and each context's copy of it.

use super::super::{CUWHY_LEDGER as LEDGER, Shared};
use super::driver::{self, Locked, address, out};
use super::quiet::Patience;
use super::{held, spacing};
use cuwhy_abi::blocks::{Block, StackId, Table};
use cuwhy_abi::bounds::{Bounds, CHUNK, UNBOUNDED};
use cuwhy_abi::kernels::Import::*;
use cuwhy_cuda::api::{Function, Role, Size};

// SAFETY: it is made of integers, and zeros are an empty table.
static BOUNDS: Locked<Bounds> = unsafe { core::mem::zeroed() };

pub(in super::super) fn allocated(function: &Function, start: u64, size: u64) {
    // A stream-ordered block may be given out again while earlier kernels, which read the same table, still run.
    let is_followed = !function.is_stream_ordered()
        && !matches!(function.role, Role::Allocate(_, Size::Output(_)));
    BOUNDS.with(|bounds| {
        let (end, before) = (start.saturating_add(size), bounds.at(start.wrapping_sub(1)));
        let follows_one = before[1] == start
            || before == UNBOUNDED
                && crate::image::table::CUDA_BLOCKS
                    .live_ending_at(start)
                    .is_some();
        if is_followed && follows_one || bounds.at(end)[0] == end {
            bounds.note_touching_blocks();
        }
        if is_followed {
            bounds.add(start, size)
        } else {
            bounds.trust(start, size)
        }
    });
}

pub(super) fn have_blocks_touched() -> bool {
    BOUNDS.with(|bounds| bounds.shared.has_touching_blocks != 0)
}

pub(in super::super) fn freed(block: Block) {
    if !held::covers(block.start) {
        forget(block.start, block.size);
    }
}

pub(super) fn forget(start: u64, size: u64) {
    BOUNDS.with(|bounds| bounds.remove(start, size));
}

/// The block stays in the table, and no access fits in it.
pub(super) fn empty(start: u64) {
    BOUNDS.with(|bounds| bounds.empty(start));
}

pub(super) fn trust(start: u64, size: u64) {
    BOUNDS.with(|bounds| bounds.trust(start, size));
}

pub(super) fn bounds_at(address: u64) -> [u64; 2] {
    BOUNDS.with(|bounds| bounds.at(address))
}

/// The start and the size of the range that the driver knows an address to be in.
pub(super) fn driver_range(address: u64) -> Option<(u64, u64)> {
    const RANGE_START: u64 = 11;
    const RANGE_SIZE: u64 = 12;
    let start = driver::get(PointerGetAttribute, &[RANGE_START, address])?;
    Some((
        start,
        driver::get(PointerGetAttribute, &[RANGE_SIZE, address])?,
    ))
}

/// A reset frees blocks without naming them, and only those of one device.
pub(in super::super) fn was_reset(stack: StackId) {
    BOUNDS.with(|bounds| {
        for index in 0..bounds.blocks().len() {
            let [start, end] = bounds.blocks()[index];
            if start != 0 && driver_range(start).is_none() {
                crate::image::table::CUDA_BLOCKS.release(start, stack);
                bounds.remove(start, end - start);
            }
        }
    });
}

/// What a kernel may reach through a pointer parameter.
#[derive(Clone, Copy, Default)]
pub(super) struct Reach {
    pub bounds: [u64; 2],
    /// The pointer might be meant for another block.
    pub is_in_doubt: bool,
    /// The start of a block that ends just where the pointer's own begins. The pointer may be meant as its end.
    pub block_before: Option<u64>,
}

pub(super) fn reach_of(pointer: u64) -> Reach {
    if pointer == 0 {
        return Reach {
            bounds: [1, 1],
            ..Reach::default()
        };
    }
    let ([start, end], before) = BOUNDS.with(|bounds| (bounds.at(pointer), bounds.at(pointer - 1)));
    if start == pointer && start < end && before != UNBOUNDED {
        let block_before = (before[1] == pointer).then_some(before[0]);
        return Reach {
            bounds: [start, end],
            is_in_doubt: false,
            block_before,
        };
    }
    if let Some(block) = crate::image::table::CUDA_BLOCKS
        .live_starting_at(pointer)
        .or_else(|| crate::image::table::CUDA_BLOCKS.live_containing(pointer))
    {
        let before = crate::image::table::CUDA_BLOCKS
            .live_ending_at(pointer)
            .filter(|_| block.start == pointer);
        return Reach {
            bounds: [block.start, block.end()],
            is_in_doubt: block.start != pointer,
            block_before: before.map(|block| block.start),
        };
    }
    // Mapped or imported memory, which may grow.
    if start == 0
        && !held::covers(pointer)
        && spacing::owner_of_added_byte(pointer).is_none()
        && let Some((start, size)) = driver_range(pointer)
    {
        trust(start, size);
        return Reach {
            bounds: UNBOUNDED,
            ..Reach::default()
        };
    }
    // It may lie just outside the block that it is meant for.
    const BIAS: u64 = 512;
    let neighbours = [pointer - 1, pointer.saturating_add(BIAS) & !(BIAS - 1)];
    let near = neighbours
        .into_iter()
        .find_map(|address| crate::image::table::CUDA_BLOCKS.live_containing(address));
    let bounds = match near
        .or_else(|| crate::image::table::CUDA_BLOCKS.find(pointer, |block| block.contains(pointer)))
    {
        Some(block) if block.freed.is_some() => [block.start; 2],
        Some(block) => [block.start, block.end()],
        None => [0, 0],
    };
    Reach {
        bounds,
        is_in_doubt: true,
        block_before: None,
    }
}

/// One context's copy of the table.
#[derive(Clone, Copy)]
pub(super) struct TableCopy {
    pub address: u64,
    pub stream: u64,
    /// Of the table as it was last sent.
    version: u64,
    /// What was sent has not been seen to arrive.
    is_late: bool,
}

impl TableCopy {
    pub(super) fn new() -> Option<Self> {
        const NON_BLOCKING: u64 = 1;
        let bytes = size_of::<cuwhy_abi::bounds::Shared>() as u64;
        let (stream, address) = (
            driver::get(StreamCreate, &[NON_BLOCKING])?,
            driver::get(MemAlloc, &[bytes])?,
        );
        driver::call(MemsetD8Async, &[address, 0, bytes, stream])?;
        Some(Self {
            address,
            stream,
            version: 0,
            is_late: false,
        })
    }

    /// Returns whether it is up to date. Streams share the GPU's few queues, so this one may be stuck behind another.
    pub(super) fn update(&mut self) -> bool {
        if !self.is_late && BOUNDS.with(|bounds| bounds.version == self.version) {
            return true;
        }
        let stream = self.stream;
        let has_arrived = || driver::status(StreamQuery, &[stream]) == 0;
        self.is_late = driver::despite_capture(|| {
            // More copies behind a stuck one could fill the queue.
            let is_stuck = self.is_late && !has_arrived();
            is_stuck || self.send().is_none() || !Patience::usual().until(has_arrived)
        });
        LEDGER.mailbox.is_table_stale.set(self.is_late.into());
        !self.is_late
    }

    fn send(&mut self) -> Option<()> {
        BOUNDS.with(|bounds| {
            let (source, bytes) = (address(&bounds.shared), size_of_val(&bounds.shared));
            // Last to first, so that a running kernel never finds a page before its leaf.
            for (chunk, &version) in bounds.versions.iter().enumerate().rev() {
                if version > self.version {
                    let (offset, length) = (
                        (chunk * CHUNK) as u64,
                        CHUNK.min(bytes - chunk * CHUNK) as u64,
                    );
                    driver::call(
                        MemcpyHtoDAsync,
                        &[self.address + offset, source + offset, length, self.stream],
                    )?;
                }
            }
            self.version = bounds.version;
            if bounds.has_overflowed {
                LEDGER.launches_with_full_table.bump();
            }
            Some(())
        })
    }
}

/// The address at which kernels see the mailbox.
pub(super) fn map_mailbox() -> Option<u64> {
    const PORTABLE_AND_MAPPED: u64 = 3;
    let (host, mut device) = (address(&LEDGER.mailbox), 0u64);
    // It fails if another context has done it already.
    driver::call(
        MemHostRegister,
        &[
            host,
            size_of_val(&LEDGER.mailbox) as u64,
            PORTABLE_AND_MAPPED,
        ],
    );
    driver::call(MemHostGetDevicePointer, &[out(&mut device), host, 0]).map(|()| device)
}
