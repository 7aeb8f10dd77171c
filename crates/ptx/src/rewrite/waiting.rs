//! Tells whether a kernel may wait for other blocks, other kernels, the CPU or the clock.

use super::link::Program;
use crate::{Function, Instruction};

/// Whether running it again can give another answer, although the thread itself has changed nothing.
fn polls(instruction: &Instruction, is_read: &dyn Fn(u32) -> bool) -> bool {
    const FRESH_LOADS: [&str; 6] = ["volatile", "acquire", "relaxed", "mmio", "cv", "cg"];
    // Shared memory is changed only by the block's own threads, which are always there.
    let is_blocks_own =
        instruction.has("shared") || instruction.has("shared::cta") || instruction.has("local");
    match instruction.name() {
        "ld" => !is_blocks_own && FRESH_LOADS.iter().any(|modifier| instruction.has(modifier)),
        "atom" => !is_blocks_own && instruction.written_registers().into_iter().any(is_read),
        // A fence makes the plain loads after it fresh.
        "membar" | "fence" | "nanosleep" => true,
        "mov" => instruction.reads_timer(),
        _ => false,
    }
}

fn may_wait_in(function: &Function) -> bool {
    let mut is_read = vec![false; function.registers.len()];
    for register in function
        .instructions
        .iter()
        .flat_map(Instruction::read_registers)
    {
        is_read[register as usize] = true;
    }
    // Going backwards, this is the earliest instruction that a later one can jump to.
    let mut earliest_target = usize::MAX;
    for (index, instruction) in function.instructions.iter().enumerate().rev() {
        earliest_target = function
            .targets(index)
            .into_iter()
            .fold(earliest_target, usize::min);
        // A device function's caller may have the loop.
        let may_repeat = earliest_target <= index || !function.is_kernel;
        if may_repeat && polls(instruction, &|register| is_read[register as usize]) {
            return true;
        }
    }
    false
}

pub(super) fn may_wait(program: &Program) -> bool {
    program
        .functions
        .iter()
        .any(|&item| may_wait_in(program.function(item)))
}
