//! Keeps freed blocks from being given out again for a while, so that a stale pointer is caught.

use super::super::{Shared, stacks};
use super::driver::{self, Locked};
use super::memory;
use super::quiet::{self, Patience};
use cuwhy_abi::blocks::{Block, Table};
use cuwhy_abi::kernels::Import::*;
use cuwhy_cuda::api::{FUNCTIONS, Memory, Role};

/// More would make a program that allocates in a loop take, and give back, whole pages of GPU memory.
const HELD_BLOCKS: usize = 16;
const HELD_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Default)]
struct HeldBlock {
    /// 0 in a free place.
    start: u64,
    size: u64,
}

struct Held {
    /// Oldest first, then the free places.
    blocks: [HeldBlock; HELD_BLOCKS],
    /// The one that all of them belong to.
    context: u64,
}

// SAFETY: it is made of integers, and zeros are an empty state.
static HELD: Locked<Held> = unsafe { core::mem::zeroed() };

impl Held {
    fn is_empty(&self) -> bool {
        self.blocks[0].start == 0
    }

    fn has_room_for(&self, size: u64) -> bool {
        let bytes: u64 = self.blocks.iter().map(|block| block.size).sum();
        self.blocks[HELD_BLOCKS - 1].start == 0 && bytes + size <= HELD_BYTES
    }

    fn take_oldest(&mut self) -> Option<HeldBlock> {
        let oldest = core::mem::take(&mut self.blocks[0]);
        self.blocks.rotate_left(1);
        (oldest.start != 0).then_some(oldest)
    }

    fn add(&mut self, block: HeldBlock, context: u64) -> bool {
        if !self.is_empty() && self.context != context {
            return false;
        }
        let Some(place) = self.blocks.iter_mut().find(|place| place.start == 0) else {
            return false;
        };
        *place = block;
        self.context = context;
        true
    }
}

/// Returns the driver's status. The table comes first, since afterwards another thread may be given the address.
fn free(block: HeldBlock) -> u32 {
    memory::forget(block.start, block.size);
    driver::status(MemFree, &[block.start])
}

fn can_hold(block: &Block, context: u64) -> bool {
    const CONTEXT: u64 = 1;
    let allocator = FUNCTIONS.get(stacks::by_id(block.allocated).function.get() as usize);
    // During a capture the driver may refuse to free, and then keeps the block.
    !quiet::is_any_capturing()
        && block.size <= HELD_BYTES / 2
        && allocator
            .is_some_and(|function| matches!(function.role, Role::Allocate(Memory::Device, _)))
        && memory::bounds_at(block.start)[0] == block.start
        && driver::get(PointerGetAttribute, &[CONTEXT, block.start]) == Some(context)
        && HELD.with(|held| held.is_empty() || held.context == context)
}

/// Stands in for `cuMemFree`. `None` if the block is to be freed as usual.
///
/// Another block is freed in its place, so that the call waits for just what it would have waited for.
pub(super) fn hold_back(start: u64) -> Option<u64> {
    let context = driver::current_context()?;
    let Some(block) = crate::image::table::CUDA_BLOCKS
        .live_starting_at(start)
        .filter(|block| can_hold(block, context))
    else {
        release_if_covering(start);
        return None;
    };
    let make_room = || {
        HELD.with(|held| {
            if held.has_room_for(block.size) {
                None
            } else {
                held.take_oldest()
            }
        })
    };
    let status = match make_room() {
        Some(oldest) => free(oldest),
        None => driver::status(MemFree, &[driver::get(MemAlloc, &[1])?]),
    };
    if status != 0 {
        return None;
    }
    while let Some(oldest) = make_room() {
        free(oldest);
    }
    memory::empty(start);
    HELD.with(|held| {
        held.add(
            HeldBlock {
                start,
                size: block.size,
            },
            context,
        )
    })
    .then_some(0)
}

/// Waits for the GPU, if there is anything to free. Returns whether there was.
pub(super) fn release_all() -> bool {
    let mut has_freed = false;
    while let Some(block) = HELD.with(Held::take_oldest) {
        driver::despite_capture(|| free(block));
        has_freed = true;
    }
    has_freed
}

/// For a program that asks how much memory is free, which takes no waiting.
pub(super) fn release_if_idle() {
    let context = driver::current_context();
    if HELD.with(|held| !held.is_empty() && context == Some(held.context)) {
        quiet::when_idle(Patience::usual(), release_all);
    }
}

/// Lets the driver refuse a call that uses freed memory, as it would have.
pub(super) fn release_if_covering(address: u64) {
    if covers(address) {
        release_all();
    }
}

pub(super) fn covers(address: u64) -> bool {
    HELD.with(|held| {
        held.blocks
            .iter()
            .any(|block| address.wrapping_sub(block.start) < block.size)
    })
}

pub(super) fn starts_at(start: u64) -> bool {
    start != 0 && HELD.with(|held| held.blocks.iter().any(|block| block.start == start))
}
