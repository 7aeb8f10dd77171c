//! Decodes a PTX function, once, into operations on rows.
//!
//! An instruction that is unknown or malformed becomes [`Action::Unsupported`], which stops the run only if a thread
//! reaches it.

mod control;
mod convert;
mod float;
mod integer;
mod memory;
mod operands;
mod temporaries;

use std::collections::{HashMap, HashSet};

use cuwhy_ptx::ir::{Modifiers, Opcode};
use cuwhy_ptx::origin::Origins;
use cuwhy_ptx::{Function, Instruction, Operand, Type};

use crate::lanes::{self, Lane, Slot};
use crate::link::{FunctionId, Linker};
use crate::os;
use crate::routine::{Action, Constant, Operation, Routine};

struct Lowering<'a> {
    code: &'a Linker,
    function: &'a Function,
    origins: Origins<'a>,
    routine: Routine,
    constants: HashMap<(Constant, bool), Slot>,
    temporaries: HashSet<Slot>,
    /// The rows that take a result that nobody wants, narrow and wide, and the carry flag.
    sinks: [Slot; 2],
    carry: Slot,
    /// The operation that is being made is slow, and so should skip the lanes that it can.
    is_by_lane: bool,
    index: usize,
    instruction: &'a Instruction,
}

pub(crate) fn lower(code: &Linker, id: FunctionId) -> Routine {
    let function = code.function(id);
    let ending = Instruction::new(Opcode::Ret, Modifiers::default(), Vec::new());
    let mut lowering = Lowering {
        code,
        function,
        origins: Origins::new(function),
        routine: Routine {
            function: id,
            operations: vec![],
            slots: vec![],
            narrow_rows: 0,
            wide_rows: 0,
            constants: vec![],
            block_constants: 0,
            locals: vec![],
            local_bytes: 0,
            shared: vec![],
            callees: vec![],
            calls_indirectly: false,
            communicates: false,
        },
        constants: HashMap::new(),
        temporaries: HashSet::new(),
        sinks: Default::default(),
        carry: Slot::default(),
        is_by_lane: false,
        index: 0,
        instruction: &ending,
    };
    (lowering.sinks, lowering.carry) = (
        [lowering.row(false), lowering.row(true)],
        lowering.row(false),
    );
    lowering.lay_out_locals();
    let is_folded = lowering.assign_registers();

    let mut starts = Vec::new();
    for (index, instruction) in function.instructions.iter().chain([&ending]).enumerate() {
        starts.push(lowering.routine.operations.len() as u32);
        (lowering.index, lowering.instruction) = (index, instruction);
        if is_folded.get(index) != Some(&true) && lowering.instruction().is_none() {
            lowering.emit(Action::Unsupported(format!(
                "the PTX instruction `{}`{}",
                instruction.mnemonic(),
                control::topic(instruction)
            )));
        }
    }
    for operation in &mut lowering.routine.operations {
        match &mut operation.action {
            Action::Branch(target) => *target = starts[*target as usize],
            Action::Table(_, targets) => targets
                .iter_mut()
                .for_each(|target| *target = starts[*target as usize]),
            _ => {}
        }
    }
    let is_per_block = |(_, constant): &(Slot, Constant)| {
        matches!(constant, Constant::Block(_) | Constant::Multiprocessor)
    };
    lowering
        .routine
        .constants
        .sort_by_key(|it| !is_per_block(it));
    lowering.routine.block_constants = lowering
        .routine
        .constants
        .iter()
        .take_while(|it| is_per_block(it))
        .count();
    lowering.routine
}

