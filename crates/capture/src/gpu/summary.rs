//! What is kept in the cache of a rewritten kernel.

use cuwhy_abi::plan::MOST_REGISTERS;
use cuwhy_ptx::assembler::AssemblerOptions;
use cuwhy_ptx::rewrite::{Omission, Rewritten};
use serde::{Deserialize, Serialize};

const FULL_OPTIMISATION: u8 = 4;

/// What each launch needs. The proof's steps follow it in the cache.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct KernelSummary {
    pub roots: Vec<[u32; 2]>,
    pub needs_table: bool,
    /// Each completes a gap about the kernel.
    pub omissions: Vec<String>,
    pub may_wait: bool,
}

/// Of one checked copy. Its machine code follows it in the cache.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CopySummary {
    pub is_linked: bool,
    pub variables: Vec<String>,
    pub needs_table: bool,
    /// Those that another copy may not have.
    pub omissions: Vec<String>,
    pub registers: u32,
    pub optimisation: u8,
    pub cache_mode: u8,
}

/// What decides how many registers a copy may have.
#[derive(Clone, Copy)]
pub(super) struct RegisterUse {
    /// Of a thread of the original.
    pub original: u32,
    /// The most that a thread can have in a block of the launch's size.
    pub room: u32,
}

impl RegisterUse {
    pub(super) fn limit(self, may_wait: bool) -> u32 {
        /// One register more than this would cost a kernel a quarter of its threads in flight.
        const FULL_OCCUPANCY: u32 = 32;
        /// The GPU gives them out in groups of this many.
        const GROUP: u32 = 8;
        if self.original <= FULL_OCCUPANCY {
            FULL_OCCUPANCY
        } else if may_wait {
            // As many of its blocks must fit on the GPU as of the original's.
            self.original.next_multiple_of(GROUP).min(MOST_REGISTERS)
        } else {
            self.room
        }
    }
}

fn omissions(rewritten: &Rewritten, are_the_copys: bool) -> Vec<String> {
    let all = rewritten.omissions.iter();
    let wanted = all.filter(|&omission| (*omission == Omission::Rounding) == are_the_copys);
    wanted.map(ToString::to_string).collect()
}

impl KernelSummary {
    pub(super) fn of(rewritten: &Rewritten) -> Self {
        Self {
            roots: rewritten.roots.clone(),
            needs_table: rewritten.needs_table,
            omissions: omissions(rewritten, false),
            may_wait: rewritten.may_wait,
        }
    }
}

impl CopySummary {
    pub(super) fn of(rewritten: &Rewritten, options: &AssemblerOptions, registers: u32) -> Self {
        let optimisation = if rewritten.is_debug {
            0
        } else {
            options.optimisation.unwrap_or(FULL_OPTIMISATION)
        };
        Self {
            is_linked: false,
            variables: rewritten.variables.clone(),
            needs_table: rewritten.needs_table,
            omissions: omissions(rewritten, true),
            registers,
            optimisation,
            cache_mode: options.load_cache as u8,
        }
    }
}
