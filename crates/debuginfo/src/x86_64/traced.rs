//! What is known about where a value came from.

use super::naming::ValueName;
use crate::address::CodeAddress;
use crate::space::ReadMemory;

#[derive(Clone, Default)]
pub struct TracedValue {
    pub value: Option<u64>,
    /// The value of the pointer in it, before any offset was added.
    pub base: Option<u64>,
    /// An offset that varies was added to it.
    pub is_indexed: bool,
    /// The rest is about that pointer.
    pub name: Option<ValueName>,
    pub names: Vec<String>,
    pub held_at: Vec<u64>,
    /// The instruction that read it from memory that other code can write.
    pub read_at: Option<CodeAddress>,
    pub source: ValueSource,
}

#[derive(Clone, Default)]
pub enum ValueSource {
    Constant {
        pc: CodeAddress,
    },
    /// Narrow or scaled, so not a pointer.
    Number,
    /// The address of a local or a global.
    Address,
    Returned {
        pc: CodeAddress,
        callee: Option<String>,
    },
    Unset {
        slot: u64,
    },
    Stored {
        slot: u64,
    },
    /// Read through another pointer.
    Loaded(Box<TracedValue>),
    #[default]
    Unknown,
}

/// How much a value looks like the pointer in a sum, least first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    Number,
    Constant,
    Unknown,
    ReadableAddress,
    DeclaredPointer,
}

impl TracedValue {
    pub(super) fn new(value: Option<u64>, source: ValueSource) -> Self {
        Self {
            value,
            base: value,
            source,
            ..Self::default()
        }
    }

    pub(super) fn unknown(value: Option<u64>) -> Self {
        Self::new(value, ValueSource::Unknown)
    }

    /// The same pointer, with a constant added.
    pub(super) fn moved_by(self, distance: u64) -> Self {
        let value = self.value.map(|value| value.wrapping_add(distance));
        Self { value, ..self }
    }

    /// The same pointer, with an offset that varies, which makes it this value.
    pub(super) fn indexed_to(self, value: Option<u64>) -> Self {
        Self {
            value,
            is_indexed: true,
            ..self
        }
    }

    /// The sum, which goes on as the trail of whichever part is the pointer.
    pub(super) fn plus(self, other: Self, memory: &dyn ReadMemory) -> Self {
        let parts = self.value.zip(other.value);
        let value = parts.map(|(first, second)| first.wrapping_add(second));
        match (self.likeness(memory), other.likeness(memory)) {
            (Likeness::Number, Likeness::Number) => Self::new(value, ValueSource::Number),
            (first, second) if first > second => self.indexed_to(value),
            (first, second) if first < second => other.indexed_to(value),
            _ => Self {
                value,
                ..Self::default()
            },
        }
    }

    fn likeness(&self, memory: &dyn ReadMemory) -> Likeness {
        let is_readable = |address| memory.integer(address, 1).is_some();
        match (&self.name, &self.source) {
            (Some(name), _) if name.of_type.is_pointer() => Likeness::DeclaredPointer,
            (Some(_), _) | (_, ValueSource::Number) => Likeness::Number,
            _ if self.value.is_some_and(is_readable) => Likeness::ReadableAddress,
            (_, ValueSource::Constant { .. }) => Likeness::Constant,
            _ => Likeness::Unknown,
        }
    }
}
