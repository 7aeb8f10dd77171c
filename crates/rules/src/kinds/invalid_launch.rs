use cuwhy_evidence::{Failure, KernelLimits, Launch, ResultUse, Role};

use crate::diagnosis::Context;
use crate::kernel::{extent, product};
use crate::words::{self, number, plural};
use crate::{Finding, Kind, cuda_errors};

pub(super) const EXPLANATION: &str = "\
The GPU refused to start a kernel.

A launch has no result to test, so the program goes on and its output stays as it was. The error appears only if
cudaGetLastError is called, perhaps after a later launch that is fine.

    threads in a block           1 to 1,024 in all, and at most 64 in z
    blocks in a grid             at least 1; at most 65,535 in y and z
    shared memory for a block    48 KiB, unless cudaFuncSetAttribute allows more
    registers for a block        65,536

The binary must also hold code that this GPU can run: see nvcc's -arch. Call cudaGetLastError after each launch.";

const USUAL_SHARED: u64 = 48 << 10;

pub(crate) fn rejected(context: &Context, failure: &Failure) -> Option<Finding> {
    let (call, default) = (&failure.call, Default::default());
    let (launch, limits) = failure.launch.as_ref().unwrap_or(&default);
    let is_noticed = |later: &Failure| {
        later.call.sequence >= call.sequence
            && later.result_use != ResultUse::Discarded
            && later.error() == failure.error()
    };
    // Trying a size and falling back to a smaller one is correct.
    if call.role != Role::Launch
        || !context.ended_badly && context.process.failures.iter().any(is_noticed)
    {
        return None;
    }
    let (reason, help) = match failure.error() {
        1 | 9 if failure.launch.is_some() => bad_size(launch, limits)?,
        701 => too_many_registers(launch, limits),
        209 => no_code(limits),
        720 => (
            cuda_errors::reason(failure, &context.process.driver),
            "size the grid with `cudaOccupancyMaxActiveBlocksPerMultiprocessor`".into(),
        ),
        _ => return None,
    };
    let subject = if launch.kernel.is_empty() {
        words::call(call)
    } else {
        format!("the launch of `{}`", launch.kernel)
    };
    let mut finding = Finding::new(
        Kind::InvalidLaunch,
        format!("{subject} was refused: {reason}"),
        &call.stack,
    );
    finding.blame(
        context
            .sources
            .label(call.stack.user_location(), &[], "this kernel never ran"),
    );
    finding.note(format!(
        "the launch returned {}, which only `cudaGetLastError` can show",
        cuda_errors::name(failure.error())
    ));
    let reporter = context
        .process
        .failures
        .iter()
        .find(|it| it.call.role == Role::LastError && is_noticed(it));
    if let Some(reporter) = reporter.filter(|it| it.call.sequence > call.sequence + 1) {
        finding.mark(context.sources.label(
            reporter.call.stack.user_location(),
            &[&reporter.call.function],
            "the error shows only here, after other calls",
        ));
    }
    Some(finding.helped(help))
}

fn bad_size(launch: &Launch, limits: &KernelLimits) -> Option<(String, String)> {
    let (grid, block, threads) = (
        extent(launch.grid),
        extent(launch.block),
        product(launch.block),
    );
    let most_threads = limits.bounded_threads.unwrap_or(1024);
    let shared = limits.dynamic_shared.unwrap_or(USUAL_SHARED);
    let (reason, help) = if launch.grid.contains(&0) {
        (
            format!("its grid is {grid} blocks, and needs at least 1"),
            "skip the launch when there is no work, and round the number of blocks up",
        )
    } else if threads == 0 {
        (
            format!("its blocks have {block} threads, and need at least 1"),
            "check how the block size is worked out",
        )
    } else if threads > most_threads.into() {
        let (total, whose) = (
            number(threads),
            if most_threads < 1024 {
                "its `__launch_bounds__`"
            } else {
                "the limit"
            },
        );
        let size = if total == block {
            total
        } else {
            format!("{block} = {total}")
        };
        (
            format!(
                "a block has {size} threads, and {whose} is {}",
                number(most_threads)
            ),
            "use smaller blocks and more of them; the first number in `<<<...>>>` is blocks, the second threads",
        )
    } else if launch.block[2] > 64 {
        (
            format!("a block is {block} threads, and the limit in z is 64"),
            "put the long side in x",
        )
    } else if launch.grid[0] > i32::MAX as u32 || launch.grid[1].max(launch.grid[2]) > 65_535 {
        (
            format!(
                "its grid is {grid} blocks, and the limits are 2,147,483,647 in x and 65,535 in y and z"
            ),
            "put the long side in x, and check for a negative size",
        )
    } else if launch.dynamic_shared > shared {
        let (asked, own) = (plural(launch.dynamic_shared, "byte"), limits.static_shared);
        let own = if own > 0 {
            format!(" beside its own {}", number(own))
        } else {
            String::new()
        };
        (
            format!(
                "it asks for {asked} of shared memory, and may have {}{own}",
                number(shared)
            ),
            "use less, or allow more with `cudaFuncSetAttribute` and `cudaFuncAttributeMaxDynamicSharedMemorySize`",
        )
    } else {
        return None;
    };
    Some((reason, help.into()))
}

fn too_many_registers(launch: &Launch, limits: &KernelLimits) -> (String, String) {
    let threads = number(product(launch.block));
    let each = limits
        .registers
        .map(|registers| format!(", at {registers} each,"))
        .unwrap_or_default();
    let reason = format!(
        "{threads} threads{each} need more than the 65,536 registers that a block can have"
    );
    (
        reason,
        "use smaller blocks, or give the kernel `__launch_bounds__`".into(),
    )
}

fn no_code(limits: &KernelLimits) -> (String, String) {
    let has = if limits.architectures.is_empty() {
        String::new()
    } else {
        format!(", only for {}", words::list(limits.architectures.clone()))
    };
    match limits.device_architecture {
        Some(own) => (
            format!("the program has no code for this GPU, an sm_{own}{has}"),
            format!("build with `-arch=sm_{own}`"),
        ),
        None => (
            format!("the program has no code for this GPU{has}"),
            "build with `-arch=native`".into(),
        ),
    }
}
