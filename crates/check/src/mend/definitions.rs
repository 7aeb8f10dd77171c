//! What the user's macros and type names may stand for in any build: the tokens of every
//! definition, whether or not an `#if` leaves it out of this one.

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
    let has_standard_start = ["int", "uint", "size", "ptrdiff"]
        .iter()
        .any(|start| word.starts_with(start));
    let is_standard_type = has_standard_start && word.ends_with("_t");
    let is_of_a_number =
        word.starts_with(|first: char| first.is_ascii_digit() || "()+-<".contains(first));
    KEYWORDS.contains(&word) || is_standard_type || is_of_a_number
}

/// Up to the `;` that ends the declaration which these words begin.
fn declaration<'w>(words: &'w [&'w str]) -> &'w [&'w str] {
    let mut depth = 0;
    for (index, &word) in words.iter().enumerate() {
        match word {
            "{" => depth += 1,
            "}" => depth -= 1,
            ";" if depth <= 0 => return &words[..index],
            _ => {}
        }
    }
    words
}

/// Which of the words after `typedef` is the new name.
fn position_of_name(declared: &[&str]) -> Option<usize> {
    let after_members = match declared.iter().rposition(|&word| word == "}") {
        Some(brace) => brace + 1,
        None => 0,
    };
    // An array's lengths and an attribute follow its name.
    let is_suffix = |&index: &usize| matches!(declared[index], "[" | "__attribute__");
    let suffix = (after_members..declared.len()).find(is_suffix);
    suffix.unwrap_or(declared.len()).checked_sub(1)
}

impl Definitions {
    pub(super) fn of(unit: &clang::ClangUnit) -> Self {
        let mut definitions = Self::default();
        let mut files: HashSet<_> = unit.users_includes().into_iter().collect();
        files.insert(unit.root().name());
        for text in files.iter().filter_map(|file| Text::read(unit, file)) {
            definitions.add_macros(&text);
            definitions.add_types(&text.words(0..usize::MAX));
        }
        definitions
    }

    fn add_macros(&mut self, text: &Text) {
        for directive in &text.directives {
            if directive.name != "define" {
                continue;
            }
            let [_hash, _define, name, rest @ ..] = text.tokens(directive.span.clone()) else {
                continue;
            };
            let mut body: Vec<_> = rest.iter().map(|token| text.word(token)).collect();
            // A bracket opens a list of parameters only if it touches the name.
            if let Some(first) = rest.first()
                && text.word(first) == "("
                && first.span.start == name.span.end
                && let Some(close) = body.iter().position(|&word| word == ")")
            {
                let mut parameters: Vec<_> = body.drain(..=close).collect();
                parameters.retain(|word| !matches!(*word, "(" | "," | ")" | ""));
                body.retain(|word| !parameters.contains(word));
            }
            let variants = self.macros.entry(text.word(name).into()).or_default();
            variants.push(owned(&body));
        }
    }

    fn add_types(&mut self, words: &[&str]) {
        for start in 0..words.len() {
            let (name, meaning) = match &words[start..] {
                ["typedef", rest @ ..] => {
                    let declared = declaration(rest);
                    let Some(position) = position_of_name(declared) else {
                        continue;
                    };
                    let mut meaning = declared.to_vec();
                    let name = meaning.remove(position);
                    (name, meaning)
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
        let mut pending = owned(words);
        let mut seen = HashSet::new();
        let mut reached = Vec::new();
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
        let mut expansions = HashSet::new();
        for variants in Self::reached(&[&self.macros], words) {
            for variant in variants {
                expansions.extend(variant.iter().map(String::as_str));
            }
        }
        expansions
    }

    /// Whether a type that is written so is the same in every build, but for which number type it
    /// holds.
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
