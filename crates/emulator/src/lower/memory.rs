//! Loads, stores, atomic operations and asynchronous copies.

use cuwhy_ptx::ir::{
    AccessKind, AccessLength, CacheHint, Instruction, MemoryAccess, Opcode, PtxOperand, ScalarType,
    StateSpace,
};

use super::builder::{RoutineBuilder, is_wide};
use super::temporaries::may_fetch_pointer;
use crate::formula::{Combiner, Formula};
use crate::lanes::Slot;
use crate::operation::{AccessEffect, WarpAccess, WarpAction};
use crate::watch::Deed;

/// No instruction reaches more bytes in one lane.
const LARGEST_ACCESS: u64 = 32;

pub(super) fn load_or_store(
    builder: &mut RoutineBuilder,
    instruction: &Instruction,
) -> Option<WarpAction> {
    let access = instruction.access()?;
    let (effect, value) = if access.writes() {
        (AccessEffect::Store, instruction.operands.get(1)?)
    } else {
        (AccessEffect::Load, instruction.operands.first()?)
    };
    let mut values = Vec::new();
    if access.element.bits == 128 {
        values.extend(builder.halves(value)?);
    } else {
        for part in value.parts() {
            values.push(match part {
                PtxOperand::Sink => builder.sink(is_wide(access.element)),
                _ if access.writes() => builder.source(part, access.element)?,
                _ => builder.result(part)?,
            });
        }
    }
    warp_access(builder, instruction, &access, effect, values)
}

pub(super) fn atomic(builder: &mut RoutineBuilder, instruction: &Instruction) -> Option<()> {
    let access = instruction.access()?;
    let combiner = Combiner::decode(instruction)?;
    if access.count != 1 {
        return vector_atomic(builder, instruction, access, combiner);
    }
    let (old_value, operands) = match (instruction.opcode, &instruction.operands[..]) {
        (Opcode::Atom, [result, _address, operands @ ..]) => (builder.result(result)?, operands),
        (Opcode::Red, [_address, operands @ ..]) => (builder.sink(false), operands),
        _ => return None,
    };
    let first = builder.source(operands.first()?, access.element)?;
    let second = match combiner {
        Combiner::CompareAndSwap(_) => builder.source(operands.get(1)?, access.element)?,
        _ => first,
    };
    let operands = [first, second];
    let effect = AccessEffect::Atomic { combiner, operands };
    let update = warp_access(builder, instruction, &access, effect, vec![old_value])?;
    builder.emit(update);
    Some(())
}

/// Each element is atomic by itself. A read of them all comes first, to check their alignment.
fn vector_atomic(
    builder: &mut RoutineBuilder,
    instruction: &Instruction,
    mut access: MemoryAccess,
    combiner: Combiner,
) -> Option<()> {
    let sinks = vec![builder.sink(false); access.count as usize];
    let (old_values, terms) = match (instruction.opcode, &instruction.operands[..]) {
        (Opcode::Atom, [results, _address, terms, ..]) => (builder.results(results)?, terms),
        (Opcode::Red, [_address, terms, ..]) => (sinks.clone(), terms),
        _ => return None,
    };
    let mut whole = plain_access(builder, instruction, &access, AccessEffect::Load, sinks)?;
    whole.manner.deed = Deed::Peek;
    builder.emit(WarpAction::Access(whole.into()));
    access.count = 1;
    for (old_value, term) in old_values.into_iter().zip(terms.parts()) {
        let operands = [builder.source(term, access.element)?; 2];
        let effect = AccessEffect::Atomic { combiner, operands };
        let update = warp_access(builder, instruction, &access, effect, vec![old_value])?;
        builder.emit(update);
        access.offset = access.offset.wrapping_add_unsigned(access.size());
    }
    Some(())
}

/// The copy is made at once, through rows of its own, so that there is nothing to wait for.
pub(super) fn asynchronous_copy(
    builder: &mut RoutineBuilder,
    instruction: &Instruction,
) -> Option<()> {
    let [read, write] = instruction.accesses()[..] else {
        return None;
    };
    let effect = match read.length {
        AccessLength::Whole => AccessEffect::Load,
        AccessLength::LimitedBy(limit) => AccessEffect::PartialLoad {
            length: bytes_to_read(builder, limit, read.size())?,
        },
        AccessLength::InFirstLanes(_) => return None,
    };
    let words: Vec<_> = (0..read.count).map(|_| builder.new_row(false)).collect();
    let load = warp_access(builder, instruction, &read, effect, words.clone())?;
    let store = warp_access(builder, instruction, &write, AccessEffect::Store, words)?;
    builder.emit(load);
    builder.emit(store);
    Some(())
}

/// The limit is a number of bytes, or a predicate that says to read none.
fn bytes_to_read(builder: &mut RoutineBuilder, limit: &PtxOperand, size: u64) -> Option<Slot> {
    let slot = builder.source(limit, ScalarType::U32)?;
    let is_predicate = match *limit {
        PtxOperand::Register(register) | PtxOperand::Not(register) => {
            builder.function.register_type(register) == ScalarType::PRED
        }
        _ => false,
    };
    if !is_predicate {
        return Some(slot);
    }
    let none = builder.number_row(0, false);
    let all = builder.number_row(size, false);
    let length = builder.new_row(false);
    builder.compute(Formula::Select, vec![none, all, slot], vec![length]);
    Some(length)
}

fn warp_access(
    builder: &mut RoutineBuilder,
    instruction: &Instruction,
    access: &MemoryAccess,
    effect: AccessEffect,
    values: Vec<Slot>,
) -> Option<WarpAction> {
    let access = plain_access(builder, instruction, access, effect, values)?;
    Some(WarpAction::Access(access.into()))
}

pub(super) fn plain_access(
    builder: &mut RoutineBuilder,
    instruction: &Instruction,
    access: &MemoryAccess,
    effect: AccessEffect,
    values: Vec<Slot>,
) -> Option<WarpAccess> {
    // A 128-bit element is moved as two halves.
    let element_size = access.element.size().min(8);
    if !values.len().is_power_of_two() || values.len() as u64 * element_size > LARGEST_ACCESS {
        return None;
    }
    let modifiers = &instruction.modifiers;
    let is_ordered = access.kind == AccessKind::Update
        || instruction.is_ordered()
        || modifiers.has(CacheHint::FetchAgain);
    let is_seen_by_other_blocks = matches!(access.space, StateSpace::Generic | StateSpace::Global);
    let is_a_reduction =
        is_seen_by_other_blocks && super::manner::is_a_reduction(builder, instruction);
    if is_ordered && is_seen_by_other_blocks && !is_a_reduction {
        builder.routine.communicates = true;
    }
    let address_type = match access.space {
        StateSpace::Shared => ScalarType::B32,
        _ => ScalarType::B64,
    };
    let fills_row = |slot: &Slot| element_size == if slot.is_wide { 8 } else { 4 };
    Some(WarpAccess {
        manner: super::manner::of_access(builder, instruction, access, &values),
        effect,
        space: access.space,
        base: builder.source(access.base, address_type)?,
        offset: access.offset,
        element_size,
        is_signed: access.element.is_signed(),
        is_plain: values.iter().all(fills_row),
        values,
        may_fetch_pointer: may_fetch_pointer(instruction),
        is_a_reduction,
        may_poll: is_seen_by_other_blocks
            && !is_a_reduction
            && (is_ordered || modifiers.has(CacheHint::SecondLevel)),
    })
}
