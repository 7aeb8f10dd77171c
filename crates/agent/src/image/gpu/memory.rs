//! Keeps the table of bounds, and keeps freed blocks from being given out again for a while.

use super::super::{CUWHY_LEDGER as LEDGER, Shared, stacks};
use super::driver::{self, Locked, address, out};
use crate::api::{FUNCTIONS, Function, Memory, Role, Size};
use crate::blocks::{Block, StackId, Table};
use crate::bounds::{Bounds, CHUNK, UNBOUNDED};
use crate::kernels::Import::*;

/// More would make a program that allocates in a loop take, and give back, whole pages of GPU memory.
const HELD_BLOCKS: usize = 16;
const HELD_BYTES: u64 = 64 << 20;

struct State {
    bounds: Bounds,
    /// Start and size, in a ring; 0 is a free place.
    held: [(u64, u64); HELD_BLOCKS],
    oldest: usize,
}

// SAFETY: it is made of integers, and zeros are an empty state.
static STATE: Locked<State> = unsafe { core::mem::zeroed() };

/// One context's copy of the table.
#[derive(Clone, Copy)]
pub(super) struct Copy {
    pub address: u64,
    pub stream: u64,
    pub version: u64,
}

impl State {
    fn release(&mut self, index: usize) -> bool {
        let (start, size) = core::mem::take(&mut self.held[index % HELD_BLOCKS]);
        if start != 0 {
            self.bounds.remove(start, size);
            driver::call(MemFree, &[start]);
        }
        start != 0
    }

    fn release_all(&mut self) -> bool {
        (0..HELD_BLOCKS).fold(false, |any, index| self.release(index) | any)
    }

    fn holds(&self, address: u64) -> bool {
        self.held.iter().any(|&(start, size)| address.wrapping_sub(start) < size)
    }
}

pub(in super::super) fn allocated(function: &Function, start: u64, size: u64) {
    // A stream-ordered block may be given out again while earlier kernels, which read the same table, still run.
    let is_followed = !function.is_stream_ordered() && !matches!(function.role, Role::Allocate(_, Size::Output(_)));
    STATE.with(|state| if is_followed { state.bounds.add(start, size) } else { state.bounds.trust(start, size) });
}

pub(in super::super) fn freed(block: Block) {
    STATE.with(|state| {
        if !state.holds(block.start) {
            state.bounds.remove(block.start, block.size)
        }
    });
}

pub(super) fn trust(start: u64, size: u64) {
    STATE.with(|state| state.bounds.trust(start, size));
}

/// The range that the driver knows an address to be in.
fn driver_range(address: u64) -> Option<(u64, u64)> {
    const RANGE_START: u64 = 11;
    const RANGE_SIZE: u64 = 12;
    driver::get(PointerGetAttribute, &[RANGE_START, address])
        .zip(driver::get(PointerGetAttribute, &[RANGE_SIZE, address]))
}

/// A reset frees blocks without naming them, and only those of one device.
pub(in super::super) fn was_reset(stack: StackId) {
    STATE.with(|state| {
        for index in 0..state.bounds.blocks().len() {
            let [start, end] = state.bounds.blocks()[index];
            if start != 0 && driver_range(start).is_none() {
                LEDGER.cuda.release(start, stack);
                state.bounds.remove(start, end - start);
            }
        }
    });
}

/// Does all that `cuMemFree` does but the freeing. `None` if the block is to be freed as usual.
pub(super) fn hold_back(start: u64) -> Option<u64> {
    let is_plain = |block: &Block| {
        let allocator = FUNCTIONS.get(stacks::by_id(block.allocated).function.get() as usize);
        block.size <= HELD_BYTES / 2 && allocator.is_some_and(|it| matches!(it.role, Role::Allocate(Memory::Device, _)))
    };
    let block = LEDGER
        .cuda
        .live_starting_at(start)
        .filter(is_plain)
        .filter(|_| STATE.with(|it| it.bounds.at(start)[0] == start));
    let Some(block) = block.filter(|_| driver::status(CtxSynchronize, &[]) == 0) else {
        release_if_held(start);
        return None;
    };
    STATE.with(|state| {
        let place = state.oldest;
        state.oldest = (place + 1) % HELD_BLOCKS;
        for index in place..place + HELD_BLOCKS {
            if index == place || state.held.iter().map(|it| it.1).sum::<u64>() + block.size > HELD_BYTES {
                state.release(index);
            }
        }
        state.held[place % HELD_BLOCKS] = (start, block.size);
        state.bounds.empty(start);
    });
    Some(0)
}

