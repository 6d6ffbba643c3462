// Layer normalisation: each row is brought to mean 0 and variance 1, then scaled and shifted column by
// column. One block handles a row, with one reduction for its mean and another for its variance.
#include "harness.h"
using namespace bench;

constexpr int BLOCK = 128;
constexpr int WARP = 32;
constexpr int WARPS = BLOCK / WARP;
constexpr float EPSILON = 1e-5f;  // This term keeps a constant row from dividing by zero.

struct Size {
    int rows;
    int width;
    int layers;
};
constexpr Size SIZES[] = {{256, 768, 2}, {1024, 1024, 6}, {4096, 2048, 40}};

struct Input : Size {
    Host<float> activations = random_floats(1, size_t(rows) * width, -1, 3);
    // Each layer has its own gain and bias for every column.
    Host<float> gains = random_floats(2, size_t(layers) * width, 0.8f, 1.2f);
    Host<float> biases = random_floats(3, size_t(layers) * width, -0.2f, 0.2f);
};

// Every thread of the block passes one value and receives the sum of them all.
__device__ float block_sum(float value) {
    __shared__ float warp_sums[WARPS];

    // Shuffles gather each warp's sum in its first lane.
    for (int offset = WARP / 2; offset > 0; offset /= 2) value += __shfl_down_sync(0xffffffff, value, offset);
    if (threadIdx.x % WARP == 0) warp_sums[threadIdx.x / WARP] = value;
    __syncthreads();

    float sum = 0;
    for (int warp = 0; warp < WARPS; warp++) sum += warp_sums[warp];
    // This barrier keeps the next call from overwriting sums that a slower warp has yet to read.
    __syncthreads();
    return sum;
}

__global__ void normalise(float *activations, const float *gain, const float *bias, int width) {
    float *x = activations + blockIdx.x * width;

    float sum = 0;
    for (int column = threadIdx.x; column < width; column += BLOCK) sum += x[column];
    float mean = block_sum(sum) / width;

    float squares = 0;
    for (int column = threadIdx.x; column < width; column += BLOCK) {
        float deviation = x[column] - mean;
        squares += deviation * deviation;
    }
    float variance = block_sum(squares) / width;

    float scale = rsqrtf(variance + EPSILON);
    for (int column = threadIdx.x; column < width; column += BLOCK) {
        float normalised = (x[column] - mean) * scale;
        x[column] = normalised * gain[column] + bias[column];
    }
}

static Host<float> on_gpu(const Input &in) {
    Device<float> activations(in.activations);
    Device<float> gains(in.gains);
    Device<float> biases(in.biases);
    for (int layer = 0; layer < in.layers; layer++) {
        int first = layer * in.width;
        normalise<<<in.rows, BLOCK>>>(activations, gains + first, biases + first, in.width);
    }
    return activations.download();
}

static void normalise_on_cpu(float *x, const float *gain, const float *bias, int width) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int column = 0; column < width; column++) sum += x[column];
    float mean = sum / width;

    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int column = 0; column < width; column++) {
        float deviation = x[column] - mean;
        squares += deviation * deviation;
    }
    float variance = squares / width;

    float scale = 1 / std::sqrt(variance + EPSILON);
    for (int column = 0; column < width; column++) {
        float normalised = (x[column] - mean) * scale;
        x[column] = normalised * gain[column] + bias[column];
    }
}

static Host<float> on_cpu(const Input &in) {
    Host<float> activations = in.activations;
    for (int layer = 0; layer < in.layers; layer++) {
        int first = layer * in.width;
#pragma omp parallel for
        for (int row = 0; row < in.rows; row++)
            normalise_on_cpu(&activations[row * in.width], &in.gains[first], &in.biases[first], in.width);
    }
    return activations;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu, {1e-4}); }
