// Built with `--default-stream per-thread`. A GPU's answers are recorded, and the emulator must give the same.
#include "scenario.h"
#include <thread>

#define SHOW(expression) printf("%s: %ld\n", #expression, (long)(expression))

__global__ void increment(int *value) { ++*value; }

static int *counter() {
    int *value;
    REQUIRE(!cudaMalloc(&value, 4) && !cudaMemset(value, 0, 4) && !cudaDeviceSynchronize());
    return value;
}

static int read(const int *on_device) {
    int value = -1;
    cudaMemcpy(&value, on_device, 4, cudaMemcpyDeviceToHost);
    return value;
}

SCENARIO(default_stream_is_captured) {
    for (cudaStream_t stream : {cudaStreamPerThread, (cudaStream_t)0}) {
        int *value = counter();
        cudaGraph_t graph;
        cudaGraphExec_t runnable;
        SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        increment<<<1, 1>>>(value);
        SHOW(cudaGetLastError());
        SHOW(cudaStreamEndCapture(cudaStreamPerThread, &graph));
        SHOW(read(value));
        SHOW(cudaGraphInstantiate(&runnable, graph, 0));
        cudaGraphLaunch(runnable, 0), cudaGraphLaunch(runnable, 0);
        SHOW(read(value));
    }
}

SCENARIO(each_thread_has_its_own) {
    int *value = counter();
    cudaGraph_t graph;
    size_t nodes;
    increment<<<1, 1>>>(value);
    cudaDeviceSynchronize();
    SHOW(cudaStreamBeginCapture(0, cudaStreamCaptureModeRelaxed));
    std::thread([&] {
        cudaStreamCaptureStatus status;
        SHOW((cudaStreamIsCapturing(0, &status), status));
        increment<<<1, 1>>>(value);
        SHOW(cudaStreamSynchronize(0));
    }).join();
    SHOW(cudaStreamEndCapture(0, &graph));
    SHOW((cudaGraphGetNodes(graph, nullptr, &nodes), nodes));
    SHOW(read(value));
}

SCENARIO(what_a_capture_forbids) {
    int *value = counter(), host;
    cudaGraph_t graph;
    SHOW(cudaStreamBeginCapture(cudaStreamLegacy, cudaStreamCaptureModeGlobal));
    for (int call = 0; call < 3; call++) {
        cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal);
        int error = call == 0   ? cudaMemcpy(&host, value, 4, cudaMemcpyDeviceToHost)
                    : call == 1 ? cudaMemset(value, 0, 4)
                                : cudaMemsetAsync(value, 0, 4, cudaStreamLegacy);
        printf("call %d: %d %d\n", call, error, cudaStreamEndCapture(0, &graph));
    }
}
