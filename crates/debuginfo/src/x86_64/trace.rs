//! Follows a value backwards through machine code, to where it was made.
//!
//! Nothing is recorded while the program runs. At each step the tracer looks for the instructions that could last
//! have written a register or a stack slot, and goes on only if there is just one.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::function::{Function, Holder, is_call};
use super::{ARGUMENTS, Named, number_of};
use crate::{Frame, Space};

/// Bounds the work of one trace.
const STEP_LIMIT: u32 = 192;

#[derive(Clone, Default)]
pub struct Trail {
    pub value: Option<u64>,
    /// The value of the pointer in it, before any offset was added.
    pub base: Option<u64>,
    /// An offset that varies was added to it.
    pub is_indexed: bool,
    /// The rest is about that pointer.
    pub name: Option<Named>,
    pub names: Vec<String>,
    pub held_at: Vec<u64>,
    /// The instruction that read it from memory that other code can write.
    pub read_at: Option<u64>,
    pub source: Source,
}

#[derive(Clone, Default)]
pub enum Source {
    Constant {
        pc: u64,
    },
    /// Narrow or scaled, so not a pointer.
    Number,
    /// The address of a local or a global.
    Address,
    Returned {
        pc: u64,
        callee: Option<String>,
    },
    Unset {
        slot: u64,
    },
    Stored {
        slot: u64,
    },
    /// Read through another pointer.
    Loaded(Box<Trail>),
    #[default]
    Unknown,
}

impl Trail {
    fn new(value: Option<u64>, source: Source) -> Self {
        Self {
            value,
            base: value,
            source,
            ..Self::default()
        }
    }

    /// How much this looks like the pointer in a sum.
    fn rank(&self, space: &Space) -> u8 {
        match (&self.name, &self.source) {
            (Some(name), _) => 4 * u8::from(name.of_type.is_pointer()),
            (_, Source::Number) => 0,
            _ if self
                .value
                .is_some_and(|value| space.memory.integer(value, 1).is_some()) =>
            {
                3
            }
            (_, Source::Constant { .. }) => 1,
            _ => 2,
        }
    }
}

pub struct Tracer<'a> {
    pub(super) space: Space<'a>,
    frames: &'a [Frame],
    steps: Cell<u32>,
    /// What is being traced, by depth and instruction. A loop's counter leads back to itself.
    open: RefCell<HashSet<(usize, usize, Holder)>>,
}

/// A point before an instruction, and what has been written between there and where the frame now is.
#[derive(Clone)]
pub(super) struct Point<'a> {
    function: &'a Function<'a>,
    predecessors: &'a [Vec<usize>],
    depth: usize,
    index: usize,
    written: HashSet<Holder>,
}

#[derive(Default)]
struct Definitions {
    /// `None` is the function's entry.
    found: Vec<Option<usize>>,
    is_incomplete: bool,
    /// The holder was stepped along, as in `p++`.
    was_advanced: bool,
    passed_a_call: bool,
    written: HashSet<Holder>,
}

impl<'a> Tracer<'a> {
    pub fn new(space: Space<'a>, frames: &'a [Frame]) -> Self {
        Self {
            space,
            frames,
            steps: Cell::new(0),
            open: RefCell::default(),
        }
    }

    /// An argument of the call that `frames[depth]` is making. `value` is what it is known to have been.
    pub fn argument(&self, depth: usize, position: usize, value: Option<u64>) -> Option<Trail> {
        self.steps.set(0);
        self.in_frame(depth, |point| {
            Some(self.holder(point, Holder::Register(*ARGUMENTS.get(position)?), value))
        })
    }

    /// The name of the function that `frames[depth]` is calling.
    pub fn callee(&self, depth: usize) -> Option<String> {
        self.in_frame(depth, |point| point.function.callee(point.index))
    }

    /// How many argument registers are set for that call, rather than left over from something else.
    pub fn argument_count(&self, depth: usize) -> usize {
        let is_set = |point: &Point, register| {
            let is_made_here = |index: &Option<usize>| {
                index.is_none_or(|it| !is_call(&point.function.instructions[it]))
            };
            point
                .definitions(Holder::Register(register))
                .found
                .iter()
                .all(is_made_here)
        };
        self.in_frame(depth, |point| {
            Some(
                ARGUMENTS
                    .iter()
                    .take_while(|&&it| is_set(point, it))
                    .count(),
            )
        })
        .unwrap_or(0)
    }

    /// The user's name for the scalar at an address, on this stack or in a global.
    pub fn name_at(&self, address: u64) -> Option<Named> {
        let holds =
            |frame: &Frame| (frame.stack_pointer()..frame.base.unwrap_or(0)).contains(&address);
        let depth = self.frames.iter().position(holds).unwrap_or(0);
        self.in_frame(depth, |point| {
            point
                .function
                .name(&self.space, point.index, Holder::Slot(address))
        })
    }

