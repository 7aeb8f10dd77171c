// Races and misused barriers, each beside correct code that looks like it. Each is run in the emulator, and what cuwhy
// saw of it on a GPU is replayed.
#include "scenario.h"
#include <cooperative_groups.h>
#include <cuda_pipeline.h>
namespace groups = cooperative_groups;

static int *zeroed(size_t count) {
    int *values;
    REQUIRE(!cudaMalloc(&values, count * sizeof(int)) && !cudaMemset(values, 0, count * sizeof(int)));
    return values;
}
static void finish() { REQUIRE(cudaDeviceSynchronize() == cudaSuccess); }

template <bool waits> __global__ void mirror(int *values) {
    __shared__ int tile[128];
    tile[threadIdx.x] = values[threadIdx.x]; // @cause
    if (waits) __syncthreads();
    values[128 + threadIdx.x] = tile[127 - threadIdx.x]; // @cause
}

// expect data-race: `tile`; different warps; `__syncthreads()` after races.cu:17 and before races.cu:19
SCENARIO(read_before_the_barrier) { mirror<false><<<1, 128>>>(zeroed(256)), finish(); }

// expect nothing
SCENARIO(read_after_the_barrier) { mirror<true><<<1, 128>>>(zeroed(256)), finish(); }

template <bool waits> __global__ void in_rounds(int *values, int rounds) {
    __shared__ int tile[64];
    int sum = 0;
    for (int round = 0; round < rounds; round++) {
        tile[threadIdx.x] = values[64 * round + threadIdx.x]; // @cause
        __syncthreads();
        sum += tile[63 - threadIdx.x]; // @cause
        if (waits) __syncthreads();
    }
    values[64 * rounds + threadIdx.x] = sum;
}

// expect data-race: `__syncthreads()` after races.cu:34 and before races.cu:32
SCENARIO(next_round_starts_too_soon) { in_rounds<false><<<1, 64>>>(zeroed(640), 9), finish(); }

// expect nothing
SCENARIO(next_round_waits) { in_rounds<true><<<1, 64>>>(zeroed(640), 9), finish(); }

__global__ void rotate(int *values, unsigned mask) {
    __shared__ int ring[32];
    ring[threadIdx.x] = values[threadIdx.x]; // @cause
    __syncwarp(mask << (threadIdx.x & ~(__popc(mask) - 1)));
    values[32 + threadIdx.x] = ring[(threadIdx.x + 1) % 32]; // @cause
}

// expect data-race: in one warp; `__syncwarp()`
SCENARIO(halves_of_a_warp_meet_apart) { rotate<<<1, 32>>>(zeroed(64), 0xffff), finish(); }

// expect nothing
SCENARIO(whole_warp_meets) { rotate<<<1, 32>>>(zeroed(64), ~0u), finish(); }

__global__ void add_up(int *total, const int *values) {
    if (threadIdx.x == 0) *total += values[blockIdx.x] + 1; // @cause
}

// expect data-race: different blocks; `atomicAdd`
SCENARIO(blocks_add_with_no_atomic) { add_up<<<8, 32>>>(zeroed(1), zeroed(8)), finish(); }

__global__ void count_in_blocks(int *total) {
    atomicAdd_block(total, 1); // @cause
}

// expect data-race: `_block`
SCENARIO(atomic_for_one_block_only) { count_in_blocks<<<4, 32>>>(zeroed(1)), finish(); }

__global__ void harmless(int *values, char *bytes, int same) {
    __shared__ int copy;
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    copy = same;
    bytes[i] = copy;
    values[0] = same;
    if (!values[1]) values[1] = 1;
    if (i < values[2]) atomicMin(&values[2], i);
    int old = values[3], assumed;
    do {
        assumed = old;
        old = atomicCAS(&values[3], assumed, assumed + 2);
    } while (old != assumed);
}

// expect nothing
SCENARIO(flags_bytes_and_atomics) { harmless<<<3, 64>>>(zeroed(4), (char *)zeroed(48), 7), finish(); }

