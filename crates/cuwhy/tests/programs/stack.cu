#include "scenario.h"
#include <alloca.h>
#include <csignal>
#include <pthread.h>
#include <unistd.h>

// expect stack-overflow: `samples` (64.0 MiB); no CUDA call had run
SCENARIO(fixed_array) {
    float samples[1 << 24]; // @cause
    float *on_device;
    cudaMalloc(&on_device, sizeof samples);
    keep(samples);
}

// expect stack-overflow: `left`; `right`; `bytes` is also a byte count in cudaMalloc
SCENARIO(bytes_as_length) {
    long bytes = sizeof(double) * unknown(80000);
    double left[bytes];  // @cause
    double right[bytes]; // @cause
    void *on_device;
    cudaMalloc(&on_device, bytes);
    keep(left);
    keep(right);
}

// expect stack-overflow: `first`
SCENARIO(later_array_is_not_blamed) {
    char first[unknown(9 << 20)]; // @cause
    keep(first);
    char second[unknown(16)];
    keep(second);
}

// expect stack-overflow: alloca
SCENARIO(large_alloca) {
    void *scratch = alloca(unknown(20 << 20)); // @cause
    keep(scratch);
}

OPAQUE void inner_step() {
    int inner[1 << 20];
    keep(inner);
}

// expect stack-overflow: `outer` (5.0 MiB); `inner` (4.0 MiB)
SCENARIO(two_frames_together) {
    char outer[5 << 20]; // @cause
    keep(outer);
    inner_step();
    keep(outer);
}

struct Mesh {
    float vertices[3 << 20];
};

// expect stack-overflow: `mesh` (12.0 MiB)
SCENARIO(large_struct) {
    static char not_on_the_stack[64 << 20];
    Mesh mesh; // @cause
    keep(&mesh);
    keep(not_on_the_stack);
}

static void *worker(void *) {
    char tile[300 << 10]; // @cause
    for (long i = sizeof tile - 1; i >= 0; i--) ((volatile char *)tile)[i] = 1;
    keep(tile);
    return nullptr;
}

// expect stack-overflow: `tile`; 256.0 KiB; not the main thread
SCENARIO(small_thread_stack) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    pthread_attr_setguardsize(&attributes, 128 << 10);
    pthread_t thread;
    pthread_create(&thread, &attributes, worker, nullptr);
    pthread_join(thread, nullptr);
}

OPAQUE void descend(long level) {
    char slab[1 << 20]; // @cause
    keep(slab);
    if (level > 0) descend(level - 1);
    keep(slab);
}

// expect stack-overflow: `slab`; nested calls
SCENARIO(few_large_calls) { descend(unknown(20)); }

OPAQUE long count_down(long n) {
    if (n == 0) return 0;
    return unknown(count_down(n - 2)); // @cause
}

// expect runaway-recursion: `count_down` keeps calling itself
SCENARIO(misses_its_base_case) { count_down(unknown(7)); }

long pong(long);
OPAQUE long ping(long n) { return n < 0 ? 0 : unknown(pong(n + 1)); } // @cause
OPAQUE long pong(long n) { return n < 0 ? 0 : unknown(ping(n + 1)); } // @cause

// expect runaway-recursion: `ping`; `pong`; each other
SCENARIO(mutual_recursion) { ping(unknown(0)); }

OPAQUE void fill_grid() {
    int grid[2048][2048]; // @cause
    keep(grid);
}

// expect stack-overflow: `grid` (16.0 MiB)
SCENARIO(handler_has_no_stack) {
    signal(SIGSEGV, [](int) { _exit(1); });
    fill_grid();
}

// expect nothing
SCENARIO(array_that_fits) {
    char large[7 << 20];
    memset(large, 1, sizeof large);
    keep(large);
}
