//! Evaluates the instructions that a stopped thread is about to run, as far as that can be done.

use std::ops::ControlFlow::{self, Break, Continue};
use std::rc::Rc;

use cuwhy_debuginfo::lifted::{LiftedInstruction, MachineFlow, MachineSlot};
use cuwhy_debuginfo::x86_64::convention::{ARGUMENTS, RESULT};
use cuwhy_debuginfo::{CodeAddress, Space};
use cuwhy_evidence::LostBecause;
use rustc_hash::FxHashMap;

use super::bounds::{Bounds, ProcessView};
use super::budget::{Budget, cost};
use super::code::{CalledCode, HostCode, LiftedFunction};
use super::library::{self, plain_name};
use super::processor::{Halt, Overlay, Processor};
use super::strand::{Absence, Appointment, OpenCall, OpenLoop, Rendezvous, Strand};
use crate::cells::Cells;
use crate::flow::OpenBranches;
use crate::graph::{Graph, Making, Node, NodeId};
use crate::history::{History, LibraryFunction};

/// Each pass costs a stop, so a place that needs more is given up for one further out.
const PASS_LIMIT: u32 = 24;
/// A function that is this often on the stack already is run as a library's is.
const RECURSION_LIMIT: usize = 4;
const DEPTH_LIMIT: usize = 256;
/// A loop that waits for another thread never ends here, whatever the budget.
const LONGEST_LOOK: u64 = 4_000_000;

/// All that the threads of a process share.
pub(crate) struct Record {
    pub graph: Graph,
    pub history: History,
    pub(super) cells: Cells,
    pub(super) code: HostCode,
    pub(super) budget: Budget,
    pub(super) bounds: Bounds,
    /// What each loop has cost, by its header.
    loop_costs: FxHashMap<CodeAddress, u64>,
    looks: u32,
}

impl Record {
    pub(super) fn new(is_deep: bool) -> Self {
        Self {
            graph: Graph::default(),
            history: History::default(),
            cells: Cells::default(),
            code: HostCode::default(),
            budget: Budget::new(is_deep),
            bounds: Bounds::default(),
            loop_costs: FxHashMap::default(),
            looks: 0,
        }
    }

    pub(super) fn is_used_up(&mut self) -> bool {
        self.budget.spent += self.bounds.take_cost();
        let memory = self.graph.len() * size_of::<Node>()
            + self.cells.bytes_used()
            + self.bounds.bytes_used();
        self.budget.is_used_up(memory)
    }
}

/// Where the look-ahead goes next, or else what the thread is left to do. With no appointment, it
/// goes back to a library's code.
type Onward = ControlFlow<Option<Appointment>, usize>;

pub(super) struct LookAhead<'a> {
    pub record: &'a mut Record,
    pub strand: &'a mut Strand,
    space: Space<'a>,
    pub view: ProcessView<'a>,
    /// The processor does not stop again at the instruction at which it is resumed.
    start: CodeAddress,
    pub since: NodeId,
    length: u64,
}

impl<'a> LookAhead<'a> {
    pub(super) fn new(
        record: &'a mut Record,
        strand: &'a mut Strand,
        view: ProcessView<'a>,
        start: CodeAddress,
    ) -> Self {
        record.looks += 1;
        let since = record.graph.now();
        Self {
            record,
            strand,
            space: view.space,
            view,
            start,
            since,
            length: 0,
        }
    }

    fn processor(&mut self) -> (Processor<'_>, &mut History, &mut library::RuntimeState) {
        let processor = Processor {
            state: &mut self.strand.state,
            graph: &mut self.record.graph,
            cells: &mut self.record.cells,
            memory: self.space.memory,
            overlay: Overlay::Ahead { since: self.since },
        };
        (
            processor,
            &mut self.record.history,
            &mut self.strand.runtime,
        )
    }

    pub(super) fn end_call(&mut self, index: usize) {
        let (mut processor, history, runtime) = self.processor();
        processor.end_call(index, history, runtime);
        let Record {
            bounds,
            history,
            graph,
            ..
        } = &mut *self.record;
        bounds.after_call(
            &history.calls[index],
            graph,
            &mut self.strand.provenances,
            self.view,
        );
    }

    /// The thread's innermost open call holds the instruction at which it is stopped.
    pub(super) fn run(mut self) -> Option<Appointment> {
        let mut index = self.strand.calls.last()?.function.index_of(self.start)?;
        loop {
            self.length += 1;
            self.record.budget.spent += cost::INSTRUCTION
                + cost::LIFTING * std::mem::take(&mut self.record.code.newly_lifted);
            if self.length.is_multiple_of(256) && self.record.is_used_up() {
                self.record
                    .history
                    .cut_short
                    .get_or_insert(LostBecause::Budget);
                self.strand.later.clear();
                return None;
            }
            let function = self.strand.calls.last()?.function.clone();
            match self.advance(&function, index) {
                Continue(next) => index = next,
                Break(appointment) => return appointment,
            }
        }
    }

