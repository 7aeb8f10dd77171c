// Each form of allocation and copy, used wrongly and rightly.
#include "scenario.h"
#include <vector>

static const cudaExtent BOX = {64, 4, 4};

static cudaPitchedPtr volume_of(cudaExtent extent) {
    cudaPitchedPtr volume;
    REQUIRE(!cudaMalloc3D(&volume, extent) && !cudaMemset3D(volume, 7, extent));
    return volume;
}

static char *on_device(size_t size) {
    char *block;
    REQUIRE(!cudaMalloc(&block, size) && !cudaMemset(block, 7, size));
    return block;
}

__global__ void mark_slices(cudaPitchedPtr volume) {
    ((char *)volume.ptr)[blockIdx.x * volume.pitch * volume.ysize + threadIdx.x] = 1; // @site
}

// expect kernel-out-of-bounds: cudaMalloc3D
SCENARIO(kernel_leaves_a_volume) {
    mark_slices<<<5, 64>>>(volume_of(BOX));
    cudaDeviceSynchronize();
}

// expect nothing
SCENARIO(kernel_fills_a_volume) {
    mark_slices<<<4, 64>>>(volume_of(BOX));
    REQUIRE(!cudaDeviceSynchronize());
}

// expect double-free: cudaMalloc3D
SCENARIO(volume_is_freed_twice) {
    cudaPitchedPtr volume = volume_of(BOX);
    cudaFree(volume.ptr);
    cudaFree(volume.ptr); // @site
}

// expect device-pointer-on-host: cudaMalloc3D
SCENARIO(volume_is_read_by_the_cpu) {
    cudaPitchedPtr volume = volume_of(BOX);
    printf("%d\n", *(volatile char *)volume.ptr); // @site
}

static cudaMemcpy3DParms download_of(void *host) {
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = volume_of(BOX);
    copy.dstPtr = make_cudaPitchedPtr(host, 64, 64, 4);
    copy.extent = BOX;
    copy.kind = cudaMemcpyDeviceToHost;
    return copy;
}

// expect copy-overrun: `cudaMemcpy3D` writes 1,024 bytes; only 1,016
SCENARIO(volume_copy_overruns) {
    cudaMemcpy3DParms copy = download_of(malloc(1016));
    cudaMemcpy3D(&copy); // @site
}

// expect nothing
SCENARIO(volume_copy_ends_before_its_padding) {
    char *host = (char *)malloc(1024 - 32);
    cudaMemcpy3DParms copy = download_of(host);
    copy.extent.width = 32;
    REQUIRE(!cudaMemcpy3D(&copy) && host[1024 - 33] == 7);
}

// expect copy-overrun: `cudaMemcpy3D` reads; cudaErrorInvalidValue
SCENARIO(volume_copy_leaves_the_gpus_block) {
    cudaMemcpy3DParms copy = download_of(malloc(4096));
    copy.extent.depth = 5;
    cudaMemcpy3D(&copy); // @site
}

static cudaArray_t array_of_floats(cudaExtent extent) {
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaArray_t array;
    REQUIRE(!cudaMalloc3DArray(&array, &format, extent));
    return array;
}

static void upload_to_array(size_t host_size) {
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = make_cudaPitchedPtr(calloc(host_size, 1), 64, 16, 4);
    copy.dstArray = array_of_floats({16, 4, 4});
    copy.extent = {16, 4, 4};
    copy.kind = cudaMemcpyHostToDevice;
    REQUIRE(!cudaMemcpy3D(&copy)); // @site
}

// expect copy-overrun: reads 1,024 bytes; only 1,000
// only gpu
SCENARIO(array_copy_counts_elements) { upload_to_array(1000); }

// expect nothing
// not checked nothing
// only gpu
SCENARIO(array_copy_fits) { upload_to_array(1024); }

// expect copy-overrun: `cudaMemcpy2DFromArray` writes 256 bytes; only 248
// only gpu
SCENARIO(rows_from_an_array_overrun) {
    float *rows = (float *)malloc(248);
    cudaMemcpy2DFromArray(rows, 64, array_of_floats({16, 4, 0}), 0, 0, 64, 4, cudaMemcpyDeviceToHost); // @site
}

