use cuwhy_evidence::{
    Call, Crash, Failure, Holder, Origin, Place, Pointer, ResultUse, Role, Side, Trigger,
};

use crate::diagnosis::Context;
use crate::kernel::Scene;
use crate::source::root_of;
use crate::words::{self, plural, quoted};
use crate::{Finding, Kind, Repair, circumstances, cuda_errors};

pub(super) const EXPLANATION: &str = "\
A CUDA call failed, and the program went on as if it had worked.

CUDA never stops a program. A call that fails returns an error and does nothing: the pointer is not set, the copy
is not made, the kernel does not run. The program then crashes somewhere else, or prints wrong numbers.

Test every result. This macro does it:

    #define CHECK(call) do { \\
        cudaError_t status = (call); \\
        if (status != cudaSuccess) { \\
            fprintf(stderr, \"%s:%d: %s\\n\", __FILE__, __LINE__, cudaGetErrorString(status)); \\
            exit(1); \\
        } \\
    } while (0)

    CHECK(cudaMalloc(&d_x, bytes));
    scale<<<blocks, threads>>>(d_x);
    CHECK(cudaGetLastError());                 // a launch has no result of its own

Then remove the reason for the failure, which the report gives.";

/// Made by the user's own code, not by a library that has its own ways of reporting errors.
pub(crate) fn is_users(call: &Call) -> bool {
    call.stack
        .0
        .first()
        .zip(call.stack.user_frame())
        .is_some_and(|(caller, user)| caller.module == user.module)
}

/// A driver call in a stripped program, which the runtime probably made for the user.
fn is_behind_stripped_runtime(call: &Call) -> bool {
    call.is_driver()
        && call
            .stack
            .0
            .first()
            .is_some_and(|caller| caller.is_users && caller.function.is_none())
}

/// The failure whose missing output is the pointer that crashed, and whether that is certain.
pub(crate) fn behind<'a>(context: &Context<'a>, crash: &Crash) -> Option<(&'a Failure, bool)> {
    let (Trigger::Memory { place, .. }, Some(pointer)) = (&crash.trigger, &crash.pointer) else {
        return None;
    };
    if matches!(place, Place::Block { .. }) {
        return None;
    }
    let failures = || {
        context
            .process
            .failures
            .iter()
            .filter(|failure| is_users(&failure.call))
    };
    let certain = failures().find(|failure| left_behind(failure, pointer));
    Some((
        certain.or_else(|| failures().find(|failure| may_have_left(failure, pointer)))?,
        certain.is_some(),
    ))
}

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let ((failure, is_certain), pointer) = (behind(context, crash)?, crash.pointer.as_ref()?);
    let failures = || {
        context
            .process
            .failures
            .iter()
            .filter(|failure| is_users(&failure.call))
    };

    // With no GPU every allocation fails, and it is luck which of the unset pointers is the first to crash.
    let fails_alike = |other: &&Failure| {
        let is_allocation = matches!(other.call.role, Role::Allocate(_))
            && other.result_use == ResultUse::Discarded;
        is_allocation
            && other.error() == failure.error()
            && other.call.function == failure.call.function
    };
    let root = failures()
        .find(fails_alike)
        .filter(|_| cuda_errors::is_about_the_machine(failure.error()))
        .unwrap_or(failure);

    let name = failure
        .output
        .as_ref()
        .and_then(|output| output.name.as_deref())
        .or(pointer.name.as_deref());
    let call = words::call(&failure.call);
    let message = match is_certain {
        true => format!(
            "{call} failed, and the program went on to use {}",
            quoted(name, "the pointer that it should have set")
        ),
        false if is_behind_stripped_runtime(&failure.call) => format!(
            "a CUDA call failed in {call}, and the pointer that crashed is probably the one that it should have set"
        ),
        false => format!(
            "{call} failed, and the pointer that crashed is probably the one that it should have set"
        ),
    };
    let mut finding = Finding::new(Kind::IgnoredFailure, message, &crash.stack);
    describe(context, root, &mut finding);
    if root.call.sequence != failure.call.sequence {
        finding.mark(context.sources.label(
            failure.call.stack.user_location(),
            &[&failure.call.function],
            "and so did this",
        ));
    }
    let holds = if pointer.value == Some(0) {
        "is NULL"
    } else {
        "holds no valid address"
    };
    let text = format!(
        "the CPU {} through {}, which {holds}",
        circumstances::verb(crash),
        quoted(pointer.name.as_deref(), "the pointer")
    );
    finding.mark(context.sources.label(
        crash.stack.user_location(),
        &[root_of(pointer.name.as_deref().unwrap_or_default())],
        text,
    ));
    if failure.result_use == ResultUse::Used && is_certain {
        finding.note("the program read the error, but did not stop");
    }
    Some(finding)
}

