//! Judges one change by how the accesses would then fit their blocks: the faulty one, and the others.

mod alone;

use std::rc::Rc;

use rustc_hash::FxHashSet;

use self::alone::lowest_access;
use super::candidates::Candidate;
use super::counters::{Counter, counters};
use super::evaluate::{Changed, Slice};
use super::fit::{Fit, compare, leaves_work_undone, span_fit};
use super::in_loops::{move_of_copies, unrolled_loops};
use super::{Change, FaultyAccess, Misfit};
use crate::graph::{CodeSpot, Graph, NodeId, Tracked};
use crate::history::{Deed, MovedContent, MovedSpan, SizedBlock};
use crate::inquiry::Inquiry;
use crate::kernel::{self, KernelEdit, LaunchValues, Reach, Survey, UnrolledLoop, Watch};

/// So many of the latest copies and launches are heard as witnesses.
const COPIES: usize = 64;
const LAUNCHES: usize = 4;
/// What all of one fault's surveys may do, in steps of one thread.
const SURVEY_WORK: u64 = 40_000_000;
/// The same for working nodes out again.
const EVALUATION_WORK: usize = 60_000_000;
/// What it counts against a change that the kernel then does less.
const LOST_WORK: i32 = 3;

#[derive(Clone, Copy, Debug)]
pub(super) struct Outcome {
    pub score: i32,
    /// The accesses do more than stay inside, which any smaller index would achieve.
    pub is_telling: bool,
    pub is_exact: bool,
}

struct SurveyedLaunch {
    values: Rc<LaunchValues>,
    before: Survey,
}

pub(super) struct Trial<'m> {
    misfit: &'m Misfit,
    slice: Slice,
    behind_size: FxHashSet<NodeId>,
    behind_access: FxHashSet<NodeId>,
    copies: Vec<(MovedSpan, SizedBlock)>,
    /// The faulty launch, if a survey of it finds the fault again.
    faulty: Option<SurveyedLaunch>,
    /// Of the accesses to the faulty block, in the threads that a survey ran.
    surveyed_reach: Option<Reach>,
    launches: Vec<SurveyedLaunch>,
    /// The faulty thread's loads from global memory.
    loads: Vec<NodeId>,
    /// The kernel's loops round the faulty access that the compiler has unrolled, each with a branch of its test.
    pub unrolled: Vec<(NodeId, UnrolledLoop)>,
    counters: Vec<Counter>,
    /// Their loops' last turns are the last of all, and no outer loop moves their bounds.
    knows_last_turn: bool,
    /// On the CPU: the pointer of the same instruction's lowest access to the block, and what it added to that.
    lowest: Option<(NodeId, u64)>,
    /// The size that would hold all the accesses.
    pub needed: Option<u64>,
    survey_work: u64,
    evaluation_work: usize,
}

fn nodes_of(launch: &LaunchValues) -> impl Iterator<Item = NodeId> {
    let parameters = launch
        .parameters
        .values()
        .filter_map(|stored| stored.held.value.node);
    parameters.chain(launch.shape.iter().filter_map(|size| size.node))
}

impl<'m> Trial<'m> {
    pub(super) fn new(inquiry: &mut Inquiry, misfit: &'m Misfit) -> Self {
        let behind_address = inquiry.complete(&[misfit.address]);
        let mut of_access = vec![misfit.address];
        of_access.extend(
            misfit
                .length
                .iter()
                .chain(&misfit.guards)
                .chain(&misfit.shape),
        );
        let behind_access = inquiry.complete(&of_access).into_iter().collect();
        let counters = counters(inquiry.graph(), misfit, &behind_address);
        let knows_last_turn = !counters.is_empty()
            && !counters
                .iter()
                .any(|counter| counter.has_a_moving_bound(inquiry, &counters));
        let graph = inquiry.graph();
        let is_from_memory = |&id: &NodeId| graph[id].is_on_gpu() && inquiry.is_outside_load(id);
        let mut trial = Self {
            misfit,
            behind_access,
            loads: behind_address
                .iter()
                .copied()
                .filter(is_from_memory)
                .collect(),
            unrolled: unrolled_loops(inquiry, misfit),
            counters,
            knows_last_turn,
            lowest: lowest_access(graph, misfit),
            slice: Slice::new(inquiry, &[]),
            behind_size: inquiry.complete(&[misfit.block.size]).into_iter().collect(),
            copies: Vec::new(),
            faulty: None,
            surveyed_reach: None,
            launches: Vec::new(),
            needed: None,
            survey_work: SURVEY_WORK,
            evaluation_work: EVALUATION_WORK,
        };
        trial.hear_witnesses(inquiry);
        let mut roots = vec![misfit.address, misfit.block.size];
        roots.extend(misfit.length.iter().chain(&misfit.guards));
        roots.extend(trial.lowest.map(|(pointer, _)| pointer));
        roots.extend(
            trial
                .copies
                .iter()
                .flat_map(|(span, block)| [span.pointer, span.length, block.size]),
        );
        for SurveyedLaunch { values, before } in trial.faulty.iter().chain(&trial.launches) {
            roots.extend(nodes_of(values));
            roots.extend(
                values
                    .blocks
                    .iter()
                    .filter(|block| before.reaches.contains_key(&block.start))
                    .map(|block| block.size),
            );
        }
        trial.slice = Slice::new(inquiry, &roots);
        let reach = trial
            .surveyed_reach
            .or_else(|| trial.last_reach(inquiry, None).map(|(reach, _)| reach));
        trial.needed = reach
            .filter(|reach| reach.low >= 0)
            .map(|reach| reach.high as u64);
        trial
    }

