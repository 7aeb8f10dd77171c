//! Lifts instructions to steps. What it does not know only makes its results unknown.

mod builder;
mod integers;
mod vectors;

use std::ops::Range;

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, OpKind};

use self::builder::StepBuilder;
use super::convention::{ARGUMENTS, COUNTER, RESULT, STACK};
use super::instruction::{decode, decode_range, target_of};
use crate::address::CodeAddress;
use crate::lifted::{LiftedInstruction, MachineFlow, MachineInput};
use crate::operator::Operator;
use crate::space::Loaded;

impl Loaded {
    /// From the file, where cuwhy's patches are not.
    pub fn lift(&self, range: Range<CodeAddress>) -> Option<Vec<LiftedInstruction>> {
        Some(
            decode_range(self, range)?
                .map(|instruction| lift(&instruction))
                .collect(),
        )
    }

    /// For one of the linker's stubs: the slot through which it jumps.
    pub fn slot_of_stub(&self, stub: CodeAddress) -> Option<u64> {
        let mut code = decode(self, stub)?;
        let jump = code.find(|instruction| instruction.mnemonic() != Mnemonic::Endbr64)?;
        let is_stub = jump.is_jmp_near_indirect() && jump.is_ip_rel_memory_operand();
        is_stub.then(|| jump.ip_rel_memory_address())
    }
}

/// Code that is in no file.
pub fn lift_bytes(code: &[u8], start: CodeAddress) -> Vec<LiftedInstruction> {
    let decoder = Decoder::with_ip(64, code, start.into(), 0);
    decoder
        .into_iter()
        .map(|instruction| lift(&instruction))
        .collect()
}

fn lift(instruction: &Instruction) -> LiftedInstruction {
    let mut code = StepBuilder::new(instruction);
    let mut flow = control(&mut code, instruction);
    if flow.is_none() {
        code = StepBuilder::new(instruction);
        flow = code.forget_results();
    }
    LiftedInstruction {
        address: CodeAddress(instruction.ip()),
        next: CodeAddress(instruction.next_ip()),
        steps: code.steps,
        flow: flow.unwrap_or(MachineFlow::Opaque),
        is_masked: is_masked(instruction),
    }
}

fn is_masked(instruction: &Instruction) -> bool {
    use Mnemonic::{Vmaskmovpd, Vmaskmovps, Vpmaskmovd, Vpmaskmovq};
    instruction.has_op_mask()
        || matches!(
            instruction.mnemonic(),
            Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq
        )
}

fn control(code: &mut StepBuilder, instruction: &Instruction) -> Option<MachineFlow> {
    let direct = MachineInput::Address(target_of(instruction).into());
    let flow = match instruction.flow_control() {
        FlowControl::Next
            if instruction.has_rep_prefix() && instruction.is_string_instruction() =>
        {
            bulk(code, instruction)?
        }
        // Another thread may change the value first.
        FlowControl::Next if instruction.has_lock_prefix() => return None,
        FlowControl::Next if code.has_vector_operand() => {
            vectors::lift(code, instruction)?;
            MachineFlow::Next
        }
        FlowControl::Next => {
            integers::lift(code, instruction)?;
            MachineFlow::Next
        }
        FlowControl::UnconditionalBranch => MachineFlow::Jump(direct),
        FlowControl::IndirectBranch => MachineFlow::Jump(code.read(0)?),
        FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => {
            MachineFlow::Branch {
                condition: code.test()?,
                target: target_of(instruction),
            }
        }
        FlowControl::Call if instruction.is_call_near() => MachineFlow::Call(direct),
        FlowControl::IndirectCall => MachineFlow::Call(code.read(0)?),
        FlowControl::Return if instruction.op_count() == 0 => MachineFlow::Return(code.pop()),
        FlowControl::Exception => MachineFlow::Stop,
        _ => MachineFlow::Opaque,
    };
    Some(flow)
}

/// `rep movs` and `rep stos`, which compilers use in place of `memcpy` and `memset`.
fn bulk(code: &mut StepBuilder, instruction: &Instruction) -> Option<MachineFlow> {
    if instruction.op0_kind() != OpKind::MemoryESRDI {
        return None;
    }
    let unit = MachineInput::Literal(instruction.memory_size().size() as u64);
    let length = code.compute(Operator::Multiply, 8, COUNTER.into(), unit);
    code.assign(ARGUMENTS[2], length, 8);
    if instruction.op1_kind() == OpKind::MemorySegRSI {
        return Some(MachineFlow::BulkCopy);
    }
    code.assign(ARGUMENTS[1], RESULT.into(), 1);
    Some(MachineFlow::BulkFill)
}

impl StepBuilder<'_> {
    fn push(&mut self, value: MachineInput) {
        self.store_at(STACK.into(), -8, value, 8);
        self.move_stack(-8);
    }

    fn pop(&mut self) -> crate::lifted::MachineSlot {
        let value = self.load_at(STACK.into(), 0, 8);
        self.move_stack(8);
        value
    }

    fn move_stack(&mut self, distance: i64) {
        let moved = self.compute(
            Operator::Add,
            8,
            STACK.into(),
            MachineInput::Literal(distance as u64),
        );
        self.assign(STACK, moved, 8);
    }
}
