//! What calls mean for owners: blocks that come and go, vectors, and the memory that a library is given.

use cuwhy_cuda::{Effect, ParameterType};
use cuwhy_debuginfo::x86_64::convention::{ARGUMENTS, RESULT};

use super::judge::ReadWord;
use super::owners::OwnerSort;
use super::provenance::{Claim, Hold, Provenance, SlotProvenances};
use super::{Bounds, ClaimedAccess, ProcessView, Stray, StrayMaker};
use crate::graph::{Graph, Making, NodeId};
use crate::history::{Deed, LibraryCall, MovedContent};

/// Some of the memory that a call is given.
struct GivenSpan {
    pointer: NodeId,
    length: u64,
    is_write: bool,
}

fn spans_of(call: &LibraryCall, graph: &Graph) -> Vec<GivenSpan> {
    let mut spans = Vec::new();
    if let Deed::Move { to, content } = call.deed {
        let from = if let MovedContent::Copy(from) = content {
            Some(from)
        } else {
            None
        };
        for (span, is_write) in [(to, true), (from, false)] {
            if let Some(span) = span
                && let Some(length @ 1..) = graph[span.length].value
            {
                spans.push(GivenSpan {
                    pointer: span.pointer,
                    length,
                    is_write,
                });
            }
        }
    }
    let Some(function) = call.function.cuda.map(|callee| callee.function()) else {
        return spans;
    };
    for (position, parameter) in function.parameters.iter().enumerate() {
        if let ParameterType::Output(_) = parameter.of_type
            && let Some(&Some(pointer)) = function
                .word_of(position)
                .and_then(|word| call.arguments.get(word))
        {
            let is_an_address = position == 0 && matches!(function.effect, Effect::Allocate(_));
            // No other answer is smaller than an `int`.
            let length = if is_an_address { 8 } else { 4 };
            spans.push(GivenSpan {
                pointer,
                length,
                is_write: true,
            });
        }
    }
    spans
}

impl Bounds {
    /// For a call that is about to be made. `maker` says how it will show.
    pub(in crate::host) fn judge_call(
        &mut self,
        (call, graph): (&LibraryCall, &Graph),
        (slots, maker): (&SlotProvenances, StrayMaker),
        view: ProcessView,
        read: ReadWord,
    ) -> Option<(ClaimedAccess, Stray)> {
        let is_cudas_copy = call.function.cuda.is_some() && matches!(call.deed, Deed::Move { .. });
        for span in spans_of(call, graph) {
            let address = graph[span.pointer].value;
            let gives_it =
                |word: &Option<NodeId>| word.is_some_and(|word| graph[word].value == address);
            let place = call.arguments.iter().position(gives_it);
            let provenance = place
                .and_then(|place| ARGUMENTS.get(place))
                .map(|&slot| slots.get(slot));
            let (Some(address), Some(Provenance::Of(claim))) = (address, provenance) else {
                continue;
            };
            let owner = self.owners.get(claim.owner);
            let is_a_variable = matches!(owner.sort, OwnerSort::Local(..) | OwnerSort::Global(_));
            if is_a_variable && !claim.is_indexed && (is_cudas_copy || span.length <= 8) {
                continue;
            }
            let GivenSpan {
                pointer,
                length,
                is_write,
            } = span;
            let access = ClaimedAccess {
                claim,
                address,
                length,
                is_write,
                pointer: Some(pointer),
            };
            let Some(stray) = self.judge(&access, maker.clone(), view, read) else {
                continue;
            };
            // The agent checks each of CUDA's copies that starts in live memory.
            let range = self.owners.extent(claim.owner, view).live_range();
            let starts_inside = range.is_some_and(|range| {
                (range.start..range.end + u64::from(!is_a_variable)).contains(&address)
            });
            if !is_cudas_copy || !starts_inside || stray.vector.is_some() {
                return Some((access, stray));
            }
        }
        None
    }

    /// For a call that has returned.
    pub(in crate::host) fn after_call(
        &mut self,
        call: &LibraryCall,
        graph: &Graph,
        slots: &mut SlotProvenances,
        view: ProcessView,
    ) {
        match call.deed {
            Deed::Allocate {
                pointer: Some(pointer),
                resized,
                ..
            } if let Some(start) = graph[pointer].value => {
                if let Some(old) = resized.filter(|&old| old != start) {
                    self.owners.released(old, view);
                }
                let provenance = Provenance::of(self.owners.allocated(start, view), Hold::Certain);
                let mut later = graph.between(pointer, graph.now()).map(|id| graph[id]);
                match later.find(|node| node.making == Making::Store) {
                    Some(output) => _ = self.stored.insert(output.address, (start, provenance)),
                    None => slots.set(RESULT, provenance),
                }
            }
            Deed::Release { pointer } if let Some(start) = graph[pointer].value => {
                self.owners.released(start, view);
            }
            // CUDA calls none of the program's functions, and moves none of its pointers about.
            _ if call.function.cuda.is_some() => {}
            _ => self.lose_sight(),
        }
    }

    /// One of a vector's functions has returned a pointer to an element.
    pub(in crate::host) fn after_vector_access(
        &mut self,
        vector: u64,
        slots: &mut SlotProvenances,
        read: ReadWord,
    ) -> Option<()> {
        let Provenance::Of(claim) = slots.get(RESULT) else {
            return None;
        };
        let [start, end, end_of_room] = [0, 8, 16].map(|offset| read(vector.wrapping_add(offset)));
        let block = self.owners.get(claim.owner);
        if end? < end_of_room? && start? == block.anchor && block.released_in.is_none() {
            let owner = self.owners.of_vector(start?, vector);
            slots.set(RESULT, Provenance::Of(Claim { owner, ..claim }));
        }
        Some(())
    }
}
