// Shared memory, each cache and DRAM: by width, pattern and data, alone and beside arithmetic.
#pragma once

#include "../ai/hopper.h"
#include "power.h"

namespace power {

constexpr int TILE_WORDS = 8192;
// What fits in an SM's L1 cache, in either half of the L2 cache, and in neither.
constexpr size_t L1_WORDS = 1 << 14, L2_WORDS = 1 << 22, DRAM_WORDS = 1 << 25;

__constant__ uint32_t table[512];

// Each of these makes one access, at a byte's offset in its space. A load gives a word of what it has read.
#define ACCESS(NAME, BYTES, IS_SHARED, TEXT)                                                                \
    struct NAME {                                                                                           \
        static constexpr int SIZE = BYTES;                                                                  \
        static constexpr bool SHARED = IS_SHARED;                                                           \
        static __device__ uint32_t at(uint64_t address, const uint32_t *values) {                           \
            uint32_t word = 0;                                                                              \
            asm volatile("{.reg .b32 a, b, c, d;" TEXT "}"                                                  \
                         : "+r"(word)                                                                       \
                         : "l"(address), "r"(values[0]), "r"(values[1]), "r"(values[2]), "r"(values[3])     \
                         : "memory");                                                                       \
            return word;                                                                                    \
        }                                                                                                   \
    }
#define JOINED "lop3.b32 %0, a, b, c, 0x96; xor.b32 %0, %0, d;"
ACCESS(SharedLoad, 4, true, "ld.volatile.shared.b32 %0, [%1];");
ACCESS(SharedWideLoad, 16, true, "ld.volatile.shared.v4.b32 {a, b, c, d}, [%1];" JOINED);
ACCESS(SharedMatrices, 16, true, "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {a, b, c, d}, [%1];" JOINED);
ACCESS(SharedStore, 4, true, "st.volatile.shared.b32 [%1], %2;");
ACCESS(SharedWideStore, 16, true, "st.volatile.shared.v4.b32 [%1], {%2, %3, %4, %5};");
ACCESS(SharedAtomic, 4, true, "red.shared.add.u32 [%1], %2;");
ACCESS(ByteLoad, 1, false, "ld.global.u8 %0, [%1];");
ACCESS(Load, 4, false, "ld.global.b32 %0, [%1];");
ACCESS(WideLoad, 16, false, "ld.global.v4.b32 {a, b, c, d}, [%1];" JOINED);
ACCESS(WideStore, 16, false, "st.global.v4.b32 [%1], {%2, %3, %4, %5};");
ACCESS(Copy, 16, false,
       "ld.global.v4.b32 {a, b, c, d}, [%1]; st.global.v4.b32 [%1 + 134217728], {a, b, c, d};");

// Where the lanes' accesses go. Threads are `stride` accesses apart, within a ring of `bytes` that the whole grid goes
// round together, or else each block by itself.
struct Pattern {
    uint32_t bytes;
    int stride = 1;
    bool by_block = false;
};

// Each access is followed by `FMAS` multiply-adds.
template <class Access, int FMAS = 0>
__global__ void accesses(const uint32_t *operands, uint32_t *sink, Pattern pattern, int turns) {
    __shared__ __align__(16) uint32_t tile[Access::SHARED ? TILE_WORDS : 1];
    uint64_t base = __cvta_generic_to_global(operands);
    if (Access::SHARED) {
        for (int i = threadIdx.x; i < TILE_WORDS; i += blockDim.x) tile[i] = operands[i];
        __syncthreads();
        base = shared_address(tile);
    }
    uint32_t values[8], all = 0;
    float x[4] = {};
    for (int i = 0; i < 8; i++) values[i] = operands[(thread_number() + 1056 * i) % L1_WORDS];
    const uint32_t distance = pattern.stride * Access::SIZE;
    const uint32_t step = max(distance, 16) * (pattern.by_block ? blockDim.x : blockDim.x * gridDim.x);
    uint32_t offset = distance * (pattern.by_block ? threadIdx.x : thread_number());
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++) {
        uint32_t loaded[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            loaded[i] = Access::at(base + (offset & (pattern.bytes - 1)), values + i);
            offset += pattern.by_block || distance >= 16 ? step : step / 16 * distance;
        }
#pragma unroll
        for (int i = 0; i < 4 * FMAS; i++)
            x[i % 4] = x[i % 4] * 0.57f + __uint_as_float(loaded[i / 4 % 4] & 0xBFFFFFFF);
        all ^= loaded[0] ^ loaded[1] ^ loaded[2] ^ loaded[3];
    }
    keep(sink, all ^ __float_as_uint(x[0] + x[1] + x[2] + x[3]));
}

__global__ void constants(const uint32_t *, uint32_t *sink, int turns) {
    uint32_t all = 0;
#pragma unroll 8
    for (int turn = 0; turn < turns; turn++) all ^= table[(turn + threadIdx.x / 32 * 8) % 512];
    keep(sink, all);
}

