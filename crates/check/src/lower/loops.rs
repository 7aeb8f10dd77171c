//! `while`, `do` and both sorts of `for`, which all become one sort of loop.

use clang_sys::*;

use super::{Lowerer, at, unknown};
use crate::clang::AstCursor;
use crate::ir::*;

/// What stands in the brackets of a `for`.
#[derive(Default)]
struct ForHeader<'a> {
    start: Option<AstCursor<'a>>,
    condition: Option<AstCursor<'a>>,
    step: Option<AstCursor<'a>>,
}

impl<'a> Lowerer<'a> {
    /// Or a `do`.
    pub(super) fn while_loop(
        &mut self,
        whole: AstCursor<'a>,
        condition: AstCursor<'a>,
        body: AstCursor<'a>,
    ) -> Statement {
        let lowered = Loop {
            at: at(whole),
            condition: Some(self.value(condition)),
            step: None,
            body: self.statement(body),
            tests_first: whole.kind() == CXCursor_WhileStmt,
        };
        Statement::Loop(lowered.into())
    }

    pub(super) fn for_loop(
        &mut self,
        whole: AstCursor<'a>,
        parts: &[AstCursor<'a>],
        body: AstCursor<'a>,
    ) -> Option<Statement> {
        let header = self.for_header(whole, parts, body)?;
        let mut statements = Vec::new();
        if let Some(start) = header.start {
            statements.push(self.statement(start));
        }
        let lowered = Loop {
            at: at(whole),
            condition: header.condition.map(|condition| self.value(condition)),
            step: header.step.map(|step| self.value(step)),
            body: self.statement(body),
            tests_first: true,
        };
        statements.push(Statement::Loop(lowered.into()));
        Some(Statement::Block(statements))
    }

    /// Neither the number of its turns nor the values of its variable are known.
    pub(super) fn range_loop(
        &mut self,
        whole: AstCursor<'a>,
        variable: AstCursor<'a>,
        range: AstCursor<'a>,
        body: AstCursor<'a>,
    ) -> Statement {
        let range = Statement::Expression(self.opaque(range));
        let variable = Declaration {
            value: None,
            is_volatile: true,
            ..self.declaration(variable)
        };
        let turn = vec![Statement::Declare(variable), self.statement(body)];
        let lowered = Loop {
            at: at(whole),
            condition: Some(unknown(whole)),
            step: None,
            body: Statement::Block(turn),
            tests_first: true,
        };
        Statement::Block(vec![range, Statement::Loop(lowered.into())])
    }

    fn for_header(
        &mut self,
        whole: AstCursor<'a>,
        parts: &[AstCursor<'a>],
        body: AstCursor<'a>,
    ) -> Option<ForHeader<'a>> {
        if let [start, condition, step] = *parts {
            if !condition.is_expression() || !step.is_expression() {
                return None;
            }
            return Some(ForHeader {
                start: Some(start),
                condition: Some(condition),
                step: Some(step),
            });
        }
        // libclang leaves out the parts that are missing, so the others are told by the semicolons.
        let keyword = whole.start();
        let written = self
            .text(&keyword.file)
            .get(keyword.offset..body.start().offset)?;
        if !written.starts_with(b"for") || count_semicolons(written) != 2 {
            return None;
        }
        let mut header = ForHeader::default();
        for &part in parts {
            let offset = part.start().offset.checked_sub(keyword.offset)?;
            match count_semicolons(written.get(..offset)?) {
                0 => header.start = Some(part),
                1 => header.condition = Some(part),
                _ => header.step = Some(part),
            }
        }
        Some(header)
    }
}

fn count_semicolons(text: &[u8]) -> usize {
    text.iter().filter(|&&byte| byte == b';').count()
}