pub(super) fn release_held() -> bool {
    STATE.with(State::release_all)
}

/// Lets the driver refuse a call that uses freed memory, as it would have.
pub(super) fn release_if_held(address: u64) {
    STATE.with(|state| state.holds(address) && state.release_all());
}

pub(super) fn is_held(start: u64) -> bool {
    STATE.with(|state| state.held.iter().any(|it| it.0 == start && start != 0))
}

/// What a kernel may reach through a pointer parameter, and whether the pointer might be meant for another block.
pub(super) fn bounds_of(pointer: u64) -> ([u64; 2], bool) {
    let ([start, end], before) = STATE.with(|it| (it.bounds.at(pointer), it.bounds.at(pointer.wrapping_sub(1))));
    if pointer == 0 {
        return ([1, 1], false);
    } else if start == pointer && start < end {
        // A pointer to a block's start is also a pointer past the end of the block before.
        return ([if before[1] == pointer { before[0] } else { start }, end], false);
    } else if let Some(block) = LEDGER.cuda.live_starting_at(pointer).or_else(|| LEDGER.cuda.live_containing(pointer)) {
        let before = LEDGER.cuda.live_ending_at(pointer).filter(|_| block.start == pointer);
        return ([before.unwrap_or(block).start, block.end()], block.start != pointer);
    } else if !STATE.with(|state| state.holds(pointer))
        && let Some((start, size)) = driver_range(pointer)
    {
        // Mapped or imported memory, which may grow.
        if STATE.with(|state| state.bounds.at(pointer)[0] == 0) {
            trust(start, size);
            return (UNBOUNDED, false);
        }
    }
    // It may lie just outside the block that it is meant for.
    const BIAS: u64 = 512;
    let near = [pointer - 1, pointer.saturating_add(BIAS) & !(BIAS - 1)]
        .into_iter()
        .find_map(|it| LEDGER.cuda.live_containing(it));
    match near.or_else(|| LEDGER.cuda.find(pointer, |block| block.contains(pointer))) {
        Some(block) => ([block.start, if block.freed.is_some() { block.start } else { block.end() }], true),
        None => ([0, 0], true),
    }
}

impl Copy {
    pub(super) fn new() -> Option<Self> {
        const NON_BLOCKING: u64 = 1;
        let bytes = size_of::<crate::bounds::Shared>() as u64;
        let (stream, address) = (driver::get(StreamCreate, &[NON_BLOCKING])?, driver::get(MemAlloc, &[bytes])?);
        driver::call(MemsetD8Async, &[address, 0, bytes, stream]).map(|()| Self { address, stream, version: 0 })
    }

    pub(super) fn update(&mut self) -> Option<()> {
        STATE.with(|State { bounds, .. }| {
            if self.version == bounds.version {
                return Some(());
            }
            let (source, bytes) = (address(&bounds.shared), size_of_val(&bounds.shared));
            driver::despite_capture(|| {
                // Last to first, so that a running kernel never finds a page before its leaf.
                for (chunk, _) in
                    bounds.versions.iter().enumerate().rev().filter(|(_, version)| **version > self.version)
                {
                    let (offset, length) = ((chunk * CHUNK) as u64, CHUNK.min(bytes - chunk * CHUNK) as u64);
                    driver::call(MemcpyHtoDAsync, &[self.address + offset, source + offset, length, self.stream])?;
                }
                driver::call(StreamSynchronize, &[self.stream]).map(|()| self.version = bounds.version)
            })
        })
    }
}

/// The address at which kernels see the mailbox.
pub(super) fn map_mailbox() -> Option<u64> {
    const PORTABLE_AND_MAPPED: u64 = 3;
    let (host, mut device) = (address(&LEDGER.mailbox), 0u64);
    // It fails if another context has done it already.
    driver::call(MemHostRegister, &[host, size_of_val(&LEDGER.mailbox) as u64, PORTABLE_AND_MAPPED]);
    driver::call(MemHostGetDevicePointer, &[out(&mut device), host, 0]).map(|()| device)
}
