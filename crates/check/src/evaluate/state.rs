//! What is known at one point of a program, on every path that leads there.

use std::collections::BTreeMap;
use std::rc::Rc;

use cuwhy_cuda::Memory;
use cuwhy_evidence::mistakes::{CallSite, LostAllocation};

use super::Number;
use crate::ir::{At, Element, Name, SizeOrigins, StorageClass};

/// An index into the evaluator's objects.
pub(crate) type Id = usize;

/// By offset, each with its size.
pub(crate) type Cells = BTreeMap<u64, (u64, Value)>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Value {
    #[default]
    Unknown,
    /// With the result of the `sizeof` that went into it, which makes it a count of bytes.
    Number(Number, Option<u64>),
    Float(f64),
    Pointer(TrackedPointer),
    Record(Rc<Cells>),
    /// Read from this object where nothing was stored, or computed from that.
    Unset(Id),
    /// NULL or unset still, because a helper allocated into its own copy. Using it shows this
    /// mistake.
    Lost(Rc<LostAllocation>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TrackedPointer {
    pub object: Id,
    pub offset: Option<Number>,
    pub may_be_null: bool,
}

/// What never changes about a variable or a block.
#[derive(Clone)]
pub(crate) struct TrackedObject {
    pub name: Name,
    pub at: At,
    pub storage: StorageClass,
    pub size: Option<Number>,
    /// Of an array or a block.
    pub element: Option<Element>,
    /// Empty for a variable.
    pub allocator: Name,
    /// A `sizeof` went into its size.
    pub is_sized_in_bytes: bool,
    pub size_origins: SizeOrigins,
    /// The guard under which it was made, if the branch was outside all loops.
    pub guard: u32,
    /// It stands for one of several objects, so only its storage is known.
    pub is_stand_in: bool,
    /// The heap block whose only pointer its allocation overwrote.
    pub replaced: Option<Id>,
    /// What a global holds when the program starts.
    pub initial: Option<Rc<Contents>>,
    pub is_constant: bool,
    pub has_destructor: bool,
    pub destructor: Option<Name>,
    pub was_written: bool,
    /// The copy that wrote it last, if a copy did.
    pub filled_by: Option<CallSite>,
    pub was_used: bool,
    /// A mistake that has been reported keeps it from being filled.
    pub is_blamed: bool,
}

/// All that was ever stored in an object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Holds {
    Nothing,
    Numbers,
    /// Pointers to memory of the same kind as this object.
    Rows(Id),
    Anything,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Contents {
    pub cells: Cells,
    /// Whatever is not in a cell is unset.
    pub is_exact: bool,
    /// Nothing from this offset on is set.
    pub extent: Option<Number>,
    pub holds: Holds,
    /// The object whose unset part it got a copy of.
    pub copy_of: Option<Id>,
    pub freed: Option<Freed>,
    /// Code that is not followed can reach it, so nothing about its contents is kept.
    pub has_escaped: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Freed {
    pub at: At,
    /// The function.
    pub by: Name,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Globals {
    AsAtTheStart,
    #[default]
    Changed,
    /// Another thread may change them at any time.
    Shared,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct State {
    /// An object that is left out has escaped, unless it is a global.
    pub contents: BTreeMap<Id, Rc<Contents>>,
    pub globals: Globals,
    /// Not 0 where a test that could not be decided may keep an index in range. Each such test has
    /// its own.
    pub guard: u32,
    /// Of the function or the `?:` that has just ended.
    pub result: Value,
    pub is_unreachable: bool,
}

impl State {
    pub(crate) fn unreachable() -> Self {
        Self {
            is_unreachable: true,
            ..Self::default()
        }
    }
}

impl TrackedObject {
    /// The allocator of a vector's elements.
    pub(crate) const VECTOR: &str = "std::vector";

    pub(crate) fn new(name: &str, at: &At, storage: StorageClass, size: Option<Number>) -> Self {
        Self {
            name: name.into(),
            at: at.clone(),
            storage,
            size,
            element: None,
            allocator: "".into(),
            is_sized_in_bytes: false,
            size_origins: SizeOrigins::default(),
            guard: 0,
            is_stand_in: false,
            replaced: None,
            initial: None,
            is_constant: false,
            has_destructor: false,
            destructor: None,
            was_written: false,
            filled_by: None,
            was_used: false,
            is_blamed: false,
        }
    }

    pub(crate) fn is_block(&self) -> bool {
        !self.allocator.is_empty()
    }

    /// `None` unless it is a block.
    pub(crate) fn block_memory(&self) -> Option<Memory> {
        match self.storage {
            _ if !self.is_block() => None,
            StorageClass::Device => Some(Memory::Device),
            StorageClass::Pinned => Some(Memory::Pinned),
            StorageClass::Managed => Some(Memory::Managed),
            _ => Some(Memory::Heap),
        }
    }

    pub(crate) fn is_cudas_block(&self) -> bool {
        self.block_memory()
            .is_some_and(|memory| memory != Memory::Heap)
    }

    pub(crate) fn is_of_a_vector(&self) -> bool {
        &*self.allocator == Self::VECTOR
    }

    /// The driver's `CUdeviceptr` is an integer, so the address of such a block is followed through
    /// one.
    pub(crate) fn may_be_held_as_integer(&self) -> bool {
        matches!(self.block_memory(), Some(Memory::Device | Memory::Managed))
    }

    /// Ordinary memory of the CPU.
    pub(crate) fn is_plain(&self) -> bool {
        matches!(
            self.storage,
            StorageClass::Stack | StorageClass::Global | StorageClass::Heap
        )
    }
}

impl Contents {
    pub(crate) fn is_all_unset(&self) -> bool {
        self.extent.as_ref().is_some_and(Number::is_zero)
    }

    pub(crate) fn value_at(&self, offset: u64) -> Option<&Value> {
        let (_, value) = self.cells.get(&offset)?;
        Some(value)
    }

    pub(crate) fn unset() -> Self {
        Self {
            is_exact: true,
            extent: Some(Number::default()),
            holds: Holds::Nothing,
            ..Self::unknown()
        }
    }

    pub(crate) fn unknown() -> Self {
        Self {
            cells: Cells::new(),
            is_exact: false,
            extent: None,
            holds: Holds::Anything,
            copy_of: None,
            freed: None,
            has_escaped: false,
        }
    }

    pub(crate) fn escaped() -> Self {
        Self {
            has_escaped: true,
            ..Self::unknown()
        }
    }
}

impl Value {
    pub(crate) fn integer(value: i128) -> Self {
        Self::Number(value.into(), None)
    }

    /// The result of a test, which may not have been decided.
    pub(crate) fn of_truth(truth: Option<bool>) -> Self {
        match truth {
            Some(truth) => Self::integer(truth.into()),
            None => Self::Unknown,
        }
    }

    pub(crate) fn start_of(object: Id) -> Self {
        Self::Pointer(TrackedPointer {
            object,
            offset: Some(Number::default()),
            may_be_null: false,
        })
    }

    pub(crate) fn number(&self) -> Option<&Number> {
        if let Self::Number(number, _) = self {
            Some(number)
        } else {
            None
        }
    }

    pub(crate) fn constant(&self) -> Option<i128> {
        self.number()?.constant()
    }

    pub(crate) fn unit(&self) -> Option<u64> {
        if let Self::Number(_, unit) = self {
            *unit
        } else {
            None
        }
    }

    pub(crate) fn pointer(&self) -> Option<&TrackedPointer> {
        if let Self::Pointer(pointer) = self {
            Some(pointer)
        } else {
            None
        }
    }

    /// What it points to, or what its members do.
    pub(crate) fn targets(&self) -> Vec<Id> {
        match self {
            Self::Pointer(pointer) => vec![pointer.object],
            Self::Record(cells) => targets(cells),
            _ => Vec::new(),
        }
    }

    pub(crate) fn moved_by(&self, bytes: Option<&Number>) -> Self {
        match self {
            Self::Pointer(pointer) => {
                let offset = match (&pointer.offset, bytes) {
                    (Some(offset), Some(bytes)) => Some(offset + bytes).filter(Number::is_tame),
                    _ => None,
                };
                Self::Pointer(TrackedPointer { offset, ..*pointer })
            }
            Self::Unset(_) | Self::Lost(_) => self.clone(),
            // What is near NULL is as good as NULL.
            _ if self.constant() == Some(0) => self.clone(),
            _ => Self::Unknown,
        }
    }
}

impl TrackedPointer {
    pub(crate) fn fixed_offset(&self) -> Option<u64> {
        self.offset.as_ref()?.unsigned()
    }
}

pub(crate) fn targets(cells: &Cells) -> Vec<Id> {
    cells
        .values()
        .flat_map(|(_, value)| value.targets())
        .collect()
}
