//! Instructions on vector registers: moves, single floats, and the packing of small structs.

use iced_x86::{Instruction, Mnemonic, OpKind};

use super::builder::{StepBuilder, ZERO, vector_slots};
use super::integers::has_twin_operands;
use crate::lifted::{MachineInput, MachineSlot, MachineStep, Remembered};
use crate::operator::NumberKind::{self, Float, Signed, Unsigned};
use crate::operator::Operator;

pub(super) fn lift(code: &mut StepBuilder, instruction: &Instruction) -> Option<()> {
    use Mnemonic::*;
    let target = vector_slots(instruction.op0_register());
    match instruction.mnemonic() {
        Movaps | Movups | Movapd | Movupd | Movdqa | Movdqu => {
            let halves = both_halves(code, instruction)?;
            set_halves(code, target, halves)
        }
        Movd => move_low(code, target, 4),
        Movq | Movlps | Movlpd | Movss | Movsd if target.is_none() => {
            let value = code.read(1)?;
            code.write(0, value)
        }
        Movq => move_low(code, target, 8),
        Movss if instruction.op1_kind() == OpKind::Memory => move_low(code, target, 4),
        Movsd if instruction.op1_kind() == OpKind::Memory => move_low(code, target, 8),
        Movss => merge_low(code, target?, 4),
        Movsd | Movlps | Movlpd => merge_low(code, target?, 8),
        Movhps | Movhpd if target.is_none() => {
            let [_, high] = vector_slots(instruction.op1_register())?;
            code.store(0, high.into(), 8)
        }
        Movhps | Movhpd | Movlhps | Punpcklqdq | Unpcklpd => {
            let value = low_half(code, instruction)?;
            code.assign(target?[1], value, 8);
            Some(())
        }
        Punpckldq | Unpcklps => {
            let other = low_half(code, instruction)?;
            interleave(code, target?, other);
            Some(())
        }
        Pshufd => shuffle(code, instruction, target),
        Pxor | Xorps | Xorpd
            if has_twin_operands(instruction) && instruction.op0_register().is_xmm() =>
        {
            set_halves(code, target, [ZERO, ZERO])
        }
        Addss => arithmetic(code, target?, Operator::AddFloats, 4),
        Addsd => arithmetic(code, target?, Operator::AddFloats, 8),
        Subss => arithmetic(code, target?, Operator::SubtractFloats, 4),
        Subsd => arithmetic(code, target?, Operator::SubtractFloats, 8),
        Mulss => arithmetic(code, target?, Operator::MultiplyFloats, 4),
        Mulsd => arithmetic(code, target?, Operator::MultiplyFloats, 8),
        Divss => arithmetic(code, target?, Operator::Divide(Float), 4),
        Divsd => arithmetic(code, target?, Operator::Divide(Float), 8),
        Minss => arithmetic(code, target?, Operator::Min(Float), 4),
        Minsd => arithmetic(code, target?, Operator::Min(Float), 8),
        Maxss => arithmetic(code, target?, Operator::Max(Float), 4),
        Maxsd => arithmetic(code, target?, Operator::Max(Float), 8),
        Comiss | Ucomiss => compare(code, 4),
        Comisd | Ucomisd => compare(code, 8),
        Cvtsi2ss => to_float(code, target?, (Signed, code.width(1)), 4),
        Cvtsi2sd => to_float(code, target?, (Signed, code.width(1)), 8),
        Cvtss2sd => to_float(code, target?, (Float, 4), 8),
        Cvtsd2ss => to_float(code, target?, (Float, 8), 4),
        Cvttss2si => to_integer(code, 4),
        Cvttsd2si => to_integer(code, 8),
        _ => None,
    }
}

/// Of the second operand, as copies that writing the first leaves alone.
fn both_halves(code: &mut StepBuilder, instruction: &Instruction) -> Option<[MachineInput; 2]> {
    if instruction.op1_kind() == OpKind::Memory {
        return Some([code.load(0, 8)?, code.load(8, 8)?]);
    }
    Some(vector_slots(instruction.op1_register())?.map(MachineInput::Slot))
}

