use cuwhy_evidence::{
    Block, Call, Crash, Failure, Object, ObjectKind, Origin, Place, Role, Stack, Trigger,
};

use crate::diagnosis::Context;
use crate::kernel::Scene;
use crate::source::root_of;
use crate::words::{self, quoted};
use crate::{Finding, Kind, circumstances, cuda_errors};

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

const RELEASES: [&str; 7] = [
    "cudaFree",
    "cudaFreeHost",
    "cudaFreeAsync",
    "cudaDeviceReset",
    "free",
    "delete",
    "realloc",
];

fn freed(place: &Place) -> Option<&Block> {
    if let Place::Block {
        block: block @ Block { freed: Some(_), .. },
        ..
    } = place
    {
        Some(block)
    } else {
        None
    }
}

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    if let Some(finding) = crash
        .call
        .as_ref()
        .and_then(|call| stale_handle(context, call))
    {
        return Some(finding);
    }
    let (Trigger::Memory { place, .. }, pointer) = (&crash.trigger, crash.pointer.as_ref()) else {
        return None;
    };
    let (verb, name) = (
        circumstances::verb(crash),
        pointer.and_then(|it| it.name.as_deref()),
    );
    if let Some(Origin::Element(table)) = pointer
        .map(|it| &it.origin)
        .filter(|_| place.live_block().is_none())
        && table.block.freed.is_some()
    {
        let message = format!(
            "the CPU reads a pointer out of {}, whose memory has been released",
            quoted(table.name.as_deref(), "a block")
        );
        return describe(
            context,
            message,
            &crash.stack,
            &table.block,
            table.name.as_deref(),
        );
    }
    // A wild index from a live block may land in a freed one.
    let block = match pointer.filter(|it| it.value.is_some()) {
        Some(pointer) => freed(&pointer.target)?,
        None => freed(place).filter(|_| crash.block_before.is_none())?,
    };
    describe(
        context,
        format!(
            "the CPU {verb} through {}, whose memory has been released",
            quoted(name, "a pointer")
        ),
        &crash.stack,
        block,
        name,
    )
}

pub(crate) fn rejected(context: &Context, failure: &Failure) -> Option<Finding> {
    let (call, error) = (&failure.call, failure.error());
    let of_block = || {
        let operand = call
            .operands
            .iter()
            .find(|it| freed(&it.place).is_some() && call.role == Role::Transfer)?;
        let message = format!(
            "`{}` is given {}, whose memory has been released",
            call.function,
            quoted(operand.name.as_deref(), "a pointer")
        );
        describe(
            context,
            message,
            &call.stack,
            freed(&operand.place)?,
            operand.name.as_deref(),
        )
    };
    // Destroying what a reset has taken is common at exit, and harms nothing.
    let is_tidying = call.function.contains("Destroy") && !context.ended_badly;
    let mut finding = stale_handle(context, call).or_else(of_block).filter(|_| {
        matches!(error, 1 | 201 | 400 | 709) && context.matters(failure) && !is_tidying
    })?;
    finding.note(format!(
        "`{}` returned {}, and did nothing",
        call.function,
        cuda_errors::name(error)
    ));
    Some(finding)
}

fn describe(
    context: &Context,
    message: String,
    stack: &Stack,
    block: &Block,
    name: Option<&str>,
) -> Option<Finding> {
    let (sources, freed) = (context.sources, block.freed.as_ref()?);
    let by_reset = block
        .freed_by
        .as_ref()
        .is_some_and(|it| it.contains("Reset"));
    let mut finding = Finding::new(Kind::UseAfterFree, message, stack);
    finding.blame(sources.label(
        freed.user_location(),
        &RELEASES,
        if by_reset {
            "this releases all of CUDA's memory"
        } else {
            "released here"
        },
    ));
    finding.mark(sources.label(
        stack.user_location(),
        &[root_of(name.unwrap_or_default())],
        "used here afterwards",
    ));
    finding.mark(sources.label(
        block.allocated.user_location(),
        &[&block.allocator],
        "allocated here",
    ));
    finding.note(format!(
        "it pointed to {}, which were released{}",
        words::block(block),
        words::at(freed)
    ));
    Some(finding.helped(if by_reset {
        "reset the device only at the very end, or not at all"
    } else {
        "release it only after its last use"
    }))
}

fn stale_handle(context: &Context, call: &Call) -> Option<Finding> {
    let (sources, handle) = (context.sources, call.stale_handle.as_ref()?);
    let (noun, how) = (
        &handle.noun,
        if handle.by_reset {
            "was lost in a reset of the device"
        } else {
            "has been destroyed"
        },
    );
    let mut finding = Finding::new(
        Kind::UseAfterFree,
        format!("the {noun} that {} is given {how}", words::call(call)),
        &call.stack,
    );
    finding.blame(sources.label(
        handle.ended.user_location(),
        &["cudaDeviceReset"],
        format!("this destroys the {noun}"),
    ));
    finding.mark(sources.label(
        call.stack.user_location(),
        &[&call.function],
        "used here afterwards",
    ));
    finding.mark(sources.label(handle.created.user_location(), &[], "created here"));
    Some(finding.helped(if handle.by_reset {
        format!("create the {noun} again after the reset")
    } else {
        "destroy it only after its last use".into()
    }))
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let access = scene.access()?;
    let mut finding = scene.finding(
        Kind::UseAfterFree,
        format!(
            "{} {}, whose memory has been freed",
            scene.does(),
            scene.pointer()
        ),
    );
    let sources = scene.context.sources;
    match (&access.object, &access.place) {
        (
            Some(Object {
                kind: ObjectKind::FreedHeap,
                ..
            }),
            _,
        ) => finding.note("it came from a kernel's `malloc`, and a kernel has freed it"),
        (None, Place::Block { block, .. }) => {
            let freed = block.freed.as_ref()?;
            finding.blame(sources.label(freed.user_location(), &RELEASES, "freed here"));
            finding.mark(scene.site_label("used here afterwards"));
            finding.mark(sources.label(
                block.allocated.user_location(),
                &[&block.allocator],
                "allocated here",
            ));
            finding.note(format!(
                "it pointed to {}, which were freed{}",
                words::block(block),
                words::at(freed)
            ));
        }
        _ => return None,
    }
    finding.mark(scene.site_label("used here afterwards"));
    Some(finding.helped(match scene.fault.launch.is_from_graph {
        true => "a graph keeps the pointers that it was built with: keep the memory, or capture the graph again",
        false => "free it only after its last use, and update every copy of the pointer when you replace it",
    }))
}
