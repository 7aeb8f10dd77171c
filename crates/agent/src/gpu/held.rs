//! Keeps freed blocks from being given out again for a while, so that a stale pointer is caught.

use cuwhy_abi::blocks::{BlockEntry, BlockIndex};
use cuwhy_cuda::effect::Allocation;
use cuwhy_cuda::{Address, Bytes, Callee, Effect, Memory};

use super::driver::{self, ContextHandle};
use super::lock::Locked;
use super::quiet::{self, Patience};
use super::table;
use crate::blocks::CUDA_BLOCKS;
use crate::outcome::Outcome;
use crate::stacks;

/// More would make a program that allocates in a loop take, and give back, whole pages of GPU memory.
const HELD_BLOCKS: usize = 16;
const HELD_BYTES: Bytes = Bytes(64 << 20);
const LARGEST_BLOCK: Bytes = Bytes(HELD_BYTES.0 / 2);

#[derive(Clone, Copy, Default)]
struct HeldBlock {
    /// NULL in a free place.
    start: Address,
    size: Bytes,
}

struct Held {
    /// Oldest first, then the free places.
    blocks: [HeldBlock; HELD_BLOCKS],
    /// The one that all of them belong to.
    context: ContextHandle,
}

// SAFETY: it is made of integers, and zeros are an empty state.
static HELD: Locked<Held> = unsafe { core::mem::zeroed() };
static HAS_HELD: cuwhy_abi::Word = cuwhy_abi::Word::zero();

impl Held {
    fn is_empty(&self) -> bool {
        self.blocks[0].start.is_null()
    }

    fn takes_blocks_of(&self, context: ContextHandle) -> bool {
        self.is_empty() || self.context == context
    }

    fn take_oldest(&mut self) -> Option<HeldBlock> {
        let oldest = core::mem::take(&mut self.blocks[0]);
        self.blocks.rotate_left(1);
        (!oldest.start.is_null()).then_some(oldest)
    }

    /// The oldest, unless there is room for a block of this size already.
    fn take_to_make_room(&mut self, size: Bytes) -> Option<HeldBlock> {
        let total = self
            .blocks
            .iter()
            .fold(size, |total, block| total + block.size);
        let has_free_place = self.blocks[HELD_BLOCKS - 1].start.is_null();
        if has_free_place && total <= HELD_BYTES {
            return None;
        }
        self.take_oldest()
    }

    fn add(&mut self, block: HeldBlock, context: ContextHandle) -> bool {
        if !self.takes_blocks_of(context) {
            return false;
        }
        let Some(place) = self.blocks.iter_mut().find(|place| place.start.is_null()) else {
            return false;
        };
        *place = block;
        self.context = context;
        true
    }
}

/// The table comes first, since afterwards another thread may be given the address.
fn free(block: HeldBlock) -> Outcome {
    table::forget(block.start, block.size);
    driver::free(block.start)
}

fn is_device_memory(block: &BlockEntry) -> bool {
    let allocator = Callee::from_word(stacks::by_id(block.allocated).function.get());
    let effect = allocator.map(|allocator| allocator.function().effect);
    matches!(
        effect,
        Some(Effect::Allocate(Allocation {
            memory: Memory::Device,
            ..
        }))
    )
}

fn can_hold(block: &BlockEntry, context: ContextHandle) -> bool {
    // During a capture the driver may refuse to free, and then keeps the block.
    !quiet::is_any_capturing()
        && block.size <= LARGEST_BLOCK
        && is_device_memory(block)
        && table::has_block_at(block.start)
        && driver::context_of(block.start) == Some(context)
        && HELD.with(|held| held.takes_blocks_of(context))
}

/// Stands in for `cuMemFree`. False if the block is to be freed as usual.
///
/// Another block is freed in its place, so that the call waits for just what it would have waited for.
pub(super) fn hold_back(start: Address) -> bool {
    let Some(context) = driver::current_context() else {
        return false;
    };
    let block = CUDA_BLOCKS.live_starting_at(start);
    let Some(BlockEntry { size, .. }) = block.filter(|block| can_hold(block, context)) else {
        release_if_covering(start);
        return false;
    };
    let take_to_make_room = || HELD.with(|held| held.take_to_make_room(size));
    let outcome = match take_to_make_room() {
        Some(oldest) => Some(free(oldest)),
        None => driver::allocate(Bytes(1)).map(driver::free),
    };
    if !outcome.is_some_and(Outcome::is_success) {
        return false;
    }
    while let Some(oldest) = take_to_make_room() {
        free(oldest);
    }
    table::empty(start);
    HAS_HELD.set(1);
    HELD.with(|held| held.add(HeldBlock { start, size }, context))
}

/// The program has freed it. Unless it is being held back, the driver has too.
pub(crate) fn freed(block: BlockEntry) {
    if !covers(block.start) {
        table::forget(block.start, block.size);
    }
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
pub(super) fn release_if_covering(address: Address) {
    if covers(address) {
        release_all();
    }
}

/// After the end of a context. If they were in it, their addresses will be given out again, and must not be freed.
pub(super) fn forget_if_lost() {
    HELD.with(|held| {
        if held.is_empty() || driver::range_of(held.blocks[0].start).is_some() {
            return;
        }
        while let Some(block) = held.take_oldest() {
            table::forget(block.start, block.size);
        }
    });
}

pub(super) fn covers(address: Address) -> bool {
    let is_inside = |block: &HeldBlock| (block.start..block.start + block.size).contains(&address);
    HELD.with(|held| held.blocks.iter().any(is_inside))
}

pub(super) fn starts_at(start: Address) -> bool {
    // It is asked of each word that a library's kernel is given, so the lock comes last.
    let may_be_a_start = !start.is_null() && start.0.is_multiple_of(256) && HAS_HELD.is_set();
    may_be_a_start && HELD.with(|held| held.blocks.iter().any(|block| block.start == start))
}
