//! Follows a value backwards through machine code, to where it was made.
//!
//! Nothing is recorded while the program runs. At each step the tracer looks for the instructions
//! that could last have written a register or a stack slot, and goes on only if there is just one.
//! Throughout, `known` is the value that is being traced, if that is known already.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ops::Range;

use iced_x86::{Mnemonic, OpKind, Register};

use super::definitions::{Definer, Point};
use super::function::{MachineFunction, ValueHolder};
use super::instruction::{is_call, operand_size, target_of, truncated};
use super::naming::ValueName;
use super::registers::{ARGUMENTS, number_of};
use super::traced::{TracedValue, ValueSource};
use crate::demangle::demangle;
use crate::frame::MachineFrame;
use crate::space::Space;

/// Bounds the work of one trace.
const STEP_LIMIT: u32 = 192;
const RESULT: ValueHolder = ValueHolder::Register(Register::RAX);

pub struct Tracer<'a> {
    space: Space<'a>,
    frames: &'a [MachineFrame],
    steps: Cell<u32>,
    /// What is being traced, by depth and instruction. A loop's counter leads back to itself.
    open: RefCell<HashSet<(usize, usize, ValueHolder)>>,
}

impl<'a> Tracer<'a> {
    pub fn new(space: Space<'a>, frames: &'a [MachineFrame]) -> Self {
        Self {
            space,
            frames,
            steps: Cell::new(0),
            open: RefCell::default(),
        }
    }

    /// An argument of the call that `frames[depth]` is making.
    pub fn argument(
        &self,
        depth: usize,
        position: usize,
        known: Option<u64>,
    ) -> Option<TracedValue> {
        self.steps.set(0);
        let register = ValueHolder::Register(*ARGUMENTS.get(position)?);
        self.in_frame(depth, |point| Some(self.holder(point, register, known)))
    }

    /// The name of the function that `frames[depth]` is calling.
    pub fn callee(&self, depth: usize) -> Option<String> {
        self.in_frame(depth, |point| point.function.callee(point.index))
    }

    /// How many argument registers are set for that call, rather than left over from an earlier
    /// one.
    pub fn argument_count(&self, depth: usize) -> usize {
        let count = self.in_frame(depth, |point| {
            let is_a_call = |definer: &Definer| match *definer {
                Definer::Instruction(index) => is_call(&point.function.instructions[index]),
                Definer::Entry => false,
            };
            let is_set = |register: &Register| {
                let definitions = point.definitions(ValueHolder::Register(*register));
                !definitions.found.iter().any(is_a_call)
            };
            Some(ARGUMENTS.into_iter().take_while(is_set).count())
        });
        count.unwrap_or(0)
    }

    /// The user's name for the scalar at an address, on this stack or in a global.
    pub fn name_at(&self, address: u64) -> Option<ValueName> {
        let holds = |frame: &MachineFrame| {
            (frame.stack_pointer()..frame.base.unwrap_or(0)).contains(&address)
        };
        let depth = self.frames.iter().position(holds).unwrap_or(0);
        self.in_frame(depth, |point| self.name(point, ValueHolder::Slot(address)))
    }

    /// Whether no code that can have run so far in `frames[depth]` names these bytes of its stack.
    pub fn is_untouched(&self, depth: usize, bytes: Range<u64>) -> bool {
        self.in_frame(depth, |point| Some(point.is_untouched(&bytes))) == Some(true)
    }

    /// Traces from the instruction that `frames[depth]` is executing.
    pub(super) fn in_frame<T>(
        &self,
        depth: usize,
        trace: impl FnOnce(&Point) -> Option<T>,
    ) -> Option<T> {
        let function = MachineFunction::of(&self.space, self.frames.get(depth)?)?;
        trace(&Point {
            function: &function,
            predecessors: &function.predecessors(),
            depth,
            index: function.current,
            written: HashSet::new(),
        })
    }

    fn name(&self, point: &Point, holder: ValueHolder) -> Option<ValueName> {
        point.function.name(&self.space, point.index, holder)
    }

    /// What the holder has now, unless it has been written since `point`.
    fn surviving_value(&self, point: &Point, holder: ValueHolder) -> Option<u64> {
        if point.written.contains(&holder) {
            return None;
        }
        match holder {
            ValueHolder::Register(register) => point.function.frame.register(number_of(register)?),
            ValueHolder::Slot(slot) => self.space.memory.word(slot),
        }
    }

    fn holder(&self, point: &Point, holder: ValueHolder, known: Option<u64>) -> TracedValue {
        let known = known.or(self.surviving_value(point, holder));
        self.steps.update(|steps| steps + 1);
        let key = (point.depth, point.index, holder);
        if self.steps.get() > STEP_LIMIT || !self.open.borrow_mut().insert(key) {
            return TracedValue::unknown(known);
        }
        let mut trail = self.defined(point, holder, known);
        self.open.borrow_mut().remove(&key);

        let is_constant = matches!(trail.source, ValueSource::Constant { .. });
        if trail.base.is_none() && trail.value.is_none() && !is_constant {
            trail.base = known;
        }
        trail.value = known.or(trail.value);
        if let ValueHolder::Slot(slot) = holder {
            trail.held_at.push(slot);
        }
        // Once an offset has been added, the pointer's own name says more than this holder's.
        if trail.name.is_none() || trail.base == trail.value {
            trail.name = self.name(point, holder).or(trail.name);
            if let Some(name) = &trail.name {
                trail.names.push(name.text.clone());
            }
        }
        trail
    }

