//! `mma`, `wmma` and the instructions that move matrices.
//!
//! Their memory is reached through ordinary accesses, which brings all the usual checks. Around
//! those the warp's lanes meet, since any lane may have stored what another one loads.

use cuwhy_ptx::ir::{
    AccessKind, AccessLength, Flag, Instruction, MatrixLayout, MatrixRole, MatrixShape,
    MemoryAccess, Opcode, PtxOperand, RoundingMode, ScalarType, ShuffleMode, SpecialRegister,
    TypeClass,
};

use super::builder::{RoutineBuilder, is_wide};
use super::memory::plain_access;
use crate::formula::{BitFormula, BitOperation, Formula, IntegerType};
use crate::lanes::Slot;
use crate::matrix::{ElementPlace, Fragment, MatrixProduct, MatrixStep, Rearrangement, TileForm};
use crate::operation::{AccessEffect, LaneExchange, WarpAction, WarpCollective};

const F16: ScalarType = ScalarType::new(TypeClass::Float, 16);

pub(super) fn lower(builder: &mut RoutineBuilder, instruction: &Instruction) -> Option<()> {
    if instruction.modifiers.has_unknown() {
        return None;
    }
    meet(builder);
    match instruction.opcode {
        Opcode::Mma | Opcode::WmmaMma => return multiply(builder, instruction),
        Opcode::Movmatrix => return transpose(builder, instruction),
        Opcode::WmmaLoad | Opcode::WmmaStore => move_fragment(builder, instruction)?,
        _ => move_rows(builder, instruction)?,
    }
    meet(builder);
    Some(())
}

fn whole_warp(builder: &mut RoutineBuilder, exchange: LaneExchange) -> WarpCollective {
    let zero = builder.number_row(0, false);
    WarpCollective {
        exchange,
        members: builder.number_row(u32::MAX.into(), false),
        value: zero,
        selector: zero,
        bounds: builder.number_row(31, false),
        result: builder.sink(false),
        flag: builder.sink(false),
    }
}

fn meet(builder: &mut RoutineBuilder) {
    let meeting = whole_warp(builder, LaneExchange::Nothing);
    builder.emit(WarpAction::Collective(meeting.into()));
}

fn lane_numbers(builder: &mut RoutineBuilder) -> Option<Slot> {
    builder.source(&PtxOperand::Special(SpecialRegister::Lane), ScalarType::U32)
}

fn fragment(
    builder: &mut RoutineBuilder,
    instruction: &Instruction,
    role: MatrixRole,
    of_type: ScalarType,
    operand: &PtxOperand,
) -> Option<Fragment> {
    let is_written = instruction
        .operands
        .first()
        .is_some_and(|first| std::ptr::eq(first, operand));
    let mut registers = Vec::new();
    for part in operand.parts() {
        registers.push(if is_written {
            builder.result(part)?
        } else {
            builder.source(part, of_type)?
        });
    }
    Fragment::new(
        role,
        instruction.modifiers.matrix_shape()?,
        of_type,
        registers,
    )
}

fn multiply(builder: &mut RoutineBuilder, instruction: &Instruction) -> Option<()> {
    let modifiers = &instruction.modifiers;
    let [sum, left, right, addend] = &instruction.operands[..] else {
        return None;
    };
    let types: Vec<_> = modifiers.types().collect();
    let [sum_type, left_type, right_type, addend_type] = match types[..] {
        [sum, addend] => [sum, F16, F16, addend],
        _ => types.try_into().ok()?,
    };
    // With other types this shape is four products at once, as Volta had them.
    let is_voltas = modifiers.has(MatrixShape::M8N8K4) && left_type != ScalarType::F64;
    if is_voltas
        || modifiers
            .rounding()
            .is_some_and(|mode| mode != RoundingMode::Nearest)
    {
        return None;
    }
    let product = MatrixProduct {
        left: fragment(builder, instruction, MatrixRole::Left, left_type, left)?,
        right: fragment(builder, instruction, MatrixRole::Right, right_type, right)?,
        addend: fragment(
            builder,
            instruction,
            MatrixRole::Addend,
            addend_type,
            addend,
        )?,
        sum: fragment(builder, instruction, MatrixRole::Sum, sum_type, sum)?,
        saturates: modifiers.has(Flag::SaturateFinite),
    };
    builder.emit(WarpAction::Matrix(
        MatrixStep::Multiply(product.into()).into(),
    ));
    Some(())
}

