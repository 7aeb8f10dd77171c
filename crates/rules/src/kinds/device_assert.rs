use cuwhy_evidence::Problem;

use crate::kernel::Scene;
use crate::words::{self, number};
use crate::{Finding, Kind};

pub(super) const EXPLANATION: &str = "\
An assert failed in a kernel, or the kernel called __trap().

The kernel stops, and every later CUDA call fails with \"device-side assert triggered\", whichever call that is.
The assert is usually right and the data wrong: look at what the reported thread was given. A label that counts
from 1 where the kernel counts from 0 is a common cause.";

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let kernel = scene.kernel();
    let (message, label) = match &scene.fault.problem {
        Problem::Assert { condition } => (
            text!("`assert({condition})` failed in {kernel}"),
            scene.site_label_on("assert", "this is false"),
        ),
        Problem::Trap => (
            text!("{kernel} stopped itself with a trap"),
            scene.site_label_on("__trap", "it stopped here"),
        ),
        _ => return None,
    };
    let mut finding = scene.finding(Kind::DeviceAssert, message);
    finding.mark(label);
    let integers = scene.integers();
    if !integers.is_empty() {
        let values = integers
            .iter()
            .map(|(name, value)| text!("{name} is {}", words::data(number(*value))));
        finding.note(text!("in this launch {}", words::list(values)));
    }
    Some(finding.helped(
        "look at the data that this thread was given, and at the host code that prepared it",
    ))
}
