use cuwhy_evidence::{
    Call, Crash, Failure, Location, Memory, Operand, Place, Role, Side, Storage, Trigger, Variable,
};

use crate::diagnosis::Context;
use crate::words::{self, number, plural, quoted};
use crate::{Finding, Kind, Repair, cuda_errors};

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

/// A crash inside the copy, beyond the end of one of its buffers.
pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let (Trigger::Memory { address, .. }, Some(call)) = (&crash.trigger, &crash.call) else {
        return None;
    };
    let is_beyond = |it: &&Operand| {
        it.overruns() && address.wrapping_sub(it.address) < it.length.saturating_add(64)
    };
    describe(context, call, call.operands.iter().find(is_beyond)?)
}

/// A copy that was seen to overrun host memory before it ran.
pub(crate) fn in_call(context: &Context, call: &Call) -> Option<Finding> {
    let is_host =
        |it: &&Operand| it.side != Side::Device && !matches!(it.place, Place::Mapping { .. });
    describe(
        context,
        call,
        call.operands
            .iter()
            .filter(is_host)
            .find(|it| it.overruns())?,
    )
}

/// The driver refuses a copy that leaves one of its own blocks.
pub(crate) fn rejected(context: &Context, failure: &Failure) -> Option<Finding> {
    let is_cudas = |it: &&Operand| match &it.place {
        Place::Block { block, .. } => block.memory != Memory::Heap,
        Place::Variable { variable, .. } => variable.storage == Storage::Device,
        _ => false,
    };
    let call = Some(&failure.call).filter(|_| failure.error() == cuda_errors::INVALID_VALUE)?;
    // However short the copy is, a pointer variable of the CPU's is no memory of the GPU's.
    let is_address_of_pointer = |operand: &&Operand| match &operand.place {
        Place::Variable {
            variable,
            offset: 0,
        } => {
            operand.side == Side::Device
                && variable.is_pointer
                && variable.storage != Storage::Device
        }
        _ => false,
    };
    let overrun = call
        .operands
        .iter()
        .filter(is_cudas)
        .find(|it| it.overruns());
    let mut finding = describe(
        context,
        call,
        overrun.or_else(|| call.operands.iter().find(is_address_of_pointer))?,
    )?;
    finding.note(format!(
        "`{}` returned {}, and moved no bytes",
        call.function,
        cuda_errors::name(failure.error())
    ));
    Some(finding)
}

fn describe(context: &Context, call: &Call, operand: &Operand) -> Option<Finding> {
    let room = operand
        .place
        .room()
        .filter(|_| call.role == Role::Transfer)?;
    let verb = if operand.written { "writes" } else { "reads" };
    let does = format!(
        "`{}` {verb} {} {}",
        call.function,
        plural(operand.length, "byte"),
        if operand.written { "to" } else { "from" }
    );
    let (name, object, made_at, offset, word) = match &operand.place {
        Place::Variable {
            variable,
            offset: 0,
        } if variable.is_pointer && variable.storage != Storage::Device => {
            return Some(address_of_pointer(context, call, &does, variable));
        }
        Place::Variable { variable, offset } => {
            let storage = match variable.storage {
                Storage::Stack => "a local variable",
                Storage::Global => "a global variable",
                Storage::Device => "a variable on the GPU",
            };
            let object = format!(
                "`{}`, {storage} of {}",
                variable.name,
                plural(variable.size?, "byte")
            );
            (
                Some(&variable.name),
                object,
                variable.declared.as_ref(),
                *offset,
                variable.name.as_str(),
            )
        }
        Place::Block { block, offset } => (
            operand.name.as_ref(),
            words::block(block),
            block.allocated.user_location(),
            *offset,
            block.allocator.as_str(),
        ),
        Place::Frame { function, .. } => {
            let object = format!(
                "the stack frame of {}, which ends at its return address",
                quoted(function.as_deref(), "a function")
            );
            (operand.name.as_ref(), object, None, 0, "")
        }
        _ => (
            operand.name.as_ref(),
            "mapped memory, with none after it".into(),
            None,
            0,
            "",
        ),
    };
    let left = match (offset, room) {
        (0, _) if matches!(operand.place, Place::Frame { .. }) => {
            format!("has at most {}", number(room))
        }
        (0, _) => format!("has only {}", number(room)),
        (_, 0) => "is already used up".into(),
        _ => format!("has only {} left", number(room)),
    };
    let subject = quoted(name.map(String::as_str), "a buffer");
    let mut finding = Finding::new(
        Kind::CopyOverrun,
        format!("{does} {subject}, which {left}"),
        &call.stack,
    );
    finding.note(format!(
        "the {} argument points into {object}",
        words::ordinal(operand.argument)
    ));
    if offset > 0 {
        let end = offset.saturating_add(operand.length);
        finding.note(format!(
            "the copy starts {} into it, so it would need at least {}",
            plural(offset, "byte"),
            number(end)
        ));
    }
    finding.block = operand.place.live_block().map(|block| block.start);
    let extent = Extent {
        made_at,
        word,
        size: offset + room,
        offset,
    };
    Some(assign_blame(context, call, operand, &extent, finding))
}

