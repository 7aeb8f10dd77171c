//! Finds what a kernel may reach through a pointer parameter.

use core::mem::MaybeUninit;

use cuwhy_abi::blocks::{BlockEntry, BlockIndex};
use cuwhy_abi::bounds::{Bounds, UNBOUNDED};
use cuwhy_cuda::{Address, Bytes};

use super::table::{self, BOUNDS};
use super::{driver, held, spacing};
use crate::blocks::CUDA_BLOCKS;
use crate::pools::table::{self as pieces, PieceSlot};

#[derive(Clone, Copy)]
pub(super) struct Reach {
    /// Start and end, as a checked kernel takes them.
    pub bounds: [u64; 2],
    /// The pointer might be meant for another block.
    pub is_in_doubt: bool,
    /// The start of a block that ends just where the pointer's own begins. The pointer may be meant as its end.
    pub block_before: Option<Address>,
    pub piece: Option<&'static PieceSlot>,
}

impl Reach {
    fn certain(bounds: [u64; 2]) -> Self {
        Self {
            bounds,
            is_in_doubt: false,
            block_before: None,
            piece: None,
        }
    }

    fn doubtful(bounds: [u64; 2]) -> Self {
        Self {
            is_in_doubt: true,
            ..Self::certain(bounds)
        }
    }

    #[inline(always)]
    pub(super) fn with_block_before(&self) -> [u64; 2] {
        let [start, end] = self.bounds;
        [self.block_before.map_or(start, |before| before.0), end]
    }

    /// Returns how many places it has filled.
    #[inline(always)]
    pub(super) fn of_each(
        pointers: impl Iterator<Item = Address> + Clone,
        takes_arrays: bool,
        places: &mut [MaybeUninit<Self>],
    ) -> usize {
        let mut count = 0;
        // Most are the starts of plain blocks, which are all found under one lock.
        if !pieces::is_in_use() {
            BOUNDS.with(|bounds| {
                let reaches = pointers
                    .clone()
                    .map_while(|pointer| Self::at_a_start(bounds, pointer));
                for (place, reach) in places.iter_mut().zip(reaches) {
                    place.write(reach);
                    count += 1;
                }
            });
        }
        for (place, pointer) in places.iter_mut().zip(pointers).skip(count) {
            place.write(Self::of(pointer, takes_arrays));
            count += 1;
        }
        count
    }

    /// A pointer into the middle of a piece may be a biased one for the next, unless the kernel `takes_arrays`.
    fn of(pointer: Address, takes_arrays: bool) -> Self {
        if pointer.is_null() {
            return Self::certain([1, 1]);
        }
        if pieces::is_in_use()
            && let Some(reach) = Self::in_a_pool(pointer, takes_arrays)
        {
            return reach;
        }
        Self::in_a_block(pointer)
    }

    fn in_a_pool(pointer: Address, takes_arrays: bool) -> Option<Self> {
        let of_piece = |piece: &'static PieceSlot| Self {
            piece: Some(piece),
            ..Self::certain(piece.bounds())
        };
        let own = pieces::live_at(pointer);
        if takes_arrays && let Some(piece) = own.or_else(|| pieces::live_containing(pointer)) {
            return Some(of_piece(piece));
        }
        // Either the pointer is inside this one, or it may be meant as its end.
        let before = pieces::live_containing(pointer - Bytes(1));
        match (own, before) {
            (Some(piece), _) => Some(Self {
                block_before: before.map(|before| before.record.start()),
                ..of_piece(piece)
            }),
            (None, Some(_)) => None,
            (None, None) => pieces::released_at(pointer).map(of_piece),
        }
    }

    #[inline(always)]
    fn at_a_start(bounds: &Bounds, Address(pointer): Address) -> Option<Self> {
        let [start, end] = bounds.at(pointer);
        let before = bounds.at(pointer.checked_sub(1)?);
        let [start_before, end_before] = before;
        (start == pointer && start < end && before != UNBOUNDED).then(|| Self {
            block_before: (end_before == start).then_some(Address(start_before)),
            ..Self::certain([start, end])
        })
    }

    pub(super) fn in_a_block(pointer: Address) -> Self {
        let (reach, [start, _]) =
            BOUNDS.with(|bounds| (Self::at_a_start(bounds, pointer), bounds.at(pointer.0)));
        if let Some(reach) = reach {
            return reach;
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

#[cfg(test)]
mod tests {
    use cuwhy_abi::pieces::PoolKind::{Announced, Torch};

    use super::*;

    fn bounds(pointer: u64, takes_arrays: bool) -> Option<[u64; 2]> {
        Reach::in_a_pool(Address(pointer), takes_arrays).map(|reach| reach.bounds)
    }

    /// One test, since the table is the process's own.
    #[test]
    fn a_pointer_is_held_to_a_piece_only_where_that_is_certain() {
        const START: u64 = 0x7000_0000;
        const NEXT: u64 = START + 4096;
        pieces::add(Torch, Address(START), Bytes(4096), 1).unwrap();
        pieces::add(Torch, Address(NEXT), Bytes(4000), 1).unwrap();
        assert_eq!(bounds(START, false), Some([START, NEXT]));
        assert_eq!(bounds(NEXT, false), Some([NEXT, NEXT + 4000]));
        let before = |takes_arrays| {
            Reach::in_a_pool(Address(NEXT), takes_arrays)
                .unwrap()
                .block_before
        };
        assert_eq!([before(false), before(true)], [Some(Address(START)), None]);

        // A view, or a biased pointer.
        assert_eq!(bounds(START + 8, true), Some([START, NEXT]));
        assert_eq!(bounds(START + 8, false), None);

        // The start of a released piece may be the end of a live one.
        pieces::release(Address(NEXT), || 2);
        assert_eq!(bounds(NEXT, false), None);
        pieces::release(Address(START), || 2);
        assert_eq!(bounds(NEXT, false), Some([NEXT, NEXT]));
        pieces::forget_released();
        assert_eq!(bounds(NEXT, false), None);

        // A larger piece takes the place of both.
        pieces::add(Announced, Address(START), Bytes(1 << 20), 3).unwrap();
        assert_eq!(bounds(NEXT, true), Some([START, START + (1 << 20)]));
        pieces::forget_all(Announced);
        assert_eq!([bounds(START, true), bounds(NEXT, true)], [None, None]);

        // An address that is given out twice shows that a release was missed.
        pieces::add(Torch, Address(START), Bytes(100), 4).unwrap();
        assert!(pieces::add(Torch, Address(START), Bytes(200), 4).is_none());
        assert_eq!(bounds(START, true), None);
    }
}
