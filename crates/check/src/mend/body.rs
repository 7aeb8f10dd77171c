//! One function's syntax tree, and the ways to find a part of it.

use std::collections::HashSet;
use std::ops::Range;
use std::rc::Rc;

use clang_sys::*;

use super::file::File;
use super::node::Node;
use super::only;
use super::written_call::WrittenCall;
use crate::clang::AstCursor;

pub(super) struct Body<'u> {
    pub file: Rc<File<'u>>,
    pub function: AstCursor<'u>,
    pub span: Range<usize>,
    /// Each comes before its own parts.
    pub parts: Vec<BodyPart<'u>>,
}

/// The numbers are indices into the body's parts.
pub(super) struct BodyPart<'u> {
    pub cursor: AstCursor<'u>,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
}

impl<'u> Body<'u> {
    pub(super) fn new(file: Rc<File<'u>>, function: AstCursor<'u>) -> Self {
        let mut parts: Vec<BodyPart> = Vec::new();
        let mut pending = vec![(function, None::<usize>)];
        while let Some((cursor, parent)) = pending.pop() {
            let index = parts.len();
            parts.push(BodyPart {
                cursor,
                parent,
                children: Vec::new(),
            });
            if let Some(parent) = parent {
                parts[parent].children.push(index);
            }
            // Last to first, so that the first is taken next.
            for child in cursor.children().into_iter().rev() {
                pending.push((child, Some(index)));
            }
        }
        Self {
            file,
            function,
            span: function.span(),
            parts,
        }
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = Node<'_, 'u>> {
        (0..self.parts.len()).map(|index| Node::new(self, index))
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = Node<'_, 'u>> {
        self.nodes().filter(|node| node.kind() == CXCursor_CallExpr)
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
        only(self.calls_at(line, name))
    }

    pub(super) fn declaration_of(&self, variable: AstCursor<'u>) -> Option<Node<'_, 'u>> {
        let offset = variable.position().offset;
        self.nodes().find(|node| {
            node.kind() == variable.kind()
                && node.cursor().position().offset == offset
                && node.cursor().name() == variable.name()
        })
    }

    pub(super) fn uses_of(&self, variable: AstCursor<'u>) -> Vec<Node<'_, 'u>> {
        let mentions = self
            .nodes()
            .filter(|node| [CXCursor_DeclRefExpr, CXCursor_VariableRef].contains(&node.kind()));
        mentions
            .filter(|node| node.cursor().referenced() == Some(variable))
            .collect()
    }

    /// Whether the tree has every mention of the name. One under an `#if` that is off, in a
    /// `#pragma`, in a macro's definition or in an argument that a macro drops, may be a use in
    /// another build.
    pub(super) fn accounts_for(&self, name: &str) -> bool {
        let mut known_offsets = HashSet::new();
        for node in self.nodes() {
            if node.kind() != CXCursor_CallExpr && node.cursor().name() == name {
                known_offsets.insert(node.cursor().position().offset);
            }
        }
        for token in self.file.tokens(self.span.clone()) {
            if self.file.word(token) == name && !known_offsets.contains(&token.span.start) {
                return false;
            }
        }
        !self.words_of_macros().contains(name)
    }

    /// The words that its macros can bring in, in any build.
    pub(super) fn words_of_macros(&self) -> HashSet<&str> {
        self.file
            .definitions
            .expansions(&self.file.words(self.span.clone()))
    }
}