fn low_half(code: &mut StepBuilder, instruction: &Instruction) -> Option<MachineInput> {
    if instruction.op1_kind() == OpKind::Memory {
        return code.load(0, 8);
    }
    code.read(1)
}

/// With no target, they go to memory.
fn set_halves(
    code: &mut StepBuilder,
    target: Option<[MachineSlot; 2]>,
    [low, high]: [MachineInput; 2],
) -> Option<()> {
    let Some([low_slot, high_slot]) = target else {
        code.store(0, low, 8)?;
        return code.store(8, high, 8);
    };
    code.assign(low_slot, low, 8);
    code.assign(high_slot, high, 8);
    Some(())
}

fn move_low(code: &mut StepBuilder, target: Option<[MachineSlot; 2]>, width: u8) -> Option<()> {
    let value = code.read(1)?;
    let Some([low, high]) = target else {
        return code.write(0, value);
    };
    code.assign(low, value, width);
    code.assign(high, ZERO, 8);
    Some(())
}

fn merge(
    code: &mut StepBuilder,
    [result, _]: [MachineSlot; 2],
    from: MachineInput,
    width: u8,
) -> Option<()> {
    code.steps.push(MachineStep::Merge {
        result,
        from,
        width,
    });
    Some(())
}

fn merge_low(code: &mut StepBuilder, target: [MachineSlot; 2], width: u8) -> Option<()> {
    let value = code.read(1)?;
    merge(code, target, value, width)
}

fn upper_four(code: &mut StepBuilder, half: MachineInput) -> MachineInput {
    code.compute(
        Operator::ShiftRight(Unsigned),
        8,
        half,
        MachineInput::Literal(32),
    )
}

fn join(code: &mut StepBuilder, halves: [MachineInput; 2]) -> MachineInput {
    let result = code.temporary();
    code.steps.push(MachineStep::Join { result, halves });
    result.into()
}

fn interleave(code: &mut StepBuilder, [low, high]: [MachineSlot; 2], other: MachineInput) {
    let uppers = [upper_four(code, low.into()), upper_four(code, other)];
    let new_high = join(code, uppers);
    let new_low = join(code, [low.into(), other]);
    code.assign(low, new_low, 8);
    code.assign(high, new_high, 8);
}

fn shuffle(
    code: &mut StepBuilder,
    instruction: &Instruction,
    target: Option<[MachineSlot; 2]>,
) -> Option<()> {
    let [low, high] = both_halves(code, instruction)?;
    let lanes = [low, upper_four(code, low), high, upper_four(code, high)];
    let chosen = |place: u8| lanes[usize::from(instruction.immediate8() >> (2 * place) & 3)];
    let halves = [
        join(code, [chosen(0), chosen(1)]),
        join(code, [chosen(2), chosen(3)]),
    ];
    set_halves(code, target, halves)
}

fn arithmetic(
    code: &mut StepBuilder,
    target: [MachineSlot; 2],
    operator: Operator,
    width: u8,
) -> Option<()> {
    let [left, right] = [code.read(0)?, code.read(1)?];
    let result = code.compute(operator, width, left, right);
    merge(code, target, result, width)
}

fn compare(code: &mut StepBuilder, width: u8) -> Option<()> {
    let pair = [code.read(0)?, code.read(1)?];
    code.remember(Remembered::Floats, width, pair);
    Some(())
}

fn to_float(
    code: &mut StepBuilder,
    target: [MachineSlot; 2],
    (from, width): (NumberKind, u8),
    to_width: u8,
) -> Option<()> {
    let value = code.read(1)?;
    let converted = code.compute(
        Operator::Convert {
            from,
            width,
            to: Float,
        },
        to_width,
        value,
        ZERO,
    );
    merge(code, target, converted, to_width)
}

fn to_integer(code: &mut StepBuilder, width: u8) -> Option<()> {
    let value = code.read(1)?;
    let operator = Operator::Convert {
        from: Float,
        width,
        to: Signed,
    };
    let converted = code.compute(operator, code.width(0), value, ZERO);
    code.write(0, converted)
}
