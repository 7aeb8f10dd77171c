//! What the agent, the supervisor and a checked kernel agree on.

use core::sync::atomic::AtomicU64 as Word;

pub const PARAMETERS: usize = 128;
/// Pointer parameters beyond this many are looked up in the table instead.
pub const ROOTS: usize = 32;
pub const KEPT_PARAMETER_WORDS: usize = 32;
pub const LAUNCHES: usize = 2048;
pub const REPORTS: usize = 32;

/// The `.const` array through which a checked kernel finds the table, the mailbox, its plan's number, and then
/// the program's own variables.
pub const LINKS: &core::ffi::CStr = c"cuwhy_links";
pub const FIXED_LINKS: usize = 3;

/// The parameter that is added to a kernel that is launched directly. Only the bounds that it needs are passed.
#[repr(C)]
pub struct Extra {
    pub launch: u64,
    /// A bit for each pointer that is not the start of a block, and so may be meant for another one.
    pub doubts: u64,
    pub bounds: [[u64; 2]; ROOTS],
}

/// The driver's functions that the agent calls itself.
#[derive(Clone, Copy)]
pub enum Import {
    CtxGetCurrent,
    CtxGetDevice,
    DeviceGetAttribute,
    KernelGetLibrary,
    KernelGetFunction,
    FuncGetName,
    FuncGetModule,
    FuncGetAttribute,
    FuncSetAttribute,
    FuncGetParamInfo,
    LinkCreate,
    LinkAddData,
    LinkComplete,
    LinkDestroy,
    ModuleLoadData,
    ModuleGetFunction,
    ModuleGetGlobal,
    MemAlloc,
    MemFree,
    MemsetD8Async,
    MemcpyHtoDAsync,
    MemHostRegister,
    MemHostGetDevicePointer,
    PointerGetAttribute,
    StreamCreate,
    StreamIsCapturing,
    StreamSynchronize,
    ThreadExchangeStreamCaptureMode,
    CtxGetLimit,
    CtxSetLimit,
    CtxRecordEvent,
    EventCreate,
    EventQuery,
    MemAddressReserve,
    MemAddressFree,
    OccupancyMaxActiveBlocksPerMultiprocessor,
    StreamQuery,
}

/// In the order of [`Import`].
pub const IMPORTS: [&str; 37] = [
    "cuCtxGetCurrent",
    "cuCtxGetDevice",
    "cuDeviceGetAttribute",
    "cuKernelGetLibrary",
    "cuKernelGetFunction",
    "cuFuncGetName",
    "cuFuncGetModule",
    "cuFuncGetAttribute",
    "cuFuncSetAttribute",
    "cuFuncGetParamInfo",
    "cuLinkCreate_v2",
    "cuLinkAddData_v2",
    "cuLinkComplete",
    "cuLinkDestroy",
    "cuModuleLoadData",
    "cuModuleGetFunction",
    "cuModuleGetGlobal_v2",
    "cuMemAlloc_v2",
    "cuMemFree_v2",
    "cuMemsetD8Async",
    "cuMemcpyHtoDAsync_v2",
    "cuMemHostRegister_v2",
    "cuMemHostGetDevicePointer_v2",
    "cuPointerGetAttribute",
    "cuStreamCreate",
    "cuStreamIsCapturing",
    "cuStreamSynchronize",
    "cuThreadExchangeStreamCaptureMode",
    "cuCtxGetLimit",
    "cuCtxSetLimit",
    "cuCtxRecordEvent",
    "cuEventCreate",
    "cuEventQuery",
    "cuMemAddressReserve",
    "cuMemAddressFree",
    "cuOccupancyMaxActiveBlocksPerMultiprocessor",
    "cuStreamQuery",
];

/// One variant of one kernel. The agent asks with the first part, and the supervisor answers in the second.
#[repr(C)]
pub struct Plan {
    /// The library or module that the kernel is in.
    pub owner: u64,
    pub name: u64,
    pub architecture: u64,
    /// The `compute_` number of the PTX that the driver's own code for the kernel came from.
    pub ptx_architecture: u64,
    /// The most registers that a thread of the copy may have.
    pub registers: u64,
    /// As many as the GPU sets aside for a thread of the original. A kernel that may wait gets no more.
    pub original_registers: u64,
    /// A graph keeps its parameters, so its kernels look all bounds up when they run.
    pub is_for_graph: u64,
    pub parameter_count: u64,
    /// Offset and size.
    pub parameters: [[u32; 2]; PARAMETERS],

    /// Counts from 1.
    pub number: u64,
    /// The address of the steps of a [`crate::proof`], and their number; 0 if there is none.
    pub proof: [u64; 2],
    /// A mapping for the agent to remove: the code, then the names of the program's variables that it uses, each
    /// ended by a zero. 0 if the kernel is to run as it is.
    pub image: u64,
    pub image_bytes: u64,
    pub code_bytes: u64,
    pub is_compiled: u64,
    /// These two are for the driver's compiler: `CU_JIT_OPTIMIZATION_LEVEL` and `CU_JIT_CACHE_MODE`.
    pub optimisation: u64,
    pub cache_mode: u64,
    /// It may wait for other blocks, other kernels or the CPU.
    pub may_wait: u64,
    pub variable_count: u64,
    pub needs_table: u64,
    pub root_count: u64,
    /// A parameter's index, and the offset of a pointer in it.
    pub roots: [[u32; 2]; ROOTS],
}

/// Why a launch ran the original, although the kernel has a checked copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Loading the copy, or making room for its stack, would have waited for other work.
    BusyDevice,
    /// Fewer of the copy's blocks fit on the GPU at once, and they may wait for each other.
    Residency,
    /// The driver would not give the copy the original's attributes.
    Attributes,
    /// The driver refused the copy's launch, and took the original's.
    Resources,
}

impl Obstacle {
    pub fn from_word(word: u64) -> Option<Self> {
        let all = [
            Self::BusyDevice,
            Self::Residency,
            Self::Attributes,
            Self::Resources,
        ];
        all.into_iter().find(|&obstacle| obstacle as u64 == word)
    }
}

#[repr(C)]
pub struct Launch {
    /// Counts from 1.
    pub number: Word,
    pub sequence: Word,
    pub stack: Word,
    /// 0 for a graph; or, with `is_checked`, for work that is no kernel.
    pub plan: Word,
    pub is_checked: Word,
    /// Grid, block, and dynamic shared memory.
    pub shape: [Word; 7],
    pub parameters: [Word; KEPT_PARAMETER_WORDS],
    /// Python's frames, up to the first with no code.
    pub python: [[Word; 2]; crate::python::DEPTH],
}

/// What a kernel says about an access.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It is in no memory that is known. The GPU will fault if it is in none at all.
    Suspect = 1,
    Bad = 2,
    /// An assert or a trap is about to stop the kernel.
    Stopping = 3,
}

#[repr(C)]
pub struct Report {
    pub plan: Word,
    pub site: Word,
    pub address: Word,
    pub pointer: Word,
    pub launch: Word,
    /// x, then y and z in 16 bits each.
    pub thread: Word,
    pub block: Word,
    /// Written last.
    pub verdict: Word,
}

/// Host memory that kernels write to, which outlives their context.
#[repr(C, align(4096))]
pub struct Mailbox {
    /// Set for any report but a suspect.
    pub has_news: Word,
    pub count: Word,
    /// Set while the GPU's copy of the table of bounds is behind, so that a failed check proves nothing.
    pub is_table_stale: Word,
    padding: [Word; 5],
    pub reports: [Report; REPORTS],
}
