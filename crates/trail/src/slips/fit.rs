//! How well accesses fit their block, and what a change to that counts for.

use super::Change;
use super::evaluate::Changed;
use crate::graph::Graph;
use crate::history::{MovedSpan, SizedBlock};
use crate::kernel::{KernelEdit, Reach, Survey};

/// How some accesses lie in their block. The numbers are what each counts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Outside = -1,
    Inside = 0,
    /// They reach the end that the fault went past.
    ToTheEnd = 3,
    /// They reach both ends, or leave the same border at each.
    EndToEnd = 4,
    /// No byte is left out.
    Whole = 6,
}

impl Fit {
    pub(super) fn of(reach: Reach, size: u64) -> Self {
        if !reach.is_within(size) {
            return Self::Outside;
        }
        match size - reach.high as u64 {
            gap if gap == reach.low as u64 => Self::EndToEnd,
            0 => Self::ToTheEnd,
            _ => Self::Inside,
        }
    }

    pub(super) fn is_exact(self) -> bool {
        self >= Self::EndToEnd
    }
}

/// What a witness says of a change. `None` if it would then leave its block.
pub(super) fn compare(before: Option<Fit>, after: Option<Fit>) -> Option<i32> {
    let (Some(before), Some(after)) = (before, after) else {
        return Some(0);
    };
    Some(match (before, after) {
        (Fit::Outside, Fit::Outside) => -1,
        (_, Fit::Outside) => return None,
        _ if before.is_exact() && !after.is_exact() => -4,
        _ if after.is_exact() && !before.is_exact() => 2,
        _ => 0,
    })
}

pub(super) fn span_fit(
    graph: &Graph,
    changed: &Changed,
    span: MovedSpan,
    block: SizedBlock,
) -> Option<Fit> {
    let offset = changed
        .value(graph, span.pointer)?
        .wrapping_sub(block.start) as i64;
    let reach = Reach::of(offset, changed.value(graph, span.length)?);
    Some(Fit::of(reach, changed.value(graph, block.size)?))
}

/// Any change that has the threads do less, or all the same, keeps them inside, and so shows nothing.
pub(super) fn leaves_work_undone(
    [before, after]: [&Survey; 2],
    watched: u64,
    edit: &KernelEdit,
    new_size: impl Fn(u64) -> Option<u64>,
) -> bool {
    let is_less_covered = |(&owner, &bytes): (&u64, &u64)| {
        let bytes = bytes.min(new_size(owner).unwrap_or(bytes));
        after
            .covered
            .get(&owner)
            .is_none_or(|&left| left < bytes - bytes / 4)
    };
    let only_leaves_out = matches!(edit.change, Some(Change::HeedTest { .. }));
    let can_compare = !after.covered.is_empty();
    let has_far_fewer = after.tally(watched).hits * 2 < before.tally(watched).hits;
    let is_less_used = can_compare && before.covered.iter().any(is_less_covered);
    is_less_used || (only_leaves_out && has_far_fewer) || after.collisions > before.collisions
}
