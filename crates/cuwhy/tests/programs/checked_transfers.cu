// What `cuwhy check` finds in each form of copy, fill and allocation. Nothing here is run. A line that ends in `@KIND`
// is the cause of a finding of that kind, and there are no others. Each mistake is followed by its correct look-alike.
#include <cstdio>
#include <cstdlib>
#include <cuda.h>

const cudaMemcpyKind UP = cudaMemcpyHostToDevice, DOWN = cudaMemcpyDeviceToHost;

float *on_gpu(size_t count) {
    float *block;
    cudaMalloc(&block, count * sizeof(float));
    cudaMemset(block, 0, count * sizeof(float));
    return block;
}
float *on_host(size_t count) { return (float *)calloc(count, sizeof(float)); }

// Rows

void rows_into_too_small_a_buffer() {
    float *host = (float *)malloc(64); // @copy-overrun
    cudaMemcpy2D(host, 256, on_gpu(1024), 256, 256, 16, DOWN);
}
void rows_that_fit() { cudaMemcpy2D(on_host(1024), 256, on_gpu(1024), 256, 256, 16, DOWN); }
void last_row_is_one_byte_too_long() {
    cudaMemcpy2D(on_host(2048), 256, on_gpu(15 * 64 + 2), 256, 9, 16, DOWN); // @copy-overrun
}
void last_row_needs_no_padding() { cudaMemcpy2D(on_host(2048), 256, on_gpu(15 * 64 + 2), 256, 8, 16, DOWN); }
void no_rows_or_no_width() {
    cudaMemcpy2D(on_host(1), 256, on_gpu(1), 256, 0, 16, DOWN);
    cudaMemcpy2D(on_host(1), 256, on_gpu(1), 256, 256, 0, DOWN);
}
void one_row_too_many(int width, int height, cudaStream_t stream) {
    size_t row = width * sizeof(float);
    cudaMemset2DAsync(on_gpu(width * height), row, 0, row, height + 1, stream); // @copy-overrun
}
void all_rows(int width, int height, cudaStream_t stream) {
    size_t row = width * sizeof(float);
    cudaMemset2DAsync(on_gpu(width * height), row, 0, row, height, stream);
}
void rows_in_the_wrong_direction() {
    cudaMemcpy2D(on_gpu(64), 32, on_host(64), 32, 32, 8, DOWN); // @copy-direction
}
void rows_filled_with_a_float() {
    cudaMemset2D(on_gpu(64), 32, 1.5f, 32, 8); // @bad-argument
    cudaMemset2D(on_gpu(64), 32, 0xff, 32, 8);
}

// Pitched blocks

void host_rows_given_the_gpus_pitch_are_not_judged(int width, int height) {
    float *image;
    size_t pitch, row = width * sizeof(float);
    cudaMallocPitch(&image, &pitch, row, height);
    // That is right if CUDA adds no padding.
    cudaMemcpy2D(image, pitch, on_host(width * height), pitch, row, height, UP);
}
void beyond_a_pitched_block(int width, int height) {
    float *image;
    size_t pitch;
    cudaMallocPitch(&image, &pitch, width * sizeof(float), height);
    cudaMemset2D(image, pitch, 0, width * sizeof(float), height + 1); // @copy-overrun
}
__global__ void clear_pitched(float *image, size_t pitch, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < width && y < height) ((float *)((char *)image + y * pitch))[x] = 0;
}
void within_a_pitched_block() {
    float *image, *host = on_host(100 * 30);
    size_t pitch;
    cudaMallocPitch(&image, &pitch, 100 * sizeof(float), 30);
    cudaMemset(image, 0, pitch * 30);
    cudaMemcpy2D(image, pitch, host, 400, 400, 30, UP);
    clear_pitched<<<dim3(7, 2), dim3(16, 16)>>>(image, pitch, 100, 30);
    cudaMemcpy2D(host, 400, image, pitch, 400, 30, DOWN);
    printf("%f", host[2999]);
    cudaFree(image);
}
void volume_on_the_cpu(cudaExtent extent) {
    cudaPitchedPtr volume;
    cudaMalloc3D(&volume, extent);
    *(float *)volume.ptr = 0; // @device-pointer-on-host
}
void volume_on_the_gpu(cudaExtent extent) {
    cudaPitchedPtr volume;
    cudaMalloc3D(&volume, extent);
    cudaMemset(volume.ptr, 0, volume.pitch * volume.ysize);
    cudaFree(volume.ptr);
}

// Pools

