//! A helper that allocates into its own copy of a pointer, so that its caller's pointer is never set.

use cuwhy_cuda::{Address, Bytes, HostAddress};
use cuwhy_evidence::mistakes::{CallSite, LostAllocation, Usage};
use cuwhy_evidence::{AllocationSite, Crash, Failure, Location, Origin, Place, Stack, Trigger};

use crate::context::RunContext;
use crate::kernel::Scene;
use crate::reading::{self, last_name, plain_function};
use crate::source::{self, Sources};
use crate::usage::FIRST_PAGE;
use crate::{Finding, Kind, Repair, cuda_errors, functions, usage, words};

pub(crate) fn word(sources: &Sources, facts: &LostAllocation) -> Finding {
    let LostAllocation {
        helper,
        parameter,
        allocation,
        ..
    } = facts;
    let (kind, state) = if facts.is_null {
        (Kind::NullPointer, "still NULL")
    } else {
        (Kind::UninitializedPointer, "never set")
    };
    let subject = match &facts.argument {
        Some(argument) => format!("`{argument}` is {state}"),
        None => "the caller's pointer does not change".into(),
    };
    let message = format!(
        "{subject}: `{}` allocates into its own copy of the pointer",
        helper.function
    );
    let mut finding = Finding::unplaced(kind, message);

    let copy = format!("`{parameter}` is a copy of the caller's pointer");
    finding.blame(sources.label(Some(&facts.parameter_line), &[parameter], copy));
    finding.mark(sources.label(
        allocation.line.as_ref(),
        &[&allocation.function, parameter],
        "this sets only the copy, which is lost at the return",
    ));
    finding.mark(sources.label(
        helper.line.as_ref(),
        &[facts.argument.as_deref().unwrap_or_default()],
        "passed by value, so it does not change",
    ));
    if let Some(usage) = &facts.usage {
        finding.mark(sources.handover_label(usage, "the caller's pointer"));
        finding.mark(sources.used_here(usage));
    }
    // C has no references.
    if !facts.parameter_line.file.ends_with(".c") {
        let repair = Repair::replace(&format!("*{parameter}"), &format!("*&{parameter}"));
        finding.repairs.push(repair);
    }
    finding.helped(format!(
        "take the pointer by reference (`*&{parameter}`), or in C take its address, or return the new pointer"
    ))
}

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let Trigger::Memory { address, .. } = crash.trigger else {
        return None;
    };
    let pointer = crash.pointer.as_ref();
    let is_null = match pointer.and_then(|pointer| pointer.value) {
        Some(value) => value == Address::NULL,
        None => address < HostAddress(FIRST_PAGE),
    };
    let is_unset = match pointer.map(|pointer| &pointer.origin) {
        Some(Origin::Returned { .. } | Origin::PastArguments) => return None,
        Some(Origin::Unset(_)) => true,
        _ => false,
    };
    if !is_null && !is_unset {
        return None;
    }
    let names = pointer
        .map(|pointer| pointer.names.as_slice())
        .unwrap_or_default();
    let finding = find(
        context,
        &crash.stack,
        names,
        !is_unset,
        usage::of_crash(crash),
    )?;
    Some(finding.seen_at(&crash.stack))
}

pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let call = &failure.call;
    let mut operands = call.operands.iter();
    let operand = operands
        .find(|operand| operand.place == Place::Unmapped && operand.length > Bytes::ZERO)?;
    if !context.matters(failure) {
        return None;
    }
    let usage = usage::of_operand(call, operand);
    let mut finding = find(
        context,
        &call.stack,
        operand.name.as_slice(),
        operand.address == Address::NULL,
        usage,
    )?;
    finding.note(cuda_errors::refusal(failure, "moved no bytes"));
    Some(finding.seen_at(&call.stack))
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let access = scene.outside_access()?;
    if access.place != Place::Unmapped || scene.parameter().is_none() {
        return None;
    }
    let is_null = access.pointer == Some(Address::NULL);
    let finding = find(
        scene.context,
        &scene.fault.launch.stack,
        &[],
        is_null,
        scene.usage(),
    )?;
    Some(finding.seen_at(&scene.stack))
}

