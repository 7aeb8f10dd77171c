//! Which earlier accesses a thread is ordered after.
//!
//! One clock ticks at each barrier and fence of a launch. Where this is coarser than the memory
//! model it takes more for ordered, so it can miss a race and can't make one up.

use cuwhy_evidence::Apart;
use rustc_hash::FxHashMap;

use super::{Deed, RecordedAccess, SiteId};
use crate::lanes::{LANES, LaneMask};

/// What came before these times has been released: to the block, and to the whole GPU.
#[derive(Clone, Copy, Default)]
struct Released {
    to_block: u32,
    to_device: u32,
}

#[derive(Default)]
struct WarpClocks {
    /// When all of its lanes last met.
    met_at: u32,
    /// Where only some have met: for each lane, how far it is ordered after each other.
    seen: Option<Box<[[u32; LANES]; LANES]>>,
    released: Released,
    /// When it last read what another thread may have signalled with.
    acquired_at: u32,
}

/// A thread that has exited, while the others have gone on to a barrier.
#[derive(Clone, Copy)]
pub(super) struct MissedBarrier {
    /// The time of the last barrier that it did reach.
    pub present_at: u32,
    pub barrier: SiteId,
    pub arrived: u32,
}

#[derive(Default)]
struct BlockClocks {
    met_at: u32,
    warps: Vec<WarpClocks>,
    /// These two count for all of its threads, through a barrier.
    released: Released,
    acquired_at: u32,
    /// By thread. It is empty while none has missed one.
    missed: Vec<Option<MissedBarrier>>,
}

pub(super) struct LaunchClocks {
    pub now: u32,
    warps_per_block: usize,
    blocks: FxHashMap<u32, BlockClocks>,
}

impl LaunchClocks {
    pub(super) fn new(warps_per_block: usize) -> Self {
        Self {
            now: 1,
            warps_per_block,
            blocks: FxHashMap::default(),
        }
    }

    fn tick(&mut self) -> u32 {
        self.now = self.now.saturating_add(1);
        self.now
    }

    fn block(&mut self, block: u32) -> &mut BlockClocks {
        let clocks = self.blocks.entry(block).or_default();
        clocks
            .warps
            .resize_with(self.warps_per_block, WarpClocks::default);
        clocks
    }

    /// `absent` has the lanes of each warp that have exited.
    pub(super) fn barrier(
        &mut self,
        block: u32,
        barrier: SiteId,
        absent: &[LaneMask],
        arrived: u32,
    ) {
        let now = self.tick();
        let clocks = self.block(block);
        for (warp, lanes) in absent.iter().enumerate() {
            for lane in lanes.iter() {
                clocks.missed.resize(LANES * absent.len(), None);
                let present_at = clocks.met_at;
                clocks.missed[LANES * warp + lane].get_or_insert(MissedBarrier {
                    present_at,
                    barrier,
                    arrived,
                });
            }
        }
        clocks.met_at = now;
        for warp in &clocks.warps {
            clocks.acquired_at = clocks.acquired_at.max(warp.acquired_at);
        }
    }

    pub(super) fn missed_by(&self, access: &RecordedAccess) -> Option<MissedBarrier> {
        *self
            .blocks
            .get(&access.block)?
            .missed
            .get(usize::from(access.thread))?
    }

    pub(super) fn lanes_meet(&mut self, block: u32, warp: usize, lanes: LaneMask, are_all: bool) {
        let now = self.tick();
        let clocks = &mut self.block(block).warps[warp];
        if are_all {
            clocks.met_at = now;
            return;
        }
        let seen = clocks.seen.get_or_insert_default();
        let mut joined = [0; LANES];
        for lane in lanes.iter() {
            for (time, own) in joined.iter_mut().zip(seen[lane]) {
                *time = own.max(*time);
            }
            joined[lane] = now;
        }
        for lane in lanes.iter() {
            seen[lane] = joined;
        }
    }

    pub(super) fn release(&mut self, block: u32, warp: usize, is_block_scoped: bool) {
        let now = self.tick();
        let clocks = self.block(block);
        for (released, time) in [
            (&mut clocks.warps[warp].released, now),
            (&mut clocks.released, clocks.met_at),
        ] {
            released.to_block = time;
            if !is_block_scoped {
                released.to_device = time;
            }
        }
    }

    pub(super) fn acquire(&mut self, block: u32, warp: usize) {
        let now = self.tick();
        self.block(block).warps[warp].acquired_at = now;
    }

    pub(super) fn has_acquired_since(
        &self,
        earlier: &RecordedAccess,
        later: &RecordedAccess,
    ) -> bool {
        self.blocks.get(&later.block).is_some_and(|own| {
            own.acquired_at.max(own.warps[later.warp()].acquired_at) > earlier.time
        })
    }

    #[inline]
    pub(super) fn are_ordered(&self, earlier: &RecordedAccess, later: &RecordedAccess) -> bool {
        let apart = earlier.apart_from(later);
        if earlier.deed == Deed::PendingCopy {
            return false;
        }
        if apart == Apart::Same {
            return true;
        }
        let theirs = self.blocks.get(&earlier.block);
        if let Some(block) = theirs
            && apart != Apart::Blocks
        {
            let mut met_at = block.met_at;
            if apart == Apart::Lanes {
                let warp = &block.warps[earlier.warp()];
                let seen = warp
                    .seen
                    .as_ref()
                    .map_or(0, |seen| seen[later.lane()][earlier.lane()]);
                met_at = met_at.max(warp.met_at).max(seen);
            }
            if met_at > earlier.time {
                return true;
            }
        }
        if !self.has_acquired_since(earlier, later) {
            return false;
        }
        // Only a plain store can lag behind the signal that its thread gives afterwards.
        if !earlier.deed.writes() || (earlier.deed.is_strong() && earlier.deed != Deed::BlockAtomic)
        {
            return true;
        }
        theirs.is_some_and(|block| {
            let both = [block.released, block.warps[earlier.warp()].released];
            both.iter().any(|released| {
                earlier.time
                    < if apart == Apart::Blocks {
                        released.to_device
                    } else {
                        released.to_block
                    }
            })
        })
    }
}
