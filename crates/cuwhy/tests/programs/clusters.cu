// Thread block clusters. What the correct scenarios print was recorded on a GPU.
#include "scenario.h"
#include <cooperative_groups.h>

namespace cg = cooperative_groups;

#define MUST(call) REQUIRE((call) == cudaSuccess)

int *zeros(int count) {
    int *values;
    MUST(cudaMallocManaged(&values, count * sizeof(int)));
    memset(values, 0, count * sizeof(int));
    return values;
}

void print(const int *values, int count) {
    MUST(cudaDeviceSynchronize());
    for (int i = 0; i < count; i++) printf(" %d", values[i]);
    printf("\n");
}

template <class... Parameters, class... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), dim3 grid, dim3 cluster, int shared, Arguments... arguments) {
    cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
    attribute.val.clusterDim = {cluster.x, cluster.y, cluster.z};
    cudaLaunchConfig_t configuration = {grid, 64, size_t(shared), nullptr, &attribute, 1};
    return cudaLaunchKernelEx(&configuration, kernel, arguments...);
}

__device__ int digits(dim3 size) { return 100 * size.z + 10 * size.y + size.x; }

__global__ void tell_places(int *places) {
    cg::cluster_group cluster = cg::this_cluster();
    int *own = places + 6 * cg::this_grid().block_rank();
    if (threadIdx.x > 0) return;
    own[0] = cluster.block_rank();
    own[1] = cluster.num_blocks();
    own[2] = digits(cluster.block_index());
    own[3] = digits(cluster.dim_blocks());
    own[4] = digits(cg::this_grid().cluster_index());
    own[5] = digits(cg::this_grid().dim_clusters()) + 1000 * __clusterDimIsSpecified();
}

// expect nothing
SCENARIO(blocks_know_their_places) {
    int *places = zeros(6 * 16);
    MUST(launch(tell_places, dim3(4, 2, 2), dim3(2, 1, 2), 0, places));
    print(places, 6 * 16);
    tell_places<<<dim3(2, 2), 32>>>(places);
    print(places, 6 * 4);
}

__global__ void __cluster_dims__(4) pass_round(int *results, int reach) {
    __shared__ int own[64];
    cg::cluster_group cluster = cg::this_cluster();
    own[threadIdx.x] = 100 * blockIdx.x + threadIdx.x;
    cluster.sync();
    int *next = cluster.map_shared_rank(own, (cluster.block_rank() + 1) % 4);
    int taken = next[threadIdx.x + reach]; // @site
    auto token = cluster.barrier_arrive();
    cluster.barrier_wait(std::move(token));
    next[threadIdx.x] = taken + cluster.query_shared_rank(next);
    cluster.sync();
    if (threadIdx.x == 5) results[blockIdx.x] = taken + 10000 * own[7];
}

// expect nothing
SCENARIO(shared_memory_is_passed_round) {
    int *results = zeros(12);
    pass_round<<<12, 64>>>(results, 0);
    print(results, 12);
}

// expect kernel-out-of-bounds: `own`
// only emulated
SCENARIO(a_neighbours_array_is_overrun) {
    pass_round<<<4, 64>>>(zeros(4), 1);
    cudaDeviceSynchronize();
}

__global__ void count_bins(int *totals) {
    extern __shared__ int bins[];
    cg::cluster_group cluster = cg::this_cluster();
    if (threadIdx.x < 4) bins[threadIdx.x] = 0;
    cluster.sync();
    int bin = (blockIdx.x * 64 + threadIdx.x) * 2654435761u >> 29;
    atomicAdd(cluster.map_shared_rank(bins, bin / 4) + bin % 4, 1);
    cluster.sync();
    if (threadIdx.x < 4) atomicAdd(totals + 4 * cluster.block_rank() + threadIdx.x, bins[threadIdx.x]);
}

// expect nothing
SCENARIO(a_histogram_is_spread_over_blocks) {
    int *totals = zeros(8);
    MUST(launch(count_bins, 600, 2, 16, totals));
    print(totals, 8);
}

// only gpu
SCENARIO(wrong_clusters_are_refused) {
    int *places = zeros(6 * 32);
    puts(cudaGetErrorName(launch(tell_places, 6, 4, 0, places)));
    puts(cudaGetErrorName(launch(tell_places, 16, 16, 0, places)));
    puts(cudaGetErrorName(launch(tell_places, 6, 3, 0, places)));
    puts(cudaGetErrorName(launch(pass_round, 8, 2, 0, places, 0)));
    cudaGetLastError();
    pass_round<<<6, 64>>>(places, 0);
    puts(cudaGetErrorName(cudaGetLastError()));
    puts(cudaGetErrorName(cudaFuncSetAttribute(tell_places, cudaFuncAttributeNonPortableClusterSizeAllowed, 1)));
    puts(cudaGetErrorName(launch(tell_places, 16, 16, 0, places)));
    puts(cudaGetErrorName(launch(tell_places, 32, 32, 0, places)));
    puts(cudaGetErrorName(cudaDeviceSynchronize()));
}
