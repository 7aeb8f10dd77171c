//! A call of a library's function, as it stands in the text.

use std::ops::Range;

use super::node::Node;
use super::text::Text;
use crate::clang::Token;

/// A call whose name and arguments are written out, perhaps inside a macro's arguments.
pub(super) struct WrittenCall<'b, 'u> {
    pub node: Node<'b, 'u>,
    pub name: String,
    /// The name, with its namespace if it has one.
    pub callee: Range<usize>,
    /// The span of each is just what stands between the commas.
    pub arguments: Vec<Node<'b, 'u>>,
    /// Just after its closing bracket.
    pub end: usize,
}

impl<'b, 'u> WrittenCall<'b, 'u> {
    pub(super) fn of(node: Node<'b, 'u>) -> Option<Self> {
        if !node.is_library_call() {
            return None;
        }
        let file = &node.body.file;
        let callee = node.operands().first()?.bare();
        let name = callee.written_name()?;
        let (open, rest) = file.tokens(name.end..node.body.span.end).split_first()?;
        if file.word(open) != "(" {
            return None;
        }
        let (spans, close) = split_arguments(file, rest)?;

        // The tree has default arguments too, after those that are written.
        let mut arguments = node.arguments();
        arguments.truncate(spans.len());
        // A macro may stand for several arguments, and a template's commas part none.
        let tree_agrees = arguments.iter().map(|argument| argument.span()).eq(spans);
        if !tree_agrees || file.has_directive(name.start..close.span.end) {
            return None;
        }
        Some(Self {
            node,
            name: node.cursor().name(),
            callee: callee.span().start..name.end,
            arguments,
            end: close.span.end,
        })
    }

    pub(super) fn argument(&self, index: usize) -> Option<Node<'b, 'u>> {
        self.arguments.get(index).copied()
    }

    pub(super) fn span(&self) -> Range<usize> {
        self.callee.start..self.end
    }
}

/// Takes the tokens after an opening bracket. Gives each argument's span, and the closing bracket.
fn split_arguments<'t>(file: &Text, tokens: &'t [Token]) -> Option<(Vec<Range<usize>>, &'t Token)> {
    let mut spans = Vec::new();
    let mut current: Option<Range<usize>> = None;
    let mut depth = 0;
    for token in tokens {
        match file.word(token) {
            "," if depth == 0 => {
                spans.extend(current.take());
                continue;
            }
            ")" if depth == 0 => {
                spans.extend(current);
                return Some((spans, token));
            }
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth -= 1,
            _ => {}
        }
        match &mut current {
            Some(span) => span.end = token.span.end,
            None => current = Some(token.span.clone()),
        }
    }
    None
}
