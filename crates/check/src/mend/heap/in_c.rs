//! C has no references. The name becomes a pointer, which is what it gives in most uses anyway.

use std::ops::Range;

use clang_sys::*;

use super::array::Array;
use crate::mend::body::Body;
use crate::mend::node::Node;
use crate::mend::{Replacement, includes};

/// The function that releases a block when its variable ends.
pub(super) struct Helper {
    name: String,
    /// What goes before the names of the C library's functions.
    prefix: &'static str,
}

impl Helper {
    pub(super) fn new(body: &Body) -> Self {
        let mut name = "free_storage".to_owned();
        let mut number = 1;
        while body.file.mentions(&name) {
            number += 1;
            name = format!("free_storage_{number}");
        }
        // The compiler's own names need no header, which could clash with the user's, and no macro
        // replaces them.
        let is_macro = |function: &&str| body.file.definitions.is_macro(function);
        let is_replaced = ["malloc", "calloc", "free", "abort"].iter().any(is_macro);
        let has_header = includes::add(body, &["stdlib.h"], None).is_none();
        let prefix = if has_header && !is_replaced {
            ""
        } else {
            "__builtin_"
        };
        Self { name, prefix }
    }

    pub(super) fn definition(&self, body: &Body) -> Option<Replacement> {
        let Self { name, prefix } = self;
        let text = format!(
            "static __inline__ void {name}(void *pointer) {{ {prefix}free(*(void **)pointer); }}"
        );
        let headers: &[&str] = if prefix.is_empty() {
            &["stdlib.h"]
        } else {
            &[]
        };
        includes::add(body, headers, Some(text))
    }
}

/// The statements that take the place of its declaration.
pub(super) fn declare(array: &Array, specifiers: &str, helper: &Helper) -> Vec<String> {
    let name = &array.name;
    let prefix = helper.prefix;
    let element = format!("{specifiers}{}", array.stars);
    let pointer = match &array.lengths[..] {
        [] | [_] => format!("*const {name}"),
        [_, of_a_row @ ..] => format!("(*const {name}){}", of_a_row.concat()),
    };
    let allocation = if array.is_zeroed {
        format!("{prefix}calloc(1, sizeof({name}_type))")
    } else {
        format!("{prefix}malloc(sizeof({name}_type))")
    };
    let cleanup = format!("__attribute__((cleanup({})))", helper.name);
    vec![
        format!("typedef {element}{name}_type{};", array.lengths.concat()),
        format!("{cleanup} {name}_type *{name}_storage = {allocation};"),
        format!("if (!{name}_storage) {prefix}abort();"),
        format!("{element}{pointer} = *{name}_storage;"),
    ]
}

/// Has the other uses name the whole array. `None` if one of them can't be rewritten.
pub(super) fn rewrite_uses(array: &Array) -> Option<Vec<Replacement>> {
    let body = array.declaration.body;
    // The lengths of a row are written twice, and so are computed twice.
    if array.lengths.len() > 1 && array.declaration.parts().iter().any(may_have_effect) {
        return None;
    }
    let mut replacements = Vec::new();
    for mention in body.uses_of(array.declaration.cursor()) {
        let span = mention.written_name()?;
        if is_surely_a_pointer(mention, &span) {
            continue;
        }
        if let Some(macro_use) = body.file.macro_use_around(span.start)
            && quotes_name(body, macro_use, &array.name)
        {
            return None;
        }
        replacements.push(Replacement::of(span, format!("(*{}_storage)", array.name)));
    }
    Some(replacements)
}

fn may_have_effect(part: &Node) -> bool {
    matches!(
        part.kind(),
        CXCursor_CallExpr | CXCursor_UnaryOperator | CXCursor_CompoundAssignOperator
    )
}

/// Whether the array gives only the address of its first element here, in every build.
fn is_surely_a_pointer(mention: Node, span: &Range<usize>) -> bool {
    let file = &mention.body.file;
    let is_conversion = |outer: Node| outer.kind() == CXCursor_UnexposedExpr && outer.is_pointer();
    if !mention.parent().is_some_and(is_conversion) {
        return false;
    }
    if file.macro_use_around(span.start).is_none() {
        return true;
    }
    // What a macro does with a bare name may differ from build to build.
    let next = file.token_at(span.end);
    let is_indexed = next.is_some_and(|next| file.word(next) == "[");
    let is_argument = mention.user().and_then(Node::as_written_call).is_some();
    is_indexed || is_argument
}

/// Whether the macro makes a string with the name in it, which the edit would change.
fn quotes_name(body: &Body, macro_use: Range<usize>, name: &str) -> bool {
    for node in body.nodes() {
        if node.kind() != CXCursor_StringLiteral || !macro_use.contains(&node.span().start) {
            continue;
        }
        let is_written = node
            .words()
            .first()
            .is_some_and(|word| word.starts_with('"'));
        if !is_written && node.cursor().name().contains(name) {
            return true;
        }
    }
    false
}
