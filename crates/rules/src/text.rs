//! A sentence that knows which of its parts are cuwhy's own words, and what the others are.
//!
//! So `--share` can say the same with stand-ins. Write one with `text!`, as with `format!`. Only a
//! literal counts as cuwhy's own: a `String` is taken for the user's code.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::{AddAssign, Deref, Range};

use cuwhy_evidence::Location;
use serde::{Deserialize, Serialize};

/// What a part of a sentence is, if it is not cuwhy's own words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    /// A name or an expression.
    Code,
    Function,
    Type,
    File,
    /// A program, a library or a process.
    Module,
    /// A size, a count or a launch's shape.
    Number,
    /// An index or an offset. It becomes `Data` if the trail shows that it was made from that.
    Index,
    /// One of the program's values or addresses, or what it printed.
    Data,
}

#[derive(Clone, Debug)]
pub(crate) struct Mark {
    pub span: Range<usize>,
    pub sort: Sort,
}

/// It is saved as a plain string, and its marks beside the report: see `saved_marks`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Unmarked", into = "String")]
pub struct Text {
    plain: String,
    /// In order, and none overlaps another.
    marks: Vec<Mark>,
}

#[derive(Deserialize)]
struct Unmarked(String);

/// What can be a part of a sentence.
pub(crate) trait Wording {
    fn add_to(&self, text: &mut Text);
}

impl Text {
    pub fn of_sort(sort: Sort, part: impl fmt::Display) -> Self {
        let mut text = Self::default();
        text.push(Some(sort), &part.to_string());
        text
    }

    /// The caller vouches that these words hold nothing of the user's.
    pub fn own(words: impl Into<String>) -> Self {
        Self {
            plain: words.into(),
            marks: Vec::new(),
        }
    }

    pub(crate) fn of_pieces(pieces: &[&dyn Wording]) -> Self {
        let mut text = Self::default();
        for piece in pieces {
            piece.add_to(&mut text);
        }
        text
    }

    pub(crate) fn joined(items: impl IntoIterator<Item = Self>, separator: &'static str) -> Self {
        let mut text = Self::default();
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                text += separator;
            }
            text += item;
        }
        text
    }

    /// `None` stands for cuwhy's own words.
    pub fn push(&mut self, sort: Option<Sort>, part: &str) {
        let start = self.plain.len();
        self.plain += part;
        if let Some(sort) = sort
            && !part.is_empty()
        {
            let span = start..self.plain.len();
            self.marks.push(Mark { span, sort });
        }
    }

    pub fn parts(&self) -> Vec<(Option<Sort>, &str)> {
        let mut parts = Vec::new();
        let mut done = 0;
        for Mark { span, sort } in &self.marks {
            parts.push((None, &self.plain[done..span.start]));
            parts.push((Some(*sort), &self.plain[span.clone()]));
            done = span.end;
        }
        parts.push((None, &self.plain[done..]));
        parts.retain(|(_, part)| !part.is_empty());
        parts
    }

    pub fn as_str(&self) -> &str {
        &self.plain
    }

    /// As is one that was saved without its marks.
    pub fn is_all_data(&self) -> bool {
        matches!(self.parts()[..], [(Some(Sort::Data), _)])
    }

    pub fn has(&self, sort: Sort) -> bool {
        self.marks.iter().any(|mark| mark.sort == sort)
    }

    pub(crate) fn take_indices_for_data(&mut self) {
        for mark in &mut self.marks {
            if mark.sort == Sort::Index {
                mark.sort = Sort::Data;
            }
        }
    }

    /// Changes only cuwhy's own words.
    pub(crate) fn reworded(&self, old: &str, new: &'static str) -> Self {
        let mut text = Self::default();
        for (sort, part) in self.parts() {
            match sort {
                None => text.push(None, &part.replace(old, new)),
                Some(_) => text.push(sort, part),
            }
        }
        text
    }

    pub(crate) fn marks(&self) -> &[Mark] {
        &self.marks
    }

    /// Marks that do not fit the text are passed over.
    pub(crate) fn set_marks(&mut self, marks: Vec<Mark>) {
        let mut done = 0;
        for Mark { span, .. } in &marks {
            if span.start < done || self.plain.get(span.clone()).is_none() {
                return;
            }
            done = span.end;
        }
        self.marks = marks;
    }
}

impl Wording for &'static str {
    fn add_to(&self, text: &mut Text) {
        text.push(None, self);
    }
}

impl Wording for String {
    fn add_to(&self, text: &mut Text) {
        text.push(Some(Sort::Code), self);
    }
}

impl Wording for Text {
    fn add_to(&self, text: &mut Text) {
        for (sort, part) in self.parts() {
            text.push(sort, part);
        }
    }
}

impl Wording for Location {
    fn add_to(&self, text: &mut Text) {
        text.push(Some(Sort::File), &self.file);
        text.push(None, &format!(":{}", self.line));
    }
}

impl<Piece: Wording> Wording for &Piece {
    fn add_to(&self, text: &mut Text) {
        (*self).add_to(text);
    }
}

macro_rules! numbers_are_parts {
    ($($integer:ty),*) => {$(
        impl Wording for $integer {
            fn add_to(&self, text: &mut Text) {
                text.push(Some(Sort::Number), &self.to_string());
            }
        }
    )*};
}
numbers_are_parts!(u32, u64, usize);

impl<Piece: Wording> AddAssign<Piece> for Text {
    fn add_assign(&mut self, piece: Piece) {
        piece.add_to(self);
    }
}

impl From<&'static str> for Text {
    fn from(words: &'static str) -> Self {
        Self::own(words)
    }
}

impl From<Unmarked> for Text {
    fn from(Unmarked(plain): Unmarked) -> Self {
        Self::of_sort(Sort::Data, plain)
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.plain
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.plain
    }
}

/// Two that read the same are the same.
impl<Other: AsRef<str>> PartialEq<Other> for Text {
    fn eq(&self, other: &Other) -> bool {
        self.plain == other.as_ref()
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        &self.plain
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        &self.plain
    }
}

impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.plain)
    }
}

impl schemars::JsonSchema for Text {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        String::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::words::{function, number};

    #[test]
    fn a_sentence_keeps_its_parts_apart() {
        let (name, address) = (String::from("cells"), 255);
        let inner = text!("\"{}\"", number(1000));
        let text = text!(
            "`{}` reads {name} at {address:#x}: {inner}",
            function("heat")
        );
        let expected = [
            (None, "`"),
            (Some(Sort::Function), "heat"),
            (None, "` reads "),
            (Some(Sort::Code), "cells"),
            (None, " at "),
            (Some(Sort::Data), "0xff"),
            (None, ": \""),
            (Some(Sort::Number), "1,000"),
            (None, "\""),
        ];
        assert_eq!(text.parts(), expected);
    }

    #[test]
    fn marks_that_do_not_fit_are_passed_over() {
        let mark = |span| Mark {
            span,
            sort: Sort::Code,
        };
        for marks in [
            vec![mark(0..9)],
            vec![mark(0..1)],
            vec![mark(2..4), mark(3..4)],
        ] {
            let mut text = Text::of_sort(Sort::Data, "éab");
            text.set_marks(marks);
            assert!(text.is_all_data());
        }
    }
}
