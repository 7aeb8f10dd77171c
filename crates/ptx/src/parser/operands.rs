//! Parses operands and the constant expressions in them.

use super::{Parser, Result};
use crate::Operand;
use crate::lexer::Token;

pub(super) const NESTING_LIMIT: u32 = 64;

fn number(text: &str) -> Option<Operand> {
    let integer =
        |digits: &str, radix| u64::from_str_radix(digits.trim_end_matches('U'), radix).ok();
    match text.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => integer(digits, 16).map(Operand::Integer),
        Some(("0b" | "0B", digits)) => integer(digits, 2).map(Operand::Integer),
        Some(("0f" | "0F", digits)) => u32::from_str_radix(digits, 16).ok().map(Operand::Single),
        Some(("0d" | "0D", digits)) => integer(digits, 16).map(Operand::Double),
        _ if text.contains(['.', 'e', 'E']) => text
            .parse::<f64>()
            .ok()
            .map(|value| Operand::Double(value.to_bits())),
        _ => integer(text, if text.starts_with('0') { 8 } else { 10 }).map(Operand::Integer),
    }
}

impl Parser<'_> {
    pub(super) fn integer(&mut self) -> Result<u64> {
        match self.lexer.advance() {
            Token::Number(text) if let Some(Operand::Integer(value)) = number(text) => Ok(value),
            _ => self.error("expected an integer"),
        }
    }

    /// Any number of `+ N` and `- N`.
    pub(super) fn offset(&mut self) -> Result<i64> {
        let mut total = 0i64;
        while matches!(self.lexer.token, Token::Mark('+' | '-')) {
            let Operand::Integer(term) = self.product()? else {
                return self.error("expected an offset");
            };
            total = total.wrapping_add(term as i64);
        }
        Ok(total)
    }

    pub(super) fn operand(&mut self) -> Result<Operand> {
        let mut operand = self.product()?;
        let offset = self.offset()?;
        match &mut operand {
            Operand::Integer(value) => *value = value.wrapping_add_signed(offset),
            Operand::Variable(_, own) | Operand::Symbol(_, own) => *own = own.wrapping_add(offset),
            _ if offset != 0 => operand = Operand::Sum(operand.into(), offset),
            _ if self.accept('|') => {
                operand = Operand::Pair(operand.into(), self.product()?.into())
            }
            _ => {}
        }
        Ok(operand)
    }

    fn product(&mut self) -> Result<Operand> {
        let mut operand = self.term()?;
        while let Operand::Integer(value) = operand
            && let Token::Mark(mark @ ('*' | '<')) = self.lexer.token
        {
            self.lexer.advance();
            self.accept('<');
            let Operand::Integer(other) = self.term()? else {
                return self.error("expected an integer");
            };
            operand = Operand::Integer(if mark == '*' {
                value.wrapping_mul(other)
            } else {
                value.wrapping_shl(other as u32)
            });
        }
        Ok(operand)
    }

    fn term(&mut self) -> Result<Operand> {
        self.nesting += 1;
        let term = if self.nesting > NESTING_LIMIT {
            self.error("it is nested more than 64 deep")
        } else {
            self.unlimited_term()
        };
        self.nesting -= 1;
        term
    }

    fn unlimited_term(&mut self) -> Result<Operand> {
        Ok(match self.lexer.advance() {
            Token::Mark('+') => self.term()?,
            Token::Mark(mark @ ('-' | '!' | '~')) => match (mark, self.term()?) {
                ('-', Operand::Integer(value)) => Operand::Integer(value.wrapping_neg()),
                ('-', Operand::Single(bits)) => Operand::Single(bits ^ 1 << 31),
                ('-', Operand::Double(bits)) => Operand::Double(bits ^ 1 << 63),
                ('~', Operand::Integer(value)) => Operand::Integer(!value),
                ('!', Operand::Register(register)) => Operand::Not(register),
                _ => return self.error(format!("`{mark}` can't be applied to that")),
            },
            Token::Mark('{') => Operand::List(self.list('}', Self::operand)?),
            Token::Mark('(') => match self.list(')', Self::operand)? {
                members if let [Operand::Integer(value)] = members[..] => Operand::Integer(value),
                members => Operand::List(members),
            },
            Token::Mark('[') => match <[Operand; 1]>::try_from(self.list(']', Self::operand)?) {
                Ok([Operand::Sum(base, offset)]) => Operand::Address(base, offset),
                Ok([Operand::Variable(variable, offset)]) => {
                    Operand::Address(Operand::Variable(variable, 0).into(), offset)
                }
                Ok([Operand::Symbol(name, offset)]) => {
                    Operand::Address(Operand::Symbol(name, 0).into(), offset)
                }
                Ok([base]) => Operand::Address(base.into(), 0),
                Err(members) => Operand::Indexed(members),
            },
            Token::Number(text) => match number(text) {
                Some(Operand::Integer(mask)) if self.accept('(') => {
                    let address = self.operand()?;
                    self.expect(')')?;
                    Operand::ByteOf(address.into(), (mask.trailing_zeros() / 8 % 8) as u8)
                }
                Some(number) => number,
                None => return self.error(format!("`{text}` is not a number")),
            },
            Token::Word("_") => Operand::Sink,
            Token::Word("WARP_SZ") => Operand::Integer(32),
            Token::Word("generic") if self.accept('(') => {
                let address = self.operand()?;
                self.expect(')')?;
                address
            }
            Token::Word(name) => self.resolve(name),
            _ => return self.error("expected an operand"),
        })
    }
}
