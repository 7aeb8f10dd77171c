//! One function's syntax tree, in which each part knows its parent and whether it is written out or comes from a macro.

use std::collections::HashSet;
use std::ops::Range;
use std::rc::Rc;

use clang_sys::*;

use super::file::File;
use crate::clang::AstCursor;

pub(super) struct Body<'u> {
    pub file: Rc<File<'u>>,
    pub function: AstCursor<'u>,
    pub span: Range<usize>,
    /// Each before its own parts, with its parent's index.
    parts: Vec<(AstCursor<'u>, Option<usize>)>,
    children: Vec<Vec<usize>>,
}

#[derive(Clone, Copy)]
pub(super) struct Node<'b, 'u> {
    pub body: &'b Body<'u>,
    index: usize,
}

/// A call whose name and arguments are written out, perhaps inside a macro's arguments.
pub(super) struct WrittenCall<'b, 'u> {
    pub node: Node<'b, 'u>,
    pub name: String,
    /// The name, with its namespace if it has one.
    pub callee: Range<usize>,
    pub arguments: Vec<(Node<'b, 'u>, Range<usize>)>,
    /// Just after its closing bracket.
    pub end: usize,
}

impl<'u> Body<'u> {
    pub(super) fn new(file: Rc<File<'u>>, function: AstCursor<'u>) -> Self {
        let mut body = Self {
            file,
            function,
            span: function.span(),
            parts: Vec::new(),
            children: Vec::new(),
        };
        let mut pending = vec![(function, None::<usize>)];
        while let Some((cursor, parent)) = pending.pop() {
            let index = body.parts.len();
            body.parts.push((cursor, parent));
            body.children.push(Vec::new());
            if let Some(parent) = parent {
                body.children[parent].push(index);
            }
            pending.extend(
                cursor
                    .children()
                    .into_iter()
                    .rev()
                    .map(|child| (child, Some(index))),
            );
        }
        body
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = Node<'_, 'u>> {
        (0..self.parts.len()).map(|index| Node { body: self, index })
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = Node<'_, 'u>> {
        self.nodes().filter(|node| node.kind() == CXCursor_CallExpr)
    }

    /// `None` unless there is just one.
    pub(super) fn only<T>(mut all: impl Iterator<Item = T>) -> Option<T> {
        all.next().filter(|_| all.next().is_none())
    }

    pub(super) fn calls_at(&self, line: u32, name: &str) -> Vec<WrittenCall<'_, 'u>> {
        let named = self
            .calls()
            .filter(|node| node.cursor().name() == name && node.is_on_line(line));
        let mut calls: Vec<_> = named.filter_map(Node::as_written_call).collect();
        // A macro may use its argument twice.
        calls.dedup_by_key(|call| call.end);
        calls
    }

    pub(super) fn call_at(&self, line: u32, name: &str) -> Option<WrittenCall<'_, 'u>> {
        Self::only(self.calls_at(line, name).into_iter())
    }

    pub(super) fn declaration_of(&self, variable: AstCursor<'u>) -> Option<Node<'_, 'u>> {
        let is_it = |node: &Node| {
            node.kind() == variable.kind()
                && node.cursor().position().offset == variable.position().offset
        };
        self.nodes()
            .filter(is_it)
            .find(|node| node.cursor().name() == variable.name())
    }

    pub(super) fn uses_of(&self, variable: AstCursor<'u>) -> Vec<Node<'_, 'u>> {
        let mentions = self
            .nodes()
            .filter(|node| [CXCursor_DeclRefExpr, CXCursor_VariableRef].contains(&node.kind()));
        mentions
            .filter(|node| node.cursor().referenced() == Some(variable))
            .collect()
    }

    /// Whether the tree has every mention of the name. One under an `#if` that is off, in a `#pragma`, in a macro's
    /// definition or in an argument that a macro drops, may be a use in another build.
    pub(super) fn accounts_for(&self, name: &str) -> bool {
        let named = self
            .nodes()
            .filter(|node| node.kind() != CXCursor_CallExpr && node.cursor().name() == name);
        let known: HashSet<_> = named.map(|node| node.cursor().position().offset).collect();
        let mut mentions = self
            .file
            .tokens(self.span.clone())
            .iter()
            .filter(|token| self.file.word(token) == name);
        mentions.all(|token| known.contains(&token.span.start))
            && !self.words_of_macros().contains(name)
    }

    /// The words that its macros can bring in, in any build.
    pub(super) fn words_of_macros(&self) -> HashSet<&str> {
        self.file
            .definitions
            .expansions(&self.file.words(self.span.clone()))
    }
}

impl PartialEq for Node<'_, '_> {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

impl<'b, 'u> Node<'b, 'u> {
    pub(super) fn cursor(self) -> AstCursor<'u> {
        self.body.parts[self.index].0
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
        self.body.parts[self.index]
            .1
            .map(|index| Self { index, ..self })
    }

    pub(super) fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.parent(), |node| node.parent())
    }

    pub(super) fn children(self) -> Vec<Self> {
        self.body.children[self.index]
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
        let (mut all, mut next) = (vec![self], 0);
        while let Some(node) = all.get(next) {
            all.extend(node.children());
            next += 1;
        }
        all
    }

    pub(super) fn is_on_line(self, line: u32) -> bool {
        (self.cursor().start().line..=self.cursor().end().line).contains(&line)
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
            CXCursor_CompoundStmt => parent
                .parent()
                .is_some_and(|it| it.kind() != CXCursor_StmtExpr),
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
        let bare = self.bare();
        let named = bare
            .cursor()
            .referenced()
            .filter(|_| bare.kind() == CXCursor_DeclRefExpr)?;
        [CXCursor_VarDecl, CXCursor_ParmDecl]
            .contains(&named.kind())
            .then_some(named)
    }

