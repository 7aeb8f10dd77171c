//! The slips by which the CPU reads or passes the wrong value.

use super::candidates::{Candidate, Lister, looks_like_a_pointer};
use cuwhy_debuginfo::operator::Operator;

use super::evaluate::{Slice, fellow_arguments};
use super::trial::Trial;
use super::{Change, likelihood};
use crate::graph::{Graph, Making, Node, NodeId};

/// A neighbouring variable lies at most this far away.
const NEIGHBOURHOOD: i64 = 64;

impl Lister<'_, '_> {
    /// A size that lacks one of the numbers by which the access goes. It belongs where the size parts
    /// from what they share.
    pub(super) fn missing_factor(&mut self, node: &Node, trial: &Trial) {
        let own = self.subject.node;
        let parts_here = trial.decides_size(own)
            && !trial.decides_access(own)
            && node.inputs[0].is_some_and(|source| trial.decides_access(source));
        let (Some(needed), bytes @ 1.., true) = (trial.needed, self.misfit.block.bytes, parts_here)
        else {
            return;
        };
        let factor = needed / bytes;
        let behind_access = self.inquiry.complete(
            &[
                &[self.misfit.address],
                &self.misfit.guards[..],
                &self.misfit.shape[..],
            ]
            .concat(),
        );
        let graph = self.inquiry.graph();
        let is_the_factor = |&id: &NodeId| {
            graph[id].making == Making::Load
                && graph[id].value == Some(factor)
                && !trial.decides_size(graph.maker_of(id))
        };
        if factor > 1 && needed.is_multiple_of(bytes) && behind_access.iter().any(is_the_factor) {
            self.offer(Change::Factor(factor), likelihood::MISSING_FACTOR);
        }
    }

    /// A function's `static` keeps what its first call worked out from that call's arguments.
    pub(super) fn kept_value(&mut self, load: &Node) -> Option<()> {
        let store =
            load.inputs[0].filter(|&store| self.inquiry.graph()[store].making == Making::Store)?;
        let [now, then] =
            [self.subject.node, store].map(|id| self.inquiry.graph()[id].position.activation);
        let [reader, writer] = [self.subject.node, store].map(|id| self.inquiry.line_of(id));
        let writer = writer
            .filter(|writer| reader.is_some_and(|reader| reader.function == writer.function))?;
        self.inquiry
            .around
            .space()
            .module_at(load.address)
            .filter(|_| now != then)?;

        let graph = self.inquiry.graph();
        let [new, old] =
            [now?, then?].map(|activation| arguments_before(graph, graph[activation].began));
        let mut fixed = Vec::new();
        for (place, argument) in old {
            let same_place = new.iter().find(|(other, _)| *other == place);
            fixed.extend(same_place.and_then(|&(_, other)| Some((argument, graph[other].value?))));
        }
        let changed = Slice::new(self.inquiry, &[store]).evaluate(self.inquiry, None, &fixed);
        let value = changed
            .value(self.inquiry.graph(), store)
            .filter(|_| changed.has(store))?;
        self.found.push(Candidate {
            change: Change::Afresh(value),
            likelihood: likelihood::STALE,
            at: writer.at,
            ..self.subject.clone()
        });
        Some(())
    }

    pub(super) fn swaps(&mut self, place: u8, node: &Node) {
        let graph = self.inquiry.graph();
        let is_used = |argument: NodeId| {
            graph
                .between(argument, graph.now())
                .take(64)
                .any(|later| graph[later].inputs[0] == Some(argument))
        };
        let mut offers = Vec::new();
        for (other, fellow) in fellow_arguments(graph, self.subject.node) {
            let fellow_node = graph[fellow];
            let is_alike = looks_like_a_pointer(&fellow_node) == looks_like_a_pointer(node)
                && fellow_node.value != node.value;
            if is_alike && fellow_node.value.is_some() && is_used(fellow) {
                let spots = vec![node.position.spot, fellow_node.position.spot];
                let likelihood = likelihood::of_swap(self.inquiry, [self.subject.node, fellow])
                    - i32::from(place.abs_diff(other) > 1);
                offers.push(Candidate {
                    spots,
                    change: Change::Swap([place, other]),
                    likelihood,
                    is_line_a_guess: false,
                    ..self.subject.clone()
                });
            }
        }
        self.found.extend(offers);
    }

