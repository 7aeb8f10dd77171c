//! The driver's functions that the agent calls itself. The supervisor looks them up.

macro_rules! imports {
    ($($name:ident = $symbol:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Import {
            $($name,)*
        }

        impl Import {
            /// In the order of their places in the ledger.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub const fn symbol(self) -> &'static str {
                match self {
                    $(Self::$name => $symbol,)*
                }
            }
        }
    };
}

imports! {
    CtxGetCurrent = "cuCtxGetCurrent",
    CtxGetDevice = "cuCtxGetDevice",
    DeviceGetAttribute = "cuDeviceGetAttribute",
    KernelGetLibrary = "cuKernelGetLibrary",
    KernelGetFunction = "cuKernelGetFunction",
    FuncGetName = "cuFuncGetName",
    FuncGetModule = "cuFuncGetModule",
    FuncGetAttribute = "cuFuncGetAttribute",
    FuncSetAttribute = "cuFuncSetAttribute",
    FuncGetParamInfo = "cuFuncGetParamInfo",
    LinkCreate = "cuLinkCreate_v2",
    LinkAddData = "cuLinkAddData_v2",
    LinkComplete = "cuLinkComplete",
    LinkDestroy = "cuLinkDestroy",
    ModuleLoadData = "cuModuleLoadData",
    ModuleGetFunction = "cuModuleGetFunction",
    ModuleGetGlobal = "cuModuleGetGlobal_v2",
    MemAlloc = "cuMemAlloc_v2",
    MemFree = "cuMemFree_v2",
    MemsetD8Async = "cuMemsetD8Async",
    MemcpyHtoDAsync = "cuMemcpyHtoDAsync_v2",
    MemHostRegister = "cuMemHostRegister_v2",
    MemHostGetDevicePointer = "cuMemHostGetDevicePointer_v2",
    PointerGetAttribute = "cuPointerGetAttribute",
    StreamCreate = "cuStreamCreate",
    StreamIsCapturing = "cuStreamIsCapturing",
    StreamSynchronize = "cuStreamSynchronize",
    ThreadExchangeStreamCaptureMode = "cuThreadExchangeStreamCaptureMode",
    CtxGetLimit = "cuCtxGetLimit",
    CtxSetLimit = "cuCtxSetLimit",
    CtxRecordEvent = "cuCtxRecordEvent",
    EventCreate = "cuEventCreate",
    EventQuery = "cuEventQuery",
    MemAddressReserve = "cuMemAddressReserve",
    MemAddressFree = "cuMemAddressFree",
    OccupancyMaxActiveBlocksPerMultiprocessor = "cuOccupancyMaxActiveBlocksPerMultiprocessor",
    StreamQuery = "cuStreamQuery",
    StreamGetFlags = "cuStreamGetFlags",
    DevicePrimaryCtxGetState = "cuDevicePrimaryCtxGetState",
}
