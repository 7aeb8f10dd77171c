use cuwhy_evidence::Problem;

use crate::kernel::Scene;
use crate::words::rough_time;
use crate::{Finding, Kind, Severity};

pub(super) const EXPLANATION: &str = "\
Ctrl-C, another signal or `--timeout` came while a kernel was being emulated.

This is a warning that says where the kernel was. If it is at the same loop and block each time, the loop probably
never ends.

Otherwise the kernel is just slow: a CPU is hundreds of times slower than a GPU, so try a smaller input.";

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::Interrupted { whole_seconds } = scene.fault.problem else {
        return None;
    };
    let message = text!(
        "{} was still running when it was interrupted",
        scene.kernel()
    );
    let mut finding = scene.finding(Kind::Interrupted, message);
    finding.mark(scene.site_label("it was here"));
    match whole_seconds {
        Some(seconds) => {
            finding.note(text!(
                "at its pace so far, the whole launch would take {}",
                rough_time(seconds)
            ));
            finding.advise("a CPU is hundreds of times slower than a GPU, so try a smaller input");
        }
        None => {
            finding.note("none of its blocks had ended, so it may be in a loop that never ends")
        }
    }
    Some(finding.graded(Severity::Warning))
}
