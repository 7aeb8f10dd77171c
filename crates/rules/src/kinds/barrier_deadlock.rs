use cuwhy_evidence::Problem;

use crate::kernel::Scene;
use crate::words::{self, plural};
use crate::{Finding, Kind};

pub(super) const EXPLANATION: &str = "\
The threads of a block wait for each other at different barriers, so none can go on.

__syncthreads waits for every thread of the block. __syncwarp, shuffles and votes wait for every lane in their
mask. If some of those threads are waiting elsewhere, a GPU hangs or gives wrong results.

    if (threadIdx.x < 16) sum += __shfl_down_sync(0xffffffff, sum, 8);   // waits for lanes 16 to 31
    __syncthreads();                                                     // where they wait for these

Take the call out of the branch, or make its mask name only the lanes that reach it.";

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::Deadlock { waits } = &scene.fault.problem else {
        return None;
    };
    let mut finding = scene.finding(
        Kind::BarrierDeadlock,
        format!(
            "the threads of a block of {} wait for each other, and can never go on",
            scene.kernel()
        ),
    );
    for (threads, stack) in waits {
        finding.mark(scene.context.sources.label(
            stack.user_location(),
            &[],
            format!("{} waiting here", plural((*threads).into(), "thread")),
        ));
        finding.note(format!(
            "waiting{}: {}",
            words::at(stack),
            plural((*threads).into(), "thread")
        ));
    }
    finding.cause = finding.labels.first().map(|label| label.at.clone());
    Some(finding.helped("make every thread that a barrier or a mask names reach that same call"))
}
