//! Applies the rules to each process, folds consequences into their causes, and puts the root first.

use cuwhy_evidence::{Call, Crash, Evidence, Failure, KernelFault, Process, ResultUse, Role};

use crate::kinds::*;
use crate::source::Sources;
use crate::words::{self, plural};
use crate::{Finding, Kind, circumstances, details, kernel, lost_allocation, picture};

pub(crate) struct Context<'a> {
    pub process: &'a Process,
    pub sources: &'a Sources<'a>,
    /// The command did not exit with 0.
    pub ended_badly: bool,
    pub was_emulated: bool,
}

impl Context<'_> {
    /// A program that looks at a failure and goes on to end well has dealt with it.
    pub(crate) fn matters(&self, failure: &Failure) -> bool {
        let ended_badly = self.ended_badly || self.process.crash.is_some();
        ignored_failure::is_users(&failure.call)
            && (failure.result_use == ResultUse::Discarded || ended_badly)
    }
}

type CrashRule = fn(&Context, &Crash) -> Option<Finding>;

/// The first that has something to say explains the crash.
const CRASH_RULES: [CrashRule; 23] = [
    runaway_recursion::explain,
    stack_overflow::explain,
    teardown_order::explain,
    use_after_fork::explain,
    size_overflow::explain,
    ignored_failure::explain,
    double_free::explain,
    mismatched_free::explain,
    host_out_of_bounds::after_damage,
    bad_argument::explain,
    use_after_free::explain,
    copy_direction::explain,
    wrong_side_vtable::explain,
    device_symbol_on_host::explain,
    host_out_of_bounds::explain,
    device_pointer_on_host::explain,
    copy_overrun::explain,
    lost_allocation::explain,
    uninitialized_pointer::explain,
    null_pointer::explain,
    division_by_zero::explain,
    uncaught_exception::explain,
    host_assert::explain,
];

type FailureRule = fn(&Context, &Failure) -> Option<Finding>;

const FAILURE_RULES: [FailureRule; 12] = [
    use_after_fork::rejected,
    teardown_order::rejected,
    size_overflow::rejected,
    bad_argument::rejected,
    mismatched_free::rejected,
    double_free::rejected,
    use_after_free::rejected,
    device_symbol_on_host::rejected,
    copy_direction::rejected,
    copy_overrun::rejected,
    invalid_launch::rejected,
    lost_allocation::rejected,
];

type KernelRule = fn(&kernel::Scene) -> Option<Finding>;

const KERNEL_RULES: [KernelRule; 14] = [
    unchecked_kernel::in_kernel,
    device_assert::in_kernel,
    device_stack_overflow::in_kernel,
    barrier_deadlock::in_kernel,
    interrupted::in_kernel,
    mismatched_free::in_kernel,
    double_free::in_kernel,
    ignored_failure::in_kernel,
    lost_allocation::in_kernel,
    null_pointer::in_kernel,
    use_after_free::in_kernel,
    device_symbol_on_host::in_kernel,
    host_pointer_on_device::in_kernel,
    misaligned_access::in_kernel,
];

/// What `--allow` can let a kernel get past.
pub(crate) const KERNEL_ACCESS_KINDS: [Kind; 6] = [
    Kind::KernelOutOfBounds,
    Kind::UseAfterFree,
    Kind::NullPointer,
    Kind::HostPointerOnDevice,
    Kind::DeviceSymbolOnHost,
    Kind::MisalignedAccess,
];

pub(crate) fn of_kernel(context: &Context, fault: &KernelFault) -> Finding {
    let scene = kernel::Scene::new(context, fault);
    scene.conclude(
        KERNEL_RULES
            .iter()
            .find_map(|rule| rule(&scene))
            .unwrap_or_else(|| kernel_out_of_bounds::in_kernel(&scene)),
    )
}

pub(crate) fn findings(evidence: &Evidence, sources: &Sources) -> Vec<Finding> {
    let mut found: Vec<(Finding, u64)> = Vec::new();
    for process in &evidence.processes {
        for mut finding in in_process(&Context {
            process,
            sources,
            ended_badly: evidence.ending.status() != 0,
            was_emulated: evidence.was_emulated,
        }) {
            finding.ranks.extend(process.rank);
            if let Some((earlier, processes)) = found
                .iter_mut()
                .find(|(earlier, _)| is_same(earlier, &finding))
            {
                earlier.ranks.append(&mut finding.ranks);
                *processes += 1;
                continue;
            }
            if process.is_child && process.rank.is_none() {
                finding.note(format!(
                    "this happened in `{}`, a process that the command started",
                    process.name
                ));
            }
            found.push((finding, 1));
        }
    }
    let counted = |(mut finding, processes): (Finding, u64)| {
        finding.ranks.sort_unstable();
        finding.ranks.dedup();
        finding
            .notes
            .extend((processes > finding.ranks.len().max(1) as u64).then(|| {
                format!(
                    "the same happened in {}",
                    plural(processes - 1, "other process")
                )
            }));
        finding
    };
    found.into_iter().map(counted).collect()
}

fn is_same(first: &Finding, second: &Finding) -> bool {
    let position = |finding: &Finding| {
        finding
            .stack
            .user_frame()
            .map(|frame| (frame.module.clone(), frame.offset))
    };
    let same_place = if first.cause.is_some() {
        first.cause == second.cause
    } else {
        position(first) == position(second)
    };
    first.kind == second.kind
        && (same_place
            || first.cause.is_none() && first.block.is_some() && first.block == second.block)
}

