//! Finds words in the user's source. nvcc's debug info has wrong columns, so they are found by lexing.

use std::collections::BTreeMap;
use std::ops::Range;

use cuwhy_evidence::{Location, Source};

use crate::{Edit, Label};

/// Longer lines are generated code, and are not shown.
const LINE_LIMIT: usize = 2000;

pub(crate) struct Sources<'a> {
    /// Each line as it is written, and with its comments and strings blanked out.
    files: BTreeMap<&'a str, Vec<(&'a str, String)>>,
}

impl<'a> Sources<'a> {
    pub(crate) fn new(sources: &'a BTreeMap<String, Source>) -> Self {
        let lines = |text: &'a str| {
            let mut in_comment = false;
            text.lines()
                .map(|line| (line, blank_out(line, &mut in_comment)))
                .collect()
        };
        let readable = sources.iter().filter_map(|(file, source)| match source {
            Source::Text(text) => Some((file.as_str(), lines(text))),
            _ => None,
        });
        Self {
            files: readable.collect(),
        }
    }

    fn get(&self, at: &Location) -> Option<&(&'a str, String)> {
        let line = self
            .files
            .get(at.file.as_str())?
            .get((at.line as usize).checked_sub(1)?)?;
        (line.0.len() <= LINE_LIMIT).then_some(line)
    }

    /// A line without its comments and strings; its columns are unchanged.
    pub(crate) fn code(&self, at: &Location) -> Option<&str> {
        self.get(at).map(|(_, code)| code.as_str())
    }

    pub(crate) fn text(&self, at: &Location) -> Option<&str> {
        self.get(at).map(|(text, _)| *text)
    }

    /// The same for every line of the file.
    pub(crate) fn all_code(&self, file: &str) -> impl DoubleEndedIterator<Item = (u32, &str)> {
        let lines = self.files.get(file).map(Vec::as_slice).unwrap_or_default();
        lines
            .iter()
            .enumerate()
            .map(|(index, (_, code))| (index as u32 + 1, code.as_str()))
    }

    pub(crate) fn everywhere(&self) -> impl Iterator<Item = (Location, &str)> {
        self.files.keys().flat_map(|&file| {
            self.all_code(file).map(move |(line, code)| {
                (
                    Location {
                        file: file.into(),
                        line,
                    },
                    code,
                )
            })
        })
    }

    /// Points at the first of the words that is on the line, or else at the whole line.
    pub(crate) fn label(
        &self,
        at: Option<&Location>,
        words: &[&str],
        text: impl Into<String>,
    ) -> Option<Label> {
        let (at, line) = (at?, self.get(at?));
        let span = line.map_or(0..0, |(_, code)| {
            let whole = code.len() - code.trim_start().len()..code.trim_end().len();
            words
                .iter()
                .find_map(|word| find(code, word))
                .unwrap_or(whole.start.min(whole.end)..whole.end)
        });
        let next = self.get(&Location {
            line: at.line.saturating_add(1),
            ..at.clone()
        });
        let [code, next_code] = [line, next].map(|line| line.map(|(text, _)| (*text).into()));
        Some(Label {
            at: at.clone(),
            text: text.into(),
            code,
            next_code,
            span,
        })
    }

    pub(crate) fn edit(
        &self,
        at: &Location,
        span: Range<usize>,
        replacement: &str,
    ) -> Option<Edit> {
        let (old, _) = self.get(at)?;
        let new = format!(
            "{}{replacement}{}",
            old.get(..span.start)?,
            old.get(span.end..)?
        );
        Some(Edit {
            at: at.clone(),
            old: (*old).into(),
            new,
        })
    }

    /// Replaces a word, if the line has it just once.
    pub(crate) fn replace(
        &self,
        at: Option<&Location>,
        word: &str,
        replacement: &str,
    ) -> Option<Edit> {
        let code = self.code(at?)?;
        let span = find(code, word).filter(|span| find(&code[span.end..], word).is_none())?;
        self.edit(at?, span, replacement)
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
    code.match_indices(word)
        .filter(|_| !word.is_empty())
        .map(|(start, _)| start..start + word.len())
        .find(|span| {
            !joins(word.chars().next(), code[..span.start].chars().next_back())
                && !joins(word.chars().next_back(), code[span.end..].chars().next())
        })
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

fn blank_out(line: &str, in_comment: &mut bool) -> String {
    let (mut code, mut rest, mut quote) = (String::with_capacity(line.len()), line, None);
    while let Some(character) = rest.chars().next() {
        let (length, is_code) = match (character, quote) {
            _ if *in_comment => {
                *in_comment = !rest.starts_with("*/");
                (if *in_comment { character.len_utf8() } else { 2 }, false)
            }
            ('\\', Some(_)) => (rest.chars().take(2).map(char::len_utf8).sum(), false),
            (_, Some(closing)) => {
                quote = quote.filter(|_| character != closing);
                (character.len_utf8(), quote.is_none())
            }
            _ if rest.starts_with("//") => (rest.len(), false),
            _ if rest.starts_with("/*") => {
                *in_comment = true;
                (2, false)
            }
            _ => {
                // An apostrophe after a digit separates thousands.
                let opens = character == '"'
                    || character == '\'' && !code.ends_with(|it: char| it.is_ascii_hexdigit());
                quote = opens.then_some(character);
                (character.len_utf8(), true)
            }
        };
        if is_code {
            code += &rest[..length]
        } else {
            code.extend(std::iter::repeat_n(' ', length))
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
