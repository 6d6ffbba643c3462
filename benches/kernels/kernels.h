// What the small programs of the accuracy suite share. They exist to be timed, and check no results.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "../programs/harness.h"

namespace kernels {
using namespace bench;

inline std::map<std::string, std::function<void()>> programs;

constexpr int BLOCK = 256;

__device__ inline int thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

__host__ __device__ inline unsigned mix(unsigned x) {
    x = (x ^ x >> 16) * 0x7FEB352Du;
    x = (x ^ x >> 15) * 0x846CA68Bu;
    return x ^ x >> 16;
}

inline Host<float> floats(size_t count) { return random_floats(1, count, 0.5f, 1.5f); }

inline Host<unsigned> keys(size_t count, uint32_t stream = 2) {
    return generate<unsigned>(count, [=](uint32_t i) { return random_bits(stream, i); });
}

}  // namespace kernels
