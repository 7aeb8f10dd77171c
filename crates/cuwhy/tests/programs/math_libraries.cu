// cuBLAS and cuRAND. What the correct scenarios print was recorded on a GPU.
//
// The functions are declared here, so that it builds where the libraries' headers are not installed.
#include "scenario.h"
#include <cmath>
#include <cuda_fp16.h>
#include <library_types.h>
#include <unistd.h>
#include <vector>

using Handle = struct Opaque *;
using Stride = long long;
enum { PLAIN, TRANSPOSED, COMPUTE_32F = 68, COMPUTE_32I = 72, ANY_ALGORITHM = -1, XORWOW = 101 };

extern "C" {
int cublasCreate_v2(Handle *);
int cublasDestroy_v2(Handle);
int cublasSetStream_v2(Handle, cudaStream_t);
int cublasSetPointerMode_v2(Handle, int);
int cublasSetVector(int, int, const void *, int, void *, int);
int cublasGetMatrix(int, int, int, const void *, int, void *, int);
int cublasIsamax_v2(Handle, int, const float *, int, int *);
int cublasIsamin_v2(Handle, int, const float *, int, int *);
int cublasSasum_v2(Handle, int, const float *, int, float *);
int cublasDnrm2_v2(Handle, int, const double *, int, double *);
int cublasSdot_v2(Handle, int, const float *, int, const float *, int, float *);
int cublasSaxpy_v2(Handle, int, const float *, const float *, int, float *, int);
int cublasScopy_v2(Handle, int, const float *, int, float *, int);
int cublasSswap_v2(Handle, int, float *, int, float *, int);
int cublasSscal_v2(Handle, int, const float *, float *, int);
int cublasSrot_v2(Handle, int, float *, int, float *, int, const float *, const float *);
int cublasSgemv_v2(Handle, int, int, int, const float *, const float *, int, const float *, int, const float *, float *,
                   int);
int cublasSgemvStridedBatched(Handle, int, int, int, const float *, const float *, int, Stride, const float *, int,
                              Stride, const float *, float *, int, Stride, int);
int cublasSger_v2(Handle, int, int, const float *, const float *, int, const float *, int, float *, int);
int cublasSgeam(Handle, int, int, int, int, const float *, const float *, int, const float *, const float *, int,
                float *, int);
int cublasSgemm_v2(Handle, int, int, int, int, int, const float *, const float *, int, const float *, int,
                   const float *, float *, int);
int cublasDgemm_v2(Handle, int, int, int, int, int, const double *, const double *, int, const double *, int,
                   const double *, double *, int);
int cublasHgemm(Handle, int, int, int, int, int, const __half *, const __half *, int, const __half *, int,
                const __half *, __half *, int);
int cublasSgemmBatched(Handle, int, int, int, int, int, const float *, float **, int, float **, int, const float *,
                       float **, int, int);
int cublasSgemmStridedBatched(Handle, int, int, int, int, int, const float *, const float *, int, Stride, const float *,
                              int, Stride, const float *, float *, int, Stride, int);
int cublasGemmEx(Handle, int, int, int, int, int, const void *, const void *, int, int, const void *, int, int,
                 const void *, void *, int, int, int, int);
int cublasGemmStridedBatchedEx(Handle, int, int, int, int, int, const void *, const void *, int, int, Stride,
                               const void *, int, int, Stride, const void *, void *, int, int, Stride, int, int, int);
int curandCreateGenerator(Handle *, int);
int curandCreateGeneratorHost(Handle *, int);
int curandDestroyGenerator(Handle);
int curandSetPseudoRandomGeneratorSeed(Handle, unsigned long long);
int curandGenerateUniform(Handle, float *, size_t);
int curandGenerateNormal(Handle, float *, size_t, float, float);
}

#define MUST(call) REQUIRE((call) == 0)

const float ZERO = 0, TWO = 2, MINUS_THREE = -3;

// Small whole numbers, so that the order of a sum does not matter.
template <class T = float> T *numbers(int count, unsigned seed) {
    std::vector<T> values(count);
    for (int i = 0; i < count; i++) values[i] = T(float(int((i + seed) * 2654435761u >> 13 & 0xff) % 9 - 4));
    T *copy;
    MUST(cudaMalloc(&copy, count * sizeof(T)));
    MUST(cudaMemcpy(copy, values.data(), count * sizeof(T), cudaMemcpyHostToDevice));
    return copy;
}

