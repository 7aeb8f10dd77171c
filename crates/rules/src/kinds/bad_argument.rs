use cuwhy_evidence::{Call, Crash, Failure, Memory, Origin, Place, Pointer, Role, Trigger};

use crate::diagnosis::Context;
use crate::source::{self, root_of};
use crate::words::{self, quoted};
use crate::{Finding, Kind, Repair, cuda_errors};

pub(super) const EXPLANATION: &str = "\
A CUDA function was given a value where it needs the address of a variable.

cudaMalloc must change your pointer, so it takes the pointer's address. A cast to `void **` hides a missing `&`:

    cudaMalloc((void **)d_x, bytes);           // should be &d_x

cudaLaunchKernel takes the address of every argument, also of those that are pointers:

    void *arguments[] = {d_x, &n};             // should be &d_x";

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let call = crash.call.as_ref()?;
    let output = crash.pointer.as_ref().filter(|it| {
        it.passed_to
            .as_ref()
            .is_some_and(|(_, position)| *position == 0)
    });
    output
        .and_then(|pointer| missing_ampersand(context, call, Some(pointer)))
        .or_else(|| launch_argument(context, crash, call))
}

/// With a pointer that is NULL the call fails, and does not crash.
pub(crate) fn rejected(context: &Context, failure: &Failure) -> Option<Finding> {
    let is_null = failure
        .call
        .arguments
        .first()
        .is_some_and(|it| it.value == 0)
        && failure.error() == cuda_errors::INVALID_VALUE;
    missing_ampersand(context, &failure.call, None).filter(|_| is_null && context.matters(failure))
}

fn missing_ampersand(context: &Context, call: &Call, pointer: Option<&Pointer>) -> Option<Finding> {
    let (sources, site) = (context.sources, call.stack.user_location());
    let written = site.and_then(|at| {
        source::arguments(sources.code(at)?, &call.function)?
            .first()
            .copied()
    });
    let block = pointer.and_then(|it| it.target.live_block());
    let is_on_the_gpu = block.is_some_and(|block| block.memory == Memory::Device);
    let is_cast = written.is_some_and(|it| it.contains("void") && !it.contains('&'));
    let is_address = pointer
        .and_then(|it| it.pointee.as_ref())
        .is_some_and(|it| it.type_name.ends_with('*'));
    let is_from_a_call =
        pointer.is_some_and(|it| matches!(it.origin, Origin::Returned { .. }) && it.name.is_none());
    if !matches!(call.role, Role::Allocate(_))
        || written.is_some_and(|it| it.contains('&'))
        || !is_on_the_gpu && (!is_cast || is_address || is_from_a_call)
    {
        return None;
    }
    let name = written
        .and_then(|it| it.rsplit(')').find(|part| !part.is_empty()))
        .map(str::trim)
        .filter(|it| !it.contains('('))
        .or(pointer.and_then(|it| it.name.as_deref()));
    let message = format!(
        "`{}` is given the value of {}, and needs its address",
        call.function,
        quoted(name, "a pointer")
    );
    let mut finding = Finding::new(Kind::BadArgument, message, &call.stack);
    finding.blame(sources.label(site, &[name.unwrap_or_default()], "the `&` is missing"));
    finding.note(format!(
        "`{}` stores the new block's address where its first argument points",
        call.function
    ));
    finding
        .notes
        .extend(block.map(|block| format!("that is in {}", words::block(block))));
    if let Some(name) = name {
        finding.repair(
            sources,
            &Repair::AddAmpersand {
                function: call.function.clone(),
                name: name.into(),
            },
        );
    }
    Some(finding.helped("put `&` before the pointer"))
}

fn launch_argument(context: &Context, crash: &Crash, call: &Call) -> Option<Finding> {
    let ((index, array), Trigger::Memory { address, place, .. }) =
        (crash.launch_argument.as_ref()?, &crash.trigger)
    else {
        return None;
    };
    let variable = if let Place::Variable { variable, .. } = array {
        Some(variable)
    } else {
        None
    };
    let subject = quoted(
        variable.map(|it| it.name.as_str()),
        "the array of arguments",
    );
    let is_missing = array.room().is_some_and(|room| room / 8 <= *index as u64);
    let message = match is_missing {
        true => format!("{subject} has fewer entries than the kernel has parameters"),
        false => {
            format!(
                "entry {index} of {subject} is an argument's value, and `{}` needs its address",
                call.function
            )
        }
    };
    let mut finding = Finding::new(Kind::BadArgument, message, &crash.stack);
    let sources = context.sources;
    let launch = sources.label(
        call.stack.user_location(),
        &[&call.function],
        "this reads each argument through the array",
    );
    if let Some((at, name)) =
        variable.and_then(|it| Some((it.declared.as_ref()?, root_of(&it.name))))
    {
        let sets_it =
            |(_, code): &(_, &str)| source::find(code, &format!("{name}[{index}] =")).is_some();
        let line = call
            .stack
            .0
            .iter()
            .filter_map(|frame| frame.location.as_ref())
            .find_map(|at| sources.above(at).find(sets_it));
        finding.blame(sources.label(
            Some(line.as_ref().map_or(at, |(at, _)| at)),
            &[name],
            format!("entry {index} must be the address of a variable"),
        ));
        finding.mark(launch);
    } else {
        finding.blame(launch);
    }
    finding
        .notes
        .extend((!is_missing).then(|| match place.live_block() {
            Some(block) => format!(
                "it points into {}, which the CPU can't read",
                words::block(block)
            ),
            None => format!("it holds {address:#x}, which is no variable's address"),
        }));
    Some(finding.helped("give one entry for each parameter, each with `&`, also for pointers"))
}
