//! The definition of a function: its parameters, its body, and what a constructor does first.

use clang_sys::*;

use super::expressions::this;
use super::hidden::{has_base, has_users_constructor, hidden_code};
use super::places::member;
use super::syntax::{bare, has_this, is_marked, operands};
use super::types::{is_array, is_reference, type_of};
use super::{Lowerer, assignment, at, node};
use crate::clang::AstCursor;
use crate::ir::*;

impl<'a> Lowerer<'a> {
    pub(super) fn function(&mut self, definition: AstCursor<'a>) -> Option<Function> {
        let is_body =
            |child: &AstCursor| matches!(child.kind(), CXCursor_CompoundStmt | CXCursor_CXXTryStmt);
        let body = definition.children().into_iter().rfind(is_body)?;
        let at = at(definition);
        let name: Name = definition.name().into();
        self.returns_reference = is_reference(definition.result_type());

        let mut parameters = Vec::new();
        if has_this(definition) {
            parameters.push(this_parameter(&at));
        }
        for parameter in definition.arguments() {
            parameters.push(self.declaration(parameter));
        }

        let mut statements = Vec::new();
        if definition.kind() == CXCursor_Constructor {
            statements = self.initialisers(definition);
        }
        // The evaluator follows only the jumps that go forwards.
        if body.descendants().into_iter().any(is_jump_backwards) {
            self.unit.passed_over.push((at, name));
            return None;
        }
        statements.push(self.statement(body));

        Some(Function {
            name,
            at,
            is_kernel: definition.has_child(CXCursor_CUDAGlobalAttr),
            is_on_device: is_marked(definition, "device"),
            differs_on_the_device: self.mentions_cuda_arch(body),
            parameters,
            body: Statement::Block(statements),
        })
    }

    fn mentions_cuda_arch(&mut self, body: AstCursor<'a>) -> bool {
        const MACRO: &[u8] = b"__CUDA_ARCH__";
        let file = self.text(&body.start().file);
        let written = file.get(body.span()).unwrap_or_default();
        written.windows(MACRO.len()).any(|window| window == MACRO)
    }

    /// What a constructor does before its body. A member that it does not mention is taken to be
    /// set.
    fn initialisers(&mut self, constructor: AstCursor<'a>) -> Vec<Statement> {
        let Some(class) = constructor.parent() else {
            return Vec::new();
        };
        let children = constructor.children();
        let mut statements = Vec::new();
        for call in constructors_in_list(&children) {
            if let Some(delegation) = self.delegation(class, call) {
                return vec![Statement::Expression(delegation)];
            }
            statements.push(Statement::Expression(self.opaque(call)));
        }
        if has_base(class.of_type()) && has_users_constructor(class.of_type()) {
            statements.push(Statement::Expression(
                self.base_constructors(constructor, class),
            ));
        }
        for field in class.of_type().fields() {
            let written = value_in_list(&children, field);
            let Some(value) = written.or_else(|| default_value(field)) else {
                if has_users_constructor(field.of_type()) {
                    statements.push(Statement::Expression(hidden_code(field)));
                }
                continue;
            };
            let Some(to) = member(this(value), field, value) else {
                statements.push(Statement::Expression(self.opaque(value)));
                continue;
            };
            let at = to.at.clone();
            let value = self.address_or_value(value, is_reference(field.of_type()));
            let form = assignment(to, value, type_of(field.of_type())).into();
            statements.push(Statement::Expression(Expression { at, form }));
        }
        statements
    }

    /// `None` unless the call is of another constructor of the same class.
    fn delegation(&mut self, class: AstCursor<'a>, call: AstCursor<'a>) -> Option<Expression> {
        let call = bare(call);
        let callee = call.referenced()?;
        if callee.kind() != CXCursor_Constructor || callee.parent()?.identity() != class.identity()
        {
            return None;
        }
        let mut delegated = self.source_call(call, callee, &callee.name())?;
        delegated.arguments.insert(0, this(call));
        delegated.pointees.insert(0, None);
        Some(node(call, Form::Call(delegated)))
    }

    /// They get the object. An inherited constructor has its base's name, and hands on its
    /// parameters too.
    fn base_constructors(
        &mut self,
        constructor: AstCursor<'a>,
        class: AstCursor<'a>,
    ) -> Expression {
        let mut given = vec![this(constructor)];
        if constructor.name().split('<').next() != Some(&class.name()) {
            for parameter in constructor.arguments() {
                given.push(self.variable(parameter, constructor));
            }
        }
        node(constructor, Form::Opaque(given))
    }
}

/// The values among a constructor's children that go to no member: `: Base(a)` or `: Own(a)`.
fn constructors_in_list<'a>(children: &[AstCursor<'a>]) -> Vec<AstCursor<'a>> {
    let mut calls = Vec::new();
    for &[mention, value] in children.array_windows() {
        if mention.kind() != CXCursor_MemberRef && value.is_expression() {
            calls.push(value);
        }
    }
    calls
}

/// Among a constructor's children, `: member(value)` is the member and then the value.
fn value_in_list<'a>(children: &[AstCursor<'a>], field: AstCursor) -> Option<AstCursor<'a>> {
    for &[mention, value] in children.array_windows() {
        if mention.kind() == CXCursor_MemberRef
            && value.is_expression()
            && let Some(member) = mention.referenced()
            && member.name() == field.name()
        {
            return Some(value);
        }
    }
    None
}

fn default_value(field: AstCursor) -> Option<AstCursor> {
    // The expression in these may be a length or a width.
    if is_array(field.of_type()) || field.is_bit_field() {
        return None;
    }
    operands(field).pop()
}

fn is_jump_backwards(part: AstCursor) -> bool {
    if part.kind() != CXCursor_GotoStmt {
        return false;
    }
    part.referenced()
        .is_none_or(|label| label.position().offset < part.position().offset)
}

fn this_parameter(at: &At) -> Declaration {
    Declaration {
        key: "this".into(),
        name: "this".into(),
        at: at.clone(),
        storage: StorageClass::Stack,
        of_type: Type::Pointer,
        element: None,
        length: None,
        length_origins: SizeOrigins::default(),
        value: None,
        is_constant: false,
        is_volatile: false,
        has_destructor: false,
        destructor: None,
    }
}