    /// Goes on from the one instruction that gave the holder its value.
    fn defined(&self, point: &Point, holder: ValueHolder, known: Option<u64>) -> TracedValue {
        let definitions = point.definitions(holder);
        let other_code_ran =
            definitions.passed_a_call || definitions.found.contains(&Definer::Entry);
        if let ValueHolder::Slot(slot) = holder
            && other_code_ran
            && point.is_exposed(slot)
        {
            return TracedValue {
                read_at: Some(point.pc()),
                ..TracedValue::new(known, ValueSource::Stored { slot })
            };
        }

        let expected = if definitions.was_advanced {
            None
        } else {
            known
        };
        let trail_from = |definer: &Definer| {
            let mut earlier = point.clone();
            earlier.written.extend(&definitions.written);
            match *definer {
                Definer::Instruction(index) => {
                    earlier.index = index;
                    self.instruction(&earlier, holder, expected)
                }
                Definer::Entry => {
                    earlier.index = 0;
                    let trail = self.at_entry(&earlier, holder, expected);
                    trail.unwrap_or_else(|| TracedValue::unknown(expected))
                }
            }
        };
        // A fixed value that differs from the one seen is from a path that was not taken.
        let is_possible = |trail: &TracedValue| match (&trail.source, trail.value, expected) {
            (ValueSource::Constant { .. } | ValueSource::Address, Some(value), Some(expected)) => {
                value == expected
            }
            _ => true,
        };
        let mut candidates = definitions.found.iter().map(trail_from).filter(is_possible);
        let (Some(trail), None) = (candidates.next(), candidates.next()) else {
            return TracedValue::unknown(known);
        };
        if definitions.is_incomplete {
            TracedValue::unknown(known)
        } else if definitions.was_advanced {
            trail.indexed_to(known)
        } else {
            trail
        }
    }

    fn at_entry(
        &self,
        point: &Point,
        holder: ValueHolder,
        known: Option<u64>,
    ) -> Option<TracedValue> {
        let function = point.function;
        if !function.starts_at_a_call() {
            return None;
        }
        match holder {
            ValueHolder::Register(register) if ARGUMENTS.contains(&register) => {
                self.in_frame(point.depth + 1, |caller| {
                    // After a tail call, the caller's arguments were those of some other function.
                    let is_ours = self.calls(caller, function);
                    is_ours.then(|| self.holder(caller, holder, known))
                })
            }
            ValueHolder::Slot(slot) if slot < function.frame.base? => {
                Some(TracedValue::new(known, ValueSource::Unset { slot }))
            }
            _ => None,
        }
    }

    fn calls(&self, caller: &Point, function: &MachineFunction) -> bool {
        let start = function.address(0);
        if target_of(caller.instruction()) == start {
            return true;
        }
        match (
            caller.function.callee(caller.index),
            self.space.symbol_at(start),
        ) {
            (Some(callee), Some(symbol)) => demangle(symbol.name) == callee,
            _ => false,
        }
    }

    /// The value that the instruction at `point` puts in `holder`.
    fn instruction(&self, point: &Point, holder: ValueHolder, known: Option<u64>) -> TracedValue {
        let instruction = point.instruction();
        let pc = point.pc();
        if instruction.mnemonic() == Mnemonic::Call && holder == RESULT {
            let callee = point.function.callee(point.index);
            return TracedValue::new(known, ValueSource::Returned { pc, callee });
        }
        // It is only a part of what a wider store wrote.
        if matches!(holder, ValueHolder::Slot(slot) if point.slot() != Some(slot)) {
            return TracedValue::unknown(known);
        }
        let is_word = operand_size(instruction, 0) == 8;
        let constant = instruction.try_immediate(1).ok();
        match (instruction.mnemonic(), constant) {
            (Mnemonic::Xor, _) if instruction.op0_register() == instruction.op1_register() => {
                TracedValue::new(Some(0), ValueSource::Constant { pc })
            }
            // Writing the lower half of a register clears the upper.
            (Mnemonic::Mov, Some(_)) if is_word || instruction.op0_register().is_gpr32() => {
                self.operand(point, 1, None)
            }
            (Mnemonic::Mov, _) if is_word => self.operand(point, 1, known),
            (Mnemonic::Lea, _) if is_word => self.address(point),
            (Mnemonic::Add, Some(amount)) if is_word => self.stepped(point, amount, known),
            (Mnemonic::Sub, Some(amount)) if is_word => {
                self.stepped(point, amount.wrapping_neg(), known)
            }
            (Mnemonic::Add, None) if is_word => {
                let first = self.operand(point, 0, None);
                first.plus(self.operand(point, 1, None), self.space.memory)
            }
            _ => self.number(point, known),
        }
    }

