//! What a rewrite is asked for, and what it gives.

use std::fmt;

use cuwhy_abi::proof::ProofParts;
use cuwhy_evidence::{Frame, Object};

use crate::ir::{MemoryAccess, PtxFunction};
use crate::origin::PointerRoot;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Variant {
    /// The kernel keeps its parameters, and looks all bounds up in the table.
    pub is_for_graph: bool,
    /// A bad access is reported, and then happens.
    pub is_tolerant: bool,
    /// The GPU is `sm_80` or later.
    pub has_cache_hints: bool,
    /// The original was assembled with `--fmad false`.
    pub keeps_products_apart: bool,
    /// The copy runs only where these parts of its proof hold, so their accesses get no checks.
    pub proved: ProofParts,
}

#[derive(Clone, Debug, Default)]
pub struct Rewritten {
    pub text: String,
    /// Such as the `a` of `sm_90a`.
    pub target_suffix: String,
    /// The pointers among the parameters, whose bounds a launch passes: an index, and an offset in
    /// that parameter.
    pub roots: Vec<[u32; 2]>,
    /// The program's variables that it uses.
    pub variables: Vec<String>,
    pub sites: Vec<CheckSite>,
    /// The steps of a [`cuwhy_abi::proof`].
    pub proof: Option<Vec<[u64; 2]>>,
    pub needs_table: bool,
    /// What it does not check, each once. A report must list them.
    pub omissions: Vec<Omission>,
    /// Built with `-G`, so that compiling it with optimisation would change its results.
    pub is_debug: bool,
    /// It may wait for other blocks, other kernels, the CPU or the clock.
    pub may_wait: bool,
}

/// What a report's site number stands for.
#[derive(Clone, Debug)]
pub struct CheckSite {
    pub unit: usize,
    pub function: usize,
    /// Accesses at fixed offsets from one address, which share a check; or an assert or a trap.
    pub instructions: Vec<usize>,
    /// Which access of each of those instructions is meant. `cp.async` has two.
    pub access_number: usize,
    pub root: Option<PointerRoot>,
    /// Set if the pointer is to a variable. Its start is known only at run time.
    pub object: Option<Object>,
}

/// Accesses that a checked copy makes without a check. It is shown as a sentence about the kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Omission {
    /// A check would have parted a product from its sum.
    Rounding,
    /// Those of an instruction whose operands do not say which bytes it reaches.
    Undescribed { name: String },
    /// Those of an instruction that the IR does not know, or knows only with other modifiers.
    Unknown { mnemonic: String },
    /// In shared, local or constant memory, where only a variable gives bounds.
    UnclearVariable,
    /// In shared memory that may be another block's.
    OtherBlock,
    /// In a parameter, at a computed place.
    IndexedParameter,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    NoPtx,
    /// The driver runs code that was made from this target's PTX, which is not there.
    OtherPtx {
        missing: String,
    },
    /// Checks take stack, so they could make it overflow. With the frames of a call that goes
    /// round.
    Recursive(Vec<Frame>),
    /// Completes "it ...".
    Unsupported(String),
}

impl Rewritten {
    pub(super) fn omit(&mut self, omission: Omission) {
        if !self.omissions.contains(&omission) {
            self.omissions.push(omission);
        }
    }
}

impl CheckSite {
    /// Each with the index of its instruction.
    pub fn accesses<'a>(&self, function: &'a PtxFunction) -> Vec<(usize, MemoryAccess<'a>)> {
        let mut accesses = Vec::new();
        for &index in &self.instructions {
            if let Some(access) = function.instructions[index]
                .accesses()
                .get(self.access_number)
            {
                accesses.push((index, *access));
            }
        }
        accesses
    }
}

impl fmt::Display for Omission {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Rounding => out.write_str(
                "a few of its accesses are left out, since checking them would change its rounding",
            ),
            Self::Undescribed { name } => write!(
                out,
                "its `{name}` instructions are left out, since cuwhy can't tell what they reach"
            ),
            Self::Unknown { mnemonic } => write!(
                out,
                "the instruction `{mnemonic}` is left out, since cuwhy does not know it"
            ),
            Self::UnclearVariable => out.write_str(
                "some of its accesses to shared, local or constant memory are left out, since it \
                 is unclear which variable they are meant for; try `--emulate`",
            ),
            Self::OtherBlock => {
                out.write_str("its accesses to other blocks' shared memory are left out")
            }
            Self::IndexedParameter => out.write_str(
                "its indices into an array that is passed by value are left out; try `--emulate`",
            ),
        }
    }
}
