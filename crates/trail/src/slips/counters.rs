//! Carries an access in one of the CPU's loops forward to that loop's last turn.

use cuwhy_debuginfo::operator::{Inequality, Operator};

use super::candidates::Candidate;
use super::evaluate::Changed;
use super::{Change, Misfit};
use crate::graph::{Graph, Making, NodeId};
use crate::inquiry::Inquiry;

/// A loop's counter, and the test that bounds it.
#[derive(Clone, Copy)]
pub(super) struct Counter {
    pub node: NodeId,
    pub test: NodeId,
    /// Among the test's operands.
    place: usize,
}

impl Counter {
    /// Whether its bound comes from a skipped loop's counter that is not among these.
    pub(super) fn has_a_moving_bound(&self, inquiry: &mut Inquiry, all: &[Counter]) -> bool {
        let bound = Vec::from_iter(inquiry.graph()[self.test].inputs[1 - self.place]);
        let behind = inquiry.complete(&bound);
        let graph = inquiry.graph();
        behind.into_iter().any(|id| {
            let is_a_small_number = graph[id].width == 4;
            is_a_small_number
                && matches!(graph[id].making, Making::Resembles { .. })
                && all.iter().all(|known| known.node != id)
        })
    }
}

/// Whether a loop has stepped it.
fn is_stepped(graph: &Graph, id: NodeId) -> bool {
    let node = graph[id];
    match node.making {
        Making::Resembles { .. } | Making::Lost(_) => true,
        Making::Compute(Operator::Add) => {
            let mut earlier = node
                .operands()
                .map(|operand| graph[graph.number_behind(operand)]);
            earlier.any(|earlier| {
                earlier.position.spot == node.position.spot && earlier.making == node.making
            })
        }
        _ => false,
    }
}

/// Of the CPU's loops round the access, those that its address depends on.
pub(super) fn counters(graph: &Graph, misfit: &Misfit, behind_address: &[NodeId]) -> Vec<Counter> {
    let mut found: Vec<Counter> = Vec::new();
    for &guard in &misfit.guards {
        let Some(test) = graph[guard].inputs[0].map(|condition| graph.number_behind(condition))
        else {
            continue;
        };
        if graph[test].is_on_gpu()
            || !matches!(
                graph[test].making,
                Making::Compute(Operator::Compare { .. })
            )
        {
            continue;
        }
        for (place, operand) in graph[test].operands().enumerate() {
            // Each read of a counter in a skipped loop has a node of its own.
            let source = |id: NodeId| match graph[id].making {
                Making::Resembles { .. } => graph[id].inputs[0].unwrap_or(id),
                _ => id,
            };
            let own = graph.number_behind(operand);
            if !is_stepped(graph, own) {
                continue;
            }
            for &node in behind_address {
                if source(node) == source(own)
                    && graph[node].value == graph[own].value
                    && found.iter().all(|known| known.node != node)
                {
                    found.push(Counter { node, test, place });
                }
            }
        }
    }
    found
}

/// The counter's value in its loop's last turn.
pub(super) fn last_value(
    graph: &Graph,
    counter: Counter,
    candidate: Option<&Candidate>,
    changed: &Changed,
    element: u64,
) -> Option<u64> {
    let test = graph[counter.test];
    let operator = match candidate
        .filter(|candidate| candidate.applies_to(graph, counter.test))
        .map(|candidate| candidate.change)
    {
        Some(Change::Operator(other)) => Making::Compute(other),
        _ => test.making,
    };
    let Making::Compute(Operator::Compare { mut relation, .. }) = operator else {
        return None;
    };
    if test.value == Some(0) {
        relation = relation.negated();
    }
    if counter.place == 1 {
        relation = relation.mirrored();
    }
    let bound = changed.value(graph, test.inputs[1 - counter.place]?)?;
    let step = if bound >> 40 != 0 && graph[counter.node].width == 8 {
        element
    } else {
        1
    };
    let last = match relation {
        Inequality::Less | Inequality::NotEqual => bound.wrapping_sub(step),
        Inequality::Greater => bound.wrapping_add(step),
        Inequality::LessOrEqual | Inequality::GreaterOrEqual | Inequality::Equal => bound,
    };
    Some(cuwhy_debuginfo::operator::low_bytes(
        last,
        graph[counter.node].width,
    ))
}
