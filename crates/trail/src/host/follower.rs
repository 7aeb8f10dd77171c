//! Follows a process's threads from one breakpoint to the next.

use cuwhy_debuginfo::lifted::MachineSlot;
use cuwhy_debuginfo::x86_64::convention::{GENERAL_SLOTS, THREAD_POINTER, VECTOR_SLOTS};
use cuwhy_debuginfo::{CodeAddress, Loaded, MachineFrame, Space};
use cuwhy_evidence::LostBecause;
use rustc_hash::FxHashMap;

use super::bounds::{HostBlocks, ProcessView, Stray, Watch, instruction_before, widths_of};
use super::code::is_followed;
use super::look_ahead::{LookAhead, Record};
use super::processor::Flags;
use super::strand::{Absence, Appointment, Strand};
use crate::graph::{Making, Tracked};

/// A thread's id.
type ThreadId = i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breakpoint {
    /// The thread stops before it runs this.
    Instruction(CodeAddress),
    /// It stops after it has read or written this.
    Byte(u64),
}

/// With none, a thread is no longer followed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Breakpoints {
    /// Those at the end can be done without.
    pub wanted: Vec<Breakpoint>,
    /// Until the first of them, the thread runs nothing that could change what signals do.
    pub is_quiet: bool,
    /// How many of the first must not give way to a watch of anybody else's.
    pub urgent: usize,
}

/// A thread that is at one of its breakpoints.
pub struct StoppedThread<'a> {
    pub space: Space<'a>,
    pub blocks: &'a dyn HostBlocks,
    pub registers: MachineFrame,
    pub flags: u64,
    pub thread_pointer: u64,
    /// The low and then the high half of each.
    pub vectors: [u64; 32],
}

impl StoppedThread<'_> {
    fn view(&self) -> ProcessView<'_> {
        ProcessView {
            space: self.space,
            blocks: self.blocks,
        }
    }
}

pub struct Follower {
    pub(crate) record: Record,
    pub(super) strands: FxHashMap<ThreadId, Strand>,
    /// The function that each `catch` calls first.
    catcher: Option<CodeAddress>,
    pub(crate) has_begun: bool,
}

impl Default for Follower {
    fn default() -> Self {
        Self::new(false)
    }
}

impl Follower {
    /// `is_deep` lifts the budget.
    pub fn new(is_deep: bool) -> Self {
        Self {
            record: Record::new(is_deep),
            strands: FxHashMap::default(),
            catcher: None,
            has_begun: false,
        }
    }

    /// For a program's first thread, once its libraries are loaded and before its own code runs.
    pub fn begin(&mut self, thread: ThreadId, space: Space, program: &Loaded) -> Breakpoints {
        if !is_followed(program) {
            return Breakpoints::default();
        }
        let landmarks = self.record.code.landmarks(program);
        let mut entries = Vec::new();
        for slot in program.module.constructor_slots() {
            let function = space.memory.word(program.address(slot)).unwrap_or(0);
            // The loader may or may not have added the bias yet.
            let mut known = landmarks.constructors.iter();
            entries.extend(
                known.find(|&&known| known.0 == function || program.address(known) == function),
            );
        }
        entries.extend(landmarks.main);

        let mut libraries = space.modules.iter();
        self.catcher = libraries.find_map(|loaded| {
            let is_cxx =
                loaded.name().starts_with("libstdc++") || loaded.name().starts_with("libc++abi");
            let function =
                is_cxx.then(|| loaded.module.exported_function(b"__cxa_begin_catch"))??;
            Some(CodeAddress(loaded.address(function)))
        });
        self.has_begun = true;
        let entries = entries
            .into_iter()
            .map(|entry| CodeAddress(program.address(entry)));
        self.begin_at(thread, entries.collect())
    }

    /// For a thread that `parent` has just made.
    pub fn begin_thread(&mut self, parent: ThreadId, thread: ThreadId) -> Breakpoints {
        let entry = self
            .strands
            .get_mut(&parent)
            .and_then(|strand| strand.next_thread.take());
        self.begin_at(thread, Vec::from_iter(entry))
    }

    fn begin_at(&mut self, thread: ThreadId, entries: Vec<CodeAddress>) -> Breakpoints {
        let entering = |entry| Appointment::at(entry, 0, Absence::Entering);
        let strand = Strand {
            later: entries.into_iter().rev().map(entering).collect(),
            ..Strand::default()
        };
        self.strands.insert(thread, strand);
        self.settle(thread, None)
    }