fn in_process(context: &Context) -> Vec<Finding> {
    let process = context.process;
    let misuses = process.misuses.iter().filter_map(|call| {
        Some((
            call,
            mismatched_free::before_call(context, call)
                .or_else(|| copy_overrun::in_call(context, call))?,
        ))
    });
    // What a failed allocation left in its pointer may look like any other mistake.
    let is_own = |failure: &&Failure| !ignored_failure::uses_what_failed(context, &failure.call);
    let rejected = process
        .failures
        .iter()
        .filter(is_own)
        .filter_map(|failure| {
            Some((
                &failure.call,
                FAILURE_RULES
                    .iter()
                    .find_map(|rule| rule(context, failure))?,
            ))
        });
    let mut earlier: Vec<_> = misuses.chain(rejected).collect();
    let launch = |fault: &KernelFault| Call {
        sequence: fault.launch.sequence,
        role: Role::Launch,
        ..Call::default()
    };
    let launches: Vec<_> = process.kernel_faults.iter().map(launch).collect();
    earlier.extend(
        launches.iter().zip(
            process
                .kernel_faults
                .iter()
                .map(|fault| of_kernel(context, fault)),
        ),
    );
    let explained: Vec<_> = earlier.iter().map(|(call, _)| call.sequence).collect();
    earlier.extend(ignored_failure::without_crash(context, &explained));
    earlier.sort_by_key(|(call, _)| call.sequence);
    for (call, finding) in &mut earlier {
        finding.pictures.extend(picture::of_call(finding, call));
        details::add(finding, process, Some(call));
    }

    let mut findings = match &process.crash {
        Some(crash) => with_crash(context, crash, earlier),
        None => earlier.into_iter().map(|(_, finding)| finding).collect(),
    };
    findings.splice(0..0, stack_overflow::without_crash(context));
    let mut kept: Vec<Finding> = Vec::new();
    for finding in findings {
        kept.extend(
            Some(finding).filter(|finding| !kept.iter().any(|earlier| is_same(earlier, finding))),
        );
    }
    kept
}

fn with_crash(
    context: &Context,
    crash: &Crash,
    mut earlier: Vec<(&Call, Finding)>,
) -> Vec<Finding> {
    let signal = circumstances::signal(crash.signal);
    let own = CRASH_RULES.iter().find_map(|rule| rule(context, crash));
    let is_inside = |call: &Call| match call.role {
        Role::Free(_) => {
            call.result.is_none() && call.stack.user_frame() == crash.stack.user_frame()
        }
        _ => crash
            .call
            .as_ref()
            .is_some_and(|current| current.sequence == call.sequence),
    };
    let did_damage = |call: &Call| {
        let failed = context
            .process
            .failures
            .iter()
            .any(|failure| failure.call.sequence == call.sequence);
        !failed
            && call
                .operands
                .iter()
                .any(|operand| operand.written && operand.overruns())
    };
    // A copy that overran can leave any value anywhere, so what the crash itself suggests is then in doubt.
    let stands_alone = own
        .as_ref()
        .is_some_and(|own| crash.overflow.is_some() || own.kind == Kind::DevicePointerOnHost);
    let may_follow = own.as_ref().is_none_or(|own| own.may_be_a_consequence);
    let mut root = if let Some(index) = earlier.iter().position(|(call, _)| is_inside(call)) {
        let (call, mut root) = earlier.remove(index);
        root.note(format!(
            "the program then died inside {} of {signal}",
            words::call(call)
        ));
        root
    } else if let Some(index) = earlier
        .iter()
        .position(|(call, _)| did_damage(call))
        .filter(|_| !stands_alone)
    {
        let (_, mut root) = earlier.remove(index);
        root.note(format!(
            "the program later died of {signal}{}, probably because of what was overwritten",
            words::at(&crash.stack)
        ));
        root
    } else if let Some(index) = earlier.iter().position(|(call, _)| {
        may_follow && matches!(call.role, Role::Launch | Role::Transfer | Role::Allocate(_))
    }) {
        let (_, mut root) = earlier.remove(index);
        root.note(format!(
            "the program later died of {signal}{}, which may well follow from this",
            words::at(&crash.stack)
        ));
        root.mark(
            context
                .sources
                .label(crash.stack.user_location(), &[], "the program died here"),
        );
        root
    } else {
        let mut own = own.unwrap_or_else(|| unexplained_crash::describe(context, crash));
        own.pictures.extend(picture::of_crash(&own, crash));
        details::add(&mut own, context.process, None);
        own
    };
    let is_vague = root.may_be_a_consequence
        || root.cause.is_none() && [Kind::UnexplainedCrash, Kind::NullPointer].contains(&root.kind);
    circumstances::describe(&mut root, crash);

    // A failure that explains the crash speaks for the failures that followed it.
    let is_a_failure =
        [Kind::IgnoredFailure, Kind::UseAfterFork, Kind::SizeOverflow].contains(&root.kind);
    earlier.retain(|(_, finding)| !is_a_failure || finding.kind != Kind::IgnoredFailure);
    let mut findings: Vec<_> = earlier.into_iter().map(|(_, finding)| finding).collect();
    findings.insert(if is_vague { findings.len() } else { 0 }, root);
    findings
}
