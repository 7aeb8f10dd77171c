use cuwhy_cuda::Error;
use cuwhy_evidence::mistakes::{
    Actor, Buffer, CallSite, PastRelease, PointerName, Spot, Usage, UseAfterFree,
};
use cuwhy_evidence::{
    Block, Call, Crash, Failure, ObjectKind, Origin, OriginMaking, Place, Role, StrayAccess, Trail,
    Trigger,
};

use crate::context::RunContext;
use crate::kernel::Scene;
use crate::source::Sources;
use crate::words::{self, quoted};
use crate::{Finding, Kind, LifeStep, Picture, Text, cuda_errors, functions, usage};

pub(super) const EXPLANATION: &str = "\
Memory, a stream or an event was used after it had been released.

Freeing a block does not change the pointers to it. The address is often given to the next allocation, so a stale
pointer quietly reads and writes somebody else's data.

    float *old = buffer;
    cudaFree(buffer);
    cudaMalloc(&buffer, larger);
    scale<<<blocks, threads>>>(old);           // should be buffer

cudaDeviceReset releases everything: device, pinned and managed memory, streams and events.

A captured graph keeps the pointers that its kernels had at the time of capture. After replacing a buffer,
capture the graph again.";

pub(super) fn word(sources: &Sources, facts: &UseAfterFree) -> Finding {
    let usage = &facts.usage;
    let deed = if facts.reads_a_pointer {
        let block = quoted(usage.pointer.written(), "a block");
        text!("{} reads a pointer out of {block}", usage::actor(usage))
    } else {
        usage::deed(usage)
    };
    let mut finding = Finding::unplaced(
        Kind::UseAfterFree,
        text!("{deed}, whose memory has been freed"),
    );
    finding.mark(sources.usage_label(usage, "used here afterwards"));
    finding.advise("release it only after its last use, and update every copy of the pointer when you replace it");

    let Some((buffer, release)) = &facts.history else {
        if let Actor::Kernel(_) = usage.actor {
            finding.note("it came from a kernel's `malloc`, and a kernel has freed it");
        }
        return finding;
    };
    if let Some(function) = &release.function
        && functions::is_reset(function)
    {
        let text = text!("`{function}` releases all of CUDA's memory here");
        finding.blame(sources.release_label(release, text));
        finding.advise("reset the device only at the very end, or not at all");
    } else {
        finding.blame(sources.release_label(release, "released here"));
    }
    finding.mark(sources.made_here(buffer));
    finding.note(words::history(buffer, release));
    let steps = [
        (LifeStep::Released, &release.spot.line),
        (LifeStep::Used, &usage.line),
    ];
    finding.pictures.push(Picture::life(buffer, &steps));
    finding
}

/// A destructor releases what it must, so the line to change is the one at which its object ends.
fn blame_the_owners_end(sources: &Sources, block: Option<&Block>, finding: &mut Finding) {
    // A reset takes what other objects own as well.
    let block = block.filter(|block| !block.freed_by.as_deref().is_some_and(functions::is_reset));
    let frames = block
        .and_then(|block| block.freed.as_ref())
        .map_or(&[][..], |stack| &stack.0);
    let Some(outermost) = frames.iter().rposition(functions::is_a_destructor) else {
        return;
    };
    if let Some(caller) = frames[outermost + 1..].iter().find(|frame| frame.is_users) {
        let text = "the object that owns the memory is destroyed here";
        finding.blame(sources.label(caller.location.as_ref(), &[], text));
        finding.advise("keep the owner alive for as long as its memory is used");
    }
}

/// An owner that replaces its block is right to release the old one.
fn blame_stale_copy(sources: &Sources, trail: &Trail, finding: &mut Finding) {
    if let Some(copy) = trail.origin_by(OriginMaking::Stale) {
        finding.blame(sources.label(
            Some(&copy.at),
            &[],
            "this copy of the pointer stays as it is when the block is replaced",
        ));
        finding.advise("read the pointer from its owner each time, or update the copy");
    } else if let Some(replacement) = trail.origin_by(OriginMaking::Replaced) {
        finding.cause = None;
        finding.mark(sources.label(
            Some(&replacement.at),
            &[],
            "its owner has had another block since here",
        ));
    }
}

/// `None` for a live block.
fn facts_of(block: &Block, usage: Usage) -> Option<UseAfterFree> {
    let buffer = Buffer::of_block(block, usage.pointer.written());
    Some(UseAfterFree {
        history: Some((buffer, PastRelease::of_block(block)?)),
        usage,
        reads_a_pointer: false,
    })
}

fn block_at(place: &Place) -> Option<&Block> {
    match place {
        Place::Block { block, .. } => Some(block),
        _ => None,
    }
}

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    if let Some(call) = &crash.call
        && let Some(finding) = stale_handle(context.sources, call)
    {
        return Some(finding);
    }
    let Trigger::Memory { place, .. } = &crash.trigger else {
        return None;
    };
    let mut usage = usage::of_crash(crash);
    let facts = match &crash.pointer {
        Some(pointer)
            if let Origin::Element(table) = &pointer.origin
                && table.block.freed.is_some()
                && place.live_block().is_none() =>
        {
            usage.pointer = PointerName::of(table.name.as_deref());
            UseAfterFree {
                reads_a_pointer: true,
                ..facts_of(&table.block, usage)?
            }
        }
        // A wild index from a live block may land in a freed one, so the pointer's own block counts.
        Some(pointer) if pointer.value.is_some() => facts_of(block_at(&pointer.target)?, usage)?,
        _ if crash.block_before.is_none() => facts_of(block_at(place)?, usage)?,
        _ => return None,
    };
    let mut finding = word(context.sources, &facts).seen_at(&crash.stack);
    let target = crash
        .pointer
        .as_ref()
        .map_or(place, |pointer| &pointer.target);
    blame_the_owners_end(context.sources, block_at(target), &mut finding);
    blame_stale_copy(context.sources, &crash.trail, &mut finding);
    if let Some(block) = block_at(target) {
        word_reallocation(context.sources, block, &mut finding);
    }
    Some(finding)
}

