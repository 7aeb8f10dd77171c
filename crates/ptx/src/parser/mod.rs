//! Parses a module's directives and declarations.

mod body;
mod operands;

use std::collections::HashMap;

use crate::Error;
use crate::ir::SpaceName;
use crate::ir::{
    Linkage, PtxFunction, PtxModule, PtxOperand, PtxVariable, ScalarType, SourcePosition, TypeClass,
};
use crate::lexer::{Lexer, Token};

/// No variable is larger than a GPU's memory, and sums of such sizes can't overflow.
const VARIABLE_LIMIT: u64 = 1 << 38;

type Result<T> = std::result::Result<T, Error>;

struct Parser<'a> {
    lexer: Lexer<'a>,
    module: PtxModule,
    function: PtxFunction,
    names: body::Names<'a>,
    /// The latest position with each file, line and column.
    positions: HashMap<[u64; 3], u32>,
    nesting: u32,
}

pub fn parse(text: &str) -> Result<PtxModule> {
    let (module, function, names, positions) = Default::default();
    let mut parser = Parser {
        lexer: Lexer::new(text),
        module,
        function,
        names,
        positions,
        nesting: 0,
    };
    while parser.lexer.token != Token::End {
        parser.top_level()?;
    }
    Ok(parser.module)
}

impl<'a> Parser<'a> {
    fn error<T>(&self, problem: impl Into<String>) -> Result<T> {
        Err(Error::Syntax {
            line: self.lexer.text[..self.lexer.start].matches('\n').count() + 1,
            problem: problem.into(),
        })
    }

    fn accept(&mut self, mark: char) -> bool {
        self.accept_token(Token::Mark(mark))
    }

    fn accept_token(&mut self, token: Token) -> bool {
        self.lexer.token == token && self.lexer.advance() == token
    }

    fn expect(&mut self, mark: char) -> Result<()> {
        if self.accept(mark) {
            Ok(())
        } else {
            self.error(format!("expected `{mark}`"))
        }
    }

