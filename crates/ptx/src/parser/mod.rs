//! Parses a module's directives and its functions' signatures.

mod body;
mod declarations;
mod operands;

use std::collections::HashMap;

use crate::PtxError;
use crate::ir::{Linkage, PtxFunction, PtxModule, SourcePosition};
use crate::lexer::{PtxLexer, PtxToken};

type ParseResult<T> = std::result::Result<T, PtxError>;

struct PtxParser<'a> {
    lexer: PtxLexer<'a>,
    module: PtxModule,
    function: PtxFunction,
    /// The function's own names, innermost last.
    scopes: Vec<body::NameScope<'a>>,
    /// The latest position with each file, line and column.
    positions: HashMap<[u64; 3], u32>,
    nesting: u32,
}

pub fn parse(text: &str) -> ParseResult<PtxModule> {
    let mut parser = PtxParser {
        lexer: PtxLexer::new(text),
        module: PtxModule::default(),
        function: PtxFunction::default(),
        scopes: Vec::new(),
        positions: HashMap::new(),
        nesting: 0,
    };
    while parser.lexer.token != PtxToken::End {
        parser.top_level()?;
    }
    Ok(parser.module)
}

impl<'a> PtxParser<'a> {
    fn error<T>(&self, problem: impl Into<String>) -> ParseResult<T> {
        Err(PtxError::Syntax {
            line: self.lexer.line(),
            problem: problem.into(),
        })
    }

    fn accept(&mut self, mark: char) -> bool {
        self.accept_token(PtxToken::Mark(mark))
    }

    fn accept_token(&mut self, token: PtxToken) -> bool {
        let is_next = self.lexer.token == token;
        if is_next {
            self.lexer.advance();
        }
        is_next
    }

    fn expect(&mut self, mark: char) -> ParseResult<()> {
        if self.accept(mark) {
            Ok(())
        } else {
            self.error(format!("expected `{mark}`"))
        }
    }

