//! Runs one thread by itself. What other threads would have given it is unknown.

use std::ops::ControlFlow::{self, Break, Continue};

use cuwhy_debuginfo::operator::{Operator, low_bytes};
use cuwhy_evidence::ThreadNumber;
use cuwhy_ptx::ir::StateSpace;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{DeviceAccess, DeviceAction, DeviceInput, DeviceStep, KernelCode};
use crate::flow::OpenBranches;
use crate::graph::{ActivationId, CodeSpot, Graph, Making, NodeId, Position, Tracked};
use crate::history::SizedBlock;
use crate::slips::Change;

/// Deeper calls are taken for recursion, which is not replayed.
const DEPTH_LIMIT: usize = 16;

/// A register's value, and the start of the memory that it points into, if any.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Held {
    pub value: Tracked,
    pub owner: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stored {
    pub held: Held,
    pub width: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ThreadPlace {
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

#[derive(Clone)]
pub(crate) struct LaunchValues {
    /// Among the code's functions.
    pub kernel: usize,
    /// The grid, the block, and the dynamic shared memory.
    pub shape: [Tracked; 7],
    /// By the addresses of the kernel's own variables.
    pub parameters: FxHashMap<u64, Stored>,
    pub blocks: Vec<SizedBlock>,
    /// Of the launch, on the CPU.
    pub at: NodeId,
}

impl LaunchValues {
    pub(crate) fn grid(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.shape[axis].bits as u32)
    }

    pub(crate) fn block(&self) -> [u32; 3] {
        [3, 4, 5].map(|axis| self.shape[axis].bits as u32)
    }

    pub(crate) fn owner_of(&self, pointer: u64) -> Option<u64> {
        let holding = self.blocks.iter().find(|block| block.holds(pointer));
        let owner = holding.or_else(|| self.blocks.iter().find(|block| block.reaches(pointer)));
        owner.map(|block| block.start)
    }

    /// Of a block or a variable, by its start.
    pub(crate) fn size_of(&self, code: &KernelCode, owner: u64) -> Option<u64> {
        if let Some(block) = self.blocks.iter().find(|block| block.start == owner) {
            return Some(block.bytes);
        }
        match code.variable_starting_at(owner)?.size {
            0 => self.shape[6].value(8),
            size => Some(size),
        }
    }
}

/// A change to some of a kernel's steps.
#[derive(Clone, Default)]
pub(crate) struct KernelEdit {
    pub steps: FxHashSet<usize>,
    pub change: Option<Change>,
}

/// An access that a thread is about to make.
pub(super) struct Meeting<'m> {
    pub step: usize,
    pub access: &'m DeviceAccess,
    pub address: Held,
    /// The last outcome of the edited steps.
    pub edited_outcome: Option<u64>,
}

/// What a thread is run for.
pub(super) trait Errand {
    /// `Break` ends the thread.
    fn meet(&mut self, thread: &mut DeviceThread, meeting: &Meeting) -> ControlFlow<()>;
    /// Which way to go at a test whose outcome is unknown.
    fn guess(&mut self, ways: [usize; 2]) -> usize;
    fn trap(&mut self, _: &mut DeviceThread, _: usize) {}
    /// The thread comes to a step whose mask leaves out its own lane. `Break` ends the thread.
    fn left_out(&mut self, _step: usize, _lane: u64, _mask: Tracked) -> ControlFlow<()> {
        Continue(())
    }
}

struct DeviceCall {
    return_to: usize,
    activation: Option<ActivationId>,
    branches: OpenBranches,
}

pub(super) struct DeviceThread<'t, 'a> {
    pub code: &'t KernelCode<'a>,
    pub launch: &'t LaunchValues,
    pub graph: &'t mut Graph,
    /// Global memory, as far as it can be had.
    pub memory: &'t dyn Fn(u64, u8) -> Option<u64>,
    pub edit: &'t KernelEdit,
    pub makes_nodes: bool,
    pub steps_left: u64,
    pub place: ThreadPlace,
    /// The loads of what the thread had not written itself.
    pub outside_loads: Vec<NodeId>,
    registers: Vec<Held>,
    own: FxHashMap<u64, Stored>,
    calls: Vec<DeviceCall>,
    edited_outcome: Option<u64>,
}

impl<'t, 'a> DeviceThread<'t, 'a> {
    pub(super) fn new(
        code: &'t KernelCode<'a>,
        launch: &'t LaunchValues,
        graph: &'t mut Graph,
        memory: &'t dyn Fn(u64, u8) -> Option<u64>,
        edit: &'t KernelEdit,
    ) -> Self {
        Self {
            code,
            launch,
            graph,
            memory,
            edit,
            makes_nodes: false,
            steps_left: 0,
            place: ThreadPlace::default(),
            outside_loads: Vec::new(),
            registers: vec![Held::default(); code.registers as usize],
            own: FxHashMap::default(),
            calls: Vec::new(),
            edited_outcome: None,
        }
    }

