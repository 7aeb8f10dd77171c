//! The steps of a proof, and the words in which they are kept and handed to the agent.

use super::parts::ProofPart;

/// A step refers to earlier ones by their positions.
pub type StepIndex = u16;

/// How a number compares with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    Less,
    AtMost,
    More,
    AtLeast,
    Equal,
    Unequal,
}

impl Order {
    /// In the order of their numbers.
    pub(super) const ALL: [Self; 6] = [
        Self::Less,
        Self::AtMost,
        Self::More,
        Self::AtLeast,
        Self::Equal,
        Self::Unequal,
    ];

    /// What holds when this does not.
    pub fn opposite(self) -> Self {
        match self {
            Self::Less => Self::AtLeast,
            Self::AtMost => Self::More,
            Self::More => Self::AtMost,
            Self::AtLeast => Self::Less,
            Self::Equal => Self::Unequal,
            Self::Unequal => Self::Equal,
        }
    }

    /// The same with its sides swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::More,
            Self::AtMost => Self::AtLeast,
            Self::More => Self::Less,
            Self::AtLeast => Self::AtMost,
            Self::Equal | Self::Unequal => self,
        }
    }
}

/// A comparison of two numbers of that many bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Relation {
    pub order: Order,
    pub is_unsigned: bool,
    pub bits: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RangeOperation {
    Add,
    Subtract,
    Multiply,
    /// This and the next five know only numbers that are not negative.
    Divide,
    Remainder,
    ShiftRight,
    ShiftLeft,
    Or,
    Xor,
    And,
    /// It rounds down, and keeps the sign.
    SignedShiftRight,
    Least,
    Most,
    /// One or the other.
    Either,
    /// The first, unless there is no second.
    Given,
    /// The first, if the second surely fits in 31 bits and is not negative. Otherwise anything.
    IfSmall,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProofStep {
    Unknown,
    Constant(i64),
    /// Of the grid, the block or the dynamic shared memory.
    Size(u8),
    /// Anything below that size.
    Index(u8),
    Parameter {
        index: u8,
        offset: u16,
        bytes: u8,
    },
    /// The start (0) or the end of the block of one of the kernel's pointers.
    Bound {
        root: u8,
        side: u8,
    },
    Apply(RangeOperation, StepIndex, StepIndex),
    /// Wrapped to this many bits.
    Signed(StepIndex, u8),
    Unsigned(StepIndex, u8),
    /// Those values of the first that can stand in the relation to the second.
    Where(StepIndex, Relation, StepIndex),
    /// How often a loop has turned that goes on while `first + step * turns` stands in the relation
    /// to `bound`.
    Turns {
        first: StepIndex,
        step: StepIndex,
        relation: Relation,
        bound: StepIndex,
    },
    /// The part fails unless the address lies from `low` to `high` and is a multiple of 2 to the
    /// `zeros`.
    Require {
        address: StepIndex,
        low: StepIndex,
        high: StepIndex,
        zeros: u8,
        part: ProofPart,
    },
}

impl RangeOperation {
    /// In the order of their numbers.
    pub(super) const ALL: [Self; 16] = [
        Self::Add,
        Self::Subtract,
        Self::Multiply,
        Self::Divide,
        Self::Remainder,
        Self::ShiftRight,
        Self::ShiftLeft,
        Self::Or,
        Self::Xor,
        Self::And,
        Self::SignedShiftRight,
        Self::Least,
        Self::Most,
        Self::Either,
        Self::Given,
        Self::IfSmall,
    ];
}

impl Relation {
    /// The order is in the bits below the first of these, and the width in those from the second.
    const UNSIGNED: u16 = 1 << 3;
    const WIDTH_SHIFT: u16 = 4;

    fn to_field(self) -> u16 {
        let sign = if self.is_unsigned { Self::UNSIGNED } else { 0 };
        self.order as u16 | sign | u16::from(self.bits) << Self::WIDTH_SHIFT
    }

    fn from_field(field: u16) -> Self {
        let order = usize::from(field % Self::UNSIGNED);
        Self {
            order: Order::ALL[order % Order::ALL.len()],
            is_unsigned: field & Self::UNSIGNED != 0,
            bits: (field >> Self::WIDTH_SHIFT) as u8,
        }
    }
}

/// The first word of each kind of step.
mod tag {
    pub(super) const UNKNOWN: u64 = 0;
    pub(super) const CONSTANT: u64 = 1;
    pub(super) const SIZE: u64 = 2;
    pub(super) const INDEX: u64 = 3;
    pub(super) const PARAMETER: u64 = 4;
    pub(super) const BOUND: u64 = 5;
    pub(super) const APPLY: u64 = 6;
    pub(super) const SIGNED: u64 = 7;
    pub(super) const UNSIGNED: u64 = 8;
    pub(super) const WHERE: u64 = 9;
    pub(super) const TURNS: u64 = 10;
    pub(super) const REQUIRE: u64 = 11;
}

impl ProofStep {
    /// A launch's sizes are numbered: the grid's three from 0, and the block's three from this.
    pub const BLOCK: u8 = 3;
    pub const DYNAMIC_SHARED: u8 = 6;

    /// Whether it reads something of the launch.
    pub fn is_input(self) -> bool {
        matches!(
            self,
            Self::Size(_) | Self::Index(_) | Self::Parameter { .. } | Self::Bound { .. }
        )
    }

    /// Gives each earlier step that it refers to.
    pub fn visit_sources(&mut self, visit: impl FnMut(&mut StepIndex)) {
        match self {
            Self::Apply(_, first, second) | Self::Where(first, _, second) => {
                [first, second].into_iter().for_each(visit)
            }
            Self::Signed(value, _) | Self::Unsigned(value, _) => {
                [value].into_iter().for_each(visit)
            }
            Self::Turns {
                first, step, bound, ..
            } => [first, step, bound].into_iter().for_each(visit),
            Self::Require {
                address, low, high, ..
            } => [address, low, high].into_iter().for_each(visit),
            Self::Unknown
            | Self::Constant(_)
            | Self::Size(_)
            | Self::Index(_)
            | Self::Parameter { .. }
            | Self::Bound { .. } => {}
        }
    }

    /// A tag, and then a constant or four fields of 16 bits.
    pub fn to_words(self) -> [u64; 2] {
        let (tag, fields): (u64, [u16; 4]) = match self {
            Self::Unknown => (tag::UNKNOWN, [0; 4]),
            Self::Constant(value) => return [tag::CONSTANT, value as u64],
            Self::Size(index) => (tag::SIZE, [index.into(), 0, 0, 0]),
            Self::Index(index) => (tag::INDEX, [index.into(), 0, 0, 0]),
            Self::Parameter {
                index,
                offset,
                bytes,
            } => (tag::PARAMETER, [index.into(), offset, bytes.into(), 0]),
            Self::Bound { root, side } => (tag::BOUND, [root.into(), side.into(), 0, 0]),
            Self::Apply(operation, left, right) => (tag::APPLY, [operation as u16, left, right, 0]),
            Self::Signed(value, bits) => (tag::SIGNED, [value, bits.into(), 0, 0]),
            Self::Unsigned(value, bits) => (tag::UNSIGNED, [value, bits.into(), 0, 0]),
            Self::Where(value, relation, other) => {
                (tag::WHERE, [value, relation.to_field(), other, 0])
            }
            Self::Turns {
                first,
                step,
                relation,
                bound,
            } => (tag::TURNS, [first, step, relation.to_field(), bound]),
            Self::Require {
                address,
                low,
                high,
                zeros,
                part,
            } => {
                let both = u16::from_le_bytes([zeros, part.0]);
                (tag::REQUIRE, [address, low, high, both])
            }
        };
        let [first, second, third, fourth] = fields.map(u64::from);
        [tag, first | second << 16 | third << 32 | fourth << 48]
    }

    #[inline(always)]
    pub fn from_words([tag, word]: [u64; 2]) -> Self {
        let [first, second, third, fourth] = [0, 16, 32, 48].map(|shift| (word >> shift) as u16);
        match tag {
            tag::CONSTANT => Self::Constant(word as i64),
            tag::SIZE => Self::Size(first as u8),
            tag::INDEX => Self::Index(first as u8),
            tag::PARAMETER => Self::Parameter {
                index: first as u8,
                offset: second,
                bytes: third as u8,
            },
            tag::BOUND => Self::Bound {
                root: first as u8,
                side: second as u8,
            },
            tag::APPLY => {
                let operation = usize::from(first) % RangeOperation::ALL.len();
                Self::Apply(RangeOperation::ALL[operation], second, third)
            }
            tag::SIGNED => Self::Signed(first, second as u8),
            tag::UNSIGNED => Self::Unsigned(first, second as u8),
            tag::WHERE => Self::Where(first, Relation::from_field(second), third),
            tag::TURNS => Self::Turns {
                first,
                step: second,
                relation: Relation::from_field(third),
                bound: fourth,
            },
            tag::REQUIRE => Self::Require {
                address: first,
                low: second,
                high: third,
                zeros: fourth as u8,
                part: ProofPart((fourth >> 8) as u8),
            },
            _ => Self::Unknown,
        }
    }
}
