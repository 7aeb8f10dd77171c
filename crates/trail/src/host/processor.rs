//! Works out what instructions will do, on a copy of the registers. The program is only read.

use cuwhy_debuginfo::ReadMemory;
use cuwhy_debuginfo::lifted::{
    LiftedInstruction, MachineAddress, MachineInput, MachineSlot, MachineStep, MachineTest,
    Remembered,
};
use cuwhy_debuginfo::operator::{Inequality, NumberKind, Operator, low_bytes};
use cuwhy_debuginfo::x86_64::convention::{
    ARGUMENTS, FRAME, KEPT_BY_CALLS, STACK, THREAD_POINTER, VECTOR_SLOTS,
};

use super::bounds::{Bounds, ClaimedAccess, ProcessView, ScoutedMemory, SlotProvenances, Stray};
use crate::cells::Cells;
use crate::graph::{CodeSpot, Graph, Making, NodeId, Tracked, operand_widths};

#[derive(Clone, Copy, Default)]
pub(super) enum Flags {
    #[default]
    Unknown,
    /// The processor's own.
    Real(u64),
    Of {
        what: Remembered,
        width: u8,
        pair: [Tracked; 2],
    },
}

#[derive(Clone)]
pub(super) struct MachineState {
    pub slots: [Tracked; MachineSlot::COUNT],
    pub flags: Flags,
}

impl Default for MachineState {
    fn default() -> Self {
        Self {
            slots: [Tracked::UNKNOWN; MachineSlot::COUNT],
            flags: Flags::Unknown,
        }
    }
}

impl MachineState {
    pub(super) fn get(&self, slot: MachineSlot) -> Tracked {
        self.slots[slot.index()]
    }

    pub(super) fn set(&mut self, slot: MachineSlot, value: Tracked) {
        self.slots[slot.index()] = value;
    }

    pub(super) fn stack_pointer(&self) -> u64 {
        self.get(STACK).bits
    }

    /// Forgets what a called function may change.
    pub(super) fn lose_to_call(&mut self) {
        for slot in (0..VECTOR_SLOTS.end).map(MachineSlot) {
            if !KEPT_BY_CALLS.contains(&slot) {
                self.set(slot, Tracked::UNKNOWN);
            }
        }
        self.flags = Flags::Unknown;
    }
}

/// An access to memory, as a pointer and a distance from it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Touch {
    pub address: u64,
    pub width: u8,
    pub pointer: Option<NodeId>,
    /// A node that was made by the access's own instruction.
    pub at: NodeId,
}

/// Why an instruction could not be worked out.
pub(super) enum Halt {
    NeedsValues,
    /// It will probably fault.
    Unreachable(Touch),
}

/// How the stores that are worked out here relate to what memory holds.
pub(super) enum Overlay<'a> {
    /// They have yet to happen, from this node on.
    Ahead { since: NodeId },
    /// They have happened, and may have been overwritten. Only below `floor`, where the stack has
    /// been used for other things since, do they count for more than memory does.
    Behind {
        own: &'a mut Cells,
        floor: u64,
        watched: Option<u64>,
    },
    /// They come after those from `since` on, and get no nodes.
    Scouting {
        own: &'a mut ScoutedMemory,
        since: NodeId,
    },
}

pub(super) struct Processor<'a> {
    pub state: &'a mut MachineState,
    pub graph: &'a mut Graph,
    pub cells: &'a mut Cells,
    pub memory: &'a dyn ReadMemory,
    pub overlay: Overlay<'a>,
}

fn is_frame_pointer(input: MachineInput) -> bool {
    input == STACK.into() || input == FRAME.into()
}