    /// `Break` if the errand ended it, or its steps ran out.
    pub(super) fn run(&mut self, place: ThreadPlace, errand: &mut impl Errand) -> ControlFlow<()> {
        self.place = place;
        self.own.clear();
        self.calls.clear();
        self.outside_loads.clear();
        self.edited_outcome = None;
        if self.makes_nodes {
            self.graph.position = self.graph[self.launch.at].position;
            self.graph.guard = None;
        }
        let mut next = Some(self.enter(self.launch.kernel, 0));
        while let Some(index) = next {
            let Some(left) = self.steps_left.checked_sub(1) else {
                return Break(());
            };
            self.steps_left = left;
            next = self.step(index, errand)?;
        }
        Continue(())
    }

    fn enter(&mut self, function: usize, return_to: usize) -> usize {
        let activation = self.makes_nodes.then(|| self.graph.join_activation(0));
        let branches = OpenBranches::below(self.graph.guard);
        self.calls.push(DeviceCall {
            return_to,
            activation,
            branches,
        });
        self.code.functions[function].steps.start
    }

    fn step(&mut self, index: usize, errand: &mut impl Errand) -> ControlFlow<(), Option<usize>> {
        let step = &self.code.steps[index];
        if self.makes_nodes
            && let Some(call) = self.calls.last_mut()
        {
            call.branches.arrive(index);
            self.graph.position = Position {
                spot: CodeSpot::Gpu(index as u32),
                activation: call.activation,
            };
            self.graph.guard = call.branches.innermost();
        }
        if !self.passes_guard(index, step, errand) {
            return Continue(Some(index + 1));
        }
        match &step.action {
            DeviceAction::Move {
                result,
                from,
                width,
            } => {
                let from = self.edited_input(index, 0, *from);
                self.registers[*result as usize] = self.read(from, *width);
            }
            DeviceAction::Compute {
                result,
                making,
                width,
                inputs,
            } => {
                self.registers[*result as usize] = self.compute(index, *making, *width, inputs);
            }
            DeviceAction::Access(access) => {
                let address = self.registers[access.address as usize];
                errand.meet(
                    self,
                    &Meeting {
                        step: index,
                        access,
                        address,
                        edited_outcome: self.edited_outcome,
                    },
                )?;
                self.access(access, address);
            }
            DeviceAction::Jump {
                targets,
                index: chooser,
            } => {
                let chosen = if targets.len() == 1 {
                    0
                } else {
                    self.read(*chooser, 4).value.bits
                };
                return Continue(targets.get(chosen as usize).copied());
            }
            DeviceAction::Call {
                function,
                variables,
            } if self.calls.len() < DEPTH_LIMIT => {
                let callee = &self.code.functions[*function];
                for (&from, &to) in variables
                    .iter()
                    .zip(&callee.variables)
                    .skip(callee.ptx.results.len())
                {
                    self.copy_variable(from, to);
                }
                return Continue(Some(self.enter(*function, index)));
            }
            DeviceAction::Meet(mask) => {
                let mask = self.read(*mask, 4).value;
                let (lane, _) = self.thread_number(ThreadNumber::Lane);
                if mask
                    .value(4)
                    .is_some_and(|members| members >> lane & 1 == 0)
                {
                    errand.left_out(index, lane, mask)?;
                }
            }
            DeviceAction::Return => return Continue(self.leave()),
            DeviceAction::Trap => {
                errand.trap(self, index);
                return Continue(None);
            }
            DeviceAction::Exit | DeviceAction::Call { .. } => return Continue(None),
        }
        Continue(Some(index + 1))
    }

    fn leave(&mut self) -> Option<usize> {
        let call = self.calls.pop()?.return_to;
        self.calls.last()?;
        if let DeviceAction::Call {
            function,
            variables,
        } = &self.code.steps[call].action
        {
            let callee = &self.code.functions[*function];
            for (&to, &from) in variables
                .iter()
                .zip(&callee.variables[callee.ptx.results.clone()])
            {
                self.copy_variable(from, to);
            }
        }
        Some(call + 1)
    }

    fn copy_variable(&mut self, from: u64, to: u64) {
        let size = self
            .code
            .variable_starting_at(from)
            .map_or(0, |variable| variable.size);
        for offset in 0..size.min(1 << 12) {
            match self.own.get(&(from + offset)) {
                Some(&stored) => self.own.insert(to + offset, stored),
                None => self.own.remove(&(to + offset)),
            };
        }
    }

