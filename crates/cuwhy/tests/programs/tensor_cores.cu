// Tensor cores, barrier objects and other newer instructions. Each correct scenario works its answer out on the CPU.
#include "scenario.h"
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda/barrier>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>

namespace cg = cooperative_groups;
namespace wmma = nvcuda::wmma;

template <class T> T *managed(int count) {
    T *values;
    REQUIRE(cudaMallocManaged(&values, count * sizeof(T)) == cudaSuccess);
    return values;
}

// Small whole numbers, so that every type holds them and their sums exactly.
template <class T> T *small_numbers(int count, unsigned seed) {
    T *values = managed<T>(count);
    for (int i = 0; i < count; i++) values[i] = T(float(int((i + seed) * 2654435761u >> 13) % 9 - 4));
    return values;
}

void finish() { REQUIRE(cudaDeviceSynchronize() == cudaSuccess); }

constexpr int STRIDE = 48;

template <int M, int N, int K, class Element, class Factor, class Sum, class Layout>
__global__ void tile_product(const Factor *a, const Factor *b, const Sum *c, Sum *d, wmma::layout_t layout) {
    wmma::fragment<wmma::matrix_a, M, N, K, Element, Layout> left;
    wmma::fragment<wmma::matrix_b, M, N, K, Element, Layout> right;
    wmma::fragment<wmma::accumulator, M, N, K, Sum> sum;
    wmma::load_matrix_sync(left, a, STRIDE);
    wmma::load_matrix_sync(right, b, STRIDE);
    wmma::load_matrix_sync(sum, c, STRIDE, layout);
    wmma::mma_sync(sum, left, right, sum);
    wmma::store_matrix_sync(d, sum, STRIDE, layout);
}

template <int M, int N, int K, class Element, class Factor, class Sum> void check_tile() {
    const int size = STRIDE * STRIDE;
    Factor *a = small_numbers<Factor>(size, 1), *b = small_numbers<Factor>(size, 7777);
    Sum *c = small_numbers<Sum>(size, 99), *d = managed<Sum>(size);
    for (bool by_rows : {true, false}) {
        if (by_rows)
            tile_product<M, N, K, Element, Factor, Sum, wmma::row_major><<<1, 32>>>(a, b, c, d, wmma::mem_row_major);
        else
            tile_product<M, N, K, Element, Factor, Sum, wmma::col_major><<<1, 32>>>(a, b, c, d, wmma::mem_col_major);
        finish();
        auto at = [&](int row, int column) { return by_rows ? row * STRIDE + column : column * STRIDE + row; };
        for (int row = 0; row < M; row++)
            for (int column = 0; column < N; column++) {
                float sum = float(c[at(row, column)]);
                for (int k = 0; k < K; k++) sum += float(a[at(row, k)]) * float(b[at(k, column)]);
                REQUIRE(float(d[at(row, column)]) == sum);
            }
    }
}

template <class Factor, class Sum> void check_three_shapes() {
    check_tile<16, 16, 16, Factor, Factor, Sum>();
    check_tile<32, 8, 16, Factor, Factor, Sum>();
    check_tile<8, 32, 16, Factor, Factor, Sum>();
}

// expect nothing
SCENARIO(wmma_multiplies_each_shape_and_type) {
    check_three_shapes<half, float>();
    check_three_shapes<half, half>();
    check_three_shapes<__nv_bfloat16, float>();
    check_three_shapes<signed char, int>();
    check_tile<16, 16, 8, wmma::precision::tf32, float, float>();
    check_tile<8, 8, 4, double, double, double>();
}

__device__ unsigned in_shared(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// The product of 16 by 16 and 16 by 8, both by rows. Its result is read where the PTX manual says that it is.
template <int PITCH> __global__ void product_by_hand(const half *a, const half *b, float *d) {
    __shared__ alignas(16) half left[16][PITCH], right[16][8];
    int lane = threadIdx.x;
    for (int i = lane; i < 256; i += 32) left[i / 16][i % 16] = a[i];
    for (int i = lane; i < 128; i += 32) right[i / 8][i % 8] = b[i];
    __syncwarp();
    unsigned x[4], y[2];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(in_shared(&left[lane % 16][lane / 16 * 8])));
    // The upper lanes' addresses are not used.
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
                 : "=r"(y[0]), "=r"(y[1])
                 : "r"(in_shared(right) + 16 * lane));
    float sums[4] = {};
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
    for (int i = 0; i < 4; i++) d[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = sums[i];
}

