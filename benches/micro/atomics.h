// Atomics by kind: on one word of global memory, and in shared memory with their retries.
#pragma once

#include "memory.h"

namespace micro {

enum class Atomic { ADD, RETURNING_ADD, MAX, EXCHANGE, SWAP, ADD_DOUBLE };

// The first `lanes` lanes of each warp make one atomic in each turn. They are `stride` words apart.
template <Atomic ATOMIC> __global__ void contend(int *data, int lanes, int stride, int turns) {
    if (threadIdx.x % 32 >= lanes) return;
    int *word = data + threadIdx.x % 32 * stride, sum = 0;
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++) {
        int value = threadIdx.x + turn;
        if (ATOMIC == Atomic::ADD) atomicAdd(word, value);
        if (ATOMIC == Atomic::RETURNING_ADD) sum += atomicAdd(word, value);
        if (ATOMIC == Atomic::MAX) atomicMax(word, value);
        if (ATOMIC == Atomic::EXCHANGE) sum += atomicExch(word, value);
        if (ATOMIC == Atomic::SWAP) sum += atomicCAS(word, value, turn);
        if (ATOMIC == Atomic::ADD_DOUBLE) atomicAdd((double *)word, 1.0);
    }
    if (sum == -12345) data[1000] = sum;
}

template <Atomic ATOMIC> void add_contention(std::string name) {
    auto with = [](int lanes, int stride, int turns) {
        return [=] {
            Device<int> data(Host<int>(1024));
            return launch(contend<ATOMIC>, {2 * sms(), 1024}, data, lanes, stride, turns);
        };
    };
    add(name + ".one_lane", with(1, 0, 4));
    add(name + ".one_word", with(8, 0, 1));
    add(name + ".neighbours", with(16, 2, 4));
}

// A float is added by a loop round a compare-and-swap. `sharers` neighbouring lanes have one word, and so do the warps
// unless they are `apart`.
__global__ void add_shared_floats(Reading *reading, int sharers, int stride, bool apart) {
    __shared__ float sums[32 * 64];
    for (int i = threadIdx.x; i < 32 * 64; i += blockDim.x) sums[i] = 0;
    float *sum = sums + (apart ? threadIdx.x / 32 * 64 : 0) + threadIdx.x % 32 / sharers * stride;
    time_block(reading, 2, [&] {
#pragma unroll 1
        for (int turn = 0; turn < 64; turn++) atomicAdd(sum, 1.f);
        return *sum == -1.f;
    });
}

inline void add_atomics() {
    add_contention<Atomic::ADD>("atomic.add");
    add_contention<Atomic::RETURNING_ADD>("atomic.returning");
    add_contention<Atomic::MAX>("atomic.max");
    add_contention<Atomic::EXCHANGE>("atomic.exchange");
    add_contention<Atomic::SWAP>("atomic.swap");
    add_contention<Atomic::ADD_DOUBLE>("atomic.double");
    auto shared = [](int warps, int sharers, int stride, bool apart) {
        return [=] { return timed(add_shared_floats, {1, 32 * warps}, 64, sharers, stride, apart); };
    };
    add("shared_float.alone", shared(1, 1, 1, true));
    add("shared_float.banks", shared(1, 1, 2, true));
    add("shared_float.lanes.8", shared(1, 8, 1, true));
    add("shared_float.warps.apart", shared(8, 1, 1, true));
    add("shared_float.warps.8", shared(8, 1, 1, false));
    add("shared_float.warps.32", shared(32, 1, 1, false));
    add("shared_float.all", shared(8, 32, 1, false));
}

}  // namespace micro