template <bool fences> __global__ void last_block_sums(int *parts, int *ticket) {
    parts[blockIdx.x] = blockIdx.x + ticket[1]; // @cause
    if (fences) __threadfence();
    if (atomicAdd(ticket, 1) != gridDim.x - 1) return;
    __threadfence();
    int sum = 0;
    for (int block = 0; block < gridDim.x; block++) sum += parts[block]; // @cause
    ticket[0] = sum;
}

// expect data-race: `__threadfence()` after races.cu:92
SCENARIO(ticket_with_no_fence) { last_block_sums<false><<<6, 1>>>(zeroed(6), zeroed(2)), finish(); }

// expect nothing
SCENARIO(ticket_after_a_fence) { last_block_sums<true><<<6, 1>>>(zeroed(6), zeroed(2)), finish(); }

__global__ void across_the_grid(int *values) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    values[i] = i;
    groups::this_grid().sync();
    values[256 + i] = values[255 - i];
}

// expect nothing
SCENARIO(barrier_for_the_grid) {
    int *values = zeroed(512);
    void *arguments[] = {&values};
    REQUIRE(!cudaLaunchCooperativeKernel((void *)across_the_grid, 4, 64, arguments));
    finish();
}

template <int left> __global__ void staged(int *values) {
    __shared__ int stage[32];
    __pipeline_memcpy_async(&stage[threadIdx.x], &values[threadIdx.x], sizeof(int));
    __pipeline_commit();
    __pipeline_wait_prior(left);
    __syncthreads();
    values[32 + threadIdx.x] = stage[31 - threadIdx.x]; // @cause
}

// expect data-race: before an asynchronous copy to it has been waited for
SCENARIO(copy_is_still_under_way) { staged<1><<<1, 32>>>(zeroed(64)), finish(); }

// expect nothing
SCENARIO(copy_is_waited_for) { staged<0><<<1, 32>>>(zeroed(64)), finish(); }

__global__ void scatter(int *bins, const int *keys) {
    bins[keys[blockIdx.x]] += 1; // @cause
}

// expect data-race: different blocks
SCENARIO(keys_that_collide) { scatter<<<5, 1>>>(zeroed(5), zeroed(5)), finish(); }

// expect nothing
SCENARIO(keys_that_do_not) {
    int *keys = zeroed(5), distinct[] = {4, 2, 0, 1, 3};
    cudaMemcpy(keys, distinct, sizeof distinct, cudaMemcpyHostToDevice);
    scatter<<<5, 1>>>(zeroed(5), keys), finish();
}

__global__ void waits_in_a_test(int *values) {
    __shared__ int first;
    if (threadIdx.x < 32) {
        first = values[0];
        __syncthreads(); // @cause
    }
    __syncthreads();
    values[1 + threadIdx.x] = first;
}

// expect barrier-misuse: only 32 of a block's 64 threads; this test decides
SCENARIO(barrier_under_a_test) { waits_in_a_test<<<1, 64>>>(zeroed(65)), finish(); }

__global__ void uneven_turns(int *values, int count) {
    __shared__ int hits[64];
    for (int i = threadIdx.x; i < count; i += 64) {
        hits[threadIdx.x] = values[i];
        __syncthreads(); // @cause
        if (threadIdx.x == 0) values[count] += hits[63];
        __syncthreads(); // @cause
    }
}

// expect barrier-misuse: in an earlier turn; same for the whole block
SCENARIO(some_threads_leave_the_loop) { uneven_turns<<<1, 64>>>(zeroed(97), 96), finish(); }

__global__ void halving(int *values, int count) {
    __shared__ int table[64], sums[64];
    table[threadIdx.x] = sums[threadIdx.x] = values[threadIdx.x];
    __syncthreads();
    for (int half = count / 2; half > 0; half /= 2) {
        if (threadIdx.x >= half) return;
        sums[threadIdx.x] += sums[threadIdx.x + half] + table[63];
        __syncthreads();
    }
    values[64] = sums[0];
}

// expect nothing
SCENARIO(threads_return_when_done) { halving<<<1, 64>>>(zeroed(65), 64), finish(); }

__global__ void sum_lanes(int *sums, unsigned mask) {
    int sum = threadIdx.x;
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(mask, sum, step); // @cause
    sums[threadIdx.x] = sum;
}

