//! Describes CUDA calls: those that fail, and those that are about to misuse host memory.

use std::ops::Range;

use cuwhy_abi::blocks::Table;
use cuwhy_cuda::api::{self, Span};
use cuwhy_debuginfo::x86_64::{self, Trail, ValueSource};
use cuwhy_debuginfo::{ReadMemory as _, TypeShape};
use cuwhy_evidence::{
    Argument, Call, Failure, Launch, Memory, Operand, Output, Place, ResultUse, Role, Side, Storage,
};

use super::frames::name_as_written;
use super::observer::Observer;
use super::places::{elements, memory_of};
use crate::ledger::{CurrentCall, RawCall};
use crate::modules;

const UNLOADING: u32 = 4;

pub(crate) enum CopyVerdict {
    /// Later copies from the same call stack may use this range without asking.
    Safe(Range<u64>),
    Overrun(Call),
    Undecided,
}

fn spans(call: &RawCall) -> Vec<Span> {
    match call.function.role {
        api::Role::Transfer(transfer) => transfer.spans(&call.arguments).collect(),
        api::Role::Free(_) => {
            vec![Span {
                argument: 0,
                address: call.arguments[0],
                length: 0,
                side: api::Side::Either,
                written: false,
            }]
        }
        _ => Vec::new(),
    }
}

/// The sizes that a launch was given.
fn shape_of(call: &Call) -> Option<Launch> {
    let size = |name: &str| {
        let part = |axis: &str| call.argument(&format!("{name}.{axis}"));
        let [x, y] = part("xy")
            .map(|xy| [xy, xy >> 32])
            .or_else(|| Some([part("x")?, part("y")?]))?;
        Some([x, y, part("z")?].map(|it| it as u32))
    };
    Some(Launch {
        grid: size("gridDim")?,
        block: size("blockDim")?,
        dynamic_shared: call.argument("sharedMem")?,
        ..Launch::default()
    })
}

