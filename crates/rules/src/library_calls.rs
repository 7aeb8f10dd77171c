//! Explains a call of cuBLAS or cuRAND that the emulator has refused.

use cuwhy_evidence::{
    Block, Call, LibraryFault, Memory, Operand, OperandShape, OriginMaking, Place,
};

use crate::context::RunContext;
use crate::source::Sources;
use crate::words::{self, quoted};
use crate::{Finding, Kind, Label, Text, trail};

pub(crate) fn before_call(context: &RunContext, call: &Call) -> Option<Finding> {
    let sources = context.sources;
    match call.library_fault? {
        LibraryFault::UnknownHandle => Some(unknown_handle(sources, call)),
        LibraryFault::IllegalValue { position, least } => {
            illegal_value(sources, call, position, least)
        }
        LibraryFault::ScalarOnDevice => scalar_on_device(sources, call),
        LibraryFault::Outside(shape) => outside(sources, call, shape),
    }
}

fn at_call(
    sources: &Sources,
    call: &Call,
    name: Option<&str>,
    text: impl Into<Text>,
) -> Option<Label> {
    sources.label(
        call.stack.user_location(),
        &[name.unwrap_or(&call.function)],
        text,
    )
}

/// As the library's manual names it.
fn parameter(call: &Call, position: usize) -> Option<Text> {
    Some(words::code(&call.arguments.get(position)?.name))
}

fn unknown_handle(sources: &Sources, call: &Call) -> Finding {
    let message = text!(
        "{} is given a handle that was never created, or has been destroyed",
        words::call(call)
    );
    let mut finding = Finding::new(Kind::BadArgument, message, &call.stack);
    finding.mark(at_call(sources, call, None, "it is used here"));
    let unset = call.trail.origin_by(OriginMaking::Unset);
    if let Some(origin) = unset {
        trail::blame_number(&mut finding, origin, sources);
    }
    finding.helped("create the handle first, on every path that leads here")
}

fn illegal_value(
    sources: &Sources,
    call: &Call,
    position: usize,
    least: Option<u64>,
) -> Option<Finding> {
    let value = words::index(call.arguments.get(position)?.value as i32);
    let (function, name) = (words::call(call), parameter(call, position)?);
    let message = match least {
        Some(least) => text!(
            "{function} is given {value} as `{name}`, which must be at least {}",
            words::number(least)
        ),
        None => text!("{function} is given {value} as `{name}`, which it does not take"),
    };
    let mut finding = Finding::new(Kind::BadArgument, message, &call.stack);
    finding.mark(at_call(sources, call, None, "the call did nothing"));
    if least.is_some_and(|least| least > 1) {
        finding.note(BY_COLUMNS);
    }
    Some(finding)
}

const BY_COLUMNS: &str = "cuBLAS keeps a matrix column by column, and a leading dimension is the distance from one column \
                          to the next, before any transposing";

fn scalar_on_device(sources: &Sources, call: &Call) -> Option<Finding> {
    let operand = call.operands.first()?;
    let name = operand.name.as_deref();
    let verb = if operand.written { "writes" } else { "reads" };
    let message = text!(
        "{} {verb} `{}` on the CPU, and {} points to GPU memory",
        words::call(call),
        parameter(call, operand.argument)?,
        quoted(name, "the pointer that it is given")
    );
    let mut finding = Finding::new(Kind::DevicePointerOnHost, message, &call.stack);
    finding.blame(at_call(sources, call, name, "this is in the GPU's memory"));
    mark_allocation(sources, &operand.place, &mut finding);
    finding.note(
        "unless a handle's pointer mode is changed, scalars and results are in the CPU's memory",
    );
    Some(finding.helped(
        "give it the address of a variable on the CPU, or first call `cublasSetPointerMode` with `CUBLAS_POINTER_MODE_DEVICE`",
    ))
}

fn mark_allocation(sources: &Sources, place: &Place, finding: &mut Finding) {
    if let Place::Block { block, .. } = place {
        let text = text!("{}, allocated here", words::bytes(block.size));
        finding.mark(sources.label(block.allocated.user_location(), &[&block.allocator], text));
        finding.block = Some(block.start);
    }
}

fn outside(sources: &Sources, call: &Call, shape: OperandShape) -> Option<Finding> {
    let operand = call.operands.first()?;
    let name = operand.name.as_deref();
    let (function, role) = (words::call(call), parameter(call, operand.argument)?);
    let pointer = quoted(name, "the pointer");
    let (kind, trouble) = match &operand.place {
        Place::Block { block, .. } if block.freed.is_some() => {
            (Kind::UseAfterFree, "has been freed")
        }
        Place::Block { block, .. } if block.memory != Memory::Heap => {
            return Some(overrun(sources, call, (operand, block), shape));
        }
        _ if operand.address.is_null() => (Kind::NullPointer, "is NULL"),
        Place::Reserved | Place::Unmapped => (Kind::BadArgument, "is in no block of GPU memory"),
        _ => (Kind::HostPointerOnDevice, "is in the CPU's memory"),
    };
    let message = text!("{function} uses `{role}` on the GPU, and {pointer} {trouble}");
    let mut finding = Finding::new(kind, message, &call.stack);
    finding.mark(at_call(sources, call, name, text!("this {trouble}")));
    mark_allocation(sources, &operand.place, &mut finding);
    if let Place::Block { block, .. } = &operand.place
        && let Some(freed) = &block.freed
    {
        finding.mark(sources.label(freed.user_location(), &[], "freed here"));
    }
    if finding.kind == Kind::HostPointerOnDevice {
        finding.advise("copy the data to a block from `cudaMalloc`, and pass that");
    }
    Some(finding)
}

fn overrun(
    sources: &Sources,
    call: &Call,
    (operand, block): (&Operand, &Block),
    shape: OperandShape,
) -> Finding {
    let name = operand.name.as_deref();
    let element = shape.element_size.max(1);
    let room = operand.place.room().unwrap_or_default().0 / element;
    let verb = if operand.written { "writes" } else { "reads" };
    let message = text!(
        "{} {verb} up to element {} of {}, which has only {}",
        words::call(call),
        words::number((operand.length.0 / element).saturating_sub(1)),
        quoted(name, "its operand"),
        words::number(room)
    );
    let mut finding = Finding::new(Kind::KernelOutOfBounds, message, &call.stack);
    let pitch = shape
        .pitch_position
        .and_then(|position| parameter(call, position));
    let is_packed_a_fit = shape.pitch > shape.run
        && shape.run.saturating_mul(shape.runs).saturating_mul(element) == block.size.0;
    match &pitch {
        Some(pitch) if is_packed_a_fit => {
            let text = text!(
                "with {} as `{pitch}`, it fits exactly",
                words::number(shape.run)
            );
            finding.blame(at_call(sources, call, None, text));
            finding.advise(text!("pass {} as `{pitch}`", words::number(shape.run)));
        }
        _ => finding.mark(at_call(sources, call, name, "it goes past the end here")),
    }
    mark_allocation(sources, &operand.place, &mut finding);
    if let Some(pitch) = pitch.filter(|_| shape.is_matrix) {
        finding.note(text!(
            "the call takes it for {} of {}, and `{pitch}` puts them {} apart",
            words::plural(shape.runs, "column"),
            words::plural(shape.run, "element"),
            words::number(shape.pitch)
        ));
        finding.note(BY_COLUMNS);
    }
    if shape.number > 0 {
        finding.note(text!(
            "this is number {} of its batch, counted from 0",
            words::number(shape.number)
        ));
    }
    finding
}
