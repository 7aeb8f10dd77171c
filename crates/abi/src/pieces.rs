//! The pieces that a pool allocator hands out of its larger blocks: tensors, arrays, or a program's own.

use cuwhy_cuda::{Address, Bytes};

use crate::word::Word;

/// A tensor with more has no known shape.
pub const DIMENSIONS: usize = 6;
/// How many of the pieces that checked launches were given are remembered.
pub const LAUNCHED_PIECES: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolKind {
    Torch,
    Cupy,
    /// It tells of its pieces through NVTX.
    Announced,
}

impl PoolKind {
    pub const ALL: [Self; 3] = [Self::Torch, Self::Cupy, Self::Announced];
}

#[cfg_attr(not(agent_image), derive(zerocopy::FromBytes))]
#[repr(C)]
pub struct PieceShape {
    /// 0 if the shape is not known.
    pub element_size: Word,
    /// PyTorch's `ScalarType`, or the letter for NumPy's kind of type.
    pub element_type: Word,
    pub dimension_count: Word,
    pub dimensions: [Word; DIMENSIONS],
}

#[cfg_attr(not(agent_image), derive(zerocopy::FromBytes))]
#[repr(C)]
pub struct PieceRecord {
    pub start: Word,
    /// As it was asked for.
    pub size: Word,
    pub pool: Word,
    /// These two are stacks.
    pub allocated: Word,
    pub released: Word,
    pub is_released: Word,
    pub shape: PieceShape,
}

/// A piece as it was at a launch. By the time that a fault is noticed, its memory may be another's.
#[cfg_attr(not(agent_image), derive(zerocopy::FromBytes))]
#[repr(C)]
pub struct LaunchedPiece {
    pub launch: Word,
    pub piece: PieceRecord,
}

impl PieceShape {
    #[inline(always)]
    pub fn copy_from(&self, other: &Self) {
        self.element_size.set(other.element_size.get());
        self.element_type.set(other.element_type.get());
        self.dimension_count.set(other.dimension_count.get());
        for (own, theirs) in self.dimensions.iter().zip(&other.dimensions) {
            own.set(theirs.get());
        }
    }

    pub fn lengths(&self) -> impl Iterator<Item = u64> {
        let count = self.dimension_count.get() as usize;
        self.dimensions.iter().take(count).map(Word::get)
    }
}

impl PieceRecord {
    pub fn start(&self) -> Address {
        Address(self.start.get())
    }

    pub fn end(&self) -> Address {
        self.start() + Bytes(self.size.get())
    }

    pub fn pool(&self) -> Option<PoolKind> {
        PoolKind::ALL.get(self.pool.get() as usize).copied()
    }

    pub fn copy_from(&self, other: &Self) {
        self.start.set(other.start.get());
        self.size.set(other.size.get());
        self.pool.set(other.pool.get());
        self.allocated.set(other.allocated.get());
        self.released.set(other.released.get());
        self.is_released.set(other.is_released.get());
        self.shape.copy_from(&other.shape);
    }
}
