// `mma` and `wgmma` by type, shape and data, and the TMA that feeds them.
//
// On a third of the SMs they stay below the power limit, which gives their energies. On all of them they come to rest
// at various clocks, which give the voltages.
#pragma once

#include "../ai/wgmma.h"
#include "memory.h"

namespace power {

#define MMA(NAME, TEXT)                                                                                     \
    struct NAME {                                                                                           \
        static __device__ void step(uint32_t *d, const uint32_t *a, const uint32_t *b) {                    \
            asm volatile("mma.sync.aligned." TEXT " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"  \
                         : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                                   \
                         : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));               \
        }                                                                                                   \
    }
MMA(MmaFp16, "m16n8k16.row.col.f32.f16.f16.f32");
MMA(MmaBf16, "m16n8k16.row.col.f32.bf16.bf16.f32");
MMA(MmaTf32, "m16n8k8.row.col.f32.tf32.tf32.f32");
MMA(MmaInt8, "m16n8k32.row.col.s32.s8.s8.s32");

// Each warp has two fragments of A and four of B.
template <class Mma> __global__ void fragments(const uint32_t *operands, uint32_t *sink, int turns) {
    uint32_t a[8], b[8], sums[32] = {};
    for (int i = 0; i < 8; i++) a[i] = operand(operands, 2 * i), b[i] = operand(operands, 2 * i + 1);
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++)
#pragma unroll
        for (int i = 0; i < 8; i++) Mma::step(sums + 4 * i, a + i / 4 * 4, b + i % 4 * 2);
    keep_sum(sink, sums);
}

__global__ void double_fragments(const uint32_t *operands, uint32_t *sink, int turns) {
    double factors[6], sums[16] = {};
    for (int i = 0; i < 6; i++) factors[i] = __uint_as_float(operand(operands, i)) / 1.0123456789;
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++)
#pragma unroll
        for (int i = 0; i < 8; i++)
            asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
                         : "+d"(sums[2 * i]), "+d"(sums[2 * i + 1])
                         : "d"(factors[i / 4]), "d"(factors[2 + i % 4]));
    keep_sum(sink, sums);
}

constexpr int CONSUMERS = 2, STAGES = 4, STAGE_BYTES = 16 << 10;
constexpr int OPERAND_BYTES = (CONSUMERS * WGMMA_ROWS + 256) * ROW_BYTES;
constexpr int PRODUCT_SHARED_BYTES = SWIZZLE_BYTES + OPERAND_BYTES + STAGES * STAGE_BYTES;

// How many bulk copies a block makes meanwhile, round a ring of how many bytes.
struct Stream {
    int copies = 0;
    uint32_t bytes = 4 * OPERAND_WORDS;
};

__device__ inline void stream_in(const uint32_t *operands, Stream stream, Barrier *full) {
    for (int copy = 0; copy < stream.copies + STAGES; copy++) {
        Barrier &barrier = full[copy % STAGES];
        if (copy >= STAGES) barrier.wait((copy / STAGES - 1) % 2);
        if (copy >= stream.copies) continue;
        const uint32_t offset = (copy * gridDim.x + blockIdx.x) * STAGE_BYTES % stream.bytes;
        const uint32_t target = tile_memory() + OPERAND_BYTES + copy % STAGES * STAGE_BYTES;
        barrier.arrive_expecting(STAGE_BYTES);
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     :
                     : "r"(target), "l"(operands + offset / 4), "r"(STAGE_BYTES), "r"(barrier.address())
                     : "memory");
    }
}

// Two warpgroups multiply tiles that stay in shared memory, and one more warp streams.
template <class Type, int COLUMNS, bool A_IN_REGISTERS = false>
__global__ void __launch_bounds__(CONSUMERS *WARPGROUP + 32)
    products(const uint32_t *operands, uint32_t *sink, int turns, Stream stream) {
    __shared__ Barrier full[STAGES];
    const uint32_t tiles = tile_memory();
    for (int i = threadIdx.x; i < OPERAND_BYTES / 16; i += blockDim.x)
        *(uint4 *)__cvta_shared_to_generic(tiles + 16 * i) = ((const uint4 *)operands)[i];
    if (threadIdx.x < STAGES) full[threadIdx.x].init(1);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    const int warpgroup = warpgroup_number();
    if (warpgroup == CONSUMERS) {
        if (threadIdx.x % 32 == 0 && stream.copies > 0) stream_in(operands, stream, full);
        return;
    }
    uint32_t a[16];
    for (int i = 0; A_IN_REGISTERS && i < 16; i++) a[i] = operand(operands, i);
    float sums[COLUMNS / 2] = {};
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++) {
        pin(sums);
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < 4; k++) {
            const uint32_t depth = tiles + k * WGMMA_DEPTH_BYTES;
            const uint64_t b = matrix_descriptor(depth + CONSUMERS * WGMMA_ROWS * ROW_BYTES);
            if constexpr (A_IN_REGISTERS) wgmma_from_registers<Type>(sums, a + 4 * k, b);
            else wgmma<Type>(sums, matrix_descriptor(depth + warpgroup * WGMMA_ROWS * ROW_BYTES), b, 1);
        }
        wgmma_commit();
        wgmma_wait<0>();
    }
    pin(sums);
    keep_sum(sink, sums);
}

