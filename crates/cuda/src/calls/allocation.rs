//! Allocating, releasing and mapping memory, and questions about it.

use super::shorthand::*;
use crate::arguments::SharedHandle;
use Memory::{Device, Heap, Managed, Pinned};

const fn allocate(memory: Memory, form: AllocationForm) -> Effect {
    Effect::Allocate(Allocation { memory, form })
}

const fn plain(memory: Memory, address: Arg<Out<Address>>, size: Arg<Bytes>) -> Effect {
    let flags = None;
    allocate(
        memory,
        AllocationForm::Plain {
            address,
            size,
            flags,
        },
    )
}

const fn flagged(
    memory: Memory,
    address: Arg<Out<Address>>,
    size: Arg<Bytes>,
    flags: Arg<u32>,
) -> Effect {
    let flags = Some(flags);
    allocate(
        memory,
        AllocationForm::Plain {
            address,
            size,
            flags,
        },
    )
}

const fn variable(memory: Memory, address: Arg<Out<Address>>, size: Arg<Out<Bytes>>) -> Effect {
    allocate(memory, AllocationForm::Variable { address, size })
}

const fn free(memory: Memory, pointer: Arg<Address>) -> Effect {
    Effect::Free(Deallocation { memory, pointer })
}

const fn import(address: Arg<Out<Address>>) -> Effect {
    Effect::Map(MemoryMapping::Import(address))
}

const fn placement(start: Arg<Address>, size: Arg<Bytes>) -> Effect {
    Effect::Set(Setting::Placement { start, size })
}

const fn ask(question: MemoryQuestion) -> Effect {
    Effect::Ask(Question::Memory(question))
}

const fn ask_about(pointer: Arg<Address>, answers: PointerAnswers) -> Effect {
    Effect::Ask(Question::Pointer(PointerQuestion { pointer, answers }))
}

const HEAP_BLOCK: Effect = allocate(Heap, AllocationForm::Returned);
const REMAP: Effect = Effect::Map(MemoryMapping::Other);

/// In the order of [`Callee`](super::Callee)'s constants.
pub(super) const C_LIBRARY: &[CudaFunction] = functions! {
    malloc(size: Bytes) => HEAP_BLOCK;
    calloc(count: u64, size: Bytes) => HEAP_BLOCK;
    realloc(pointer: Address, size: Bytes) => HEAP_BLOCK;
    aligned_alloc(alignment: Bytes, size: Bytes) => HEAP_BLOCK;
    free(pointer: Address) => free(Heap, pointer);
    exit() => Effect::Exit;
};

