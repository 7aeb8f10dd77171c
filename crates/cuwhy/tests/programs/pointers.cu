#include "scenario.h"
#include <cassert>
#include <csetjmp>
#include <csignal>
#include <stdexcept>
#include <sys/mman.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

// expect uninitialized-pointer: `cells`; row pointers
SCENARIO(flat_block_as_rows) {
    long side = unknown(32);
    float **cells = (float **)malloc(side * side * sizeof(float)); // @cause
    keep(cells);
    for (int y = 0; y < side; y++)
        for (int x = 0; x < side; x++) cells[y][x] = x; // @site
    keep(cells);
}

OPAQUE double trace(double **matrix, int n) {
    double sum = 0;
    for (int i = 0; i < n; i++) sum += matrix[i][i]; // @site
    return sum;
}

// expect uninitialized-pointer: `matrix`; `new`
SCENARIO(numbers_read_as_rows) {
    double *flat = new double[400]; // @cause
    for (int i = 0; i < 400; i++) flat[i] = 1.5;
    printf("%g\n", trace((double **)flat, unknown(20)));
}

// expect null-pointer: NULL
SCENARIO(one_row_is_missing) {
    long count = unknown(32);
    int **rows = (int **)calloc(count, sizeof(int *));
    for (int i = 0; i < count - 1; i++) rows[i] = (int *)malloc(64);
    keep(rows);
    for (int i = 0; i < count; i++) rows[i][0] = i; // @site
    keep(rows);
}

OPAQUE void litter() {
    char junk[512];
    memset(junk, 0x5a, sizeof junk);
    keep(junk);
}

OPAQUE void use_unset() {
    int *totals;   // @cause
    totals[3] = 1; // @site
}

// expect uninitialized-pointer: `totals`
// only debug bare
SCENARIO(never_set) {
    litter();
    use_unset();
}

// expect null-pointer: `huge`; this returned NULL; 1.0 EiB
SCENARIO(malloc_fails) {
    char *huge = (char *)malloc(unknown(1L << 60)); // @cause
    huge[100] = 1;                                  // @site
    keep(huge);
}

// expect null-pointer: `file`; this returned NULL; `fread`; fourth argument
SCENARIO(missing_file) {
    char header[16];
    FILE *file = fopen("/no/such/file", "rb");           // @cause
    keep((void *)fread(header, 1, sizeof header, file)); // @site
    fclose(file);
}

// expect null-pointer: `source`; `memcpy`; second argument
// only debug probing bare
SCENARIO(null_given_to_memcpy) {
    char *source = (char *)unknown(0), copy[64];
    memcpy(copy, source, unknown(sizeof copy)); // @site
    keep(copy);
}

OPAQUE void clear_first(float *values) { values[0] = 0; } // @site

// expect null-pointer: `values`
// only debug bare
SCENARIO(null_through_a_parameter) {
    float *weights = NULL; // @cause
    clear_first(weights);
}

struct Layer {
    long width;
    float *bias;
};

// expect null-pointer: `layer->bias`
SCENARIO(null_member) {
    Layer *layer = new Layer();
    keep(layer);
    layer->bias[2] = 1; // @site
    keep(layer);
}

// expect null-pointer: calls through
SCENARIO(null_function) {
    void (*callback)() = (void (*)())unknown(0);
    callback(); // @site
    keep(nullptr);
}

// expect division-by-zero: is 0
SCENARIO(no_threads) {
    int threads = unknown(0);
    unknown((int)unknown(100) / threads); // @site
}

// expect unexplained-crash: 0x123456789000
SCENARIO(wild_pointer) {
    *(volatile int *)unknown(0x123456789000) = 1; // @site
}

// expect unexplained-crash: read-only
SCENARIO(string_literal) {
    *(volatile char *)unknown((long)"text") = 1; // @site
}

// expect host-assert: unknown(1) == 2
SCENARIO(failed_assert) { assert(unknown(1) == 2); }

// expect unexplained-crash: SIGILL
SCENARIO(illegal_instruction) { asm volatile("ud2"); }

// expect unexplained-crash: SIGBUS
SCENARIO(past_the_end_of_a_file) {
    *(volatile char *)mmap(nullptr, 4096, PROT_WRITE, MAP_SHARED, fileno(tmpfile()), 0) = 1; // @site
}

OPAQUE void crash() { *(volatile int *)unknown(0) = 1; }

// expect null-pointer: own handler
SCENARIO(handler_exits) {
    signal(SIGSEGV, [](int) { exit(0); });
    crash();
}

// expect null-pointer: own handler
SCENARIO(handler_aborts) {
    signal(SIGSEGV, [](int) { abort(); });
    crash();
}

// expect null-pointer: own handler
SCENARIO(handler_raises_again) {
    signal(SIGSEGV, [](int number) { signal(number, SIG_DFL), raise(number); });
    crash();
}

// expect null-pointer: NULL
SCENARIO(in_a_thread) { std::thread(crash).join(); }

// expect null-pointer: a process that the command started; 2 other processes
SCENARIO(in_three_children) {
    for (int i = 0; i < 3; i++) {
        if (fork() == 0) crash();
        wait(nullptr);
    }
}

static char *guarded;

// expect nothing
SCENARIO(handler_resolves_the_fault) {
    guarded = (char *)mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, [](int) { mprotect(guarded, 4096, PROT_WRITE); });
    for (int i = 0; i < 50; i++) {
        *(volatile char *)guarded = 1;
        mprotect(guarded, 4096, PROT_NONE);
    }
}

static sigjmp_buf recovery;

// expect nothing
SCENARIO(handler_jumps_away) {
    signal(SIGSEGV, [](int) { siglongjmp(recovery, 1); });
    if (sigsetjmp(recovery, 1) == 0) crash();
    exit(0);
}

// expect nothing
SCENARIO(caught_exception) {
    try {
        keep(new char[unknown(1L << 60)]);
        exit(3);
    } catch (const std::bad_alloc &) {
    }
}
