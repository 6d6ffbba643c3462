// What the microbenchmarks of power share: their list, and data that toggles more or less.
#pragma once

#include <functional>
#include <map>

#include "../ai/driver.h"

namespace power {
using namespace ai;

// Each makes one launch, of some tens of microseconds.
inline std::map<std::string, std::function<void()>> benchmarks;

// What a benchmark's operands are. `SMALL` are whole numbers below 16, and half of `SPARSE` are zero.
enum Data { ZEROS, SMALL, SPARSE, RANDOM };
inline const char *DATA_NAMES[] = {"zeros", "small", "sparse", "random"};

constexpr Format INTEGER{"integer", 0, 31};

// Adds `name.zeros` and the like.
inline void add(const std::string &name, std::initializer_list<Data> kinds, std::function<void(Data)> run) {
    for (Data data : kinds) benchmarks[name + "." + DATA_NAMES[data]] = [=] { run(data); };
}

inline uint32_t element(Format format, Data data, uint32_t index) {
    const uint32_t bits = random_bits(7, index);
    if (data == ZEROS || (data == SPARSE && random_bits(8, index) % 2)) return 0;
    if (format.name == INTEGER.name) return data == SMALL ? bits % 16 : bits;
    const uint32_t low_mantissa = (1 << (format.mantissa_bits - 2)) - 1;
    const uint32_t number = format.random_number(bits);
    return data == SMALL ? format.random_number(bits & 0x7FFFFFFF) & ~low_mantissa : number;
}

// Words that are filled with numbers of a format.
inline Host<uint32_t> words(Format format, Data data, size_t count) {
    const int per_word = 4 / format.bytes();
    return generate<uint32_t>(count, [=](uint32_t i) {
        uint32_t word = 0;
        for (int part = 0; part < per_word; part++)
            word |= element(format, data, i * per_word + part) << 8 * format.bytes() * part;
        return word;
    });
}

inline int sms() {
    int count;
    CUDA(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0));
    return count;
}

// A block on each of the GPU's SMs, or on one in `divisor`.
inline Geometry on_sms(int threads, int divisor = 1, int shared_bytes = 0) {
    return {dim3(sms() / divisor), threads, shared_bytes};
}

// How many words of operands a kernel is given, unless it streams.
constexpr int OPERAND_WORDS = 1 << 16;

// Launches a kernel that takes operands, a place for what keeps its work from being removed, and further arguments.
template <class Kernel, class... Arguments>
void run(Kernel kernel, Geometry geometry, const Host<uint32_t> &operands, Arguments... arguments) {
    Device<uint32_t> input(operands), sink(1);
    launch(kernel, geometry, (uint32_t *)input, (uint32_t *)sink, arguments...);
    CUDA(cudaDeviceSynchronize());
}

__device__ inline int thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

// The thread's own operand with this number.
__device__ inline uint32_t operand(const uint32_t *operands, int number) {
    return operands[(thread_number() + number * 1056) % OPERAND_WORDS];
}

// Makes the compiler keep a value, which is never this one.
__device__ inline void keep(uint32_t *sink, uint32_t value) {
    if (value == 0x13572468) *sink = value;
}

template <class T, int COUNT> __device__ void keep_sum(uint32_t *sink, const T (&values)[COUNT]) {
    T sum = 0;
#pragma unroll
    for (int i = 0; i < COUNT; i++) sum += values[i];
    keep(sink, uint32_t(sum));
}

}  // namespace power
