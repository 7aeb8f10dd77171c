use cuwhy_cuda::Error;
use cuwhy_evidence::mistakes::CallSite;
use cuwhy_evidence::{Crash, Failure, Memory, Stack, Trigger};

use super::ignored_failure;
use crate::context::RunContext;
use crate::{Finding, Kind, Text, cuda_errors, usage, words};

pub(super) const EXPLANATION: &str = "\
A forked process used CUDA, which its parent had already started.

CUDA does not survive fork. Once the parent has made any CUDA call, even cudaGetDeviceCount, every call in the child
fails, and the parent's pinned and managed memory is not there.

    cudaGetDeviceCount(&count);
    if (fork() == 0) cudaMalloc(&d_x, bytes);  // fails

Fork before the first CUDA call, or let the child exec a program. In Python, use the \"spawn\" start method.";

pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let (call, error) = (&failure.call, failure.error());
    let matters = context.matters(failure) || context.ended_badly;
    if error != Error::InitializationError || !matters {
        return None;
    }
    let message = text!(
        "{} fails in a process that was forked after CUDA had started",
        words::call(call)
    );
    let mut finding = describe(context, message, &call.stack)?;
    let text = text!("so this returned {}", cuda_errors::name(error));
    finding.mark(context.sources.call_label(&CallSite::of_call(call), text));
    Some(finding)
}

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let Trigger::Memory { place, .. } = &crash.trigger else {
        return None;
    };
    let mut finding = match place.live_block().map(|block| block.memory) {
        Some(memory @ (Memory::Pinned | Memory::Managed)) => {
            let message = text!(
                "a forked process {} its parent's {}, which a child does not get",
                usage::verb(&usage::of_crash(crash)),
                words::memory(memory)
            );
            describe(context, message, &crash.stack)?
        }
        _ => {
            let (failure, _) = ignored_failure::behind(context, crash)?;
            rejected(context, failure)?.seen_at(&crash.stack)
        }
    };
    let site = crash.stack.user_location();
    finding.mark(context.sources.label(site, &[], "the child died here"));
    Some(finding)
}

/// `None` unless the process was forked from one that had used CUDA.
fn describe(context: &RunContext, message: Text, stack: &Stack) -> Option<Finding> {
    let fork = context.process.fork.as_ref()?;
    let sources = context.sources;
    let mut finding = Finding::new(Kind::UseAfterFork, message, stack);
    finding.blame(sources.label(
        fork.at.user_location(),
        &["fork"],
        "the child is made here, and can't use CUDA",
    ));
    finding.mark(sources.label(
        fork.first_call.user_location(),
        &[],
        "this had started CUDA in the parent",
    ));
    Some(finding.helped(
        "fork before the first CUDA call, or start the child with `exec`; in Python, use the \"spawn\" start method",
    ))
}
