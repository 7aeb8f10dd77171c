//! What a model of GPU says about itself.

use crate::attribute::DeviceAttribute::{self, *};
use crate::units::Bytes;

#[derive(Clone, Copy)]
pub struct DeviceProfile {
    pub name: &'static str,
    pub total_memory: Bytes,
    /// What a context takes for itself.
    pub context_memory: Bytes,
    /// Those that are not 0.
    attributes: &'static [(DeviceAttribute, i32)],
    /// Numbers for which the runtime's header has no name, and whose answer is 1.
    unnamed_features: &'static [u32],
    last_attribute: u32,
    /// If it is there, its limits are taken instead of those among the attributes.
    capability: Option<Capability>,
}

/// What differs between compute capabilities, as the CUDA programming guide's table has it.
#[derive(Clone, Copy)]
struct Capability {
    architecture: i32,
    /// These three are for one multiprocessor.
    threads: i32,
    blocks: i32,
    shared_kibibytes: i32,
}

impl Capability {
    const fn value_of(self, number: u32) -> Option<i32> {
        let reserved = if self.architecture >= 80 { 1024 } else { 0 };
        let values = [
            (ReservedSharedMemoryPerBlock, reserved),
            (ClusterLaunch, (self.architecture >= 90) as i32),
            (ComputeCapabilityMajor, self.architecture / 10),
            (ComputeCapabilityMinor, self.architecture % 10),
            (MaxThreadsPerMultiProcessor, self.threads),
            (MaxBlocksPerMultiprocessor, self.blocks),
            (
                MaxSharedMemoryPerMultiprocessor,
                self.shared_kibibytes << 10,
            ),
            (
                MaxSharedMemoryPerBlockOptin,
                (self.shared_kibibytes << 10) - reserved,
            ),
        ];
        look_up(&values, number)
    }
}

const fn look_up(values: &[(DeviceAttribute, i32)], number: u32) -> Option<i32> {
    // A `for` loop can't run at compile time.
    let mut index = 0;
    while index < values.len() {
        let (attribute, value) = values[index];
        if attribute as u32 == number {
            return Some(value);
        }
        index += 1;
    }
    None
}

impl Default for DeviceProfile {
    fn default() -> Self {
        H100
    }
}

impl DeviceProfile {
    /// A GPU of another architecture than the H100's. Its board is still an H100's.
    pub fn of_architecture(architecture: u32) -> Option<Self> {
        let (name, threads, blocks, shared_kibibytes) = match architecture {
            75 => ("NVIDIA Turing GPU", 1024, 16, 64),
            80 => ("NVIDIA Ampere GPU", 2048, 32, 164),
            86 => ("NVIDIA Ampere GPU", 1536, 16, 100),
            87 => ("NVIDIA Ampere GPU", 1536, 16, 164),
            89 => ("NVIDIA Ada GPU", 1536, 24, 100),
            100 | 103 => ("NVIDIA Blackwell GPU", 2048, 32, 228),
            101 | 110 => ("NVIDIA Blackwell GPU", 1536, 24, 228),
            120 | 121 => ("NVIDIA Blackwell GPU", 1536, 24, 100),
            _ => return None,
        };
        Some(Self {
            name,
            capability: Some(Capability {
                architecture: architecture as i32,
                threads,
                blocks,
                shared_kibibytes,
            }),
            ..H100
        })
    }

    pub const fn attribute(&self, wanted: DeviceAttribute) -> i32 {
        self.value_of(wanted as u32)
    }

    /// `None` for a number that the driver refuses.
    pub fn attribute_by_number(&self, number: u32) -> Option<i32> {
        if number == 0 || number > self.last_attribute {
            return None;
        }
        if self.unnamed_features.contains(&number) {
            return Some(1);
        }
        Some(self.value_of(number))
    }

    /// The compute capability, as 90 for `sm_90`.
    pub const fn architecture(&self) -> u32 {
        let major = self.attribute(ComputeCapabilityMajor);
        let minor = self.attribute(ComputeCapabilityMinor);
        (10 * major + minor) as u32
    }

    const fn value_of(&self, number: u32) -> i32 {
        if let Some(capability) = self.capability
            && let Some(value) = capability.value_of(number)
        {
            return value;
        }
        match look_up(self.attributes, number) {
            Some(value) => value,
            None => 0,
        }
    }
}

