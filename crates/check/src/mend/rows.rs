//! Makes a `T **` that holds one flat block a pointer to rows.

use clang_sys::*;
use cuwhy_evidence::Location;
use cuwhy_rules::repairs::code;

use super::body::{Body, Node};
use super::pointer::{AllocatedAs, PointerUses};
use super::{Patch, Replacement};

fn subscript_of<'b, 'u>(array: Node<'b, 'u>) -> Option<Node<'b, 'u>> {
    let user = array
        .user()
        .filter(|user| user.kind() == CXCursor_ArraySubscriptExpr)?;
    (user.operands().first() == Some(&array.dressed())).then_some(user)
}

/// The second index of `name[row][column]`.
fn column_of<'b, 'u>(mention: Node<'b, 'u>) -> Option<Node<'b, 'u>> {
    subscript_of(subscript_of(mention)?)?.operands().pop()
}

/// What the loop round an index counts it up to.
fn bound_of<'b, 'u>(index: Node<'b, 'u>) -> Option<Node<'b, 'u>> {
    let counter = index.variable()?;
    let loops = index
        .ancestors()
        .filter(|outer| outer.kind() == CXCursor_ForStmt);
    let tests = loops
        .flat_map(Node::operands)
        .filter(|test| test.is_binary(CXBinaryOperator_LT));
    tests
        .map(Node::operands)
        .find(|sides| sides[0].variable() == Some(counter))?
        .pop()
}

fn factors<'b, 'u>(product: Node<'b, 'u>) -> Vec<Node<'b, 'u>> {
    let (mut pending, mut factors) = (vec![product], Vec::new());
    while let Some(part) = pending.pop() {
        match part.bare().is_binary(CXBinaryOperator_Mul) {
            true => pending.extend(part.bare().operands()),
            false => factors.push(part),
        }
    }
    factors
}

/// It has the same value wherever the function uses it.
fn is_unchanging(width: Node) -> bool {
    let is_only_read = |mention: &Node| {
        mention
            .parent()
            .is_some_and(|it| it.kind() == CXCursor_UnexposedExpr)
    };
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
    let is_it = |node: &Node| {
        node.kind() == CXCursor_VarDecl && node.cursor().name() == name && node.is_on_line(line)
    };
    let declaration = Body::only(body.nodes().filter(is_it))?;
    let (statement, value) = (declaration.parent()?, declaration.operands().pop()?);
    let (allocation, written) = (value.bare().as_written_call()?, declaration.written_name()?);
    let [specifiers @ .., first_star, second_star] =
        file.tokens(statement.span().start..written.start)
    else {
        return None;
    };
    if statement.children().len() > 1
        || [first_star, second_star].map(|star| file.word(star)) != ["*", "*"]
    {
        return None;
    }
    let mentions = body.uses_of(declaration.cursor());
    let columns = || mentions.iter().filter_map(|&mention| column_of(mention));
    let width = columns()
        .filter(|column| column.is_on_line(used_at.line))
        .find_map(bound_of)?;

    let (element, length) = (
        file.one_line(specifiers.first()?.span.start..first_star.span.start),
        file.one_line(width.span()),
    );
    let replacements = vec![
        Replacement::of(
            first_star.span.start..written.end,
            code::rows_declarator(name, &length),
        ),
        Replacement::of(
            value.span().start..allocation.callee.start,
            code::rows_cast(&element, &length),
        ),
    ];

    // No run is correct if rows are only ever read from it. The width is right if the size and every index agree.
    let is_in_a_row = |column: Node| match (
        bound_of(column),
        column.cursor().evaluate(),
        width.cursor().evaluate(),
    ) {
        (Some(bound), ..) => bound.words() == width.words(),
        (None, Some(Ok(column)), Some(Ok(width))) => column < width,
        _ => false,
    };
    let is_as_before = |&mention: &Node| match column_of(mention) {
        Some(column) => is_in_a_row(column),
        None => mention.user().is_some_and(|user| {
            user.is_unary(CXUnaryOperator_LNot)
                || user
                    .as_written_call()
                    .is_some_and(|call| call.name == "free")
        }),
    };
    let sizes: Vec<_> = allocation
        .arguments
        .iter()
        .flat_map(|(argument, _)| factors(*argument))
        .collect();
    let has_factor = |words: Vec<&str>| sizes.iter().any(|factor| factor.words() == words);
    let element_size = ["sizeof", "("]
        .into_iter()
        .chain(specifiers.iter().map(|it| file.word(it)))
        .chain([")"]);
    let memory = PointerUses::of(body, declaration.cursor()).and_then(|pointer| pointer.memory());
    // Other uses need a table of pointers, or take its element's size.
    mentions
        .iter()
        .all(|&mention| column_of(mention).is_some() || is_as_before(&mention))
        .then_some(())?;
    let is_safe = matches!(memory, Some(AllocatedAs::Heap | AllocatedAs::Zeroed))
        && mentions.iter().all(is_as_before)
        && sizes.len() == 3
        && has_factor(width.words())
        && has_factor(element_size.collect())
        && is_unchanging(width)
        && !file.has_macro(value.span().start..allocation.callee.start);
    let is_only_a_cast = value.span().end == allocation.end;
    is_only_a_cast.then_some(Patch {
        replacements,
        is_safe,
    })
}
