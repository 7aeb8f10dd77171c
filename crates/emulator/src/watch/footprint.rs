//! Some of the global memory that a launch surely touches, for checking the order of streams.

use std::ops::Range;

use cuwhy_evidence::{MemoryAction, Stack};

use super::{Deed, SiteId};

/// A range is joined to one of so many before it.
const LOOK_BACK: usize = 8;
const NOTED_RANGES: usize = 1 << 14;
const KEPT_RANGES: usize = 128;

#[derive(Clone, Debug)]
pub struct Touched {
    pub bytes: Range<u64>,
    pub action: MemoryAction,
    pub stack: Stack,
}

#[derive(Clone, Debug, Default)]
pub struct Footprint {
    pub touched: Vec<Touched>,
    /// It has fences or volatile accesses, with which it may keep its own order with other work.
    pub signals: bool,
}

#[derive(Default)]
pub(super) struct NotedRanges {
    ranges: Vec<(Range<u64>, MemoryAction, SiteId)>,
}

impl NotedRanges {
    pub(super) fn add(&mut self, bytes: Range<u64>, deed: Deed, site: SiteId) {
        for (known, action, _) in self.ranges.iter_mut().rev().take(LOOK_BACK) {
            if *action == deed.action() && (known.start..=known.end).contains(&bytes.start) {
                known.end = known.end.max(bytes.end);
                return;
            }
        }
        if self.ranges.len() < NOTED_RANGES {
            self.ranges.push((bytes, deed.action(), site));
        }
    }

    pub(super) fn finish(mut self, stack_of: impl Fn(SiteId) -> Stack) -> Footprint {
        self.ranges
            .sort_by_key(|(bytes, action, _)| (*action as u8, bytes.start));
        self.ranges
            .dedup_by(|(next, next_action, _), (kept, action, _)| {
                let joins = next_action == action && next.start <= kept.end;
                if joins {
                    kept.end = kept.end.max(next.end);
                }
                joins
            });
        let step = self.ranges.len().div_ceil(KEPT_RANGES).max(1);
        let mut touched = Vec::new();
        for (bytes, action, site) in self.ranges.into_iter().step_by(step) {
            touched.push(Touched {
                bytes,
                action,
                stack: stack_of(site),
            });
        }
        Footprint {
            touched,
            signals: false,
        }
    }
}
