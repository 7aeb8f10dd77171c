use cuwhy_cuda::{Bytes, Error};
use cuwhy_evidence::mistakes::{Buffer, CallSite, FillValue, MissingAmpersand, WideFill};
use cuwhy_evidence::{
    ArgumentFault, Call, Crash, Failure, Memory, Operand, Origin, OriginMaking, Place, Pointer,
    Problem, Role, Side, TrailTopic, Trigger,
};

use crate::context::RunContext;
use crate::kernel::Scene;
use crate::source::{self, Sources, root_of};
use crate::words::{self, quoted};
use crate::{Finding, Kind, Repair, Severity, Text, circumstances, cuda_errors, trail};

pub(super) const EXPLANATION: &str = "\
A CUDA function was given an argument that it can't use.

It may be a stream that was never created, a pointer to no memory, or the number of a GPU that is not there. Most often
it is a value where the address of a variable is needed.

cudaMalloc must change your pointer, so it takes the pointer's address. A cast to `void **` hides a missing `&`:

    cudaMalloc((void **)d_x, bytes);           // should be &d_x

cudaLaunchKernel takes the address of every argument, also of those that are pointers:

    void *arguments[] = {d_x, &n};             // should be &d_x";

const POINTER_SIZE: u64 = 8;

pub(super) fn word_missing_ampersand(sources: &Sources, facts: &MissingAmpersand) -> Finding {
    let function = &facts.call.function;
    let pointer = facts.pointer.as_deref();
    let message = text!(
        "`{function}` is given the value of {}, and needs its address",
        quoted(pointer, "a pointer")
    );
    let mut finding = Finding::unplaced(Kind::BadArgument, message);
    finding.blame(sources.label(
        facts.call.line.as_ref(),
        &[pointer.unwrap_or_default()],
        "the `&` is missing",
    ));
    finding.note(text!(
        "`{function}` stores the new block's address where its first argument points"
    ));
    if let Some(target) = &facts.target {
        finding.note(text!("that is in {}", words::buffer(target)));
    }
    if !facts.is_an_element
        && let Some(name) = pointer
    {
        finding.repairs.push(Repair::AddAmpersand {
            function: function.clone(),
            name: name.into(),
        });
    }
    finding.helped("put `&` before the pointer")
}

pub(super) fn word_wide_fill(sources: &Sources, facts: &WideFill) -> Finding {
    let function = words::function(&facts.call.function);
    let cannot_store = |value: Text| {
        let message =
            text!("`{function}` sets each byte, so it can't store {value} in each element");
        Finding::unplaced(Kind::BadArgument, message)
            .helped("fill it with a loop, a kernel or `thrust::fill`")
    };
    let mut finding = match facts.value {
        FillValue::Float(0.0) => {
            let message =
                text!("`{function}` takes a byte; 0.0 works only because all of its bytes are 0");
            Finding::unplaced(Kind::BadArgument, message)
                .graded(Severity::Advice)
                .helped("write 0")
        }
        FillValue::Float(value) => cannot_store(text!("{value:?}")),
        FillValue::Integer(value) => cannot_store(words::data(value)),
    };
    finding.blame(sources.call_label(&facts.call, "only one byte of the value is used"));
    finding
}

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let call = crash.call.as_ref()?;
    if let Some((_, 0)) = circumstances::passed_to(crash)
        && let Some(finding) = missing_ampersand(context, call, crash.pointer.as_ref())
    {
        return Some(finding);
    }
    launch_argument(context, crash, call)
}

/// With a pointer that is NULL the call fails, and does not crash.
pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let is_null = failure.call.arguments.first()?.value == 0;
    if !is_null || failure.error() != Error::InvalidValue || !context.matters(failure) {
        return None;
    }
    missing_ampersand(context, &failure.call, None)
}

