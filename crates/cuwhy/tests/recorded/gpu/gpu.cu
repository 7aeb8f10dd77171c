// These need a GPU. `cargo xtask record` saves their evidence, which the tests replay.
#include "scenario.h"
#include <thread>
#include <vector>

__global__ void twice(float *values) { values[threadIdx.x] *= 2; }

// expect device-pointer-on-host: `weights`; 4,000 bytes of GPU memory
SCENARIO(device_pointer_written) {
    float *weights;
    cudaMalloc(&weights, 4000);
    for (int i = 0; i < unknown(1000); i++) weights[i] = i; // @cause @site
}

// expect device-pointer-on-host: `field`; does not move
SCENARIO(host_pointer_replaced) {
    float *field = (float *)malloc(4000);
    cudaMalloc(&field, 4000); // @cause
    field[7] = 1;             // @site
    keep(field);
}

// expect device-pointer-on-host: 4,096 bytes of GPU memory
SCENARIO(device_pointer_given_to_memcpy) {
    char *on_device, host[4096];
    cudaMalloc(&on_device, sizeof host);
    memcpy(host, on_device, unknown(sizeof host)); // @cause @site
    keep(host);
}

// expect mismatched-free: `cudaFree`; `on_device`
SCENARIO(free_of_device_memory) {
    float *on_device;
    cudaMalloc(&on_device, 64);
    free(on_device); // @cause @site
    keep(nullptr);
}

// expect mismatched-free: `cudaFreeHost`; `delete`
SCENARIO(delete_of_pinned_memory) {
    float *pinned;
    cudaMallocHost(&pinned, 64);
    delete[] pinned; // @cause @site
    keep(nullptr);
}

// expect mismatched-free: needs `free`; still allocated
SCENARIO(cuda_free_of_heap_memory) {
    void *host = malloc(64);
    cudaFree(host); // @cause @site
    puts("done");
}

// expect copy-overrun: `on_device`; sizeof(float); moved no bytes
SCENARIO(device_block_counted_in_elements) {
    std::vector<float> host(1000);
    float *on_device;
    cudaMalloc(&on_device, 1000);                                     // @cause
    cudaMemcpy(on_device, host.data(), 4000, cudaMemcpyHostToDevice); // @site
    puts("done");
}

__constant__ float taps[8];

// expect copy-overrun: `taps`; on the GPU
SCENARIO(symbol_too_small) {
    float host[16] = {};
    cudaMemcpyToSymbol(taps, host, sizeof host); // @site
    puts("done");
}

// expect copy-overrun: `host`; died inside `cudaMemcpy`
SCENARIO(crash_inside_the_driver) {
    char *on_device, *host = (char *)malloc(1000); // @cause
    cudaMalloc(&on_device, 64 << 20);
    cudaMemcpy(host, on_device, 64 << 20, cudaMemcpyDeviceToHost); // @site
    keep(host);
}

// expect ignored-failure: out of memory; 1.0 TiB; free of
SCENARIO(out_of_memory) {
    float *on_device;
    cudaMalloc(&on_device, 1L << 40); // @cause
    cudaMemset(on_device, 0, 64);     // @site
    puts("done");
}

// expect ignored-failure: cudaErrorNoDevice; no GPU
SCENARIO(no_visible_device) {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    float *staging = nullptr;
    cudaMallocHost(&staging, 64); // @cause
    staging[0] = 1;               // @site
    keep(staging);
}

// expect null-pointer: `later`; after 1 kernel launch
SCENARIO(crash_after_a_kernel) {
    float *on_device;
    cudaMalloc(&on_device, 64);
    twice<<<1, 16>>>(on_device);
    volatile float *later = (float *)unknown(0);
    later[1] = 1; // @site
}

// expect nothing
SCENARIO(correct_on_many_threads) {
    auto work = [] {
        float host[16] = {3}, *on_device, *pinned, *managed;
        REQUIRE(!cudaMalloc(&on_device, 64) && !cudaMallocHost(&pinned, 64) && !cudaMallocManaged(&managed, 64));
        cudaMemcpy(on_device, host, 64, cudaMemcpyHostToDevice);
        twice<<<1, 16>>>(on_device);
        cudaStreamQuery(0);
        cudaMemcpy(pinned, on_device, 64, cudaMemcpyDefault);
        REQUIRE(pinned[0] == 6 && !cudaFree(on_device) && !cudaFreeHost(pinned) && !cudaFree(managed));
    };
    std::vector<std::thread> threads;
    for (int i = 0; i < 8; i++) threads.emplace_back(work);
    for (auto &thread : threads) thread.join();
}

// expect nothing
SCENARIO(probes_and_survives) {
    void *block, *host = malloc(64);
    long bytes = 1L << 41;
    while (cudaMalloc(&block, bytes) != cudaSuccess) bytes /= 1024;
    if (cudaFree(host) != cudaSuccess) free(host);
    cudaMemset(block, 0, 64);
}
