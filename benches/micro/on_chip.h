// Shared memory, the constant cache and hits in the L1 cache.
#pragma once

#include "pipes.h"

namespace micro {

constexpr int WORDS = 4096;
__constant__ int constants[WORDS];

enum class Path { SHARED, SHARED_ATOMIC, CONSTANT, GLOBAL };

// Each access needs the result of the one before, which is 0. Addresses advance by `step` bytes.
template <Path PATH>
__global__ void follow(Reading *reading, const char *global, int runs, int count, int step) {
    __shared__ int shared[32];
    shared[threadIdx.x] = 0;
    time_block(reading, runs, [&] {
        int at = threadIdx.y;
#pragma unroll 16
        for (int i = 0; i < count; i++)
            if (PATH == Path::SHARED)
                at = *(int *)((char *)shared + at);
            else if (PATH == Path::SHARED_ATOMIC)
                at = atomicExch((int *)((char *)(shared + threadIdx.x) + at), at);
            else if (PATH == Path::CONSTANT)
                at = *(int *)((char *)constants + at + i * step);
            else
                at = __ldca((const int *)(global + at));
        return at;
    });
}

// The same for accesses of `T` with `stride` bytes between lanes, which take several passes.
template <class T, bool SHARED>
__global__ void follow_apart(Reading *reading, const char *global, int stride) {
    __shared__ int4 shared[256];
    for (int i = threadIdx.x; i < 256; i += 32) shared[i] = {};
    const char *own = (SHARED ? (const char *)shared : global) + threadIdx.x * stride;
    time_block(reading, 2, [&] {
        int at = threadIdx.y;
#pragma unroll 16
        for (int i = 0; i < 1024; i++) {
            T item = *(const T *)(own + at);
            if constexpr (sizeof item == 4)
                at = item;
            else
                at = (item.x | item.y) | (item.z | item.w);
        }
        return at;
    });
}

// Each load reads what has just been stored, though the compiler cannot know it.
template <bool LOCAL> __global__ void read_back(Reading *reading, int *global, int zero) {
    int local[64], *words = LOCAL ? local : global + threadIdx.x;
    time_block(reading, 2, [&] {
        int value = zero;
#pragma unroll 16
        for (int i = 0; i < 256; i++) {
            words[i % 2 * 32] = value;
            value = words[i % 2 * 32 + value];
        }
        return value;
    });
}

enum class Use { LOAD_SHARED, STORE_SHARED, ADD_SHARED, LOAD_GLOBAL };

// A full block makes independent accesses of `BYTES`, with `stride` bytes between each `sharers` lanes.
template <Use USE, int BYTES>
__global__ void __launch_bounds__(1024) flood(Reading *reading, const char *global, int stride, int sharers) {
    __shared__ int4 shared[WORDS / 4];
    int offset = threadIdx.x % 32 / sharers * stride;
    time_block(reading, 2, [&] {
        int sum = 0;
#pragma unroll 1
        for (int turn = 0; turn < TURNS; turn++) {
            unsigned near = __cvta_generic_to_shared(shared) + offset + turn % 2 * 128;
            const char *far = global + offset + turn % 2 * 128;
#pragma unroll
            for (int i = 0; i < 16; i++) {
                int a = 0, b = 0, c = 0, d = 0;
                unsigned at = near + i * 512;
                if (USE == Use::STORE_SHARED)
                    asm volatile("st.shared.b32 [%0], %0;" ::"r"(at));
                else if (USE == Use::ADD_SHARED)
                    asm volatile("red.shared.add.u32 [%0], %0;" ::"r"(at));
                else if (USE == Use::LOAD_SHARED && BYTES == 4)
                    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(a) : "r"(at));
                else if (USE == Use::LOAD_SHARED && BYTES == 8)
                    asm volatile("ld.shared.v2.b32 {%0,%1}, [%2];" : "=r"(a), "=r"(b) : "r"(at));
                else if (USE == Use::LOAD_SHARED)
                    asm volatile("ld.shared.v4.b32 {%0,%1,%2,%3}, [%4];"
                                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                                 : "r"(at));
                else if (BYTES == 4)
                    asm volatile("ld.global.ca.b32 %0, [%1];" : "=r"(a) : "l"(far + i * 512));
                else
                    asm volatile("ld.global.ca.v4.b32 {%0,%1,%2,%3}, [%4];"
                                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                                 : "l"(far + i * 512));
                sum += a + b + c + d;
            }
        }
        return sum;
    });
}

// The time from a kernel's first instruction until it has a parameter that is `WORD` words in.
struct Parameters {
    int words[256];
};
template <int WORD>
__global__ void read_parameter(Reading *reading, const __grid_constant__ Parameters parameters) {
    long long start = clock64();
    int word = parameters.words[WORD + (start < 0)];
    if (word == 12345) __nanosleep(1);
    reading->cycles = clock64() - start;
}

