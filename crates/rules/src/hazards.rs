//! Chooses among the mistakes that stop nothing: those that are the user's, and follow from no other.

use cuwhy_evidence::{Frame, KernelFault, Place, Problem, Process, Stack, UnsetSource};

fn is_in_users_kernel(stack: &Stack) -> bool {
    stack.0.last().is_some_and(|kernel| kernel.is_users)
}

/// An intrinsic, such as an atomic or a shuffle, is in a header too, but has no namespace.
fn is_inside_a_library(stack: &Stack) -> bool {
    let is_in_a_namespace = |frame: &Frame| {
        let name = frame.function.as_deref().unwrap_or_default();
        name.contains("::") && !name.starts_with("nvcuda::")
    };
    stack
        .0
        .iter()
        .take_while(|frame| !frame.is_users)
        .any(is_in_a_namespace)
}

/// A library keeps its own order, in ways that may be beyond the memory model. Between two calls of
/// it, that is the caller's job.
fn is_users_race(later: &Stack, earlier: &Stack) -> bool {
    let is_inside_one_call = is_inside_a_library(later)
        && is_inside_a_library(earlier)
        && users_lines(later).eq(users_lines(earlier));
    is_in_users_kernel(later) && !is_inside_one_call
}

fn users_lines(stack: &Stack) -> impl Iterator<Item = Option<&cuwhy_evidence::Location>> {
    stack
        .0
        .iter()
        .filter(|frame| frame.is_users)
        .map(|frame| frame.location.as_ref())
}

fn is_users_own(stack: &Stack) -> bool {
    is_in_users_kernel(stack) && !is_inside_a_library(stack)
}

/// A library reads its own scratch space, and beyond its items, without using what it gets.
fn is_users_source(process: &Process, source: &UnsetSource) -> bool {
    let is_read_by_user = source.read.0.is_empty() || is_users_own(&source.read);
    let is_located = source.object.is_some() || matches!(source.place, Place::Block { .. });
    // What is read too early is not yet set.
    let spoils_it = |fault: &KernelFault| {
        matches!(
            fault.problem,
            Problem::Race(_) | Problem::UnevenBarrier(_) | Problem::LeftOut { .. }
        ) && (source.read.0.is_empty() || fault.launch.kernel == source.kernel)
    };
    is_read_by_user && is_located && !process.kernel_faults.iter().any(spoils_it)
}

pub(crate) fn is_result_to_be_told(process: &Process, source: &UnsetSource) -> bool {
    let has_told_of_it = |fault: &KernelFault| matches!(&fault.problem, Problem::Unset { source: used, .. } if used.address == source.address && is_to_be_told(process, fault));
    is_users_source(process, source) && !process.kernel_faults.iter().any(has_told_of_it)
}

pub(crate) fn is_to_be_told(process: &Process, fault: &KernelFault) -> bool {
    match &fault.problem {
        Problem::Race(race) => {
            let is_uneven = |other: &KernelFault| {
                matches!(other.problem, Problem::UnevenBarrier(_))
                    && other.launch.kernel == fault.launch.kernel
            };
            is_users_race(&fault.stack, &race.earlier.stack)
                && !process.kernel_faults.iter().any(is_uneven)
        }
        Problem::Unset { source, .. } => {
            is_in_users_kernel(&fault.stack) && is_users_source(process, source)
        }
        Problem::AbsentLane(_) => is_users_own(&fault.stack),
        _ => fault.ended_the_run || is_in_users_kernel(&fault.stack),
    }
}