impl Lowering<'_> {
    fn instruction(&mut self) -> Option<()> {
        let types: Vec<_> = self.instruction.types().collect();
        match (self.instruction.name(), types.last()) {
            ("ld" | "ldu" | "st", _) => self.load_or_store(),
            ("atom" | "red", _) => self.atomic(),
            ("cp", _) => self.asynchronous_copy(),
            ("cvta", _) => self.convert_address(),
            ("isspacep", _) => self.test_space(),
            ("cvt", _) => self.convert(),
            ("mov", Some(&of_type)) => self.copy(of_type),
            ("selp", Some(of_type)) if of_type.size() == 8 => {
                self.rows3(|a: u64, b: u64, first: bool| if first { a } else { b })
            }
            ("selp", Some(_)) => {
                self.rows3(|a: u32, b: u32, first: bool| if first { a } else { b })
            }
            ("setp" | "set" | "slct", Some(&of_type)) => self.compare(types[0], of_type),
            (
                "shfl" | "vote" | "match" | "redux" | "bar" | "barrier" | "activemask" | "brx"
                | "nanosleep",
                _,
            )
            | (_, None) => self.control(),
            (_, Some(&of_type)) if of_type.is_float() => self.float(of_type),
            (_, Some(&of_type)) => self.integer(types[0], of_type),
        }
    }

    fn emit(&mut self, action: Action) -> Option<()> {
        let guard = self.instruction.guard.map(|guard| {
            (
                self.routine.slots[guard.register as usize],
                guard.is_negated,
            )
        });
        let (guard, action) = match guard {
            Some((slot, _)) if slot.is_wide => (
                None,
                Action::Unsupported("a guard that is not a predicate".into()),
            ),
            guard => (
                guard.map(|(slot, is_negated)| (slot.index, u32::from(is_negated).wrapping_neg())),
                action,
            ),
        };
        let written = self.instruction.written_registers();
        let is_temporary = |&register: &u32| {
            self.temporaries
                .contains(&self.routine.slots[register as usize])
        };
        // Lanes that are in another device function use the same rows for other registers.
        let must_mask =
            !self.function.is_kernel | written.is_empty() | std::mem::take(&mut self.is_by_lane);
        let kept = if !must_mask && written.iter().all(is_temporary) {
            0
        } else {
            u32::MAX
        };
        self.routine.operations.push(Operation {
            action,
            guard,
            kept,
            instruction: self.index as u32,
        });
        Some(())
    }

    /// The fast way: `operation` is compiled into a loop over all lanes, so it must not mind junk.
    fn rows<A: Lane, B: Lane, C: Lane, D: Lane>(
        &mut self,
        result: Slot,
        [a, b, c]: [u32; 3],
        operation: impl Fn(A, B, C) -> D + Send + Sync + 'static,
    ) -> Option<()> {
        self.emit(Action::Compute(os::vectorized(
            #[inline(always)]
            move |registers, keep| {
                let (a, b, c) = (
                    registers.load::<A>(a),
                    registers.load::<B>(b),
                    registers.load::<C>(c),
                );
                registers.store(
                    result.index,
                    lanes::row(
                        #[inline(always)]
                        |lane| operation(a[lane], b[lane], c[lane]),
                    ),
                    keep,
                );
            },
        )))
    }

    fn rows3<A: Lane, B: Lane, C: Lane, D: Lane>(
        &mut self,
        operation: impl Fn(A, B, C) -> D + Send + Sync + 'static,
    ) -> Option<()> {
        let (result, sources) = self.typed_operands([A::BITS, B::BITS, C::BITS], D::BITS)?;
        self.rows(result, sources, operation)
    }

    fn rows2<A: Lane, B: Lane, D: Lane>(
        &mut self,
        operation: impl Fn(A, B) -> D + Send + Sync + 'static,
    ) -> Option<()> {
        self.rows3(
            #[inline(always)]
            move |a, b, ()| operation(a, b),
        )
    }

    fn rows1<A: Lane, D: Lane>(
        &mut self,
        operation: impl Fn(A) -> D + Send + Sync + 'static,
    ) -> Option<()> {
        self.rows3(
            #[inline(always)]
            move |a, (), ()| operation(a),
        )
    }

    /// The general way: one call for each active lane, on raw bits.
    fn lanes(
        &mut self,
        results: Vec<Slot>,
        sources: Vec<Slot>,
        operation: Operation4,
    ) -> Option<()> {
        if results.len() > 4 || sources.len() > 4 {
            return None;
        }
        self.is_by_lane = true;
        self.emit(Action::Compute(Box::new(move |registers, keep| {
            for lane in lanes::each(!keep) {
                let values = operation(std::array::from_fn(|index| {
                    sources.get(index).map_or(0, |&it| registers.get(it, lane))
                }));
                results
                    .iter()
                    .zip(values)
                    .for_each(|(&slot, value)| registers.set(slot, lane, value));
            }
        })))
    }

    /// The general way for an instruction with one result, whose literals are of this type.
    fn scalar(
        &mut self,
        of_type: Type,
        operation: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
    ) -> Option<()> {
        let (result, sources) = (
            self.result(self.instruction.operands.first()?)?,
            self.sources(of_type)?,
        );
        self.lanes(
            vec![result],
            sources,
            Box::new(move |values| [operation(values), 0, 0, 0]),
        )
    }

    fn copy(&mut self, of_type: Type) -> Option<()> {
        match &self.instruction.operands[..] {
            [result, Operand::Special(special)] if special.is_timer() => {
                let result = self.result(result)?;
                self.emit(Action::Clock(result))
            }
            [result, source] if of_type.bits == 128 => {
                for (result, source) in self.halves(result)?.into_iter().zip(self.halves(source)?) {
                    self.rows(result, [source.index, 0, 0], |a: u64, (), ()| a)?;
                }
                Some(())
            }
            [Operand::List(parts), source] => {
                let bits = u32::from(of_type.bits)
                    .checked_div(parts.len() as u32)
                    .filter(|&bits| bits <= 32)?;
                let results = parts
                    .iter()
                    .map(|part| self.result(part))
                    .collect::<Option<_>>()?;
                let sources = vec![self.source(source, of_type.size() == 8)?];
                self.lanes(
                    results,
                    sources,
                    Box::new(move |[whole, ..]| {
                        [0, 1, 2, 3].map(|part| whole.unbounded_shr(part * bits))
                    }),
                )
            }
            [result, Operand::List(parts)] => {
                let bits = u32::from(of_type.bits).checked_div(parts.len() as u32)?;
                let sources = parts
                    .iter()
                    .map(|part| self.source(part, false))
                    .collect::<Option<_>>()?;
                let join = move |parts: [u64; 4]| {
                    parts.iter().rev().fold(0u64, |whole, &part| {
                        whole.unbounded_shl(bits) | lanes::extend(part, bits, false)
                    })
                };
                let result = self.result(result)?;
                self.lanes(
                    vec![result],
                    sources,
                    Box::new(move |parts| [join(parts), 0, 0, 0]),
                )
            }
            _ if of_type.size() == 8 => self.rows1(|a: u64| a),
            _ => self.rows1(|a: u32| a),
        }
    }
}

type Operation4 = Box<dyn Fn([u64; 4]) -> [u64; 4] + Send + Sync>;
