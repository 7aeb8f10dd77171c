//! Parses a function's body, and resolves its registers, variables and labels.

use std::collections::HashMap;

use super::operands::NESTING_LIMIT;
use super::{ParseResult, PtxParser};
use crate::ir::{
    ControlFlow, Guard, Instruction, Linkage, PtxOperand, PtxRegister, PtxVariable, ScalarType,
    SpecialRegister,
};
use crate::lexer::PtxToken;

const BRANCH_TABLE_LIMIT: usize = 1 << 16;

/// `%r<N>` declares many registers, which get their numbers only when they are used.
#[derive(Clone, Copy)]
struct RegisterRange {
    count: u64,
    of_type: ScalarType,
}

/// What one pair of braces declares.
#[derive(Default)]
pub(super) struct NameScope<'a> {
    names: HashMap<&'a str, PtxOperand>,
    ranges: HashMap<&'a str, RegisterRange>,
    labels: HashMap<&'a str, PtxOperand>,
    first_instruction: usize,
}

impl NameScope<'_> {
    fn fill_in_label(&self, operand: &mut PtxOperand) {
        if let PtxOperand::Symbol(name, 0) = operand
            && let Some(label) = self.labels.get(&**name)
        {
            *operand = label.clone();
        }
    }
}

impl<'a> PtxParser<'a> {
    /// The innermost. The outermost holds the parameters, and is made when it is first needed.
    fn scope(&mut self) -> &mut NameScope<'a> {
        if self.scopes.is_empty() {
            self.scopes.push(NameScope::default());
        }
        let last = self.scopes.len() - 1;
        &mut self.scopes[last]
    }

    /// Parses and declares one of the function's variables.
    pub(super) fn own_variable(&mut self, template: &PtxVariable) -> ParseResult<()> {
        let (name, variable) = self.variable(template)?;
        let operand = PtxOperand::Variable(self.function.variables.len() as u32, 0);
        self.scope().names.insert(name, operand);
        self.function.variables.push(variable);
        Ok(())
    }

    fn declare_register(&mut self, depth: usize, name: &'a str, of_type: ScalarType) -> PtxOperand {
        let operand = PtxOperand::Register(self.function.registers.len() as u32);
        self.function.registers.push(PtxRegister {
            name: name.into(),
            of_type,
        });
        self.scopes[depth].names.insert(name, operand.clone());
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
        let stem = name.trim_end_matches(|character: char| character.is_ascii_digit());
        for (depth, scope) in self.scopes.iter().enumerate().rev() {
            if let Some(operand) = scope.names.get(name) {
                return Some(operand.clone());
            }
            if let Some(&range) = scope.ranges.get(stem)
                && let Ok(number) = name[stem.len()..].parse::<u64>()
                && number < range.count
            {
                return Some(self.declare_register(depth, name, range.of_type));
            }
        }
        None
    }

    pub(super) fn body(&mut self) -> ParseResult<()> {
        self.expect('{')?;
        let outside = self.scopes.len();
        self.open_scope()?;
        let mut position = None;
        while self.scopes.len() > outside {
            if self.accept('{') {
                self.open_scope()?;
            } else if self.accept('}') {
                self.close_scope();
            } else if let Some(directive) = self.directive() {
                match directive.split('.').next() {
                    Some("loc") => position = Some(self.position()?),
                    Some("pragma") => self.pragma()?,
                    Some("reg") => self.registers(directive)?,
                    _ => {
                        let template = self.variable_type(directive, Linkage::Internal)?;
                        self.list(';', |parser| parser.own_variable(&template))?;
                    }
                }
            } else if !self.accept(';') {
                self.statement(position)?;
            }
        }
        self.function.has_body = true;
        Ok(())
    }

    fn pragma(&mut self) -> ParseResult<()> {
        if self.lexer.token == PtxToken::Text("nounroll") {
            let next = self.function.instructions.len();
            self.function.not_unrolled.push(next);
        }
        self.skip_past(';')
    }

    fn open_scope(&mut self) -> ParseResult<()> {
        if self.scopes.len() > NESTING_LIMIT as usize {
            return self.error("it is nested more than 64 deep");
        }
        self.scopes.push(NameScope {
            first_instruction: self.function.instructions.len(),
            ..NameScope::default()
        });
        Ok(())
    }

    /// A label may be used before it is defined, so labels are filled in at the end of their block.
    fn close_scope(&mut self) {
        let Some(scope) = self.scopes.pop() else {
            return;
        };
        if scope.labels.is_empty() {
            return;
        }
        for instruction in &mut self.function.instructions[scope.first_instruction..] {
            if instruction.control_flow() == ControlFlow::Branch
                && let Some(target) = instruction.operands.last_mut()
            {
                scope.fill_in_label(target);
                if let PtxOperand::List(table) = target {
                    for entry in table {
                        scope.fill_in_label(entry);
                    }
                }
            }
        }
    }

    fn registers(&mut self, first: &'a str) -> ParseResult<()> {
        let type_name = first.strip_prefix("reg.").or_else(|| self.directive());
        let Some(of_type) = type_name.and_then(ScalarType::named) else {
            return self.error("a register needs a scalar type");
        };
        self.list(';', |parser| {
            let name = parser.word()?;
            if parser.accept('<') {
                let count = parser.integer()?;
                parser
                    .scope()
                    .ranges
                    .insert(name, RegisterRange { count, of_type });
                return parser.expect('>');
            }
            parser.declare_register(parser.scopes.len() - 1, name, of_type);
            Ok(())
        })?;
        Ok(())
    }

    /// An instruction or a label.
    fn statement(&mut self, position: Option<u32>) -> ParseResult<()> {
        let guard = self.guard()?;
        let first_word = self.word()?;
        if guard.is_none() && self.accept(':') {
            return self.label(first_word);
        }
        // There may be blanks before a modifier.
        let mut mnemonic = first_word.to_owned();
        while let Some(modifier) = self.directive() {
            mnemonic.extend([".", modifier]);
        }
        let operands = self.list(';', Self::operand)?;
        self.function.instructions.push(Instruction {
            guard,
            position,
            ..Instruction::from_mnemonic(&mnemonic, operands)
        });
        Ok(())
    }

    fn guard(&mut self) -> ParseResult<Option<Guard>> {
        if !self.accept('@') {
            return Ok(None);
        }
        let is_negated = self.accept('!');
        let name = self.word()?;
        match self.resolve(name) {
            PtxOperand::Register(register) => Ok(Some(Guard {
                register,
                is_negated,
            })),
            _ => self.error("a guard must be a register"),
        }
    }

    fn label(&mut self, name: &'a str) -> ParseResult<()> {
        let target = match self.lexer.token {
            PtxToken::Word(".callprototype" | ".calltargets") => return self.skip_past(';'),
            PtxToken::Word(".branchtargets") => {
                self.lexer.advance();
                let table = self.list(';', Self::operand)?;
                if table.len() > BRANCH_TABLE_LIMIT {
                    return self.error("a branch table is too long");
                }
                PtxOperand::List(table)
            }
            _ => PtxOperand::Label(self.function.instructions.len() as u32),
        };
        self.scope().labels.insert(name, target);
        Ok(())
    }
}
