// The driver API, which only a GPU can run.
#include "scenario.h"
#include <cuda.h>
#include <dlfcn.h>

static const char *TABLE = ".version 7.8\n.target sm_75\n.address_size 64\n.visible .global .align 4 .u32 table[32];\n";

__global__ void fill(int *values) {
    values[threadIdx.x] = 42; // @site
}

static void fill_the_table(int threads) {
    CUmodule module;
    CUdeviceptr table;
    int first = 0;
    cudaFree(nullptr);
    REQUIRE(!cuModuleLoadData(&module, TABLE) && !cuModuleGetGlobal(&table, nullptr, module, "table"));
    fill<<<1, threads>>>((int *)table);
    REQUIRE(!cudaDeviceSynchronize() && !cuMemcpyDtoH(&first, table, 4) && first == 42);
}

// expect kernel-out-of-bounds: only 0 to 31
SCENARIO(variable_of_unasked_size_is_overrun) { fill_the_table(33); }

// expect nothing
// not checked nothing
SCENARIO(variable_of_unasked_size_is_filled) { fill_the_table(32); }

static CUdeviceptr allocate_in_primary_context() {
    CUcontext context;
    CUdeviceptr block;
    REQUIRE(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    REQUIRE(!cuMemAlloc(&block, 4096));
    return block;
}

static void use_and_free(CUdeviceptr block) {
    int sent = 7, back = 0;
    REQUIRE(!cuMemcpyHtoD(block, &sent, 4) && !cuMemcpyDtoH(&back, block, 4) && back == 7 && !cuMemFree(block));
}

// expect nothing
// not checked nothing
SCENARIO(primary_context_ends_and_begins_again) {
    for (int round = 0; round < 3; round++) {
        use_and_free(allocate_in_primary_context());
        REQUIRE(!cuCtxSetCurrent(nullptr) && !cuDevicePrimaryCtxRelease(0));
    }
}

// expect nothing
// not checked nothing
SCENARIO(primary_context_outlives_one_release) {
    CUdeviceptr first = allocate_in_primary_context();
    use_and_free(allocate_in_primary_context());
    REQUIRE(!cuDevicePrimaryCtxRelease(0));
    use_and_free(first);
}

// expect use-after-free: cuDevicePrimaryCtxRelease
SCENARIO(block_outlives_its_primary_context) {
    CUdeviceptr block = allocate_in_primary_context();
    cuDevicePrimaryCtxRelease(0);
    CUcontext context;
    REQUIRE(!cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    int value = 0;
    cuMemcpyDtoH(&value, block, 4); // @site
}

static void download_rows(size_t host_size) {
    CUDA_MEMCPY2D copy = {};
    copy.srcMemoryType = CU_MEMORYTYPE_DEVICE;
    copy.srcDevice = allocate_in_primary_context();
    copy.srcPitch = 512;
    copy.dstMemoryType = CU_MEMORYTYPE_HOST;
    copy.dstHost = malloc(host_size);
    copy.dstPitch = 100;
    copy.WidthInBytes = 80;
    copy.Height = 3;
    REQUIRE(!cuMemcpy2D(&copy)); // @site
}

// expect copy-overrun: `cuMemcpy2D` writes 280 bytes; only 279
SCENARIO(rows_overrun) { download_rows(279); }

// expect nothing
// not checked nothing
SCENARIO(rows_fit) { download_rows(280); }

// expect nothing
// not checked what `cuMemGetInfo` did
SCENARIO(obsolete_form_is_called) {
    allocate_in_primary_context();
    auto obsolete = (CUresult(*)(unsigned *, unsigned *))dlsym(RTLD_DEFAULT, "cuMemGetInfo");
    unsigned free, total;
    keep((void *)(long)obsolete(&free, &total));
}
