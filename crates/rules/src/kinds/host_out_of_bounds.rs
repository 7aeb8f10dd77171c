use cuwhy_cuda::Bytes;
use cuwhy_evidence::mistakes::{
    BoundsCause, Buffer, BufferHome, ElementType, OutOfBounds, Overrun, PointerName, Usage,
};
use cuwhy_evidence::{
    Access, Block, Crash, Memory, Origin, OriginMaking, Place, StrayAccess, Trigger,
};

use super::copy_overrun::surely_overruns;
use super::size_overflow;
use crate::context::RunContext;
use crate::source::Sources;
use crate::words::{self, plural, quoted};
use crate::{Finding, Kind, circumstances, overrun, trail, usage};

pub(super) const EXPLANATION: &str = "\
Code on the CPU went beyond the end of an array, or before its start.

C and C++ don't check indices. A small overrun damages whatever lies next, and the program dies later, often in
malloc or free. A large one runs on until it meets memory that is not there.

    for (int i = 0; i <= n; i++) x[i] = 0;     // should be i < n
    cudaMallocHost(&x, n);                     // should be n * sizeof(float)

An array of n elements has the indices 0 to n - 1, and allocation sizes are in bytes.";

/// An access this far outside its array is no loop that ran a little long.
const FAR: i128 = 4 << 20;

/// The C library found its records damaged.
pub(crate) fn after_damage(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let mut finding = match &crash.overrun_block {
        Some(block) => damaged_heap(context.sources, crash, block),
        None => damaged_stack(context.sources, crash)?,
    };
    circumstances::note_abort_message(&mut finding, crash);
    Some(finding)
}

fn damaged_heap(sources: &Sources, crash: &Crash, block: &Block) -> Finding {
    let message = text!(
        "something wrote beyond the end of a block of {}",
        plural(block.size.0, "byte")
    );
    let mut finding = Finding::new(Kind::HostOutOfBounds, message, &crash.stack);
    let buffer = Buffer::of_block(block, None);
    finding
        .mark(sources.buffer_label(&buffer, "this block is too small for what is written to it"));
    finding.mark(sources.label(
        crash.stack.user_location(),
        &[],
        "the damage was only noticed here",
    ));
    finding.note(text!(
        "the C library's own record, which follows the {}, has been overwritten",
        words::buffer(&buffer)
    ));
    trail::judge(&mut finding, &crash.trail, sources);
    if finding.cause.is_none() {
        finding.advise("compare its size in bytes with the loops and copies that fill it; `--deep` follows each write");
    }
    finding
}

/// The compiler's own checks have ended the program.
fn damaged_stack(sources: &Sources, crash: &Crash) -> Option<Finding> {
    let said = crash.abort_message.as_deref()?;
    let site = crash.stack.user_location();
    let function = crash
        .stack
        .user_frame()
        .and_then(|frame| frame.function.as_deref());
    let function = words::quoted_function(function, "a function");
    let mut finding;
    if said.contains("stack smashing") {
        let message = text!("something wrote beyond the end of a local array of {function}");
        finding = Finding::new(Kind::HostOutOfBounds, message, &crash.stack);
        finding.mark(sources.label(site, &[], "the damage was noticed as it returned"));
    } else if said.contains("buffer overflow") {
        let message = text!("a call in {function} would write beyond the end of its buffer");
        finding = Finding::new(Kind::HostOutOfBounds, message, &crash.stack);
        finding.blame(sources.label(site, &[], "this is stopped before it does"));
    } else {
        return None;
    }
    Some(finding.helped("compare the array's length with the loops and copies that fill it"))
}

/// An access, and the array that it was meant for.
struct Missed<'a> {
    usage: Usage,
    buffer: Buffer,
    /// `None` for a variable.
    block: Option<&'a Block>,
    size: u64,
    offset: i128,
    element: Option<ElementType>,
}

impl Missed<'_> {
    fn is_outside(&self) -> bool {
        !(0..self.size.into()).contains(&self.offset)
    }

    fn unit(&self) -> u64 {
        self.element
            .as_ref()
            .map_or(1, |element| element.size.0.max(1))
    }
}

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let is_in_a_long_copy = crash
        .call
        .as_ref()
        .is_some_and(|call| call.operands.iter().any(surely_overruns));
    if is_in_a_long_copy {
        return None;
    }
    if let Some(missed) = beyond_a_table(crash) {
        let mut finding = describe(context, crash, &missed);
        let site = crash.stack.user_location();
        if site != missed.usage.line.as_ref() {
            finding.mark(context.sources.label(
                site,
                &[],
                "what was read there is used as a pointer here",
            ));
        }
        return Some(finding);
    }
    let missed = missed_array(crash).filter(Missed::is_outside)?;
    Some(describe(context, crash, &missed))
}

/// The pointer that crashed was itself read from outside a table of pointers.
fn beyond_a_table(crash: &Crash) -> Option<Missed<'_>> {
    let pointer = crash.pointer.as_ref()?;
    let (Trigger::Memory { .. }, Origin::Element(table)) = (&crash.trigger, &pointer.origin) else {
        return None;
    };
    if table.block.freed.is_some() || table.live_pointers == 0 {
        return None;
    }
    let holds_only_pointers = table.live_pointers == table.words;
    let missed = Missed {
        usage: Usage {
            access: Access::Read,
            pointer: PointerName::of(table.name.as_deref()),
            line: pointer.read_at.as_ref()?.location.clone(),
            ..usage::of_crash(crash)
        },
        buffer: Buffer::of_block(&table.block, table.name.as_deref()),
        block: Some(&table.block),
        size: table.block.size.0,
        offset: table.offset?.into(),
        element: holds_only_pointers.then(|| ElementType {
            name: Some("void *".into()),
            size: Bytes(8),
        }),
    };
    missed.is_outside().then_some(missed)
}

