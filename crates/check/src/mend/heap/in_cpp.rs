//! In C++ the name becomes a reference to the array, which only `decltype` can tell from the array
//! itself.

use clang_sys::*;
use cuwhy_rules::repairs::code;

use super::array::Array;
use super::hazards::TYPE_OF;
use crate::mend::node::Node;

/// The statements that take the place of its declaration.
pub(super) fn declare(array: &Array, specifiers: &str) -> Vec<String> {
    let before_name = format!("{specifiers}{}", array.stars);
    let lengths = array.lengths.concat();
    code::heap_array(&before_name, &array.name, &lengths, array.is_zeroed).into()
}

pub(super) fn is_used_alike(array: &Array) -> bool {
    let body = array.declaration.body;
    let variable = array.declaration.cursor();
    let has_constant_size = variable.of_type().size().is_some();
    for mention in body.uses_of(variable) {
        if !is_in_expression(mention) {
            return false;
        }
        // Compilers differ in how they capture an array of run-time length.
        if !has_constant_size && mention.is_inside(CXCursor_LambdaExpr) {
            return false;
        }
    }
    let words = body.file.words(body.span.clone());
    let asks_for_its_type =
        |[keyword, _bracket, name]: &[&str; 3]| TYPE_OF.contains(keyword) && *name == array.name;
    !words.array_windows().any(asks_for_its_type)
}

/// As opposed to in a type.
fn is_in_expression(mention: Node) -> bool {
    let Some(outer) = mention
        .ancestors()
        .find(|outer| outer.kind() != CXCursor_ParenExpr)
    else {
        return false;
    };
    match outer.kind() {
        CXCursor_VarDecl => {
            let value = outer.cursor().initialiser();
            value.is_some_and(|value| value.span() == mention.span())
        }
        CXCursor_UnexposedExpr
        | CXCursor_UnaryExpr
        | CXCursor_UnaryOperator
        | CXCursor_CallExpr
        | CXCursor_CXXForRangeStmt
        | CXCursor_LambdaExpr => true,
        _ => false,
    }
}
