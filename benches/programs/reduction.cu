// Sums overlapping windows of an array: a tree in shared memory, shuffles for the last warp, and
// further launches over the blocks' sums until one is left.
#include "harness.h"
using namespace bench;

constexpr int BLOCK = 256, PER_BLOCK = 2 * BLOCK, WINDOW_STEP = 1024;

struct Size {
    int window, windows;
};
constexpr Size SIZES[] = {{250000, 3}, {2000000, 6}, {8000000, 32}};

struct Input : Size {
    Host<int> values = random_integers<int>(1, window + windows * WINDOW_STEP, 256);
};

__global__ void reduce(const int *values, int *block_sums, int count) {
    extern __shared__ int partial[];
    unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x * 2 + t;
    int sum = i < count ? values[i] : 0;
    if (i + blockDim.x < count) sum += values[i + blockDim.x];
    partial[t] = sum;
    __syncthreads();

    for (unsigned stride = blockDim.x / 2; stride >= 32; stride /= 2) {
        if (t < stride) partial[t] = sum += partial[t + stride];
        __syncthreads();
    }
    if (t < 32) {
        for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_down_sync(0xffffffff, sum, offset);
        if (t == 0) block_sums[blockIdx.x] = sum;
    }
}

static Host<int> on_gpu(const Input &in) {
    int most_blocks = blocks_for(in.window, PER_BLOCK);
    Device<int> values(in.values), sums(most_blocks), spare(most_blocks);
    return generate<int>(in.windows, [&](int window) {
        const int *remaining = values + window * WINDOW_STEP;
        for (int count = in.window; count > 1; count = blocks_for(count, PER_BLOCK)) {
            sums.swap(spare);
            reduce<<<blocks_for(count, PER_BLOCK), BLOCK, BLOCK * sizeof(int)>>>(remaining, sums, count);
            remaining = sums;
        }
        int total;
        sums.read(&total, 1);
        return total;
    });
}

static Host<int> on_cpu(const Input &in) {
    return generate<int>(in.windows, [&](int window) {
        const int *values = &in.values[window * WINDOW_STEP];
        int total = 0;
#pragma omp parallel for reduction(+ : total)
        for (int i = 0; i < in.window; i++) total += values[i];
        return total;
    });
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu); }