    pub(super) fn in_frame<T>(
        &self,
        depth: usize,
        trace: impl FnOnce(&Point) -> Option<T>,
    ) -> Option<T> {
        let function = Function::of(&self.space, self.frames.get(depth)?)?;
        let predecessors = &function.predecessors();
        trace(&Point {
            function: &function,
            predecessors,
            depth,
            index: function.current,
            written: HashSet::new(),
        })
    }

    pub(super) fn holder(&self, point: &Point, holder: Holder, known: Option<u64>) -> Trail {
        let current = match holder {
            Holder::Register(register) => {
                number_of(register).and_then(|number| point.function.frame.register(number))
            }
            Holder::Slot(slot) => self.space.memory.word(slot),
        };
        let known = known.or(current.filter(|_| !point.written.contains(&holder)));
        let key = (point.depth, point.index, holder);
        if self.steps.replace(self.steps.get() + 1) >= STEP_LIMIT
            || !self.open.borrow_mut().insert(key)
        {
            return Trail::new(known, Source::Unknown);
        }
        let mut trail = self.defined(point, holder, known);
        self.open.borrow_mut().remove(&key);
        if trail.base.is_none()
            && trail.value.is_none()
            && !matches!(trail.source, Source::Constant { .. })
        {
            trail.base = known;
        }
        trail.value = known.or(trail.value);
        if let Holder::Slot(slot) = holder {
            trail.held_at.push(slot);
        }
        if trail.name.is_none() || trail.base == trail.value {
            trail.name = point
                .function
                .name(&self.space, point.index, holder)
                .or(trail.name);
            trail
                .names
                .extend(trail.name.as_ref().map(|name| name.text.clone()));
        }
        trail
    }

    fn defined(&self, point: &Point, holder: Holder, known: Option<u64>) -> Trail {
        let definitions = point.definitions(holder);
        if let Holder::Slot(slot) = holder {
            let only_written_nearby =
                !definitions.passed_a_call && !definitions.found.contains(&None);
            if !only_written_nearby && point.is_exposed(slot) {
                return Trail {
                    read_at: Some(point.instruction().ip()),
                    ..Trail::new(known, Source::Stored { slot })
                };
            }
        }
        let expected = known.filter(|_| !definitions.was_advanced);
        let trail_from = |index: Option<usize>| {
            let mut earlier = Point {
                index: index.unwrap_or(0),
                ..point.clone()
            };
            earlier.written.extend(&definitions.written);
            match index {
                Some(_) => self.instruction(&earlier, holder, expected),
                None => self.at_entry(&earlier, holder, expected),
            }
        };
        let agrees = |trail: &Trail| {
            !matches!(trail.source, Source::Constant { .. } | Source::Address)
                || expected
                    .zip(trail.value)
                    .is_none_or(|(expected, value)| expected == value)
        };
        let mut candidates = definitions
            .found
            .iter()
            .copied()
            .map(trail_from)
            .filter(agrees);
        match (candidates.next(), candidates.next()) {
            (Some(trail), None) if !definitions.is_incomplete && definitions.was_advanced => {
                Trail {
                    value: known,
                    is_indexed: true,
                    ..trail
                }
            }
            (Some(trail), None) if !definitions.is_incomplete => trail,
            _ => Trail::new(known, Source::Unknown),
        }
    }

    fn at_entry(&self, point: &Point, holder: Holder, known: Option<u64>) -> Trail {
        let function = point.function;
        let from_caller = |caller: &Point| {
            // After a tail call, the caller's arguments were those of some other function.
            let (call, start) = (
                &caller.function.instructions[caller.index],
                function.instructions.first()?.ip(),
            );
            let is_ours = call.near_branch_target() == start
                || caller.function.callee(caller.index).is_some_and(|callee| {
                    self.space
                        .symbol_at(start)
                        .is_some_and(|symbol| crate::demangle(symbol.name) == callee)
                });
            is_ours.then(|| self.holder(caller, holder, known))
        };
        match holder {
            _ if !function.starts_at_a_call() => None,
            Holder::Register(register) if ARGUMENTS.contains(&register) => {
                self.in_frame(point.depth + 1, from_caller)
            }
            Holder::Slot(slot) if function.frame.base.is_some_and(|base| slot < base) => {
                Some(Trail::new(known, Source::Unset { slot }))
            }
            _ => None,
        }
        .unwrap_or_else(|| Trail::new(known, Source::Unknown))
    }