    pub(super) fn decides_size(&self, node: NodeId) -> bool {
        self.behind_size.contains(&node)
    }

    pub(super) fn decides_access(&self, node: NodeId) -> bool {
        self.behind_access.contains(&node)
    }

    /// Whether only the threads at an edge leave the block. Past its end, the size might be at fault
    /// instead, unless they are tested for both ends.
    pub(super) fn is_about_an_edge(&self, has_bounds_test: bool) -> bool {
        let Some(SurveyedLaunch { before, values }) = &self.faulty else {
            return false;
        };
        let Some((owner, _)) = before.watched else {
            return false;
        };
        // A pointer into the middle of a block has a border round it, which may be what is too narrow.
        let mut pointers = values.parameters.values().map(|stored| stored.held);
        if pointers.any(|pointer| pointer.owner == Some(owner) && pointer.value.bits != owner) {
            return false;
        }
        let tally = before.tally(owner);
        let is_before_start = self.surveyed_reach.is_some_and(|reach| reach.low < 0);
        (is_before_start || has_bounds_test)
            && self.loads.is_empty()
            && tally.misses * 4 <= tally.hits
    }

    /// The size that would hold all the accesses, if the block has far less.
    pub(super) fn outgrown_to(&self) -> Option<u64> {
        self.needed
            .filter(|&needed| needed / 3 >= self.misfit.block.bytes / 2)
    }

    fn hear_witnesses(&mut self, inquiry: &mut Inquiry) {
        let mut time = inquiry.graph().now();
        match &self.misfit.access {
            FaultyAccess::Kernel { launch, watch } => {
                time = launch.at;
                let before = self.survey(inquiry, launch, &KernelEdit::default(), Some(*watch));
                self.surveyed_reach = before
                    .as_ref()
                    .filter(|survey| survey.has_faulted)
                    .and_then(|survey| {
                        let (owner, _) = survey.watched?;
                        let reach = *survey.reaches.get(&owner)?;
                        // A function's local arrays are one variable in PTX.
                        let is_shared_home = inquiry.code.variable_starting_at(owner).is_some()
                            && launch.size_of(&inquiry.code, owner) > Some(self.misfit.block.bytes);
                        (!is_shared_home).then_some(reach)
                    });
                let is_found_again = |survey: &Survey| survey.has_faulted && !survey.is_cut_short;
                self.faulty = before.filter(is_found_again).map(|before| SurveyedLaunch {
                    values: launch.clone(),
                    before,
                });
            }
            FaultyAccess::Copy { others } => {
                time = self.misfit.at;
                self.copies.extend(others);
            }
            FaultyAccess::Cpu => {}
        }
        let calls: Vec<_> = inquiry
            .history()
            .calls_before(time)
            .map(|(index, call)| (index, call.at, call.deed))
            .collect();
        for (index, at, deed) in calls {
            match deed {
                Deed::Move { to, content } if self.copies.len() < COPIES => {
                    let from = if let MovedContent::Copy(from) = content {
                        Some(from)
                    } else {
                        None
                    };
                    for span in to.into_iter().chain(from) {
                        let block = inquiry.value(span.pointer).and_then(|pointer| {
                            inquiry.history().block_at(inquiry.graph(), at, pointer)
                        });
                        self.copies.extend(block.map(|block| (span, block)));
                    }
                }
                Deed::Launch(_)
                    if self.launches.len() < LAUNCHES && self.survey_work > SURVEY_WORK / 4 * 3 =>
                {
                    if let Some(values) = inquiry.followed_launch(index)
                        && let Some(before) =
                            self.survey(inquiry, &values, &KernelEdit::default(), None)
                        && !before.is_cut_short
                    {
                        self.launches.push(SurveyedLaunch { values, before });
                    }
                }
                _ => {}
            }
        }
    }

