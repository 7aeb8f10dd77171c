// Kernels that launch kernels. It needs -rdc=true.
#include "scenario.h"

#define MUST(call) REQUIRE((call) == cudaSuccess)

int *zeros(int count) {
    int *values;
    MUST(cudaMalloc(&values, count * sizeof(int)));
    MUST(cudaMemset(values, 0, count * sizeof(int)));
    return values;
}

void print(const int *values, int count) {
    int copy[32];
    MUST(cudaMemcpy(copy, values, count * sizeof(int), cudaMemcpyDeviceToHost));
    for (int i = 0; i < count; i++) printf("%d ", copy[i]);
    puts("");
}

__global__ void append(int *digits, int digit, int depth) {
    *digits = *digits * 10 + digit;
    if (depth > 0) append<<<1, 1>>>(digits, digit + 1, depth - 1);
}

__global__ void in_turn(int *digits) {
    append<<<1, 1, 0, cudaStreamTailLaunch>>>(digits, 9, 0);
    append<<<1, 1>>>(digits, 1, 2);
    append<<<1, 1>>>(digits, 5, 1);
}

// expect nothing
SCENARIO(children_run_in_their_streams_order_and_the_tail_last) {
    int *digits = zeros(1);
    cudaStream_t stream;
    MUST(cudaStreamCreate(&stream));
    in_turn<<<1, 1, 0, stream>>>(digits);
    append<<<1, 1, 0, stream>>>(digits, 0, 0);
    print(digits, 1);
}

struct Terms {
    char small;
    double large;
};

__global__ void count_up(int *values, Terms terms) {
    extern __shared__ int kept[];
    kept[threadIdx.x] = blockIdx.y * blockDim.x + threadIdx.x;
    values[kept[threadIdx.x]] = terms.small + terms.large * kept[threadIdx.x];
}

__global__ void use_the_runtime(int *values) {
    cudaStream_t stream;
    values[20] = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    count_up<<<dim3(1, 2), 4, 16, stream>>>(values, {3, 2.0});
    cudaMemcpyAsync(values + 8, values + 2, 16, cudaMemcpyDeviceToDevice, stream);
    values[21] = cudaStreamDestroy(stream);
    count_up<<<0, 4>>>(values, {});
    values[22] = cudaPeekAtLastError();
    values[23] = cudaGetLastError();
    values[24] = cudaGetLastError();
    int *own;
    values[25] = cudaMalloc(&own, 8);
    own[1] = 7;
    values[26] = own[1];
    values[27] = cudaFree(own);
}

// expect nothing
SCENARIO(a_kernel_copies_allocates_and_learns_of_errors) {
    int *values = zeros(28);
    use_the_runtime<<<1, 1>>>(values);
    print(values, 28);
}

__global__ void set(int *values) {
    values[threadIdx.x] = 1; // @site
}

__global__ void start(int *values, int count) { set<<<1, count>>>(values); }

// expect kernel-out-of-bounds: `set`
// no cause
// only emulated
SCENARIO(a_child_runs_past_the_end) {
    int *values = zeros(10);
    start<<<1, 1>>>(values, 11);
    cudaDeviceSynchronize();
}
