//! What a warp does in one step, as plain data.

use cuwhy_ptx::ir::{ShuffleMode, StateSpace};

use crate::children::DeviceCall;
use crate::formula::{Combiner, Formula};
use crate::lanes::{LaneMask, Slot};
use crate::link::FunctionId;
use crate::matrix::MatrixStep;
use crate::texture::SamplerStep;
use crate::vector::VectorLoop;
use crate::watch::Deed;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct WarpOperation {
    pub action: WarpAction,
    pub guard: Option<RowGuard>,
    /// Whether lanes that don't run it may still need what they hold in its results' rows. If not,
    /// it may write the whole rows, which is faster.
    pub keeps_other_lanes: bool,
    /// The index of the PTX instruction that it comes from.
    pub instruction: u32,
}

impl WarpOperation {
    pub(crate) fn may_signal(&self) -> bool {
        match &self.action {
            WarpAction::Order(OrderStep::Fence { is_block_scoped }) => !is_block_scoped,
            WarpAction::Access(access) if access.space != StateSpace::Shared => {
                access.manner.releases
                    || access.manner.is_for_the_cpu_too
                    || access.manner.deed.is_volatile()
                    || matches!(access.manner.deed, Deed::StrongRead | Deed::StrongWrite)
            }
            _ => false,
        }
    }

    /// Of the living lanes that don't run it, those whose values it must keep.
    #[inline(always)]
    pub(crate) fn kept_of(&self, idle: LaneMask) -> LaneMask {
        if self.keeps_other_lanes {
            idle
        } else {
            LaneMask::NONE
        }
    }
}

/// The predicate that says which lanes run an operation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RowGuard {
    /// The index of a narrow row.
    pub predicate: u32,
    pub is_negated: bool,
}

/// A target is the index of an operation.
#[derive(Clone, Debug, PartialEq)]
// With a byte of its own for the variant, the interpreter tells them apart in one load.
#[repr(u8)]
pub(crate) enum WarpAction {
    Compute {
        /// A faster way to get the same results, if there is one.
        shortcut: Option<VectorLoop>,
        computation: Box<Computation>,
    },
    Access(Box<WarpAccess>),
    Branch {
        target: u32,
    },
    Table {
        index: Slot,
        targets: Box<[u32]>,
    },
    Call(Box<RoutineCall>),
    Return,
    Exit,
    Trap,
    Barrier(Box<BlockBarrier>),
    Collective(Box<WarpCollective>),
    /// The whole warp has met before it.
    Matrix(Box<MatrixStep>),
    Sampler(Box<SamplerStep>),
    Stack(Box<StackChange>),
    /// The path may be waiting for another, so its turn ends when it next goes round a loop.
    GiveWay,
    /// It changes no value here, and matters only to races.
    Order(OrderStep),
    ActiveMask {
        result: Slot,
    },
    Clock {
        result: Slot,
    },
    /// Stops the run.
    Unsupported {
        what: Box<str>,
    },
}

/// Each lane works out values from its own registers.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Computation {
    pub formula: Formula,
    pub sources: Vec<Slot>,
    pub results: Vec<Slot>,
}

/// Each lane touches memory, at an address of its own.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct WarpAccess {
    pub effect: AccessEffect,
    pub space: StateSpace,
    pub base: Slot,
    pub offset: i64,
    /// In bytes: 1, 2, 4 or 8.
    pub element_size: u64,
    pub is_signed: bool,
    /// One for each element: what a store writes, or what gets the value that was read.
    pub values: Vec<Slot>,
    /// All the values are in rows of the element's own width.
    pub is_plain: bool,
    /// It is volatile or ordered: a thread may be waiting for another to change the value.
    pub may_poll: bool,
    /// It is an atomic operation that tells its thread nothing and orders nothing, so it may be done later.
    pub is_a_reduction: bool,
    /// A report may look at its registers later, for where a pointer came from.
    pub may_fetch_pointer: bool,
    pub manner: AccessManner,
}

