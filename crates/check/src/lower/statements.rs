//! Statements, other than loops.

use clang_sys::*;
use cuwhy_cuda::Api;
use cuwhy_rules::functions;

use super::Lowerer;
use super::syntax::bare;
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
        let statement = self.nested(|lowerer| lowerer.known_statement(cursor));
        statement.unwrap_or_else(|| self.opaque_statement(cursor))
    }

    /// It may also return, so what follows it is not sure to run.
    fn opaque_statement(&mut self, cursor: AstCursor<'a>) -> Statement {
        let effects = self.opaque(cursor);
        let leaves =
            |part: &AstCursor| matches!(part.kind(), CXCursor_ReturnStmt | CXCursor_GotoStmt);
        if cursor.descendants().iter().any(leaves) {
            Statement::If(effects, Statement::Return(None).into(), None)
        } else {
            Statement::Expression(effects)
        }
    }

    /// In libclang's tree a label holds the statement after it. Here both are parts of the block.
    fn block(&mut self, cursor: AstCursor<'a>) -> Option<Vec<Statement>> {
        let mut statements = Vec::new();
        for mut child in cursor.children() {
            while matches!(
                child.kind(),
                CXCursor_CaseStmt | CXCursor_DefaultStmt | CXCursor_LabelStmt
            ) {
                let parts = child.children();
                let label = match (child.kind(), &parts[..]) {
                    (CXCursor_CaseStmt, [value, _]) => {
                        Statement::Case(Some(value.integer_value()?))
                    }
                    // A range, as in `case 1 ... 5`.
                    (CXCursor_CaseStmt, _) => return None,
                    (CXCursor_DefaultStmt, _) => Statement::Case(None),
                    _ => Statement::Label(child.name().into()),
                };
                statements.push(label);
                child = *parts.last()?;
            }
            statements.push(self.statement(child));
        }
        Some(statements)
    }

    fn known_statement(&mut self, cursor: AstCursor<'a>) -> Option<Statement> {
        let children = cursor.children();
        let statement = match (cursor.kind(), &children[..]) {
            (CXCursor_CompoundStmt, _) => Statement::Scope(self.block(cursor)?),
            (CXCursor_NullStmt, _) => Statement::Block(Vec::new()),
            (CXCursor_CXXTryStmt, [tried, handlers @ ..]) => {
                let mut statements = vec![self.statement(*tried)];
                statements.extend(self.handlers(handlers));
                Statement::Block(statements)
            }
            // A loop under `#pragma unroll`.
            (CXCursor_UnexposedStmt, &[.., inner]) => self.statement(inner),
            (CXCursor_DeclStmt, _) => self.declarations(&children),
            (CXCursor_VarDecl, _) if cursor.has_global_storage() => {
                self.global(cursor);
                // Its first value is made here, the first time.
                if super::calls_users_code(cursor) {
                    Statement::Expression(self.opaque(cursor))
                } else {
                    Statement::Block(Vec::new())
                }
            }
            (CXCursor_VarDecl, _) => Statement::Declare(self.declaration(cursor)),
            (CXCursor_IfStmt, _) => self.if_statement(&children)?,
            (CXCursor_WhileStmt, &[condition, body]) | (CXCursor_DoStmt, &[body, condition]) => {
                self.while_loop(cursor, condition, body)
            }
            (CXCursor_ForStmt, [header @ .., body]) => self.for_loop(cursor, header, *body)?,
            (CXCursor_CXXForRangeStmt, &[variable, range, body])
                if variable.kind() == CXCursor_VarDecl =>
            {
                self.range_loop(cursor, variable, range, body)
            }
            (CXCursor_SwitchStmt, &[value, body]) if body.kind() == CXCursor_CompoundStmt => {
                Statement::Switch(self.value(value), self.block(body)?)
            }
            (CXCursor_ReturnStmt, []) => Statement::Return(None),
            (CXCursor_ReturnStmt, &[result, ..]) => {
                let result = self.address_or_value(result, self.returns_reference);
                Statement::Return(Some(result))
            }
            (CXCursor_GotoStmt, _) => Statement::Goto(cursor.referenced()?.name().into()),
            (CXCursor_BreakStmt, _) => Statement::Break,
            (CXCursor_ContinueStmt, _) => Statement::Continue,
            _ if bare(cursor).kind() == CXCursor_CXXThrowExpr => Statement::Throw,
            _ if cursor.is_expression() => self.expression_statement(cursor),
            _ => return None,
        };
        Some(statement)
    }

    /// Those of types and functions do nothing.
    fn declarations(&mut self, declared: &[AstCursor<'a>]) -> Statement {
        let mut statements = Vec::new();
        for &declaration in declared {
            if declaration.kind() == CXCursor_VarDecl {
                statements.push(self.statement(declaration));
            }
        }
        Statement::Block(statements)
    }

    /// Its parts are any declarations, then the condition, and then one or two arms.
    fn if_statement(&mut self, parts: &[AstCursor<'a>]) -> Option<Statement> {
        let position = parts.iter().position(|part| part.is_expression())?;
        let mut statements = Vec::new();
        for &declaration in &parts[..position] {
            statements.push(self.statement(declaration));
        }
        let condition = self.value(parts[position]);
        let arms = &parts[position + 1..];
        let yes = Box::new(self.statement(*arms.first()?));
        let no = arms.get(1).map(|&arm| Box::new(self.statement(arm)));
        if arms.len() > 2 {
            return None;
        }
        statements.push(Statement::If(condition, yes, no));
        Some(Statement::Block(statements))
    }

    fn expression_statement(&mut self, cursor: AstCursor<'a>) -> Statement {
        let expression = self.value(cursor);
        // A call in a cast to `void` drops its result on purpose.
        if cursor.kind() == CXCursor_CallExpr
            && let Form::Call(call) = &*expression.form
            && needs_a_test(call)
        {
            let unchecked = (expression.at.clone(), call.name.clone());
            self.unit.unchecked_calls.push(unchecked);
        }
        let mut ends = self.ends_of_temporaries(cursor);
        if ends.is_empty() {
            return Statement::Expression(expression);
        }
        ends.insert(0, Statement::Expression(expression));
        Statement::Block(ends)
    }
}
