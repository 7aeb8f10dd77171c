//! Tells whether a function may wait for other blocks, other kernels, the CPU or the clock.

use crate::ir::{CacheHint, Instruction, Opcode, PtxFunction, StateSpace, Synchronisation};

/// Whether running it again can give another answer, although the thread itself has changed
/// nothing. `is_read` says for each register whether anything reads it.
fn polls(instruction: &Instruction, is_read: &[bool]) -> bool {
    let modifiers = &instruction.modifiers;
    // Shared memory is changed only by the block's own threads, which are always there.
    let is_blocks_own = instruction.access().is_some_and(|access| {
        matches!(access.space, StateSpace::Shared | StateSpace::Local) && !access.is_remote
    });
    match instruction.opcode {
        _ if is_blocks_own => false,
        Opcode::Ld => {
            instruction.is_ordered()
                || modifiers.has(CacheHint::FetchAgain)
                || modifiers.has(CacheHint::SecondLevel)
        }
        Opcode::Atom => {
            let results = instruction.written_registers();
            results.iter().any(|&result| is_read[result as usize])
        }
        // A fence makes the plain loads after it fresh.
        _ => {
            let waits_for = instruction.synchronisation();
            matches!(
                waits_for,
                Some(Synchronisation::Fence | Synchronisation::Sleep)
            ) || instruction.reads_timer()
        }
    }
}

pub(super) fn may_wait(function: &PtxFunction) -> bool {
    let mut is_read = vec![false; function.registers.len()];
    for instruction in &function.instructions {
        for register in instruction.read_registers() {
            is_read[register as usize] = true;
        }
    }
    // Going backwards, this is the earliest instruction that a later one can jump to.
    let mut earliest_target = usize::MAX;
    for (index, instruction) in function.instructions.iter().enumerate().rev() {
        for target in function.targets(index) {
            earliest_target = earliest_target.min(target);
        }
        // A device function's caller may have the loop.
        let may_repeat = earliest_target <= index || !function.is_kernel;
        if may_repeat && polls(instruction, &is_read) {
            return true;
        }
    }
    false
}
