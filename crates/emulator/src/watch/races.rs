//! Holds each access of a launch against the earlier ones to the same word.

use std::hash::BuildHasher;

use cuwhy_evidence::{Apart, Stack};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::cells::{Deed, RecordedAccess, WordCells};
use super::clocks::LaunchClocks;
use super::footprint::{Footprint, NotedRanges};
use crate::lanes::{LaneMask, low_bits};
use crate::regions::AddressRegion;

/// A word's record takes 60 bytes, so a new one costs as much as this many accesses.
const COST_OF_A_WORD: u64 = 4;

/// An operation, with the calls that led to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct SiteId(u32);

struct AccessSite {
    stack: Stack,
    line: u64,
}

pub(crate) enum Clash {
    Race {
        earlier: RecordedAccess,
        follows_a_flag: bool,
    },
    /// The word is left from an earlier turn of a loop, by a thread that has missed this barrier.
    Stale { barrier: SiteId, arrived: u32 },
}

struct PendingCopy {
    access: RecordedAccess,
    address: u64,
    /// How many groups its thread has committed since.
    age: u64,
}

pub(crate) struct RaceWatch {
    budget: u64,
    accesses: u64,
    cells: WordCells,
    clocks: LaunchClocks,
    sites: Vec<AccessSite>,
    site_numbers: FxHashMap<u64, SiteId>,
    /// When each line last stored to shared memory.
    last_stores: FxHashMap<u64, u32>,
    /// By block and warp.
    pending: FxHashMap<(u32, usize), Vec<PendingCopy>>,
    ranges: Option<NotedRanges>,
}

/// The same for the copies of a line that an unrolled loop has.
pub(crate) fn line_key(stack: &Stack) -> u64 {
    let places: Vec<_> = stack
        .0
        .iter()
        .map(|frame| {
            frame
                .location
                .as_ref()
                .ok_or((&frame.function, frame.offset))
        })
        .collect();
    FxBuildHasher.hash_one(places)
}

impl RaceWatch {
    pub(crate) fn new(budget: u64, warps_per_block: usize, keeps_footprint: bool) -> Self {
        Self {
            budget,
            accesses: 0,
            cells: WordCells::default(),
            clocks: LaunchClocks::new(warps_per_block),
            sites: Vec::new(),
            site_numbers: FxHashMap::default(),
            last_stores: FxHashMap::default(),
            pending: FxHashMap::default(),
            ranges: keeps_footprint.then(NotedRanges::default),
        }
    }

    pub(crate) fn spent(&self) -> u64 {
        self.accesses + COST_OF_A_WORD * self.cells.words()
    }

    pub(crate) fn pay(&mut self, accesses: u64) {
        self.accesses += accesses;
    }

    pub(crate) fn is_used_up(&self) -> bool {
        self.spent() > self.budget
    }

    pub(crate) fn site(&mut self, key: u64, stack: impl FnOnce() -> Stack) -> SiteId {
        *self.site_numbers.entry(key).or_insert_with(|| {
            let stack = stack();
            self.sites.push(AccessSite {
                line: line_key(&stack),
                stack,
            });
            SiteId(self.sites.len() as u32 - 1)
        })
    }

    pub(crate) fn stack_of(&self, SiteId(index): SiteId) -> Stack {
        self.sites[index as usize].stack.clone()
    }

    pub(crate) fn line_of(&self, SiteId(index): SiteId) -> u64 {
        self.sites[index as usize].line
    }

    pub(crate) fn barrier(&mut self, block: u64, site: SiteId, absent: &[LaneMask], arrived: u32) {
        self.accesses += absent.len() as u64;
        self.clocks.barrier(block as u32, site, absent, arrived);
    }

    pub(crate) fn lanes_meet(&mut self, block: u64, warp: u32, lanes: LaneMask, alive: LaneMask) {
        self.accesses += 1;
        self.clocks
            .lanes_meet(block as u32, warp as usize, lanes, lanes == alive);
    }

    pub(crate) fn release(&mut self, block: u64, warp: u32, is_block_scoped: bool) {
        self.clocks
            .release(block as u32, warp as usize, is_block_scoped);
    }

    pub(crate) fn acquire(&mut self, block: u64, warp: u32) {
        self.clocks.acquire(block as u32, warp as usize);
    }

    pub(crate) fn commit_copies(&mut self, block: u64, warp: u32, lanes: LaneMask) {
        for copy in self
            .pending
            .entry((block as u32, warp as usize))
            .or_default()
        {
            self.accesses += 1;
            copy.age += u64::from(lanes.contains(copy.access.lane()));
        }
    }

    /// Completes the copies of all but the latest groups. With `None`, also those in no group yet.
    pub(crate) fn await_copies(
        &mut self,
        block: u64,
        warp: u32,
        lanes: LaneMask,
        left: Option<u64>,
    ) {
        let copies = self
            .pending
            .entry((block as u32, warp as usize))
            .or_default();
        let is_done =
            |copy: &mut PendingCopy| lanes.contains(copy.access.lane()) && Some(copy.age) > left;
        for copy in copies.extract_if(.., is_done) {
            let write = &mut self.cells.at(copy.address).write;
            if write.deed == Deed::PendingCopy && write.apart_from(&copy.access) == Apart::Same {
                write.deed = Deed::Write;
                write.time = self.clocks.now;
            }
        }
    }

