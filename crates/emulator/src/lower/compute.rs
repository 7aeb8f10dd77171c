//! Instructions that only compute. What each one computes is in `formula`.

use cuwhy_ptx::ir::{Flag, Instruction, Opcode, ProductPart, ScalarType};

use super::builder::RoutineBuilder;
use crate::formula::{Formula, MOST_OPERANDS};

pub(super) fn computation(builder: &mut RoutineBuilder, instruction: &Instruction) -> Option<()> {
    let formula = Formula::decode(instruction)?;
    let (written, read) = instruction.operands.split_first()?;
    if instruction
        .modifiers
        .types()
        .any(|of_type| of_type.bits > 64)
    {
        return move_128_bits(builder, instruction);
    }
    let mut results = builder.results(written)?;
    let mut sources = Vec::new();
    for (position, operand) in read.iter().enumerate() {
        let of_type = source_type(instruction, formula, position)?;
        for part in operand.parts() {
            sources.push(builder.source(part, of_type)?);
        }
    }
    if instruction.uses_carry() {
        sources.push(builder.carry_flag);
    }
    if instruction.modifiers.has(Flag::CarryOut) {
        results.push(builder.carry_flag);
    }
    if sources.len() > MOST_OPERANDS || results.len() > MOST_OPERANDS {
        return None;
    }
    builder.compute(formula, sources, results);
    Some(())
}

/// The type that a source has if it is not a register.
fn source_type(instruction: &Instruction, formula: Formula, position: usize) -> Option<ScalarType> {
    let modifiers = &instruction.modifiers;
    match (instruction.opcode, position) {
        (Opcode::Mov, _) if matches!(formula, Formula::Join { .. }) => Some(ScalarType::B32),
        (Opcode::Isspacep, _) => Some(ScalarType::B64),
        (Opcode::Shl | Opcode::Shr, 1) => Some(ScalarType::U32),
        (Opcode::Selp | Opcode::Setp | Opcode::Set, 2) => Some(ScalarType::PRED),
        (Opcode::Slct, 0 | 1) => modifiers.first_type(),
        (Opcode::Mad, 2) if modifiers.has(ProductPart::Wide) => Some(ScalarType::B64),
        _ => modifiers.last_type(),
    }
}

fn move_128_bits(builder: &mut RoutineBuilder, instruction: &Instruction) -> Option<()> {
    let (Opcode::Mov, [result, source]) = (instruction.opcode, &instruction.operands[..]) else {
        return None;
    };
    let results = builder.halves(result)?;
    let sources = builder.halves(source)?;
    for (result, source) in results.into_iter().zip(sources) {
        builder.compute(Formula::Move, vec![source], vec![result]);
    }
    Some(())
}

/// There are no caches here, so one policy is as good as another.
pub(super) fn cache_policy(builder: &mut RoutineBuilder, instruction: &Instruction) -> Option<()> {
    let result = builder.result(instruction.operands.first()?)?;
    let zero = builder.number_row(0, result.is_wide);
    builder.compute(Formula::Move, vec![zero], vec![result]);
    Some(())
}
