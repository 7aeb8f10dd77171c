// Slips in a program whose buffers all come from one class, as in a small library of network layers.
#include "scenario.h"
#include <vector>

struct Buffer {
    float *values = nullptr;
    int count = 0;
    void allocate(int wanted) {
        count = wanted;
        cudaMalloc(&values, count * sizeof(float));
    }
    void fill(float value) {
        std::vector<float> host(count, value);
        cudaMemcpy(values, host.data(), count * sizeof(float), cudaMemcpyHostToDevice);
    }
};

__global__ void multiply(float *weights, float *inputs, float *sums, int width, int samples) {
    int row = threadIdx.y, sample = threadIdx.x;
    float sum = 0;
    for (int i = 0; i < width; i++) {
        sum += weights[row * width + i] * inputs[i * samples + sample];
    }
    sums[row * samples + sample] = sum > 0 ? sum : 0;
}

struct Layer {
    Buffer weights, inputs, sums;
    int width = unknown(6), samples = unknown(20), rows = unknown(4);
    void allocate_inputs() {
        weights.allocate(rows * width);
        inputs.allocate(width * samples);
    }
    void run() { multiply<<<1, dim3(samples, rows)>>>(weights.values, inputs.values, sums.values, width, samples); }
    float first_sum() {
        float sum;
        cudaMemcpy(&sum, sums.values, sizeof sum, cudaMemcpyDeviceToHost);
        return sum;
    }
};

// expect nothing
SCENARIO(all_is_made_and_filled) {
    Layer layer;
    layer.allocate_inputs();
    layer.sums.allocate(layer.rows * layer.samples);
    layer.weights.fill(2), layer.inputs.fill(1);
    layer.run();
    REQUIRE(layer.first_sum() == 12);
}

// The helper's `cudaMalloc` is as right for this buffer as for the others.
// expect uninitialized-value: this is the one that is not set
SCENARIO(one_buffer_is_not_filled) {
    Layer layer;
    layer.weights.allocate(1 << 20); // @cause
    layer.inputs.allocate(layer.width * layer.samples);
    layer.sums.allocate(layer.rows * layer.samples);
    layer.inputs.fill(1);
    layer.run();
    printf("%f\n", layer.first_sum());
}

// expect uninitialized-value: only the first 1 byte
SCENARIO(a_fill_ends_inside_a_number) {
    Layer layer;
    layer.allocate_inputs();
    layer.sums.allocate(layer.rows * layer.samples);
    layer.inputs.fill(1);
    cudaMemset(layer.weights.values, 0, 1); // @cause
    layer.run();
    printf("%f\n", layer.first_sum());
}

// Either the allocation or the launch that fills it may be wrong.
// expect uninitialized-value: has left it out
// no cause
SCENARIO(a_kernel_fills_only_a_part) {
    Layer layer;
    layer.allocate_inputs();
    layer.sums.allocate(layer.rows * layer.samples + 1);
    layer.weights.fill(2), layer.inputs.fill(1);
    layer.run();
    layer.sums.values += layer.rows * layer.samples;
    printf("%f\n", layer.first_sum());
}

// The later allocation fails only because the kernel has faulted.
// expect null-pointer: `sums`
SCENARIO(one_buffer_is_made_too_late) {
    Layer layer;
    layer.allocate_inputs();
    layer.weights.fill(2), layer.inputs.fill(1);
    layer.run();
    layer.sums.allocate(layer.rows * layer.samples);
}

// The compiler works the product out before the loop, and gives it the line of the `for`.
__global__ void multiply_by_the_wrong_width(float *weights, float *inputs, float *sums, int width, int samples) {
    int row = threadIdx.y, sample = threadIdx.x;
    float sum = 0;
    for (int i = 0; i < width; i++) {
        sum += weights[row * samples + i] * inputs[i * samples + sample]; // @cause @site
    }
    sums[sample * blockDim.y + row] = sum;
}

// expect kernel-out-of-bounds: `weights`
SCENARIO(a_slip_is_moved_out_of_its_loop) {
    Layer layer;
    layer.allocate_inputs();
    layer.sums.allocate(layer.rows * layer.samples);
    layer.weights.fill(2), layer.inputs.fill(1);
    multiply_by_the_wrong_width<<<1, dim3(layer.samples, layer.rows)>>>(layer.weights.values, layer.inputs.values,
                                                                        layer.sums.values, layer.width, layer.samples);
}
