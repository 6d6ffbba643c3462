// Binary search for batches of random keys in a sorted array, with one thread per key. Each load's
// address depends on the load before it, and a warp's addresses spread further apart at every step.
#include "harness.h"
using namespace bench;

constexpr int BLOCK = 256;
constexpr int SPACING = 8;        // Neighbours in the sorted array differ by this much on average.
constexpr int BATCH_STEP = 1024;  // Each batch starts this much further into the list of keys.

struct Size {
    int length;
    int keys_per_batch;
    int batches;
};
constexpr Size SIZES[] = {{100000, 40000, 2}, {1000000, 400000, 3}, {4000000, 2000000, 14}};

struct Input : Size {
    // Element i lies in the i-th interval of SPACING integers, so the array needs no sorting.
    Host<int> sorted = generate<int>(length, [](uint32_t i) {
        int offset = random_below(1, i, SPACING);
        return i * SPACING + offset;
    });
    Host<int> keys = random_integers<int>(2, keys_per_batch + batches * BATCH_STEP, SPACING * length);
};

// The result is the position of the first element that is at least `key`, or `length` if none is.
__host__ __device__ inline int position_of(int key, const int *sorted, int length) {
    int low = 0;
    int high = length;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (sorted[middle] < key) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

// Each thread sums its positions over the batches, so that the check covers every batch.
__global__ void search(const int *sorted, int length, const int *keys, int *sums, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) sums[i] += position_of(keys[i], sorted, length);
}

static Host<int> on_gpu(const Input &in) {
    Device<int> sorted(in.sorted);
    Device<int> all_keys(in.keys);
    Device<int> sums(in.keys_per_batch);
    sums.fill_bytes(0);
    int blocks = blocks_for(in.keys_per_batch, BLOCK);
    for (int batch = 0; batch < in.batches; batch++) {
        const int *keys = all_keys + batch * BATCH_STEP;
        search<<<blocks, BLOCK>>>(sorted, in.length, keys, sums, in.keys_per_batch);
    }
    return sums.download();
}

static Host<int> on_cpu(const Input &in) {
    Host<int> sums(in.keys_per_batch);
    for (int batch = 0; batch < in.batches; batch++) {
        const int *keys = &in.keys[batch * BATCH_STEP];
#pragma omp parallel for
        for (int i = 0; i < in.keys_per_batch; i++)
            sums[i] += position_of(keys[i], in.sorted.data(), in.length);
    }
    return sums;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu); }