// `cp.async`, round a ring of so many bytes.
__global__ void async_copies(const uint32_t *operands, uint32_t *, uint32_t bytes, int turns) {
    __shared__ __align__(16) uint32_t tile[TILE_WORDS];
    for (int turn = 0; turn < turns; turn++) {
        const uint32_t word = (turn * gridDim.x * blockDim.x + thread_number()) * 4 % (bytes / 4);
        const uint32_t target = shared_address(tile + (turn * blockDim.x + threadIdx.x) * 4 % TILE_WORDS);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16; cp.async.commit_group; cp.async.wait_group 3;"
                     :
                     : "r"(target), "l"(operands + word));
    }
}

template <class Access, int FMAS = 0>
void add_accesses(const std::string &name, std::initializer_list<Data> kinds, Pattern pattern, int turns,
                  int threads = 1024, int divisor = 1) {
    const size_t count = std::max<size_t>(pattern.bytes / 4 << std::is_same_v<Access, Copy>, L1_WORDS);
    add(name, kinds, [=](Data data) {
        run(accesses<Access, FMAS>, on_sms(threads, divisor), words(FP32, data, count), pattern, turns);
    });
}

inline void add_memory() {
    constexpr uint32_t TILE = 4 * TILE_WORDS, L1 = 4 * L1_WORDS, L2 = 4 * L2_WORDS, DRAM = 4 * DRAM_WORDS;
    add_accesses<SharedLoad>("shared.load", {ZEROS, RANDOM}, {TILE, 1, true}, 300);
    add_accesses<SharedLoad>("shared.broadcast", {RANDOM}, {TILE, 0, true}, 300);
    add_accesses<SharedLoad>("shared.conflicts", {RANDOM}, {TILE, 8, true}, 45);
    add_accesses<SharedWideLoad>("shared.wide", {ZEROS, RANDOM}, {TILE, 1, true}, 90);
    add_accesses<SharedWideLoad>("shared.wide_broadcast", {RANDOM}, {TILE, 0, true}, 160);
    add_accesses<SharedMatrices>("shared.matrices", {ZEROS, RANDOM}, {TILE, 1, true}, 90);
    add_accesses<SharedStore>("shared.store", {ZEROS, RANDOM}, {TILE, 1, true}, 300);
    add_accesses<SharedWideStore>("shared.wide_store", {RANDOM}, {TILE, 1, true}, 90);
    add_accesses<SharedAtomic>("shared.atomic", {RANDOM}, {TILE, 1, true}, 150);
    add_accesses<SharedLoad, 4>("shared.with_fma", {RANDOM}, {TILE, 1, true}, 160);
    add_accesses<Load>("l1.load", {ZEROS, RANDOM}, {L1, 1, true}, 220);
    add_accesses<ByteLoad>("l1.bytes", {RANDOM}, {L1, 1, true}, 220);
    add_accesses<Load>("l1.broadcast", {RANDOM}, {L1, 0, true}, 220);
    add_accesses<Load>("l1.lines", {RANDOM}, {L1, 33, true}, 40);
    add_accesses<WideLoad>("l1.wide", {ZEROS, RANDOM}, {L1, 1, true}, 80);
    add("constant", {RANDOM}, [](Data data) {
        CUDA(cudaMemcpyToSymbol(table, words(FP32, data, 512).data(), sizeof table));
        run(constants, on_sms(1024), Host<uint32_t>(1), 800);
    });
    add_accesses<WideLoad>("l2.read", {ZEROS, SMALL, RANDOM}, {L2}, 16);
    add_accesses<WideLoad>("l2.read.quarter", {RANDOM}, {L2}, 20, 1024, 4);
    add_accesses<Load>("l2.read.words", {RANDOM}, {L2}, 48);
    add_accesses<Load>("l2.gather", {ZEROS, RANDOM}, {L2, 40}, 4);
    // Stores go over their own operands, so only zeros would stay what they are.
    add_accesses<WideStore>("l2.write", {ZEROS}, {L2}, 10);
    add_accesses<WideLoad, 16>("l2.with_fma", {ZEROS, RANDOM}, {L2}, 16);
    add("l2.async", {ZEROS, RANDOM},
        [](Data data) { run(async_copies, on_sms(512), words(FP32, data, L2_WORDS), L2, 120); });
    add_accesses<WideLoad>("dram.read", {ZEROS, SMALL, RANDOM}, {DRAM}, 15);
    add_accesses<WideLoad>("dram.read.slowly", {RANDOM}, {DRAM}, 120, 128);
    add_accesses<Load>("dram.read.words", {RANDOM}, {DRAM}, 60);
    add_accesses<Load>("dram.gather", {ZEROS, RANDOM}, {4 * DRAM, 264}, 3);
    add_accesses<WideStore>("dram.write", {ZEROS}, {DRAM}, 15);
    add_accesses<Copy>("dram.copy", {ZEROS, RANDOM}, {DRAM}, 9);
    add_accesses<WideLoad, 32>("dram.with_fma", {RANDOM}, {DRAM}, 15);
}

}  // namespace power