    /// Stops following a thread. Give a reason unless it has ended.
    pub fn leave(&mut self, thread: ThreadId, reason: Option<LostBecause>) {
        if self.strands.remove(&thread).is_some() && self.record.history.cut_short.is_none() {
            self.record.history.cut_short = reason;
        }
    }

    pub fn forget_code(&mut self) {
        self.record.code.forget();
    }

    /// Counts a stop that following has caused, at none of the thread's breakpoints.
    pub fn pay_for_stop(&mut self, thread: ThreadId) -> Breakpoints {
        self.record.budget.pay_for_stop();
        if self.record.is_used_up() {
            self.leave(thread, Some(LostBecause::Budget));
        }
        self.breakpoints(thread)
    }

    fn breakpoints(&self, thread: ThreadId) -> Breakpoints {
        let Some(strand) = self.strands.get(&thread) else {
            return Breakpoints::default();
        };
        let places = strand
            .appointment
            .iter()
            .flat_map(|appointment| &appointment.places);
        // All ways lead to the last place.
        let addresses = places.rev().map(|place| place.address).chain(self.catcher);
        let mut wanted: Vec<_> = addresses.map(Breakpoint::Instruction).collect();
        let after_the_first = wanted.len().min(1);
        let watches = strand.watches.iter().map(|watch| watch.breakpoint);
        wanted.splice(after_the_first..after_the_first, watches);
        let suspects = strand
            .watches
            .iter()
            .filter(|watch| watch.is_a_suspect())
            .count();
        Breakpoints {
            wanted,
            is_quiet: strand.is_quiet,
            urgent: after_the_first + suspects,
        }
    }

    fn settle(&mut self, thread: ThreadId, appointment: Option<Appointment>) -> Breakpoints {
        if let Some(strand) = self.strands.get_mut(&thread) {
            strand.appointment = appointment.or_else(|| strand.later.pop());
            if strand.appointment.is_none() && !strand.watches.iter().any(Watch::is_a_suspect) {
                self.leave(thread, None);
            }
        }
        self.breakpoints(thread)
    }

    /// For a thread that a watched byte has stopped at `pc`: how many bytes the instruction before has
    /// read, if it is the program's own and has written none.
    pub fn load_before(&mut self, space: Space, pc: CodeAddress) -> Option<u64> {
        let function = self.record.code.around(space, pc)?;
        let instruction = instruction_before(&function, pc)?;
        let (read, written) = widths_of(instruction);
        (read > 0 && written == 0 && !instruction.is_masked).then_some(read)
    }

    /// Whether some accesses of the followed threads went unchecked for want of time or memory.
    pub fn has_left_accesses_unchecked(&self) -> bool {
        let history = &self.record.history;
        history.has_unchecked_turns || history.cut_short.is_some()
    }

    /// For a thread that has stopped at these of its breakpoints. Gives the access that is confirmed by that.
    pub fn on_breakpoints(
        &mut self,
        thread: ThreadId,
        stopped: &StoppedThread,
        hit: &[Breakpoint],
    ) -> (Breakpoints, Option<Stray>) {
        let here = CodeAddress(stopped.registers.pc());
        let Some(strand) = self.strands.get_mut(&thread) else {
            return (Breakpoints::default(), None);
        };
        let mut stray = None;
        let mut is_for_a_suspect = false;
        if let Some(index) = strand
            .watches
            .iter()
            .position(|watch| hit.contains(&watch.breakpoint))
        {
            let function = self.record.code.around(stopped.space, here);
            let watch = &mut strand.watches[index];
            is_for_a_suspect = watch.is_a_suspect();
            stray = self
                .record
                .bounds
                .confirm(watch, (function.as_deref(), here), stopped.view());
            if stray.is_some() || !watch.miss() {
                strand.watches.remove(index);
            }
        }
        if !is_for_a_suspect {
            self.pay_for_stop(thread);
        }
        if hit.contains(&Breakpoint::Instruction(here)) {
            return (self.at_instruction(thread, stopped), stray);
        }
        (self.breakpoints(thread), stray)
    }

    /// For a thread that has been without its breakpoints, and may have passed them. `frames` are
    /// its own, innermost first.
    pub fn take_up(
        &mut self,
        thread: ThreadId,
        space: Space,
        frames: impl Iterator<Item = MachineFrame>,
    ) -> Breakpoints {
        let code = &mut self.record.code;
        let mut callers = frames.filter(|frame| frame.is_in_call);
        if let Some(caller) =
            callers.find(|frame| code.around(space, frame.code_address()).is_some())
            && let Some(Strand {
                appointment: Some(appointment),
                ..
            }) = self.strands.get_mut(&thread)
        {
            let place = appointment.places[0];
            let is_on_its_way = place.address == CodeAddress(caller.pc())
                || caller.stack_pointer() < place.stack_floor
                || matches!(appointment.absence, Absence::Looping(_));
            if !is_on_its_way {
                *appointment = Appointment::at(
                    CodeAddress(caller.pc()),
                    caller.stack_pointer(),
                    Absence::Astray,
                );
            }
        }
        self.breakpoints(thread)
    }

