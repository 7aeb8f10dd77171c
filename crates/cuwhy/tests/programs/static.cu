// What `cuwhy check` finds in a source file. Nothing here is run. A line that ends in `@KIND` is the cause of a finding
// of that kind, and there are no others.
#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <memory>
#include <vector>

#define SIDE 32
#define CHECK(call)                                                                                                    \
    if (cudaError_t status = (call)) exit(status)
int unknown();
void elsewhere(void *);

__global__ void scale(float *x, int n);
__global__ void scale(float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= 2;
}

template <class T> T *cleared(size_t count) {
    T *block;
    CHECK(cudaMalloc(&block, count * sizeof(T)));
    CHECK(cudaMemset(block, 0, count * sizeof(T)));
    return block;
}

// Stack

void large_through_macros() {
    double grid[SIDE * SIDE][SIDE * SIDE * 2]; // @stack-overflow
    elsewhere(grid);
}
void inner_frame() {
    char second[3 << 20], third[3 << 20];
    elsewhere(second), elsewhere(third);
}
void large_along_a_chain() {
    char first[3 << 20]; // @stack-overflow
    elsewhere(first), inner_frame();
}
void sized_by_the_input(int n) {
    float scratch[n]; // @stack-overflow
    elsewhere(scratch);
}
void small_static_or_bounded(int n) {
    static float kept[1 << 24];
    int devices;
    cudaGetDeviceCount(&devices);
    if (n > 256) return;
    float few[n], each[devices], some[1 << 16];
    elsewhere(kept), elsewhere(few), elsewhere(each), elsewhere(some);
}

// Units

void bytes_for_elements(int n) { elsewhere(new float[n * sizeof(float)]); } // @wrong-unit
void elements_for_bytes_in_a_copy(int n) {
    float *host = (float *)calloc(n, sizeof(float));
    cudaMemcpy(cleared<float>(n), host, n, cudaMemcpyHostToDevice); // @wrong-unit
}
void elements_for_bytes_in_an_allocation(int n) {
    float *host = (float *)malloc(n); // @host-out-of-bounds
    for (int i = 0; i < n; i++) host[i] = 0;
}
void elements_for_bytes_on_the_gpu(int n) {
    float *x;
    cudaMalloc(&x, 4000 / sizeof(float)); // @kernel-out-of-bounds
    cudaMemset(x, 0, 1000);
    scale<<<4, 256>>>(x, 1000);
}
void a_quarter_is_meant(int n) {
    size_t bytes = n * 4 * sizeof(float);
    cudaMemcpy(cleared<float>(4 * n), (float *)calloc(1, bytes), bytes / 4, cudaMemcpyHostToDevice);
}

// Sides

struct Field {
    int count;
    float *values;
};
float first_of(const Field &field) { return field.values[0]; } // @device-pointer-on-host
void through_a_field_and_a_helper() { printf("%f", first_of(Field{8, cleared<float>(8)})); }
void through_both_branches() {
    float *x = unknown() ? cleared<float>(8) : cleared<float>(16);
    x[0] = 1; // @device-pointer-on-host
}
void the_same_test_twice() {
    float *x;
    bool is_on_gpu = unknown();
    if (is_on_gpu)
        cudaMalloc(&x, 8);
    else
        x = (float *)malloc(8);
    if (!is_on_gpu)
        x[0] = 1, free(x);
    else
        cudaFree(x);
}
void swapped_in_a_loop(int steps) {
    float *now = cleared<float>(8), *next = cleared<float>(8);
    for (int step = 0; step < steps; step++) scale<<<1, 8>>>(now, 8), std::swap(now, next);
    std::cout << now[0]; // @device-pointer-on-host
}
void host_array_to_a_kernel() {
    float x[8] = {};
    scale<<<1, 8>>>(x, 8); // @host-pointer-on-device
}
__global__ void clear_rows(float **rows) { rows[blockIdx.x][threadIdx.x] = 0; }
void table_of_host_rows(int n) {
    float **rows = new float *[n], **table;
    for (int row = 0; row < n; row++) rows[row] = new float[8];
    cudaMalloc(&table, n * sizeof(float *));
    cudaMemcpy(table, rows, n * sizeof(float *), cudaMemcpyHostToDevice); // @host-pointer-on-device
    clear_rows<<<n, 8>>>(table);
}
void table_of_device_rows(int n) {
    std::vector<float *> rows(n);
    for (int row = 0; row < n; row++) rows[row] = cleared<float>(8);
    float **table = cleared<float *>(n);
    cudaMemcpy(table, rows.data(), n * sizeof(float *), cudaMemcpyHostToDevice);
    clear_rows<<<n, 8>>>(table);
}
void flat_block_as_rows_on_the_gpu() {
    float flat[8][8] = {}, **table;
    cudaMalloc(&table, sizeof flat); // @uninitialized-pointer
    cudaMemcpy(table, flat, sizeof flat, cudaMemcpyHostToDevice);
    clear_rows<<<8, 8>>>(table);
}
void memory_that_both_sides_use() {
    float *pinned, *managed;
    cudaMallocHost(&pinned, 32), cudaMallocManaged(&managed, 32);
    for (int i = 0; i < 8; i++) pinned[i] = managed[i] = i;
    scale<<<1, 8>>>(pinned, 8), scale<<<1, 8>>>(managed, 8);
    cudaMemcpy(pinned, managed, 32, cudaMemcpyDeviceToDevice);
    cudaFreeHost(pinned), cudaFree(managed);
}

