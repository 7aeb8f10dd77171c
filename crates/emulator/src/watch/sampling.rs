//! How much of each launch is watched for races. It counts accesses, so every run is alike.

use rustc_hash::FxHashSet;

use crate::link::FunctionId;

/// For a kernel's first launch with each size of block.
const FIRST_LAUNCH: u64 = 1_000_000;
/// For all other launches together.
const LATER_LAUNCHES: u64 = 2_000_000;
/// What merely setting the watch up costs.
const SMALLEST_LAUNCH: u64 = 200;
/// The record then takes at most 3 GiB.
const DEEP_LAUNCH: u64 = 200_000_000;

#[derive(Default)]
pub(crate) struct Sampling {
    met: FxHashSet<(FunctionId, [u32; 3])>,
    spent_on_later: u64,
    is_first: bool,
}

impl Sampling {
    pub(crate) fn budget_for(&mut self, kernel: FunctionId, block: [u32; 3], is_deep: bool) -> u64 {
        self.is_first = self.met.insert((kernel, block));
        if is_deep {
            DEEP_LAUNCH
        } else if self.is_first {
            FIRST_LAUNCH
        } else {
            LATER_LAUNCHES
                .saturating_sub(self.spent_on_later)
                .min(FIRST_LAUNCH)
        }
    }

    pub(crate) fn pay(&mut self, spent: u64) {
        if !self.is_first {
            self.spent_on_later += spent.max(SMALLEST_LAUNCH);
        }
    }
}