    fn passes_guard(&mut self, index: usize, step: &DeviceStep, errand: &mut impl Errand) -> bool {
        let Some((register, is_negated)) = step.guard else {
            return true;
        };
        let predicate = self.registers[register as usize].value;
        let Some(value) = predicate.value(1) else {
            return match &step.action {
                DeviceAction::Jump { targets, .. } if let [target] = targets[..] => {
                    errand.guess([target, index + 1]) == 0
                }
                DeviceAction::Return | DeviceAction::Exit | DeviceAction::Trap => false,
                _ => true,
            };
        };
        if predicate.node.is_some()
            && let Some(call) = self.calls.last_mut()
        {
            let function = &self.code.functions[step.function];
            let meeting = function
                .flow
                .as_ref()
                .and_then(|flow| flow.meeting(index - function.steps.start));
            let node = self
                .graph
                .derive(Making::Branch, 1, Some(value), predicate.node);
            call.branches.open(
                index,
                meeting.map(|meeting| meeting + function.steps.start),
                node,
            );
            self.graph.guard = Some(node);
        }
        (value != 0) != is_negated
    }

    fn change_at(&self, step: usize) -> Option<Change> {
        self.edit.change.filter(|_| self.edit.steps.contains(&step))
    }

    fn edited_input(&self, step: usize, place: usize, input: DeviceInput) -> DeviceInput {
        match self.change_at(step) {
            Some(Change::Input {
                place: changed,
                other,
            }) if changed == place => other,
            _ => input,
        }
    }

    pub(super) fn read(&mut self, input: DeviceInput, width: u8) -> Held {
        let leaf = |graph: &mut Graph, makes_nodes: bool, making, value: u64, input| {
            let value = Some(low_bytes(value, width));
            Tracked::new(
                value,
                makes_nodes.then(|| graph.derive(making, width, value, input)),
            )
        };
        let (value, owner) = match input {
            DeviceInput::Register(register) => {
                let Held { value, owner } = self.registers[register as usize];
                (self.graph.narrowed(value, width), owner)
            }
            DeviceInput::Literal(value) => (
                leaf(self.graph, self.makes_nodes, Making::Constant, value, None),
                None,
            ),
            DeviceInput::Variable(start) => (
                leaf(self.graph, self.makes_nodes, Making::AddressOf, start, None),
                Some(start),
            ),
            DeviceInput::Thread(number) => {
                let (value, given) = self.thread_number(number);
                (
                    leaf(
                        self.graph,
                        self.makes_nodes,
                        Making::Thread(number),
                        value,
                        given,
                    ),
                    None,
                )
            }
            DeviceInput::Parameter(address) => return self.load(address, width, None),
            DeviceInput::Unknown => (
                Tracked::new(
                    None,
                    self.makes_nodes
                        .then(|| self.graph.leaf(Making::Given, width, None)),
                ),
                None,
            ),
        };
        Held { value, owner }
    }

    /// With the launch's node for it, if it is one of the launch's sizes.
    fn thread_number(&self, number: ThreadNumber) -> (u64, Option<NodeId>) {
        let size = |index: u8| {
            let size = self.launch.shape[usize::from(index)];
            (size.bits, size.node)
        };
        let ThreadPlace { block, thread } = self.place;
        match number {
            ThreadNumber::Thread(axis) => (thread[usize::from(axis)].into(), None),
            ThreadNumber::Block(axis) => (block[usize::from(axis)].into(), None),
            ThreadNumber::GridSize(axis) => size(axis),
            ThreadNumber::BlockSize(axis) => size(3 + axis),
            ThreadNumber::Lane => {
                let [width, height, _] = self.launch.block().map(u64::from);
                let [x, y, z] = thread.map(u64::from);
                (((z * height + y) * width + x) % 32, None)
            }
        }
    }

    fn compute(
        &mut self,
        step: usize,
        making: Making,
        width: u8,
        inputs: &[(DeviceInput, u8)],
    ) -> Held {
        let change = self.change_at(step);
        let mut held = [Held::default(); 3];
        for (place, &(input, width)) in inputs.iter().enumerate() {
            held[place] = self.read(self.edited_input(step, place, input), width);
            if let Some(Change::LowerBound(bound)) = change
                && input == DeviceInput::Register(bound)
            {
                let old = held[place].value.value(width);
                let new = old.map(|old| low_bytes(old.wrapping_sub(1), width));
                held[place].value = Tracked::new(new, None);
            }
        }
        let values = held.map(|held| held.value);
        let operands = &values[..inputs.len()];
        let is_known = operands.iter().all(|operand| operand.known > 0);
        let bits = values.map(|value| value.bits);
        let mut value = match making {
            Making::Compute(operator) => self.graph.compute(operator, width, operands),
            Making::Join => self.graph.join([values[0], values[1]]),
            _ => {
                let result = if is_known {
                    self.graph.apply(making, width, bits)
                } else {
                    None
                };
                let inputs = values.map(|value| value.node);
                Tracked::new(
                    result,
                    self.makes_nodes
                        .then(|| self.graph.add(making, width, result, inputs)),
                )
            }
        };
        if let Some(change) = change
            && is_known
        {
            value = Tracked::new(change.apply(self.graph, making, width, bits), None);
            self.edited_outcome = value.value(width);
        }
        let owner = match (making, held.map(|held| held.owner)) {
            (Making::Compute(Operator::Select), [first, second, _]) => {
                if bits[2] != 0 {
                    first
                } else {
                    second
                }
            }
            (Making::Compute(Operator::Add), [Some(owner), None, _] | [None, Some(owner), _]) => {
                Some(owner)
            }
            (
                Making::Compute(
                    Operator::Subtract | Operator::And | Operator::Or | Operator::Convert { .. },
                ),
                [owner, None, _],
            ) => owner,
            _ => None,
        };
        Held { value, owner }
    }

