use cuwhy_evidence::Problem;

use crate::kernel::Scene;
use crate::words::{number, plural, quoted_function};
use crate::{Finding, Kind};

pub(super) const EXPLANATION: &str = "\
Recursion in a kernel used up the thread's stack.

A GPU thread has 1 KiB of stack, enough for a few dozen calls. The same function may work on the CPU, which has
8 MiB. Use a loop, or ask for more before the launch:

    cudaDeviceSetLimit(cudaLimitStackSize, 16 * 1024);

That much is set aside for every thread that the GPU can hold, so it takes gigabytes.";

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::StackOverflow { calls, limit } = scene.fault.problem else {
        return None;
    };
    let function = scene
        .fault
        .stack
        .user_frame()
        .and_then(|frame| frame.function.as_deref());
    let subject = quoted_function(function, "a device function");
    let probably = if calls.is_some() { "" } else { "probably " };
    let message = text!("recursion in {subject} {probably}uses up a GPU thread's stack");
    let mut finding = scene.finding(Kind::DeviceStackOverflow, message);
    finding.blame(scene.site_label_on(function.unwrap_or_default(), "this call does not fit"));
    if let (Some(calls), Some(limit)) = (calls, limit) {
        let (limit, calls) = (plural(limit, "byte"), number(calls));
        finding.note(text!(
            "a thread has {limit} of stack, and {calls} nested calls need more than that"
        ));
    }
    if calls.is_none() {
        finding.note("the GPU reported a bad address in this kernel, which is recursive and so ran unchecked; `--emulate` can tell for sure");
    }
    finding.stack.0.dedup();
    Some(finding.helped(
        "use a loop, or raise the limit with `cudaDeviceSetLimit(cudaLimitStackSize, bytes)`",
    ))
}
