//! The trail of a crash on the CPU.

use cuwhy_debuginfo::operator::{NumberKind, Operator};
use cuwhy_evidence::{
    Block, Crash, Memory, Origin, OriginMaking, Place, Signal, Trail, TrailTopic, Trigger,
};

use super::Inquiry;
use super::memory::Reading;
use super::origins::split_address;
use crate::graph::{Making, NodeId};
use crate::history::{Deed, SizedBlock};
use crate::host::{Recalled, Touch};
use crate::slips::{FaultyAccess, Misfit};
use crate::steps::TrailBuilder;

impl Inquiry<'_> {
    pub fn crash(mut self, crash: &Crash) -> Trail {
        let mut trail = TrailBuilder::default();
        let address = match crash.trigger {
            Trigger::Memory { address, .. } => Some(address.0),
            _ => None,
        };
        match (self.present(address), &crash.overrun_block) {
            _ if crash.overflow.is_some() => {}
            (_, Some(block)) => self.explain_damage(&mut trail, block),
            (Some(Recalled::Access(touch)), None) => self.explain_touch(&mut trail, touch, crash),
            (Some(Recalled::Call(index)), None) => {
                self.explain_library_call(&mut trail, index, crash)
            }
            (Some(Recalled::Other(start)), None) if crash.signal == Signal::Arithmetic => {
                self.explain_division(&mut trail, start)
            }
            _ => {}
        }
        if let Some(Place::Block { block, .. }) =
            crash.pointer.as_ref().map(|pointer| &pointer.target)
        {
            trail.add_release(block);
        }
        trail.finish(&mut self)
    }

    /// A node for the pointer plus the instruction's own offset.
    pub(super) fn address_of(&mut self, touch: Touch) -> Option<NodeId> {
        let pointer = self.graph().tracked(touch.pointer?);
        let offset = touch.address.wrapping_sub(pointer.value(8)?);
        if offset == 0 {
            return pointer.node;
        }
        let graph = self.graph_mut();
        graph.stand_at(touch.at);
        let offset = graph.constant(offset, 8);
        graph.compute(Operator::Add, 8, &[pointer, offset]).node
    }

    /// The live block of the CPU's that a pointer was made to point into.
    fn block_behind(&mut self, pointer: NodeId, crash: &Crash) -> Option<SizedBlock> {
        let value = self.value(pointer)?;
        let given = crash.pointer.as_ref().map(|pointer| &pointer.target);
        for block in given
            .and_then(Place::live_block)
            .into_iter()
            .chain(&crash.block_before)
        {
            if block.memory != Memory::Device && value.wrapping_sub(block.start.0) <= block.size.0 {
                return Some(self.sized(block));
            }
        }
        match given {
            Some(place @ Place::Variable { variable, .. }) if variable.elements.is_some() => {
                self.home_of(place, crash.pointer.as_ref()?.value?.0)
            }
            _ => crash.block_before.as_ref().map(|block| self.sized(block)),
        }
    }

    fn explain_touch(&mut self, trail: &mut TrailBuilder, touch: Touch, crash: &Crash) {
        let Some(address) = self.address_of(touch) else {
            return;
        };
        self.complete(&[address]);
        let (pointer, _) = split_address(self.graph(), address);
        if self.explain_table(trail, pointer, crash).is_some() {
            return;
        }
        match self.block_behind(pointer, crash) {
            Some(block) if !block.holds(touch.address) => {
                let declared = crash
                    .pointer
                    .as_ref()
                    .and_then(|pointer| pointer.pointee.as_ref());
                let element = declared.map_or(touch.width.into(), |pointee| pointee.size.0);
                self.explain_overrun(trail, address, (touch, element), block);
            }
            _ => self.explain_pointer(trail, address, None),
        }
    }

    /// The pointer that crashed may itself have been read from outside a table.
    fn explain_table(
        &mut self,
        trail: &mut TrailBuilder,
        pointer: NodeId,
        crash: &Crash,
    ) -> Option<()> {
        let Origin::Element(table) = &crash.pointer.as_ref()?.origin else {
            return None;
        };
        let offset = table
            .offset
            .filter(|&offset| offset as u64 >= table.block.size.0)?;
        let wanted = table.block.start.0.wrapping_add_signed(offset);
        let graph = self.graph();
        let mut way = super::pointers::way_of(graph, pointer).into_iter();
        let load =
            way.find(|&id| graph[id].making == Making::Load && graph[id].address == wanted)?;
        let touch = Touch {
            address: wanted,
            width: 8,
            pointer: graph[load].inputs[1],
            at: load,
        };
        let address = self.address_of(touch)?;
        let block = self.sized(&table.block);
        self.explain_overrun(trail, address, (touch, 8), block);
        Some(())
    }

    pub(super) fn explain_overrun(
        &mut self,
        trail: &mut TrailBuilder,
        address: NodeId,
        (touch, element): (Touch, u64),
        block: SizedBlock,
    ) {
        let indices = trail.add_address(self, (touch.at, address), element);
        if let [only] = indices[..]
            && self.graph()[only].making == Making::Load
        {
            trail.index_name = self.name_of(only).map(|named| named.text);
        }
        let guards = trail.add_guards(self, touch.at, &indices);
        trail.add_size(self, block);
        let origin = self.origin_of_index(&indices);
        if let Some(origin) =
            origin.or_else(|| self.overflow_in(TrailTopic::Size, block.size, NumberKind::Unsigned))
        {
            return trail.origins.push(origin);
        }
        let misfit = Misfit {
            access: FaultyAccess::Cpu,
            at: touch.at,
            address,
            length: None,
            width: touch.width.into(),
            element,
            block,
            guards,
            shape: Vec::new(),
        };
        trail.add_verdict(self.judge(&misfit));
    }

    /// The C library has found the record after a block overwritten. The store may have been followed,
    /// or one of an earlier turn of its loop.
    fn explain_damage(&mut self, trail: &mut TrailBuilder, block: &Block) {
        let sized = self.sized(block);
        let since = sized
            .call
            .map_or(NodeId::FIRST, |call| self.history().calls[call].at);
        let end = sized.start.wrapping_add(sized.bytes);
        let now = self.mark.time;
        let in_no_block = |&address: &u64| {
            self.history()
                .block_at(self.graph(), now, address)
                .is_none()
        };
        let gap: Vec<_> = (end..end.saturating_add(32))
            .take_while(in_no_block)
            .collect();
        let mut stores = gap
            .into_iter()
            .filter_map(|address| self.last_store(now, address));
        let followed = stores.find(|&store| store > since);
        let reading = Reading {
            time: now,
            address: end,
            width: 1,
            value: None,
        };
        let sample = self
            .skipped_store(reading, since, true)
            .and_then(|like| self.graph()[like].inputs[0]);
        let Some(store) = followed.or(sample) else {
            return trail.add_size(self, sized);
        };
        let node = self.graph()[store];
        let touch = Touch {
            address: node.address,
            width: node.width,
            pointer: node.inputs[1],
            at: store,
        };
        let Some(address) = self.address_of(touch) else {
            return trail.add_size(self, sized);
        };
        if followed.is_none() {
            let since = self
                .history()
                .skip_after(store, now)
                .map_or(store, |turns| turns.start);
            self.stand_ins.push(since..now);
        }
        self.complete(&[address]);
        self.explain_overrun(trail, address, (touch, node.width.into()), sized);
    }

    fn explain_library_call(&mut self, trail: &mut TrailBuilder, index: usize, crash: &Crash) {
        let call = &self.history().calls[index];
        let (at, arguments) = (call.at, call.arguments);
        if matches!(&*call.function.name, "__assert_fail" | "__cxa_throw") {
            return self.add_tests(trail, at);
        }
        if let (Some((entry, _)), Deed::Launch(launch)) = (&crash.launch_argument, call.deed) {
            let store = self.last_store(at, launch.parameters.wrapping_add(8 * *entry as u64));
            let origin = store
                .and_then(|store| self.origin(TrailTopic::Value, store, OriginMaking::Computed));
            return trail.origins.extend(origin);
        }
        if let Some(described) = crash.call.as_ref().filter(|call| !call.operands.is_empty())
            && !matches!(call.deed, Deed::Other)
        {
            return self.explain_call(trail, index, described, None);
        }
        if let Some(pointer) = &crash.pointer
            && let Some((_, position)) = pointer.passed_to
            && let Some(Some(argument)) = arguments.get(position)
        {
            self.complete(&[*argument]);
            let (base, _) = split_address(self.graph(), *argument);
            if self.value(base) == pointer.value.map(|value| value.0)
                || self.value(*argument) == pointer.value.map(|value| value.0)
            {
                self.explain_pointer(trail, *argument, Some(position));
            }
        }
    }

    fn explain_division(&mut self, trail: &mut TrailBuilder, start: NodeId) {
        let graph = self.graph();
        let mut nodes = graph.between(start, graph.now());
        let division =
            nodes.find(|&id| matches!(graph[id].making, Making::Compute(Operator::Divide(_))));
        if let Some(divisor) = division.and_then(|division| graph[division].inputs[1])
            && self.value(divisor) == Some(0)
        {
            trail.add(self, TrailTopic::Value, divisor);
            trail
                .origins
                .extend(self.origin_of_bad(TrailTopic::Value, divisor, |value, _| value == 0));
        }
    }
}
