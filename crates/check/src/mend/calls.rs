//! Mends a slip in one call: its name, an `&`, or its result.

use clang_sys::*;
use cuwhy_rules::functions;
use cuwhy_rules::repairs::code;

use super::body::{Body, Node, WrittenCall};
use super::pointer::{AllocatedAs, PointerRole, PointerUses};
use super::{Patch, Replacement, includes};
use crate::clang::ClangType;
use crate::transfer::TransferForm;

/// A pointer to it is never the address of a pointer in disguise.
fn is_plain_element(of_type: ClangType) -> bool {
    let is_number =
        matches!(of_type.kind(), CXType_Bool..=CXType_LongDouble) && of_type.size() > Some(1);
    is_number || of_type.kind() == CXType_Record
}

/// The release is wrong in every run, and is the only one: nothing else frees the block, keeps it or uses it later.
fn is_the_last_use(release: Node, operand: Node, right: &str) -> bool {
    let Some(pointer) = PointerUses::named_by(operand) else {
        return false;
    };
    let is_later = |(node, role): &(Node, PointerRole)| {
        *role != PointerRole::SetToNull && node.span().start >= release.span().end
    };
    pointer.memory().and_then(AllocatedAs::release) == Some(right)
        && pointer.count(PointerRole::Released) == 1
        && pointer.count(PointerRole::Kept) == 0
        && !pointer.uses.iter().any(is_later)
        && !release.may_repeat_within(Some(pointer.declaration))
        && release.is_in_every_build()
}

fn change_delete(body: &Body, line: u32, right: &str) -> Option<Patch> {
    let delete = Body::only(
        body.nodes()
            .filter(|node| node.kind() == CXCursor_CXXDeleteExpr && node.is_on_line(line)),
    )?;
    let operand = *delete
        .operands()
        .last()
        .filter(|_| delete.words().first() == Some(&"delete"))?;
    let text = format!("{right}({})", body.file.one_line(operand.span()));
    let has_no_destructor = operand.cursor().of_type().pointee().is_plain_data();
    Some(Patch::single(
        delete.span(),
        text,
        has_no_destructor && is_the_last_use(delete, operand, right),
    ))
}

pub(super) fn change_release(
    body: &Body,
    line: u32,
    wrong: &str,
    right: &str,
    pointer: &str,
) -> Option<Patch> {
    if wrong == "delete" {
        return change_delete(body, line, right);
    }
    let (file, mut calls) = (&body.file, body.calls_at(line, wrong));
    if calls.len() > 1 {
        calls.retain(|call| {
            call.argument(0)
                .is_some_and(|operand| operand.bare().words().concat() == pointer)
        });
    }
    let call = Body::only(calls.into_iter())?;
    // With another release, it may be the pointer that is the wrong one.
    if PointerUses::named_by(call.argument(0)?)
        .is_some_and(|pointer| pointer.count(PointerRole::Released) > 1)
    {
        return None;
    }
    let is_safe = is_the_last_use(call.node, call.argument(0)?, right);
    match file.macro_use_around(call.callee.start) {
        // `free` returns nothing for a macro to test, so the macro goes too, with whatever else it does.
        Some(around) if right == "free" => {
            let is_all_of_it = file.words(around.start..call.callee.start).len() == 2
                && file.words(call.end..around.end) == [")"];
            let text = format!("free{}", file.one_line(call.callee.end..call.end));
            is_all_of_it.then(|| Patch::single(around, text, false))
        }
        None if right == "free" && !call.node.dressed().is_statement() => None,
        _ => Some(Patch::single(call.callee, right, is_safe)),
    }
}

pub(super) fn add_ampersand(call: &WrittenCall) -> Option<Patch> {
    let argument = call.argument(functions::result_argument(&call.name)?)?;
    let file = &call.node.body.file;
    let operand = argument.bare();
    let is_place = [CXCursor_DeclRefExpr, CXCursor_MemberRefExpr].contains(&operand.kind());
    (is_place && operand.written_name().is_some() && !file.has_macro(operand.span()))
        .then_some(())?;
    // With no value of its own, it can't hold the address of another pointer.
    let is_never_set = PointerUses::named_by(operand)
        .is_some_and(|it| it.allocations().is_empty() && it.count(PointerRole::SetOtherwise) == 0);
    let is_table = operand.cursor().of_type().pointee().kind() == CXType_Pointer;
    let is_safe = is_never_set && !is_table && call.node.is_in_every_build();
    Some(Patch {
        replacements: vec![Replacement::at(operand.span().start, "&")],
        is_safe,
    })
}

