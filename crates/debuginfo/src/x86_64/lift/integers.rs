//! Instructions on general registers.

use iced_x86::{ConditionCode, Instruction, Mnemonic, OpKind, Register};

use super::builder::{StepBuilder, ZERO};
use crate::lifted::{MachineAddress, MachineInput, MachineStep, Remembered};
use crate::operator::NumberKind::{self, Signed, Unsigned};
use crate::operator::Operator;
use crate::x86_64::convention::{FRAME, RESULT, STACK, UPPER_RESULT};

const ONE: MachineInput = MachineInput::Literal(1);
const ALL_ONES: MachineInput = MachineInput::Literal(u64::MAX);

fn widening(kind: NumberKind, width: u8) -> Operator {
    Operator::Convert {
        from: kind,
        width,
        to: kind,
    }
}

pub(super) fn has_twin_operands(instruction: &Instruction) -> bool {
    instruction.op0_kind() == OpKind::Register
        && instruction.op1_kind() == OpKind::Register
        && instruction.op0_register() == instruction.op1_register()
}

pub(super) fn lift(code: &mut StepBuilder, instruction: &Instruction) -> Option<()> {
    let width = code.width(0);
    match instruction.mnemonic() {
        Mnemonic::Nop | Mnemonic::Endbr64 | Mnemonic::Pause => {}
        Mnemonic::Mov => {
            let value = code.read(1)?;
            code.write(0, value)?;
        }
        Mnemonic::Movzx => extend(code, Unsigned)?,
        Mnemonic::Movsx | Mnemonic::Movsxd => extend(code, Signed)?,
        Mnemonic::Cdqe => extend_result(code, 4),
        Mnemonic::Cwde => extend_result(code, 2),
        Mnemonic::Cdq => spread_sign(code, 4),
        Mnemonic::Cqo => spread_sign(code, 8),
        Mnemonic::Lea => effective_address(code, instruction)?,
        Mnemonic::Push if instruction.stack_pointer_increment() == -8 => {
            let value = code.read(0)?;
            code.push(value);
        }
        Mnemonic::Pop if instruction.op0_register().is_gpr64() => {
            let value = code.pop();
            code.write(0, value.into())?;
        }
        Mnemonic::Leave => {
            code.assign(STACK, FRAME.into(), 8);
            let saved = code.pop();
            code.assign(FRAME, saved.into(), 8);
        }
        Mnemonic::Cmp => {
            let pair = [code.read(0)?, code.read(1)?];
            code.remember(Remembered::Integers, width, pair);
        }
        Mnemonic::Test => {
            let mut value = code.read(0)?;
            if !has_twin_operands(instruction) {
                let mask = code.read(1)?;
                value = code.compute(Operator::And, width, value, mask);
            }
            code.remember(Remembered::Integers, width, [value, ZERO]);
        }
        Mnemonic::Xor | Mnemonic::Sub if has_twin_operands(instruction) => {
            code.remember(Remembered::Integers, width, [ZERO, ZERO]);
            code.write(0, ZERO)?;
        }
        Mnemonic::Sub => {
            let [left, right] = [code.read(0)?, code.read(1)?];
            code.remember(Remembered::Integers, width, [left, right]);
            let difference = code.compute(Operator::Subtract, width, left, right);
            code.write(0, difference)?;
        }
        Mnemonic::Add => update(code, Operator::Add, None, Remembered::Outcome)?,
        Mnemonic::Inc => update(code, Operator::Add, Some(ONE), Remembered::Outcome)?,
        Mnemonic::Dec => update(code, Operator::Subtract, Some(ONE), Remembered::Outcome)?,
        Mnemonic::And => update(code, Operator::And, None, Remembered::Integers)?,
        Mnemonic::Or => update(code, Operator::Or, None, Remembered::Integers)?,
        Mnemonic::Xor => update(code, Operator::Xor, None, Remembered::Integers)?,
        Mnemonic::Not => {
            let value = code.read(0)?;
            let result = code.compute(Operator::Xor, width, value, ALL_ONES);
            code.write(0, result)?;
        }
        Mnemonic::Neg => {
            let value = code.read(0)?;
            code.remember(Remembered::Integers, width, [ZERO, value]);
            let result = code.compute(Operator::Subtract, width, ZERO, value);
            code.write(0, result)?;
        }
        Mnemonic::Shl | Mnemonic::Sal => shift(code, Operator::ShiftLeft)?,
        Mnemonic::Shr => shift(code, Operator::ShiftRight(Unsigned))?,
        Mnemonic::Sar => shift(code, Operator::ShiftRight(Signed))?,
        Mnemonic::Imul if instruction.op_count() > 1 => {
            let first = instruction.op_count() - 2;
            let [left, right] = [code.read(first)?, code.read(first + 1)?];
            let product = code.compute(Operator::Multiply, width, left, right);
            code.write(0, product)?;
            code.steps.push(MachineStep::ForgetRemembered);
        }
        Mnemonic::Imul => wide_product(code, Signed)?,
        Mnemonic::Mul => wide_product(code, Unsigned)?,
        Mnemonic::Idiv => divide(code, Signed)?,
        Mnemonic::Div => divide(code, Unsigned)?,
        _ if instruction.condition_code() == ConditionCode::None => return None,
        // `setcc`
        _ if instruction.op_count() == 1 => {
            let outcome = code.test()?;
            code.write(0, outcome.into())?;
        }
        // `cmovcc`
        _ if instruction.op_count() == 2 => {
            let inputs = [code.read(1)?, code.read(0)?, code.test()?.into()];
            let chosen = code.compute_from(Operator::Select, width, inputs);
            code.write(0, chosen)?;
        }
        _ => return None,
    }
    Some(())
}

