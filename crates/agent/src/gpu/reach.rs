//! Finds what a kernel may reach through a pointer parameter.

use cuwhy_abi::blocks::{BlockEntry, BlockIndex};
use cuwhy_abi::bounds::UNBOUNDED;
use cuwhy_cuda::{Address, Bytes};

use super::table::{self, BOUNDS};
use super::{driver, held, spacing};
use crate::blocks::CUDA_BLOCKS;

#[derive(Clone, Copy)]
pub(super) struct Reach {
    /// Start and end, as a checked kernel takes them.
    pub bounds: [u64; 2],
    /// The pointer might be meant for another block.
    pub is_in_doubt: bool,
    /// The start of a block that ends just where the pointer's own begins. The pointer may be meant as its end.
    pub block_before: Option<Address>,
}

impl Reach {
    fn certain(bounds: [u64; 2]) -> Self {
        Self {
            bounds,
            is_in_doubt: false,
            block_before: None,
        }
    }

    fn doubtful(bounds: [u64; 2]) -> Self {
        Self {
            is_in_doubt: true,
            ..Self::certain(bounds)
        }
    }

    pub(super) fn of(pointer: Address) -> Self {
        if pointer.is_null() {
            return Self::certain([1, 1]);
        }
        let ([start, end], before) =
            BOUNDS.with(|bounds| (bounds.at(pointer.0), bounds.at(pointer.0 - 1)));
        if start == pointer.0 && start < end && before != UNBOUNDED {
            let [start_before, end_before] = before;
            return Self {
                block_before: (end_before == start).then_some(Address(start_before)),
                ..Self::certain([start, end])
            };
        }
        if let Some(block) = CUDA_BLOCKS.live_starting_at(pointer) {
            return Self {
                block_before: CUDA_BLOCKS
                    .live_ending_at(pointer)
                    .map(|before| before.start),
                ..Self::certain(bounds_of(block))
            };
        }
        if let Some(block) = CUDA_BLOCKS.live_containing(pointer) {
            return Self::doubtful(bounds_of(block));
        }
        // Mapped or imported memory, which may grow.
        if start == 0
            && !held::covers(pointer)
            && spacing::owner_of_added_byte(pointer).is_none()
            && let Some((start, size)) = driver::range_of(pointer)
        {
            table::trust(start, size);
            return Self::certain(UNBOUNDED);
        }
        Self::doubtful(nearest_block(pointer).map_or([0, 0], bounds_of))
    }
}

/// No access fits in a freed block.
fn bounds_of(block: BlockEntry) -> [u64; 2] {
    let end = if block.is_live() {
        block.end()
    } else {
        block.start
    };
    [block.start.0, end.0]
}

/// A pointer may lie just outside the block that it is meant for, or in one that has been freed.
fn nearest_block(pointer: Address) -> Option<BlockEntry> {
    const ALIGNMENT: u64 = 512;
    let next_start = Address(pointer.0.saturating_add(ALIGNMENT) & !(ALIGNMENT - 1));
    CUDA_BLOCKS
        .live_containing(pointer - Bytes(1))
        .or_else(|| CUDA_BLOCKS.live_containing(next_start))
        .or_else(|| CUDA_BLOCKS.find(pointer, |block| block.contains(pointer)))
}
