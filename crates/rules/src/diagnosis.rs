//! Applies the rules to one process, folds consequences into their causes, and puts the root first.

use cuwhy_evidence::{Call, Crash, Gap, KernelFault, Problem, Role, Trigger, Work, contain};

use crate::context::RunContext;
use crate::kernel::Scene;
use crate::kinds::{
    Rules, ignored_failure, stack_overflow, stream_race, unexplained_crash, uninitialized_value,
};
use crate::{Finding, Kind, circumstances, details, hazards, trail, words};

pub(crate) struct Diagnosis<'a> {
    context: &'a RunContext<'a>,
    rules: &'a Rules,
    /// What was lost because a rule panicked.
    pub own_failures: Vec<Gap>,
}

/// A finding about a call or a launch.
struct AtCall {
    call: Call,
    finding: Finding,
}

impl<'a> Diagnosis<'a> {
    pub(crate) fn new(context: &'a RunContext<'a>, rules: &'a Rules) -> Self {
        Self {
            context,
            rules,
            own_failures: Vec::new(),
        }
    }

    /// Runs the rules for one incident. If one panics, the later ones are not asked: each counts on
    /// those before it having ruled their own mistakes out, and a wrong diagnosis is worse than none.
    fn attempt<T>(&mut self, subject: String, rules: impl FnOnce() -> Option<T>) -> Option<T> {
        match contain(Work::Analysis(subject), rules) {
            Ok(result) => result,
            Err(gap) => {
                self.own_failures.push(gap);
                None
            }
        }
    }

    pub(crate) fn findings(&mut self) -> Vec<Finding> {
        let context = self.context;
        let mut findings = Vec::new();
        findings.extend(self.attempt("what filled the stack".into(), || {
            stack_overflow::without_crash(context)
        }));
        let of_calls = self.of_calls();
        match &context.process.crash {
            Some(crash) => findings.extend(self.with_crash(crash, of_calls)),
            None => findings.extend(of_calls.into_iter().map(|found| found.finding)),
        }

        let has_other_cause = findings
            .iter()
            .any(|finding| finding.cause.is_some() || finding.kind != Kind::HostAssert);
        findings.extend(self.of_hazards(has_other_cause));

        let mut kept: Vec<Finding> = Vec::new();
        for finding in findings {
            if !kept.iter().any(|earlier| is_same(earlier, &finding)) {
                kept.push(finding);
            }
        }
        kept
    }

    pub(crate) fn of_kernel(&mut self, fault: &KernelFault) -> Finding {
        let scene = Scene::new(self.context, fault);
        let rules = self.rules.kernel;
        let explained = self.attempt(format!("why {} went wrong", scene.kernel()), || {
            rules.iter().find_map(|rule| rule(&scene))
        });
        let mut finding =
            scene.conclude(explained.unwrap_or_else(|| unexplained_crash::in_kernel(&scene)));
        trail::attach(&mut finding, &fault.trail, self.context.sources);
        trail::sort_indices(&mut finding, &fault.trail);
        finding
    }

    /// A launch or a copy that has gone wrong leaves its results unset, which is then no news.
    fn of_hazards(&mut self, has_other_cause: bool) -> Vec<Finding> {
        let context = self.context;
        let process = context.process;
        let mut findings = Vec::new();
        for race in &process.stream_races {
            findings.extend(self.attempt("the order of streams".into(), || {
                Some(stream_race::describe(context, race))
            }));
        }
        for fault in &process.kernel_faults {
            let is_news = !has_other_cause || !matches!(fault.problem, Problem::Unset { .. });
            if fault.problem.is_a_hazard()
                && !fault.ended_the_run
                && is_news
                && hazards::is_to_be_told(process, fault)
            {
                let mut finding = self.of_kernel(fault);
                details::add_launch(&mut finding, &fault.launch);
                findings.push(finding);
            }
        }
        for result in process.unset_results.iter().filter(|_| !has_other_cause) {
            if hazards::is_result_to_be_told(process, &result.source) {
                findings.extend(self.attempt("an unset result".into(), || {
                    Some(uninitialized_value::in_result(context, result))
                }));
            }
        }
        findings
    }

