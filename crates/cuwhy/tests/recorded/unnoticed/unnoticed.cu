// A correct program can't tell that its kernels are checked. Every wait here is bounded, so that none can hang a GPU.
// An index that is loaded from memory keeps a proof from sparing the checked copy.
#include "scenario.h"
#include <atomic>
#include <chrono>
#include <cooperative_groups.h>
#include <cuda.h>
#include <thread>

#define OK(call) REQUIRE((call) == 0)

template <class T> static T *zeros(size_t count) {
    T *block;
    OK(cudaMalloc(&block, count * sizeof(T)) || cudaMemset(block, 0, count * sizeof(T)) || cudaDeviceSynchronize());
    return block;
}

template <class T> static T at(const T *on_device) {
    T value;
    OK(cudaDeviceSynchronize() || cudaMemcpy(&value, on_device, sizeof value, cudaMemcpyDeviceToHost));
    return value;
}

static cudaStream_t new_stream() {
    cudaStream_t stream;
    return OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)), stream;
}

__constant__ int __constants[4];
static __device__ int __cudart_table[4] = {1, 2, 3, 4};
__global__ void read_tables(int *out, const int *index) { out[*index] = __constants[*index] + __cudart_table[*index]; }
__global__ void name_of(const char **out, const int *index) { out[index ? *index : 0] = "a literal"; }
__global__ void same_name(const char **out) { out[1] = "a literal"; }

// expect nothing
// not checked nothing
SCENARIO(variables_are_the_programs_own) {
    int *out = zeros<int>(4), *index = zeros<int>(1), seven = 7, thirty = 30;
    OK(cudaMemcpyToSymbol(__constants, &seven, 4) || cudaMemcpyToSymbol(__cudart_table, &thirty, 4));
    read_tables<<<1, 1>>>(out, index);
    REQUIRE(at(out) == 37);
    const char **names = zeros<const char *>(2);
    name_of<<<1, 1>>>(names, index);
    same_name<<<1, 1>>>(names);
    REQUIRE(at(names) == at(names + 1));
}

__global__ void cluster_size(int *out, const int *index) {
    out[*index] = cooperative_groups::this_cluster().num_blocks();
}

// expect nothing
// not checked nothing
SCENARIO(attributes_follow_the_original) {
    int *out = zeros<int>(4), *index = zeros<int>(1);
    OK(cudaFuncSetAttribute(cluster_size, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    OK(cudaFuncSetAttribute(cluster_size, cudaFuncAttributeRequiredClusterHeight, 1));
    OK(cudaFuncSetAttribute(cluster_size, cudaFuncAttributeRequiredClusterDepth, 1));
    for (int width : {2, 16, 4}) {
        OK(cudaFuncSetAttribute(cluster_size, cudaFuncAttributeRequiredClusterWidth, width));
        cluster_size<<<16, 32>>>(out, index);
        REQUIRE(cudaGetLastError() == cudaSuccess && at(out) == width);
    }
    for (int limit : {100000, 1000}) {
        OK(cudaFuncSetAttribute(read_tables, cudaFuncAttributeMaxDynamicSharedMemorySize, limit));
        read_tables<<<1, 1, 60000>>>(out, index);
        REQUIRE((cudaGetLastError() == cudaSuccess) == (limit > 60000));
    }
}

__global__ void add_one(int *out, const int *index) { out[*index] += 1; }

// expect nothing
// not checked only races
SCENARIO(free_during_a_capture) {
    int *out = zeros<int>(1), *index = zeros<int>(1), *first = zeros<int>(1024), *second = zeros<int>(1024);
    cudaStream_t stream = new_stream();
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    size_t free_bytes, total_bytes;
    OK(cudaFree(zeros<int>(1024)));
    add_one<<<1, 1, 0, stream>>>(out, index);
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    add_one<<<1, 1, 0, stream>>>(out, index);
    OK(cudaFree(first) || cudaStreamEndCapture(stream, &graph));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    add_one<<<1, 1, 0, stream>>>(out, index);
    std::thread([&] { OK(cudaFree(second) || cudaMemGetInfo(&free_bytes, &total_bytes)); }).join();
    OK(cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&runnable, graph) ||
       cudaGraphLaunch(runnable, stream));
    read_tables<<<1, 1>>>(zeros<int>(1), index);
    REQUIRE(at(out) == 2);
}

__device__ __forceinline__ void meet(float **rows, const int *index, unsigned *arrived, int *late) {
    float values[28];
#pragma unroll
    for (int i = 0; i < 28; i++) values[i] = ((volatile float *)rows[i])[index[i] + threadIdx.x];
    __syncthreads();
    if (threadIdx.x == 0) {
        long long start = clock64();
        atomicAdd(arrived, 1);
        while (*(volatile unsigned *)arrived < gridDim.x && clock64() - start < 200000000) {
        }
        if (*(volatile unsigned *)arrived < gridDim.x) atomicAdd(late, 1);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 28; i++) ((volatile float *)rows[i])[index[i] + threadIdx.x] = values[27 - i];
}
__global__ void barrier(float **rows, const int *index, unsigned *arrived, int *late) {
    meet(rows, index, arrived, late);
}
__global__ void __launch_bounds__(256) bounded_barrier(float **rows, const int *index, unsigned *arrived, int *late) {
    meet(rows, index, arrived, late);
}

// expect nothing
// not checked only races
SCENARIO(a_resident_grid_stays_resident) {
    float **rows = zeros<float *>(28), *data = zeros<float>(1024);
    int *index = zeros<int>(28), *late = zeros<int>(1), per_processor, processors;
    for (int i = 0; i < 28; i++) OK(cudaMemcpy(rows + i, &data, 8, cudaMemcpyHostToDevice));
    OK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0));
    for (auto kernel : {barrier, bounded_barrier}) {
        OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_processor, kernel, 256, 0));
        kernel<<<per_processor * processors, 256>>>(rows, index, zeros<unsigned>(1), late);
        REQUIRE(at(late) == 0);
    }
}

