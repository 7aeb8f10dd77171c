use std::collections::BTreeSet;

use cuwhy_cuda::{Address, Bytes, Error};
use cuwhy_evidence::mistakes::{CallSite, Certainty};
use cuwhy_evidence::{
    Call, Crash, Failure, Frame, Holder, Origin, Place, Pointer, ResultUse, Role, Side, Trigger,
};

use crate::context::{RunContext, has_no_library_between};
use crate::kernel::Scene;
use crate::words::{self, plural, quoted};
use crate::{Finding, Kind, Repair, cuda_errors, usage};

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

fn is_discarded(failure: &Failure) -> bool {
    failure.result_use == ResultUse::Discarded
}

fn is_ignored_allocation(failure: &Failure) -> bool {
    matches!(failure.call.role, Role::Allocate(_)) && is_discarded(failure)
}

/// Whether the variable that the call should have set was left with this value.
fn has_left(failure: &Failure, value: Option<Address>) -> bool {
    failure
        .output
        .as_ref()
        .is_some_and(|output| Some(Address(output.value)) == value)
}

/// A driver call in a stripped program, which the runtime probably made for the user.
fn is_behind_stripped_runtime(call: &Call) -> bool {
    let caller = call.stack.0.first();
    call.is_driver() && caller.is_some_and(|caller| caller.is_users && caller.function.is_none())
}

/// The runtime tests its own driver calls, which says nothing about what the program noticed.
fn is_runtime_internal(call: &Call) -> bool {
    call.is_driver() && call.stack.0.first().is_some_and(|caller| !caller.is_users)
}

/// The failure whose missing output is the pointer that crashed.
pub(super) fn behind<'a>(
    context: &RunContext<'a>,
    crash: &Crash,
) -> Option<(&'a Failure, Certainty)> {
    let (Trigger::Memory { place, .. }, Some(pointer)) = (&crash.trigger, &crash.pointer) else {
        return None;
    };
    if matches!(place, Place::Block { .. }) {
        return None;
    }
    if let Some(failure) = context
        .direct_failures()
        .find(|failure| left_behind(failure, pointer))
    {
        return Some((failure, Certainty::Certain));
    }
    let failure = context
        .direct_failures()
        .find(|failure| may_have_left(failure, pointer))?;
    Some((failure, Certainty::Probable))
}

fn left_behind(failure: &Failure, pointer: &Pointer) -> bool {
    let Some(output) = &failure.output else {
        return false;
    };
    let was_returned =
        matches!(&pointer.origin, Origin::Returned { at, .. } if led_to(&failure.call, at));
    has_left(failure, pointer.value) && (pointer.held_at.contains(&output.address) || was_returned)
}

/// Whether the instruction is one of the calls on the way to this one.
fn led_to(call: &Call, instruction: &Frame) -> bool {
    // A frame's offset is one before its return address, and so lies within the call instruction.
    const CALL_LENGTH: u64 = 8;
    call.stack.0.iter().any(|frame| {
        frame.module == instruction.module
            && frame.offset.wrapping_sub(instruction.offset) < CALL_LENGTH
    })
}

