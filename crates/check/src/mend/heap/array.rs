//! Reads the declaration of an array that can move.

use std::ops::Range;

use clang_sys::*;

use crate::clang::ClangType;
use crate::mend::node::Node;

/// What `malloc` and `new` give.
const HEAP_ALIGNMENT: u64 = 16;
/// All that a first value of zeros can be made of.
const ZERO_WORDS: [&str; 10] = [
    "=", "{", "}", "0", "0.0", "0.0f", "0.f", "0.", "NULL", "nullptr",
];

/// `{specifiers} {stars}{name}{lengths}`, perhaps with `= {0}`.
pub(super) struct Array<'b, 'u> {
    pub declaration: Node<'b, 'u>,
    pub name: String,
    pub stars: String,
    /// Each with its brackets.
    pub lengths: Vec<String>,
    pub is_zeroed: bool,
}

fn innermost(mut of_type: ClangType) -> ClangType {
    while of_type.element().kind() != CXType_Invalid {
        of_type = of_type.element();
    }
    of_type
}

/// A null pointer to a member is not all zeros.
fn has_member_pointer(of_type: ClangType) -> bool {
    let element = innermost(of_type);
    if element.kind() == CXType_MemberPointer {
        return true;
    }
    let fields = element.fields();
    fields
        .iter()
        .any(|field| has_member_pointer(field.of_type()))
}

/// Whether bare memory from the heap can stand for it.
fn is_plain(element: ClangType) -> bool {
    element.is_plain_data()
        && !has_member_pointer(element)
        && !element.is_const()
        && element
            .alignment()
            .is_none_or(|alignment| alignment <= HEAP_ALIGNMENT)
}

impl<'b, 'u> Array<'b, 'u> {
    /// `span` is its part of the statement, after the specifiers or a comma.
    pub(super) fn parse(declaration: Node<'b, 'u>, span: Range<usize>) -> Option<Self> {
        let file = &declaration.body.file;
        let name = declaration.written_name()?;
        let stars = file.words(span.start..name.start).concat();
        if stars.chars().any(|sign| sign != '*') {
            return None;
        }

        let mut lengths = Vec::new();
        let mut length_start = name.end;
        let mut lengths_end = name.end;
        let mut depth = 0;
        for token in file.tokens(name.end..span.end) {
            match file.word(token) {
                "[" if depth == 0 => {
                    length_start = token.span.start;
                    depth = 1;
                }
                _ if depth == 0 => break,
                "[" => depth += 1,
                "]" if depth == 1 => {
                    lengths_end = token.span.end;
                    lengths.push(file.one_line(length_start..lengths_end));
                    depth = 0;
                }
                "]" => depth -= 1,
                _ => {}
            }
        }
        if lengths.first()? == "[]" {
            return None;
        }

        let value = file.words(lengths_end..span.end);
        let is_only_zeros = value.iter().all(|word| ZERO_WORDS.contains(word));
        if !is_only_zeros || !is_plain(innermost(declaration.cursor().of_type())) {
            return None;
        }
        Some(Self {
            declaration,
            name: declaration.cursor().name(),
            stars,
            lengths,
            is_zeroed: !value.is_empty(),
        })
    }

    /// Whether the function leaves free the names that the new code brings in. Another array of the
    /// same name may have taken them already, in another function.
    pub(super) fn has_free_names(&self) -> bool {
        let body = self.declaration.body;
        let words = body.file.words(body.span.clone());
        for suffix in ["type", "storage"] {
            let name = format!("{}_{suffix}", self.name);
            let is_in_the_tree = body.nodes().any(|node| node.cursor().name() == name);
            if is_in_the_tree || words.contains(&name.as_str()) {
                return false;
            }
        }
        true
    }
}
