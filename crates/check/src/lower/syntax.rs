//! Small questions about libclang's tree, which all parts of the lowering ask.

use clang_sys::*;

use super::types::{element_of, is_array, is_reference, type_of};
use crate::clang::AstCursor;
use crate::ir::{Element, Name, Type};

pub(crate) fn is_function(cursor: AstCursor) -> bool {
    matches!(
        cursor.kind(),
        CXCursor_FunctionDecl
            | CXCursor_CXXMethod
            | CXCursor_Constructor
            | CXCursor_Destructor
            | CXCursor_ConversionFunction
    )
}

pub(super) fn has_this(function: AstCursor) -> bool {
    is_function(function)
        && function.kind() != CXCursor_FunctionDecl
        && !function.is_static_method()
}

pub(super) fn is_variable(cursor: AstCursor) -> bool {
    matches!(cursor.kind(), CXCursor_VarDecl | CXCursor_ParmDecl)
}

/// One that is written in the source.
pub(super) fn is_cast(cursor: AstCursor) -> bool {
    matches!(
        cursor.kind(),
        CXCursor_CStyleCastExpr
            | CXCursor_CXXStaticCastExpr
            | CXCursor_CXXReinterpretCastExpr
            | CXCursor_CXXConstCastExpr
            | CXCursor_CXXFunctionalCastExpr
    )
}

pub(super) fn gives_reference(call: AstCursor) -> bool {
    call.referenced()
        .is_some_and(|callee| is_reference(callee.result_type()))
}

/// The prelude turns `__device__`, `__shared__` and the like into annotations.
pub(super) fn is_marked(declaration: AstCursor, mark: &str) -> bool {
    let children = declaration.children();
    children
        .iter()
        .any(|child| child.kind() == CXCursor_AnnotateAttr && child.name() == mark)
}

/// What tells a variable from all others. A local has the same key in each instance of a template,
/// which does no harm.
pub(super) fn key_of(declaration: AstCursor) -> Name {
    if declaration.has_global_storage() {
        declaration.identity().into()
    } else {
        format!("{}#{}", declaration.name(), declaration.hash()).into()
    }
}

/// The children that are expressions.
pub(super) fn operands(cursor: AstCursor) -> Vec<AstCursor> {
    let mut children = cursor.children();
    children.retain(|child| child.is_expression());
    children
}

/// Without brackets and implicit conversions.
pub(super) fn bare(mut cursor: AstCursor) -> AstCursor {
    while matches!(cursor.kind(), CXCursor_UnexposedExpr | CXCursor_ParenExpr)
        && let [inner] = operands(cursor)[..]
    {
        cursor = inner;
    }
    cursor
}

/// Without the casts that are written, too.
pub(super) fn uncast(cursor: AstCursor) -> AstCursor {
    let mut cursor = bare(cursor);
    while is_cast(cursor)
        && let Some(inner) = operands(cursor).pop()
    {
        cursor = bare(inner);
    }
    cursor
}

/// The type of an expression's value, in which an array is a pointer.
pub(super) fn type_at(cursor: AstCursor) -> Type {
    if is_array(cursor.of_type()) {
        Type::Pointer
    } else {
        type_of(cursor.of_type())
    }
}

/// What a pointer points to, or what an array holds.
pub(super) fn pointee(cursor: AstCursor) -> Option<Element> {
    let of_type = cursor.of_type();
    if is_array(of_type) {
        element_of(of_type.element())
    } else {
        element_of(of_type.pointee())
    }
}