    fn word(&mut self) -> ParseResult<&'a str> {
        let PtxToken::Word(word) = self.lexer.token else {
            return self.error("expected a name");
        };
        self.lexer.advance();
        Ok(word)
    }

    fn directive(&mut self) -> Option<&'a str> {
        let PtxToken::Word(word) = self.lexer.token else {
            return None;
        };
        let directive = word.strip_prefix('.')?;
        self.lexer.advance();
        Some(directive)
    }

    /// Items up to the closing mark, with commas between them.
    fn list<T>(
        &mut self,
        closing: char,
        mut item: impl FnMut(&mut Self) -> ParseResult<T>,
    ) -> ParseResult<Vec<T>> {
        let mut items = Vec::new();
        while !self.accept(closing) {
            if !items.is_empty() {
                self.expect(',')?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn skip_past(&mut self, mark: char) -> ParseResult<()> {
        while !self.accept(mark) {
            if self.lexer.advance() == PtxToken::End {
                return self.error(format!("expected `{mark}`"));
            }
        }
        Ok(())
    }

    fn top_level(&mut self) -> ParseResult<()> {
        let mut linkage = Linkage::Internal;
        loop {
            let Some(directive) = self.directive() else {
                return self.error("expected a directive");
            };
            match directive {
                "visible" | "weak" | "common" => linkage = Linkage::Visible,
                "extern" => linkage = Linkage::Extern,
                "version" => return self.version(),
                "target" => return self.target(),
                "address_size" => {
                    if self.integer()? != 64 {
                        return self.error("32-bit addresses are not supported");
                    }
                    return Ok(());
                }
                "file" => return self.file(),
                "loc" => return self.position().map(drop),
                "section" => return self.section(),
                "pragma" => return self.skip_past(';'),
                "alias" => return self.alias(),
                "entry" | "func" => return self.function(directive == "entry", linkage),
                _ => {
                    let variables = self.declaration(directive, linkage)?;
                    self.module.variables.extend(variables);
                    return Ok(());
                }
            }
        }
    }

    fn version(&mut self) -> ParseResult<()> {
        if let PtxToken::Number(text) = self.lexer.advance()
            && let Some((major, minor)) = text.split_once('.')
            && let (Ok(major), Ok(minor)) = (major.parse(), minor.parse())
        {
            self.module.header.version = [major, minor];
            return Ok(());
        }
        self.error("expected a version")
    }

    fn target(&mut self) -> ParseResult<()> {
        loop {
            let word = self.word()?;
            let header = &mut self.module.header;
            if let Some(("sm" | "compute", architecture)) = word.split_once('_') {
                let digits = architecture.trim_end_matches(char::is_alphabetic);
                header.architecture = digits.parse().unwrap_or(0);
                header.architecture_suffix = architecture[digits.len()..].into();
            } else if word == "debug" {
                header.is_debug = true;
            } else {
                header.options.push(word.into());
            }
            if !self.accept(',') {
                return Ok(());
            }
        }
    }

    fn file(&mut self) -> ParseResult<()> {
        let number = self.integer()? as u32;
        let PtxToken::Text(path) = self.lexer.advance() else {
            return self.error("expected a path");
        };
        while self.accept(',') {
            self.integer()?;
        }
        self.module.files.insert(number, unescape(path));
        Ok(())
    }

    fn position(&mut self) -> ParseResult<u32> {
        let place @ [file, line, column] = self.place()?;
        let mut inlined = None;
        if self.accept(',') {
            // `function_name LABEL+OFFSET, inlined_at PLACE`
            self.word()?;
            let label = self.word()?;
            self.offset()?;
            self.expect(',')?;
            self.word()?;
            let caller = self.place()?;
            inlined = Some((label.into(), self.positions.get(&caller).copied()));
        }
        let index = self.module.positions.len() as u32;
        self.module.positions.push(SourcePosition {
            file: file as u32,
            line: line as u32,
            column: column as u32,
            inlined,
        });
        self.positions.insert(place, index);
        Ok(index)
    }

    /// A file's number, a line and a column.
    fn place(&mut self) -> ParseResult<[u64; 3]> {
        Ok([self.integer()?, self.integer()?, self.integer()?])
    }

    /// Of the debug sections only the strings are kept.
    fn section(&mut self) -> ParseResult<()> {
        if self.word()? != ".debug_str" {
            return self.skip_past('}');
        }
        self.expect('{')?;
        let mut label = "";
        while !self.accept('}') {
            match self.lexer.advance() {
                PtxToken::Word(word) if self.accept(':') => label = word,
                PtxToken::Number(digits) => {
                    let string = self.module.strings.entry(label.into()).or_default();
                    if let Ok(byte @ 1..) = digits.parse::<u8>() {
                        string.push(byte.into());
                    }
                }
                PtxToken::End => return self.error("expected `}`"),
                _ => {}
            }
        }
        Ok(())
    }

    fn alias(&mut self) -> ParseResult<()> {
        let name = self.word()?;
        self.expect(',')?;
        let target = self.word()?;
        self.module.functions.push(PtxFunction {
            name: name.into(),
            alias_of: Some(target.into()),
            ..PtxFunction::default()
        });
        self.expect(';')
    }

    fn function(&mut self, is_kernel: bool, linkage: Linkage) -> ParseResult<()> {
        self.function.is_kernel = is_kernel;
        self.function.linkage = linkage;
        if self.accept_token(PtxToken::Word(".attribute")) {
            self.skip_past(')')?;
        }
        self.function.results = self.parameters()?;
        self.function.name = self.word()?.into();
        self.function.parameters = self.parameters()?;
        while let Some(directive) = self.directive() {
            let mut numbers = Vec::new();
            while matches!(self.lexer.token, PtxToken::Number(_)) || self.accept(',') {
                numbers.push(self.integer()?);
            }
            if directive == "pragma" {
                self.skip_past(';')?;
            } else {
                self.function.directives.push((directive.into(), numbers));
            }
        }
        if !self.accept(';') {
            self.body()?;
        }
        self.module
            .functions
            .push(std::mem::take(&mut self.function));
        self.scopes.clear();
        Ok(())
    }

    fn parameters(&mut self) -> ParseResult<std::ops::Range<usize>> {
        let first = self.function.variables.len();
        if self.accept('(') {
            self.list(')', |parser| {
                let Some(directive) = parser.directive() else {
                    return parser.error("expected `.param`");
                };
                let template = parser.variable_type(directive, Linkage::Internal)?;
                parser.own_variable(&template)
            })?;
        }
        Ok(first..self.function.variables.len())
    }
}

/// Paths hold `\\`, `\"` and octal escapes.
fn unescape(text: &str) -> String {
    let mut bytes = Vec::new();
    let mut rest = text.as_bytes();
    loop {
        let (byte, length) = match *rest {
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                ..,
            ] => ((high & 3) << 6 | (middle & 7) << 3 | low & 7, 4),
            [b'\\', escaped, ..] => (escaped, 2),
            [plain, ..] => (plain, 1),
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
