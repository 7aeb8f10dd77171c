//! Expressions that are lowered for their address: variables, members and elements.

use clang_sys::*;

use super::expressions::this;
use super::syntax::{bare, gives_reference, is_cast, is_variable, key_of, operands, type_at};
use super::types::{element_of, is_reference};
use super::{Lowerer, integer, node};
use crate::clang::AstCursor;
use crate::ir::*;

impl<'a> Lowerer<'a> {
    /// A reference is bound to an address, and anything else gets a value.
    pub(super) fn address_or_value(
        &mut self,
        cursor: AstCursor<'a>,
        is_for_reference: bool,
    ) -> Expression {
        if is_for_reference {
            self.address(cursor)
        } else {
            self.value(cursor)
        }
    }

    /// What has no address of its own gets that of a temporary.
    pub(super) fn address(&mut self, cursor: AstCursor<'a>) -> Expression {
        if let Some(place) = self.place(cursor) {
            return place;
        }
        if may_be_a_place(bare(cursor)) {
            return self.opaque(cursor);
        }
        let value = self.value(cursor);
        node(cursor, Form::Temporary(value, type_at(cursor)))
    }

    /// The address of what is before a `.` or a `->`.
    pub(super) fn object(&mut self, owner: AstCursor<'a>) -> Expression {
        if type_at(owner) == Type::Pointer {
            self.value(owner)
        } else {
            self.address(owner)
        }
    }

    /// The address of an lvalue.
    pub(super) fn place(&mut self, cursor: AstCursor<'a>) -> Option<Expression> {
        self.nested(|lowerer| lowerer.known_place(cursor))
    }

    fn known_place(&mut self, cursor: AstCursor<'a>) -> Option<Expression> {
        match (cursor.kind(), &operands(cursor)[..]) {
            (CXCursor_ParenExpr | CXCursor_UnexposedExpr, &[inner])
                if have_one_type(inner, cursor) =>
            {
                self.place(inner)
            }
            (CXCursor_DeclRefExpr, _) => {
                let variable = cursor.referenced()?;
                if !is_variable(variable) {
                    return None;
                }
                let address = self.variable(variable, cursor);
                Some(through_reference(address, variable, cursor))
            }
            (CXCursor_MemberRefExpr, owner) => {
                let field = cursor.referenced()?;
                if field.kind() != CXCursor_FieldDecl {
                    return None;
                }
                let owner = match owner {
                    [owner] => self.object(*owner),
                    _ => this(cursor),
                };
                let address = member(owner, field, cursor)?;
                Some(through_reference(address, field, cursor))
            }
            (CXCursor_ArraySubscriptExpr, &[pointer, index])
                if type_at(pointer) == Type::Pointer =>
            {
                let form = Form::Index {
                    element: element_of(cursor.of_type())?,
                    pointer: self.value(pointer),
                    index: self.value(index),
                };
                Some(node(cursor, form))
            }
            (CXCursor_UnaryOperator, &[pointer])
                if cursor.unary_operator() == CXUnaryOperator_Deref =>
            {
                let form = Form::Index {
                    element: element_of(cursor.of_type())?,
                    pointer: self.value(pointer),
                    index: integer(cursor, 0),
                };
                Some(node(cursor, form))
            }
            (CXCursor_CallExpr, _) if gives_reference(cursor) => self.call(cursor),
            _ => None,
        }
    }

    pub(super) fn variable(&mut self, variable: AstCursor<'a>, usage: AstCursor) -> Expression {
        // The evaluator knows `threadIdx` and its like by their names.
        let is_built_in = variable.is_in_system_header();
        if variable.has_global_storage() && !is_built_in {
            self.global(variable);
        }
        let name: Name = variable.name().into();
        let key = if is_built_in {
            name.clone()
        } else {
            key_of(variable)
        };
        node(usage, Form::Variable { key, name })
    }
}

/// The address of a field, given that of its object.
pub(super) fn member(of: Expression, field: AstCursor, usage: AstCursor) -> Option<Expression> {
    let offset = field.bit_offset()? / 8;
    if field.kind() != CXCursor_FieldDecl || field.is_bit_field() {
        return None;
    }
    // libclang does not say where a struct with no name lies in the one round it.
    if is_anonymous(field.parent()?) {
        return None;
    }
    let name = field.name().into();
    Some(node(usage, Form::Member { of, offset, name }))
}

fn is_anonymous(class: AstCursor) -> bool {
    let name = class.name();
    let has_no_name = name.is_empty() || name.contains("(anonymous");
    // A `typedef` gives the type a name. Otherwise clang describes it in brackets.
    has_no_name && class.of_type().name().contains('(')
}

/// A reference is held as a pointer, so the address that it stands for has to be read from it.
fn through_reference(address: Expression, declaration: AstCursor, usage: AstCursor) -> Expression {
    if is_reference(declaration.of_type()) {
        node(usage, Form::Load(address, Type::Pointer))
    } else {
        address
    }
}

fn have_one_type(first: AstCursor, second: AstCursor) -> bool {
    let type_name = |cursor: AstCursor| element_of(cursor.of_type()).map(|element| element.name);
    type_at(first) == type_at(second) && type_name(first) == type_name(second)
}

/// A write through its address may reach a variable, so a copy can't stand for it.
fn may_be_a_place(cursor: AstCursor) -> bool {
    match cursor.kind() {
        CXCursor_MemberRefExpr | CXCursor_ConditionalOperator | CXCursor_ArraySubscriptExpr => true,
        CXCursor_CXXFunctionalCastExpr => false,
        _ => is_cast(cursor),
    }
}
