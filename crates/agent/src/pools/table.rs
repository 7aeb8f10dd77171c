//! The pieces that are known. It takes no lock, since a forked child may release its parent's tensors.

use cuwhy_abi::Word;
use cuwhy_abi::blocks::{BlockEntry, BlockIndex, StackId};
use cuwhy_abi::ledger::BlockTable;
use cuwhy_abi::pieces::{LAUNCHED_PIECES, PieceRecord, PieceShape, PoolKind};
use cuwhy_cuda::{Address, Bytes};

use crate::blocks::Blocks;
use crate::ledger::LEDGER;
use crate::x86_64::thread::this_thread;
use crate::{gpu, hash};

const SLOT_BITS: u32 = 17;
/// A piece's slot is among so many that follow each other.
const PROBES: usize = 8;

// SAFETY: both are made of atomic integers, and zeros are empty.
static PLACES: BlockTable = unsafe { core::mem::zeroed() };
// SAFETY: as above.
static SLOTS: [PieceSlot; 1 << SLOT_BITS] = unsafe { core::mem::zeroed() };

/// For each slot: its piece's start times two, plus one while that is live. Kept apart, a search reads one cache line.
static OWNERS: Owners = Owners([const { Word::zero() }; _]);

#[repr(align(64))]
struct Owners([Word; 1 << SLOT_BITS]);

/// Leads from an address inside a piece to its start.
static STARTS: Blocks = Blocks(&PLACES);
/// For each pool: a piece from an earlier era is forgotten.
static ERAS: [Word; PoolKind::ALL.len()] = [const { Word::zero() }; _];
/// Counts the times that released pieces may have been put to a use that is not seen.
static RETURNS: Word = Word::zero();

pub(crate) struct PieceSlot {
    era: Word,
    /// [`RETURNS`] when it was released.
    returns: Word,
    pub record: PieceRecord,
    pub making: Making,
}

/// What is known of the work that fills a new tensor.
pub(crate) struct Making {
    /// The place in Python that asked for the tensor; 0 once its first use has been seen.
    pub python_place: Word,
    /// The number of the work's stream, and its time. That is 0 if there is no such work.
    pub stream: Word,
    pub time: Word,
}

impl PieceSlot {
    #[inline(always)]
    fn owner(&self) -> &'static Word {
        let index = (Address::of(self).0 - Address::of(&SLOTS).0) as usize / size_of::<Self>();
        &OWNERS.0[index % SLOTS.len()]
    }

    pub(crate) fn is_live(&self) -> bool {
        self.owner().get() & 1 != 0 && self.is_current()
    }

    fn is_current(&self) -> bool {
        self.record
            .pool()
            .is_some_and(|pool| self.era.get() == ERAS[pool as usize].get() && !is_given_up(pool))
    }

    /// No access fits in one that has been released.
    pub(crate) fn bounds(&self) -> [u64; 2] {
        let start = self.record.start();
        let end = if self.is_live() {
            self.record.end()
        } else {
            start
        };
        [start.0, end.0]
    }

    pub(crate) fn note_for_launch(&self, launch: u64) {
        let place = LEDGER.launched_piece_count.bump() as usize % LAUNCHED_PIECES;
        let noted = &LEDGER.launched_pieces[place];
        noted.launch.set(launch);
        noted.piece.copy_from(&self.record);
    }
}

fn is_given_up(pool: PoolKind) -> bool {
    LEDGER.unfollowed_pools[pool as usize].is_set()
}

/// For a pool that does not behave as expected. Its pieces count no more, and the report says so.
pub(crate) fn give_up(pool: PoolKind) {
    LEDGER.unfollowed_pools[pool as usize].set(1);
}

pub(crate) fn forget_all(pool: PoolKind) {
    ERAS[pool as usize].bump();
}

/// For a block that is freed with pieces still in it.
pub(crate) fn forget_within(block: BlockEntry) {
    for slot in &SLOTS {
        if slot.owner().is_set() && block.contains(slot.record.start()) {
            slot.owner().set(0);
        }
    }
}

