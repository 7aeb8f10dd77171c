//! Makes a count of elements a size in bytes.

use clang_sys::*;
use cuwhy_rules::functions;
use cuwhy_rules::repairs::code;

use super::Patch;
use super::body::{Node, WrittenCall};
use super::pointer::PointerUses;
use crate::clang::ClangType;
use crate::transfer::TransferForm;

/// How many variables deep a size is followed.
const DEFINITION_DEPTH: u32 = 4;

/// Whether the size of an element goes into it, as a `sizeof` or as that number, directly or through variables.
fn may_be_in_bytes(size: Node, element: u64, depth: u32) -> bool {
    size.parts().into_iter().any(|part| {
        let is_factor = part
            .user()
            .is_some_and(|user| user.is_binary(CXBinaryOperator_Mul));
        match part.kind() {
            CXCursor_UnaryExpr => true,
            CXCursor_IntegerLiteral => {
                is_factor && part.cursor().evaluate() == Some(Ok(element.into()))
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
    let assignments = body
        .uses_of(variable)
        .into_iter()
        .filter_map(Node::parent)
        .filter(is_assignment);
    let mut values = assignments
        .chain([declaration])
        .filter_map(|setter| setter.operands().pop());
    values.any(|value| may_be_in_bytes(value, element, depth))
}

/// Whether the function itself takes the same expression for a number of elements: it multiplies it by a `sizeof`,
/// counts up to it, or gives it to a kernel.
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
            || user.is_binary(CXBinaryOperator_Mul) && has_sizeof
            || user.is_binary(CXBinaryOperator_LT) && operands.last() == Some(&twin.dressed())
    })
}

/// The pointer that gets an allocation's result: its text, its type, and the node that names or declares it.
fn target<'b, 'u>(call: &WrittenCall<'b, 'u>) -> Option<(String, ClangType<'u>, Node<'b, 'u>)> {
    let place = if let Some(position) = functions::result_argument(&call.name) {
        *call
            .argument(position)
            .map(Node::bare)
            .filter(|it| it.is_unary(CXUnaryOperator_AddrOf))?
            .operands()
            .first()?
    } else {
        let user = call.node.user()?;
        if user.kind() == CXCursor_VarDecl {
            return Some((user.cursor().name(), user.cursor().of_type(), user));
        }
        *user
            .operands()
            .first()
            .filter(|_| user.is_binary(CXBinaryOperator_Assign))?
    };
    let file = &call.node.body.file;
    (!file.has_macro(place.span()))
        .then(|| (file.one_line(place.span()), place.cursor().of_type(), place))
}

/// The type is not spelled out, since it may be another in another build.
fn times_element(size: Node, pointer: &str) -> String {
    let (file, span) = (&size.body.file, size.span());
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

/// A larger block changes no correct run. It mends the cause if the size is a count, and no copy is left short.
fn enlarge_allocation(call: &WrittenCall) -> Option<Patch> {
    let (name, of_type, place) = target(call)?;
    let element = of_type
        .pointee()
        .size()
        .filter(|&size| size > 1 && of_type.pointee().kind() != CXType_Void)?;
    // For `calloc` it is the first of the two factors that may be a count.
    let position = if call.name == "calloc" {
        0
    } else {
        functions::size_argument(&call.name)?
    };
    let (size, span) = call.arguments.get(position)?.clone();
    let (span, text) = match &call.arguments[..] {
        [_, (one, span)] if call.name == "calloc" && one.words() == ["1"] => {
            (span.clone(), format!("sizeof(*{name})"))
        }
        _ if call.name == "calloc" => return None,
        _ => (span, times_element(size, &name)),
    };
    if may_be_in_bytes(size, element, 0) {
        return None;
    }
    let variable = if place.kind() == CXCursor_VarDecl {
        Some(place.cursor())
    } else {
        place.variable()
    };
    // A library that is given the block with a number, and no size of an element, may be taking that for bytes.
    let is_short_copy = |(mention, _): &(Node, _)| {
        let is_address = |outer: &Node| {
            outer.cursor().of_type().kind() == CXType_Pointer && outer.kind() != CXCursor_CallExpr
        };
        let given = mention
            .ancestors()
            .take_while(is_address)
            .last()
            .and_then(Node::parent);
        let Some(other) = given.filter(|other| other.is_library_call() && *other != call.node)
        else {
            return false;
        };
        let is_number = |argument: &Node| {
            matches!(
                argument.cursor().of_type().kind(),
                CXType_UInt..=CXType_LongLong
            )
        };
        let numbers: Vec<_> = other.arguments().into_iter().filter(is_number).collect();
        !numbers.is_empty()
            && !numbers
                .iter()
                .any(|&number| may_be_in_bytes(number, element, 0))
    };
    let pointer = variable.and_then(|variable| PointerUses::of(place.body, variable));
    let is_safe =
        pointer.is_some_and(|it| !it.uses.iter().any(is_short_copy)) && is_used_as_a_count(size);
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
    let (size, span) = call.arguments.get(form.count)?.clone();
    Some(Patch::single(
        span,
        times_element(size, &call.node.body.file.one_line(pointer.span())),
        false,
    ))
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
