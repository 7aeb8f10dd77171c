//! A PTX function, lowered for running.

use std::sync::OnceLock;

use cuwhy_ptx::ir::{Axis, LaneSet};

use crate::branches::BranchFlow;
use crate::lanes::Slot;
use crate::link::{FunctionId, SharedId};
use crate::operation::WarpOperation;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Routine {
    pub function: FunctionId,
    /// The last one is a return.
    pub operations: Vec<WarpOperation>,
    /// The slot of each of the PTX function's registers.
    pub slots: Vec<Slot>,
    pub narrow_rows: usize,
    pub wide_rows: usize,
    /// Rows that are set on entry and never change, and are the same in every block.
    pub constants: Vec<ConstantRow<RowConstant>>,
    /// Those that differ from block to block.
    pub block_constants: Vec<ConstantRow<BlockConstant>>,
    /// Its local arrays, parameters and results. The first are the function's own results and
    /// parameters, in order.
    pub locals: Vec<LocalObject>,
    pub local_bytes: u64,
    pub shared: Vec<SharedId>,
    pub callees: Vec<FunctionId>,
    pub calls_indirectly: bool,
    /// It may wait for another block, or learn what one has done.
    pub communicates: bool,
    /// It has an instruction for them.
    pub uses_clusters: bool,
    flow: OnceLock<BranchFlow>,
}

impl Routine {
    pub(crate) fn empty(function: FunctionId) -> Self {
        Self {
            function,
            operations: Vec::new(),
            slots: Vec::new(),
            narrow_rows: 0,
            wide_rows: 0,
            constants: Vec::new(),
            block_constants: Vec::new(),
            locals: Vec::new(),
            local_bytes: 0,
            shared: Vec::new(),
            callees: Vec::new(),
            calls_indirectly: false,
            communicates: false,
            uses_clusters: false,
            flow: OnceLock::new(),
        }
    }

    /// It is worked out only for a report or a preview.
    pub(crate) fn flow(&self) -> &BranchFlow {
        self.flow.get_or_init(|| BranchFlow::of(&self.operations))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LocalObject {
    pub offset_in_frame: u64,
    pub size: u64,
    /// The PTX variable that it is part of.
    pub variable: u32,
    pub offset_in_variable: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ConstantRow<T> {
    pub slot: Slot,
    pub constant: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RowConstant {
    Value(u64),
    /// The value of a kernel's parameter.
    Parameter {
        offset: u64,
        size: u64,
        is_signed: bool,
    },
    /// An address in one of the routine's local objects.
    Local {
        object: usize,
        offset: i64,
    },
    /// An address in a shared variable.
    Shared {
        variable: SharedId,
        offset: i64,
    },
    BlockSize {
        axis: Axis,
    },
    GridSize {
        axis: Axis,
    },
    WarpNumber,
    DynamicSharedSize,
    /// The address of the shared memory that cooperative groups keep for themselves.
    ReservedShared,
    /// The high or the low half of the address of a cooperative launch's workspace.
    Workspace {
        is_high: bool,
    },
    PerLane(LaneConstant),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum LaneConstant {
    ThreadIndex { axis: Axis },
    LaneNumber,
    Mask(LaneSet),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum BlockConstant {
    BlockIndex { axis: Axis },
    Multiprocessor,
    Cluster(ClusterConstant),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ClusterConstant {
    /// These two place it in the grid.
    Index(Axis),
    Count(Axis),
    /// These place the block in it.
    Block(Axis),
    Size(Axis),
    Rank,
    Blocks,
    IsExplicit,
}