// expect barrier-misuse: 0x0fffffff; lanes 28 to 31
SCENARIO(mask_with_seven_digits) {
    unsigned all_lanes = 0xfffffff; // @cause
    sum_lanes<<<1, 32>>>(zeroed(32), all_lanes), finish();
}

template <bool tests> __global__ void sum_some(int *values, int count) {
    if (threadIdx.x >= count) return;
    int sum = values[threadIdx.x];
    for (int step = 16; step > 0; step /= 2) {
        int other = __shfl_down_sync(~0u, sum, step); // @cause
        if (!tests || threadIdx.x + step < count) sum += other;
    }
    if (threadIdx.x == 0) values[32] = sum;
}

// expect barrier-misuse: takes no part; has exited
SCENARIO(value_from_an_absent_lane) { sum_some<false><<<1, 32>>>(zeroed(33), 20), finish(); }

// expect nothing
SCENARIO(absent_lanes_are_not_added) { sum_some<true><<<1, 32>>>(zeroed(33), 20), finish(); }

template <bool waits> __global__ void volatile_scan(int *values) {
    __shared__ volatile int sums[128];
    int own = 64 + threadIdx.x;
    sums[threadIdx.x] = 0;
    sums[own] = values[threadIdx.x]; // @cause
    for (int step = 1; step < 64; step *= 2) {
        __syncthreads();
        int sum = sums[own] + sums[own - step]; // @cause
        if (waits) __syncthreads();
        sums[own] = sum; // @cause
    }
    values[threadIdx.x] = sums[own];
}

// expect data-race: different warps
SCENARIO(volatile_does_not_order_warps) { volatile_scan<false><<<1, 64>>>(zeroed(64)), finish(); }

// expect nothing
SCENARIO(volatile_with_both_barriers) { volatile_scan<true><<<1, 64>>>(zeroed(64)), finish(); }

__global__ void sum_in_each_warp(int *values) {
    __shared__ volatile int sums[64 + 16];
    int sum = sums[threadIdx.x] = values[threadIdx.x];
    for (int step = 16; step > 0; step /= 2) sums[threadIdx.x] = sum += sums[threadIdx.x + step];
    if (threadIdx.x % 32 == 0) values[64 + threadIdx.x / 32] = sum;
}

// expect nothing
SCENARIO(upper_lanes_read_the_next_warps_part) { sum_in_each_warp<<<1, 64>>>(zeroed(66)), finish(); }

__global__ void hand_over(int *values) {
    __shared__ volatile int is_ready, message;
    if (threadIdx.x == 0) is_ready = 0;
    __syncthreads();
    if (threadIdx.x == 32) message = values[0], is_ready = 1;
    for (int tries = 0; threadIdx.x == 0 && tries < 100; tries++) {
        if (is_ready) values[1] = message;
    }
}

// expect nothing
SCENARIO(volatile_flag_is_waited_for) { hand_over<<<1, 64>>>(zeroed(2)), finish(); }

__global__ void first_warp_adds(int *values) {
    __shared__ int sums[4];
    if (threadIdx.x % 32 == 31) sums[threadIdx.x / 32] = values[threadIdx.x]; // @cause
    if (threadIdx.x < 4) sums[threadIdx.x] += values[threadIdx.x];            // @cause
}

// expect data-race: different warps; `__syncthreads()`
SCENARIO(barrier_for_a_warp_would_not_do) { first_warp_adds<<<1, 128>>>(zeroed(128)), finish(); }

// With this much memory, only a few blocks run beside a GPU, and they have none of its data.
// expect data-race: different warps
SCENARIO(large_launch_with_no_barrier) { mirror<false><<<1, 128>>>(zeroed(4 << 20)), finish(); }

// expect nothing
SCENARIO(large_launch_with_unknown_keys) {
    int *keys = zeroed(4 << 20), distinct[] = {4, 2, 0, 1, 3};
    cudaMemcpy(keys, distinct, sizeof distinct, cudaMemcpyHostToDevice);
    scatter<<<5, 1>>>(zeroed(5), keys), finish();
}

// expect data-race: different blocks
// needs --deep on a GPU
SCENARIO(large_launch_with_keys_that_collide) { scatter<<<5, 1>>>(zeroed(5), zeroed(4 << 20)), finish(); }
