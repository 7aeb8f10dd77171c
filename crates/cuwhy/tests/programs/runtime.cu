// Prints what the runtime answers, in ordinary and in odd cases. A GPU's answers are recorded, and the emulator must
// give the same. Nothing here may depend on the board, the clock or an address.
#include "scenario.h"
#include <cassert>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define SHOW(expression) printf("%s: %ld\n", #expression, (long)(expression))

__device__ int counters[4] = {1, 2, 3, 4};
__constant__ float weights[2];
__managed__ int shared_total = 40;

__global__ void nothing() {}
__global__ void add(int *values, int amount) { values[threadIdx.x] += amount; }
__global__ void __launch_bounds__(128) bounded() {}
__global__ void weigh() { shared_total += counters[1] * weights[1]; }
__global__ void say(int number) { printf("kernel says %d\n", number); }
__global__ void fail(int how, int *pointer) {
    assert(how != 0);
    if (how == 1) __trap();
    *pointer = 1;
}
__global__ void with_shared(int *out) {
    __shared__ int own[1024];
    own[threadIdx.x] = 1;
    __syncthreads();
    if (out) *out = own[out[1]];
}
__global__ void hungry(double *values) {
    double kept[60];
#pragma unroll
    for (int i = 0; i < 60; i++) kept[i] = ((volatile double *)values)[i];
#pragma unroll
    for (int i = 0; i < 60; i++) ((volatile double *)values)[i] = kept[59 - i];
}

static int prefetch(const void *pointer) {
#if CUDART_VERSION >= 13000
    return cudaMemPrefetchAsync(pointer, 8, cudaMemLocation{cudaMemLocationTypeDevice, 0}, 0);
#else
    return cudaMemPrefetchAsync(pointer, 8, 0);
#endif
}

static int first(const int *on_device) {
    int value = -1;
    cudaMemcpy(&value, on_device, sizeof value, cudaMemcpyDeviceToHost);
    return value;
}

SCENARIO(device) {
    for (int attribute :
         {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 19, 31, 39, 41, 75, 76, 81, 82, 83, 89, 95, 97, 106, 111, 115, 999}) {
        int value = -1, status = cudaDeviceGetAttribute(&value, (cudaDeviceAttr)attribute, 0);
        printf("attribute %d: %d %d\n", attribute, status, value);
    }
    cudaDeviceProp p;
    SHOW(cudaGetDeviceProperties(&p, 0));
    printf("%d.%d %zu %d %d %zu %zu %d %d %zu %d\n", p.major, p.minor, p.sharedMemPerBlock, p.maxThreadsDim[2],
           p.maxGridSize[1], p.totalConstMem, p.sharedMemPerBlockOptin, p.maxThreadsPerMultiProcessor, p.managedMemory,
           p.reservedSharedMemPerBlock, p.cooperativeLaunch);
    int count, least, greatest;
    size_t limit;
    SHOW(cudaGetDeviceProperties(&p, 9));
    SHOW(cudaGetDeviceCount(nullptr));
    SHOW(cudaSetDevice(9));
    SHOW(cudaPeekAtLastError());
    SHOW((cudaGetDeviceCount(&count), cudaGetLastError()));
    SHOW(cudaGetLastError());
    std::thread([] { cudaSetDevice(9); }).join();
    SHOW(cudaGetLastError());
    SHOW((cudaDeviceGetStreamPriorityRange(&least, &greatest), greatest - least));
    SHOW((cudaDeviceGetLimit(&limit, cudaLimitStackSize), limit));
    SHOW((cudaDeviceGetLimit(&limit, cudaLimitMallocHeapSize), limit));
    SHOW(cudaDeviceSetLimit(cudaLimitStackSize, 2001));
    SHOW((cudaDeviceGetLimit(&limit, cudaLimitStackSize), limit));
    SHOW(cudaDeviceSetLimit(cudaLimitStackSize, 1 << 20));
    SHOW(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 1000));
    SHOW((cudaDeviceGetLimit(&limit, cudaLimitMallocHeapSize), limit));
    SHOW(cudaDeviceGetLimit(&limit, (cudaLimit)99));
}

