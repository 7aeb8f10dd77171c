//! What an instruction means to the memory model.

use cuwhy_ptx::ir::{
    AccessKind, Instruction, MemoryAccess, MemoryOrder, MemoryScope, Opcode, PtxFunction,
    PtxOperand, ScalarType,
};
use rustc_hash::FxHashMap;

use super::builder::RoutineBuilder;
use crate::lanes::Slot;
use crate::operation::{AccessManner, OrderStep};
use crate::watch::Deed;

/// A register or a variable, and an offset.
type AddressKey = (PtxOperand, i64);

/// How a function uses its registers.
#[derive(Default)]
pub(super) struct RegisterUses {
    is_read: Vec<bool>,
    /// For each address that atomic operations use: the index of the last of them.
    last_atomics: FxHashMap<AddressKey, usize>,
    /// The same for plain stores.
    last_stores: FxHashMap<AddressKey, usize>,
    may_wait_for_a_volatile: bool,
    /// The registers that hold a variable's address, or another register plus a constant.
    sums: FxHashMap<u32, AddressKey>,
}

impl RegisterUses {
    pub(super) fn of(function: &PtxFunction) -> Self {
        let mut uses = Self {
            is_read: vec![false; function.registers.len()],
            ..Self::default()
        };
        for (index, instruction) in function.instructions.iter().enumerate() {
            for register in instruction.read_registers() {
                uses.is_read[register as usize] = true;
            }
            uses.note_sum(instruction);
            match instruction.access() {
                Some(access) if access.kind == AccessKind::Update => {
                    uses.last_atomics.insert(uses.address_key(&access), index);
                }
                Some(access) if access.writes() => {
                    uses.last_stores.insert(uses.address_key(&access), index);
                }
                _ => {}
            }
        }
        uses.may_wait_for_a_volatile = !function.is_kernel || tests_a_volatile(function);
        uses
    }

    fn note_sum(&mut self, instruction: &Instruction) {
        let (register, key) = match (instruction.opcode, &instruction.operands[..]) {
            (Opcode::Add, [PtxOperand::Register(sum), base, PtxOperand::Integer(offset)]) => {
                (sum, self.key_of(base, *offset as i64))
            }
            (
                Opcode::Mov,
                [
                    PtxOperand::Register(copy),
                    name @ (PtxOperand::Variable(..) | PtxOperand::Symbol(..)),
                ],
            ) => (copy, self.key_of(name, 0)),
            _ => return,
        };
        self.sums.entry(*register).or_insert(key);
    }

    fn key_of(&self, base: &PtxOperand, offset: i64) -> AddressKey {
        let (root, own_offset) = match base {
            PtxOperand::Register(register) if let Some(sum) = self.sums.get(register) => {
                sum.clone()
            }
            PtxOperand::Variable(index, offset) => (PtxOperand::Variable(*index, 0), *offset),
            PtxOperand::Symbol(name, offset) => (PtxOperand::Symbol(name.clone(), 0), *offset),
            other => (other.clone(), 0),
        };
        (root, own_offset.wrapping_add(offset))
    }

    fn address_key(&self, access: &MemoryAccess) -> AddressKey {
        self.key_of(access.base, access.offset)
    }

    fn is_used(&self, result: &PtxOperand) -> bool {
        result
            .register()
            .is_some_and(|register| self.is_read[register as usize])
    }
}

pub(super) fn is_a_reduction(builder: &RoutineBuilder, instruction: &Instruction) -> bool {
    let result_is_unused = match (instruction.opcode, instruction.operands.first()) {
        (Opcode::Red, _) => true,
        (Opcode::Atom, Some(result)) => {
            !result.parts().iter().any(|part| builder.uses.is_used(part))
        }
        _ => false,
    };
    result_is_unused
        && matches!(
            instruction.modifiers.order(),
            None | Some(MemoryOrder::Relaxed)
        )
}

fn is_volatile(instruction: &Instruction) -> bool {
    instruction.modifiers.order() == Some(MemoryOrder::Volatile)
}

