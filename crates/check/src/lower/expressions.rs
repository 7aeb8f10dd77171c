//! Expressions. libclang does not show where an lvalue is read, so each is lowered either for its value or its address.

use clang_sys::*;

use super::{DEPTH_LIMIT, Lowerer, at, element_of, is_array, is_reference, key_of, type_of};
use crate::clang::AstCursor;
use crate::ir::*;

/// In the order of `CXBinaryOperatorKind`, from 3.
const OPERATORS: [Option<Operator>; 17] = {
    use Operator::*;
    let [a, b, c, d, e, f, g] = [
        Some(Multiply),
        Some(Divide),
        Some(Remainder),
        Some(Add),
        Some(Subtract),
        Some(ShiftLeft),
        Some(ShiftRight),
    ];
    [
        a,
        b,
        c,
        d,
        e,
        f,
        g,
        None,
        Some(Less),
        Some(More),
        Some(AtMost),
        Some(AtLeast),
        Some(Equal),
        Some(Unequal),
        Some(And),
        Some(Xor),
        Some(Or),
    ]
};
const CASTS: [CXCursorKind; 5] = [
    CXCursor_CStyleCastExpr,
    CXCursor_CXXStaticCastExpr,
    CXCursor_CXXReinterpretCastExpr,
    CXCursor_CXXConstCastExpr,
    CXCursor_CXXFunctionalCastExpr,
];
const LONG: Type = Type::Integer {
    bytes: 8,
    is_signed: true,
};

pub(super) fn operands(cursor: AstCursor) -> Vec<AstCursor> {
    cursor
        .children()
        .into_iter()
        .filter(|it| it.is_expression())
        .collect()
}

/// Without brackets and implicit conversions.
pub(super) fn bare(mut cursor: AstCursor) -> AstCursor {
    while let (CXCursor_UnexposedExpr | CXCursor_ParenExpr, &[inner]) =
        (cursor.kind(), &operands(cursor)[..])
    {
        cursor = inner;
    }
    cursor
}

/// Without the casts that are written, too.
pub(super) fn uncast(cursor: AstCursor) -> AstCursor {
    let mut cursor = bare(cursor);
    while let Some(next) = operands(cursor)
        .pop()
        .filter(|_| CASTS.contains(&cursor.kind()))
    {
        cursor = bare(next);
    }
    cursor
}

pub(super) fn node(cursor: AstCursor, form: Form) -> Expression {
    Expression {
        at: at(cursor),
        form: form.into(),
    }
}

/// A parameter that is written as an array is a pointer, though libclang shows the array.
fn holds_array(cursor: AstCursor) -> bool {
    is_array(cursor.of_type())
        && !(bare(cursor).kind() == CXCursor_DeclRefExpr
            && bare(cursor)
                .referenced()
                .is_some_and(|it| it.kind() == CXCursor_ParmDecl && !is_reference(it.of_type())))
}

fn type_at(cursor: AstCursor) -> Type {
    if is_array(cursor.of_type()) {
        Type::Pointer
    } else {
        type_of(cursor.of_type())
    }
}

pub(super) fn pointee(cursor: AstCursor) -> Option<Element> {
    let of_type = cursor.of_type();
    element_of(if is_array(of_type) {
        of_type.element()
    } else {
        of_type.pointee()
    })
}

impl<'a> Lowerer<'a> {
    /// All the variables that it mentions may change.
    pub(super) fn opaque(&mut self, cursor: AstCursor<'a>) -> Expression {
        let mut seen = std::collections::HashSet::new();
        let mut mentioned = vec![self.this(cursor)];
        for part in cursor
            .descendants()
            .into_iter()
            .chain([cursor])
            .filter(|it| [CXCursor_DeclRefExpr, CXCursor_VariableRef].contains(&it.kind()))
        {
            let variable = part.referenced().filter(|it| {
                [CXCursor_VarDecl, CXCursor_ParmDecl].contains(&it.kind()) && seen.insert(it.hash())
            });
            mentioned.extend(variable.map(|it| self.variable(it, part)));
        }
        node(cursor, Form::Opaque(mentioned))
    }

    pub(super) fn this(&self, cursor: AstCursor) -> Expression {
        node(
            cursor,
            Form::Load(
                node(
                    cursor,
                    Form::Variable {
                        key: "this".into(),
                        name: "this".into(),
                    },
                ),
                Type::Pointer,
            ),
        )
    }

    fn variable(&mut self, variable: AstCursor<'a>, usage: AstCursor) -> Expression {
        let is_built_in = variable.position().is_in_system_header;
        if variable.has_global_storage() && !is_built_in {
            self.global(variable);
        }
        let key = if is_built_in {
            variable.name().into()
        } else {
            key_of(variable)
        };
        node(
            usage,
            Form::Variable {
                key,
                name: variable.name().into(),
            },
        )
    }