void beyond_a_block_of_a_pool(cudaMemPool_t pool, cudaStream_t stream) {
    float *x;
    cudaMallocFromPoolAsync(&x, 100, pool, stream); // @copy-overrun
    cudaMemsetAsync(x, 0, 100 * sizeof(float), stream);
}
void released_too_early(cudaStream_t stream) {
    float *x;
    cudaMallocAsync(&x, 400, stream);
    cudaFreeAsync(x, stream); // @use-after-free
    cudaMemsetAsync(x, 0, 400, stream);
}
void within_a_block_of_a_pool(cudaMemPool_t pool, cudaStream_t stream) {
    float *x, *y;
    cudaMallocFromPoolAsync(&x, 100 * sizeof(float), pool, stream);
    cudaMallocAsync(&y, 400, pool, stream);
    cudaMemsetAsync(x, 0, 100 * sizeof(float), stream);
    cudaMemcpyAsync(y, x, 400, cudaMemcpyDeviceToDevice, stream);
    cudaFreeAsync(x, stream), cudaFree(y);
}
void released_only_when_the_graph_runs(cudaStream_t stream) {
    float *x = on_gpu(8);
    cudaGraph_t graph;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
    cudaFreeAsync(x, stream);
    cudaStreamEndCapture(stream, &graph);
    cudaMemset(x, 0, 32);
}

// Peers and symbols

void too_much_for_both_peers() {
    cudaMemcpyPeer(on_gpu(8), 1, on_gpu(8), 0, 64); // @copy-overrun
}
void between_peers(cudaStream_t stream) { cudaMemcpyPeerAsync(on_gpu(8), 1, on_gpu(8), 0, 32, stream); }
__constant__ float taps[8];
void beyond_a_symbol(cudaStream_t stream) {
    cudaMemcpyToSymbolAsync(taps, on_host(64), 32, 4, UP, stream); // @copy-overrun
    cudaMemcpyFromSymbol(on_host(64), taps, 36);                   // @copy-overrun
}
void within_a_symbol(cudaStream_t stream) {
    cudaMemcpyToSymbolAsync(taps, on_host(64), 28, 4, UP, stream);
    cudaMemcpyFromSymbol(on_host(8), taps, sizeof taps);
}

// The driver

void driver_block_counted_in_elements(int n) {
    CUdeviceptr x;
    cuMemAlloc(&x, n); // @copy-overrun
    cuMemcpyHtoD(x, on_host(n), n * sizeof(float));
}
void driver_fill_counted_in_bytes() {
    CUdeviceptr x;
    cuMemAlloc(&x, 100 * sizeof(int));
    cuMemsetD32(x, 1000, 100 * sizeof(int)); // @copy-overrun
}
void driver_copy_from_an_offset() {
    CUdeviceptr x;
    cuMemAlloc(&x, 400);
    cuMemcpyDtoH(on_host(1000), x + 4, 400); // @copy-overrun
}
void driver_releases() {
    CUdeviceptr x;
    void *pinned;
    cuMemAlloc(&x, 400), cuMemAllocHost(&pinned, 400);
    free(pinned); // @mismatched-free
    cuMemFree(x);
    cuMemFree(x); // @double-free
}
void driver_used_rightly(int n, CUstream stream) {
    CUdeviceptr x, rows;
    size_t pitch;
    float *host = (float *)malloc(n * sizeof(float));
    if (cuMemAlloc(&x, n * sizeof(float)) != CUDA_SUCCESS) return;
    cuMemsetD32(x, 1000, n);
    cuMemcpyDtoHAsync(host, x + 4, (n - 1) * sizeof(float), stream);
    cuMemAllocPitch(&rows, &pitch, 400, 10, 4);
    cuMemsetD2D32(rows, pitch, 0, 100, 10);
    cuMemcpyDtoD((CUdeviceptr)on_gpu(100), rows + 9 * pitch, 400);
    printf("%f", host[0]);
    cudaFree((void *)x), cuMemFree(rows);
}
__global__ void twice(float *x) { x[threadIdx.x] *= 2; }
void filled_through_an_aligned_address() {
    float *x;
    cudaMalloc(&x, 1024);
    cuMemsetD8((CUdeviceptr)x & ~15ull, 0, 1024);
    twice<<<1, 8>>>(x);
}

// Calls that are not followed may fill whatever they can reach

void filled_through_a_struct() {
    float *host = (float *)malloc(256), *device;
    cudaMalloc(&device, 256);
    cudaMemcpy3DParms copy = {};
    copy.dstPtr.ptr = device;
    cudaMemcpy3D(&copy);
    twice<<<1, 8>>>(device);
    CUDA_MEMCPY2D rows = {};
    rows.dstHost = host;
    cuMemcpy2D(&rows);
    printf("%f", host[0]);
}
void a_node_may_be_changed_before_it_runs(cudaGraph_t graph, cudaGraphExec_t executable) {
    float *host = (float *)malloc(32);
    cudaGraphNode_t node;
    cudaGraphAddMemcpyNode1D(&node, graph, nullptr, 0, host, on_gpu(8), 4096, DOWN);
    cudaGraphMemcpyNodeSetParams1D(node, host, on_gpu(8), 32, DOWN);
    cudaGraphLaunch(executable, 0);
    printf("%f", host[0]);
}
float *shared_with_a_callback;
void set_by_a_callback(CUstream stream, CUhostFn callback) {
    shared_with_a_callback = nullptr;
    cuLaunchHostFunc(stream, callback, nullptr);
    cuStreamSynchronize(stream);
    shared_with_a_callback[0] = 1;
}
