//! Local variables that do not fit the stack, or may not.

use cuwhy_cuda::Bytes;

use crate::{Location, StackUser};

/// Linux's default.
pub const USUAL_STACK: Bytes = Bytes(8 << 20);

#[derive(Clone, Debug, PartialEq)]
pub struct FullStack {
    pub limit: StackLimit,
    pub needed: Bytes,
    /// The frames that take the most, outermost first. Where the limit is measured the largest is to
    /// blame, and otherwise the first.
    pub frames: Vec<StackUser>,
    pub byte_lengths: Vec<ByteLength>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StackLimit {
    /// A thread has run out of this much.
    Measured(Bytes),
    /// More than [`USUAL_STACK`] is needed.
    Usual,
    /// More than half of it is.
    HalfOfUsual,
}

impl StackLimit {
    pub fn bytes(self) -> Bytes {
        match self {
            Self::Measured(bytes) => bytes,
            Self::Usual | Self::HalfOfUsual => USUAL_STACK,
        }
    }
}

/// An array's length that is a size in bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct ByteLength {
    /// As the user wrote it.
    pub length: Option<String>,
    pub element: Bytes,
    /// A function that takes the same expression for bytes.
    pub also_given_to: Option<String>,
}

/// A local array whose size depends on the input.
#[derive(Clone, Debug, PartialEq)]
pub struct GrowingArray {
    pub name: String,
    pub declared: Location,
    pub byte_length: Option<ByteLength>,
    /// Machine code does not show whether the program limits the size.
    pub is_from_binary: bool,
}
