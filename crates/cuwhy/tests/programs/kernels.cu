// Correct kernels, including odd ones that a careless checker flags. Each checks its own result, or prints one that
// is compared with a GPU's.
#include "scenario.h"
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

namespace cg = cooperative_groups;

template <typename T> static T *managed(size_t count) {
    T *values;
    REQUIRE(!cudaMallocManaged(&values, count * sizeof(T)) && !cudaMemset(values, 0, count * sizeof(T)));
    return REQUIRE(!cudaDeviceSynchronize()), values;
}

template <typename T> static T *on_device(size_t count) {
    T *values;
    REQUIRE(!cudaMalloc(&values, count * sizeof(T)) && !cudaMemset(values, 0, count * sizeof(T)));
    return values;
}

static void print_hash(const int *values, int count) {
    REQUIRE(!cudaDeviceSynchronize() && !cudaGetLastError());
    unsigned hash = 0;
    for (int i = 0; i < count; i++) hash = hash * 31 + values[i];
    printf("%08x\n", hash);
}

__global__ void collatz(int *steps, int count) {
    int i = (blockIdx.y * gridDim.x + blockIdx.x) * 45 + (threadIdx.z * 3 + threadIdx.y) * 5 + threadIdx.x;
    if (i >= count) return;
    for (long value = i + 1; value != 1; steps[i]++) {
        switch (value % 8) {
        case 0:
            value /= 8;
            break;
        case 4:
            value /= 4;
            break;
        case 2:
        case 6:
            value /= 2;
            break;
        default:
            value = 3 * value + 1;
        }
    }
}

// expect nothing
SCENARIO(divergence) {
    int *steps = managed<int>(5000);
    collatz<<<dim3(20, 6), dim3(5, 3, 3)>>>(steps, 5000);
    print_hash(steps, 5000);
}

__global__ void reduce(int *out) {
    extern __shared__ int partial[];
    __shared__ char flags[256];
    int t = threadIdx.x;
    partial[t] = t * (blockIdx.x + 1), flags[t] = t % 3;
    if (t >= 192) return;
    for (int half = 64; half > 0; half /= 2) {
        __syncthreads();
        if (t < half) partial[t] += partial[t + half] + flags[t + half];
    }
    int count = __syncthreads_count(t % 5 == 0) + 1000 * __syncthreads_or(t == 7) + __syncthreads_and(t < 9);
    if (t < 192 && t % 2) count += __shfl_xor_sync(0xaaaaaaaa, t, 2);
    if (t < 64) out[blockIdx.x * 64 + t] = partial[0] + count;
}

// expect nothing
SCENARIO(barriers) {
    int *out = managed<int>(640);
    reduce<<<10, 256, 256 * sizeof(int)>>>(out);
    print_hash(out, 640);
}

__global__ void tiles(int *out) {
    auto grid = cg::this_grid();
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    int i = grid.thread_rank();
    out[i] = cg::reduce(tile, i, cg::plus<int>()) + tile.shfl_up(i, 1);
    grid.sync();
    int far = out[grid.size() - 1 - i];
    grid.sync();
    out[i] += 3 * far;
}

// expect nothing
SCENARIO(cooperative) {
    int *out = managed<int>(20 * 64);
    void *arguments[] = {&out};
    REQUIRE(!cudaLaunchCooperativeKernel((void *)tiles, 20, 64, arguments, 0, 0));
    print_hash(out, 20 * 64);
}

__global__ void locked(int *state) {
    for (int tries = 0; tries < 1 << 24; tries++) {
        if (atomicCAS(&state[0], 0, 1) != 0) continue;
        ((volatile int *)state)[1] += threadIdx.x;
        __threadfence();
        atomicExch(&state[0], 0);
        break;
    }
}

// expect nothing
SCENARIO(lock_within_a_warp) {
    int *state = managed<int>(2);
    locked<<<3, 48>>>(state);
    print_hash(state, 2);
}

struct Pair {
    double weight;
    short tag[3];
};
struct Shape {
    __device__ virtual int area() const = 0;
    __device__ virtual ~Shape() {}
};
struct Square : Shape {
    int side;
    __device__ Square(int side) : side(side) {}
    __device__ int area() const override { return side * side; }
};
struct Dot : Shape {
    __device__ int area() const override { return 1; }
};
__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ int negated(int n) { return -n; }
__device__ int (*functions[])(int) = {fibonacci, negated};
__device__ __noinline__ Pair turned(Pair pair, int *anywhere, int index) {
    pair.tag[index] += *anywhere;
    return pair;
}

__global__ void calls(int *out, Pair given) {
    __shared__ int in_shared;
    int t = threadIdx.x, own[5], other[7];
    for (int i = 0; i < 5 + out[t]; i++) own[i] = other[i + 2] = i * t;
    in_shared = 9;
    __syncthreads();
    Shape *shape = t % 3 ? (Shape *)new Square(t) : new Dot;
    int *anywhere = t % 4 == 0 ? &in_shared : t % 4 == 1 ? &own[t % 5] : t % 4 == 2 ? &other[2 + t % 5] : &out[t];
    out[t] = functions[t % 2](t % 11) + shape->area() + turned(given, anywhere, t % 3).tag[t % 2] + given.tag[t % 3];
    delete shape;
}

