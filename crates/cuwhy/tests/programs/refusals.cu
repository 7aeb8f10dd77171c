// Calls that CUDA refuses. Each is run in the emulator, and what cuwhy saw of it on a GPU is replayed.
#include "scenario.h"
#include <stdexcept>
#include <vector>

#define CHECK(call)                                                                                                    \
    if (cudaError_t status = (call)) fprintf(stderr, "%s\n", cudaGetErrorString(status)), exit(1)

static void must(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

__global__ void touch(float *values) { values[threadIdx.x] = 1; }

// expect null-pointer: cudaMemcpy; NULL
SCENARIO(tested_copy_to_null) {
    float *device = nullptr; // @cause
    float host[8] = {};
    if (unknown(0)) CHECK(cudaMalloc(&device, sizeof host));
    CHECK(cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice)); // @site
}

// expect null-pointer: cudaMemcpy; NULL
SCENARIO(untested_copy_from_null) {
    float *device, *host = nullptr;
    cudaMalloc(&device, 32);
    cudaMemcpy(device, host, 32, cudaMemcpyHostToDevice); // @site
}

// expect copy-overrun: cudaMemset
SCENARIO(thrown_failure_is_one_finding) {
    int *device;
    must(cudaMalloc(&device, 100));                 // @cause
    must(cudaMemset(device, 0, 100 * sizeof(int))); // @site
}

// expect invalid-launch: 2,048
SCENARIO(tested_launch_then_abort) {
    float *device;
    CHECK(cudaMalloc(&device, 2048 * sizeof(float)));
    touch<<<1, 2048>>>(device); // @cause @site
    if (cudaGetLastError() != cudaSuccess) abort();
}

// expect bad-argument: cudaSetDevice; 99
SCENARIO(no_such_device) {
    CHECK(cudaSetDevice(99)); // @site
}

// expect bad-argument: pitch
SCENARIO(rows_wider_than_their_pitch) {
    float *device, host[64] = {};
    CHECK(cudaMalloc(&device, sizeof host));
    CHECK(cudaMemcpy2D(device, 8, host, 32, 32, 8, cudaMemcpyHostToDevice)); // @site
}

// expect mismatched-free: cudaFree
SCENARIO(free_inside_a_block) {
    float *device;
    CHECK(cudaMalloc(&device, 4096));
    CHECK(cudaFree(device + 16)); // @site
}

// expect failed-call: cudaEventElapsedTime; recorded
SCENARIO(time_between_unrecorded_events) {
    cudaEvent_t start, stop;
    float milliseconds;
    CHECK(cudaEventCreate(&start));
    CHECK(cudaEventCreate(&stop));
    CHECK(cudaEventElapsedTime(&milliseconds, start, stop)); // @site
}

// expect out-of-memory: more than the GPU has in all
SCENARIO(one_block_too_large) {
    char *device;
    CHECK(cudaMalloc(&device, unknown(1) << 39)); // @site
}

// expect out-of-memory: keeps allocating; none released; is held by refusals.cu:
// only debug
SCENARIO(scratch_is_never_released) {
    char *model, *scratch;
    CHECK(cudaMalloc(&model, 2ul << 30));
    for (;;) CHECK(cudaMalloc(&scratch, 4ul << 30)); // @cause @site
}

// expect nothing
SCENARIO(failure_with_a_way_out) {
    char *device;
    size_t bytes = 1ul << 39;
    while (cudaMalloc(&device, bytes) != cudaSuccess) bytes >>= 10;
    cudaGetLastError();
    CHECK(cudaFree(device));
}

__global__ void meets_without_itself(int *values, unsigned mask) {
    if (threadIdx.x % 2) __syncwarp(mask); // @cause @site
    values[threadIdx.x] = 1;
}

// expect barrier-misuse: 0x00000002; leaves it out
SCENARIO(mask_that_a_gpu_refuses) {
    int *values;
    CHECK(cudaMalloc(&values, 32 * sizeof(int)));
    meets_without_itself<<<1, 32>>>(values, 2); // @cause
    CHECK(cudaDeviceSynchronize());
}
