//! What became of other copies of a pointer: one that a helper set, one that was released as well,
//! and one that an allocation overwrote.

use cuwhy_evidence::{OriginMaking, TrailTopic, ValueOrigin};

use super::Inquiry;
use crate::graph::{Graph, Making, NodeId};
use crate::history::{Deed, MovedContent};

/// So many of the latest allocations are looked at.
const ALLOCATION_LIMIT: usize = 64;

/// A node, and those that handed its value on to it, latest first.
pub(super) fn way_of(graph: &Graph, value: NodeId) -> Vec<NodeId> {
    let earlier = |&id: &NodeId| graph[id].inputs[0].filter(|_| graph[id].passes_on());
    std::iter::successors(Some(value), earlier)
        .take(256)
        .collect()
}

impl Inquiry<'_> {
    /// The first store of a new block's address, and the store to the same place before it.
    fn first_store_of(&mut self, pointer: NodeId) -> Option<(NodeId, NodeId)> {
        const NEAR: usize = 64;
        let graph = self.graph();
        let stores_it =
            |&id: &NodeId| graph[id].making == Making::Store && graph.maker_of(id) == pointer;
        let store = graph
            .between(pointer, graph.now())
            .take(NEAR)
            .find(stores_it)?;
        let address = graph[store].address;
        Some((store, self.last_store(store, address)?))
    }

    /// A helper was given a variable's value, and allocated into its own copy of that.
    pub(super) fn lost_allocation(&mut self, pointer: NodeId) -> Option<ValueOrigin> {
        let graph = self.graph();
        let reads: Vec<_> = way_of(graph, pointer)
            .into_iter()
            .filter(|&id| graph[id].making == Making::Load && !graph[id].is_on_gpu())
            .collect();
        let allocations =
            self.history()
                .calls_before(*reads.first()?)
                .filter_map(|(index, call)| match call.deed {
                    Deed::Allocate { pointer, .. } => Some((index, pointer?)),
                    _ => None,
                });
        let allocations: Vec<_> = allocations.take(ALLOCATION_LIMIT).collect();
        allocations.into_iter().find_map(|(call, block)| {
            self.loss_in(call, block, &reads)
                .or_else(|| self.shadowing(block, &reads))
        })
    }

    /// A block's address went only into a local variable, which hid the one that is read.
    fn shadowing(&mut self, block: NodeId, reads: &[NodeId]) -> Option<ValueOrigin> {
        let graph = self.graph();
        let holds_it =
            |&id: &NodeId| graph[id].making == Making::Store && graph.maker_of(id) == block;

        let stores: Vec<_> = graph
            .between(block, *reads.first()?)
            .filter(holds_it)
            .collect();
        let is_a_local = |&store: &NodeId| {
            graph[store].inputs[1].is_none()
                && self
                    .around
                    .space()
                    .module_at(graph[store].address)
                    .is_none()
        };
        let local = self
            .name_of(*stores.first()?)
            .filter(|_| stores.iter().all(is_a_local))?
            .text;
        let is_hidden = |&read: &NodeId| {
            let name = self
                .name_of(read)
                .map(|named| named.text)
                .unwrap_or_default();
            let is_outer = graph[read].inputs[1].is_some()
                || self.around.space().module_at(graph[read].address).is_some();
            is_outer && name.strip_prefix("this->").unwrap_or(&name) == local
        };
        let is_unset = reads
            .last()
            .is_some_and(|&read| graph.maker_of(read) < block || graph[read].value == Some(0));
        if !is_unset || !reads.iter().any(is_hidden) {
            return None;
        }
        let origin = self.origin(TrailTopic::Pointer, block, OriginMaking::Shadowed)?;
        Some(ValueOrigin {
            name: Some(local),
            ..origin
        })
    }

    /// The copy of a pointer that was kept while its owner replaced the block.
    pub(super) fn stale_copy(&mut self, pointer: NodeId) -> Option<ValueOrigin> {
        let (graph, history) = (self.graph(), self.history());
        let Making::Allocated(call) = graph[graph.maker_of(pointer)].making else {
            return None;
        };
        let release = &history.calls
            [history.release_of(graph, history.block_of_call(graph, call as usize)?)?];
        let (Deed::Release { pointer: released }, released_at) = (release.deed, release.at) else {
            return None;
        };
        self.complete(&[released]);
        let graph = self.graph();
        let (used, owners) = (way_of(graph, pointer), way_of(graph, released));
        let parting = used.iter().position(|id| owners.contains(id))?;
        let before_release = used[..parting]
            .iter()
            .rev()
            .copied()
            .filter(|&id| id < released_at);
        // A function may also put a register aside, which is no copy of the user's.
        let is_copy = |&id: &NodeId| {
            graph[id].making == Making::Store
                && (graph[id].inputs[1].is_some() || self.name_of(id).is_some())
        };
        // An optimiser keeps the copy in a register.
        let is_read = |&id: &NodeId| graph[id].making == Making::Load;
        let copy = before_release
            .clone()
            .find(is_copy)
            .or_else(|| before_release.clone().find(is_read));
        let owners_place = graph[used[parting]].address;
        let replaces_it = |&id: &NodeId| {
            graph[id].making == Making::Store
                && graph[id].address == owners_place
                && matches!(graph[graph.maker_of(id)].making, Making::Allocated(other) if other != call)
        };
        let latest = graph
            .between(used[parting], self.mark.time)
            .find(replaces_it)?;
        let stale = copy.and_then(|copy| self.origin(TrailTopic::Value, copy, OriginMaking::Stale));
        stale.or_else(|| self.origin(TrailTopic::Value, latest, OriginMaking::Replaced))
    }

    /// For a pointer that went to the GPU inside something else: the line that asked for that copy,
    /// outside any wrappers.
    pub(super) fn upload_of(&mut self, pointer: NodeId) -> Option<ValueOrigin> {
        let graph = self.graph();
        let mut copies =
            way_of(graph, pointer)
                .into_iter()
                .filter_map(|id| match graph[id].making {
                    Making::Written(call) => Some(&self.history().calls[call as usize]),
                    _ => None,
                });
        let Deed::Move {
            content: MovedContent::Copy(from),
            ..
        } = copies.find(|call| call.function.cuda.is_some())?.deed
        else {
            return None;
        };
        let handed_on = way_of(graph, from.pointer).into_iter();
        let in_variables = handed_on.take_while(|&id| graph[id].inputs[1].is_none());
        let outermost = in_variables
            .filter(|&id| matches!(graph[id].making, Making::Argument(_)))
            .last()?;
        self.origin(TrailTopic::Value, outermost, OriginMaking::Uploaded)
    }

    fn loss_in(&mut self, call: usize, block: NodeId, reads: &[NodeId]) -> Option<ValueOrigin> {
        let (_, parameter) = self.first_store_of(block)?;
        let graph = self.graph();
        let argument = graph[parameter].inputs[0]
            .filter(|&given| matches!(graph[given].making, Making::Argument(_)))?;
        let given =
            graph[argument].inputs[0].filter(|&given| graph[given].making == Making::Load)?;
        let read = *reads
            .iter()
            .find(|&&read| read > block && graph[read].address == graph[given].address)?;
        // Nothing may have set the variable since it was given.
        let address = graph[given].address;
        if self
            .last_store(read, address)
            .is_some_and(|store| store > given)
        {
            return None;
        }
        let (own, allocation) = (self.line_of(parameter)?, self.line_of(block)?);
        let making = OriginMaking::LostAllocation {
            helper: own.function?,
            parameter: self.name_of(parameter)?.text,
            allocator: self.function_of(call as u32),
            allocation: allocation.at,
        };
        let name = self.name_of(given).map(|named| named.text);
        Some(ValueOrigin {
            topic: TrailTopic::Pointer,
            argument: None,
            at: own.at,
            caller: own.caller,
            making,
            name,
        })
    }

    /// The allocation whose address lay where this one's was then put.
    pub(super) fn overwritten_by(&mut self, pointer: NodeId) -> Option<ValueOrigin> {
        let block = self.graph().maker_of(pointer);
        let Making::Allocated(call) = self.graph()[block].making else {
            return None;
        };
        let (_, earlier) = self.first_store_of(block)?;
        let graph = self.graph();
        let old = graph.maker_of(earlier);
        // What another call has left on the stack is no variable's value.
        let is_in_an_open_call = graph
            .callers(graph[block].position)
            .any(|caller| caller.activation == graph[earlier].position.activation);
        let is_a_variables = graph[earlier].inputs[1].is_some() || is_in_an_open_call;
        let is_another = matches!(graph[old].making, Making::Allocated(other) if other != call);
        if !is_a_variables || !is_another {
            return None;
        }
        self.origin(TrailTopic::Value, old, OriginMaking::Overwritten)
    }

    /// An allocation of CUDA's that put its block's address where a copy of this pointer lay.
    pub(super) fn allocation_into_copy(&mut self, pointer: NodeId) -> Option<ValueOrigin> {
        let own = self.graph().maker_of(pointer);
        let Making::Allocated(own_call) = self.graph()[own].making else {
            return None;
        };
        let later = self.history().calls[own_call as usize + 1..].iter();
        let blocks = later.filter_map(|call| match call.deed {
            Deed::Allocate { pointer, .. } if call.function.cuda.is_some() => pointer,
            _ => None,
        });
        for block in blocks.take(ALLOCATION_LIMIT).collect::<Vec<_>>() {
            if let Some((_, earlier)) = self.first_store_of(block)
                && self.graph().maker_of(earlier) == own
                && self.graph()[earlier].inputs[1].is_some()
            {
                return self.origin(TrailTopic::Value, block, OriginMaking::AllocatedIntoCopy);
            }
        }
        None
    }

    /// For a pointer that nothing had set: the store that set a neighbour of it, unless the code tests it for
    /// NULL. Then a loop or an index may be what is wrong.
    pub(super) fn unset_among_set(&mut self, pointer: NodeId) -> Option<ValueOrigin> {
        let graph = self.graph();
        let unset = graph.maker_of(pointer);
        let way = way_of(graph, pointer);
        let read = *way
            .iter()
            .rfind(|&&id| graph[id].making == Making::Load)
            .filter(|_| graph[unset].making == Making::Unset)?;
        let tests_it = |&guard: &NodeId| {
            let mut operands = graph[guard].inputs[0]
                .into_iter()
                .flat_map(|test| graph[test].operands());
            operands.any(|operand| way_of(graph, operand).contains(&read))
        };
        let is_tested = graph
            .guards_of(pointer)
            .take(4)
            .any(|guard| tests_it(&guard));
        let (address, is_an_element) = (
            graph[read].address,
            self.name_of(read)
                .is_none_or(|name| name.text.ends_with(']')),
        );
        if is_tested || !is_an_element {
            return None;
        }
        let neighbours = [address.wrapping_sub(8), address.wrapping_add(8)];
        let stores = neighbours.map(|neighbour| self.last_store(read, neighbour));
        let holds_a_block = |&store: &NodeId| {
            matches!(
                self.graph()[self.graph().maker_of(store)].making,
                Making::Allocated(_)
            )
        };
        let store = stores.into_iter().flatten().find(holds_a_block)?;
        self.origin(TrailTopic::Index, store, OriginMaking::NeighbourSet)
    }

    /// For a block that is released again: where its pointer was copied into a second object.
    pub(super) fn copy_of_released(&mut self, call: usize, pointer: NodeId) -> Option<ValueOrigin> {
        let block = self.history().block_at(
            self.graph(),
            self.history().calls[call].at,
            self.value(pointer)?,
        )?;
        let first = self
            .history()
            .release_of(self.graph(), block)
            .filter(|&first| first < call)?;
        let Deed::Release { pointer: earlier } = self.history().calls[first].deed else {
            return None;
        };
        self.complete(&[earlier]);
        let graph = self.graph();
        let ways = [way_of(graph, earlier), way_of(graph, pointer)];
        let common = *ways[0].iter().find(|id| ways[1].contains(id))?;
        let is_member_read =
            |id: &NodeId| graph[*id].making == Making::Load && graph[*id].inputs[1].is_some();
        // A member that is read on the way to the release, and was not set by the common store, is a copy.
        let copy = ways.iter().find_map(|way| {
            let own = way.split(|&id| id == common).next()?;
            let held = own.iter().position(is_member_read)?;
            own[held..]
                .iter()
                .copied()
                .rfind(|&id| graph[id].making == Making::Store)
        })?;
        self.origin(TrailTopic::Value, copy, OriginMaking::Copied)
    }

    /// The name that the CPU's code had for a pointer as it handed it to a kernel.
    pub(super) fn name_on_cpu(&mut self, pointer: NodeId) -> Option<String> {
        for id in way_of(self.graph(), pointer) {
            if self.graph()[id].making == Making::Load
                && self.line_of(id).is_some_and(|line| line.inside.is_none())
                && let Some(named) = self.name_of(id)
                && named.of_type.is_pointer()
                && !self.is_generated(id)
            {
                return Some(named.text);
            }
        }
        None
    }

    /// nvcc keeps a lambda's captures in a struct of its own.
    pub(super) fn is_generated(&self, access: NodeId) -> bool {
        self.variable_of(access, 0)
            .is_some_and(|variable| variable.of_type.is_made_by_nvcc())
    }
}
