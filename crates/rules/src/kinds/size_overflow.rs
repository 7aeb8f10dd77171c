use cuwhy_cuda::{Address, Bytes};
use cuwhy_evidence::{Block, Crash, Failure, Origin, Role, Stack};

use super::ignored_failure;
use crate::context::RunContext;
use crate::words::{self, number, plural, size};
use crate::{Finding, Kind, reading};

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

fn refused(context: &RunContext, bytes: u64, allocation: &Stack, stack: &Stack) -> Finding {
    let message = format!("an allocation asks for {} bytes", number(bytes as i64));
    let mut finding = Finding::new(Kind::SizeOverflow, message, stack);
    let text = "this size is negative, so the allocation failed";
    finding.blame(context.sources.label(allocation.user_location(), &[], text));
    finding.note("a product of `int`s that passes 2,147,483,647 turns negative; otherwise a count itself was negative");
    finding.helped(HELP)
}

pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let call = &failure.call;
    let bytes = call.argument("size")?;
    let was_tried =
        matches!(call.role, Role::Allocate(_)) && !failure.error().is_about_the_machine();
    if !is_negative(bytes) || !was_tried || !context.matters(failure) {
        return None;
    }
    Some(refused(context, bytes, &call.stack, &call.stack))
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
    let mut finding = refused(context, bytes.0, &crash.failed_heap_call, &crash.stack);
    if !was_thrown {
        finding.mark(context.sources.label(
            crash.stack.user_location(),
            &[],
            "its NULL is used here",
        ));
    }
    Some(finding)
}

/// An element's size times some of the program's variables.
#[derive(Clone)]
struct Product<'a> {
    names: Vec<&'a str>,
    bytes: u64,
}

/// All products of up to three of the factors, which may repeat.
fn products<'a>(element: u64, factors: &[&'a (String, i64)]) -> Vec<Product<'a>> {
    let mut all = Vec::new();
    // The index after the last stands for no factor.
    for first in 0..=factors.len() {
        for second in first..=factors.len() {
            for third in second..=factors.len() {
                let chosen = [first, second, third]
                    .into_iter()
                    .filter_map(|index| factors.get(index));
                let values = chosen.clone().map(|(_, value)| *value as u64);
                all.push(Product {
                    names: chosen.map(|(name, _)| name.as_str()).collect(),
                    bytes: values.fold(element, u64::saturating_mul),
                });
            }
        }
    }
    all
}

/// A block whose size is what 32 bits keep of a product of the program's own numbers.
pub(super) fn wrapped(
    context: &RunContext,
    crash: &Crash,
    block: &Block,
    element: u64,
    offset: u64,
) -> Option<Finding> {
    let sources = context.sources;
    let allocation = block.allocated.user_location();
    let code = allocation
        .and_then(|line| sources.code(line))
        .unwrap_or_default();
    // Too many products of round numbers leave 0.
    let may_count = |(name, value): &&(String, i64)| {
        *value > 1
            && (block.size > Bytes::ZERO || reading::names_in(code).any(|written| written == name))
    };
    let factors: Vec<_> = crash.numbers.iter().filter(may_count).collect();
    let fits = |product: &Product| {
        // Either the size wrapped, or the count did before it was multiplied.
        let leaves_the_size =
            |modulus: u64| product.bytes.checked_rem(modulus) == Some(block.size.0);
        (1 << 32..1 << 42).contains(&product.bytes)
            && product.bytes > offset
            && (leaves_the_size(1 << 32) || leaves_the_size(element << 32))
    };
    let meant = products(element, &factors)
        .into_iter()
        .filter(fits)
        .min_by_key(|product| product.bytes)?;

    let got = plural(block.size.0, "byte");
    let message = format!(
        "a size of {} probably wrapped round to {got}",
        size(meant.bytes)
    );
    let mut finding = Finding::new(Kind::SizeOverflow, message, &crash.stack);
    finding.blame(sources.label(allocation, &[&block.allocator], format!("this got {got}")));
    finding.mark(sources.label(
        crash.stack.user_location(),
        &[],
        format!("this is {} into it", size(offset)),
    ));
    finding.note(format!(
        "`{} * {element}` is {}, which does not fit in 32 bits; what is left is the size of {}",
        meant.names.join(" * "),
        number(meant.bytes),
        words::block(block)
    ));
    Some(finding.helped(HELP))
}