fn extend(code: &mut StepBuilder, kind: NumberKind) -> Option<()> {
    let value = code.read(1)?;
    let extended = code.compute(widening(kind, code.width(1)), code.width(0), value, ZERO);
    code.write(0, extended)
}

fn extend_result(code: &mut StepBuilder, width: u8) {
    let extended = code.compute(widening(Signed, width), 2 * width, RESULT.into(), ZERO);
    code.assign(RESULT, extended, 2 * width);
}

fn sign_of_result(code: &mut StepBuilder, width: u8) -> MachineInput {
    let top_bit = MachineInput::Literal(u64::from(8 * width - 1));
    code.compute(Operator::ShiftRight(Signed), width, RESULT.into(), top_bit)
}

fn spread_sign(code: &mut StepBuilder, width: u8) {
    let sign = sign_of_result(code, width);
    code.assign(UPPER_RESULT, sign, width);
}

fn effective_address(code: &mut StepBuilder, instruction: &Instruction) -> Option<()> {
    if instruction.segment_prefix() != Register::None {
        return None;
    }
    let width = code.width(0);
    let address @ MachineAddress { base, offset } = code.address(width)?;
    let value = if width == 8 && (base == FRAME.into() || base == STACK.into()) {
        let result = code.temporary();
        code.steps.push(MachineStep::Point { result, address });
        result.into()
    } else if offset == 0 {
        base
    } else {
        code.compute(
            Operator::Add,
            width,
            base,
            MachineInput::Literal(offset as u64),
        )
    };
    code.write(0, value)
}

/// The first operand is both read and written. With no `right`, the second operand is that.
fn update(
    code: &mut StepBuilder,
    operator: Operator,
    right: Option<MachineInput>,
    what: Remembered,
) -> Option<()> {
    let width = code.width(0);
    let left = code.read(0)?;
    let right = right.or_else(|| code.read(1))?;
    let result = code.compute(operator, width, left, right);
    code.remember(what, width, [result, ZERO]);
    code.write(0, result)
}

fn shift(code: &mut StepBuilder, operator: Operator) -> Option<()> {
    let width = code.width(0);
    let mask = if width == 8 { 63 } else { 31 };
    match code.read(1)? {
        // A shift by 0 leaves the flags as they were.
        MachineInput::Literal(count) if count & mask == 0 => None,
        MachineInput::Literal(count) => update(
            code,
            operator,
            Some(MachineInput::Literal(count & mask)),
            Remembered::Outcome,
        ),
        count => {
            let count = code.compute(Operator::And, 1, count, MachineInput::Literal(mask));
            update(code, operator, Some(count), Remembered::Outcome)?;
            code.steps.push(MachineStep::ForgetRemembered);
            Some(())
        }
    }
}

/// Sets both result registers, from the first of them and the operand.
fn into_both_results(code: &mut StepBuilder, operators: [Operator; 2]) -> Option<()> {
    let width = code.width(0);
    if width < 4 {
        return None;
    }
    let operand = code.read(0)?;
    let [low, high] =
        operators.map(|operator| code.compute(operator, width, RESULT.into(), operand));
    code.assign(RESULT, low, width);
    code.assign(UPPER_RESULT, high, width);
    code.steps.push(MachineStep::ForgetRemembered);
    Some(())
}

fn wide_product(code: &mut StepBuilder, kind: NumberKind) -> Option<()> {
    into_both_results(code, [Operator::Multiply, Operator::MultiplyHigh(kind)])
}

fn divide(code: &mut StepBuilder, kind: NumberKind) -> Option<()> {
    let width = code.width(0);
    // A dividend of twice the width is left to the processor.
    let upper = if kind == Signed {
        sign_of_result(code, width)
    } else {
        ZERO
    };
    let pair = [UPPER_RESULT.into(), upper];
    code.steps.push(MachineStep::Require { pair, width });
    into_both_results(code, [Operator::Divide(kind), Operator::Remainder(kind)])
}