template <class T> std::vector<T> downloaded(const T *values, int count) {
    std::vector<T> copy(count);
    MUST(cudaMemcpy(copy.data(), values, count * sizeof(T), cudaMemcpyDeviceToHost));
    return copy;
}

template <class T> void print(const char *title, const T *values, int count) {
    printf("%s:", title);
    // Adding 0 drops a zero's sign.
    for (T value : downloaded(values, count)) printf(" %g", float(value) + 0.0);
    printf("\n");
}

Handle new_handle() {
    Handle handle;
    MUST(cublasCreate_v2(&handle));
    return handle;
}

// expect nothing
SCENARIO(vectors_are_reduced_and_combined) {
    Handle blas = new_handle();
    float *x = numbers(12, 1), *y = numbers(12, 50);
    for (int step : {1, 2, -2}) {
        int largest = -1, smallest = -1;
        float sum = -1, dot = -1;
        MUST(cublasIsamax_v2(blas, 6, x, step, &largest));
        MUST(cublasIsamin_v2(blas, 6, x, step, &smallest));
        MUST(cublasSasum_v2(blas, 6, x, step, &sum));
        MUST(cublasSdot_v2(blas, 6, x, step, y, 1, &dot));
        printf("step %d: %d %d %g %g\n", step, largest, smallest, sum, dot);
        MUST(cublasSaxpy_v2(blas, 6, &TWO, x, step, y, 2));
        print("axpy", y, 12);
        MUST(cublasSscal_v2(blas, 3, &MINUS_THREE, x, step));
        print("scal", x, 12);
        MUST(cublasSswap_v2(blas, 4, x, 1, y, step));
        MUST(cublasScopy_v2(blas, 2, x, 3, y + 8, step));
        MUST(cublasSrot_v2(blas, 2, x, 1, y, step, &TWO, &MINUS_THREE));
        print("x", x, 12);
        print("y", y, 12);
    }
    double norm;
    MUST(cublasDnrm2_v2(blas, 9, numbers<double>(9, 3), 1, &norm));
    printf("norm %.12g\n", norm);
    MUST(cublasDestroy_v2(blas));
}

// expect nothing
SCENARIO(scalars_stay_on_the_gpu_and_streams_are_kept) {
    Handle blas = new_handle();
    cudaStream_t stream;
    MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    float *x = numbers(8, 1), *y = numbers(8, 9), *dot = numbers(1, 0);
    const float given[] = {1, 2, 3, 4};
    MUST(cublasSetVector(2, sizeof(float), given, 2, x, 3));
    MUST(cudaDeviceSynchronize());
    MUST(cublasSetStream_v2(blas, stream));
    MUST(cublasSetPointerMode_v2(blas, 1));
    MUST(cublasSdot_v2(blas, 8, x, 1, y, 1, dot));
    MUST(cublasSaxpy_v2(blas, 8, dot, x, 1, y, 1));
    MUST(cudaStreamSynchronize(stream));
    print("y", y, 8);
    float corner[6] = {};
    MUST(cublasGetMatrix(2, 2, sizeof(float), y, 4, corner, 3));
    for (float value : corner) printf("%g\n", value);
}

// expect nothing
SCENARIO(matrices_are_multiplied) {
    Handle blas = new_handle();
    float *a = numbers(64, 1), *b = numbers(64, 70);
    for (int forms = 0; forms < 4; forms++) {
        int of_a = forms % 2, of_b = forms / 2;
        float *c = numbers(32, 5);
        MUST(cublasSgemm_v2(blas, of_a, of_b, 3, 2, 4, &TWO, a, 5, b, 6, &MINUS_THREE, c, 4));
        print("gemm", c, 8);
        MUST(cublasSgemmStridedBatched(blas, of_a, of_b, 3, 2, 4, &TWO, a, 4, 16, b, 4, 0, &ZERO, c, 3, 7, 2));
        print("batch", c, 14);
        MUST(cublasSgeam(blas, of_a, of_b, 3, 2, &TWO, a, 5, &MINUS_THREE, b, 6, c, 4));
        print("geam", c, 8);
        MUST(cublasSgemv_v2(blas, of_a, 3, 4, &TWO, a, 5, b, of_b ? -2 : 1, &MINUS_THREE, c, 2));
        print("gemv", c, 8);
        MUST(cublasSgemvStridedBatched(blas, of_a, 3, 4, &TWO, a, 5, 20, b, 1, 4, &ZERO, c, 1, 5, 2));
        print("gemv batch", c, 10);
    }
    MUST(cublasSger_v2(blas, 3, 2, &TWO, a, 1, a + 9, 2, b, 4));
    print("ger", b, 8);

    float *c = numbers(8, 5), *lists[] = {a, a + 8, b, b + 4, c + 4, c}, **on_gpu;
    MUST(cudaMalloc(&on_gpu, sizeof lists));
    MUST(cudaMemcpy(on_gpu, lists, sizeof lists, cudaMemcpyHostToDevice));
    MUST(cublasSgemmBatched(blas, PLAIN, PLAIN, 2, 2, 2, &TWO, on_gpu, 2, on_gpu + 2, 2, &TWO, on_gpu + 4, 2, 2));
    print("listed", c, 8);
}