// expect nothing
SCENARIO(functions_and_spaces) {
    int *out = managed<int>(40);
    calls<<<1, 40>>>(out, Pair{1.5, {4, 5, 6}});
    print_hash(out, 40);
}

__global__ void formats(const char *text) {
    int count = printf("%d %5u|%-6x|%+lld %c %s %.2s %8.3f %e %g %% %hd\n", -1, 2u, 255, 1LL << 40, 'z', text, "abc",
                       3.14159, 1e-9f, 1e20, 70000);
    printf("%d %p %s\n", count, nullptr, (char *)nullptr);
}

// expect nothing
SCENARIO(printing) {
    formats<<<1, 1>>>(strcpy(managed<char>(8), "managed"));
    REQUIRE(!cudaDeviceSynchronize());
}

__global__ void mathematics(int *out) {
    float x = fmaf(threadIdx.x, 0.37f, 0.1f);
    double y = x;
    float narrow =
        __half2float(__hfma(__float2half(x), __float2half(2), __float2half(1))) + __bfloat162float(__float2bfloat16(x));
    out[threadIdx.x] = lrintf(8 * (sinf(x * 1e6f) + expf(-x) + powf(x, 1.5f) + logf(x) + fmodf(x, 0.7f) + narrow)) +
                       llrint(1e4 * (cos(y * 1e9) + erf(y) + pow(y, 0.3) + atan2(y, 2.0) + cbrt(y)));
}

// expect nothing
SCENARIO(library_functions) {
    int *out = managed<int>(32);
    mathematics<<<1, 32>>>(out);
    print_hash(out, 32);
}

__global__ void staged(const int4 *in, int *out) {
    __shared__ int4 stage[32];
    __pipeline_memcpy_async(&stage[threadIdx.x], &in[threadIdx.x], sizeof(int4));
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    out[threadIdx.x] = stage[31 - threadIdx.x].w;
}

// expect nothing
SCENARIO(asynchronous_copy) {
    int *in = managed<int>(128), *out = managed<int>(32);
    for (int i = 0; i < 128; i++) in[i] = i * i;
    staged<<<1, 32>>>((int4 *)in, out);
    print_hash(out, 32);
}

__device__ int table[64];
struct View {
    long count;
    int *rows[2];
};

__global__ void backwards_from_the_end(int *end, int *out) { out[threadIdx.x] += ++end[-1 - (int)threadIdx.x]; }
__global__ void from_one(int *biased, int *out) { out[threadIdx.x] += ++biased[threadIdx.x + 1]; }
__global__ void by_distance(int *a, long distance, int *out) { out[threadIdx.x] += ++a[distance + threadIdx.x]; }
__global__ void by_difference(int *a, int *b, int *out, int which) {
    volatile long distance = b - a;
    out[threadIdx.x] += ++a[which * (b - a) + threadIdx.x] + ++a[distance];
}
__global__ void through_tables(View view, int **rows, int *out) {
    int *from = view.rows[0], *to = rows[1];
    for (int round = 0; round < view.count; round++) {
        to[threadIdx.x] = from[threadIdx.x] + ++table[threadIdx.x];
        int *swapped = from;
        from = to, to = swapped;
    }
    out[threadIdx.x] += from[threadIdx.x] + view.rows[threadIdx.x % 2][threadIdx.x];
}

// expect nothing
SCENARIO(odd_pointers) {
    // Blocks of 512 bytes lie side by side on a GPU, so one's end is the next one's start.
    int *a = on_device<int>(128), *b = on_device<int>(128), *out = managed<int>(64), **rows = managed<int *>(2),
        *symbol;
    rows[0] = a, rows[1] = b;
    REQUIRE(!cudaGetSymbolAddress((void **)&symbol, table));
    backwards_from_the_end<<<1, 64>>>(a + 128, out);
    from_one<<<1, 64>>>(b - 1, out);
    from_one<<<1, 64>>>(a - 1, out);
    from_one<<<1, 64>>>(symbol - 1, out);
    by_distance<<<1, 64>>>(a, b - a, out);
    by_difference<<<1, 1>>>(a, b, out, 1);
    through_tables<<<1, 64>>>(View{5, {a, b}}, rows, out);
    print_hash(out, 64);
}

__global__ void touch_ends(char *huge, long size, int *out) { *out = ++huge[0] + ++huge[size - 1]; }

// expect nothing
SCENARIO(untouched_memory_is_free) {
    int *out = managed<int>(1);
    touch_ends<<<1, 1>>>(on_device<char>(60L << 30), 60L << 30, out);
    print_hash(out, 1);
}
