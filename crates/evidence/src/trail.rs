//! Where the values behind a fault came from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Bytes, Location};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trail {
    /// For each topic, the latest first.
    pub steps: Vec<TrailStep>,
    /// The changes that would each put the fault right, and between which the evidence does not
    /// choose. Each is on another line.
    #[serde(default)]
    pub slips: Vec<Slip>,
    /// Where a value was made that is wrong in itself.
    #[serde(default)]
    pub origins: Vec<ValueOrigin>,
    /// Where a value could not be followed further.
    #[serde(default)]
    pub ends: Vec<TrailEnd>,
    /// What the CPU's code called the pointer that it gave a kernel.
    #[serde(default)]
    pub pointer_name: Option<String>,
    /// Where the index is one variable.
    #[serde(default)]
    pub index_name: Option<String>,
    /// For an access that the compiler has merged from several lines: those that it may be from.
    #[serde(default)]
    pub merged_lines: Vec<Location>,
    /// None of the program's data is among what its values come from.
    #[serde(default)]
    pub is_free_of_data: bool,
}

/// Which of a fault's values a step leads to.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum TrailTopic {
    Index,
    /// Of a copy or a fill.
    Length,
    Pointer,
    /// The test or the loop's bound that let it happen.
    Guard,
    /// Of the block.
    Size,
    /// A launch's grid, block or shared memory.
    Shape,
    /// Any other number, such as a divisor.
    Value,
    Release,
    /// More than one of the others.
    Shared,
}

