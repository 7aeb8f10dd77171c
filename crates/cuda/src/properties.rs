//! The layout of `cudaDeviceProp` in each release. It is a list, not three structs, because each field only repeats
//! an attribute.

use crate::attribute::DeviceAttribute::{self, *};
use crate::release::Release::{self, Cuda12, Cuda13};
use crate::release::Releases;

/// The fields that come first in every release.
#[derive(Clone, Copy)]
#[cfg_attr(not(agent_image), derive(zerocopy::IntoBytes, zerocopy::Immutable))]
#[repr(C)]
pub struct PropertiesHeader {
    pub name: [u8; 256],
    /// The UUID, and two fields that only Windows uses.
    pub identity: [u8; 32],
    pub total_memory: u64,
}

/// A later field: a number, or an array of them.
#[derive(Clone, Copy)]
pub struct Property {
    /// As in the header.
    pub name: &'static str,
    /// The bytes of each number.
    pub width: usize,
    pub attributes: &'static [DeviceAttribute],
    releases: Releases,
}

/// Each field after the header, with its offset. Those that are only reserved are left out.
pub fn properties(release: Release) -> impl Iterator<Item = (usize, &'static Property)> {
    let mut end = size_of::<PropertiesHeader>();
    PROPERTIES
        .iter()
        .filter(move |property| property.releases.contains(release))
        .map(move |property| {
            let offset = end.next_multiple_of(property.width);
            end = offset + property.width * property.attributes.len();
            (offset, property)
        })
}

const fn int(name: &'static str, attributes: &'static [DeviceAttribute]) -> Property {
    Property {
        name,
        width: 4,
        attributes,
        releases: Releases::ALL,
    }
}

const fn size(name: &'static str, attributes: &'static [DeviceAttribute]) -> Property {
    Property {
        width: 8,
        ..int(name, attributes)
    }
}

impl Property {
    const fn since(mut self, first: Release) -> Self {
        self.releases = Releases::since(first);
        self
    }

    const fn until(mut self, last: Release) -> Self {
        self.releases = Releases::until(last);
        self
    }
}

