// Work that nothing orders, and unset values, each beside correct code that looks like it. Each is run in the emulator,
// and what cuwhy saw of it on a GPU is replayed.
#include "scenario.h"
#include <vector>

static int *allocated(size_t count) {
    int *values;
    REQUIRE(!cudaMalloc(&values, count * sizeof(int)));
    return values;
}
static void finish() { REQUIRE(cudaDeviceSynchronize() == cudaSuccess); }

__global__ void fill(int *values, int first) { values[threadIdx.x] = first + threadIdx.x; }
__global__ void twice(int *to, const int *from) { to[threadIdx.x] = 2 * from[threadIdx.x]; }

// expect uninitialized-value: the CPU reads a result that was worked out from GPU memory
SCENARIO(result_of_unset_input) {
    int *results = allocated(32), host[32];
    twice<<<1, 32>>>(results, allocated(32)); // @cause
    cudaMemcpy(host, results, sizeof host, cudaMemcpyDeviceToHost);
    printf("%d\n", host[0] != 0); // @site
}

// expect nothing
SCENARIO(unset_part_is_only_copied) {
    int *input = allocated(32), *results = allocated(32);
    std::vector<int> host(32);
    fill<<<1, 20>>>(input, 1);
    twice<<<1, 32>>>(results, input);
    cudaMemcpy(host.data(), results, 32 * sizeof(int), cudaMemcpyDeviceToHost);
    std::vector<int> copy = host;
    for (int i = 0; i < 20; i++) REQUIRE(copy[i] == 2 * (i + 1));
}

__global__ void count_positive(int *count, const int *values) {
    if (values[threadIdx.x] > 0) atomicAdd(count, 1); // @site
}

// expect uninitialized-value: in a test; only the first 32 bytes of 128
SCENARIO(fill_falls_short) {
    int *values = allocated(32), *count = allocated(1);
    cudaMemset(count, 0, sizeof(int));
    cudaMemset(values, 0, 32); // @cause
    count_positive<<<1, 32>>>(count, values), finish();
}

// expect uninitialized-value: host memory that was never set; `calloc`
// only debug
SCENARIO(upload_of_unset_memory) {
    int *earlier = (int *)malloc(2048), *count = allocated(1), *values = allocated(512);
    memset(earlier, 1, 2048);
    keep(earlier), free(earlier);
    int *host = (int *)malloc(2048); // @cause
    for (int i = 0; i < 100; i++) host[i] = i;
    cudaMemset(count, 0, sizeof(int));
    cudaMemcpy(values, host, 2048, cudaMemcpyHostToDevice);
    count_positive<<<1, 512>>>(count, values), finish();
}

__global__ void through_a_table(int *values, int count) {
    __shared__ int table[32];
    if (threadIdx.x < count) table[threadIdx.x] = threadIdx.x;
    __syncthreads();
    values[32 + threadIdx.x] = values[table[31 - threadIdx.x] & 31]; // @site
}

// expect uninitialized-value: in an address; a part of `table`
// no cause
SCENARIO(unset_shared_index) {
    int *values = allocated(64);
    cudaMemset(values, 0, 64 * sizeof(int));
    through_a_table<<<1, 32>>>(values, 30), finish();
}

struct Pair {
    cudaStream_t first, second;
    cudaEvent_t done;
    explicit Pair(unsigned flags) {
        cudaStreamCreateWithFlags(&first, flags);
        cudaStreamCreateWithFlags(&second, flags);
        cudaEventCreate(&done);
    }
    void order() {
        cudaEventRecord(done, first);
        cudaStreamWaitEvent(second, done);
    }
};

// expect stream-race: kernel `twice` reads memory that kernel `fill` may still be writing; cudaStreamWaitEvent
SCENARIO(two_streams_with_no_event) {
    Pair streams(cudaStreamDefault);
    int *values = allocated(64);
    fill<<<1, 32, 0, streams.first>>>(values, 1);
    twice<<<1, 32, 0, streams.second>>>(values + 32, values); // @cause
    finish();
}

// expect nothing
SCENARIO(streams_that_are_ordered_or_apart) {
    Pair streams(cudaStreamDefault);
    int *values = allocated(64);
    fill<<<1, 32, 0, streams.first>>>(values, 1);
    fill<<<1, 32, 0, streams.second>>>(values + 32, 2);
    streams.order();
    twice<<<1, 32, 0, streams.second>>>(values + 32, values);
    // The default stream waits for both, and they wait for it.
    twice<<<1, 32>>>(values, values + 32);
    fill<<<1, 32, 0, streams.first>>>(values + 32, 3);
    cudaStreamSynchronize(streams.first);
    fill<<<1, 64, 0, streams.second>>>(values, 4);
    finish();
}

