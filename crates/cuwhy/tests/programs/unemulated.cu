// What the emulator must refuse, and what only it may run: never launch these on a GPU.
#include "scenario.h"

__global__ void sample(cudaTextureObject_t texture, float *out) { *out = tex1DGrad<float>(texture, 0, 1, 1); }
__global__ void endless(volatile int *flag) {
    while (*flag == 0) {
    }
}
__global__ void racing_sum(float *sum, int *order) {
    atomicAdd(sum, 1.0f / (blockIdx.x * 64 + threadIdx.x + 1));
    if (threadIdx.x == 0) atomicExch(order, atomicAdd(order, 0) * 31 + blockIdx.x);
}

extern "C" OPAQUE void cudaOwnHelper() { puts("the user's own function ran"); }

SCENARIO(texture_instruction) { sample<<<1, 1>>>(0, nullptr); }

SCENARIO(runtime_function) {
    cudaOwnHelper();
    cudaIpcMemHandle_t handle;
    cudaIpcGetMemHandle(&handle, nullptr);
    puts("went on");
}

SCENARIO(never_ends) {
    int *flag;
    cudaMallocManaged(&flag, 4);
    printf("ready\n"), fflush(stdout);
    endless<<<1, 1>>>(flag);
    cudaDeviceSynchronize();
}

__global__ void nothing() {}

SCENARIO(takes_years) { nothing<<<dim3(1 << 30, 1 << 15), 32>>>(); }

SCENARIO(order_matters) {
    float *sum;
    cudaMallocManaged(&sum, 8);
    racing_sum<<<3000, 64>>>(sum, (int *)sum + 1);
    cudaDeviceSynchronize();
    printf("%a %d\n", sum[0], ((int *)sum)[1]);
}