    fn advance(&mut self, function: &Rc<LiftedFunction>, index: usize) -> Onward {
        let Some(instruction) = function.instructions.get(index) else {
            return Break(self.leave_call());
        };
        self.arrive(function, index)?;
        if let Err(halt) = self.run_checked(instruction) {
            return Break(self.wait_for(halt, function, index));
        }
        let needed = match instruction.flow {
            MachineFlow::Jump(target) | MachineFlow::Call(target) => {
                self.processor().0.peek(target).value(8)
            }
            MachineFlow::Return(slot) => self.strand.state.get(slot).value(8),
            MachineFlow::Branch { condition, .. } => self.strand.state.get(condition).value(1),
            _ => Some(0),
        };
        let Some(needed) = needed else {
            return Break(self.wait_for(Halt::NeedsValues, function, index));
        };
        self.count_visit(function, index);
        match instruction.flow {
            MachineFlow::Next => Continue(index + 1),
            MachineFlow::Jump(_) => self.jump(function, CodeAddress(needed)),
            MachineFlow::Branch { condition, target } => {
                self.branch(function, index, condition);
                if needed == 0 {
                    Continue(index + 1)
                } else {
                    self.jump(function, target)
                }
            }
            MachineFlow::Call(_) => self.call(CodeAddress(needed), instruction, index),
            MachineFlow::Return(_) => self.return_to(CodeAddress(needed)),
            MachineFlow::BulkCopy => self.bulk("memmove", instruction),
            MachineFlow::BulkFill => self.bulk("memset", instruction),
            MachineFlow::Opaque | MachineFlow::Stop => {
                Break(self.meet(&[instruction.next], Absence::Running(None)))
            }
        }
    }

    fn count_visit(&self, function: &LiftedFunction, index: usize) {
        let (look, count) = function.visits[index].get();
        let before = if look == self.record.looks { count } else { 0 };
        function.visits[index].set((self.record.looks, before + 1));
    }

    /// Keeps the open branches and loops up to date, and leaves a hot loop to the processor.
    fn arrive(
        &mut self,
        function: &Rc<LiftedFunction>,
        index: usize,
    ) -> ControlFlow<Option<Appointment>> {
        let Record {
            graph,
            budget,
            bounds,
            loop_costs,
            history,
            ..
        } = &mut *self.record;
        let Some(call) = self.strand.calls.last_mut() else {
            return Break(None);
        };
        call.branches.arrive(index);
        graph.position.activation = Some(call.activation);
        graph.guard = call.branches.innermost();
        let Some(flow) = function.known_flow() else {
            return Continue(());
        };
        while call
            .loops
            .pop_if(|open| !flow.loops[open.index].contains(index))
            .is_some()
        {}
        let Some(entered) = flow.loop_at(index) else {
            return Continue(());
        };
        let Some(open) = call.loops.last_mut().filter(|open| open.index == entered) else {
            call.loops.push(OpenLoop {
                index: entered,
                began: graph.now(),
                began_after: bounds.clock,
                account: budget.open_account(),
            });
            return Continue(());
        };
        let total = loop_costs
            .entry(function.instructions[index].address)
            .or_default();
        let goes_on = budget.end_turn(&mut open.account, total);
        if goes_on && self.length < LONGEST_LOOK {
            return Continue(());
        }
        let (began, began_after) = (open.began, open.began_after);
        history.skipped.push(began..graph.now());
        let ends = flow.loops[entered].ends.iter();
        let ends: Vec<_> = ends
            .map(|&end| function.instructions[end].address)
            .collect();
        let depth = self.strand.calls.len();
        let appointment = self.meet(&ends, Absence::Looping(began));
        let ends_with_the_loop = self.strand.calls.len() == depth;
        self.watch_loop(
            (function, &flow.loops[entered]),
            began_after,
            ends_with_the_loop,
        );
        Break(appointment)
    }

    fn wait_for(
        &mut self,
        halt: Halt,
        function: &LiftedFunction,
        index: usize,
    ) -> Option<Appointment> {
        let instruction = &function.instructions[index];
        let touch = match halt {
            Halt::NeedsValues if self.length > 1 => {
                return self.meet(&[instruction.address], Absence::Running(None));
            }
            Halt::NeedsValues => None,
            Halt::Unreachable(touch) => Some(touch),
        };
        self.meet(&[instruction.next], Absence::Running(touch))
    }

