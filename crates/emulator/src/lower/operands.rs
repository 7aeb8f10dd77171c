//! Gives each register, constant and local variable its place.

use cuwhy_ptx::{Class, Instruction, Operand, Space, Type};

use super::{Lowering, temporaries};
use crate::hardware::MULTIPROCESSORS;
use crate::lanes::Slot;
use crate::link::{LinkedSymbol, SharedId, literal_bits};
use crate::memory::{LOCAL_OBJECT_BITS, PARAMETERS};
use crate::routine::{Action, Constant, Local};

/// Bounds the search for a free row.
const SHARED_ROWS: usize = 256;
/// What a GPU allows a thread.
const LOCAL_LIMIT: u64 = 512 << 10;

fn special(name: &str) -> Option<Constant> {
    let (name, axis) = name
        .split_once('.')
        .map_or((name, Some(0)), |(name, axis)| {
            (name, ["x", "y", "z"].iter().position(|it| *it == axis))
        });
    Some(match name {
        "%tid" => Constant::Thread(axis?),
        "%ntid" => Constant::BlockSize(axis?),
        // Without clusters, each block is a cluster of its own.
        "%ctaid" | "%clusterid" => Constant::Block(axis?),
        "%nctaid" | "%nclusterid" => Constant::GridSize(axis?),
        "%cluster_ctaid" | "%cluster_ctarank" | "%is_explicit_cluster" | "%gridid" | "%envreg0" => {
            Constant::Value(0)
        }
        "%cluster_nctaid" | "%cluster_nctarank" => Constant::Value(1),
        "%laneid" => Constant::Lane,
        "%warpid" => Constant::Warp,
        "%nwarpid" => Constant::Value(64),
        "%smid" => Constant::Multiprocessor,
        "%nsmid" => Constant::Value(MULTIPROCESSORS),
        "%lanemask_lt" => Constant::LaneMask([true, false, false]),
        "%lanemask_le" => Constant::LaneMask([true, true, false]),
        "%lanemask_eq" => Constant::LaneMask([false, true, false]),
        "%lanemask_ge" => Constant::LaneMask([false, true, true]),
        "%lanemask_gt" => Constant::LaneMask([false, false, true]),
        "%dynamic_smem_size" => Constant::DynamicShared,
        "%envreg1" => Constant::Workspace { is_high: true },
        "%envreg2" => Constant::Workspace { is_high: false },
        _ => return None,
    })
}

