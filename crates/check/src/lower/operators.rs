//! Unary and binary operators, and assignments.

use clang_sys::*;

use super::syntax::{bare, pointee, type_at};
use super::types::LONG;
use super::{Lowerer, assignment, at, integer, node};
use crate::clang::AstCursor;
use crate::ir::*;

impl<'a> Lowerer<'a> {
    pub(super) fn unary(&mut self, cursor: AstCursor<'a>, inner: AstCursor<'a>) -> Option<Form> {
        let of_type = type_at(cursor);
        let number = |value| integer(cursor, value);
        let form = match cursor.unary_operator() {
            CXUnaryOperator_PostInc | CXUnaryOperator_PreInc => {
                self.step_by_one(cursor, inner, Operator::Add)?
            }
            CXUnaryOperator_PostDec | CXUnaryOperator_PreDec => {
                self.step_by_one(cursor, inner, Operator::Subtract)?
            }
            CXUnaryOperator_AddrOf => *self.place(inner)?.form,
            CXUnaryOperator_Plus | CXUnaryOperator_Extension => *self.value(inner).form,
            CXUnaryOperator_Minus => {
                Form::Binary(Operator::Subtract, number(0), self.value(inner), of_type)
            }
            // `~x` is `-1 - x`.
            CXUnaryOperator_Not => {
                Form::Binary(Operator::Subtract, number(-1), self.value(inner), of_type)
            }
            CXUnaryOperator_LNot => {
                Form::Binary(Operator::Equal, self.value(inner), number(0), Type::Truth)
            }
            _ => return None,
        };
        Some(form)
    }

    /// `++` or `--`.
    fn step_by_one(
        &mut self,
        cursor: AstCursor<'a>,
        inner: AstCursor<'a>,
        operator: Operator,
    ) -> Option<Form> {
        let of_type = type_at(cursor);
        let step = if of_type == Type::Pointer {
            pointee(cursor)?.size
        } else {
            1
        };
        let gives_old = matches!(
            cursor.unary_operator(),
            CXUnaryOperator_PostInc | CXUnaryOperator_PostDec
        );
        Some(Form::Store {
            to: self.place(inner)?,
            value: integer(cursor, step.into()),
            of_type,
            operator: Some(operator),
            gives_old,
        })
    }

    pub(super) fn binary(
        &mut self,
        cursor: AstCursor<'a>,
        left: AstCursor<'a>,
        right: AstCursor<'a>,
    ) -> Option<Form> {
        let of_type = type_at(cursor);
        let truth = |value| node(cursor, Form::Convert(value, Type::Truth));
        let kind = cursor.binary_operator();
        let form = match kind {
            CXBinaryOperator_LAnd => {
                let first = self.value(left);
                let second = self.value(right);
                Form::Choice(first, truth(second), integer(cursor, 0))
            }
            CXBinaryOperator_LOr => {
                let first = self.value(left);
                let second = self.value(right);
                Form::Choice(first, integer(cursor, 1), truth(second))
            }
            CXBinaryOperator_Comma => Form::Sequence(self.value(left), self.value(right)),
            CXBinaryOperator_Assign => assignment(self.place(left)?, self.value(right), of_type),
            CXBinaryOperator_MulAssign..=CXBinaryOperator_OrAssign => {
                self.compound_assignment(cursor, left, right)?
            }
            // C allows `pointer < 0`, which is never true.
            CXBinaryOperator_LT | CXBinaryOperator_GE
                if compares_pointer_with_number(left, right) =>
            {
                self.unit.pointer_comparisons.push(at(cursor));
                Form::Integer(i128::from(kind == CXBinaryOperator_GE))
            }
            _ if of_type == Type::Pointer => self.pointer_arithmetic(cursor, left, right)?,
            _ => Form::Binary(
                operator_of(kind)?,
                self.value(left),
                self.value(right),
                of_type,
            ),
        };
        Some(form)
    }

    /// `+=` and the like.
    fn compound_assignment(
        &mut self,
        cursor: AstCursor<'a>,
        left: AstCursor<'a>,
        right: AstCursor<'a>,
    ) -> Option<Form> {
        let of_type = type_at(cursor);
        let mut value = self.value(right);
        if of_type == Type::Pointer {
            // The IR counts a pointer's steps in bytes.
            let size = integer(cursor, pointee(cursor)?.size.into());
            value = node(cursor, Form::Binary(Operator::Multiply, value, size, LONG));
        }
        Some(Form::Store {
            to: self.place(left)?,
            value,
            of_type,
            operator: Some(operator_of(cursor.binary_operator())?),
            gives_old: false,
        })
    }

    /// `p + i` is `&p[0 + i]`, and `p - i` is `&p[0 - i]`.
    fn pointer_arithmetic(
        &mut self,
        cursor: AstCursor<'a>,
        left: AstCursor<'a>,
        right: AstCursor<'a>,
    ) -> Option<Form> {
        let (pointer, steps) = if type_at(left) == Type::Pointer {
            (left, right)
        } else {
            (right, left)
        };
        let operator = operator_of(cursor.binary_operator())?;
        let index = Form::Binary(operator, integer(cursor, 0), self.value(steps), LONG);
        Some(Form::Index {
            element: pointee(cursor)?,
            pointer: self.value(pointer),
            index: node(cursor, index),
        })
    }
}

fn compares_pointer_with_number(left: AstCursor, right: AstCursor) -> bool {
    type_at(bare(left)) == Type::Pointer && bare(right).kind() == CXCursor_IntegerLiteral
}

/// What a sign computes, whether it stands alone or before a `=`.
fn operator_of(kind: CXBinaryOperatorKind) -> Option<Operator> {
    match kind {
        CXBinaryOperator_Mul | CXBinaryOperator_MulAssign => Some(Operator::Multiply),
        CXBinaryOperator_Div | CXBinaryOperator_DivAssign => Some(Operator::Divide),
        CXBinaryOperator_Rem | CXBinaryOperator_RemAssign => Some(Operator::Remainder),
        CXBinaryOperator_Add | CXBinaryOperator_AddAssign => Some(Operator::Add),
        CXBinaryOperator_Sub | CXBinaryOperator_SubAssign => Some(Operator::Subtract),
        CXBinaryOperator_Shl | CXBinaryOperator_ShlAssign => Some(Operator::ShiftLeft),
        CXBinaryOperator_Shr | CXBinaryOperator_ShrAssign => Some(Operator::ShiftRight),
        CXBinaryOperator_And | CXBinaryOperator_AndAssign => Some(Operator::And),
        CXBinaryOperator_Xor | CXBinaryOperator_XorAssign => Some(Operator::Xor),
        CXBinaryOperator_Or | CXBinaryOperator_OrAssign => Some(Operator::Or),
        CXBinaryOperator_LT => Some(Operator::Less),
        CXBinaryOperator_GT => Some(Operator::More),
        CXBinaryOperator_LE => Some(Operator::AtMost),
        CXBinaryOperator_GE => Some(Operator::AtLeast),
        CXBinaryOperator_EQ => Some(Operator::Equal),
        CXBinaryOperator_NE => Some(Operator::Unequal),
        _ => None,
    }
}
