use cuwhy_evidence::{Block, Crash, Failure, Origin, Role, Stack};

use crate::diagnosis::Context;
use crate::words::{self, number, plural, size};
use crate::{Finding, Kind, cuda_errors, reading};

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

fn refused(context: &Context, bytes: u64, allocation: &Stack, stack: &Stack) -> Finding {
    let mut finding = Finding::new(
        Kind::SizeOverflow,
        format!("an allocation asks for {} bytes", number(bytes as i64)),
        stack,
    );
    finding.blame(context.sources.label(
        allocation.user_location(),
        &[],
        "this size is negative, so the allocation failed",
    ));
    finding.note("a product of `int`s that passes 2,147,483,647 turns negative; otherwise a count itself was negative");
    finding.helped(HELP)
}

pub(crate) fn rejected(context: &Context, failure: &Failure) -> Option<Finding> {
    let bytes = failure
        .call
        .argument("size")
        .filter(|&it| is_negative(it) && matches!(failure.call.role, Role::Allocate(_)))?;
    let was_tried = !cuda_errors::is_about_the_machine(failure.error());
    (context.matters(failure) && was_tried)
        .then(|| refused(context, bytes, &failure.call.stack, &failure.call.stack))
}

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    if let Some((failure, _)) = super::ignored_failure::behind(context, crash) {
        return rejected(context, failure);
    }
    let bytes = crash.failed_heap_size.filter(|&bytes| is_negative(bytes))?;
    let is_its_null = crash.pointer.as_ref().is_some_and(|it| {
        it.value == Some(0) && !matches!(it.origin, Origin::Constant(_) | Origin::PastArguments)
    });
    let was_thrown = crash
        .exception
        .as_ref()
        .is_some_and(|it| it.type_name == "std::bad_alloc");
    let mut finding = (is_its_null || was_thrown)
        .then(|| refused(context, bytes, &crash.failed_heap_call, &crash.stack))?;
    finding.mark(context.sources.label(
        crash.stack.user_location().filter(|_| !was_thrown),
        &[],
        "its NULL is used here",
    ));
    Some(finding)
}

/// A block whose size is what 32 bits keep of a product of the program's own numbers.
pub(crate) fn wrapped(
    context: &Context,
    crash: &Crash,
    block: &Block,
    element: u64,
    offset: u64,
) -> Option<Finding> {
    let at = block.allocated.user_location();
    let code = at
        .and_then(|at| context.sources.code(at))
        .unwrap_or_default();
    // Too many products of round numbers leave 0.
    let may_count = |(name, value): &&(String, i64)| {
        *value > 1 && (block.size > 0 || reading::names_in(code).any(|it| it == name))
    };
    let factors: Vec<_> = crash
        .numbers
        .iter()
        .filter(may_count)
        .map(Some)
        .chain([None])
        .collect();
    let (all, count) = (&factors, factors.len());
    let triples = (0..count).flat_map(|a| {
        (a..count).flat_map(move |b| (b..count).map(move |c| [all[a], all[b], all[c]]))
    });
    let product = |triple: [Option<&(String, i64)>; 3]| {
        triple
            .iter()
            .flatten()
            .try_fold(element, |product, (_, value)| {
                product.checked_mul(*value as u64)
            })
    };
    let fits = |&(_, bytes): &(_, u64)| {
        (1 << 32..1 << 42).contains(&bytes)
            && bytes > offset
            && [1 << 32, element << 32]
                .iter()
                .any(|&it| bytes.checked_rem(it) == Some(block.size))
    };
    let (triple, bytes) = triples
        .filter_map(|it| Some((it, product(it)?)))
        .filter(fits)
        .min_by_key(|&(_, bytes)| bytes)?;
    let message = format!(
        "a size of {} probably wrapped round to {}",
        size(bytes),
        plural(block.size, "byte")
    );
    let mut finding = Finding::new(Kind::SizeOverflow, message, &crash.stack);
    finding.blame(context.sources.label(
        at,
        &[&block.allocator],
        format!("this got {}", plural(block.size, "byte")),
    ));
    finding.mark(context.sources.label(
        crash.stack.user_location(),
        &[],
        format!("this is {} into it", size(offset)),
    ));
    let names: Vec<_> = triple
        .iter()
        .flatten()
        .map(|(name, _)| name.as_str())
        .collect();
    finding.note(format!(
        "`{} * {element}` is {}, which does not fit in 32 bits; what is left is the size of {}",
        names.join(" * "),
        number(bytes),
        words::block(block)
    ));
    Some(finding.helped(HELP))
}