/// `wmma.load` and `wmma.store`.
fn move_fragment(builder: &mut RoutineBuilder, instruction: &Instruction) -> Option<()> {
    let modifiers = &instruction.modifiers;
    let is_store = instruction.opcode == Opcode::WmmaStore;
    let (registers, address, stride) = match &instruction.operands[..] {
        [address, registers, stride @ ..] if is_store => (registers, address, stride.first()),
        [registers, address, stride @ ..] => (registers, address, stride.first()),
        _ => return None,
    };
    let &PtxOperand::Address(ref base, offset) = address else {
        return None;
    };
    let element = modifiers.last_type()?;
    let fragment = fragment(
        builder,
        instruction,
        modifiers.matrix_role()?,
        element,
        registers,
    )?;
    let is_by_rows = modifiers.matrix_layout()? == MatrixLayout::ByRows;
    let lines_are_dense = is_by_rows == fragment.lines_are_rows();
    let stride = match stride {
        Some(stride) => builder.source(stride, ScalarType::U32)?,
        None if lines_are_dense => builder.number_row(fragment.line_length as u64, false),
        None => builder.number_row(fragment.lines as u64, false),
    };
    let sources = vec![
        builder.source(base, ScalarType::B64)?,
        lane_numbers(builder)?,
        stride,
    ];
    let access = MemoryAccess {
        space: modifiers.space(),
        is_remote: false,
        base,
        offset,
        element,
        count: 1,
        kind: if is_store {
            AccessKind::Write
        } else {
            AccessKind::Read
        },
        length: AccessLength::Whole,
    };
    // A load may overwrite the register that holds its address, so that is set aside first.
    let mut set_aside = Vec::new();
    for (index, source) in sources.into_iter().enumerate() {
        let copy = builder.scratch_row(5 + index, source.is_wide);
        builder.compute(Formula::Move, vec![source], vec![copy]);
        set_aside.push(copy);
    }
    let transfer = |builder: &mut RoutineBuilder, place: ElementPlace, value: Slot| {
        let address = builder.scratch_row(4, true);
        let formula = Formula::Element(fragment.address_of(place, lines_are_dense));
        builder.compute(formula, set_aside.clone(), vec![address]);
        let effect = if is_store {
            AccessEffect::Store
        } else {
            AccessEffect::Load
        };
        let mut one = plain_access(builder, instruction, &access, effect, vec![value])?;
        one.base = address;
        builder.emit(WarpAction::Access(one.into()));
        Some(())
    };

    let places: Vec<_> = fragment.places().collect();
    let part_bits = fragment.element_bits as u32;
    for of_register in places.chunks(fragment.elements_per_register()) {
        let register = of_register[0].register;
        if let [only] = of_register {
            transfer(builder, *only, register)?;
            continue;
        }
        let parts: Vec<_> = (0..of_register.len())
            .map(|index| builder.scratch_row(index, is_wide(element)))
            .collect();
        if is_store {
            builder.compute(Formula::Split { part_bits }, vec![register], parts.clone());
        }
        for (&place, &part) in of_register.iter().zip(&parts) {
            transfer(builder, place, part)?;
        }
        if !is_store {
            builder.compute(Formula::Join { part_bits }, parts, vec![register]);
        }
    }
    if !is_store {
        let (needed, repeats) = fragment.registers.split_at(fragment.registers_needed());
        for (&repeat, &original) in repeats.iter().zip(needed.iter().cycle()) {
            builder.compute(Formula::Move, vec![original], vec![repeat]);
        }
    }
    Some(())
}

fn rearrange(builder: &mut RoutineBuilder, rearrangement: Rearrangement) -> Option<()> {
    let registers = [rearrangement.from.registers(), rearrangement.to.registers()].concat();
    if registers.iter().any(|register| register.is_wide)
        || ![1, 2, 4].contains(&rearrangement.matrices)
    {
        return None;
    }
    builder.emit(WarpAction::Matrix(
        MatrixStep::Rearrange(rearrangement).into(),
    ));
    Some(())
}

fn transpose(builder: &mut RoutineBuilder, instruction: &Instruction) -> Option<()> {
    let [result, source] = &instruction.operands[..] else {
        return None;
    };
    let rearrangement = Rearrangement {
        from: TileForm::Spread(vec![builder.source(source, ScalarType::B32)?]),
        to: TileForm::Spread(vec![builder.result(result)?]),
        transposes: true,
        matrices: 1,
    };
    rearrange(builder, rearrangement)
}

/// `ldmatrix` and `stmatrix`.
fn move_rows(builder: &mut RoutineBuilder, instruction: &Instruction) -> Option<()> {
    let [mut access] = instruction.accesses()[..] else {
        return None;
    };
    let (effect, tiles) = if access.writes() {
        let parts = instruction.operands.get(1)?.parts().into_iter();
        let tiles = parts.map(|part| builder.source(part, ScalarType::B32));
        (AccessEffect::Store, tiles.collect::<Option<Vec<_>>>()?)
    } else {
        (
            AccessEffect::Load,
            builder.results(instruction.operands.first()?)?,
        )
    };
    let words = [0, 1, 2, 3].map(|index| builder.scratch_row(index, false));
    access.element = ScalarType::B32;
    access.count = words.len() as u64;
    let mut rows = plain_access(builder, instruction, &access, effect, words.into())?;
    if let AccessLength::InFirstLanes(count) = access.length {
        rows.base = repeat_first_lanes(builder, rows.base, count)?;
    }

    let matrices = tiles.len();
    let transposes = instruction.modifiers.has(Flag::Transpose);
    let (tiles, words) = (TileForm::Spread(tiles), TileForm::Rows(words));
    if access.writes() {
        rearrange(
            builder,
            Rearrangement {
                from: tiles,
                to: words,
                transposes,
                matrices,
            },
        )?;
        builder.emit(WarpAction::Access(rows.into()));
        Some(())
    } else {
        builder.emit(WarpAction::Access(rows.into()));
        rearrange(
            builder,
            Rearrangement {
                from: words,
                to: tiles,
                transposes,
                matrices,
            },
        )
    }
}

/// The other lanes' addresses may be anything, so they take those of the first `count`.
fn repeat_first_lanes(builder: &mut RoutineBuilder, addresses: Slot, count: u32) -> Option<Slot> {
    const AND: Formula = Formula::Bits(BitFormula {
        operation: BitOperation::And,
        of_type: IntegerType::U32,
        clamps: false,
    });
    let selector = builder.scratch_row(4, false);
    let sources = vec![
        lane_numbers(builder)?,
        builder.number_row((count - 1).into(), false),
    ];
    builder.compute(AND, sources, vec![selector]);
    let result = builder.scratch_row(5, addresses.is_wide);
    let shuffle = WarpCollective {
        value: addresses,
        selector,
        result,
        ..whole_warp(builder, LaneExchange::Shuffle(ShuffleMode::Index))
    };
    builder.emit(WarpAction::Collective(shuffle.into()));
    Some(result)
}
