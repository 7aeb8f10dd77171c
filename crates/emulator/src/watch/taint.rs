//! Which bits of a warp's registers are made from unset or unknown values. Most warps have none.

use super::ByteState;
use crate::lanes::{LANES, LaneMask, Slot};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Taint {
    pub bits: u64,
    pub state: ByteState,
}

impl Taint {
    pub(crate) const NONE: Self = Self {
        bits: 0,
        state: ByteState::UNSET,
    };
    pub(crate) const UNKNOWN: Self = Self::whole(ByteState::UNKNOWN);

    pub(crate) const fn whole(state: ByteState) -> Self {
        let bits = if state.0 == ByteState::SET.0 {
            0
        } else {
            u64::MAX
        };
        Self { bits, state }
    }

    pub(crate) fn is_none(self) -> bool {
        self.bits == 0
    }

    pub(crate) fn is_unknown(self) -> bool {
        self.bits != 0 && self.state == ByteState::UNKNOWN
    }

    /// The states of its bytes in memory. A byte of which only some bits are unset, as with bit
    /// fields, counts as set.
    pub(crate) fn stored(self) -> u64 {
        let states = self.bits.to_le_bytes().map(|bits| {
            let is_tainted = bits == u8::MAX || (bits != 0 && self.state == ByteState::UNKNOWN);
            if is_tainted {
                self.state.0
            } else {
                ByteState::SET.0
            }
        });
        u64::from_le_bytes(states)
    }
}

struct RowTaints {
    lanes: LaneMask,
    taints: [Taint; LANES],
}

/// A slot is given by its place among all of the warp's rows, whichever call it belongs to.
#[derive(Default)]
pub(crate) struct WarpTaints {
    rows: Vec<Option<Box<RowTaints>>>,
    tainted_rows: usize,
}

fn place_of(slot: Slot) -> usize {
    2 * slot.index as usize + usize::from(slot.is_wide)
}

impl WarpTaints {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.tainted_rows == 0
    }

    pub(crate) fn reset(&mut self) {
        if !self.is_empty() {
            for row in self.rows.iter_mut().flatten() {
                row.lanes = LaneMask::NONE;
            }
            self.tainted_rows = 0;
        }
    }

    #[inline(always)]
    pub(crate) fn lanes(&self, slot: Slot) -> LaneMask {
        match self.rows.get(place_of(slot)) {
            Some(Some(row)) => row.lanes,
            _ => LaneMask::NONE,
        }
    }

    pub(crate) fn get(&self, slot: Slot, lane: usize) -> Taint {
        match self.rows.get(place_of(slot)) {
            Some(Some(row)) if row.lanes.contains(lane) => row.taints[lane],
            _ => Taint::NONE,
        }
    }

    #[inline(always)]
    pub(crate) fn clear(&mut self, slot: Slot, lanes: LaneMask) {
        if let Some(Some(row)) = self.rows.get_mut(place_of(slot))
            && !row.lanes.is_empty()
        {
            row.lanes = row.lanes.without(lanes);
            self.tainted_rows -= usize::from(row.lanes.is_empty());
        }
    }

    pub(crate) fn set(&mut self, slot: Slot, lanes: LaneMask, mut taint: Taint) {
        if !slot.is_wide {
            taint.bits &= u64::from(u32::MAX);
        }
        if taint.is_none() || lanes.is_empty() {
            return self.clear(slot, lanes);
        }
        let place = place_of(slot);
        if self.rows.len() <= place {
            self.rows.resize_with(place + 1, || None);
        }
        let row = self.rows[place].get_or_insert_with(|| {
            Box::new(RowTaints {
                lanes: LaneMask::NONE,
                taints: [Taint::NONE; LANES],
            })
        });
        self.tainted_rows += usize::from(row.lanes.is_empty());
        row.lanes = row.lanes | lanes;
        for lane in lanes.iter() {
            row.taints[lane] = taint;
        }
    }
}