/// The buffer that is overrun.
struct Extent<'a> {
    made_at: Option<&'a Location>,
    word: &'a str,
    size: u64,
    offset: u64,
}

/// Either the buffer is too small or the copy too long. The other buffer's size tells which.
fn assign_blame(
    context: &Context,
    call: &Call,
    operand: &Operand,
    extent: &Extent,
    mut finding: Finding,
) -> Finding {
    let other = call
        .operands
        .iter()
        .find(|other| other.argument != operand.argument);
    let other_agrees = other.is_some_and(|other| other.place.room() == Some(operand.length));
    let both_overrun = other
        .is_some_and(|other| other.overruns() && !matches!(other.place, Place::Mapping { .. }));
    let is_count = |size: u64| {
        size > 1 && extent.size.checked_mul(size) == Some(operand.length) && extent.offset == 0
    };
    // `new`, `calloc` and Fortran's `allocate` count elements by themselves.
    let code = extent.made_at.and_then(|at| context.sources.code(at));
    let takes_bytes = !["new", "calloc"].contains(&extent.word)
        && code.is_none_or(|it| it.contains(extent.word) && !it.contains("sizeof"));
    let element = operand.pointee.as_ref().filter(|of| {
        is_count(of.size) && takes_bytes && matches!(operand.place, Place::Block { .. })
    });

    let beyond = plural(operand.length - (extent.size - extent.offset), "byte");
    let copy = context.sources.label(
        call.stack.user_location(),
        &[&call.function],
        format!("this goes {beyond} past the end"),
    );
    let buffer = context
        .sources
        .label(extent.made_at, &[extent.word], plural(extent.size, "byte"));
    let points_to_pointers = |it: &Operand| {
        it.pointee
            .as_ref()
            .is_some_and(|of| of.type_name.ends_with('*'))
    };
    if operand.holds_pointers
        && (points_to_pointers(operand) || operand.pointee.is_none())
        && other.is_some_and(|it| !points_to_pointers(it))
    {
        finding.note(
            "that block is a table of pointers to rows, and the rows themselves lie elsewhere",
        );
        finding.blame(copy);
        finding.mark(buffer);
        finding.helped("copy each row by itself, or keep the whole matrix in one flat block")
    } else if let Some(of) = element.filter(|_| !both_overrun) {
        finding.note(format!(
            "the copy is exactly {} times the block: its size probably counts `{}` elements, not bytes",
            of.size, of.type_name
        ));
        finding.blame(buffer);
        finding.mark(copy);
        finding.repair(
            context.sources,
            &Repair::ToBytes {
                function: extent.word.into(),
                element: of.type_name.clone(),
            },
        );
        finding.helped(format!(
            "multiply the allocation's size by `sizeof({})`",
            of.type_name
        ))
    } else if other_agrees {
        finding.note(
            "the copy is exactly as long as the other buffer, so this one is probably too small",
        );
        finding.blame(buffer);
        finding.mark(copy);
        finding.helped("make the buffer large enough for all that is copied; sizes are in bytes")
    } else {
        finding.notes.extend(
            both_overrun.then(|| "the copy is too long for the other buffer as well".into()),
        );
        finding.blame(copy);
        finding.mark(buffer);
        finding.helped("copy no more than the buffer holds, or make it larger; sizes are in bytes")
    }
}

fn address_of_pointer(context: &Context, call: &Call, does: &str, variable: &Variable) -> Finding {
    let (name, site) = (&variable.name, call.stack.user_location());
    let message =
        format!("{does} the pointer variable `{name}` itself, not the memory that it points to");
    let mut finding = Finding::new(Kind::CopyOverrun, message, &call.stack);
    let address = format!("&{name}");
    finding.blame(context.sources.label(
        site,
        &[&address, &call.function],
        "this is the address of an 8-byte pointer",
    ));
    finding.mark(
        context
            .sources
            .label(variable.declared.as_ref(), &[name], "already a pointer"),
    );
    finding.note(format!(
        "`cudaMalloc` takes `{address}` because it sets the pointer; a copy takes `{name}`"
    ));
    finding.repair(
        context.sources,
        &Repair::RemoveAmpersand {
            function: call.function.clone(),
            name: name.clone(),
        },
    );
    finding.helped("remove the `&`")
}
