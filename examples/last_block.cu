// On a GPU this program seems to work. Its kernel writes past the end of the array.
#include <cstdio>

__global__ void fill(float *values, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    values[i] = (float)i / n;
}

int main() {
    int n = 1000;
    float *values, last;
    cudaMalloc(&values, n * sizeof(float));
    fill<<<(n + 255) / 256, 256>>>(values, n);
    cudaMemcpy(&last, values + n - 1, sizeof last, cudaMemcpyDeviceToHost);
    printf("the last value is %g\n", last);
}
