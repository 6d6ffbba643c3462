// Trains a network with one wide input layer by back-propagation with momentum.
// The GPU has the input weights; the host finishes the few hidden and output units.
#include "harness.h"
using namespace bench;

constexpr int HIDDEN = 16, ROWS = 16, SAMPLES = 4;
constexpr float MOMENTUM = 0.3f;

struct Size {
    int inputs, steps;
};
constexpr Size SIZES[] = {{4096, 3}, {65536, 4}, {262144, 20}};

struct Input : Size {
    Host<float> samples = random_floats(1, SAMPLES *inputs, -1, 1);
    Host<float> weights = random_floats(2, inputs *HIDDEN, -1 / sqrtf(inputs), 1 / sqrtf(inputs));
};

__global__ void forward(const float *sample, const float *weights, float *partial_sums) {
    __shared__ float activation[ROWS];
    __shared__ float product[ROWS][HIDDEN];
    int unit = threadIdx.x, row = threadIdx.y;
    int input = blockIdx.x * ROWS + row;

    if (unit == 0) activation[row] = sample[input];
    __syncthreads();
    product[row][unit] = weights[input * HIDDEN + unit] * activation[row];
    __syncthreads();
    for (int stride = 1; stride < ROWS; stride *= 2) {
        if (row % (2 * stride) == 0) product[row][unit] += product[row + stride][unit];
        __syncthreads();
    }
    if (row == 0) partial_sums[blockIdx.x * HIDDEN + unit] = product[0][unit];
}

__global__ void adjust(const float *sample, const float *deltas, float *weights, float *changes) {
    int input = blockIdx.x * ROWS + threadIdx.y;
    int i = input * HIDDEN + threadIdx.x;
    float change = deltas[threadIdx.x] * sample[input] + MOMENTUM * changes[i];
    weights[i] += change;
    changes[i] = change;
}

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// Each hidden unit's error times the learning rate, from the sums that feed the units.
static Host<float> hidden_deltas(const Input &in, const double *sums, int step) {
    Host<float> outgoing = random_floats(3, HIDDEN, -1, 1);
    float total = 0;
    for (int unit = 0; unit < HIDDEN; unit++) total += outgoing[unit] * sigmoid(sums[unit]);
    float output = sigmoid(total), target = step % 2;
    float error = output * (1 - output) * (target - output), rate = 30.0f / in.inputs;
    return generate<float>(HIDDEN, [&](int unit) {
        float hidden = sigmoid(sums[unit]);
        return rate * hidden * (1 - hidden) * outgoing[unit] * error;
    });
}

static Host<float> on_gpu(const Input &in) {
    int blocks = in.inputs / ROWS;
    Device<float> samples(in.samples), weights(in.weights), changes(in.weights.size());
    Device<float> partial_sums(blocks * HIDDEN), deltas(HIDDEN);
    changes.fill_bytes(0);
    for (int step = 0; step < in.steps; step++) {
        const float *sample = samples + step % SAMPLES * in.inputs;
        forward<<<blocks, dim3(HIDDEN, ROWS)>>>(sample, weights, partial_sums);
        Host<float> partial = partial_sums.download();
        double sums[HIDDEN] = {};
        for (int block = 0; block < blocks; block++)
            for (int unit = 0; unit < HIDDEN; unit++) sums[unit] += partial[block * HIDDEN + unit];
        deltas.upload(hidden_deltas(in, sums, step));
        adjust<<<blocks, dim3(HIDDEN, ROWS)>>>(sample, deltas, weights, changes);
    }
    return changes.download();
}

static Host<float> on_cpu(const Input &in) {
    Host<float> weights = in.weights, changes(weights.size());
    for (int step = 0; step < in.steps; step++) {
        const float *sample = &in.samples[step % SAMPLES * in.inputs];
        double sums[HIDDEN] = {};
#pragma omp parallel for reduction(+ : sums)
        for (int input = 0; input < in.inputs; input++)
            for (int unit = 0; unit < HIDDEN; unit++)
                sums[unit] += weights[input * HIDDEN + unit] * sample[input];
        Host<float> deltas = hidden_deltas(in, sums, step);
#pragma omp parallel for
        for (int input = 0; input < in.inputs; input++)
            for (int unit = 0, i = input * HIDDEN; unit < HIDDEN; unit++, i++) {
                changes[i] = deltas[unit] * sample[input] + MOMENTUM * changes[i];
                weights[i] += changes[i];
            }
    }
    return changes;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu, {1e-3}); }
