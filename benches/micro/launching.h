// What a launch costs beyond its warps' work, and how fast blocks are started.
#pragma once

#include "micro.h"

namespace micro {

__global__ void nothing() {}

__global__ void store_one(int *data) { data[blockIdx.x * blockDim.x + threadIdx.x] = 1; }

__global__ void increment(int *data) { data[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

__global__ void wait_cycles(int cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {
    }
}

// The third of three equal launches counts.
template <class Launch> void add_launch(std::string name, Launch once) {
    add("launch." + name, [=] {
        Device<int> data(Host<int>(1 << 20));
        once(data), once(data);
        return once(data);
    });
}

inline void add_launching() {
    add_launch("empty", [](int *) { return launch(nothing, {1, 32}); });
    add_launch("empty.full", [](int *) { return launch(nothing, {2 * sms(), 1024}); });
    add_launch("store", [](int *data) { return launch(store_one, {1, 32}, data); });
    add_launch("store.full", [](int *data) { return launch(store_one, {2 * sms(), 1024}, data); });
    add_launch("increment", [](int *data) { return launch(increment, {1, 32}, data); });
    add_launch("increment.full", [](int *data) { return launch(increment, {2 * sms(), 1024}, data); });
    add_launch("wait", [](int *) { return launch(wait_cycles, {1, 32}, 10000); });
    for (int threads : {32, 128, 256, 512, 1024})
        add_launch("blocks." + std::to_string(threads),
                   [=](int *) { return launch(nothing, {20000, threads}); });
    // A block that takes all shared memory has its SM to itself, so each of 50 waves waits for the one
    // before.
    for (int threads : {32, 1024})
        add_launch("waves." + std::to_string(threads), [=](int *) {
            return launch(wait_cycles,
                          {50 * sms(), threads, attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)}, 500);
        });
}

}  // namespace micro