    /// The value that the instruction at `point` puts in `holder`.
    fn instruction(&self, point: &Point, holder: Holder, known: Option<u64>) -> Trail {
        let instruction = &point.function.instructions[point.index];
        let size = operand_size(instruction, 0);
        let value = |operand| self.operand(point, operand, None).value;
        let number = |value: Option<u64>| {
            Trail::new(
                known.or(value.map(|it| truncated(it, size))),
                Source::Number,
            )
        };
        let both = |operation: fn(u64, u64) -> u64, first| {
            value(first)
                .zip(value(first + 1))
                .map(|(a, b)| operation(a, b))
        };
        let pc = instruction.ip();
        let is_part =
            matches!(holder, Holder::Slot(slot) if point.function.slot(point.index) != Some(slot));
        match instruction.mnemonic() {
            Mnemonic::Call if holder == Holder::Register(Register::RAX) => Trail::new(
                known,
                Source::Returned {
                    pc,
                    callee: point.function.callee(point.index),
                },
            ),
            _ if is_part => Trail::new(known, Source::Unknown),
            Mnemonic::Xor if instruction.op0_register() == instruction.op1_register() => {
                Trail::new(Some(0), Source::Constant { pc })
            }
            Mnemonic::Mov
                if instruction.try_immediate(1).is_ok()
                    && (size == 8 || instruction.op0_register().is_gpr32()) =>
            {
                self.operand(point, 1, None)
            }
            Mnemonic::Mov if size == 8 => self.operand(point, 1, known),
            Mnemonic::Mov | Mnemonic::Movzx => {
                let from = self.operand(point, 1, None);
                let value = from
                    .value
                    .map(|value| truncated(value, operand_size(instruction, 1)));
                Trail {
                    name: from.name.filter(|name| !name.of_type.is_pointer()),
                    ..number(value)
                }
            }
            Mnemonic::Movsxd => number(value(1).map(|value| value as i32 as u64)),
            Mnemonic::Cdqe => number(
                self.holder(point, Holder::Register(Register::RAX), None)
                    .value
                    .map(|value| value as i32 as u64),
            ),
            Mnemonic::Lea if size == 8 => self.address(point),
            Mnemonic::Lea => number(self.address(point).value),
            Mnemonic::Add | Mnemonic::Sub
                if size == 8
                    && let Ok(amount) = instruction.try_immediate(1) =>
            {
                let amount = if instruction.mnemonic() == Mnemonic::Add {
                    amount
                } else {
                    amount.wrapping_neg()
                };
                let before = self.operand(point, 0, known.map(|value| value.wrapping_sub(amount)));
                Trail {
                    value: before.value.map(|value| value.wrapping_add(amount)),
                    ..before
                }
            }
            Mnemonic::Add if size == 8 => {
                self.sum(self.operand(point, 0, None), self.operand(point, 1, None))
            }
            Mnemonic::Add => number(both(u64::wrapping_add, 0)),
            Mnemonic::Sub if size < 8 => number(both(u64::wrapping_sub, 0)),
            Mnemonic::Shl => number(both(|value, bits| value.wrapping_shl(bits as u32), 0)),
            Mnemonic::Imul if instruction.op_count() > 1 => {
                number(both(u64::wrapping_mul, instruction.op_count() - 2))
            }
            _ if (1..8).contains(&size) => number(None),
            _ => Trail::new(known, Source::Unknown),
        }
    }

    pub(super) fn operand(&self, point: &Point, operand: u32, known: Option<u64>) -> Trail {
        let instruction = &point.function.instructions[point.index];
        match instruction.op_kind(operand) {
            OpKind::Register => self.register(point, instruction.op_register(operand), known),
            OpKind::Memory => match point.function.slot(point.index) {
                Some(slot) => self.holder(point, Holder::Slot(slot), known),
                None => self.load(point, known),
            },
            _ => Trail::new(
                instruction.try_immediate(operand).ok(),
                Source::Constant {
                    pc: instruction.ip(),
                },
            ),
        }
    }

    pub(super) fn register(&self, point: &Point, register: Register, known: Option<u64>) -> Trail {
        match point.function.frame_register(point.index, register) {
            Some(address) => Trail::new(Some(address), Source::Address),
            None => self.holder(point, Holder::Register(register.full_register()), known),
        }
    }

