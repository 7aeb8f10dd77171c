//! The device's address space. What only kernels can reach lies where no process can have memory,
//! and the top byte of an address says what it is.

/// The top byte.
pub(crate) const REGION_MASK: u64 = 0xff << 56;
pub(crate) const SHARED: u64 = 1 << 56;
const LOCAL: u64 = 2 << 56;
/// In the middle of its region, so that an access before the first parameter is in it too.
pub(crate) const PARAMETERS: u64 = 3 << 56 | 1 << 40;
pub(crate) const FUNCTIONS: u64 = 4 << 56;
pub(crate) const HEAP: u64 = 5 << 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AddressRegion {
    /// The program's own addresses, among which are its CUDA blocks.
    Process,
    Shared,
    Local,
    Parameters,
    Functions,
    Heap,
    Nowhere,
}

impl AddressRegion {
    #[inline(always)]
    pub(crate) fn of(address: u64) -> Self {
        match address & REGION_MASK {
            0 => Self::Process,
            SHARED => Self::Shared,
            LOCAL => Self::Local,
            region if region == PARAMETERS & REGION_MASK => Self::Parameters,
            FUNCTIONS => Self::Functions,
            HEAP => Self::Heap,
            _ => Self::Nowhere,
        }
    }
}

/// Shared memory alone has addresses of its own, of 32 bits. Every other space uses generic ones.
#[inline(always)]
pub(crate) fn shared_to_generic(address: u64) -> u64 {
    SHARED | u64::from(address as u32)
}

/// An address that is not in shared memory gives 0, at which no variable lies.
#[inline(always)]
pub(crate) fn generic_to_shared(address: u64) -> u64 {
    if address & REGION_MASK == SHARED {
        u64::from(address as u32)
    } else {
        0
    }
}

/// In a kernel that uses clusters, the top bits of a shared address are 0 for the block's own memory, and else 1 more
/// than the rank of the block that has it.
const RANK_SHIFT: u32 = 27;
const RANK_MASK: u64 = 31 << RANK_SHIFT;

/// These three take a shared or a generic address.
pub(crate) fn in_own_block(address: u64) -> u64 {
    address & !RANK_MASK
}

pub(crate) fn in_block_of_rank(address: u64, rank: u32) -> u64 {
    in_own_block(address) | u64::from(rank.min(30) + 1) << RANK_SHIFT
}

pub(crate) fn rank_of(address: u64) -> Option<u64> {
    ((address & RANK_MASK) >> RANK_SHIFT).checked_sub(1)
}

/// A local object. Each sits in the middle of a range of addresses of its own, so that an access
/// that misses it still names it.
#[derive(Clone, Copy)]
pub(crate) struct LocalPlace {
    /// Of the call that has the object.
    pub depth: u64,
    /// Its number among the function's objects.
    pub object: usize,
}

impl LocalPlace {
    const RANGE_BITS: u32 = 26;
    const OBJECT_BITS: u32 = 13;
    pub(crate) const OBJECT_LIMIT: usize = 1 << Self::OBJECT_BITS;
    pub(crate) const DEPTH_LIMIT: u64 = 1 << (56 - Self::OBJECT_BITS - Self::RANGE_BITS);

    #[inline(always)]
    pub(crate) fn of(address: u64) -> Self {
        let range = (address & !REGION_MASK) >> Self::RANGE_BITS;
        Self {
            depth: range >> Self::OBJECT_BITS,
            object: range as usize % Self::OBJECT_LIMIT,
        }
    }

    #[inline(always)]
    pub(crate) fn middle(self) -> u64 {
        let range = self.depth << Self::OBJECT_BITS | self.object as u64;
        LOCAL | range << Self::RANGE_BITS | 1 << (Self::RANGE_BITS - 1)
    }
}
