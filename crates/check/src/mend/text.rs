//! A file as it is written: its bytes, lines, tokens and directives.

use std::ops::Range;

use cuwhy_evidence::Location;
use cuwhy_rules::Edit;

use super::Replacement;
use crate::clang::{self, Token};
use crate::{edits, inputs};

pub(super) struct Directive {
    /// Such as `ifdef`.
    pub name: String,
    /// From its `#` to the end of its last token.
    pub span: Range<usize>,
}

pub(super) struct Text {
    /// As in the report.
    name: String,
    bytes: Vec<u8>,
    lines: Vec<Range<usize>>,
    tokens: Vec<Token>,
    pub directives: Vec<Directive>,
}

fn overlaps(first: &Range<usize>, second: &Range<usize>) -> bool {
    first.start < second.end && second.start < first.end
}

impl Text {
    /// `path` is as the unit spells it.
    pub(super) fn read(unit: &clang::ClangUnit, path: &str) -> Option<Self> {
        let bytes = inputs::read(path.as_ref(), inputs::SOURCE_LIMIT).ok()?;
        let lines = edits::lines(&bytes);
        let tokens = unit.tokens(path, bytes.len());
        let mut text = Self {
            name: inputs::shown(path),
            bytes,
            lines,
            tokens,
            directives: Vec::new(),
        };
        text.directives = text.find_directives();
        Some(text)
    }

    /// Whether the token is the first of its line, where a backslash joins two lines into one.
    fn starts_line(&self, token: &Token, previous: Option<&Token>) -> bool {
        let mut gap_start = 0;
        if let Some(previous) = previous {
            if previous.line >= token.line {
                return false;
            }
            gap_start = previous.span.end;
        }
        let gap = self
            .bytes
            .get(gap_start..token.span.start)
            .unwrap_or_default();
        !gap.trim_ascii_end().ends_with(b"\\")
    }

    fn find_directives(&self) -> Vec<Directive> {
        let mut directives: Vec<Directive> = Vec::new();
        let mut is_in_directive = false;
        let mut previous = None;
        for (index, token) in self.tokens.iter().enumerate() {
            if self.starts_line(token, previous) {
                is_in_directive = self.word(token) == "#";
                if is_in_directive {
                    let next = self.tokens.get(index + 1);
                    let name = next.map_or("", |next| self.word(next));
                    directives.push(Directive {
                        name: name.into(),
                        span: token.span.clone(),
                    });
                }
            } else if is_in_directive && let Some(directive) = directives.last_mut() {
                directive.span.end = token.span.end;
            }
            previous = Some(token);
        }
        directives
    }

    /// `None` unless it is UTF-8.
    pub(super) fn text(&self, span: Range<usize>) -> Option<&str> {
        str::from_utf8(self.bytes.get(span)?).ok()
    }

    pub(super) fn word(&self, token: &Token) -> &str {
        self.text(token.span.clone()).unwrap_or_default()
    }

    /// Those that start in the span.
    pub(super) fn tokens(&self, span: Range<usize>) -> &[Token] {
        let index_of = |offset| {
            self.tokens
                .partition_point(|token| token.span.start < offset)
        };
        &self.tokens[index_of(span.start)..index_of(span.end.max(span.start))]
    }

    pub(super) fn words(&self, span: Range<usize>) -> Vec<&str> {
        self.tokens(span)
            .iter()
            .map(|token| self.word(token))
            .collect()
    }

    /// The tokens with single spaces between those that had any, and so with no comments or line
    /// ends.
    pub(super) fn one_line(&self, span: Range<usize>) -> String {
        let mut text = String::new();
        let mut end = None;
        for token in self.tokens(span) {
            if end.is_some_and(|end| end < token.span.start) {
                text.push(' ');
            }
            text += self.word(token);
            end = Some(token.span.end);
        }
        text
    }

    pub(super) fn token_at(&self, offset: usize) -> Option<&Token> {
        self.tokens(offset..usize::MAX).first()
    }

    pub(super) fn mentions(&self, word: &str) -> bool {
        self.tokens.iter().any(|token| self.word(token) == word)
    }

    pub(super) fn has_directive(&self, span: Range<usize>) -> bool {
        self.directives
            .iter()
            .any(|directive| overlaps(&directive.span, &span))
    }

    /// Whether the offset lies under an `#if` that begins after `start`.
    pub(super) fn is_conditional(&self, start: usize, offset: usize) -> bool {
        let mut depth = 0;
        for directive in &self.directives {
            if !(start..offset).contains(&directive.span.start) {
                continue;
            }
            match directive.name.as_str() {
                "if" | "ifdef" | "ifndef" => depth += 1,
                "endif" => depth -= 1,
                _ => {}
            }
        }
        depth != 0
    }

    fn line_index(&self, offset: usize) -> usize {
        self.lines
            .partition_point(|line| line.start <= offset)
            .saturating_sub(1)
    }

    pub(super) fn line_around(&self, offset: usize) -> Range<usize> {
        self.lines
            .get(self.line_index(offset))
            .cloned()
            .unwrap_or_default()
    }

    pub(super) fn indent_at(&self, offset: usize) -> String {
        let line = &self.bytes[self.line_around(offset)];
        line.iter()
            .take_while(|byte| b" \t".contains(byte))
            .map(|&byte| char::from(byte))
            .collect()
    }

    /// Two replacements on one line become one edit, which is easier to read.
    pub(super) fn edits(&self, mut replacements: Vec<Replacement>) -> Vec<Edit> {
        replacements.sort_by_key(|replacement| (replacement.span.start, replacement.span.end));
        // A macro may use its argument twice.
        replacements.dedup();
        let mut joined: Vec<Replacement> = Vec::new();
        for next in replacements {
            if let Some(last) = joined.last_mut()
                && self.line_index(last.span.end) == self.line_index(next.span.start)
                && self.line_index(last.span.start) == self.line_index(next.span.end)
                && let Some(between) = self.text(last.span.end..next.span.start)
            {
                last.text = [&last.text, between, &next.text].concat();
                last.span.end = next.span.end;
            } else {
                joined.push(next);
            }
        }
        joined
            .iter()
            .flat_map(|replacement| self.edits_of_lines(replacement))
            .collect()
    }

    /// One for each line that the replacement touches.
    fn edits_of_lines(&self, replacement: &Replacement) -> Vec<Edit> {
        let Replacement { span, text } = replacement;
        let lossy = |span: Range<usize>| String::from_utf8_lossy(&self.bytes[span]);
        let first = self.line_index(span.start);
        let mut edits = Vec::new();
        for index in first..=self.line_index(span.end) {
            let Some(line) = self.lines.get(index) else {
                break;
            };
            let before = lossy(line.start..span.start.clamp(line.start, line.end));
            let after = lossy(span.end.clamp(line.start, line.end)..line.end);
            let inserted = if index == first { text.as_str() } else { "" };
            let old = lossy(line.clone()).into_owned();
            let new = format!("{before}{inserted}{after}");
            if old != new {
                let at = Location {
                    file: self.name.clone(),
                    line: index as u32 + 1,
                };
                edits.push(Edit { at, old, new });
            }
        }
        edits
    }
}
