//! Folds the nodes behind a fault into a few of the user's lines.

mod data;
mod working;

use std::collections::VecDeque;

use cuwhy_debuginfo::operator::Operator;
use cuwhy_evidence::{
    Block, Bytes, Location, Slip, StepDeed, StepValue, Trail, TrailEnd, TrailStep, TrailTopic,
    ValueOrigin,
};
use rustc_hash::{FxHashMap, FxHashSet};

use self::data::DataFlow;
use crate::graph::{Graph, Making, NodeId};
use crate::history::{Deed, MovedContent, SizedBlock};
use crate::inquiry::{Inquiry, UsersLine, split_address};
use crate::slips::Verdict;

const STEP_LIMIT: usize = 12;
const NODE_LIMIT: usize = 50_000;
const GUARD_LIMIT: usize = 6;

/// What each sort of line is worth, where there is no room for all.
mod weight {
    pub(super) const CAUSE: u32 = 10_000;
    pub(super) const ESSENTIAL: u32 = 2_000;
    /// For a line on which some change helps, and for each point of that change's score.
    pub(super) const SUSPECT: u32 = 300;
    pub(super) const POINT: u32 = 40;
    /// For a topic's first line, and less by this for each place after it.
    pub(super) const AMONG_THE_FIRST: u32 = 400;
    pub(super) const PLACE: u32 = 100;
    pub(super) const COMPUTES: u32 = 500;
    pub(super) const BEGINS: u32 = 450;
    pub(super) const PASSES_SEVERAL: u32 = 300;
    pub(super) const MOVES: u32 = 250;
    pub(super) const STORES: u32 = 200;
    pub(super) const IN_A_LIBRARY: u32 = 150;
    pub(super) const PASSES: u32 = 100;
    pub(super) const READS: u32 = 50;
    /// A step that only passes a value on is shown only if something else speaks for it.
    pub(super) const LEAST_SHOWN: u32 = 150;
}

/// A line, while the trail is being gathered.
struct Gathered {
    step: TrailStep,
    /// The node whose value it shows.
    shown: Option<NodeId>,
    /// The values that it hands on or that begin there.
    numbers: Vec<i64>,
    /// The nodes of those.
    numbered: Vec<NodeId>,
}

#[derive(Default)]
pub(crate) struct TrailBuilder {
    lines: Vec<Gathered>,
    by_location: FxHashMap<Location, usize>,
    visited: FxHashMap<NodeId, TrailTopic>,
    roots: Vec<(TrailTopic, NodeId)>,
    slips: Vec<Slip>,
    suspects: Vec<(Location, i32)>,
    pub origins: Vec<ValueOrigin>,
    pub ends: Vec<TrailEnd>,
    pub pointer_name: Option<String>,
    pub index_name: Option<String>,
    pub merged_lines: Vec<Location>,
}

/// Without the multiplication by an element's size.
fn unscaled(graph: &Graph, id: NodeId, element: u64) -> NodeId {
    let node = graph[id];
    let by = node.inputs[1]
        .filter(|&by| graph[by].making == Making::Constant)
        .and_then(|by| graph[by].value);
    let is_scaling = match node.making {
        Making::Compute(Operator::Multiply) => by == Some(element),
        Making::Compute(Operator::ShiftLeft) => {
            by.and_then(|bits| 1u64.checked_shl(bits as u32)) == Some(element)
        }
        _ => false,
    };
    let mut id = node.inputs[0].filter(|_| is_scaling).unwrap_or(id);
    while let (true, Some(input)) = (graph[id].making.only_resizes(), graph[id].inputs[0]) {
        id = input;
    }
    id
}

impl TrailBuilder {
    fn line(
        &mut self,
        topic: TrailTopic,
        at: &Location,
        caller: Option<&Location>,
    ) -> &mut Gathered {
        let index = *self
            .by_location
            .entry(at.clone())
            .or_insert(self.lines.len());
        if index == self.lines.len() {
            let step = TrailStep {
                topic,
                at: at.clone(),
                caller: caller.cloned(),
                deed: StepDeed::Reads,
                name: None,
                value: None,
                working: None,
                weight: 0,
                is_free_of_data: false,
            };
            self.lines.push(Gathered {
                step,
                shown: None,
                numbers: Vec::new(),
                numbered: Vec::new(),
            });
        }
        &mut self.lines[index]
    }

