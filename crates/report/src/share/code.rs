//! The shape of a piece of code: its operators and keywords, with stand-ins for its names.
//!
//! Only what is known to be harmless gets through, so a line that is misread loses more and leaks nothing.

use super::LEFT_OUT;
use super::names::{Names, Noun};
use super::numbers::is_plain;
use super::public;

const PUNCTUATION: &str = "+-*/%=<>!&|^~?:;,.()[]{} ";

/// What is known of the line that the code is on.
#[derive(Default)]
pub(super) struct CodeContext {
    /// `#` starts a comment there, and `//` divides.
    pub is_python: bool,
    /// The sizes and indices that the line works with.
    pub measures: Vec<u64>,
}

fn is_in_a_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The length of the number at the start, with its suffix and its exponent.
fn length_of_number(code: &str) -> usize {
    let mut previous = ' ';
    let end = code.find(|character: char| {
        let is_sign_of_exponent = "+-".contains(character) && "eEpP".contains(previous);
        previous = character;
        !(is_in_a_word(character) || ".'".contains(character) || is_sign_of_exponent)
    });
    end.unwrap_or(code.len())
}

/// The length of the string or the character at the start, with its quotes.
fn length_of_quotation(code: &str, quote: char) -> usize {
    let mut characters = code.char_indices().skip(1);
    while let Some((index, character)) = characters.next() {
        if character == quote {
            return index + 1;
        }
        if character == '\\' {
            characters.next();
        }
    }
    code.len()
}

fn integer(literal: &str) -> Option<u64> {
    let digits = literal
        .trim_end_matches(['u', 'U', 'l', 'L'])
        .replace(['\'', '_'], "");
    match digits.strip_prefix("0x") {
        Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16).ok(),
        None => digits.parse().ok(),
    }
}

impl CodeContext {
    /// Whether a constant is a size or an index. `before` is the shape of the code so far.
    fn keeps(&self, constant: u64, before: &str) -> bool {
        let is_open = |opening: &str, closing: &str| {
            before.matches(opening).count() > before.matches(closing).count()
        };
        let is_a_factor = |measure: &u64| *measure > 0 && measure.is_multiple_of(constant);
        let is_a_measure = is_open("[", "]") && !self.is_python
            || is_open("<<<", ">>>")
            || self.measures.iter().any(is_a_factor);
        constant == 0 || is_a_measure && is_plain(constant)
    }
}

impl Names {
    /// `noun` is for the names that are not called.
    pub(super) fn code(&mut self, code: &str, noun: Noun, context: &CodeContext) -> String {
        let line_comment = if context.is_python { "#" } else { "//" };
        let mut shape = String::new();
        let mut rest = code;
        while let Some(first) = rest.chars().next()
            && !rest.starts_with(line_comment)
        {
            let mut length = first.len_utf8();
            if let Some(comment) = rest.strip_prefix("/*") {
                length = comment.find("*/").map_or(rest.len(), |end| end + 4);
            } else if first == '"' || first == '\'' {
                length = length_of_quotation(rest, first);
                shape += &format!("{first}{LEFT_OUT}{first}");
            } else if first.is_ascii_digit() {
                length = length_of_number(rest);
                match integer(&rest[..length]) {
                    Some(constant) if context.keeps(constant, &shape) => {
                        shape += &constant.to_string()
                    }
                    _ => shape += LEFT_OUT,
                }
            } else if is_in_a_word(first) {
                length = rest
                    .find(|character| !is_in_a_word(character))
                    .unwrap_or(rest.len());
                let (word, after) = rest.split_at(length);
                let is_called = after.starts_with('(') || after.starts_with("<<<");
                let next_word = after.strip_prefix(' ').unwrap_or_default();
                let declares = !context.is_python && next_word.starts_with(char::is_alphabetic);
                let noun = if is_called {
                    Noun::Function
                } else if declares {
                    Noun::Type
                } else {
                    noun
                };
                let is_pythons = context.is_python && public::is_pythons(word);
                if is_pythons || public::is_a_member(&shape, word, after) {
                    shape += word;
                } else {
                    shape += &self.name(noun, word);
                }
            } else if PUNCTUATION.contains(first) {
                shape.push(first);
            }
            rest = &rest[length..];
        }
        shape.trim().into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn shape(code: &str, is_python: bool, measures: &[u64]) -> String {
        let context = CodeContext {
            is_python,
            measures: measures.into(),
        };
        Names::default().code(code, Noun::Variable, &context)
    }

    #[test]
    fn names_get_stand_ins_and_only_sizes_and_indices_stay() {
        for (code, expected) in [
            (
                "\tstride = row * (nx + 2); // nx 77",
                "variable_1 = variable_2 * (variable_3 + 2);",
            ),
            (
                "x[threadIdx.x + 7] = 4711 * 1.5e-3f * p.x;",
                "variable_1[threadIdx.x + 7] = … * … * variable_2.variable_1;",
            ),
            (
                "log(\"a \\\" b\", 'c', /* 2 */ 0x5ec2e7u, é);",
                "function_1(\"…\", '…',  …, variable_1);",
            ),
            (
                "fill<<<3, 2048>>>(size, v.size(), 99);",
                "function_1<<<3, 2048>>>(variable_1, variable_2.size(), …);",
            ),
        ] {
            assert_eq!(shape(code, false, &[484]), expected);
        }
        assert_eq!(
            shape("n = m // 2 + [31337][0]  # m", true, &[484]),
            "variable_1 = variable_2 // 2 + […][0]"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_secret_stays_out_whatever_surrounds_it(before in r#"[a1é/*"'\\ (.:#e+-]{0,12}"#, after in r#"[a1é/*"'\\ (.:#e+-]{0,12}"#, is_python: bool) {
            let shape = shape(&format!("{before}hush{after} {before}4711{after}"), is_python, &[484]);
            prop_assert!(!shape.contains("hush") && !shape.contains("4711"), "{}", shape);
        }
    }
}
