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
    let message = text!(
        "the threads of a block of {} wait for each other, and can never go on",
        scene.kernel()
    );
    let mut finding = scene.finding(Kind::BarrierDeadlock, message);
    let sources = scene.context.sources;
    for (count, stack) in waits {
        let threads = plural((*count).into(), "thread");
        finding.mark(sources.label(stack.user_location(), &[], text!("{threads} waiting here")));
        finding.note(text!("waiting{}: {threads}", words::at(stack)));
    }
    finding.blame_first_label();
    Some(finding.helped("make every thread that a barrier or a mask names reach that same call"))
}
