//! The host's table of bounds, of which each context's checked kernels get a copy.

use cuwhy_abi::blocks::{BlockIndex, StackId};
use cuwhy_abi::bounds::{Bounds, UNBOUNDED};
use cuwhy_cuda::effect::NewBlock;
use cuwhy_cuda::{Address, Bytes};

use super::driver;
use super::lock::Locked;
use crate::blocks::{CUDA_BLOCKS, release_cuda_block};

// SAFETY: it is made of integers, and zeros are an empty table.
pub(super) static BOUNDS: Locked<Bounds> = unsafe { core::mem::zeroed() };

/// In a block that is not followed, kernels may do anything.
pub(crate) fn allocated(NewBlock { start, size }: NewBlock, is_followed: bool) {
    BOUNDS.with(|bounds| {
        let end = start.0.saturating_add(size.0);
        let [next_start, _] = bounds.at(end);
        if next_start == end || is_followed && follows_a_block(bounds, start) {
            bounds.note_touching_blocks();
        }
        if is_followed {
            bounds.add(start.0, size.0);
        } else {
            bounds.trust(start.0, size.0);
        }
    });
}

fn follows_a_block(bounds: &Bounds, start: Address) -> bool {
    match bounds.at(start.0.wrapping_sub(1)) {
        UNBOUNDED => CUDA_BLOCKS.live_ending_at(start).is_some(),
        [_, end] => end == start.0,
    }
}

pub(super) fn have_blocks_touched() -> bool {
    BOUNDS.with(|bounds| bounds.shared.has_touching_blocks != 0)
}

pub(super) fn forget(start: Address, size: Bytes) {
    BOUNDS.with(|bounds| bounds.remove(start.0, size.0));
}

/// The block stays in the table, and no access fits in it.
pub(super) fn empty(start: Address) {
    BOUNDS.with(|bounds| bounds.empty(start.0));
}

pub(super) fn trust(start: Address, size: Bytes) {
    BOUNDS.with(|bounds| bounds.trust(start.0, size.0));
}

pub(super) fn has_block_at(start: Address) -> bool {
    let [found, _] = BOUNDS.with(|bounds| bounds.at(start.0));
    found == start.0
}

/// The end of a context frees blocks without naming them, and only its own.
pub(crate) fn release_lost_blocks(stack: StackId) {
    BOUNDS.with(|bounds| {
        for index in 0..bounds.blocks().len() {
            let [start, end] = bounds.blocks()[index];
            if start != 0 && driver::range_of(Address(start)).is_none() {
                release_cuda_block(Address(start), stack);
                bounds.remove(start, end - start);
            }
        }
    });
}
