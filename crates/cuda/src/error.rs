//! CUDA's errors. The runtime and the driver give them the same numbers.

/// Defines [`Error`] from the runtime's names, less their prefix.
macro_rules! errors {
    ($($name:ident = $code:literal,)*) => {
        /// It is saved as its number.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[cfg_attr(
            not(agent_image),
            derive(serde::Serialize, serde::Deserialize),
            serde(from = "u32", into = "u32")
        )]
        pub enum Error {
            $($name,)*
            /// One that is obsolete, or newer than this list.
            Other(u32),
        }

        impl Error {
            /// All that have a name.
            pub const NAMED: &[Self] = &[$(Self::$name),*];

            pub const fn from_code(code: u32) -> Self {
                match code {
                    $($code => Self::$name,)*
                    _ => Self::Other(code),
                }
            }

            pub const fn code(self) -> u32 {
                match self {
                    $(Self::$name => $code,)*
                    Self::Other(code) => code,
                }
            }

            /// As in the runtime's header, such as `cudaErrorInvalidValue`.
            pub const fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$name => Some(concat!("cudaError", stringify!($name))),)*
                    Self::Other(_) => None,
                }
            }
        }
    };
}

errors! {
    InvalidValue = 1,
    MemoryAllocation = 2,
    InitializationError = 3,
    CudartUnloading = 4,
    ProfilerDisabled = 5,
    InvalidConfiguration = 9,
    InvalidPitchValue = 12,
    InvalidSymbol = 13,
    InvalidHostPointer = 16,
    InvalidDevicePointer = 17,
    InvalidTexture = 18,
    InvalidTextureBinding = 19,
    InvalidChannelDescriptor = 20,
    InvalidMemcpyDirection = 21,
    InvalidFilterSetting = 26,
    InvalidNormSetting = 27,
    StubLibrary = 34,
    InsufficientDriver = 35,
    CallRequiresNewerDriver = 36,
    InvalidSurface = 37,
    DuplicateVariableName = 43,
    DuplicateTextureName = 44,
    DuplicateSurfaceName = 45,
    DevicesUnavailable = 46,
    IncompatibleDriverContext = 49,
    MissingConfiguration = 52,
    LaunchMaxDepthExceeded = 65,
    LaunchFileScopedTex = 66,
    LaunchFileScopedSurf = 67,
    SyncDepthExceeded = 68,
    LaunchPendingCountExceeded = 69,
    InvalidDeviceFunction = 98,
    NoDevice = 100,
    InvalidDevice = 101,
    DeviceNotLicensed = 102,
    SoftwareValidityNotEstablished = 103,
    StartupFailure = 127,
    InvalidKernelImage = 200,
    DeviceUninitialized = 201,
    MapBufferObjectFailed = 205,
    UnmapBufferObjectFailed = 206,
    ArrayIsMapped = 207,
    AlreadyMapped = 208,
    NoKernelImageForDevice = 209,
    AlreadyAcquired = 210,
    NotMapped = 211,
    NotMappedAsArray = 212,
    NotMappedAsPointer = 213,
    ECCUncorrectable = 214,
    UnsupportedLimit = 215,
    DeviceAlreadyInUse = 216,
    PeerAccessUnsupported = 217,
    InvalidPtx = 218,
    InvalidGraphicsContext = 219,
    NvlinkUncorrectable = 220,
    JitCompilerNotFound = 221,
    UnsupportedPtxVersion = 222,
    JitCompilationDisabled = 223,
    UnsupportedExecAffinity = 224,
    UnsupportedDevSideSync = 225,
    Contained = 226,
    InvalidSource = 300,
    FileNotFound = 301,
    SharedObjectSymbolNotFound = 302,
    SharedObjectInitFailed = 303,
    OperatingSystem = 304,
    InvalidResourceHandle = 400,
    IllegalState = 401,
    LossyQuery = 402,
    SymbolNotFound = 500,
    NotReady = 600,
    IllegalAddress = 700,
    LaunchOutOfResources = 701,
    LaunchTimeout = 702,
    LaunchIncompatibleTexturing = 703,
    PeerAccessAlreadyEnabled = 704,
    PeerAccessNotEnabled = 705,
    SetOnActiveProcess = 708,
    ContextIsDestroyed = 709,
    Assert = 710,
    TooManyPeers = 711,
    HostMemoryAlreadyRegistered = 712,
    HostMemoryNotRegistered = 713,
    HardwareStackError = 714,
    IllegalInstruction = 715,
    MisalignedAddress = 716,
    InvalidAddressSpace = 717,
    InvalidPc = 718,
    LaunchFailure = 719,
    CooperativeLaunchTooLarge = 720,
    TensorMemoryLeak = 721,
    NotPermitted = 800,
    NotSupported = 801,
    SystemNotReady = 802,
    SystemDriverMismatch = 803,
    CompatNotSupportedOnDevice = 804,
    MpsConnectionFailed = 805,
    MpsRpcFailure = 806,
    MpsServerNotReady = 807,
    MpsMaxClientsReached = 808,
    MpsMaxConnectionsReached = 809,
    MpsClientTerminated = 810,
    CdpNotSupported = 811,
    CdpVersionMismatch = 812,
    StreamCaptureUnsupported = 900,
    StreamCaptureInvalidated = 901,
    StreamCaptureMerge = 902,
    StreamCaptureUnmatched = 903,
    StreamCaptureUnjoined = 904,
    StreamCaptureIsolation = 905,
    StreamCaptureImplicit = 906,
    CapturedEvent = 907,
    StreamCaptureWrongThread = 908,
    Timeout = 909,
    GraphExecUpdateFailure = 910,
    ExternalDevice = 911,
    InvalidClusterSize = 912,
    FunctionNotLoaded = 913,
    InvalidResourceType = 914,
    InvalidResourceConfiguration = 915,
    Unknown = 999,
}

impl Error {
    /// The name of the status 0, which is no error.
    pub const SUCCESS_NAME: &str = "cudaSuccess";

    /// `None` for success.
    pub const fn of_status(status: u32) -> Option<Self> {
        if status == 0 {
            return None;
        }
        Some(Self::from_code(status))
    }

    /// A kernel's fault, which every later call repeats.
    pub const fn is_sticky(self) -> bool {
        matches!(
            self,
            Self::IllegalAddress
                | Self::LaunchTimeout
                | Self::Assert
                | Self::HardwareStackError
                | Self::IllegalInstruction
                | Self::MisalignedAddress
                | Self::InvalidAddressSpace
                | Self::InvalidPc
                | Self::LaunchFailure
        )
    }

    /// "Not finished yet" is an answer, not a failure.
    pub const fn is_failure(self) -> bool {
        !matches!(self, Self::NotReady)
    }

    /// There is no GPU, or no driver that the program could use.
    pub const fn is_for_want_of_a_gpu(self) -> bool {
        matches!(
            self,
            Self::StubLibrary | Self::InsufficientDriver | Self::NoDevice
        )
    }

    /// The process can't use a GPU at all, so every call fails alike.
    pub const fn is_about_the_machine(self) -> bool {
        let is_unusable = matches!(
            self,
            Self::InitializationError
                | Self::DevicesUnavailable
                | Self::SystemNotReady
                | Self::SystemDriverMismatch
                | Self::CompatNotSupportedOnDevice
        );
        is_unusable || self.is_for_want_of_a_gpu()
    }
}

impl From<u32> for Error {
    fn from(code: u32) -> Self {
        Self::from_code(code)
    }
}

impl From<Error> for u32 {
    fn from(error: Error) -> Self {
        error.code()
    }
}