// Allocations

void allocate_a_copy(float *x) { cudaMalloc(&x, 32), cudaMemset(x, 0, 32); } // @null-pointer
void by_value() {
    float *x = nullptr;
    allocate_a_copy(x);
    scale<<<1, 8>>>(x, 8);
}
void allocate_the_original(float *&x) { cudaMalloc(&x, 32); }
void by_reference() {
    float *x = nullptr;
    allocate_the_original(x);
    cudaMemset(x, 0, 32), cudaFree(x);
}
void no_ampersand() {
    float *x;
    cudaMalloc((void **)x, 32); // @bad-argument
    cudaMemset(x, 0, 32), cudaFree(x);
}
void never_allocated() {
    float *x, host[8] = {}; // @uninitialized-pointer
    cudaMemcpy(x, host, sizeof host, cudaMemcpyHostToDevice);
}

// Copies

void address_of_the_pointer(int n) {
    double *host = new double[n];
    cudaMemcpy(&host, cleared<double>(n), n * sizeof(double), cudaMemcpyDeviceToHost); // @copy-overrun
}
void a_pointer_is_what_is_copied() {
    float *row = cleared<float>(8), **table = cleared<float *>(1);
    cudaMemcpy(table, &row, sizeof row, cudaMemcpyHostToDevice);
}
void wrong_direction() {
    float host[8] = {};
    cudaMemcpy(cleared<float>(8), host, sizeof host, cudaMemcpyDeviceToHost); // @copy-direction
}
void more_than_the_buffer(int n) {
    float *host = (float *)calloc(n, sizeof(float));
    cudaMemcpy(host, cleared<float>(4 * n), n * sizeof(double), cudaMemcpyDeviceToHost); // @copy-overrun
}
void in_chunks(int n) {
    float *host = new float[1000](), *device = cleared<float>(1000);
    for (int done = 0; done < 1000; done += 64)
        cudaMemcpy(device + done, host + done, std::min(64, 1000 - done) * sizeof(float), cudaMemcpyHostToDevice);
}
void fills() {
    cudaMemset(cleared<float>(8), 1.0f, 32); // @bad-argument
    cudaMemset(cleared<int>(8), 1000, 32);   // @bad-argument
    cudaMemset(cleared<int>(8), -1, 32), cudaMemset(cleared<int>(8), 0x3f3f3f3f, 32);
    cudaMemset(cleared<float>(8), 0.0, 32);
}

// What is never set

float *upload(const float *host, int n) {
    float *device;
    cudaMalloc(&device, n * sizeof(float));
    cudaMemcpy(device, host, n * sizeof(float), cudaMemcpyHostToDevice);
    return device;
}
void never_filled(int n) {
    float *host = new float[n]; // @uninitialized-value
    scale<<<(n + 255) / 256, 256>>>(upload(host, n), n);
}
void partly_filled() {
    float *host = new float[SIDE * SIDE]; // @uninitialized-value
    for (int i = 0; i < SIDE; i++) host[i] = i;
    scale<<<SIDE, SIDE>>>(upload(host, SIDE * SIDE), SIDE * SIDE);
}
__global__ void number(float *x) { x[threadIdx.x] = threadIdx.x; }
void uploaded_only_to_be_overwritten() { number<<<1, 8>>>(upload(new float[8], 8)); }
void each_from_the_one_before(int n) {
    int *sums = new int[100];
    sums[0] = 0;
    for (int i = 1; i < 100; i++) sums[i] = sums[i - 1] + i;
    int previous;
    for (int i = 0; i < n; i++) printf("%d", i > 0 ? previous : sums[99]), previous = i;
}
struct Mirror {
    float *host;
    ~Mirror() { cudaMemcpy(host, cleared<float>(1), sizeof(float), cudaMemcpyDeviceToHost); }
};
void filled_by_a_destructor_or_a_library() {
    float a, b, c;
    {
        Mirror mirror{&a};
    }
    std::cin >> b;
    [&] { c = 1; }();
    printf("%f", a + b + c);
}
__global__ void accumulator(const float *x, int n, float *total) {
    float sum; // @uninitialized-value
    for (int i = 0; i < n; i++) sum += x[i];
    *total = sum;
}
__global__ void add_up(const float *x, float *total) { atomicAdd(total, x[threadIdx.x]); }
void total_is_never_cleared() {
    float *total;
    cudaMalloc(&total, sizeof(float)); // @uninitialized-value
    add_up<<<1, 8>>>(cleared<float>(8), total);
}
__global__ void set_by_one_thread(float *x) {
    __shared__ float sum;
    float first;
    if (threadIdx.x == 0) first = x[0], sum = 0;
    __syncthreads();
    atomicAdd(&sum, __shfl_sync(~0u, first, 0) * 2);
}
void threads_help_each_other() { set_by_one_thread<<<1, 32>>>(cleared<float>(1)); }

