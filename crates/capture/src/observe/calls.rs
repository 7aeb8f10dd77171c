//! Describes CUDA calls: those that fail, and those that are about to misuse host memory.

use std::ops::Range;

use cuwhy_abi::blocks::BlockIndex;
use cuwhy_cuda::effect::{GivenAs, LaunchForm, MemoryMapping, Piece, Question, Span};
use cuwhy_cuda::{Address, Bytes, Effect, Error, HostAddress, Invocation, ParameterType, Timing};
use cuwhy_debuginfo::x86_64::{self, TracedValue, ValueSource};
use cuwhy_debuginfo::{ReadMemory as _, TypeShape};
use cuwhy_evidence::{
    Argument, Call, Failure, Launch, LibraryFault, Memory, Operand, Output, Place, ResultUse, Role,
    Side, Storage,
};

use super::frames::name_as_written;
use super::observer::Observer;
use super::places::elements;
use crate::graph_nodes::SuspectNodes;
use crate::ledger::{CurrentCall, RawCall};
use crate::modules;

/// How many of a batch's copies are looked at, for the one that made it fail.
const EXAMINED_PIECES: usize = 256;

pub(crate) enum CopyVerdict {
    /// Later copies from the same call stack may use this range without asking.
    Safe(Range<u64>),
    Overrun(Box<Call>, Timing),
    Undecided,
}

fn role_of(call: &Invocation) -> Role {
    let is_node = call.function.timing.is_in_a_graph();
    let first = call.function.parameters.first();
    let answers_through_first =
        first.is_some_and(|first| matches!(first.of_type, ParameterType::Output(_)));
    match call.effect {
        Effect::Transfer(_) => Role::Transfer,
        Effect::Allocate(allocation) if !is_node => Role::Allocate(allocation.memory),
        Effect::Free(deallocation) if !is_node => Role::Free(deallocation.memory),
        Effect::Launch(_) if !is_node => Role::Launch,
        Effect::Ask(Question::LastError { .. }) => Role::LastError,
        _ if answers_through_first => Role::Query,
        _ => Role::Other,
    }
}

/// A pointer that is released is an operand of no length.
fn released(position: usize, address: Address) -> Span {
    Span {
        given: GivenAs::Argument(position),
        address,
        length: Bytes::ZERO,
        side: Side::Either,
        is_written: false,
    }
}