#[rustfmt::skip]
const PROPERTIES: &[Property] = &[
    size("sharedMemPerBlock", &[MaxSharedMemoryPerBlock]),
    int("regsPerBlock", &[MaxRegistersPerBlock]),
    int("warpSize", &[WarpSize]),
    size("memPitch", &[MaxPitch]),
    int("maxThreadsPerBlock", &[MaxThreadsPerBlock]),
    int("maxThreadsDim", &[MaxBlockDimX, MaxBlockDimY, MaxBlockDimZ]),
    int("maxGridSize", &[MaxGridDimX, MaxGridDimY, MaxGridDimZ]),
    int("clockRate", &[ClockRate]).until(Cuda12),
    size("totalConstMem", &[TotalConstantMemory]),
    int("major", &[ComputeCapabilityMajor]),
    int("minor", &[ComputeCapabilityMinor]),
    size("textureAlignment", &[TextureAlignment]),
    size("texturePitchAlignment", &[TexturePitchAlignment]),
    int("deviceOverlap", &[GpuOverlap]).until(Cuda12),
    int("multiProcessorCount", &[MultiProcessorCount]),
    int("kernelExecTimeoutEnabled", &[KernelExecTimeout]).until(Cuda12),
    int("integrated", &[Integrated]),
    int("canMapHostMemory", &[CanMapHostMemory]),
    int("computeMode", &[ComputeMode]).until(Cuda12),
    int("maxTexture1D", &[MaxTexture1DWidth]),
    int("maxTexture1DMipmap", &[MaxTexture1DMipmappedWidth]),
    int("maxTexture1DLinear", &[MaxTexture1DLinearWidth]).until(Cuda12),
    int("maxTexture2D", &[MaxTexture2DWidth, MaxTexture2DHeight]),
    int("maxTexture2DMipmap", &[MaxTexture2DMipmappedWidth, MaxTexture2DMipmappedHeight]),
    int("maxTexture2DLinear", &[MaxTexture2DLinearWidth, MaxTexture2DLinearHeight, MaxTexture2DLinearPitch]),
    int("maxTexture2DGather", &[MaxTexture2DGatherWidth, MaxTexture2DGatherHeight]),
    int("maxTexture3D", &[MaxTexture3DWidth, MaxTexture3DHeight, MaxTexture3DDepth]),
    int("maxTexture3DAlt", &[MaxTexture3DWidthAlt, MaxTexture3DHeightAlt, MaxTexture3DDepthAlt]),
    int("maxTextureCubemap", &[MaxTextureCubemapWidth]),
    int("maxTexture1DLayered", &[MaxTexture1DLayeredWidth, MaxTexture1DLayeredLayers]),
    int("maxTexture2DLayered", &[MaxTexture2DLayeredWidth, MaxTexture2DLayeredHeight, MaxTexture2DLayeredLayers]),
    int("maxTextureCubemapLayered", &[MaxTextureCubemapLayeredWidth, MaxTextureCubemapLayeredLayers]),
    int("maxSurface1D", &[MaxSurface1DWidth]),
    int("maxSurface2D", &[MaxSurface2DWidth, MaxSurface2DHeight]),
    int("maxSurface3D", &[MaxSurface3DWidth, MaxSurface3DHeight, MaxSurface3DDepth]),
    int("maxSurface1DLayered", &[MaxSurface1DLayeredWidth, MaxSurface1DLayeredLayers]),
    int("maxSurface2DLayered", &[MaxSurface2DLayeredWidth, MaxSurface2DLayeredHeight, MaxSurface2DLayeredLayers]),
    int("maxSurfaceCubemap", &[MaxSurfaceCubemapWidth]),
    int("maxSurfaceCubemapLayered", &[MaxSurfaceCubemapLayeredWidth, MaxSurfaceCubemapLayeredLayers]),
    size("surfaceAlignment", &[SurfaceAlignment]),
    int("concurrentKernels", &[ConcurrentKernels]),
    int("ECCEnabled", &[EccEnabled]),
    int("pciBusID", &[PciBusId]),
    int("pciDeviceID", &[PciDeviceId]),
    int("pciDomainID", &[PciDomainId]),
    int("tccDriver", &[TccDriver]),
    int("asyncEngineCount", &[AsyncEngineCount]),
    int("unifiedAddressing", &[UnifiedAddressing]),
    int("memoryClockRate", &[MemoryClockRate]).until(Cuda12),
    int("memoryBusWidth", &[GlobalMemoryBusWidth]),
    int("l2CacheSize", &[L2CacheSize]),
    int("persistingL2CacheMaxSize", &[MaxPersistingL2CacheSize]),
    int("maxThreadsPerMultiProcessor", &[MaxThreadsPerMultiProcessor]),
    int("streamPrioritiesSupported", &[StreamPrioritiesSupported]),
    int("globalL1CacheSupported", &[GlobalL1CacheSupported]),
    int("localL1CacheSupported", &[LocalL1CacheSupported]),
    size("sharedMemPerMultiprocessor", &[MaxSharedMemoryPerMultiprocessor]),
    int("regsPerMultiprocessor", &[MaxRegistersPerMultiprocessor]),
    int("managedMemory", &[ManagedMemory]),
    int("isMultiGpuBoard", &[IsMultiGpuBoard]),
    int("multiGpuBoardGroupID", &[MultiGpuBoardGroupID]),
    int("hostNativeAtomicSupported", &[HostNativeAtomicSupported]),
    int("singleToDoublePrecisionPerfRatio", &[SingleToDoublePrecisionPerfRatio]).until(Cuda12),
    int("pageableMemoryAccess", &[PageableMemoryAccess]),
    int("concurrentManagedAccess", &[ConcurrentManagedAccess]),
    int("computePreemptionSupported", &[ComputePreemptionSupported]),
    int("canUseHostPointerForRegisteredMem", &[CanUseHostPointerForRegisteredMem]),
    int("cooperativeLaunch", &[CooperativeLaunch]),
    int("cooperativeMultiDeviceLaunch", &[CooperativeMultiDeviceLaunch]).until(Cuda12),
    size("sharedMemPerBlockOptin", &[MaxSharedMemoryPerBlockOptin]),
    int("pageableMemoryAccessUsesHostPageTables", &[PageableMemoryAccessUsesHostPageTables]),
    int("directManagedMemAccessFromHost", &[DirectManagedMemAccessFromHost]),
    int("maxBlocksPerMultiProcessor", &[MaxBlocksPerMultiprocessor]),
    int("accessPolicyMaxWindowSize", &[MaxAccessPolicyWindowSize]),
    size("reservedSharedMemPerBlock", &[ReservedSharedMemoryPerBlock]),
    int("hostRegisterSupported", &[HostRegisterSupported]).since(Cuda12),
    int("sparseCudaArraySupported", &[SparseCudaArraySupported]).since(Cuda12),
    int("hostRegisterReadOnlySupported", &[HostRegisterReadOnlySupported]).since(Cuda12),
    int("timelineSemaphoreInteropSupported", &[TimelineSemaphoreInteropSupported]).since(Cuda12),
    int("memoryPoolsSupported", &[MemoryPoolsSupported]).since(Cuda12),
    int("gpuDirectRDMASupported", &[GPUDirectRDMASupported]).since(Cuda12),
    int("gpuDirectRDMAFlushWritesOptions", &[GPUDirectRDMAFlushWritesOptions]).since(Cuda12),
    int("gpuDirectRDMAWritesOrdering", &[GPUDirectRDMAWritesOrdering]).since(Cuda12),
    int("memoryPoolSupportedHandleTypes", &[MemoryPoolSupportedHandleTypes]).since(Cuda12),
    int("deferredMappingCudaArraySupported", &[DeferredMappingCudaArraySupported]).since(Cuda12),
    int("ipcEventSupported", &[IpcEventSupport]).since(Cuda12),
    int("clusterLaunch", &[ClusterLaunch]).since(Cuda12),
    int("unifiedFunctionPointers", &[UnifiedFunctionPointers]).since(Cuda12),
    int("deviceNumaConfig", &[NumaConfig]).since(Cuda13),
    int("deviceNumaId", &[NumaId]).since(Cuda13),
    int("mpsEnabled", &[MpsEnabled]).since(Cuda13),
    int("hostNumaId", &[HostNumaId]).since(Cuda13),
    int("gpuPciDeviceID", &[GpuPciDeviceId]).since(Cuda13),
    int("gpuPciSubsystemID", &[GpuPciSubsystemId]).since(Cuda13),
    int("hostNumaMultinodeIpcSupported", &[HostNumaMultinodeIpcSupported]).since(Cuda13),
];
