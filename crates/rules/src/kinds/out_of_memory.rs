use cuwhy_cuda::{Bytes, Error};
use cuwhy_evidence::mistakes::CallSite;
use cuwhy_evidence::{Failure, MemoryHolder, Role};

use crate::context::RunContext;
use crate::source::Sources;
use crate::words::{self, number, plural};
use crate::{Finding, Kind, Text, cuda_errors};

pub(super) const EXPLANATION: &str = "\
An allocation failed because there was no memory left, and the program gave up.

Either one request is too large, or earlier blocks are still held. Memory from cudaMalloc stays allocated until
cudaFree is called, also when its pointer has been overwritten or has gone out of scope:

    for (int step = 0; step < steps; step++) {
        cudaMalloc(&scratch, bytes);           // should be before the loop, or have a cudaFree in it
        advance<<<blocks, threads>>>(scratch);
    }

The report lists the lines that hold the most.";

const SHOWN_HOLDERS: usize = 4;
/// Fewer blocks from one place may well be all that the program wants.
const FEWEST_LEAKED: u64 = 8;

pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let call = &failure.call;
    if failure.error() != Error::MemoryAllocation
        || !matches!(call.role, Role::Allocate(_))
        || !context.ended_the_run(failure)
    {
        return None;
    }
    let reason = cuda_errors::reason(failure, &context.process.driver);
    let mut finding = Finding::new(
        Kind::OutOfMemory,
        text!("{} failed, {reason}", words::call(call)),
        &call.stack,
    );
    finding.advise("ask for less at once, or release what is no longer needed first");
    let is_too_large = failure
        .device_memory
        .zip(call.argument("size"))
        .is_some_and(|((_, total), asked)| asked > total.0);
    if is_too_large {
        finding.note("that is more than the GPU has in all, so look at how the size is worked out");
    } else {
        describe_holders(context.sources, failure, &mut finding);
    }
    if finding
        .labels
        .iter()
        .all(|label| Some(&label.at) != finding.site.as_ref())
    {
        finding.mark(
            context
                .sources
                .call_label(&CallSite::of_call(call), "this failed"),
        );
    }
    Some(finding)
}

/// "main.cu:7, called from main.cu:30"
fn place_of(holder: &MemoryHolder) -> Text {
    let frames = holder.stack.0.iter().filter(|frame| frame.is_users);
    let lines: Vec<_> = frames
        .filter_map(|frame| frame.location.as_ref())
        .take(2)
        .map(words::place)
        .collect();
    if lines.is_empty() {
        "a library".into()
    } else {
        Text::joined(lines, ", called from ")
    }
}

/// Says which lines hold the memory, and marks one that keeps allocating.
pub(super) fn describe_holders(sources: &Sources, failure: &Failure, finding: &mut Finding) {
    let held = failure
        .holders
        .iter()
        .fold(0u64, |sum, holder| sum.saturating_add(holder.bytes.0));
    if let Some((free, total)) = failure.device_memory
        && held < (total - free).0 / 2
    {
        finding.note(text!("the program's own allocations hold {}; the rest is held by libraries or by other processes", words::size(held)));
    }
    for holder in failure
        .holders
        .iter()
        .filter(|holder| holder.bytes.0 >= held / 100 && holder.bytes > Bytes::ZERO)
        .take(SHOWN_HOLDERS)
    {
        finding.note(text!(
            "{} in {} is held by {}",
            words::size(holder.bytes.0),
            plural(holder.blocks, "block"),
            place_of(holder)
        ));
    }
    let Some(largest) = failure.holders.first() else {
        return;
    };
    let keeps_allocating = largest.blocks >= FEWEST_LEAKED
        && largest.blocks > largest.allocations / 2
        && largest.bytes.0 > held / 2;
    if !keeps_allocating {
        return;
    }
    let released = largest.allocations.saturating_sub(largest.blocks);
    let released = if released == 0 {
        "none".into()
    } else {
        number(released)
    };
    let text = text!(
        "this keeps allocating: {} so far, and {released} released",
        plural(largest.allocations, "block")
    );
    let label = sources.label(largest.stack.user_location(), &["cudaMalloc"], text);
    // A wrapper that other code uses too is not where the blocks are lost.
    let is_shared = failure.holders[1..]
        .iter()
        .any(|other| other.stack.user_location() == largest.stack.user_location());
    if is_shared || finding.kind != Kind::OutOfMemory {
        finding.mark(label);
    } else {
        finding.blame(label);
        finding.advise("release each block when it is no longer needed, or allocate one before the loop and use it again");
    }
}