__global__ void await_flag(volatile int *flag, int *seen) {
    long long start = clock64();
    while (!*flag && clock64() - start < 6000000000) {
    }
    *seen = *flag;
}
__global__ void set_flag(volatile int *flag, const int *index) { flag[*index] = 1; }
__global__ void set_flag_with_a_large_stack(volatile int *flag, const int *index) {
    volatile int words[250];
    for (int i = 0; i < 250; i++) words[i] = 1;
    flag[*index] = words[*index];
}

// The kernels are loaded beforehand, as NVIDIA's guide to lazy loading asks.
struct Waiter {
    int *flag = zeros<int>(1), *index = zeros<int>(1), *seen = zeros<int>(1);
    cudaStream_t stream = new_stream(), other = new_stream();
    void start() {
        cudaFuncAttributes attributes;
        OK(cudaFuncGetAttributes(&attributes, set_flag) || cudaMemset(flag, 0, 4) || cudaDeviceSynchronize());
        await_flag<<<1, 1, 0, stream>>>(flag, seen);
    }
};

// expect nothing
// not checked kernel `set_flag`: a launch ran unchecked
SCENARIO(no_load_while_a_kernel_waits) {
    Waiter waiter;
    waiter.start();
    set_flag<<<1, 1, 0, waiter.other>>>(waiter.flag, waiter.index);
    REQUIRE(at(waiter.seen) == 1);
}

// expect nothing
// not checked a launch ran unchecked
SCENARIO(no_load_in_a_capture_while_a_kernel_waits) {
    Waiter waiter;
    cudaGraph_t graph;
    int one = 1;
    waiter.start();
    OK(cudaStreamBeginCapture(waiter.other, cudaStreamCaptureModeGlobal));
    set_flag<<<1, 1, 0, waiter.other>>>(waiter.flag, waiter.index);
    OK(cudaStreamEndCapture(waiter.other, &graph));
    OK(cudaMemcpyAsync(waiter.flag, &one, 4, cudaMemcpyHostToDevice, waiter.other));
    REQUIRE(at(waiter.seen) == 1);
}

// expect nothing
// not checked only races
SCENARIO(a_loaded_copy_runs_while_a_kernel_waits) {
    Waiter waiter;
    size_t free_bytes, total_bytes;
    cudaPointerAttributes attributes;
    void *large;
    int *freed = zeros<int>(1024);
    OK(cudaFree(freed));
    set_flag_with_a_large_stack<<<1, 1>>>(waiter.flag, waiter.index);
    waiter.start();
    OK(cudaPointerGetAttributes(&attributes, freed) || attributes.type != cudaMemoryTypeUnregistered);
    OK(cudaMemGetInfo(&free_bytes, &total_bytes) || cudaMalloc(&large, 8 << 20) || cudaMalloc(&large, 1 << 30));
    set_flag_with_a_large_stack<<<1, 1, 0, waiter.other>>>(waiter.flag, waiter.index);
    REQUIRE(at(waiter.seen) == 1);
}

