// This program seems to crash in cudaMalloc. It does so with or without a GPU.
#include <cstdio>

int main() {
    printf("starting\n");
    int bytes = sizeof(float) * 1024 * 1024;
    float image[bytes];
    float *d_image;
    cudaMalloc((void **)&d_image, bytes);
    cudaMemset(d_image, 0, bytes);
    cudaMemcpy(image, d_image, bytes, cudaMemcpyDeviceToHost);
    printf("first pixel %g\n", image[0]);
    cudaFree(d_image);
}
