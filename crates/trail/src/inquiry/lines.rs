//! The user's line and name for a node.

use std::collections::BTreeSet;
use std::rc::Rc;

use cuwhy_debuginfo::x86_64::ValueName;
use cuwhy_debuginfo::{CodeAddress, DebugVariable, FileAddress, MachineFrame, demangle};
use cuwhy_evidence::{Frame, Location, Stack};

use super::Inquiry;
use crate::graph::{CodeSpot, Making, NodeId, Position};
use crate::history::Deed;

#[derive(Clone, Debug)]
pub(crate) struct UsersLine {
    pub at: Location,
    pub function: Option<String>,
    pub caller: Option<Location>,
    /// The library's function that the line called, if the node was made in there.
    pub inside: Option<String>,
}

impl Inquiry<'_> {
    /// The host's function that stands for a kernel has the kernel's line, and none of its code.
    fn is_stand_in(&self, instruction: CodeAddress) -> bool {
        let loaded = self.around.space().module_at(instruction);
        let Some(range) = loaded.and_then(|loaded| loaded.function_range(instruction)) else {
            return false;
        };
        self.stand_ins_launched()
            .any(|stand_in| stand_in == range.start.0)
    }

    /// The same where it has been inlined.
    fn frames_on_cpu(&self, instruction: CodeAddress) -> Vec<Frame> {
        let mut frames = self.around.frames_at(instruction);
        if frames.len() > 1 {
            let space = self.around.space();
            let stand_ins: BTreeSet<_> = self.stand_ins_launched().collect();
            let names: Vec<_> = stand_ins
                .into_iter()
                .filter_map(|address| Some(demangle(space.symbol_at(address)?.name)))
                .collect();
            for frame in &mut frames {
                frame.is_users &= frame
                    .function
                    .as_ref()
                    .is_none_or(|function| !names.contains(function));
            }
        }
        frames
    }

    fn stand_ins_launched(&self) -> impl Iterator<Item = u64> {
        self.history()
            .calls
            .iter()
            .filter_map(|call| match call.deed {
                Deed::Launch(launch) => Some(launch.stand_in),
                _ => None,
            })
    }

    /// An optimiser works constants out beforehand, and gives them the line that uses them.
    pub(crate) fn may_be_folded(&self, node: NodeId) -> bool {
        let maker = self.graph()[self.graph().number_behind(node)];
        let (Making::Constant, CodeSpot::Cpu { instruction, .. }) =
            (maker.making, maker.position.spot)
        else {
            return false;
        };
        let loaded = self.around.space().module_at(instruction);
        loaded.is_some_and(|loaded| loaded.module.is_optimised(loaded.in_file(instruction)))
    }

    fn frames_of(&mut self, mut spot: CodeSpot) -> Rc<[Frame]> {
        if let CodeSpot::Cpu { step, .. } = &mut spot {
            *step = 0;
        }
        if let Some(known) = self.frames.get(&spot) {
            return known.clone();
        }
        let frames: Rc<[Frame]> = match spot {
            CodeSpot::Cpu { instruction, .. } if !self.is_stand_in(instruction) => {
                self.frames_on_cpu(instruction).into()
            }
            CodeSpot::Gpu(step) => {
                let frames = self.code.frames(step as usize);
                frames
                    .iter()
                    .map(|frame| self.around.frame_on_gpu(frame))
                    .collect()
            }
            CodeSpot::Given(index) => self.given_frames[index as usize].as_slice().into(),
            _ => [Frame::default()].into(),
        };
        self.frames.insert(spot, frames.clone());
        frames
    }

    /// The user's line of a kernel's step.
    pub(crate) fn line_of_step(&mut self, step: usize) -> Option<Location> {
        let frames = self.frames_of(CodeSpot::Gpu(step as u32));
        frames.iter().find(|frame| frame.is_users)?.location.clone()
    }

    pub(crate) fn line_of(&mut self, node: NodeId) -> Option<UsersLine> {
        /// A library's templates can be nested this deep.
        const DEPTH_LIMIT: usize = 64;
        let position = self.graph()[node].position;
        let callers: Vec<_> = self.graph().callers(position).take(DEPTH_LIMIT).collect();
        let mut found: Option<UsersLine> = None;
        let mut inside = None;
        for caller in callers {
            for frame in self.frames_of(caller.spot).iter() {
                match (&mut found, &frame.location) {
                    // The compiler has given the user's own code no line.
                    (None, None) if frame.is_users => return None,
                    (None, Some(at)) if frame.is_users => {
                        found = Some(UsersLine {
                            at: at.clone(),
                            function: frame.function.clone(),
                            caller: None,
                            inside: inside.take(),
                        })
                    }
                    (None, _) => inside = Some(frame.function.clone().unwrap_or_default()),
                    (Some(line), Some(at)) if frame.is_users && *at != line.at => {
                        // A kernel's launch is on the trail in its own right.
                        let is_launch = matches!(position.spot, CodeSpot::Gpu(_))
                            && !matches!(caller.spot, CodeSpot::Gpu(_));
                        line.caller = (!is_launch).then(|| at.clone());
                        return found;
                    }
                    (Some(_), _) => {}
                }
            }
        }
        found
    }

    /// Makes the next nodes as if they were made with this stack.
    pub(super) fn stand_in_stack(&mut self, Stack(frames): &Stack) {
        self.given_frames.push(frames.clone());
        let spot = CodeSpot::Given(self.given_frames.len() as u32 - 1);
        let graph = self.graph_mut();
        graph.position = Position {
            spot,
            activation: None,
        };
        graph.guard = None;
    }

    pub(super) fn stand_on_line(&mut self, at: Option<&Location>) {
        let frame = Frame {
            location: at.cloned(),
            is_users: true,
            ..Frame::default()
        };
        self.stand_in_stack(&Stack(vec![frame]));
    }

    /// Whether a node was made by the same chain of calls, as far as both are known.
    pub(super) fn has_stack(&self, node: NodeId, Stack(frames): &Stack) -> bool {
        let space = self.around.space();
        let mut given = Vec::new();
        for frame in frames {
            let mut modules = space.modules.iter();
            if let Some(loaded) =
                modules.find(|loaded| loaded.is_users() && loaded.name() == frame.module)
            {
                given.push(loaded.address(FileAddress(frame.offset)));
            }
        }
        given.dedup();
        let mut own = Vec::new();
        let mut inner_base = None;
        for caller in self.graph().callers(self.graph()[node].position) {
            let base = caller
                .activation
                .map(|activation| self.graph()[activation].base);
            // A function that has jumped to another has left no frame.
            let has_jumped = std::mem::replace(&mut inner_base, base) == base && base.is_some();
            if let CodeSpot::Cpu { instruction, .. } = caller.spot
                && !has_jumped
            {
                own.push(instruction.0);
            }
        }
        // A frame names a call's last byte, and no call is longer than this.
        let is_same_call = |own: u64, given: u64| given.wrapping_sub(own) < 7;
        let Some(start) = given
            .iter()
            .position(|&given| own.first().is_some_and(|&own| is_same_call(own, given)))
        else {
            return false;
        };
        own.iter()
            .zip(&given[start..])
            .all(|(&own, &given)| is_same_call(own, given))
    }

    /// Of the variable or the member that one of the CPU's loads or stores is about.
    pub(crate) fn name_of(&self, access: NodeId) -> Option<ValueName> {
        self.name_within(access, 0, 4)
    }

    /// The same for what lies this many bytes further on.
    pub(crate) fn name_beside(&self, access: NodeId, distance: i64) -> Option<ValueName> {
        self.name_within(access, distance, 4)
    }

    /// The local or global variable that an access is in.
    pub(super) fn variable_of(&self, access: NodeId, distance: i64) -> Option<DebugVariable> {
        let (node, space) = (self.graph()[access], self.around.space());
        let CodeSpot::Cpu { instruction, .. } = node.position.spot else {
            return None;
        };
        let address = node.address.wrapping_add_signed(distance);
        if space.module_at(address).is_some() {
            return space.global(address, Some(instruction));
        }
        // A library's function may store into one of its callers' variables.
        let graph = self.graph();
        let holds_it = |caller: &Position| {
            caller
                .activation
                .is_some_and(|activation| address < graph[activation].base)
        };
        let reach = if node.making == Making::Store { 4 } else { 1 };
        let owner = graph
            .callers(node.position)
            .take(reach)
            .find(holds_it)
            .unwrap_or(node.position);
        let CodeSpot::Cpu { instruction, .. } = owner.spot else {
            return None;
        };
        let frame = MachineFrame {
            base: Some(graph[owner.activation?].base),
            ..MachineFrame::default()
        };
        let mut variables = space.variables(&frame, instruction).into_iter();
        variables.find(|variable| variable.is_in_scope && variable.offset_of(address).is_some())
    }

    fn name_within(&self, access: NodeId, distance: i64, depth: u8) -> Option<ValueName> {
        let graph = self.graph();
        let mut node = graph[access];
        node.address = node.address.wrapping_add_signed(distance);
        if let Some(pointer) = node.inputs[1]
            && graph[pointer].making != Making::AddressOf
        {
            let is_read = graph[pointer].making == Making::Load;
            let holder = self.name_within(is_read.then_some(pointer)?, 0, depth.checked_sub(1)?)?;
            return holder.target(Some(node.address.checked_sub(graph[pointer].value?)?));
        }
        let variable = self.variable_of(access, distance)?;
        let named = ValueName::part_of(&variable, variable.offset_of(node.address)?)?;
        // Such names are a compiler's or a library's.
        (!named.text.starts_with("__") && !named.text.contains("._M_")).then_some(named)
    }
}
