//! One instruction.

use super::modifiers::{Modifier, Modifiers};
use super::opcode::Opcode;
use super::operand::PtxOperand;

/// No opcode is spelled with more words.
const OPCODE_WORDS: usize = 4;

/// `@p` or `@!p`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    pub register: u32,
    pub is_negated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub guard: Option<Guard>,
    pub opcode: Opcode,
    pub modifiers: Modifiers,
    /// In the order in which they are written.
    pub operands: Vec<PtxOperand>,
    /// An index into the module's positions.
    pub position: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct CallOperands<'a> {
    pub results: &'a [PtxOperand],
    /// A symbol, or a register that holds a function's address.
    pub callee: &'a PtxOperand,
    pub arguments: &'a [PtxOperand],
}

impl Instruction {
    pub fn new(opcode: Opcode, modifiers: Modifiers, operands: Vec<PtxOperand>) -> Self {
        Self {
            guard: None,
            opcode,
            modifiers,
            operands,
            position: None,
        }
    }

    /// From an opcode with its modifiers, such as `ld.global.f32`.
    pub(crate) fn from_mnemonic(mnemonic: &str, operands: Vec<PtxOperand>) -> Self {
        let mut opcode = Opcode::Unknown;
        let mut opcode_words = 0;
        let dots = mnemonic.match_indices('.').map(|(position, _)| position);
        let word_ends = dots.chain([mnemonic.len()]);
        for (end, count) in word_ends.zip(1..=OPCODE_WORDS) {
            if let Some(longer) = Opcode::named(&mnemonic[..end]) {
                opcode = longer;
                opcode_words = count;
            }
        }
        let words = mnemonic.split('.').skip(opcode_words);
        let modifiers = words.map(|word| match opcode {
            Opcode::Unknown => Modifier::Other(word.into()),
            known => Modifier::named(word, known),
        });
        Self::new(opcode, modifiers.collect(), operands)
    }

    /// The opcode with its modifiers, as PTX writes them. It is for printing, never for deciding.
    pub fn mnemonic(&self) -> String {
        let opcode = self.opcode.spelling().map(String::from);
        let modifiers = self.modifiers.iter().map(Modifier::to_string);
        let words: Vec<_> = opcode.into_iter().chain(modifiers).collect();
        words.join(".")
    }

    pub fn call_operands(&self) -> Option<CallOperands<'_>> {
        if self.opcode != Opcode::Call {
            return None;
        }
        let (results, rest) = match self.operands.as_slice() {
            [PtxOperand::List(results), rest @ ..] => (results.as_slice(), rest),
            rest => (&[][..], rest),
        };
        let arguments = match rest.get(1) {
            Some(PtxOperand::List(arguments)) => arguments.as_slice(),
            _ => &[],
        };
        Some(CallOperands {
            results,
            callee: rest.first()?,
            arguments,
        })
    }

    /// Of a shuffle, a vote or a warp's barrier: the lanes that take part.
    pub fn member_mask(&self) -> Option<&super::PtxOperand> {
        let has_members = match self.opcode {
            Opcode::BarWarpSync => true,
            Opcode::Shfl | Opcode::Vote | Opcode::Match | Opcode::Redux => {
                self.modifiers.has(super::Flag::Sync)
            }
            _ => false,
        };
        self.operands.last().filter(|_| has_members)
    }

    /// Whether it is the call that a failed `assert` makes.
    pub fn is_assert(&self) -> bool {
        let callee = self.call_operands().map(|call| call.callee);
        matches!(callee, Some(PtxOperand::Symbol(name, _)) if &**name == "__assertfail")
    }
}