/// For an argument that is wrong in itself, and fits no other kind.
pub(crate) fn refused(context: &RunContext, failure: &Failure) -> Option<Finding> {
    if !context.did_harm(failure) {
        return None;
    }
    let call = &failure.call;
    let (position, what, help) = match failure.refused {
        Some(refused) => {
            let (what, help) =
                word_fault(refused.fault, call.arguments.get(refused.position)?.value);
            (refused.position, what, help)
        }
        None => {
            let operand = call
                .operands
                .iter()
                .find(|operand| leads_nowhere(failure, operand))?;
            let what = text!(
                "{}, which points to no memory that CUDA knows",
                quoted(operand.name.as_deref(), "a pointer")
            );
            (
                operand.argument,
                what,
                "give it an address that lies in an allocation",
            )
        }
    };
    let message = text!(
        "the {} argument of {} is {what}",
        words::ordinal(position),
        words::call(call)
    );
    let mut finding = Finding::new(Kind::BadArgument, message, &call.stack).helped(help);
    let sources = context.sources;
    finding.mark(sources.call_label(&CallSite::of_call(call), "refused here"));
    match call
        .trail
        .origins
        .iter()
        .find(|origin| origin.argument == Some(position))
    {
        Some(origin) if origin.making == OriginMaking::Unset => {
            trail::blame_number(&mut finding, origin, sources)
        }
        Some(origin)
            if matches!(origin.making, OriginMaking::Constant(_)) && failure.refused.is_some() =>
        {
            trail::blame_beside(
                &mut finding,
                sources,
                &origin.at,
                "the value comes from here".into(),
            );
        }
        _ if !call.trail.slips.is_empty() => trail::judge(&mut finding, &call.trail, sources),
        _ => {}
    }
    finding.note(cuda_errors::refusal(failure, "did nothing"));
    Some(finding)
}

pub(crate) fn on_another_gpu(scene: &Scene) -> Option<Finding> {
    let Problem::OtherGpu { running_on, owner } = scene.fault.problem else {
        return None;
    };
    let [running_on, owner] = [running_on, owner].map(|gpu| words::number(u64::from(gpu)));
    let message = text!(
        "{} runs on GPU {running_on}, and uses memory of GPU {owner}",
        scene.kernel()
    );
    let mut finding = scene.finding(Kind::BadArgument, message);
    finding.mark(scene.site_label("it is used here"));
    finding.note("a block belongs to the GPU that was current when it was allocated, and a kernel runs on the current one");
    Some(finding.helped("call `cudaSetDevice` before the allocation and before the launch, or else `cudaDeviceEnablePeerAccess`"))
}

fn leads_nowhere(failure: &Failure, operand: &Operand) -> bool {
    let must_be_cudas = operand.side == Side::Device || matches!(failure.call.role, Role::Free(_));
    let is_in_nothing = matches!(
        operand.place,
        Place::Reserved | Place::Unmapped | Place::Mapping { .. }
    );
    failure.error() == Error::InvalidValue && must_be_cudas && is_in_nothing && !operand.is_indirect
}

/// What the argument is, and what to do about it.
fn word_fault(fault: ArgumentFault, value: u64) -> (Text, &'static str) {
    let as_int = words::index(value as i32);
    match fault {
        ArgumentFault::NullForAnswer => (
            "NULL, where it needs a place for its answer".into(),
            "give it the address of a variable",
        ),
        ArgumentFault::UnknownStream => (
            "no stream that has been created".into(),
            "create it with `cudaStreamCreate` first",
        ),
        ArgumentFault::UnknownEvent => (
            "no event that has been created".into(),
            "create it with `cudaEventCreate` first",
        ),
        ArgumentFault::NoSuchDevice => (
            text!("{as_int}, and there is no GPU with that number"),
            "the numbers go from 0 to one less than what `cudaGetDeviceCount` gives",
        ),
        ArgumentFault::NoSuchDirection => (
            text!("{as_int}, which is no direction"),
            "give one of the `cudaMemcpyKind` values; the size comes before it",
        ),
        ArgumentFault::PitchBelow(width) => (
            text!(
                "a pitch of {}, and a row has {}",
                words::bytes(Bytes(value)),
                words::number(width.0)
            ),
            "a pitch is the distance between rows in bytes, and can't be less than the width",
        ),
    }
}

