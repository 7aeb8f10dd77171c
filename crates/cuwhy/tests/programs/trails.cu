// Bugs whose cause lies far from the fault, each beside a look-alike that must get another answer.
#include "scenario.h"
#include <csetjmp>
#include <csignal>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

template <typename T> OPAQUE static T *allocate(size_t count) {
    T *values;
    cudaMalloc(&values, count * sizeof(T));
    return values;
}

__global__ void clear(int *cells, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) cells[i] = 0;
}

static void run_clear(int *cells, int count) {
    clear<<<(count + 63) / 64, 64>>>(cells, count);
    cudaDeviceSynchronize();
}

struct Volume {
    int *cells;
    int columns, rows, layers, layer_step;
};

__global__ void paint(Volume volume) {
    int layer_start = blockIdx.x * volume.layer_step;
    volume.cells[layer_start + threadIdx.y * volume.columns + threadIdx.x] = 1;
}

static void run_paint(const Volume &volume) {
    paint<<<volume.layers, dim3(volume.columns, volume.rows)>>>(volume);
    cudaDeviceSynchronize();
}

OPAQUE static Volume crooked_volume(int columns, int rows, int layers) {
    Volume volume = {allocate<int>(columns * rows * layers), columns, rows, layers, 0}; // @trail
    volume.layer_step = columns * columns;                                              // @cause
    return volume;
}

// expect kernel-out-of-bounds: `rows` (5) in place of `columns` (9)
// only debug gpu
SCENARIO(stride_is_made_in_a_helper) { run_paint(crooked_volume(unknown(9), unknown(5), unknown(7))); }

// The size is four times too small, which is also the size of an element. It has its `sizeof`, though.
// expect kernel-out-of-bounds: only 0 to 63
// no cause
// only debug gpu
SCENARIO(equal_numbers_are_no_cause) {
    int *cells = allocate<int>(unknown(64)); // @trail
    run_clear(cells, unknown(256));          // @trail
}

OPAQUE static size_t bytes_for(size_t count) {
    return count * sizeof(short); // @cause
}

// expect kernel-out-of-bounds: 4 in place of 2
// only debug gpu
SCENARIO(size_of_another_type) {
    int count = unknown(200), *cells;
    cudaMalloc(&cells, bytes_for(count));
    run_clear(cells, count);
}

__global__ void scatter(const int *places, int *cells) { cells[places[threadIdx.x]] = 1; }

static void run_scatter(const std::vector<int> &places, int count) {
    int *on_gpu = allocate<int>(places.size());
    cudaMemcpy(on_gpu, places.data(), places.size() * sizeof(int), cudaMemcpyHostToDevice);
    scatter<<<1, places.size()>>>(on_gpu, allocate<int>(count));
    cudaDeviceSynchronize();
}

// expect kernel-out-of-bounds: this -1 ends up in the index
SCENARIO(mark_for_none_is_uploaded) {
    std::vector<int> places = {0, 1, 2, 3};
    places[unknown(2)] = -1; // @cause
    run_scatter(places, 4);
}

__global__ void differences(const int *cells, int *changes, int sign) {
    int i = threadIdx.x;
    changes[i] = sign * (cells[i] - cells[i - 1]); // @cause
}

// expect kernel-out-of-bounds: element -1
SCENARIO(another_minus_one_is_innocent) {
    int sign = -1;
    differences<<<1, 32>>>(allocate<int>(32), allocate<int>(32), sign);
    cudaDeviceSynchronize();
}

__global__ void choose_places(int *places, int count) {
    int wanted = threadIdx.x * 2;
    places[threadIdx.x] = min(wanted, count); // @cause
}

// expect kernel-out-of-bounds: 1 less here
SCENARIO(earlier_kernel_makes_the_index) {
    int count = unknown(20), *places = allocate<int>(32);
    choose_places<<<1, 32>>>(places, count);
    scatter<<<1, 32>>>(places, allocate<int>(count));
    cudaDeviceSynchronize();
}

__global__ void stage(int count) {
    extern __shared__ int staged[];
    for (int i = threadIdx.x; i < count; i += blockDim.x) ((volatile int *)staged)[i] = i;
}

OPAQUE static void run_stage(int count) {
    static const size_t bytes = count * sizeof(int); // @cause
    stage<<<1, 32, bytes>>>(count);
    cudaDeviceSynchronize();
}

// expect kernel-out-of-bounds: `static`
// only debug gpu
SCENARIO(static_keeps_the_first_size) {
    run_stage(unknown(40));
    run_stage(unknown(90));
}

__global__ void transpose(int *cells, int columns, int rows) {
    if (threadIdx.x < columns && blockIdx.x < rows) cells[blockIdx.x * columns + threadIdx.x] = 1;
}

__global__ void fill_rows(int *cells, int columns) { cells[blockIdx.x * columns + threadIdx.x] = 1; }

// expect kernel-out-of-bounds: the grid and the block the other way round
// only debug gpu
SCENARIO(grid_and_block_are_swapped) {
    int columns = unknown(48), rows = unknown(6);
    int *cells = allocate<int>(columns * rows);
    fill_rows<<<columns, rows>>>(cells, columns); // @cause
    cudaDeviceSynchronize();
}