// expect stream-race: `cudaMemcpy` reads memory; the default stream
SCENARIO(default_stream_does_not_wait) {
    Pair streams(cudaStreamNonBlocking);
    int *values = allocated(32), host[32];
    fill<<<1, 32, 0, streams.first>>>(values, 1);
    cudaMemcpy(host, values, sizeof host, cudaMemcpyDeviceToHost); // @cause
    finish();
}

// expect stream-race: `cudaFreeAsync` releases memory
SCENARIO(released_in_another_stream) {
    Pair streams(cudaStreamNonBlocking);
    int *values;
    cudaMallocAsync(&values, 128, streams.first);
    streams.order();
    fill<<<1, 32, 0, streams.second>>>(values, 1);
    cudaFreeAsync(values, streams.first); // @cause
    finish();
}

static void run_as_graph(bool is_ordered) {
    Pair streams(cudaStreamNonBlocking);
    int *values = allocated(64);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamBeginCapture(streams.first, cudaStreamCaptureModeGlobal);
    streams.order();
    fill<<<1, 32, 0, streams.first>>>(values, 1);
    if (is_ordered) streams.order();
    twice<<<1, 32, 0, streams.second>>>(values + 32, values); // @cause
    cudaEventRecord(streams.done, streams.second);
    cudaStreamWaitEvent(streams.first, streams.done);
    REQUIRE(!cudaStreamEndCapture(streams.first, &graph) && !cudaGraphInstantiate(&executable, graph));
    for (int launch = 0; launch < 2; launch++) cudaGraphLaunch(executable, streams.first);
    finish();
}

// expect stream-race: no edge between them
SCENARIO(graph_with_a_missing_edge) { run_as_graph(false); }

// expect nothing
SCENARIO(graph_with_its_edge) { run_as_graph(true); }

// expect stream-race: the CPU uses memory that kernel `fill` may still be writing; cudaDeviceSynchronize
SCENARIO(managed_memory_is_read_too_soon) {
    int *values;
    cudaMallocManaged(&values, 128);
    fill<<<1, 32>>>(values, 1);
    keep((void *)(long)values[0]); // @cause
    finish();
}

// expect stream-race: the CPU writes memory that `cudaMemcpyAsync` may still be reading
SCENARIO(pinned_buffer_is_refilled_too_soon) {
    int *staging, *values = allocated(32);
    cudaMallocHost(&staging, 128);
    for (int round = 1; round < 3; round++) {
        for (int i = 0; i < 32; i++) staging[i] = round; // @cause
        cudaMemcpyAsync(values, staging, 128, cudaMemcpyHostToDevice);
    }
    finish();
}

// expect nothing
SCENARIO(cpu_waits_in_each_way) {
    Pair streams(cudaStreamDefault);
    int *values, *results, host[32];
    cudaMallocHost(&values, 128);
    cudaMallocManaged(&results, 128);
    fill<<<1, 32, 0, streams.first>>>(values, 1);
    while (cudaStreamQuery(streams.first) != cudaSuccess) continue;
    twice<<<1, 32, 0, streams.first>>>(results, values);
    // Two may read at once.
    REQUIRE(values[0] == 1);
    cudaEventRecord(streams.done, streams.first);
    cudaEventSynchronize(streams.done);
    REQUIRE(results[0] == 2);
    fill<<<1, 32>>>(results, 5);
    cudaMemcpy(host, values, sizeof host, cudaMemcpyDefault);
    REQUIRE(results[0] == 5);
}

static void build_by_hand(size_t parents) {
    int *values = allocated(32), *results = allocated(32);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaGraphNode_t cleared, between, copied;
    cudaMemsetParams clearing = {values, 0, 0, 4, 32, 1};
    cudaGraphCreate(&graph, 0);
    cudaGraphAddMemsetNode(&cleared, graph, nullptr, 0, &clearing);
    cudaGraphAddEmptyNode(&between, graph, &cleared, parents);
    cudaGraphAddMemcpyNode1D(&copied, graph, &between, 1, results, values, 128, cudaMemcpyDefault); // @cause
    REQUIRE(!cudaGraphInstantiate(&executable, graph) && !cudaGraphLaunch(executable, 0));
    finish();
}

// expect stream-race: no edge between them
SCENARIO(node_that_waits_for_nothing) { build_by_hand(0); }

// expect nothing
SCENARIO(node_that_waits_through_another) { build_by_hand(1); }

__global__ void count_with_the_cpu(int *count) { atomicAdd_system(count, 1); }

// expect nothing
SCENARIO(both_sides_count_atomically) {
    int *count;
    cudaMallocManaged(&count, sizeof *count);
    *count = 0;
    count_with_the_cpu<<<1, 32>>>(count);
    __sync_fetch_and_add(count, 1);
    finish();
}
