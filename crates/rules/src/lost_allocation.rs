//! A helper that allocates into its own copy of a pointer, so that its caller's pointer is never set.

use cuwhy_cuda::{Address, Bytes};
use cuwhy_evidence::mistakes::{CallSite, LostAllocation, Usage};
use cuwhy_evidence::{Crash, Failure, Operand, OriginMaking, Trail, ValueOrigin};

use crate::context::RunContext;
use crate::functions::plain_function;
use crate::kernel::Scene;
use crate::source::Sources;
use crate::{Finding, Kind, Repair, cuda_errors, usage, words};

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
        Some(argument) => text!("`{argument}` is {state}"),
        None => "the caller's pointer does not change".into(),
    };
    let message = text!(
        "{subject}: `{}` allocates into its own copy of the pointer",
        words::function(&helper.function)
    );
    let mut finding = Finding::unplaced(kind, message);

    let copy = text!("`{parameter}` is a copy of the caller's pointer");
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
    finding.helped(text!(
        "take the pointer by reference (`*&{parameter}`), or in C take its address, or return the new pointer"
    ))
}

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let value = crash.pointer.as_ref().and_then(|pointer| pointer.value);
    let finding = from_trail(context.sources, &crash.trail, value, usage::of_crash(crash))?;
    Some(finding.seen_at(&crash.stack))
}

pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let call = &failure.call;
    let is_lost = |operand: &&Operand| {
        loss_in(&call.trail).is_some_and(|origin| origin.argument == Some(operand.argument))
    };
    let operand = call.operands.iter().find(is_lost)?;
    if !context.matters(failure) || operand.length == Bytes::ZERO {
        return None;
    }
    let usage = usage::of_operand(call, operand);
    let mut finding = from_trail(context.sources, &call.trail, Some(operand.address), usage)?;
    finding.note(cuda_errors::refusal(failure, "moved no bytes"));
    Some(finding.seen_at(&call.stack))
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let pointer = scene.outside_access()?.pointer;
    let finding = from_trail(
        scene.context.sources,
        &scene.fault.trail,
        pointer,
        scene.usage(),
    )?;
    Some(finding.seen_at(&scene.stack))
}

fn loss_in(trail: &Trail) -> Option<&ValueOrigin> {
    let mut origins = trail.origins.iter();
    origins.find(|origin| matches!(origin.making, OriginMaking::LostAllocation { .. }))
}

fn from_trail(
    sources: &Sources,
    trail: &Trail,
    pointer: Option<Address>,
    usage: Usage,
) -> Option<Finding> {
    let origin = loss_in(trail)?;
    let OriginMaking::LostAllocation {
        helper,
        parameter,
        allocator,
        allocation,
    } = &origin.making
    else {
        return None;
    };
    let facts = LostAllocation {
        helper: CallSite {
            function: plain_function(helper).into(),
            line: origin.caller.clone(),
        },
        parameter: parameter.clone(),
        parameter_line: origin.at.clone(),
        allocation: CallSite {
            function: allocator.clone(),
            line: Some(allocation.clone()),
        },
        argument: origin.name.clone(),
        is_null: pointer == Some(Address::NULL),
        usage: Some(usage),
    };
    let mut finding = word(sources, &facts);
    finding.note(text!(
        "`{allocator}` at {} did succeed",
        words::place(allocation)
    ));
    Some(finding)
}
