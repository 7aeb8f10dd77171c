//! Reads back how a thread came to its present values, where the look-ahead did not see that: in a
//! loop's later turns, in a thread that is not followed, or in a core file.
//!
//! Each frame's function is evaluated again, outermost first, along the instructions that must have
//! run before its current one. Memory has the last word: a store counts only if its value is there.

use std::rc::Rc;

use cuwhy_debuginfo::lifted::{
    LiftedInstruction, MachineAddress, MachineFlow, MachineInput, MachineSlot, MachineStep,
};
use cuwhy_debuginfo::x86_64::convention::{FRAME, GENERAL_SLOTS, KEPT_BY_CALLS, RED_ZONE, STACK};
use cuwhy_debuginfo::{CodeAddress, MachineFrame, Space};

use super::code::{CalledCode, LiftedFunction};
use super::follower::Follower;
use super::library::RuntimeState;
use super::look_ahead::Record;
use super::processor::{Halt, MachineState, Overlay, Processor, Touch};
use super::strand::Absence;
use crate::cells::Cells;
use crate::flow::OpenBranches;
use crate::graph::{Making, NodeId, Tracked};
use crate::history::History;

/// Only so many of the innermost frames are read back.
const FRAME_LIMIT: usize = 16;
/// A call that has returned is evaluated again for at most so many instructions.
const CALL_LIMIT: u32 = 2_000;
const DEPTH_LIMIT: usize = 32;
const TOTAL_LIMIT: u32 = 200_000;

/// What a thread is doing in the innermost of the user's code.
#[derive(Clone, Copy)]
pub(crate) enum Recalled {
    /// By its index in the history.
    Call(usize),
    Access(Touch),
    /// The nodes that the current instruction makes start here.
    Other(NodeId),
}

struct Recall<'a> {
    record: &'a mut Record,
    space: Space<'a>,
    state: MachineState,
    own: Cells,
    /// The calls that are met on the way, but for the last, are no news.
    met: History,
    runtime: RuntimeState,
    floor: u64,
    work_left: u32,
}

impl Follower {
    /// `frames` are the thread's, innermost first. `address` is the one at which it faulted.
    pub(crate) fn present(
        &mut self,
        thread: i32,
        space: Space,
        frames: &[MachineFrame],
        address: Option<u64>,
    ) -> Option<Recalled> {
        let code = &mut self.record.code;
        let mut followed = Vec::new();
        for frame in frames {
            if let Some(function) = code.around(space, frame.code_address())
                && frame.base.is_some()
            {
                followed.push((frame, function));
            }
        }
        // What lies inside a library's function is the library's, even in the user's own file.
        let mut is_library = |frame: &MachineFrame| {
            space.module_at(frame.code_address()).is_some_and(|loaded| {
            let start = loaded.function_range(frame.code_address()).map(|range| range.start);
            start.is_some_and(|start| matches!(code.at(space, start), CalledCode::Library(function) if function.cuda.is_some()))
        })
        };
        if let Some(outermost) = frames.iter().rfind(|frame| is_library(frame)) {
            followed.retain(|(frame, _)| frame.stack_pointer() > outermost.stack_pointer());
        }
        followed.truncate(FRAME_LIMIT);
        let (innermost, _) = followed.first()?;
        if let Some(foreseen) = self.foreseen(thread, innermost, address) {
            return Some(foreseen);
        }
        let mut recall = Recall {
            record: &mut self.record,
            space,
            state: MachineState::default(),
            own: Cells::default(),
            met: History::default(),
            runtime: RuntimeState::default(),
            floor: 0,
            work_left: TOTAL_LIMIT,
        };
        recall.record.graph.position = Default::default();
        recall.record.graph.guard = None;
        let mut found = None;
        for (depth, (frame, function)) in followed.iter().enumerate().rev() {
            found = recall.frame(frame, function, (depth == 0).then_some(address));
        }
        found
    }