    /// In the order of the calls.
    fn of_calls(&mut self) -> Vec<AtCall> {
        let (context, rules) = (self.context, self.rules);
        let subject = |call: &Call| {
            format!(
                "what is wrong with {}{}",
                words::call(call),
                words::at(&call.stack)
            )
        };
        let mut found = Vec::new();
        for call in &context.process.misuses {
            let ask = || rules.misuse.iter().find_map(|rule| rule(context, call));
            if let Some(finding) = self.attempt(subject(call), ask) {
                found.push(AtCall {
                    call: call.clone(),
                    finding,
                });
            }
        }
        for failure in &context.process.failures {
            let call = &failure.call;
            // What a failed allocation left in its pointer may look like any other mistake.
            if ignored_failure::uses_what_failed(context, call) {
                continue;
            }
            let ask = || rules.failure.iter().find_map(|rule| rule(context, failure));
            if let Some(finding) = self.attempt(subject(call), ask) {
                found.push(AtCall {
                    call: call.clone(),
                    finding,
                });
            }
        }
        for fault in context
            .process
            .kernel_faults
            .iter()
            .filter(|fault| !fault.problem.is_a_hazard() || fault.ended_the_run)
        {
            let call = Call {
                sequence: fault.launch.sequence,
                role: Role::Launch,
                ..Call::default()
            };
            let finding = self.of_kernel(fault);
            found.push(AtCall { call, finding });
        }
        let explained: Vec<_> = found.iter().map(|found| found.call.sequence).collect();
        let ask = || ignored_failure::without_crash(context, &explained);
        if let Some((call, finding)) = self.attempt("whether failed calls were noticed".into(), ask)
        {
            found.push(AtCall {
                call: call.clone(),
                finding,
            });
        }

        for stray in &context.process.strays {
            let ask = || rules.stray.iter().find_map(|rule| rule(context, stray));
            let subject = format!("what is wrong with the access{}", words::at(&stray.stack));
            if let Some(finding) = self.attempt(subject, ask) {
                let call = Call {
                    sequence: stray.sequence,
                    stack: stray.stack.clone(),
                    trail: stray.trail.clone(),
                    ..Call::default()
                };
                found.push(AtCall { call, finding });
            }
        }

        // An access of the CPU's has the number of the call before it, and so stays after that.
        found.sort_by_key(|found| found.call.sequence);
        for AtCall { call, finding } in &mut found {
            details::add(finding, context.process, Some(call));
            if finding.kernel.is_none() {
                trail::attach(finding, &call.trail, context.sources);
                trail::sort_indices(finding, &call.trail);
            }
        }
        for fault in &context.process.kernel_faults {
            let is_its_own = |found: &&mut AtCall| {
                found.finding.kernel.is_some() && found.call.sequence == fault.launch.sequence
            };
            for found in found.iter_mut().filter(is_its_own) {
                details::add_launch(&mut found.finding, &fault.launch);
            }
        }
        put_known_cause_first(&mut found);
        found
    }

    fn with_crash(&mut self, crash: &Crash, mut earlier: Vec<AtCall>) -> Vec<Finding> {
        let (context, rules) = (self.context, self.rules.crash);
        let own = self.attempt("why the program crashed".into(), || {
            rules.iter().find_map(|rule| rule(context, crash))
        });
        // A kernel's fault is no consequence of a later call's.
        let mut place = 0;
        let mut root = match take_earlier_cause(context, crash, own.as_ref(), &mut earlier) {
            Some(AtCall { call, finding }) => {
                let is_earlier_fault = |found: &AtCall| {
                    let is_a_fault =
                        found.finding.kernel.is_some() || is_a_stray(context, &found.call);
                    (is_a_fault || is_a_stray(context, &call))
                        && found.call.sequence < call.sequence
                };
                if earlier.iter().any(is_earlier_fault) {
                    place = earlier.partition_point(|found| found.call.sequence <= call.sequence);
                }
                finding
            }
            None => {
                let mut own = own.unwrap_or_else(|| unexplained_crash::describe(context, crash));
                details::add(&mut own, context.process, None);
                trail::attach(&mut own, &crash.trail, context.sources);
                trail::sort_indices(&mut own, &crash.trail);
                own
            }
        };
        circumstances::describe(&mut root, crash);

        let mut findings: Vec<_> = earlier.into_iter().map(|found| found.finding).collect();
        // A failure that explains the crash speaks for the failures that followed it.
        if matches!(
            root.kind,
            Kind::IgnoredFailure | Kind::UseAfterFork | Kind::SizeOverflow
        ) {
            findings.retain(|finding| finding.kind != Kind::IgnoredFailure);
        }
        let says_little =
            root.cause.is_none() && matches!(root.kind, Kind::UnexplainedCrash | Kind::NullPointer);
        if says_little || root.may_be_a_consequence {
            findings.push(root);
        } else {
            findings.insert(place.min(findings.len()), root);
        }
        findings
    }
}

