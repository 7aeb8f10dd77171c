use cuwhy_cuda::{Address, Bytes, Effect, Error};
use cuwhy_evidence::mistakes::{
    Buffer, BufferHome, CallSite, CopyCause, CopyOverrun, ElementType, Overrun, PointerCopied,
};
use cuwhy_evidence::{
    Access, Call, Crash, Failure, Memory, Operand, Place, Role, Side, Storage, StrayAccess, Trail,
    Trigger, Variable,
};

use super::size_overflow;
use crate::context::RunContext;
use crate::overrun::{lacks_a_unit, word_count_for_bytes};
use crate::source::Sources;
use crate::words::{self, number, quoted};
use crate::{Finding, Kind, Picture, Repair, Text, cuda_errors, functions, trail, usage};

pub(super) const EXPLANATION: &str = "\
A copy is longer than the memory that it reads or writes.

cudaMemcpy can't know how large a host buffer is. It copies as many bytes as it is told to, over whatever comes
next, and the program dies then or much later. On the GPU's side it notices, returns an error and copies nothing.

Sizes are in bytes, both when allocating and when copying:

    float *x = (float *)malloc(n);             // should be n * sizeof(float)
    cudaMemcpy(x, d_x, n * sizeof(float), cudaMemcpyDeviceToHost);

cudaMalloc takes the address of a pointer, but cudaMemcpy takes the pointer itself:

    cudaMemcpy(&x, d_x, bytes, cudaMemcpyDeviceToHost);          // should be x

Work the size out once, keep it in a variable, and use that for both buffers and for the copy.";

const POINTER_SIZE: Bytes = Bytes(8);

pub(super) fn word(sources: &Sources, facts: &CopyOverrun) -> Finding {
    let overrun = &facts.overrun;
    let buffer = &overrun.buffer;
    let mut finding = Finding::unplaced(Kind::CopyOverrun, message(facts));
    let mut pointer = text!("the {} argument", words::ordinal(facts.argument));
    if facts.is_indirect {
        pointer = text!("a pointer in {pointer}");
    }
    finding.note(text!("{pointer} points into {}", words::buffer(buffer)));
    if let BufferHome::StackFrame(_) = buffer.home {
        finding.note("that function's stack frame ends at its return address");
    }

    let mut reach = Text::from("this goes past the end");
    if overrun.is_before_start {
        reach = "this starts too early".into();
    } else if let (Some(start), Some(length), Some(size)) =
        (start_of(overrun), overrun.length, buffer.size)
    {
        let end = start + length;
        reach = text!(
            "this goes {} past the end",
            words::bytes(end - size.max(start))
        );
        if start > Bytes::ZERO {
            let (start, end) = (words::offset(start), words::index(end.0));
            finding.note(text!(
                "the copy starts {start} into it, so it would need at least {end}"
            ));
        }
    }
    let copy = sources.call_label(&facts.call, reach);
    let origin = match buffer.size {
        Some(size) => sources.buffer_label(buffer, words::bytes(size)),
        None => sources.made_here(buffer),
    };

    match facts.cause {
        CopyCause::Followed => {}
        CopyCause::TableOfRows => {
            finding.note(
                "that block is a table of pointers to rows, and the rows themselves lie elsewhere",
            );
            finding.advise("copy each row by itself, or keep the whole matrix in one flat block");
        }
        CopyCause::CountedInElements => {
            if let (Some(element), Some(size)) = (&overrun.element, buffer.size)
                && overrun.length == Some(size.times(element.size.0))
            {
                finding.note(text!(
                    "the copy is exactly {} times the block",
                    element.size.0
                ));
            }
            word_count_for_bytes(overrun, &mut finding);
        }
        CopyCause::TooSmall => {
            finding.note("the copy is exactly as long as the other buffer, so this one is probably too small");
            finding
                .advise("make the buffer large enough for all that is copied; sizes are in bytes");
        }
        CopyCause::TooLong | CopyCause::TooLongForBoth => {
            if facts.cause == CopyCause::TooLongForBoth {
                finding.note("the copy is too long for the other buffer as well");
            }
            finding.advise(
                "copy no more than the buffer holds, or make it larger; sizes are in bytes",
            );
        }
    }
    if matches!(
        facts.cause,
        CopyCause::CountedInElements | CopyCause::TooSmall
    ) {
        finding.blame(origin);
        finding.mark(copy);
    } else if facts.cause == CopyCause::Followed {
        finding.mark(copy);
        finding.mark(origin);
    } else {
        finding.blame(copy);
        finding.mark(origin);
    }
    finding.draw(Picture::of_overrun(overrun));
    finding
}

fn start_of(overrun: &Overrun) -> Option<Bytes> {
    overrun.offset?.try_into().ok().map(Bytes)
}

