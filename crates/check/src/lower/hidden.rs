//! The user's code that runs with no call in the source: in the constructors and destructors that
//! the compiler adds, and inside a library's templates. It is not followed, so whatever it can
//! change is unknown.

use clang_sys::*;

use super::syntax::gives_reference;
use super::types::{has_destructor, is_array, is_reference, without_lengths};
use super::{Lowerer, integer, node};
use crate::clang::{AstCursor, ClangType};
use crate::ir::*;

/// How deep the arguments of templates are searched. What lies deeper is taken to be the user's.
const NESTING_LIMIT: usize = 6;

/// Whether a library that is given this type can call the user's code through it.
pub(super) fn leads_to_users_code(of_type: ClangType, depth: usize) -> bool {
    if is_array(of_type) {
        return leads_to_users_code(of_type.element(), depth);
    }
    if of_type.kind() == CXType_Pointer || is_reference(of_type) {
        return leads_to_users_code(of_type.pointee(), depth);
    }
    match of_type.kind() {
        CXType_FunctionProto | CXType_FunctionNoProto | CXType_MemberPointer => true,
        CXType_Record => {
            let class = of_type.declaration();
            if depth >= NESTING_LIMIT || class.is_none_or(|class| !class.is_in_system_header()) {
                return true;
            }
            let mut arguments = of_type.template_arguments().into_iter();
            arguments.any(|argument| leads_to_users_code(argument, depth + 1))
        }
        _ => false,
    }
}

/// Whether making an object of this type may run the user's code.
pub(super) fn has_users_constructor(of_type: ClangType) -> bool {
    let of_type = without_lengths(of_type);
    of_type.kind() == CXType_Record && !of_type.is_plain_data() && leads_to_users_code(of_type, 0)
}

/// An instance of a template shows no members, so its template is asked.
pub(super) fn has_base(class: ClangType) -> bool {
    let Some(class) = class.declaration() else {
        return true;
    };
    class.has_child(CXCursor_CXXBaseSpecifier)
        || class
            .template()
            .is_some_and(|template| template.has_child(CXCursor_CXXBaseSpecifier))
}

/// In its default value.
pub(super) fn has_call(declaration: AstCursor) -> bool {
    let parts = declaration.descendants();
    parts.iter().any(|part| part.kind() == CXCursor_CallExpr)
}

/// Whether a member's default value mentions `this`, or another member.
pub(super) fn uses_its_object(field: AstCursor) -> bool {
    let parts = field.descendants();
    parts
        .iter()
        .any(|part| matches!(part.kind(), CXCursor_CXXThisExpr | CXCursor_MemberRefExpr))
}

/// Code that is given nothing, and so can change only globals and what has escaped.
pub(super) fn hidden_code(cursor: AstCursor) -> Expression {
    node(cursor, Form::Opaque(vec![integer(cursor, 0)]))
}

/// A constructor that may do anything with the new object.
pub(super) fn hidden_constructor(of_type: Type) -> Form {
    Form::Construct(SourceCall::plain("", Vec::new()), of_type)
}

impl<'a> Lowerer<'a> {
    /// What the destructors of a statement's temporaries may do at its end.
    pub(super) fn ends_of_temporaries(&mut self, statement: AstCursor<'a>) -> Vec<Statement> {
        let mut parts = vec![statement];
        parts.extend(statement.descendants());
        let mut on_the_heap = Vec::new();
        let mut ends = Vec::new();
        for part in parts {
            let makes_object = match part.kind() {
                CXCursor_CXXNewExpr => {
                    on_the_heap.extend(part.children());
                    false
                }
                CXCursor_CallExpr => !gives_reference(part),
                CXCursor_InitListExpr => true,
                _ => false,
            };
            if makes_object && has_destructor(part.of_type(), 0) && !on_the_heap.contains(&part) {
                ends.push(Statement::Expression(self.opaque(part)));
            }
        }
        ends
    }

    /// A handler starts from any point of the tried block. One that leaves changes nothing for the
    /// code after it.
    pub(super) fn handlers(&mut self, handlers: &[AstCursor<'a>]) -> Vec<Statement> {
        let mut effects = Vec::new();
        for &handler in handlers {
            let body = handler.children().pop();
            let last = body.and_then(|body| body.children().pop());
            let leaves = last.is_some_and(|last| {
                matches!(last.kind(), CXCursor_ReturnStmt | CXCursor_CXXThrowExpr)
            });
            if !leaves {
                effects.push(Statement::Expression(self.opaque(handler)));
            }
        }
        effects
    }
}
