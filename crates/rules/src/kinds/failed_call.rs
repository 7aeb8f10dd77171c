use cuwhy_cuda::Error;
use cuwhy_evidence::Failure;
use cuwhy_evidence::mistakes::CallSite;

use crate::context::RunContext;
use crate::{Finding, Kind, Text, cuda_errors, words};

pub(super) const EXPLANATION: &str = "\
A CUDA call failed, the program saw that, and it gave up.

The program did right to test the call. The report says why CUDA refused it. Often that is the machine and not the
code: there is no GPU, or the driver is too old. `cuwhy doctor ./app` checks those.

Where cuwhy finds the mistake behind a failure, the finding has that mistake's kind instead.";

/// Arguments beyond this are addresses, which tell a reader nothing.
const LARGEST_NUMBER: u64 = 1 << 40;

pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let (call, error) = (&failure.call, failure.error());
    let repeats_a_fault = error.is_sticky() && !context.process.kernel_faults.is_empty();
    let is_teardown_order = error == Error::CudartUnloading;
    if !context.ended_the_run(failure) || repeats_a_fault || is_teardown_order {
        return None;
    }
    let reason = cuda_errors::reason(failure, &context.process.driver);
    let message = text!(
        "{} failed, and the program gave up: {reason}",
        words::call(call)
    );
    let mut finding = Finding::new(Kind::FailedCall, message, &call.stack);
    let text = text!("this returned {}", cuda_errors::name(error));
    finding.mark(context.sources.call_label(&CallSite::of_call(call), text));
    if error.is_sticky() {
        finding.note("this call only reports the kernel's fault; the bug is in the kernel, or in what it was given");
    } else if error.is_for_want_of_a_gpu() && !context.was_emulated {
        finding.advise(
            "`cuwhy --emulate` runs the program with no GPU, and `cuwhy doctor` checks the machine",
        );
    } else if error == Error::InvalidResourceHandle && call.function.contains("ElapsedTime") {
        finding.note("both events must have been recorded, and neither may have been created with `cudaEventDisableTiming`");
    } else if !error.is_about_the_machine() {
        let numbers = call
            .arguments
            .iter()
            .filter(|argument| argument.value < LARGEST_NUMBER);
        let numbers: Vec<_> = numbers
            .map(|argument| {
                text!(
                    "`{}` is {}",
                    Text::own(&argument.name),
                    words::number(argument.value)
                )
            })
            .collect();
        if !numbers.is_empty() {
            finding.note(text!(
                "cuwhy can't tell which argument is wrong; {}",
                words::list(numbers)
            ));
        }
    }
    Some(finding)
}