    pub(super) fn member(
        &self,
        of: Expression,
        field: AstCursor,
        usage: AstCursor,
    ) -> Option<Expression> {
        let offset = field
            .bit_offset()
            .filter(|_| field.kind() == CXCursor_FieldDecl && !field.is_bit_field())?
            / 8;
        // The offsets of a base class, and of a struct with no name, are not given.
        let class = field.parent()?;
        (!class.name().contains("(anonymous") && !class.name().is_empty()
            || !class.of_type().name().contains('('))
        .then_some(())?;
        Some(node(
            usage,
            Form::Member {
                of,
                offset,
                name: field.name().into(),
            },
        ))
    }

    pub(super) fn address(&mut self, cursor: AstCursor<'a>) -> Expression {
        self.place(cursor).unwrap_or_else(|| {
            let is_place = [
                CXCursor_MemberRefExpr,
                CXCursor_ConditionalOperator,
                CXCursor_ArraySubscriptExpr,
            ]
            .contains(&bare(cursor).kind());
            let is_cast = CASTS.contains(&bare(cursor).kind())
                && bare(cursor).kind() != CXCursor_CXXFunctionalCastExpr;
            if is_place || is_cast {
                self.opaque(cursor)
            } else {
                node(cursor, Form::Temporary(self.value(cursor), type_at(cursor)))
            }
        })
    }

    fn place(&mut self, cursor: AstCursor<'a>) -> Option<Expression> {
        self.depth += 1;
        let place = (self.depth < DEPTH_LIMIT)
            .then(|| self.known_place(cursor))
            .flatten();
        self.depth -= 1;
        place
    }

    fn known_place(&mut self, cursor: AstCursor<'a>) -> Option<Expression> {
        let through = |address, is_reference| {
            if is_reference {
                node(cursor, Form::Load(address, Type::Pointer))
            } else {
                address
            }
        };
        match (cursor.kind(), &operands(cursor)[..]) {
            (CXCursor_ParenExpr | CXCursor_UnexposedExpr, &[inner])
                if type_at(inner) == type_at(cursor)
                    && element_of(inner.of_type()).map(|it| it.name)
                        == element_of(cursor.of_type()).map(|it| it.name) =>
            {
                self.place(inner)
            }
            (CXCursor_DeclRefExpr, _) => {
                let variable = cursor
                    .referenced()
                    .filter(|it| [CXCursor_VarDecl, CXCursor_ParmDecl].contains(&it.kind()))?;
                Some(through(
                    self.variable(variable, cursor),
                    is_reference(variable.of_type()),
                ))
            }
            (CXCursor_MemberRefExpr, owner) => {
                let field = cursor
                    .referenced()
                    .filter(|it| it.kind() == CXCursor_FieldDecl)?;
                let of = match owner {
                    [owner] => self.object(*owner),
                    _ => self.this(cursor),
                };
                Some(through(
                    self.member(of, field, cursor)?,
                    is_reference(field.of_type()),
                ))
            }
            (CXCursor_ArraySubscriptExpr, &[pointer, index])
                if type_at(pointer) == Type::Pointer =>
            {
                Some(node(
                    cursor,
                    Form::Index {
                        element: element_of(cursor.of_type())?,
                        pointer: self.value(pointer),
                        index: self.value(index),
                    },
                ))
            }
            (CXCursor_UnaryOperator, &[pointer])
                if cursor.unary_operator() == CXUnaryOperator_Deref =>
            {
                Some(node(
                    cursor,
                    Form::Index {
                        element: element_of(cursor.of_type())?,
                        pointer: self.value(pointer),
                        index: node(cursor, Form::Integer(0)),
                    },
                ))
            }
            (CXCursor_CallExpr, _)
                if cursor
                    .referenced()
                    .is_some_and(|it| is_reference(it.result_type())) =>
            {
                self.call(cursor)
            }
            _ => None,
        }
    }

    /// The address of what is before a `.` or a `->`.
    pub(super) fn object(&mut self, owner: AstCursor<'a>) -> Expression {
        if type_at(owner) == Type::Pointer {
            self.value(owner)
        } else {
            self.address(owner)
        }
    }

    pub(super) fn value(&mut self, cursor: AstCursor<'a>) -> Expression {
        self.depth += 1;
        let value = (self.depth < DEPTH_LIMIT)
            .then(|| self.known_value(cursor))
            .flatten();
        self.depth -= 1;
        value.unwrap_or_else(|| self.opaque(cursor))
    }

