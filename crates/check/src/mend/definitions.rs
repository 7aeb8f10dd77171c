//! What the user's macros and type names may stand for in any build: the tokens of every definition, whether or not an
//! `#if` leaves it out of this one.

use std::collections::{HashMap, HashSet};

use super::text::Text;
use crate::clang;

type Words = Vec<String>;

#[derive(Default)]
pub(super) struct Definitions {
    /// Without the macro's own parameters.
    macros: HashMap<String, Vec<Words>>,
    types: HashMap<String, Vec<Words>>,
}

fn owned(words: &[&str]) -> Words {
    words.iter().map(|&word| word.into()).collect()
}

/// A part of a number type's name, or of a number.
fn is_arithmetic(word: &str) -> bool {
    const KEYWORDS: [&str; 9] = [
        "char", "short", "int", "long", "signed", "unsigned", "float", "double", "bool",
    ];
    let is_standard = ["int", "uint", "size", "ptrdiff"]
        .iter()
        .any(|start| word.starts_with(start))
        && word.ends_with("_t");
    KEYWORDS.contains(&word)
        || is_standard
        || word.starts_with(|it: char| it.is_ascii_digit() || "()+-<".contains(it))
}

/// Up to the `;` that ends the declaration which these words begin.
fn declaration<'w>(words: &'w [&'w str]) -> &'w [&'w str] {
    let mut depth = 0;
    let end = words.iter().position(|&word| {
        depth += i32::from(word == "{") - i32::from(word == "}");
        word == ";" && depth <= 0
    });
    &words[..end.unwrap_or(words.len())]
}

impl Definitions {
    pub(super) fn of(unit: &clang::ClangUnit) -> Self {
        let mut definitions = Self::default();
        let files: HashSet<_> = unit
            .users_includes()
            .into_iter()
            .chain([unit.root().name()])
            .collect();
        for text in files.iter().filter_map(|file| Text::read(unit, file)) {
            definitions.add_macros(&text);
            definitions.add_types(&text.words(0..usize::MAX));
        }
        definitions
    }

    fn add_macros(&mut self, text: &Text) {
        for directive in text
            .directives
            .iter()
            .filter(|directive| directive.name == "define")
        {
            let [_, _, name, rest @ ..] = text.tokens(directive.span.clone()) else {
                continue;
            };
            let words: Vec<_> = rest.iter().map(|token| text.word(token)).collect();
            let has_parameters = words.first() == Some(&"(") && rest[0].span.start == name.span.end;
            let end = words
                .iter()
                .position(|&word| word == ")")
                .filter(|_| has_parameters);
            let (parameters, body) = words.split_at(end.map_or(0, |end| end + 1));
            let is_parameter = |word: &&str| parameters.contains(word) && !"(,)".contains(word);
            let body: Vec<_> = body
                .iter()
                .copied()
                .filter(|word| !is_parameter(word))
                .collect();
            self.macros
                .entry(text.word(name).into())
                .or_default()
                .push(owned(&body));
        }
    }

    fn add_types(&mut self, words: &[&str]) {
        for start in 0..words.len() {
            let (name, meaning) = match &words[start..] {
                ["typedef", rest @ ..] => {
                    let declared = declaration(rest);
                    // An array's lengths and an attribute follow its name.
                    let after_body = declared
                        .iter()
                        .rposition(|&word| word == "}")
                        .map_or(0, |brace| brace + 1);
                    let suffix = declared[after_body..]
                        .iter()
                        .position(|word| ["[", "__attribute__"].contains(word));
                    let Some(name) =
                        (after_body + suffix.unwrap_or(declared.len() - after_body)).checked_sub(1)
                    else {
                        continue;
                    };
                    (
                        declared[name],
                        [&declared[..name], &declared[name + 1..]].concat(),
                    )
                }
                ["using", name, "=", rest @ ..] => (*name, declaration(rest).to_vec()),
                ["struct" | "class" | "union", name, "{" | ":", ..] => {
                    (*name, declaration(&words[start + 2..]).to_vec())
                }
                _ => continue,
            };
            // `typedef struct S {...} S;` is one definition.
            let is_own_tag =
                matches!(meaning[..], ["struct" | "class" | "union", tag, ..] if tag == name);
            if !is_own_tag {
                self.types
                    .entry(name.into())
                    .or_default()
                    .push(owned(&meaning));
            }
        }
    }

    pub(super) fn is_macro(&self, name: &str) -> bool {
        self.macros.contains_key(name)
    }

    /// The definitions of each name that the words lead to.
    fn reached<'d>(
        tables: &[&'d HashMap<String, Vec<Words>>],
        words: &[&str],
    ) -> Vec<&'d Vec<Words>> {
        let (mut pending, mut seen, mut reached) = (owned(words), HashSet::new(), Vec::new());
        while let Some(word) = pending.pop() {
            if seen.insert(word.clone()) {
                for variants in tables.iter().filter_map(|table| table.get(&word)) {
                    pending.extend(variants.iter().flatten().cloned());
                    reached.push(variants);
                }
            }
        }
        reached
    }

    /// The words that the macros among these can bring in.
    pub(super) fn expansions(&self, words: &[&str]) -> HashSet<&str> {
        Self::reached(&[&self.macros], words)
            .into_iter()
            .flatten()
            .flatten()
            .map(String::as_str)
            .collect()
    }

    /// Whether a type that is written so is the same in every build, but for which number type it holds.
    pub(super) fn is_steady_type(&self, words: &[&str]) -> bool {
        let is_only_numbers = |variant: &Words| variant.iter().all(|word| is_arithmetic(word));
        Self::reached(&[&self.macros, &self.types], words)
            .into_iter()
            .all(|variants| match &variants[..] {
                [only] => !only.iter().any(|word| word == "#"),
                _ => variants.iter().all(is_only_numbers),
            })
    }
}
