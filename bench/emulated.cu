// Six kernels at sizes that suit the emulator, each beside the same loop in plain C, and a million tiny launches.
// usage: emulated NAME host|device      prints "NAME MILLISECONDS CHECKSUM", leaving out one warm-up round.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>

constexpr int ELEMENTS = 1 << 20, SIDE = 1024, MATRIX = 256, BODIES = 2048, ROWS = 1 << 16, BINS = 256;
// A sparse matrix by rows. Its columns also serve as the histogram's input.
static int *starts, *columns;

__global__ void triad(float *a, const float *b, const float *c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) a[i] = b[i] + 3.0f * c[i];
}

__global__ void stencil(float *out, const float *in, int side) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, i = y * side + x;
    if (x >= 1 && y >= 1 && x < side - 1 && y < side - 1)
        out[i] = 0.2f * (in[i] + in[i - 1] + in[i + 1] + in[i - side] + in[i + side]);
}

__global__ void matmul(float *c, const float *a, const float *b, int side) {
    __shared__ float left[32][32], right[32][32];
    int column = threadIdx.x, row = threadIdx.y, x = blockIdx.x * 32 + column, y = blockIdx.y * 32 + row;
    float sum = 0;
    for (int start = 0; start < side; start += 32) {
        left[row][column] = a[y * side + start + column], right[row][column] = b[(start + row) * side + x];
        __syncthreads();
        for (int k = 0; k < 32; k++) sum += left[row][k] * right[k][column];
        __syncthreads();
    }
    c[y * side + x] = sum;
}

__host__ __device__ inline float pull_on(int i, const float4 *bodies, int n) {
    float4 me = bodies[i];
    float sum = 0;
    for (int j = 0; j < n; j++) {
        float4 other = bodies[j];
        float dx = other.x - me.x, dy = other.y - me.y, dz = other.z - me.z,
              square = dx * dx + dy * dy + dz * dz + 1e-3f;
#ifdef __CUDA_ARCH__
        float inverse = rsqrtf(square);
#else
        float inverse = 1.0f / sqrtf(square);
#endif
        sum += other.w * inverse * inverse * inverse * dx;
    }
    return sum;
}

__global__ void nbody(float *force, const float4 *bodies, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) force[i] = pull_on(i, bodies, n);
}

__host__ __device__ inline float row_times(int row, const int *starts, const int *columns, const float *values,
                                           const float *x) {
    float sum = 0;
    for (int i = starts[row]; i < starts[row + 1]; i++) sum += values[i] * x[columns[i]];
    return sum;
}

__global__ void spmv(float *y, const int *starts, const int *columns, const float *values, const float *x) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    y[row] = row_times(row, starts, columns, values, x);
}

__global__ void histogram(unsigned *counts, const int *values) {
    atomicAdd(&counts[unsigned(values[blockIdx.x * blockDim.x + threadIdx.x]) % BINS], 1);
}

static void on_device(char name, float *a, const float *b, const float *c) {
    if (name == 't') triad<<<ELEMENTS / 256, 256>>>(a, b, c, ELEMENTS);
    if (name == 's') stencil<<<dim3(SIDE / 32, SIDE / 8), dim3(32, 8)>>>(a, b, SIDE);
    if (name == 'm') matmul<<<dim3(MATRIX / 32, MATRIX / 32), dim3(32, 32)>>>(a, b, c, MATRIX);
    if (name == 'n') nbody<<<BODIES / 128, 128>>>(a, (const float4 *)b, BODIES);
    if (name == 'v') spmv<<<ROWS / 256, 256>>>(a, starts, columns, b, c);
    if (name == 'h') histogram<<<ELEMENTS / 256, 256>>>((unsigned *)a, columns);
    cudaDeviceSynchronize();
}

__attribute__((noinline)) static void on_host(char name, float *a, const float *b, const float *c) {
    for (int i = 0; name == 't' && i < ELEMENTS; i++) a[i] = b[i] + 3.0f * c[i];
    for (int y = 1; name == 's' && y < SIDE - 1; y++)
        for (int i = y * SIDE + 1; i < (y + 1) * SIDE - 1; i++)
            a[i] = 0.2f * (b[i] + b[i - 1] + b[i + 1] + b[i - SIDE] + b[i + SIDE]);
    for (int i = 0; name == 'm' && i < MATRIX * MATRIX; i++) {
        float sum = 0;
        for (int k = 0; k < MATRIX; k++) sum += b[i / MATRIX * MATRIX + k] * c[k * MATRIX + i % MATRIX];
        a[i] = sum;
    }
    for (int i = 0; name == 'n' && i < BODIES; i++) a[i] = pull_on(i, (const float4 *)b, BODIES);
    for (int row = 0; name == 'v' && row < ROWS; row++) a[row] = row_times(row, starts, columns, b, c);
    unsigned *counts = (unsigned *)a;
    const int *values = columns;
    for (int i = 0; name == 'h' && i < ELEMENTS; i++) counts[unsigned(values[i]) % BINS]++;
}

__global__ void tiny(int *counts) { counts[threadIdx.x]++; }

// With managed memory, launches would not be queued.
static int launch_often() {
    int *counts, count = 0;
    if (cudaMalloc(&counts, 128) != cudaSuccess || cudaMemset(counts, 0, 128) != cudaSuccess) return 2;
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < 1000000; i++) tiny<<<1, 32>>>(counts);
    cudaMemcpy(&count, counts, sizeof count, cudaMemcpyDeviceToHost);
    std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
    printf("launches %.3f %d\n", took.count(), count);
    return count != 1000000;
}

int main(int argc, char **argv) {
    if (argc == 3 && strcmp(argv[1], "launches") == 0) return launch_often();
    float *arrays[3];
    for (float *&array : arrays) {
        if (argc != 3 || cudaMallocManaged(&array, ELEMENTS * sizeof(float)) != cudaSuccess) return 2;
        for (int i = 0; i < ELEMENTS; i++) array[i] = (i * 2654435761u >> 8) / 16777216.0f;
    }
    cudaMallocManaged(&starts, (ROWS + 1) * sizeof(int)), cudaMallocManaged(&columns, ELEMENTS * sizeof(int));
    starts[0] = 0;
    // Rows have from 8 to 16 elements.
    for (int row = 0; row < ROWS; row++) starts[row + 1] = starts[row] + 8 + rand() % 9;
    for (int i = 0; i < ELEMENTS; i++) columns[i] = rand() % ROWS;
    char name = strcmp(argv[1], "spmv") == 0 ? 'v' : argv[1][0];
    auto round = strcmp(argv[2], "host") == 0 ? on_host : on_device;
    round(name, arrays[0], arrays[1], arrays[2]);
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < 20; i++) round(name, arrays[0], arrays[1], arrays[2]);
    std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
    double checksum = 0;
    for (int i = 0; i < 2 * SIDE; i++) checksum += fabs(arrays[0][i]);
    printf("%s %.3f %.4g\n", argv[1], took.count(), checksum);
}
