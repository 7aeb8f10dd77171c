//! The structs that programs pass to CUDA. Unless one says otherwise, it is the same in every release.

use crate::handles::{Array, KernelHandle, Stream};
use crate::release::Release;
use crate::units::{Address, Bytes};

/// Defines structs with C's layout, which can be read from any bytes.
macro_rules! c_structs {
    ($($(#[$attribute:meta])* pub struct $name:ident $fields:tt)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(
            not(agent_image),
            derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)
        )]
        #[repr(C)]
        $(#[$attribute])*
        pub struct $name $fields
    )*};
}

c_structs! {
    /// `cudaExtent`. Where an array takes part in a copy, the width counts its elements; otherwise bytes.
    pub struct Extent {
        pub width: u64,
        pub height: u64,
        pub depth: u64,
    }

    /// `cudaPos`
    pub struct VolumePosition {
        pub x: Bytes,
        pub y: u64,
        pub z: u64,
    }

    /// `cudaPitchedPtr`
    pub struct PitchedPointer {
        pub address: Address,
        pub pitch: Bytes,
        pub width: u64,
        /// The rows of one slice.
        pub height: u64,
    }

    /// `cudaChannelFormatDesc`
    pub struct ChannelFormat {
        pub bits: [u32; 4],
        pub kind: u32,
    }

    /// `cudaResourceDesc`, as far as it is used.
    pub struct Resource {
        /// `cudaResourceType`
        pub kind: u32,
        padding: u32,
        pub handle_or_address: u64,
        /// The rest is only for linear memory.
        pub format: ChannelFormat,
        more_padding: u32,
        /// In bytes if there is no pitch, and else in elements.
        pub width: u64,
        pub height: u64,
        pub pitch: Bytes,
    }

    /// `cudaTextureDesc`, as far as every release has it. Its floats are kept as their bits.
    pub struct TextureSettings {
        pub address_modes: [u32; 3],
        pub filter: u32,
        pub reads_fractions: u32,
        pub is_srgb: u32,
        pub border: [u32; 4],
        pub is_normalised: u32,
        pub anisotropy: u32,
        pub level_filter: u32,
        pub level_bias: u32,
        pub level_range: [u32; 2],
    }

    /// One end of a [`VolumeCopy`]: an array, or else a pointer.
    pub struct VolumeEnd {
        pub array: Array,
        pub position: VolumePosition,
        pub pointer: PitchedPointer,
    }

    /// `cudaMemcpy3DParms`
    pub struct VolumeCopy {
        pub source: VolumeEnd,
        pub destination: VolumeEnd,
        pub extent: Extent,
        pub direction: u32,
        padding: u32,
    }

    /// `cudaMemcpy3DPeerParms`
    pub struct PeerVolumeCopy {
        pub source: VolumeEnd,
        source_device: u64,
        pub destination: VolumeEnd,
        destination_device: u64,
        pub extent: Extent,
    }

    /// The fields of the driver's copies that say what an end is.
    pub struct DriverPlace {
        /// `CUmemorytype`
        pub memory_type: u32,
        padding: u32,
        pub host: Address,
        pub device: Address,
        pub array: Array,
    }

    pub struct DriverRowsEnd {
        pub x: Bytes,
        pub y: u64,
        pub place: DriverPlace,
        pub pitch: Bytes,
    }

    /// `CUDA_MEMCPY2D`
    pub struct DriverRowsCopy {
        pub source: DriverRowsEnd,
        pub destination: DriverRowsEnd,
        pub width: Bytes,
        pub height: u64,
    }

    pub struct DriverVolumeEnd {
        pub position: VolumePosition,
        level_of_detail: u64,
        pub place: DriverPlace,
        context: u64,
        pub pitch: Bytes,
        pub height: u64,
    }

    /// `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER`. The width is always in bytes.
    pub struct DriverVolumeCopy {
        pub source: DriverVolumeEnd,
        pub destination: DriverVolumeEnd,
        pub extent: Extent,
    }

    /// `cudaMemcpy3DOperand`
    pub struct BatchEnd {
        pub kind: u32,
        padding: u32,
        pub address_or_array: u64,
        /// These two count elements and rows. With 0, the rows or slices are packed.
        /// In an array, they and the next are the position.
        pub row_length: u64,
        pub layer_height: u64,
        pub location: u64,
    }

    /// `cudaMemcpy3DBatchOp` and `CUDA_MEMCPY3D_BATCH_OP`
    pub struct BatchCopy {
        pub source: BatchEnd,
        pub destination: BatchEnd,
        pub extent: Extent,
        order_and_flags: u64,
    }

    /// `cudaMemsetParams` and `CUDA_MEMSET_NODE_PARAMS`
    pub struct FillNode {
        pub address: Address,
        pub pitch: Bytes,
        pub value: u32,
        pub element_size: u32,
        pub width: u64,
        pub height: u64,
    }

    /// `cudaHostNodeParams` and `CUDA_HOST_NODE_PARAMS`
    pub struct CallbackNode {
        pub function: Address,
        pub data: Address,
    }

    /// `cudaMemAllocNodeParams` and `CUDA_MEM_ALLOC_NODE_PARAMS`
    pub struct AllocationNode {
        pool_and_access: [u64; 13],
        pub size: Bytes,
        /// The call fills this in.
        pub address: Address,
    }

    /// `cudaKernelNodeParams` and `CUDA_KERNEL_NODE_PARAMS_v1`
    pub struct KernelNode {
        pub kernel: KernelHandle,
        pub grid: [u32; 3],
        pub block: [u32; 3],
        pub dynamic_shared: u32,
        padding: u32,
        pub parameters: Address,
        pub extra: Address,
    }

    /// `CUDA_KERNEL_NODE_PARAMS_v2`, which CUDA 12 brought.
    pub struct LongKernelNode {
        pub start: KernelNode,
        /// A `CUkernel`, which counts if there is no `CUfunction` at the start.
        pub library_kernel: KernelHandle,
        context: u64,
    }

    /// `cudaGraphNodeParams` and `CUgraphNodeParams`: a node of any type. These fields are a kernel's.
    pub struct TaggedNode {
        pub node_type: u32,
        reserved: [u32; 3],
        pub kernel: LongKernelNode,
        rest: [u64; 21],
    }

    /// `cudaLaunchConfig_t`
    pub struct LaunchConfiguration {
        pub grid: [u32; 3],
        pub block: [u32; 3],
        pub dynamic_shared: Bytes,
        pub stream: Stream,
        pub attributes: Address,
        pub attribute_count: u32,
        padding: u32,
    }

    /// `CUlaunchConfig`
    pub struct DriverLaunchConfiguration {
        pub grid: [u32; 3],
        pub block: [u32; 3],
        pub dynamic_shared: u32,
        padding: u32,
        pub stream: Stream,
        pub attributes: Address,
        pub attribute_count: u32,
        more_padding: u32,
    }

    /// `cudaLaunchAttribute`
    pub struct LaunchAttribute {
        pub name: u32,
        padding: u32,
        pub value: [u32; 16],
    }

    /// `__fatBinC_Wrapper_t`, which nvcc's generated code registers.
    pub struct FatbinWrapper {
        magic: u32,
        version: u32,
        pub fatbin: Address,
        parts: Address,
    }

    /// `cudaPointerAttributes`, less the fields that CUDA 13 reserves at its end.
    pub struct PointerAttributes {
        /// `cudaMemoryType`
        pub memory_type: u32,
        pub device: i32,
        pub device_pointer: Address,
        pub host_pointer: Address,
    }

    /// `cudaFuncAttributes`, less the fields that are reserved at its end. In CUDA 11 it ends before `cluster`.
    pub struct KernelAttributes {
        pub static_shared: Bytes,
        pub constant: Bytes,
        pub local: Bytes,
        pub most_threads: u32,
        pub registers: u32,
        pub ptx_architecture: u32,
        pub architecture: u32,
        pub caches_loads: u32,
        pub most_dynamic_shared: u32,
        pub shared_carveout: i32,
        pub cluster: [u32; 7],
    }
}

impl ChannelFormat {
    /// `None` for compressed and planar formats, in which an element is not a plain run of bytes.
    pub fn element_size(&self) -> Option<Bytes> {
        const FLOAT: u32 = 2;
        if self.kind > FLOAT {
            return None;
        }
        let bits: u64 = self.bits.into_iter().map(u64::from).sum();
        Some(Bytes(bits / 8))
    }
}

impl FatbinWrapper {
    pub fn is_valid(&self) -> bool {
        self.magic == 0x4662_43b1
    }

    /// With `-rdc=true` the linked code has no PTX. This is a list of the fatbins that it was linked from, which do,
    /// and ends with NULL.
    pub fn linked_parts(&self) -> Option<Address> {
        (self.version == 2).then_some(self.parts)
    }
}

impl KernelAttributes {
    /// How many of its bytes a program's struct has room for.
    pub const fn size_in(release: Release) -> usize {
        match release {
            Release::Cuda11 => core::mem::offset_of!(Self, cluster),
            Release::Cuda12 | Release::Cuda13 => size_of::<Self>(),
        }
    }
}

impl LaunchAttribute {
    pub const COOPERATIVE: u32 = 2;
    pub const CLUSTER_SIZE: u32 = 4;
}