/// A copy that is about to use a freed block of the CPU's.
pub(crate) fn before_call(context: &RunContext, call: &Call) -> Option<Finding> {
    freed_operand(context.sources, call)
}

pub(crate) fn stray(context: &RunContext, stray: &StrayAccess) -> Option<Finding> {
    let block = block_at(&stray.home)?;
    let facts = facts_of(block, usage::of_stray(stray))?;
    let mut finding = word(context.sources, &facts).seen_at(&stray.stack);
    blame_the_owners_end(context.sources, Some(block), &mut finding);
    blame_stale_copy(context.sources, &stray.trail, &mut finding);
    word_reallocation(context.sources, block, &mut finding);
    finding.block = Some(block.start);
    Some(finding)
}

/// A vector that grows, and `realloc`, move their contents to a new block.
fn word_reallocation(sources: &Sources, block: &Block, finding: &mut Finding) -> Option<()> {
    let freed = block.freed.as_ref()?;
    let mover = if block.freed_by.as_deref() == Some("realloc") {
        "`realloc` moved the block"
    } else {
        functions::vector_growth(freed)?;
        "the vector grew, and moved its elements to a new block"
    };
    finding.message = finding.message.reworded(
        "whose memory has been freed",
        "which was kept across a reallocation",
    );
    let at = freed.user_location();
    finding
        .labels
        .retain(|label| Some(&label.at) != at || finding.site.as_ref() == at);
    // Growing is what it is for.
    if finding.cause.as_ref() == at {
        finding.cause = None;
    }
    finding.mark(sources.label(at, &[], text!("{mover} here")));
    finding.advise("take the pointer again after each reallocation, or keep an index in its place");
    Some(())
}

pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let call = &failure.call;
    let fits = matches!(
        failure.error(),
        Error::InvalidValue
            | Error::DeviceUninitialized
            | Error::InvalidResourceHandle
            | Error::ContextIsDestroyed
    );
    // Destroying what a reset has taken is common at exit, and harms nothing.
    let is_tidying = functions::only_tidies(&call.function) && !context.ended_badly;
    if !fits || !context.matters(failure) || is_tidying {
        return None;
    }
    let mut finding =
        stale_handle(context.sources, call).or_else(|| freed_operand(context.sources, call))?;
    finding.note(cuda_errors::refusal(failure, "did nothing"));
    Some(finding)
}

fn freed_operand(sources: &Sources, call: &Call) -> Option<Finding> {
    if call.role != Role::Transfer {
        return None;
    }
    call.operands.iter().find_map(|operand| {
        let block = block_at(&operand.place)?;
        let facts = facts_of(block, usage::of_operand(call, operand))?;
        let mut finding = word(sources, &facts).seen_at(&call.stack);
        blame_the_owners_end(sources, Some(block), &mut finding);
        blame_stale_copy(sources, &call.trail, &mut finding);
        word_reallocation(sources, block, &mut finding);
        finding.block = Some(block.start);
        Some(finding)
    })
}

fn stale_handle(sources: &Sources, call: &Call) -> Option<Finding> {
    let handle = call.stale_handle.as_ref()?;
    let noun = Text::own(&handle.noun);
    let (fate, help) = if handle.by_reset {
        (
            "was lost in a reset of the device",
            text!("create the {noun} again after the reset"),
        )
    } else {
        (
            "has been destroyed",
            "destroy it only after its last use".into(),
        )
    };
    let message = text!("the {noun} that {} is given {fate}", words::call(call));
    let mut finding = Finding::new(Kind::UseAfterFree, message, &call.stack);
    let end = PastRelease {
        function: None,
        spot: Spot::of_stack(&handle.ended),
    };
    finding.blame(sources.release_label(&end, text!("this destroys the {noun}")));
    finding.mark(sources.call_label(&CallSite::of_call(call), "used here afterwards"));
    finding.mark(sources.label(handle.created.user_location(), &[], "created here"));
    Some(finding.helped(help))
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let access = scene.access()?;
    let usage = scene.usage();
    let facts = match &access.object {
        Some(object) if object.kind == ObjectKind::FreedHeap => UseAfterFree {
            usage,
            history: None,
            reads_a_pointer: false,
        },
        Some(_) => return None,
        None => facts_of(block_at(&access.place)?, usage)?,
    };
    let mut finding = word(scene.context.sources, &facts).seen_at(&scene.stack);
    blame_the_owners_end(scene.context.sources, block_at(&access.place), &mut finding);
    if !scene.fault.launch.is_from_graph {
        blame_stale_copy(scene.context.sources, &scene.fault.trail, &mut finding);
    }
    if scene.fault.launch.is_from_graph {
        finding.advise("a graph keeps the pointers that it was built with: keep the memory, or capture the graph again");
    }
    Some(finding)
}