    /// For an instruction that adds a constant to a pointer.
    fn stepped(&self, point: &Point, amount: u64, known: Option<u64>) -> TracedValue {
        let before = known.map(|value| value.wrapping_sub(amount));
        self.operand(point, 0, before).moved_by(amount)
    }

    /// For an instruction whose result is no pointer, if it is understood at all.
    fn number(&self, point: &Point, known: Option<u64>) -> TracedValue {
        let instruction = point.instruction();
        let size = operand_size(instruction, 0);
        let value_of = |operand| self.operand(point, operand, None).value;
        let combine = |operation: fn(u64, u64) -> u64, first| {
            let operands = value_of(first).zip(value_of(first + 1));
            operands.map(|(left, right)| operation(left, right))
        };
        let sign_extended = |value: u64| value as i32 as u64;
        let mut name = None;
        let value = match instruction.mnemonic() {
            Mnemonic::Mov | Mnemonic::Movzx => {
                let from = self.operand(point, 1, None);
                name = from.name.filter(|name| !name.of_type.is_pointer());
                let width = operand_size(instruction, 1);
                from.value.map(|value| truncated(value, width))
            }
            Mnemonic::Movsxd => value_of(1).map(sign_extended),
            Mnemonic::Cdqe => self.holder(point, RESULT, None).value.map(sign_extended),
            Mnemonic::Lea => self.address(point).value,
            Mnemonic::Add => combine(u64::wrapping_add, 0),
            Mnemonic::Sub if size < 8 => combine(u64::wrapping_sub, 0),
            Mnemonic::Shl => combine(|value, bits| value.wrapping_shl(bits as u32), 0),
            Mnemonic::Imul if instruction.op_count() > 1 => {
                combine(u64::wrapping_mul, instruction.op_count() - 2)
            }
            _ if (1..8).contains(&size) => None,
            _ => return TracedValue::unknown(known),
        };
        let value = known.or(value.map(|value| truncated(value, size)));
        TracedValue {
            name,
            ..TracedValue::new(value, ValueSource::Number)
        }
    }

    pub(super) fn operand(&self, point: &Point, operand: u32, known: Option<u64>) -> TracedValue {
        let instruction = point.instruction();
        match instruction.op_kind(operand) {
            OpKind::Register => self.register(point, instruction.op_register(operand), known),
            OpKind::Memory => match point.slot() {
                Some(slot) => self.holder(point, ValueHolder::Slot(slot), known),
                None => self.load(point, known),
            },
            _ => {
                let value = instruction.try_immediate(operand).ok();
                TracedValue::new(value, ValueSource::Constant { pc: point.pc() })
            }
        }
    }

    pub(super) fn register(
        &self,
        point: &Point,
        register: Register,
        known: Option<u64>,
    ) -> TracedValue {
        match point.function.frame_register(point.index, register) {
            Some(address) => TracedValue::new(Some(address), ValueSource::Address),
            None => self.holder(
                point,
                ValueHolder::Register(register.full_register()),
                known,
            ),
        }
    }

    /// What is read through another pointer.
    fn load(&self, point: &Point, known: Option<u64>) -> TracedValue {
        let table = self.address(point);
        let value = known.or_else(|| self.space.memory.word(table.value?));
        TracedValue {
            name: self.name_behind(point, &table),
            read_at: Some(point.pc()),
            held_at: Vec::from_iter(table.value),
            ..TracedValue::new(value, ValueSource::Loaded(Box::new(table)))
        }
    }

    fn name_behind(&self, point: &Point, pointer: &TracedValue) -> Option<ValueName> {
        if let ValueSource::Address = pointer.source {
            return self.name(point, ValueHolder::Slot(pointer.value?));
        }
        let ends = pointer.value.zip(pointer.base);
        let offset = ends.and_then(|(address, base)| address.checked_sub(base));
        pointer.name.as_ref()?.target(offset)
    }

    /// The address of the memory operand.
    pub(super) fn address(&self, point: &Point) -> TracedValue {
        let instruction = point.instruction();
        if let Some(slot) = point.slot() {
            return TracedValue::new(Some(slot), ValueSource::Address);
        }
        if matches!(instruction.segment_prefix(), Register::FS | Register::GS) {
            return TracedValue::default();
        }
        let mut sum = match instruction.memory_base() {
            Register::None => TracedValue::new(Some(0), ValueSource::Number),
            base => self.register(point, base, None),
        };
        if instruction.memory_index() != Register::None {
            let mut index = self.register(point, instruction.memory_index(), None);
            let scale = u64::from(instruction.memory_index_scale());
            if scale > 1 {
                let scaled = index.value.map(|value| value.wrapping_mul(scale));
                index = TracedValue::new(scaled, ValueSource::Number);
            }
            sum = sum.plus(index, self.space.memory);
        }
        sum.moved_by(instruction.memory_displacement64())
    }
}
