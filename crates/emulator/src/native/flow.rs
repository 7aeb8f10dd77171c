//! Cuts a routine into straight runs, and finds the rows that are stepped at the start of each.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::arithmetic::gives_usual_nan;
use super::shapes::{Known, Shapes};
use crate::branches::successors;
use crate::lanes::Slot;
use crate::operation::{WarpAction, WarpOperation};
use crate::vector::LoopKind;

/// Operations that are entered only at the first, and left only after the last.
#[derive(Clone)]
pub(super) struct StraightRun {
    pub operations: Range<usize>,
    /// The indices of the runs that may come next.
    successors: Vec<usize>,
    /// The rows whose values may still be read when it starts.
    live: FxHashSet<Slot>,
    /// Of the live rows. `None` if nothing leads to it.
    pub shapes: Option<Shapes>,
}

/// Whether compiled code goes on after it, with the interpreter's help or without.
pub(super) fn stays_in_code(action: &WarpAction) -> bool {
    matches!(
        action,
        WarpAction::Compute { .. }
            | WarpAction::Access(_)
            | WarpAction::Order(_)
            | WarpAction::Matrix(_)
            | WarpAction::Sampler(_)
            | WarpAction::Branch { .. }
    )
}

pub(super) fn run_starting_at(runs: &[StraightRun], pc: usize) -> usize {
    runs.partition_point(|run| run.operations.start < pc)
}

/// Their shapes are still to be found.
pub(super) fn runs_of(operations: &[WarpOperation]) -> Vec<StraightRun> {
    let mut runs = cut(operations);
    let live = live_rows(&runs, operations, WarpOperation::needed_slots);
    for (run, live) in runs.iter_mut().zip(live) {
        run.live = live;
    }
    runs
}

/// By `pc`: whether anything can tell which NaN the operation gave. Arithmetic on floats can't.
pub(super) fn nans_that_show(runs: &[StraightRun], operations: &[WarpOperation]) -> Vec<bool> {
    let shown_by = |operation: &WarpOperation| match &operation.action {
        WarpAction::Compute {
            shortcut: Some(vector_loop),
            ..
        } if operation.guard.is_none() && gives_usual_nan(vector_loop.kind) => Vec::new(),
        _ => operation.needed_slots(),
    };
    let shown = live_rows(runs, operations, shown_by);
    let mut shows = vec![false; operations.len()];
    for run in runs {
        let mut rows = live_after(run, &shown);
        for pc in run.operations.clone().rev() {
            for slot in operations[pc].action.written_slots() {
                shows[pc] |= rows.remove(&slot);
            }
            rows.extend(shown_by(&operations[pc]));
        }
    }
    shows
}

/// The comparisons that only a branch just after them depends on, by their instructions. Lanes seldom
/// disagree on one without parting at that branch.
pub(super) fn conditions_of(runs: &[StraightRun], operations: &[WarpOperation]) -> FxHashSet<u32> {
    /// If the lanes do disagree, the interpreter runs all from there to the branch.
    const MOST_DISTANCE: usize = 16;
    let mut conditions = FxHashSet::default();
    for run in runs {
        let mut backwards = operations[run.operations.clone()]
            .iter()
            .rev()
            .take(MOST_DISTANCE);
        let Some(WarpOperation {
            action: WarpAction::Branch { .. },
            guard: Some(guard),
            ..
        }) = backwards.next()
        else {
            continue;
        };
        let mut tested = FxHashSet::from_iter([guard.slot()]);
        for operation in backwards {
            let mut is_tested = false;
            for slot in operation.action.written_slots() {
                is_tested |= tested.remove(&slot) && !operation.keeps_other_lanes;
            }
            match &operation.action {
                WarpAction::Compute {
                    shortcut: Some(vector_loop),
                    ..
                } if is_tested => {
                    if matches!(
                        vector_loop.kind,
                        LoopKind::And32 | LoopKind::Or32 | LoopKind::Not32
                    ) {
                        tested.extend(vector_loop.source_slots());
                    } else {
                        conditions.insert(operation.instruction);
                    }
                }
                _ => {}
            }
        }
    }
    conditions
}

fn cut(operations: &[WarpOperation]) -> Vec<StraightRun> {
    let mut starts = BTreeSet::from([0, operations.len()]);
    for (pc, operation) in operations.iter().enumerate() {
        let leaves = !stays_in_code(&operation.action);
        if leaves {
            // In a run of its own, it has only live rows filled in.
            starts.insert(pc);
        }
        if leaves || matches!(operation.action, WarpAction::Branch { .. }) {
            starts.insert(pc + 1);
            starts.extend(successors(operations, pc));
        }
    }
    let starts = Vec::from_iter(starts);
    let mut runs = Vec::new();
    for bounds in starts.windows(2) {
        let last = bounds[1] - 1;
        let next = successors(operations, last)
            .into_iter()
            .filter(|&pc| pc < operations.len());
        runs.push(StraightRun {
            operations: bounds[0]..bounds[1],
            successors: next
                .map(|pc| starts.partition_point(|&start| start < pc))
                .collect(),
            live: FxHashSet::default(),
            shapes: None,
        });
    }
    runs
}

fn live_after(run: &StraightRun, live: &[FxHashSet<Slot>]) -> FxHashSet<Slot> {
    let later = run
        .successors
        .iter()
        .flat_map(|&successor| &live[successor]);
    later.copied().collect()
}

/// By run: the rows whose values at its start may come to be needed.
fn live_rows(
    runs: &[StraightRun],
    operations: &[WarpOperation],
    needed_by: impl Fn(&WarpOperation) -> Vec<Slot>,
) -> Vec<FxHashSet<Slot>> {
    let mut live = vec![FxHashSet::default(); runs.len()];
    let mut has_changed = true;
    while has_changed {
        has_changed = false;
        for (index, run) in runs.iter().enumerate().rev() {
            let mut rows = live_after(run, &live);
            for operation in operations[run.operations.clone()].iter().rev() {
                for slot in operation.action.written_slots() {
                    rows.remove(&slot);
                }
                rows.extend(needed_by(operation));
            }
            has_changed |= rows.len() != live[index].len();
            live[index] = rows;
        }
    }
    live
}

pub(super) fn find_shapes(
    runs: &mut [StraightRun],
    operations: &[WarpOperation],
    at_the_start: &Known,
) {
    runs[0].shapes = Some(at_the_start.computed.clone());
    let mut pending = BTreeSet::from([0]);
    while let Some(index) = pending.pop_first() {
        let mut known = Known {
            computed: runs[index].shapes.clone().unwrap_or_default(),
            ..*at_the_start
        };
        for operation in &operations[runs[index].operations.clone()] {
            known.advance(operation);
        }
        for successor in runs[index].successors.clone() {
            let next = &mut runs[successor];
            let mut shapes = next
                .shapes
                .as_ref()
                .unwrap_or(&known.computed)
                .meet(&known.computed);
            shapes.retain(|slot| next.live.contains(&slot));
            if next.shapes.as_ref() != Some(&shapes) {
                next.shapes = Some(shapes);
                pending.insert(successor);
            }
        }
    }
}

impl StraightRun {
    /// The rows that must be filled in on the way here.
    pub(super) fn to_be_filled(&self, before: &Shapes) -> Shapes {
        let is_stepped_here = |slot| {
            self.shapes
                .as_ref()
                .is_some_and(|shapes| shapes.get(slot).is_some())
        };
        let mut rows = before.clone();
        rows.retain(|slot| self.live.contains(&slot) && !is_stepped_here(slot));
        rows
    }
}