    /// The span of its name, unless a macro makes that, or may in another build.
    pub(super) fn written_name(self) -> Option<Range<usize>> {
        let (file, offset) = (&self.body.file, self.cursor().position().offset);
        let token = file
            .token_at(offset)
            .filter(|token| token.span.start == offset)?;
        (file.word(token) == self.cursor().name()
            && file.macro_use_at(offset).is_none()
            && !file.definitions.is_macro(file.word(token)))
        .then(|| token.span.clone())
    }

    /// Whether every build that has the function has this too.
    pub(super) fn is_in_every_build(self) -> bool {
        !self
            .body
            .file
            .is_conditional(self.body.span.start, self.span().start)
    }

    /// Whether a loop or a `goto` can run it again while a variable that is declared there lives on, or at all.
    pub(super) fn may_repeat_within(self, declaration: Option<Self>) -> bool {
        const REPEATERS: [CXCursorKind; 5] = [
            CXCursor_ForStmt,
            CXCursor_WhileStmt,
            CXCursor_CXXForRangeStmt,
            CXCursor_LambdaExpr,
            CXCursor_DoStmt,
        ];
        let scopes: Vec<_> = declaration.into_iter().flat_map(Self::ancestors).collect();
        // A macro's `do { } while (0)` runs once.
        let runs_once = |outer: Self| {
            outer.kind() == CXCursor_DoStmt
                && outer
                    .operands()
                    .last()
                    .is_some_and(|it| it.cursor().evaluate() == Some(Ok(0)))
        };
        let is_earlier_label =
            |node: Self| node.kind() == CXCursor_LabelStmt && node.span().start < self.span().start;
        self.ancestors().any(|outer| {
            REPEATERS.contains(&outer.kind()) && !runs_once(outer) && !scopes.contains(&outer)
        }) || self.body.nodes().any(is_earlier_label)
    }

    /// It is under a `sizeof`, or is tested for NULL.
    pub(super) fn is_only_measured(self) -> bool {
        let is_pointer = self.cursor().of_type().kind() == CXType_Pointer;
        let tests = [CXBinaryOperator_EQ, CXBinaryOperator_NE];
        let is_test = |user: Self| {
            user.is_unary(CXUnaryOperator_LNot) || tests.iter().any(|&it| user.is_binary(it))
        };
        self.ancestors()
            .any(|outer| outer.kind() == CXCursor_UnaryExpr)
            || is_pointer && self.user().is_some_and(is_test)
    }

    pub(super) fn arguments(self) -> Vec<Self> {
        let operands = self.operands();
        operands[operands
            .len()
            .saturating_sub(self.cursor().arguments().len())..]
            .to_vec()
    }

    pub(super) fn is_launch(self) -> bool {
        let callee = self
            .cursor()
            .referenced()
            .filter(|_| self.kind() == CXCursor_CallExpr);
        callee.is_some_and(|callee| {
            callee
                .children()
                .iter()
                .any(|child| child.kind() == CXCursor_CUDAGlobalAttr)
        })
    }

    /// Of a function from the system's headers, or CUDA's.
    pub(super) fn is_library_call(self) -> bool {
        let callee = self
            .cursor()
            .referenced()
            .filter(|_| self.kind() == CXCursor_CallExpr);
        callee.is_some_and(|callee| {
            callee.kind() == CXCursor_FunctionDecl && callee.is_in_system_header()
        })
    }

    pub(super) fn as_written_call(self) -> Option<WrittenCall<'b, 'u>> {
        let file = &self.body.file;
        let callee = self
            .operands()
            .first()
            .filter(|_| self.is_library_call())?
            .bare();
        let name = callee.written_name()?;
        let (open, rest) = file.tokens(name.end..self.body.span.end).split_first()?;
        (file.word(open) == "(").then_some(())?;
        let (mut spans, mut current, mut depth) = (Vec::new(), None::<Range<usize>>, 0);
        for token in rest {
            match file.word(token) {
                word @ ("," | ")") if depth == 0 => {
                    spans.extend(current.take());
                    if word == "," {
                        continue;
                    }
                    let given: Vec<_> = self.arguments().into_iter().take(spans.len()).collect();
                    // A macro may stand for several arguments, and a template's commas part none.
                    let fits = given.len() == spans.len()
                        && given
                            .iter()
                            .zip(&spans)
                            .all(|(node, span)| node.span() == *span);
                    let is_plain = fits && !file.has_directive(name.start..token.span.end);
                    let (callee, arguments) = (
                        callee.span().start..name.end,
                        given.into_iter().zip(spans).collect(),
                    );
                    let name = self.cursor().name();
                    return is_plain.then_some(WrittenCall {
                        node: self,
                        name,
                        callee,
                        arguments,
                        end: token.span.end,
                    });
                }
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" => depth -= 1,
                _ => {}
            }
            current = Some(current.map_or(token.span.start, |span| span.start)..token.span.end);
        }
        None
    }
}

impl<'b, 'u> WrittenCall<'b, 'u> {
    pub(super) fn argument(&self, index: usize) -> Option<Node<'b, 'u>> {
        self.arguments.get(index).map(|(node, _)| *node)
    }

    pub(super) fn span(&self) -> Range<usize> {
        self.callee.start..self.end
    }
}