    fn passes_of(&self, function: &LiftedFunction, address: CodeAddress) -> Option<u32> {
        let (look, count) = function.visits[function.index_of(address)?].get();
        let visits = if look == self.record.looks { count } else { 0 };
        Some(visits.saturating_sub((address == self.start).into()))
    }

    /// At one of these addresses in the innermost call, or else once that call has returned.
    fn meet(&mut self, addresses: &[CodeAddress], absence: Absence) -> Option<Appointment> {
        let call = self.strand.calls.last()?;
        // A deeper call of the same function has at least a return address and a word below this.
        let stack_floor = self.strand.state.stack_pointer().saturating_sub(8);
        let mut places = Vec::new();
        for &address in addresses {
            if let Some(passes @ ..=PASS_LIMIT) = self.passes_of(&call.function, address) {
                places.push(Rendezvous {
                    address,
                    passes,
                    stack_floor,
                });
            }
        }
        if places.is_empty() {
            let mut appointment = self.leave_call()?;
            if let Absence::Running(Some(_)) = absence {
                appointment.absence = absence;
            }
            return Some(appointment);
        }
        Some(Appointment { places, absence })
    }

    /// Lets the innermost call finish unfollowed, or as many as it takes.
    fn leave_call(&mut self) -> Option<Appointment> {
        loop {
            let inner = self.strand.calls.pop()?;
            let outer = self.strand.calls.last()?;
            let (address, stack_floor) = inner.return_address.zip(inner.base)?;
            if let Some(passes @ ..=PASS_LIMIT) = self.passes_of(&outer.function, address) {
                let began = self.record.graph[inner.activation].began?;
                self.record
                    .history
                    .skipped
                    .push(began..self.record.graph.now());
                let places = vec![Rendezvous {
                    address,
                    passes,
                    stack_floor,
                }];
                return Some(Appointment {
                    places,
                    absence: Absence::Looping(began),
                });
            }
        }
    }

    fn branch(&mut self, function: &LiftedFunction, index: usize, condition: MachineSlot) {
        let meeting = self.record.code.flow(self.space, function).meeting(index);
        let condition = self.strand.state.get(condition);
        if condition.node.is_some()
            && let Some(call) = self.strand.calls.last_mut()
        {
            let node =
                self.record
                    .graph
                    .derive(Making::Branch, 1, condition.value(1), condition.node);
            call.branches.open(index, meeting, node);
        }
    }

    fn jump(&mut self, function: &LiftedFunction, target: CodeAddress) -> Onward {
        if let Some(index) = function.index_of(target) {
            self.record.code.flow(self.space, function);
            return Continue(index);
        }
        // It is a call in place of a return, or a part of the function that lies elsewhere.
        self.processor().0.hand_over();
        match self.record.code.at(self.space, target) {
            CalledCode::Followed(other) => {
                let index = other.index_of(target).unwrap_or(0);
                let next_base = self.strand.state.stack_pointer().wrapping_add(8);
                if let Some(call) = self.strand.calls.last_mut() {
                    // The stack forgets a function that ends by jumping to another, but the trail need not.
                    if call.base == Some(next_base) && index == 0 {
                        call.activation = self.record.graph.activate(next_base);
                    }
                    call.function = other;
                    call.loops.clear();
                    call.branches = OpenBranches::below(call.branches.innermost());
                }
                Continue(index)
            }
            CalledCode::Library(library) => {
                let on_stack = self.strand.state.stack_pointer().wrapping_add(8);
                let (mut processor, history, runtime) = self.processor();
                let call = processor.begin_call(&library, on_stack, history, runtime);
                let absence = Absence::Calling(call);
                self.check_call(call, target);
                self.strand.state.lose_to_call();
                Break(self.leave_call().map(|appointment| Appointment {
                    absence,
                    ..appointment
                }))
            }
        }
    }

