//! Reads the user's source for what debug info does not keep: who assigns what, and how a function takes its
//! parameters. It only chooses among lines for a fault that was observed.

use cuwhy_evidence::Location;

use crate::source::{self, Sources, is_word_character};

/// How far above a line its loop or its function may begin.
const REACH: usize = 400;

/// "rows" for `grid->rows`.
pub(crate) fn last_name(expression: &str) -> &str {
    let plain = expression.split('[').next().unwrap_or_default().trim_end();
    plain
        .rsplit(|it| !is_word_character(it))
        .next()
        .unwrap_or_default()
}

/// "solve" for `app::solve<float>`.
pub(crate) fn plain_function(name: &str) -> &str {
    name.split('<')
        .next()
        .unwrap_or_default()
        .rsplit("::")
        .next()
        .unwrap_or_default()
}

pub(crate) fn names_in(code: &str) -> impl Iterator<Item = &str> {
    code.split(|it| !is_word_character(it))
        .filter(|word| word.starts_with(|it: char| !it.is_ascii_digit()))
}

/// What a line assigns to a name.
pub(crate) fn assigned<'c>(code: &'c str, name: &str) -> Option<&'c str> {
    let mut rest = code;
    loop {
        rest = &rest[source::find(rest, name)?.end..];
        if let Some(value) = rest
            .trim_start()
            .strip_prefix('=')
            .filter(|it| !it.starts_with('='))
        {
            let value = value.split(';').next().unwrap_or_default();
            return Some(
                value
                    .split(',')
                    .next()
                    .filter(|it| !it.contains('('))
                    .unwrap_or(value)
                    .trim(),
            );
        }
    }
}

/// The ways to write a null pointer.
pub(crate) const NULLS: [&str; 3] = ["NULL", "nullptr", "0"];

pub(crate) fn is_null(value: &str) -> bool {
    NULLS.contains(&value)
}

/// Whether a line has `&name`, and not the address of something that it points to.
pub(crate) fn takes_address(code: &str, name: &str) -> bool {
    source::find(code, &format!("&{name}"))
        .is_some_and(|span| !code[span.end..].starts_with(['-', '[', '.']))
}

impl Sources<'_> {
    /// `// cuwhy: allow(KIND, KIND)`, on the line or alone above it.
    pub(crate) fn allows(&self, at: &Location, kind: &str) -> bool {
        let above = Some(Location {
            line: at.line.saturating_sub(1),
            ..at.clone()
        })
        .filter(|it| self.code(it).is_some_and(|code| code.trim().is_empty()));
        let listed = |at: &Location| {
            Some(
                self.text(at)?
                    .split_once("cuwhy: allow(")?
                    .1
                    .split_once(')')?
                    .0,
            )
        };
        [at].into_iter()
            .chain(&above)
            .filter_map(listed)
            .any(|kinds| kinds.split(',').any(|it| it.trim() == kind))
    }

    /// From this line upwards.
    pub(crate) fn above<'s>(
        &'s self,
        at: &'s Location,
    ) -> impl Iterator<Item = (Location, &'s str)> {
        let lines = (1..=at.line)
            .rev()
            .take(REACH)
            .map(|line| Location { line, ..at.clone() });
        lines.filter_map(|at| self.code(&at).map(|code| (at, code)))
    }

    /// The line on which the function around a line begins, and its parameters.
    pub(crate) fn signature(
        &self,
        inside: &Location,
        function: &str,
    ) -> Option<(Location, Vec<String>)> {
        self.above(inside)
            .filter(|(_, code)| source::find(code, plain_function(function)).is_some())
            .find_map(|(at, _)| {
                let lines = (at.line..=inside.line)
                    .take(16)
                    .filter_map(|line| self.code(&Location { line, ..at.clone() }));
                let text = lines.collect::<Vec<_>>().join(" ");
                let rest = text[source::find(&text, plain_function(function))?.end..].trim_start();
                let (parameters, end) = source::bracketed(rest)?;
                let is_definition = rest[end..].split(';').next()?.contains('{');
                is_definition.then(|| (at, parameters.into_iter().map(Into::into).collect()))
            })
    }

    /// The nearest `for` above a line that goes on while one of the line's names is `<=` something.
    pub(crate) fn inclusive_loop(&self, inside: &Location) -> Option<Location> {
        let (line, mut depth) = (self.code(inside)?, 0);
        let indent = |code: &str| code.len() - code.trim_start().len();
        self.above(inside)
            .take_while(|(_, code)| !code.starts_with('}'))
            .find_map(|(at, code)| {
                depth =
                    (depth + code.matches('}').count()).saturating_sub(code.matches('{').count());
                let condition = source::arguments(code, "for")?.join(",");
                let counter = last_name(condition.split(';').nth(1)?.split_once("<=")?.0);
                let is_around = at == *inside || depth == 0 && indent(code) < indent(line);
                (is_around && source::find(line, counter).is_some()).then_some(at)
            })
    }

    /// Whether a size shows no sign of being in bytes.
    pub(crate) fn looks_like_a_count(&self, at: &Location, size: &str) -> bool {
        !size.contains('(') && !self.is_set_with(at, size, &["size", "byte", "pitch"])
    }

    /// Whether one of the words is in a size, or where its names were last set.
    pub(crate) fn is_set_with(&self, at: &Location, size: &str, words: &[&str]) -> bool {
        let says_bytes = |code: &str| words.iter().any(|word| code.to_lowercase().contains(word));
        let is_set_to_bytes = |name: &str| {
            let definition = |(_, code): (_, &str)| {
                assigned(code, name)
                    .or(code
                        .trim_start()
                        .strip_prefix("#define")
                        .filter(|it| source::find(it, name).is_some()))
                    .map(says_bytes)
            };
            self.above(at).find_map(definition) == Some(true)
        };
        says_bytes(size) || names_in(size).any(is_set_to_bytes)
    }
}
