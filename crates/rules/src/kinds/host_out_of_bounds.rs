use cuwhy_evidence::{
    Block, Crash, Elements, Location, Memory, Origin, Place, Pointer, Table, Trigger,
};

use super::size_overflow;
use crate::diagnosis::Context;
use crate::source::{self, root_of};
use crate::words::{self, number, plural, quoted};
use crate::{Finding, Kind, Repair, circumstances, reading};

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
pub(crate) fn after_damage(context: &Context, crash: &Crash) -> Option<Finding> {
    let (sources, said) = (context.sources, crash.abort_message.as_deref());
    let mut finding = if let Some(block) = &crash.overrun_block {
        let mut finding = Finding::new(
            Kind::HostOutOfBounds,
            format!(
                "something wrote beyond the end of a block of {}",
                plural(block.size, "byte")
            ),
            &crash.stack,
        );
        finding.blame(sources.label(
            block.allocated.user_location(),
            &[&block.allocator],
            "this block is too small for what is written to it",
        ));
        finding.mark(sources.label(
            crash.stack.user_location(),
            &[],
            "the damage was only noticed here",
        ));
        finding.note(format!(
            "the C library's own record, which follows the {}, has been overwritten",
            words::block(block)
        ));
        finding.helped("compare its size in bytes with the loops and copies that fill it; `-Xcompiler -fsanitize=address` finds the write itself")
    } else {
        said.filter(|it| it.contains("stack smashing") || it.contains("buffer overflow"))?;
        let function = quoted(
            crash
                .stack
                .user_frame()
                .and_then(|frame| frame.function.as_deref()),
            "a function",
        );
        let is_at_return = said?.contains("stack smashing");
        let message = if is_at_return {
            format!("something wrote beyond the end of a local array of {function}")
        } else {
            format!("a call in {function} would write beyond the end of its buffer")
        };
        let mut finding = Finding::new(Kind::HostOutOfBounds, message, &crash.stack);
        match is_at_return {
            true => finding.mark(sources.label(
                crash.stack.user_location(),
                &[],
                "the damage was noticed as it returned",
            )),
            false => finding.blame(sources.label(
                crash.stack.user_location(),
                &[],
                "this is stopped before it does",
            )),
        }
        finding.helped("compare the array's length with the loops and copies that fill it")
    };
    finding
        .notes
        .extend(said.map(|message| format!("the C library said: {message}")));
    Some(finding)
}

struct Overrun<'a> {
    name: Option<&'a str>,
    block: Option<&'a Block>,
    made_at: Option<&'a Location>,
    size: u64,
    offset: i128,
    element: Option<&'a Elements>,
    at: Option<&'a Location>,
    verb: &'a str,
}

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let Trigger::Memory { address, place, .. } = &crash.trigger else {
        return None;
    };
    if crash
        .call
        .iter()
        .flat_map(|call| &call.operands)
        .any(|it| it.overruns() && !matches!(it.place, Place::Mapping { .. }))
    {
        return None;
    }
    let pointer = crash.pointer.as_ref();
    if let Some(
        pointer @ Pointer {
            origin: Origin::Element(table),
            ..
        },
    ) = pointer
        && let Some(finding) = beyond_a_table(context, crash, pointer, table)
    {
        return Some(finding);
    }
    let (value, element) = (
        pointer.and_then(|it| it.value),
        pointer.and_then(|it| it.pointee.as_ref()),
    );
    let (name, at, verb) = (
        pointer.and_then(|it| it.name.as_deref()),
        crash.stack.user_location(),
        circumstances::verb(crash),
    );
    let of_block = |block| {
        let &Block {
            start,
            size,
            ref allocated,
            ..
        } = block;
        Overrun {
            name,
            block: Some(block),
            made_at: allocated.user_location(),
            size,
            offset: i128::from(*address) - i128::from(start),
            element,
            at,
            verb,
        }
    };
    let is_in_another = place.live_block().is_some();
    let overrun = match (pointer.map(|it| &it.target), &crash.block_before) {
        (Some(Place::Block { block, .. }), before)
            if block.freed.is_none() && block.memory != Memory::Device =>
        {
            Some(of_block(block)).filter(|_| !is_in_another || before.as_ref() == Some(block))?
        }
        (Some(Place::Variable { variable, offset }), _)
            if variable.elements.is_some() && !is_in_another =>
        {
            Overrun {
                name: Some(&variable.name),
                block: None,
                made_at: variable.declared.as_ref(),
                size: variable.size?,
                offset: i128::from(*address) - i128::from(value?) + i128::from(*offset),
                element: variable.elements.as_ref(),
                at,
                verb,
            }
        }
        // A loop may have stepped the pointer itself to the end. One that was read from a variable was not stepped.
        (_, Some(before)) if !is_in_another || value.is_none() => of_block(before),
        _ => return None,
    };
    (!(0..overrun.size.into()).contains(&overrun.offset))
        .then(|| describe(context, crash, &overrun))
}

