//! Finds words in the user's source. nvcc's debug info has wrong columns, so they are found by lexing.

use std::collections::BTreeMap;
use std::ops::Range;

use cuwhy_evidence::{Location, Source};

use crate::{Edit, Label, Text};

/// Longer lines are generated code, and are not shown.
const LINE_LIMIT: usize = 2000;

pub(crate) struct Sources<'a> {
    files: BTreeMap<&'a str, Vec<SourceLine<'a>>>,
}

struct SourceLine<'a> {
    text: &'a str,
    /// With its comments and strings blanked out.
    code: String,
}

impl<'a> Sources<'a> {
    pub(crate) fn new(sources: &'a BTreeMap<String, Source>) -> Self {
        let mut files = BTreeMap::new();
        for (file, source) in sources {
            if let Source::Text(text) = source {
                let mut in_comment = false;
                let lines = text.lines().map(|text| SourceLine {
                    text,
                    code: blank_out(text, &mut in_comment),
                });
                files.insert(file.as_str(), lines.collect());
            }
        }
        Self { files }
    }

    fn get(&self, at: &Location) -> Option<&SourceLine<'a>> {
        let index = (at.line as usize).checked_sub(1)?;
        let line = self.files.get(at.file.as_str())?.get(index)?;
        (line.text.len() <= LINE_LIMIT).then_some(line)
    }

    /// A line without its comments and strings; its columns are unchanged.
    pub(crate) fn code(&self, at: &Location) -> Option<&str> {
        Some(&self.get(at)?.code)
    }

    pub(crate) fn text(&self, at: &Location) -> Option<&str> {
        Some(self.get(at)?.text)
    }

    /// The code of every line of the file, with its number.
    pub(crate) fn all_code(&self, file: &str) -> impl DoubleEndedIterator<Item = (u32, &str)> {
        let lines = self.files.get(file).map(Vec::as_slice).unwrap_or_default();
        lines
            .iter()
            .enumerate()
            .map(|(index, line)| (index as u32 + 1, line.code.as_str()))
    }

    /// The code of this line, then of each line above it.
    pub(crate) fn above<'s>(
        &'s self,
        at: &'s Location,
    ) -> impl Iterator<Item = (Location, &'s str)> {
        const REACH: usize = 400;
        let lines = (1..=at.line)
            .rev()
            .take(REACH)
            .map(|line| Location { line, ..at.clone() });
        lines.filter_map(|at| self.code(&at).map(|code| (at, code)))
    }

    /// Points at the first of the words that is on the line, or else at the whole line.
    pub(crate) fn label(
        &self,
        at: Option<&Location>,
        words: &[&str],
        text: impl Into<Text>,
    ) -> Option<Label> {
        let at = at?;
        let code = self.code(at).unwrap_or_default().trim_end();
        let whole_line = code.len() - code.trim_start().len()..code.len();
        let next = Location {
            line: at.line.saturating_add(1),
            ..at.clone()
        };
        Some(Label {
            at: at.clone(),
            text: text.into(),
            code: self.text(at).map(String::from),
            next_code: self.text(&next).map(String::from),
            span: words
                .iter()
                .find_map(|word| find(code, word))
                .unwrap_or(whole_line),
        })
    }

    /// `// cuwhy: allow(KIND, KIND)`, on the line or alone above it.
    pub(crate) fn allows(&self, at: &Location, kind: &str) -> bool {
        let lists_it = |at: &Location| {
            let rest = self
                .text(at)
                .and_then(|text| text.split_once("cuwhy: allow("));
            let kinds = rest.and_then(|(_, rest)| rest.split_once(')'));
            kinds.is_some_and(|(kinds, _)| kinds.split(',').any(|listed| listed.trim() == kind))
        };
        let above = Location {
            line: at.line.saturating_sub(1),
            ..at.clone()
        };
        let is_alone = self.code(&above).is_some_and(|code| code.trim().is_empty());
        lists_it(at) || (is_alone && lists_it(&above))
    }

    pub(crate) fn edit(
        &self,
        at: &Location,
        span: Range<usize>,
        replacement: &str,
    ) -> Option<Edit> {
        let old = self.text(at)?;
        let new = format!(
            "{}{replacement}{}",
            old.get(..span.start)?,
            old.get(span.end..)?
        );
        Some(Edit {
            at: at.clone(),
            old: old.into(),
            new,
        })
    }

    /// Replaces a word, if the line has it just once.
    pub(crate) fn replace(&self, at: &Location, word: &str, replacement: &str) -> Option<Edit> {
        let code = self.code(at)?;
        let span = find(code, word)?;
        if find(&code[span.end..], word).is_some() {
            return None;
        }
        self.edit(at, span, replacement)
    }
}