template <class Mma> void add_mma(const std::string &name, Format format, std::initializer_list<Data> kinds, int divisor) {
    add("mma." + name, kinds,
        [=](Data data) { run(fragments<Mma>, on_sms(256, divisor), words(format, data, OPERAND_WORDS), 450); });
}

template <class Type, int COLUMNS, bool A_IN_REGISTERS = false>
void add_wgmma(const std::string &name, std::initializer_list<Data> kinds, int divisor, Stream stream = {},
               int turns = 64 * 256 / COLUMNS) {
    add(name, kinds, [=](Data data) {
        run(products<Type, COLUMNS, A_IN_REGISTERS>, on_sms(CONSUMERS * WARPGROUP + 32, divisor, PRODUCT_SHARED_BYTES),
            words(Type::FORMAT, data, stream.bytes / 4), turns, stream);
    });
}

inline void add_tensor_cores() {
    constexpr uint32_t L2 = 4 * L2_WORDS, DRAM = 4 * DRAM_WORDS;
    add_mma<MmaFp16>("fp16", FP16, {ZEROS, SPARSE, RANDOM}, 2);
    add_mma<MmaFp16>("fp16.all", FP16, {ZEROS, RANDOM}, 1);
    add_mma<MmaBf16>("bf16", BF16, {ZEROS, RANDOM}, 2);
    add_mma<MmaTf32>("tf32", FP32, {ZEROS, RANDOM}, 2);
    add_mma<MmaInt8>("int8", INTEGER, {ZEROS, RANDOM}, 2);
    add("mma.fp64", {ZEROS, RANDOM},
        [](Data data) { run(double_fragments, on_sms(256, 2), words(FP32, data, OPERAND_WORDS), 200); });
    add_wgmma<Fp16, 256>("wgmma.fp16", {ZEROS, SMALL, SPARSE, RANDOM}, 3);
    add_wgmma<Fp16, 64>("wgmma.fp16.n64", {ZEROS, RANDOM}, 3);
    add_wgmma<Fp16, 128, true>("wgmma.fp16.registers", {RANDOM}, 3);
    add_wgmma<Bf16, 256>("wgmma.bf16", {ZEROS, RANDOM}, 3);
    add_wgmma<Bf16, 128>("wgmma.bf16.n128", {RANDOM}, 3);
    add_wgmma<Tf32, 256>("wgmma.tf32", {ZEROS, RANDOM}, 3);
    add_wgmma<Fp8, 256>("wgmma.fp8", {ZEROS, RANDOM}, 3);
    add_wgmma<Fp16, 256>("tma.l2", {ZEROS, RANDOM}, 1, {64, L2}, 0);
    add_wgmma<Fp16, 256>("tma.dram", {RANDOM}, 1, {60, DRAM}, 0);
    add_wgmma<Bf16, 256>("wgmma.bf16.fed", {RANDOM}, 3, {128, L2});
    // From some share of the tensor cores on, the card lowers its clock whatever its power.
    for (int count : {66, 80, 94, 108, 120})
        benchmarks["wgmma.fp16." + std::to_string(count) + "_sms"] = [=] {
            run(products<Fp16, 256>, {dim3(count), CONSUMERS * WARPGROUP + 32, PRODUCT_SHARED_BYTES},
                words(FP16, ZEROS, OPERAND_WORDS), 64, Stream{});
        };
    add_wgmma<Fp16, 256>("wgmma.fp16.all", {ZEROS, SMALL, SPARSE, RANDOM}, 1);
    add_wgmma<Bf16, 256>("wgmma.bf16.all", {RANDOM}, 1);
    add_wgmma<Fp8, 256>("wgmma.fp8.all", {RANDOM}, 1);
    add_wgmma<Tf32, 256>("wgmma.tf32.all", {RANDOM}, 1);
    add_wgmma<Fp16, 64>("wgmma.fp16.n64.all", {RANDOM}, 1);
    add_wgmma<Fp16, 256>("wgmma.fp16.all_fed", {ZEROS, RANDOM}, 1, {72, L2});
    add_wgmma<Fp16, 256>("wgmma.fp16.all_from_dram", {RANDOM}, 1, {44, DRAM});
    add_wgmma<Bf16, 128>("wgmma.bf16.starved", {RANDOM}, 1, {112, L2}, 96);
}

}  // namespace power
