//! The parts of a proof, each of which stands for some of a kernel's accesses.

/// A number below [`ProofPart::COUNT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProofPart(pub u8);

impl ProofPart {
    pub const COUNT: usize = 64;
    /// The accesses about which the proof says nothing. If there are any, it always fails.
    pub const UNPROVABLE: Self = Self(Self::COUNT as u8 - 1);

    fn bit(self) -> u64 {
        1 << (usize::from(self.0) % Self::COUNT)
    }
}

/// A set, with a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(
    not(agent_image),
    derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)
)]
#[repr(transparent)]
pub struct ProofParts(pub u64);

impl ProofParts {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);

    pub fn with(self, part: ProofPart) -> Self {
        Self(self.0 | part.bit())
    }

    pub fn has(self, part: ProofPart) -> bool {
        self.0 & part.bit() != 0
    }

    pub fn covers(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn complement(self) -> Self {
        Self(!self.0)
    }
}