    /// What the look-ahead has left the thread to do, if that is what it is doing.
    fn foreseen(
        &self,
        thread: i32,
        frame: &MachineFrame,
        address: Option<u64>,
    ) -> Option<Recalled> {
        let appointment = self.strands.get(&thread)?.appointment.as_ref()?;
        let place = appointment.places[0];
        match appointment.absence {
            Absence::Calling(index)
                if frame.is_in_call && place.address == CodeAddress(frame.pc()) =>
            {
                Some(Recalled::Call(index))
            }
            Absence::Running(Some(touch))
                if !frame.is_in_call
                    && address?.wrapping_sub(touch.address) < touch.width.into() =>
            {
                Some(Recalled::Access(touch))
            }
            _ => None,
        }
    }
}

/// The place in its frame that an instruction stores to.
fn stored_slot(function: &LiftedFunction, index: usize) -> Option<MachineAddress> {
    function.instructions[index]
        .steps
        .iter()
        .find_map(|step| match *step {
            MachineStep::Store { address, .. } if address.base == FRAME.into() => Some(address),
            _ => None,
        })
}

impl Recall<'_> {
    fn processor(
        &mut self,
        watched: Option<u64>,
    ) -> (Processor<'_>, &mut History, &mut RuntimeState) {
        let processor = Processor {
            state: &mut self.state,
            graph: &mut self.record.graph,
            cells: &mut self.record.cells,
            memory: self.space.memory,
            overlay: Overlay::Behind {
                own: &mut self.own,
                floor: self.floor,
                watched,
            },
        };
        (processor, &mut self.met, &mut self.runtime)
    }

    /// `fault` is given for the innermost frame, with the address if there is one.
    fn frame(
        &mut self,
        frame: &MachineFrame,
        function: &Rc<LiftedFunction>,
        fault: Option<Option<u64>>,
    ) -> Option<Recalled> {
        let base = frame.base?;
        let current = function.index_around(frame.code_address())?;
        let flow = self.record.code.flow(self.space, function);
        let mut way: Vec<_> = flow.way_to(current).collect();
        way.reverse();
        // A slot that is also set off this way may have been set there last.
        let mut sorted_way = way.clone();
        sorted_way.sort_unstable();
        let is_aside = |index: &usize| sorted_way.binary_search(index).is_err();
        let doubtful: Vec<_> = (0..function.instructions.len())
            .filter(is_aside)
            .filter_map(|index| stored_slot(function, index))
            .collect();

        self.floor =
            frame
                .stack_pointer()
                .saturating_sub(if frame.is_in_call { 0 } else { RED_ZONE });
        self.state.set(STACK, Tracked::plain(base.wrapping_sub(8)));
        // Earlier calls have used this part of the stack for their own frames.
        self.own.forget(self.floor..base);
        let graph = &mut self.record.graph;
        let activation = graph.join_activation(base);
        let began = graph.now();
        let mut branches = OpenBranches::below(graph.guard);
        for &index in &way {
            branches.arrive(index);
            self.record.graph.position.activation = Some(activation);
            self.record.graph.guard = branches.innermost();
            for aside in flow.aside_before(index) {
                self.doubt_registers(&function.instructions[aside]);
            }
            if index == current {
                break;
            }
            let instruction = &function.instructions[index];
            if stored_slot(function, index).is_some_and(|slot| doubtful.contains(&slot)) {
                continue;
            }
            self.processor(None).0.run(instruction).ok()?;
            match instruction.flow {
                MachineFlow::Branch { condition, .. } => {
                    let condition = self.state.get(condition);
                    if condition.node.is_some() {
                        let node = self.record.graph.derive(
                            Making::Branch,
                            1,
                            condition.value(1),
                            condition.node,
                        );
                        branches.open(index, flow.meeting(index), node);
                    }
                }
                MachineFlow::Call(target) => self.returned_call(target, instruction.next),
                _ => {}
            }
        }
        self.take_registers(frame, began);
        self.current(function, current, fault)
    }

    /// Where ways meet, a register may have been set on another.
    fn doubt_registers(&mut self, aside: &LiftedInstruction) {
        for step in &aside.steps {
            if let MachineStep::Move { result, .. }
            | MachineStep::Merge { result, .. }
            | MachineStep::Forget(result) = *step
                && result != STACK
            {
                self.state.set(result, Tracked::UNKNOWN);
            }
        }
        if let MachineFlow::Call(_) = aside.flow {
            self.state.lose_to_call();
        }
    }

    fn take_registers(&mut self, frame: &MachineFrame, since: NodeId) {
        for slot in (0..GENERAL_SLOTS).map(MachineSlot) {
            let Some(real) = frame.register(slot.0.into()) else {
                continue;
            };
            let recalled = self.state.get(slot);
            let node = match recalled.node {
                Some(node) if recalled.value(8).is_none() => Some(self.record.graph.derive(
                    Making::Resembles { since },
                    8,
                    Some(real),
                    Some(node),
                )),
                node if recalled.bits == real => node,
                _ => None,
            };
            self.state.set(slot, Tracked::new(Some(real), node));
        }
    }

    /// The instruction that the frame is in.
    fn current(
        &mut self,
        function: &LiftedFunction,
        index: usize,
        fault: Option<Option<u64>>,
    ) -> Option<Recalled> {
        let instruction = &function.instructions[index];
        let start = self.record.graph.now();
        if let Err(Halt::Unreachable(touch)) = self.processor(fault.flatten()).0.run(instruction) {
            return Some(Recalled::Access(touch));
        }
        let MachineFlow::Call(target) = instruction.flow else {
            return Some(Recalled::Other(start));
        };
        self.processor(None).0.hand_over();
        let target = self.processor(None).0.peek(target).value(8)?;
        let CalledCode::Library(library) = self.record.code.at(self.space, CodeAddress(target))
        else {
            return None;
        };
        let (mut processor, met, runtime) = self.processor(None);
        let on_stack = processor.state.stack_pointer();
        processor.begin_call(&library, on_stack, met, runtime);
        // A library may call the user's code, with other values.
        processor.state.lose_to_call();
        let call = self.met.calls.pop()?;
        let index = self.record.history.calls.len();
        self.record.graph[call.at].making = Making::Call(index as u32);
        self.record.history.calls.push(call);
        Some(Recalled::Call(index))
    }

    /// Evaluates a call that has returned, or else forgets what it may have changed.
    fn returned_call(&mut self, target: MachineInput, next: CodeAddress) {
        let kept = KEPT_BY_CALLS.map(|slot| self.state.get(slot));
        let (position, guard) = (self.record.graph.position, self.record.graph.guard);
        let mut steps_left = CALL_LIMIT.min(self.work_left);
        let allowed = steps_left;
        if self.call(target, next, &mut steps_left, 0).is_none() {
            self.state.lose_to_call();
        }
        self.work_left -= allowed - steps_left;
        for (slot, value) in KEPT_BY_CALLS.into_iter().zip(kept) {
            self.state.set(slot, value);
        }
        (self.record.graph.position, self.record.graph.guard) = (position, guard);
    }

    fn call(
        &mut self,
        target: MachineInput,
        next: CodeAddress,
        steps_left: &mut u32,
        depth: usize,
    ) -> Option<()> {
        let (mut processor, ..) = self.processor(None);
        processor.hand_over();
        let target = CodeAddress(processor.peek(target).value(8)?);
        let function = match self.record.code.at(self.space, target) {
            CalledCode::Followed(function) if depth < DEPTH_LIMIT => function,
            CalledCode::Followed(_) => return None,
            CalledCode::Library(library) => {
                let (mut processor, _, runtime) = self.processor(None);
                if !processor.foresee(&library, runtime) {
                    processor.state.lose_to_call();
                }
                return Some(());
            }
        };
        let base = self.processor(None).0.push_return_address(next.into());
        let activation = self.record.graph.activate(base);
        let mut index = function.index_of(target)?;
        loop {
            *steps_left = steps_left.checked_sub(1)?;
            self.record.graph.position.activation = Some(activation);
            let instruction = function.instructions.get(index)?;
            self.processor(None).0.run(instruction).ok()?;
            index = match instruction.flow {
                MachineFlow::Next => index + 1,
                MachineFlow::Jump(MachineInput::Address(target)) => {
                    function.index_of(CodeAddress(target))?
                }
                MachineFlow::Branch { condition, target } => {
                    match self.state.get(condition).value(1)? {
                        0 => index + 1,
                        _ => function.index_of(target)?,
                    }
                }
                MachineFlow::Call(target) => {
                    self.call(target, instruction.next, steps_left, depth + 1)?;
                    index + 1
                }
                MachineFlow::Return(_) => {
                    self.processor(None).0.drop_arguments();
                    return Some(());
                }
                _ => return None,
            };
        }
    }
}
