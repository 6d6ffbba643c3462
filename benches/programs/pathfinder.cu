// The cheapest path down a grid that wraps from its last row to its first, by dynamic programming.
// Each launch descends several rows in shared memory, on strips that overlap by one column per row.
#include "harness.h"
using namespace bench;

constexpr int BLOCK = 256, ROWS_PER_LAUNCH = 20, ROWS = 100;

struct Size {
    int columns, laps;
};
constexpr Size SIZES[] = {{8000, 1}, {100000, 2}, {100000, 30}};

struct Input : Size {
    Host<int> wall = random_integers<int>(1, ROWS *columns, 10);
};

__global__ void descend(const int *wall, const int *before, int *after, int columns, int rows) {
    __shared__ int costs[BLOCK];
    int t = threadIdx.x;
    int column = blockIdx.x * (BLOCK - 2 * rows) - rows + t;
    bool valid = column >= 0 && column < columns;
    int left = column > 0 ? t - 1 : t, right = column < columns - 1 ? t + 1 : t;

    int cost = valid ? before[column] : 0;
    for (int row = 0; row < rows; row++) {
        costs[t] = cost;
        __syncthreads();
        valid = valid && t > row && t < BLOCK - 1 - row;
        if (valid) cost = min(cost, min(costs[left], costs[right])) + wall[row * columns + column];
        __syncthreads();
    }
    if (valid) after[column] = cost;
}

static Host<int> on_gpu(const Input &in) {
    Device<int> wall(in.wall), before(in.columns), after(in.columns);
    before.fill_bytes(0);
    int blocks = blocks_for(in.columns, BLOCK - 2 * ROWS_PER_LAUNCH);
    for (int row = 0; row < in.laps * ROWS; row += ROWS_PER_LAUNCH) {
        descend<<<blocks, BLOCK>>>(wall + row % ROWS * in.columns, before, after, in.columns,
                                   ROWS_PER_LAUNCH);
        before.swap(after);
    }
    return before.download();
}

static Host<int> on_cpu(const Input &in) {
    Host<int> before(in.columns), after(in.columns);
    const int last = in.columns - 1;
    for (int row = 0; row < in.laps * ROWS; row++) {
        const int *wall = &in.wall[row % ROWS * in.columns];
        after[0] = std::min(before[0], before[1]) + wall[0];
#pragma omp parallel for
        for (int x = 1; x < last; x++)
            after[x] = std::min(before[x], std::min(before[x - 1], before[x + 1])) + wall[x];
        after[last] = std::min(before[last], before[last - 1]) + wall[last];
        before.swap(after);
    }
    return before;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu); }
