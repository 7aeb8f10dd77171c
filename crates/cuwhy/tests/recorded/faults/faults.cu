// Bugs in kernels. Each is run in the emulator, and what cuwhy saw of it on a GPU is replayed.
#include "scenario.h"
#include <cassert>
#include <vector>

template <typename T> static T *zeroed(size_t count) {
    T *values;
    REQUIRE(!cudaMalloc(&values, count * sizeof(T)) && !cudaMemset(values, 0, count * sizeof(T)));
    return values;
}

__global__ void unguarded(double *levels, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    levels[i] = count; // @cause @site
}

// expect kernel-out-of-bounds: writes element 3; of `levels`, which has only 0 to 299; of block 2; i >= count
SCENARIO(last_block_has_no_guard) {
    unguarded<<<3, 128>>>(zeroed<double>(300), 300);
    cudaDeviceSynchronize();
    puts("saved the results");
}

__global__ void guarded(float *samples, size_t count) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) samples[i] += 1; // @site
}

// expect kernel-out-of-bounds: `samples`; a count of elements; sizeof
SCENARIO(count_for_bytes) {
    float *samples;
    cudaMalloc(&samples, 4096); // @cause
    guarded<<<16, 256>>>(samples, 4096);
    cudaDeviceSynchronize();
}

// expect kernel-out-of-bounds: room for 1,024 bytes
SCENARIO(into_the_next_block) {
    float *first;
    cudaMalloc(&first, 512); // @cause
    keep(zeroed<float>(128));
    guarded<<<2, 128>>>(first, 256);
    cudaDeviceSynchronize();
}

// expect use-after-free: `samples`; freed
SCENARIO(freed_and_reused) {
    float *old = zeroed<float>(64);
    cudaFree(old); // @cause
    keep(zeroed<float>(64));
    guarded<<<1, 64>>>(old, 64);
    cudaDeviceSynchronize();
}

// expect use-after-free: graph keeps
SCENARIO(freed_under_a_graph) {
    float *old = zeroed<float>(64);
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    cudaStreamCreate(&stream), cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    guarded<<<1, 64, 0, stream>>>(old, 64);
    cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&runnable, graph);
    cudaGraphLaunch(runnable, stream), cudaStreamSynchronize(stream);
    cudaFree(old); // @cause
    cudaGraphLaunch(runnable, stream), cudaStreamSynchronize(stream);
}

// expect host-pointer-on-device: `on_stack`; local variable
SCENARIO(host_array) {
    float on_stack[64];
    guarded<<<1, 64>>>(on_stack, 64); // @cause
    cudaDeviceSynchronize();
}

__device__ float gains[64];

// expect device-symbol-on-host: `gains`; cudaGetSymbolAddress
SCENARIO(symbol_by_name) {
    guarded<<<1, 64>>>(gains, 64); // @cause
    cudaDeviceSynchronize();
}

// expect null-pointer: `samples`
SCENARIO(null_argument) {
    guarded<<<1, 64>>>(nullptr, 64); // @cause
    cudaDeviceSynchronize();
}

// expect ignored-failure: out of memory
SCENARIO(allocation_failed) {
    float *huge;
    cudaMalloc(&huge, 1L << 42); // @cause
    guarded<<<1, 64>>>(huge, 64);
    cudaDeviceSynchronize();
}

// expect misaligned-access: 2 bytes past a multiple of 4
SCENARIO(odd_offset) {
    guarded<<<1, 1>>>((float *)(zeroed<char>(64) + 2), 1); // @cause
    cudaDeviceSynchronize();
}

// expect invalid-launch: 64 x 32 = 2,048 threads
SCENARIO(block_too_large) {
    guarded<<<1, dim3(64, 32)>>>(zeroed<float>(1), 1); // @cause @site
    cudaDeviceSynchronize();
}

// expect invalid-launch: 65,536 bytes of shared memory
SCENARIO(too_much_shared_memory) {
    guarded<<<1, 1, 65536>>>(zeroed<float>(1), 1); // @cause @site
    cudaDeviceSynchronize();
}

__global__ void smooth(float *out, const float *in) {
    int i = threadIdx.x;
    out[i] = in[i - 1] + in[i]; // @cause @site
}

// expect kernel-out-of-bounds: reads element -1 of `in`; thread 0
SCENARIO(before_the_start) {
    smooth<<<1, 50>>>(zeroed<float>(50), zeroed<float>(50));
    cudaDeviceSynchronize();
}

struct Grid {
    int side;
    float *cells;
};

__device__ __noinline__ void clear(float *cell) { *cell = 0; } // @site
__global__ void by_function(float *cells, int side) { clear(cells + threadIdx.x); }

// expect kernel-out-of-bounds: element 40; 0 to 39
SCENARIO(in_a_device_function) {
    by_function<<<1, 41>>>(zeroed<float>(40), 40);
    cudaDeviceSynchronize();
}

__global__ void in_struct(Grid grid) { grid.cells[threadIdx.x] = grid.side; } // @site