template <int PITCH> void check_product_by_hand() {
    half *a = small_numbers<half>(256, 3), *b = small_numbers<half>(128, 500);
    float *d = managed<float>(128);
    product_by_hand<PITCH><<<1, 32>>>(a, b, d);
    finish();
    for (int i = 0; i < 128; i++) {
        float sum = 0;
        for (int k = 0; k < 16; k++) sum += float(a[i / 8 * 16 + k]) * float(b[k * 8 + i % 8]);
        REQUIRE(d[i] == sum);
    }
}

// expect nothing
SCENARIO(ldmatrix_feeds_mma) { check_product_by_hand<24>(); }

// expect misaligned-access: reads 16 bytes at once
// no cause
SCENARIO(rows_for_ldmatrix_are_padded_by_too_little) { check_product_by_hand<18>(); }

__global__ void transposes(short *stored, unsigned *moved) {
    __shared__ alignas(16) short tile[64];
    unsigned lane = threadIdx.x, pair = (2 * lane + 1) << 16 | 2 * lane;
    asm volatile("stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%0], {%1};" ::"r"(in_shared(tile) + 16 * lane),
                 "r"(pair)
                 : "memory");
    __syncwarp();
    stored[lane] = tile[lane], stored[lane + 32] = tile[lane + 32];
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(moved[lane]) : "r"(pair));
}

// expect nothing
SCENARIO(stmatrix_and_movmatrix_transpose) {
    short *stored = managed<short>(64), *moved = managed<short>(64);
    transposes<<<1, 32>>>(stored, (unsigned *)moved);
    finish();
    for (int i = 0; i < 64; i++) REQUIRE(stored[i] == i % 8 * 8 + i / 8 && moved[i] == stored[i]);
}

// expect kernel-out-of-bounds: writes element 720
// no cause
SCENARIO(a_tile_is_stored_past_the_end) {
    half *a = small_numbers<half>(16 * STRIDE, 1);
    float *c = small_numbers<float>(16 * STRIDE, 2), *d = managed<float>(15 * STRIDE);
    tile_product<16, 16, 16, half, half, float, wmma::row_major><<<1, 32>>>(a, a, c, d, wmma::mem_row_major);
    finish();
}

// Only the first `rows` of the left factor are set, and the first eight rows of the product are used.
__global__ void padded_product(int rows, int *positives) {
    __shared__ alignas(32) half left[256], right[256];
    __shared__ alignas(32) float product[256];
    for (int i = threadIdx.x; i < 256; i += 32) {
        if (i < 16 * rows) left[i] = 1;
        right[i] = 1;
    }
    __syncwarp();
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
    wmma::fill_fragment(sum, 0);
    wmma::load_matrix_sync(a, left, 16), wmma::load_matrix_sync(b, right, 16);
    wmma::mma_sync(sum, a, b, sum);
    wmma::store_matrix_sync(product, sum, 16, wmma::mem_row_major);
    __syncwarp();
    if (product[4 * threadIdx.x] > 0) atomicAdd(positives, 1);
}

void count_positives(int rows) {
    int *positives = managed<int>(1);
    *positives = 0;
    padded_product<<<1, 32>>>(rows, positives);
    finish();
    REQUIRE(*positives == 4 * rows);
}

// expect nothing
SCENARIO(unset_padding_spoils_no_other_row) { count_positives(8); }

// expect uninitialized-value: a part of `left` that was never set
// no cause
SCENARIO(an_unset_row_reaches_the_product) { count_positives(7); }

__global__ void hand_over(int *total, bool waits) {
    __shared__ int box[32];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> full, empty;
    if (threadIdx.x == 0) init(&full, 64), init(&empty, 64);
    box[threadIdx.x % 32] = 0;
    __syncthreads();
    for (int round = 0; round < 5; round++) {
        if (threadIdx.x >= 32) {
            box[threadIdx.x - 32] = round;
            (void)full.arrive();
        } else if (waits) {
            full.arrive_and_wait();
            atomicAdd(total, box[31 - threadIdx.x]);
        } else {
            atomicAdd(total, box[31 - threadIdx.x]);
            (void)full.arrive();
        }
        empty.arrive_and_wait();
    }
}

int handed_over(bool waits) {
    int *total = managed<int>(1);
    *total = 0;
    hand_over<<<2, 64>>>(total, waits);
    finish();
    return *total;
}

// expect nothing
SCENARIO(a_barrier_object_orders_two_warps) { REQUIRE(handed_over(true) == 2 * 32 * 10); }

// expect data-race: the same place in `box`
SCENARIO(a_barrier_object_is_not_waited_for) { handed_over(false); }

