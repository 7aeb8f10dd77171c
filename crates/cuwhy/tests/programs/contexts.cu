// The driver API and NVRTC. What the scenarios print was recorded on a GPU.
#include "scenario.h"
#include <cuda.h>
#include <nvrtc.h>
#include <vector>

const char *name_of(CUresult status) {
    const char *name = nullptr;
    cuGetErrorName(status, &name);
    return name ? name : "unknown";
}

#define SHOW(call) printf("%s: %s\n", #call, name_of(call))
#define MUST(call) REQUIRE((call) == 0)

const char *SOURCE = R"(
__device__ int offsets[4] = {10, 20, 30, 40};
extern "C" __global__ void scale(int *values, char factor, int count) {
    extern __shared__ int staged[];
    int i = threadIdx.x;
    staged[i] = i < count ? values[i] : 0;
    __syncthreads();
    if (i < count) values[i] = staged[count - 1 - i] * factor + offsets[i % 4];
}
)";

std::vector<char> compiled(bool is_machine_code) {
    nvrtcProgram program;
    MUST(nvrtcCreateProgram(&program, SOURCE, "scale.cu", 0, nullptr, nullptr));
    const char *options[] = {is_machine_code ? "-arch=sm_90" : "-arch=compute_90", "-lineinfo"};
    MUST(nvrtcCompileProgram(program, 2, options));
    size_t size;
    MUST((is_machine_code ? nvrtcGetCUBINSize : nvrtcGetPTXSize)(program, &size));
    std::vector<char> code(size);
    MUST((is_machine_code ? nvrtcGetCUBIN : nvrtcGetPTX)(program, code.data()));
    MUST(nvrtcDestroyProgram(&program));
    return code;
}

CUcontext new_context() {
    CUcontext context;
    MUST(cuInit(0));
    MUST(cuCtxCreate(&context, nullptr, 0, 0));
    return context;
}

CUdeviceptr counting(int count) {
    std::vector<int> values(count);
    for (int i = 0; i < count; i++) values[i] = i;
    CUdeviceptr copy;
    MUST(cuMemAlloc(&copy, count * sizeof(int)));
    MUST(cuMemcpyHtoD(copy, values.data(), count * sizeof(int)));
    return copy;
}

void print(CUdeviceptr values, int count) {
    std::vector<int> copy(count);
    MUST(cuMemcpyDtoH(copy.data(), values, count * sizeof(int)));
    for (int value : copy) printf(" %d", value);
    printf("\n");
}

CUresult launch(CUfunction kernel, CUdeviceptr values, int count, int threads = 32) {
    char factor = 3;
    void *arguments[] = {&values, &factor, &count};
    return cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 128, nullptr, arguments, nullptr);
}

// expect nothing
SCENARIO(compiled_code_is_loaded_and_launched) {
    CUcontext context = new_context();
    for (bool is_machine_code : {false, true}) {
        CUmodule module;
        CUfunction kernel;
        CUdeviceptr offsets, values = counting(6);
        size_t size;
        MUST(cuModuleLoadData(&module, compiled(is_machine_code).data()));
        MUST(cuModuleGetFunction(&kernel, module, "scale"));
        MUST(cuModuleGetGlobal(&offsets, &size, module, "offsets"));
        MUST(cuMemsetD32(offsets + 4, 7, 2));
        print(offsets, size / sizeof(int));
        MUST(launch(kernel, values, 6));
        print(values, 6);

        struct {
            CUdeviceptr values;
            char factor;
            int count;
        } packed = {values, -1, 5};
        size = sizeof packed;
        void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
        CUstream stream;
        MUST(cuStreamCreate(&stream, 0));
        MUST(cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 128, stream, nullptr, extra));
        MUST(cuStreamSynchronize(stream));
        print(values, 6);
        MUST(cuMemFree(values));
        MUST(cuModuleUnload(module));
    }
    MUST(cuCtxDestroy(context));
}

// expect nothing
SCENARIO(a_library_shares_the_runtimes_memory) {
    int *values;
    MUST(cudaMalloc(&values, 24));
    MUST(cuMemcpyDtoD(CUdeviceptr(values), counting(6), 24));
    CUlibrary library;
    CUkernel kernel;
    CUfunction function;
    MUST(cuLibraryLoadData(&library, compiled(false).data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    MUST(cuLibraryGetKernel(&kernel, library, "scale"));
    MUST(cuKernelGetFunction(&function, kernel));
    MUST(launch(function, CUdeviceptr(values), 6));
    print(CUdeviceptr(values), 6);
}

// expect nothing
SCENARIO(contexts_are_stacked) {
    CUcontext first = new_context(), second = new_context(), seen, primary;
    MUST(cuCtxPopCurrent(&seen));
    printf("%d", seen == second);
    MUST(cuCtxGetCurrent(&seen));
    printf(" %d", seen == first);
    MUST(cuCtxPushCurrent(second));
    MUST(cuCtxDestroy(second));
    MUST(cuCtxGetCurrent(&seen));
    printf(" %d", seen == first);
    unsigned flags;
    int is_active, warp, major;
    MUST(cuDevicePrimaryCtxGetState(0, &flags, &is_active));
    printf(" %d", is_active);
    MUST(cuDevicePrimaryCtxRetain(&primary, 0));
    MUST(cuDevicePrimaryCtxGetState(0, &flags, &is_active));
    MUST(cuDeviceGetAttribute(&warp, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 0));
    MUST(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
    printf(" %d %d %d\n", is_active, warp, major);
}

// only gpu
SCENARIO(wrong_calls_are_refused) {
    CUdevice device;
    CUdeviceptr pointer;
    CUmodule module;
    CUfunction kernel;
    SHOW(cuDeviceGet(&device, 0));
    SHOW(cuInit(0));
    SHOW(cuDeviceGet(&device, 9));
    SHOW(cuMemAlloc(&pointer, 16));
    SHOW(cuCtxSynchronize());
    new_context();
    SHOW(cuMemAlloc(&pointer, 0));
    SHOW(cuMemAlloc(&pointer, 1ul << 45));
    SHOW(cuMemFree(counting(4) + 4));
    SHOW(cuMemcpyDtoD(counting(4), counting(8), 32));
    SHOW(cuModuleLoad(&module, "no such file"));
    MUST(cuModuleLoadData(&module, compiled(false).data()));
    SHOW(cuModuleGetFunction(&kernel, module, "other"));
    SHOW(cuModuleGetGlobal(&pointer, nullptr, module, "other"));
    MUST(cuModuleGetFunction(&kernel, module, "scale"));
    SHOW(launch(kernel, counting(4), 4, 2048));
    SHOW(launch(kernel, 0, 4));
    SHOW(cuCtxSynchronize());
    SHOW(cuMemAlloc(&pointer, 16));
}