SCENARIO(allocation) {
    char *device, *pinned, *managed, *heap = (char *)malloc(8192), *out = heap;
    size_t pitch;
    SHOW(cudaMalloc(&out, 0));
    SHOW(out);
    SHOW(cudaMallocHost(&out, 0));
    SHOW(cudaMallocManaged(&out, 0));
    SHOW(cudaMalloc(&out, 1L << 40));
    SHOW(cudaMalloc(&out, -1));
    SHOW(cudaMalloc((void **)nullptr, 8));
    SHOW(cudaMallocManaged(&out, 8, 9));
    SHOW((cudaMallocPitch(&out, &pitch, 513, 2), pitch));
    SHOW(cudaMalloc(&device, 100) + cudaMallocHost(&pinned, 100) + cudaMallocManaged(&managed, 100));
    for (char *pointer : {device + 1, pinned, managed, heap}) {
        cudaPointerAttributes a;
        int status = cudaPointerGetAttributes(&a, pointer);
        printf("%d: type %d device %d %d %d; ", status, a.type, a.device, a.devicePointer == pointer,
               a.hostPointer == pointer);
        printf("%d ", cudaHostGetDevicePointer(&out, pointer, 0));
        printf("%d ", cudaMemset(pointer, 0, 8));
        printf("%d\n", prefetch(pointer));
    }
    SHOW(cudaHostRegister(heap, 4096, 0));
    SHOW(cudaHostRegister(heap + 8, 8, 0));
    SHOW(cudaHostRegister(pinned, 8, 0));
    SHOW(cudaMemset(heap, 1, 8));
    add<<<1, 2>>>((int *)heap, 1);
    SHOW((cudaDeviceSynchronize(), heap[4]));
    SHOW(cudaHostUnregister(heap));
    SHOW(cudaHostUnregister(heap));
    SHOW(cudaFree(nullptr));
    SHOW(cudaFree(device + 1));
    SHOW(cudaFree(pinned));
    SHOW(cudaFree(heap));
    SHOW(cudaFreeHost(device));
    SHOW(cudaFreeHost(managed));
    SHOW(cudaFree(device));
    SHOW(cudaFree(device));
    SHOW(cudaMemset(device, 0, 8));
    SHOW(cudaMallocAsync(&out, 8, 0));
    SHOW(cudaFreeAsync(out, 0));
}