static void download_two(size_t second_size) {
    void *to[] = {malloc(64), malloc(second_size)};
    const void *from[] = {on_device(64), on_device(256)};
    size_t sizes[] = {64, 256}, first = 0;
    cudaMemcpyAttributes attributes = {cudaMemcpySrcAccessOrderStream};
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    REQUIRE(!cudaMemcpyBatchAsync(to, from, sizes, 2, &attributes, &first, 1, stream)); // @site
    REQUIRE(!cudaStreamSynchronize(stream) && ((char *)to[1])[247] == 7);
}

// expect copy-overrun: writes 256 bytes; only 248
SCENARIO(second_of_a_batch_overruns) { download_two(248); }

// expect nothing
SCENARIO(batch_fits) { download_two(256); }

struct Download {
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphExec_t runnable;
    char *device = on_device(400);

    explicit Download(void *host) {
        cudaGraphCreate(&graph, 0);
        const cudaMemcpyKind down = cudaMemcpyDeviceToHost;
        REQUIRE(!cudaGraphAddMemcpyNode1D(&node, graph, nullptr, 0, host, device, 400, down)); // @site
    }

    void instantiate() { REQUIRE(!cudaGraphInstantiate(&runnable, graph, 0)); }
    void launch() { REQUIRE(!cudaGraphLaunch(runnable, 0) && !cudaDeviceSynchronize()); }
};

// expect copy-overrun: `cudaGraphAddMemcpyNode1D` writes 400 bytes; only 392
SCENARIO(node_overruns) {
    Download download(malloc(392));
    download.instantiate();
    download.launch();
}

// expect nothing
SCENARIO(node_gets_its_real_buffer_later) {
    Download download(malloc(8));
    download.instantiate();
    char *host = (char *)malloc(400);
    REQUIRE(!cudaGraphExecMemcpyNodeSetParams1D(download.runnable, download.node, host, download.device, 400,
                                                cudaMemcpyDeviceToHost));
    download.launch();
    REQUIRE(host[399] == 7);
}

// expect nothing
SCENARIO(another_graph_is_launched) {
    Download never_launched(malloc(8)), download(malloc(400));
    never_launched.instantiate();
    download.instantiate();
    download.launch();
}

// expect copy-overrun: `cudaGraphAddNode` writes 1,024 bytes; only 1,016
SCENARIO(node_of_any_type_overruns) {
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphExec_t runnable;
    cudaGraphNodeParams work = {cudaGraphNodeTypeMemcpy};
    work.memcpy.copyParams = download_of(malloc(1016));
    cudaGraphCreate(&graph, 0);
    REQUIRE(!cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &work)); // @site
    REQUIRE(!cudaGraphInstantiate(&runnable, graph, 0) && !cudaGraphLaunch(runnable, 0) && !cudaDeviceSynchronize());
}

__global__ void count_up(char *values) {
    values[threadIdx.x] = threadIdx.x; // @site
}

static void launch_as_a_node(unsigned threads) {
    char *values = on_device(100);
    void *parameters[] = {&values};
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphExec_t runnable;
    cudaGraphNodeParams work = {cudaGraphNodeTypeKernel};
    work.kernel.func = (void *)count_up;
    work.kernel.gridDim = 1;
    work.kernel.blockDim = threads;
    work.kernel.kernelParams = parameters;
    cudaGraphCreate(&graph, 0);
    REQUIRE(!cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &work));
    REQUIRE(!cudaGraphInstantiate(&runnable, graph, 0) && !cudaGraphLaunch(runnable, 0));
    char last = 0;
    cudaMemcpy(&last, values + 99, 1, cudaMemcpyDeviceToHost);
    REQUIRE(last == 99);
}

// expect kernel-out-of-bounds: `values`
SCENARIO(kernel_in_a_node_of_any_type_overruns) { launch_as_a_node(101); }

// expect nothing
SCENARIO(kernel_in_a_node_of_any_type_fits) { launch_as_a_node(100); }
