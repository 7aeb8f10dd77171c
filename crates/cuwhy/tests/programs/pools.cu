// A pool that announces its pieces with NVTX, and kernels from NVRTC. Only a GPU can run them.
#include "scenario.h"
#include <cuda.h>
#include <nvrtc.h>
#include <nvtx3/nvToolsExtMem.h>
#include <vector>

struct Pool {
    char *block = nullptr;
    size_t used = 0;
    Pool() { REQUIRE(!cudaMalloc(&block, 1 << 20)); }

    int *take(size_t count) {
        nvtxMemVirtualRangeDesc_t range = {count * sizeof(int), block + used};
        nvtxMemRegionsRegisterBatch_t batch = {NVTX_EXT_COMPATID_MEM, sizeof batch, NVTX_MEM_TYPE_VIRTUAL_ADDRESS};
        batch.regionCount = 1;
        batch.regionDescElementSize = sizeof range;
        batch.regionDescElements = &range;
        nvtxMemRegionsRegister(nullptr, &batch);
        used += range.size;
        return (int *)range.ptr;
    }

    void give_back(int *piece) {
        nvtxMemRegionRef_t region = {piece};
        nvtxMemRegionsUnregisterBatch_t batch = {NVTX_EXT_COMPATID_MEM, sizeof batch, NVTX_MEM_REGION_REF_TYPE_POINTER};
        batch.refCount = 1;
        batch.refElementSize = sizeof region;
        batch.refElements = &region;
        nvtxMemRegionsUnregister(nullptr, &batch);
    }
};

__global__ void fill(int *values, int step) {
    values[(int)threadIdx.x * step] = 42; // @site
}

// expect kernel-out-of-bounds: only 0 to 99; a pool's piece of 400 bytes
SCENARIO(piece_is_overrun_into_the_next) {
    Pool pool;
    int *first = pool.take(100);
    pool.take(100);
    fill<<<1, 128>>>(first, 1);
    cudaDeviceSynchronize();
}

// expect use-after-free: a pool's piece of 400 bytes
SCENARIO(piece_is_used_after_its_return) {
    Pool pool;
    int *piece = pool.take(100);
    pool.give_back(piece);
    fill<<<1, 100>>>(piece, 1);
    cudaDeviceSynchronize();
}

__global__ void fill_backwards(int *end) { end[-1 - (int)threadIdx.x] = 42; }

// expect nothing
SCENARIO(pieces_are_reached_from_their_ends) {
    Pool pool;
    int *first = pool.take(100), *second = pool.take(100);
    fill<<<1, 100>>>(second, 1);
    fill<<<1, 100>>>(second + 99, -1);
    fill_backwards<<<1, 100>>>(first + 100);
    pool.give_back(second);
    fill_backwards<<<1, 100>>>(first + 100);
    REQUIRE(!cudaDeviceSynchronize());
}

// expect nothing
SCENARIO(pools_block_is_put_to_another_use) {
    for (int round = 0; round < 300; round++) {
        Pool pool;
        if (round % 2 == 0) {
            pool.take(10);
        } else {
            fill<<<1, 100>>>((int *)pool.block, 1);
        }
        REQUIRE(!cudaFree(pool.block));
    }
}

static const char *SOURCE = R"(
extern "C" __global__ void number(int *values) {
    values[threadIdx.x] = threadIdx.x; // @site
})";

static void compile_and_launch(int threads) {
    int *values;
    REQUIRE(!cudaMalloc(&values, 100 * sizeof(int)));
    nvrtcProgram program;
    const char *target = "-arch=sm_90";
    size_t size;
    REQUIRE(!nvrtcCreateProgram(&program, SOURCE, nullptr, 0, nullptr, nullptr));
    REQUIRE(!nvrtcCompileProgram(program, 1, &target) && !nvrtcGetCUBINSize(program, &size));
    std::vector<char> code(size);
    REQUIRE(!nvrtcGetCUBIN(program, code.data()) && !nvrtcDestroyProgram(&program));

    CUmodule module;
    CUfunction kernel;
    void *arguments[] = {&values};
    REQUIRE(!cuModuleLoadData(&module, code.data()) && !cuModuleGetFunction(&kernel, module, "number"));
    REQUIRE(!cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, nullptr, arguments, nullptr));
    REQUIRE(!cudaDeviceSynchronize());
}

// expect kernel-out-of-bounds: only 0 to 99
SCENARIO(kernel_from_a_string_overruns) { compile_and_launch(128); }

// expect nothing
// not checked nothing
SCENARIO(kernel_from_a_string_fits) { compile_and_launch(100); }