    fn at_instruction(&mut self, thread: ThreadId, stopped: &StoppedThread) -> Breakpoints {
        let Some(strand) = self.strands.get_mut(&thread) else {
            return Breakpoints::default();
        };
        let Some(mut appointment) = strand.appointment.take() else {
            return self.settle(thread, None);
        };
        let (here, stack) = (
            CodeAddress(stopped.registers.pc()),
            stopped.registers.stack_pointer(),
        );
        let mut has_arrived = false;
        if let Some(place) = appointment
            .places
            .iter_mut()
            .find(|place| place.address == here)
        {
            has_arrived = place.passes == 0 && stack >= place.stack_floor;
            place.passes = place.passes.saturating_sub(1);
        } else if Some(here) == self.catcher
            && let Some(handler) = stopped.space.memory.word(stack).map(CodeAddress)
            && self.record.code.around(stopped.space, handler).is_some()
        {
            appointment = Appointment::at(handler, stack, Absence::Astray);
        }
        if !has_arrived {
            return self.settle(thread, Some(appointment));
        }
        let next = go_on(&mut self.record, strand, stopped, appointment.absence);
        self.settle(thread, next)
    }
}

fn go_on(
    record: &mut Record,
    strand: &mut Strand,
    stopped: &StoppedThread,
    absence: Absence,
) -> Option<Appointment> {
    let (here, stack) = (
        CodeAddress(stopped.registers.pc()),
        stopped.registers.stack_pointer(),
    );
    let has_returned = |base: Option<u64>| base.is_some_and(|base| base <= stack);
    while strand
        .calls
        .pop_if(|call| has_returned(call.base))
        .is_some()
    {}
    if let Absence::Entering = absence {
        let function = record.code.around(stopped.space, here)?;
        strand.join(&mut record.graph, function, Some(stack.wrapping_add(8)));
    } else if strand
        .calls
        .last()
        .is_none_or(|call| call.function.index_of(here).is_none())
    {
        let function = record.code.around(stopped.space, here)?;
        strand.join(&mut record.graph, function, None);
    }
    strand.watches.clear();
    strand.is_quiet = false;
    if !matches!(absence, Absence::Calling(_) | Absence::Running(_)) {
        record.bounds.lose_sight();
    }
    take_registers(record, strand, stopped, absence);
    let mut look_ahead = LookAhead::new(record, strand, stopped.view(), here);
    if let Absence::Calling(index) = absence {
        look_ahead.end_call(index);
    }
    look_ahead.run()
}

/// A register keeps its node only if it holds what was foreseen.
fn take_registers(
    record: &mut Record,
    strand: &mut Strand,
    stopped: &StoppedThread,
    absence: Absence,
) {
    let general =
        (0..GENERAL_SLOTS).map(|number| (number, stopped.registers.register(number.into())));
    let vectors = VECTOR_SLOTS.zip(stopped.vectors.map(Some));
    for (number, real) in general.chain(vectors) {
        let foreseen = strand.state.get(MachineSlot(number));
        let is_as_foreseen = foreseen.known > 0
            && foreseen.value(foreseen.known) == Tracked::new(real, None).value(foreseen.known);
        if !is_as_foreseen || matches!(absence, Absence::Entering | Absence::Astray) {
            record
                .bounds
                .renew(&mut strand.provenances, MachineSlot(number), real);
        }
        let node = match (absence, foreseen.node) {
            (Absence::Entering | Absence::Astray, _) | (_, None) => None,
            (_, Some(node)) if is_as_foreseen => Some(node),
            (Absence::Looping(since), Some(node)) if node >= since => {
                record.graph.stand_at(node);
                Some(
                    record
                        .graph
                        .derive(Making::Resembles { since }, 8, real, Some(node)),
                )
            }
            _ => None,
        };
        strand
            .state
            .set(MachineSlot(number), Tracked::new(real, node));
    }
    strand
        .state
        .set(THREAD_POINTER, Tracked::plain(stopped.thread_pointer));
    strand.state.flags = Flags::Real(stopped.flags);
}
