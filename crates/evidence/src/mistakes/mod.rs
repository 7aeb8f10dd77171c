//! The facts of each mistake, which are all that its wording needs.
//!
//! The rules work these out from a run's evidence, and `check` works them out from the source. So a
//! mistake reads the same however it was found.
//!
//! A number is `None` where it is symbolic: `check` can tell that `n * 8` is more than `n * 4`
//! without knowing `n`. A line is `None` where a run has no debug info.

mod launches;
mod overruns;
mod parts;
mod pointers;
mod releases;
mod source_only;
mod stack;

pub use launches::*;
pub use overruns::*;
pub use parts::*;
pub use pointers::*;
pub use releases::*;
pub use source_only::*;
pub use stack::*;

/// Gives [`Mistake`] a variant for each of these types, of the same name.
macro_rules! mistakes {
    ($($facts:ident,)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Mistake {
            $($facts(Box<$facts>),)*
        }

        $(impl From<$facts> for Mistake {
            fn from(facts: $facts) -> Self {
                Self::$facts(Box::new(facts))
            }
        })*
    };
}

mistakes! {
    BytesAsLength,
    CopyOverrun,
    CountAsBytes,
    DevicePointerOnHost,
    DoubleFree,
    FlatBlockAsRows,
    FullStack,
    GrowingArray,
    HostPointerOnDevice,
    KernelsWithoutPtx,
    LostAllocation,
    MissingAmpersand,
    NoSharedMemory,
    NotABlock,
    NullPointer,
    OutOfBounds,
    OverwrittenHostPointer,
    PointerComparison,
    PointerCopied,
    RefusedLaunch,
    SymbolOnHost,
    Unparsed,
    UncheckedCall,
    UncheckedCalls,
    UnsetPointer,
    UnsetUpload,
    UnsetValue,
    UseAfterFree,
    WideFill,
    WrongDirection,
    WrongRelease,
}
