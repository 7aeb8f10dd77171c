// These run with no GPU visible, so every CUDA call fails.
#include "scenario.h"
#include <sys/mman.h>
#include <vector>

__global__ void twice(float *values) { values[threadIdx.x] *= 2; }

// expect ignored-failure: `cudaMallocHost`; `staging`
SCENARIO(pinned_pointer_used) {
    float *staging = nullptr;
    cudaMallocHost(&staging, 64); // @cause
    staging[1] = 2;               // @site
    keep(staging);
}

struct Buffers {
    int count;
    int *shared;
};

// expect ignored-failure: `cudaMallocManaged`; `buffers->shared`
SCENARIO(managed_member_used) {
    Buffers *buffers = new Buffers();
    keep(buffers);
    cudaMallocManaged(&buffers->shared, 64); // @cause
    buffers->shared[0] = 1;                  // @site
    keep(buffers);
}

OPAQUE char *pinned_bytes(long count) {
    char *bytes = nullptr;
    cudaHostAlloc(&bytes, count, 0); // @cause
    return bytes;
}

// expect ignored-failure: `cudaHostAlloc`; `memset`; first argument
SCENARIO(crash_inside_memset) {
    long count = unknown(4096);
    char *frame = pinned_bytes(count);
    memset(frame, 1, count); // @site
    keep(frame);
}

// expect ignored-failure: did not stop
SCENARIO(error_only_printed) {
    float *staging = nullptr;
    if (cudaMallocHost(&staging, 64) != cudaSuccess) puts("no memory"); // @cause
    staging[0] = 2;                                                     // @site
    keep(staging);
}

// expect ignored-failure: `cudaMalloc`; did nothing
SCENARIO(wrong_numbers) {
    float values[4] = {1, 2, 3, 4}, *on_device;
    cudaMalloc(&on_device, sizeof values);                                // @cause
    cudaMemcpy(on_device, values, sizeof values, cudaMemcpyHostToDevice); // @site
    twice<<<1, 4>>>(on_device);
    cudaMemcpy(values, on_device, sizeof values, cudaMemcpyDeviceToHost);
    printf("%g\n", values[0]);
}

// expect ignored-failure: launch
SCENARIO(launch_unchecked) {
    twice<<<1, 4>>>(nullptr); // @cause @site
    puts("done");
}

// expect ignored-failure: nothing looks at the result
// only debug optimised probing
SCENARIO(result_stored_and_never_read) {
    char bytes[8];
    cudaError_t status = cudaMemset(bytes, 0, sizeof bytes); // @cause @site
    (void)status;
    puts("done");
}

// expect nothing
SCENARIO(falls_back_to_malloc) {
    float *staging;
    if (cudaMallocHost(&staging, 64) != cudaSuccess) staging = (float *)malloc(64);
    staging[0] = 1;
}

// expect nothing
SCENARIO(tests_the_count_and_the_pointer) {
    int devices = 0;
    cudaGetDeviceCount(&devices);
    float *on_device = nullptr;
    cudaMalloc(&on_device, 64);
    if (devices > 0 && on_device) cudaMemset(on_device, 0, 64);
    cudaFree(on_device);
    cudaDeviceReset();
}

// expect nothing
SCENARIO(checks_once_at_the_end) {
    float *on_device;
    cudaMalloc(&on_device, 64);
    twice<<<1, 4>>>(on_device);
    if (cudaGetLastError() != cudaSuccess) puts("skipped");
    cudaFree(on_device);
}

OPAQUE bool copy_back(void *host, long bytes) { return cudaMemcpy(host, nullptr, bytes, cudaMemcpyDeviceToHost) == 0; }

// expect copy-overrun: 400 bytes; `malloc`
SCENARIO(heap_destination) {
    float *result = (float *)malloc(100);
    if (cudaMemcpy(result, nullptr, 400, cudaMemcpyDeviceToHost)) puts("failed");
    keep(result);
}

// expect copy-overrun: `row`; local variable of 64 bytes
// only debug optimised probing
SCENARIO(stack_destination) {
    char row[64], rest[512];
    keep(rest);
    copy_back(row, unknown(65));
    keep(row);
}

// expect copy-overrun: 8,000 bytes
SCENARIO(whole_frame_overwritten) {
    char row[64];
    copy_back(row, unknown(8000));
    keep(row);
}

static int lookup[10];

// expect copy-overrun: `lookup`; global variable of 40 bytes
// no cause
SCENARIO(global_source) {
    if (cudaMemcpy(nullptr, lookup, 44, cudaMemcpyHostToDevice)) puts("failed"); // @site
}

// expect copy-overrun: pointer variable `image`
SCENARIO(address_of_pointer) {
    char *image = (char *)malloc(4096);
    if (cudaMemcpy(&image, nullptr, 4096, cudaMemcpyDeviceToHost)) puts("failed"); // @cause @site
    keep(image);
}

// expect copy-overrun: used up
SCENARIO(starts_at_the_end) {
    char *chunks = (char *)malloc(4 * 256);
    for (int i = 0; i <= 4; i++) copy_back(chunks + i * 256, 256);
}

// expect copy-overrun: `memcpy`; `small`
// only debug bare
SCENARIO(crash_inside_memcpy) {
    long bytes = unknown(64 << 20);
    char *large = (char *)calloc(bytes, 1);
    char *small = (char *)malloc(1000); // @cause
    memcpy(small, large, bytes);        // @site
    keep(small);
}

// expect nothing
SCENARIO(copies_that_fit) {
    struct {
        int x, y, z;
    } point;
    long count = unknown(100);
    float grid[4][8], sized[count], *pointer;
    std::vector<double> list(count);
    void *mapped = mmap(nullptr, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *grown = (char *)realloc(malloc(8), 5000);
    copy_back(&point.x, sizeof point);
    copy_back(grid[0], sizeof grid);
    copy_back(sized, sizeof sized);
    copy_back(&pointer, sizeof pointer);
    copy_back(list.data(), count * sizeof(double));
    copy_back(list.data() + count, 0);
    copy_back(lookup + 5, 20);
    copy_back(mapped, 8192);
    copy_back(grown, 5000);
}