    fn survey(
        &mut self,
        inquiry: &mut Inquiry,
        launch: &LaunchValues,
        edit: &KernelEdit,
        watch: Option<Watch>,
    ) -> Option<Survey> {
        let work = &mut self.survey_work;
        inquiry.on_gpu(launch.at, |code, graph, memory| {
            kernel::survey(code, launch, graph, memory, (edit, watch), work)
        })
    }

    fn edit_for(
        &self,
        inquiry: &mut Inquiry,
        candidate: &Candidate,
        changed: &Changed,
    ) -> KernelEdit {
        let mut edit = KernelEdit {
            steps: FxHashSet::default(),
            change: Some(candidate.change),
        };
        if !self.unrolled.is_empty()
            && let Some(bytes) = move_of_copies(inquiry, self.misfit, candidate, changed)
        {
            edit.change = Some(Change::MoveCopies(bytes));
            return edit;
        }
        for spot in &candidate.spots {
            if let CodeSpot::Gpu(step) = spot {
                edit.steps.insert(*step as usize);
            }
        }
        edit
    }

    /// `None` if the change does not help, or does harm.
    pub(super) fn run(&mut self, inquiry: &mut Inquiry, candidate: &Candidate) -> Option<Outcome> {
        self.evaluation_work = self.evaluation_work.checked_sub(self.slice.len())?;
        let changed = self.slice.evaluate(inquiry, Some(candidate), &[]);
        let edit = self.edit_for(inquiry, candidate, &changed);
        let ends_a_loop = self
            .counters
            .iter()
            .any(|counter| candidate.applies_to(inquiry.graph(), counter.test));
        let is_about_the_launch = edit.change.is_some_and(Change::is_about_the_launch);
        if changed.is_empty() && edit.steps.is_empty() && !ends_a_loop && !is_about_the_launch {
            return None;
        }
        let mut testimony = 0;
        for (span, block) in &self.copies {
            let graph = inquiry.graph();
            let before = span_fit(graph, &Changed::default(), *span, *block);
            testimony += compare(before, span_fit(graph, &changed, *span, *block))?;
        }
        // A change that moves both the access and the size has two ways to fit by chance.
        let moves_access = changed.has(self.misfit.address)
            || self
                .misfit
                .length
                .iter()
                .chain(&self.misfit.guards)
                .any(|&node| changed.has(node));
        let doubt = if moves_access && changed.has(self.misfit.block.size) {
            2
        } else {
            0
        };
        let changes_data = self.loads.iter().any(|&load| changed.has(load));
        let mut fit = match (self.faulty.take(), &self.misfit.access) {
            (Some(faulty), FaultyAccess::Kernel { watch, .. }) if !changes_data => {
                let owner = faulty.before.watched.map(|(owner, _)| owner);
                let watch = Watch {
                    owner,
                    ends_at_fault: true,
                    ..*watch
                };
                let judged = self.judge_launch(inquiry, &faulty, (&changed, &edit), Some(watch));
                self.faulty = Some(faulty);
                let (fit, others) = judged?;
                testimony += others;
                fit
            }
            (faulty, _) => {
                self.faulty = faulty;
                if self.is_moved_before_the_start(&edit) {
                    return None;
                }
                self.judge_alone(inquiry, candidate, &changed)?
            }
        };
        if candidate.needs_no_exact_fit {
            fit = fit.max(Fit::ToTheEnd);
        }
        if fit > Fit::Inside {
            let launches = std::mem::take(&mut self.launches);
            let others: Option<Vec<_>> = launches
                .iter()
                .map(|launch| self.judge_launch(inquiry, launch, (&changed, &edit), None))
                .collect();
            self.launches = launches;
            testimony += others?.into_iter().map(|(_, score)| score).sum::<i32>();
        }
        // A size that is made to fit says nothing by fitting.
        let worth = if let Change::Becomes(_) | Change::SkipOutside = candidate.change {
            fit.min(Fit::ToTheEnd)
        } else {
            fit
        };
        Some(Outcome {
            score: worth as i32 + testimony.clamp(-8, 4) - doubt,
            is_telling: fit > Fit::Inside && testimony >= 0,
            is_exact: fit.is_exact(),
        })
    }