fn may_have_left(failure: &Failure, pointer: &Pointer) -> bool {
    if is_behind_stripped_runtime(&failure.call) {
        let is_allocation = matches!(failure.call.role, Role::Allocate(_));
        return matches!(pointer.origin, Origin::Stored(_))
            && (is_allocation || failure.error().is_about_the_machine());
    }
    is_ignored_allocation(failure)
        && has_left(failure, pointer.value)
        && matches!(pointer.origin, Origin::Unknown)
}

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let (failure, certainty) = behind(context, crash)?;
    let pointer = crash.pointer.as_ref()?;
    let call = words::call(&failure.call);
    let message = if certainty == Certainty::Certain {
        let output_name = failure
            .output
            .as_ref()
            .and_then(|output| output.name.as_deref());
        let name = quoted(
            output_name.or(pointer.name.as_deref()),
            "the pointer that it should have set",
        );
        text!("{call} failed, and the program went on to use {name}")
    } else {
        let failed = if is_behind_stripped_runtime(&failure.call) {
            text!("a CUDA call failed in {call}")
        } else {
            text!("{call} failed")
        };
        text!("{failed}, and the pointer that crashed is probably the one that it should have set")
    };
    let mut finding = Finding::new(Kind::IgnoredFailure, message, &crash.stack);

    let sources = context.sources;
    let root = first_alike(context, failure);
    describe(context, root, &mut finding);
    if root.call.sequence != failure.call.sequence {
        finding.mark(sources.call_label(&CallSite::of_call(&failure.call), "and so did this"));
    }
    let usage = usage::of_crash(crash);
    let name = quoted(pointer.name.as_deref(), "the pointer");
    let holds = if pointer.value == Some(Address::NULL) {
        "is NULL"
    } else {
        "holds no valid address"
    };
    finding.mark(sources.usage_label(
        &usage,
        text!("{} {name}, which {holds}", usage::action(&usage)),
    ));
    if failure.result_use == ResultUse::Used && certainty == Certainty::Certain {
        finding.note("the program read the error, but did not stop");
    }
    Some(finding)
}

/// With no GPU every allocation fails, and it is luck which of the unset pointers is the first to crash.
fn first_alike<'a>(context: &RunContext<'a>, failure: &'a Failure) -> &'a Failure {
    if !failure.error().is_about_the_machine() {
        return failure;
    }
    let first = context.direct_failures().find(|other| {
        is_ignored_allocation(other)
            && other.error() == failure.error()
            && other.call.function == failure.call.function
    });
    first.unwrap_or(failure)
}

/// A kernel was given the pointer that a failed allocation left behind.
pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let access = scene.outside_access()?;
    if matches!(access.place, Place::Block { .. })
        || matches!(access.holder, Holder::Returned { .. })
    {
        return None;
    }
    let mut failures = scene.context.process.failures.iter();
    // After a kernel's fault every allocation fails, and leaves NULL too.
    let failure = failures.rfind(|failure| {
        let came_first = failure.call.sequence < scene.fault.launch.sequence;
        came_first && is_ignored_allocation(failure) && has_left(failure, access.pointer)
    })?;
    let message = text!(
        "{} failed, and {} the pointer that it left behind",
        words::call(&failure.call),
        usage::action(&scene.usage())
    );
    let mut finding = scene.finding(Kind::IgnoredFailure, message);
    describe(scene.context, failure, &mut finding);
    finding.mark(scene.site_label("used here"));
    Some(finding)
}

pub(crate) fn uses_what_failed(context: &RunContext, call: &Call) -> bool {
    let is_used = |failure: &Failure| {
        let mut operands = call.operands.iter();
        operands
            .any(|operand| operand.side != Side::Host && has_left(failure, Some(operand.address)))
    };
    let mut failures = context.process.failures.iter();
    failures.any(|failure| {
        failure.call.sequence < call.sequence && is_ignored_allocation(failure) && is_used(failure)
    })
}

/// Work that was never done, when nothing later told the program. `explained` calls have a better finding.
pub(crate) fn without_crash<'a>(
    context: &RunContext<'a>,
    explained: &[u64],
) -> Option<(&'a Call, Finding)> {
    if context.process.failures_lost {
        return None;
    }
    let is_explained = |failure: &Failure| {
        let repeats_a_fault =
            failure.error().is_sticky() && !context.process.kernel_faults.is_empty();
        repeats_a_fault || explained.contains(&failure.call.sequence)
    };
    let unnoticed = unnoticed_failures(context);
    let lost = *unnoticed
        .iter()
        .find(|failure| does_work(&failure.call) && !is_explained(failure))?;
    let root = unnoticed
        .into_iter()
        .find(|earlier| explains(earlier, lost))
        .unwrap_or(lost);
    if is_explained(root) {
        return None;
    }

    let message = text!(
        "{} failed, and the program went on as if it had worked",
        words::call(&root.call)
    );
    let mut finding = Finding::new(Kind::IgnoredFailure, message, &lost.call.stack);
    describe(context, root, &mut finding);
    if root.call.sequence != lost.call.sequence {
        let skipped = if lost.call.role == Role::Launch {
            "the kernel never ran"
        } else {
            "no bytes were moved"
        };
        let text = text!("so this failed too: {skipped}");
        finding.mark(
            context
                .sources
                .call_label(&CallSite::of_call(&lost.call), text),
        );
    }
    finding.note(text!(
        "{}{} did nothing, so results that depend on it are wrong",
        words::call(&lost.call),
        words::at(&lost.call.stack)
    ));
    Some((&root.call, finding))
}

