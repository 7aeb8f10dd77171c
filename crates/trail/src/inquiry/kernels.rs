//! The trail of a fault in a kernel.

use std::collections::BTreeSet;
use std::rc::Rc;

use cuwhy_debuginfo::operator::{NumberKind, signed};
use cuwhy_evidence::{
    Block, Bytes, DataRace, KernelAccess, KernelFault, KernelLanguage, Location, LostBecause,
    MemoryAction, ObjectKind, Place, Problem, Stack, ThreadNumber, Trail, TrailEnd, TrailTopic,
};

use super::origins::split_address;
use super::{Inquiry, Reader};
use crate::graph::{Making, NodeId};
use crate::history::SizedBlock;
use crate::kernel::{self, BadAccess, DeviceAction, LaunchValues, Replayed, ThreadPlace, Watch};
use crate::slips::{FaultyAccess, Misfit};
use crate::steps::TrailBuilder;

impl Inquiry<'_> {
    pub(super) fn why_lost(&self) -> LostBecause {
        let skipped = (!self.history().skipped.is_empty()).then_some(LostBecause::SkippedLoop);
        let reason = self.around.why_not_followed().or(self.history().cut_short);
        reason.or(skipped).unwrap_or(LostBecause::OtherCode)
    }

    /// Its size has the node of the followed call that allocated it, or of one like that.
    pub(super) fn sized(&mut self, block: &Block) -> SizedBlock {
        let (start, bytes) = (block.start.0, block.size.0);
        let mut like = None;
        for index in (0..self.history().calls.len()).rev() {
            if let Some(found) = self.history().block_of_call(self.graph(), index)
                && (found.start == start || like.is_none() || found.bytes == bytes)
                && self.has_stack(self.history().calls[index].at, &block.allocated)
            {
                if (found.start, found.bytes) == (start, bytes) {
                    return found;
                }
                like = like
                    .filter(|earlier: &SizedBlock| earlier.bytes == bytes)
                    .or(Some(found));
            }
        }
        let size = match like {
            Some(like) => {
                let turns = self.history().skip_after(like.size, self.graph().now());
                let reading = super::memory::Reading {
                    time: like.size,
                    address: 0,
                    width: 8,
                    value: Some(bytes),
                };
                self.resembling(
                    like.size,
                    turns.map_or(NodeId::FIRST, |turns| turns.start),
                    reading,
                )
            }
            None => {
                let reason = self.why_lost();
                self.stand_in_stack(&block.allocated);
                let lost = self.graph_mut().leaf(Making::Lost(reason), 8, Some(bytes));
                self.graph_mut()
                    .derive(Making::Argument(0), 8, Some(bytes), Some(lost))
            }
        };
        SizedBlock {
            start,
            bytes,
            size,
            call: None,
        }
    }

    /// The steps of the instruction at which a kernel went wrong.
    fn steps_of(&self, fault: &KernelFault, writes: Option<bool>) -> Vec<usize> {
        let Some(frame) = fault.stack.0.first() else {
            return Vec::new();
        };
        let mut found = Vec::new();
        for (index, step) in self.code.steps.iter().enumerate() {
            let is_of_its_sort = match &step.action {
                DeviceAction::Access(access) => Some(access.writes) == writes,
                DeviceAction::Trap => writes.is_none(),
                _ => false,
            };
            if is_of_its_sort
                && step.instruction as u64 == frame.offset
                && self
                    .code
                    .frames(index)
                    .first()
                    .is_some_and(|own| self.around.frame_on_gpu(own).location == frame.location)
            {
                found.push(index);
            }
        }
        found
    }

    /// Turns a fault of which the GPU has only said "illegal instruction" into what was found behind it.
    pub fn illegal_instruction(mut self, fault: &mut KernelFault) -> Trail {
        let Problem::Unlocated { others, .. } = &fault.problem else {
            return Trail::default();
        };
        let mut trail = TrailBuilder::default();
        for launch in [vec![fault.launch.clone()], others.clone()].concat() {
            let Some(kernel) = self.load_kernel(&launch.symbol) else {
                continue;
            };
            let call = self.call_of_launch(&launch);
            let values = self.launch_values(kernel, call, Some(&launch), None);
            let found = self.on_gpu(values.at, |code, graph, memory| {
                kernel::find_left_out(code, &values, graph, memory)
            });
            let Some(found) = found else {
                continue;
            };
            let frames = self.code.frames(found.step);
            fault.stack = Stack(
                frames
                    .iter()
                    .map(|frame| self.around.frame_on_gpu(frame))
                    .collect(),
            );
            (fault.launch, fault.block, fault.thread) =
                (launch, found.place.block, found.place.thread);
            fault.problem = Problem::LeftOut {
                lane: found.lane as u32,
                mask: found.mask.bits as u32,
                is_a_guess: found.is_a_guess,
            };
            if let Some(mask) = found.mask.node {
                trail.add(&mut self, TrailTopic::Value, mask);
                trail.origins.extend(self.birth_of(TrailTopic::Value, mask));
            }
            break;
        }
        trail.finish(&mut self)
    }

    /// `kernel` is its name in the PTX.
    pub fn kernel_fault(mut self, fault: &KernelFault, kernel: &str) -> Trail {
        let access = match &fault.problem {
            Problem::Access(access) if access.size != Bytes::ZERO => Some(&**access),
            Problem::Race(race) => return self.race(fault, race, kernel),
            Problem::Assert { .. } | Problem::Trap => None,
            _ => return Trail::default(),
        };
        let block = match access.map(|access| (&access.object, &access.place)) {
            Some((None, Place::Block { block, .. })) => Some(block),
            _ => None,
        };
        let sized = block.map(|block| self.sized(block));
        let mut trail = TrailBuilder::default();
        match self.replay(fault, kernel, access, sized) {
            Some((launch, replayed)) => match access {
                Some(access) => {
                    self.explain_access(&mut trail, fault, access, (&launch, &replayed), sized)
                }
                None => self.add_tests(&mut trail, replayed.address),
            },
            None => {
                let at = fault.stack.user_location().cloned();
                trail.ends.push(TrailEnd {
                    topic: TrailTopic::Index,
                    at,
                    reason: LostBecause::NotReplayed,
                });
                if let Some(sized) = sized {
                    trail.add_size(&mut self, sized);
                }
            }
        }
        if let Some(block) = block {
            trail.add_release(block);
        }
        trail.finish(&mut self)
    }

    /// How each of the two threads has come to the same address.
    fn race(mut self, fault: &KernelFault, race: &DataRace, kernel: &str) -> Trail {
        let mut trail = TrailBuilder::default();
        let earlier = KernelFault {
            block: race.earlier.block,
            thread: race.earlier.thread,
            stack: race.earlier.stack.clone(),
            ..fault.clone()
        };
        let mut slip = None;
        for (fault, action) in [(fault, race.action), (&earlier, race.earlier.action)] {
            let access = KernelAccess {
                writes: action != MemoryAction::Read,
                ..race.access.clone()
            };
            if let Some((launch, replayed)) = self.replay(fault, kernel, Some(&access), None)
                && !replayed.is_solved
            {
                self.complete(&[replayed.address]);
                trail.add_address(
                    &mut self,
                    (replayed.at, replayed.address),
                    access.element_size.0,
                );
                let racer = ThreadPlace {
                    block: fault.block,
                    thread: fault.thread,
                };
                // A survey counts only the collisions in global memory.
                if slip.is_none() && access.object.is_none() {
                    slip = self.shared_index(&launch, racer);
                }
            }
        }
        let mut trail = trail.finish(&mut self);
        trail.slips.extend(slip);
        // The cause does not rest on these values.
        trail.ends.clear();
        trail
    }

    fn replay(
        &mut self,
        fault: &KernelFault,
        name: &str,
        access: Option<&KernelAccess>,
        sized: Option<SizedBlock>,
    ) -> Option<(Rc<LaunchValues>, Replayed)> {
        // Where its shape and its parameters came from is not known.
        if fault.launch.is_from_kernel {
            return None;
        }
        let kernel = self.load_kernel(name)?;
        let call = self.call_of_launch(&fault.launch);
        let launch = Rc::new(self.launch_values(kernel, call, Some(&fault.launch), sized));
        let target = access.map(|access| match &access.object {
            Some(object)
                if !matches!(
                    object.kind,
                    ObjectKind::Heap | ObjectKind::FreedHeap | ObjectKind::Registered
                ) =>
            {
                (access.address.offset_from(object.start) as u64, true)
            }
            _ => (access.address.0, false),
        });
        let place = ThreadPlace {
            block: fault.block,
            thread: fault.thread,
        };
        let wanted = BadAccess {
            place,
            steps: self.steps_of(fault, access.map(|access| access.writes)),
            target,
        };
        let replayed = self.on_gpu(launch.at, |code, graph, memory| {
            kernel::replay(code, &launch, graph, memory, &wanted)
        })?;
        for &load in &replayed.outside_loads {
            let is_in_a_loop = matches!(self.graph()[load].position.spot, crate::graph::CodeSpot::Gpu(step) if self.code.is_in_a_loop(step as usize));
            let reader = Reader {
                launch: launch.clone(),
                block: fault.block,
                is_address_sure: !(replayed.is_solved && is_in_a_loop),
            };
            self.readers.insert(load, reader);
        }
        Some((launch, replayed))
    }

    /// For an assert: the test that failed.
    pub(super) fn add_tests(&mut self, trail: &mut TrailBuilder, at: NodeId) {
        if let Some(branch) = self.graph()[at].guard {
            trail.add(self, TrailTopic::Value, branch);
        }
    }

    fn explain_access(
        &mut self,
        trail: &mut TrailBuilder,
        fault: &KernelFault,
        access: &KernelAccess,
        (launch, replayed): (&Rc<LaunchValues>, &Replayed),
        sized: Option<SizedBlock>,
    ) {
        let address = replayed.address;
        self.complete(&[address]);
        if self.line_of(replayed.at).is_none() {
            trail.merged_lines = self.lines_without_code(replayed.step);
        }
        let (pointer, _) = split_address(self.graph(), address);
        let is_live = access.object.is_some()
            || access
                .place
                .live_block()
                .is_some_and(|block| block.memory != cuwhy_evidence::Memory::Heap);
        trail.pointer_name = self.name_on_cpu(pointer);
        if !is_live {
            return self.explain_pointer(trail, pointer, None);
        }
        let Some(block) =
            sized.or_else(|| self.variable_as_block(access, launch, (replayed.at, address)))
        else {
            return;
        };
        let offset = self.value(address).unwrap_or(0).wrapping_sub(block.start);
        if access.address.misalignment(access.size) != Bytes::ZERO && offset < block.bytes {
            trail.add(self, TrailTopic::Pointer, address);
            trail
                .origins
                .extend(self.odd_offset(address, access.size.0));
            return;
        }

        let indices = trail.add_address(self, (replayed.at, address), access.element_size.0);
        // Once a value has been worked out from the address, the turn of a loop is a guess.
        let guards = if replayed.is_solved && self.code.is_in_a_loop(replayed.step) {
            Vec::new()
        } else {
            trail.add_guards(self, replayed.at, &indices)
        };
        let shape = self.shape_behind(launch, &[&indices[..], &guards[..]].concat());
        for &size in &shape {
            trail.add(self, TrailTopic::Shape, size);
        }
        if self.graph()[block.size].position != self.graph()[replayed.at].position {
            trail.add_size(self, block);
        }
        if let Some(origin) = self.origin_of_index(&indices) {
            trail.origins.push(origin);
            return;
        }
        let place = ThreadPlace {
            block: fault.block,
            thread: fault.thread,
        };
        let watch = Watch {
            step: replayed.step,
            place,
            owner: None,
            ends_at_fault: false,
        };
        let element = self.element_size(fault, access);
        let misfit = Misfit {
            access: FaultyAccess::Kernel {
                launch: launch.clone(),
                watch,
            },
            at: replayed.at,
            address,
            length: None,
            width: access.size.0,
            element,
            block,
            guards,
            shape,
        };
        let mut verdict = self.judge(&misfit);
        if fault.launch.language == KernelLanguage::Triton {
            // The usual slips are of C's threads, and Triton's compiler has written those.
            verdict.slips = self.missing_mask(&misfit).into_iter().collect();
        }
        trail.add_verdict(verdict);
    }

    /// A step that the compiler has merged from several lines has none. Those lines come after the
    /// code before it, and are left with no code of their own.
    fn lines_without_code(&self, merged: usize) -> Vec<Location> {
        const LINE_LIMIT: usize = 64;
        let function = &self.code.functions[self.code.steps[merged].function];
        let line_of = |step: usize| {
            self.around
                .frame_on_gpu(self.code.frames(step).first()?)
                .location
        };
        let Some(before) = (function.steps.start..merged).rev().find_map(line_of) else {
            return Vec::new();
        };
        let in_its_file = function
            .steps
            .clone()
            .filter_map(line_of)
            .filter(|at| at.file == before.file);
        let with_code: BTreeSet<_> = in_its_file.map(|at| at.line).collect();
        let later = (before.line..with_code.last().copied().unwrap_or(0)).take(LINE_LIMIT);
        let mut lines: Vec<_> = later.filter(|line| !with_code.contains(line)).collect();
        if lines.is_empty() {
            // It is merged from a test and from what that guards.
            lines = vec![before.line, before.line.saturating_add(1)];
        }
        lines
            .into_iter()
            .map(|line| Location {
                line,
                ..before.clone()
            })
            .collect()
    }

    fn element_size(&self, fault: &KernelFault, access: &KernelAccess) -> u64 {
        if let Some(shape) = access
            .place
            .shape()
            .filter(|_| !fault.launch.language.is_cuda())
        {
            return shape.element_size.0;
        }
        let declared = match access.holder {
            cuwhy_evidence::Holder::Parameter { index, .. } => fault
                .launch
                .parameters
                .get(index)
                .and_then(|parameter| parameter.pointee.as_ref()),
            _ => None,
        };
        declared
            .map_or(access.element_size, |pointee| pointee.size)
            .0
    }

    /// With the addresses that it has in the replay.
    fn variable_as_block(
        &mut self,
        access: &KernelAccess,
        launch: &LaunchValues,
        (at, address): (NodeId, NodeId),
    ) -> Option<SizedBlock> {
        let object = access.object.as_ref()?;
        let start = self
            .value(address)?
            .wrapping_sub(access.address.offset_from(object.start) as u64);
        let start = cuwhy_debuginfo::operator::low_bytes(start, self.graph()[address].width);
        let size = match object.kind {
            ObjectKind::DynamicShared => launch.shape[6].node?,
            _ => {
                // PTX has no line for a declaration, so a slip in this size is put at the access.
                self.graph_mut().stand_at(at);
                self.graph_mut()
                    .leaf(Making::Constant, 8, Some(object.size.0))
            }
        };
        Some(SizedBlock {
            start,
            bytes: object.size.0,
            size,
            call: None,
        })
    }

    /// The launch's sizes that decide how far these values go.
    fn shape_behind(&mut self, launch: &LaunchValues, values: &[NodeId]) -> Vec<NodeId> {
        let mut sizes = Vec::new();
        for id in self.complete(values) {
            let index = match self.graph()[id].making {
                Making::Thread(ThreadNumber::Block(axis)) => axis,
                Making::Thread(ThreadNumber::Thread(axis)) => 3 + axis,
                _ => continue,
            };
            sizes.extend(launch.shape[usize::from(index)].node);
        }
        sizes.sort_unstable();
        sizes.dedup();
        sizes
    }

    /// An index that is wrong whatever the array's size: a product that has overflowed, or a -1 that
    /// stands for "none".
    pub(super) fn origin_of_index(
        &mut self,
        indices: &[NodeId],
    ) -> Option<cuwhy_evidence::ValueOrigin> {
        for &index in indices {
            let node = self.graph()[index];
            let number = signed(node.value.unwrap_or(0), node.width);
            let is_wild = !(0..1 << 31).contains(&number);
            if !is_wild {
                continue;
            }
            if let Some(origin) = self.overflow_in(TrailTopic::Index, index, NumberKind::Signed) {
                return Some(origin);
            }
            for id in self.complete(&[index]) {
                let node = self.graph()[id];
                // A -1 in the arithmetic itself is an offset. One that was kept in memory is a mark.
                let is_kept = node.making == Making::Load
                    && node
                        .value
                        .is_some_and(|value| signed(value, node.width) == -1);
                if is_kept && let Some(origin) = self.birth_of(TrailTopic::Index, id) {
                    return Some(origin);
                }
            }
        }
        None
    }
}
