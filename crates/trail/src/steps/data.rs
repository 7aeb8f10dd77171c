//! Tells sizes and indices from the program's data, which a shared report must not hold.
//!
//! Data is what is loaded from an array, or comes from outside the program. A value from which a
//! size or a launch's shape is made is a size, wherever it came from.

use cuwhy_debuginfo::operator::Operator;
use cuwhy_evidence::{LostBecause, TrailTopic};
use rustc_hash::FxHashSet;

use crate::graph::{Graph, Making, NodeId};
use crate::inquiry::{Inquiry, split_address};

pub(super) struct DataFlow {
    /// The sizes, the indices and their bounds, and what those are made from.
    measures: FxHashSet<NodeId>,
    /// The data, what it is made from, and what is made from it.
    data: FxHashSet<NodeId>,
}

/// The nodes, and all that they are made from. The walk does not enter `barred`.
fn slice(graph: &Graph, roots: Vec<NodeId>, barred: &FxHashSet<NodeId>) -> FxHashSet<NodeId> {
    let mut found = FxHashSet::default();
    let mut pending = roots;
    while let Some(id) = pending.pop() {
        if !barred.contains(&id) && found.insert(id) {
            pending.extend(graph[id].operands());
        }
    }
    found
}

/// Whether the address has an index in it, as `array[i]` has and `object->member` has not.
fn is_indexed(graph: &Graph, address: NodeId) -> bool {
    let (_, moves) = split_address(graph, address);
    moves.into_iter().any(|moved| {
        let mut operands = graph[moved].operands();
        operands.all(|operand| graph[operand].making != Making::Constant)
    })
}

fn brings_data(inquiry: &Inquiry, id: NodeId) -> bool {
    let graph = inquiry.graph();
    let node = graph[id];
    match node.making {
        Making::Load if inquiry.is_outside_load(id) => true,
        Making::Load => node.inputs[1].is_some_and(|address| is_indexed(graph, address)),
        Making::Written(_) => node.inputs[0].is_none(),
        Making::Returned(_) | Making::Atomic | Making::Unset => true,
        Making::Lost(
            LostBecause::DeviceMemory | LostBecause::SkippedLoop | LostBecause::NotReplayed,
        ) => true,
        _ => false,
    }
}

impl DataFlow {
    /// `roots` are the values that the trail starts from.
    pub(super) fn of(inquiry: &Inquiry, roots: &[(TrailTopic, NodeId)]) -> Self {
        let graph = inquiry.graph();
        let nothing = FxHashSet::default();
        let of_topics = |topics: &[TrailTopic]| {
            let wanted = roots.iter().filter(|(topic, _)| topics.contains(topic));
            slice(graph, wanted.map(|&(_, root)| root).collect(), &nothing)
        };
        let sizes = of_topics(&[TrailTopic::Size, TrailTopic::Shape]);
        let mut measures = of_topics(&[TrailTopic::Index, TrailTopic::Length, TrailTopic::Pointer]);
        measures.extend(&sizes);

        // What an index is compared with is a bound. Any other test's numbers are the program's own affair.
        let is_a_variable_measure = |id: NodeId| {
            let maker = graph.number_behind(id);
            graph[maker].making != Making::Constant && measures.contains(&maker)
        };
        let mut bounds: Vec<_> = of_topics(&[TrailTopic::Guard]).into_iter().collect();
        bounds.retain(|&id| {
            let is_a_test = matches!(graph[id].making, Making::Compute(Operator::Compare { .. }));
            is_a_test && graph[id].operands().any(is_a_variable_measure)
        });
        measures.extend(slice(graph, bounds, &nothing));

        // A loaded size is as much a size as the one that was stored.
        let is_a_size =
            |id: NodeId| sizes.contains(&id) || sizes.contains(&graph.number_behind(id));
        let mut sources: Vec<_> = measures.iter().copied().collect();
        sources.retain(|&id| brings_data(inquiry, id) && !is_a_size(id));
        let mut data = slice(graph, sources.clone(), &sizes);
        data.extend(made_from(graph, sources, &measures));
        Self { measures, data }
    }

    pub(super) fn is_free_of_data(&self, id: NodeId) -> bool {
        self.measures.contains(&id) && !self.data.contains(&id)
    }
}

/// Those of `nodes` that depend on one of the sources.
fn made_from(graph: &Graph, sources: Vec<NodeId>, nodes: &FxHashSet<NodeId>) -> FxHashSet<NodeId> {
    let mut users: rustc_hash::FxHashMap<NodeId, Vec<NodeId>> = Default::default();
    for &id in nodes {
        for operand in graph[id].operands() {
            users.entry(operand).or_default().push(id);
        }
    }
    let mut found = FxHashSet::default();
    let mut pending = sources;
    while let Some(id) = pending.pop() {
        if found.insert(id) {
            pending.extend(users.remove(&id).unwrap_or_default());
        }
    }
    found
}