fn message(facts: &CopyOverrun) -> Text {
    let Overrun { buffer, length, .. } = &facts.overrun;
    let name = quoted(buffer.name.as_deref(), "a buffer");
    let (Some(start), Some(_), Some(size)) = (start_of(&facts.overrun), length, buffer.size) else {
        let verb = if facts.writes { "writes" } else { "reads" };
        let edge = if facts.overrun.is_before_start {
            "before the start"
        } else {
            "past the end"
        };
        return text!("`{}` {verb} {edge} of {name}", facts.call.function);
    };
    let room = number((size - start).0);
    let left = if let BufferHome::StackFrame(_) = buffer.home {
        text!("has at most {room}")
    } else if start == Bytes::ZERO {
        text!("has only {room}")
    } else if start >= size {
        "is already used up".into()
    } else {
        text!("has only {room} left")
    };
    text!(
        "{} {name}, which {left}",
        action(&facts.call, facts.writes, *length)
    )
}

/// "`cudaMemcpy` writes 400 bytes to"
fn action(call: &CallSite, writes: bool, length: Option<Bytes>) -> Text {
    let amount = length.map_or("the whole buffer".into(), words::bytes);
    if writes {
        text!("`{}` writes {amount} to", call.function)
    } else {
        text!("`{}` reads {amount} from", call.function)
    }
}

pub(super) fn word_pointer_copied(sources: &Sources, facts: &PointerCopied) -> Finding {
    let PointerCopied { call, pointer, .. } = facts;
    let action = action(call, facts.writes, facts.length);
    let message =
        text!("{action} the pointer variable `{pointer}` itself, not the memory that it points to");
    let mut finding = Finding::unplaced(Kind::CopyOverrun, message);
    let address = format!("&{pointer}");
    finding.blame(sources.label(
        call.line.as_ref(),
        &[&address, &call.function],
        "this is the address of an 8-byte pointer",
    ));
    finding.mark(sources.label(facts.declared.as_ref(), &[pointer], "already a pointer"));
    finding.note(text!(
        "`cudaMalloc` takes `{address}` because it sets the pointer; a copy takes `{pointer}`"
    ));
    finding.repairs.push(Repair::RemoveAmpersand {
        function: call.function.clone(),
        name: pointer.clone(),
    });
    if let Some(length) = facts.length
        && length > POINTER_SIZE
    {
        finding.pictures.push(Picture::Buffer {
            name: pointer.clone(),
            size: POINTER_SIZE.0,
            start: 0,
            length: length.0,
            element: 1,
        });
    }
    finding.helped("remove the `&`")
}

/// A crash inside the copy, beyond the end of one of its buffers.
pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    // A copy may touch a whole cache line where it needs only a part.
    const SLACK: u64 = 64;
    let (Trigger::Memory { address, .. }, Some(call)) = (&crash.trigger, &crash.call) else {
        return None;
    };
    let operand = call.operands.iter().find(|operand| {
        let distance = Address::from(*address).distance_from(operand.address);
        operand.overruns()
            && distance.is_some_and(|distance| distance < operand.length + Bytes(SLACK))
    })?;
    of_operand(context, call, operand, &crash.trail)
}

/// A copy that was seen to overrun host memory before it ran.
pub(crate) fn before_call(context: &RunContext, call: &Call) -> Option<Finding> {
    let mut operands = call.operands.iter();
    let operand =
        operands.find(|operand| operand.side != Side::Device && surely_overruns(operand))?;
    of_operand(context, call, operand, &call.trail)
}

/// A copy or a fill whose pointer's own past tells its buffer.
pub(crate) fn stray(context: &RunContext, stray: &StrayAccess) -> Option<Finding> {
    let function = usage::function_called_for(stray)?;
    let is_a_copy = !functions::is_cudas(function)
        || matches!(functions::effect(function), Some(Effect::Transfer(_)));
    if !is_a_copy || stray.used_by_vector.is_some() {
        return None;
    }
    let call = CallSite {
        function: function.into(),
        line: stray.stack.user_location().cloned(),
    };
    let writes = stray.access == Access::Write;
    if let Place::Variable { variable, .. } = &stray.home
        && variable.is_pointer
    {
        let facts = PointerCopied {
            call,
            writes,
            length: Some(stray.length),
            pointer: variable.name.clone(),
            declared: variable.declared.clone(),
        };
        return Some(word_pointer_copied(context.sources, &facts).seen_at(&stray.stack));
    }
    if let Some(block) = stray.home.live_block()
        && let Some(finding) = size_overflow::wrapped(context, &stray.trail, block, &stray.stack)
    {
        return Some(finding);
    }
    let buffer = Buffer::of_place(&stray.home, stray.pointer.as_deref())?;
    let cause = if lacks_a_unit(&stray.trail, &buffer) {
        CopyCause::CountedInElements
    } else {
        CopyCause::Followed
    };
    let facts = CopyOverrun {
        call,
        argument: usize::from(!writes),
        is_indirect: false,
        writes,
        cause,
        overrun: Overrun {
            buffer,
            is_before_start: stray.offset < 0,
            offset: Some(stray.offset.into()),
            length: Some(stray.length),
            element: stray.pointee.as_ref().map(ElementType::from),
        },
    };
    let mut finding = word(context.sources, &facts).seen_at(&stray.stack);
    if cause == CopyCause::Followed {
        trail::judge(&mut finding, &stray.trail, context.sources);
    }
    finding.block = stray.home.live_block().map(|block| block.start);
    Some(finding)
}

