// Hashing, atomics and pointer chasing.
#pragma once

#include "kernels.h"

namespace kernels {

__global__ void insert_keys(const unsigned *all, unsigned *table, unsigned mask) {
    unsigned key = all[thread_number()] | 1;
    for (unsigned slot = mix(key);; slot++) {
        unsigned old = atomicCAS(&table[slot & mask], 0, key);
        if (old == 0 || old == key) break;
    }
}

__global__ void set_bloom_bits(const unsigned *all, unsigned *bits, unsigned words) {
    unsigned hash = all[thread_number()];
    for (int i = 0; i < 4; i++) hash = mix(hash + i), atomicOr(&bits[hash / 32 % words], 1u << hash % 32);
}

__global__ void count_keys(const unsigned *all, unsigned *counts, unsigned mask) {
    atomicAdd(&counts[all[thread_number()] & mask], 1);
}

// Rounds of additions, rotations and exclusive ors.
__global__ void digest(uint4 *all, int rounds) {
    uint4 s = all[thread_number()];
    auto stir = [](unsigned &a, unsigned b, unsigned &d, int by) {
        a += b, d = __funnelshift_l(d ^ a, d ^ a, by);
    };
    for (int round = 0; round < rounds; round++)
        stir(s.x, s.y, s.w, 16), stir(s.z, s.w, s.y, 12), stir(s.x, s.y, s.w, 8), stir(s.z, s.w, s.y, 7);
    all[thread_number()] = s;
}

__global__ void walk_lists(const unsigned *next, unsigned *ends, int steps) {
    unsigned at = thread_number();
    for (int step = 0; step < steps; step++) at = next[at];
    ends[thread_number()] = at;
}

__global__ void search_sorted(const unsigned *sorted, int n, unsigned *queries) {
    unsigned wanted = queries[thread_number()];
    int low = 0, high = n;
    while (low < high) {
        int middle = (low + high) / 2;
        if (sorted[middle] < wanted)
            low = middle + 1;
        else
            high = middle;
    }
    queries[thread_number()] = low;
}

__global__ void find_roots(const unsigned *parents, unsigned *roots) {
    unsigned at = thread_number();
    while (parents[at] != at) at = parents[at];
    roots[thread_number()] = at;
}

inline void add_irregular() {
    programs["hash_insert"] = [] {
        constexpr int N = 1 << 19;
        insert_keys<<<N / BLOCK, BLOCK>>>(Device<unsigned>(keys(N)), Device<unsigned>(Host<unsigned>(2 * N)),
                                          2 * N - 1);
    };
    programs["bloom"] = [] {
        constexpr int N = 1 << 18, WORDS = 300'007;
        set_bloom_bits<<<N / BLOCK, BLOCK>>>(Device<unsigned>(keys(N)),
                                             Device<unsigned>(Host<unsigned>(WORDS)), WORDS);
    };
    programs["count_keys"] = [] {
        constexpr int N = 1 << 20, BINS = 16384;
        count_keys<<<N / BLOCK, BLOCK>>>(Device<unsigned>(keys(N)), Device<unsigned>(Host<unsigned>(BINS)),
                                         BINS - 1);
    };
    programs["digest"] = [] {
        constexpr int N = 1 << 17;
        Device<unsigned> all(keys(4 * N));
        digest<<<N / BLOCK, BLOCK>>>((uint4 *)(unsigned *)all, 100);
    };
    for (bool large : {false, true})
        programs[large ? "lists_large" : "lists_small"] = [=] {
            int n = large ? 32 << 20 : 1 << 20, threads = large ? 16384 : 4096;
            Device<unsigned> next(random_integers<unsigned>(5, n, n)), ends(threads);
            walk_lists<<<threads / 64, 64>>>(next, ends, large ? 40 : 100);
        };
    programs["binary_search"] = [] {
        constexpr int N = 1 << 21, QUERIES = 1 << 17;
        Device<unsigned> sorted(generate<unsigned>(N, [](uint32_t i) { return i << 11; }));
        search_sorted<<<QUERIES / BLOCK, BLOCK>>>(sorted, N, Device<unsigned>(keys(QUERIES)));
    };
    programs["find_roots"] = [] {
        constexpr int N = 1 << 18;
        Device<unsigned> parents(generate<unsigned>(N, [](uint32_t i) { return random_below(6, i, i); })),
            roots(N);
        find_roots<<<N / BLOCK, BLOCK>>>(parents, roots);
    };
}

}  // namespace kernels
