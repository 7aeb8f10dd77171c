use cuwhy_cuda::Error;
use cuwhy_evidence::mistakes::CallSite;
use cuwhy_evidence::{Crash, Failure, ResultUse, Role, Stack, Trigger};

use crate::context::RunContext;
use crate::words::{self, quoted};
use crate::{Finding, Kind, cuda_errors};

pub(super) const EXPLANATION: &str = "\
The program used CUDA while it was exiting, after CUDA had shut down.

Global and static objects are destroyed after main returns, and CUDA may shut down before them. Their cudaFree then
fails. Thrust turns that into an exception, which ends the program although all its work was done.

    thrust::device_vector<float> scratch;      // at file scope
    int main() { scratch.resize(n); }

Make such an object local to main, or empty it before main returns.";

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let Trigger::Raised = crash.trigger else {
        return None;
    };
    let failure = context.process.failures.iter().rfind(|failure| {
        failure.error() == Error::CudartUnloading
            && failure.call.role != Role::LastError
            && failure.result_use != ResultUse::Discarded
    })?;
    let mut finding = describe(context, failure, &crash.stack);
    if let Some(exception) = &crash.exception {
        finding.note(text!(
            "the failure became a `{}`, and an exception that leaves a destructor ends the program",
            words::type_name(words::short_name(&exception.type_name))
        ));
    }
    Some(finding)
}

/// A failure that is passed over at exit harms nothing.
pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let was_fatal = failure.result_use == ResultUse::Used
        && context.matters(failure)
        && context.process.crash.is_none();
    if failure.error() != Error::CudartUnloading || !was_fatal {
        return None;
    }
    Some(describe(context, failure, &failure.call.stack))
}

fn describe(context: &RunContext, failure: &Failure, stack: &Stack) -> Finding {
    let (sources, call) = (context.sources, &failure.call);
    let owner = failure.owner.as_ref();
    let subject = quoted(
        owner.map(|owner| owner.name.as_str()),
        "a global or static object",
    );
    let message = text!(
        "{subject} calls `{}` after CUDA has shut down",
        call.function
    );
    let mut finding = Finding::new(Kind::TeardownOrder, message, stack);
    if let Some(owner) = owner {
        let text = "this is destroyed only after `main` has returned";
        finding.mark(sources.label(owner.declared.as_ref(), &[&owner.name], text));
    }
    if let Some(block) = call
        .operands
        .first()
        .and_then(|operand| operand.place.live_block())
    {
        let text = "the memory was allocated here";
        finding.mark(sources.label(block.allocated.user_location(), &[&block.allocator], text));
        finding.note(text!("it still held {}", words::block(block)));
    }
    let text = text!("this returned {}", cuda_errors::name(failure.error()));
    finding.mark(sources.call_label(&CallSite::of_call(call), text));
    finding.blame_first_label();
    finding.note("this happened as the program was exiting, so its results are not affected");
    finding.helped("make it a local of `main`, or release its GPU memory before `main` returns")
}
