//! Judges a change from the one access that is known, where no survey of its launch can.

use cuwhy_debuginfo::operator::Operator;

use super::Trial;
use crate::graph::{CodeSpot, Graph, Making, NodeId};
use crate::inquiry::Inquiry;
use crate::kernel::{KernelEdit, Reach};
use crate::slips::candidates::Candidate;
use crate::slips::counters::last_value;
use crate::slips::evaluate::Changed;
use crate::slips::fit::Fit;
use crate::slips::{Change, FaultyAccess, Misfit};

pub(super) fn lowest_access(graph: &Graph, misfit: &Misfit) -> Option<(NodeId, u64)> {
    const SEARCHED: usize = 1_000_000;
    /// About the nodes of one turn of a loop.
    const TURN: usize = 200;
    let instruction_of = |node: NodeId| match graph[node].position.spot {
        CodeSpot::Cpu { instruction, .. } => Some(instruction),
        _ => None,
    };
    let own = instruction_of(misfit.at).filter(|_| matches!(misfit.access, FaultyAccess::Cpu))?;
    let is_a_fellow = |&id: &NodeId| {
        matches!(graph[id].making, Making::Load | Making::Store)
            && instruction_of(id) == Some(own)
            && misfit.block.holds(graph[id].address)
    };
    let earlier = graph.between(NodeId::FIRST, misfit.at).rev().take(SEARCHED);
    let first = earlier
        .filter(is_a_fellow)
        .min_by_key(|&id| graph[id].address)?;
    let lowest = graph[first];
    // In `a[i] + a[i + 1]`, the second access is right to leave the first element to the other.
    let mut beside = graph
        .between(NodeId::FIRST, first)
        .rev()
        .take(TURN)
        .chain(graph.between(first, misfit.at).take(TURN));
    let is_lower = |id: NodeId| {
        matches!(graph[id].making, Making::Load | Making::Store)
            && (misfit.block.start..lowest.address).contains(&graph[id].address)
    };
    if beside.any(is_lower) {
        return None;
    }
    let pointer = lowest.inputs[1]?;
    Some((pointer, lowest.address.wrapping_sub(graph[pointer].value?)))
}

impl Trial<'_> {
    /// Whether the lowest access that a survey saw is inside the block, and the change takes it out.
    pub(super) fn is_moved_before_the_start(&self, edit: &KernelEdit) -> bool {
        let (Some(Change::MoveCopies(bytes)), Some(reach)) = (edit.change, self.surveyed_reach)
        else {
            return false;
        };
        reach.low >= 0 && reach.moved(bytes).low < 0
    }

    /// The faulty access as it would be in its loops' last turns, and the values then.
    pub(super) fn last_reach(
        &self,
        inquiry: &mut Inquiry,
        candidate: Option<&Candidate>,
    ) -> Option<(Reach, Changed)> {
        let mut changed = self.slice.evaluate(inquiry, candidate, &[]);
        let graph = inquiry.graph();
        let mut last_turns = Vec::new();
        for counter in &self.counters {
            last_turns.push((
                counter.node,
                last_value(graph, *counter, candidate, &changed, self.misfit.element)?,
            ));
        }
        if !last_turns.is_empty() {
            changed = self.slice.evaluate(inquiry, candidate, &last_turns);
        }
        let graph = inquiry.graph();
        let length = self
            .misfit
            .length
            .map_or(Some(self.misfit.width), |length| {
                changed.value(graph, length)
            })?;
        let offset = changed
            .value(graph, self.misfit.address)?
            .wrapping_sub(self.misfit.block.start);
        let width = graph[self.misfit.address].width;
        let offset = cuwhy_debuginfo::operator::signed(offset, width);
        // An access to a struct's member stands for the whole element.
        let element = self.misfit.element;
        if matches!(self.misfit.access, FaultyAccess::Cpu)
            && (length + 1..1 << 32).contains(&element)
        {
            return Some((
                Reach::of(offset - offset.rem_euclid(element as i64), element),
                changed,
            ));
        }
        Some((Reach::of(offset, length), changed))
    }

    /// From the one access that is known.
    pub(super) fn judge_alone(
        &mut self,
        inquiry: &mut Inquiry,
        candidate: &Candidate,
        changed: &Changed,
    ) -> Option<Fit> {
        let (reach, at_last) = self.last_reach(inquiry, Some(candidate))?;
        let graph = inquiry.graph();
        let size = at_last.value(graph, self.misfit.block.size)?;
        let was_before_start = inquiry.value(self.misfit.address)? < self.misfit.block.start;
        let is_prevented = self.misfit.guards.iter().any(|&guard| changed.has(guard));
        let is_one_test = matches!(candidate.change, Change::Operator(Operator::Compare { .. }));
        // If this thread is the one that goes furthest, the others move with it.
        let moved_by = at_last
            .value(graph, self.misfit.address)?
            .wrapping_sub(graph[self.misfit.address].value?) as i64;
        let all = self.surveyed_reach.map(|all| all.moved(moved_by));
        let furthest = all.map(|all| all.high as u64);
        let lowest = self.lowest.and_then(|(pointer, added)| {
            let address = changed.value(graph, pointer)?.wrapping_add(added);
            Some((
                address.wrapping_sub(self.misfit.block.start),
                changed.has(pointer),
            ))
        });
        // Where the index moves, so does the first access.
        let begins_at_start = lowest.map(|(offset, _)| offset < self.misfit.element.max(1));
        let is_moved_to_start =
            begins_at_start == Some(true) && lowest.is_some_and(|(_, has_moved)| has_moved);
        match Fit::of(reach, size) {
            _ if lowest.is_some_and(|(offset, _)| offset >= size) => None,
            Fit::Outside if is_prevented && is_one_test && self.counters.is_empty() => {
                Some(Fit::ToTheEnd)
            }
            Fit::Outside => None,
            _ if reach.high == reach.low => None,
            _ if all
                .is_some_and(|all| all.high as u64 > size || (was_before_start && all.low < 0)) =>
            {
                Some(Fit::Inside)
            }
            Fit::EndToEnd if self.misfit.length.is_some() && reach.low == 0 => Some(Fit::Whole),
            _ if was_before_start => Some(if reach.low == 0 {
                Fit::ToTheEnd
            } else {
                Fit::Inside
            }),
            _ if reach.high as u64 == size && is_moved_to_start => Some(Fit::Whole),
            _ if reach.high as u64 == size
                && self.knows_last_turn
                && begins_at_start != Some(false) =>
            {
                Some(Fit::Whole)
            }
            _ if reach.high as u64 == size || furthest == Some(size) => Some(Fit::ToTheEnd),
            _ => Some(Fit::Inside),
        }
    }
}
