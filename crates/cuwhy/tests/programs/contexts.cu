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
extern "C" __global__ void sample(int *values, cudaTextureObject_t texture) {
    values[threadIdx.x] = 1e6 * tex2D<float2>(texture, threadIdx.x * 0.3f - 0.4f, 0.3f).y;
}
)";

std::vector<char> compiled(bool is_machine_code) {
    nvrtcProgram program;
    MUST(nvrtcCreateProgram(&program, SOURCE, "scale.cu", 0, nullptr, nullptr));
    const char *options[] = {is_machine_code ? "-arch=sm_90" : "-arch=compute_90"};
    MUST(nvrtcCompileProgram(program, 1, options));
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
        void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                         CU_LAUNCH_PARAM_END};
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
SCENARIO(linked_code_samples_the_drivers_textures) {
    new_context();
    CUlinkState linker;
    CUmodule module;
    CUfunction kernel;
    std::vector<char> text = compiled(false);
    void *code;
    MUST(cuLinkCreate(0, nullptr, nullptr, &linker));
    MUST(cuLinkAddData(linker, CU_JIT_INPUT_PTX, text.data(), text.size(), "sample", 0, nullptr, nullptr));
    MUST(cuLinkComplete(linker, &code, nullptr));
    MUST(cuModuleLoadData(&module, code));
    MUST(cuLinkDestroy(linker));
    MUST(cuModuleGetFunction(&kernel, module, "sample"));
    int blocks, threads, multiprocessors;
    MUST(cuOccupancyMaxPotentialBlockSize(&blocks, &threads, kernel, nullptr, 0, 300));
    MUST(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
    printf("%d blocks of %d\n", blocks / multiprocessors, threads);

    const unsigned short elements[2][16] = {{1, 200, 3000, 40000, 50, 6000}, {7, 8000, 90, 10000, 11, 1200}};
    CUDA_RESOURCE_DESC resources[3] = {};
    CUDA_ARRAY_DESCRIPTOR flat = {3, 2, CU_AD_FORMAT_UNSIGNED_INT16, 2};
    CUDA_ARRAY3D_DESCRIPTOR deep = {3, 2, 0, CU_AD_FORMAT_SIGNED_INT16, 2, 0};
    MUST(cuArrayCreate(&resources[0].res.array.hArray, &flat));
    MUST(cuArray3DCreate(&resources[1].res.array.hArray, &deep));
    resources[2].resType = CU_RESOURCE_TYPE_PITCH2D;
    resources[2].res.pitch2D = {counting(16), CU_AD_FORMAT_UNSIGNED_INT8, 2, 5, 2, 32};
    MUST(cuMemcpyHtoD(resources[2].res.pitch2D.devPtr, elements, sizeof elements));
    for (const CUDA_RESOURCE_DESC &resource : resources) {
        CUDA_MEMCPY2D copy = {};
        copy.srcMemoryType = CU_MEMORYTYPE_HOST, copy.srcHost = elements, copy.srcPitch = 32;
        copy.dstMemoryType = CU_MEMORYTYPE_ARRAY, copy.dstArray = resource.res.array.hArray;
        copy.WidthInBytes = 12, copy.Height = 2;
        if (resource.resType == CU_RESOURCE_TYPE_ARRAY) MUST(cuMemcpy2D(&copy));
        CUDA_TEXTURE_DESC settings = {
            {CU_TR_ADDRESS_MODE_MIRROR}, CU_TR_FILTER_MODE_LINEAR, CU_TRSF_NORMALIZED_COORDINATES};
        CUtexObject texture;
        MUST(cuTexObjectCreate(&texture, &resource, &settings, nullptr));
        CUdeviceptr values = counting(8);
        void *arguments[] = {&values, &texture};
        MUST(cuLaunchKernel(kernel, 1, 1, 1, 8, 1, 1, 0, nullptr, arguments, nullptr));
        print(values, 8);
        MUST(cuTexObjectDestroy(texture));
    }
    MUST(cuArrayDestroy(resources[0].res.array.hArray));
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
