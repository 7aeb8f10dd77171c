// Work that waits for the CPU or for another stream. On a GPU a slip in these could hang the card, so they run only emulated.
#include "scenario.h"
#include <atomic>
#include <mutex>
#include <pthread.h>
#include <thread>

#define MUST(call) REQUIRE((call) == cudaSuccess)

cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
    cudaStream_t stream;
    MUST(cudaStreamCreateWithFlags(&stream, flags));
    return stream;
}

volatile int *pinned_zeros() {
    int *words;
    MUST(cudaMallocHost(&words, 16));
    memset(words, 0, 16);
    return words;
}

int *device_zeros(int count) {
    int *words;
    MUST(cudaMalloc(&words, count * sizeof(int)));
    MUST(cudaMemset(words, 0, count * sizeof(int)));
    MUST(cudaDeviceSynchronize());
    return words;
}

int downloaded(const int *word) {
    int value;
    MUST(cudaMemcpy(&value, word, sizeof value, cudaMemcpyDeviceToHost));
    return value;
}

__device__ __noinline__ void await_value(volatile int *word, int value) {
    while (*word != value) {
    }
}

// What it holds in registers, in shared memory and at a barrier must outlast the wait.
__global__ void double_when_told(volatile int *flag, int *values) {
    __shared__ int kept[64];
    kept[threadIdx.x] = values[blockIdx.x * 64 + threadIdx.x] + 1;
    if (threadIdx.x == 40) await_value(flag, 1);
    __syncthreads();
    values[blockIdx.x * 64 + threadIdx.x] = 2 * kept[63 - threadIdx.x];
}

__global__ void add(int *value, int amount) { *value += amount; }
__global__ void set_flag(volatile int *flag) { *flag = 1; }

// expect nothing
SCENARIO(a_kernel_waits_for_the_cpu) {
    volatile int *flag = pinned_zeros();
    int *values = device_zeros(3 * 64);
    cudaStream_t stream = new_stream(cudaStreamDefault);
    double_when_told<<<3, 64, 0, stream>>>(flag, values);
    add<<<1, 1, 0, stream>>>(values + 130, 5);
    REQUIRE(cudaStreamQuery(stream) == cudaErrorNotReady);
    MUST(cudaGetLastError());
    *flag = 1;
    REQUIRE(downloaded(values + 130) == 7);
    MUST(cudaStreamQuery(stream));
}

// expect nothing
SCENARIO(a_kernel_waits_for_another_stream_and_an_event_for_it) {
    int *flag = device_zeros(1), *values = device_zeros(64);
    cudaStream_t first = new_stream(), second = new_stream(), third = new_stream();
    cudaEvent_t doubled;
    MUST(cudaEventCreate(&doubled));
    double_when_told<<<1, 64, 0, first>>>(flag, values);
    MUST(cudaEventRecord(doubled, first));
    MUST(cudaStreamWaitEvent(third, doubled));
    add<<<1, 1, 0, third>>>(values, 5);
    REQUIRE(cudaEventQuery(doubled) == cudaErrorNotReady);
    set_flag<<<1, 1, 0, second>>>(flag);
    MUST(cudaStreamSynchronize(third));
    MUST(cudaEventQuery(doubled));
    REQUIRE(downloaded(values) == 7);
}

__global__ void echo(volatile int *words) {
    for (int round = 1; round <= 5; round++) {
        await_value(words, round);
        words[1] = round;
    }
}

// expect nothing
SCENARIO(a_kernel_and_the_cpu_take_turns_with_no_call) {
    volatile int *words = pinned_zeros();
    echo<<<1, 1>>>(words);
    for (int round = 1; round <= 5; round++) {
        words[0] = round;
        while (words[1] != round) std::this_thread::yield();
    }
    MUST(cudaDeviceSynchronize());
}

// expect nothing
SCENARIO(a_free_waits_for_the_kernel_that_another_thread_lets_go) {
    int *flag = device_zeros(1), *values = device_zeros(64);
    cudaStream_t first = new_stream(), second = new_stream();
    double_when_told<<<1, 64, 0, first>>>(flag, values);
    std::thread other([=] {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        set_flag<<<1, 1, 0, second>>>(flag);
    });
    MUST(cudaFree(values));
    MUST(cudaStreamQuery(first));
    other.join();
}

__global__ void store_when_told(volatile int *flag, int *target) {
    await_value(flag, 1);
    *target = 1; // @site
}

// expect null-pointer: `store_when_told`
SCENARIO(a_kernel_faults_after_its_wait) {
    volatile int *flag = pinned_zeros();
    store_when_told<<<1, 1>>>(flag, nullptr); // @cause
    *flag = 1;
    REQUIRE(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
}

std::mutex lock;
std::atomic<int> calls;

void count_call(void *caller) {
    std::lock_guard<std::mutex> held(lock);
    REQUIRE(!pthread_equal(pthread_self(), pthread_t(caller)));
    calls++;
}

// expect nothing
SCENARIO(a_callback_waits_for_its_caller_and_holds_up_its_stream_alone) {
    int *values = device_zeros(2);
    cudaStream_t held_up = new_stream(), other = new_stream();
    {
        std::lock_guard<std::mutex> held(lock);
        MUST(cudaLaunchHostFunc(held_up, count_call, (void *)pthread_self()));
        add<<<1, 1, 0, held_up>>>(values, 1);
        MUST(cudaLaunchHostFunc(held_up, count_call, (void *)pthread_self()));
        add<<<1, 1, 0, other>>>(values + 1, 2);
        MUST(cudaStreamSynchronize(other));
        REQUIRE(downloaded(values + 1) == 2 && cudaStreamQuery(held_up) == cudaErrorNotReady);
    }
    while (calls < 2) std::this_thread::yield();
    MUST(cudaStreamSynchronize(held_up));
    REQUIRE(downloaded(values) == 1);
}
