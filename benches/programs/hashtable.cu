// A hash table with open addressing: threads claim slots with atomicCAS and resolve collisions by
// linear probing. Each round fills an empty table, then looks up keys of which about half are in it.
#include "harness.h"
using namespace bench;

constexpr int BLOCK = 256;
constexpr int ROUND_STEP = 1024;  // Each round's keys start this much further into the list.
constexpr unsigned EMPTY = 0;     // A free slot holds this key.

struct Size {
    int slots;  // The count is a power of two, so that a mask wraps an index around.
    int inserts;
    int lookups;
    int rounds;
};
constexpr Size SIZES[] = {
    {1 << 17, 80000, 270000, 1},
    {1 << 20, 640000, 1600000, 2},
    {1 << 22, 2560000, 6400000, 12},
};

// An odd multiplier permutes the 32-bit integers, so the keys are distinct and none is EMPTY.
static unsigned nth_key(uint32_t n) { return (n + 1) * 0x9E3779B1u; }

struct Input : Size {
    Host<unsigned> keys = generate<unsigned>(inserts + rounds * ROUND_STEP, nth_key);
    Host<int> values = random_integers<int>(1, keys.size(), 1 << 20);
    Host<unsigned> queries = generate<unsigned>(lookups, [this](uint32_t i) {
        int n = random_below(2, i, 2 * inserts);
        return nth_key(n);
    });
};

// A key's slot depends on the order in which threads arrive, but the result of a lookup does not.
struct Table {
    unsigned *keys;
    int *values;
    int slots;
};

// Probing starts at the key's home slot.
__host__ __device__ inline unsigned home_slot(Table table, unsigned key) {
    key ^= key >> 16;
    key *= 0x2C1B3C6Du;
    key ^= key >> 15;
    return key & (table.slots - 1);
}

__host__ __device__ inline unsigned next_slot(Table table, unsigned slot) {
    return (slot + 1) & (table.slots - 1);
}

// Of all the threads that try to claim a free slot, exactly one succeeds.
__host__ __device__ inline bool try_claim(unsigned *slot_key, unsigned key) {
#ifdef __CUDA_ARCH__
    return atomicCAS(slot_key, EMPTY, key) == EMPTY;
#else
    return __sync_bool_compare_and_swap(slot_key, EMPTY, key);
#endif
}

// The table is never full, so the probe always reaches a free slot.
__host__ __device__ inline void insert(Table table, unsigned key, int value) {
    unsigned slot = home_slot(table, key);
    while (!try_claim(&table.keys[slot], key)) slot = next_slot(table, slot);
    table.values[slot] = value;
}

// The result is the key's value, or -1 if the probe reaches a free slot before the key.
__host__ __device__ inline int look_up(Table table, unsigned key) {
    unsigned slot = home_slot(table, key);
    while (true) {
        unsigned stored = table.keys[slot];
        if (stored == key) return table.values[slot];
        if (stored == EMPTY) return -1;
        slot = next_slot(table, slot);
    }
}

__global__ void insert_all(Table table, const unsigned *keys, const int *values, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) insert(table, keys[i], values[i]);
}

// Each query sums its results over the rounds, so that the check covers every round.
__global__ void look_up_all(Table table, const unsigned *queries, int *sums, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) sums[i] += look_up(table, queries[i]);
}

static Host<int> on_gpu(const Input &in) {
    Device<unsigned> keys(in.keys);
    Device<int> values(in.values);
    Device<unsigned> queries(in.queries);
    Device<unsigned> slot_keys(in.slots);
    Device<int> slot_values(in.slots);
    Device<int> sums(in.lookups);
    sums.fill_bytes(0);
    Table table{slot_keys, slot_values, in.slots};
    for (int round = 0; round < in.rounds; round++) {
        int first = round * ROUND_STEP;
        slot_keys.fill_bytes(EMPTY);
        insert_all<<<blocks_for(in.inserts, BLOCK), BLOCK>>>(table, keys + first, values + first, in.inserts);
        look_up_all<<<blocks_for(in.lookups, BLOCK), BLOCK>>>(table, queries, sums, in.lookups);
    }
    return sums.download();
}

static Host<int> on_cpu(const Input &in) {
    Host<unsigned> slot_keys(in.slots);
    Host<int> slot_values(in.slots);
    Host<int> sums(in.lookups);
    Table table{slot_keys.data(), slot_values.data(), in.slots};
    for (int round = 0; round < in.rounds; round++) {
        int first = round * ROUND_STEP;
        std::fill(slot_keys.begin(), slot_keys.end(), EMPTY);
#pragma omp parallel for
        for (int i = 0; i < in.inserts; i++) insert(table, in.keys[first + i], in.values[first + i]);
#pragma omp parallel for
        for (int i = 0; i < in.lookups; i++) sums[i] += look_up(table, in.queries[i]);
    }
    return sums;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu); }