impl Observer<'_> {
    /// A call from the history, whose arguments may no longer mean anything.
    pub(super) fn past_call(&self, call: &RawCall) -> Call {
        let Invocation {
            function,
            arguments,
            ..
        } = &call.invocation;
        let arguments = function
            .values(arguments)
            .map(|(parameter, value)| Argument {
                name: parameter.name.into(),
                value,
            });
        let stack = self.recorded_stack(call.stack);
        Call {
            sequence: call.sequence,
            function: name_as_written(function.public_name(), &stack),
            role: role_of(&call.invocation),
            arguments: arguments.collect(),
            result: Some(call.result),
            stack,
            ..Call::default()
        }
    }

    pub(super) fn call_in_progress(&self, current: &CurrentCall) -> Call {
        let call = &current.call.invocation;
        let spans = match call.effect {
            Effect::Free(deallocation) if !call.function.timing.is_in_a_graph() => {
                vec![released(
                    deallocation.pointer.position(),
                    call.get(deallocation.pointer),
                )]
            }
            Effect::Map(
                MemoryMapping::Register { start, .. } | MemoryMapping::Unregister(start),
            ) => {
                vec![released(start.position(), call.get(start))]
            }
            _ => self
                .telling_piece(call)
                .iter()
                .flat_map(Piece::spans)
                .collect(),
        };
        self.call_with(current, spans)
    }

    /// The current call, which is a library's. `words` are all of its arguments.
    pub(crate) fn library_misuse(
        &self,
        fault: LibraryFault,
        operand: Option<Span>,
        words: &[u64],
    ) -> Option<Call> {
        let mut call = self.call_with(&self.current_call()?, Vec::from_iter(operand));
        for (argument, &word) in call.arguments.iter_mut().zip(words) {
            argument.value = word;
        }
        call.library_fault = Some(fault);
        Some(call)
    }

    fn call_with(&self, current: &CurrentCall, spans: Vec<Span>) -> Call {
        let mut call = self.past_call(&current.call);
        let depth = self.caller_of(current);
        for span in spans {
            let mut trail = None;
            if let (GivenAs::Argument(position) | GivenAs::Symbol(position), Some(depth)) =
                (span.given, depth)
            {
                let given = call.arguments.get(position).map(|argument| argument.value);
                trail = self.tracer().argument(depth, position, given);
            }
            call.operands.push(self.operand(span, trail));
        }
        if let Some(depth) = depth {
            call.stack = self.current_stack(depth);
        }
        call.result = None;
        call.stale_handle = self.stale_handle(&current.call.invocation);
        call
    }

    /// Of a batch, the first copy that leaves its memory, or else the first of all.
    fn telling_piece(&self, call: &Invocation) -> Option<Piece> {
        let (Effect::Transfer(transfer), Some(ledger)) = (&call.effect, &self.ledger) else {
            return None;
        };
        let pieces: Vec<_> = transfer
            .pieces(&call.arguments, ledger)
            .take(EXAMINED_PIECES)
            .flatten()
            .collect();
        if let [only] = pieces[..] {
            return Some(only);
        }
        let leaves_its_memory = |span: Span| {
            self.place_of_range(span.address.0)
                .room()
                .unwrap_or(Bytes::ZERO)
                < span.length
        };
        let bad = pieces
            .iter()
            .find(|piece| piece.spans().any(leaves_its_memory));
        bad.or(pieces.first()).copied()
    }

    pub(super) fn operand(&self, span: Span, trail: Option<TracedValue>) -> Operand {
        let (address, length) = (span.address.0, span.length.0);
        let mut place = match span.side {
            Side::Either if length == 0 => self.place(address),
            Side::Host | Side::Either => self.place_of_range(address),
            Side::Device => self.device_place(address),
        };
        if let Some(block) = self.heap_remains_at(address, &place) {
            place = Place::Block {
                offset: Bytes(address - block.start.0),
                block,
            };
        }
        if let (GivenAs::Symbol(_), Place::Variable { variable, .. }) = (span.given, &mut place)
            && variable.storage == Storage::Global
        {
            variable.storage = Storage::Device;
        }
        let holds_pointers = self.starts_with_a_heap_pointer(address, &place);
        let pointer = trail
            .and_then(|trail| trail.name)
            .filter(|name| name.of_type.is_pointer());
        let pointee = pointer
            .as_ref()
            .and_then(|name| name.of_type.pointee())
            .filter(|pointee| !matches!(pointee.shape(), TypeShape::Array(_)));
        Operand {
            argument: span.given.position(),
            is_indirect: matches!(span.given, GivenAs::Inside(_)),
            side: span.side,
            written: span.is_written,
            address: Address(address),
            length: Bytes(length),
            place,
            name: pointer.map(|name| name.text),
            pointee: pointee.and_then(elements),
            holds_pointers,
        }
    }

    /// What a local variable held before it was set means nothing.
    fn starts_with_a_heap_pointer(&self, address: u64, place: &Place) -> bool {
        let may_hold_pointers = match place {
            Place::Variable { variable, .. } => variable
                .elements
                .as_ref()
                .is_none_or(|elements| !elements.is_number),
            Place::Frame { .. } => false,
            _ => true,
        };
        let (Some(ledger), Some(first_word)) = (self.ledger, self.memory.word(address)) else {
            return false;
        };
        may_hold_pointers
            && ledger
                .heap()
                .live_starting_at(Address(first_word))
                .is_some()
    }

    /// `number` counts the spans of the current call.
    pub(crate) fn check_copy(&self, number: usize) -> CopyVerdict {
        let (Some(current), Some(ledger)) = (self.current_call(), &self.ledger) else {
            return CopyVerdict::Undecided;
        };
        let call = &current.call.invocation;
        let Effect::Transfer(transfer) = &call.effect else {
            return CopyVerdict::Undecided;
        };
        let pieces = transfer.pieces(&call.arguments, ledger).flatten();
        let mut spans = pieces.flat_map(|piece| piece.spans().map(move |span| (piece, span)));
        let Some((piece, span)) = spans.nth(number) else {
            return CopyVerdict::Undecided;
        };
        let (address, length) = (span.address.0, span.length.0);
        // Most copies are fine, so a global's size is first taken from its symbol, which needs no debug info.
        if let Some(symbol) = self.space.symbol_at(address)
            && !symbol.is_function
            && let end = symbol.address.saturating_add(symbol.size)
            && length <= end - address
        {
            return CopyVerdict::Safe(symbol.address..end);
        }
        let place = self.place_of_range(address);
        if self.heap_remains_at(address, &place).is_some() {
            self.note_missing_lines();
            let stale = self.call_with(&current, piece.spans().collect());
            return CopyVerdict::Overrun(Box::new(stale), call.function.timing);
        }
        let Some(room) = place.room() else {
            return CopyVerdict::Undecided;
        };
        let start = match place {
            Place::Variable { offset, .. } => address - offset.0,
            Place::Mapping { .. } => self
                .mapping_at(address)
                .map_or(address, |mapping| mapping.range.start),
            _ => address,
        };
        if length <= room.0 {
            return CopyVerdict::Safe(start..address + room.0);
        }
        // Only the driver knows what lies after a mapping, and it will fail or crash if that is nothing.
        if let Place::Mapping { .. } = place {
            return CopyVerdict::Undecided;
        }
        self.note_missing_lines();
        let overrun = self.call_with(&current, piece.spans().collect());
        CopyVerdict::Overrun(Box::new(overrun), call.function.timing)
    }

    /// Returns the copies in the graph that the current call launches, of those that will overrun.
    pub(crate) fn follow_graph_call(&self, suspects: &mut SuspectNodes) -> Vec<Call> {
        match (self.current_call(), &self.ledger) {
            (Some(CurrentCall { call, .. }), Some(ledger)) => {
                suspects.follow(call.sequence, &call.invocation, ledger)
            }
            _ => Vec::new(),
        }
    }

    /// The sizes that a launch was given.
    fn shape_of(&self, call: &Invocation) -> Option<Launch> {
        let Effect::Launch(LaunchForm::Kernel(kernel)) = call.effect else {
            return None;
        };
        let shape = kernel.read(&call.arguments, &self.ledger?).ok()?.shape;
        Some(Launch {
            grid: shape.grid,
            block: shape.block,
            dynamic_shared: shape.dynamic_shared,
            ..Launch::default()
        })
    }

    /// `free` or `realloc` of memory that CUDA allocated.
    pub(crate) fn foreign_free(&self, address: u64) -> Option<Call> {
        let block = self.block_at(address)?;
        // A block that a graph released is still in the ledger, and the heap may have moved in since.
        if block.memory == Memory::Device && self.mapping_at(address)?.readable {
            return None;
        }
        self.note_missing_lines();
        self.free_in_progress(address)
    }

    pub(super) fn free_in_progress(&self, address: u64) -> Option<Call> {
        let is_agent = |frame: &cuwhy_debuginfo::MachineFrame| {
            self.space
                .module_at(frame.pc())
                .is_some_and(modules::is_agent)
        };
        let entry = self.frames().iter().position(is_agent)?;
        let depth = entry
            + self.frames()[entry..]
                .iter()
                .position(|frame| !is_agent(frame))?;
        let function = match self.tracer().callee(depth).as_deref() {
            Some("realloc") => "realloc",
            Some(name) if name.starts_with("operator delete") => "delete",
            _ => "free",
        };
        let span = released(0, Address(address));
        Some(Call {
            sequence: self.ledger?.totals().calls,
            function: function.into(),
            role: Role::Free(Memory::Heap),
            arguments: vec![Argument {
                name: "pointer".into(),
                value: address,
            }],
            result: None,
            stack: self.current_stack(depth),
            operands: vec![self.operand(span, self.tracer().argument(depth, 0, Some(address)))],
            ..Call::default()
        })
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        let current = self.current_call()?;
        let depth = self.caller_of(&current);
        let result_use = match depth.map(|depth| self.space.result_use(&self.frames()[depth..])) {
            Some(x86_64::StatusUse::Discarded) => ResultUse::Discarded,
            Some(x86_64::StatusUse::Used) => ResultUse::Used,
            _ => ResultUse::Unknown,
        };
        if result_use == ResultUse::Discarded {
            self.note_missing_lines();
        }
        let call = Call {
            result: Some(current.call.result),
            ..self.call_in_progress(&current)
        };
        let launch = self
            .shape_of(&current.call.invocation)
            .map(|launch| (launch, current.kernel_limits.clone()));
        let address = call.arguments.first().map_or(0, |argument| argument.value);
        let output = matches!(call.role, Role::Allocate(_) | Role::Query)
            .then(|| self.memory.word(address))
            .flatten();
        let output = output.map(|value| Output {
            address: HostAddress(address),
            value,
            name: self.name_of_output(depth, address),
        });
        let is_too_late = matches!(call.role, Role::Free(_))
            && Error::of_status(current.call.result) == Some(Error::CudartUnloading);
        let owner = is_too_late.then(|| self.global_holding(address)).flatten();
        let error = Error::from_code(current.call.result);
        let holders = match call.role {
            Role::Allocate(memory) if error == Error::MemoryAllocation => {
                self.memory_holders(memory)
            }
            _ => Vec::new(),
        };
        Some(Failure {
            refused: self.refused_argument(&current.call.invocation, error),
            holders,
            call,
            owner,
            result_use,
            output,
            device_memory: current.device_memory,
            launch,
        })
    }

    fn name_of_output(&self, depth: Option<usize>, address: u64) -> Option<String> {
        if let Some(name) = self.tracer().name_at(address) {
            return Some(name.text);
        }
        let trail = self
            .tracer()
            .argument(depth?, 0, Some(address))
            .filter(|trail| !matches!(trail.source, ValueSource::Address))?;
        Some(trail.name?.target(address.checked_sub(trail.base?))?.text)
    }
}
