use cuwhy_evidence::Problem;

use crate::kernel::Scene;
use crate::{Finding, Kind, Severity};

pub(super) const EXPLANATION: &str = "\
Ctrl-C or another signal came while a kernel was being emulated.

This is a warning that says where the kernel was. If it is at the same loop and block each time, the loop probably
never ends.

Otherwise the kernel is just slow: a CPU is hundreds of times slower than a GPU, so try a smaller input.";

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::Interrupted = scene.fault.problem else {
        return None;
    };
    let message = format!(
        "{} was still running when it was interrupted",
        scene.kernel()
    );
    let mut finding = scene.finding(Kind::Interrupted, message);
    finding.mark(scene.site_label("it was here"));
    Some(finding.graded(Severity::Warning))
}
