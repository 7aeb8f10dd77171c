//! Gives each register its row.
//!
//! A register that is set once, to a constant, shares that constant's row. Temporaries share a few
//! rows among them, which keeps a warp in the processor's first cache.

use std::collections::HashSet;

use cuwhy_ptx::ir::{Instruction, Opcode, PtxOperand, StateSpace};
use cuwhy_ptx::origin::PointerOrigins;

use super::builder::{RoutineBuilder, is_wide};
use super::locals;
use super::special::FixedValue;
use super::temporaries::{ShortLife, short_lives};
use crate::lanes::Slot;
use crate::regions::PARAMETERS;
use crate::routine::RowConstant;

/// Bounds the search for a free row.
const ROWS_SEARCHED: usize = 256;

/// A row that temporaries share.
struct TemporaryRow {
    slot: Slot,
    /// The last instruction that needs what it holds.
    busy_until: usize,
}

/// Returns the indices of the instructions that only set a constant, and so need not run.
pub(super) fn assign(builder: &mut RoutineBuilder, origins: &PointerOrigins) -> HashSet<usize> {
    let function = builder.function;
    let mut folder = ConstantFolder {
        values: vec![None; function.registers.len()],
        builder,
    };
    let folded = folder.fold_all(origins);
    let values = folder.values;

    let lives = short_lives(function);
    let mut in_order_of_birth: Vec<_> = (0..function.registers.len()).collect();
    in_order_of_birth.sort_by_key(|&register| lives[register]);
    let mut temporary_rows = Vec::new();
    builder.routine.slots = vec![Slot::default(); function.registers.len()];
    for register in in_order_of_birth {
        let of_type = function.registers[register].of_type;
        let slot = if of_type.size() > 8 {
            // The high half is in the next row.
            let low = builder.new_row(true);
            builder.new_row(true);
            low
        } else if let Some(value) = values[register] {
            builder.constant_row(value, is_wide(of_type))
        } else if let Some(life) = lives[register] {
            temporary_row(builder, &mut temporary_rows, life, is_wide(of_type))
        } else {
            builder.new_row(is_wide(of_type))
        };
        builder.routine.slots[register] = slot;
    }
    folded
}

fn temporary_row(
    builder: &mut RoutineBuilder,
    rows: &mut Vec<TemporaryRow>,
    life: ShortLife,
    is_wide: bool,
) -> Slot {
    let is_free = |row: &TemporaryRow| row.slot.is_wide == is_wide && row.busy_until < life.first;
    let slot = match rows.iter().take(ROWS_SEARCHED).position(is_free) {
        Some(position) => rows.swap_remove(position).slot,
        None => builder.new_row(is_wide),
    };
    let busy_until = life.last;
    rows.push(TemporaryRow { slot, busy_until });
    builder.temporaries.insert(slot);
    slot
}

struct ConstantFolder<'b, 'a> {
    builder: &'b mut RoutineBuilder<'a>,
    /// By register.
    values: Vec<Option<FixedValue>>,
}

impl ConstantFolder<'_, '_> {
    fn fold_all(&mut self, origins: &PointerOrigins) -> HashSet<usize> {
        let function = self.builder.function;
        let mut folded = HashSet::new();
        for (index, instruction) in function.instructions.iter().enumerate() {
            if let Some(result @ &PtxOperand::Register(register)) = instruction.operands.first()
                && let Some((definition, _)) = origins.only_definition(result)
                && definition == index
                && (8..=64).contains(&function.register_type(register).bits)
                && let Some(value) = self.value_made_by(instruction)
            {
                self.values[register as usize] = Some(value);
                folded.insert(index);
            }
        }
        folded
    }

    fn value_of(&mut self, operand: &PtxOperand, is_wide: bool) -> Option<FixedValue> {
        match operand {
            PtxOperand::Register(register) => self.values[*register as usize],
            other => self.builder.fixed_value(other, is_wide),
        }
    }

    fn value_made_by(&mut self, instruction: &Instruction) -> Option<FixedValue> {
        let modifiers = &instruction.modifiers;
        if modifiers.has_unknown() {
            return None;
        }
        let is_wide = is_wide(modifiers.last_type()?);
        match (instruction.opcode, &instruction.operands[..]) {
            (Opcode::Mov, [_, source]) => self.value_of(source, is_wide),
            (Opcode::Cvta, [_, source]) if modifiers.space() != StateSpace::Shared => {
                self.value_of(source, is_wide)
            }
            (Opcode::Add, &[_, PtxOperand::Register(base), PtxOperand::Integer(offset)]) => {
                self.array_in_depot(base, offset)
            }
            (Opcode::Ld, _) => self.parameter_read_by(instruction),
            _ => None,
        }
    }

    /// The depot's address plus a number is the address of one of its arrays.
    fn array_in_depot(&self, base: u32, added: u64) -> Option<FixedValue> {
        if !locals::points_to_depot(self.builder.function, base) {
            return None;
        }
        let FixedValue::InLaunch(RowConstant::Local { object, offset }) =
            self.values[base as usize]?
        else {
            return None;
        };
        let objects = &self.builder.routine.locals;
        let offset_in_depot = offset
            .wrapping_add_unsigned(objects[object].offset_in_variable)
            .wrapping_add_unsigned(added);
        let address = locals::address(objects, objects[object].variable, offset_in_depot)?;
        Some(address.into())
    }

    fn parameter_read_by(&mut self, load: &Instruction) -> Option<FixedValue> {
        let function = self.builder.function;
        let access = load.access()?;
        if !function.is_kernel || access.space != StateSpace::Parameter || access.count != 1 {
            return None;
        }
        let FixedValue::InLaunch(RowConstant::Value(base)) = self.value_of(access.base, true)?
        else {
            return None;
        };
        let address = base.wrapping_add_signed(access.offset);
        let offset = address.checked_sub(PARAMETERS)?;
        let size = access.size();
        let (last_start, last_size) = *function.parameter_layout().last()?;
        // A bad read is left to fault when it runs.
        let is_inside = offset.checked_add(size)? <= last_start + last_size;
        if size > 8 || !is_inside || !offset.is_multiple_of(size) {
            return None;
        }
        let parameter = RowConstant::Parameter {
            offset,
            size,
            is_signed: access.element.is_signed(),
        };
        Some(parameter.into())
    }
}