    fn known_value(&mut self, cursor: AstCursor<'a>) -> Option<Expression> {
        let (operands, of_type) = (operands(cursor), type_at(cursor));
        let constant = || {
            cursor
                .evaluate()
                .map(|value| value.map_or_else(Form::Float, Form::Integer))
        };
        let form = match (cursor.kind(), &operands[..]) {
            (CXCursor_UnaryExpr, _) => cursor
                .evaluate()
                .and_then(Result::ok)
                .map_or(Form::Opaque(Vec::new()), |size| Form::Size(size as u64)),
            (CXCursor_CXXNullPtrLiteralExpr | CXCursor_GNUNullExpr, _) => Form::Integer(0),
            (CXCursor_CXXThisExpr, _) => return Some(self.this(cursor)),
            (CXCursor_ParenExpr, &[inner]) => return Some(self.value(inner)),
            // What is left of `pointer < 0`, which C++ does not allow.
            (CXCursor_UnexposedExpr, &[left, right])
                if type_at(left) == Type::Pointer && right.kind() == CXCursor_IntegerLiteral =>
            {
                let (start, end) = (left.end(), right.start());
                (self
                    .text(&start.file)
                    .get(start.offset..end.offset)?
                    .trim_ascii()
                    == b"<")
                    .then_some(Form::Integer(0))?
            }
            (kind, &[.., inner])
                if CASTS.contains(&kind)
                    || kind == CXCursor_UnexposedExpr && operands.len() == 1 =>
            {
                let class = |it: AstCursor| {
                    Some(it.of_type().pointee())
                        .filter(|it| it.kind() == CXType_Record)
                        .and_then(element_of)
                        .map(|it| it.name)
                };
                // A conversion to a base class may move the pointer.
                let is_to_base = kind != CXCursor_CStyleCastExpr
                    && class(inner)
                        .zip(class(cursor))
                        .is_some_and(|(from, to)| from != to);
                let is_punned = matches!(of_type, Type::Record(1..))
                    && cursor.of_type().size() != inner.of_type().size();
                let value =
                    (!is_to_base && !is_punned && cursor.of_type().kind() != CXType_Dependent)
                        .then(|| self.value(inner))?;
                return Some(if type_at(inner) == of_type {
                    value
                } else {
                    node(cursor, Form::Convert(value, of_type))
                });
            }
            (CXCursor_DeclRefExpr, _)
                if cursor.referenced().is_some_and(|it| {
                    it.kind() == CXCursor_EnumConstantDecl
                        || it.position().is_in_system_header && it.evaluate().is_some()
                }) =>
            {
                constant()?
            }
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
            (CXCursor_CXXDeleteExpr, &[pointer]) => {
                Form::Call(self.built_in("delete", vec![pointer]))
            }
            (CXCursor_CallExpr, _)
                if cursor
                    .referenced()
                    .is_none_or(|it| !is_reference(it.result_type())) =>
            {
                return self.call(cursor);
            }
            (
                CXCursor_DeclRefExpr
                | CXCursor_MemberRefExpr
                | CXCursor_ArraySubscriptExpr
                | CXCursor_UnaryOperator
                | CXCursor_CallExpr,
                _,
            ) => match self.place(cursor) {
                Some(address) if holds_array(cursor) => return Some(address),
                Some(_) if cursor.of_type().is_volatile() && of_type != Type::Pointer => {
                    Form::Opaque(Vec::new())
                }
                Some(address) => Form::Load(address, of_type),
                None => constant()?,
            },
            (kind, []) if ![CXCursor_LambdaExpr, CXCursor_StmtExpr].contains(&kind) => {
                constant().unwrap_or(Form::Opaque(Vec::new()))
            }
            _ => return None,
        };
        Some(node(cursor, form))
    }

    fn unary(&mut self, cursor: AstCursor<'a>, inner: AstCursor<'a>) -> Option<Form> {
        let (number, of_type) = (|value| node(cursor, Form::Integer(value)), type_at(cursor));
        Some(match cursor.unary_operator() {
            kind @ CXUnaryOperator_PostInc..=CXUnaryOperator_PreDec => {
                let step = if of_type == Type::Pointer {
                    pointee(cursor)?.size.into()
                } else {
                    1
                };
                let operator = if [CXUnaryOperator_PostInc, CXUnaryOperator_PreInc].contains(&kind)
                {
                    Operator::Add
                } else {
                    Operator::Subtract
                };
                Form::Store {
                    to: self.place(inner)?,
                    value: number(step),
                    of_type,
                    operator: Some(operator),
                    gives_old: kind <= CXUnaryOperator_PostDec,
                }
            }
            CXUnaryOperator_AddrOf => *self.place(inner)?.form,
            CXUnaryOperator_Plus | CXUnaryOperator_Extension => *self.value(inner).form,
            CXUnaryOperator_Minus => {
                Form::Binary(Operator::Subtract, number(0), self.value(inner), of_type)
            }
            CXUnaryOperator_Not => {
                Form::Binary(Operator::Subtract, number(-1), self.value(inner), of_type)
            }
            CXUnaryOperator_LNot => {
                Form::Binary(Operator::Equal, self.value(inner), number(0), Type::Truth)
            }
            _ => return None,
        })
    }

