//! Parses a function's body, and resolves its registers, variables and labels.

use std::collections::HashMap;

use super::operands::NESTING_LIMIT;
use super::{Parser, Result};
use crate::ir::{ControlFlow, Guard, SpecialRegister};
use crate::ir::{Instruction, Linkage, PtxOperand, PtxRegister, PtxVariable, ScalarType};
use crate::lexer::Token;

#[derive(Default)]
struct Scope<'a> {
    names: HashMap<&'a str, PtxOperand>,
    /// `%r<N>` declares many registers, which get their numbers only when they are used.
    ranges: HashMap<&'a str, (u64, ScalarType)>,
    labels: HashMap<&'a str, PtxOperand>,
    first_instruction: usize,
}

#[derive(Default)]
pub(super) struct Names<'a> {
    scopes: Vec<Scope<'a>>,
}

impl<'a> Parser<'a> {
    fn scope(&mut self) -> &mut Scope<'a> {
        if self.names.scopes.is_empty() {
            self.names.scopes.push(Scope::default());
        }
        let last = self.names.scopes.len() - 1;
        &mut self.names.scopes[last]
    }

    pub(super) fn declare_variable(&mut self, name: &'a str, variable: PtxVariable) {
        let operand = PtxOperand::Variable(self.function.variables.len() as u32, 0);
        self.scope().names.insert(name, operand);
        self.function.variables.push(variable);
    }

    fn declare_register(&mut self, depth: usize, name: &'a str, of_type: ScalarType) -> PtxOperand {
        let operand = PtxOperand::Register(self.function.registers.len() as u32);
        self.function.registers.push(PtxRegister {
            name: name.into(),
            of_type,
        });
        self.names.scopes[depth].names.insert(name, operand.clone());
        operand
    }

    pub(super) fn resolve(&mut self, name: &'a str) -> PtxOperand {
        if let Some(declared) = self.declared(name) {
            return declared;
        }
        if let Some(special) = SpecialRegister::named(name) {
            return PtxOperand::Special(special);
        }
        if let Some((whole, selector)) = name.split_once('.')
            && let Some(PtxOperand::Register(register)) = self.declared(whole)
        {
            return PtxOperand::Selected(register, selector.into());
        }
        PtxOperand::Symbol(name.into(), 0)
    }

    /// The function's own register or variable of this name.
    fn declared(&mut self, name: &'a str) -> Option<PtxOperand> {
        let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
        for (depth, scope) in self.names.scopes.iter().enumerate().rev() {
            if let Some(operand) = scope.names.get(name) {
                return Some(operand.clone());
            } else if let Some(&(count, of_type)) = scope.ranges.get(stem)
                && name[stem.len()..]
                    .parse::<u64>()
                    .is_ok_and(|number| number < count)
            {
                return Some(self.declare_register(depth, name, of_type));
            }
        }
        None
    }

    pub(super) fn body(&mut self) -> Result<()> {
        self.expect('{')?;
        let mut position = None;
        self.scope();
        self.names.scopes.push(Scope::default());
        while self.names.scopes.len() > 1 {
            if self.accept('{') {
                if self.names.scopes.len() > NESTING_LIMIT as usize {
                    return self.error("it is nested more than 64 deep");
                }
                self.names.scopes.push(Scope {
                    first_instruction: self.function.instructions.len(),
                    ..Scope::default()
                });
            } else if self.accept('}') {
                self.close_scope();
            } else if let Some(directive) = self.directive() {
                match directive.split('.').next() {
                    Some("loc") => position = Some(self.position()?),
                    Some("pragma") => {
                        let is_wanted = self.lexer.token == Token::Text("nounroll");
                        self.function
                            .not_unrolled
                            .extend(is_wanted.then_some(self.function.instructions.len()));
                        self.skip_past(';')?;
                    }
                    Some("reg") => self.registers(directive)?,
                    _ => {
                        let template = self.variable_type(directive, Linkage::Internal)?;
                        self.list(';', |it| {
                            it.variable(&template)
                                .map(|(name, variable)| it.declare_variable(name, variable))
                        })?;
                    }
                }
            } else if !self.accept(';') {
                self.statement(position)?;
            }
        }
        self.function.has_body = true;
        Ok(())
    }

    /// A label may be used before it is defined, so labels are filled in at the end of their block.
    fn close_scope(&mut self) {
        let Some(scope) = self
            .names
            .scopes
            .pop()
            .filter(|scope| !scope.labels.is_empty())
        else {
            return;
        };
        let fill = |operand: &mut PtxOperand| {
            if let PtxOperand::Symbol(name, 0) = operand
                && let Some(label) = scope.labels.get(&**name)
            {
                *operand = label.clone();
            }
        };
        let branches = self.function.instructions[scope.first_instruction..].iter_mut();
        for target in branches
            .filter(|it| it.control_flow() == ControlFlow::Branch)
            .filter_map(|it| it.operands.last_mut())
        {
            fill(target);
            if let PtxOperand::List(table) = target {
                table.iter_mut().for_each(fill);
            }
        }
    }

    fn registers(&mut self, first: &'a str) -> Result<()> {
        let Some(of_type) = first
            .strip_prefix("reg.")
            .or_else(|| self.directive())
            .and_then(ScalarType::named)
        else {
            return self.error("a register needs a scalar type");
        };
        self.list(';', |parser| {
            let name = parser.word()?;
            if parser.accept('<') {
                let count = parser.integer()?;
                parser.scope().ranges.insert(name, (count, of_type));
                return parser.expect('>');
            }
            parser.declare_register(parser.names.scopes.len() - 1, name, of_type);
            Ok(())
        })?;
        Ok(())
    }

    fn statement(&mut self, position: Option<u32>) -> Result<()> {
        let start = self.lexer.start;
        let guard = match self.accept('@').then(|| (self.accept('!'), self.word())) {
            Some((is_negated, name)) => match self.resolve(name?) {
                PtxOperand::Register(register) => Some(Guard {
                    register,
                    is_negated,
                }),
                _ => return self.error("a guard must be a register"),
            },
            None => None,
        };
        let mut opcode = self.word()?.to_owned();
        if guard.is_none() && self.lexer.token == Token::Mark(':') {
            let name = &self.lexer.text[start..self.lexer.previous_end];
            self.lexer.advance();
            return self.label(name);
        }
        while let Some(modifier) = self.directive() {
            opcode = opcode + "." + modifier;
        }
        let operands = self.list(';', Self::operand)?;
        self.function.instructions.push(Instruction {
            guard,
            position,
            ..Instruction::from_mnemonic(&opcode, operands)
        });
        Ok(())
    }

    fn label(&mut self, name: &'a str) -> Result<()> {
        const TABLE_LIMIT: usize = 1 << 16;
        let target = if self.accept_token(Token::Word(".branchtargets")) {
            let table = self.list(';', Self::operand)?;
            if table.len() > TABLE_LIMIT {
                return self.error("a branch table is too long");
            } else {
                PtxOperand::List(table)
            }
        } else if matches!(
            self.lexer.token,
            Token::Word(".callprototype" | ".calltargets")
        ) {
            return self.skip_past(';');
        } else {
            PtxOperand::Label(self.function.instructions.len() as u32)
        };
        self.scope().labels.insert(name, target);
        Ok(())
    }
}