    /// The fit of the watched access, and the score of the launch's others.
    fn judge_launch(
        &mut self,
        inquiry: &mut Inquiry,
        launch: &SurveyedLaunch,
        (changed, edit): (&Changed, &KernelEdit),
        watch: Option<Watch>,
    ) -> Option<(Fit, i32)> {
        let mut values = changed_launch(inquiry.graph(), &launch.values, changed)?;
        let is_about_this_launch =
            watch.is_some() && edit.change.is_some_and(Change::is_about_the_launch);
        if is_about_this_launch && edit.change == Some(Change::SwapShape) {
            values.shape[..6].rotate_left(3);
        }
        let own_steps = &inquiry.code.functions[values.kernel].steps;
        let is_edited = edit.steps.iter().any(|step| {
            own_steps.contains(step)
                || !inquiry.code.functions[inquiry.code.steps[*step].function]
                    .ptx
                    .is_kernel
        });
        let is_resized = watch.is_some() && values.blocks != launch.values.blocks;
        let after = if is_edited
            || is_resized
            || is_about_this_launch
            || nodes_of(&launch.values).any(|node| changed.has(node))
        {
            self.survey(inquiry, &values, edit, watch)
                .filter(|survey| !survey.is_cut_short)?
        } else {
            launch.before.clone()
        };
        if after.has_faulted {
            return None;
        }
        let fit_in = |survey: &Survey, values: &LaunchValues, owner: u64| {
            let size = values.size_of(&inquiry.code, owner)?;
            Some(
                survey
                    .reaches
                    .get(&owner)
                    .map_or(Fit::Inside, |&reach| Fit::of(reach, size)),
            )
        };
        let watched = after
            .watched
            .map(|(owner, _)| owner)
            .or(launch.before.watched.map(|(owner, _)| owner));
        let mut score = 0;
        for &owner in launch
            .before
            .reaches
            .keys()
            .filter(|&&owner| Some(owner) != watched)
        {
            score += compare(
                fit_in(&launch.before, &launch.values, owner),
                fit_in(&after, &values, owner),
            )?;
        }
        let (Some(owner), Some(own)) = (watched, after.with_copies) else {
            let lost = if watch.is_some() { LOST_WORK } else { 0 };
            return Some((Fit::Inside, score - lost));
        };
        if leaves_work_undone([&launch.before, &after], owner, edit, |owner| {
            values.size_of(&inquiry.code, owner)
        }) {
            score -= LOST_WORK;
        }
        let size = values.size_of(&inquiry.code, owner)?;
        let was_before_start = launch
            .before
            .watched
            .is_some_and(|(_, reach)| reach.low < 0);
        let reaches_the_end = if was_before_start {
            own.low == 0
        } else {
            own.high as u64 == size
        };
        let fit = match fit_in(&after, &values, owner)? {
            // A test may guard only this one of the compiler's copies.
            Fit::Outside if reaches_the_end && edit.change.is_some_and(Change::is_about_a_test) => {
                return Some((Fit::ToTheEnd, score));
            }
            // Another access goes wrong as well.
            Fit::Outside => return Some((Fit::Inside, score - 1)),
            Fit::EndToEnd
                if reaches_the_end
                    && after
                        .covered
                        .get(&owner)
                        .is_none_or(|&covered| covered == size) =>
            {
                Fit::Whole
            }
            Fit::EndToEnd
                if reaches_the_end
                    || after.reaches.get(&owner).is_some_and(|reach| reach.low > 0) =>
            {
                Fit::EndToEnd
            }
            _ if reaches_the_end => Fit::ToTheEnd,
            _ => Fit::Inside,
        };
        Some((fit, score))
    }
}

fn changed_launch(graph: &Graph, launch: &LaunchValues, changed: &Changed) -> Option<LaunchValues> {
    let mut new = launch.clone();
    let value_of = |old: Tracked| match old.node {
        Some(node) if changed.has(node) => Tracked::new(changed.value(graph, node), None),
        _ => old,
    };
    for block in &mut new.blocks {
        block.bytes = changed.value(graph, block.size)?;
    }
    new.shape = launch.shape.map(value_of);
    for stored in new.parameters.values_mut() {
        let old = stored.held.value;
        stored.held.value = value_of(old);
        if stored.held.owner.is_some() && stored.held.value.bits != old.bits {
            stored.held.owner = launch
                .owner_of(stored.held.value.bits)
                .or(stored.held.owner);
        }
    }
    Some(new)
}
