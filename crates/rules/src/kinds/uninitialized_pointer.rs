use cuwhy_evidence::{Crash, Memory, Origin, Place, Pointer, Table, Trigger, Variable};

use crate::diagnosis::Context;
use crate::source::root_of;
use crate::words::{self, number, quoted};
use crate::{Finding, Kind, Repair, circumstances};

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

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let (Trigger::Memory { .. }, Some(pointer)) = (&crash.trigger, &crash.pointer) else {
        return None;
    };
    match &pointer.origin {
        Origin::Unset(variable) => Some(never_set(context, crash, pointer, variable.as_ref())),
        Origin::Element(table) => flat_block(context, crash, pointer, table)
            .or_else(|| unset_member(context, crash, pointer, table)),
        _ => None,
    }
}

fn never_set(
    context: &Context,
    crash: &Crash,
    pointer: &Pointer,
    variable: Option<&Variable>,
) -> Finding {
    let name = variable
        .filter(|it| it.is_pointer)
        .map(|it| it.name.as_str())
        .or(pointer.name.as_deref());
    let message = format!(
        "{} is used, and nothing has been stored in it",
        quoted(name, "a local pointer")
    );
    let mut finding = Finding::new(Kind::UninitializedPointer, message, &crash.stack);
    if let Some(variable) = variable {
        finding.blame(context.sources.label(
            variable.declared.as_ref(),
            &[&variable.name],
            "declared here, with no value",
        ));
    }
    let text = format!("the CPU {} through it here", circumstances::verb(crash));
    finding.mark(context.sources.label(
        crash.stack.user_location(),
        &[root_of(pointer.name.as_deref().unwrap_or_default())],
        text,
    ));
    finding.notes.extend(
        pointer.value.map(|value| {
            format!("it holds {value:#x}, which was left on the stack by earlier code")
        }),
    );
    finding.helped(
        "point it at memory before using it; a function can set it only if it is given its address",
    )
}

/// `malloc` and `new` leave old bytes in a block, and these are no address.
fn unset_member(
    context: &Context,
    crash: &Crash,
    pointer: &Pointer,
    table: &Table,
) -> Option<Finding> {
    let block = Some(&table.block).filter(|it| {
        ["malloc", "new", "realloc"].contains(&it.allocator.as_str()) && it.freed.is_none()
    })?;
    let is_inside = table
        .offset
        .is_some_and(|offset| (0..block.size).contains(&(offset as u64)));
    let is_blank = pointer.value == Some(0) && crash.is_virtual_call && block.allocator != "new";
    let is_junk =
        pointer.value.is_some_and(|value| value != 0) && pointer.target == Place::Unmapped;
    if !is_inside || !is_blank && !is_junk {
        return None;
    }
    let name = quoted(
        pointer.name.as_deref().filter(|_| !crash.is_virtual_call),
        "a pointer in a block",
    );
    let message = match crash.is_virtual_call && block.allocator != "new" {
        true => {
            "a virtual function is called on an object whose constructor probably never ran".into()
        }
        false => {
            format!(
                "{name} holds {:#x}, which is no address: probably nothing was ever stored in it",
                pointer.value?
            )
        }
    };
    let mut finding = Finding::new(Kind::UninitializedPointer, message, &crash.stack);
    finding.blame(context.sources.label(
        block.allocated.user_location(),
        &[&block.allocator],
        "this leaves the block's old contents in it",
    ));
    finding.mark(context.sources.label(
        crash.stack.user_location(),
        &[root_of(pointer.name.as_deref().unwrap_or_default())],
        "used here",
    ));
    finding.note(format!(
        "it is {} into {}",
        words::plural(table.offset? as u64, "byte"),
        words::block(block)
    ));
    Some(
        finding.helped("set it on every path before it is used; if that is so, look for a write that overruns into it"),
    )
}

/// A block in which no word is a pointer, used as a table of pointers.
fn flat_block(
    context: &Context,
    crash: &Crash,
    pointer: &Pointer,
    table: &Table,
) -> Option<Finding> {
    let block = &table.block;
    // Without types, a struct with a null member looks the same, so only a block that is large and not cleared counts.
    let is_likely = table.words >= 16 && block.allocator != "calloc" && table.is_indexed;
    if table.live_pointers > 0
        || table.words < 2
        || block.memory == Memory::Device
        || block.freed.is_some()
        || !table.holds_rows.unwrap_or(is_likely)
    {
        return None;
    }
    let name = table.name.as_deref();
    let (subject, probably) = (
        quoted(name, "a block"),
        if table.holds_rows.is_some() {
            ""
        } else {
            "probably "
        },
    );
    let message = format!(
        "{subject} is used as a table of row pointers, and {probably}none were ever stored in it"
    );
    let mut finding = Finding::new(Kind::UninitializedPointer, message, &crash.stack);
    let text = format!(
        "this makes one flat block of {}, with no rows",
        words::plural(block.size, "byte")
    );
    finding.blame(context.sources.label(
        block.allocated.user_location(),
        &[&block.allocator],
        text,
    ));
    let value = pointer
        .value
        .map(|value| format!(", and gets {value:#x}"))
        .unwrap_or_default();
    let text = format!(
        "this reads {} as a row's address{value}",
        quoted(pointer.name.as_deref(), "a word of the block")
    );
    finding.mark(context.sources.label(
        crash.stack.user_location(),
        &[root_of(name.unwrap_or_default())],
        text,
    ));
    finding.note(format!("{subject} points to {}", words::block(block)));
    finding.note(format!(
        "none of the {} pointer-sized values that were looked at in it is the address of a live block",
        number(table.words)
    ));
    if let Some((name, of_type)) = name.zip(table.type_name.as_ref()) {
        finding.note(format!(
            "its type is `{of_type}`, so `{name}[y][x]` first reads a pointer from `{name}[y]` and then follows it"
        ));
    }
    if let Some((name, used_at)) = name.zip(finding.site.clone()) {
        finding.repair(
            context.sources,
            &Repair::ToRows {
                name: name.into(),
                used_at,
            },
        );
    }
    let name = name.unwrap_or("grid");
    Some(finding.helped(format!(
        "make it a pointer to rows of a fixed length, or give it one `*` less and write `{name}[y * width + x]`"
    )))
}