pub(super) const FUNCTIONS: &[CudaFunction] = functions! {
    cudaMalloc(address: Out<Address>, size: Bytes) => plain(Device, address, size);
    cuMemAlloc_v2(address: Out<Address>, size: Bytes) => plain(Device, address, size);
    cudaMallocHost(address: Out<Address>, size: Bytes) => plain(Pinned, address, size);
    cuMemAllocHost_v2(address: Out<Address>, size: Bytes) => plain(Pinned, address, size);
    cudaHostAlloc(address: Out<Address>, size: Bytes, flags: u32) => flagged(Pinned, address, size, flags);
    cuMemHostAlloc(address: Out<Address>, size: Bytes, flags: u32) => flagged(Pinned, address, size, flags);
    cudaMallocManaged(address: Out<Address>, size: Bytes, flags: u32) => flagged(Managed, address, size, flags);
    cuMemAllocManaged(address: Out<Address>, size: Bytes, flags: u32) => flagged(Managed, address, size, flags);
    cudaMallocAsync(address: Out<Address>, size: Bytes, stream: Stream)
        => plain(Device, address, size), InStream(stream);
    cuMemAllocAsync(address: Out<Address>, size: Bytes, stream: Stream)
        => plain(Device, address, size), InStream(stream);
    cudaMallocFromPoolAsync(address: Out<Address>, size: Bytes, pool: Pool, stream: Stream)
        => plain(Device, address, size), InStream(stream);
    cuMemAllocFromPoolAsync(address: Out<Address>, size: Bytes, pool: Pool, stream: Stream)
        => plain(Device, address, size), InStream(stream);
    cudaMallocPitch(address: Out<Address>, pitch: Out<Bytes>, width: Bytes, height: u64)
        => allocate(Device, AllocationForm::Rows { address, pitch, width, height });
    cuMemAllocPitch_v2(address: Out<Address>, pitch: Out<Bytes>, width: Bytes, height: u64, element_size: u32)
        => allocate(Device, AllocationForm::Rows { address, pitch, width, height });
    cudaMalloc3D(pointer: Out<PitchedPointer>, extent: Extent)
        => allocate(Device, AllocationForm::Volume { pointer, extent });
    cudaGraphAddMemAllocNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, block: In<AllocationNode>)
        => allocate(Device, AllocationForm::Node(block)), added(node, graph, after, after_count);
    cuGraphAddMemAllocNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, block: In<AllocationNode>)
        => allocate(Device, AllocationForm::Node(block)), added(node, graph, after, after_count);

    cuModuleGetGlobal_v2(address: Out<Address>, bytes: Out<Bytes>, module: OtherHandle, name: Address)
        => variable(Device, address, bytes);
    cudaLibraryGetGlobal(address: Out<Address>, bytes: Out<Bytes>, library: OtherHandle, name: Address)
        => variable(Device, address, bytes);
    cuLibraryGetGlobal(address: Out<Address>, bytes: Out<Bytes>, library: OtherHandle, name: Address)
        => variable(Device, address, bytes);
    cudaLibraryGetManaged(address: Out<Address>, bytes: Out<Bytes>, library: OtherHandle, name: Address)
        => variable(Managed, address, bytes);
    cuLibraryGetManaged(address: Out<Address>, bytes: Out<Bytes>, library: OtherHandle, name: Address)
        => variable(Managed, address, bytes);

    cudaFree(pointer: Address) => free(Device, pointer), AfterDevice;
    cuMemFree_v2(pointer: Address) => free(Device, pointer), AfterDevice;
    cudaFreeHost(pointer: Address) => free(Pinned, pointer), AfterDevice;
    cuMemFreeHost(pointer: Address) => free(Pinned, pointer), AfterDevice;
    cudaFreeAsync(pointer: Address, stream: Stream) => free(Device, pointer), InStream(stream);
    cuMemFreeAsync(pointer: Address, stream: Stream) => free(Device, pointer), InStream(stream);
    cudaGraphAddMemFreeNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, pointer: Address)
        => free(Device, pointer), added(node, graph, after, after_count);
    cuGraphAddMemFreeNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, pointer: Address)
        => free(Device, pointer), added(node, graph, after, after_count);

    // Arrays have no addresses.
    cudaMallocArray(array: Out<Array>, format: In<ChannelFormat>, width: u64, height: u64, flags: u32)
        => Effect::Create(Creation::Array { array, format, size: ArraySize::Flat { width, height }, flags });
    cudaMalloc3DArray(array: Out<Array>, format: In<ChannelFormat>, extent: Extent, flags: u32)
        => Effect::Create(Creation::Array { array, format, size: ArraySize::Extent(extent), flags });
    cuArrayCreate_v2(array: Out<Array>, descriptor: In<Opaque>)
        => Effect::Create(Creation::DriversArray { array, descriptor: descriptor.cast(), is_short: true });
    cuArray3DCreate_v2(array: Out<Array>, descriptor: In<Opaque>)
        => Effect::Create(Creation::DriversArray { array, descriptor: descriptor.cast(), is_short: false });
    cudaFreeArray(array: Array) => destroy(array), AfterDevice;
    cuArrayDestroy(array: Array) => destroy(array), AfterDevice;
    cudaMallocMipmappedArray(array: Out<OtherHandle>, format: In<ChannelFormat>, extent: Extent, levels: u32, flags: u32)
        => Effect::Create(Creation::Levels { levels: array, format, extent, count: levels, flags });
    cuMipmappedArrayCreate(array: Out<OtherHandle>, descriptor: In<Opaque>, levels: u32) => create(array);
    cudaFreeMipmappedArray(array: OtherHandle) => destroy(array), AfterDevice;
    cuMipmappedArrayDestroy(array: OtherHandle) => destroy(array), AfterDevice;
    cudaCreateTextureObject(texture: Out<OtherHandle>, resource: In<Opaque>, settings: In<Opaque>, view: Address)
        => Effect::Create(Creation::Texture { texture, resource: resource.cast(), settings: settings.cast(), view });

    cudaHostRegister(start: Address, size: Bytes, flags: u32) => Effect::Map(MemoryMapping::Register { start, size });
    cuMemHostRegister_v2(start: Address, size: Bytes, flags: u32)
        => Effect::Map(MemoryMapping::Register { start, size });
    cudaHostUnregister(start: Address) => Effect::Map(MemoryMapping::Unregister(start));
    cuMemHostUnregister(start: Address) => Effect::Map(MemoryMapping::Unregister(start));

    cuMemCreate(memory: Out<OtherHandle>, size: Bytes, properties: In<Opaque>, flags: u64) => create(memory);
    cuMemRelease(memory: OtherHandle) => destroy(memory);
    cuMemMap(start: Address, size: Bytes, offset: Bytes, memory: OtherHandle, flags: u64)
        => Effect::Map(MemoryMapping::Map { start, size });
    cuMemUnmap(start: Address, size: Bytes) => REMAP, AfterDevice;
    cuMemSetAccess(start: Address, size: Bytes, access: In<Opaque>, access_count: u64) => REMAP;
    cuMemMapArrayAsync(mappings: In<Opaque>, mapping_count: u32, stream: Stream) => REMAP, InStream(stream);
    cuMulticastBindMem(group: OtherHandle, at: Bytes, memory: OtherHandle, offset: Bytes, size: Bytes, flags: u64)
        => REMAP;
    cuMulticastBindMem_v2(
        group: OtherHandle, device: DeviceNumber, at: Bytes, memory: OtherHandle, offset: Bytes, size: Bytes, flags: u64,
    ) => REMAP;
    cuMulticastBindAddr(group: OtherHandle, at: Bytes, start: Address, size: Bytes, flags: u64) => REMAP;
    cuMulticastBindAddr_v2(group: OtherHandle, device: DeviceNumber, at: Bytes, start: Address, size: Bytes, flags: u64)
        => REMAP;
    cuMulticastUnbind(group: OtherHandle, device: DeviceNumber, at: Bytes, size: Bytes) => REMAP;
    cuLogicalEndpointBindAddr(endpoint: u32, device: DeviceNumber, at: Bytes, start: Address, size: Bytes, flags: u64)
        => REMAP;
    cuLogicalEndpointBindMem(
        endpoint: u32, device: DeviceNumber, at: Bytes, memory: OtherHandle, offset: Bytes, size: Bytes, flags: u64,
    ) => REMAP;
    cuLogicalEndpointUnbind(endpoint: u32, device: DeviceNumber, at: Bytes, size: Bytes) => REMAP;

    // From here on, another process may write to the block.
    cudaIpcGetMemHandle(handle: Address, block: Address) => Effect::Unfollowed;
    cuIpcGetMemHandle(handle: Address, block: Address) => Effect::Unfollowed;
    cudaIpcOpenMemHandle(address: Out<Address>, handle: SharedHandle, flags: u32) => import(address);
    cuIpcOpenMemHandle_v2(address: Out<Address>, handle: SharedHandle, flags: u32) => import(address);
    cudaIpcCloseMemHandle(pointer: Address) => REMAP;
    cuIpcCloseMemHandle(pointer: Address) => REMAP;
    cudaMemPoolImportPointer(address: Out<Address>, pool: Pool, shared: In<Opaque>) => import(address);
    cuMemPoolImportPointer(address: Out<Address>, pool: Pool, shared: In<Opaque>) => import(address);
    cudaExternalMemoryGetMappedBuffer(address: Out<Address>, memory: OtherHandle, range: In<Opaque>) => import(address);
    cuExternalMemoryGetMappedBuffer(address: Out<Address>, memory: OtherHandle, range: In<Opaque>) => import(address);
    cudaGraphicsResourceGetMappedPointer(address: Out<Address>, bytes: Out<Bytes>, resource: OtherHandle)
        => import(address);
    cuGraphicsResourceGetMappedPointer_v2(address: Out<Address>, bytes: Out<Bytes>, resource: OtherHandle)
        => import(address);
    cudaGraphicsMapResources(resource_count: i32, resources: In<OtherHandle>, stream: Stream) => REMAP, InStream(stream);
    cuGraphicsMapResources(resource_count: u32, resources: In<OtherHandle>, stream: Stream) => REMAP, InStream(stream);
    cudaGraphicsUnmapResources(resource_count: i32, resources: In<OtherHandle>, stream: Stream)
        => REMAP, InStream(stream);
    cuGraphicsUnmapResources(resource_count: u32, resources: In<OtherHandle>, stream: Stream)
        => REMAP, InStream(stream);

    #[until(Cuda12)]
    cudaMemPrefetchAsync(start: Address, count: Bytes, device: i32, stream: Stream)
        => placement(start, count), InStream(stream);
    #[since(Cuda13)]
    cudaMemPrefetchAsync(start: Address, count: Bytes, location: u64, flags: u32, stream: Stream)
        => placement(start, count), InStream(stream);
    cudaMemPrefetchAsync_v2(start: Address, count: Bytes, location: u64, flags: u32, stream: Stream)
        => placement(start, count), InStream(stream);
    cuMemPrefetchAsync(start: Address, count: Bytes, device: i32, stream: Stream)
        => placement(start, count), InStream(stream);
    cuMemPrefetchAsync_v2(start: Address, count: Bytes, location: u64, flags: u32, stream: Stream)
        => placement(start, count), InStream(stream);
    #[until(Cuda12)]
    cudaMemAdvise(start: Address, count: Bytes, advice: u32, device: i32) => placement(start, count);
    #[since(Cuda13)]
    cudaMemAdvise(start: Address, count: Bytes, advice: u32, location: u64) => placement(start, count);
    cudaMemAdvise_v2(start: Address, count: Bytes, advice: u32, location: u64) => placement(start, count);
    cudaStreamAttachMemAsync(stream: Stream, start: Address, length: Bytes, flags: u32)
        => placement(start, length), InStream(stream);
    cuStreamAttachMemAsync(stream: Stream, start: Address, length: Bytes, flags: u32)
        => placement(start, length), InStream(stream);
    cudaMemDiscardBatchAsync(starts: In<Address>, sizes: In<Bytes>, ranges: u64, flags: u64, stream: Stream)
        => Effect::Unfollowed, InStream(stream);
    cuMemDiscardBatchAsync(starts: In<Address>, sizes: In<Bytes>, ranges: u64, flags: u64, stream: Stream)
        => Effect::Unfollowed, InStream(stream);
    cudaMemDiscardAndPrefetchBatchAsync(
        starts: In<Address>, sizes: In<Bytes>, ranges: u64, places: In<u64>, firsts: In<u64>, place_count: u64,
        flags: u64, stream: Stream,
    ) => Effect::Unfollowed, InStream(stream);
    cuMemDiscardAndPrefetchBatchAsync(
        starts: In<Address>, sizes: In<Bytes>, ranges: u64, places: In<u64>, firsts: In<u64>, place_count: u64,
        flags: u64, stream: Stream,
    ) => Effect::Unfollowed, InStream(stream);

    cudaMemGetInfo(free: Out<Bytes>, total: Out<Bytes>) => ask(MemoryQuestion::Free { free, total });
    cuMemGetInfo_v2(free: Out<Bytes>, total: Out<Bytes>) => ask(MemoryQuestion::Free { free, total });
    cudaGetSymbolAddress(address: Out<Address>, symbol: Address)
        => ask(MemoryQuestion::SymbolAddress { address, symbol });
    cudaGetSymbolSize(bytes: Out<Bytes>, symbol: Address) => ask(MemoryQuestion::SymbolSize { size: bytes, symbol });
    cudaHostGetDevicePointer(address: Out<Address>, host: Address, flags: u32)
        => ask(MemoryQuestion::DevicePointer { address, host, flags });
    cudaPointerGetAttributes(attributes: Out<Opaque>, pointer: Address)
        => ask(MemoryQuestion::Attributes { attributes: attributes.cast(), pointer });
    cuMemGetAddressRange_v2(start: Out<Address>, size: Out<Bytes>, pointer: Address)
        => ask_about(pointer, PointerAnswers::Range { size });
    cuPointerGetAttribute(answer: Address, attribute: u32, pointer: Address)
        => ask_about(pointer, PointerAnswers::Attribute { attribute, answer });
    cuPointerGetAttributes(count: u32, attributes: In<u32>, answers: In<Address>, pointer: Address)
        => ask_about(pointer, PointerAnswers::Attributes { count, attributes, answers });

    cudaDeviceGetDefaultMemPool(pool: Out<Pool>, device: DeviceNumber) => ask(MemoryQuestion::DefaultPool(pool));
    cudaDeviceGetMemPool(pool: Out<Pool>, device: DeviceNumber) => ask(MemoryQuestion::DefaultPool(pool));
    cudaMemPoolSetAttribute(pool: Pool, attribute: u32, value: In<Opaque>) => TUNING;
    cudaMemPoolTrimTo(pool: Pool, kept: Bytes) => TUNING;
};
