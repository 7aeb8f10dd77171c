// Kernels that reach memory with other instructions than loads and stores. Each is run in the emulator, unless it says
// otherwise, and what cuwhy saw of it on a GPU is replayed.
#include "scenario.h"
#include <cuda_pipeline.h>
#include <vector>

// 1, 2, 3 and so on.
static int *counting(size_t count) {
    std::vector<int> values(count);
    for (size_t i = 0; i < count; i++) values[i] = i + 1;
    int *on_device;
    REQUIRE(!cudaMalloc(&on_device, count * sizeof(int)));
    REQUIRE(!cudaMemcpy(on_device, values.data(), count * sizeof(int), cudaMemcpyHostToDevice));
    return on_device;
}

static int at(const int *on_device) {
    int value;
    REQUIRE(!cudaMemcpy(&value, on_device, sizeof value, cudaMemcpyDeviceToHost));
    return value;
}

__device__ __forceinline__ unsigned in_shared(const void *pointer) { return __cvta_generic_to_shared(pointer); }

__device__ __forceinline__ void wait_for_copies() {
    asm volatile("cp.async.wait_all;" : : : "memory");
    __syncthreads();
}

__global__ void stage(const int *input, int *output, int skipped, int shift) {
    __shared__ int tile[256];
    __pipeline_memcpy_async(&tile[threadIdx.x + shift], &input[threadIdx.x + skipped], 4); // @site
    __pipeline_commit();
    __pipeline_wait_prior(0);
    output[threadIdx.x] = tile[threadIdx.x];
}

// expect kernel-out-of-bounds: reads element; of `input`, which has only 0 to 255
SCENARIO(source_runs_over) {
    stage<<<1, 256>>>(counting(256), counting(256), 1, 0);
    cudaDeviceSynchronize();
}

// expect kernel-out-of-bounds: writes element 256; `tile`
SCENARIO(destination_runs_over) {
    stage<<<1, 256>>>(counting(256), counting(256), 0, 1);
    cudaDeviceSynchronize();
}

// expect nothing
SCENARIO(source_ends_with_its_block) {
    int *output = counting(256);
    stage<<<1, 256>>>(counting(456), output, 200, 0);
    REQUIRE(at(output + 255) == 456);
}

// expect use-after-free: `input`; freed
SCENARIO(source_is_freed) {
    int *output = counting(256), *old = counting(256);
    cudaFree(old); // @cause
    stage<<<1, 256>>>(old, output, 0, 0);
    cudaDeviceSynchronize();
}

// The last copies are cut short, or read nothing. What is not read becomes zeros.
__global__ void ragged_end(const int *input, int *output, int count) {
    __shared__ int4 tile[32];
    int bytes = 4 * max(0, min(4, count - 4 * (int)threadIdx.x));
    unsigned to = in_shared(&tile[threadIdx.x]);
    const int *from = &input[4 * threadIdx.x];
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(to), "l"(from), "r"(bytes)); // @site
    wait_for_copies();
    output[threadIdx.x] = tile[threadIdx.x].y + tile[threadIdx.x].z;
}

// expect kernel-out-of-bounds: reads; `input`
SCENARIO(source_size_is_one_element_too_large) {
    ragged_end<<<1, 32>>>(counting(50), counting(32), 51);
    cudaDeviceSynchronize();
}

// expect nothing
SCENARIO(source_size_stops_at_the_end) {
    int *output = counting(32);
    ragged_end<<<1, 32>>>(counting(50), output, 50);
    REQUIRE(at(output + 11) == 46 + 47 && at(output + 12) == 50 && at(output + 31) == 0);
}

// expect misaligned-access: 16
SCENARIO(source_is_misaligned) {
    ragged_end<<<1, 32>>>(counting(200) + 1, counting(32), 128);
    cudaDeviceSynchronize();
}

#define COPY_UNLESS "{ .reg .pred p; setp.ne.u32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], 4, p; }"

__global__ void halo(const int *input, int *output, int last) {
    __shared__ int tile[64];
    int i = (int)threadIdx.x - 8, is_outside = i < 0 || i > last;
    asm volatile(COPY_UNLESS : : "r"(in_shared(&tile[threadIdx.x])), "l"(&input[i]), "r"(is_outside)); // @site
    wait_for_copies();
    output[threadIdx.x] = tile[threadIdx.x];
}

// expect kernel-out-of-bounds: reads element 48 of `input`
SCENARIO(ignoring_starts_one_too_late) {
    halo<<<1, 64>>>(counting(48), counting(64), 48);
    cudaDeviceSynchronize();
}

