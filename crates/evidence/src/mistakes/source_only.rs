//! Mistakes that only `check` finds.

use cuwhy_cuda::Bytes;

use super::parts::{Buffer, CallSite, Certainty, ElementType};
use crate::Location;

#[derive(Clone, Debug, PartialEq)]
pub struct UnsetValue {
    /// Of what is read.
    pub name: String,
    pub line: Location,
    /// Where the value should have been stored.
    pub buffer: Buffer,
    pub filled: Filled,
    pub certainty: Certainty,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filled {
    /// A plain variable, not an array or a block.
    UnsetVariable,
    Nothing,
    /// So many bytes at its start.
    Part(Option<Bytes>),
}

/// A copy to the GPU of memory that is not set.
#[derive(Clone, Debug, PartialEq)]
pub struct UnsetUpload {
    pub line: Location,
    pub pointer: Option<String>,
    pub buffer: Buffer,
    pub filled: Filled,
    pub length: Option<Bytes>,
}

/// A size in bytes is given where elements are counted.
#[derive(Clone, Debug, PartialEq)]
pub struct BytesAsLength {
    pub line: Location,
    pub element: ElementType,
    pub is_for_a_vector: bool,
}

/// A copy or a fill is given a number of elements.
#[derive(Clone, Debug, PartialEq)]
pub struct CountAsBytes {
    pub call: CallSite,
    pub element: ElementType,
}

/// A function that sets bytes is given a value that is no byte.
#[derive(Clone, Debug, PartialEq)]
pub struct WideFill {
    pub call: CallSite,
    pub value: FillValue,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FillValue {
    Integer(i128),
    Float(f64),
}

/// A pointer is tested for being below 0.
#[derive(Clone, Debug, PartialEq)]
pub struct PointerComparison {
    pub line: Location,
}

/// A CUDA call whose result is dropped.
#[derive(Clone, Debug, PartialEq)]
pub struct UncheckedCall {
    pub call: CallSite,
}

/// All of them together, unless the user asks for each.
#[derive(Clone, Debug, PartialEq)]
pub struct UncheckedCalls {
    pub calls: Vec<CallSite>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unparsed {
    pub line: Location,
    pub obstacle: ParseObstacle,
    /// As a file in UTF-16 has.
    pub has_zero_bytes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ParseObstacle {
    /// In clang's words.
    Error(String),
    ClangGaveUp,
    MoreOperatorsThan(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct KernelsWithoutPtx {
    pub binary: String,
    pub kernels: Vec<String>,
}
