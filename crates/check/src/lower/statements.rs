//! Statements.

use clang_sys::*;
use cuwhy_cuda::Api;
use cuwhy_rules::functions;

use super::{DEPTH_LIMIT, Lowerer, at};
use crate::clang::AstCursor;
use crate::ir::*;

/// Whether it is a call of the runtime whose failure the program should notice.
fn needs_a_test(call: &SourceCall) -> bool {
    if !call.is_from_library || !call.gives_status || Api::of(call.name.as_bytes()) == Api::Driver {
        return false;
    }
    !functions::gives_last_error(&call.name) && !functions::only_tidies(&call.name)
}

impl<'a> Lowerer<'a> {
    pub(super) fn statement(&mut self, cursor: AstCursor<'a>) -> Statement {
        self.depth += 1;
        let statement = (self.depth < DEPTH_LIMIT)
            .then(|| self.known_statement(cursor))
            .flatten();
        self.depth -= 1;
        statement.unwrap_or_else(|| self.opaque_statement(cursor))
    }

    /// It may also return, so what follows it is not sure to run.
    fn opaque_statement(&mut self, cursor: AstCursor<'a>) -> Statement {
        let effects = self.opaque(cursor);
        match cursor
            .descendants()
            .iter()
            .any(|it| [CXCursor_ReturnStmt, CXCursor_GotoStmt].contains(&it.kind()))
        {
            true => Statement::If(effects, Statement::Return(None).into(), None),
            false => Statement::Expression(effects),
        }
    }

    /// Labels become statements of the block itself.
    fn block(&mut self, cursor: AstCursor<'a>) -> Option<Vec<Statement>> {
        let mut statements = Vec::new();
        for mut child in cursor.children() {
            while [CXCursor_CaseStmt, CXCursor_DefaultStmt, CXCursor_LabelStmt]
                .contains(&child.kind())
            {
                let parts = child.children();
                statements.push(match child.kind() {
                    CXCursor_CaseStmt if parts.len() == 2 => {
                        Statement::Case(Some(parts[0].evaluate()?.ok()?))
                    }
                    CXCursor_CaseStmt => return None,
                    CXCursor_DefaultStmt => Statement::Case(None),
                    _ => Statement::Label(child.name().into()),
                });
                child = *parts.last()?;
            }
            statements.push(self.statement(child));
        }
        Some(statements)
    }

