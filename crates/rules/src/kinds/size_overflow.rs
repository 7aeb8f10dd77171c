use cuwhy_cuda::Address;
use cuwhy_evidence::{Block, Crash, Failure, Origin, OriginMaking, Role, Stack, Trail, TrailTopic};

use super::ignored_failure;
use crate::context::RunContext;
use crate::words::{self, number};
use crate::{Finding, Kind, trail};

pub(super) const EXPLANATION: &str = "\
A size was worked out in a type that is too small for it.

An int holds up to 2,147,483,647, and an unsigned twice that. A product beyond that wraps round, to a small number
or a negative one, before it is widened. The allocation is then far too small, or is refused. The program works
until the input is large.

    float *volume = (float *)malloc(n * n * n * 4);            // n is an int

Widen the first factor, and keep sizes in size_t:

    size_t bytes = (size_t)n * n * n * sizeof(float);";

const HELP: &str =
    "work the size out in `size_t`, starting with the first factor, and keep it in a `size_t`";

/// A negative `int` that was widened, and perhaps multiplied by an element's size.
fn is_negative(bytes: u64) -> bool {
    (-(1 << 40)..0).contains(&(bytes as i64))
}

fn refused(
    context: &RunContext,
    bytes: u64,
    allocation: &Stack,
    stack: &Stack,
    trail: &Trail,
) -> Finding {
    let message = text!("an allocation asks for {} bytes", number(bytes as i64));
    let mut finding = Finding::new(Kind::SizeOverflow, message, stack);
    let text = "this size is negative, so the allocation failed";
    finding.mark(context.sources.label(allocation.user_location(), &[], text));
    match trail.origin(TrailTopic::Size) {
        Some(origin) => trail::blame_number(&mut finding, origin, context.sources),
        None => finding.note("a product of `int`s that passes 2,147,483,647 turns negative; otherwise a count itself was negative"),
    }
    match trail.origin(TrailTopic::Size).map(|origin| &origin.making) {
        Some(OriginMaking::Overflow { .. }) | None => finding.helped(HELP),
        Some(_) => finding.helped("find out why the count is negative"),
    }
}

pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let call = &failure.call;
    let bytes = call.argument("size")?;
    let was_tried =
        matches!(call.role, Role::Allocate(_)) && !failure.error().is_about_the_machine();
    if !is_negative(bytes) || !was_tried || !context.matters(failure) {
        return None;
    }
    Some(refused(
        context,
        bytes,
        &call.stack,
        &call.stack,
        &call.trail,
    ))
}

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    if let Some((failure, _)) = ignored_failure::behind(context, crash) {
        return rejected(context, failure);
    }
    let bytes = crash
        .failed_heap_size
        .filter(|&bytes| is_negative(bytes.0))?;
    let is_its_null = crash.pointer.as_ref().is_some_and(|pointer| {
        pointer.value == Some(Address::NULL)
            && !matches!(pointer.origin, Origin::Constant(_) | Origin::PastArguments)
    });
    let was_thrown = crash
        .exception
        .as_ref()
        .is_some_and(|exception| exception.type_name == "std::bad_alloc");
    if !is_its_null && !was_thrown {
        return None;
    }
    let mut finding = refused(
        context,
        bytes.0,
        &crash.failed_heap_call,
        &crash.stack,
        &crash.trail,
    );
    if !was_thrown {
        finding.mark(context.sources.label(
            crash.stack.user_location(),
            &[],
            "its NULL is used here",
        ));
    }
    Some(finding)
}

/// A block whose size is what 32 bits have kept of a product.
pub(super) fn wrapped(
    context: &RunContext,
    trail: &Trail,
    block: &Block,
    stack: &Stack,
) -> Option<Finding> {
    let origin = trail.origin(TrailTopic::Size)?;
    let OriginMaking::Overflow { .. } = origin.making else {
        return None;
    };
    let sources = context.sources;
    let got = words::bytes(block.size);
    let mut finding = Finding::new(
        Kind::SizeOverflow,
        text!("a size has wrapped round to {got}"),
        stack,
    );
    finding.mark(sources.label(
        block.allocated.user_location(),
        &[&block.allocator],
        text!("this got {got}"),
    ));
    finding.mark(sources.label(stack.user_location(), &[], "this goes beyond that"));
    trail::blame_number(&mut finding, origin, sources);
    Some(finding.helped(HELP))
}
