//! Mends a slip in one call: its name, an `&`, or its result.

use clang_sys::*;
use cuwhy_rules::functions;
use cuwhy_rules::repairs::code;

use super::body::Body;
use super::node::Node;
use super::pointer::{AllocatedAs, PointerRole, PointerUse, PointerUses};
use super::written_call::WrittenCall;
use super::{Patch, Replacement, includes, only};
use crate::clang::ClangType;
use crate::transfer::TransferForm;

/// A pointer to it is never the address of a pointer in disguise.
fn is_plain_element(of_type: ClangType) -> bool {
    let is_number =
        matches!(of_type.kind(), CXType_Bool..=CXType_LongDouble) && of_type.size() > Some(1);
    is_number || of_type.kind() == CXType_Record
}

/// The release is wrong in every run, and is the only one: nothing else frees the block, keeps it
/// or uses it later.
fn is_the_last_use(release: Node, operand: Node, right: &str) -> bool {
    let Some(pointer) = PointerUses::named_by(operand) else {
        return false;
    };
    let is_later = |usage: &PointerUse| {
        usage.role != PointerRole::SetToNull && usage.node.span().start >= release.span().end
    };
    pointer.memory().and_then(AllocatedAs::release) == Some(right)
        && pointer.count(PointerRole::Released) == 1
        && pointer.count(PointerRole::Kept) == 0
        && !pointer.uses.iter().any(is_later)
        && !release.may_repeat_within(Some(pointer.declaration))
        && release.is_in_every_build()
}

fn change_delete(body: &Body, line: u32, right: &str) -> Option<Patch> {
    let is_delete = |node: &Node| node.kind() == CXCursor_CXXDeleteExpr && node.is_on_line(line);
    let delete = only(body.nodes().filter(is_delete))?;
    // Otherwise it comes from a macro, or has `::` before it.
    if delete.words().first() != Some(&"delete") {
        return None;
    }
    let operand = delete.operands().pop()?;
    let text = format!("{right}({})", body.file.one_line(operand.span()));
    let has_no_destructor = operand.cursor().of_type().pointee().is_plain_data();
    let is_safe = has_no_destructor && is_the_last_use(delete, operand, right);
    Some(Patch::single(delete.span(), text, is_safe))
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
    let file = &body.file;
    let mut calls = body.calls_at(line, wrong);
    if calls.len() > 1 {
        calls.retain(|call| {
            call.argument(0)
                .is_some_and(|operand| operand.bare().words().concat() == pointer)
        });
    }
    let call = only(calls)?;
    let operand = call.argument(0)?;
    // With another release, it may be the pointer that is the wrong one.
    if let Some(pointer) = PointerUses::named_by(operand)
        && pointer.count(PointerRole::Released) > 1
    {
        return None;
    }
    let is_safe = is_the_last_use(call.node, operand, right);
    match file.macro_use_around(call.callee.start) {
        // `free` returns nothing for a macro to test, so the macro goes too, with whatever else it
        // does.
        Some(around) if right == "free" => {
            let is_only_argument = file.words(around.start..call.callee.start).len() == 2
                && file.words(call.end..around.end) == [")"];
            if !is_only_argument {
                return None;
            }
            let text = format!("free{}", file.one_line(call.callee.end..call.end));
            Some(Patch::single(around, text, false))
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
    if !is_place || operand.written_name().is_none() || file.has_macro(operand.span()) {
        return None;
    }
    // With no value of its own, it can't hold the address of another pointer.
    let is_never_set = PointerUses::named_by(operand).is_some_and(|pointer| {
        pointer.allocations().is_empty() && pointer.count(PointerRole::SetOtherwise) == 0
    });
    let is_table = operand.cursor().of_type().pointee().kind() == CXType_Pointer;
    let is_safe = is_never_set && !is_table && call.node.is_in_every_build();
    Some(Patch {
        replacements: vec![Replacement::at(operand.span().start, "&")],
        is_safe,
    })
}

/// Whether it is written as `&name`, but for brackets and casts.
fn is_address_of(argument: Node, name: &str) -> bool {
    let Some(operand) = argument.addressed() else {
        return false;
    };
    argument.bare().words().first() == Some(&"&") && operand.bare().words().concat() == name
}

pub(super) fn remove_ampersand(call: &WrittenCall, name: &str) -> Option<Patch> {
    let mut addresses = Vec::new();
    let mut others = Vec::new();
    for end in TransferForm::of_function(&call.name)?.ends() {
        match call.argument(end.position) {
            Some(argument) if is_address_of(argument, name) => addresses.push(argument),
            Some(argument) => others.push(argument),
            None => {}
        }
    }
    let address = only(addresses)?.bare();
    let operand = address.addressed()?;

    // Copying the pointer itself would take a buffer of pointers on the other side, or a size of
    // just one pointer.
    let element = operand.cursor().of_type().pointee();
    let plain_name = |of_type: ClangType| of_type.name().replace("const ", "");
    let is_alike = others.first().is_some_and(|other| {
        let other_element = other.bare().cursor().of_type().indexed();
        plain_name(other_element) == plain_name(element)
    });
    let is_set = |pointer: PointerUses| !pointer.allocations().is_empty();
    let is_safe = is_plain_element(element)
        && is_alike
        && PointerUses::named_by(operand).is_some_and(is_set)
        && call.node.is_in_every_build();
    let ampersand = call.node.body.file.token_at(address.span().start)?;
    Some(Patch::single(ampersand.span.clone(), "", is_safe))
}

/// A helper of the program's own, such as `checkLastError`, counts too.
fn asks_for_last_error(call: Node) -> bool {
    let name = call.cursor().name();
    functions::gives_last_error(&name) || name.contains("LastError")
}

/// Whether a value is returned, or goes into the condition of a branch or a loop.
fn decides_something(mention: Node) -> bool {
    // One inside a tested call, or an element of what it points to, says nothing of the call's
    // failure.
    let Some(user) = mention.user() else {
        return false;
    };
    if matches!(user.kind(), CXCursor_CallExpr | CXCursor_ArraySubscriptExpr) {
        return false;
    }
    let mut inner = mention;
    for outer in mention.ancestors() {
        let decides = match outer.kind() {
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
        if decides {
            return true;
        }
        inner = outer;
    }
    false
}

/// Whether the program has its own way to notice that the call has failed, and so may mean to go
/// on.
fn is_looked_after(call: &WrittenCall) -> bool {
    let body = call.node.body;
    for argument in &call.arguments {
        let Some(output) = argument.addressed() else {
            continue;
        };
        for variable in output.parts().into_iter().filter_map(Node::variable) {
            if body.uses_of(variable).into_iter().any(decides_something) {
                return true;
            }
        }
    }
    body.calls()
        .any(|other| asks_for_last_error(other) && other.span().start > call.end)
}

/// Never safe: it ends a run that would have gone on.
pub(super) fn test_result(call: &WrittenCall) -> Option<Patch> {
    let body = call.node.body;
    let file = &body.file;
    // Under an `if` with no braces, a later `else` would go with the new `if`.
    let is_in_block = call.node.has_parent(CXCursor_CompoundStmt) && call.node.is_statement();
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
    let mut replacements = Vec::new();
    for headers in code::RESULT_TEST_HEADERS {
        replacements.extend(includes::add(body, &headers, None));
    }
    replacements.push(Replacement::of(call.callee.start..semicolon.span.end, test));
    Some(Patch {
        replacements,
        is_safe: false,
    })
}