    pub(crate) fn note_shared_store(&mut self, site: SiteId) {
        self.last_stores.insert(self.line_of(site), self.clocks.now);
    }

    /// One aligned value of up to 8 bytes. `value` is what a store writes, if that is known.
    #[inline]
    pub(crate) fn record(
        &mut self,
        mut access: RecordedAccess,
        address: u64,
        size: u64,
        value: Option<u64>,
    ) -> Option<Clash> {
        let is_shared = AddressRegion::of(address) == AddressRegion::Shared;
        if let Some(ranges) = &mut self.ranges
            && !is_shared
        {
            ranges.add(address..address + size, access.deed, access.site);
        }
        access.time = self.clocks.now;
        access.bytes = (low_bits(size.min(4) as u32) << (address % 4)) as u8;
        let mut clash = None;
        for word in 0..size.div_ceil(4) {
            let own_bits = low_bits(8 * size.min(4) as u32);
            let part = value
                .map(|value| ((value >> (32 * word) & own_bits) << (8 * (address % 4))) as u32);
            clash = clash.or(self.record_word(access, address + 4 * word, part, is_shared));
        }
        clash
    }

    #[inline]
    fn record_word(
        &mut self,
        access: RecordedAccess,
        address: u64,
        value: Option<u32>,
        is_shared: bool,
    ) -> Option<Clash> {
        self.accesses += 1;
        let clocks = &self.clocks;
        let cell = self.cells.at(address);
        // Each block has shared memory of its own, at the same addresses.
        let is_unordered = |earlier: &RecordedAccess| {
            earlier.bytes & access.bytes != 0
                && (!is_shared || earlier.block == access.block)
                && !clocks.are_ordered(earlier, &access)
        };
        let conflicts = |earlier: &RecordedAccess| earlier.conflicts_with(&access, is_shared);
        let race_with = |earlier: RecordedAccess| Clash::Race {
            earlier,
            follows_a_flag: clocks.has_acquired_since(&earlier, &access),
        };
        let write = cell.write;
        let is_beside_a_write = is_unordered(&write);

        if !access.deed.writes() {
            let [latest, furthest] = cell.reads;
            let keeps_furthest = furthest.apart_from(&access) > latest.apart_from(&access)
                && is_unordered(&furthest);
            if !keeps_furthest && (latest.bytes & access.bytes == 0 || is_unordered(&latest)) {
                cell.reads[1] = latest;
            }
            cell.reads[0] = access;
            cell.is_read_since = true;
            if is_beside_a_write {
                return (!cell.is_repeated && conflicts(&write)).then(|| race_with(write));
            }
            let is_own_blocks =
                is_shared && write.block == access.block && write.bytes & access.bytes != 0;
            return if is_own_blocks {
                self.stale(&write)
            } else {
                None
            };
        }

        let is_a_store = |deed: Deed| !deed.is_atomic();
        let may_be_the_same = value.is_none()
            || cell.value.is_none()
            || value == cell.value
            || write.bytes != access.bytes;
        let is_racing_read = |read: &RecordedAccess| is_unordered(read) && conflicts(read);
        if is_beside_a_write && is_a_store(write.deed) && is_a_store(access.deed) && may_be_the_same
        {
            // Whatever the two store, a read from before both may or may not see this one.
            let is_read_before = !cell.is_read_since && !cell.is_repeated;
            cell.is_repeated = true;
            let rival = cell.reads.into_iter().find(is_racing_read);
            return rival.filter(|_| is_read_before).map(race_with);
        }
        let rival = if is_beside_a_write && conflicts(&write) {
            Some(write)
        } else {
            cell.reads.into_iter().find(is_racing_read)
        };
        cell.write = access;
        cell.value = value;
        cell.is_repeated = false;
        cell.is_read_since = false;
        if access.deed == Deed::PendingCopy {
            let copies = self
                .pending
                .entry((access.block, access.warp()))
                .or_default();
            copies.push(PendingCopy {
                access,
                address,
                age: 0,
            });
        }
        rival.map(race_with)
    }

    /// An early `return` is harmless. Leaving a loop is not, if the others store anew in each turn
    /// and then read what all have stored.
    fn stale(&self, write: &RecordedAccess) -> Option<Clash> {
        let missed = self.clocks.missed_by(write)?;
        let stored_again_at = *self.last_stores.get(&self.line_of(write.site))?;
        let is_stale = write.time < missed.present_at
            && stored_again_at >= missed.present_at
            && !write.deed.is_strong();
        is_stale.then_some(Clash::Stale {
            barrier: missed.barrier,
            arrived: missed.arrived,
        })
    }

    pub(crate) fn into_footprint(mut self) -> Footprint {
        let ranges = self.ranges.take().unwrap_or_default();
        ranges.finish(|site| self.stack_of(site))
    }
}