/// What follows a mapping may belong to the same buffer.
pub(super) fn surely_overruns(operand: &Operand) -> bool {
    operand.overruns() && !matches!(operand.place, Place::Mapping { .. })
}

/// The driver refuses a copy that leaves one of its own blocks.
pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    if failure.error() != Error::InvalidValue {
        return None;
    }
    let operands = &failure.call.operands;
    let overrun = operands
        .iter()
        .find(|operand| is_cudas(&operand.place) && operand.overruns());
    // However short the copy is, a pointer variable of the CPU's is no memory of the GPU's.
    let misplaced = operands
        .iter()
        .find(|operand| operand.side == Side::Device && pointer_variable(operand).is_some());
    let mut finding = of_operand(
        context,
        &failure.call,
        overrun.or(misplaced)?,
        &failure.call.trail,
    )?;
    finding.note(cuda_errors::refusal(failure, "moved no bytes"));
    Some(finding)
}

fn is_cudas(place: &Place) -> bool {
    match place {
        Place::Block { block, .. } => block.memory != Memory::Heap,
        Place::Variable { variable, .. } => variable.storage == Storage::Device,
        _ => false,
    }
}

/// The host's pointer variable whose own address the operand is.
fn pointer_variable(operand: &Operand) -> Option<&Variable> {
    let Place::Variable {
        variable,
        offset: Bytes::ZERO,
    } = &operand.place
    else {
        return None;
    };
    (variable.is_pointer && variable.storage != Storage::Device).then_some(variable)
}

fn of_operand(
    context: &RunContext,
    call: &Call,
    operand: &Operand,
    trail: &Trail,
) -> Option<Finding> {
    if call.role != Role::Transfer || operand.place.room().is_none() {
        return None;
    }
    if let Some(variable) = pointer_variable(operand) {
        let facts = PointerCopied {
            call: CallSite::of_call(call),
            writes: operand.written,
            length: Some(operand.length),
            pointer: variable.name.clone(),
            declared: variable.declared.clone(),
        };
        return Some(word_pointer_copied(context.sources, &facts).seen_at(&call.stack));
    }
    if let Some(block) = operand.place.live_block()
        && let Some(finding) = size_overflow::wrapped(context, trail, block, &call.stack)
    {
        return Some(finding);
    }
    let offset = match operand.place {
        Place::Block { offset, .. } | Place::Variable { offset, .. } => offset,
        _ => Bytes::ZERO,
    };
    let buffer = Buffer::of_place(&operand.place, operand.name.as_deref())?;
    let cause = if is_table_of_rows(call, operand) {
        CopyCause::TableOfRows
    } else if lacks_a_unit(trail, &buffer) {
        CopyCause::CountedInElements
    } else {
        CopyCause::Followed
    };
    let facts = CopyOverrun {
        call: CallSite::of_call(call),
        argument: operand.argument,
        is_indirect: operand.is_indirect,
        writes: operand.written,
        cause,
        overrun: Overrun {
            buffer,
            is_before_start: false,
            offset: Some(offset.into()),
            length: Some(operand.length),
            element: operand.pointee.as_ref().map(ElementType::from),
        },
    };
    let mut finding = word(context.sources, &facts).seen_at(&call.stack);
    if cause == CopyCause::Followed {
        trail::judge(&mut finding, trail, context.sources);
    }
    finding.block = operand.place.live_block().map(|block| block.start);
    Some(finding)
}

/// A table of pointers is copied as if it held the numbers that they point to.
fn is_table_of_rows(call: &Call, operand: &Operand) -> bool {
    let points_to_pointers = |operand: &Operand| {
        let pointee = operand.pointee.as_ref();
        pointee.is_some_and(|pointee| pointee.type_name.ends_with('*'))
    };
    let is_table =
        operand.holds_pointers && (points_to_pointers(operand) || operand.pointee.is_none());
    // A batch has many buffers, and which of them belong together is not kept.
    let [first, second] = &call.operands[..] else {
        return false;
    };
    let other = if first.written == operand.written {
        second
    } else {
        first
    };
    is_table && !points_to_pointers(other)
}
