use cuwhy_evidence::{Crash, Failure, Memory, Stack, Trigger};

use super::ignored_failure;
use crate::diagnosis::Context;
use crate::{Finding, Kind, circumstances, words};

pub(super) const EXPLANATION: &str = "\
A forked process used CUDA, which its parent had already started.

CUDA does not survive fork. Once the parent has made any CUDA call, even cudaGetDeviceCount, every call in the child
fails, and the parent's pinned and managed memory is not there.

    cudaGetDeviceCount(&count);
    if (fork() == 0) cudaMalloc(&d_x, bytes);  // fails

Fork before the first CUDA call, or let the child exec a program. In Python, use the \"spawn\" start method.";

const NOT_INITIALISED: u32 = 3;

pub(crate) fn rejected(context: &Context, failure: &Failure) -> Option<Finding> {
    let message = format!(
        "{} fails in a process that was forked after CUDA had started",
        words::call(&failure.call)
    );
    let mut finding = describe(context, message, &failure.call.stack).filter(|_| {
        failure.error() == NOT_INITIALISED && (context.matters(failure) || context.ended_badly)
    })?;
    finding.mark(context.sources.label(
        failure.call.stack.user_location(),
        &[&failure.call.function],
        "so this returned cudaErrorInitializationError",
    ));
    Some(finding)
}

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let Trigger::Memory { place, .. } = &crash.trigger else {
        return None;
    };
    let mut finding = match place
        .live_block()
        .filter(|block| matches!(block.memory, Memory::Pinned | Memory::Managed))
    {
        Some(block) => {
            let message = format!(
                "a forked process {} its parent's {}, which a child does not get",
                circumstances::verb(crash),
                words::memory(block.memory)
            );
            describe(context, message, &crash.stack)?
        }
        None => {
            let (failure, _) = ignored_failure::behind(context, crash)?;
            let Finding {
                site,
                function,
                stack,
                ..
            } = Finding::new(Kind::UseAfterFork, String::new(), &crash.stack);
            Finding {
                site,
                function,
                stack,
                ..rejected(context, failure)?
            }
        }
    };
    finding.mark(
        context
            .sources
            .label(crash.stack.user_location(), &[], "the child died here"),
    );
    Some(finding)
}

fn describe(context: &Context, message: String, stack: &Stack) -> Option<Finding> {
    let (fork, mut finding) = (
        context.process.fork.as_ref()?,
        Finding::new(Kind::UseAfterFork, message, stack),
    );
    finding.blame(context.sources.label(
        fork.at.user_location(),
        &["fork"],
        "the child is made here, and can't use CUDA",
    ));
    finding.mark(context.sources.label(
        fork.first_call.user_location(),
        &[],
        "this had started CUDA in the parent",
    ));
    Some(finding.helped(
        "fork before the first CUDA call, or start the child with `exec`; in Python, use the \"spawn\" start method",
    ))
}
