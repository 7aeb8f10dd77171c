//! Branches, calls and the stack.

use cuwhy_ptx::ir::{Instruction, Opcode, PtxFunction, PtxOperand, ScalarType, StateSpace};

use super::builder::RoutineBuilder;
use super::locals;
use crate::children::DeviceCall;
use crate::link::LinkedSymbol;
use crate::operation::{Builtin, CallTarget, RoutineCall, StackChange, WarpAction};

/// In a longer function, finding what each call must keep would take too long.
const ANALYSED_INSTRUCTIONS: usize = 2000;
const RETURN_ADDRESS_BYTES: u64 = 8;

fn label(operand: &PtxOperand) -> Option<u32> {
    match operand {
        PtxOperand::Label(instruction) => Some(*instruction),
        _ => None,
    }
}

pub(super) fn branch(instruction: &Instruction) -> Option<WarpAction> {
    let [target] = &instruction.operands[..] else {
        return None;
    };
    let target = label(target)?;
    Some(WarpAction::Branch { target })
}

pub(super) fn branch_by_table(
    builder: &mut RoutineBuilder,
    instruction: &Instruction,
) -> Option<WarpAction> {
    let [index, PtxOperand::List(table)] = &instruction.operands[..] else {
        return None;
    };
    Some(WarpAction::Table {
        index: builder.source(index, ScalarType::U32)?,
        targets: table.iter().map(label).collect::<Option<_>>()?,
    })
}

pub(super) fn call(builder: &mut RoutineBuilder, instruction: &Instruction) -> Option<WarpAction> {
    let operands = instruction.call_operands()?;
    let callee = match operands.callee {
        PtxOperand::Symbol(name, _) => match callee_named(builder, name) {
            Some(callee) => callee,
            None => {
                let what = format!("the device function `{name}`").into();
                return Some(WarpAction::Unsupported { what });
            }
        },
        pointer => CallTarget::Indirect {
            pointer: builder.source(pointer, ScalarType::B64)?,
        },
    };
    match callee {
        CallTarget::Direct(function) => builder.routine.callees.push(function),
        CallTarget::Indirect { .. } => builder.routine.calls_indirectly = true,
        CallTarget::Builtin(Builtin::Assert | Builtin::Printf) => {}
        CallTarget::Builtin(_) => builder.routine.communicates = true,
    }
    let may_recur = !builder.function.is_kernel && !matches!(callee, CallTarget::Builtin(_));
    let stack_bytes = if may_recur {
        least_stack(builder.function, builder.index)
    } else {
        0
    };
    Some(WarpAction::Call(Box::new(RoutineCall {
        callee,
        results: local_objects(builder, operands.results)?,
        arguments: local_objects(builder, operands.arguments)?,
        stack_bytes,
    })))
}

pub(super) fn stack_change(
    builder: &mut RoutineBuilder,
    instruction: &Instruction,
) -> Option<WarpAction> {
    let change = match (instruction.opcode, &instruction.operands[..]) {
        (Opcode::Alloca, [address, size, ..]) => StackChange::Allocate {
            address: builder.result(address)?,
            size: builder.source(size, ScalarType::U64)?,
        },
        (Opcode::Stacksave, [mark]) => StackChange::Save {
            mark: builder.result(mark)?,
        },
        (Opcode::Stackrestore, [mark]) => StackChange::Restore {
            mark: builder.source(mark, ScalarType::U64)?,
        },
        _ => return None,
    };
    Some(WarpAction::Stack(change.into()))
}

fn callee_named(builder: &RoutineBuilder, name: &str) -> Option<CallTarget> {
    let symbol = builder.linker.resolve(builder.routine.function, name);
    if let Some(LinkedSymbol::Function(function)) = symbol
        && !builder.linker.function(function).is_kernel
    {
        return Some(CallTarget::Direct(function));
    }
    let builtin = match name {
        "vprintf" => Builtin::Printf,
        "malloc" => Builtin::Malloc,
        "free" => Builtin::Free,
        "__assertfail" => Builtin::Assert,
        _ => Builtin::Runtime(DeviceCall::named(name)?),
    };
    Some(CallTarget::Builtin(builtin))
}

/// `None` unless each operand is a `.param` variable.
fn local_objects(builder: &RoutineBuilder, operands: &[PtxOperand]) -> Option<Vec<usize>> {
    let mut objects = Vec::new();
    for operand in operands {
        let &PtxOperand::Variable(variable, 0) = operand else {
            return None;
        };
        objects.push(locals::object_holding(
            &builder.routine.locals,
            variable,
            0,
        )?);
    }
    Some(objects)
}

/// The return address, the local arrays, and half of the values that the call must keep. ptxas
/// decides the real size and may recompute some of them, and too high a guess is a false alarm.
fn least_stack(function: &PtxFunction, call: usize) -> u64 {
    let mut array_bytes = 0;
    for variable in &function.variables {
        if variable.space == StateSpace::Local {
            array_bytes += variable.size;
        }
    }
    let mut kept_bytes = 0;
    if function.instructions.len() <= ANALYSED_INSTRUCTIONS {
        for register in function.kept_across(call) {
            kept_bytes += function.register_type(register).size();
        }
    }
    RETURN_ADDRESS_BYTES + array_bytes + kept_bytes / 2
}
