//! Barriers that only some threads reach, and masks that don't fit the lanes that use them.

use cuwhy_evidence::{AbsentLane, AbsentThreads, Problem, Stack, UnevenBarrier};

use super::frame::LanePath;
use super::launch::EmulatedLaunch;
use super::warp::Warp;
use super::worker::{BlockState, OperationPlace, Worker};
use crate::lanes::LaneMask;
use crate::operation::WarpAction;
use crate::watch::{Taint, UnsetOrigin, line_key};

impl EmulatedLaunch<'_> {
    /// The innermost test that decides whether a path's operation is reached. It is empty if there
    /// is none.
    pub(super) fn branch_before(&self, path: &LanePath) -> Stack {
        let mut place = path.clone();
        loop {
            if place.operation().guard.is_some() {
                return self.stack(&place);
            }
            if let Some(branch) = place.frame.routine.flow().decider(place.pc as usize) {
                place.pc = branch as u32;
                return self.stack(&place);
            }
            let Some(caller) = place.frame.caller.clone() else {
                return Stack::default();
            };
            (place.frame, place.pc) = (caller.frame, caller.pc);
        }
    }
}

/// For warps that are about to be let go. All threads must have come to one `__syncthreads`, though
/// a GPU counts them at any.
pub(super) fn check_barrier<'a>(
    warps: &[&mut Warp<'a>],
    worker: &mut Worker<'a>,
    block: &BlockState,
) {
    let paths = || {
        warps
            .iter()
            .flat_map(|warp| warp.paths.iter().map(move |path| (&**warp, path)))
    };
    let is_strict = |path: &LanePath| matches!(&path.operation().action, WarpAction::Barrier(barrier) if barrier.is_for_all_at_once);
    let Some((_, first)) = paths().next() else {
        return;
    };
    let Some((_, other)) =
        paths().find(|(_, path)| OperationPlace::of(path) != OperationPlace::of(first))
    else {
        return;
    };
    if !paths().all(|(_, path)| is_strict(path)) || block.has_misused_a_barrier.replace(true) {
        return;
    }
    // The barrier to blame is the one under the deeper test, or else the one that the others skipped.
    let launch = worker.launch;
    let region_size = |path: &LanePath| {
        let flow = path.frame.routine.flow();
        flow.decider(path.pc as usize)
            .map_or(usize::MAX, |branch| flow.region(branch).len())
    };
    let mut pair = [first, other];
    pair.sort_by_key(|path| {
        (
            std::cmp::Reverse(path.frame.depth),
            region_size(path),
            path.pc,
        )
    });
    let [blamed, other] = pair;
    let there =
        || paths().filter(|(_, path)| OperationPlace::of(path) == OperationPlace::of(blamed));
    let problem = Problem::UnevenBarrier(Box::new(UnevenBarrier {
        arrived: there().map(|(_, path)| path.lanes.count()).sum(),
        others: AbsentThreads::WaitingAt(launch.stack(other)),
        branch: launch.branch_before(blamed),
    }));
    if let Some((warp, path)) = there().next() {
        let fault = *warp.fault(path, problem, worker, block);
        worker.note_hazard(block, line_key(&fault.stack), fault);
    }
}

/// One warp's call of a shuffle or a vote.
pub(super) struct WarpCall<'c, 'a> {
    pub worker: &'c mut Worker<'a>,
    pub block: &'c BlockState,
    pub warp: u32,
}

impl WarpCall<'_, '_> {
    fn fault(&self, path: &LanePath, lane: usize, problem: Problem) -> cuwhy_evidence::KernelFault {
        let launch = self.worker.launch;
        *self.worker.fault(
            self.block,
            launch.thread_index(self.warp, lane),
            launch.stack(path),
            problem,
        )
    }

    #[cold]
    pub(super) fn note_left_out(&mut self, path: &LanePath, lane: usize, mask: LaneMask) {
        self.block.has_misused_a_barrier.set(true);
        if self.worker.used.insert((0, OperationPlace::of(path))) {
            let problem = Problem::LeftOut {
                lane: lane as u32,
                mask: mask.bits,
                is_a_guess: false,
            };
            let fault = self.fault(path, lane, problem);
            self.worker
                .note_hazard(self.block, line_key(&fault.stack), fault);
        }
    }

    /// Such a result is often thrown away, so it is a mistake only once it is used.
    #[cold]
    pub(super) fn taint_from_absent(
        &mut self,
        path: &LanePath,
        [lane, source]: [usize; 2],
        mask: LaneMask,
    ) -> Taint {
        let key = (OperationPlace::of(path), 0);
        if let Some(&state) = self.worker.origins.get(&key) {
            return Taint::whole(state);
        }
        let launch = self.worker.launch;
        let state = launch.origins.state_for(line_key(&launch.stack(path)), || {
            let absent = AbsentLane {
                lane: lane as u32,
                source: source as u32,
                mask: mask.bits,
                branch: launch.branch_before(path),
            };
            UnsetOrigin::Shuffle(self.fault(path, lane, Problem::AbsentLane(absent.into())))
        });
        self.worker.origins.insert(key, state);
        Taint::whole(state)
    }
}
