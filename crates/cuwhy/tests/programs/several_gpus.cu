// For `--gpus 2`. The errors are those that CUDA's manual gives.
#include "scenario.h"
#include <thread>

#define MUST(call) REQUIRE((call) == cudaSuccess)

__constant__ int amount;

__global__ void add(int *value) { *value += amount; }

int *zero_on(int gpu) {
    int *value;
    MUST(cudaSetDevice(gpu));
    MUST(cudaMalloc(&value, sizeof(int)));
    MUST(cudaMemset(value, 0, sizeof(int)));
    MUST(cudaDeviceSynchronize());
    return value;
}

int downloaded(const int *value) {
    int copy;
    MUST(cudaMemcpy(&copy, value, sizeof copy, cudaMemcpyDefault));
    return copy;
}

// expect nothing
SCENARIO(each_has_its_own_variables_and_memory) {
    int count, current, *values[2];
    MUST(cudaGetDeviceCount(&count));
    REQUIRE(count == 2 && cudaSetDevice(2) == cudaErrorInvalidDevice);
    for (int gpu = 0; gpu < 2; gpu++) {
        int own = 10 + gpu;
        values[gpu] = zero_on(gpu);
        MUST(cudaMemcpyToSymbol(amount, &own, sizeof own));
    }
    std::thread([&] { MUST(cudaGetDevice(&current)); }).join();
    REQUIRE(current == 0);
    for (int gpu = 0; gpu < 2; gpu++) {
        cudaPointerAttributes attributes;
        MUST(cudaSetDevice(gpu));
        add<<<1, 1>>>(values[gpu]);
        MUST(cudaPointerGetAttributes(&attributes, values[gpu]));
        REQUIRE(downloaded(values[gpu]) == 10 + gpu && attributes.device == gpu);
    }
    MUST(cudaMemcpyPeer(values[0], 0, values[1], 1, sizeof(int)));
    REQUIRE(downloaded(values[0]) == 11);
    for (int gpu = 0; gpu < 2; gpu++) {
        MUST(cudaSetDevice(gpu));
        MUST(cudaFree(values[gpu]));
        MUST(cudaDeviceReset());
    }
}

// expect nothing
SCENARIO(a_peer_is_reached_and_handles_keep_to_their_gpu) {
    int *value = zero_on(0), three = 3, can;
    cudaStream_t stream;
    cudaEvent_t event;
    MUST(cudaStreamCreate(&stream));
    MUST(cudaEventCreate(&event));
    MUST(cudaSetDevice(1));
    MUST(cudaDeviceCanAccessPeer(&can, 1, 0));
    REQUIRE(can && cudaDeviceDisablePeerAccess(0) == cudaErrorPeerAccessNotEnabled);
    REQUIRE(cudaDeviceEnablePeerAccess(1, 0) == cudaErrorInvalidDevice);
    MUST(cudaDeviceEnablePeerAccess(0, 0));
    REQUIRE(cudaDeviceEnablePeerAccess(0, 0) == cudaErrorPeerAccessAlreadyEnabled);
    REQUIRE(cudaEventRecord(event) == cudaErrorInvalidResourceHandle);
    MUST(cudaEventRecord(event, stream));
    MUST(cudaMemcpyToSymbol(amount, &three, sizeof three));
    add<<<1, 1>>>(value);
    REQUIRE(downloaded(value) == 3);
}

__global__ void clear(int *value) {
    *value = 0; // @site
}

// expect bad-argument: runs on GPU 0, and uses memory of GPU 1
// no cause
SCENARIO(peer_access_goes_one_way) {
    int *value = zero_on(1);
    MUST(cudaDeviceEnablePeerAccess(0, 0));
    MUST(cudaSetDevice(0));
    clear<<<1, 1>>>(value);
    REQUIRE(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
}