// expect nothing
SCENARIO(sources_outside_are_ignored) {
    int *output = counting(64);
    halo<<<1, 64>>>(counting(48), output, 47);
    REQUIRE(at(output + 7) == 0 && at(output + 55) == 48 && at(output + 56) == 0);
}

// No proof can follow an index that is read from memory, so this one always runs with its checks.
__global__ void gather(const int *input, const int *indices, int *output, int count) {
    __shared__ int tile[64];
    int i = indices[threadIdx.x], bytes = i < count ? 4 : 0;
    unsigned to = in_shared(&tile[threadIdx.x]);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" : : "r"(to), "l"(&input[i]), "r"(bytes)); // @site
    wait_for_copies();
    output[threadIdx.x] = tile[threadIdx.x];
}

// expect kernel-out-of-bounds: reads element 40 of `input`
SCENARIO(gathered_index_runs_over) {
    gather<<<1, 64>>>(counting(40), counting(64), counting(64), 41);
    cudaDeviceSynchronize();
}

// expect nothing
SCENARIO(gathered_indices_outside_read_nothing) {
    int *output = counting(64);
    gather<<<1, 64>>>(counting(40), counting(64), output, 40);
    REQUIRE(at(output + 38) == 40 && at(output + 39) == 0);
}

__global__ void tally(int *bins, int shift) {
    asm volatile("red.global.add.s32 [%0], 1;" : : "l"(&bins[threadIdx.x + shift])); // @site
}

// expect kernel-out-of-bounds: writes element 32 of `bins`
SCENARIO(reduction_runs_over) {
    tally<<<1, 32>>>(counting(32), 1);
    cudaDeviceSynchronize();
}

// One matrix takes the addresses of only the first 8 lanes, and the others may be anything.
__global__ void fragment(const int *order, int *output, int shift) {
    __shared__ int4 rows[8];
    if (threadIdx.x < 8) rows[threadIdx.x] = {1, 2, 3, 4};
    __syncthreads();
    unsigned from = in_shared(&rows[order[threadIdx.x] - 1 + shift]);
    int value;
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(value) : "r"(from)); // @site
    output[threadIdx.x] = value;
}

// expect kernel-out-of-bounds: `rows`
// only gpu
SCENARIO(matrix_row_runs_over) {
    fragment<<<1, 32>>>(counting(32), counting(32), 1);
    cudaDeviceSynchronize();
}

// expect nothing
// not checked nothing
// only gpu
SCENARIO(unused_matrix_rows_are_outside) {
    int *output = counting(32);
    fragment<<<1, 32>>>(counting(32), output, 0);
    REQUIRE(at(output + 31) == 4);
}

// Nothing waits for these barriers.
__global__ void barriers(int *output, int shift) {
    __shared__ unsigned long long gates[4];
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" : : "r"(in_shared(&gates[threadIdx.x + shift]))); // @site
    output[threadIdx.x] = 7;
}

// expect kernel-out-of-bounds: writes element 4; `gates`
// only gpu
SCENARIO(barrier_object_runs_over) {
    barriers<<<1, 4>>>(counting(4), 1);
    cudaDeviceSynchronize();
}

// expect nothing
// not checked nothing
// only gpu
SCENARIO(barrier_objects_fit) {
    int *output = counting(4);
    barriers<<<1, 4>>>(output, 0);
    REQUIRE(at(output + 3) == 7);
}

__global__ void in_bulk(int *output, int *marks, int mark) {
    __shared__ alignas(16) int tile[32];
    tile[threadIdx.x] = 7;
    asm volatile("fence.proxy.async;" : : : "memory");
    __syncthreads();
    if (threadIdx.x > 0) return;
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 128;" : : "l"(output), "r"(in_shared(tile)));
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" : : : "memory");
    marks[mark] = 0; // @site
}

// expect kernel-out-of-bounds: writes element 4 of `marks`
// not checked `cp.async.bulk`
// only gpu
SCENARIO(store_beside_a_bulk_copy_runs_over) {
    in_bulk<<<1, 32>>>(counting(32), counting(4), 4);
    cudaDeviceSynchronize();
}

// expect nothing
// not checked `cp.async.bulk`
// only gpu
SCENARIO(bulk_copy_is_a_gap) {
    int *output = counting(32);
    in_bulk<<<1, 32>>>(output, counting(4), 3);
    REQUIRE(at(output + 31) == 7);
}
