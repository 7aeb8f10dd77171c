// Races and unset results that come from a slip in a thread's index, beside others that such a change would not put right.
#include "scenario.h"

template <class Kernel> static void launch(Kernel kernel, int count) {
    int *values;
    cudaMalloc(&values, count * sizeof(int));
    cudaMemset(values, 0, count * sizeof(int));
    kernel<<<4, 64>>>(values, count);
    cudaDeviceSynchronize();
}

__global__ void start_by_the_grid(int *values, int count) {
    int i = blockIdx.x * gridDim.x + threadIdx.x; // @cause
    if (i < count) values[i] += 1;                // @site
}

// expect data-race: `blockDim.x`; a place of its own
SCENARIO(start_has_the_grids_size) { launch(start_by_the_grid, 250); }

__global__ void stride_by_the_grid(int *values, int count) {
    int stride = gridDim.x * gridDim.x; // @cause
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
        values[i] += 1; // @site
    }
}

// expect data-race: `blockDim.x`; a place of its own
SCENARIO(stride_has_the_grids_size) { launch(stride_by_the_grid, 1000); }

__global__ void count_into_bins(int *bins, int count) {
    int i = blockIdx.x * gridDim.x + threadIdx.x;
    bins[i % count] += 1; // @cause
}

// expect data-race: atomicAdd
SCENARIO(threads_meet_with_either_size) { launch(count_into_bins, 10); }

template <class Kernel> static void fill_and_print(Kernel kernel, int blocks, int filled) {
    int *values, host[250];
    cudaMalloc(&values, sizeof host);
    kernel<<<blocks, 64>>>(values, filled);
    cudaMemcpy(host, values, sizeof host, cudaMemcpyDeviceToHost);
    for (int value : host) printf("%d\n", value);
}

__global__ void fill_by_the_grid(int *values, int count) {
    int i = blockIdx.x * gridDim.x + threadIdx.x; // @cause
    if (i < count) values[i] = i;
}

// expect uninitialized-value: `blockDim.x`; that are left out
SCENARIO(elements_get_no_thread) { fill_and_print(fill_by_the_grid, 4, 250); }

// It is the count that leaves these out.
// expect uninitialized-value: names no line
// no cause
SCENARIO(either_size_leaves_elements_out) { fill_and_print(fill_by_the_grid, 4, 60); }