impl TrailTopic {
    pub fn words(self) -> &'static str {
        match self {
            Self::Index => "the index",
            Self::Length => "the length",
            Self::Pointer => "the pointer",
            Self::Guard => "the test",
            Self::Size => "the size",
            Self::Shape => "the launch",
            Self::Value => "the value",
            Self::Release => "the release",
            Self::Shared => "both",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrailStep {
    pub topic: TrailTopic,
    pub at: Location,
    /// The user's line that called the function which it is in.
    pub caller: Option<Location>,
    pub deed: StepDeed,
    /// Of the variable that gets the value.
    pub name: Option<String>,
    /// `None` where only the same line's work at another time was seen.
    pub value: Option<StepValue>,
    /// The line's arithmetic, with its operands' values, such as "1 + 8 * 484".
    pub working: Option<String>,
    /// Where there is no room for all steps, the heaviest stay.
    pub weight: u32,
    /// Its numbers are sizes and indices, and none was loaded from the program's data.
    #[serde(default)]
    pub is_free_of_data: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepDeed {
    Computes,
    Stores,
    /// To a function or a kernel.
    Passes,
    /// It reads the value from memory.
    Reads,
    Tests,
    /// A library's function, which is named, gave the value.
    Receives(String),
    Allocates,
    Declares,
    Copies,
    Fills,
    Launches,
    Releases,
    /// It takes the value from a counter that threads share.
    Counts,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepValue {
    Integer(i64),
    Size(Bytes),
    Pointer,
    Float(f64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slip {
    pub at: Location,
    pub topic: TrailTopic,
    pub change: SlipChange,
    /// With the change, the accesses fill their memory to both ends.
    pub fits_exactly: bool,
}

/// What would have to be different.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SlipChange {
    /// A count is to be multiplied by the size of an element.
    TimesElement(Bytes),
    /// A size is to be divided by that.
    OverElement(Bytes),
    /// A test is to fail, or to pass, where its two sides are equal.
    Strictness,
    /// One number in place of another.
    Number { old: i64, new: i64 },
    /// This is to be added.
    Offset(i64),
    /// One operator in place of another, as C writes them.
    Operator { old: String, new: String },
    /// Two arguments of a call, with their values.
    Swap([i64; 2]),
    /// One variable in place of another.
    Variable { old: NamedValue, new: NamedValue },
    /// A division is to round up.
    RoundUp,
    /// The access is to depend on this line's test.
    HeedTest,
    /// The threads from this index on are to do nothing.
    StopThreads { bound: u64 },
    /// The block is to have this size.
    Enlarge(Bytes),
    /// A Triton access gets a mask that leaves out the elements from this one on.
    Mask { bound: u64 },
    /// The threads at an edge are to leave this access out.
    SkipEdge,
    /// A launch's grid and block.
    SwapShape,
    /// A size is to be multiplied by this.
    Factor(u64),
    /// A `static` is to be worked out in each call, and would then be this.
    Afresh(i64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedValue {
    pub name: Option<String>,
    pub value: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ValueOrigin {
    pub topic: TrailTopic,
    /// The argument of the call that the value was, counting from 0.
    #[serde(default)]
    pub argument: Option<usize>,
    pub at: Location,
    pub caller: Option<Location>,
    pub making: OriginMaking,
    /// Of the first variable that held it.
    #[serde(default)]
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OriginMaking {
    Constant(i64),
    /// An object was made with this in it, by a library's code: as an empty vector is.
    InsideLibrary {
        value: i64,
        function: String,
    },
    /// By the function that is named.
    Returned(String),
    Allocated(String),
    /// It is what this allocation or fill left in memory.
    Zeroed(String),
    /// It was read from a variable or a block that nothing had set.
    Unset,
    AddressOfVariable,
    StoredByKernel,
    /// A helper allocated into its parameter, a copy of this pointer. The line is the parameter's.
    LostAllocation {
        helper: String,
        parameter: String,
        allocator: String,
        allocation: Location,
    },
    /// The pointer's variable held this other block's address before.
    Overwritten,
    /// The pointer was copied into a second object, and both have released it.
    Copied,
    /// The allocation went into a local variable of the pointer's own name.
    Shadowed,
    /// The pointer was copied here, and its owner has replaced the block since.
    Stale,
    /// The owner got another block here, and where the pointer was copied is not known.
    Replaced,
    /// This allocation put its address into a copy of the pointer, and the pointer kept the old one.
    AllocatedIntoCopy,
    /// The element beside the pointer was set here, and the pointer itself was not.
    NeighbourSet,
    /// A vector last got room here, and no elements.
    Reserved,
    /// This line asked for the copy that took the pointer to the GPU.
    Uploaded,
    /// The true result did not fit in so many bits.
    Overflow {
        bits: u32,
    },
    /// A difference fell below zero.
    Negative,
    /// A division left nothing.
    RoundedToZero,
    /// What was divided was 0 already.
    NothingToDivide,
    /// An offset that is no multiple of the alignment was first made here.
    OddOffset,
    /// No single one of its operands was out of range.
    Computed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrailEnd {
    pub topic: TrailTopic,
    /// The last line at which it was seen.
    pub at: Option<Location>,
    pub reason: LostBecause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LostBecause {
    /// It was made in a loop's later turns, which are not followed.
    SkippedLoop,
    Budget,
    /// It was set by a library, or by code that was not followed.
    OtherCode,
    /// A kernel read it, and the GPU's memory is gone.
    DeviceMemory,
    /// The thread could not be made to reach the same access again.
    NotReplayed,
    /// The program has no debug info.
    NoDebugInfo,
    /// The machine gives no breakpoints, or the program has its own use for them.
    NoBreakpoints,
    CoreFile,
}

/// What the GPU tells a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ThreadNumber {
    Thread(u8),
    Block(u8),
    BlockSize(u8),
    GridSize(u8),
    Lane,
}

impl ThreadNumber {
    /// As CUDA's source has it.
    pub fn name(self) -> String {
        let (vector, axis) = match self {
            Self::Thread(axis) => ("threadIdx", axis),
            Self::Block(axis) => ("blockIdx", axis),
            Self::BlockSize(axis) => ("blockDim", axis),
            Self::GridSize(axis) => ("gridDim", axis),
            Self::Lane => return "the lane".into(),
        };
        format!("{vector}.{}", ["x", "y", "z"][usize::from(axis) % 3])
    }
}

impl Trail {
    /// The one change that the evidence singles out.
    pub fn slip(&self) -> Option<&Slip> {
        match &self.slips[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    pub fn origin(&self, topic: TrailTopic) -> Option<&ValueOrigin> {
        self.origins.iter().find(|origin| origin.topic == topic)
    }

    pub fn origin_by(&self, making: OriginMaking) -> Option<&ValueOrigin> {
        self.origins.iter().find(|origin| origin.making == making)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
