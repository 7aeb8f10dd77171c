//! A helper that allocates into its own copy of a pointer, so that its caller's pointer is never set.

use cuwhy_evidence::{AllocationSite, Crash, Failure, Location, Origin, Place, Stack, Trigger};

use crate::diagnosis::Context;
use crate::kernel::Scene;
use crate::kinds::null_pointer;
use crate::reading::{self, last_name, plain_function};
use crate::source::{self, Sources};
use crate::{Finding, Kind, circumstances, words};

struct Loss<'a> {
    site: &'a AllocationSite,
    helper: &'a str,
    signature: Location,
    parameter: String,
    call: &'a Location,
    argument: &'a str,
}

fn loss<'a>(sources: &'a Sources, site: &'a AllocationSite) -> Option<Loss<'a>> {
    let mut users = site.stack.0.iter().filter(|frame| frame.is_users);
    let (inner, call) = (users.next()?, users.next()?.location.as_ref()?);
    let (at, helper) = (
        inner.location.as_ref()?,
        plain_function(inner.function.as_deref()?),
    );
    let (code, (signature, parameters)) = (sources.code(at)?, sources.signature(at, helper)?);
    let is_set = |name: &str| match source::arguments(code, &site.allocator)
        .filter(|_| site.allocator.starts_with("cu"))
    {
        Some(arguments) => arguments
            .first()
            .is_some_and(|first| reading::takes_address(first, name)),
        None => code.trim_start().starts_with(name) && reading::assigned(code, name).is_some(),
    };
    let position = parameters
        .iter()
        .position(|it| it.contains('*') && !it.contains('&') && is_set(last_name(it)))?;
    let argument = *source::arguments(sources.code(call)?, helper)?.get(position)?;
    let name = last_name(argument);
    let sets_it = |(_, code): (u32, &str)| {
        reading::takes_address(code, argument) && !code.contains(&format!("*&{argument}"))
            || !code.trim_start().starts_with('*')
                && reading::assigned(code, name).is_some_and(|value| !reading::is_null(value))
    };
    let start = sources
        .above(call)
        .find(|(_, code)| code.starts_with('}'))
        .map_or(0, |(at, _)| at.line);
    let mut caller = sources
        .all_code(&call.file)
        .skip(start as usize)
        .take_while(|(_, code)| !code.starts_with('}'));
    let parameter = last_name(&parameters[position]).into();
    (!name.is_empty() && !caller.any(sets_it)).then_some(Loss {
        site,
        helper,
        signature,
        parameter,
        call,
        argument,
    })
}

/// `names` are those that the bad pointer is known to have had.
fn find(
    context: &Context,
    stack: &Stack,
    names: &[String],
    is_null: bool,
    usage: String,
) -> Option<Finding> {
    let sources = context.sources;
    let losses: Vec<_> = context
        .process
        .allocation_sites
        .iter()
        .filter_map(|site| loss(sources, site))
        .collect();
    let mut lines = stack
        .0
        .iter()
        .filter(|frame| frame.is_users)
        .filter_map(|frame| sources.code(frame.location.as_ref()?));
    let on_line = |code: &str| {
        losses
            .iter()
            .rev()
            .find(|it| source::find(code, it.argument).is_some())
    };
    let named = losses
        .iter()
        .find(|it| names.iter().any(|name| name == it.argument));
    let Loss {
        site,
        helper,
        signature,
        parameter,
        call,
        argument,
    } = named.or_else(|| lines.find_map(on_line))?;
    let (kind, state) = if is_null {
        (Kind::NullPointer, "still NULL")
    } else {
        (Kind::UninitializedPointer, "never set")
    };
    let mut finding = Finding::new(
        kind,
        format!("`{argument}` is {state}: `{helper}` allocates into its own copy of the pointer"),
        stack,
    );
    finding.blame(sources.label(
        Some(signature),
        &[parameter],
        format!("`{parameter}` is a copy of the caller's pointer"),
    ));
    finding.mark(sources.label(
        site.stack.user_location(),
        &[parameter],
        "this sets only the copy, which is lost at the return",
    ));
    finding.mark(sources.label(
        Some(call),
        &[argument],
        "passed by value, so it does not change",
    ));
    finding.mark(sources.label(stack.user_location(), &[], usage));
    finding.note(format!(
        "`{}`{} did succeed",
        site.allocator,
        words::at(&site.stack)
    ));
    Some(finding.helped(format!(
        "take the pointer by reference (`*&{parameter}`), or in C take its address, or return the new pointer"
    )))
}

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let Trigger::Memory { address, .. } = crash.trigger else {
        return None;
    };
    let pointer = crash.pointer.as_ref();
    let is_null = pointer
        .and_then(|it| it.value)
        .map_or(address < null_pointer::FIRST_PAGE, |value| value == 0);
    let is_unset = pointer.is_some_and(|it| matches!(it.origin, Origin::Unset(_)));
    let is_from_elsewhere = pointer
        .is_some_and(|it| matches!(it.origin, Origin::Returned { .. } | Origin::PastArguments));
    let usage = format!("the CPU {} through it here", circumstances::verb(crash));
    ((is_null || is_unset) && !is_from_elsewhere).then(|| {
        find(
            context,
            &crash.stack,
            pointer.map_or(&[], |it| &it.names),
            !is_unset,
            usage,
        )
    })?
}

pub(crate) fn rejected(context: &Context, failure: &Failure) -> Option<Finding> {
    let operand = failure
        .call
        .operands
        .iter()
        .find(|it| it.place == Place::Unmapped && it.length > 0)?;
    let usage = "so this failed, and moved no bytes".into();
    context.matters(failure).then(|| {
        find(
            context,
            &failure.call.stack,
            operand.name.as_slice(),
            operand.address == 0,
            usage,
        )
    })?
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let access = scene.access().filter(|it| {
        it.object.is_none() && it.place == Place::Unmapped && scene.parameter().is_some()
    })?;
    let found = find(
        scene.context,
        &scene.fault.launch.stack,
        &[],
        access.pointer == Some(0),
        "given to the kernel here".into(),
    )?;
    let Finding {
        site,
        function,
        stack,
        ..
    } = scene.finding(Kind::NullPointer, String::new());
    let mut finding = Finding {
        site,
        function,
        stack,
        ..found
    };
    finding.mark(scene.site_label("used here"));
    Some(finding)
}