__global__ void through_eight_bits(unsigned char *narrow, unsigned short *wide, __nv_fp8_interpretation_t format) {
    unsigned bits = blockIdx.x * blockDim.x + threadIdx.x;
    narrow[2 * bits] = __nv_cvt_halfraw_to_fp8(__half_raw{(unsigned short)bits}, __NV_SATFINITE, format);
    narrow[2 * bits + 1] = __nv_cvt_float_to_fp8(__uint_as_float(bits * 65537), __NV_SATFINITE, format);
    if (bits < 256) wide[bits] = __nv_cvt_fp8_to_halfraw(bits, format).x;
}

// The toolkit's header does in software on the CPU what the instructions do.
// expect nothing
SCENARIO(fp8_converts_as_the_toolkit_does) {
    unsigned char *narrow = managed<unsigned char>(2 << 16);
    unsigned short *wide = managed<unsigned short>(256);
    for (auto format : {__NV_E4M3, __NV_E5M2}) {
        through_eight_bits<<<256, 256>>>(narrow, wide, format);
        finish();
        for (unsigned bits = 0; bits < 1 << 16; bits++) {
            unsigned word = bits * 65537;
            float single;
            memcpy(&single, &word, 4);
            __half_raw raw{(unsigned short)bits};
            REQUIRE(narrow[2 * bits] == __nv_cvt_halfraw_to_fp8(raw, __NV_SATFINITE, format));
            REQUIRE(narrow[2 * bits + 1] == __nv_cvt_float_to_fp8(single, __NV_SATFINITE, format));
            REQUIRE(bits >= 256 || wide[bits] == __nv_cvt_fp8_to_halfraw(bits, format).x);
        }
    }
}

#define PERMUTED(mode, into) asm("prmt.b32." mode " %0, 0x33221100, 0x77665544, %1;" : "=r"(into) : "r"(choice))

__global__ void on_bytes(unsigned *out, unsigned a, unsigned b, unsigned choice) {
    out[0] = __vabsdiffu4(a, b), out[1] = __vsadu4(a, b), out[2] = __vabsdiffs4(a, b);
    asm("vadd2.s32.s32.s32.sat %0, %1, %1, %1;" : "=r"(out[3]) : "r"(a));
    PERMUTED("f4e", out[4]);
    PERMUTED("b4e", out[5]);
    PERMUTED("rc8", out[6]);
    PERMUTED("ecl", out[7]);
    PERMUTED("ecr", out[8]);
    PERMUTED("rc16", out[9]);
}

// expect nothing
SCENARIO(bytes_are_combined_and_permuted) {
    unsigned *out = managed<unsigned>(10);
    on_bytes<<<1, 1>>>(out, 0x8001ff10, 0x7f030020, 1);
    finish();
    unsigned expected[] = {0x0102ff10, 274,        0xff020110, 0x8000fe20, 0x44332211,
                           0x66770011, 0x11111111, 0x33221111, 0x11111100, 0x33223322};
    REQUIRE(memcmp(out, expected, sizeof expected) == 0);
}

__global__ void together(float4 *sum, int *counts) {
    atomicAdd(sum, make_float4(1, 2, 3, 4));
    auto block = cg::this_thread_block();
    cg::invoke_one(cg::tiled_partition<32>(block), [&] { atomicAdd(&counts[0], 1); });
    auto two_warps = cg::tiled_partition<64>(block);
    int ranks = cg::reduce(two_warps, (int)two_warps.thread_rank(), cg::plus<int>());
    if (two_warps.thread_rank() == 0) atomicAdd(&counts[1], ranks);
}

// expect nothing
SCENARIO(vectors_are_added_and_groups_elect_and_reduce) {
    float4 *sum = managed<float4>(1);
    int *counts = managed<int>(2);
    *sum = {}, counts[0] = counts[1] = 0;
    together<<<1, 128>>>(sum, counts);
    finish();
    REQUIRE(sum->x == 128 && sum->w == 512 && counts[0] == 4 && counts[1] == 2 * 2016);
}

__device__ __noinline__ int last_of(int count, int filled) {
    int *values = (int *)alloca(count * sizeof(int));
    for (int i = 0; i < filled; i++) ((volatile int *)values)[i] = i;
    return ((volatile int *)values)[count - 1];
}

__global__ void on_the_stack(int *out, int extra) {
    int count = threadIdx.x + 1, sum = 0;
    for (int call = 0; call < 50; call++) sum += last_of(count + call % 2, count + call % 2 + extra);
    out[threadIdx.x] = sum;
}

void use_the_stack(int extra) {
    int *out = managed<int>(32);
    on_the_stack<<<1, 32>>>(out, extra);
    finish();
    for (int i = 0; i < 32; i++) REQUIRE(out[i] == 50 * i + 25);
}

// expect nothing
SCENARIO(alloca_lasts_for_one_call) { use_the_stack(0); }

// expect kernel-out-of-bounds: of a local array
// no cause
SCENARIO(alloca_is_overrun) { use_the_stack(1); }