fn missing_ampersand(
    context: &RunContext,
    call: &Call,
    pointer: Option<&Pointer>,
) -> Option<Finding> {
    let written = first_argument(context.sources, call);
    if !matches!(call.role, Role::Allocate(_)) || written.is_some_and(|text| text.contains('&')) {
        return None;
    }
    let block = pointer.and_then(|pointer| pointer.target.live_block());
    let is_on_the_gpu = block.is_some_and(|block| block.memory == Memory::Device);
    let is_cast = written.is_some_and(|text| text.contains("void"));
    let is_hidden_by_cast = is_cast && !pointer.is_some_and(may_be_an_address_of_pointer);
    if !is_on_the_gpu && !is_hidden_by_cast {
        return None;
    }
    let known_name = pointer.and_then(|pointer| pointer.name.as_deref());
    let facts = MissingAmpersand {
        call: CallSite::of_call(call),
        pointer: written
            .and_then(without_cast)
            .or(known_name)
            .map(String::from),
        is_an_element: false,
        target: block.map(|block| Buffer::of_block(block, None)),
    };
    Some(word_missing_ampersand(context.sources, &facts).seen_at(&call.stack))
}

fn first_argument<'a>(sources: &'a Sources, call: &Call) -> Option<&'a str> {
    let code = sources.code(call.stack.user_location()?)?;
    source::arguments(code, &call.function)?.first().copied()
}

/// "x" for `(void **)x`.
fn without_cast(argument: &str) -> Option<&str> {
    let last_part = argument.rsplit(')').find(|part| !part.is_empty())?.trim();
    (!last_part.contains('(')).then_some(last_part)
}

fn may_be_an_address_of_pointer(pointer: &Pointer) -> bool {
    let points_to_pointer = pointer
        .pointee
        .as_ref()
        .is_some_and(|pointee| pointee.type_name.ends_with('*'));
    let is_from_a_call =
        matches!(pointer.origin, Origin::Returned { .. }) && pointer.name.is_none();
    points_to_pointer || is_from_a_call
}

fn launch_argument(context: &RunContext, crash: &Crash, call: &Call) -> Option<Finding> {
    let (index, array) = crash.launch_argument.as_ref()?;
    let Trigger::Memory { address, place, .. } = &crash.trigger else {
        return None;
    };
    let variable = match array {
        Place::Variable { variable, .. } => Some(variable),
        _ => None,
    };
    let subject = quoted(
        variable.map(|variable| variable.name.as_str()),
        "the array of arguments",
    );
    let is_missing = array
        .room()
        .is_some_and(|room| room.count_of(Bytes(POINTER_SIZE)) <= *index as u64);
    let message = if is_missing {
        text!("{subject} has fewer entries than the kernel has parameters")
    } else {
        text!(
            "entry {index} of {subject} is an argument's value, and `{}` needs its address",
            call.function
        )
    };
    let mut finding = Finding::new(Kind::BadArgument, message, &crash.stack);

    let sources = context.sources;
    if let Some(variable) = variable
        && let Some(declared) = &variable.declared
    {
        let name = root_of(&variable.name);
        let assignment = crash
            .trail
            .origin(TrailTopic::Value)
            .map(|origin| &origin.at);
        let text = text!("entry {index} must be the address of a variable");
        finding.mark(sources.label(Some(assignment.unwrap_or(declared)), &[name], text));
    }
    finding.mark(sources.call_label(
        &CallSite::of_call(call),
        "this reads each argument through the array",
    ));
    finding.blame_first_label();
    if !is_missing {
        finding.note(match place.live_block() {
            Some(block) => text!(
                "it points into {}, which the CPU can't read",
                words::block(block)
            ),
            None => text!("it holds {address:#x}, which is no variable's address"),
        });
    }
    Some(finding.helped("give one entry for each parameter, each with `&`, also for pointers"))
}