/// One mistake may show twice. If only the later finding can tell the line, and that is on the first one's
/// trail, then it says more.
fn put_known_cause_first(found: &mut [AtCall]) {
    let Some((first, later)) = found
        .split_first()
        .filter(|(first, _)| first.finding.cause.is_none())
    else {
        return;
    };
    let is_on_its_trail = |other: &AtCall| {
        first
            .finding
            .trail
            .iter()
            .any(|line| Some(&line.at) == other.finding.cause.as_ref())
    };
    if let Some(index) = later.iter().position(is_on_its_trail) {
        found[..index + 2].rotate_right(1);
    }
}

/// The earlier finding that the crash follows from, if any. `own` is what the crash itself suggests.
fn take_earlier_cause(
    context: &RunContext,
    crash: &Crash,
    own: Option<&Finding>,
    earlier: &mut Vec<AtCall>,
) -> Option<AtCall> {
    let mut take = |is_it: &dyn Fn(&Call) -> bool| {
        let position = earlier.iter().position(|found| is_it(&found.call))?;
        Some(earlier.remove(position))
    };
    let signal = circumstances::signal(crash.signal);
    let died_later = text!(
        "the program later died of {signal}{}",
        words::at(&crash.stack)
    );

    if let Some(AtCall { call, mut finding }) = take(&|call| is_inside(crash, call)) {
        finding.note(text!(
            "the program then died inside {} of {signal}",
            words::call(&call)
        ));
        return Some(AtCall { call, finding });
    }
    // A copy that overran can leave any value anywhere, so most of what the crash suggests is then in doubt.
    let stands_alone =
        own.is_some_and(|own| crash.overflow.is_some() || own.kind == Kind::DevicePointerOnHost);
    if !stands_alone
        && let Some(AtCall { call, mut finding }) = take(&|call| is_a_stray(context, call))
    {
        finding.note(text!("{died_later}, probably because of this"));
        return Some(AtCall { call, finding });
    }
    if !stands_alone
        && let Some(AtCall { call, mut finding }) = take(&|call| did_damage(context, call))
    {
        finding.note(text!(
            "{died_later}, probably because of what was overwritten"
        ));
        return Some(AtCall { call, finding });
    }
    if let Some(last) = context.last_straw()
        && let Some(AtCall { call, mut finding }) =
            take(&|call| call.sequence == last.call.sequence && call.result.is_some())
    {
        finding.note(text!(
            "the program saw the failure, and ended itself with {signal}{}",
            words::at(&crash.stack)
        ));
        return Some(AtCall { call, finding });
    }
    let may_follow = own.is_none_or(|own| own.may_be_a_consequence);
    // A program that tests its calls gives up after any that fails.
    let gave_up = matches!(crash.trigger, Trigger::Raised) && crash.abort_message.is_none();
    let makes_data = |call: &Call| {
        matches!(call.role, Role::Launch | Role::Transfer | Role::Allocate(_))
            || (gave_up && call.result.is_some())
    };
    if may_follow && let Some(AtCall { call, mut finding }) = take(&makes_data) {
        finding.note(text!("{died_later}, which may well follow from this"));
        let site = crash.stack.user_location();
        finding.mark(context.sources.label(site, &[], "the program died here"));
        return Some(AtCall { call, finding });
    }
    None
}

fn is_inside(crash: &Crash, call: &Call) -> bool {
    if let Role::Free(_) = call.role {
        return call.result.is_none() && call.stack.user_frame() == crash.stack.user_frame();
    }
    // A call of the C library's has the number of the CUDA call before it.
    let is_its_turn = crash
        .call
        .as_ref()
        .is_some_and(|current| current.sequence == call.sequence);
    is_its_turn && call.stack.user_location() == crash.stack.user_location()
}

fn is_a_stray(context: &RunContext, call: &Call) -> bool {
    let mut strays = context.process.strays.iter();
    call.function.is_empty() && strays.any(|stray| stray.stack == call.stack)
}

fn did_damage(context: &RunContext, call: &Call) -> bool {
    let failures = &context.process.failures;
    let was_refused = failures
        .iter()
        .any(|failure| failure.call.sequence == call.sequence);
    !was_refused
        && call
            .operands
            .iter()
            .any(|operand| operand.written && operand.overruns())
}

/// Whether the two are about one mistake.
pub(crate) fn is_same(first: &Finding, second: &Finding) -> bool {
    if first.kind != second.kind {
        return false;
    }
    if first.cause.is_some() {
        return first.cause == second.cause;
    }
    let instruction = |finding: &Finding| {
        let frame = finding.stack.user_frame()?;
        Some((frame.module.clone(), frame.offset))
    };
    let is_same_block = first.block.is_some() && first.block == second.block;
    // `x[i] += 1` is a read and a write.
    let is_same_access =
        first.kind == Kind::HostOutOfBounds && first.site.is_some() && first.site == second.site;
    is_same_block || is_same_access || instruction(first) == instruction(second)
}