// expect nothing
SCENARIO(types_are_mixed) {
    Handle blas = new_handle();
    const double factors[] = {2, -1};
    double *doubles = numbers<double>(16, 3);
    MUST(cublasDgemm_v2(blas, PLAIN, TRANSPOSED, 4, 4, 4, factors, numbers<double>(16, 1), 4, numbers<double>(16, 40),
                        4, factors + 1, doubles, 4));
    print("double", doubles, 16);
    const __half halves[] = {2, -1};
    __half *a = numbers<__half>(32, 1), *b = numbers<__half>(32, 40), *c = numbers<__half>(16, 3);
    MUST(cublasHgemm(blas, PLAIN, PLAIN, 4, 4, 4, halves, a, 4, b, 4, halves + 1, c, 4));
    print("half", c, 16);
    float *floats = numbers(32, 3);
    MUST(cublasGemmEx(blas, TRANSPOSED, PLAIN, 4, 4, 4, &TWO, a, CUDA_R_16F, 4, b, CUDA_R_16F, 4, &MINUS_THREE, floats,
                      CUDA_R_32F, 4, COMPUTE_32F, ANY_ALGORITHM));
    print("half to float", floats, 16);
    MUST(cublasGemmStridedBatchedEx(blas, PLAIN, PLAIN, 4, 4, 4, &TWO, a, CUDA_R_16F, 4, 16, b, CUDA_R_16F, 4, 16,
                                    &ZERO, floats, CUDA_R_32F, 4, 16, 2, COMPUTE_32F, ANY_ALGORITHM));
    print("in a batch", floats, 32);
    const int one = 1, zero = 0;
    int *sums = numbers<int>(16, 0);
    MUST(cublasGemmEx(blas, TRANSPOSED, PLAIN, 4, 4, 16, &one, numbers<signed char>(64, 1), CUDA_R_8I, 16,
                      numbers<signed char>(64, 9), CUDA_R_8I, 16, &zero, sums, CUDA_R_32I, 4, COMPUTE_32I,
                      ANY_ALGORITHM));
    print("bytes", sums, 16);
}

// The library prints its complaints, so only this line is kept.
// only gpu
SCENARIO(wrong_values_are_refused) {
    Handle blas = new_handle(), generator;
    float *a = numbers(64, 1), *c = numbers(64, 2), sum;
    FILE *kept = fdopen(dup(1), "w");
    REQUIRE(freopen("/dev/null", "w", stdout));
    MUST(curandCreateGenerator(&generator, XORWOW));
    const int statuses[] = {
        cublasSgemm_v2(blas, PLAIN, PLAIN, 4, 4, 4, &TWO, a, 3, a, 4, &ZERO, c, 4),
        cublasSgemm_v2(blas, PLAIN, PLAIN, 4, 4, 4, &TWO, a, 4, a, 4, &ZERO, c, 3),
        cublasSgemm_v2(blas, PLAIN, PLAIN, -1, 4, 4, &TWO, a, 4, a, 4, &ZERO, c, 4),
        cublasSgemm_v2(blas, 7, PLAIN, 4, 4, 4, &TWO, a, 4, a, 4, &ZERO, c, 4),
        cublasSgemm_v2(blas, PLAIN, PLAIN, 0, 4, 4, &TWO, nullptr, 1, a, 4, &ZERO, nullptr, 1),
        cublasSgemv_v2(blas, PLAIN, 4, 4, &TWO, a, 4, a, 0, &ZERO, c, 1),
        cublasSasum_v2(nullptr, 4, a, 1, &sum),
        cublasSasum_v2(blas, -1, a, 1, &sum),
        cublasSetPointerMode_v2(blas, 5),
        cublasDestroy_v2(nullptr),
        curandGenerateNormal(generator, c, 5, 0, 1),
        curandCreateGenerator(&generator, 7),
    };
    for (int status : statuses) fprintf(kept, "%d\n", status);
}

