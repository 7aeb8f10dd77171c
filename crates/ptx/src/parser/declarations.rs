//! Parses the declarations of variables.

use super::{ParseResult, PtxParser};
use crate::ir::{Linkage, PtxOperand, PtxVariable, ScalarType, SpaceName};
use crate::lexer::PtxToken;

/// No variable is larger than a GPU's memory, and sums of such sizes can't overflow.
const VARIABLE_LIMIT: u64 = 1 << 38;
const ALIGNMENT_LIMIT: u64 = 1 << 20;

/// What the directives before a variable's name have said so far.
#[derive(Default)]
struct VariableDirectives {
    space: Option<SpaceName>,
    element: Option<ScalarType>,
    vector_width: Option<u64>,
    alignment: u64,
    is_managed: bool,
    /// After `.ptr` they are about what the variable points to.
    are_about_target: bool,
}

impl<'a> PtxParser<'a> {
    /// The variables of the module that one statement declares. `first` is its first directive.
    pub(super) fn declaration(
        &mut self,
        first: &'a str,
        linkage: Linkage,
    ) -> ParseResult<Vec<PtxVariable>> {
        let template = self.variable_type(first, linkage)?;
        self.list(';', |parser| {
            let (_, variable) = parser.variable(&template)?;
            Ok(variable)
        })
    }

    /// Everything before a variable's name. Directives may be run together, as in `.reg.b32`.
    pub(super) fn variable_type(
        &mut self,
        first: &'a str,
        linkage: Linkage,
    ) -> ParseResult<PtxVariable> {
        let mut said = VariableDirectives::default();
        let mut next = Some(first);
        while let Some(directives) = next {
            for directive in directives.split('.') {
                self.variable_directive(directive, &mut said)?;
            }
            next = self.directive();
        }
        let (Some(space), Some(element), ..=ALIGNMENT_LIMIT) =
            (said.space, said.element, said.alignment)
        else {
            return self.error("a declaration needs a state space, a type and a sane alignment");
        };
        let size = element.size() * said.vector_width.unwrap_or(1);
        Ok(PtxVariable {
            name: String::new(),
            space: space.space(),
            linkage,
            element,
            alignment: said.alignment.max(size),
            size,
            is_managed: said.is_managed,
            initial: Vec::new(),
        })
    }

    fn variable_directive(
        &mut self,
        directive: &str,
        said: &mut VariableDirectives,
    ) -> ParseResult<()> {
        match directive {
            "align" => {
                let alignment = self.integer()?;
                if !said.are_about_target {
                    said.alignment = alignment;
                }
            }
            "ptr" => said.are_about_target = true,
            "v2" => said.vector_width = Some(2),
            "v4" => said.vector_width = Some(4),
            "texref" | "surfref" | "samplerref" => said.element = Some(ScalarType::B64),
            "attribute" => {
                self.expect('(')?;
                said.is_managed |= self.word()? == ".managed";
                self.skip_past(')')?;
            }
            _ if let Some(space) = SpaceName::named(directive) => {
                said.space = said.space.or(Some(space));
            }
            _ if let Some(element) = ScalarType::named(directive) => said.element = Some(element),
            _ => return self.error(format!("`.{directive}` is not supported here")),
        }
        Ok(())
    }

    /// Its name, its lengths and its first values.
    pub(super) fn variable(
        &mut self,
        template: &PtxVariable,
    ) -> ParseResult<(&'a str, PtxVariable)> {
        let name = self.word()?;
        let mut variable = PtxVariable {
            name: name.into(),
            ..template.clone()
        };
        while self.accept('[') {
            let length = if self.lexer.token == PtxToken::Mark(']') {
                0
            } else {
                self.integer()?
            };
            variable.size = variable.size.saturating_mul(length);
            self.expect(']')?;
        }
        if self.accept('=') {
            // Nested lists are flattened.
            let mut pending = vec![self.operand()?];
            while let Some(operand) = pending.pop() {
                match operand {
                    PtxOperand::List(members) => pending.extend(members.into_iter().rev()),
                    single => variable.initial.push(single),
                }
            }
            let given = variable.initial.len() as u64 * variable.element.size();
            variable.size = variable.size.max(given);
        }
        if variable.size > VARIABLE_LIMIT {
            return self.error("a variable is larger than 256 GiB");
        }
        Ok((name, variable))
    }
}