    fn load(&self, point: &Point, known: Option<u64>) -> Trail {
        let table = self.address(point);
        let value = known.or_else(|| self.space.memory.word(table.value?));
        let name = match (&table.name, &table.source) {
            (_, Source::Address) => table.value.and_then(|at| {
                point
                    .function
                    .name(&self.space, point.index, Holder::Slot(at))
            }),
            (Some(pointer), _) => pointer.target(
                table
                    .value
                    .zip(table.base)
                    .and_then(|(at, base)| at.checked_sub(base)),
            ),
            _ => None,
        };
        Trail {
            name,
            read_at: Some(point.instruction().ip()),
            held_at: table.value.into_iter().collect(),
            ..Trail::new(value, Source::Loaded(Box::new(table)))
        }
    }

    /// The address of the memory operand.
    pub(super) fn address(&self, point: &Point) -> Trail {
        let instruction = &point.function.instructions[point.index];
        if let Some(slot) = point.function.slot(point.index) {
            return Trail::new(Some(slot), Source::Address);
        } else if matches!(instruction.segment_prefix(), Register::FS | Register::GS) {
            return Trail::default();
        }
        let part = |register| match register {
            Register::None => Trail::new(Some(0), Source::Number),
            register => self.register(point, register, None),
        };
        let (base, mut index) = (
            part(instruction.memory_base()),
            part(instruction.memory_index()),
        );
        if let scale @ 2.. = instruction.memory_index_scale() {
            index = Trail::new(
                index.value.map(|value| value.wrapping_mul(scale.into())),
                Source::Number,
            );
        }
        let sum = if instruction.memory_index() == Register::None {
            base
        } else {
            self.sum(base, index)
        };
        Trail {
            value: sum
                .value
                .map(|value| value.wrapping_add(instruction.memory_displacement64())),
            ..sum
        }
    }

    fn sum(&self, first: Trail, second: Trail) -> Trail {
        let value = first
            .value
            .zip(second.value)
            .map(|(first, second)| first.wrapping_add(second));
        match (first.rank(&self.space), second.rank(&self.space)) {
            (0, 0) => Trail::new(value, Source::Number),
            (a, b) if a > b => Trail {
                value,
                is_indexed: true,
                ..first
            },
            (a, b) if a < b => Trail {
                value,
                is_indexed: true,
                ..second
            },
            _ => Trail {
                value,
                ..Trail::default()
            },
        }
    }
}

impl Point<'_> {
    pub(super) fn instruction(&self) -> &Instruction {
        &self.function.instructions[self.index]
    }

    fn definitions(&self, holder: Holder) -> Definitions {
        let mut definitions = Definitions::default();
        let (mut pending, mut seen) = (vec![self.index], HashSet::new());
        while let Some(after) = pending.pop() {
            if after == 0 {
                definitions.found.push(None);
            } else if self.predecessors[after].is_empty() {
                definitions.is_incomplete = true;
            }
            for &index in self.predecessors[after]
                .iter()
                .filter(|&&index| seen.insert(index))
            {
                let (instruction, writes) = (
                    &self.function.instructions[index],
                    self.function.writes(index),
                );
                let defines = writes.contains(&holder);
                definitions.written.extend(writes);
                if defines && (!is_step(instruction) || self.is_set_just_before(index, holder)) {
                    definitions.found.push(Some(index));
                    continue;
                }
                definitions.was_advanced |= defines;
                definitions.passed_a_call |= is_call(instruction);
                pending.push(index);
            }
        }
        definitions
    }

    /// Then adding a constant to it is one more part of a sum, not the step of a loop.
    fn is_set_just_before(&self, index: usize, holder: Holder) -> bool {
        let straight = (0..index)
            .rev()
            .take(8)
            .take_while(|&earlier| self.predecessors[earlier + 1] == [earlier]);
        straight
            .into_iter()
            .any(|earlier| self.function.writes(earlier).contains(&holder))
    }

    /// Whether other code may have written this slot.
    fn is_exposed(&self, slot: u64) -> bool {
        let frame = self.function.frame;
        // A function that calls no other may keep its variables just below the stack pointer.
        if !(frame.stack_pointer().saturating_sub(128)..frame.base.unwrap_or(0)).contains(&slot) {
            return true;
        }
        let reach = self
            .function
            .variables(self.index)
            .find_map(|variable| variable.offset_of(slot))
            .unwrap_or(64);
        self.function
            .exposed_slots()
            .iter()
            .any(|&start| slot.wrapping_sub(start) <= reach)
    }
}

fn is_step(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Add | Mnemonic::Sub)
        && instruction.try_immediate(1).is_ok()
}

pub(super) fn operand_size(instruction: &Instruction, operand: u32) -> usize {
    match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand).size(),
        OpKind::Memory => instruction.memory_size().size(),
        _ => 8,
    }
}

pub(super) fn truncated(value: u64, size: usize) -> u64 {
    if (1..8).contains(&size) {
        value & ((1 << (size * 8)) - 1)
    } else {
        value
    }
}
