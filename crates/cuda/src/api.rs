//! The functions that the agent sees, and what their arguments mean.

/// Six registers and eight stack words: enough for the longest signature in [`FUNCTIONS`].
pub const ARGUMENT_WORDS: usize = 14;
pub type Arguments = [u64; ARGUMENT_WORDS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Heap,
    Device,
    Pinned,
    Managed,
}

/// Where an allocation's size in bytes is found.
#[derive(Clone, Copy, Debug)]
pub enum Size {
    Argument(usize),
    /// Written by the call, through this argument.
    Output(usize),
    /// The pitch that the call writes through argument 1, times the height in argument 3.
    Pitched,
}

/// Which memory a pointer is said to be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Host,
    Device,
    Either,
    /// As the `cudaMemcpyKind` in this argument says.
    ByKind(usize),
    /// The host stand-in of a `__device__` variable, plus the offset in this argument.
    Symbol(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Operand {
    argument: usize,
    side: Side,
    pitch: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    destination: Operand,
    source: Option<Operand>,
    count: usize,
    unit: u64,
    height: Option<usize>,
}

/// The bytes that a copy or a fill touches through one argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub argument: usize,
    pub address: u64,
    pub length: u64,
    pub side: Side,
    pub written: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// The address comes back through argument 0.
    Allocate(Memory, Size),
    Free(Memory),
    Transfer(Transfer),
    Launch,
    /// Answers through argument 0.
    Query,
    /// A stream, an event or a graph comes back through argument 0.
    Create,
    Destroy,
    DriverVersion,
    /// Returns an earlier call's error.
    LastError,
    /// Releases all of a device's memory.
    Reset,
    Initialize,
    /// Called by the code that nvcc generates, and patched only for the emulator.
    Internal,
    RegisterVariable,
    SynchronizeDevice,
    SynchronizeStream,
    /// Must not see memory that is being held back.
    MeasureMemory,
    /// Makes the range in its first two arguments usable by kernels.
    MapMemory,
    /// Answers with a module or a library, made from its second argument.
    LoadCode {
        is_path: bool,
    },
    UnloadCode,
    ModuleOfLibrary,
    FunctionOfKernel,
    /// With the position of the node's parameters.
    SetKernelNode(usize),
    GetKernelNode,
    BeginCapture,
    /// The rest are not recorded. They are seen only so that checking kernels stays unnoticed.
    EndCapture,
    /// Puts work in the stream in argument 0 that may wait for the CPU, or for another process.
    EnqueueWait,
    AskAboutPointer(PointerQuestion),
    Other,
}

/// The ways to ask the driver about the block that an address lies in.
#[derive(Clone, Copy, Debug)]
pub enum PointerQuestion {
    /// `(base, size, pointer)`
    Range,
    /// `(answer, attribute, pointer)`
    Attribute,
    /// `(count, attributes, answers, pointer)`
    Attributes,
}

impl Role {
    pub fn is_recorded(self) -> bool {
        !matches!(
            self,
            Self::EndCapture | Self::EnqueueWait | Self::AskAboutPointer(_)
        )
    }
}

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    /// One name for each argument word; `:32` marks those whose upper half is junk.
    pub parameters: &'static str,
    pub role: Role,
}

impl Transfer {
    pub fn spans(&self, arguments: &Arguments) -> impl Iterator<Item = Span> {
        let word = |index: usize| arguments.get(index).copied().unwrap_or(0);
        let span = move |operand: Operand, written: bool| {
            let width = word(self.count).saturating_mul(self.unit);
            let length = match (operand.pitch, self.height.map(word)) {
                (_, Some(0)) => 0,
                (Some(pitch), Some(height)) if width > 0 => {
                    word(pitch).saturating_mul(height - 1).saturating_add(width)
                }
                _ => width,
            };
            let (side, offset) = match operand.side {
                Side::ByKind(kind) => (side_by_kind(word(kind) as u32, written), 0),
                Side::Symbol(offset) => (operand.side, word(offset)),
                side => (side, 0),
            };
            let address = word(operand.argument).wrapping_add(offset);
            Span {
                argument: operand.argument,
                address,
                length,
                side,
                written,
            }
        };
        [
            Some(span(self.destination, true)),
            self.source.map(|source| span(source, false)),
        ]
        .into_iter()
        .flatten()
    }
}