impl Processor<'_> {
    pub(super) fn run(&mut self, instruction: &LiftedInstruction) -> Result<(), Halt> {
        self.run_with(instruction, |_, _| {})
    }

    /// Also gives an access of the instruction's that looks wrong.
    pub(super) fn run_checked(
        &mut self,
        instruction: &LiftedInstruction,
        (bounds, slots): (&mut Bounds, &mut SlotProvenances),
        view: ProcessView,
    ) -> Result<Option<(ClaimedAccess, Stray)>, Halt> {
        let outcome = self.run_with(instruction, |step, state| {
            bounds.after_step(slots, (instruction.address, step), state, view)
        });
        outcome.inspect_err(|_| bounds.drop_accesses())?;
        Ok(bounds.judge_instruction(instruction, view, &mut |address| self.value_at(address, 8)))
    }

    fn run_with(
        &mut self,
        instruction: &LiftedInstruction,
        mut after_step: impl FnMut(&MachineStep, &MachineState),
    ) -> Result<(), Halt> {
        let at = |step: usize| CodeSpot::Cpu {
            instruction: instruction.address,
            step: step as u8,
        };
        for (index, step) in instruction.steps.iter().enumerate() {
            self.graph.position.spot = at(index);
            self.step(step)?;
            after_step(step, self.state);
        }
        self.graph.position.spot = at(instruction.steps.len());
        Ok(())
    }

    fn step(&mut self, step: &MachineStep) -> Result<(), Halt> {
        let (result, value) = match *step {
            MachineStep::Move {
                result,
                from,
                width,
            } => (result, self.read(from, width)),
            MachineStep::Merge {
                result,
                from,
                width,
            } => (result, self.merge(result, from, width)),
            MachineStep::Join { result, halves } => {
                let halves = halves.map(|half| self.read(half, 4));
                (result, self.graph.join(halves))
            }
            MachineStep::Compute {
                result,
                operator,
                width,
                inputs,
            } => (result, self.compute(operator, width, inputs)),
            MachineStep::Point { result, address } => (result, self.point(address)),
            MachineStep::Load {
                result,
                address,
                width,
            } => match self.locate(address, width)? {
                Some((address, pointer)) => (result, self.load(address, width, pointer)),
                None => (result, Tracked::UNKNOWN),
            },
            MachineStep::Test { result, test } => (result, self.test(test)),
            MachineStep::Forget(result) => (result, Tracked::UNKNOWN),
            MachineStep::Store {
                address,
                from,
                width,
            } => {
                if let Some((address, pointer)) = self.locate(address, width)? {
                    let value = self.read(from, width);
                    self.store(address, width, value, pointer);
                }
                return Ok(());
            }
            MachineStep::Remember { what, width, pair } => {
                let pair = pair.map(|input| self.read(input, width));
                self.state.flags = Flags::Of { what, width, pair };
                return Ok(());
            }
            MachineStep::ForgetRemembered => {
                self.state.flags = Flags::Unknown;
                return Ok(());
            }
            MachineStep::Require { pair, width } => {
                let [first, second] = pair.map(|input| self.peek(input).value(width));
                let is_met = first.is_some() && first == second;
                return if is_met || self.is_behind() {
                    Ok(())
                } else {
                    Err(Halt::NeedsValues)
                };
            }
        };
        self.state.set(result, value);
        Ok(())
    }

    fn is_behind(&self) -> bool {
        matches!(self.overlay, Overlay::Behind { .. })
    }

    fn makes_nodes(&self) -> bool {
        !matches!(self.overlay, Overlay::Scouting { .. })
    }

    /// What memory will hold by now. It makes no node.
    pub(super) fn value_at(&self, address: u64, width: u8) -> Option<u64> {
        let ahead = |since: NodeId, address: u64, width: u8| {
            let real = || self.memory.integer(address, width.into());
            self.cells.value(self.graph, (address, width), since, real)
        };
        match &self.overlay {
            Overlay::Ahead { since } => ahead(*since, address, width),
            Overlay::Scouting { own, since } => own.load(address, width, |address, width| {
                ahead(*since, address, width)
            }),
            Overlay::Behind { .. } => self.memory.integer(address, width.into()),
        }
    }

    /// It makes no node.
    pub(super) fn peek(&self, input: MachineInput) -> Tracked {
        match input {
            MachineInput::Slot(slot) => self.state.get(slot),
            MachineInput::Literal(value) | MachineInput::Address(value) => Tracked::plain(value),
        }
    }

    pub(super) fn read(&mut self, input: MachineInput, width: u8) -> Tracked {
        match input {
            MachineInput::Slot(slot) => self.graph.narrowed(self.state.get(slot), width),
            MachineInput::Literal(value) if !self.makes_nodes() => {
                Tracked::plain(low_bytes(value, width))
            }
            MachineInput::Literal(value) => self.graph.constant(value, width),
            MachineInput::Address(address) => self.address_of_variable(Some(address)),
        }
    }

    fn address_of_variable(&mut self, address: Option<u64>) -> Tracked {
        let node = self
            .makes_nodes()
            .then(|| self.graph.leaf(Making::AddressOf, 8, address));
        Tracked::new(address, node)
    }

    fn merge(&mut self, result: MachineSlot, from: MachineInput, width: u8) -> Tracked {
        let (old, new) = (self.state.get(result), self.read(from, width));
        let kept = old.bits ^ low_bytes(old.bits, width);
        let known = if new.known == 0 {
            0
        } else {
            old.known.max(width)
        };
        Tracked {
            bits: kept | new.bits,
            known,
            node: new.node,
        }
    }

    fn compute(&mut self, operator: Operator, width: u8, inputs: [MachineInput; 3]) -> Tracked {
        let widths = operand_widths(operator, width);
        let mut operands = [Tracked::UNKNOWN; 3];
        for (index, &width) in widths.iter().enumerate() {
            // The stack's own arithmetic is no part of any trail.
            operands[index] = if inputs[0] == STACK.into() {
                Tracked::new(self.peek(inputs[index]).value(width), None)
            } else {
                self.read(inputs[index], width)
            };
        }
        self.graph
            .compute(operator, width, &operands[..widths.len()])
    }

    fn point(&mut self, MachineAddress { base, offset }: MachineAddress) -> Tracked {
        let start = self.peek(base);
        if start.node.is_none() {
            let address = start
                .value(8)
                .map(|start| start.wrapping_add_signed(offset));
            return self.address_of_variable(address);
        }
        // Optimised code uses the frame pointer as it does any register.
        self.compute(
            Operator::Add,
            8,
            [base, MachineInput::Literal(offset as u64), base],
        )
    }

    /// The address and the pointer's node. Reading back, an access that can't be placed is left out.
    fn locate(
        &mut self,
        MachineAddress { base, offset }: MachineAddress,
        width: u8,
    ) -> Result<Option<(u64, Option<NodeId>)>, Halt> {
        let pointer = self.peek(base);
        let Some(start) = pointer.value(8) else {
            return if self.is_behind() {
                Ok(None)
            } else {
                Err(Halt::NeedsValues)
            };
        };
        let address = start.wrapping_add_signed(offset);
        let is_wanted = match self.overlay {
            Overlay::Behind { watched, .. } => {
                watched.is_some_and(|watched| watched.wrapping_sub(address) < width.into())
            }
            Overlay::Scouting { .. } => false,
            // The stack grows when it is touched.
            Overlay::Ahead { .. } if is_frame_pointer(base) && pointer.node.is_none() => false,
            Overlay::Ahead { .. } => {
                base != THREAD_POINTER.into()
                    && self.memory.integer(address, width.into()).is_none()
            }
        };
        if is_wanted {
            let at = self.graph.leaf(Making::Given, 8, Some(address));
            return Err(Halt::Unreachable(Touch {
                address,
                width,
                pointer: pointer.node,
                at,
            }));
        }
        Ok(Some((address, pointer.node)))
    }

    pub(super) fn load(&mut self, address: u64, width: u8, pointer: Option<NodeId>) -> Tracked {
        let place = (address, width);
        let real = || self.memory.integer(address, width.into());
        let (value, node) = match &self.overlay {
            Overlay::Scouting { .. } => return Tracked::new(self.value_at(address, width), None),
            Overlay::Ahead { .. } => {
                let value = self.value_at(address, width);
                (value, self.cells.node(self.graph, place, value))
            }
            Overlay::Behind { own, floor, .. }
                if (floor.saturating_sub(1 << 20)..*floor).contains(&address) =>
            {
                let value = own.value(self.graph, place, NodeId::FIRST, || None);
                (value, own.node(self.graph, place, value))
            }
            Overlay::Behind { own, .. } => {
                let value = real();
                let followed = self.cells.node(self.graph, place, value);
                let same = followed.or_else(|| own.node(self.graph, place, value));
                // Memory tells what a store wrote whose own value could not be worked out.
                (value, same.or_else(|| own.node(self.graph, place, None)))
            }
        };
        // A saved frame pointer or return address has no history worth a node.
        if let Some(store) = node
            && self.graph[store].making == Making::Store
            && self.graph[store].inputs == [None; 3]
        {
            return Tracked::new(value, None);
        }
        let load = self.graph.access(
            Making::Load,
            address,
            width,
            Tracked::new(value, node),
            pointer,
        );
        Tracked::new(value, Some(load))
    }

    pub(super) fn store(
        &mut self,
        address: u64,
        width: u8,
        value: Tracked,
        pointer: Option<NodeId>,
    ) {
        let cells = match &mut self.overlay {
            Overlay::Scouting { own, .. } => return own.store(address, width, value.value(width)),
            Overlay::Ahead { .. } => &mut *self.cells,
            Overlay::Behind { own, .. } => &mut **own,
        };
        let store = self
            .graph
            .access(Making::Store, address, width, value, pointer);
        cells.set(address, width, store);
    }

    fn test(&mut self, test: MachineTest) -> Tracked {
        let (what, width, pair) = match self.state.flags {
            Flags::Unknown => return Tracked::UNKNOWN,
            Flags::Real(flags) => return Tracked::plain(test.holds_in(flags).into()),
            Flags::Of { what, width, pair } => (what, width, pair),
        };
        let is_with_zero = pair[1].value(width) == Some(0);
        let (relation, kind) = match (what, test) {
            (
                Remembered::Floats,
                MachineTest::Order(relation @ (Inequality::Equal | Inequality::NotEqual), _),
            )
            | (Remembered::Floats, MachineTest::Order(relation, NumberKind::Unsigned)) => {
                (relation, NumberKind::Float)
            }
            // With a NaN, either comparison has no value.
            (Remembered::Floats, MachineTest::IsUnordered(wanted)) => {
                let bits = pair.map(|side| side.bits);
                let equality = Operator::Compare {
                    relation: Inequality::Equal,
                    kind: NumberKind::Float,
                    width,
                };
                let is_known = pair.iter().all(|side| side.known > 0);
                let is_unordered = equality.apply(1, [bits[0], bits[1], 0]).is_none();
                return Tracked::new(is_known.then_some((is_unordered == wanted).into()), None);
            }
            (Remembered::Floats, _) => return Tracked::UNKNOWN,
            (Remembered::Integers, MachineTest::Order(relation, kind))
            | (
                Remembered::Outcome,
                MachineTest::Order(relation @ (Inequality::Equal | Inequality::NotEqual), kind),
            ) => (relation, kind),
            (_, MachineTest::IsNegative(true)) if is_with_zero => {
                (Inequality::Less, NumberKind::Signed)
            }
            (_, MachineTest::IsNegative(false)) if is_with_zero => {
                (Inequality::GreaterOrEqual, NumberKind::Signed)
            }
            _ => return Tracked::UNKNOWN,
        };
        self.graph.compute(
            Operator::Compare {
                relation,
                kind,
                width,
            },
            1,
            &pair,
        )
    }

    /// Does what a call does to the stack, and gives the new frame's base.
    pub(super) fn push_return_address(&mut self, address: u64) -> u64 {
        let base = self.state.stack_pointer();
        let slot = base.wrapping_sub(8);
        self.store(slot, 8, Tracked::plain(address), None);
        self.state.set(STACK, Tracked::plain(slot));
        base
    }

    /// Notes which values a call hands on.
    pub(super) fn hand_over(&mut self) {
        let CodeSpot::Cpu { instruction, step } = self.graph.position.spot else {
            return;
        };
        for (place, slot) in (0..).zip(ARGUMENTS) {
            let mut value = self.state.get(slot);
            // An optimiser passes the lowest variable's address as the stack pointer itself.
            if value.node.is_none() && value.value(8) == Some(self.state.stack_pointer()) {
                value = self.address_of_variable(value.value(8));
            }
            let Some(node) = value.node else {
                continue;
            };
            // Each argument is a spot of its own, so that one can be changed alone.
            self.graph.position.spot = CodeSpot::Cpu {
                instruction,
                step: step + 1 + place,
            };
            let (width, own) = (self.graph[node].width, self.graph[node].value);
            value.node = Some(
                self.graph
                    .derive(Making::Argument(place), width, own, Some(node)),
            );
            self.state.set(slot, value);
        }
        self.graph.position.spot = CodeSpot::Cpu { instruction, step };
    }

    /// What a function leaves in the argument registers is not handed to the next one.
    pub(super) fn drop_arguments(&mut self) {
        // The third also carries half of a result.
        for (place, slot) in ARGUMENTS.into_iter().enumerate() {
            let node = &mut self.state.slots[slot.index()].node;
            if place != 2
                || node.is_some_and(|node| matches!(self.graph[node].making, Making::Argument(_)))
            {
                *node = None;
            }
        }
    }
}