impl Lowering<'_> {
    pub(super) fn row(&mut self, is_wide: bool) -> Slot {
        let rows = if is_wide {
            &mut self.routine.wide_rows
        } else {
            &mut self.routine.narrow_rows
        };
        *rows += 1;
        Slot {
            index: *rows as u32 - 1,
            is_wide,
        }
    }

    pub(super) fn constant(&mut self, constant: Constant, is_wide: bool) -> Slot {
        self.constants
            .get(&(constant, is_wide))
            .copied()
            .unwrap_or_else(|| {
                let slot = self.row(is_wide);
                self.constants.insert((constant, is_wide), slot);
                self.routine.constants.push((slot, constant));
                slot
            })
    }

    /// nvcc merges a function's arrays into one variable, but takes each one's address in a way that shows its start.
    pub(super) fn lay_out_locals(&mut self) {
        let function = self.function;
        let is_depot_use = |instruction: &Instruction| {
            let is_depot = |register: &u32| {
                matches!(
                    function.registers[*register as usize].name.as_str(),
                    "%SP" | "%SPL"
                )
            };
            instruction.read_registers().iter().any(is_depot)
        };
        let is_understood = |it: &Instruction| match &it.operands[..] {
            [_, _, Operand::Integer(_)] => it.name() == "add",
            [Operand::Register(result), _] => {
                it.name() == "cvta" && function.registers[*result as usize].name == "%SP"
            }
            _ => false,
        };
        let can_split = function
            .instructions
            .iter()
            .filter(|it| is_depot_use(it))
            .all(is_understood);
        let is_local = |index: usize, space| {
            space == Space::Local
                || space == Space::Parameter
                    && !(function.is_kernel && function.parameters.contains(&index))
        };
        for (index, variable) in function
            .variables
            .iter()
            .enumerate()
            .filter(|(index, it)| is_local(*index, it.space))
        {
            let starts = if can_split && variable.space == Space::Local {
                self.origins.local_arrays(index as u32)
            } else {
                Vec::new()
            };
            let mut bounds: Vec<_> = starts
                .into_iter()
                .filter(|&it| it < variable.size)
                .chain([0, variable.size])
                .collect();
            bounds.sort_unstable();
            bounds.dedup();
            bounds.resize(bounds.len().max(2), 0);
            let base = self
                .routine
                .local_bytes
                .next_multiple_of(variable.alignment.clamp(4, 32));
            let local = |pair: &[u64]| Local {
                offset: base + pair[0],
                size: pair[1] - pair[0],
                variable: index as u32,
                offset_in_variable: pair[0],
            };
            self.routine.locals.extend(bounds.windows(2).map(local));
            self.routine.local_bytes = base + variable.size;
        }
        self.routine.local_bytes = self.routine.local_bytes.next_multiple_of(32);
        if self.routine.local_bytes > 2 * LOCAL_LIMIT
            || self.routine.locals.len() >= 1 << LOCAL_OBJECT_BITS
        {
            self.routine.local_bytes = 0;
            self.emit(Action::Unsupported(
                "a function with over 1 MiB of local variables, or over 8,000 of them".into(),
            ));
        }
    }

    /// The local object that holds a byte of a variable.
    pub(super) fn local(&self, variable: u32, offset: i64) -> Option<(usize, i64)> {
        let locals = &self.routine.locals;
        let object = locals
            .partition_point(|it| {
                (it.variable, it.offset_in_variable) <= (variable, offset.max(0) as u64)
            })
            .checked_sub(1)?;
        (locals[object].variable == variable).then(|| {
            (
                object,
                offset.wrapping_sub(locals[object].offset_in_variable as i64),
            )
        })
    }

    /// A register that is set once, to a constant, shares that constant's row. Returns the instructions that this makes needless.
    pub(super) fn assign_registers(&mut self) -> Vec<bool> {
        let function = self.function;
        let mut values: Vec<Option<Constant>> = vec![None; function.registers.len()];
        let mut is_folded = vec![false; function.instructions.len()];
        for (index, instruction) in function.instructions.iter().enumerate() {
            if let Some(result @ Operand::Register(register)) = instruction.operands.first()
                && self
                    .origins
                    .only_definition(result)
                    .is_some_and(|(at, _)| at == index)
                && let 2..=64 = function.registers[*register as usize].of_type.bits
            {
                values[*register as usize] = self.constant_made_by(instruction, &values);
                is_folded[index] = values[*register as usize].is_some();
            }
        }
        let ranges = temporaries::ranges(function);
        let mut order: Vec<_> = (0..function.registers.len()).collect();
        order.sort_by_key(|&register| ranges[register]);
        self.routine.slots = vec![Slot::default(); order.len()];
        // Each shared row, and the instruction after which it is free.
        let mut shared: Vec<(Slot, usize)> = Vec::new();
        for register in order {
            let size = function.registers[register].of_type.size();
            let is_wide = size >= 8;
            self.routine.slots[register] =
                match (values[register], ranges[register].filter(|_| size <= 8)) {
                    (Some(constant), _) => self.constant(constant, is_wide),
                    (None, Some((first, last))) => {
                        let free = shared
                            .iter()
                            .take(SHARED_ROWS)
                            .position(|&(slot, until)| slot.is_wide == is_wide && until < first);
                        let slot = free
                            .map_or_else(|| self.row(is_wide), |index| shared.swap_remove(index).0);
                        shared.push((slot, last));
                        self.temporaries.insert(slot);
                        slot
                    }
                    (None, None) => self.row(is_wide),
                };
            if size > 8 {
                self.row(true);
            }
        }
        is_folded
    }

    fn constant_made_by(
        &mut self,
        instruction: &Instruction,
        values: &[Option<Constant>],
    ) -> Option<Constant> {
        let of_type = instruction.types().next_back()?;
        let mut value = |operand: &Operand| match operand {
            Operand::Register(register) => values[*register as usize],
            other => self.value(other, of_type.size() == 8),
        };
        match (instruction.name(), &instruction.operands[..]) {
            ("mov", [_, source]) => value(source),
            ("cvta", [_, source]) if instruction.space() != Space::Shared => value(source),
            (
                "add",
                [
                    _,
                    base @ Operand::Register(register),
                    Operand::Integer(more),
                ],
            ) => {
                let Constant::Local { object, offset } = value(base)? else {
                    return None;
                };
                if !self.function.registers[*register as usize]
                    .name
                    .starts_with("%SP")
                {
                    return None;
                }
                let local = self.routine.locals[object];
                let (object, offset) = self.local(
                    local.variable,
                    offset.wrapping_add(local.offset_in_variable.wrapping_add(*more) as i64),
                )?;
                Some(Constant::Local { object, offset })
            }
            ("ld", _) => {
                let access = instruction
                    .access()
                    .filter(|it| it.space == Space::Parameter && it.count == 1)?;
                let Constant::Value(address) = value(access.base)? else {
                    return None;
                };
                let (offset, size) = (
                    address
                        .wrapping_add_signed(access.offset)
                        .checked_sub(PARAMETERS)?,
                    access.size(),
                );
                let end = self
                    .function
                    .parameter_layout()
                    .last()
                    .map(|(offset, size)| offset + size)?;
                let is_valid = self.function.is_kernel
                    && size <= 8
                    && offset.checked_add(size)? <= end
                    && offset % size == 0;
                is_valid.then_some(Constant::Parameter {
                    offset,
                    size,
                    is_signed: of_type.class == Class::Signed,
                })
            }
            _ => None,
        }
    }

    fn shared(&mut self, variable: SharedId, offset: i64) -> Constant {
        if !self.routine.shared.contains(&variable) {
            self.routine.shared.push(variable);
        }
        Constant::Shared { variable, offset }
    }

    /// Of any operand but a register.
    fn value(&mut self, operand: &Operand, is_wide: bool) -> Option<Constant> {
        Some(match operand {
            Operand::Special(register) => special(&register.to_string())?,
            Operand::Symbol(name, offset) => {
                match self.code.resolve(self.routine.function, name)? {
                    LinkedSymbol::Memory(address) => {
                        Constant::Value(address.wrapping_add_signed(*offset))
                    }
                    LinkedSymbol::Function(function) => Constant::Value(function.address()),
                    LinkedSymbol::Shared(variable) => self.shared(variable, *offset),
                }
            }
            &Operand::Variable(index, offset) => {
                match self.function.variables[index as usize].space {
                    Space::Shared => self.shared(
                        SharedId::OfFunction {
                            function: self.routine.function,
                            index: index as usize,
                        },
                        offset,
                    ),
                    _ if let Some((object, offset)) = self.local(index, offset) => {
                        Constant::Local { object, offset }
                    }
                    _ => {
                        let (start, _) = *self
                            .function
                            .parameter_layout()
                            .get((index as usize).checked_sub(self.function.parameters.start)?)?;
                        Constant::Value((PARAMETERS + start).wrapping_add_signed(offset))
                    }
                }
            }
            number => Constant::Value(literal_bits(number, is_wide)?),
        })
    }

    /// A register keeps its own width; anything else is given this one.
    pub(super) fn source(&mut self, operand: &Operand, is_wide: bool) -> Option<Slot> {
        match *operand {
            Operand::Register(register) => Some(self.routine.slots[register as usize]),
            Operand::Not(register) => {
                let (slot, result) = (
                    Some(self.routine.slots[register as usize]).filter(|it| !it.is_wide)?,
                    self.row(false),
                );
                self.rows(result, [slot.index, 0, 0], |a: u32, (), ()| !a)
                    .map(|()| result)
            }
            _ => self
                .value(operand, is_wide)
                .map(|constant| self.constant(constant, is_wide)),
        }
    }

    pub(super) fn sources(&mut self, of_type: Type) -> Option<Vec<Slot>> {
        self.instruction
            .operands
            .iter()
            .skip(1)
            .map(|operand| self.source(operand, of_type.size() == 8))
            .collect()
    }

    pub(super) fn result(&self, operand: &Operand) -> Option<Slot> {
        match *operand {
            Operand::Register(register) => Some(self.routine.slots[register as usize]),
            Operand::Sink => Some(self.sinks[0]),
            _ => None,
        }
    }

    /// The two results of `a|b`, or one and a sink.
    pub(super) fn result_pair(&self, operand: &Operand) -> Option<[Slot; 2]> {
        let parts = operand.parts();
        Some([
            self.result(parts.first()?)?,
            parts
                .get(1)
                .map_or(Some(self.sinks[0]), |second| self.result(second))?,
        ])
    }

    /// The low and the high half of a 128-bit register, or of a list of two.
    pub(super) fn halves(&mut self, operand: &Operand) -> Option<[Slot; 2]> {
        let halves = match operand {
            Operand::Register(register)
                if self.function.registers[*register as usize].of_type.bits == 128 =>
            {
                let low = self.routine.slots[*register as usize];
                [
                    low,
                    Slot {
                        index: low.index + 1,
                        ..low
                    },
                ]
            }
            Operand::List(parts) if parts.len() == 2 => {
                let mut half = |part| {
                    if part == &Operand::Sink {
                        Some(self.sinks[1])
                    } else {
                        self.source(part, true)
                    }
                };
                [half(&parts[0])?, half(&parts[1])?]
            }
            _ => return None,
        };
        halves.iter().all(|half| half.is_wide).then_some(halves)
    }

    /// The instruction's result and sources, if they have these widths. A width of 0 is no operand.
    pub(super) fn typed_operands(
        &mut self,
        widths: [u32; 3],
        result_width: u32,
    ) -> Option<(Slot, [u32; 3])> {
        let (result, sources) = self.instruction.operands.split_first()?;
        let result = self
            .result(result)
            .filter(|slot| slot.is_wide == (result_width == 64))?;
        let mut rows = [0; 3];
        for ((row, source), width) in rows.iter_mut().zip(sources).zip(widths) {
            let is_predicate = width == 1 || self.instruction.has("pred");
            let source = if let (true, Operand::Integer(1..)) = (is_predicate, source) {
                &Operand::Integer(u64::MAX)
            } else {
                source
            };
            *row = self
                .source(source, width == 64)
                .filter(|slot| slot.is_wide == (width == 64))?
                .index;
        }
        (sources.len() == widths.iter().filter(|&&width| width > 0).count())
            .then_some((result, rows))
    }
}
