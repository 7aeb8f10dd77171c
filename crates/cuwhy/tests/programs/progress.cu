// Correct programs that count on what a GPU and its runtime promise: blocks that run side by side, and error codes.
#include "scenario.h"
#include <initializer_list>

int *zeros(int count) {
    int *values;
    REQUIRE(cudaMallocManaged(&values, count * sizeof(int)) == cudaSuccess);
    memset(values, 0, count * sizeof(int));
    return values;
}

__device__ __noinline__ int peek(volatile int *value) { return *value; }

__global__ void gather(int *arrived) {
    atomicAdd(arrived, 1);
    while (peek(arrived) < gridDim.x) {
    }
}

// expect nothing
SCENARIO(blocks_wait_in_a_function) {
    int *arrived = zeros(1);
    void *arguments[] = {&arrived};
    REQUIRE(cudaLaunchCooperativeKernel((void *)gather, 40, 1, arguments) == cudaSuccess);
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess && *arrived == 40);
}

__global__ void count_until_the_last_block(volatile int *flag, int *turns) {
    if (blockIdx.x == gridDim.x - 1) *flag = 1;
    while (!*flag) atomicAdd(turns, 1);
}

// expect nothing
SCENARIO(blocks_write_while_they_wait) {
    int *cells = zeros(2);
    count_until_the_last_block<<<5, 32>>>(cells, cells + 1);
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess && cells[0] == 1);
}

__global__ void add_one(int *value) { ++*value; }

// expect nothing
// not checked the emulator fences
SCENARIO(more_managed_blocks_than_a_process_has_mappings) {
    static int *blocks[70000];
    for (int *&block : blocks) block = zeros(1);
    add_one<<<1, 1>>>(blocks[69999]);
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess && *blocks[69999] == 1);
}

struct Capturing {
    cudaStream_t first, second;
    cudaEvent_t fork, join;
    cudaGraph_t graph;
    int *values = zeros(2);
    Capturing() {
        for (auto stream : {&first, &second}) cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
        cudaEventCreate(&fork), cudaEventCreate(&join);
    }
    void begin() { REQUIRE(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal) == cudaSuccess); }
    cudaError_t end() { return cudaStreamEndCapture(first, &graph); }
    void work_in_second() { add_one<<<1, 1, 0, second>>>(values + 1); }
};

// expect nothing
SCENARIO(a_capture_must_be_joined_after_its_last_work) {
    Capturing c;
    for (bool works_after_the_join : {false, true}) {
        c.begin();
        cudaEventRecord(c.fork, c.first), cudaStreamWaitEvent(c.second, c.fork);
        c.work_in_second();
        cudaEventRecord(c.join, c.second), cudaStreamWaitEvent(c.first, c.join);
        if (works_after_the_join) c.work_in_second();
        REQUIRE(c.end() == (works_after_the_join ? cudaErrorStreamCaptureUnjoined : cudaSuccess));
    }
}

void ignore(cudaStream_t, cudaError_t, void *) {}

// expect nothing
SCENARIO(a_capture_refuses_what_a_graph_can_not_hold) {
    Capturing c;
    cudaEventRecord(c.join, c.second);
    c.begin();
    REQUIRE(cudaStreamWaitEvent(c.first, c.join, cudaEventWaitExternal) == cudaSuccess);
    REQUIRE(cudaStreamWaitEvent(c.first, c.join) == cudaErrorStreamCaptureIsolation);
    REQUIRE(c.end() != cudaSuccess);
    c.begin();
    cudaEventRecord(c.fork, c.first);
    REQUIRE(cudaEventSynchronize(c.fork) == cudaErrorCapturedEvent);
    REQUIRE(c.end() != cudaSuccess);
    c.begin();
    REQUIRE(cudaStreamAddCallback(c.first, ignore, nullptr, 0) == cudaErrorStreamCaptureUnsupported);
    REQUIRE(c.end() != cudaSuccess);
}

// expect nothing
SCENARIO(an_update_keeps_each_nodes_type) {
    Capturing c;
    cudaGraphExec_t executable;
    cudaGraphExecUpdateResultInfo result;
    c.begin();
    add_one<<<1, 1, 0, c.first>>>(c.values);
    REQUIRE(c.end() == cudaSuccess && cudaGraphInstantiate(&executable, c.graph, 0) == cudaSuccess);
    REQUIRE(cudaGraphExecUpdate(executable, c.graph, &result) == cudaSuccess);
    c.begin();
    cudaMemsetAsync(c.values, 0, 4, c.first);
    REQUIRE(c.end() == cudaSuccess);
    REQUIRE(cudaGraphExecUpdate(executable, c.graph, &result) == cudaErrorGraphExecUpdateFailure);
    REQUIRE(result.result == cudaGraphExecUpdateErrorNodeTypeChanged);
}

__global__ void tell_architecture(int *number) {
#ifdef __CUDA_ARCH__
    *number = __CUDA_ARCH__;
#endif
}

// expect nothing
SCENARIO(prints_its_limits) {
    int *number = zeros(1);
    tell_architecture<<<1, 1>>>(number);
    cudaDeviceProp gpu;
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess && cudaGetDeviceProperties(&gpu, 0) == cudaSuccess);
    bool fits = cudaFuncSetAttribute(add_one, cudaFuncAttributeMaxDynamicSharedMemorySize, 100 << 10) == cudaSuccess;
    printf("%d.%d %d %d %zu %s\n", gpu.major, gpu.minor, *number, gpu.maxThreadsPerMultiProcessor,
           gpu.sharedMemPerBlockOptin, fits ? "fits" : "too much");
}
