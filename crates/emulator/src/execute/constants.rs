//! Fills the rows that a routine only reads.

use cuwhy_ptx::ir::LaneSet;

use super::frame::{RoutineFrame, RowStack};
use super::worker::{BlockState, Worker};
use crate::hardware::MULTIPROCESSORS;
use crate::lanes::{LaneMask, RegisterRows, extend};
use crate::native::{Attendance, Shapes, Stepped};
use crate::regions::{PARAMETERS, generic_to_shared};
use crate::routine::{BlockConstant, LaneConstant, Routine, RowConstant};

/// Sets, in these lanes, the constants that are the same in every block.
pub(super) fn set_launch_constants(
    rows: &mut RegisterRows,
    lanes: LaneMask,
    frame: &RoutineFrame,
    warp: u32,
    worker: &Worker,
) {
    let launch = worker.launch;
    for row in &frame.routine.constants {
        let value = match row.constant {
            RowConstant::Value(value) => value,
            RowConstant::Parameter {
                offset,
                size,
                is_signed,
            } => {
                let bits = worker.parameters.read(PARAMETERS + offset, size);
                extend(bits, 8 * size as u32, is_signed)
            }
            RowConstant::Local { object, offset } => {
                frame.local_address(object).wrapping_add_signed(offset)
            }
            RowConstant::Shared { variable, offset } => {
                let start = generic_to_shared(worker.shared.generic_address(variable));
                start.wrapping_add_signed(offset)
            }
            RowConstant::BlockSize { axis } => launch.block[axis as usize].into(),
            RowConstant::GridSize { axis } => launch.grid[axis as usize].into(),
            RowConstant::ReservedShared => generic_to_shared(worker.shared.reserved_address()),
            RowConstant::WarpNumber => warp.into(),
            RowConstant::DynamicSharedSize => launch.dynamic_shared,
            RowConstant::Workspace { is_high: true } => launch.workspace >> 32,
            RowConstant::Workspace { is_high: false } => launch.workspace,
            RowConstant::PerLane(constant) => {
                for lane in lanes.iter() {
                    rows.set(row.slot, lane, lane_value(constant, warp, lane, worker));
                }
                continue;
            }
        };
        rows.fill(row.slot, value, LaneMask::ALL.without(lanes));
    }
}

/// What the kernel's constants have in common in all such warps of the launch.
pub(super) fn shapes_of_constants(worker: &Worker, attendance: Attendance) -> Shapes {
    let routine = worker.launch.code.routine(worker.launch.kernel.function);
    let frame = RoutineFrame::of_kernel(routine);
    let mut stack = RowStack::default();
    stack.make_room(&frame);
    let of_warp = |warp| {
        let mut rows = stack.of(&frame);
        set_launch_constants(&mut rows, LaneMask::ALL, &frame, warp, worker);
        let of_launch = routine
            .constants
            .iter()
            .map(|row| (row.slot, Stepped::of_row(&rows, row.slot)));
        let of_block = routine
            .block_constants
            .iter()
            .map(|row| (row.slot, Stepped::UNIFORM));
        of_launch.chain(of_block).collect::<Shapes>()
    };
    let threads = worker.launch.threads_per_block();
    let warps = match attendance {
        Attendance::WholeWarp => 0..threads / 32,
        Attendance::AnyLanes => 0..threads.div_ceil(32),
    };
    warps
        .map(of_warp)
        .reduce(|common, next| common.meet(&next))
        .unwrap_or_default()
}

fn lane_value(constant: LaneConstant, warp: u32, lane: usize, worker: &Worker) -> u64 {
    match constant {
        LaneConstant::ThreadIndex { axis } => {
            worker.launch.thread_index(warp, lane)[axis as usize].into()
        }
        LaneConstant::LaneNumber => lane as u64,
        LaneConstant::Mask(set) => {
            let below = LaneMask::below(lane as u32);
            let below_and_own = LaneMask::below(lane as u32 + 1);
            let mask = match set {
                LaneSet::Below => below,
                LaneSet::BelowAndOwn => below_and_own,
                LaneSet::Own => below_and_own.without(below),
                LaneSet::OwnAndAbove => LaneMask::ALL.without(below),
                LaneSet::Above => LaneMask::ALL.without(below_and_own),
            };
            mask.bits.into()
        }
    }
}

/// Sets, in these lanes, the constants that differ from block to block.
#[inline(always)]
pub(super) fn set_block_constants(
    rows: &mut RegisterRows,
    lanes: LaneMask,
    routine: &Routine,
    block: &BlockState,
    worker: &Worker,
) {
    for row in &routine.block_constants {
        let value = block_value(row.constant, block, worker);
        rows.fill(row.slot, value, LaneMask::ALL.without(lanes));
    }
}

#[inline(always)]
pub(super) fn block_value(constant: BlockConstant, block: &BlockState, worker: &Worker) -> u64 {
    match constant {
        BlockConstant::BlockIndex { axis } => block.index[axis as usize].into(),
        BlockConstant::Multiprocessor => block.number % MULTIPROCESSORS,
        BlockConstant::Cluster(constant) => worker.launch.cluster_value(constant, block.number),
    }
}