fn missed_array(crash: &Crash) -> Option<Missed<'_>> {
    let Trigger::Memory { address, place, .. } = &crash.trigger else {
        return None;
    };
    let pointer = crash.pointer.as_ref();
    let value = pointer.and_then(|pointer| pointer.value);
    let block_before = crash.block_before.as_ref();
    let is_in_another = place.live_block().is_some();

    let block = match pointer.map(|pointer| &pointer.target) {
        Some(Place::Block { block, .. })
            if block.freed.is_none() && block.memory != Memory::Device =>
        {
            if is_in_another && block_before != Some(block) {
                return None;
            }
            block
        }
        Some(Place::Variable { variable, offset })
            if variable.elements.is_some() && !is_in_another =>
        {
            return Some(Missed {
                usage: usage::of_crash(crash),
                buffer: Buffer::of_variable(variable),
                block: None,
                size: variable.size?.0,
                offset: i128::from(address.offset_from(value?)) + i128::from(*offset),
                element: variable.elements.as_ref().map(ElementType::from),
            });
        }
        // A loop may have stepped the pointer itself to the end. One that was read from a variable was not stepped.
        _ if !is_in_another || value.is_none() => block_before?,
        _ => return None,
    };
    Some(Missed {
        usage: usage::of_crash(crash),
        buffer: Buffer::of_block(block, usage::pointer_name(crash)),
        block: Some(block),
        size: block.size.0,
        offset: address.offset_from(block.start).into(),
        element: pointer
            .and_then(|pointer| pointer.pointee.as_ref())
            .map(ElementType::from),
    })
}

fn describe(context: &RunContext, crash: &Crash, missed: &Missed) -> Finding {
    if let Some(block) = missed.block
        && let Some(finding) = size_overflow::wrapped(context, &crash.trail, block, &crash.stack)
    {
        return finding;
    }
    let facts = OutOfBounds {
        usage: missed.usage.clone(),
        overrun: Overrun {
            buffer: missed.buffer.clone(),
            is_before_start: missed.offset < 0,
            offset: Some(missed.offset),
            length: Some(Bytes(missed.unit())),
            element: missed.element.clone(),
        },
        cause: BoundsCause::Followed,
        thread: None,
    };
    let mut finding =
        overrun::word_followed(context.sources, facts, &crash.trail).seen_at(&crash.stack);
    if finding.cause.is_none() {
        let is_far = missed.offset.abs() > i128::from(missed.size) + FAR;
        finding.may_be_a_consequence = is_far || crash.block_before.as_ref() != missed.block;
    }
    finding
}

/// An access that has not crashed.
pub(crate) fn stray(context: &RunContext, stray: &StrayAccess) -> Option<Finding> {
    let block = stray.home.live_block();
    if let Some(block) = block
        && let Some(finding) = size_overflow::wrapped(context, &stray.trail, block, &stray.stack)
    {
        return Some(finding);
    }
    let mut buffer = Buffer::of_place(&stray.home, stray.pointer.as_deref())?;
    let room = buffer.size;
    buffer.size = stray.used_by_vector.or(room);
    let elements = match &stray.home {
        Place::Variable { variable, .. } => variable.elements.as_ref(),
        _ => None,
    };
    let of_its_width = (stray.function.is_none() && stray.length.0 <= 8).then_some(ElementType {
        name: None,
        size: stray.length,
    });
    let facts = OutOfBounds {
        usage: usage::of_stray(stray),
        overrun: Overrun {
            buffer,
            is_before_start: stray.offset < 0,
            offset: Some(stray.offset.into()),
            length: Some(stray.length),
            element: elements
                .or(stray.pointee.as_ref())
                .map(ElementType::from)
                .or(of_its_width),
        },
        cause: BoundsCause::Followed,
        thread: None,
    };
    let mut finding = match (stray.used_by_vector, room) {
        (Some(_), Some(room)) => beyond_a_vectors_elements(context.sources, facts, room, stray),
        _ => overrun::word_followed(context.sources, facts, &stray.trail),
    };
    finding.block = block.map(|block| block.start);
    Some(finding.seen_at(&stray.stack))
}

/// The vector's block has `room` for more than it holds.
fn beyond_a_vectors_elements(
    sources: &Sources,
    mut facts: OutOfBounds,
    room: Bytes,
    stray: &StrayAccess,
) -> Finding {
    let is_empty = stray.used_by_vector == Some(Bytes::ZERO);
    let name = quoted(stray.pointer.as_deref(), "a vector");
    let deed = text!(
        "{} {}",
        usage::actor(&facts.usage),
        usage::verb(&facts.usage)
    );
    // The allocation's line says how much room there is, which is not the point.
    facts.overrun.buffer.home = BufferHome::Unknown;
    facts.overrun.buffer.made = Default::default();
    let mut finding = match stray.trail.origin_by(OriginMaking::Reserved) {
        Some(reserve) => {
            let mut finding = overrun::word(sources, &facts);
            finding.blame(sources.label(
                Some(&reserve.at),
                &["reserve"],
                "this sets room aside, and adds no elements",
            ));
            finding.helped(
                "write `resize` in place of `reserve`, or add the elements with `push_back`",
            )
        }
        None => overrun::word_followed(sources, facts, &stray.trail),
    };
    if is_empty {
        let vector = if stray.pointer.is_some() {
            ", a vector that is empty"
        } else {
            " that is empty"
        };
        finding.message = text!("{deed} an element of {name}{vector}");
    }
    finding.note(text!(
        "the vector has {} of room, so nothing crashes; but what lies beyond its `size()` is lost when it is copied or grows",
        words::bytes(room)
    ));
    finding
}
