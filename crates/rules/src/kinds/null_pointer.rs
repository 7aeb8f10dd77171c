use cuwhy_cuda::{Address, DeviceAddress, Error, HostAddress};
use cuwhy_evidence::mistakes::{Actor, NullPointer, PointerName};
use cuwhy_evidence::{
    Crash, Failure, Holder, Origin, OriginMaking, Place, Pointer, StepDeed, StepValue, Storage,
    Trail, TrailStep, TrailTopic, Trigger,
};

use crate::context::RunContext;
use crate::kernel::Scene;
use crate::source::{Sources, root_of};
use crate::usage::FIRST_PAGE;
use crate::words::{self, quoted};
use crate::{Finding, Kind, Text, cuda_errors, usage};

pub(super) const EXPLANATION: &str = "\
A pointer that is NULL was read, written or called through.

NULL means \"points at nothing\". malloc, fopen and getenv return it when they fail, and a global pointer holds it
until something is assigned.

    FILE *file = fopen(path, \"rb\");
    fread(data, 1, bytes, file);               // dies here if there is no such file

Test the pointer where it is made, and stop with a message if it is NULL.";

const TEST_THE_RESULT: &str = "test the result for NULL before using it";

pub(super) fn word(sources: &Sources, facts: &NullPointer) -> Finding {
    let usage = &facts.usage;
    let message = match (&usage.pointer, facts.guessed_from) {
        (PointerName::Unknown, Some(address)) => text!(
            "{} {} at address {address:#x}, probably through a NULL pointer",
            usage::actor(usage),
            usage::verb(usage)
        ),
        (PointerName::Unknown, None) => text!("{} a NULL pointer", usage::action(usage)),
        _ => text!("{}, which is NULL", usage::deed(usage)),
    };
    let mut finding = Finding::unplaced(Kind::NullPointer, message);
    finding.blame(sources.handover_label(usage, "NULL"));
    let name = usage.pointer.written().unwrap_or_default();
    finding.mark(sources.label(usage.line.as_ref(), &[name, root_of(name)], "used here"));
    finding.helped(match usage.actor {
        Actor::Kernel(_) => {
            "allocate it with `cudaMalloc` before the launch, and test that call's result"
        }
        _ => "make sure that it points to something before it is used",
    })
}

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let Trigger::Memory {
        address,
        place: Place::Unmapped,
        ..
    } = crash.trigger
    else {
        return None;
    };
    let value = crash.pointer.as_ref().and_then(|pointer| pointer.value);
    let is_null = match value {
        Some(value) => value == Address::NULL,
        // A jump to 0 that no call explains is more likely a return through a damaged stack.
        None => address < HostAddress(FIRST_PAGE) && crash.stack.user_frame().is_some(),
    };
    if !is_null {
        return None;
    }
    let is_a_guess = value.is_none() && address != HostAddress::NULL;
    let facts = NullPointer {
        usage: usage::of_crash(crash),
        guessed_from: is_a_guess.then_some(address.into()),
    };
    let mut finding = word(context.sources, &facts).seen_at(&crash.stack);
    if blame_birth(context.sources, &crash.trail, &mut finding) {
        let is_from_the_heap = finding.cause.as_ref() == crash.failed_heap_call.user_location();
        if let (true, Some(asked)) = (is_from_the_heap, crash.failed_heap_size) {
            finding.note(words::too_much(asked.0));
        }
    } else if let Some(pointer) = &crash.pointer {
        describe_origin(context.sources, crash, pointer, &mut finding);
    }
    Some(finding)
}

pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let call = &failure.call;
    let operand = call
        .operands
        .iter()
        .find(|operand| operand.address.is_null())?;
    if failure.error() != Error::InvalidValue || !context.did_harm(failure) {
        return None;
    }
    let facts = NullPointer {
        usage: usage::of_operand(call, operand),
        guessed_from: None,
    };
    let mut finding = word(context.sources, &facts).seen_at(&call.stack);
    let mut own = call.trail.clone();
    own.origins
        .retain(|origin| origin.argument == Some(operand.argument));
    blame_birth(context.sources, &own, &mut finding);
    finding.note(text!(
        "it is the {} argument",
        words::ordinal(operand.argument)
    ));
    finding.note(cuda_errors::refusal(failure, "did nothing"));
    Some(finding)
}

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let access = scene.outside_access()?;
    let is_null = match access.pointer {
        Some(value) => value == Address::NULL,
        None => access.address < DeviceAddress(FIRST_PAGE),
    };
    if !is_null {
        return None;
    }
    let sources = scene.context.sources;
    let facts = NullPointer {
        usage: scene.usage(),
        guessed_from: None,
    };
    let mut finding = word(sources, &facts).seen_at(&scene.stack);
    let trail = &scene.fault.trail;
    let is_elsewhere = |step: &TrailStep| {
        Some(&step.at) != finding.cause.as_ref() && Some(&step.at) != finding.site.as_ref()
    };
    let comes_from_afar = trail.steps.iter().any(is_elsewhere);
    if !blame_birth(sources, trail, &mut finding) && comes_from_afar {
        // The launch only hands it on.
        finding.cause = None;
    }
    if let Holder::Returned { function, at } = &access.holder {
        finding.blame(sources.label(
            at.location.as_ref(),
            &[function, "new"],
            "this returned NULL",
        ));
        finding.advise(TEST_THE_RESULT);
        if function == "malloc" {
            finding.note("`malloc` and `new` in a kernel draw on a heap that all threads share, which has 8 MiB unless it is enlarged");
            finding.advise("enlarge the heap with `cudaDeviceSetLimit(cudaLimitMallocHeapSize, bytes)` before the first launch, and test for NULL");
        }
    }
    Some(finding)
}