// expect kernel-out-of-bounds: `grid.cells`
SCENARIO(pointer_in_a_struct) {
    in_struct<<<1, 33>>>(Grid{32, zeroed<float>(32)});
    cudaDeviceSynchronize();
}

__global__ void in_rows(float **rows) { rows[0][threadIdx.x] = 1; } // @site

// expect kernel-out-of-bounds: element 128; 0 to 127
SCENARIO(pointer_from_a_table) {
    float *rows[] = {zeroed<float>(128), zeroed<float>(128)}, **table = zeroed<float *>(2);
    cudaMemcpy(table, rows, sizeof rows, cudaMemcpyHostToDevice);
    in_rows<<<1, 129>>>(table);
    cudaDeviceSynchronize();
}

// expect host-pointer-on-device: copies the addresses
SCENARIO(table_of_host_pointers) {
    float *row = new float[128], **table = zeroed<float *>(1);
    cudaMemcpy(table, &row, sizeof row, cudaMemcpyHostToDevice); // @cause
    in_rows<<<1, 128>>>(table);
    cudaDeviceSynchronize();
}

__global__ void two_tiles(int *out) {
    __shared__ int first[32], second[32];
    second[threadIdx.x % 32] = 1;
    first[threadIdx.x] = 2; // @site
    __syncthreads();
    out[0] = first[out[1]] + second[out[1]];
}

// expect kernel-out-of-bounds: element 32 of `first`; `__shared__`
// no cause
SCENARIO(shared_neighbour) {
    two_tiles<<<1, 33>>>(zeroed<int>(2));
    cudaDeviceSynchronize();
}

__global__ void dynamic(int *out) {
    extern __shared__ int staging[];
    staging[threadIdx.x] = 1; // @site
    __syncthreads();
    out[0] = staging[out[1]];
}

// expect kernel-out-of-bounds: `staging`; third number
SCENARIO(dynamic_shared_counts_elements) {
    dynamic<<<1, 64, 64>>>(zeroed<int>(2)); // @cause
    cudaDeviceSynchronize();
}

__global__ void two_arrays(int *out, int length) {
    int recent[8];
    int older[8];
    for (int i = 0; i < 8; i++) older[i] = out[i];
    for (int i = 0; i < length; i++) recent[i] = i; // @site
    out[0] = recent[out[1]] + older[out[2]];
}

// expect kernel-out-of-bounds: element 8 of `recent`
// no cause
SCENARIO(local_neighbour) {
    two_arrays<<<1, 1>>>(zeroed<int>(8), 9); // @trail
    cudaDeviceSynchronize();
}

__constant__ short taps[5];

__global__ void filter(int *out) { out[threadIdx.x] = taps[threadIdx.x]; } // @site

// expect kernel-out-of-bounds: element 5 of `taps`; `__constant__`
// no cause
SCENARIO(constant_array) {
    filter<<<1, 6>>>(zeroed<int>(6));
    cudaDeviceSynchronize();
}

__global__ void far_row(char *image, int row, int width) {
    int at = row * width + threadIdx.x; // @cause
    image[at] = 1;                      // @site
}

// expect kernel-out-of-bounds: in 32 bits
SCENARIO(index_overflows) {
    far_row<<<1, 1>>>(zeroed<char>(50000L * 50000), 49999, 50000);
    cudaDeviceSynchronize();
}

__global__ void greedy(int *out) {
    int *own = (int *)malloc(16 << 20); // @cause
    own[out[0]] = 1;                    // @site
    out[1] = own[out[1]];
}

// expect null-pointer: 8 MiB
SCENARIO(device_heap_is_full) {
    greedy<<<1, 1>>>(zeroed<int>(2));
    cudaDeviceSynchronize();
}

__global__ void labels(int classes) { assert(threadIdx.x < classes); } // @site

// expect device-assert: threadIdx.x < classes; thread 10; `classes` is 10
SCENARIO(failed_assert) {
    labels<<<1, 11>>>(10);
    cudaDeviceSynchronize();
}

__device__ float chain(const float *x, int n) { return n == 0 ? 0 : x[0] + 0.5f * chain(x, n - 1); } // @cause @site
__global__ void deep(float *x, int n) { x[0] = chain(x, n); }

// expect device-stack-overflow: `chain`
SCENARIO(deep_recursion) {
    deep<<<1, 1>>>(zeroed<float>(1), 5000);
    cudaDeviceSynchronize();
}

__global__ void stale(int *out) {
    volatile int *own = (int *)malloc(4);
    free((void *)own);
    out[0] = *own; // @site
}

// expect use-after-free: a kernel has freed it
// only emulated
SCENARIO(device_heap_after_free) { stale<<<1, 1>>>(zeroed<int>(1)); }

// This one could hang a GPU.
__global__ void stuck(int *out) {
    if (threadIdx.x < 16) out[0] = __shfl_down_sync(0xffffffff, threadIdx.x, 8);
    __syncthreads();
}

// expect barrier-deadlock: 16 threads
// only emulated
SCENARIO(mask_names_absent_lanes) { stuck<<<1, 32>>>(zeroed<int>(1)); }