pub(super) fn remove_ampersand(call: &WrittenCall, name: &str) -> Option<Patch> {
    let file = &call.node.body.file;
    let is_it = |index: &usize| {
        let address = call
            .argument(*index)
            .map(Node::bare)
            .filter(|it| it.is_unary(CXUnaryOperator_AddrOf));
        address.is_some_and(|it| {
            it.words().first() == Some(&"&") && it.operands()[0].bare().words().concat() == name
        })
    };
    let ends = TransferForm::of_function(&call.name)?.ends();
    let positions = || ends.iter().map(|end| end.position);
    let index = Body::only(positions().filter(is_it))?;
    let address = call.argument(index)?.bare();
    let operand = address.operands()[0];
    let element = operand.cursor().of_type().pointee();
    // Copying the pointer itself would take a buffer of pointers on the other side, or a size of just one pointer.
    let other = positions()
        .find(|&position| position != index)
        .and_then(|position| call.argument(position));
    let other_element = other.map(|other| other.bare().cursor().of_type().indexed());
    let plain_name = |of_type: ClangType| of_type.name().replace("const ", "");
    let is_alike =
        is_plain_element(element) && other_element.map(plain_name) == Some(plain_name(element));
    let is_set = |pointer: PointerUses| !pointer.allocations().is_empty();
    let is_safe = is_alike
        && PointerUses::named_by(operand).is_some_and(is_set)
        && call.node.is_in_every_build();
    Some(Patch::single(
        file.token_at(address.span().start)?.span.clone(),
        "",
        is_safe,
    ))
}

/// A helper of the program's own, such as `checkLastError`, counts too.
fn asks_for_last_error(call: Node) -> bool {
    let name = call.cursor().name();
    functions::gives_last_error(&name) || name.contains("LastError")
}

/// Whether the program has its own way to notice that the call has failed, and so may mean to go on.
fn is_looked_after(call: &WrittenCall) -> bool {
    let body = call.node.body;
    let decides = |mention: &Node| {
        let is_test = |(inner, outer): (Node, Node)| match outer.kind() {
            CXCursor_ReturnStmt => true,
            CXCursor_IfStmt
            | CXCursor_WhileStmt
            | CXCursor_SwitchStmt
            | CXCursor_ConditionalOperator => outer.children().first() == Some(&inner),
            CXCursor_DoStmt | CXCursor_ForStmt => {
                inner.cursor().is_expression() && !inner.is_statement()
            }
            _ => false,
        };
        // One inside a tested call, or an element of what it points to, says nothing of the call's failure.
        let is_itself = mention.user().is_some_and(|it| {
            ![CXCursor_CallExpr, CXCursor_ArraySubscriptExpr].contains(&it.kind())
        });
        let ancestors = || mention.ancestors();
        is_itself
            && std::iter::once(*mention)
                .chain(ancestors())
                .zip(ancestors())
                .any(is_test)
    };
    let addresses = call
        .arguments
        .iter()
        .map(|(node, _)| node.bare())
        .filter(|it| it.is_unary(CXUnaryOperator_AddrOf));
    let mut outputs = addresses.flat_map(Node::parts).filter_map(Node::variable);
    let asks_later = |later: Node| asks_for_last_error(later) && later.span().start > call.end;
    outputs.any(|output| body.uses_of(output).iter().any(decides)) || body.calls().any(asks_later)
}

/// Never safe: it ends a run that would have gone on.
pub(super) fn test_result(call: &WrittenCall) -> Option<Patch> {
    let (body, file) = (call.node.body, &call.node.body.file);
    // Under an `if` with no braces, a later `else` would go with the new `if`.
    let is_in_block =
        call.node.parent()?.kind() == CXCursor_CompoundStmt && call.node.is_statement();
    let semicolon = file
        .token_at(call.end)
        .filter(|token| file.word(token) == ";")?;
    if !is_in_block || file.macro_use_around(call.callee.start).is_some() || is_looked_after(call) {
        return None;
    }
    let test = code::result_test(
        &call.name,
        &file.one_line(call.span()),
        &file.indent_at(call.callee.start),
    );
    let mut replacements: Vec<_> = code::RESULT_TEST_HEADERS
        .iter()
        .filter_map(|names| includes::add(body, names, None))
        .collect();
    replacements.push(Replacement::of(call.callee.start..semicolon.span.end, test));
    Some(Patch {
        replacements,
        is_safe: false,
    })
}
