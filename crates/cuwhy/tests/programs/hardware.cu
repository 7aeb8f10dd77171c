// What only a real GPU can show: memory that cuwhy does not follow, libraries, and kernels that run unchecked.
#include "scenario.h"
#include <cuda.h>
#include <dlfcn.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define OK(call) REQUIRE((call) == 0)

__global__ void count_up(int *values, long count) {
    long i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] += i;
}
__global__ void through(int **pointer, long index) { (*pointer)[index] += 1; }

static int at(const int *on_device) {
    int value;
    return OK(cudaMemcpy(&value, on_device, sizeof value, cudaMemcpyDeviceToHost)), value;
}

// Directly, and through a pointer in memory.
static void use(int *values, long count) {
    int **pointer;
    OK(cudaMalloc(&pointer, 8) || cudaMemcpy(pointer, &values, 8, cudaMemcpyDefault) ||
       cudaMemset(values, 0, 4 * count));
    count_up<<<(count + 255) / 256, 256>>>(values, count);
    through<<<1, 1>>>(pointer, count - 1);
    REQUIRE(at(values + count - 1) == count);
}

// expect nothing
SCENARIO(mapping_that_grows) {
    const size_t page = 2 << 20;
    CUdeviceptr start;
    CUmemAllocationProp kind = {
        CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cudaFree(nullptr) || cuMemAddressReserve(&start, 4 * page, 0, 0, 0));
    for (size_t mapped = 0; mapped < 4 * page; mapped += page) {
        CUmemGenericAllocationHandle handle;
        OK(cuMemCreate(&handle, page, &kind, 0) || cuMemMap(start + mapped, page, 0, handle, 0));
        OK(cuMemSetAccess(start + mapped, page, &access, 1));
        use((int *)start, (mapped + page) / 4);
    }
}

__device__ int variable[300];

// expect nothing
SCENARIO(every_kind_of_memory) {
    int *pooled, *pinned, *managed, *symbol, *registered = (int *)malloc(1200);
    OK(cudaMallocHost(&pinned, 1200) || cudaMallocManaged(&managed, 1200) || cudaHostRegister(registered, 1200, 0));
    OK(cudaGetSymbolAddress((void **)&symbol, variable));
    for (int *values : {pinned, managed, symbol, registered}) use(values, 300);
    for (long count : {5000, 10, 700})
        OK(cudaMallocAsync(&pooled, 4 * count, 0)), use(pooled, count), OK(cudaFreeAsync(pooled, 0));
}

// expect nothing
SCENARIO(memory_of_another_process) {
    int channel[2], *values, status;
    cudaIpcMemHandle_t handle;
    OK(pipe(channel));
    if (fork() == 0) {
        REQUIRE(read(channel[0], &handle, sizeof handle) == sizeof handle);
        OK(cudaIpcOpenMemHandle((void **)&values, handle, cudaIpcMemLazyEnablePeerAccess));
        return use(values, 1000);
    }
    OK(cudaMalloc(&values, 4000) || cudaIpcGetMemHandle(&handle, values));
    REQUIRE(write(channel[1], &handle, sizeof handle) == sizeof handle && wait(&status) > 0 && status == 0);
}

struct Animal {
    __device__ virtual int legs() const { return 4; }
};
struct Bird : Animal {
    __device__ int legs() const override { return 2; }
};
__global__ void hatch(Animal **animals) { animals[threadIdx.x] = threadIdx.x % 2 ? new Bird : new Animal; }
__global__ void count_legs(Animal **animals, int *total) { atomicAdd(total, animals[threadIdx.x]->legs()); }

// expect nothing
SCENARIO(device_heap_and_virtual_calls) {
    Animal **animals;
    int *total;
    OK(cudaMalloc(&animals, 64 * 8) || cudaMalloc(&total, 4) || cudaMemset(total, 0, 4));
    hatch<<<1, 64>>>(animals);
    count_legs<<<1, 64>>>(animals, total);
    REQUIRE(at(total) == 192);
}

