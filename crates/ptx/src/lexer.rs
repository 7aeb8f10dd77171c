//! Splits PTX into tokens.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PtxToken<'a> {
    /// A name, a directive, or an opcode with all its modifiers.
    Word(&'a str),
    Number(&'a str),
    /// Without its quotes, and with its escapes as they are.
    Text(&'a str),
    Mark(char),
    End,
}

#[derive(Clone)]
pub(crate) struct PtxLexer<'a> {
    text: &'a str,
    pub token: PtxToken<'a>,
    /// Of the current token.
    start: usize,
    end: usize,
}

impl<'a> PtxLexer<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        let mut lexer = Self {
            text,
            token: PtxToken::End,
            start: 0,
            end: 0,
        };
        lexer.advance();
        lexer
    }

    /// Of the current token, counted from 1.
    pub(crate) fn line(&self) -> usize {
        self.text[..self.start].matches('\n').count() + 1
    }

    /// Returns the token that it moves past.
    pub(crate) fn advance(&mut self) -> PtxToken<'a> {
        let rest = skip_blanks_and_comments(&self.text[self.end..]);
        let (token, length) = match rest.chars().next() {
            None => (PtxToken::End, 0),
            Some('"') if let Some(closing) = closing_quote(rest) => {
                (PtxToken::Text(&rest[1..closing]), closing + 1)
            }
            Some(first) if is_in_word(first) => {
                let word = &rest[..word_length(rest.as_bytes())];
                if first.is_ascii_digit() {
                    (PtxToken::Number(word), word.len())
                } else {
                    (PtxToken::Word(word), word.len())
                }
            }
            Some(mark) => (PtxToken::Mark(mark), mark.len_utf8()),
        };
        self.start = self.text.len() - rest.len();
        self.end = self.start + length;
        std::mem::replace(&mut self.token, token)
    }
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '$' | '%' | '.')
}

fn skip_blanks_and_comments(mut text: &str) -> &str {
    loop {
        text = text.trim_ascii_start();
        let comment_and_rest = if let Some(comment) = text.strip_prefix("//") {
            comment.split_once('\n')
        } else if let Some(comment) = text.strip_prefix("/*") {
            comment.split_once("*/")
        } else {
            return text;
        };
        text = comment_and_rest.map_or("", |(_, rest)| rest);
    }
}

/// `text` starts with the opening quote.
fn closing_quote(text: &str) -> Option<usize> {
    let mut position = 1;
    loop {
        match text.as_bytes().get(position)? {
            b'"' => return Some(position),
            b'\\' => position += 2,
            _ => position += 1,
        }
    }
}

/// A word may hold `::`, and a decimal number the sign of its exponent.
fn word_length(bytes: &[u8]) -> usize {
    let is_decimal = match bytes {
        [_, b'x' | b'X' | b'f' | b'F' | b'd' | b'D', ..] => false,
        [first, ..] => first.is_ascii_digit(),
        [] => false,
    };
    let mut length = 1;
    loop {
        length += match bytes[length..] {
            [byte, ..] if is_in_word(byte.into()) => 1,
            [b':', b':', ..] => 2,
            [b'+' | b'-', ..] if is_decimal && matches!(bytes[length - 1], b'e' | b'E') => 1,
            _ => return length,
        };
    }
}
