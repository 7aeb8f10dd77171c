//! The trail of a call that failed, or that misused memory.

use cuwhy_debuginfo::operator::{NumberKind, signed};
use cuwhy_evidence::{
    Call, Frame, Launch, LibraryFault, Operand, OriginMaking, Place, RefusedArgument, Stack, Trail,
    TrailTopic, ValueOrigin,
};

use super::Inquiry;
use super::launches::shape_of;
use super::origins::split_address;
use crate::graph::{Making, NodeId};
use crate::history::{Deed, MovedContent, MovedSpan, SizedBlock};
use crate::host::Recalled;
use crate::slips::{FaultyAccess, Misfit};
use crate::steps::TrailBuilder;

/// No machine has this much memory.
const HUGE: u64 = 1 << 46;

impl Inquiry<'_> {
    /// An optimised function whose last act is a call leaves no frame. This puts it back.
    fn restore_caller(&mut self, call: usize, stack: &mut Stack) -> Option<()> {
        let line = self.line_of(self.history().calls[call].at)?;
        let depth = stack
            .0
            .iter()
            .position(|frame| frame.is_users && frame.location.is_some())?;
        if line.caller == stack.0[depth].location {
            let lost = Frame {
                function: line.function,
                location: Some(line.at),
                ..stack.0[depth].clone()
            };
            stack.0.insert(depth, lost);
        }
        Some(())
    }

    /// For the call that the thread is in. `launch` is what it asked for, if it is a launch.
    pub fn call(
        mut self,
        call: &mut Call,
        launch: Option<&Launch>,
        refused: Option<RefusedArgument>,
    ) -> Trail {
        let mut trail = TrailBuilder::default();
        if let Some(Recalled::Call(index)) = self.present(None) {
            self.restore_caller(index, &mut call.stack);
            match (refused, call.library_fault) {
                (Some(refused), _) => self.explain_argument(&mut trail, index, refused.position),
                (None, Some(fault)) => self.explain_library_fault(&mut trail, index, call, fault),
                (None, None) => self.explain_call(&mut trail, index, call, launch),
            }
        }
        for operand in &call.operands {
            if let Place::Block { block, .. } = &operand.place {
                trail.add_release(block);
            }
        }
        trail.finish(&mut self)
    }

    fn argument_of(&self, call: usize, position: usize) -> Option<NodeId> {
        let call = &self.history().calls[call];
        *call
            .arguments
            .get(call.function.cuda?.function().word_of(position)?)?
    }

    fn explain_argument(&mut self, trail: &mut TrailBuilder, call: usize, position: usize) {
        if let Some(value) = self.argument_of(call, position) {
            trail.add(self, TrailTopic::Value, value);
            let birth = self.birth_of(TrailTopic::Value, value);
            trail.origins.extend(birth.map(|origin| ValueOrigin {
                argument: Some(position),
                ..origin
            }));
        }
    }

    /// A library's call has many arguments, and only these matter.
    fn explain_library_fault(
        &mut self,
        trail: &mut TrailBuilder,
        index: usize,
        call: &Call,
        fault: LibraryFault,
    ) {
        for operand in &call.operands {
            if let Some(pointer) = self.argument_of(index, operand.argument) {
                self.explain_pointer(trail, pointer, Some(operand.argument));
            }
        }
        match fault {
            LibraryFault::UnknownHandle => {
                if let Some(handle) = self.argument_of(index, 0) {
                    self.explain_pointer(trail, handle, Some(0));
                }
            }
            LibraryFault::IllegalValue { position, .. } => {
                self.explain_argument(trail, index, position)
            }
            LibraryFault::Outside(shape) => {
                if let Some(position) = shape.pitch_position {
                    self.explain_argument(trail, index, position);
                }
            }
            LibraryFault::ScalarOnDevice => {}
        }
    }

    /// Whether it was read from memory that nothing had set.
    fn is_unset(&mut self, address: NodeId) -> bool {
        self.complete(&[address]);
        let (pointer, _) = split_address(self.graph(), address);
        self.birth_of(TrailTopic::Pointer, pointer)
            .is_some_and(|birth| birth.making == OriginMaking::Unset)
    }

    pub(super) fn explain_call(
        &mut self,
        trail: &mut TrailBuilder,
        index: usize,
        call: &Call,
        launch: Option<&Launch>,
    ) {
        let at = self.history().calls[index].at;
        match self.history().calls[index].deed {
            Deed::Allocate { size, .. }
                if call
                    .arguments
                    .iter()
                    .any(|argument| Some(argument.value) == self.value(size)) =>
            {
                trail.add(self, TrailTopic::Size, size);
                trail
                    .origins
                    .extend(self.origin_of_size(TrailTopic::Size, size));
            }
            Deed::Launch(seen) if let Some(launch) = launch => {
                let real = seen.shape.into_iter().zip(shape_of(launch));
                let sizes: Vec<_> = real
                    .map(|(node, size)| (self.value(node) == Some(size)).then_some(node))
                    .collect();
                self.explain_shape(trail, &sizes);
            }
            Deed::Move { to, content } => {
                let from = if let MovedContent::Copy(from) = content {
                    Some(from)
                } else {
                    None
                };
                let spans: Vec<_> = to.into_iter().chain(from).collect();
                self.explain_move(trail, at, &spans, &call.operands);
            }
            Deed::Release { pointer }
                if call
                    .operands
                    .first()
                    .is_some_and(|operand| Some(operand.address.0) == self.value(pointer)) =>
            {
                self.explain_pointer(trail, pointer, Some(0));
                trail.origins.extend(self.copy_of_released(index, pointer));
                trail.add_innermost_guard(self, at);
                trail.add_caller(self, TrailTopic::Release, at);
                trail.origins.extend(self.allocation_into_copy(pointer));
            }
            Deed::Other => {
                for (position, argument) in call.arguments.iter().enumerate() {
                    let Some(value) = self.argument_of(index, position) else {
                        continue;
                    };
                    if call
                        .operands
                        .iter()
                        .any(|operand| operand.argument == position)
                    {
                        self.explain_pointer(trail, value, Some(position));
                        trail.add_innermost_guard(self, at);
                    } else if self.value(value) == Some(argument.value) {
                        trail.add(self, TrailTopic::Value, value);
                    }
                }
            }
            _ => {}
        }
    }

    pub(super) fn explain_pointer(
        &mut self,
        trail: &mut TrailBuilder,
        address: NodeId,
        argument: Option<usize>,
    ) {
        self.complete(&[address]);
        trail.add(self, TrailTopic::Pointer, address);
        let (pointer, _) = split_address(self.graph(), address);
        let origin = self
            .lost_allocation(pointer)
            .or_else(|| self.birth_of(TrailTopic::Pointer, pointer));
        trail
            .origins
            .extend(origin.map(|origin| ValueOrigin { argument, ..origin }));
        trail.origins.extend(self.unset_among_set(pointer));
        trail.origins.extend(self.overwritten_by(pointer));
        trail.origins.extend(self.stale_copy(pointer));
        trail.origins.extend(self.upload_of(pointer));
        // An allocation has failed, perhaps for its size.
        if let Making::Returned(call) = self.graph()[self.graph().maker_of(pointer)].making
            && let Deed::Allocate { size, .. } = self.history().calls[call as usize].deed
        {
            trail.add(self, TrailTopic::Size, size);
            trail
                .origins
                .extend(self.origin_of_size(TrailTopic::Size, size));
        }
    }

    fn origin_of_size(&mut self, topic: TrailTopic, size: NodeId) -> Option<ValueOrigin> {
        let is_huge = |value: u64, width: u8| signed(value, width) < 0 || value >= HUGE;
        if !is_huge(self.value(size)?, 8) {
            return None;
        }
        self.complete(&[size]);
        self.origin_of_bad(topic, size, is_huge)
    }

    /// Of the grid, the block and the shared memory, where they were followed.
    fn explain_shape(&mut self, trail: &mut TrailBuilder, sizes: &[Option<NodeId>]) {
        const LIMITS: [u64; 7] = [i32::MAX as u64, 65_535, 65_535, 1024, 1024, 64, 48 << 10];
        let mut has_found_one = false;
        for (index, (node, limit)) in sizes.iter().zip(LIMITS).enumerate() {
            let Some((node, value)) = node.and_then(|node| Some((node, self.value(node)?))) else {
                continue;
            };
            let is_zero = value == 0 && index < 6;
            if is_zero || value > limit {
                has_found_one = true;
                trail.add(self, TrailTopic::Shape, node);
                let is_bad = |value: u64, _| if is_zero { value == 0 } else { value > limit };
                trail
                    .origins
                    .extend(self.origin_of_bad(TrailTopic::Shape, node, is_bad));
            }
        }
        if !has_found_one {
            for node in sizes[3..6].iter().flatten() {
                if self.value(*node) != Some(1) {
                    trail.add(self, TrailTopic::Shape, *node);
                }
            }
        }
    }

    /// The block or the variable that a place is in.
    pub(super) fn home_of(&mut self, place: &Place, address: u64) -> Option<SizedBlock> {
        match place {
            Place::Block { block, .. } if block.freed.is_none() => Some(self.sized(block)),
            Place::Variable { variable, offset } if !variable.is_pointer => {
                let bytes = variable.size?.0;
                self.stand_on_line(variable.declared.as_ref());
                let size = self.graph_mut().leaf(Making::Constant, 8, Some(bytes));
                Some(SizedBlock {
                    start: address.wrapping_sub(offset.0),
                    bytes,
                    size,
                    call: None,
                })
            }
            _ => None,
        }
    }

    /// The memory that one end of a copy was meant for, if it does not stay in that.
    fn block_left_by(&mut self, operand: &Operand, span: MovedSpan) -> Option<SizedBlock> {
        if let Place::Block { .. } | Place::Variable { .. } = operand.place {
            return self
                .home_of(&operand.place, operand.address.0)
                .filter(|_| operand.overruns());
        }
        // It starts far outside, so only the pointer's own past tells.
        self.complete(&[span.pointer]);
        let graph = self.graph();
        let (pointer, _) = split_address(graph, span.pointer);
        let Making::Allocated(call) = graph[graph.maker_of(pointer)].making else {
            return None;
        };
        let block = self.history().block_of_call(graph, call as usize)?;
        let is_live = self.history().release_of(graph, block).is_none();
        (is_live && !block.reaches(operand.address.0)).then_some(block)
    }

    fn explain_move(
        &mut self,
        trail: &mut TrailBuilder,
        at: NodeId,
        spans: &[MovedSpan],
        operands: &[Operand],
    ) {
        let mut known = Vec::new();
        for operand in operands {
            let is_its_span = |span: &&MovedSpan| {
                self.value(span.pointer) == Some(operand.address.0)
                    && self.value(span.length) == Some(operand.length.0)
            };
            known.extend(spans.iter().find(is_its_span).map(|&span| (operand, span)));
        }
        // Junk may point anywhere, also into something that is too small.
        let has_junk = known.iter().any(|&(_, span)| self.is_unset(span.pointer));
        let mut suspects = known.iter().filter(|_| !has_junk);
        let Some((operand, span, block)) = suspects
            .find_map(|&(operand, span)| Some((operand, span, self.block_left_by(operand, span)?)))
        else {
            for (operand, span) in known {
                self.explain_pointer(trail, span.pointer, Some(operand.argument));
            }
            return;
        };
        let mut others = Vec::new();
        for (other, span) in known {
            if !std::ptr::eq(other, operand) {
                others.extend(
                    self.home_of(&other.place, other.address.0)
                        .map(|block| (span, block)),
                );
            }
        }
        let element = operand.pointee.as_ref().map_or(1, |pointee| pointee.size.0);
        self.explain_long_move(trail, (at, span), (block, element), others);
    }

    /// `others` are the call's other ends.
    pub(super) fn explain_long_move(
        &mut self,
        trail: &mut TrailBuilder,
        (at, span): (NodeId, MovedSpan),
        (block, element): (SizedBlock, u64),
        others: Vec<(MovedSpan, SizedBlock)>,
    ) {
        trail.add(self, TrailTopic::Length, span.length);
        let indices = trail.add_address(self, (at, span.pointer), element);
        let guards = trail.add_guards(self, at, &indices);
        trail.add_size(self, block);
        let origin = self.origin_of_size(TrailTopic::Length, span.length);
        if let Some(origin) =
            origin.or_else(|| self.overflow_in(TrailTopic::Size, block.size, NumberKind::Unsigned))
        {
            return trail.origins.push(origin);
        }
        let access = FaultyAccess::Copy { others };
        let misfit = Misfit {
            access,
            at,
            address: span.pointer,
            length: Some(span.length),
            width: 0,
            element,
            block,
            guards,
            shape: Vec::new(),
        };
        trail.add_verdict(self.judge(&misfit));
    }
}
