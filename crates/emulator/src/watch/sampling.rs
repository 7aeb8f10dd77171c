//! How much of each launch is watched for races. It counts accesses, so every run is alike.

use std::hash::BuildHasher;

use cuwhy_cuda::Dim3;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::link::FunctionId;

/// For a kernel's first launch with each size of block.
const FIRST_LAUNCH: u64 = 1_000_000;
/// For all other launches together.
const LATER_LAUNCHES: u64 = 2_000_000;
/// For one that was too large to be watched whole, and comes again with the same shape and arguments.
/// Its first blocks have been seen, so the budget is better kept for others, and only ever fewer repeats get this.
const REPEATED_LAUNCH: u64 = 10_000;
/// What merely setting the watch up costs.
const SMALLEST_LAUNCH: u64 = 200;
const MOST_REMEMBERED: usize = 4096;
/// The record then takes at most 3 GiB.
const DEEP_LAUNCH: u64 = 200_000_000;

#[derive(Default)]
pub(crate) struct Sampling {
    met: FxHashSet<(FunctionId, [u32; 3])>,
    spent_on_later: u64,
    is_first: bool,
    /// A hash of the latest launch, and those of the launches that used a whole budget up, each with its count of repeats.
    latest: u64,
    too_large: FxHashMap<u64, u64>,
}

impl Sampling {
    pub(crate) fn budget_for(
        &mut self,
        kernel: FunctionId,
        (grid, block): (Dim3, Dim3),
        parameters: &[u8],
        is_deep: bool,
    ) -> u64 {
        self.latest = FxBuildHasher.hash_one((kernel, grid, block, parameters));
        let mut most = FIRST_LAUNCH;
        if let Some(repeats) = self.too_large.get_mut(&self.latest) {
            *repeats += 1;
            most = if repeats.is_power_of_two() {
                REPEATED_LAUNCH
            } else {
                0
            };
        }
        self.is_first = self.met.insert((kernel, block));
        if is_deep {
            DEEP_LAUNCH
        } else if self.is_first {
            FIRST_LAUNCH
        } else {
            LATER_LAUNCHES.saturating_sub(self.spent_on_later).min(most)
        }
    }

    pub(crate) fn pay(&mut self, spent: u64, was_watched_whole: bool) {
        if !was_watched_whole && spent > REPEATED_LAUNCH && self.too_large.len() < MOST_REMEMBERED {
            self.too_large.entry(self.latest).or_default();
        }
        if !self.is_first && (spent > 0 || was_watched_whole) {
            self.spent_on_later += spent.max(SMALLEST_LAUNCH);
        }
    }
}
