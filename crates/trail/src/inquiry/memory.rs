//! Joins each load to what last wrote there: a store, a copy, a fill, a kernel or a skipped loop.

use cuwhy_debuginfo::operator::low_bytes;
use cuwhy_evidence::LostBecause;
use cuwhy_ptx::ir::StateSpace;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Inquiry;
use crate::graph::{Making, NodeId};
use crate::history::{Deed, LibraryCall, MovedContent, MovedSpan};

/// A value is followed back through so many copies.
const COPY_LIMIT: u8 = 24;
/// So many nodes are looked at for one fault.
const NODE_LIMIT: usize = 100_000;
/// A library that is given a pointer is taken to write at most this far into a variable.
const OUTPUT_REACH: u64 = 256;

/// Some bytes of memory, at some time.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub time: NodeId,
    pub address: u64,
    pub width: u8,
    pub value: Option<u64>,
}

impl Inquiry<'_> {
    fn index_stores(&mut self) {
        let graph = &self.follower.record.graph;
        for id in graph.between(self.indexed_until, graph.now()) {
            let node = &graph[id];
            if node.making == Making::Store && !node.is_on_gpu() {
                let last = node.address.saturating_add(node.width.max(1) as u64 - 1);
                for word in node.address / 8..=last / 8 {
                    self.stores.entry(word).or_default().push(id);
                }
            }
        }
        self.indexed_until = graph.now();
    }

    /// The CPU's last store to an address. One that was only read back counts if its value is right.
    pub(crate) fn last_store(&mut self, time: NodeId, address: u64) -> Option<NodeId> {
        self.last_store_for(Reading {
            time,
            address,
            width: 1,
            value: None,
        })
    }

    fn last_store_for(&mut self, reading: Reading) -> Option<NodeId> {
        self.index_stores();
        let stores = self.stores.get(&(reading.address / 8))?;
        let earlier = &stores[..stores.partition_point(|&store| store < reading.time)];
        let counts = |&store: &NodeId| {
            let node = &self.graph()[store];
            let is_right = reading.value.is_none()
                || node.stored_bytes(reading.address, reading.width) == reading.value;
            reading.address.wrapping_sub(node.address) < node.width.into()
                && (store < self.mark.time || is_right)
        };
        earlier.iter().copied().rfind(counts)
    }

    /// Links every load that these nodes depend on. Gives those nodes, each after its operands.
    pub(crate) fn complete(&mut self, roots: &[NodeId]) -> Vec<NodeId> {
        let mut order = Vec::new();
        let mut seen = FxHashSet::default();
        let mut pending: Vec<_> = roots.iter().rev().map(|&root| (root, false)).collect();
        while let Some((id, is_ready)) = pending.pop() {
            if is_ready {
                order.push(id);
            } else if seen.len() < NODE_LIMIT && seen.insert(id) {
                if self.graph()[id].making == Making::Load && self.linked.insert(id) {
                    self.link(id);
                }
                pending.push((id, true));
                pending.extend(self.graph()[id].operands().map(|operand| (operand, false)));
            }
        }
        order
    }

    fn link(&mut self, load: NodeId) {
        let node = self.graph()[load];
        let writer = if node.is_on_gpu() {
            self.link_on_gpu(load)
        } else {
            self.link_on_cpu(load)
        };
        if writer.is_some() {
            self.changed.push((load, node));
            self.graph_mut()[load].inputs[0] = writer;
        }
    }

    /// `None` if the link that it has is right.
    fn link_on_cpu(&mut self, load: NodeId) -> Option<NodeId> {
        let node = self.graph()[load];
        let reading = Reading {
            time: load,
            address: node.address,
            width: node.width,
            value: node.value,
        };
        let is_local =
            node.inputs[1].is_none() && self.around.space().module_at(node.address).is_none();
        let store = self.last_store_for(reading);
        let activation = &self.graph()[node.position.activation?];
        // What lay in a frame before its call began is left over from another.
        let began = activation
            .began
            .filter(|_| is_local && node.address < activation.base);
        let is_left_over = began.is_some_and(|began| store.is_none_or(|store| store < began));
        if node.inputs[0].is_some() && !is_left_over {
            let is_overwritten = !is_local
                && store.is_some_and(|store| {
                    self.calls_between(store, load)
                        .any(|(_, call)| self.covers(call, node.address))
                });
            if !is_overwritten {
                return None;
            }
        }
        self.graph_mut().stand_at(load);
        if let Some(began) = began.filter(|_| is_left_over)
            && !self
                .calls_between(began, load)
                .any(|(_, call)| self.covers(call, node.address))
        {
            return Some(self.unexplained(reading, began, None));
        }
        Some(self.writer(reading, COPY_LIMIT))
    }

    fn link_on_gpu(&mut self, load: NodeId) -> Option<NodeId> {
        let node = self.graph()[load];
        let reader = self.readers.get(&load)?.clone();
        let reading = Reading {
            time: reader.launch.at,
            address: node.address,
            width: node.width,
            value: node.value,
        };
        let mut pointer = node.inputs[1];
        while let Some(part) =
            pointer.and_then(|pointer| super::origins::pointer_operand(self.graph(), pointer))
        {
            pointer = Some(part);
        }
        let base = pointer
            .and_then(|pointer| self.value(pointer))
            .unwrap_or(node.address);
        let is_sure = reader.is_address_sure && node.address != 0;
        if let Some(variable) = self.code.variable_starting_at(base) {
            if variable.space != StateSpace::Shared {
                self.graph_mut().stand_at(load);
                return Some(self.lost(reading, LostBecause::OtherCode));
            }
            let wanted = (base, is_sure.then_some(node.address));
            return self.kernels_store(&reader.launch, reading, wanted, Some(reader.block));
        }
        self.graph_mut().stand_at(load);
        if is_sure {
            return Some(self.writer(reading, COPY_LIMIT));
        }
        let owner = reader.launch.owner_of(base)?;
        Some(self.any_writer(reading, owner, COPY_LIMIT))
    }

    /// Newest first.
    fn calls_between(
        &self,
        start: NodeId,
        end: NodeId,
    ) -> impl Iterator<Item = (usize, &LibraryCall)> {
        self.history()
            .calls_before(end)
            .take_while(move |(_, call)| call.at >= start)
    }

    fn offset_in(&self, span: MovedSpan, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.value(span.pointer)?)?;
        (offset < self.value(span.length)?).then_some(offset)
    }

    /// Whether a call surely set what lies at an address.
    fn covers(&self, call: &LibraryCall, address: u64) -> bool {
        match call.deed {
            Deed::Move { to: Some(to), .. } => self.offset_in(to, address).is_some(),
            Deed::Allocate {
                pointer: Some(pointer),
                size,
                ..
            } => self
                .offset_in(
                    MovedSpan {
                        pointer,
                        length: size,
                    },
                    address,
                )
                .is_some(),
            _ => false,
        }
    }

    fn lost(&mut self, reading: Reading, reason: LostBecause) -> NodeId {
        self.graph_mut()
            .leaf(Making::Lost(reason), reading.width, reading.value)
    }

    /// For memory that nothing is known to have written since `since`. `block` is its block's address.
    fn unexplained(&mut self, reading: Reading, since: NodeId, block: Option<NodeId>) -> NodeId {
        let start = block
            .and_then(|block| self.value(block))
            .unwrap_or(reading.address.saturating_sub(OUTPUT_REACH));
        let points_there = |argument: &NodeId| {
            self.value(*argument)
                .is_some_and(|pointer| (start..=reading.address).contains(&pointer))
        };
        let may_write = |call: &LibraryCall| {
            let given = call.arguments.iter().take(call.function.most_arguments());
            matches!(call.deed, Deed::Other) && given.flatten().any(points_there)
        };
        let output = self
            .calls_between(since, reading.time)
            .find(|(_, call)| may_write(call));
        if let Some((index, at)) = output.map(|(index, call)| (index, call.at)) {
            self.graph_mut().stand_at(at);
            return self.graph_mut().leaf(
                Making::Written(index as u32),
                reading.width,
                reading.value,
            );
        }
        let history = self.history();
        let has_skipped = history
            .skipped
            .iter()
            .any(|turns| turns.end > since && turns.end <= reading.time);
        let has_launched = self
            .calls_between(since, reading.time)
            .any(|(_, call)| matches!(call.deed, Deed::Launch(_)));
        let reason = match self.around.why_not_followed().or(history.cut_short) {
            Some(reason) => reason,
            None if has_skipped => LostBecause::SkippedLoop,
            None if since == NodeId::FIRST
                || (block.is_some()
                    && has_launched
                    && reading.time < self.mark.time
                    && self.is_cudas(block)) =>
            {
                LostBecause::OtherCode
            }
            None if reading.time >= self.mark.time => LostBecause::OtherCode,
            None => {
                if let Some(block) = block {
                    self.graph_mut().stand_at(block);
                }
                return self
                    .graph_mut()
                    .leaf(Making::Unset, reading.width, reading.value);
            }
        };
        self.lost(reading, reason)
    }

    fn is_cudas(&self, block: Option<NodeId>) -> bool {
        matches!(block.map(|block| self.graph()[block].making), Some(Making::Allocated(call)) if self.history().calls[call as usize].function.cuda.is_some())
    }

    /// A node that says how memory came to hold what it did.
    pub(super) fn writer(&mut self, reading: Reading, copies_left: u8) -> NodeId {
        let store = self.last_store_for(reading);
        let since = store.unwrap_or(NodeId::FIRST);
        let call = self
            .calls_between(since, reading.time)
            .find(|(_, call)| self.covers(call, reading.address));
        let call = call.map(|(index, call)| (index, call.at));
        let since = call.map_or(since, |(_, at)| at);
        if let Some(block) = self
            .history()
            .block_at(self.graph(), reading.time, reading.address)
            && let Some(written) =
                self.earlier_kernels_store(reading, since, (block.start, Some(reading.address)))
        {
            return written;
        }
        if let Some(sample) = self.skipped_store(reading, since, false) {
            return sample;
        }
        match (call, store) {
            (Some((index, _)), _) => self.written_by(index, reading, copies_left, None),
            (None, Some(store)) => self.stored_by(store, reading),
            (None, None) if self.is_initial_value(reading) => self.declared_value(reading),
            (None, None) => self.unexplained(reading, NodeId::FIRST, None),
        }
    }

    /// The same, where only the block is known, and the value.
    fn any_writer(&mut self, reading: Reading, start: u64, copies_left: u8) -> NodeId {
        let size = self
            .history()
            .block_at(self.graph(), reading.time, start)
            .map_or(1, |block| block.bytes);
        let is_inside = |span: MovedSpan| {
            self.value(span.pointer)
                .is_some_and(|pointer| pointer.wrapping_sub(start) < size)
        };
        let fills = |call: &LibraryCall| {
            matches!(call.deed, Deed::Move { to: Some(to), .. } if is_inside(to))
                || self.covers(call, start)
        };
        let call = self
            .history()
            .calls_before(reading.time)
            .find(|(_, call)| fills(call));
        let (index, since) = call.map_or((None, NodeId::FIRST), |(index, call)| {
            (Some(index), call.at)
        });
        if let Some(written) = self.earlier_kernels_store(reading, since, (start, None)) {
            return written;
        }
        let Some(index) = index else {
            return self.lost(reading, LostBecause::DeviceMemory);
        };
        // Any element that has the value was made as the one that was read.
        let Deed::Move {
            to: Some(to),
            content: MovedContent::Copy(from),
        } = self.history().calls[index].deed
        else {
            return self.written_by(
                index,
                Reading {
                    address: start,
                    ..reading
                },
                copies_left,
                None,
            );
        };
        let [to, from, length] =
            [to.pointer, from.pointer, from.length].map(|node| self.value(node).unwrap_or(0));
        let memory = self.around.space().memory;
        let mut offsets = (0..length.min(1 << 24)).step_by(reading.width.max(1).into());
        match offsets.find(|offset| {
            reading.value.is_some()
                && memory.integer(from.wrapping_add(*offset), reading.width.into()) == reading.value
        }) {
            Some(offset) => self.written_by(
                index,
                Reading {
                    address: to.wrapping_add(offset),
                    ..reading
                },
                copies_left,
                None,
            ),
            None => self.written_by(
                index,
                Reading {
                    address: to,
                    ..reading
                },
                copies_left,
                Some(LostBecause::DeviceMemory),
            ),
        }
    }

    /// A global that still holds what the program's file gives it.
    fn is_initial_value(&self, reading: Reading) -> bool {
        let Some(loaded) = self
            .around
            .space()
            .module_at(reading.address)
            .filter(|loaded| loaded.is_users())
        else {
            return false;
        };
        let in_file = loaded
            .module
            .bytes_at(loaded.in_file(reading.address))
            .unwrap_or_default();
        let mut bytes = [0; 8];
        for (byte, given) in bytes.iter_mut().zip(in_file) {
            *byte = *given;
        }
        self.follower.has_begun
            && reading.value == Some(low_bytes(u64::from_le_bytes(bytes), reading.width))
    }

    fn declared_value(&mut self, reading: Reading) -> NodeId {
        let space = self.around.space();
        let is_named = space.symbol_at(reading.address).is_some();
        if is_named
            && let Some(line) = space
                .global(reading.address, None)
                .and_then(|variable| variable.declared)
        {
            let at = self.around.location_of(&line, reading.address);
            self.stand_on_line(at.as_ref());
        }
        self.graph_mut()
            .leaf(Making::Constant, reading.width, reading.value)
    }

    fn stored_by(&mut self, store: NodeId, reading: Reading) -> NodeId {
        let node = self.graph()[store];
        let stored = node.stored_bytes(reading.address, reading.width);
        if stored.is_some() && (stored == reading.value || reading.value.is_none()) {
            let offset = (reading.address - node.address) as u8;
            return self
                .graph_mut()
                .part(store, offset, reading.width)
                .unwrap_or(store);
        }
        match self.history().skip_after(store, reading.time) {
            Some(turns) => self.resembling(store, turns.start, reading),
            None if node.value.is_none() => self.resembling(store, store, reading),
            None => match self.unexplained(reading, store, None) {
                unset if self.graph()[unset].making == Making::Unset => {
                    self.lost(reading, LostBecause::OtherCode)
                }
                other => other,
            },
        }
    }

    pub(super) fn resembling(&mut self, sample: NodeId, since: NodeId, reading: Reading) -> NodeId {
        let graph = self.graph_mut();
        graph.stand_at(sample);
        graph.derive(
            Making::Resembles { since },
            reading.width,
            reading.value,
            Some(sample),
        )
    }

    /// With a reason, what it copied is not followed.
    fn written_by(
        &mut self,
        index: usize,
        reading: Reading,
        copies_left: u8,
        lost: Option<LostBecause>,
    ) -> NodeId {
        let LibraryCall { at, deed, .. } = self.history().calls[index];
        self.graph_mut().stand_at(at);
        let earlier = |address: u64| Reading {
            time: at,
            address,
            ..reading
        };
        let (from, value) = match deed {
            _ if let Some(reason) = lost => (Some(self.lost(reading, reason)), reading.value),
            Deed::Move {
                to: Some(to),
                content: MovedContent::Copy(from),
            } if copies_left > 0 => {
                let address = self
                    .value(from.pointer)
                    .unwrap_or(0)
                    .wrapping_add(self.offset_in(to, reading.address).unwrap_or(0));
                let mut source = self.writer(earlier(address), copies_left - 1);
                if self.graph()[source].making == Making::Lost(LostBecause::SkippedLoop) {
                    source = self
                        .store_before_growth(from.pointer, earlier(address))
                        .unwrap_or(source);
                }
                (Some(source), reading.value.or(self.value(source)))
            }
            Deed::Move {
                content: MovedContent::Fill(byte),
                ..
            } => {
                let filled = self
                    .value(byte)
                    .map(|byte| low_bytes(u64::MAX / 255 * (byte & 0xff), reading.width));
                if reading.value.is_some() && reading.value != filled {
                    return self.overwritten(reading, at);
                }
                (Some(byte), filled)
            }
            Deed::Allocate {
                resized: Some(old @ 1..),
                pointer: Some(pointer),
                ..
            } if copies_left > 0 => {
                let offset = reading
                    .address
                    .wrapping_sub(self.value(pointer).unwrap_or(0));
                return self.writer(earlier(old.wrapping_add(offset)), copies_left - 1);
            }
            Deed::Allocate {
                is_zeroed: true, ..
            } if reading.value.unwrap_or(0) == 0 => (None, Some(0)),
            Deed::Allocate {
                is_zeroed: true, ..
            } => return self.overwritten(reading, at),
            Deed::Allocate { pointer, .. } => return self.unexplained(reading, at, pointer),
            _ => (None, reading.value),
        };
        self.graph_mut().stand_at(at);
        self.graph_mut()
            .derive(Making::Written(index as u32), reading.width, value, from)
    }

    /// A container has grown in a loop's later turns. Its elements were made as those were that the
    /// followed turns put in its earlier block.
    fn store_before_growth(&mut self, pointer: NodeId, reading: Reading) -> Option<NodeId> {
        const ELEMENTS: usize = 256;
        self.complete(&[pointer]);
        let graph = self.graph();
        let grown = graph[graph.maker_of(pointer)];
        let (Making::Resembles { since }, Some(earlier)) = (grown.making, grown.inputs[0]) else {
            return None;
        };
        let block = self
            .history()
            .block_at(graph, reading.time, graph[earlier].value?)?;
        let allocated = self.history().calls[block.call?].at;
        let mut sample = None;
        for offset in (0..block.bytes)
            .step_by(reading.width.max(1).into())
            .take(ELEMENTS)
        {
            let address = block.start + offset;
            if let Some(store) = self
                .last_store(reading.time, address)
                .filter(|&store| store > allocated)
            {
                sample = Some(store);
                if self.graph()[store].stored_bytes(address, reading.width) == reading.value {
                    break;
                }
            }
        }
        Some(self.resembling(sample?, since, reading))
    }

    fn overwritten(&mut self, reading: Reading, since: NodeId) -> NodeId {
        let has_skipped = self
            .history()
            .skipped
            .iter()
            .any(|turns| turns.end > since && turns.end <= reading.time);
        self.lost(
            reading,
            if has_skipped {
                LostBecause::SkippedLoop
            } else {
                LostBecause::OtherCode
            },
        )
    }

    /// A store of a loop's followed turns that would have come to this address in a later one.
    /// With `may_overrun`, also past the end of the block in which it began.
    pub(super) fn skipped_store(
        &mut self,
        reading: Reading,
        since: NodeId,
        may_overrun: bool,
    ) -> Option<NodeId> {
        /// So many of a loop's last nodes are looked at.
        const SAMPLE: usize = 50_000;
        /// Outside a block, a loop is taken to fill at most so much.
        const ARRAY_REACH: u64 = 1 << 16;
        let (graph, history) = (self.graph(), self.history());
        let is_between =
            |turns: &&std::ops::Range<NodeId>| turns.end > since && turns.end <= reading.time;
        for turns in history.skipped.iter().rev().filter(is_between).take(64) {
            let mut later: FxHashMap<_, NodeId> = FxHashMap::default();
            for id in graph.between(turns.start, turns.end).rev().take(SAMPLE) {
                let node = &graph[id];
                if node.making != Making::Store
                    || node.inputs[1].is_none()
                    || node.address >= reading.address
                {
                    continue;
                }
                let Some(sample) = later.insert(node.position.spot, id) else {
                    continue;
                };
                let stride = graph[sample].address.wrapping_sub(node.address);
                let distance = reading.address - graph[sample].address;
                if stride == 0 || stride > distance || distance % stride >= node.width.into() {
                    continue;
                }
                let is_in_reach = match history.block_at(graph, turns.end, node.address) {
                    Some(block) => {
                        block.holds(reading.address)
                            || (may_overrun && block.reaches(reading.address))
                    }
                    None => {
                        distance < ARRAY_REACH
                            && history
                                .block_at(graph, reading.time, reading.address)
                                .is_none()
                    }
                };
                if is_in_reach {
                    return Some(self.resembling(sample, turns.start, reading));
                }
            }
        }
        None
    }
}
