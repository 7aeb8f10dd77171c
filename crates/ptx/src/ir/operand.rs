//! What instructions work on.

use super::special::SpecialRegister;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PtxOperand {
    /// An index into the function's registers.
    Register(u32),
    /// `!p`
    Not(u32),
    /// Some bytes of a register, as in a video instruction's `a.h0`.
    Selected(u32, Box<str>),
    Special(SpecialRegister),
    Integer(u64),
    /// As bits, so that a NaN keeps them.
    Single(u32),
    Double(u64),
    /// One of the function's own variables, and an offset.
    Variable(u32, i64),
    /// A name from outside the function, and an offset.
    Symbol(Box<str>, i64),
    /// `a+4` without brackets, where `a` is a register.
    Sum(Box<PtxOperand>, i64),
    /// In an initialiser: one byte of a symbol's address, counted from the lowest.
    ByteOf(Box<PtxOperand>, u8),
    /// `[base+offset]`
    Address(Box<PtxOperand>, i64),
    /// `{a, b}`, `(a, b)`, or a table of labels.
    List(Vec<PtxOperand>),
    /// A texture's or a tensor's `[a, b]`.
    Indexed(Vec<PtxOperand>),
    /// `a|b`
    Pair(Box<PtxOperand>, Box<PtxOperand>),
    /// The index of the instruction that follows it.
    Label(u32),
    /// `_`
    Sink,
}

impl PtxOperand {
    /// The operand itself, or the members of a list or a pair.
    pub fn parts(&self) -> Vec<&Self> {
        match self {
            Self::List(members) => members.iter().collect(),
            Self::Pair(first, second) => vec![first, second],
            single => vec![single],
        }
    }

    pub fn register(&self) -> Option<u32> {
        match self {
            Self::Register(register) => Some(*register),
            _ => None,
        }
    }

    /// Whether it is written in square brackets.
    pub fn names_memory(&self) -> bool {
        matches!(self, Self::Address(..) | Self::Indexed(_))
    }

    /// Visits each operand in it that holds no other.
    pub(crate) fn visit_leaves<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        match self {
            Self::Address(inner, _) | Self::Sum(inner, _) | Self::ByteOf(inner, _) => {
                inner.visit_leaves(visit);
            }
            Self::List(members) | Self::Indexed(members) => {
                for member in members {
                    member.visit_leaves(visit);
                }
            }
            Self::Pair(first, second) => {
                first.visit_leaves(visit);
                second.visit_leaves(visit);
            }
            leaf => visit(leaf),
        }
    }

    pub(crate) fn collect_registers(&self, registers: &mut Vec<u32>) {
        self.visit_leaves(&mut |leaf| {
            if let Self::Register(register) | Self::Not(register) | Self::Selected(register, _) =
                leaf
            {
                registers.push(*register);
            }
        });
    }
}
