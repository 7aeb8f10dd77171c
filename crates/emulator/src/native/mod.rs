//! Compiles a hot kernel to x86-64 vector code, for one launch's parameters and shape.
//!
//! The code works on the interpreter's own rows, for paths that no observer is following. It has one
//! version for a whole warp, and one for some of a warp's lanes. It hands back whatever is not the usual case: a
//! fault, an unset value, a branch on which lanes part, a barrier. So it decides nothing that a report says.
//!
//! Most of a kernel works out indices, which differ from lane to lane by fixed amounts. `shapes`
//! and `flow` find such values. Only their first lane is computed, and an access at such an address
//! needs one check for the whole warp. `compile` lays the code out, and `scalar`, `arithmetic`, `memory`
//! and `gather` write it for single operations.

mod arithmetic;
mod assembler;
mod branching;
mod compile;
mod flow;
mod gather;
mod held;
mod memory;
mod recipes;
mod scalar;
mod shapes;

use crate::lanes::{LANES, LaneMask, Slot};
use crate::os::ExecutableCode;
pub(crate) use assembler::Label;
pub(crate) use compile::compile;
pub(crate) use memory::AccessSite;
pub(crate) use shapes::{Shapes, Stepped};

/// What the code reads and writes beside the rows. Each core has its own.
pub(crate) mod context {
    /// The indices of its first words.
    pub(crate) const FUEL: usize = 0;
    pub(crate) const HAS_WRITTEN: usize = 1;
    /// These two are for a part of a warp: a bit for each of its lanes, and the `pc` at which it must stop.
    pub(crate) const LANES: usize = 2;
    pub(crate) const MEETING: usize = 3;
    const FIRST_SITE: usize = 4;

    /// Then each site has these words, for the object that it last used.
    pub(crate) const START: usize = 0;
    /// How many places the warp's lowest byte may have in the object. With 0, the object is not known.
    pub(crate) const ROOM: usize = 1;
    /// Where cuwhy has the object's bytes, and their states. The latter is 0 if all are always set.
    pub(crate) const BYTES: usize = 2;
    pub(crate) const STATES: usize = 3;
    /// What the states of bytes that are set look like.
    pub(crate) const SET: usize = 4;
    const SITE_WORDS: usize = 5;

    pub(crate) fn first_word_of(site: usize) -> usize {
        FIRST_SITE + SITE_WORDS * site
    }
}

/// The rows that the code has of its own. Each core has one.
#[derive(Default)]
#[repr(C, align(32))]
pub(crate) struct Workbench {
    /// All ones in the lanes that are not running.
    idle_narrow: [u32; LANES],
    idle_wide: [u64; LANES],
    /// Of each lane's part of a scattered load.
    offsets: [u32; LANES],
}

impl Workbench {
    #[inline(always)]
    pub(crate) fn set_running(&mut self, lanes: LaneMask) {
        for lane in 0..LANES {
            let is_idle = lanes.bits & 1 << lane == 0;
            self.idle_narrow[lane] = u32::from(is_idle).wrapping_neg();
            self.idle_wide[lane] = u64::from(is_idle).wrapping_neg();
        }
    }
}

/// Which lanes a version of the code is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Attendance {
    WholeWarp,
    /// It takes less for granted, so it also serves a whole warp whose rows are not as expected.
    AnyLanes,
}

pub(crate) struct NativeKernel {
    pub code: ExecutableCode,
    /// The vectors that it adds and compares with.
    pub constants: Vec<[u8; 32]>,
    /// The position in the code of each label.
    pub positions: Vec<usize>,
    /// These two are by `pc`.
    pub for_whole_warps: Vec<Option<NativeEntry>>,
    pub for_any_lanes: Vec<Option<NativeEntry>>,
    /// The code returns the index of one.
    pub exits: Vec<NativeExit>,
    pub sites: Vec<AccessSite>,
}

/// Rows of which only the first lane is kept up to date.
pub(crate) type SteppedRows = Vec<(Slot, Stepped)>;

pub(crate) struct NativeEntry {
    pub label: Label,
    /// It may be entered only if these rows are as it expects.
    pub expected: SteppedRows,
}

pub(crate) struct NativeExit {
    /// Of the next operation.
    pub pc: u32,
    pub reason: ExitReason,
    /// These must be filled in if the interpreter takes over.
    pub unfilled: SteppedRows,
}

#[derive(Clone, Copy)]
pub(crate) enum ExitReason {
    Finished,
    Leave,
    /// The interpreter is to run this one operation, whose rows are ready. `unfilled` is for after it.
    Help {
        resume: Label,
        /// The site of a scattered load, which is to be told of the object.
        site: Option<usize>,
    },
    /// An access is not within the object that its site has.
    Locate {
        site: usize,
        retry: Label,
    },
}
