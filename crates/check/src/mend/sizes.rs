//! Makes a count of elements a size in bytes.

use clang_sys::*;
use cuwhy_rules::functions;
use cuwhy_rules::repairs::code;

use super::Patch;
use super::node::Node;
use super::pointer::PointerUses;
use super::written_call::WrittenCall;

use crate::transfer::TransferForm;

/// How many variables deep a size is followed.
const DEFINITION_DEPTH: u32 = 4;

/// Whether the size of an element goes into it, as a `sizeof` or as that number, directly or
/// through variables.
fn may_be_in_bytes(size: Node, element: u64, depth: u32) -> bool {
    size.parts().into_iter().any(|part| {
        let is_factor = part
            .user()
            .is_some_and(|user| user.is_binary(CXBinaryOperator_Mul));
        match part.kind() {
            CXCursor_UnaryExpr => true,
            CXCursor_IntegerLiteral => {
                is_factor && part.cursor().integer_value() == Some(element.into())
            }
            CXCursor_DeclRefExpr => {
                depth < DEFINITION_DEPTH && is_set_to_bytes(part, element, depth + 1)
            }
            _ => false,
        }
    })
}

fn is_set_to_bytes(mention: Node, element: u64, depth: u32) -> bool {
    let Some(variable) = mention.variable() else {
        return false;
    };
    let body = mention.body;
    let Some(declaration) = body.declaration_of(variable) else {
        return variable
            .descendants()
            .iter()
            .any(|part| part.kind() == CXCursor_UnaryExpr);
    };
    let is_assignment = |node: &Node| {
        node.is_binary(CXBinaryOperator_Assign) || node.kind() == CXCursor_CompoundAssignOperator
    };
    let mut setters = vec![declaration];
    for usage in body.uses_of(variable) {
        if let Some(parent) = usage.parent()
            && is_assignment(&parent)
        {
            setters.push(parent);
        }
    }
    let mut values = setters
        .into_iter()
        .filter_map(|setter| setter.operands().pop());
    values.any(|value| may_be_in_bytes(value, element, depth))
}

/// Whether the function itself takes the same expression for a number of elements: it multiplies it
/// by a `sizeof`, counts up to it, or gives it to a kernel.
fn is_used_as_a_count(size: Node) -> bool {
    let words = size.bare().words();
    let is_same = |node: &Node| {
        node.cursor().is_expression() && node.span() != size.span() && node.bare().words() == words
    };
    size.body.nodes().filter(is_same).any(|twin| {
        let Some(user) = twin.user() else {
            return false;
        };
        let operands = user.operands();
        let has_sizeof = operands
            .iter()
            .any(|operand| operand.bare().kind() == CXCursor_UnaryExpr);
        user.is_launch()
            || (user.is_binary(CXBinaryOperator_Mul) && has_sizeof)
            || (user.is_binary(CXBinaryOperator_LT) && operands.last() == Some(&twin.dressed()))
    })
}

/// The declaration or the expression of the pointer that gets an allocation's result.
fn receiver<'b, 'u>(call: &WrittenCall<'b, 'u>) -> Option<Node<'b, 'u>> {
    if let Some(position) = functions::result_argument(&call.name) {
        return call.argument(position)?.addressed();
    }
    let user = call.node.user()?;
    if user.kind() == CXCursor_VarDecl {
        Some(user)
    } else if user.is_binary(CXBinaryOperator_Assign) {
        user.operands().first().copied()
    } else {
        None
    }
}

/// A library that is given the block with a number, and no size of an element, may be taking that
/// for bytes.
fn may_be_short_copy(mention: Node, allocation: &WrittenCall, element: u64) -> bool {
    let is_address = |outer: &Node| outer.is_pointer() && outer.kind() != CXCursor_CallExpr;
    let address = mention.ancestors().take_while(is_address).last();
    let Some(call) = address.and_then(Node::parent) else {
        return false;
    };
    if !call.is_library_call() || call == allocation.node {
        return false;
    }
    let mut numbers = call.arguments();
    numbers.retain(|argument| {
        let of_type = argument.cursor().of_type();
        matches!(of_type.kind(), CXType_UInt..=CXType_LongLong)
    });
    let has_bytes = numbers
        .iter()
        .any(|&number| may_be_in_bytes(number, element, 0));
    !numbers.is_empty() && !has_bytes
}

/// The type is not spelled out, since it may be another in another build.
fn times_element(size: Node, pointer: &str) -> String {
    let file = &size.body.file;
    let span = size.span();
    let is_one_piece = [
        CXCursor_DeclRefExpr,
        CXCursor_MemberRefExpr,
        CXCursor_IntegerLiteral,
    ]
    .contains(&size.bare().kind());
    let count = file.one_line(span.clone());
    code::times_sizeof(
        &count,
        is_one_piece && !file.has_macro(span),
        &format!("*{pointer}"),
    )
}

/// A larger block changes no correct run. It mends the cause if the size is a count, and no copy is
/// left short.
fn enlarge_allocation(call: &WrittenCall) -> Option<Patch> {
    let body = call.node.body;
    let pointer = receiver(call)?;
    let (name, variable) = if pointer.kind() == CXCursor_VarDecl {
        (pointer.cursor().name(), Some(pointer.cursor()))
    } else if body.file.has_macro(pointer.span()) {
        return None;
    } else {
        (body.file.one_line(pointer.span()), pointer.variable())
    };
    let pointee = pointer.cursor().of_type().pointee();
    let element = pointee.size()?;
    if element <= 1 || pointee.kind() == CXType_Void {
        return None;
    }

    let (size, span, text) = match (call.name.as_str(), &call.arguments[..]) {
        ("calloc", &[count, one]) if one.words() == ["1"] => {
            (count, one.span(), format!("sizeof(*{name})"))
        }
        ("calloc", _) => return None,
        _ => {
            let size = call.argument(functions::size_argument(&call.name)?)?;
            (size, size.span(), times_element(size, &name))
        }
    };
    if may_be_in_bytes(size, element, 0) {
        return None;
    }

    let mut is_safe = false;
    if let Some(variable) = variable
        && let Some(pointer) = PointerUses::of(body, variable)
    {
        let has_short_copy = pointer
            .uses
            .iter()
            .any(|usage| may_be_short_copy(usage.node, call, element));
        is_safe = !has_short_copy && is_used_as_a_count(size);
    }
    Some(Patch::single(span, text, is_safe))
}

/// Never safe: a program may mean to copy only a part.
fn lengthen_copy(call: &WrittenCall, form: &TransferForm) -> Option<Patch> {
    let is_typed = |operand: &Node| {
        let element = operand.cursor().of_type().indexed();
        let is_name = [CXCursor_DeclRefExpr, CXCursor_MemberRefExpr].contains(&operand.kind());
        is_name && element.size() > Some(1) && element.element().kind() == CXType_Invalid
    };
    let pointer = form
        .ends()
        .into_iter()
        .filter_map(|end| call.argument(end.position))
        .map(Node::bare)
        .find(is_typed)?;
    let size = call.argument(form.count)?;
    let name = call.node.body.file.one_line(pointer.span());
    let text = times_element(size, &name);
    Some(Patch::single(size.span(), text, false))
}

pub(super) fn count_bytes(call: &WrittenCall) -> Option<Patch> {
    match TransferForm::of_function(&call.name) {
        Some(form) if form.is_counted_in_bytes() => lengthen_copy(call, &form),
        // Its size must stay a multiple of the alignment.
        None if call.name == "aligned_alloc" => None,
        None => enlarge_allocation(call),
        Some(_) => None,
    }
}