    /// Adds the lines that a value comes from.
    pub(crate) fn add(&mut self, inquiry: &mut Inquiry, topic: TrailTopic, root: NodeId) {
        inquiry.complete(&[root]);
        self.roots.push((topic, root));
        // With each node, the time from which values are those of another turn, and the last line.
        let mut pending = VecDeque::from([(root, None, None)]);
        while let Some((id, mut sampled_since, mut last_line)) = pending.pop_front() {
            if self.visited.len() > NODE_LIMIT {
                return;
            }
            match self.visited.insert(id, topic) {
                None => {}
                // Both the size and the access depend on it, and on all that it comes from.
                Some(earlier)
                    if topic == TrailTopic::Size
                        && !matches!(earlier, TrailTopic::Size | TrailTopic::Pointer) => {}
                Some(earlier) => {
                    self.visited.insert(id, earlier);
                    continue;
                }
            }
            let node = inquiry.graph()[id];
            let is_sample = sampled_since.is_some_and(|since| id >= since) || inquiry.is_sample(id);
            if let Some(line) = inquiry.line_of(id) {
                self.note(inquiry, topic, id, &line, is_sample);
                last_line = Some(line.at);
            }
            match node.making {
                Making::Lost(reason) if self.ends.iter().all(|end| end.reason != reason) => {
                    self.ends.push(TrailEnd {
                        topic,
                        at: last_line.clone(),
                        reason,
                    });
                }
                Making::Resembles { since }
                    if node.inputs[0].is_none_or(|sample| inquiry.value(sample) != node.value) =>
                {
                    sampled_since =
                        Some(sampled_since.map_or(since, |earlier: NodeId| earlier.min(since)));
                }
                _ => {}
            }
            for operand in node.operands() {
                // A line's own nodes come first, so that its steps stay together.
                if node.passes_on() || node.making.only_resizes() {
                    pending.push_front((operand, sampled_since, last_line.clone()));
                } else {
                    pending.push_back((operand, sampled_since, last_line.clone()));
                }
            }
        }
    }

    /// What a node makes of its line, and what that is worth.
    fn deed_of(inquiry: &Inquiry, id: NodeId, line: &UsersLine) -> Option<(StepDeed, u32)> {
        let graph = inquiry.graph();
        let node = graph[id];
        let is_own = line.inside.is_none() || node.is_on_gpu();
        Some(match node.making {
            Making::Allocated(_) => (StepDeed::Allocates, weight::BEGINS),
            Making::Returned(call) => (
                StepDeed::Receives(inquiry.function_of(call)),
                weight::BEGINS,
            ),
            Making::Written(call) => match inquiry.history().calls[call as usize].deed {
                Deed::Move {
                    content: MovedContent::Fill(_),
                    ..
                } => (StepDeed::Fills, weight::BEGINS),
                Deed::Move { .. } => (
                    StepDeed::Copies,
                    if is_own { weight::MOVES } else { weight::READS },
                ),
                Deed::Allocate { .. } => (StepDeed::Allocates, weight::BEGINS),
                _ => (
                    StepDeed::Receives(inquiry.function_of(call)),
                    weight::BEGINS,
                ),
            },
            Making::Atomic => (StepDeed::Counts, weight::COMPUTES),
            Making::Unset => (StepDeed::Reads, weight::BEGINS),
            making if making.only_resizes() => return None,
            // Predicates are combined where they are tested.
            Making::Compute(Operator::And | Operator::Or) if node.width == 1 => return None,
            Making::Compute(_) if !is_own => (StepDeed::Passes, weight::READS),
            Making::Compute(Operator::Compare { .. }) => (StepDeed::Tests, weight::COMPUTES),
            Making::Compute(Operator::Add)
                if node.inputs[1].is_some_and(|added| {
                    graph[added].making == Making::Constant && graph[added].value == Some(0)
                }) =>
            {
                return None;
            }
            Making::Compute(_) | Making::Formula(_) => (StepDeed::Computes, weight::COMPUTES),
            Making::Constant if !is_own => (StepDeed::Stores, weight::IN_A_LIBRARY - 1),
            Making::Constant | Making::AddressOf if !node.is_on_gpu() => {
                (StepDeed::Passes, weight::BEGINS)
            }
            Making::Thread(_) => (StepDeed::Reads, weight::MOVES),
            // A function keeps its parameters in its frame, on the line of its name.
            Making::Store
                if is_own
                    && node.inputs[1].is_none()
                    && node.inputs[0].is_some_and(|value| {
                        matches!(graph[value].making, Making::Argument(_) | Making::Part(_))
                    }) =>
            {
                return None;
            }
            Making::Store if is_own => (
                StepDeed::Stores,
                if node.is_on_gpu() {
                    weight::BEGINS
                } else {
                    weight::STORES
                },
            ),
            Making::Store => (StepDeed::Stores, weight::READS),
            Making::Argument(_) if is_own => (StepDeed::Passes, weight::PASSES),
            Making::Load if inquiry.is_outside_load(id) => (StepDeed::Reads, weight::BEGINS),
            Making::Load if is_own && !node.is_on_gpu() => (StepDeed::Reads, weight::READS),
            _ => return None,
        })
    }