/// Those after the last one that the program may have looked at.
fn unnoticed_failures<'a>(context: &RunContext<'a>) -> Vec<&'a Failure> {
    let mut unnoticed = Vec::new();
    for failure in &context.process.failures {
        if is_discarded(failure) {
            if has_no_library_between(&failure.call) {
                unnoticed.push(failure);
            }
        } else if !is_runtime_internal(&failure.call) {
            unnoticed.clear();
        }
    }
    unnoticed
}

fn does_work(call: &Call) -> bool {
    match call.role {
        Role::Launch => true,
        Role::Transfer => call
            .operands
            .iter()
            .any(|operand| operand.length > Bytes::ZERO),
        _ => false,
    }
}

/// Whether the first is a failed allocation that the second follows from.
fn explains(earlier: &Failure, later: &Failure) -> bool {
    if !is_ignored_allocation(earlier) || earlier.call.sequence >= later.call.sequence {
        return false;
    }
    let has_one_reason = earlier.error() == later.error() && later.error() != Error::InvalidValue;
    let mut operands = later.call.operands.iter();
    has_one_reason || operands.any(|operand| has_left(earlier, Some(operand.address)))
}

/// Says which call failed and why.
fn describe(context: &RunContext, failure: &Failure, finding: &mut Finding) {
    let (call, error) = (&failure.call, failure.error());
    let name = cuda_errors::name(error);
    let reason = cuda_errors::reason(failure, &context.process.driver);
    finding.note(text!(
        "{}{} returned {name}: {reason}",
        words::call(call),
        words::at(&call.stack)
    ));

    let unseen = match (failure.result_use, call.role) {
        (ResultUse::Discarded, Role::Launch) => ", and nothing asks `cudaGetLastError`",
        (ResultUse::Discarded, _) => ", and nothing looks at the result",
        _ => "",
    };
    let label = context.sources.call_label(
        &CallSite::of_call(call),
        text!("this returned {name}{unseen}"),
    );
    if error.is_sticky() {
        finding.mark(label);
        finding.note("this call only reports the kernel's fault; the bug is in the kernel, or in what it was given");
    } else {
        finding.blame(label);
    }
    // Any other failure is a mistake in the call, which a test would not mend.
    if error.is_for_want_of_a_gpu() || error == Error::MemoryAllocation {
        finding.repairs.push(Repair::TestResult {
            function: call.function.clone(),
        });
    }
    if error.is_for_want_of_a_gpu() && !context.was_emulated {
        finding.note("`cuwhy --emulate` runs the program with no GPU");
    }

    if error == Error::MemoryAllocation && !failure.holders.is_empty() {
        super::out_of_memory::describe_holders(context.sources, failure, finding);
    }

    let mut later_sites = BTreeSet::new();
    for later in context.direct_failures() {
        if later.call.sequence > call.sequence && later.error() == error {
            later_sites.insert(later.call.stack.user_frame().map(|frame| frame.offset));
        }
    }
    if !later_sites.is_empty() {
        let calls = plural(later_sites.len() as u64, "later call");
        finding.note(text!("{calls} failed with the same error"));
    }
    finding.advise("test the result of every CUDA call, and stop if it failed; `cuwhy explain ignored-failure` has a macro for that");
}
