//! One part of a function's syntax tree. It knows its parent, and whether it is written out or
//! comes from a macro.

use std::ops::Range;

use clang_sys::*;

use super::body::Body;
use super::written_call::WrittenCall;
use crate::clang::AstCursor;

#[derive(Clone, Copy)]
pub(super) struct Node<'b, 'u> {
    pub body: &'b Body<'u>,
    index: usize,
}

impl PartialEq for Node<'_, '_> {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

impl<'b, 'u> Node<'b, 'u> {
    pub(super) fn new(body: &'b Body<'u>, index: usize) -> Self {
        Self { body, index }
    }

    pub(super) fn cursor(self) -> AstCursor<'u> {
        self.body.parts[self.index].cursor
    }

    pub(super) fn kind(self) -> CXCursorKind {
        self.cursor().kind()
    }

    pub(super) fn span(self) -> Range<usize> {
        self.cursor().span()
    }

    pub(super) fn words(self) -> Vec<&'b str> {
        self.body.file.words(self.span())
    }

    pub(super) fn parent(self) -> Option<Self> {
        let index = self.body.parts[self.index].parent?;
        Some(Self { index, ..self })
    }

    pub(super) fn has_parent(self, kind: CXCursorKind) -> bool {
        self.parent().is_some_and(|parent| parent.kind() == kind)
    }

    /// Whether anything round it is of that kind.
    pub(super) fn is_inside(self, kind: CXCursorKind) -> bool {
        self.ancestors().any(|outer| outer.kind() == kind)
    }

    pub(super) fn is_pointer(self) -> bool {
        self.cursor().of_type().kind() == CXType_Pointer
    }

    pub(super) fn is_array(self) -> bool {
        self.cursor().of_type().element().kind() != CXType_Invalid
    }

    /// The `x` of `&x`, but for brackets and casts round the whole.
    pub(super) fn addressed(self) -> Option<Self> {
        let address = self.bare();
        if !address.is_unary(CXUnaryOperator_AddrOf) {
            return None;
        }
        address.operands().first().copied()
    }

    pub(super) fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.parent(), |node| node.parent())
    }

    pub(super) fn children(self) -> Vec<Self> {
        let indices = &self.body.parts[self.index].children;
        indices
            .iter()
            .map(|&index| Self { index, ..self })
            .collect()
    }

    pub(super) fn operands(self) -> Vec<Self> {
        self.children()
            .into_iter()
            .filter(|child| child.cursor().is_expression())
            .collect()
    }

    /// Itself and all of its parts.
    pub(super) fn parts(self) -> Vec<Self> {
        let mut all = vec![self];
        let mut next = 0;
        while let Some(node) = all.get(next) {
            all.extend(node.children());
            next += 1;
        }
        all
    }

    pub(super) fn is_on_line(self, line: u32) -> bool {
        self.cursor().is_on_line(line)
    }

    /// Brackets, or a conversion that the compiler has added.
    fn is_wrapper(self) -> bool {
        [CXCursor_ParenExpr, CXCursor_UnexposedExpr].contains(&self.kind())
            && self.operands().len() == 1
    }

    fn is_cast(self) -> bool {
        const CASTS: [CXCursorKind; 4] = [
            CXCursor_CStyleCastExpr,
            CXCursor_CXXStaticCastExpr,
            CXCursor_CXXReinterpretCastExpr,
            CXCursor_CXXConstCastExpr,
        ];
        self.is_wrapper() || CASTS.contains(&self.kind())
    }

    /// Without its brackets and casts.
    pub(super) fn bare(mut self) -> Self {
        while self.is_cast()
            && let Some(&inner) = self.operands().last()
        {
            self = inner;
        }
        self
    }

    /// With the brackets and casts round it.
    pub(super) fn dressed(mut self) -> Self {
        while let Some(outer) = self.parent().filter(|parent| parent.is_cast()) {
            self = outer;
        }
        self
    }

    /// What it is an operand of, but for brackets and casts.
    pub(super) fn user(self) -> Option<Self> {
        self.dressed().parent()
    }

    pub(super) fn is_unary(self, operator: CXUnaryOperatorKind) -> bool {
        self.kind() == CXCursor_UnaryOperator && self.cursor().unary_operator() == operator
    }

    pub(super) fn is_binary(self, operator: CXBinaryOperatorKind) -> bool {
        self.kind() == CXCursor_BinaryOperator && self.cursor().binary_operator() == operator
    }

    /// Its value is dropped.
    pub(super) fn is_statement(self) -> bool {
        let Some(parent) = self.parent() else {
            return false;
        };
        let position = parent.children().iter().position(|child| *child == self);
        match parent.kind() {
            // The braces of `({ ... })` give a value.
            CXCursor_CompoundStmt => parent
                .parent()
                .is_some_and(|outer| outer.kind() != CXCursor_StmtExpr),
            CXCursor_IfStmt => position > Some(0) && self.follows(&[")", "else"]),
            CXCursor_LabelStmt | CXCursor_CaseStmt | CXCursor_DefaultStmt => self.follows(&[":"]),
            CXCursor_ForStmt | CXCursor_WhileStmt | CXCursor_CXXForRangeStmt => {
                self.follows(&[")"])
            }
            _ => false,
        }
    }

    fn follows(self, words: &[&str]) -> bool {
        let file = &self.body.file;
        let before = file.tokens(self.body.span.start..self.span().start).last();
        before.is_some_and(|token| words.contains(&file.word(token)))
    }

    /// The variable that it names, but for brackets and casts.
    pub(super) fn variable(self) -> Option<AstCursor<'u>> {
        let mention = self.bare();
        if mention.kind() != CXCursor_DeclRefExpr {
            return None;
        }
        let named = mention.cursor().referenced()?;
        matches!(named.kind(), CXCursor_VarDecl | CXCursor_ParmDecl).then_some(named)
    }

    /// The span of its name, unless a macro makes that, or may in another build.
    pub(super) fn written_name(self) -> Option<Range<usize>> {
        let file = &self.body.file;
        let offset = self.cursor().position().offset;
        let token = file.token_at(offset)?;
        let word = file.word(token);
        if token.span.start != offset || word != self.cursor().name() {
            return None;
        }
        if file.macro_use_at(offset).is_some() || file.definitions.is_macro(word) {
            return None;
        }
        Some(token.span.clone())
    }

    /// Whether every build that has the function has this too.
    pub(super) fn is_in_every_build(self) -> bool {
        !self
            .body
            .file
            .is_conditional(self.body.span.start, self.span().start)
    }

    /// Whether a loop or a `goto` can run it again while a variable that is declared there lives
    /// on, or at all.
    pub(super) fn may_repeat_within(self, declaration: Option<Self>) -> bool {
        let scopes: Vec<_> = match declaration {
            Some(declaration) => declaration.ancestors().collect(),
            None => Vec::new(),
        };
        for outer in self.ancestors() {
            if outer.repeats_its_parts() && !scopes.contains(&outer) {
                return true;
            }
        }
        let is_earlier_label =
            |node: Self| node.kind() == CXCursor_LabelStmt && node.span().start < self.span().start;
        self.body.nodes().any(is_earlier_label)
    }

    fn repeats_its_parts(self) -> bool {
        match self.kind() {
            CXCursor_ForStmt
            | CXCursor_WhileStmt
            | CXCursor_CXXForRangeStmt
            | CXCursor_LambdaExpr => true,
            // A macro's `do { } while (0)` runs once.
            CXCursor_DoStmt => {
                let condition = self.operands().pop();
                condition.is_none_or(|condition| condition.cursor().integer_value() != Some(0))
            }
            _ => false,
        }
    }

    /// It is under a `sizeof`, or is tested for NULL.
    pub(super) fn is_only_measured(self) -> bool {
        if self.is_inside(CXCursor_UnaryExpr) {
            return true;
        }
        let is_test = |user: Self| {
            user.is_unary(CXUnaryOperator_LNot)
                || user.is_binary(CXBinaryOperator_EQ)
                || user.is_binary(CXBinaryOperator_NE)
        };
        self.is_pointer() && self.user().is_some_and(is_test)
    }

    /// Of a call. They are its last operands, after the callee.
    pub(super) fn arguments(self) -> Vec<Self> {
        let mut operands = self.operands();
        let count = self.cursor().arguments().len();
        operands.split_off(operands.len().saturating_sub(count))
    }

    /// `None` unless it is a call.
    fn callee(self) -> Option<AstCursor<'u>> {
        if self.kind() != CXCursor_CallExpr {
            return None;
        }
        self.cursor().referenced()
    }

    pub(super) fn is_launch(self) -> bool {
        self.callee()
            .is_some_and(|callee| callee.has_child(CXCursor_CUDAGlobalAttr))
    }

    /// Of a function from the system's headers, or CUDA's.
    pub(super) fn is_library_call(self) -> bool {
        let Some(callee) = self.callee() else {
            return false;
        };
        callee.kind() == CXCursor_FunctionDecl && callee.is_in_system_header()
    }

    pub(super) fn as_written_call(self) -> Option<WrittenCall<'b, 'u>> {
        WrittenCall::of(self)
    }
}