fn beyond_a_table(
    context: &Context,
    crash: &Crash,
    pointer: &Pointer,
    table: &Table,
) -> Option<Finding> {
    let block = Some(&table.block).filter(|it| it.freed.is_none())?;
    let offset = i128::from(table.offset?);
    let element = Elements {
        type_name: "pointer".into(),
        size: 8,
        is_number: false,
    };
    let at = pointer.read_at.as_ref()?.location.as_ref();
    let overrun = Overrun {
        name: table.name.as_deref(),
        block: Some(block),
        made_at: block.allocated.user_location(),
        size: block.size,
        offset,
        element: Some(&element).filter(|_| table.live_pointers == table.words),
        at,
        verb: "reads",
    };
    let mut finding = (!(0..block.size.into()).contains(&offset) && table.live_pointers > 0)
        .then(|| describe(context, crash, &overrun))?;
    finding.mark(context.sources.label(
        crash.stack.user_location().filter(|site| Some(*site) != at),
        &[],
        "what was read there is used as a pointer here",
    ));
    Some(finding)
}

fn describe(context: &Context, crash: &Crash, overrun: &Overrun) -> Finding {
    let Overrun {
        name,
        block,
        made_at,
        size,
        offset,
        element,
        at,
        verb,
    } = *overrun;
    let unit = element.map_or(1, |it| it.size.max(1));
    if let Some(finding) = block
        .zip(u64::try_from(offset).ok())
        .and_then(|(block, offset)| size_overflow::wrapped(context, crash, block, unit, offset))
    {
        return finding;
    }
    let (sources, noun) = (
        context.sources,
        if element.is_some() { "element" } else { "byte" },
    );
    let (index, count) = (offset.div_euclid(unit.into()), size / unit);
    let message = format!(
        "the CPU {verb} {noun} {} of {}, which has only {}",
        number(index),
        quoted(name, "an array"),
        number(count)
    );
    let mut finding = Finding::new(Kind::HostOutOfBounds, message, &crash.stack);
    finding
        .notes
        .extend(block.map(|block| format!("it is {}", words::block(block))));
    let counter = crash
        .numbers
        .iter()
        .find(|(_, value)| i128::from(*value) == index);
    finding
        .notes
        .extend(counter.map(|(name, value)| format!("`{name}` is {}", number(*value))));
    let allocator = block.map_or(name.unwrap_or_default(), |block| &block.allocator);
    let made = sources.label(
        made_at,
        &[allocator],
        format!("room for {}", plural(count, noun)),
    );
    let usage = sources.label(
        at,
        &[root_of(name.unwrap_or_default())],
        format!("this is {noun} {}", number(index)),
    );
    let written = made_at.zip(block).and_then(|(at, block)| {
        let position =
            usize::from(block.allocator.starts_with("cu") || block.allocator == "realloc");
        Some((
            at,
            *source::arguments(
                sources.code(at).filter(|_| block.allocator != "calloc")?,
                allocator,
            )?
            .get(position)?,
        ))
    });
    let is_of_bytes = made_at.and_then(|at| sources.code(at)).is_none_or(|code| {
        ["char", "int8", "void *"]
            .iter()
            .any(|it| code.contains(it))
    });
    let is_a_count = crash.numbers.iter().any(|&(_, value)| value as u64 == size)
        && unit > 1
        && written.is_none_or(|(at, size)| !sources.is_set_with(at, size, &["sizeof"]))
        || (unit > 1 || element.is_none() && !is_of_bytes)
            && written.is_some_and(|(at, size)| {
                sources.looks_like_a_count(at, size) && reading::names_in(size).count() > 0
            });
    let inclusive = at
        .filter(|_| index == count.into())
        .and_then(|at| sources.inclusive_loop(at));
    let help = if block.is_some()
        && is_a_count
        && (0..i128::from(size) * if element.is_some() { 1 } else { 16 }).contains(&index)
    {
        finding.note("its size is probably a count of elements, and an allocation takes bytes");
        finding.blame(made.clone());
        element.iter().for_each(|it| {
            finding.repair(
                sources,
                &Repair::ToBytes {
                    function: allocator.into(),
                    element: it.type_name.clone(),
                },
            )
        });
        format!(
            "multiply the size by `sizeof({})`",
            element.map_or("its elements", |it| &it.type_name)
        )
    } else if let Some(at) = inclusive {
        finding.blame(sources.label(Some(&at), &["<="], "this lets the index reach the count"));
        finding.repair(sources, &Repair::replace("<=", "<"));
        "the last index is one less than the count: write `<`".into()
    } else if size == 0 {
        finding.blame(made.clone());
        "find out why the size was 0".into()
    } else {
        finding.may_be_a_consequence =
            crash.block_before.as_ref() != block || offset.abs() > i128::from(size) + FAR;
        finding.notes.extend(
            (index < -(1 << 24))
                .then(|| "an `int` index turns negative once it passes 2,147,483,647".into()),
        );
        finding.blame(usage.clone());
        "keep the index within the array, or make the array larger".into()
    };
    finding.mark(usage);
    finding.mark(made);
    finding.helped(help)
}
