// The L2 cache, DRAM, address translation and global atomics.
#pragma once

#include "micro.h"

namespace micro {

constexpr size_t MB = 1 << 20;

__device__ inline unsigned scramble(unsigned x) {
    x = (x ^ x >> 15) * 0x2C1B3C6Du;
    x = (x ^ x >> 13) * 0x297A2D39u;
    return x ^ x >> 16;
}

enum class Access { CACHED, LOAD, STORE, ATOMIC, ADD, ADD_FLOAT, COPY };

// Each thread visits `count` places that are `stride` bytes apart, each once it has the 0 from the one
// before.
template <Access ACCESS>
__global__ void chase(Reading *reading, char *data, int runs, int count, size_t stride) {
    time_block(reading, runs, [&] {
        char *at = data + threadIdx.x * count * stride;
        int zero = 0;
#pragma unroll 8
        for (int i = 0; i < count; i++, at += stride) {
            int *word = (int *)(at + zero);
            zero = ACCESS == Access::ATOMIC   ? atomicAdd(word, zero)
                   : ACCESS == Access::CACHED ? __ldca(word)
                                              : __ldcg(word);
        }
        return zero;
    });
}

__global__ void clear_places(char *data, size_t stride) { *(int4 *)(data + blockIdx.x * stride) = {}; }

// The grid goes `passes` times through `count` items, and each block has another part in each pass.
template <Access ACCESS> __global__ void sweep(int4 *data, unsigned count, int passes) {
    int sum = 0;
    for (int pass = 0; pass < passes; pass++)
#pragma unroll 4
        for (unsigned i = (blockIdx.x + 7 * pass) % gridDim.x * blockDim.x + threadIdx.x; i < count;
             i += gridDim.x * blockDim.x) {
            int4 item = ACCESS == Access::STORE ? int4{} : __ldcg(data + i);
            if (ACCESS == Access::LOAD)
                sum += item.x + item.y + item.z + item.w;
            else
                data[ACCESS == Access::COPY ? i + count : i] = item;
        }
    if (sum == 12345) data->x = sum;
}

// Each `run` neighbouring lanes use neighbouring words, at a random place among `words`.
template <Access ACCESS> __global__ void scatter(int *data, unsigned words, int run, int turns) {
    unsigned thread = blockIdx.x * blockDim.x + threadIdx.x, group = thread / run * turns, own = thread % run;
    int sum = 0;
#pragma unroll 4
    for (int turn = 0; turn < turns; turn++) {
        int *word = data + ((scramble(group + turn) * run + own) & (words - 1));
        if (ACCESS == Access::LOAD)
            sum += __ldcg(word);
        else if (ACCESS == Access::CACHED)
            sum += __ldca(word);
        else if (ACCESS == Access::STORE)
            *word = turn;
        else if (ACCESS == Access::ADD)
            atomicAdd(word, thread);
        else
            atomicAdd((float *)word, 1.f);
    }
    if (sum == 12345) *data = sum;
}

// Each thread writes records of four words, one word at a time, with some dependent work before each.
__global__ void write_fields(int *data, int records, int work, int one) {
    int value = threadIdx.x;
    for (int record = 0; record < records; record++)
#pragma unroll
        for (int field = 0; field < 4; field++) {
#pragma unroll 1
            for (int step = 0; step < work; step++) value = value * value + 1;
            data[((record * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x) * 4 + field * one] = value;
        }
}

// Each thread has an array in local memory. The first `lanes` lanes of each warp write an item of it, and read that back.
template <class T> __global__ void rewrite_local(Reading *reading, int lanes, int zero) {
    volatile T items[256];
    time_block(reading, 1, [&] {
        int at = zero;
        if (threadIdx.x % 32 < lanes)
#pragma unroll 1
            for (int i = 0; i < 256; i++) {
                items[(i + at) % 256] = T(at);
                at = items[(i + zero) % 256];
            }
        return at;
    });
}

template <Access ACCESS> std::string sweep_all(void *data, size_t bytes, int passes, int blocks = 2 * sms()) {
    return launch(sweep<ACCESS>, {blocks, 1024}, (int4 *)data, unsigned(bytes / 16), passes);
}

// Fills the L2 cache with lines that nothing needs, and that need no write-back.
inline void displace() {
    size_t bytes = 2 * size_t(attribute(cudaDevAttrL2CacheSize));
    sweep_all<Access::LOAD>(Device<char>(bytes), bytes, 1);
}

// What last touched the data before it is chased.
enum class Before { CHASE, COPY, FILL, STORES, LOADS, DISPLACED };

template <Access ACCESS = Access::LOAD>
void add_chase(std::string name, size_t bytes, Before before, int lanes = 1) {
    add(name, [=] {
        constexpr int COUNT = 512;
        size_t stride = bytes / COUNT / lanes - 128;
        Device<char> data(bytes);
        if (before == Before::COPY)
            data.upload(Host<char>(bytes));
        else
            data.fill_bytes(0);
        if (before == Before::STORES) sweep_all<Access::STORE>(data, bytes, 1);
        if (before == Before::LOADS) sweep_all<Access::LOAD>(data, bytes, 4);
        if (before == Before::DISPLACED) displace();
        return timed(chase<ACCESS>, {1, lanes}, COUNT, data, before == Before::CHASE ? 2 : 1, COUNT, stride);
    });
}

// One line in each of some pages, all of which fit in the L2 cache.
inline void add_pages(int pages, int runs) {
    add("pages." + std::to_string(pages) + (runs == 1 ? ".cold" : ".warm"), [=] {
        size_t stride = 2 * MB + 128;
        Device<char> data(pages * stride);
        launch(clear_places, {pages, 1}, data, stride);
        timed(chase<Access::LOAD>, {1, 1}, pages, data, 1, pages, stride);
        return timed(chase<Access::LOAD>, {1, 1}, pages, data, runs, pages, stride);
    });
}

// The same for pages that only the copy engine has touched.
inline void add_copied_pages(int pages) {
    add("pages." + std::to_string(pages) + ".after_copy", [=] {
        size_t stride = 2 * MB + 128;
        Device<char> data(pages * stride);
        CUDA(cudaMemcpy2D(data, stride, Host<char>(128 * pages).data(), 128, 128, pages, cudaMemcpyHostToDevice));
        return timed(chase<Access::LOAD>, {1, 1}, pages, data, 1, pages, stride);
    });
}

// The first launch that touches some memory, which is new or which a copy has filled.
template <Access ACCESS> void add_first_touch(std::string name, size_t bytes, bool is_copied) {
    add(name, [=] {
        displace();
        Device<char> data(bytes);
        if (is_copied) data.upload(Host<char>(bytes));
        return sweep_all<ACCESS>(data, bytes, 1);
    });
}

// The second of two equal launches counts.
template <Access ACCESS> void add_sweep(std::string name, size_t bytes, int passes, int blocks = 0) {
    add(name, [=] {
        Device<char> data(ACCESS == Access::COPY ? 2 * bytes : bytes);
        sweep_all<ACCESS>(data, bytes, 1, blocks ? blocks : 2 * sms());
        return sweep_all<ACCESS>(data, bytes, passes, blocks ? blocks : 2 * sms());
    });
}

template <Access ACCESS>
void add_scatter(std::string name, size_t bytes, int run, int turns, int blocks = 0) {
    add(name, [=] {
        Device<int> data(std::max<size_t>(bytes / 4, 4));
        sweep_all<Access::LOAD>(data, std::max<size_t>(bytes, 16), 1);
        return launch(scatter<ACCESS>, {blocks ? blocks : 2 * sms(), 1024}, data, unsigned(bytes / 4), run,
                      turns);
    });
}

inline void add_memory() {
    add_chase("l2.near", MB, Before::CHASE);
    add_chase("l2.slowest_of_8", 8 * MB, Before::CHASE, 8);
    add_chase("l2.slowest_of_32", 8 * MB, Before::CHASE, 32);
    add_chase("l2.slowest_of_8.after_copy", 8 * MB, Before::COPY, 8);
    add_chase("dram.slowest_of_8", 8 * MB, Before::DISPLACED, 8);
    add_chase("l2.after_copy", MB, Before::COPY);
    add_chase("l2.after_fill", MB, Before::FILL);
    add_chase("l2.after_stores", MB, Before::STORES);
    add_chase<Access::CACHED>("l2.through_l1", MB, Before::STORES);
    add_chase<Access::ATOMIC>("atomic.latency", MB, Before::CHASE);
    add_chase("dram.latency", MB, Before::DISPLACED);
    for (size_t size : {8, 16, 24, 32, 48}) {
        add_chase("l2.after_loads." + std::to_string(size) + "m", size * MB, Before::LOADS);
        add_chase("l2.after_stores." + std::to_string(size) + "m", size * MB, Before::STORES);
        add_chase("l2.after_copy." + std::to_string(size) + "m", size * MB, Before::COPY);
    }
    for (int pages : {8, 32, 128, 1024, 4096}) add_pages(pages, 1), add_pages(pages, 2);
    size_t free_bytes, all_bytes;
    CUDA(cudaMemGetInfo(&free_bytes, &all_bytes));
    for (int pages : {8192, 16384, 32768})
        if (pages * 2 * MB < 0.9 * free_bytes) add_pages(pages, 2);
    for (int pages : {16, 64, 512}) add_copied_pages(pages);
    for (size_t size : {1, 8}) {
        std::string suffix = "." + std::to_string(size) + "m";
        add_first_touch<Access::LOAD>("first.read" + suffix, size * MB, false);
        add_first_touch<Access::LOAD>("first.read.after_copy" + suffix, size * MB, true);
        add_first_touch<Access::STORE>("first.write" + suffix, size * MB, false);
        add_first_touch<Access::STORE>("first.write.after_copy" + suffix, size * MB, true);
    }

    add_sweep<Access::LOAD>("sm.read", 2 * MB, 2, 1);
    add_sweep<Access::STORE>("sm.write", 2 * MB, 2, 1);
    add_sweep<Access::LOAD>("l2.read", 8 * MB, 16);
    add_sweep<Access::STORE>("l2.write", 8 * MB, 16);
    for (size_t size : {16, 24, 32, 48})
        add_sweep<Access::LOAD>("l2.read." + std::to_string(size) + "m", size * MB, 4);
    add_sweep<Access::LOAD>("dram.read", 192 * MB, 1);
    add_sweep<Access::STORE>("dram.write", 192 * MB, 1);
    add_sweep<Access::COPY>("dram.copy", 96 * MB, 1);

    add_scatter<Access::LOAD>("sm.gather", 4 * MB, 1, 64, 1);
    add_scatter<Access::STORE>("sm.scatter", 4 * MB, 1, 64, 1);
    add_scatter<Access::LOAD>("l2.gather", 4 * MB, 1, 8);
    add_scatter<Access::CACHED>("l2.gather.through_l1", 4 * MB, 1, 8);
    add_scatter<Access::LOAD>("l2.gather.lines", 4 * MB, 32, 64);
    add_scatter<Access::LOAD>("l2.one_line", 128, 32, 8);
    add_scatter<Access::STORE>("l2.scatter", 4 * MB, 1, 8);
    add_scatter<Access::STORE>("l2.one_word.write", 4, 1, 1);
    add_scatter<Access::STORE>("l2.one_line.write", 128, 32, 1);
    for (int work : {0, 1, 8})
        for (int blocks : {1, 0})
            add((blocks ? "sm.fields." : "l2.fields.") + std::to_string(work), [=] {
                Device<int> data(Host<int>(sms() * 1024 * 16));
                return launch(write_fields, {blocks ? 1 : sms(), 1024}, data, blocks ? 64 : 4, work, 1);
            });
    add("local.words", [] { return timed(rewrite_local<int>, {1, 32}, 256, 32, 0); });
    add("local.one_lane", [] { return timed(rewrite_local<int>, {1, 32}, 256, 1, 0); });
    add("local.bytes", [] { return timed(rewrite_local<char>, {1, 32}, 256, 32, 0); });
    add("local.words.4_warps", [] { return timed(rewrite_local<int>, {1, 128}, 256, 32, 0); });
    add("local.words.32_warps", [] { return timed(rewrite_local<int>, {1, 1024}, 256, 32, 0); });
    add_scatter<Access::LOAD>("dram.gather", 256 * MB, 1, 4);
    add_scatter<Access::STORE>("dram.scatter", 256 * MB, 1, 4);
    add_scatter<Access::ADD>("atomic.scattered", 4 * MB, 1, 4);
    add_scatter<Access::ADD>("atomic.lines", 4 * MB, 32, 32);
    add_scatter<Access::ADD>("atomic.one_line", 128, 32, 4);
    add_scatter<Access::ADD>("atomic.1k", 1024, 1, 1);
    add_scatter<Access::ADD_FLOAT>("atomic.one_float", 4, 1, 1, 32);
    add_scatter<Access::ADD_FLOAT>("atomic.float_lines", 4 * MB, 32, 32);
}

}  // namespace micro