    fn word(&mut self) -> Result<&'a str> {
        let Token::Word(word) = self.lexer.token else {
            return self.error("expected a name");
        };
        self.lexer.advance();
        Ok(word)
    }

    fn directive(&mut self) -> Option<&'a str> {
        let Token::Word(word) = self.lexer.token else {
            return None;
        };
        word.strip_prefix('.').inspect(|_| _ = self.lexer.advance())
    }

    /// Items up to the closing mark, with commas between them.
    fn list<T>(
        &mut self,
        closing: char,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.accept(closing) {
            if !items.is_empty() {
                self.expect(',')?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn skip_past(&mut self, mark: char) -> Result<()> {
        while !self.accept(mark) {
            if self.lexer.advance() == Token::End {
                return self.error(format!("expected `{mark}`"));
            }
        }
        Ok(())
    }

    fn top_level(&mut self) -> Result<()> {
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

    fn version(&mut self) -> Result<()> {
        if let Token::Number(text) = self.lexer.advance()
            && let Some((major, minor)) = text.split_once('.')
            && let (Ok(major), Ok(minor)) = (major.parse(), minor.parse())
        {
            self.module.header.version = [major, minor];
            return Ok(());
        }
        self.error("expected a version")
    }

    fn target(&mut self) -> Result<()> {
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

    fn file(&mut self) -> Result<()> {
        let number = self.integer()? as u32;
        let Token::Text(path) = self.lexer.advance() else {
            return self.error("expected a path");
        };
        while self.accept(',') {
            self.integer()?;
        }
        self.module.files.insert(number, unescape(path));
        Ok(())
    }

    fn position(&mut self) -> Result<u32> {
        let place = [self.integer()?, self.integer()?, self.integer()?];
        let mut inlined = None;
        if self.accept(',') {
            let (_, label) = (self.word()?, self.word()?);
            self.offset()?;
            self.expect(',')?;
            self.word()?;
            let caller = [self.integer()?, self.integer()?, self.integer()?];
            inlined = Some((label.into(), self.positions.get(&caller).copied()));
        }
        let index = self.module.positions.len() as u32;
        self.module.positions.push(SourcePosition {
            file: place[0] as u32,
            line: place[1] as u32,
            inlined,
        });
        self.positions.insert(place, index);
        Ok(index)
    }

    /// Of the debug sections only the strings are kept.
    fn section(&mut self) -> Result<()> {
        if self.word()? != ".debug_str" {
            return self.skip_past('}');
        }
        self.expect('{')?;
        let mut label = "";
        while !self.accept('}') {
            match self.lexer.advance() {
                Token::Word(word) if self.accept(':') => label = word,
                Token::Number(digits) => {
                    let character = digits
                        .parse::<u8>()
                        .ok()
                        .filter(|&byte| byte != 0)
                        .map(char::from);
                    self.module
                        .strings
                        .entry(label.into())
                        .or_default()
                        .extend(character);
                }
                Token::End => return self.error("expected `}`"),
                _ => {}
            }
        }
        Ok(())
    }

    fn alias(&mut self) -> Result<()> {
        let (name, (), target) = (self.word()?, self.expect(',')?, self.word()?);
        self.module.functions.push(PtxFunction {
            name: name.into(),
            alias_of: Some(target.into()),
            ..PtxFunction::default()
        });
        self.expect(';')
    }

    fn function(&mut self, is_kernel: bool, linkage: Linkage) -> Result<()> {
        (self.function, self.names) = (
            PtxFunction {
                is_kernel,
                linkage,
                ..PtxFunction::default()
            },
            body::Names::default(),
        );
        if self.accept_token(Token::Word(".attribute")) {
            self.skip_past(')')?;
        }
        self.function.results = self.parameters()?;
        self.function.name = self.word()?.into();
        self.function.parameters = self.parameters()?;
        while let Some(directive) = self.directive() {
            let mut numbers = Vec::new();
            while matches!(self.lexer.token, Token::Number(_)) || self.accept(',') {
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
        self.names = body::Names::default();
        Ok(())
    }

    fn parameters(&mut self) -> Result<std::ops::Range<usize>> {
        let first = self.function.variables.len();
        if self.accept('(') {
            self.list(')', |parser| {
                let Some(directive) = parser.directive() else {
                    return parser.error("expected `.param`");
                };
                let template = parser.variable_type(directive, Linkage::Internal)?;
                parser
                    .variable(&template)
                    .map(|(name, variable)| parser.declare_variable(name, variable))
            })?;
        }
        Ok(first..self.function.variables.len())
    }

    /// Everything before a variable's name. Directives may be run together, as in `.reg.b32`.
    fn variable_type(&mut self, first: &'a str, linkage: Linkage) -> Result<PtxVariable> {
        let (mut space, mut element, mut alignment, mut width, mut is_managed) =
            (None, None, 0, 1, false);
        let (mut next, mut is_about_target) = (Some(first), false);
        while let Some(directives) = next {
            for directive in directives.split('.') {
                match directive {
                    "align" if is_about_target => _ = self.integer()?,
                    "align" => alignment = self.integer()?,
                    "ptr" => is_about_target = true,
                    "v2" | "v4" => width = if directive == "v2" { 2 } else { 4 },
                    "texref" | "surfref" | "samplerref" => {
                        element = Some(ScalarType::new(TypeClass::Bits, 64))
                    }
                    "attribute" => {
                        self.expect('(')?;
                        is_managed |= self.word()? == ".managed";
                        self.skip_past(')')?;
                    }
                    _ if let Some(named) = SpaceName::named(directive) => {
                        space = space.or(Some(named.space()))
                    }
                    _ if let Some(named) = ScalarType::named(directive) => element = Some(named),
                    _ => return self.error(format!("`.{directive}` is not supported here")),
                }
            }
            next = self.directive();
        }
        let Some((space, element)) = space.zip(element).filter(|_| alignment <= 1 << 20) else {
            return self.error("a declaration needs a state space, a type and a sane alignment");
        };
        let (name, size) = (String::new(), element.size() * width);
        Ok(PtxVariable {
            name,
            space,
            linkage,
            element,
            alignment: alignment.max(size),
            size,
            is_managed,
            initial: Vec::new(),
        })
    }

    fn variable(&mut self, template: &PtxVariable) -> Result<(&'a str, PtxVariable)> {
        let name = self.word()?;
        let mut variable = PtxVariable {
            name: name.into(),
            ..template.clone()
        };
        while self.accept('[') {
            let length = if self.lexer.token == Token::Mark(']') {
                0
            } else {
                self.integer()?
            };
            variable.size = variable.size.saturating_mul(length);
            self.expect(']')?;
        }
        if self.accept('=') {
            let mut pending = vec![self.operand()?];
            while let Some(operand) = pending.pop() {
                match operand {
                    PtxOperand::List(members) => pending.extend(members.into_iter().rev()),
                    single => variable.initial.push(single),
                }
            }
            variable.size = variable
                .size
                .max(variable.initial.len() as u64 * variable.element.size());
        }
        if variable.size > VARIABLE_LIMIT {
            self.error("a variable is larger than 256 GiB")
        } else {
            Ok((name, variable))
        }
    }

    fn declaration(&mut self, first: &'a str, linkage: Linkage) -> Result<Vec<PtxVariable>> {
        let template = self.variable_type(first, linkage)?;
        self.list(';', |parser| {
            parser.variable(&template).map(|(_, variable)| variable)
        })
    }
}

/// Paths hold `\\`, `\"` and octal escapes.
fn unescape(text: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    while let Some((byte, after)) = match rest {
        [
            b'\\',
            a @ b'0'..=b'3',
            b @ b'0'..=b'7',
            c @ b'0'..=b'7',
            after @ ..,
        ] => Some(((a & 3) << 6 | (b & 7) << 3 | c & 7, after)),
        [b'\\', byte, after @ ..] | [byte, after @ ..] => Some((*byte, after)),
        [] => None,
    } {
        bytes.push(byte);
        rest = after;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
