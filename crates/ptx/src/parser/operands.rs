//! Parses operands and the constant expressions in them.

use super::{ParseResult, PtxParser};
use crate::ir::PtxOperand;
use crate::lexer::PtxToken;

pub(super) const NESTING_LIMIT: u32 = 64;

fn number(text: &str) -> Option<PtxOperand> {
    let integer =
        |digits: &str, radix| u64::from_str_radix(digits.trim_end_matches('U'), radix).ok();
    match text.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => integer(digits, 16).map(PtxOperand::Integer),
        Some(("0b" | "0B", digits)) => integer(digits, 2).map(PtxOperand::Integer),
        Some(("0f" | "0F", digits)) => u32::from_str_radix(digits, 16).ok().map(PtxOperand::Single),
        Some(("0d" | "0D", digits)) => integer(digits, 16).map(PtxOperand::Double),
        _ if text.contains(['.', 'e', 'E']) => text
            .parse::<f64>()
            .ok()
            .map(|value| PtxOperand::Double(value.to_bits())),
        _ => integer(text, if text.starts_with('0') { 8 } else { 10 }).map(PtxOperand::Integer),
    }
}

impl PtxParser<'_> {
    pub(super) fn integer(&mut self) -> ParseResult<u64> {
        match self.lexer.advance() {
            PtxToken::Number(text) if let Some(PtxOperand::Integer(value)) = number(text) => {
                Ok(value)
            }
            _ => self.error("expected an integer"),
        }
    }

    /// Any number of `+ N` and `- N`.
    pub(super) fn offset(&mut self) -> ParseResult<i64> {
        let mut total = 0i64;
        while matches!(self.lexer.token, PtxToken::Mark('+' | '-')) {
            let PtxOperand::Integer(term) = self.product()? else {
                return self.error("expected an offset");
            };
            total = total.wrapping_add(term as i64);
        }
        Ok(total)
    }

    pub(super) fn operand(&mut self) -> ParseResult<PtxOperand> {
        let mut operand = self.product()?;
        let offset = self.offset()?;
        match &mut operand {
            PtxOperand::Integer(value) => *value = value.wrapping_add_signed(offset),
            PtxOperand::Variable(_, own) | PtxOperand::Symbol(_, own) => {
                *own = own.wrapping_add(offset)
            }
            _ if offset != 0 => operand = PtxOperand::Sum(operand.into(), offset),
            _ if self.accept('|') => {
                operand = PtxOperand::Pair(operand.into(), self.product()?.into())
            }
            _ => {}
        }
        Ok(operand)
    }

    fn product(&mut self) -> ParseResult<PtxOperand> {
        let mut operand = self.term()?;
        while let PtxOperand::Integer(value) = operand
            && let PtxToken::Mark(mark @ ('*' | '<')) = self.lexer.token
        {
            self.lexer.advance();
            self.accept('<');
            let PtxOperand::Integer(other) = self.term()? else {
                return self.error("expected an integer");
            };
            operand = PtxOperand::Integer(if mark == '*' {
                value.wrapping_mul(other)
            } else {
                value.wrapping_shl(other as u32)
            });
        }
        Ok(operand)
    }

    fn term(&mut self) -> ParseResult<PtxOperand> {
        self.nesting += 1;
        let term = if self.nesting > NESTING_LIMIT {
            self.error("it is nested more than 64 deep")
        } else {
            self.unlimited_term()
        };
        self.nesting -= 1;
        term
    }

    fn unlimited_term(&mut self) -> ParseResult<PtxOperand> {
        Ok(match self.lexer.advance() {
            PtxToken::Mark('+') => self.term()?,
            PtxToken::Mark(mark @ ('-' | '!' | '~')) => match (mark, self.term()?) {
                ('-', PtxOperand::Integer(value)) => PtxOperand::Integer(value.wrapping_neg()),
                ('-', PtxOperand::Single(bits)) => PtxOperand::Single(bits ^ 1 << 31),
                ('-', PtxOperand::Double(bits)) => PtxOperand::Double(bits ^ 1 << 63),
                ('~', PtxOperand::Integer(value)) => PtxOperand::Integer(!value),
                ('!', PtxOperand::Register(register)) => PtxOperand::Not(register),
                _ => return self.error(format!("`{mark}` can't be applied to that")),
            },
            PtxToken::Mark('{') => PtxOperand::List(self.list('}', Self::operand)?),
            PtxToken::Mark('(') => match self.list(')', Self::operand)? {
                members if let [PtxOperand::Integer(value)] = members[..] => {
                    PtxOperand::Integer(value)
                }
                members => PtxOperand::List(members),
            },
            PtxToken::Mark('[') => {
                match <[PtxOperand; 1]>::try_from(self.list(']', Self::operand)?) {
                    Ok([PtxOperand::Sum(base, offset)]) => PtxOperand::Address(base, offset),
                    Ok([PtxOperand::Variable(variable, offset)]) => {
                        PtxOperand::Address(PtxOperand::Variable(variable, 0).into(), offset)
                    }
                    Ok([PtxOperand::Symbol(name, offset)]) => {
                        PtxOperand::Address(PtxOperand::Symbol(name, 0).into(), offset)
                    }
                    Ok([base]) => PtxOperand::Address(base.into(), 0),
                    Err(members) => PtxOperand::Indexed(members),
                }
            }
            PtxToken::Number(text) => match number(text) {
                Some(PtxOperand::Integer(mask)) if self.accept('(') => {
                    let address = self.operand()?;
                    self.expect(')')?;
                    PtxOperand::ByteOf(address.into(), (mask.trailing_zeros() / 8 % 8) as u8)
                }
                Some(number) => number,
                None => return self.error(format!("`{text}` is not a number")),
            },
            PtxToken::Word("_") => PtxOperand::Sink,
            PtxToken::Word("WARP_SZ") => PtxOperand::Integer(32),
            PtxToken::Word("generic") if self.accept('(') => {
                let address = self.operand()?;
                self.expect(')')?;
                address
            }
            PtxToken::Word(name) => self.resolve(name),
            _ => return self.error("expected an operand"),
        })
    }
}