    fn binary(
        &mut self,
        cursor: AstCursor<'a>,
        left: AstCursor<'a>,
        right: AstCursor<'a>,
    ) -> Option<Form> {
        let (number, of_type) = (|value| node(cursor, Form::Integer(value)), type_at(cursor));
        let truth = |value| node(cursor, Form::Convert(value, Type::Truth));
        let operator = |kind: i32| {
            OPERATORS
                .get(usize::try_from(kind - CXBinaryOperator_Mul).ok()?)
                .copied()
                .flatten()
        };
        Some(match cursor.binary_operator() {
            CXBinaryOperator_LAnd => {
                Form::Choice(self.value(left), truth(self.value(right)), number(0))
            }
            CXBinaryOperator_LOr => {
                Form::Choice(self.value(left), number(1), truth(self.value(right)))
            }
            CXBinaryOperator_Comma => Form::Sequence(self.value(left), self.value(right)),
            CXBinaryOperator_Assign => Form::Store {
                to: self.place(left)?,
                value: self.value(right),
                of_type,
                operator: None,
                gives_old: false,
            },
            kind @ CXBinaryOperator_MulAssign..=CXBinaryOperator_OrAssign => {
                let plain = if kind <= CXBinaryOperator_ShrAssign {
                    kind - CXBinaryOperator_MulAssign + CXBinaryOperator_Mul
                } else {
                    kind - CXBinaryOperator_AndAssign + CXBinaryOperator_And
                };
                let mut value = self.value(right);
                if of_type == Type::Pointer {
                    value = node(
                        cursor,
                        Form::Binary(
                            Operator::Multiply,
                            value,
                            number(pointee(cursor)?.size.into()),
                            LONG,
                        ),
                    );
                }
                Form::Store {
                    to: self.place(left)?,
                    value,
                    of_type,
                    operator: Some(operator(plain)?),
                    gives_old: false,
                }
            }
            CXBinaryOperator_LT | CXBinaryOperator_GE
                if type_at(bare(left)) == Type::Pointer
                    && bare(right).kind() == CXCursor_IntegerLiteral =>
            {
                self.unit.pointer_comparisons.push(at(cursor));
                Form::Integer((cursor.binary_operator() == CXBinaryOperator_GE).into())
            }
            kind if of_type == Type::Pointer => {
                let (pointer, index) = if type_at(left) == Type::Pointer {
                    (left, right)
                } else {
                    (right, left)
                };
                let index = node(
                    cursor,
                    Form::Binary(operator(kind)?, number(0), self.value(index), LONG),
                );
                Form::Index {
                    element: pointee(cursor)?,
                    pointer: self.value(pointer),
                    index,
                }
            }
            kind => Form::Binary(
                operator(kind)?,
                self.value(left),
                self.value(right),
                of_type,
            ),
        })
    }

    fn braces(&mut self, cursor: AstCursor<'a>, values: &[AstCursor<'a>]) -> Option<Form> {
        let of_type = cursor.of_type();
        let slots: Vec<_> = match of_type.kind() {
            CXType_ConstantArray => (0..values.len() as u64)
                .map(|index| Some((index * of_type.element().size()?, of_type.element())))
                .collect::<Option<_>>()?,
            // Members that are left out may have default values.
            CXType_Record if of_type.is_plain_data() || values.len() == of_type.fields().len() => {
                let slot = |field: AstCursor<'a>| {
                    Some((
                        field
                            .bit_offset()
                            .filter(|_| !field.is_bit_field() && !is_reference(field.of_type()))?
                            / 8,
                        field.of_type(),
                    ))
                };
                of_type
                    .fields()
                    .into_iter()
                    .map(slot)
                    .collect::<Option<_>>()?
            }
            CXType_Record => return None,
            _ => {
                return Some(
                    values
                        .first()
                        .map_or(Form::Integer(0), |&it| *self.value(it).form),
                );
            }
        };
        // Designators, and inner braces that are left out, put values elsewhere.
        let fits = |(value, (_, slot)): (&AstCursor, &(u64, crate::clang::ClangType))| {
            value.of_type().kind() != CXType_Void
                && matches!(type_of(*slot), Type::Record(_))
                    == matches!(type_of(value.of_type()), Type::Record(_))
                || type_of(*slot) == Type::Pointer && is_array(value.of_type())
        };
        (values.len() <= slots.len() && values.len() <= 256 && values.iter().zip(&slots).all(fits))
            .then_some(())?;
        let convert = |(&value, (offset, slot))| {
            (
                offset,
                type_of(slot),
                node(value, Form::Convert(self.value(value), type_of(slot))),
            )
        };
        Some(Form::Braces(
            values.iter().zip(slots).map(convert).collect(),
        ))
    }
}
