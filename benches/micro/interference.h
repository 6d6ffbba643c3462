// How accesses get in each other's way: hits beside misses, hits on lines that are on their way, stores that follow
// each other into one line, and lines that all SMs write.
#pragma once

#include "memory.h"

namespace micro {

// The first warp times a chase through lines of the L1 cache. Meanwhile each other warp chases through lines that miss.
__global__ void hit_beside_misses(Reading *reading, const int *near, const int *far, int misses) {
    int warp = threadIdx.x / 32, at = __ldca(near);
    __syncthreads();
    long long start = clock64();
    if (warp == 0) {
#pragma unroll 8
        for (int i = 0; i < 256; i++) at = __ldca(near + at);
    } else {
        for (int i = 0; i < misses; i++) at = __ldca(far + (warp * misses + i) * 32 + at);
    }
    if (at == 12345) reading->sink = at;
    if (threadIdx.x == 0) reading->cycles = clock64() - start;
}

// In each turn every warp makes `LOADS` loads that are `step` words apart, and its lanes are `stride` words apart. All
// warps read the same new lines.
template <int LOADS> __global__ void share_misses(Reading *reading, const int *data, int step, int stride) {
    time_block(reading, 1, [&] {
        const int *at = data + threadIdx.x % 32 * stride;
        int zero = 0;
#pragma unroll 1
        for (int turn = 0; turn < 128; turn++, at += 2048) {
            int words[LOADS];
#pragma unroll
            for (int i = 0; i < LOADS; i++) words[i] = __ldca(at + i * step + zero);
#pragma unroll
            for (int word : words) zero |= word;
        }
        return zero;
    });
}

// The first `lanes` lanes of each warp write records of four fields, one field at a time.
template <class Field> __global__ void write_narrow(Field *data, int records, int lanes, int one) {
    if (threadIdx.x % 32 >= lanes) return;
    for (int record = 0; record < records; record++) {
        int warp = ((record * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x) / 32;
#pragma unroll
        for (int field = 0; field < 4; field++) data[(warp * lanes + threadIdx.x % 32) * 4 + field * one] = record;
    }
}

// In each turn, every warp writes one of some lines. `work` dependent steps lie between the turns.
__global__ void write_hot_lines(int *data, int lines, int turns, int work) {
    int value = threadIdx.x;
    for (int turn = 0; turn < turns; turn++) {
#pragma unroll 1
        for (int step = 0; step < work; step++) value = value * value + 1;
        data[(turn * blockDim.x + threadIdx.x) % (32 * lines)] = value;
    }
}

template <int LOADS> void add_shared_misses(std::string name, int step, int stride) {
    for (int warps : {1, 8})
        add(name + "." + std::to_string(warps), [=] {
            Device<int> data(Host<int>(130 * 2048));
            sweep_all<Access::LOAD>(data, 130 * 2048 * 4, 8);
            return timed(share_misses<LOADS>, {1, 32 * warps}, 128, data, step, stride);
        });
}

template <class Field> void add_narrow(std::string name, int lanes) {
    auto with = [=](Shape shape, int records) {
        return [=] {
            Device<Field> data(Host<Field>(size_t(4) * records * shape.blocks * shape.threads));
            launch(write_narrow<Field>, shape, data, records, lanes, 1);
            return launch(write_narrow<Field>, shape, data, records, lanes, 1);
        };
    };
    add("warp." + name, with({1, 32}, 1024));
    add("sm." + name, with({1, 1024}, 64));
    add("l2." + name, with({sms(), 1024}, 16));
}

inline void add_interference() {
    for (int warps : {1, 4, 16})
        add("l1.beside_misses." + std::to_string(warps), [=] {
            Device<int> near(Host<int>(32)), far(Host<int>(17 * 256 * 32));
            return timed(hit_beside_misses, {1, 32 + 32 * warps}, 256, near, far, 256);
        });
    add_shared_misses<1>("l1.pending.one", 0, 0);
    add_shared_misses<8>("l1.pending.sector", 1, 0);
    add_shared_misses<8>("l1.pending.lines", 32, 1);
    add_shared_misses<1>("l1.pending.gather", 0, 32);
    add_shared_misses<4>("l1.pending.gathers", 1, 32);
    add_shared_misses<4>("l1.pending.fields", 1, 4);
    add_narrow<char>("narrow.bytes", 32);
    add_narrow<short>("narrow.halves", 32);
    add_narrow<int>("narrow.words", 8);
    auto hot = [](int warps, int lines, int turns, int work) {
        return [=] {
            Device<int> data(Host<int>(32 * lines));
            launch(write_hot_lines, {sms(), 32 * warps}, data, lines, 1, work);
            return launch(write_hot_lines, {sms(), 32 * warps}, data, lines, turns, work);
        };
    };
    for (int lines : {1, 4}) add("l2.hot_lines." + std::to_string(lines), hot(1, lines, 32, 8));
    for (int lines : {32, 64, 256, 1024}) add("l2.hot_lines." + std::to_string(lines), hot(32, lines, 32, 8));
}

}  // namespace micro