// expect nothing
SCENARIO(graph_is_read_back_and_changed) {
    int *values, *others;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    cudaGraphNode_t node;
    cudaKernelNodeParams parameters;
    size_t nodes = 1;
    OK(cudaMalloc(&values, 40) || cudaMemset(values, 0, 40) || cudaStreamCreate(&stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    count_up<<<1, 64, 0, stream>>>(values, 10);
    OK(cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&runnable, graph) ||
       cudaGraphLaunch(runnable, stream));
    OK(cudaGraphGetNodes(graph, &node, &nodes) || cudaGraphKernelNodeGetParams(node, &parameters));
    REQUIRE(parameters.func == (void *)count_up);
    long count = 50;
    void *arguments[] = {&others, &count};
    parameters.kernelParams = arguments;
    OK(cudaMalloc(&others, 200) || cudaMemset(others, 0, 200) ||
       cudaGraphExecKernelNodeSetParams(runnable, node, &parameters));
    OK(cudaGraphLaunch(runnable, stream));
    REQUIRE(at(values + 9) == 9 && at(others + 49) == 49);
}

// expect nothing
SCENARIO(threads_and_resets) {
    for (int round = 0; round < 2; round++) {
        std::vector<std::thread> threads;
        for (int i = 1; i <= 6; i++) {
            threads.emplace_back([i] {
                int *values;
                for (int j = 1; j <= 50; j++)
                    OK(cudaMalloc(&values, 4 * i * j)), use(values, i * j), OK(cudaFree(values));
            });
        }
        for (auto &thread : threads) thread.join();
        OK(cudaDeviceReset());
    }
}

// expect nothing
SCENARIO(held_memory_is_given_back) {
    void *block;
    std::vector<void *> blocks;
    for (size_t size = 1L << 34; size >= 16 << 20; size /= 4)
        while (cudaMalloc(&block, size) == cudaSuccess) blocks.push_back(block);
    while (cudaMalloc(&block, 2 << 20) == cudaSuccess) blocks.push_back(block);
    for (int i = 0; i < 20; i++) OK(cudaFree(blocks.back())), OK(cudaMalloc(&blocks.back(), 2 << 20));
    OK(cudaFree(blocks.back()));
    REQUIRE(cudaMemset(blocks.back(), 0, 8) == cudaErrorInvalidValue);
}

static int multiply(int rows, int stride) {
    void *library = dlopen("libcublas.so.13", RTLD_NOW), *handle;
    REQUIRE(library);
    auto create = (int (*)(void **))dlsym(library, "cublasCreate_v2");
    auto scale = (int (*)(void *, int, const float *, float *, int))dlsym(library, "cublasSscal_v2");
    float *values, two = 2;
    OK(create(&handle) || cudaMalloc(&values, 4 * rows));
    OK(scale(handle, rows, &two, values, stride));
    return cudaDeviceSynchronize();
}

// expect nothing
SCENARIO(library_kernel) { OK(multiply(1000, 1)); }

// expect kernel-out-of-bounds: `cublasSscal_v2`; could not see inside
SCENARIO(library_kernel_faults) { multiply(1000, 1 << 20); }

__global__ void hungry(double *values) {
    double kept[100];
#pragma unroll
    for (int i = 0; i < 100; i++) kept[i] = ((volatile double *)values)[i];
#pragma unroll
    for (int i = 0; i < 100; i++) ((volatile double *)values)[i] = kept[99 - i];
}

// expect invalid-launch: 65,536 registers
SCENARIO(too_many_registers) {
    double *values;
    cudaMalloc(&values, 800);
    hungry<<<1, 1024>>>(values); // @cause @site
    cudaDeviceSynchronize();
}

__global__ void roomy(int *out) {
    extern __shared__ int scratch[];
    scratch[25 * threadIdx.x + 24] = threadIdx.x;
    __syncthreads();
    *out = scratch[25 * 1023 + 24];
}

// expect nothing
SCENARIO(largest_block_and_more_shared_memory) {
    int *out;
    OK(cudaMalloc(&out, 4) || cudaFuncSetAttribute(roomy, cudaFuncAttributeMaxDynamicSharedMemorySize, 100 << 10));
    roomy<<<1, 1024, 100 << 10>>>(out);
    REQUIRE(at(out) == 1023);
}