/// A kernel was given the pointer that a failed allocation left behind.
pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let access = scene
        .access()
        .filter(|access| access.object.is_none() && !matches!(access.place, Place::Block { .. }))?;
    let left_it = |failure: &&Failure| {
        let has_value = failure
            .output
            .as_ref()
            .is_some_and(|output| Some(output.value) == access.pointer);
        has_value
            && matches!(failure.call.role, Role::Allocate(_))
            && failure.result_use == ResultUse::Discarded
    };
    let failure = scene
        .context
        .process
        .failures
        .iter()
        .rfind(left_it)
        .filter(|_| !matches!(access.holder, Holder::Returned { .. }))?;
    let mut finding = scene.finding(
        Kind::IgnoredFailure,
        format!(
            "{} failed, and {} the pointer that it left behind",
            words::call(&failure.call),
            scene.does()
        ),
    );
    describe(scene.context, failure, &mut finding);
    finding.mark(scene.site_label("used here"));
    Some(finding)
}

pub(crate) fn uses_what_failed(context: &Context, call: &Call) -> bool {
    let earlier =
        context.process.failures.iter().filter(|it| {
            it.call.sequence < call.sequence && matches!(it.call.role, Role::Allocate(_))
        });
    let is_used = |value| {
        call.operands
            .iter()
            .any(|operand| operand.address == value && operand.side != Side::Host)
    };
    earlier
        .filter(|it| it.result_use == ResultUse::Discarded)
        .filter_map(|it| it.output.as_ref())
        .any(|it| is_used(it.value))
}

fn left_behind(failure: &Failure, pointer: &Pointer) -> bool {
    let Some(output) = failure
        .output
        .as_ref()
        .filter(|output| pointer.value == Some(output.value))
    else {
        return false;
    };
    let came_from_that_call = |at: &cuwhy_evidence::Frame| {
        // A frame's offset is one before its return address, and so lies within the call instruction.
        failure
            .call
            .stack
            .0
            .iter()
            .any(|frame| frame.module == at.module && frame.offset.wrapping_sub(at.offset) < 8)
    };
    pointer.held_at.contains(&output.address)
        || matches!(&pointer.origin, Origin::Returned { at, .. } if came_from_that_call(at))
}

fn may_have_left(failure: &Failure, pointer: &Pointer) -> bool {
    let is_allocation = matches!(failure.call.role, Role::Allocate(_));
    if is_behind_stripped_runtime(&failure.call) {
        return matches!(pointer.origin, Origin::Stored(_))
            && (is_allocation || cuda_errors::is_about_the_machine(failure.error()));
    }
    let has_same_value = failure
        .output
        .as_ref()
        .is_some_and(|output| pointer.value == Some(output.value));
    is_allocation
        && has_same_value
        && failure.result_use == ResultUse::Discarded
        && matches!(pointer.origin, Origin::Unknown)
}