    fn known_statement(&mut self, cursor: AstCursor<'a>) -> Option<Statement> {
        let children = cursor.children();
        Some(match (cursor.kind(), &children[..]) {
            (CXCursor_CompoundStmt, _) => Statement::Scope(self.block(cursor)?),
            (CXCursor_NullStmt, _) => Statement::Block(Vec::new()),
            // The second is a loop under `#pragma unroll`.
            (CXCursor_CXXTryStmt, [inner, ..]) | (CXCursor_UnexposedStmt, [.., inner]) => {
                self.statement(*inner)
            }
            (CXCursor_DeclStmt, _) => Statement::Block(
                children
                    .iter()
                    .filter(|it| it.kind() == CXCursor_VarDecl)
                    .map(|it| self.statement(*it))
                    .collect(),
            ),
            (CXCursor_VarDecl, _) if cursor.has_global_storage() => {
                self.global(cursor);
                Statement::Block(Vec::new())
            }
            (CXCursor_VarDecl, _) => Statement::Declare(self.declaration(cursor)),
            (CXCursor_IfStmt, _) => {
                let (before, [condition, rest @ ..]) =
                    children.split_at(children.iter().position(|it| it.is_expression())?)
                else {
                    return None;
                };
                let mut statements: Vec<_> = before.iter().map(|it| self.statement(*it)).collect();
                let (condition, mut branches) = (
                    self.value(*condition),
                    rest.iter().map(|it| Box::new(self.statement(*it))),
                );
                statements.push(Statement::If(condition, branches.next()?, branches.next()));
                (rest.len() <= 2).then_some(Statement::Block(statements))?
            }
            (CXCursor_WhileStmt, [condition, body]) | (CXCursor_DoStmt, [body, condition]) => {
                let (condition, body) = (Some(self.value(*condition)), self.statement(*body));
                Statement::Loop(
                    Loop {
                        at: at(cursor),
                        condition,
                        step: None,
                        body,
                        tests_first: cursor.kind() == CXCursor_WhileStmt,
                    }
                    .into(),
                )
            }
            (CXCursor_ForStmt, [header @ .., body]) => {
                let [start, condition, step] = self.parts_of_for(cursor, header, *body)?;
                let start = start.map(|it| self.statement(it));
                let [condition, step] = [condition, step].map(|part| part.map(|it| self.value(it)));
                let turns = Loop {
                    at: at(cursor),
                    condition,
                    step,
                    body: self.statement(*body),
                    tests_first: true,
                };
                Statement::Block(
                    start
                        .into_iter()
                        .chain([Statement::Loop(turns.into())])
                        .collect(),
                )
            }
            (CXCursor_CXXForRangeStmt, [variable, range, body])
                if variable.kind() == CXCursor_VarDecl =>
            {
                let (range, unknown) = (
                    self.opaque(*range),
                    super::expressions::node(cursor, Form::Opaque(Vec::new())),
                );
                let body = Statement::Block(vec![
                    Statement::Declare(Declaration {
                        value: None,
                        is_volatile: true,
                        ..self.declaration(*variable)
                    }),
                    self.statement(*body),
                ]);
                let turns = Loop {
                    at: at(cursor),
                    condition: Some(unknown),
                    step: None,
                    body,
                    tests_first: true,
                };
                Statement::Block(vec![
                    Statement::Expression(range),
                    Statement::Loop(turns.into()),
                ])
            }
            (CXCursor_SwitchStmt, [value, body]) if body.kind() == CXCursor_CompoundStmt => {
                Statement::Switch(self.value(*value), self.block(*body)?)
            }
            (CXCursor_ReturnStmt, _) => Statement::Return(children.first().map(|&it| {
                if self.returns_reference {
                    self.address(it)
                } else {
                    self.value(it)
                }
            })),
            (CXCursor_GotoStmt, _) => Statement::Goto(cursor.referenced()?.name().into()),
            (CXCursor_BreakStmt, _) => Statement::Break,
            (CXCursor_ContinueStmt, _) => Statement::Continue,
            _ if super::expressions::bare(cursor).kind() == CXCursor_CXXThrowExpr => {
                Statement::Throw
            }
            _ if cursor.is_expression() => {
                let expression = self.value(cursor);
                if let Form::Call(call) = &*expression.form
                    && cursor.kind() == CXCursor_CallExpr
                    && needs_a_test(call)
                {
                    self.unit
                        .unchecked_calls
                        .push((expression.at.clone(), call.name.clone()));
                }
                Statement::Expression(expression)
            }
            _ => return None,
        })
    }

    /// libclang leaves out the parts that are missing, so their places are told by the semicolons.
    fn parts_of_for(
        &mut self,
        whole: AstCursor<'a>,
        header: &[AstCursor<'a>],
        body: AstCursor<'a>,
    ) -> Option<[Option<AstCursor<'a>>; 3]> {
        if let [start, condition, step] = *header {
            return Some([Some(start), Some(condition), Some(step)])
                .filter(|_| condition.is_expression() && step.is_expression());
        }
        let (start, mut parts) = (whole.start(), [None; 3]);
        let text = self.text(&start.file);
        let written = text
            .get(start.offset..body.start().offset)
            .filter(|it| it.starts_with(b"for"))?;
        (written.iter().filter(|&&byte| byte == b';').count() == 2).then_some(())?;
        for &part in header {
            let before = written.get(..part.start().offset.checked_sub(start.offset)?)?;
            parts[before.iter().filter(|&&byte| byte == b';').count()] = Some(part);
        }
        Some(parts)
    }

    pub(super) fn global(&mut self, variable: AstCursor<'a>) {
        let variable = variable.definition().unwrap_or(variable);
        if self.seen.insert(variable.identity().into()) {
            let declaration = self.declaration(variable);
            self.unit
                .globals
                .insert(declaration.key.clone(), declaration);
        }
    }
}
