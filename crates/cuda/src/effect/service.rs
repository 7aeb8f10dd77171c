//! Calls that only the emulator takes over. On a GPU they are left alone, and what they do is seen in the driver.
//!
//! Their arguments are read in the order of their signatures.

#[derive(Clone, Copy, Debug)]
pub enum Service {
    Driver(DriverService),
    Arrays(ArrayService),
    BlasHandle(BlasHandleCall),
    /// With no type, its arguments name theirs.
    Blas(BlasRoutine, Option<ElementType>),
    Random(RandomCall),
}

impl Service {
    /// Whether it may touch the GPU's memory.
    pub fn does_work(self) -> bool {
        matches!(
            self,
            Self::Blas(..) | Self::Random(RandomCall::Generate(..))
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementType {
    Half,
    /// bfloat16
    Brain,
    Single,
    Double,
    Int8,
    Int32,
}

impl ElementType {
    pub const fn size(self) -> u64 {
        match self {
            Self::Int8 => 1,
            Self::Half | Self::Brain => 2,
            Self::Single | Self::Int32 => 4,
            Self::Double => 8,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriverService {
    ErrorName,
    ErrorText,
    Device,
    DeviceName,
    DeviceMemory,
    DeviceAttribute,
    Capability,
    PrimaryContextState,
    CurrentContext,
    SetContext,
    PushContext,
    PopContext,
    ContextDevice,
    Limit,
    HostPointer,
    ElapsedTime,
    KernelAttribute,
    Occupancy,
    BestBlockSize,
    KernelOfLibrary,
    Link(LinkerCall),
    /// It changes only how fast the program runs.
    Tuning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkerCall {
    Create,
    Add,
    Complete,
    Destroy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArrayService {
    Describe,
    Format,
    Level,
    NewSurface,
    DestroySampler,
    /// The driver's. Its surface is described as the runtime's is.
    NewDriversTexture,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlasHandleCall {
    Create,
    Destroy,
    Version,
    SetStream,
    GetStream,
    SetPointerMode,
    GetPointerMode,
    SetMathMode,
    GetMathMode,
    Tuning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlasRoutine {
    LargestAt,
    SmallestAt,
    AbsoluteSum,
    Norm,
    Dot,
    Axpy,
    Copy,
    Scale,
    Swap,
    Rotate,
    Gemv(Batching),
    Ger,
    Geam,
    Gemm(Batching),
    /// `cublasSgemmEx`: the matrices name their types, and the scalars are floats.
    SingleGemmEx,
    /// `cublasSetVector` and the like.
    Move {
        is_matrix: bool,
        is_upload: bool,
        has_stream: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batching {
    One,
    /// Each operand is followed by the distance to the next.
    Strided,
    /// Each operand is an array of pointers, on the GPU.
    Listed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RandomCall {
    Create { is_for_host: bool },
    Destroy,
    SetSeed,
    SetOffset,
    SetStream,
    Tuning,
    Generate(Distribution, ElementType),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    Bits,
    Uniform,
    /// These two take a mean and a deviation, in the registers for floats.
    Normal,
    LogNormal,
}
