// A cellular automaton on a short ring, one launch per generation: nearly all of the cost is in
// launching. The rule is chaotic, so one lost or reordered launch changes the result.
#include "harness.h"
using namespace bench;

constexpr int BLOCK = 256, CELLS = 1024;

struct Size {
    int generations;
};
constexpr Size SIZES[] = {{500}, {10000}, {160000}};

struct Input : Size {
    Host<unsigned> ring = generate<unsigned>(CELLS, [](int i) { return random_bits(1, i); });
};

__host__ __device__ inline unsigned next_state(const unsigned *ring, int i, int cells, int generation) {
    unsigned left = ring[i > 0 ? i - 1 : cells - 1], right = ring[i < cells - 1 ? i + 1 : 0];
    return (left ^ (ring[i] | right)) + generation;
}

__global__ void evolve(const unsigned *ring, unsigned *next, int cells, int generation) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < cells) next[i] = next_state(ring, i, cells, generation);
}

static Host<unsigned> on_gpu(const Input &in) {
    Device<unsigned> ring(in.ring), next(CELLS);
    for (int generation = 0; generation < in.generations; generation++) {
        evolve<<<CELLS / BLOCK, BLOCK>>>(ring, next, CELLS, generation);
        ring.swap(next);
    }
    return ring.download();
}

// A generation is too little work to share among threads.
static Host<unsigned> on_cpu(const Input &in) {
    Host<unsigned> ring = in.ring, next(CELLS);
    for (int generation = 0; generation < in.generations; generation++) {
        for (int i = 0; i < CELLS; i++) next[i] = next_state(ring.data(), i, CELLS, generation);
        ring.swap(next);
    }
    return ring;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu); }
