//! The values of the special registers, such as `%tid.x`.

use cuwhy_ptx::ir::SpecialRegister;

use crate::hardware::{MULTIPROCESSORS, THREADS_PER_MULTIPROCESSOR};
use crate::routine::{BlockConstant, ClusterConstant, LaneConstant, RowConstant};

/// A value that is known before a routine starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum FixedValue {
    InLaunch(RowConstant),
    InBlock(BlockConstant),
}

impl From<RowConstant> for FixedValue {
    fn from(constant: RowConstant) -> Self {
        Self::InLaunch(constant)
    }
}

/// `None` for a timer, and for one that is not emulated.
pub(super) fn special_value(register: SpecialRegister) -> Option<FixedValue> {
    use SpecialRegister::*;
    let in_cluster = |constant| Some(FixedValue::InBlock(BlockConstant::Cluster(constant)));
    let constant = match register {
        BlockIndex(axis) => return Some(FixedValue::InBlock(BlockConstant::BlockIndex { axis })),
        ClusterIndex(axis) => return in_cluster(ClusterConstant::Index(axis)),
        ClusterCount(axis) => return in_cluster(ClusterConstant::Count(axis)),
        BlockInCluster(axis) => return in_cluster(ClusterConstant::Block(axis)),
        ClusterSize(axis) => return in_cluster(ClusterConstant::Size(axis)),
        RankInCluster => return in_cluster(ClusterConstant::Rank),
        BlocksInCluster => return in_cluster(ClusterConstant::Blocks),
        IsExplicitCluster => return in_cluster(ClusterConstant::IsExplicit),
        Multiprocessor => return Some(FixedValue::InBlock(BlockConstant::Multiprocessor)),
        ThreadIndex(axis) => RowConstant::PerLane(LaneConstant::ThreadIndex { axis }),
        Lane => RowConstant::PerLane(LaneConstant::LaneNumber),
        LaneMask(set) => RowConstant::PerLane(LaneConstant::Mask(set)),
        BlockSize(axis) => RowConstant::BlockSize { axis },
        GridSize(axis) => RowConstant::GridSize { axis },
        Warp => RowConstant::WarpNumber,
        DynamicSharedSize => RowConstant::DynamicSharedSize,
        ReservedShared1 => RowConstant::ReservedShared,
        GridNumber | Environment(0) => RowConstant::Value(0),
        WarpCount => RowConstant::Value(THREADS_PER_MULTIPROCESSOR / 32),
        MultiprocessorCount => RowConstant::Value(MULTIPROCESSORS),
        // This is how cooperative groups find the grid's barrier.
        Environment(1) => RowConstant::Workspace { is_high: true },
        Environment(2) => RowConstant::Workspace { is_high: false },
        _ => return None,
    };
    Some(constant.into())
}
