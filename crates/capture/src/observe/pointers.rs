//! Finds the pointer behind a bad address, and where it came from.

use cuwhy_abi::blocks::BlockIndex as _;
use cuwhy_cuda::effect::{GivenAs, LaunchForm, Span};
use cuwhy_cuda::{Address, Bytes, Effect, HandleKind, HostAddress, ParameterType, Side, Stream};
use cuwhy_debuginfo::x86_64::{Fault, TracedValue, ValueSource};
use cuwhy_debuginfo::{ReadMemory, TypeShape};
use cuwhy_evidence::{Call, Origin, Place, Pointer, Role, Table, Variable};

use super::observer::Observer;
use super::places::elements;
use crate::ledger::CurrentCall;

/// How many words of a block are examined for pointers.
const TABLE_WORDS: u64 = 4096;
/// How far past a pointer a library function may fault and still be using that pointer.
const NEAR: u64 = 4096;

impl Observer<'_> {
    /// For a fault in the thread's own instruction.
    pub(super) fn faulting_pointer(&self, fault: Fault) -> Option<Pointer> {
        Some(self.pointer(self.tracer().faulting_pointer(fault)?, None))
    }

    pub(super) fn called_pointer(&self, target: u64) -> Option<Pointer> {
        Some(self.pointer(self.tracer().called_pointer(1, target)?, None))
    }

    /// The depth of the frame whose call went into the library that faulted.
    pub(super) fn library_caller(&self) -> Option<usize> {
        let is_users = |frame: &cuwhy_debuginfo::MachineFrame| {
            self.space
                .module_at(frame.code_address())
                .is_some_and(cuwhy_debuginfo::Loaded::is_users)
        };
        self.frames()
            .iter()
            .position(is_users)
            .filter(|&depth| depth > 0 && self.frames()[depth].is_in_call)
    }

    /// The argument of a CUDA call that leads to the address.
    pub(super) fn cuda_argument(
        &self,
        current: &CurrentCall,
        call: &Call,
        address: u64,
    ) -> Option<Pointer> {
        let reaches = |start: u64, length: u64| {
            (address | 63).wrapping_sub(start) < length.saturating_add(64)
        };
        let operand = call
            .operands
            .iter()
            .find(|operand| reaches(operand.address.0, operand.length.0));
        if let Some(operand) = operand.filter(|operand| operand.is_indirect) {
            // The argument is only the struct in which the pointer came.
            let trail = TracedValue {
                base: Some(operand.address.0),
                ..TracedValue::default()
            };
            return Some(self.pointer(trail, None));
        }
        let invocation = &current.call.invocation;
        let kernel_parameters = match invocation.effect {
            Effect::Launch(LaunchForm::Kernel(kernel)) => Some(kernel.parameters.position()),
            _ => None,
        };
        let mut arguments = invocation
            .function
            .values(&invocation.arguments)
            .enumerate();
        let leads_there =
            |&(position, (parameter, value)): &(usize, (&cuwhy_cuda::CudaParameter, u64))| {
                let is_followed = match parameter.of_type {
                    ParameterType::Output(_) => position == 0,
                    ParameterType::Handle(HandleKind::Stream) => Stream(value) > Stream::PER_THREAD,
                    ParameterType::Handle(HandleKind::Event | HandleKind::Executable) => value != 0,
                    _ => Some(position) == kernel_parameters && value != 0,
                };
                is_followed && reaches(value, NEAR)
            };
        let position = match operand {
            Some(operand) => operand.argument,
            None => arguments.find(leads_there).map(|(position, _)| position)?,
        };
        let value = call.arguments.get(position).map(|argument| argument.value);
        let trail = self
            .caller_of(current)
            .and_then(|depth| self.tracer().argument(depth, position, value));
        Some(self.pointer(
            trail.unwrap_or(TracedValue {
                base: value,
                ..TracedValue::default()
            }),
            Some((call.function.clone(), position)),
        ))
    }

    /// The one argument of a library call that leads to the address.
    pub(super) fn library_argument(&self, depth: usize, address: u64) -> Option<Pointer> {
        let tracer = self.tracer();
        let block = self.block_at(address);
        let may_be_pointer = |trail: &TracedValue| match &trail.name {
            Some(name) => name.of_type.is_pointer(),
            None => !matches!(
                trail.source,
                ValueSource::Number | ValueSource::Constant { .. }
            ),
        };
        let in_block = |value| {
            block.as_ref().is_some_and(|block| {
                (block.start..block.start + block.size).contains(&Address(value))
            })
        };
        let leads_there = |value: u64| (address | 63).wrapping_sub(value) < NEAR || in_block(value);
        let arguments = (0..tracer.argument_count(depth))
            .filter_map(|at| Some((at, tracer.argument(depth, at, None)?)));
        let (known, lost): (Vec<_>, Vec<_>) = arguments
            .filter(|(_, trail)| may_be_pointer(trail))
            .partition(|(_, trail)| trail.value.is_some());
        let is_bad = |value: u64| match self.block_or_remains_at(value) {
            Some(block) => block.freed.is_some(),
            None => value != 0 && self.mapped(value) == Place::Unmapped,
        };
        let suspects: Vec<_> = known
            .iter()
            .filter(|(_, trail)| trail.name.is_some() && trail.base.is_some_and(is_bad))
            .cloned()
            .collect();
        let mut known: Vec<_> = known
            .into_iter()
            .filter(|(_, trail)| trail.value.is_some_and(leads_there))
            .collect();
        // A later argument register may have been used to carry the value into its own.
        known.dedup_by(|(_, later), (_, earlier)| {
            later.value == earlier.value && later.held_at == earlier.held_at
        });
        let (position, trail) = match (known.as_slice(), lost.as_slice()) {
            ([only], _) => only.clone(),
            // Optimised code passes a result straight on and keeps no copy, but a fault at 0 tells its value.
            ([], [(position, trail)])
                if address < NEAR && matches!(trail.source, ValueSource::Returned { .. }) =>
            {
                (
                    *position,
                    TracedValue {
                        base: Some(0),
                        ..trail.clone()
                    },
                )
            }
            // A library may go far from a bad handle before it faults.
            ([], _) => match suspects.as_slice() {
                [only] => only.clone(),
                _ => return None,
            },
            _ => return None,
        };
        Some(
            self.pointer(
                trail,
                tracer
                    .callee(depth)
                    .map(|callee| (plain_name(&callee).into(), position)),
            ),
        )
    }

    /// A `memcpy`, `memmove` or `memset` whose arguments can still be worked out.
    pub(super) fn library_copy(&self, depth: usize) -> Option<Call> {
        let tracer = self.tracer();
        let function = tracer
            .callee(depth)
            .map(|name| plain_name(&name).to_owned())?;
        let pointers = [("memcpy", 2), ("memmove", 2), ("memset", 1)]
            .iter()
            .find(|(name, _)| *name == function)?
            .1;
        let length = tracer.argument(depth, 2, None)?.value?;
        let operand = |argument| {
            let trail = tracer.argument(depth, argument, None)?;
            let span = Span {
                given: GivenAs::Argument(argument),
                address: Address(trail.value?),
                length: Bytes(length),
                side: Side::Host,
                is_written: argument == 0,
            };
            Some(self.operand(span, Some(trail)))
        };
        let operands = (0..pointers).filter_map(operand).collect();
        Some(Call {
            sequence: u64::MAX,
            function,
            role: Role::Transfer,
            stack: self.current_stack(depth),
            operands,
            ..Call::default()
        })
    }

    fn pointer(&self, trail: TracedValue, passed_to: Option<(String, usize)>) -> Pointer {
        let origin = match trail.source {
            ValueSource::Constant { pc } => Origin::Constant(self.frame_at(pc)),
            ValueSource::Returned { pc, callee } => Origin::Returned {
                function: callee.map(|name| plain_name(&name).into()),
                at: self.frame_at(pc),
            },
            ValueSource::Unset { slot } => Origin::Unset(self.variable_at(slot)),
            ValueSource::Stored { slot } => Origin::Stored(self.variable_at(slot)),
            ValueSource::Loaded(table)
                if trail.base == Some(0)
                    && table.value.is_some_and(|entry| self.ends_arguments(entry)) =>
            {
                Origin::PastArguments
            }
            ValueSource::Loaded(table) => self
                .table(&table)
                .map_or(Origin::Unknown, |table| Origin::Element(table.into())),
            ValueSource::Number | ValueSource::Address | ValueSource::Unknown => Origin::Unknown,
        };
        let name = trail.name.filter(|name| name.of_type.is_pointer());
        let target = |value| match (self.place_of_range(value), self.block_or_remains_at(value)) {
            (Place::Mapping { .. }, Some(block)) => Place::Block {
                offset: Bytes(value - block.start.0),
                block,
            },
            (place, _) => place,
        };
        Pointer {
            value: trail.base.map(Address),
            pointee: name
                .as_ref()
                .and_then(|name| elements(name.of_type.pointee()?)),
            name: name.map(|name| name.text),
            names: trail.names,
            held_at: trail.held_at.into_iter().map(HostAddress).collect(),
            read_at: trail.read_at.map(|pc| self.frame_at(pc)),
            target: trail.base.map(target).unwrap_or_default(),
            origin,
            passed_to,
        }
    }

    /// On a new stack the count of the arguments comes first, and then their addresses.
    fn ends_arguments(&self, address: u64) -> bool {
        let is_on_stack = |at: u64| {
            self.mapping_at(at)
                .is_some_and(|mapping| mapping.path.as_os_str() == "[stack]")
        };
        let before =
            (1..1 << 16).map_while(|index| self.memory.word(address.checked_sub(8 * index)?));
        let first = (0..)
            .zip(before)
            .find(|&(_, word)| word <= address || !is_on_stack(word));
        is_on_stack(address) && first.is_some_and(|(count, word)| count > 0 && word == count)
    }

    /// The driver reads each of a kernel's arguments through a pointer in an array.
    pub(super) fn launch_argument(&self, address: u64) -> Option<(usize, Place)> {
        let call = self.current_call()?.call.invocation;
        let Effect::Launch(LaunchForm::Kernel(kernel)) = call.effect else {
            return None;
        };
        let array = call.get(kernel.parameters).0;
        let place = self.place(array);
        let mut entries = (0..(place.room()?.0 / 8 + 1).min(256))
            .map_while(|index| self.memory.word(array.wrapping_add(8 * index)));
        Some((
            entries.position(|entry| address.wrapping_sub(entry) < 64)?,
            place,
        ))
    }

    fn variable_at(&self, address: u64) -> Option<Variable> {
        if let Place::Variable { variable, .. } = self.place(address) {
            Some(variable)
        } else {
            None
        }
    }

    fn table(&self, pointer: &TracedValue) -> Option<Table> {
        let ledger = self.ledger?;
        // A pointer that steps through the table may already be one past it.
        let near = [
            pointer.base,
            pointer.value,
            pointer.value.map(|value| value.wrapping_sub(8)),
        ];
        let block = near
            .into_iter()
            .flatten()
            .find_map(|address| self.block_or_remains_at(address))?;
        let words = block.size.count_of(Bytes(8)).min(TABLE_WORDS);
        let is_live = |&word: &u64| {
            ledger
                .heap()
                .live_starting_at(Address(word))
                .or(ledger.cuda().live_starting_at(Address(word)))
                .is_some()
        };
        let live_pointers = (0..words)
            .filter_map(|index| self.memory.word(block.start.0 + 8 * index))
            .filter(is_live)
            .count();
        let name = pointer
            .name
            .as_ref()
            .filter(|name| name.of_type.is_pointer());
        let row = name.map(|name| name.of_type.pointee().and_then(|row| row.pointee()));
        Some(Table {
            offset: pointer
                .value
                .map(|entry| entry.wrapping_sub(block.start.0) as i64),
            block,
            name: name.map(|name| name.text.clone()),
            type_name: name.map(|name| name.of_type.name()),
            holds_rows: row.map(|element| {
                element.is_some_and(|element| matches!(element.shape(), TypeShape::Number))
            }),
            is_indexed: pointer.is_indexed,
            words,
            live_pointers: live_pointers as u64,
        })
    }
}

/// The name in the source, behind glibc's fortified and versioned forms.
fn plain_name(name: &str) -> &str {
    let name = name
        .strip_prefix("__isoc99_")
        .or(name.strip_prefix("__isoc23_"))
        .unwrap_or(name);
    name.strip_suffix("_chk")
        .and_then(|name| name.strip_prefix("__"))
        .unwrap_or(name)
}
