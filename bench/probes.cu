// Programs that measure cuwhy's fixed costs. They need no GPU.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <dlfcn.h>

// Stamps the time at which the crash is about to come.
static void stamp() {
    timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    printf("%ld.%09ld\n", now.tv_sec, now.tv_nsec);
    fflush(stdout);
}

static void large_array() {
    volatile float image[1 << 24];
    image[0] = 1;
    printf("%g\n", image[0]);
}

static long recurse(long depth) { return depth < 0 ? 0 : 1 + recurse(depth + 1); }

int main(int argc, char **argv) {
    auto is = [&](const char *name) { return argc > 1 && strcmp(argv[1], name) == 0; };
    int devices;
    if (is("start")) return 0;
    if (is("libraries") && argc > 2) {
        for (int i = 0; i < atoi(argv[2]); i++) {
            char name[32];
            snprintf(name, sizeof name, "./%d.so", i);
            if (!dlopen(name, RTLD_NOW)) return 1;
        }
        return 0;
    }
    if (is("calls")) {
        long failures = 0;
        for (long i = 0; i < 10000000; i++) {
            failures += cudaGetDevice(&devices) != cudaSuccess;
            free(malloc(16 + i % 1000));
        }
        printf("%ld\n", failures);
        return 0;
    }
    if (cudaGetDeviceCount(&devices) != cudaSuccess) devices = 0;
    stamp();
    if (is("large-array")) large_array();
    if (is("recursion")) return recurse(0) > 0;
    if (is("flat-block")) return ((int **)calloc(256, sizeof(int)))[1][2];
    return 2;
}