SCENARIO(copies) {
    char *kinds[2][4];
    for (auto &set : kinds)
        set[0] = (char *)calloc(64, 1), cudaMalloc(&set[1], 64), cudaMallocHost(&set[2], 64),
        cudaMallocManaged(&set[3], 64);
    for (int kind = 0; kind <= 5; kind++) {
        printf("kind %d, to and from heap, device, pinned, managed:", kind);
        for (char *to : kinds[0])
            for (char *from : kinds[1]) printf(" %d", cudaMemcpy(to, from, 8, (cudaMemcpyKind)kind));
        puts("");
    }
    char *device = kinds[0][1], text[65] = "abcdefghijklmnopqrstuvwxyz", back[65] = {};
    SHOW(cudaMemcpy(device, text, 65, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(device, nullptr, 8, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(nullptr, nullptr, 0, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy2D(device, 4, text, 8, 5, 2, cudaMemcpyHostToDevice));
    SHOW(cudaMemset2D(device, 4, 0, 5, 2));
    SHOW(cudaMemset(device, '.', 64) + cudaMemset2D(device + 6, 8, '|', 1, 8));
    SHOW(cudaMemcpy2DAsync(device, 8, text, 5, 3, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpyPeer(device + 56, 0, device, 0, 4));
    cudaMemcpy(back, device, 64, cudaMemcpyDeviceToHost), puts(back);

    cudaPitchedPtr volume;
    SHOW(cudaMalloc3D(&volume, make_cudaExtent(4, 4, 4)) + cudaMemset3D(volume, '-', make_cudaExtent(4, 4, 4)));
    cudaMemcpy3DParms in = {}, out = {};
    in.srcPtr = make_cudaPitchedPtr(text, 3, 3, 3), in.dstPtr = volume, in.dstPos = make_cudaPos(1, 2, 1);
    in.extent = make_cudaExtent(2, 2, 3), in.kind = cudaMemcpyHostToDevice;
    out.srcPtr = volume, out.dstPtr = make_cudaPitchedPtr(back, 4, 4, 4);
    out.extent = make_cudaExtent(4, 4, 4), out.kind = cudaMemcpyDeviceToHost;
    SHOW(cudaMemcpy3D(&in));
    SHOW(cudaMemcpy3D(&out)), puts(back);
}

SCENARIO(symbols) {
    float host[3] = {0, 1.5f, 0};
    int value, *address;
    size_t size;
    SHOW(cudaMemcpyToSymbol(weights, host, 8));
    SHOW(cudaMemcpyToSymbol(weights, host, 12));
    SHOW(cudaMemcpyToSymbol(weights, host, 4, 8));
    SHOW(cudaMemcpyToSymbol(weights, host, 4, 0, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpyToSymbol("weights", host, 4));
    SHOW(cudaMemcpy(counters, host, 4, cudaMemcpyHostToDevice));
    SHOW((cudaMemcpyFromSymbol(&value, counters, 4, 8), value));
    SHOW((cudaGetSymbolSize(&size, counters), size));
    SHOW((cudaGetSymbolAddress((void **)&address, counters), first(address + 3)));
    SHOW(cudaFree(address));
    shared_total++;
    weigh<<<1, 1>>>();
    SHOW((cudaDeviceSynchronize(), shared_total));
}

#define LAUNCHED(...) ((__VA_ARGS__), cudaGetLastError())

SCENARIO(launches) {
    SHOW(LAUNCHED(nothing<<<0, 1>>>()));
    SHOW(LAUNCHED(nothing<<<1, 0>>>()));
    SHOW(LAUNCHED(nothing<<<1, 1025>>>()));
    SHOW(LAUNCHED(nothing<<<1, dim3(32, 33)>>>()));
    SHOW(LAUNCHED(nothing<<<1, dim3(1, 1, 65)>>>()));
    SHOW(LAUNCHED(nothing<<<dim3(1, 65536), 1>>>()));
    SHOW(LAUNCHED(nothing<<<dim3(1, 65535), dim3(1, 1, 64)>>>()));
    SHOW(LAUNCHED(bounded<<<1, 129>>>()));
    SHOW(LAUNCHED(hungry<<<1, 1024>>>(nullptr)));
    SHOW(LAUNCHED(with_shared<<<1, 1, 44 << 10>>>(nullptr)));
    SHOW(LAUNCHED(with_shared<<<1, 1, (44 << 10) + 1>>>(nullptr)));
    SHOW(cudaFuncSetAttribute(with_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, 224 << 10));
    SHOW(cudaFuncSetAttribute(with_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, 100 << 10));
    cudaGetLastError();
    SHOW(LAUNCHED(with_shared<<<1, 1, 100 << 10>>>(nullptr)));
    SHOW(cudaLaunchKernel((void *)first, 1, 1, nullptr, 0, 0));
    SHOW(cudaLaunchKernel((void *)nullptr, 1, 1, nullptr, 0, 0));
    SHOW(cudaLaunchCooperativeKernel((void *)nothing, 100000, 32, nullptr, 0, 0));
    cudaFuncAttributes a;
    for (void *kernel : {(void *)bounded, (void *)with_shared, (void *)hungry}) {
        int blocks[2], status = cudaFuncGetAttributes(&a, kernel);
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks[0], kernel, 96, 0);
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks[1], kernel, 32, 20000);
        printf("%d %zu %d %d %d %d; %d %d\n", status, a.sharedSizeBytes, a.maxThreadsPerBlock, a.numRegs, a.ptxVersion,
               a.maxDynamicSharedSizeBytes, blocks[0], blocks[1]);
    }
}

SCENARIO(kernel_attributes_fit_their_struct) {
    struct {
        cudaFuncAttributes attributes;
        int guard[8];
    } answer;
    memset(&answer, 0xff, sizeof answer);
    SHOW(cudaFuncGetAttributes(&answer.attributes, bounded));
    printf("%d %d; %d %d\n", answer.attributes.maxThreadsPerBlock, answer.attributes.preferredShmemCarveout,
           answer.guard[0], answer.guard[7]);
}

SCENARIO(streams) {
    cudaStream_t stream;
    cudaEvent_t start, stop, untimed;
    float time;
    int priority;
    SHOW(cudaStreamCreateWithFlags(&stream, 9));
    SHOW((cudaStreamCreateWithPriority(&stream, 0, -99), cudaStreamGetPriority(stream, &priority), priority));
    cudaEventCreate(&start), cudaEventCreate(&stop), cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming);
    SHOW(cudaEventQuery(start));
    SHOW(cudaEventElapsedTime(&time, start, stop));
    cudaEventRecord(start, stream);
    say<<<1, 1, 0, stream>>>(1);
    puts("host is first");
    cudaStreamSynchronize(stream);
    cudaLaunchHostFunc(stream, [](void *text) { puts((char *)text); }, (void *)"callback");
    cudaStreamAddCallback(
        stream, [](cudaStream_t, cudaError_t status, void *) { printf("status %d\n", status); }, nullptr, 0);
    cudaEventRecord(stop, stream), cudaEventRecord(untimed, stream), cudaEventSynchronize(untimed);
    SHOW((cudaEventElapsedTime(&time, start, stop), time > 0));
    SHOW(cudaEventElapsedTime(&time, start, untimed));
    SHOW(cudaEventRecord(nullptr));
    SHOW(cudaStreamDestroy(nullptr));
    SHOW(cudaStreamDestroy(stream));
}

SCENARIO(graphs) {
    int *value, *pinned;
    cudaStream_t stream, side;
    cudaEvent_t fork, join;
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    cudaStreamCaptureStatus status;
    size_t nodes;
    cudaMalloc(&value, 4), cudaMemset(value, 0, 4), cudaMallocHost(&pinned, 4);
    cudaStreamCreate(&stream), cudaStreamCreate(&side), cudaEventCreate(&fork), cudaEventCreate(&join);
    SHOW(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal));
    SHOW(cudaStreamEndCapture(stream, &graph));
    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    add<<<1, 1, 0, stream>>>(value, 1);
    cudaEventRecord(fork, stream), cudaStreamWaitEvent(side, fork);
    add<<<1, 1, 0, side>>>(value, 10);
    SHOW((cudaStreamIsCapturing(side, &status), status));
    cudaEventRecord(join, side), cudaStreamWaitEvent(stream, join);
    cudaMemcpyAsync(pinned, value, 4, cudaMemcpyDeviceToHost, stream);
    cudaLaunchHostFunc(stream, [](void *seen) { printf("replayed %d\n", *(int *)seen); }, pinned);
    SHOW(cudaStreamEndCapture(stream, &graph));
    SHOW((cudaGraphGetNodes(graph, nullptr, &nodes), nodes));
    SHOW(first(value));
    cudaGraphInstantiateWithFlags(&runnable, graph, 0), cudaGraphDestroy(graph);
    cudaGraphLaunch(runnable, stream), cudaGraphLaunch(runnable, side), cudaDeviceSynchronize();

    for (int mistake = 0; mistake < 4; mistake++) {
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        int error = mistake == 0   ? cudaStreamSynchronize(stream)
                    : mistake == 1 ? cudaMalloc(&pinned, 4)
                    : mistake == 2 ? cudaDeviceSynchronize()
                                   : cudaMemcpy(&nodes, value, 4, cudaMemcpyDeviceToHost);
        int later = cudaMemsetAsync(value, 0, 4, stream);
        printf("mistake %d: %d %d %d\n", mistake, error, later, cudaStreamEndCapture(stream, &graph));
    }
}

static void after_a_fault(int how, long offset) {
    int *good, count;
    cudaMalloc(&good, 64);
    SHOW(LAUNCHED(fail<<<1, 1>>>(how, offset < 0 ? nullptr : (int *)((char *)good + offset))) * 0);
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaGetLastError());
    SHOW(cudaGetLastError());
    SHOW(cudaMalloc(&good, 4));
    SHOW(cudaGetDeviceCount(&count));
    SHOW(cudaGetDevice(&count));
    SHOW(LAUNCHED(nothing<<<1, 1>>>()));
    SHOW(cudaDeviceReset());
}

