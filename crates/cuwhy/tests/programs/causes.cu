// Crashes on the CPU whose cause lies elsewhere. They run in the emulator, and are recorded on a GPU.
#include "scenario.h"
#include <cassert>
#include <cwchar>
#include <new>
#include <pthread.h>
#include <stdexcept>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

__global__ void add(int *cells, int amount) { cells[threadIdx.x] += amount; }

OPAQUE void reserve_on_host(float *buffer, size_t bytes) { // @cause
    buffer = (float *)malloc(bytes);
    keep(buffer);
}

// expect null-pointer: `samples` is still NULL; its own copy
// only debug gpu
SCENARIO(malloc_into_a_copy) {
    float *samples = NULL;
    reserve_on_host(samples, 400);
    *(volatile float *)samples = 1; // @site
}

OPAQUE void reserve_on_device(size_t count, int *cells) { // @cause
    REQUIRE(!cudaMalloc(&cells, count * sizeof(int)));
}

// expect null-pointer: `board` is still NULL
// only debug gpu
SCENARIO(kernel_gets_the_unset_pointer) {
    int *board = nullptr;
    reserve_on_device(32, board);
    add<<<1, 32>>>(board, 1);
    cudaDeviceSynchronize();
}

OPAQUE void release(void *staging) {
    cudaFreeHost(staging); // @cause
    keep(staging);
}

// expect use-after-free: `staging`; pinned host memory
SCENARIO(pinned_memory_after_its_release) {
    volatile int *staging;
    cudaMallocHost((void **)&staging, 8 << 20);
    release((void *)staging);
    staging[5] = 1; // @site
}

struct Node {
    Node *next;
    long value;
};

// expect use-after-free: reads through `node`
// only debug
SCENARIO(list_is_walked_while_it_is_freed) {
    Node *head = nullptr;
    for (int i = 0; i < 3; i++) head = new Node{head, i};
    Node *node = head;
    delete node;           // @cause
    node->next->value = 1; // @site
}

// expect use-after-free: the event; has been destroyed
SCENARIO(event_after_its_destruction) {
    cudaEvent_t done;
    cudaEventCreate(&done);
    cudaEventDestroy(done); // @cause
    cudaEventRecord(done);  // @site
    keep(done);
}

// expect use-after-free: `cudaMemcpy` is given `cells`; releases all
SCENARIO(copy_after_a_reset) {
    int *cells, host[8];
    cudaMalloc(&cells, sizeof host);
    cudaDeviceReset();                                            // @cause
    cudaMemcpy(host, cells, sizeof host, cudaMemcpyDeviceToHost); // @site
    keep(host);
}

// expect nothing
SCENARIO(release_after_a_reset) {
    int *cells;
    cudaMalloc(&cells, 64);
    cudaDeviceReset();
    cudaFree(cells);
    keep(cells);
}

// expect double-free: `alias`; first released here
SCENARIO(freed_through_two_pointers) {
    char *text = (char *)malloc(40), *alias = (char *)unknown((long)text);
    free(text);
    free(alias); // @cause @site
    keep(nullptr);
}

struct Field {
    float *values;
    Field() { cudaMalloc(&values, 64); }
    ~Field() { cudaFree(values); } // @site
};

// expect double-free: two `Field` objects; = delete
// only debug gpu
SCENARIO(owner_is_copied) {
    Field first;
    Field second = first; // @cause
    keep(&second);
}

// expect mismatched-free: 16 bytes into
SCENARIO(middle_of_a_block_is_freed) {
    int *row = (int *)calloc(10, sizeof(int));
    free(row + unknown(4)); // @cause @site
    keep(nullptr);
}

// expect copy-direction: its destination `host` is host memory; swap
SCENARIO(operands_are_swapped) {
    float *host = (float *)calloc(16, 4), *device;
    cudaMalloc(&device, 64);
    cudaMemcpy(host, device, 64, cudaMemcpyHostToDevice); // @cause @site
    keep(host);
}

__constant__ float weights[4];

// expect device-symbol-on-host: `weights`; cudaMemcpyToSymbol
SCENARIO(plain_copy_to_a_symbol) {
    float host[4] = {1, 2, 3, 4};
    cudaMemcpy(weights, host, sizeof host, cudaMemcpyHostToDevice); // @cause @site
    keep(host);
}

__device__ long *totals;

// expect device-symbol-on-host: the CPU reads `totals`
SCENARIO(device_variable_read_by_the_cpu) {
    long *storage;
    cudaMalloc(&storage, 64);
    cudaMemcpyToSymbol(totals, &storage, sizeof storage);
    printf("%ld\n", totals[1]); // @cause @site
}

// expect size-overflow: asks for -; in 32 bits
SCENARIO(int_product_turns_negative) {
    int rows = unknown(30000), bytes = rows * rows * 4; // @cause
    float *matrix = (float *)malloc(bytes);
    keep(nullptr);
    *(volatile float *)matrix = 0; // @site
}

// expect size-overflow: wrapped round; in 32 bits
// only debug
SCENARIO(unsigned_product_wraps) {
    int side = unknown(32800);
    unsigned bytes = side * side * sizeof(float); // @cause
    float *image = (float *)malloc(bytes);
    for (long i = 0; i < (long)side * side; i++) image[i] = 0; // @site
    keep(image);
}

// expect bad-argument: the value of `grid`; needs its address
SCENARIO(address_is_not_taken) {
    float *grid = (float *)unknown(0);
    cudaMalloc((void **)grid, 64); // @cause @site
    keep(&grid);
}