/// `names` are those that the bad pointer is known to have had. Without one of them, the caller's
/// pointer must be on one of the stack's lines.
fn find(
    context: &RunContext,
    stack: &Stack,
    names: &[String],
    is_null: bool,
    usage: Usage,
) -> Option<Finding> {
    let sources = context.sources;
    let sites = context.process.allocation_sites.iter();
    let losses: Vec<_> = sites.filter_map(|site| loss_at(sources, site)).collect();
    let is_named = |loss: &&LostAllocation| {
        loss.argument
            .as_ref()
            .is_some_and(|name| names.contains(name))
    };
    let on_line = |code: &str| {
        losses.iter().rfind(|loss| {
            source::find(code, loss.argument.as_deref().unwrap_or_default()).is_some()
        })
    };
    let users = stack.0.iter().filter(|frame| frame.is_users);
    let mut lines = users.filter_map(|frame| sources.code(frame.location.as_ref()?));
    let loss = losses
        .iter()
        .find(is_named)
        .or_else(|| lines.find_map(on_line))?;

    let facts = LostAllocation {
        is_null,
        usage: Some(usage),
        ..loss.clone()
    };
    let mut finding = word(sources, &facts);
    if let Some(line) = &facts.allocation.line {
        finding.note(format!(
            "`{}` at {} did succeed",
            facts.allocation.function,
            words::line(line)
        ));
    }
    Some(finding)
}

/// Reads from the source whether an allocation goes into a parameter, and the caller sets its pointer
/// in no other way.
fn loss_at(sources: &Sources, site: &AllocationSite) -> Option<LostAllocation> {
    let mut users = site.stack.0.iter().filter(|frame| frame.is_users);
    let helper_frame = users.next()?;
    let call_line = users.next()?.location.as_ref()?;
    let allocation_line = helper_frame.location.as_ref()?;
    let helper = plain_function(helper_frame.function.as_deref()?);
    let code = sources.code(allocation_line)?;
    let (parameter_line, parameters) = sources.signature(allocation_line, helper)?;

    let position = parameters.iter().position(|parameter| {
        let is_copied_pointer = parameter.contains('*') && !parameter.contains('&');
        is_copied_pointer && allocates_into(code, &site.allocator, last_name(parameter))
    })?;
    let argument = *source::arguments(sources.code(call_line)?, helper)?.get(position)?;
    if last_name(argument).is_empty() || is_set_by_caller(sources, call_line, argument) {
        return None;
    }
    Some(LostAllocation {
        helper: CallSite {
            function: helper.into(),
            line: Some(call_line.clone()),
        },
        parameter: last_name(&parameters[position]).into(),
        parameter_line,
        allocation: CallSite {
            function: site.allocator.clone(),
            line: Some(allocation_line.clone()),
        },
        argument: Some(argument.into()),
        is_null: false,
        usage: None,
    })
}

fn allocates_into(code: &str, allocator: &str, name: &str) -> bool {
    if let Some(position) = functions::result_argument(allocator)
        && let Some(arguments) = source::arguments(code, allocator)
    {
        return arguments
            .get(position)
            .is_some_and(|result| reading::takes_address(result, name));
    }
    code.trim_start().starts_with(name) && reading::assigned(code, name).is_some()
}

/// Whether any line of the function round `call` may give the pointer a value.
fn is_set_by_caller(sources: &Sources, call: &Location, pointer: &str) -> bool {
    let ends_a_function = |code: &str| code.starts_with('}');
    let previous_end = sources.above(call).find(|(_, code)| ends_a_function(code));
    let lines_before = previous_end.map_or(0, |(at, _)| at.line as usize);
    let lines = sources
        .all_code(&call.file)
        .skip(lines_before)
        .map(|(_, code)| code);
    lines.take_while(|code| !ends_a_function(code)).any(|code| {
        let gives_address =
            reading::takes_address(code, pointer) && !code.contains(&format!("*&{pointer}"));
        let value = reading::assigned(code, last_name(pointer));
        let assigns = !code.trim_start().starts_with('*')
            && value.is_some_and(|value| !reading::is_null(value));
        gives_address || assigns
    })
}