fn side_by_kind(kind: u32, written: bool) -> Side {
    match (kind, written) {
        (0, _) | (1, false) | (2, true) => Side::Host,
        (1..=3, _) => Side::Device,
        _ => Side::Either,
    }
}

impl Function {
    pub fn is_driver(&self) -> bool {
        self.name.starts_with("cu") && !self.name.starts_with("cuda")
    }

    pub fn is_stream_ordered(&self) -> bool {
        self.parameters.ends_with("stream")
    }

    /// The name as it is written in a program's source.
    pub fn public_name(&self) -> &'static str {
        let name = self.name.trim_start_matches('_');
        name.rsplit_once("_v").map_or(name, |(stem, _)| stem)
    }
}

/// Finds a symbol in [`FUNCTIONS`]. The per-thread-stream forms take the same arguments as the plain ones.
pub fn find(symbol: &[u8]) -> Option<usize> {
    if !symbol.starts_with(b"cu") && !symbol.starts_with(b"__cuda") {
        return None;
    }
    let stem = symbol
        .strip_suffix(b"_ptds")
        .or(symbol.strip_suffix(b"_ptsz"))
        .unwrap_or(symbol);
    FUNCTIONS
        .iter()
        .position(|function| function.name.as_bytes() == stem)
}

const fn function(name: &'static str, parameters: &'static str, role: Role) -> Function {
    Function {
        name,
        parameters,
        role,
    }
}

const fn at(argument: usize, side: Side) -> Operand {
    Operand {
        argument,
        side,
        pitch: None,
    }
}

const fn rows(argument: usize, side: Side) -> Operand {
    Operand {
        argument,
        side,
        pitch: Some(argument + 1),
    }
}

const fn copy(destination: Side, source: Side) -> Role {
    let (destination, source) = (at(0, destination), Some(at(1, source)));
    Role::Transfer(Transfer {
        destination,
        source,
        count: 2,
        unit: 1,
        height: None,
    })
}

const fn fill(unit: u64) -> Role {
    Role::Transfer(Transfer {
        destination: at(0, Device),
        source: None,
        count: 2,
        unit,
        height: None,
    })
}

const COPY_2D: Role = Role::Transfer(Transfer {
    destination: rows(0, ByKind(6)),
    source: Some(rows(2, ByKind(6))),
    count: 4,
    unit: 1,
    height: Some(5),
});
const FILL_2D: Role = Role::Transfer(Transfer {
    destination: rows(0, Device),
    source: None,
    count: 3,
    unit: 1,
    height: Some(4),
});
const COPY_PEER: Role = Role::Transfer(Transfer {
    destination: at(0, Device),
    source: Some(at(2, Device)),
    count: 4,
    unit: 1,
    height: None,
});
const DEVICE: Role = Role::Allocate(Memory::Device, Size::Argument(1));
const PINNED: Role = Role::Allocate(Memory::Pinned, Size::Argument(1));
const MANAGED: Role = Role::Allocate(Memory::Managed, Size::Argument(1));
const HEAP: Role = Role::Allocate(Memory::Heap, Size::Argument(0));
const LOAD: Role = Role::LoadCode { is_path: false };
const RUNTIME_LAUNCH: &str =
    "func gridDim.xy gridDim.z:32 blockDim.xy blockDim.z:32 args sharedMem stream";
const DRIVER_LAUNCH: &str = "f gridDim.x:32 gridDim.y:32 gridDim.z:32 blockDim.x:32 blockDim.y:32 blockDim.z:32 sharedMem:32 stream args";

