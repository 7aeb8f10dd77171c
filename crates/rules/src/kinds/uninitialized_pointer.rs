use cuwhy_cuda::{Address, Error};
use cuwhy_evidence::mistakes::{Buffer, Certainty, FlatBlockAsRows, UnsetPointer};
use cuwhy_evidence::{
    Crash, Failure, Memory, Origin, OriginMaking, Place, Pointer, Table, TrailTopic, Trigger,
    Variable,
};

use crate::context::RunContext;
use crate::source::{Sources, root_of};
use crate::words::{self, number, plural, quoted};
use crate::{Finding, Kind, Repair, cuda_errors, usage};

pub(super) const EXPLANATION: &str = "\
A pointer was used before anything was stored in it.

A new variable or block holds whatever was in that memory before. The usual case is a flat block that is used as
a two-dimensional array:

    int **grid = (int **)malloc(rows * columns * sizeof(int));
    grid[y][x] = 1;                            // dies here

With `int **`, grid[y] reads a pointer out of the block, and nobody has put one there. Keep the block flat and
work out the index. That is also the layout that cudaMemcpy and kernels need:

    int *grid = (int *)malloc(rows * columns * sizeof(int));
    grid[y * columns + x] = 1;";

pub(super) fn word_unset(sources: &Sources, facts: &UnsetPointer) -> Finding {
    let block = facts
        .holder
        .as_ref()
        .filter(|holder| holder.allocator().is_some());
    let otherwise = if block.is_some() {
        "a pointer in a block"
    } else {
        "a local pointer"
    };
    let message = text!(
        "{} is used, and {}nothing has been stored in it",
        quoted(facts.name.as_deref(), otherwise),
        words::probably(facts.certainty)
    );
    let mut finding = Finding::unplaced(Kind::UninitializedPointer, message);
    if let Some(holder) = &facts.holder {
        let text = if block.is_some() {
            "this leaves the block's old contents in it"
        } else {
            "declared here, with no value"
        };
        finding.blame(sources.buffer_label(holder, text));
    }
    finding.mark(sources.used_here(&facts.usage));
    if let Some(value) = facts.value {
        let reason = if block.is_some() {
            "is no address"
        } else {
            "was left on the stack by earlier code"
        };
        finding.note(text!("it holds {value:#x}, which {reason}"));
    }
    finding.helped(match facts.certainty {
        Certainty::Certain => "point it at memory before using it; a function can set it only if it is given its address",
        Certainty::Probable => "set it on every path before it is used; if that is so, look for a write that overruns into it",
    })
}

pub(super) fn word_flat_block(sources: &Sources, facts: &FlatBlockAsRows) -> Finding {
    let FlatBlockAsRows { usage, table, .. } = facts;
    let name = table.name.as_deref();
    let subject = quoted(name, "a block");
    let probably = words::probably(facts.certainty);
    let message = text!(
        "{subject} is used as a table of row pointers, and {probably}none were ever stored in it"
    );
    let mut finding = Finding::unplaced(Kind::UninitializedPointer, message);

    let size = table
        .size
        .map(|size| text!(" of {}", words::bytes(size)))
        .unwrap_or_default();
    finding.blame(sources.buffer_label(
        table,
        text!("this makes one flat block{size}, with no rows"),
    ));
    // The pointer is either one of the table's words, or the table under another name.
    let (word, alias) = match usage.pointer.written() {
        Some(pointer) if pointer.contains('[') => (Some(pointer), None),
        pointer => (None, pointer),
    };
    let mut text = text!(
        "this reads {} as a row's address",
        quoted(word, "a word of the block")
    );
    if let Some(value) = facts.value {
        text += text!(", and gets {value:#x}");
    }
    let names = [name, usage.pointer.written()].map(|name| root_of(name.unwrap_or_default()));
    finding.mark(sources.label(usage.line.as_ref(), &names, text));
    finding.note(text!("{subject} points to {}", words::buffer(table)));

    if let (Some(name), Some(used_at)) = (name, usage.line.clone()) {
        finding.repairs.push(Repair::ToRows {
            name: name.into(),
            used_at,
        });
    }
    finding.helped(text!(
        "make it a pointer to rows of a fixed length, or give it one `*` less and write `{}[y * width + x]`",
        alias.or(name).map_or("grid".into(), words::code)
    ))
}

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let (Trigger::Memory { .. }, Some(pointer)) = (&crash.trigger, &crash.pointer) else {
        return None;
    };
    let sources = context.sources;
    let finding = match &pointer.origin {
        Origin::Unset(variable) => never_set(sources, crash, pointer, variable.as_ref()),
        Origin::Element(table) => flat_block(sources, crash, pointer, table)
            .or_else(|| unset_member(sources, crash, pointer, table))?,
        _ => return None,
    };
    Some(finding.seen_at(&crash.stack))
}

