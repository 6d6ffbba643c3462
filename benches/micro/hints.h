// What a program can tell the caches: prefetches, eviction priorities and windows of persisting lines.
#pragma once

#include "memory.h"

namespace micro {

enum class Hint { NONE, STREAM, LAST_USE, L1_FIRST, L1_LAST, L1_NEVER, L2_FIRST, L2_LAST, L2_128B, L2_256B };

#define LOAD_WITH(modifiers) asm volatile("ld.global" modifiers ".b32 %0, [%1];" : "=r"(word) : "l"(at))
#define LOAD_WITH_POLICY(priority)                                                          \
    asm volatile("{.reg .b64 policy; createpolicy.fractional.L2::" priority ".b64 policy;" \
                 "ld.global.L2::cache_hint.b32 %0, [%1], policy;}"                         \
                 : "=r"(word)                                                               \
                 : "l"(at))

template <Hint HINT> __device__ int load(const void *at) {
    int word;
    if (HINT == Hint::STREAM) LOAD_WITH(".cs");
    else if (HINT == Hint::LAST_USE) LOAD_WITH(".lu");
    else if (HINT == Hint::L1_FIRST) LOAD_WITH(".L1::evict_first");
    else if (HINT == Hint::L1_LAST) LOAD_WITH(".L1::evict_last");
    else if (HINT == Hint::L1_NEVER) LOAD_WITH(".L1::no_allocate");
    else if (HINT == Hint::L2_128B) LOAD_WITH(".L2::128B");
#if __CUDA_ARCH__ >= 800
    else if (HINT == Hint::L2_256B) LOAD_WITH(".L2::256B");
    else if (HINT == Hint::L2_FIRST) LOAD_WITH_POLICY("evict_first");
    else if (HINT == Hint::L2_LAST) LOAD_WITH_POLICY("evict_last");
#endif
    else LOAD_WITH("");
    return word;
}

template <Hint HINT> __device__ int read_words(const int *data, unsigned words) {
    int sum = 0;
#pragma unroll 4
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x)
        sum += load<HINT>(data + i);
    return sum;
}

// A block reads a table of 64 KiB, then a stream that is larger than the L1 cache, and then times a chase through the table.
template <Hint TABLE, Hint STREAM> __global__ void keep_in_l1(Reading *reading, const int *data) {
    constexpr int TABLE_WORDS = 16 << 10;
    int at = read_words<TABLE>(data, TABLE_WORDS);
    __syncthreads();
    at += read_words<STREAM>(data + TABLE_WORDS + at, 256 << 10);
    time_block(reading, 1, [&] {
        if (threadIdx.x == 0)
#pragma unroll 8
            for (int line = 0; line < 512; line++) at = load<Hint::NONE>(data + 32 * line + at);
        return at;
    });
}

template <Hint HINT> __global__ void read_with(int *data, unsigned words) {
    int sum = read_words<HINT>(data, words);
    if (sum == 12345) *data = sum;
}

// The same for the L2 cache, of which `set_aside` bytes may persist. A window can make the table do so.
template <Hint TABLE, Hint STREAM> void add_keep_in_l2(std::string name, size_t set_aside = 0, float window = 0) {
    add(name, [=] {
        constexpr size_t TABLE_BYTES = 8 * MB, STREAM_BYTES = 96 * MB;
        Device<int> table(TABLE_BYTES / 4), stream(STREAM_BYTES / 4);
        table.fill_bytes(0);
        displace();
        size_t usual = 0;
        if (set_aside > 0) {
            CUDA(cudaDeviceGetLimit(&usual, cudaLimitPersistingL2CacheSize));
            CUDA(cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, set_aside));
        }
        cudaStreamAttrValue value{};
        value.accessPolicyWindow = {table, TABLE_BYTES, window, cudaAccessPropertyPersisting, cudaAccessPropertyStreaming};
        if (window > 0) CUDA(cudaStreamSetAttribute(0, cudaStreamAttributeAccessPolicyWindow, &value));
        launch(read_with<TABLE>, {2 * sms(), 1024}, table, unsigned(TABLE_BYTES / 4));
        value.accessPolicyWindow.num_bytes = 0;
        if (window > 0) CUDA(cudaStreamSetAttribute(0, cudaStreamAttributeAccessPolicyWindow, &value));
        launch(read_with<STREAM>, {2 * sms(), 1024}, stream, unsigned(STREAM_BYTES / 4));
        std::string result = timed(chase<Access::LOAD>, {1, 1}, 512, (char *)(int *)table, 1, 512, TABLE_BYTES / 512 - 128);
        CUDA(cudaCtxResetPersistingL2Cache());
        if (set_aside > 0) CUDA(cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, usual));
        return result;
    });
}