use Role::{Create, Destroy, Free, Initialize, Internal, LastError, Launch, Other, Query, Reset};
use Side::{ByKind, Device, Either, Host, Symbol};

pub const MALLOC: usize = 0;
pub const CALLOC: usize = 1;
pub const REALLOC: usize = 2;
pub const ALIGNED_ALLOC: usize = 3;
pub const FREE: usize = 4;
pub const EXIT: usize = 5;

/// Every CUDA function here, but for the internal ones, returns a status. All take only integers, pointers and structs of those.
#[rustfmt::skip]
pub static FUNCTIONS: &[Function] = &[
    function("malloc", "size", HEAP),
    function("calloc", "count size", HEAP),
    function("realloc", "ptr size", HEAP),
    function("aligned_alloc", "alignment size", HEAP),
    function("free", "ptr", Free(Memory::Heap)),
    function("exit", "", Internal),

    function("cudaMalloc", "devPtr size", DEVICE),
    function("cudaMallocAsync", "devPtr size stream", DEVICE),
    function("cudaMallocFromPoolAsync", "devPtr size memPool stream", DEVICE),
    function("cudaMallocPitch", "devPtr pitch width height", Role::Allocate(Memory::Device, Size::Pitched)),
    function("cudaMallocHost", "ptr size", PINNED),
    function("cudaHostAlloc", "ptr size flags:32", PINNED),
    function("cudaMallocManaged", "devPtr size flags:32", MANAGED),
    function("cudaFree", "devPtr", Free(Memory::Device)),
    function("cudaFreeAsync", "devPtr stream", Free(Memory::Device)),
    function("cudaFreeHost", "ptr", Free(Memory::Pinned)),
    function("cudaMemcpy", "dst src count kind:32", copy(ByKind(3), ByKind(3))),
    function("cudaMemcpyAsync", "dst src count kind:32 stream", copy(ByKind(3), ByKind(3))),
    function("cudaMemcpyToSymbol", "symbol src count offset kind:32", copy(Symbol(3), ByKind(4))),
    function("cudaMemcpyToSymbolAsync", "symbol src count offset kind:32 stream", copy(Symbol(3), ByKind(4))),
    function("cudaMemcpyFromSymbol", "dst symbol count offset kind:32", copy(ByKind(4), Symbol(3))),
    function("cudaMemcpyFromSymbolAsync", "dst symbol count offset kind:32 stream", copy(ByKind(4), Symbol(3))),
    function("cudaMemcpy2D", "dst dpitch src spitch width height kind:32", COPY_2D),
    function("cudaMemcpy2DAsync", "dst dpitch src spitch width height kind:32 stream", COPY_2D),
    function("cudaMemcpyPeer", "dst dstDevice:32 src srcDevice:32 count", COPY_PEER),
    function("cudaMemcpyPeerAsync", "dst dstDevice:32 src srcDevice:32 count stream", COPY_PEER),
    function("cudaMemset", "devPtr value:32 count", fill(1)),
    function("cudaMemsetAsync", "devPtr value:32 count stream", fill(1)),
    function("cudaMemset2D", "devPtr pitch value:32 width height", FILL_2D),
    function("cudaMemset2DAsync", "devPtr pitch value:32 width height stream", FILL_2D),
    function("cudaLaunchKernel", RUNTIME_LAUNCH, Launch),
    function("__cudaLaunchKernel", RUNTIME_LAUNCH, Launch),
    function("cudaLaunchCooperativeKernel", RUNTIME_LAUNCH, Launch),
    function("cudaLaunchKernelExC", "config func args", Launch),
    function("cudaGraphLaunch", "graphExec stream", Launch),
    function("cudaGetLastError", "", LastError),
    function("cudaPeekAtLastError", "", LastError),
    function("cudaDeviceReset", "", Reset),
    function("cudaGetDeviceCount", "count", Query),
    function("cudaGetDevice", "device", Query),
    function("cudaGetDeviceProperties", "prop device:32", Query),
    function("cudaGetDeviceProperties_v2", "prop device:32", Query),
    function("cudaDeviceGetAttribute", "value attr:32 device:32", Query),
    function("cudaMemGetInfo", "free total", Query),
    function("cudaGetSymbolAddress", "devPtr symbol", Query),
    function("cudaHostGetDevicePointer", "pDevice pHost flags:32", Query),
    function("cudaPointerGetAttributes", "attributes ptr", Query),
    function("cudaMalloc3D", "pitchedDevPtr", Query),
    function("cudaMallocArray", "array desc width height flags:32", Query),
    function("cudaMalloc3DArray", "array desc flags:32", Query),
    function("cudaCreateTextureObject", "texObject resDesc texDesc resViewDesc", Query),
    function("cudaStreamCreate", "stream", Create),
    function("cudaStreamCreateWithFlags", "stream flags:32", Create),
    function("cudaStreamCreateWithPriority", "stream flags:32 priority:32", Create),
    function("cudaEventCreate", "event", Create),
    function("cudaEventCreateWithFlags", "event flags:32", Create),
    function("cudaEventElapsedTime", "ms start end", Query),
    function("cudaEventElapsedTime_v2", "ms start end", Query),
    function("cudaFuncGetAttributes", "attr func", Query),
    function("cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags", "numBlocks func blockSize:32 sharedMem", Query),
    function("cudaSetDevice", "device:32", Other),
    function("cudaSetDeviceFlags", "flags:32", Other),
    function("cudaDeviceSetLimit", "limit:32 value", Other),
    function("cudaDeviceEnablePeerAccess", "peerDevice:32 flags:32", Other),
    function("cudaDeviceSynchronize", "", Role::SynchronizeDevice),
    function("cudaFuncSetAttribute", "func attr:32 value:32", Other),
    function("cudaHostRegister", "ptr size flags:32", Other),
    function("cudaHostUnregister", "ptr", Other),
    function("cudaFreeArray", "array", Other),
    function("cudaMemcpy3D", "p", Other),
    function("cudaMemcpy3DAsync", "p stream", Other),
    function("cudaMemcpy2DToArray", "dst wOffset hOffset src spitch width height kind:32", Other),
    function("cudaMemcpy2DFromArray", "dst dpitch src wOffset hOffset width height kind:32", Other),
    function("cudaMemPrefetchAsync", "devPtr count", Other),
    function("cudaMemAdvise", "devPtr count advice:32", Other),
    function("cudaStreamSynchronize", "stream", Other),
    function("cudaStreamQuery", "stream", Other),
    function("cudaStreamWaitEvent", "stream event flags:32", Other),
    function("cudaStreamDestroy", "stream", Destroy),
    function("cudaStreamBeginCapture", "stream mode:32", Other),
    function("cudaStreamEndCapture", "stream graph", Other),
    function("cudaGraphInstantiate", "graphExec graph", Create),
    function("cudaEventRecord", "event stream", Other),
    function("cudaEventSynchronize", "event", Other),
    function("cudaEventQuery", "event", Other),
    function("cudaEventDestroy", "event", Destroy),
    function("cudaStreamGetFlags", "stream flags", Other),
    function("cudaStreamGetPriority", "stream priority", Other),
    function("cudaStreamGetDevice", "stream device", Other),
    function("cudaStreamSetAttribute", "stream attr:32 value", Other),
    function("cudaStreamIsCapturing", "stream status", Other),
    function("cudaStreamAddCallback", "stream callback userData flags:32", Other),
    function("cudaStreamAttachMemAsync", "stream devPtr length flags:32", Other),
    function("cudaLaunchHostFunc", "stream fn userData", Other),
    function("cudaEventRecordWithFlags", "event stream flags:32", Other),
    function("cudaMemset3D", "value:32", Other),
    function("cudaMemset3DAsync", "value:32 stream", Other),
    function("cudaMemPrefetchAsync_v2", "devPtr count", Other),
    function("cudaMemAdvise_v2", "devPtr count advice:32", Other),
    function("cudaMemPoolSetAttribute", "memPool attr:32 value", Other),
    function("cudaMemPoolTrimTo", "memPool minBytesToKeep", Other),
    function("cudaDeviceGetDefaultMemPool", "memPool device:32", Query),
    function("cudaDeviceGetMemPool", "memPool device:32", Query),
    function("cudaDeviceGetLimit", "value limit:32", Query),
    function("cudaDeviceGetCacheConfig", "config", Query),
    function("cudaDeviceCanAccessPeer", "canAccessPeer device:32 peerDevice:32", Query),
    function("cudaDeviceGetStreamPriorityRange", "least greatest", Other),
    function("cudaDeviceDisablePeerAccess", "peerDevice:32", Other),
    function("cudaDeviceSetCacheConfig", "config:32", Other),
    function("cudaDeviceSetSharedMemConfig", "config:32", Other),
    function("cudaCtxResetPersistingL2Cache", "", Other),
    function("cudaChooseDevice", "device prop", Query),
    function("cudaInitDevice", "device:32 deviceFlags:32 flags:32", Other),
    function("cudaGetDeviceFlags", "flags", Query),
    function("cudaGetSymbolSize", "size symbol", Query),
    function("cudaGetKernel", "kernel func", Query),
    function("cudaDriverGetVersion", "version", Query),
    function("cudaThreadSynchronize", "", Other),
    function("cudaThreadExit", "", Reset),
    function("cudaProfilerStart", "", Other),
    function("cudaProfilerStop", "", Other),
    function("cudaFuncSetCacheConfig", "func config:32", Other),
    function("cudaFuncSetSharedMemConfig", "func config:32", Other),
    function("cudaOccupancyMaxActiveBlocksPerMultiprocessor", "numBlocks func blockSize:32 sharedMem", Query),
    function("cudaGraphCreate", "graph flags:32", Query),
    function("cudaGraphClone", "clone graph", Query),
    function("cudaGraphInstantiateWithFlags", "graphExec graph flags", Create),
    function("cudaGraphAddEmptyNode", "node graph", Query),
    function("cudaGraphAddKernelNode", "node graph", Query),
    function("cudaGraphAddMemcpyNode", "node graph", Query),
    function("cudaGraphAddMemcpyNode1D", "node graph", Query),
    function("cudaGraphAddMemsetNode", "node graph", Query),
    function("cudaGraphAddHostNode", "node graph", Query),
    function("cudaGraphGetNodes", "graph nodes count", Other),
    function("cudaGraphKernelNodeSetParams", "node params", Other),
    function("cudaGraphExecKernelNodeSetParams", "graphExec node params", Other),
    function("cudaGraphExecUpdate", "graphExec graph", Other),
    function("cudaGraphUpload", "graphExec stream", Other),
    function("cudaGraphDestroy", "graph", Other),
    function("cudaGraphExecDestroy", "graphExec", Destroy),

    function("__cudaRegisterVar", "", Role::RegisterVariable),
    function("__cudaRegisterFatBinary", "", Internal),
    function("__cudaRegisterFatBinaryEnd", "", Internal),
    function("__cudaUnregisterFatBinary", "", Internal),
    function("__cudaRegisterFunction", "", Internal),
    function("__cudaRegisterManagedVar", "", Internal),
    function("__cudaInitModule", "", Internal),
    function("__cudaGetKernel", "", Internal),

    function("cuInit", "flags:32", Initialize),
    function("cuDriverGetVersion", "version", Role::DriverVersion),
    function("cuMemAlloc_v2", "dptr size", DEVICE),
    function("cuMemAllocAsync", "dptr size stream", DEVICE),
    function("cuMemAllocFromPoolAsync", "dptr size pool stream", DEVICE),
    function("cuMemAllocPitch_v2", "dptr pitch width height", Role::Allocate(Memory::Device, Size::Pitched)),
    function("cuModuleGetGlobal_v2", "dptr bytes module name", Role::Allocate(Memory::Device, Size::Output(1))),
    function("cuMemAllocHost_v2", "pp size", PINNED),
    function("cuMemHostAlloc", "pp size flags:32", PINNED),
    function("cuMemAllocManaged", "dptr size flags:32", MANAGED),
    function("cuMemFree_v2", "dptr", Free(Memory::Device)),
    function("cuMemFreeAsync", "dptr stream", Free(Memory::Device)),
    function("cuMemFreeHost", "p", Free(Memory::Pinned)),
    function("cuMemcpy", "dst src count", copy(Either, Either)),
    function("cuMemcpyAsync", "dst src count stream", copy(Either, Either)),
    function("cuMemcpyHtoD_v2", "dst src count", copy(Device, Host)),
    function("cuMemcpyHtoDAsync_v2", "dst src count stream", copy(Device, Host)),
    function("cuMemcpyDtoH_v2", "dst src count", copy(Host, Device)),
    function("cuMemcpyDtoHAsync_v2", "dst src count stream", copy(Host, Device)),
    function("cuMemcpyDtoD_v2", "dst src count", copy(Device, Device)),
    function("cuMemcpyDtoDAsync_v2", "dst src count stream", copy(Device, Device)),
    function("cuMemsetD8_v2", "dst value:32 count", fill(1)),
    function("cuMemsetD8Async", "dst value:32 count stream", fill(1)),
    function("cuMemsetD16_v2", "dst value:32 count", fill(2)),
    function("cuMemsetD16Async", "dst value:32 count stream", fill(2)),
    function("cuMemsetD32_v2", "dst value:32 count", fill(4)),
    function("cuMemsetD32Async", "dst value:32 count stream", fill(4)),
    function("cuLaunchKernel", DRIVER_LAUNCH, Launch),
    function("cuLaunchCooperativeKernel", DRIVER_LAUNCH, Launch),
    function("cuLaunchKernelEx", "config f args extra", Launch),
    function("cuGraphLaunch", "graphExec stream", Launch),
    function("cuDevicePrimaryCtxReset_v2", "device:32", Reset),
    function("cuDevicePrimaryCtxReset", "device:32", Reset),
    function("cuCtxDestroy_v2", "context", Reset),
    function("cuCtxCreate_v2", "context flags:32 device:32", Query),
    function("cuCtxCreate_v4", "context params flags:32 device:32", Query),
    function("cuDevicePrimaryCtxRetain", "context device:32", Query),
    function("cuDeviceGetCount", "count", Query),
    function("cuMemGetInfo_v2", "free total", Role::MeasureMemory),
    function("cuModuleLoad", "module path", Role::LoadCode { is_path: true }),
    function("cuModuleLoadData", "module image", LOAD),
    function("cuModuleLoadDataEx", "module image optionCount:32 options values", LOAD),
    function("cuModuleLoadFatBinary", "module image", LOAD),
    function("cuLibraryLoadData", "library image", LOAD),
    function("cuLibraryLoadFromFile", "library path", Role::LoadCode { is_path: true }),
    function("cuModuleUnload", "module", Role::UnloadCode),
    function("cuLibraryUnload", "library", Role::UnloadCode),
    function("cuLibraryGetModule", "module library", Role::ModuleOfLibrary),
    function("cuKernelGetFunction", "function kernel", Role::FunctionOfKernel),
    function("cuGraphAddKernelNode_v2", "node graph", Role::SetKernelNode(4)),
    function("cuGraphKernelNodeSetParams_v2", "node params", Role::SetKernelNode(1)),
    function("cuGraphExecKernelNodeSetParams_v2", "graphExec node params", Role::SetKernelNode(2)),
    function("cuGraphKernelNodeGetParams_v2", "node params", Role::GetKernelNode),
    function("cuStreamBeginCapture_v2", "stream mode:32", Role::BeginCapture),
    function("cuStreamBeginCaptureToGraph", "stream graph", Role::BeginCapture),
    function("cuStreamBeginCapture", "stream", Role::BeginCapture),
    function("cuStreamEndCapture", "stream graph", Role::EndCapture),
    function("cuLaunchHostFunc", "stream fn userData", Role::EnqueueWait),
    function("cuStreamAddCallback", "stream callback userData flags:32", Role::EnqueueWait),
    function("cuStreamWaitValue32_v2", "stream address value:32 flags:32", Role::EnqueueWait),
    function("cuStreamWaitValue64_v2", "stream address value flags:32", Role::EnqueueWait),
    function("cuStreamBatchMemOp_v2", "stream count:32 operations flags:32", Role::EnqueueWait),
    function("cuMemGetAddressRange_v2", "base size dptr", Role::AskAboutPointer(PointerQuestion::Range)),
    function("cuPointerGetAttribute", "data attribute:32 ptr", Role::AskAboutPointer(PointerQuestion::Attribute)),
    function("cuPointerGetAttributes", "count:32 attributes data ptr", Role::AskAboutPointer(PointerQuestion::Attributes)),
    function("cuMemMap", "ptr size", Role::MapMemory),
    function("cuMemHostRegister_v2", "ptr size flags:32", Role::MapMemory),
    function("cuMemCreate", "handle size", Query),
    function("cuArrayCreate_v2", "array descriptor", Query),
    function("cuArray3DCreate_v2", "array descriptor", Query),
    function("cuCtxSetLimit", "limit:32 value", Other),
    function("cuStreamQuery", "stream", Other),
    function("cuEventQuery", "event", Other),
    function("cuModuleGetFunction", "function module name", Query),
    function("cuStreamCreate", "stream flags:32", Create),
    function("cuEventCreate", "event flags:32", Create),
    function("cuStreamDestroy_v2", "stream", Destroy),
    function("cuEventDestroy_v2", "event", Destroy),
    function("cuCtxSynchronize", "", Role::SynchronizeDevice),
    function("cuCtxSynchronize_v2", "context", Role::SynchronizeDevice),
    function("cuStreamSynchronize", "stream", Role::SynchronizeStream),
    function("cuEventSynchronize", "event", Other),
];

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(symbol: &str, given: &[u64]) -> Vec<(u64, u64, Side)> {
        let mut arguments = [0; ARGUMENT_WORDS];
        arguments[..given.len()].copy_from_slice(given);
        let Role::Transfer(transfer) = FUNCTIONS[find(symbol.as_bytes()).unwrap()].role else {
            panic!("no transfer")
        };
        transfer
            .spans(&arguments)
            .map(|span| (span.address, span.length, span.side))
            .collect()
    }

    #[test]
    fn the_kind_decides_the_sides_whatever_its_upper_half_holds() {
        assert_eq!(
            spans("cudaMemcpy_ptds", &[16, 32, 8, 0xdead_0000_0002]),
            [(16, 8, Host), (32, 8, Device)]
        );
        assert_eq!(
            spans("cudaMemcpy", &[16, 32, 8, 4]),
            [(16, 8, Either), (32, 8, Either)]
        );
    }

    #[test]
    fn the_last_row_of_a_pitched_copy_has_no_padding() {
        assert_eq!(
            spans("cudaMemcpy2D", &[16, 512, 32, 40, 40, 3, 1]),
            [(16, 1064, Device), (32, 120, Host)]
        );
        assert_eq!(
            spans("cudaMemcpy2D", &[16, 512, 32, 40, 40, 0, 1]),
            [(16, 0, Device), (32, 0, Host)]
        );
    }

    #[test]
    fn the_32_bit_driver_forms_are_not_mistaken_for_the_v2_forms() {
        assert_eq!(find(b"cuMemAlloc"), None);
        assert_eq!(
            FUNCTIONS[find(b"cuMemcpyDtoH_v2_ptds").unwrap()].public_name(),
            "cuMemcpyDtoH"
        );
    }
}
