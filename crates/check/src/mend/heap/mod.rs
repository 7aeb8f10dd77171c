//! Moves a local array to the heap. Its type and its lifetime stay as they were, by the way it is
//! declared.

mod array;
mod hazards;
mod in_c;
mod in_cpp;

use std::ops::Range;

use clang_sys::*;
use cuwhy_evidence::Location;
use cuwhy_rules::Repair;
use cuwhy_rules::repairs::code;

use super::body::Body;
use super::node::Node;
use super::{Patch, Replacement, includes, only};
use crate::inputs::Language;
use array::Array;
use in_c::Helper;

/// `float a[9], *b[9];` has the specifiers `float`, and the declarators `a[9]` and `*b[9]`.
struct DeclarationSpans {
    specifiers: Range<usize>,
    declarators: Vec<Range<usize>>,
}

/// `None` unless all of the statement is written out, and it declares only variables.
fn split(statement: Node) -> Option<DeclarationSpans> {
    let file = &statement.body.file;
    let span = statement.span();
    let declarations = statement.children();
    for declaration in &declarations {
        if declaration.kind() != CXCursor_VarDecl || declaration.written_name().is_none() {
            return None;
        }
    }
    let first_name = declarations.first()?.written_name()?;
    let before_name = file.tokens(span.start..first_name.start);
    let first_sign = before_name
        .iter()
        .find(|token| matches!(file.word(token), "*" | "(" | "&"));
    let mut start = first_sign.map_or(first_name.start, |sign| sign.span.start);

    let specifiers = span.start..start;
    let mut declarators = Vec::new();
    for declaration in &declarations {
        let separator = file.token_at(declaration.span().end)?;
        if !matches!(file.word(separator), "," | ";") {
            return None;
        }
        declarators.push(start..separator.span.start);
        start = separator.span.end;
    }
    // A macro that stands for nothing here is outside the span, and may be `static` or an attribute
    // in another build.
    let previous = file.tokens(statement.body.span.start..span.start).last()?;
    let starts_here = matches!(file.word(previous), ";" | "{" | "}" | ":")
        || file.has_directive(previous.span.clone());
    if !starts_here || start != span.end || file.has_directive(span) {
        return None;
    }
    Some(DeclarationSpans {
        specifiers,
        declarators,
    })
}

fn declares(node: Node, name: &str, line: u32) -> bool {
    node.kind() == CXCursor_VarDecl
        && node.cursor().name() == name
        && node.cursor().position().line == line
}

fn is_to_move(declaration: Node, repairs: &[Repair]) -> bool {
    repairs.iter().any(|repair| match repair {
        Repair::ToHeap { name, at } => declares(declaration, name, at.line),
        _ => false,
    })
}

fn is_attribute(node: &Node) -> bool {
    (CXCursor_UnexposedAttr..CXCursor_PreprocessingDirective).contains(&node.kind())
}

/// Whether it declares plain locals of the host, in a block where more statements can go.
fn can_be_rewritten(statement: Node) -> bool {
    let body = statement.body;
    let is_on_device = body.function.has_child(CXCursor_AnnotateAttr)
        || body.function.has_child(CXCursor_CUDAGlobalAttr);
    let is_in_macro = body.file.macro_use_around(statement.span().start).is_some();
    if is_on_device || is_in_macro || !statement.has_parent(CXCursor_CompoundStmt) {
        return false;
    }
    for declaration in statement.children() {
        let has_attribute = declaration.children().iter().any(is_attribute);
        if has_attribute || declaration.cursor().has_global_storage() {
            return false;
        }
    }
    true
}

/// All of a statement's arrays that are to move do so together, since they share its specifiers.
pub(super) fn move_array(
    body: &Body,
    language: Language,
    name: &str,
    at: &Location,
    all: &[Repair],
) -> Option<Patch> {
    let file = &body.file;
    let named = only(body.nodes().filter(|&node| declares(node, name, at.line)))?;
    let statement = named.parent()?;
    if !can_be_rewritten(statement) {
        return None;
    }
    let spans = split(statement)?;
    let helper = Helper::new(body);
    // A `.h` file may be read as C and as C++.
    let mut is_safe =
        !at.file.ends_with(".h") && !hazards::has_hidden_side(statement, spans.specifiers.clone());

    let specifiers = file.one_line(spans.specifiers) + " ";
    let mut statements = Vec::new();
    let mut rewritten_uses = Vec::new();
    for (declaration, span) in statement.children().into_iter().zip(spans.declarators) {
        if !is_to_move(declaration, all) {
            statements.push(format!("{specifiers}{};", file.one_line(span)));
            continue;
        }
        let array = Array::parse(declaration, span).filter(Array::has_free_names)?;
        is_safe &= body.accounts_for(&array.name);
        if language == Language::C {
            statements.extend(in_c::declare(&array, &specifiers, &helper));
            rewritten_uses.extend(in_c::rewrite_uses(&array)?);
        } else {
            statements.extend(in_cpp::declare(&array, &specifiers));
            is_safe &= in_cpp::is_used_alike(&array);
        }
    }

    let header = match language {
        Language::C => helper.definition(body),
        Language::Cpp | Language::Cuda => includes::add(body, &[code::HEAP_ARRAY_HEADER], None),
    };
    let line_break = format!("\n{}", file.indent_at(statement.span().start));
    let text = statements.join(&line_break);
    let mut replacements = Vec::from_iter(header);
    replacements.push(Replacement::of(statement.span(), text));
    replacements.extend(rewritten_uses);
    Some(Patch {
        replacements,
        is_safe,
    })
}
