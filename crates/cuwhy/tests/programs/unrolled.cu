// Slips in loops that nvcc unrolls. Each is made at every length from 20 to 23, since the turns that are left over
// are other instructions than the rest.
#include "scenario.h"

static int length() { return atoi(getenv("LENGTH")); }

template <class Kernel> static void launch(Kernel kernel, float *vector) {
    float *matrix, *sums;
    cudaMalloc(&matrix, length() * length() * sizeof(float));
    cudaMalloc(&sums, length() * sizeof(float));
    kernel<<<1, length()>>>(matrix, vector, sums, length());
    cudaDeviceSynchronize();
}

static float *floats(int count) {
    float *values;
    cudaMalloc(&values, count * sizeof(float));
    return values;
}

__global__ void one_turn_too_many(const float *matrix, const float *vector, float *sums, int n) {
    float sum = 0;
    for (int i = 0; i <= n; i++) { // @cause
        sum += vector[i] * matrix[threadIdx.x * n + i];
    }
    sums[threadIdx.x] = sum;
}

// expect kernel-out-of-bounds: when its two sides are equal
SCENARIO(bound_is_included) { launch(one_turn_too_many, floats(length())); }

__global__ void one_too_far(const float *matrix, const float *vector, float *sums, int n) {
    float sum = 0;
    for (int i = 0; i < n; i++) {
        sum += vector[i + 1] * matrix[threadIdx.x * n + i]; // @cause
    }
    sums[threadIdx.x] = sum;
}

// expect kernel-out-of-bounds: 1 less here
SCENARIO(index_is_one_too_far) { launch(one_too_far, floats(length())); }

__global__ void up_to_the_last(const float *matrix, const float *vector, float *sums, int last) {
    float sum = 0;
    for (int i = 0; i <= last; i++) {
        sum += vector[i] * matrix[i];
    }
    *sums = sum;
}

// The other array shows that this `<=` is meant.
// expect kernel-out-of-bounds: `vector`
SCENARIO(array_is_one_too_short) {
    int count = length();
    float *matrix = floats(count), *vector;
    cudaMalloc(&vector, (count - 1) * sizeof(float)); // @cause
    up_to_the_last<<<1, 1>>>(matrix, vector, floats(1), count - 1);
    cudaDeviceSynchronize();
}
