//! A PTX function, decoded for running.

use cuwhy_ptx::Space;

use crate::lanes::{Compute, Slot};
use crate::link::{FunctionId, SharedId};

pub(crate) struct Routine {
    pub function: FunctionId,
    pub operations: Vec<Operation>,
    /// The slot of each of the PTX function's registers.
    pub slots: Vec<Slot>,
    pub narrow_rows: usize,
    pub wide_rows: usize,
    /// Rows that are set on entry and never change.
    pub constants: Vec<(Slot, Constant)>,
    /// The first so many of them differ from block to block.
    pub block_constants: usize,
    /// Its local arrays, parameters and results. The first are the function's own results and parameters, in order.
    pub locals: Vec<Local>,
    pub local_bytes: u64,
    pub shared: Vec<SharedId>,
    pub callees: Vec<FunctionId>,
    pub calls_indirectly: bool,
    pub communicates: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Local {
    /// In the frame.
    pub offset: u64,
    pub size: u64,
    /// The PTX variable that it is part of, and where in that.
    pub variable: u32,
    pub offset_in_variable: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Constant {
    Value(u64),
    /// A kernel's parameter.
    Parameter {
        offset: u64,
        size: u64,
        is_signed: bool,
    },
    Local {
        object: usize,
        offset: i64,
    },
    Shared {
        variable: SharedId,
        offset: i64,
    },
    Thread(usize),
    Block(usize),
    BlockSize(usize),
    GridSize(usize),
    Lane,
    Warp,
    /// The lanes below this one, itself, and those above it.
    LaneMask([bool; 3]),
    Multiprocessor,
    DynamicShared,
    /// The high or the low half of the address of a cooperative launch's workspace.
    Workspace {
        is_high: bool,
    },
}

pub(crate) struct Operation {
    pub action: Action,
    /// The predicate's row, and what to XOR its mask with.
    pub guard: Option<(u32, u32)>,
    /// 0 if the lanes that it does not apply to may be overwritten, and otherwise all ones.
    pub kept: u32,
    pub instruction: u32,
}

#[repr(u8)]
pub(crate) enum Action {
    Compute(Compute),
    Load(Box<Access>),
    Store(Box<Access>),
    Atomic(Box<Atomic>),
    Branch(u32),
    Table(Slot, Vec<u32>),
    Call(Box<Call>),
    Return,
    Exit,
    Trap,
    Barrier(Box<Barrier>),
    Collective(Box<Collective>),
    ActiveMask(Slot),
    Clock(Slot),
    /// With the reason, if it is not just that nobody has written it.
    Unsupported(String),
}

pub(crate) struct Access {
    pub space: Space,
    pub base: Slot,
    /// Makes the base a generic address.
    pub offset: i64,
    /// Of one element, in bytes.
    pub element: u64,
    pub is_signed: bool,
    pub values: Vec<Slot>,
    /// All the values are in rows of the element's own width.
    pub is_plain: bool,
    /// Volatile, or ordered: a thread may be waiting for another to change it.
    pub may_poll: bool,
}

impl Access {
    pub(crate) fn size(&self) -> u64 {
        self.element * self.values.len() as u64
    }
}

pub(crate) struct Atomic {
    /// Its values receive what was there before.
    pub access: Access,
    pub operands: [Slot; 2],
    pub update: Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>,
}

pub(crate) struct Call {
    pub callee: Callee,
    /// Indices into the caller's locals: the results, then the arguments.
    pub results: Vec<usize>,
    pub arguments: Vec<usize>,
    /// The least that the GPU's stack must hold for the caller.
    pub stack_bytes: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Callee {
    Direct(FunctionId),
    Indirect(Slot),
    Builtin(Builtin),
}

#[derive(Clone, Copy)]
pub(crate) enum Builtin {
    Printf,
    Malloc,
    Free,
    Assert,
}

pub(crate) struct Barrier {
    pub number: Slot,
    pub threads: Option<Slot>,
    pub waits: bool,
    /// The result, and the predicate that is counted.
    pub reduction: Option<(Reduction, Slot, Slot)>,
}

#[derive(Clone, Copy)]
pub(crate) enum Reduction {
    Count,
    All,
    Any,
}

/// What the lanes of a warp do together.
pub(crate) struct Collective {
    pub exchange: Exchange,
    pub members: Slot,
    pub operands: [Slot; 3],
    pub results: [Slot; 2],
}

#[derive(Clone, Copy)]
pub(crate) enum Exchange {
    Nothing,
    Up,
    Down,
    Butterfly,
    Index,
    All,
    Any,
    Uniform,
    Ballot,
    MatchAny,
    MatchAll,
    Reduce(fn(u32, u32) -> u32),
}
