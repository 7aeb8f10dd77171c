use cuwhy_cuda::{Bytes, Error};
use cuwhy_evidence::mistakes::{
    BrokenLimit, CallSite, LaunchSizes, MOST_BLOCKS, MOST_SHARED, MOST_THREADS, MOST_THREADS_IN_Z,
    NoSharedMemory, RefusedLaunch, USUAL_SHARED,
};
use cuwhy_evidence::{
    Failure, KernelLimits, Launch, Location, OriginMaking, ResultUse, Role, StepDeed, Trail,
    TrailStep, TrailTopic,
};

use crate::context::RunContext;
use crate::functions::plain_function;
use crate::kernel::product;
use crate::source::Sources;
use crate::words::{self, extent, number};
use crate::{Finding, Kind, Text, cuda_errors, overrun, trail};

pub(super) const EXPLANATION: &str = "\
The GPU refused to start a kernel.

A launch has no result to test, so the program goes on and its output stays as it was. The error appears only if
cudaGetLastError is called, perhaps after a later launch that is fine.

    threads in a block           1 to 1,024 in all, and at most 64 in z
    blocks in a grid             at least 1; at most 65,535 in y and z
    shared memory for a block    48 KiB, unless cudaFuncSetAttribute allows more
    registers for a block        65,536

The binary must also hold code that this GPU can run: see nvcc's -arch. Call cudaGetLastError after each launch.";

/// Why a launch is refused, and what to do about it.
struct Objection {
    reason: Text,
    help: Text,
}

impl Objection {
    fn new(reason: Text, help: impl Into<Text>) -> Self {
        Self {
            reason,
            help: help.into(),
        }
    }
}

pub(super) fn word(sources: &Sources, facts: &RefusedLaunch) -> Finding {
    refuse(
        sources,
        &facts.kernel,
        facts.line.as_ref(),
        bad_size(&facts.sizes, facts.broken),
    )
}

/// The access is worded as any other that leaves its array.
pub(super) fn word_no_shared_memory(sources: &Sources, facts: &NoSharedMemory) -> Finding {
    Finding {
        kind: Kind::InvalidLaunch,
        ..overrun::word(sources, &facts.access)
    }
}

/// `kernel` is empty if it is not known.
fn refuse(
    sources: &Sources,
    kernel: &str,
    line: Option<&Location>,
    objection: Objection,
) -> Finding {
    let subject = if kernel.is_empty() {
        "a kernel launch".into()
    } else {
        text!("the launch of `{}`", words::function(kernel))
    };
    let message = text!("{subject} is refused: {}", objection.reason);
    let mut finding = Finding::unplaced(Kind::InvalidLaunch, message);
    let text = "the kernel does not run, and only `cudaGetLastError` says so";
    finding.blame(sources.label(line, &[plain_function(kernel)], text));
    finding.helped(objection.help)
}

fn bad_size(sizes: &LaunchSizes, broken: BrokenLimit) -> Objection {
    let (grid, block) = (extent(sizes.grid), extent(sizes.block));
    match broken {
        BrokenLimit::NoBlocks => Objection::new(
            text!("its grid is {grid} blocks, and needs at least 1"),
            "skip the launch when there is no work, and round the number of blocks up",
        ),
        BrokenLimit::NoThreads => Objection::new(
            text!("its blocks have {block} threads, and need at least 1"),
            "check how the block size is worked out",
        ),
        BrokenLimit::Threads { most } => {
            let total = number(sizes.least_threads());
            let size = if total == block || sizes.block.contains(&None) {
                block
            } else {
                text!("{block} = {total}")
            };
            let limit = if most < MOST_THREADS {
                "its `__launch_bounds__`"
            } else {
                "the limit"
            };
            Objection::new(
                text!(
                    "a block has {size} threads, and {limit} is {}",
                    number(most)
                ),
                "use smaller blocks and more of them; the first number in `<<<...>>>` is blocks, the second threads",
            )
        }
        BrokenLimit::ThreadsInZ => Objection::new(
            text!("a block is {block} threads, and the limit in z is {MOST_THREADS_IN_Z}"),
            "put the long side in x",
        ),
        BrokenLimit::Blocks => {
            let [in_x, in_others, _] = MOST_BLOCKS.map(number);
            Objection::new(
                text!(
                    "its grid is {grid} blocks, and the limits are {in_x} in x and {in_others} in y and z"
                ),
                "put the long side in x, and check for a negative size",
            )
        }
        BrokenLimit::Shared { most, own } => {
            let asked = words::bytes(sizes.dynamic_shared.unwrap_or_default());
            let mut reason = text!(
                "it asks for {asked} of shared memory, and may have {}",
                number(most.0)
            );
            if own > Bytes::ZERO {
                reason += text!(" beside its own {}", number(own.0));
            }
            let help = if sizes.dynamic_shared > Some(MOST_SHARED) {
                "no GPU gives a block that much: use smaller blocks, and more of them"
            } else {
                "use less, or allow more with `cudaFuncSetAttribute` and `cudaFuncAttributeMaxDynamicSharedMemorySize`"
            };
            Objection::new(reason, help)
        }
    }
}

pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let (call, error) = (&failure.call, failure.error());
    if call.role != Role::Launch {
        return None;
    }
    let mut noticed = context.process.failures.iter().filter(|later| {
        later.call.sequence >= call.sequence
            && later.result_use != ResultUse::Discarded
            && later.error() == error
    });
    // Trying a size and falling back to a smaller one is correct.
    if !context.ended_badly && noticed.clone().next().is_some() {
        return None;
    }

    let unknown = Default::default();
    let (launch, limits) = failure.launch.as_ref().unwrap_or(&unknown);
    let objection = match error {
        Error::InvalidValue | Error::InvalidConfiguration if failure.launch.is_some() => {
            let sizes = LaunchSizes::of_launch(launch);
            let broken = sizes.broken_limit(
                limits.bounded_threads.unwrap_or(MOST_THREADS),
                limits.dynamic_shared.unwrap_or(USUAL_SHARED),
                limits.static_shared,
            )?;
            bad_size(&sizes, broken)
        }
        Error::LaunchOutOfResources => too_many_registers(launch, limits),
        Error::NoKernelImageForDevice => no_code(limits),
        Error::CooperativeLaunchTooLarge => Objection::new(
            cuda_errors::reason(failure, &context.process.driver),
            "size the grid with `cudaOccupancyMaxActiveBlocksPerMultiprocessor`",
        ),
        _ => return None,
    };
    let kernel = match words::kernel_in_stack(&call.stack) {
        Some(kernel) if launch.kernel.is_empty() => kernel,
        _ => &launch.kernel,
    };
    let mut finding = refuse(
        context.sources,
        kernel,
        call.stack.user_location(),
        objection,
    );
    blame_origin(context.sources, &call.trail, &mut finding);
    finding.note(text!("the launch returned {}", cuda_errors::name(error)));
    if let Some(reporter) = noticed.find(|later| later.call.role == Role::LastError)
        && reporter.call.sequence > call.sequence + 1
    {
        let reporter = CallSite::of_call(&reporter.call);
        finding.mark(
            context
                .sources
                .call_label(&reporter, "the error shows only here, after other calls"),
        );
    }
    Some(finding.seen_at(&call.stack))
}

/// The launch is the line to change only for a size that was chosen there, or merely handed to it.
fn blame_origin(sources: &Sources, trail: &Trail, finding: &mut Finding) {
    let origin = trail.origin(TrailTopic::Shape);
    let is_computed_elsewhere = |step: &TrailStep| {
        step.deed == StepDeed::Computes && Some(&step.at) != finding.cause.as_ref()
    };
    let is_handed_on = origin.is_some_and(|origin| {
        matches!(
            origin.making,
            OriginMaking::Constant(_) | OriginMaking::Returned(_) | OriginMaking::NothingToDivide
        )
    });
    if !is_handed_on && trail.steps.iter().any(is_computed_elsewhere) {
        finding.cause = None;
    }
    if let Some(origin) = origin {
        trail::blame_number(finding, origin, sources);
    }
}

fn too_many_registers(launch: &Launch, limits: &KernelLimits) -> Objection {
    let threads = number(product(launch.block));
    let each = match limits.registers {
        Some(registers) => text!(", at {registers} each,"),
        None => Text::default(),
    };
    Objection::new(
        text!("{threads} threads{each} need more than the 65,536 registers that a block can have"),
        "use smaller blocks, or give the kernel `__launch_bounds__`",
    )
}

fn no_code(limits: &KernelLimits) -> Objection {
    let mut reason = Text::from("the program has no code for this GPU");
    let mut architecture = Text::from("native");
    if let Some(own) = limits.device_architecture {
        architecture = text!("sm_{own}");
        reason += text!(", an {architecture}");
    }
    if !limits.architectures.is_empty() {
        reason += text!(
            ", only for {}",
            words::list(limits.architectures.iter().map(Text::own))
        );
    }
    Objection::new(reason, text!("build with `-arch={architecture}`"))
}