    /// Whether what lies this far from a load is what the block's own allocation gave. Rows that are
    /// that far apart end in padding, so they never fit exactly.
    pub(super) fn is_the_blocks_pitch(&mut self, distance: i64) -> bool {
        let load = self.subject.node;
        let address = self.inquiry.graph()[load]
            .address
            .wrapping_add_signed(distance);
        let (Some(store), Some(call)) = (
            self.inquiry.last_store(load, address),
            self.misfit.block.call,
        ) else {
            return false;
        };
        let graph = self.inquiry.graph();
        graph[graph.maker_of(store)].making == Making::Written(call as u32)
    }

    /// Whether the variable this far from a load goes into the size or the access in some other way,
    /// or is a member of the same object.
    pub(super) fn plays_a_part(&mut self, distance: i64, trial: &Trial) -> bool {
        let load = self.subject.node;
        let address = self.inquiry.graph()[load]
            .address
            .wrapping_add_signed(distance);
        let names = [
            self.inquiry.name_of(load),
            self.inquiry.name_beside(load, distance),
        ];
        let [own, other] = names.map(|name| {
            let text = name?.text;
            Some(text[..text.rfind(['.', '>'])?].to_owned())
        });
        let is_in_one_object = own.is_some() && own == other;
        let store = self.inquiry.last_store(load, address);
        let maker = store.map(|store| self.inquiry.graph().maker_of(store));
        is_in_one_object
            || maker.is_some_and(|maker| trial.decides_size(maker) || trial.decides_access(maker))
    }

    /// A compiler reads `n` once for `n * n`, where one of the two may be another variable.
    pub(super) fn square(&mut self, node: &Node) {
        let (Making::Compute(Operator::Multiply), [Some(left), Some(right), _]) =
            (node.making, node.inputs)
        else {
            return;
        };
        if left == right && self.inquiry.graph()[right].making == Making::Load && !node.is_on_gpu()
        {
            for distance in self.neighbours(right) {
                self.offer(Change::FactorBeside(distance), likelihood::WRONG_VARIABLE);
            }
        }
    }

    /// How far from what a load reads lie the other variables of its frame, or the other members of
    /// its object.
    pub(super) fn neighbours(&mut self, id: NodeId) -> Vec<i64> {
        let node = self.inquiry.graph()[id];
        let mut found = Vec::new();
        let Some(own) = self
            .inquiry
            .name_of(id)
            .filter(|own| own.of_type.is_integer())
        else {
            return found;
        };
        let began = node
            .position
            .activation
            .and_then(|activation| self.inquiry.graph()[activation].began);
        let oldest = began.filter(|_| {
            node.inputs[1].is_none()
                && self
                    .inquiry
                    .around
                    .space()
                    .module_at(node.address)
                    .is_none()
        });
        for distance in (-NEIGHBOURHOOD..=NEIGHBOURHOOD).step_by(4) {
            let address = node.address.wrapping_add_signed(distance);
            if let Some(store) = self.inquiry.last_store(id, address)
                && oldest.is_none_or(|oldest| store >= oldest)
                && let Some(value) = self.inquiry.graph()[store].stored_bytes(address, node.width)
                && Some(value) != node.value
                && let Some(other) = self.inquiry.name_beside(id, distance)
                && other.of_type.is_integer()
                && other.of_type.size() == own.of_type.size()
                && !other.text.ends_with(']')
            {
                found.push(distance);
            }
        }
        found
    }
}

/// Those of the call that began at this time, with their places.
fn arguments_before(graph: &Graph, began: Option<NodeId>) -> Vec<(u8, NodeId)> {
    /// A call makes its arguments, and then keeps its return address.
    const NEAR: usize = 8;
    let mut arguments = Vec::new();
    for id in graph
        .between(NodeId::FIRST, began.unwrap_or(NodeId::FIRST))
        .rev()
        .take(NEAR)
    {
        match graph[id].making {
            Making::Argument(place) => arguments.push((place, id)),
            _ if arguments.is_empty() => {}
            _ => break,
        }
    }
    arguments
}