    fn access(&mut self, access: &DeviceAccess, pointer: Held) {
        let width = access.width;
        let start = pointer.value.value(8);
        let place_of =
            |number: usize| start.map(|start| start.wrapping_add(number as u64 * u64::from(width)));
        for (number, &register) in access.loaded.iter().enumerate() {
            self.registers[register as usize] = match place_of(number) {
                Some(address) if !access.writes => self.load(address, width, pointer.value.node),
                address => {
                    let making = if access.writes {
                        Making::Atomic
                    } else {
                        Making::Load
                    };
                    self.outside(
                        making,
                        address.unwrap_or(0),
                        width,
                        None,
                        pointer.value.node,
                    )
                }
            };
        }
        // A survey's threads are many, and few read back what they have written to global memory.
        let is_kept = self.makes_nodes || access.space != StateSpace::Global;
        for (number, &input) in access.stored.iter().enumerate() {
            if is_kept && let Some(address) = place_of(number) {
                let held = self.stored(input, address, width, pointer);
                for later in 1..u64::from(width) {
                    self.own.remove(&address.wrapping_add(later));
                }
                self.own.insert(address, Stored { held, width });
            }
        }
    }

    pub(super) fn stored(
        &mut self,
        input: DeviceInput,
        address: u64,
        width: u8,
        pointer: Held,
    ) -> Held {
        let mut held = self.read(input, width);
        if self.makes_nodes {
            held.value.node = Some(self.graph.access(
                Making::Store,
                address,
                width,
                held.value,
                pointer.value.node,
            ));
        }
        held
    }

    /// From the thread's own stores and the launch's parameters.
    fn recollect(&mut self, address: u64, width: u8) -> Option<Held> {
        let entry = |address: u64| {
            self.own
                .get(&address)
                .or_else(|| self.launch.parameters.get(&address))
                .copied()
        };
        let (back, stored) =
            (0..8).find_map(|back: u8| Some((back, entry(address.wrapping_sub(back.into()))?)))?;
        let Held { value, owner } = stored.held;
        let node = value.node.filter(|_| self.makes_nodes);
        if back + width <= stored.width {
            let bits = value
                .value(stored.width)
                .map(|bits| low_bytes(bits >> (8 * back), width));
            let node = node.and_then(|node| self.graph.part(node, back, width));
            return Some(Held {
                value: Tracked::new(bits, node),
                owner,
            });
        }
        if (back, stored.width, width) != (0, 4, 8) {
            return None;
        }
        let high = self.recollect(address.wrapping_add(4), 4)?.value;
        let value = self.graph.join([Tracked { node, ..value }, high]);
        Some(Held {
            value,
            owner: value
                .value(8)
                .and_then(|pointer| self.launch.owner_of(pointer)),
        })
    }

    fn load(&mut self, address: u64, width: u8, pointer: Option<NodeId>) -> Held {
        let Some(mut held) = self.recollect(address, width) else {
            return self.outside(
                Making::Load,
                address,
                width,
                (self.memory)(address, width),
                pointer,
            );
        };
        if self.makes_nodes {
            held.value.node =
                Some(
                    self.graph
                        .access(Making::Load, address, width, held.value, pointer),
                );
        }
        held
    }

    fn outside(
        &mut self,
        making: Making,
        address: u64,
        width: u8,
        value: Option<u64>,
        pointer: Option<NodeId>,
    ) -> Held {
        let mut value = Tracked::new(value, None);
        if self.makes_nodes {
            let node = self.graph.access(making, address, width, value, None);
            if making == Making::Load {
                self.graph[node].inputs[1] = pointer;
            }
            self.outside_loads.push(node);
            value.node = Some(node);
        }
        let pointer = value.value(8).filter(|_| width == 8);
        Held {
            value,
            owner: pointer.and_then(|pointer| self.launch.owner_of(pointer)),
        }
    }
}