SCENARIO(sticky_assert) { after_a_fault(0, 0); }
SCENARIO(sticky_trap) { after_a_fault(1, 0); }
SCENARIO(sticky_null) { after_a_fault(2, -1); }
SCENARIO(sticky_misaligned) { after_a_fault(2, 2); }

SCENARIO(reset) {
    int *old, value = 9;
    cudaMalloc(&old, 4), cudaMemcpyToSymbol(counters, &value, 4), cudaDeviceSetLimit(cudaLimitStackSize, 4096);
    say<<<1, 1>>>(2);
    SHOW(cudaDeviceReset());
    SHOW(cudaFree(old));
    SHOW((cudaMemcpyFromSymbol(&value, counters, 4), value));
    size_t limit;
    SHOW((cudaDeviceGetLimit(&limit, cudaLimitStackSize), limit));
}

SCENARIO(forks) {
    for (int round = 0; round < 2; round++) {
        int *pointer;
        fflush(stdout);
        if (fork() == 0) SHOW(cudaMalloc(&pointer, 4)), fflush(stdout), _exit(0);
        wait(nullptr);
        SHOW(cudaMalloc(&pointer, 4));
    }
}

SCENARIO(exit_order) {
    static int *pointer;
    atexit([] { printf("registered before: %d\n", cudaFree(pointer)); });
    cudaMalloc(&pointer, 4);
    atexit([] { printf("registered after: %d\n", cudaMemset(pointer, 0, 4)); });
}

SCENARIO(prints_without_waiting) { say<<<1, 1>>>(3); }

SCENARIO(hidden) {
    setenv("CUDA_VISIBLE_DEVICES", "7,0", 1);
    int count = -1;
    SHOW(cudaGetDeviceCount(&count));
    SHOW(count);
    SHOW(cudaGetLastError());
    SHOW(cudaGetLastError());
    SHOW(LAUNCHED(nothing<<<1, 1>>>()));
}