/// What an access means to the memory model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AccessManner {
    pub deed: Deed,
    pub is_block_scoped: bool,
    /// Its scope is the whole system.
    pub is_for_the_cpu_too: bool,
    /// It has a fence of its own.
    pub releases: bool,
    /// It may learn that another thread has got to some point.
    pub acquires: bool,
    /// A bit for each value of a load that nothing reads.
    pub unused_values: u32,
    /// It moves floats of 32 or 64 bits, or bits of no stated type.
    pub may_be_float: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OrderStep {
    Fence {
        is_block_scoped: bool,
    },
    CommitCopies,
    /// With `None`, for all of them.
    AwaitCopies {
        groups_left: Option<u64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub(crate) enum AccessEffect {
    Load,
    /// Reads at most `length` bytes, and takes the rest for zeros. Only what it reads can fault.
    PartialLoad {
        length: Slot,
    },
    Store,
    Atomic {
        combiner: Combiner,
        operands: [Slot; 2],
    },
}

impl WarpAccess {
    /// In bytes, for one lane. It is a power of two.
    pub(crate) fn size(&self) -> u64 {
        self.element_size * self.values.len() as u64
    }

    /// For a reduction that adds to 32-bit integers: the row of its terms.
    pub(crate) fn terms_of_sum(&self) -> Option<Slot> {
        match self.effect {
            AccessEffect::Atomic {
                combiner: Combiner::Add,
                operands: [terms, _],
            } if self.is_a_reduction && self.element_size == 4 && !terms.is_wide => Some(terms),
            _ => None,
        }
    }

    pub(crate) fn writes(&self) -> bool {
        matches!(
            self.effect,
            AccessEffect::Store | AccessEffect::Atomic { .. }
        )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RoutineCall {
    pub callee: CallTarget,
    /// Indices into the caller's local objects.
    pub results: Vec<usize>,
    pub arguments: Vec<usize>,
    /// The least that the GPU's stack must hold for the caller.
    pub stack_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CallTarget {
    Direct(FunctionId),
    Indirect { pointer: Slot },
    Builtin(Builtin),
}

/// `alloca`, and what undoes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StackChange {
    Allocate { address: Slot, size: Slot },
    Save { mark: Slot },
    Restore { mark: Slot },
}

/// A function that the driver gives to kernels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Builtin {
    Printf,
    Malloc,
    Free,
    Assert,
    Runtime(DeviceCall),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BlockBarrier {
    /// Then its number does not count.
    pub is_for_cluster: bool,
    pub number: Slot,
    /// How many threads it is for, if not the whole block.
    pub threads: Option<Slot>,
    /// If not, the warp only says that it has arrived.
    pub waits: bool,
    /// As with `__syncthreads`, all threads of the block must come to this very one.
    pub is_for_all_at_once: bool,
    pub vote: Option<BarrierVote>,
}

/// As in `__syncthreads_count`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BarrierVote {
    pub question: VoteQuestion,
    pub predicate: Slot,
    pub result: Slot,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum VoteQuestion {
    HowMany,
    All,
    Any,
}

/// What the lanes of a warp do together. A slot that it does not need holds zero, or is a sink.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct WarpCollective {
    pub exchange: LaneExchange,
    /// The lanes that take part.
    pub members: Slot,
    /// What each lane puts in.
    pub value: Slot,
    /// A shuffle's lane or distance.
    pub selector: Slot,
    /// A shuffle's segments.
    pub bounds: Slot,
    pub result: Slot,
    /// Whether a shuffle's source was in range, or whether all values matched.
    pub flag: Slot,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LaneExchange {
    /// `__syncwarp`
    Nothing,
    Shuffle(ShuffleMode),
    All,
    Any,
    Uniform,
    Ballot,
    MatchAny,
    MatchAll,
    Reduce(Combiner),
    /// Names the lowest member, and flags that one.
    Elect,
}
