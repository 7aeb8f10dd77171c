// Kernels that are rewritten, and then run both ways. Each takes two arrays of 64 words, a table and a number, and
// leaves its arrays only when the number is more than 0.
#define KERNEL(name) extern "C" __global__ void name(float *a, float *b, float **rows, int excess)

KERNEL(neighbours) {
    int i = threadIdx.x;
    if (i > 0 && i < 63 + excess) b[i] = a[i - 1] * a[i] - a[i + 1];
}

KERNEL(loop) {
    float sum = 0;
    for (int i = 0; i < 64 + excess; i++) sum += a[i] * i;
    b[threadIdx.x] = sum;
}

KERNEL(indirect) { b[threadIdx.x] = a[(int)a[threadIdx.x] + excess]; }

KERNEL(loaded) {
    for (int row = 0; row < 2; row++) rows[row][threadIdx.x + excess * row] += 1;
}

KERNEL(swapped) {
    for (int round = 0; round < 3 + excess; round++) {
        a[threadIdx.x + round / 3] = b[threadIdx.x] + 1;
        float *other = a;
        a = b, b = other;
    }
}

KERNEL(shared) {
    __shared__ float first[64], second[64];
    extern __shared__ float third[];
    first[threadIdx.x] = a[threadIdx.x], second[threadIdx.x] = 2, third[threadIdx.x % 16] = 3;
    __syncthreads();
    b[threadIdx.x] = first[63 - threadIdx.x + excess] + second[threadIdx.x / 2] + third[threadIdx.x / 4];
}

KERNEL(local) {
    float first[8], second[8];
    for (int i = 0; i < 8; i++) first[i] = a[i], second[i] = b[i];
    __syncthreads();
    b[threadIdx.x] = first[threadIdx.x % 8 + excess] + second[threadIdx.x / 8];
}

__device__ __noinline__ void bump(float *cell, int index) { atomicAdd(cell + index, 1); }

KERNEL(called) { bump(a, threadIdx.x + excess); }

KERNEL(misaligned) { b[threadIdx.x] = *(float *)((char *)a + 4 * (threadIdx.x / 2) + excess); }

KERNEL(strided) {
#pragma unroll 1
    for (int i = threadIdx.x; i < 64 + excess; i += 3 * blockDim.x / 4 + 16) b[i] = a[i];
}
KERNEL(backwards) {
    float sum = 0;
    for (int i = 63; i >= -excess; i--) sum += a[i];
    b[threadIdx.x] = sum;
}
KERNEL(tiled) {
    float sum = 0;
    for (int start = 0; start < 48 + 16 * min(excess, 1) + 1; start += 16)
        for (int i = 0; i < 16; i++) sum += a[start + i];
    b[threadIdx.x] = sum;
}

// Large enough for its checks to call the judge.
KERNEL(unrolled) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 64; i++) sum += a[(int)b[i] + excess];
    __syncthreads();
    b[threadIdx.x] = sum;
}

// The distance from one array to another is a valid offset.
KERNEL(distance) { a[(rows[1] - a) * (1 + excess) / (1 + excess) + threadIdx.x + excess] += 1; }

#if __CUDA_ARCH__ >= 800 && !defined(__CUDACC_DEBUG__)
#define COPY(to, from, rest, count)                                                                                    \
    asm volatile("{ .reg .pred ignored; setp.eq.u32 ignored, %2, 0; cp.async.ca.shared.global [%0], [%1], " rest       \
                 "; cp.async.wait_all; }"                                                                              \
                 :                                                                                                     \
                 : "r"((unsigned)__cvta_generic_to_shared(to)), "l"(from), "r"((int)(count))                           \
                 : "memory")

KERNEL(copied_from) {
    __shared__ float tile[64];
    COPY(&tile[threadIdx.x], &a[threadIdx.x + excess], "4", 0);
    b[threadIdx.x] = tile[threadIdx.x] + 1;
}

KERNEL(copied_to) {
    __shared__ float tile[64];
    COPY(&tile[threadIdx.x + excess], &a[threadIdx.x], "4", 0);
    b[threadIdx.x] = tile[threadIdx.x] + 1;
}

// In these two, half of the threads name addresses beyond the array, and read nothing there.
KERNEL(copy_ignored) {
    __shared__ float tile[64];
    int i = threadIdx.x + 32;
    COPY(&tile[threadIdx.x], &a[i], "4, ignored", i < 64 + excess);
    b[threadIdx.x] = tile[threadIdx.x] + 1;
}

KERNEL(copy_of_nothing) {
    __shared__ float tile[64];
    int i = threadIdx.x + 32;
    COPY(&tile[threadIdx.x], &a[i], "4, %2", i < 64 + excess ? 4 : 0);
    b[threadIdx.x] = tile[threadIdx.x] + 1;
}

// One byte too many is enough.
KERNEL(copy_of_a_part) {
    __shared__ float4 tile[64];
    int left = 256 + excess - 16 * (int)threadIdx.x;
    COPY(&tile[threadIdx.x], &rows[0][4 * threadIdx.x], "16, %2", max(0, min(left, 16)));
    b[threadIdx.x] = tile[threadIdx.x].w + 1;
}
#endif