// expect bad-argument: entry 1 of `arguments`
SCENARIO(launch_argument_is_a_value) {
    int *cells;
    cudaMalloc(&cells, 128);
    void *arguments[] = {&cells, (void *)7};                                 // @cause
    cudaLaunchKernel((void *)add, dim3(1), dim3(32), arguments, 0, nullptr); // @site
    keep(arguments);
}

// expect host-out-of-bounds: of `wave`; sizeof(double)
// only debug gpu
SCENARIO(count_is_taken_for_bytes) {
    long count = unknown(1 << 28);
    double *wave = (double *)malloc(count);       // @cause
    for (long i = 0; i < count; i++) wave[i] = i; // @site
    keep(wave);
}

// expect host-out-of-bounds: element 3 of `nodes`, which has only 3
// only debug
SCENARIO(loop_includes_the_count) {
    int count = unknown(3);
    Node **nodes = (Node **)malloc(count * sizeof(Node *));
    for (int i = 0; i < count; i++) nodes[i] = new Node{};
    for (int i = 0; i <= count; i++) { // @cause
        nodes[i]->value = i;           // @site
    }
}

OPAQUE void fill(int *cells, int count) {
    wmemset((wchar_t *)cells, -1, count); // Its writes are not followed.
}

// expect host-out-of-bounds: a block of 6,000 bytes; only noticed here
// no cause
SCENARIO(heap_records_are_overwritten) {
    int *cells = (int *)malloc(6000);
    void *after = malloc(6000);
    fill(cells, unknown(1520));
    keep(after);
    free(cells); // @site
    keep(nullptr);
}

struct Plan {
    char name[24];
    Node *steps;
};

// expect uninitialized-pointer: `plan->steps`; probably nothing
// only debug
SCENARIO(member_is_never_set) {
    void *old = memset(malloc(sizeof(Plan)), 'x', sizeof(Plan));
    free(old);
    Plan *plan = (Plan *)malloc(sizeof(Plan)); // @cause
    plan->steps->value = 1;                    // @site
}

struct Job {
    int number;
    FILE *log;
};

OPAQUE void begin(Job *job) { job->log = fopen("/no/such/folder/log", "w"); } // @cause

// expect null-pointer: `job.log`; this returned NULL
// only debug
SCENARIO(failed_fopen_is_kept_in_a_member) {
    Job job;
    begin(&job);
    fputs("started", job.log); // @site
}

struct Shape {
    __host__ __device__ virtual int corners() const { return 4; }
};

__global__ void construct(void *place) {
    new (place) Shape(); // @cause
}

// expect wrong-side-vtable: constructed on the GPU
SCENARIO(virtual_call_on_a_kernels_object) {
    Shape *shape;
    cudaMallocManaged(&shape, sizeof(Shape));
    construct<<<1, 1>>>(shape);
    cudaDeviceSynchronize();
    printf("%d\n", shape->corners()); // @site
}

// expect use-after-fork: forked after CUDA had started; had started CUDA
SCENARIO(child_allocates) {
    int status, *cells;
    cudaFree(nullptr);
    if (fork() == 0) {                     // @cause
        _exit(cudaMalloc(&cells, 64) > 0); // @site
    }
    wait(&status);
    exit(WEXITSTATUS(status));
}

// expect nothing
SCENARIO(child_leaves_cuda_alone) {
    cudaFree(nullptr);
    if (fork() == 0) _exit(0);
    wait(nullptr);
}

struct Pool {
    void *memory = nullptr;
    ~Pool() {
        if (memory && cudaFree(memory) != cudaSuccess) abort();
    }
};
Pool pool; // @cause

// expect teardown-order: `pool` calls `cudaFree` after
SCENARIO(global_outlives_cuda) { cudaMalloc(&pool.memory, 64); }

// expect uncaught-exception: `std::out_of_range`; which is 9
SCENARIO(exception_from_the_library) {
    std::vector<int> cells(3);
    keep(&cells.at(unknown(9))); // @cause @site
}

// expect host-assert: `assert(count > 0)` failed; `count` is -2
SCENARIO(assert_on_the_cpu) {
    int count = unknown(-2);
    assert(count > 0); // @site
}

static void *wait_for_ever(void *) { return pause(), nullptr; }

OPAQUE void *work_in_a_large_frame(void *) {
    char scratch[3 << 19]; // @cause
    keep(scratch);
    cudaFree(nullptr);
    keep(scratch);
    return nullptr;
}

static void *wait_then_work(void *barrier) {
    pthread_barrier_wait((pthread_barrier_t *)barrier);
    return work_in_a_large_frame(nullptr);
}

// The idle thread's stack is mapped just below the worker's.
// expect stack-overflow: `scratch`; did not crash
// only debug optimised
SCENARIO(frame_jumps_over_the_guard) {
    pthread_attr_t attributes;
    pthread_barrier_t barrier;
    pthread_t worker, idle;
    pthread_barrier_init(&barrier, nullptr, 2);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 20);
    pthread_create(&worker, &attributes, wait_then_work, &barrier);
    pthread_create(&idle, &attributes, wait_for_ever, nullptr);
    pthread_barrier_wait(&barrier);
    pthread_join(worker, nullptr);
}

// expect ignored-failure: `cudaMalloc` failed
// only debug optimised
SCENARIO(failed_allocation_leaves_a_host_address) {
    float host[16] = {}, *device = host;
    cudaMalloc(&device, 1l << 50); // @cause
    cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice);
    keep(host);
}