    fn call(
        &mut self,
        target: CodeAddress,
        instruction: &LiftedInstruction,
        index: usize,
    ) -> Onward {
        self.processor().0.hand_over();
        let function = match self.record.code.at(self.space, target) {
            CalledCode::Followed(function) => function,
            CalledCode::Library(library) => {
                return self.call_library((&library, target), instruction, index);
            }
        };
        let open = self
            .strand
            .calls
            .iter()
            .filter(|call| Rc::ptr_eq(&call.function, &function));
        let is_hot = !self.record.budget.is_lifted && open.count() >= RECURSION_LIMIT;
        if is_hot || self.strand.calls.len() >= DEPTH_LIMIT {
            self.strand.state.lose_to_call();
            return Break(self.meet(&[instruction.next], Absence::Astray));
        }
        let base = self
            .processor()
            .0
            .push_return_address(instruction.next.into());
        let graph = &mut self.record.graph;
        let first = function.index_of(target).unwrap_or(0);
        let object = self.strand.state.get(ARGUMENTS[0]).value(8);
        self.strand.calls.push(OpenCall {
            vector: object.filter(|_| function.gives_a_vectors_element),
            function,
            activation: graph.activate(base),
            base: Some(base),
            return_address: Some(instruction.next),
            loops: Vec::new(),
            branches: OpenBranches::below(graph.guard),
        });
        Continue(first)
    }

    fn call_library(
        &mut self,
        (function, entry): (&Rc<LibraryFunction>, CodeAddress),
        instruction: &LiftedInstruction,
        index: usize,
    ) -> Onward {
        let (mut processor, history, runtime) = self.processor();
        if processor.foresee(function, runtime) {
            self.record
                .bounds
                .renew(&mut self.strand.provenances, RESULT, None);
            return Continue(index + 1);
        }
        let on_stack = processor.state.stack_pointer();
        let call = processor.begin_call(function, on_stack, history, runtime);
        let absence = Absence::Calling(call);
        self.check_call(call, entry);
        let detour = self.detour(function, instruction.next);
        self.strand.state.lose_to_call();
        let appointment = self.meet(&[instruction.next], absence);
        let Some(detour) = detour else {
            return Break(appointment);
        };
        if let Absence::Entering = detour.absence {
            self.strand.later.extend(appointment);
        }
        Break(Some(detour))
    }

    /// For the functions that lead to other code of the user's than that after the call.
    fn detour(&mut self, function: &LibraryFunction, next: CodeAddress) -> Option<Appointment> {
        let [first, second, third, ..] = ARGUMENTS.map(|slot| self.strand.state.get(slot).value(8));
        match plain_name(function) {
            "setjmp" | "_setjmp" | "__sigsetjmp" => {
                self.strand.jumps.insert(first?, next);
            }
            "longjmp" | "_longjmp" | "siglongjmp" => {
                let stack_floor = self.strand.state.stack_pointer();
                return Some(Appointment::at(
                    *self.strand.jumps.get(&first?)?,
                    stack_floor,
                    Absence::Astray,
                ));
            }
            "GOMP_parallel" => {
                return Some(Appointment::at(CodeAddress(first?), 0, Absence::Entering));
            }
            "pthread_create" => self.strand.next_thread = third.map(CodeAddress),
            name if name.starts_with("_ZNSt6thread15_M_start_thread") => {
                // It is given an object whose third virtual function is what the thread runs.
                let mut word = |address: u64| self.processor().0.load(address, 8, None).value(8);
                let object = word(second?)?;
                let table = word(object)?;
                self.strand.next_thread = word(table.wrapping_add(16)).map(CodeAddress);
            }
            _ => {}
        }
        None
    }

    fn bulk(&mut self, name: &str, instruction: &LiftedInstruction) -> Onward {
        let function = Rc::new(LibraryFunction {
            name: name.into(),
            cuda: None,
        });
        let (mut processor, history, runtime) = self.processor();
        let call = processor.begin_call(&function, 0, history, runtime);
        self.check_call(call, instruction.address);
        Break(self.meet(&[instruction.next], Absence::Running(None)))
    }

    fn return_to(&mut self, address: CodeAddress) -> Onward {
        self.processor().0.drop_arguments();
        if let Some(vector) = self.strand.calls.pop().and_then(|call| call.vector) {
            self.note_vector_access(vector);
        }
        if let Some(caller) = self.strand.calls.last()
            && let Some(index) = caller.function.index_of(address)
        {
            return Continue(index);
        }
        // The caller is a library, or the thread was joined below it.
        match self.record.code.around(self.space, address) {
            Some(function) if let Some(index) = function.index_of(address) => {
                self.strand.join(&mut self.record.graph, function, None);
                Continue(index)
            }
            _ => Break(None),
        }
    }
}

impl Strand {
    /// Opens a call whose start was not seen.
    pub(super) fn join(
        &mut self,
        graph: &mut Graph,
        function: Rc<LiftedFunction>,
        base: Option<u64>,
    ) {
        graph.position = Default::default();
        self.calls.push(OpenCall {
            function,
            activation: match base {
                Some(base) => graph.activate(base),
                None => graph.join_activation(0),
            },
            base,
            return_address: None,
            vector: None,
            loops: Vec::new(),
            branches: OpenBranches::default(),
        });
    }
}
