//! Finds the registers that live only within one straight run of instructions.
//!
//! No lane can be waiting in the middle of such a run. So these registers need not keep other
//! lanes' values, and can share rows.

use cuwhy_ptx::ir::{ControlFlow, Instruction, Opcode, PtxFunction, PtxOperand, Synchronisation};

/// The instruction that writes a temporary, and the last one that reads it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ShortLife {
    pub first: usize,
    pub last: usize,
}

#[derive(Clone, Copy)]
enum RegisterLife {
    Unused,
    Short { run: usize, life: ShortLife },
    Long,
}

/// Whether other lanes may run before all of a path's lanes have got past it.
fn may_wait(instruction: &Instruction) -> bool {
    use Synchronisation::{BarrierObject, Block, Cluster, Warp};
    matches!(instruction.opcode, Opcode::Call | Opcode::BrxIdx)
        || matches!(
            instruction.synchronisation(),
            Some(Warp | Block | Cluster | BarrierObject)
        )
}

/// The report of a fault looks at pointers that were read from memory or put together from parts,
/// and at where they were read. So such an instruction's registers have to last.
pub(super) fn may_fetch_pointer(instruction: &Instruction) -> bool {
    match instruction.opcode {
        Opcode::Ld | Opcode::Ldu | Opcode::Atom => {
            let mut types = instruction.modifiers.types();
            types.any(|of_type| of_type.size() >= 8 && !of_type.is_float())
        }
        Opcode::Mov => {
            let mut operands = instruction.operands.iter();
            operands.any(|operand| matches!(operand, PtxOperand::List(_)))
        }
        _ => false,
    }
}

/// By register: its life, if it is a temporary.
pub(super) fn short_lives(function: &PtxFunction) -> Vec<Option<ShortLife>> {
    let mut is_target = vec![false; function.instructions.len() + 1];
    for index in 0..function.instructions.len() {
        for target in function.targets(index) {
            is_target[target] = true;
        }
    }

    let mut lives = vec![RegisterLife::Unused; function.registers.len()];
    let mut current_run = 0;
    for (index, instruction) in function.instructions.iter().enumerate() {
        let may_wait = may_wait(instruction);
        let must_last = may_wait || may_fetch_pointer(instruction);
        if is_target[index] || may_wait {
            current_run += 1;
        }
        for register in instruction.read_registers() {
            match &mut lives[register as usize] {
                RegisterLife::Short { run, life } if *run == current_run && !must_last => {
                    life.last = index;
                }
                other => *other = RegisterLife::Long,
            }
        }
        for register in instruction.written_registers() {
            let known = &mut lives[register as usize];
            *known = match known {
                RegisterLife::Unused if instruction.guard.is_none() && !must_last => {
                    RegisterLife::Short {
                        run: current_run,
                        life: ShortLife {
                            first: index,
                            last: index,
                        },
                    }
                }
                _ => RegisterLife::Long,
            };
        }
        if may_wait || instruction.control_flow() != ControlFlow::Next {
            current_run += 1;
        }
    }

    let if_short = |life| match life {
        RegisterLife::Short { life, .. } => Some(life),
        RegisterLife::Unused | RegisterLife::Long => None,
    };
    lives.into_iter().map(if_short).collect()
}