/// Whether a comparison depends on a volatile load.
fn tests_a_volatile(function: &PtxFunction) -> bool {
    let mut is_from_one = vec![false; function.registers.len()];
    // The second pass is for values that come round a loop.
    for instruction in function.instructions.iter().chain(&function.instructions) {
        let uses_one = instruction
            .read_registers()
            .into_iter()
            .any(|register| is_from_one[register as usize]);
        if uses_one && instruction.opcode == Opcode::Setp {
            return true;
        }
        if uses_one || is_volatile(instruction) {
            for register in instruction.written_registers() {
                is_from_one[register as usize] = true;
            }
        }
    }
    false
}

fn is_block_scoped(instruction: &Instruction) -> bool {
    instruction.modifiers.scope() == Some(MemoryScope::Block)
}

/// `values` are what a store writes.
pub(super) fn of_access(
    builder: &RoutineBuilder,
    instruction: &Instruction,
    access: &MemoryAccess,
    values: &[Slot],
) -> AccessManner {
    let uses = &builder.uses;
    let is_strong = instruction.is_ordered();
    let is_mere_volatile = is_volatile(instruction) && !uses.may_wait_for_a_volatile;
    let deed = if is_mere_volatile {
        if access.writes() {
            Deed::VolatileWrite
        } else {
            Deed::VolatileRead
        }
    } else if access.kind == AccessKind::Update {
        if is_block_scoped(instruction) {
            Deed::BlockAtomic
        } else {
            Deed::Atomic
        }
    } else if !access.writes() {
        let precedes_an_atomic =
            uses.last_atomics.get(&uses.address_key(access)) > Some(&builder.index);
        if is_strong {
            Deed::StrongRead
        } else if precedes_an_atomic {
            Deed::Peek
        } else if uses.last_stores.get(&uses.address_key(access)) > Some(&builder.index) {
            Deed::UpdateRead
        } else {
            Deed::Read
        }
    } else if instruction.opcode == Opcode::CpAsync {
        Deed::PendingCopy
    } else if is_strong {
        Deed::StrongWrite
    } else if values
        .iter()
        .all(|slot| builder.literal_rows.contains(slot))
    {
        Deed::ConstantWrite
    } else {
        Deed::Write
    };

    let results = instruction
        .operands
        .first()
        .map(PtxOperand::parts)
        .unwrap_or_default();
    let mut unused_values = 0;
    if instruction.opcode == Opcode::Ld && results.len() > 1 {
        for (index, result) in results.iter().enumerate().take(32) {
            unused_values |= u32::from(!uses.is_used(result)) << index;
        }
    }
    let gives_a_result =
        instruction.opcode == Opcode::Atom && results.iter().any(|result| uses.is_used(result));
    let order = instruction.modifiers.order();
    AccessManner {
        deed,
        is_for_the_cpu_too: instruction.modifiers.scope() == Some(MemoryScope::System),
        is_block_scoped: is_block_scoped(instruction),
        releases: matches!(
            order,
            Some(MemoryOrder::Release | MemoryOrder::AcquireRelease | MemoryOrder::Sequential)
        ),
        acquires: deed == Deed::StrongRead
            || gives_a_result
            || instruction
                .modifiers
                .has(cuwhy_ptx::ir::CacheHint::FetchAgain),
        unused_values,
        may_be_float: [
            ScalarType::F32,
            ScalarType::F64,
            ScalarType::B32,
            ScalarType::B64,
        ]
        .contains(&access.element),
    }
}

pub(super) fn order_step(instruction: &Instruction) -> OrderStep {
    match (instruction.opcode, instruction.operands.first()) {
        (Opcode::CpAsyncCommitGroup, _) => OrderStep::CommitCopies,
        (Opcode::CpAsyncWaitGroup, Some(&PtxOperand::Integer(groups))) => OrderStep::AwaitCopies {
            groups_left: Some(groups),
        },
        (Opcode::CpAsyncWaitGroup | Opcode::CpAsyncWaitAll, _) => {
            OrderStep::AwaitCopies { groups_left: None }
        }
        _ => OrderStep::Fence {
            is_block_scoped: is_block_scoped(instruction),
        },
    }
}