pub(crate) fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The first place where `word` stands on its own, not as part of a longer name.
pub(crate) fn find(code: &str, word: &str) -> Option<Range<usize>> {
    let joins = |edge: Option<char>, neighbour: Option<char>| {
        edge.is_some_and(is_word_character) && neighbour.is_some_and(is_word_character)
    };
    if word.is_empty() {
        return None;
    }
    let mut spans = code
        .match_indices(word)
        .map(|(start, _)| start..start + word.len());
    spans.find(|span| {
        let goes_on_before = joins(word.chars().next(), code[..span.start].chars().next_back());
        let goes_on_after = joins(word.chars().next_back(), code[span.end..].chars().next());
        !goes_on_before && !goes_on_after
    })
}

pub(crate) fn names_in(code: &str) -> impl Iterator<Item = &str> {
    code.split(|character| !is_word_character(character))
        .filter(|word| word.starts_with(|first: char| !first.is_ascii_digit()))
}

/// The variable that an expression such as `grid->rows[2]` starts from.
pub(crate) fn root_of(expression: &str) -> &str {
    expression
        .split(|character| !is_word_character(character))
        .next()
        .unwrap_or_default()
}

/// The comma-separated parts inside the bracket that opens at the start of `code`, and where it closes.
pub(crate) fn bracketed(code: &str) -> Option<(Vec<&str>, usize)> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 1, 0u32);
    for (index, character) in code.char_indices() {
        match character {
            '(' | '[' | '{' => depth += 1,
            _ if depth == 0 => return None,
            ',' | ')' | ']' | '}' if depth == 1 => {
                parts.push(code[start..index].trim());
                start = index + 1;
                if character != ',' {
                    return Some((parts, start));
                }
            }
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// The arguments of a call that is written on one line.
pub(crate) fn arguments<'c>(code: &'c str, function: &str) -> Option<Vec<&'c str>> {
    bracketed(code[find(code, function)?.end..].trim_start()).map(|(parts, _)| parts)
}

/// Puts a space for each byte of a comment, and of what lies between quotes.
fn blank_out(line: &str, in_comment: &mut bool) -> String {
    let mut code = String::with_capacity(line.len());
    let mut rest = line;
    let mut open_quote = None;
    while let Some(character) = rest.chars().next() {
        let mut length = character.len_utf8();
        let mut is_code = false;
        if *in_comment {
            if rest.starts_with("*/") {
                *in_comment = false;
                length = 2;
            }
        } else if open_quote == Some(character) {
            open_quote = None;
            is_code = true;
        } else if open_quote.is_some() {
            if character == '\\' {
                length = rest.chars().take(2).map(char::len_utf8).sum();
            }
        } else if rest.starts_with("//") {
            length = rest.len();
        } else if rest.starts_with("/*") {
            *in_comment = true;
            length = 2;
        } else {
            is_code = true;
            // An apostrophe after a digit separates thousands.
            let follows_a_digit = code.ends_with(|last: char| last.is_ascii_hexdigit());
            if character == '"' || character == '\'' && !follows_a_digit {
                open_quote = Some(character);
            }
        }
        if is_code {
            code.push(character);
        } else {
            code.extend(std::iter::repeat_n(' ', length));
        }
        rest = &rest[length..];
    }
    code
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_word_is_not_found_in_a_comment_a_string_or_a_longer_name() {
        let code = blank_out(
            r#"/* n */ puts("n \" n"); int nn = 1'000, n; // n"#,
            &mut false,
        );
        assert_eq!(find(&code, "n"), Some(40..41));
    }

    #[test]
    fn nested_commas_do_not_split_arguments() {
        assert_eq!(
            arguments("ok(copy (a, f(b, c), d[1]));", "copy"),
            Some(vec!["a", "f(b, c)", "d[1]"])
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_label_always_lies_on_its_line(line in r#"[a-bé/*"'\\ (,\]]{0,24}"#, word in "[a-bé]{0,2}") {
            let files = [("f".to_owned(), Source::Text(format!("{line}\n")))].into();
            let (sources, at) = (Sources::new(&files), Location { file: "f".into(), line: 1 });
            prop_assert_eq!(sources.code(&at).map(str::len), Some(line.len()));
            prop_assert!(line.get(sources.label(Some(&at), &[&word], "").unwrap().span).is_some());
            prop_assert!(bracketed(&line).is_none_or(|(_, end)| end <= line.len()));
        }
    }
}