void print_moments(const std::vector<float> &values) {
    double sum = 0, squares = 0;
    for (float value : values) sum += value, squares += value * value;
    double mean = sum / values.size();
    printf("mean %.1f, deviation %.1f\n", mean, sqrt(squares / values.size() - mean * mean));
}

// expect nothing
SCENARIO(random_numbers_have_their_distributions) {
    constexpr int COUNT = 200000;
    Handle generator, twin;
    float *values = numbers(COUNT, 0);
    MUST(curandCreateGenerator(&generator, XORWOW));
    MUST(curandCreateGeneratorHost(&twin, XORWOW));
    MUST(curandSetPseudoRandomGeneratorSeed(generator, 5));
    MUST(curandSetPseudoRandomGeneratorSeed(twin, 5));
    MUST(curandGenerateUniform(generator, values, COUNT));
    std::vector<float> first = downloaded(values, COUNT), of_twin(COUNT);
    MUST(curandGenerateUniform(twin, of_twin.data(), COUNT));
    MUST(curandGenerateUniform(generator, values, COUNT));
    printf("twin is the same: %d, next is the same: %d\n", first == of_twin, first == downloaded(values, COUNT));
    print_moments(first);
    MUST(curandGenerateNormal(generator, values, COUNT, 3, 2));
    print_moments(downloaded(values, COUNT));
    MUST(curandDestroyGenerator(generator));
}

void multiply_transposed(int leading) {
    float *a = numbers(8 * 3, 1), *b = numbers(3 * 2, 2), *c = numbers(8 * 2, 3);
    MUST(cublasSgemm_v2(new_handle(), TRANSPOSED, PLAIN, 8, 2, 3, &TWO, a, leading, b, 3, &ZERO, c, 8)); // @cause @site
}

// expect kernel-out-of-bounds: `cublasSgemm` reads up to element 58; pass 3 as `lda`
// only emulated
SCENARIO(a_leading_dimension_is_too_large) { multiply_transposed(8); }

// expect nothing
SCENARIO(a_leading_dimension_fits) { multiply_transposed(3); }

// expect kernel-out-of-bounds: writes up to element 7; only 6
// no cause
// only emulated
SCENARIO(a_result_is_too_small) {
    cublasScopy_v2(new_handle(), 8, numbers(8, 1), 1, numbers(6, 1), 1); // @site
}

// expect bad-argument: `lda`, which must be at least 4
// only emulated
SCENARIO(a_leading_dimension_is_too_small) {
    float *a = numbers(16, 1);
    cublasSgemv_v2(new_handle(), PLAIN, 4, 3, &TWO, a, 3, a, 1, &ZERO, numbers(4, 1), 1); // @site
}

// expect host-pointer-on-device: uses `x` on the GPU
// only emulated
SCENARIO(a_vector_is_on_the_cpu) {
    float values[4] = {};
    cublasSscal_v2(new_handle(), 4, &TWO, values, 1); // @site
}

// expect device-pointer-on-host: reads `alpha` on the CPU
// only emulated
SCENARIO(a_scalar_is_on_the_gpu) {
    float *factor = numbers(1, 1);
    cublasSscal_v2(new_handle(), 4, factor, numbers(4, 1), 1); // @cause @site
}

// expect bad-argument: handle that was never created, or has been destroyed
// only emulated
SCENARIO(a_handle_is_destroyed) {
    Handle blas = new_handle();
    cublasDestroy_v2(blas);
    cublasSscal_v2(blas, 4, &TWO, numbers(4, 1), 1); // @site
}

// expect kernel-out-of-bounds: `curandGenerateUniform` writes up to element 63
// only emulated
SCENARIO(bytes_are_taken_for_a_count) {
    Handle generator;
    MUST(curandCreateGenerator(&generator, XORWOW));
    curandGenerateUniform(generator, numbers(16, 0), 16 * sizeof(float)); // @site
}