impl Observer<'_> {
    /// A call from the history, whose arguments may no longer mean anything.
    pub(super) fn past_call(&self, call: &RawCall) -> Call {
        let argument = |(name, &value): (&str, &u64)| match name.strip_suffix(":32") {
            Some(name) => Argument {
                name: name.into(),
                value: value & 0xffff_ffff,
            },
            None => Argument {
                name: name.into(),
                value,
            },
        };
        let stack = self.recorded_stack(call.stack);
        Call {
            sequence: call.sequence,
            function: name_as_written(call.function.public_name(), &stack),
            role: match call.function.role {
                api::Role::Allocate(memory, _) => Role::Allocate(memory_of(memory)),
                api::Role::Free(memory) => Role::Free(memory_of(memory)),
                api::Role::Transfer(_) => Role::Transfer,
                api::Role::Launch => Role::Launch,
                api::Role::Query | api::Role::Create => Role::Query,
                api::Role::LastError => Role::LastError,
                _ => Role::Other,
            },
            arguments: call
                .function
                .parameters
                .split_whitespace()
                .zip(&call.arguments)
                .map(argument)
                .collect(),
            result: Some(call.result),
            stack,
            ..Call::default()
        }
    }

    pub(super) fn call_in_progress(&self, current: &CurrentCall) -> Call {
        let (call, depth) = (self.past_call(&current.call), self.caller_of(current));
        let operand = |span: Span| {
            let given = current.call.arguments.get(span.argument).copied();
            self.operand(
                span,
                depth.and_then(|depth| self.tracer().argument(depth, span.argument, given)),
            )
        };
        let stale_handle = self.stale_handle(&call);
        let stack = depth.map_or(call.stack, |depth| self.current_stack(depth));
        Call {
            result: None,
            stale_handle,
            stack,
            operands: spans(&current.call).into_iter().map(operand).collect(),
            ..call
        }
    }

    pub(super) fn operand(&self, span: Span, trail: Option<Trail>) -> Operand {
        let Span {
            argument,
            address,
            length,
            written,
            ..
        } = span;
        let (side, mut place) = match span.side {
            api::Side::Host => (Side::Host, self.place_of_range(address)),
            api::Side::Either if length == 0 => (Side::Either, self.place(address)),
            api::Side::Either | api::Side::ByKind(_) => {
                (Side::Either, self.place_of_range(address))
            }
            api::Side::Device | api::Side::Symbol(_) => (Side::Device, self.device_place(address)),
        };
        if let (api::Side::Symbol(_), Place::Variable { variable, .. }) = (span.side, &mut place) {
            variable.storage = if variable.storage == Storage::Global {
                Storage::Device
            } else {
                variable.storage
            };
        }
        let pointer = trail
            .and_then(|trail| trail.name)
            .filter(|name| name.of_type.is_pointer());
        let pointee = pointer
            .as_ref()
            .and_then(|it| it.of_type.pointee())
            .filter(|it| !matches!(it.shape(), TypeShape::Array(_)));
        Operand {
            argument,
            side,
            written,
            address,
            length,
            place,
            name: pointer.map(|it| it.text),
            pointee: pointee.and_then(elements),
            holds_pointers: self
                .ledger
                .zip(self.memory.word(address))
                .is_some_and(|(it, word)| it.heap().live_starting_at(word).is_some()),
        }
    }

    pub(crate) fn check_copy(&self, argument: usize) -> CopyVerdict {
        let Some(current) = self.current_call() else {
            return CopyVerdict::Undecided;
        };
        let Some(span) = spans(&current.call)
            .into_iter()
            .find(|span| span.argument == argument)
        else {
            return CopyVerdict::Undecided;
        };
        // Most copies are fine, so a global's size is first taken from its symbol, which needs no debug info.
        let symbol = self
            .space
            .symbol_at(span.address)
            .filter(|symbol| !symbol.is_function);
        let room = symbol.map(|symbol| symbol.address.saturating_add(symbol.size) - span.address);
        let (place, below) = match (symbol, room) {
            (Some(symbol), Some(room)) if span.length <= room => {
                return CopyVerdict::Safe(symbol.address..span.address + room);
            }
            _ => match self.place_of_range(span.address) {
                place @ Place::Variable { offset, .. } => (place, offset),
                place @ Place::Mapping { .. } => (
                    place,
                    self.mapping_at(span.address)
                        .map_or(0, |it| span.address - it.range.start),
                ),
                place => (place, 0),
            },
        };
        match place.room() {
            Some(room) if span.length <= room => {
                CopyVerdict::Safe(span.address - below..span.address + room)
            }
            // Only the driver knows what lies after a mapping, and it will fail or crash if that is nothing.
            Some(_) if !matches!(place, Place::Mapping { .. }) => {
                self.note_missing_lines();
                CopyVerdict::Overrun(self.call_in_progress(&current))
            }
            _ => CopyVerdict::Undecided,
        }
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
        let span = Span {
            argument: 0,
            address,
            length: 0,
            side: api::Side::Either,
            written: false,
        };
        Some(Call {
            sequence: self.ledger?.totals().calls,
            function: function.into(),
            role: Role::Free(Memory::Heap),
            arguments: vec![Argument {
                name: "ptr".into(),
                value: address,
            }],
            result: None,
            stack: self.current_stack(depth),
            operands: vec![self.operand(span, self.tracer().argument(depth, 0, Some(address)))],
            stale_handle: None,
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
        let launch = shape_of(&call).map(|launch| (launch, current.kernel_limits.clone()));
        let address = current.call.arguments[0];
        let output = matches!(call.role, Role::Allocate(_) | Role::Query)
            .then(|| self.memory.word(address))
            .flatten();
        let output = output.map(|value| Output {
            address,
            value,
            name: self.name_of_output(depth, address),
        });
        let is_too_late = matches!(call.role, Role::Free(_)) && current.call.result == UNLOADING;
        let owner = is_too_late.then(|| self.global_holding(address)).flatten();
        Some(Failure {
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
            .filter(|it| !matches!(it.source, ValueSource::Address))?;
        Some(trail.name?.target(address.checked_sub(trail.base?))?.text)
    }
}