/// Work that was never done, when nothing later told the program. `explained` calls have a better finding.
pub(crate) fn without_crash<'a>(
    context: &Context<'a>,
    explained: &[u64],
) -> Option<(&'a Call, Finding)> {
    let failures = &context.process.failures;
    let noticed = |failure: &Failure| {
        failure.result_use != ResultUse::Discarded && !is_runtime_internal(&failure.call)
    };
    let unnoticed = &failures[failures
        .iter()
        .rposition(noticed)
        .map_or(0, |index| index + 1)..];
    let unnoticed = || {
        unnoticed
            .iter()
            .filter(|it| it.result_use == ResultUse::Discarded && is_users(&it.call))
    };
    let does_work = |call: &Call| {
        call.role == Role::Launch
            || call.role == Role::Transfer && call.operands.iter().any(|it| it.length > 0)
    };
    let is_explained = |failure: &Failure| {
        explained.contains(&failure.call.sequence)
            || cuda_errors::is_from_a_kernel(failure.error())
                && !context.process.kernel_faults.is_empty()
    };
    let lost = unnoticed().find(|failure| does_work(&failure.call) && !is_explained(failure))?;
    if context.process.failures_lost {
        return None;
    }
    let leads_to_it = |failure: &&Failure| {
        let is_allocation = matches!(failure.call.role, Role::Allocate(_))
            && failure.call.sequence < lost.call.sequence;
        let is_used = |value| {
            lost.call
                .operands
                .iter()
                .any(|operand| operand.address == value)
        };
        is_allocation
            && (failure.error() == lost.error() && lost.error() != cuda_errors::INVALID_VALUE
                || failure.output.as_ref().is_some_and(|it| is_used(it.value)))
    };
    let root =
        Some(unnoticed().find(leads_to_it).unwrap_or(lost)).filter(|root| !is_explained(root))?;

    let (call, skipped) = (
        words::call(&root.call),
        if lost.call.role == Role::Launch {
            "the kernel never ran"
        } else {
            "no bytes were moved"
        },
    );
    let mut finding = Finding::new(
        Kind::IgnoredFailure,
        format!("{call} failed, and the program went on as if it had worked"),
        &lost.call.stack,
    );
    describe(context, root, &mut finding);
    if root.call.sequence != lost.call.sequence {
        finding.mark(context.sources.label(
            lost.call.stack.user_location(),
            &[&lost.call.function],
            format!("so this failed too: {skipped}"),
        ));
    }
    finding.note(format!(
        "{}{} did nothing, so results that depend on it are wrong",
        words::call(&lost.call),
        words::at(&lost.call.stack)
    ));
    Some((&root.call, finding))
}

/// The runtime tests its own driver calls, which says nothing about what the program noticed.
fn is_runtime_internal(call: &Call) -> bool {
    call.is_driver() && call.stack.0.first().is_some_and(|caller| !caller.is_users)
}

fn describe(context: &Context, failure: &Failure, finding: &mut Finding) {
    let (call, error) = (&failure.call, failure.error());
    let unseen = match (failure.result_use, call.role) {
        (ResultUse::Discarded, Role::Launch) => ", and nothing asks `cudaGetLastError`",
        (ResultUse::Discarded, _) => ", and nothing looks at the result",
        _ => "",
    };
    let text = format!("this returned {}{unseen}", cuda_errors::name(error));
    let label = context
        .sources
        .label(call.stack.user_location(), &[&call.function], text);
    finding.note(format!(
        "{}{} returned {}: {}",
        words::call(call),
        words::at(&call.stack),
        cuda_errors::name(error),
        cuda_errors::reason(failure, &context.process.driver)
    ));
    if cuda_errors::is_from_a_kernel(error) {
        finding.mark(label);
        finding.note("this call only reports the kernel's fault; the bug is in the kernel, or in what it was given");
    } else {
        finding.blame(label);
        // Any other failure is a mistake in the call, which a test would not mend.
        if cuda_errors::is_for_want_of_a_gpu(error) || error == cuda_errors::OUT_OF_MEMORY {
            finding.repair(
                context.sources,
                &Repair::TestResult {
                    function: call.function.clone(),
                },
            );
        }
    }
    if cuda_errors::is_for_want_of_a_gpu(error) && !context.was_emulated {
        finding.note("`cuwhy --emulate` runs the program with no GPU");
    }
    let later =
        context.process.failures.iter().filter(|it| {
            it.call.sequence > call.sequence && it.error() == error && is_users(&it.call)
        });
    let mut sites: Vec<_> = later
        .map(|it| it.call.stack.user_frame().map(|frame| frame.offset))
        .collect();
    sites.sort_unstable();
    sites.dedup();
    if !sites.is_empty() {
        finding.note(format!(
            "{} failed with the same error",
            plural(sites.len() as u64, "later call")
        ));
    }
    finding.help = Some("test the result of every CUDA call, and stop if it failed; `cuwhy explain ignored-failure` has a macro for that".into());
}