/// CUDA has refused what happened to lie in a variable or a block.
pub(crate) fn rejected(context: &RunContext, failure: &Failure) -> Option<Finding> {
    let (call, sources) = (&failure.call, context.sources);
    let origin = call
        .trail
        .origin_by(OriginMaking::Unset)
        .filter(|origin| origin.topic == TrailTopic::Pointer)?;
    let operand = call
        .operands
        .iter()
        .find(|operand| Some(operand.argument) == origin.argument)?;
    let is_lost = call
        .trail
        .origins
        .iter()
        .any(|origin| matches!(origin.making, OriginMaking::LostAllocation { .. }));
    if failure.error() != Error::InvalidValue || !context.did_harm(failure) || is_lost {
        return None;
    }
    let name = quoted(
        origin.name.as_deref().or(operand.name.as_deref()),
        "a pointer",
    );
    let message = text!(
        "{} is given {name}, and nothing has been stored in it",
        words::call(call)
    );
    let mut finding = Finding::new(Kind::UninitializedPointer, message, &call.stack);
    let made = (Some(&origin.at) != finding.site.as_ref()).then_some(&origin.at);
    let label = sources.label(
        made,
        &["new", "malloc"],
        "this leaves whatever was in that memory before",
    );
    match call.trail.origin_by(OriginMaking::NeighbourSet) {
        Some(neighbour) => {
            finding.mark(sources.label(Some(&neighbour.at), &[], "this set the element beside it"));
            finding.mark(label);
        }
        None => finding.blame(label),
    }
    finding.mark(sources.used_here(&usage::of_operand(call, operand)));
    finding.note(cuda_errors::refusal(failure, "did nothing"));
    Some(finding.helped("set it before it is used; `new T()` and `calloc` clear a block, where `new T` and `malloc` do not"))
}

fn never_set(
    sources: &Sources,
    crash: &Crash,
    pointer: &Pointer,
    variable: Option<&Variable>,
) -> Finding {
    let name = match variable {
        Some(variable) if variable.is_pointer => Some(variable.name.clone()),
        _ => pointer.name.clone(),
    };
    let facts = UnsetPointer {
        name,
        usage: usage::of_crash(crash),
        holder: variable.map(Buffer::of_variable),
        value: pointer.value,
        certainty: Certainty::Certain,
    };
    word_unset(sources, &facts)
}

/// `malloc` and `new` leave old bytes in a block, and these are no address.
fn unset_member(
    sources: &Sources,
    crash: &Crash,
    pointer: &Pointer,
    table: &Table,
) -> Option<Finding> {
    let block = &table.block;
    let leaves_old_bytes = ["malloc", "new", "realloc"].contains(&block.allocator.as_str());
    let offset = table.offset? as u64;
    if !leaves_old_bytes || block.freed.is_some() || offset >= block.size.0 {
        return None;
    }
    let lacks_constructor = crash.is_virtual_call && block.allocator != "new";
    let is_suspect = match pointer.value? {
        Address::NULL => lacks_constructor,
        _ => pointer.target == Place::Unmapped,
    };
    if !is_suspect {
        return None;
    }
    let facts = UnsetPointer {
        // The pointer to a table of virtual functions has no name that the user knows.
        name: if crash.is_virtual_call {
            None
        } else {
            pointer.name.clone()
        },
        usage: usage::of_crash(crash),
        holder: Some(Buffer::of_block(block, None)),
        value: pointer.value,
        certainty: Certainty::Probable,
    };
    let mut finding = word_unset(sources, &facts);
    if lacks_constructor {
        finding.message =
            "a virtual function is called on an object whose constructor probably never ran".into();
    }
    finding.note(text!(
        "it is {} into {}",
        plural(offset, "byte"),
        words::block(block)
    ));
    Some(finding)
}

/// A block in which no word is a pointer, used as a table of pointers.
fn flat_block(
    sources: &Sources,
    crash: &Crash,
    pointer: &Pointer,
    table: &Table,
) -> Option<Finding> {
    let block = &table.block;
    // Without types, a struct with a null member looks the same, so only a block that is large and not cleared counts.
    let looks_like_rows = table.words >= 16 && block.allocator != "calloc" && table.is_indexed;
    let holds_no_pointer = table.live_pointers == 0 && table.words >= 2;
    let is_usable = block.memory != Memory::Device && block.freed.is_none();
    if !holds_no_pointer || !is_usable || !table.holds_rows.unwrap_or(looks_like_rows) {
        return None;
    }
    let facts = FlatBlockAsRows {
        usage: usage::of_crash(crash),
        table: Buffer::of_block(block, table.name.as_deref()),
        value: pointer.value,
        certainty: Certainty::certain_if(table.holds_rows.is_some()),
    };
    let mut finding = word_flat_block(sources, &facts);
    finding.note(text!(
        "none of the {} pointer-sized values that were looked at in it is the address of a live block",
        number(table.words)
    ));
    if let (Some(name), Some(of_type)) = (&table.name, &table.type_name) {
        let of_type = words::type_name(of_type);
        finding.note(text!(
            "its type is `{of_type}`, so `{name}[y][x]` first reads a pointer from `{name}[y]` and then follows it"
        ));
    }
    Some(finding)
}
