//! Works a set of nodes out again, with one piece of code changed.

use rustc_hash::FxHashMap;

use super::Change;
use super::candidates::Candidate;
use crate::graph::{CodeSpot, Graph, Making, NodeId};
use crate::inquiry::Inquiry;

/// The nodes that some values depend on, each after its operands.
pub(super) struct Slice {
    order: Vec<NodeId>,
}

/// The values that differ from the run's.
#[derive(Default)]
pub(super) struct Changed(FxHashMap<NodeId, Option<u64>>);

impl Changed {
    pub(super) fn value(&self, graph: &Graph, id: NodeId) -> Option<u64> {
        self.0.get(&id).copied().unwrap_or(graph[id].value)
    }

    pub(super) fn has(&self, id: NodeId) -> bool {
        self.0.contains_key(&id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The other arguments of the same call. They were made one after another.
pub(super) fn fellow_arguments(graph: &Graph, id: NodeId) -> Vec<(u8, NodeId)> {
    let call_of = |id: NodeId| match (graph[id].making, graph[id].position.spot) {
        (Making::Argument(place), CodeSpot::Cpu { instruction, .. }) => Some((place, instruction)),
        _ => None,
    };
    let Some((_, call)) = call_of(id) else {
        return Vec::new();
    };
    let of_this_call = |other: NodeId| {
        call_of(other)
            .filter(|&(_, instruction)| instruction == call)
            .map(|(place, _)| (place, other))
    };
    let mut fellows: Vec<_> = graph
        .between(NodeId::FIRST, id)
        .rev()
        .map_while(of_this_call)
        .collect();
    fellows.extend(
        graph
            .between(id, graph.now())
            .skip(1)
            .map_while(of_this_call),
    );
    fellows
}

impl Slice {
    pub(super) fn new(inquiry: &mut Inquiry, roots: &[NodeId]) -> Self {
        Self {
            order: inquiry.complete(roots),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.order.len()
    }

    /// `fixed` gives some nodes their values outright.
    pub(super) fn evaluate(
        &self,
        inquiry: &mut Inquiry,
        candidate: Option<&Candidate>,
        fixed: &[(NodeId, u64)],
    ) -> Changed {
        let mut changed = Changed::default();
        for &id in &self.order {
            let node = inquiry.graph()[id];
            let change = candidate
                .filter(|candidate| candidate.applies_to(inquiry.graph(), id))
                .map(|candidate| candidate.change);
            let value = if let Some(&(_, value)) = fixed.iter().find(|(other, _)| *other == id) {
                Some(value)
            } else if change.is_some() || node.operands().any(|operand| changed.has(operand)) {
                changed_value(inquiry, id, change, &changed)
            } else {
                continue;
            };
            if value != node.value {
                changed.0.insert(id, value);
            }
        }
        changed
    }
}

/// What a load would have read this many bytes further on.
pub(super) fn value_beside(inquiry: &mut Inquiry, load: NodeId, distance: i64) -> Option<u64> {
    let node = inquiry.graph()[load];
    let address = node.address.wrapping_add_signed(distance);
    let store = inquiry.last_store(load, address)?;
    inquiry.graph()[store].stored_bytes(address, node.width)
}

fn changed_value(
    inquiry: &mut Inquiry,
    id: NodeId,
    change: Option<Change>,
    changed: &Changed,
) -> Option<u64> {
    let node = inquiry.graph()[id];
    if let Some(Change::ReadBeside(distance)) = change {
        return value_beside(inquiry, id, distance);
    }
    if let (Some(Change::FactorBeside(distance)), Some(load)) = (change, node.inputs[0]) {
        let operands = [
            changed.value(inquiry.graph(), load)?,
            value_beside(inquiry, load, distance)?,
            0,
        ];
        return inquiry.graph().apply(node.making, node.width, operands);
    }
    let graph = inquiry.graph();
    if let (Some(Change::Swap(places)), Making::Argument(own)) = (change, node.making) {
        let other = places.into_iter().find(|&place| place != own)?;
        let (_, fellow) = fellow_arguments(graph, id)
            .into_iter()
            .find(|&(place, _)| place == other)?;
        return graph[fellow].value;
    }
    let mut operands = [0; 3];
    match node.making {
        Making::Compute(_) | Making::Formula(_) | Making::Join | Making::Part(_) => {
            let is_a_clamp = matches!(
                node.making,
                Making::Compute(
                    cuwhy_debuginfo::operator::Operator::Min(_)
                        | cuwhy_debuginfo::operator::Operator::Max(_)
                )
            );
            for (operand, input) in operands.iter_mut().zip(node.operands()) {
                *operand = match changed.value(graph, input) {
                    Some(value) => value,
                    // A clamp that gave its bound was given at least that much.
                    None if is_a_clamp && graph[input].value.is_none() => node.value?,
                    None if graph[input].value.is_none() => return node.value,
                    None => return None,
                };
            }
        }
        _ => {
            // A node takes over its input's change only if it had its input's value.
            let input = node.inputs[0].filter(|&input| graph[input].value == node.value);
            operands[0] = input.map_or(node.value, |input| changed.value(graph, input))?;
        }
    }
    change
        .unwrap_or(Change::Offset(0))
        .apply(graph, node.making, node.width, operands)
}