template <Path PATH> void add_follow(std::string name, int runs, int count, int step) {
    add(name, [=] {
        Device<char> global(Host<char>(128));
        timed(follow<PATH>, {1, 32}, count, global, runs, count, step);
        return timed(follow<PATH>, {1, 32}, count, global, runs, count, step);
    });
}

template <Use USE, int BYTES> void add_flood(std::string name, int stride, int sharers = 1, int warps = 32) {
    add(name, [=] {
        return timed(flood<USE, BYTES>, {1, 32 * warps}, TURNS * 16 * warps, Device<char>(64 << 10), stride,
                     sharers);
    });
}

inline void add_on_chip() {
    add_follow<Path::SHARED>("shared.latency", 2, 1024, 0);
    add_follow<Path::SHARED_ATOMIC>("shared_atomic.latency", 2, 1024, 0);
    add_follow<Path::CONSTANT>("constant.latency", 2, 1024, 0);
    for (int kib : {1, 2, 4})
        add_follow<Path::CONSTANT>("constant." + std::to_string(kib) + "k.warm", 2, 16 * kib, 64);
    add_follow<Path::CONSTANT>("constant.16k.warm", 2, 256, 64);
    add_follow<Path::CONSTANT>("constant.16k.cold", 1, 256, 64);
    add_follow<Path::GLOBAL>("l1.latency", 2, 1024, 0);
    auto apart = [](auto kernel, int stride) {
        return [=] { return timed(kernel, {1, 32}, 1024, Device<char>(Host<char>(4096)), stride); };
    };
    add("shared.latency.conflicts", apart(follow_apart<int, true>, 64));
    add("shared.latency.16", apart(follow_apart<int4, true>, 16));
    add("shared.latency.16.broadcast", apart(follow_apart<int4, true>, 0));
    add("l1.latency.conflicts", apart(follow_apart<int, false>, 64));
    add("l1.latency.16", apart(follow_apart<int4, false>, 16));
    add("read_back.local", [] { return timed(read_back<true>, {1, 32}, 256, Device<int>(64), 0); });
    add("read_back.global", [] { return timed(read_back<false>, {1, 32}, 256, Device<int>(64), 0); });
    add("parameter.first", [] { return timed(read_parameter<0>, {1, 32}, 1, Parameters{}); });
    add("parameter.last", [] { return timed(read_parameter<250>, {1, 32}, 1, Parameters{}); });

    add_flood<Use::LOAD_SHARED, 4>("shared.4", 4);
    add_flood<Use::LOAD_SHARED, 4>("shared.4.conflicts", 32);
    add_flood<Use::LOAD_SHARED, 4>("shared.4.one_warp", 4, 1, 1);
    add_flood<Use::LOAD_SHARED, 4>("shared.4.conflicts.one_warp", 64, 1, 1);
    add_flood<Use::STORE_SHARED, 4>("shared.store.conflicts", 64);
    add_flood<Use::STORE_SHARED, 4>("shared.store.conflicts.one_warp", 64, 1, 1);
    add_flood<Use::LOAD_SHARED, 16>("shared.16.one_warp", 16, 1, 1);
    add_flood<Use::LOAD_SHARED, 8>("shared.8", 8);
    add_flood<Use::LOAD_SHARED, 8>("shared.8.broadcast", 0);
    add_flood<Use::LOAD_SHARED, 16>("shared.16", 16);
    add_flood<Use::LOAD_SHARED, 16>("shared.16.broadcast", 0);
    add_flood<Use::LOAD_SHARED, 16>("shared.16.halves", 64, 16);
    add_flood<Use::STORE_SHARED, 4>("shared.store", 4);
    add_flood<Use::ADD_SHARED, 4>("shared_atomic.apart", 4);
    add_flood<Use::ADD_SHARED, 4>("shared_atomic.fours", 4, 4);
    add_flood<Use::LOAD_GLOBAL, 4>("l1.4", 4);
    add_flood<Use::LOAD_GLOBAL, 16>("l1.16", 16);
    add_flood<Use::LOAD_GLOBAL, 16>("l1.16.broadcast", 0);
    add_flood<Use::LOAD_GLOBAL, 4>("l1.4.conflicts.one_warp", 64, 1, 1);
    add_flood<Use::LOAD_GLOBAL, 4>("l1.sectors", 32);
    add_flood<Use::LOAD_GLOBAL, 4>("l1.lines", 132);
    add_flood<Use::LOAD_GLOBAL, 4>("l1.lines.one_bank", 128);
}

}  // namespace micro
