// Stands in for NVIDIA's driver, and for its PTX compiler. It runs nothing, and prints what it is asked
// to compile, load and launch. Its "machine code" is an empty ELF header and then the PTX.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HEADER = 64, ATTRIBUTES = 16, MOST_THREADS = 0, REGISTERS = 4, PTX_TARGET = 5, CARVEOUT = 9 };

struct function {
    char *module;
    char name[256];
    int attributes[ATTRIBUTES];
};

static char *assembled(const char *ptx) {
    char *code = calloc(HEADER + strlen(ptx) + 1, 1);
    memcpy(code, "\177ELF\2\1\1", 7);
    strcpy(code + HEADER, ptx);
    return code;
}

static int is_copy(const char *ptx) { return strstr(ptx, "cuwhy_links") != NULL; }

// Each check has a state of two words.
static int checks_in(const char *ptx) { return atoi(strstr(ptx, "cuwhy_states[") + 13) / 2; }

int nvPTXCompilerCreate(char **compiler, size_t size, const char *ptx) { return !(*compiler = assembled(ptx)); }
int nvPTXCompilerCompile(char *compiler, int count, const char **options) { return 0; }
int nvPTXCompilerGetCompiledProgramSize(char *compiler, size_t *size) {
    return !(*size = HEADER + strlen(compiler + HEADER) + 1);
}
int nvPTXCompilerGetCompiledProgram(char *compiler, char *code) {
    return !memcpy(code, compiler, HEADER + strlen(compiler + HEADER) + 1);
}

int cuLinkCreate_v2(unsigned count, int *names, void **values, char ***linker) { return !(*linker = malloc(8)); }
int cuLinkAddData_v2(char **linker, int is_ptx, const char *source) {
    puts(is_ptx ? "compile" : "link");
    return !(*linker = assembled(is_ptx ? source : source + HEADER));
}
int cuLinkComplete(char **linker, char **code, size_t *size) {
    *code = *linker;
    return nvPTXCompilerGetCompiledProgramSize(*code, size);
}

int cuModuleLoadData(char **module, const char *image) {
    *module = strdup(image[0] == '\177' ? image + HEADER : image);
    puts(is_copy(*module) ? "load copy" : "load original");
    return 0;
}

int cuModuleGetFunction(struct function **function, char *module, const char *name) {
    *function = calloc(1, sizeof **function);
    (*function)->module = module;
    strncpy((*function)->name, name, 255);
    (*function)->attributes[MOST_THREADS] = 1024;
    (*function)->attributes[REGISTERS] = 64;
    (*function)->attributes[PTX_TARGET] = 80;
    return 0;
}

int cuLaunchKernel(struct function *function) {
    int checks = is_copy(function->module) ? checks_in(function->module) : 0;
    printf("launch %s: %d checks, carve-out %d\n", function->name, checks, function->attributes[CARVEOUT]);
    return 0;
}

int cuFuncGetName(const char **name, struct function *function) { return !(*name = function->name); }
int cuFuncGetModule(char **module, struct function *function) { return !(*module = function->module); }
int cuFuncGetAttribute(int *value, int name, struct function *function) {
    *value = function->attributes[name % ATTRIBUTES];
    return 0;
}
int cuFuncSetAttribute(struct function *function, int name, int value) {
    function->attributes[name % ATTRIBUTES] = value;
    return 0;
}

// Every kernel takes three words.
int cuFuncGetParamInfo(struct function *function, size_t index, size_t *offset, size_t *size) {
    *offset = 8 * index;
    *size = 8;
    return index >= 3;
}

int cuMemAlloc_v2(void **start, size_t size) {
    *start = mmap(NULL, size + 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return 0;
}

// Compute capability 8.0.
int cuDeviceGetAttribute(int *value, int name) {
    *value = name == 75 ? 8 : 0;
    return 0;
}

#define GIVES(name, value)                                                                                             \
    int name(uint64_t *answer) {                                                                                       \
        *answer = value;                                                                                               \
        return 0;                                                                                                      \
    }
#define RETURNS(name, status)                                                                                          \
    int name(void) { return status; }

GIVES(cuCtxGetCurrent, 0x100);
GIVES(cuCtxGetDevice, 0);
GIVES(cuCtxGetLimit, 1024);
GIVES(cuEventCreate, 0x200);
GIVES(cuStreamCreate, 0x300);
GIVES(cuModuleGetGlobal_v2, 0x1000);
GIVES(cuMemHostGetDevicePointer_v2, 0x2000);
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessor, 1);
RETURNS(cuKernelGetLibrary, 400);
RETURNS(cuKernelGetFunction, 400);
RETURNS(cuPointerGetAttribute, 1);
RETURNS(cuMemAddressReserve, 1);
RETURNS(cuLinkDestroy, 0);
RETURNS(cuMemFree_v2, 0);
RETURNS(cuMemsetD8Async, 0);
RETURNS(cuMemcpyHtoDAsync_v2, 0);
RETURNS(cuMemHostRegister_v2, 0);
RETURNS(cuStreamIsCapturing, 0);
RETURNS(cuStreamSynchronize, 0);
RETURNS(cuThreadExchangeStreamCaptureMode, 0);
RETURNS(cuCtxSetLimit, 0);
RETURNS(cuCtxRecordEvent, 0);
RETURNS(cuEventQuery, 0);
RETURNS(cuMemAddressFree, 0);
RETURNS(cuStreamQuery, 0);
RETURNS(cuStreamGetFlags, 0);
RETURNS(cuDevicePrimaryCtxGetState, 0);
RETURNS(cuMemsetD8_v2, 0);