enum class Ahead { LOAD, LOAD_128B, LOAD_256B, PREFETCH_L2, PREFETCH_L1 };

// A thread asks for some places that are in DRAM, waits, and then times a chase `offset` bytes beyond each.
template <Ahead AHEAD> __global__ void fetch_ahead(Reading *reading, const char *data, int offset) {
    constexpr int COUNT = 256, STRIDE = 4096 + 512;
    int at = 0;
#pragma unroll 1
    for (const char *place = data; place < data + COUNT * STRIDE; place += STRIDE) {
        if (AHEAD == Ahead::LOAD) at += load<Hint::NONE>(place);
        if (AHEAD == Ahead::LOAD_128B) at += load<Hint::L2_128B>(place);
        if (AHEAD == Ahead::LOAD_256B) at += load<Hint::L2_256B>(place);
        if (AHEAD == Ahead::PREFETCH_L2) asm volatile("prefetch.global.L2 [%0];" ::"l"(place));
        if (AHEAD == Ahead::PREFETCH_L1) asm volatile("prefetch.global.L1 [%0];" ::"l"(place));
    }
    __nanosleep(4000);
    time_block(reading, 1, [&] {
#pragma unroll 8
        for (int i = 0; i < COUNT; i++) at = load<Hint::NONE>(data + i * STRIDE + offset + at);
        return at;
    });
}

template <Ahead AHEAD> void add_ahead(std::string name, std::initializer_list<int> offsets) {
    for (int offset : offsets)
        add(name + "." + std::to_string(offset), [=] {
            Device<char> data(2 * MB);
            data.fill_bytes(0);
            displace();
            return timed(fetch_ahead<AHEAD>, {1, 1}, 256, data, offset);
        });
}

template <Hint TABLE, Hint STREAM> void add_keep_in_l1(std::string name) {
    add(name, [] { return timed(keep_in_l1<TABLE, STREAM>, {1, 256}, 512, Device<int>(Host<int>(272 << 10))); });
}

inline void add_hints() {
    add_ahead<Ahead::PREFETCH_L2>("prefetch.l2", {0, 32, 64, 128});
    add_ahead<Ahead::PREFETCH_L1>("prefetch.l1", {0, 64});
    add_ahead<Ahead::LOAD>("prefetch.by_load", {32, 64});
    add_ahead<Ahead::LOAD_128B>("prefetch.128b", {64, 128});
    add_ahead<Ahead::LOAD_256B>("prefetch.256b", {64, 224});

    add_keep_in_l1<Hint::NONE, Hint::NONE>("hint.l1.none");
    add_keep_in_l1<Hint::NONE, Hint::STREAM>("hint.l1.stream");
    add_keep_in_l1<Hint::NONE, Hint::LAST_USE>("hint.l1.last_use");
    add_keep_in_l1<Hint::NONE, Hint::L1_FIRST>("hint.l1.evict_first");
    add_keep_in_l1<Hint::NONE, Hint::L1_NEVER>("hint.l1.no_allocate");
    add_keep_in_l1<Hint::L1_LAST, Hint::NONE>("hint.l1.evict_last");

    add_keep_in_l2<Hint::NONE, Hint::NONE>("hint.l2.none");
    add_keep_in_l2<Hint::NONE, Hint::STREAM>("hint.l2.stream");
    add_keep_in_l2<Hint::NONE, Hint::L1_FIRST>("hint.l2.l1_evict_first");
    add_keep_in_l2<Hint::NONE, Hint::L1_NEVER>("hint.l2.l1_no_allocate");
    add_keep_in_l2<Hint::NONE, Hint::L2_FIRST>("hint.l2.evict_first");
    add_keep_in_l2<Hint::L2_LAST, Hint::NONE>("hint.l2.evict_last");
    if (attribute(cudaDevAttrMaxPersistingL2CacheSize) < 20 * MB) return;
    add_keep_in_l2<Hint::L2_LAST, Hint::NONE>("hint.l2.evict_last.set_aside", 20 * MB);
    add_keep_in_l2<Hint::NONE, Hint::NONE>("hint.l2.window", 20 * MB, 1);
    add_keep_in_l2<Hint::NONE, Hint::NONE>("hint.l2.window.half", 20 * MB, 0.5);
    add_keep_in_l2<Hint::NONE, Hint::NONE>("hint.l2.window.tight", 4 * MB, 1);
}

}  // namespace micro