pub(crate) fn forget_released() {
    RETURNS.bump();
}

#[inline(always)]
pub(crate) fn is_in_use() -> bool {
    LEDGER.has_pieces.is_set()
}

fn probes(start: Address) -> impl Iterator<Item = &'static PieceSlot> + Clone {
    let first = hash::place(start.0, SLOT_BITS) / PROBES * PROBES;
    (first..first + PROBES).map(|index| &SLOTS[index % SLOTS.len()])
}

fn slot_of(start: Address) -> Option<&'static PieceSlot> {
    probes(start).find(|slot| slot.owner().get() >> 1 == start.0)
}

/// The one that had this address last, or else one that was never used, or else one whose piece is gone.
fn claim_slot(start: Address) -> Option<&'static PieceSlot> {
    let unused = probes(start).filter(|slot| !slot.owner().is_set());
    let mut candidates = slot_of(start)
        .into_iter()
        .chain(unused)
        .chain(probes(start));
    candidates.find(|slot| {
        let owner = slot.owner().get();
        !slot.is_live() && slot.owner().replace(owner, start.0 << 1 | 1)
    })
}

/// Whether a piece of this size has room for the shape.
fn holds(size: Bytes, shape: &PieceShape) -> bool {
    let needed = shape
        .lengths()
        .fold(shape.element_size.get(), u64::saturating_mul);
    (1..=size.0).contains(&needed)
}

pub(crate) fn add(
    pool: PoolKind,
    start: Address,
    size: Bytes,
    stack: StackId,
) -> Option<&'static PieceSlot> {
    if start.is_null() || size == Bytes::ZERO || is_given_up(pool) {
        return None;
    }
    if let Some(stale) = live_at(start) {
        // A release went unseen, or one pool draws on another. Either way, bounds could be wrong.
        give_up(pool);
        give_up(stale.record.pool()?);
        return None;
    }
    // A graph goes on using its memory after the pool has taken that back, and given it to other graphs.
    if gpu::is_any_capturing() {
        forget_released();
        return None;
    }
    let Some(slot) = claim_slot(start) else {
        LEDGER.lost_pieces.bump();
        return None;
    };
    slot.era.set(ERAS[pool as usize].get());
    let record = &slot.record;
    record.pool.set(pool as u64);
    record.start.set(start.0);
    record.size.set(size.0);
    record.allocated.set(stack.into());
    record.is_released.set(0);
    record.shape.copy_from(&this_thread().coming_shape);
    if !holds(size, &record.shape) {
        record.shape.element_size.set(0);
    }
    slot.making.python_place.set(0);
    slot.making.time.set(0);
    STARTS.record(start, size, stack);
    LEDGER.has_pieces.set(1);
    Some(slot)
}

/// `stack` is asked only if a live piece starts there.
pub(crate) fn release(start: Address, stack: impl FnOnce() -> StackId) {
    let Some(slot) = live_at(start) else {
        return;
    };
    let stack = stack();
    slot.record.released.set(stack.into());
    slot.record.is_released.set(1);
    slot.returns.set(RETURNS.get());
    STARTS.release(start, stack);
    slot.owner().set(start.0 << 1);
}

pub(crate) fn live_at(start: Address) -> Option<&'static PieceSlot> {
    slot_of(start).filter(|slot| slot.is_live())
}

pub(crate) fn live_containing(address: Address) -> Option<&'static PieceSlot> {
    let holds_it = |entry: &BlockEntry| {
        entry.is_live() && live_at(entry.start).is_some_and(|slot| address < slot.record.end())
    };
    live_at(STARTS.find(address, holds_it)?.start)
}

/// A piece that was released, if nothing unseen can have been put in its place since.
pub(crate) fn released_at(start: Address) -> Option<&'static PieceSlot> {
    let is_all_seen = !LEDGER.lost_pieces.is_set() && !PoolKind::ALL.into_iter().any(is_given_up);
    let slot = slot_of(start).filter(|slot| !slot.is_live() && slot.is_current())?;
    (is_all_seen && slot.returns.get() == RETURNS.get()).then_some(slot)
}
