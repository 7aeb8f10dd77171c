// Calls whose signatures or structs differ between CUDA's releases. It needs no nvcc, so any runtime can build it.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_runtime_api.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(3)))

// A value, and bytes after it that no call may touch.
template <typename T> struct Guarded {
    T value;
    unsigned char guard[256];

    Guarded() { memset(this, 0xaa, sizeof *this); }
    ~Guarded() {
        for (unsigned char byte : guard) REQUIRE(byte == 0xaa);
    }
};

static void properties() {
    Guarded<cudaDeviceProp> guarded;
    const cudaDeviceProp &gpu = guarded.value;
    REQUIRE(!cudaGetDeviceProperties(&guarded.value, 0));
    printf("%d.%d with %d multiprocessors, warps of %d, %zu shared, %zu reserved\n", gpu.major, gpu.minor,
           gpu.multiProcessorCount, gpu.warpSize, gpu.sharedMemPerBlockOptin, gpu.reservedSharedMemPerBlock);
#if CUDART_VERSION >= 12000
    REQUIRE(gpu.clusterLaunch == 1 && gpu.memoryPoolsSupported == 1);
#endif
}

static void prefetch() {
    void *managed;
    cudaStream_t stream, gone;
    REQUIRE(!cudaMallocManaged(&managed, 4096) && !cudaStreamCreate(&stream));
    REQUIRE(!cudaStreamCreate(&gone) && !cudaStreamDestroy(gone));
#if CUDART_VERSION >= 13000
    cudaMemLocation device = {cudaMemLocationTypeDevice, 0};
    REQUIRE(!cudaMemPrefetchAsync(managed, 4096, device, 0, stream));
    REQUIRE(cudaMemPrefetchAsync(managed, 4096, device, 0, gone));
#else
    REQUIRE(!cudaMemPrefetchAsync(managed, 4096, 0, stream));
    REQUIRE(cudaMemPrefetchAsync(managed, 4096, 0, gone));
#endif
}

static void update() {
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphExec_t runnable;
    REQUIRE(!cudaGraphCreate(&graph, 0) && !cudaGraphAddEmptyNode(&node, graph, nullptr, 0));
    REQUIRE(!cudaGraphInstantiateWithFlags(&runnable, graph, 0) && !cudaGraphAddEmptyNode(&node, graph, nullptr, 0));
#if CUDART_VERSION >= 12000
    Guarded<cudaGraphExecUpdateResultInfo> outcome;
    REQUIRE(cudaGraphExecUpdate(runnable, graph, &outcome.value) == cudaErrorGraphExecUpdateFailure);
    REQUIRE(outcome.value.result == cudaGraphExecUpdateErrorTopologyChanged);
#else
    Guarded<cudaGraphExecUpdateResult> outcome;
    REQUIRE(cudaGraphExecUpdate(runnable, graph, &node, &outcome.value) == cudaErrorGraphExecUpdateFailure);
    REQUIRE(outcome.value == cudaGraphExecUpdateErrorTopologyChanged);
#endif
}

int main(int argc, char **) {
    if (argc > 1) {
        int *counts = nullptr;
        cudaMallocHost((void **)&counts, 64);
        return counts[0];
    }
    properties();
    prefetch();
    update();
}