// Releases

void wrong_releases() {
    float *pinned;
    cudaMallocHost(&pinned, 8);
    free(cleared<float>(8));    // @mismatched-free
    cudaFree(pinned);           // @mismatched-free
    cudaFree(new float[8]);     // @mismatched-free
    delete[] cleared<float>(8); // @mismatched-free
}
struct Owner {
    float *block = cleared<float>(8);
    ~Owner() { free(block); } // @mismatched-free
};
int wrong_release_in_a_destructor() {
    Owner owner;
    return 0;
}
void twice() {
    float *x = cleared<float>(8), *same = x;
    cudaFree(x);
    cudaFree(same); // @double-free
}
void in_the_first_turn() {
    float *x = cleared<float>(8);
    for (int step = 0; step < 100; step++) {
        scale<<<1, 8>>>(x, 8);
        if (step == 0) cudaFree(x); // @use-after-free
    }
}
void once_on_each_path() {
    float *x = cleared<float>(8);
    if (unknown()) goto done;
    if (unknown()) cudaFree(x), x = nullptr;
    switch (unknown()) {
    case 1:
        cudaFree(x);
        return;
    }
done:
    cudaFree(x);
}

// Launches and indices

void refused_launches() {
    scale<<<1, dim3(SIDE, 2 * SIDE)>>>(cleared<float>(8), 8); // @invalid-launch
    scale<<<100 / 256, 256>>>(cleared<float>(100), 100);      // @invalid-launch
    scale<<<dim3(1, 1 << 16), 8>>>(cleared<float>(8), 8);     // @invalid-launch
}
__global__ void unguarded(float *x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 0; } // @kernel-out-of-bounds
void rounded_up(int n) { unguarded<<<(n + 127) / 128, 128>>>(cleared<float>(n)); }
__global__ void padded(float *x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 0; }
void rounded_up_and_padded(int n) {
    int blocks = (n + 127) / 128;
    padded<<<blocks, 128>>>(cleared<float>(blocks * 128));
    padded<<<ceil(1024 / 128.0), 128>>>(cleared<float>(1024));
    assert(n % 128 == 0);
    padded<<<blocks, 128>>>(cleared<float>(n));
}
__global__ void one_too_far(float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= n) x[i] = 0; // @kernel-out-of-bounds
}
void guard_lets_one_through() { one_too_far<<<4, 256>>>(cleared<float>(1000), 1000); }
__global__ void difference(const float *x, float *y, int n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] - x[i - 1]; // @kernel-out-of-bounds
}
void before_the_start(int n) { difference<<<(n + 63) / 64, 64>>>(cleared<float>(n), cleared<float>(n), n); }
__global__ void never_launched(float *x) { x[threadIdx.x] = x[(int)threadIdx.x - 2]; } // @kernel-out-of-bounds
__global__ void stencil(const float *x, float *y, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x)
        y[i] = x[i - 1] + x[min(i + 1, n - 1)];
}
void with_a_halo(int n) {
    stencil<<<2, 64>>>(cleared<float>(1001) + 1, cleared<float>(1000), 1000);
    stencil<<<(n + 63) / 64, 64>>>(cleared<float>(n + 1) + 1, cleared<float>(n), n);
}
__global__ void pointer_for_index(float *x) {
    if (x + threadIdx.x < 0) return; // @pointer-comparison
}
void loops_that_stay_inside(int n) {
    char text[16];
    elsewhere(text);
    for (int i = 0; i < 100; i++)
        if (!text[i]) break;
    float *x = new float[n]();
    for (int i = 0; i < n; i++)
        for (int j = i + 1; j < n; j++) x[i + 1] += x[j];
    for (int i = n - 1; i >= 0; i--) x[i] = i > 0 ? x[i - 1] : 0;
    for (int i = 0; i <= n; i++)
        if (i != n) x[i] = 0;
}
void one_turn_too_many(int n) {
    std::vector<int> x(n);
    for (int i = 0; i <= n; i++) // @host-out-of-bounds
        x[i] = i;
}
void silenced() {
    free(cleared<float>(8)); // cuwhy: allow(mismatched-free)
}
