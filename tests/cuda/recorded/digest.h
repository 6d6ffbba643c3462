// Repeatable inputs, and one line of output for each result.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

inline uint32_t random_bits() {
    static uint64_t state = 1;
    state = state * 6364136223846793005ull + 1442695040888963407ull;
    return state >> 32;
}

inline float random_between(float low, float high) { return low + (high - low) * ((random_bits() >> 8) * 0x1p-24f); }

// A managed buffer of `count` values.
template <class T, class Make> T *filled(size_t count, Make make) {
    T *values;
    cudaMallocManaged(&values, count * sizeof(T));
    for (size_t i = 0; i < count; i++) values[i] = make(i);
    return values;
}

// Waits for the device, and prints its error or a hash of the values.
template <class T> void report(const std::string &name, const T *values, size_t count) {
    cudaError_t error = cudaDeviceSynchronize(), earlier = cudaGetLastError();
    uint32_t hash = 2166136261u;
    for (size_t i = 0; !error && i < count * sizeof(T); i++)
        hash = (hash ^ reinterpret_cast<const uint8_t *>(values)[i]) * 16777619u;
    printf("%s: %08x %s\n", name.c_str(), hash, cudaGetErrorName(error ? error : earlier));
}
