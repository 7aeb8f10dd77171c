// What a kernel computes depends on how it was built. The recorder builds this in several ways.
#include "scenario.h"

__global__ void describe(int *out, const int *index) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
    out[*index] = 901;
#elif defined(__CUDA_ARCH__)
    out[*index] = __CUDA_ARCH__;
#endif
}

// It is 0 unless the product and the sum are rounded as one.
__global__ void residue(float *values, const int *index) {
    asm("{ .reg .f32 product; mul.f32 product, %1, %1; sub.f32 %0, product, %2; }"
        : "=f"(values[2 + *index])
        : "f"(values[*index]), "f"(values[1 + *index]));
}

SCENARIO(prints_results) {
    int *numbers;
    float *values;
    REQUIRE(cudaMallocManaged(&numbers, 8) == cudaSuccess && cudaMallocManaged(&values, 12) == cudaSuccess);
    numbers[1] = 0;
    values[0] = 1.1f;
    values[1] = values[0] * values[0];
    describe<<<1, 1>>>(numbers, numbers + 1);
    residue<<<1, 1>>>(values, numbers + 1);
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
    printf("%d %s\n", numbers[0], values[2] == 0 ? "apart" : "fused");
}
