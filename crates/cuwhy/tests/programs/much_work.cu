// Launches that are long enough to be shared among cores, and so many tiny ones that they are queued.
#include "scenario.h"
#include <thread>

#define MUST(call) REQUIRE((call) == cudaSuccess)

constexpr int BLOCKS = 3000, THREADS = 256, MANY = 11000;

template <class T> T *zeros(int count) {
    T *values;
    MUST(cudaMalloc(&values, count * sizeof(T)));
    MUST(cudaMemset(values, 0, count * sizeof(T)));
    return values;
}

template <class T> T downloaded(const T *from) {
    T value;
    MUST(cudaMemcpy(&value, from, sizeof value, cudaMemcpyDeviceToHost));
    return value;
}

// A sum of these is rounded differently in almost any other order.
__host__ __device__ float term(unsigned i) { return int(i * 2654435761u) / 4096; }

__global__ void sum_up(float *sum, double *wide_sum, unsigned *counts) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    atomicAdd(sum, term(i));
    if (i % 5 == 0) atomicAdd(wide_sum, term(i) / 3.0);
    atomicAdd(&counts[i % 7], 1);
}

// expect nothing
SCENARIO(floats_are_added_in_the_order_of_the_blocks) {
    float *sum = zeros<float>(1), expected = 0;
    double *wide_sum = zeros<double>(1), expected_wide = 0;
    unsigned *counts = zeros<unsigned>(7);
    for (int round = 0; round < 3; round++) {
        sum_up<<<BLOCKS, THREADS>>>(sum, wide_sum, counts);
        for (unsigned i = 0; i < BLOCKS * THREADS; i++) {
            expected += term(i);
            if (i % 5 == 0) expected_wide += term(i) / 3.0;
        }
    }
    REQUIRE(downloaded(sum) == expected && downloaded(wide_sum) == expected_wide);
    REQUIRE(downloaded(counts + 6) == 3 * (BLOCKS * THREADS / 7));
}

__global__ void tally(unsigned *counts) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    atomicAdd(&counts[i * 2654435761u >> 26], i);
    if (i % 3 == 0) atomicAdd(&counts[64], 1);
}

// expect nothing
SCENARIO(each_core_adds_up_integers_by_itself) {
    unsigned *counts = zeros<unsigned>(65), expected[65] = {};
    for (int round = 0; round < 4; round++) {
        tally<<<BLOCKS, THREADS>>>(counts);
        for (unsigned i = 0; i < BLOCKS * THREADS; i++)
            expected[i * 2654435761u >> 26] += i, expected[64] += i % 3 == 0;
    }
    for (int i = 0; i < 65; i++) REQUIRE(downloaded(counts + i) == expected[i]);
}

__global__ void count_and_copy(int *counts, const int *same_counts, int *copies) {
    atomicAdd(&counts[blockIdx.x], 1);
    __syncthreads();
    if (threadIdx.x == 0) copies[blockIdx.x] = same_counts[blockIdx.x];
}

// expect nothing
SCENARIO(a_block_sees_its_own_atomic_operations) {
    int *counts = zeros<int>(BLOCKS), *copies = zeros<int>(BLOCKS);
    static int seen[BLOCKS];
    for (int round = 1; round <= 3; round++) {
        count_and_copy<<<BLOCKS, THREADS>>>(counts, counts, copies);
        MUST(cudaMemcpy(seen, copies, sizeof seen, cudaMemcpyDeviceToHost));
        for (int count : seen) REQUIRE(count == round * THREADS);
    }
}

__global__ void say_numbers(int *values, int last) {
    values[blockIdx.x * blockDim.x + threadIdx.x] = 1;
    if (threadIdx.x == 0) printf("%d\n", blockIdx.x);
    if (blockIdx.x == last) __trap();
}

// expect device-assert: trap
SCENARIO(blocks_print_in_order_up_to_a_fault) {
    int *values = zeros<int>(BLOCKS * THREADS);
    say_numbers<<<BLOCKS, THREADS>>>(values, -1);
    say_numbers<<<BLOCKS, THREADS>>>(values, -1);
    say_numbers<<<BLOCKS, THREADS>>>(values, 2500);
    cudaDeviceSynchronize();
}

struct Odd {
    char bytes[11];
};

__global__ void mix(unsigned *value, char small, Odd odd, unsigned i) {
    *value = *value * 31 + small + odd.bytes[10] + i;
}
__global__ void turn(unsigned *value) { *value = ~*value; }

static unsigned mix_often(unsigned *value, unsigned expected) {
    for (unsigned i = 0; i < MANY; i++) {
        Odd odd = {};
        odd.bytes[10] = i % 100;
        mix<<<1, 1>>>(value, i % 7, odd, i);
        expected = expected * 31 + i % 7 + i % 100 + i;
        if (i % 3 == 0) turn<<<1, 1>>>(value), expected = ~expected;
        if (i % 1000 == 999) REQUIRE(downloaded(value) == expected);
    }
    return expected;
}

// expect nothing
SCENARIO(queued_launches_keep_their_order_and_their_parameters) {
    unsigned *value = zeros<unsigned>(1);
    unsigned expected = mix_often(value, 0);
    for (int i = 0; i < 101; i++) turn<<<1, 1>>>(value);
    std::thread([&] { REQUIRE(downloaded(value) == ~expected); }).join();
}

__global__ void tell(int *count, int i) { *count = i; }

// expect stream-race: `tell`
SCENARIO(launches_whose_work_the_cpu_can_see_are_not_queued) {
    int *count;
    MUST(cudaMallocHost(&count, sizeof(int)));
    for (int i = 1; i <= MANY; i++) {
        tell<<<1, 1>>>(count, i);
        REQUIRE(*(volatile int *)count == i);
    }
    puts("all seen");
}

__global__ void put(int *values, int i) {
    values[i] = 1; // @site
}

// expect kernel-out-of-bounds: `put`
SCENARIO(a_fault_in_a_queued_launch_is_found_with_no_later_call) {
    int *values = zeros<int>(MANY);
    for (int i = 0; i <= MANY; i++) put<<<1, 1>>>(values, i);
}

// expect invalid-launch: 2,000
SCENARIO(a_launch_of_another_shape_is_not_queued) {
    int *values = zeros<int>(MANY);
    for (int i = 0; i < MANY; i++) {
        int threads = i == MANY - 1 ? 2000 : 1;
        put<<<1, threads>>>(values, i);
    }
}
