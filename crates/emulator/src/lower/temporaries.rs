//! Finds the registers that live only within one straight run of instructions.
//!
//! No lane can be waiting in the middle of such a run. So these registers need not keep other lanes' values, and can
//! share a few rows, which keeps a warp in the processor's first cache.

use cuwhy_ptx::{Function, Operand};

/// For each such register, the instructions that write it and that last read it.
pub(super) fn ranges(function: &Function) -> Vec<Option<(usize, usize)>> {
    let mut is_entered = vec![false; function.instructions.len() + 1];
    (0..function.instructions.len())
        .flat_map(|index| function.targets(index))
        .for_each(|target| is_entered[target] = true);

    #[derive(Clone, Copy)]
    enum Life {
        Unused,
        Short {
            run: usize,
            first: usize,
            last: usize,
        },
        Long,
    }
    let (mut lives, mut run) = (vec![Life::Unused; function.registers.len()], 0);
    for (index, instruction) in function.instructions.iter().enumerate() {
        let name = instruction.name();
        let may_wait = [
            "bar", "barrier", "shfl", "vote", "match", "redux", "call", "brx",
        ]
        .contains(&name);
        // The report of a fault looks at pointers that were read from memory, and at where they were read.
        let fetches = matches!(name, "ld" | "ldu" | "atom")
            && instruction
                .types()
                .any(|it| it.size() >= 8 && !it.is_float())
            || name == "mov"
                && instruction
                    .operands
                    .iter()
                    .any(|it| matches!(it, Operand::List(_)));
        run += usize::from(is_entered[index] || may_wait);
        for register in instruction.read_registers() {
            let life = &mut lives[register as usize];
            *life = match *life {
                Life::Short {
                    run: own, first, ..
                } if own == run && !fetches => Life::Short {
                    run,
                    first,
                    last: index,
                },
                _ => Life::Long,
            };
        }
        for register in instruction.written_registers() {
            let life = &mut lives[register as usize];
            let is_simple = matches!(life, Life::Unused)
                && instruction.guard.is_none()
                && !may_wait
                && !fetches;
            *life = if is_simple {
                Life::Short {
                    run,
                    first: index,
                    last: index,
                }
            } else {
                Life::Long
            };
        }
        run += usize::from(may_wait || ["bra", "ret", "exit", "trap"].contains(&name));
    }
    lives
        .into_iter()
        .map(|life| {
            if let Life::Short { first, last, .. } = life {
                Some((first, last))
            } else {
                None
            }
        })
        .collect()
}
