//! Makes a `T **` that holds one flat block a pointer to rows.

use clang_sys::*;
use cuwhy_evidence::Location;
use cuwhy_rules::repairs::code;

use super::body::Body;
use super::node::Node;
use super::pointer::{AllocatedAs, PointerUses};
use super::written_call::WrittenCall;
use super::{Patch, Replacement, only};

/// The `array[index]` that it is the array of.
fn subscript_of<'b, 'u>(array: Node<'b, 'u>) -> Option<Node<'b, 'u>> {
    let user = array.user()?;
    let is_subscript = user.kind() == CXCursor_ArraySubscriptExpr;
    let is_the_array = user.operands().first() == Some(&array.dressed());
    (is_subscript && is_the_array).then_some(user)
}

/// The second index of `name[row][column]`.
fn column_of<'b, 'u>(mention: Node<'b, 'u>) -> Option<Node<'b, 'u>> {
    subscript_of(subscript_of(mention)?)?.operands().pop()
}

/// What the loop round an index counts it up to.
fn bound_of<'b, 'u>(index: Node<'b, 'u>) -> Option<Node<'b, 'u>> {
    let counter = index.variable()?;
    for outer in index.ancestors() {
        if outer.kind() != CXCursor_ForStmt {
            continue;
        }
        for test in outer.operands() {
            if test.is_binary(CXBinaryOperator_LT)
                && let [counted, bound] = test.operands()[..]
                && counted.variable() == Some(counter)
            {
                return Some(bound);
            }
        }
    }
    None
}

/// Those of all of its arguments, which multiply to its size.
fn factors<'b, 'u>(allocation: &WrittenCall<'b, 'u>) -> Vec<Node<'b, 'u>> {
    let mut pending = allocation.arguments.clone();
    let mut factors = Vec::new();
    while let Some(part) = pending.pop() {
        if part.bare().is_binary(CXBinaryOperator_Mul) {
            pending.extend(part.bare().operands());
        } else {
            factors.push(part);
        }
    }
    factors
}

/// Whether its size is just some height, times the width, times the size of an element.
fn allocates_rows(allocation: &WrittenCall, width: Node, element: &[&str]) -> bool {
    let factors = factors(allocation);
    let has_factor = |words: &[&str]| factors.iter().any(|factor| factor.words() == words);
    let element_size = [&["sizeof", "("], element, &[")"]].concat();
    factors.len() == 3 && has_factor(&width.words()) && has_factor(&element_size)
}

fn is_within_row(column: Node, width: Node) -> bool {
    if let Some(bound) = bound_of(column) {
        return bound.words() == width.words();
    }
    match (
        column.cursor().integer_value(),
        width.cursor().integer_value(),
    ) {
        (Some(column), Some(width)) => column < width,
        _ => false,
    }
}

/// These mean the same whatever it points to.
fn is_tested_or_freed(mention: Node) -> bool {
    let Some(user) = mention.user() else {
        return false;
    };
    user.is_unary(CXUnaryOperator_LNot)
        || user
            .as_written_call()
            .is_some_and(|call| call.name == "free")
}

/// It has the same value wherever the function uses it.
fn is_unchanging(width: Node) -> bool {
    let is_only_read = |mention: &Node| mention.has_parent(CXCursor_UnexposedExpr);
    match width.variable() {
        Some(variable) if variable.has_global_storage() => variable.of_type().is_const(),
        Some(variable) => width.body.uses_of(variable).iter().all(is_only_read),
        None => width.cursor().evaluate().is_some(),
    }
}

pub(super) fn declare_rows(
    body: &Body,
    name: &str,
    line: u32,
    used_at: &Location,
) -> Option<Patch> {
    let file = &body.file;
    let declares_it = |node: &Node| {
        node.kind() == CXCursor_VarDecl && node.cursor().name() == name && node.is_on_line(line)
    };
    let declaration = only(body.nodes().filter(declares_it))?;
    let statement = declaration.parent()?;
    let value = declaration.operands().pop()?;
    let allocation = value.bare().as_written_call()?;
    let written_name = declaration.written_name()?;

    // It must be written as `T **name = (T **)allocation(...);`.
    let before_name = file.tokens(statement.span().start..written_name.start);
    let [specifiers @ .., first_star, second_star] = before_name else {
        return None;
    };
    let has_two_stars = file.word(first_star) == "*" && file.word(second_star) == "*";
    if !has_two_stars || statement.children().len() > 1 || value.span().end != allocation.end {
        return None;
    }
    let element = specifiers.first()?.span.start..first_star.span.start;
    let cast = value.span().start..allocation.callee.start;

    let mut columns = Vec::new();
    for mention in body.uses_of(declaration.cursor()) {
        match column_of(mention) {
            Some(column) => columns.push(column),
            None if is_tested_or_freed(mention) => {}
            // Other uses need a table of pointers, or take its element's size.
            None => return None,
        }
    }
    let faulty_columns = columns
        .iter()
        .filter(|column| column.is_on_line(used_at.line));
    let width = faulty_columns.copied().find_map(bound_of)?;

    // No run is correct if rows are only ever read from it. The width is right if the size and
    // every index agree.
    let memory = PointerUses::of(body, declaration.cursor()).and_then(|pointer| pointer.memory());
    let is_safe = matches!(memory, Some(AllocatedAs::Heap | AllocatedAs::Zeroed))
        && columns.iter().all(|&column| is_within_row(column, width))
        && allocates_rows(&allocation, width, &file.words(element.clone()))
        && is_unchanging(width)
        && !file.has_macro(cast.clone());

    let length = file.one_line(width.span());
    let declarator = first_star.span.start..written_name.end;
    let replacements = vec![
        Replacement::of(declarator, code::rows_declarator(name, &length)),
        Replacement::of(cast, code::rows_cast(&file.one_line(element), &length)),
    ];
    Some(Patch {
        replacements,
        is_safe,
    })
}