    fn note(
        &mut self,
        inquiry: &mut Inquiry,
        topic: TrailTopic,
        id: NodeId,
        line: &UsersLine,
        is_sample: bool,
    ) {
        let Some((deed, weight)) = Self::deed_of(inquiry, id, line) else {
            return;
        };
        let node = inquiry.graph()[id];
        let known = self.line(topic, &line.at, line.caller.as_ref());
        // Until now, the line had only handed the pointer on.
        if known.step.weight == 0 && known.step.topic == TrailTopic::Pointer {
            known.step.topic = topic;
        }
        let is_about_the_size_too =
            topic == TrailTopic::Size && known.step.topic != topic && known.shown == Some(id);
        if is_about_the_size_too && known.step.weight < weight::ESSENTIAL {
            known.step.topic = TrailTopic::Shared;
        }
        if node.making == Making::Store && known.step.weight < weight::STORES {
            known.step.name = inquiry.name_of(id).map(|named| named.text);
        }
        if matches!(node.making, Making::Argument(_))
            && !is_sample
            && let Some(StepValue::Integer(number)) = working::value_of(inquiry.graph(), id)
            && !known.numbers.contains(&number)
        {
            known.numbers.push(number);
            known.numbered.push(id);
        }
        if weight <= known.step.weight % weight::ESSENTIAL {
            return;
        }
        let is_essential = known.step.weight >= weight::ESSENTIAL;
        known.step.weight = weight + if is_essential { weight::ESSENTIAL } else { 0 };
        if !is_essential || known.step.deed == StepDeed::Reads {
            known.step.deed = deed;
        }
        known.shown = (!is_sample).then_some(id);
    }

    /// Adds an address's offsets and its pointer's moves. Gives the offsets, in elements if they can be.
    pub(crate) fn add_address(
        &mut self,
        inquiry: &mut Inquiry,
        (access, address): (NodeId, NodeId),
        element: u64,
    ) -> Vec<NodeId> {
        inquiry.complete(&[address]);
        let graph = inquiry.graph();
        let (pointer, moves) = split_address(graph, address);
        let mut indices = Vec::new();
        for (number, &moved) in moves.iter().enumerate() {
            let inner = moves
                .get(number + 1)
                .copied()
                .unwrap_or(graph.maker_of(pointer));
            if let Making::Resembles { .. } = graph[moved].making {
                indices.push(moved);
                break;
            }
            let offsets = graph[moved]
                .operands()
                .filter(|&operand| graph.maker_of(operand) != inner && operand != pointer);
            indices.extend(
                offsets
                    .filter(|_| !graph[moved].making.only_resizes())
                    .map(|offset| unscaled(graph, offset, element)),
            );
        }
        indices.retain(|&index| {
            !(graph[index].making == Making::Constant && graph[index].value == Some(0))
        });
        if let Some(site) = inquiry.line_of(access) {
            self.line(TrailTopic::Index, &site.at, site.caller.as_ref())
                .step
                .weight |= weight::ESSENTIAL;
        }
        for &index in &indices {
            self.add(inquiry, TrailTopic::Index, index);
        }
        // The lines that only move the pointer, or that chose it.
        for moved in moves {
            if let Some(line) = inquiry.line_of(moved)
                && line.inside.is_none()
            {
                let step = &mut self
                    .line(TrailTopic::Index, &line.at, line.caller.as_ref())
                    .step;
                step.weight = step.weight.max(weight::MOVES);
            }
        }
        self.add_quietly(inquiry, pointer);
        indices
    }