/// As a real card answers, with driver 580.
pub const H100: DeviceProfile = DeviceProfile {
    name: "NVIDIA H100",
    total_memory: Bytes(85_017_493_504),
    context_memory: Bytes(550 << 20),
    unnamed_features: &[44, 102, 103, 107, 110, 122, 123, 124, 127, 128, 141, 145],
    last_attribute: OnlyPartialHostNativeAtomicSupported as u32,
    capability: None,
    attributes: &[
        (MaxThreadsPerBlock, 1024),
        (MaxBlockDimX, 1024),
        (MaxBlockDimY, 1024),
        (MaxBlockDimZ, 64),
        (MaxGridDimX, i32::MAX),
        (MaxGridDimY, 65_535),
        (MaxGridDimZ, 65_535),
        (MaxSharedMemoryPerBlock, 49_152),
        (TotalConstantMemory, 65_536),
        (WarpSize, 32),
        (MaxPitch, i32::MAX),
        (MaxRegistersPerBlock, 65_536),
        (ClockRate, 1_980_000),
        (TextureAlignment, 512),
        (GpuOverlap, 1),
        (MultiProcessorCount, 132),
        (CanMapHostMemory, 1),
        (MaxTexture1DWidth, 131_072),
        (MaxTexture2DWidth, 131_072),
        (MaxTexture2DHeight, 65_536),
        (MaxTexture3DWidth, 16_384),
        (MaxTexture3DHeight, 16_384),
        (MaxTexture3DDepth, 16_384),
        (MaxTexture2DLayeredWidth, 32_768),
        (MaxTexture2DLayeredHeight, 32_768),
        (MaxTexture2DLayeredLayers, 2048),
        (SurfaceAlignment, 512),
        (ConcurrentKernels, 1),
        (EccEnabled, 1),
        (MemoryClockRate, 2_619_000),
        (GlobalMemoryBusWidth, 5120),
        (L2CacheSize, 52_428_800),
        (MaxThreadsPerMultiProcessor, 2048),
        (AsyncEngineCount, 3),
        (UnifiedAddressing, 1),
        (MaxTexture1DLayeredWidth, 32_768),
        (MaxTexture1DLayeredLayers, 2048),
        (MaxTexture2DGatherWidth, 32_768),
        (MaxTexture2DGatherHeight, 32_768),
        (MaxTexture3DWidthAlt, 8192),
        (MaxTexture3DHeightAlt, 8192),
        (MaxTexture3DDepthAlt, 32_768),
        (TexturePitchAlignment, 32),
        (MaxTextureCubemapWidth, 32_768),
        (MaxTextureCubemapLayeredWidth, 32_768),
        (MaxTextureCubemapLayeredLayers, 2046),
        (MaxSurface1DWidth, 32_768),
        (MaxSurface2DWidth, 131_072),
        (MaxSurface2DHeight, 65_536),
        (MaxSurface3DWidth, 16_384),
        (MaxSurface3DHeight, 16_384),
        (MaxSurface3DDepth, 16_384),
        (MaxSurface1DLayeredWidth, 32_768),
        (MaxSurface1DLayeredLayers, 2048),
        (MaxSurface2DLayeredWidth, 32_768),
        (MaxSurface2DLayeredHeight, 32_768),
        (MaxSurface2DLayeredLayers, 2048),
        (MaxSurfaceCubemapWidth, 32_768),
        (MaxSurfaceCubemapLayeredWidth, 32_768),
        (MaxSurfaceCubemapLayeredLayers, 2046),
        (MaxTexture1DLinearWidth, 268_435_456),
        (MaxTexture2DLinearWidth, 131_072),
        (MaxTexture2DLinearHeight, 65_000),
        (MaxTexture2DLinearPitch, 2_097_120),
        (MaxTexture2DMipmappedWidth, 32_768),
        (MaxTexture2DMipmappedHeight, 32_768),
        (ComputeCapabilityMajor, 9),
        (MaxTexture1DMipmappedWidth, 32_768),
        (StreamPrioritiesSupported, 1),
        (GlobalL1CacheSupported, 1),
        (LocalL1CacheSupported, 1),
        (MaxSharedMemoryPerMultiprocessor, 233_472),
        (MaxRegistersPerMultiprocessor, 65_536),
        (ManagedMemory, 1),
        (SingleToDoublePrecisionPerfRatio, 2),
        (ConcurrentManagedAccess, 1),
        (ComputePreemptionSupported, 1),
        (CanUseHostPointerForRegisteredMem, 1),
        (CooperativeLaunch, 1),
        (CooperativeMultiDeviceLaunch, 1),
        (MaxSharedMemoryPerBlockOptin, 232_448),
        (HostRegisterSupported, 1),
        (MaxBlocksPerMultiprocessor, 32),
        (MaxPersistingL2CacheSize, 32_768_000),
        (MaxAccessPolicyWindowSize, 134_217_728),
        (ReservedSharedMemoryPerBlock, 1024),
        (SparseCudaArraySupported, 1),
        (HostRegisterReadOnlySupported, 1),
        (TimelineSemaphoreInteropSupported, 1),
        (MemoryPoolsSupported, 1),
        (GPUDirectRDMASupported, 1),
        (GPUDirectRDMAFlushWritesOptions, 1),
        (GPUDirectRDMAWritesOrdering, 100),
        (MemoryPoolSupportedHandleTypes, 9),
        (ClusterLaunch, 1),
        (DeferredMappingCudaArraySupported, 1),
        (IpcEventSupport, 1),
        (MemSyncDomainCount, 4),
        (UnifiedFunctionPointers, 1),
        (NumaId, -1),
        (GpuPciDeviceId, 0x2330_10de),
        (GpuPciSubsystemId, 0x16c1_10de),
        (HostNumaMemoryPoolsSupported, 1),
        (HostMemoryPoolsSupported, 1),
    ],
};
