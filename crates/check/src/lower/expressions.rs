//! Expressions that are lowered for their value. libclang does not show where an lvalue is read, so
//! whoever lowers one asks either for its value or for its address.

use std::collections::HashSet;

use clang_sys::*;

use super::syntax::{bare, gives_reference, is_cast, is_variable, operands, type_at};
use super::types::{element_of, is_array, is_reference};
use super::{Lowerer, node};
use crate::clang::{AstCursor, ClangConstant};
use crate::ir::*;

impl<'a> Lowerer<'a> {
    pub(super) fn value(&mut self, cursor: AstCursor<'a>) -> Expression {
        let value = self.nested(|lowerer| lowerer.known_value(cursor));
        value.unwrap_or_else(|| self.opaque(cursor))
    }

    /// All the variables that it mentions may change.
    pub(super) fn opaque(&mut self, cursor: AstCursor<'a>) -> Expression {
        let mut parts = cursor.descendants();
        parts.push(cursor);
        let mut seen = HashSet::new();
        let mut mentioned = vec![this(cursor)];
        for part in parts {
            if matches!(part.kind(), CXCursor_DeclRefExpr | CXCursor_VariableRef)
                && let Some(variable) = part.referenced()
                && is_variable(variable)
                && seen.insert(variable.hash())
            {
                mentioned.push(self.variable(variable, part));
            }
        }
        node(cursor, Form::Opaque(mentioned))
    }

    fn known_value(&mut self, cursor: AstCursor<'a>) -> Option<Expression> {
        let operands = operands(cursor);
        let form = match (cursor.kind(), &operands[..]) {
            // `sizeof`
            (CXCursor_UnaryExpr, _) => match cursor.integer_value() {
                Some(size) => Form::Size(size as u64),
                None => Form::Opaque(Vec::new()),
            },
            (CXCursor_CXXNullPtrLiteralExpr | CXCursor_GNUNullExpr, _) => Form::Integer(0),
            (CXCursor_CXXThisExpr, _) => return Some(this(cursor)),
            (CXCursor_ParenExpr, &[inner]) => return Some(self.value(inner)),
            (CXCursor_UnexposedExpr, &[inner]) => return self.conversion(cursor, inner),
            (CXCursor_UnexposedExpr, &[left, right])
                if self.is_pointer_below_number(left, right) =>
            {
                Form::Integer(0)
            }
            (_, &[.., inner]) if is_cast(cursor) => return self.conversion(cursor, inner),
            (CXCursor_DeclRefExpr, _) if names_a_constant(cursor) => constant(cursor)?,
            (CXCursor_UnaryOperator, &[inner])
                if cursor.unary_operator() != CXUnaryOperator_Deref =>
            {
                self.unary(cursor, inner)?
            }
            (CXCursor_BinaryOperator | CXCursor_CompoundAssignOperator, &[left, right]) => {
                self.binary(cursor, left, right)?
            }
            (CXCursor_ConditionalOperator, &[test, yes, no]) => {
                Form::Choice(self.value(test), self.value(yes), self.value(no))
            }
            (CXCursor_InitListExpr, _) => self.braces(cursor, &operands)?,
            (CXCursor_CXXNewExpr, _) => self.new_object(cursor, &operands)?,
            (CXCursor_CXXDeleteExpr, &[pointer]) => Form::Call(self.delete(pointer)),
            (CXCursor_CallExpr, _) if !gives_reference(cursor) => return self.call(cursor),
            (
                CXCursor_DeclRefExpr
                | CXCursor_MemberRefExpr
                | CXCursor_ArraySubscriptExpr
                | CXCursor_UnaryOperator
                | CXCursor_CallExpr,
                _,
            ) => return self.read_place(cursor),
            (CXCursor_LambdaExpr | CXCursor_StmtExpr, _) => return None,
            // A literal, or something else that has no parts.
            (_, []) => constant(cursor).unwrap_or(Form::Opaque(Vec::new())),
            _ => return None,
        };
        Some(node(cursor, form))
    }

    fn read_place(&mut self, cursor: AstCursor<'a>) -> Option<Expression> {
        let of_type = type_at(cursor);
        let form = match self.place(cursor) {
            None => constant(cursor)?,
            // An array's value is its address.
            Some(address) if holds_array(cursor) => return Some(address),
            Some(_) if cursor.of_type().is_volatile() && of_type != Type::Pointer => {
                Form::Opaque(Vec::new())
            }
            Some(address) => Form::Load(address, of_type),
        };
        Some(node(cursor, form))
    }

    /// A cast, or a conversion that the compiler has added.
    fn conversion(&mut self, cursor: AstCursor<'a>, inner: AstCursor<'a>) -> Option<Expression> {
        let of_type = type_at(cursor);
        let is_punned = matches!(of_type, Type::Record(1..))
            && cursor.of_type().size() != inner.of_type().size();
        let is_dependent = cursor.of_type().kind() == CXType_Dependent;
        if is_punned || is_dependent || may_move_pointer(cursor, inner) {
            return None;
        }
        let value = self.value(inner);
        if type_at(inner) == of_type {
            return Some(value);
        }
        Some(node(cursor, Form::Convert(value, of_type)))
    }

    /// C++ does not allow `pointer < 0`, so clang keeps only its operands. The sign is in the text.
    fn is_pointer_below_number(&mut self, left: AstCursor<'a>, right: AstCursor<'a>) -> bool {
        if type_at(left) != Type::Pointer || right.kind() != CXCursor_IntegerLiteral {
            return false;
        }
        let start = left.end();
        let between = self
            .text(&start.file)
            .get(start.offset..right.start().offset);
        between.is_some_and(|sign| sign.trim_ascii() == b"<")
    }
}

/// The value of `this`, on the cursor's line.
pub(super) fn this(cursor: AstCursor) -> Expression {
    let variable = Form::Variable {
        key: "this".into(),
        name: "this".into(),
    };
    node(cursor, Form::Load(node(cursor, variable), Type::Pointer))
}

fn constant(cursor: AstCursor) -> Option<Form> {
    match cursor.evaluate()? {
        ClangConstant::Integer(value) => Some(Form::Integer(value)),
        ClangConstant::Float(value) => Some(Form::Float(value)),
    }
}

/// An enum's value, or a constant of the system's.
fn names_a_constant(mention: AstCursor) -> bool {
    let Some(named) = mention.referenced() else {
        return false;
    };
    named.kind() == CXCursor_EnumConstantDecl
        || (named.is_in_system_header() && named.evaluate().is_some())
}

fn holds_array(cursor: AstCursor) -> bool {
    if !is_array(cursor.of_type()) {
        return false;
    }
    // A parameter that is written as an array is a pointer, though libclang shows the array.
    let mention = bare(cursor);
    if mention.kind() == CXCursor_DeclRefExpr
        && let Some(named) = mention.referenced()
        && named.kind() == CXCursor_ParmDecl
    {
        return is_reference(named.of_type());
    }
    true
}

/// A conversion to a base class may do so.
fn may_move_pointer(conversion: AstCursor, inner: AstCursor) -> bool {
    if conversion.kind() == CXCursor_CStyleCastExpr {
        return false;
    }
    match (class_pointed_to(inner), class_pointed_to(conversion)) {
        (Some(from), Some(to)) => from != to,
        _ => false,
    }
}

fn class_pointed_to(pointer: AstCursor) -> Option<Name> {
    let pointee = pointer.of_type().pointee();
    if pointee.kind() != CXType_Record {
        return None;
    }
    Some(element_of(pointee)?.name)
}