// expect nothing
// not checked a launch ran unchecked
SCENARIO(no_load_while_a_callback_waits) {
    static std::atomic<bool> is_launched, was_in_time;
    int *out = zeros<int>(1), *index = zeros<int>(1);
    cudaFuncAttributes attributes;
    cudaStream_t stream = new_stream();
    auto wait = [](void *) {
        for (int i = 0; i < 3000 && !is_launched; i++) std::this_thread::sleep_for(std::chrono::milliseconds(1));
        was_in_time = is_launched.load();
    };
    OK(cudaFuncGetAttributes(&attributes, add_one) || cudaLaunchHostFunc(stream, wait, nullptr));
    add_one<<<1, 1, 0, stream>>>(out, index);
    is_launched = true;
    REQUIRE(at(out) == 1 && was_in_time);
}

__global__ void busy(float *value) {
    for (int i = 0; i < 20000000; i++) *value = *value * 0.5f + 1;
}

// expect kernel-out-of-bounds: element 4
SCENARIO(a_bug_behind_a_running_kernel_is_found) {
    int *out = zeros<int>(4), *index = zeros<int>(1), four = 4;
    OK(cudaMemcpy(index, &four, 4, cudaMemcpyHostToDevice));
    busy<<<1, 1>>>(zeros<float>(1));
    add_one<<<1, 1>>>(out, index);
    cudaDeviceSynchronize();
}

__global__ void before(float *pointer, const int *distance) { pointer[-1 - *distance] = 1; }
__global__ void before_loaded(float **pointer, const int *distance) { (*pointer)[-1 - *distance] = 1; }

// Alone, the second of these begins where the first ends.
struct Neighbours {
    float *first, *second, **slot = zeros<float *>(1);
    int *distance = zeros<int>(1);
    explicit Neighbours(size_t count) : first(zeros<float>(count)), second(zeros<float>(count)) {}
};

// expect nothing
// not checked only races
SCENARIO(a_pointer_past_the_end_is_used_backwards) {
    for (size_t count : {1 << 10, 1 << 18, 1 << 19, 1 << 24}) {
        Neighbours blocks(count);
        for (float *start : {blocks.first, blocks.second}) {
            float *end = start + count;
            CUdeviceptr base;
            size_t size;
            OK(cudaMemcpy(blocks.slot, &end, 8, cudaMemcpyHostToDevice));
            before<<<1, 1>>>(end, blocks.distance);
            before_loaded<<<1, 1>>>(blocks.slot, blocks.distance);
            REQUIRE(at(end - 1) == 1);
            REQUIRE(cuMemGetAddressRange(&base, &size, (CUdeviceptr)start) == 0 && size == 4 * count);
        }
    }
}

// expect copy-overrun: 4,097 bytes; moved no bytes
SCENARIO(a_fill_that_is_one_byte_too_long_is_still_refused) { cudaMemset(zeros<float>(1024), 0, 4097); }

// expect nothing
// not checked a block that begins where another ends
SCENARIO(blocks_of_a_pool_may_touch) {
    float *first, *second;
    int *distance = zeros<int>(1);
    OK(cudaMallocAsync(&first, 4096, 0) || cudaMallocAsync(&second, 4096, 0));
    before<<<1, 1>>>(first + 1024, distance);
    REQUIRE(at(first + 1023) == 1);
}

// expect kernel-out-of-bounds: element -1
SCENARIO(before_a_small_block) {
    Neighbours blocks(1024);
    before<<<1, 1>>>(blocks.second, blocks.distance);
    cudaDeviceSynchronize();
}

// expect kernel-out-of-bounds: element -1
SCENARIO(before_a_block_of_whole_pages) {
    Neighbours blocks(1 << 20);
    before<<<1, 1>>>(blocks.second, blocks.distance);
    cudaDeviceSynchronize();
}

// expect kernel-out-of-bounds: element -301
SCENARIO(far_before_a_pointer_in_memory) {
    Neighbours blocks(1024);
    int distance = 300;
    OK(cudaMemcpy(blocks.slot, &blocks.second, 8, cudaMemcpyHostToDevice));
    OK(cudaMemcpy(blocks.distance, &distance, 4, cudaMemcpyHostToDevice));
    before_loaded<<<1, 1>>>(blocks.slot, blocks.distance);
    cudaDeviceSynchronize();
}