// expect nothing
SCENARIO(a_grid_that_is_too_large_may_be_guarded) {
    transpose<<<64, 64>>>(allocate<int>(48 * 6), 48, 6);
    REQUIRE(!cudaDeviceSynchronize());
}

// The following must get past each of these, for the cause to be found afterwards.

static sigjmp_buf landing;
static void jump_back(int) { siglongjmp(landing, 1); }
static void do_nothing(int) {}
OPAQUE static void fail() { throw 1; }
static void *idle(void *) { return nullptr; }

OPAQUE static int make_detours() {
    int result = unknown(100);
    try {
        fail();
    } catch (int) {
    }
    signal(SIGUSR1, do_nothing);
    raise(SIGUSR1);
    if (!sigsetjmp(landing, 1)) jump_back(0);
    pthread_t other;
    pthread_create(&other, nullptr, idle, nullptr);
    pthread_join(other, nullptr);
    if (fork() == 0) _exit(0);
    wait(nullptr);
    for (volatile long turn = 0; turn < 1000000; turn = turn + 1) {
    }
    return result;
}

// expect kernel-out-of-bounds: 1 less here
// only debug gpu
SCENARIO(trail_goes_on_after_detours) {
    int count = make_detours();
    int *cells = allocate<int>(count);
    int last = count + 1; // @cause
    run_clear(cells, last);
}

static void *clear_too_much(void *) {
    int count = unknown(100);
    int *cells = allocate<int>(count);
    int last = count + 1; // @cause
    run_clear(cells, last);
    return nullptr;
}

// expect kernel-out-of-bounds: 1 less here
// only debug gpu
SCENARIO(second_thread_is_followed) {
    pthread_t other;
    pthread_create(&other, nullptr, clear_too_much, nullptr);
    pthread_join(other, nullptr);
}

// Nothing in the followed turns is like what a late one does.
// expect kernel-out-of-bounds: `--deep`
// no cause
// only debug
SCENARIO(late_turn_is_skipped) {
    int places[4] = {0, 1, 2, 3};
    for (int turn = 0; turn < 20000; turn++) {
        if (turn == 19000) places[1] = -1;
    }
    run_scatter(std::vector<int>(places, places + 4), 4);
}

__global__ void mark_rows(char *rows, size_t pitch) { rows[blockIdx.x * pitch + threadIdx.x] = 1; }

// expect kernel-out-of-bounds: `narrow_pitch`
// only debug gpu
SCENARIO(pitch_of_another_image) {
    char *wide, *narrow;
    size_t wide_pitch, narrow_pitch;
    cudaMallocPitch(&wide, &wide_pitch, 1500, 10);
    cudaMallocPitch(&narrow, &narrow_pitch, 100, 10);
    mark_rows<<<10, 100>>>(wide, wide_pitch);
    mark_rows<<<10, 100>>>(narrow, wide_pitch); // @cause
    cudaDeviceSynchronize();
}

struct Store {
    int *cells = nullptr;

    OPAQUE void renew(int count) {
        int *larger = allocate<int>(count);
        cudaFree(cells);
        cells = larger;
    }
};

// expect use-after-free: this copy of the pointer
// only debug gpu
SCENARIO(copy_outlives_a_replacement) {
    Store store;
    store.renew(64);
    int *kept = store.cells; // @cause
    store.renew(128);
    run_clear(kept, 64);
}

// expect use-after-free: released here
SCENARIO(release_without_a_replacement) {
    int *cells = allocate<int>(64);
    int *kept = cells;
    cudaFree(cells); // @cause
    run_clear(kept, 64);
}

static int *board;

OPAQUE static void make_board() {
    int *board;
    cudaMalloc(&board, 256); // @cause
}

// expect null-pointer: hides the one that is used
// only debug gpu
SCENARIO(local_hides_a_global) {
    make_board();
    run_clear(board, 64);
}

OPAQUE static int blocks_rounded_down(int count) {
    return count / 64; // @cause
}

// expect invalid-launch: this division leaves 0
// only debug gpu
SCENARIO(grid_is_rounded_down) { clear<<<blocks_rounded_down(unknown(40)), 64>>>(allocate<int>(40), 40); }

OPAQUE static int blocks_rounded_up(int count) { return (count + 63) / 64; }

// expect invalid-launch: skip the launch
// only debug gpu
SCENARIO(there_is_no_work) {
    int count = unknown(0);
    clear<<<blocks_rounded_up(count), 64>>>(allocate<int>(1), count); // @cause
}

OPAQUE static int *piece_of(int *pool, long start) {
    return pool - start; // @cause
}

// expect kernel-out-of-bounds: `+` in place of `-`
// only debug gpu
SCENARIO(piece_lies_before_its_pool) { run_clear(piece_of(allocate<int>(500), unknown(70)), 60); }

OPAQUE static void demand_room(long used) {
    if (used > 100) throw used; // @site
}

// expect uncaught-exception: thrown here
// no cause
// only debug gpu
SCENARIO(own_throw_is_no_cause) {
    long used = unknown(12) * 9; // @trail
    demand_room(used);
}