fn describe_origin(sources: &Sources, crash: &Crash, pointer: &Pointer, finding: &mut Finding) {
    match &pointer.origin {
        Origin::Returned { function, at } if at.is_users => {
            let callee = function.as_deref();
            let word = callee
                .and_then(|name| name.rsplit("::").next())
                .unwrap_or_default();
            finding.blame(sources.label(at.location.as_ref(), &[word], "this returned NULL"));
            let mut note = text!(
                "{} returned NULL",
                words::quoted_function(callee, "a function")
            );
            if let (Some("malloc" | "calloc" | "realloc" | "aligned_alloc"), Some(asked)) =
                (callee, crash.failed_heap_size)
            {
                note += text!(": {}", words::too_much(asked.0));
            }
            finding.note(note);
            finding.advise(TEST_THE_RESULT);
        }
        Origin::PastArguments => {
            let read_at = pointer
                .read_at
                .as_ref()
                .and_then(|frame| frame.location.as_ref());
            let line = read_at.or(crash.stack.user_location());
            finding.blame(sources.label(
                line,
                &["argv"],
                "this reads past the last word of the command line",
            ));
            finding
                .note("`argv[argc]` is NULL: the program was given fewer arguments than it reads");
            finding.advise(
                "compare the index with `argc` first, and say how the program is to be called",
            );
        }
        Origin::Stored(variable) => {
            if let Some(variable) = variable
                && variable.storage == Storage::Global
                && variable.is_pointer
            {
                let text = "a global pointer is NULL until it is set";
                finding.mark(sources.label(variable.declared.as_ref(), &[&variable.name], text));
            }
        }
        Origin::Element(table) => {
            finding.note(text!("it was read from {}", words::block(&table.block)));
        }
        _ => {}
    }
}

fn has_a_huge_size(step: &TrailStep) -> bool {
    const HUGE: i64 = 1 << 36;
    step.topic == TrailTopic::Size
        && step.deed == StepDeed::Computes
        && matches!(step.value, Some(StepValue::Integer(HUGE..)))
}

/// Where the trail has followed the NULL back to. Returns whether it has.
fn blame_birth(sources: &Sources, trail: &Trail, finding: &mut Finding) -> bool {
    let Some(origin) = trail.origin(TrailTopic::Pointer) else {
        return false;
    };
    let label = |words: &[&str], text: Text| sources.label(Some(&origin.at), words, text);
    match &origin.making {
        // An optimiser gives 0 to a pointer that was never set, on a line of its own choice.
        OriginMaking::Constant(0) if origin.name.is_some() => {
            finding.blame(label(
                &["NULL", "nullptr", "0"],
                "the NULL comes from here".into(),
            ));
        }
        OriginMaking::Shadowed => {
            let name = origin.name.as_deref().unwrap_or_default();
            finding.blame(label(
                &[name],
                text!(
                    "this sets a local `{}`, which hides the one that is used",
                    words::code(name)
                ),
            ));
            finding.advise("remove the local variable's declaration");
        }
        // An allocation that fails may well have been given a wrong size.
        OriginMaking::Returned(function)
            if trail
                .steps
                .iter()
                .any(|step| has_a_huge_size(step) && step.at != origin.at) =>
        {
            finding.cause = None;
            finding.mark(label(&[function], "this returned NULL".into()));
            finding.advise("look at how its size is worked out, and test the result for NULL");
        }
        OriginMaking::Returned(function) => {
            finding.blame(label(&[function], "this returned NULL".into()));
            finding.advise(TEST_THE_RESULT);
        }
        OriginMaking::Zeroed(function) => {
            let pointer = quoted(origin.name.as_deref(), "the pointer");
            finding.mark(label(
                &[function],
                text!("{pointer} is as `{function}` left it"),
            ));
            finding.advise("give it a value after the allocation");
        }
        OriginMaking::InsideLibrary { value: 0, function }
            if function.starts_with("std::vector") =>
        {
            finding.message = match finding.message.split_once(" is given") {
                Some((function, _)) => {
                    let function = words::code(function);
                    text!("{function} is given the elements of a vector that is empty")
                }
                None => "the CPU uses an element of a vector that is empty".into(),
            };
            finding.mark(label(
                &[],
                "the vector has had no elements since here".into(),
            ));
            finding.advise("give it its size first, with `resize`; `reserve` adds no elements");
        }
        _ => return false,
    }
    true
}
