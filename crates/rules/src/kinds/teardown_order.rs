use cuwhy_evidence::{Crash, Failure, ResultUse, Role, Stack, Trigger};

use crate::diagnosis::Context;
use crate::words::{self, quoted};
use crate::{Finding, Kind, cuda_errors};

pub(super) const EXPLANATION: &str = "\
The program used CUDA while it was exiting, after CUDA had shut down.

Global and static objects are destroyed after main returns, and CUDA may shut down before them. Their cudaFree then
fails. Thrust turns that into an exception, which ends the program although all its work was done.

    thrust::device_vector<float> scratch;      // at file scope
    int main() { scratch.resize(n); }

Make such an object local to main, or empty it before main returns.";

const UNLOADING: u32 = 4;

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let is_late = |it: &&Failure| {
        it.error() == UNLOADING
            && it.call.role != Role::LastError
            && it.result_use != ResultUse::Discarded
    };
    let failure = context
        .process
        .failures
        .iter()
        .rfind(is_late)
        .filter(|_| matches!(crash.trigger, Trigger::Raised))?;
    let mut finding = describe(context, failure, &crash.stack);
    finding.notes.extend(crash.exception.as_ref().map(|it| {
        format!(
            "the failure became a `{}`, and an exception that leaves a destructor ends the program",
            words::short_name(&it.type_name)
        )
    }));
    Some(finding)
}

/// A failure that is passed over at exit harms nothing.
pub(crate) fn rejected(context: &Context, failure: &Failure) -> Option<Finding> {
    let was_fatal = failure.result_use == ResultUse::Used
        && context.matters(failure)
        && context.process.crash.is_none();
    (failure.error() == UNLOADING && was_fatal)
        .then(|| describe(context, failure, &failure.call.stack))
}

fn describe(context: &Context, failure: &Failure, stack: &Stack) -> Finding {
    let (sources, call, owner) = (context.sources, &failure.call, failure.owner.as_ref());
    let subject = quoted(
        owner.map(|it| it.name.as_str()),
        "a global or static object",
    );
    let mut finding = Finding::new(
        Kind::TeardownOrder,
        format!(
            "{subject} calls `{}` after CUDA has shut down",
            call.function
        ),
        stack,
    );
    let block = call
        .operands
        .first()
        .and_then(|operand| operand.place.live_block());
    let labels = [
        owner.and_then(|it| {
            sources.label(
                it.declared.as_ref(),
                &[&it.name],
                "this is destroyed only after `main` has returned",
            )
        }),
        block.and_then(|it| {
            sources.label(
                it.allocated.user_location(),
                &[&it.allocator],
                "the memory was allocated here",
            )
        }),
        sources.label(
            call.stack.user_location(),
            &[&call.function],
            format!("this returned {}", cuda_errors::name(UNLOADING)),
        ),
    ];
    labels.into_iter().for_each(|label| finding.mark(label));
    finding.cause = finding.labels.first().map(|label| label.at.clone());
    finding
        .notes
        .extend(block.map(|block| format!("it still held {}", words::block(block))));
    finding.note("this happened as the program was exiting, so its results are not affected");
    finding.helped("make it a local of `main`, or release its GPU memory before `main` returns")
}