    /// The lines through which a pointer came, which are shown only where a slip is suspected.
    fn add_quietly(&mut self, inquiry: &mut Inquiry, pointer: NodeId) {
        for id in inquiry.complete(&[pointer]) {
            if matches!(
                inquiry.graph()[id].making,
                Making::Argument(_) | Making::Store
            ) && let Some(line) = inquiry.line_of(id)
                && !self.by_location.contains_key(&line.at)
            {
                self.line(TrailTopic::Pointer, &line.at, line.caller.as_ref())
                    .step
                    .deed = StepDeed::Passes;
            }
        }
    }

    /// Adds the tests that let a node be made, of those that are about these values. Gives them.
    pub(crate) fn add_guards(
        &mut self,
        inquiry: &mut Inquiry,
        node: NodeId,
        values: &[NodeId],
    ) -> Vec<NodeId> {
        let identity = |inquiry: &Inquiry, id: NodeId| {
            let node = inquiry.graph()[id];
            match node.making {
                Making::Resembles { .. } => node.inputs[0],
                Making::Constant | Making::AddressOf => None,
                _ => Some(id),
            }
        };
        let behind: FxHashSet<_> = inquiry
            .complete(values)
            .into_iter()
            .filter_map(|id| identity(inquiry, id))
            .collect();
        let is_on_gpu = inquiry.graph()[node].is_on_gpu();
        let all: Vec<_> = inquiry
            .graph()
            .guards_of(node)
            .take(4 * GUARD_LIMIT)
            .collect();
        let mut guards = Vec::new();
        for guard in all {
            let is_related = is_on_gpu
                || inquiry
                    .complete(&[guard])
                    .into_iter()
                    .any(|id| identity(inquiry, id).is_some_and(|id| behind.contains(&id)));
            if is_related && guards.len() < GUARD_LIMIT {
                self.add(inquiry, TrailTopic::Guard, guard);
                if let Some(line) = inquiry.line_of(guard) {
                    let step = &mut self
                        .line(TrailTopic::Guard, &line.at, line.caller.as_ref())
                        .step;
                    if step.weight == 0 {
                        (step.deed, step.weight) = (StepDeed::Tests, weight::COMPUTES);
                    }
                }
                guards.push(guard);
            }
        }
        guards
    }

    pub(crate) fn add_innermost_guard(&mut self, inquiry: &mut Inquiry, node: NodeId) {
        let guards: Vec<_> = inquiry.graph().guards_of(node).take(GUARD_LIMIT).collect();
        let activation = inquiry.graph()[node].position.activation;
        for guard in guards {
            if inquiry.graph()[guard].position.activation == activation {
                self.add(inquiry, TrailTopic::Guard, guard);
            }
        }
    }

    pub(crate) fn add_size(&mut self, inquiry: &mut Inquiry, block: SizedBlock) {
        if let Some(line) = inquiry.line_of(block.size) {
            let node = inquiry.graph()[block.size];
            let deed = match node.making {
                Making::Constant => StepDeed::Declares,
                _ if block.call.is_none() && block.start < 1 << 32 && line.inside.is_some() => {
                    StepDeed::Launches
                }
                _ => StepDeed::Allocates,
            };
            let known = self.line(TrailTopic::Size, &line.at, line.caller.as_ref());
            known.shown = None;
            known.step = TrailStep {
                topic: TrailTopic::Size,
                deed,
                value: Some(StepValue::Size(Bytes(block.bytes))),
                weight: weight::ESSENTIAL,
                caller: line.caller,
                ..known.step.clone()
            };
        }
        self.add(inquiry, TrailTopic::Size, block.size);
    }

    /// The calls that led to a node.
    pub(crate) fn add_caller(&mut self, inquiry: &mut Inquiry, topic: TrailTopic, node: NodeId) {
        if let Some(caller) = inquiry.line_of(node).and_then(|line| line.caller) {
            let known = self.line(topic, &caller, None);
            known.step.deed = StepDeed::Passes;
            known.step.weight = weight::ESSENTIAL;
        }
    }

    /// The release, and the calls that asked for it.
    pub(crate) fn add_release(&mut self, block: &Block) {
        const CALLER_LIMIT: usize = 3;
        let Some(stack) = &block.freed else {
            return;
        };
        let frames = stack.0.iter().filter(|frame| frame.is_users);
        let lines: Vec<_> = frames
            .filter_map(|frame| frame.location.as_ref())
            .take(CALLER_LIMIT)
            .collect();
        for (depth, at) in lines.iter().enumerate() {
            let known = self.line(TrailTopic::Release, at, None);
            known.shown = None;
            known.step.topic = TrailTopic::Release;
            known.step.deed = if depth == 0 {
                StepDeed::Releases
            } else {
                StepDeed::Passes
            };
            known.step.weight = weight::ESSENTIAL;
        }
    }

