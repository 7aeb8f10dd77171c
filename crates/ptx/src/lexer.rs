//! Splits PTX into tokens.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    /// A name, a directive, or an opcode with all its modifiers.
    Word(&'a str),
    Number(&'a str),
    /// Without its quotes, and with its escapes as they are.
    Text(&'a str),
    Mark(char),
    End,
}

#[derive(Clone)]
pub(crate) struct Lexer<'a> {
    pub text: &'a str,
    pub token: Token<'a>,
    /// Where the current token starts, and where the one before it ended.
    pub start: usize,
    pub previous_end: usize,
    end: usize,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.')
}

impl<'a> Lexer<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        let mut lexer = Self {
            text,
            token: Token::End,
            start: 0,
            previous_end: 0,
            end: 0,
        };
        lexer.advance();
        lexer
    }

    /// Returns the token that it moves past.
    pub(crate) fn advance(&mut self) -> Token<'a> {
        let mut rest = self.text[self.end..].trim_ascii_start();
        while let Some(closing) = [("//", "\n"), ("/*", "*/")]
            .iter()
            .find(|it| rest.starts_with(it.0))
            .map(|it| it.1)
        {
            rest = rest[2..]
                .split_once(closing)
                .map_or("", |(_, after)| after.trim_ascii_start());
        }
        let bytes = rest.as_bytes();
        let (token, length) = match rest.chars().next() {
            None => (Token::End, 0),
            Some('"') => {
                let mut is_escaped = false;
                let closes = |&byte: &u8| {
                    !std::mem::replace(&mut is_escaped, false) && {
                        is_escaped = byte == b'\\';
                        byte == b'"'
                    }
                };
                bytes[1..]
                    .iter()
                    .position(closes)
                    .map_or((Token::Mark('"'), 1), |end| {
                        (Token::Text(&rest[1..=end]), end + 2)
                    })
            }
            Some(first) if is_word(bytes[0]) => {
                let is_decimal =
                    first.is_ascii_digit() && bytes.get(1).is_none_or(|it| !b"xXfFdD".contains(it));
                let mut length = 1;
                loop {
                    length += match &bytes[length..] {
                        [byte, ..] if is_word(*byte) => 1,
                        [b':', b':', ..] => 2,
                        [b'+' | b'-', ..] if is_decimal && bytes[length - 1] | 32 == b'e' => 1,
                        _ => break,
                    };
                }
                (
                    if first.is_ascii_digit() {
                        Token::Number(&rest[..length])
                    } else {
                        Token::Word(&rest[..length])
                    },
                    length,
                )
            }
            Some(mark) => (Token::Mark(mark), mark.len_utf8()),
        };
        (self.previous_end, self.start) = (self.end, self.text.len() - rest.len());
        self.end = self.start + length;
        std::mem::replace(&mut self.token, token)
    }
}