    pub(crate) fn add_verdict(&mut self, verdict: Verdict) {
        self.slips = verdict.slips;
        self.suspects = verdict.suspects;
    }

    pub(crate) fn finish(mut self, inquiry: &mut Inquiry) -> Trail {
        for known in &mut self.lines {
            if known.numbers.len() > 1 {
                known.step.weight = known.step.weight.max(weight::PASSES_SEVERAL);
            }
        }
        // A long chain must leave room for the other topics.
        let mut counts: FxHashMap<TrailTopic, u32> = FxHashMap::default();
        for known in self
            .lines
            .iter_mut()
            .filter(|known| (weight::LEAST_SHOWN..weight::ESSENTIAL).contains(&known.step.weight))
        {
            let earlier = counts.entry(known.step.topic).or_default();
            known.step.weight += weight::AMONG_THE_FIRST.saturating_sub(weight::PLACE * *earlier);
            *earlier += 1;
        }
        for (at, score) in std::mem::take(&mut self.suspects) {
            if let Some(&index) = self.by_location.get(&at) {
                self.lines[index].step.weight +=
                    weight::SUSPECT + weight::POINT * score.clamp(0, 20) as u32;
            }
        }
        let slips = self.slips.iter().map(|slip| (slip.topic, slip.at.clone()));
        let causes: Vec<_> = slips
            .chain(
                self.origins
                    .iter()
                    .map(|origin| (origin.topic, origin.at.clone())),
            )
            .collect();
        for (topic, at) in causes {
            self.line(topic, &at, None).step.weight += weight::CAUSE;
        }

        let mut lines: Vec<_> = self
            .lines
            .into_iter()
            .enumerate()
            .filter(|(_, known)| known.step.weight >= weight::LEAST_SHOWN)
            .collect();
        lines.sort_by_key(|(order, known)| (std::cmp::Reverse(known.step.weight), *order));
        lines.truncate(STEP_LIMIT);
        lines.sort_by_key(|(order, known)| (known.step.topic, *order));
        let flow = DataFlow::of(inquiry, &self.roots);
        let mut steps = Vec::new();
        for (_, mut known) in lines {
            let mut nodes = known.shown.iter().chain(&known.numbered);
            known.step.is_free_of_data = nodes.all(|&id| flow.is_free_of_data(id));
            steps.push(with_values(inquiry, known));
        }
        let mut values = self
            .roots
            .iter()
            .filter(|(topic, _)| *topic != TrailTopic::Guard)
            .peekable();
        let is_free_of_data =
            values.peek().is_some() && values.all(|&(_, root)| flow.is_free_of_data(root));
        Trail {
            steps,
            slips: self.slips,
            origins: self.origins,
            ends: self.ends,
            pointer_name: self.pointer_name,
            index_name: self.index_name,
            merged_lines: self.merged_lines,
            is_free_of_data,
        }
    }
}

fn with_values(
    inquiry: &mut Inquiry,
    Gathered {
        mut step,
        shown,
        numbers,
        ..
    }: Gathered,
) -> TrailStep {
    if step.deed == StepDeed::Passes && numbers.len() > 1 {
        let numbers: Vec<_> = numbers.iter().map(i64::to_string).collect();
        step.working = Some(numbers.join(", "));
        return step;
    }
    let Some(id) = shown else {
        return step;
    };
    let mut on_the_line = FxHashSet::default();
    let mut pending = vec![id];
    while let Some(next) = pending.pop()
        && on_the_line.len() < 64
    {
        if inquiry.line_of(next).is_some_and(|line| {
            line.at == step.at && (line.inside.is_none() || inquiry.graph()[next].is_on_gpu())
        }) && on_the_line.insert(next)
        {
            pending.extend(inquiry.graph()[next].operands());
        }
    }
    let graph = inquiry.graph();
    if on_the_line.contains(&id) {
        step.working = working::working(graph, id, &mut |node| on_the_line.contains(&node));
    }
    if step.value.is_none() && step.deed != StepDeed::Tests {
        step.value = working::value_of(graph, id);
    }
    step
}
