// Waiting SMs, and each pipe: by operation, data, active lanes, warps and SMs.
#pragma once

#include "power.h"

namespace power {

constexpr int CHAINS = 8;

// `%0` is a chain's value, and `%1` and `%2` are its operands. An operation is two instructions, which leave the value
// as random as it was.
#define OPERATION(NAME, TYPE, CONSTRAINT, TEXT)                                                 \
    struct NAME {                                                                               \
        using Type = TYPE;                                                                      \
        static __device__ void step(Type &x, Type a, Type b) {                                  \
            asm volatile("{" TEXT "}" : "+" CONSTRAINT(x) : CONSTRAINT(a), CONSTRAINT(b));      \
        }                                                                                       \
    }
#define WORD_OPERATION(NAME, TEXT) OPERATION(NAME, uint32_t, "r", TEXT)
WORD_OPERATION(IntLogic, "lop3.b32 %0, %0, %1, %2, 0x96; shf.l.wrap.b32 %0, %0, %0, 1;");
WORD_OPERATION(IntSum, "add.s32 %0, %0, %1; xor.b32 %0, %0, %2;");
WORD_OPERATION(IntMask, "add.s32 %0, %0, %1; and.b32 %0, %0, 1023;");
WORD_OPERATION(IntSelect, ".reg .pred p; setp.lt.u32 p, %0, %1; selp.b32 %0, %1, %2, p;");
WORD_OPERATION(IntMultiply, "mad.lo.s32 %0, %0, %1, %2; mad.lo.s32 %0, %2, %1, %0;");
WORD_OPERATION(IntIndex, "mad.lo.s32 %0, %0, %1, %2; and.b32 %0, %0, 4095;");
WORD_OPERATION(IntHigh, "mul.hi.u32 %0, %0, %1; xor.b32 %0, %0, %2;");
WORD_OPERATION(FloatSum, "add.rn.f32 %0, %0, %1; sub.rn.f32 %0, %2, %0;");
WORD_OPERATION(FloatProduct, "mul.rn.f32 %0, %0, 0f3F8CCCCD; mul.rn.f32 %0, %0, 0f3F68BA2F;");
WORD_OPERATION(FloatFma, "fma.rn.f32 %0, %1, %2, %0; fma.rn.f32 %0, %0, 0f3F11B3C5, %2;");
WORD_OPERATION(FloatBound, "fma.rn.f32 %0, %0, %1, %2; .reg .f32 t; abs.f32 t, %0; min.f32 %0, t, %2;");
WORD_OPERATION(HalfFma, "fma.rn.f16x2 %0, %1, %2, %0; .reg .b32 c; mov.b32 c, 0x38753875; fma.rn.f16x2 %0, %0, c, %2;");
WORD_OPERATION(Sine, "add.rn.f32 %0, %0, %1; sin.approx.ftz.f32 %0, %0;");
WORD_OPERATION(Exponential, "ex2.approx.ftz.f32 %0, %0; lg2.approx.ftz.f32 %0, %0;");
WORD_OPERATION(Convert, "cvt.rni.s32.f32 %0, %0; cvt.rn.f32.s32 %0, %0; fma.rn.f32 %0, %0, 0f3F11B3C5, %1;");
WORD_OPERATION(Shuffle, "shfl.sync.bfly.b32 %0, %0, 1, 31, -1; shfl.sync.bfly.b32 %0, %0, 20, 31, -1;");
WORD_OPERATION(Mixed, "fma.rn.f32 %0, %0, 0f3F11B3C5, %2; .reg .b32 t; and.b32 t, %1, 0xFFFF; xor.b32 %0, %0, t;");
OPERATION(DoubleSum, double, "d", "add.rn.f64 %0, %0, %1; sub.rn.f64 %0, %2, %0;");
OPERATION(DoubleFma, double, "d", "fma.rn.f64 %0, %1, %2, %0; fma.rn.f64 %0, %0, 0d3FE23678A1B2C3D5, %2;");

template <class T> __device__ T from_word(uint32_t word) {
    if constexpr (std::is_same_v<T, double>) return __uint_as_float(word) / 1.0123456789;
    else return word;
}

// Only the first `lanes` lanes of each warp take part.
template <class Operation> __global__ void chains(const uint32_t *operands, uint32_t *sink, int turns, int lanes) {
    using Type = typename Operation::Type;
    if (threadIdx.x % 32 >= lanes) return;
    Type x[CHAINS], a[CHAINS], b[CHAINS];
    for (int i = 0; i < CHAINS; i++) {
        x[i] = from_word<Type>(operand(operands, 3 * i));
        a[i] = from_word<Type>(operand(operands, 3 * i + 1));
        b[i] = from_word<Type>(operand(operands, 3 * i + 2));
    }
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++)
#pragma unroll
        for (int i = 0; i < 4 * CHAINS; i++) Operation::step(x[i % CHAINS], a[i % CHAINS], b[i % CHAINS]);
    for (int i = 0; i < CHAINS; i++) keep(sink, uint32_t(x[i]));
}

// The inner loop of a GEMM, whose operands mostly come from the reuse cache.
__global__ void outer_product(const uint32_t *operands, uint32_t *sink, int turns) {
    float a[CHAINS], b[CHAINS], sums[CHAINS][CHAINS] = {};
    for (int i = 0; i < CHAINS; i++) {
        a[i] = __uint_as_float(operand(operands, 2 * i));
        b[i] = __uint_as_float(operand(operands, 2 * i + 1));
    }
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++)
#pragma unroll
        for (int i = 0; i < CHAINS * CHAINS; i++) sums[i / CHAINS][i % CHAINS] += a[i / CHAINS] * b[i % CHAINS];
    for (auto &row : sums) keep_sum(sink, row);
}

__global__ void sleeping(const uint32_t *, uint32_t *, int turns) {
    for (int turn = 0; turn < turns; turn++) __nanosleep(4000);
}

__global__ void barriers(const uint32_t *, uint32_t *, int turns) {
#pragma unroll 4
    for (int turn = 0; turn < turns; turn++) __syncthreads();
}

// A loop whose work is the same for all lanes.
__global__ void short_loop(const uint32_t *, uint32_t *sink, int turns) {
    uint32_t state = blockIdx.x;
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++) state = (state ^ turn) + (state >> 3);
    keep(sink, state);
}

// `cycles` are about what one of its steps takes of a sub-core.
template <class Operation>
void add_pipe(const std::string &name, Format format, std::initializer_list<Data> kinds, int cycles, int threads = 512,
              int lanes = 32, int divisor = 1) {
    constexpr int LAUNCH_CYCLES = 48'000;
    const int turns = LAUNCH_CYCLES / (4 * CHAINS * cycles * blocks_for(threads, 128));
    add(name, kinds, [=](Data data) {
        run(chains<Operation>, on_sms(threads, divisor), words(format, data, OPERAND_WORDS), turns, lanes);
    });
}

inline void add_pipes() {
    const Host<uint32_t> none(1);
    benchmarks["sleep.one_sm"] = [=] { run(sleeping, {1, 32}, none, 25); };
    benchmarks["sleep.half"] = [=] { run(sleeping, on_sms(32, 2), none, 25); };
    benchmarks["sleep.one_warp"] = [=] { run(sleeping, on_sms(32), none, 25); };
    benchmarks["sleep.32_warps"] = [=] { run(sleeping, on_sms(1024), none, 25); };
    benchmarks["barrier"] = [=] { run(barriers, on_sms(512), none, 1200); };
    benchmarks["loop.4_warps"] = [=] { run(short_loop, on_sms(128), none, 2000); };
    benchmarks["loop.32_warps"] = [=] { run(short_loop, on_sms(1024), none, 700); };
    benchmarks["blocks.32"] = [=] { run(short_loop, {30'000, 32}, none, 0); };
    benchmarks["blocks.256"] = [=] { run(short_loop, {30'000, 256}, none, 0); };

    add_pipe<IntLogic>("int.logic", INTEGER, {ZEROS, RANDOM}, 4);
    add_pipe<IntSum>("int.sum", INTEGER, {ZEROS, SMALL, RANDOM}, 3);
    add_pipe<IntMask>("int.mask", INTEGER, {SMALL}, 3);
    add_pipe<IntSelect>("int.select", INTEGER, {SMALL, RANDOM}, 4);
    add_pipe<IntMultiply>("int.multiply", INTEGER, {ZEROS, RANDOM}, 4);
    add_pipe<IntIndex>("int.index", INTEGER, {SMALL}, 2);
    add_pipe<IntHigh>("int.high", INTEGER, {SMALL, RANDOM}, 5);
    add_pipe<IntSum>("int.sum.8_lanes", INTEGER, {RANDOM}, 3, 512, 8);
    add_pipe<FloatSum>("fp32.sum", FP32, {ZEROS, SMALL, RANDOM}, 2);
    add_pipe<FloatProduct>("fp32.product", FP32, {ZEROS, RANDOM}, 2);
    add_pipe<FloatFma>("fp32.fma", FP32, {ZEROS, SPARSE, RANDOM}, 2);
    add_pipe<FloatFma>("fp32.fma.16_lanes", FP32, {RANDOM}, 2, 512, 16);
    add_pipe<FloatFma>("fp32.fma.1_lane", FP32, {RANDOM}, 2, 512, 1);
    add_pipe<FloatFma>("fp32.fma.1_warp", FP32, {RANDOM}, 2, 32);
    add_pipe<FloatFma>("fp32.fma.quarter", FP32, {RANDOM}, 2, 512, 32, 4);
    add_pipe<FloatFma>("fp32.fma.half", FP32, {RANDOM}, 2, 512, 32, 2);
    add_pipe<FloatBound>("fp32.bound", FP32, {RANDOM}, 2);
    add_pipe<Mixed>("fp32.with_int", FP32, {ZEROS, RANDOM}, 2);
    add("fp32.outer", {ZEROS, SMALL, RANDOM},
        [](Data data) { run(outer_product, on_sms(256), words(FP32, data, OPERAND_WORDS), 340); });
    add_pipe<HalfFma>("fp16.fma", FP16, {ZEROS, RANDOM}, 2);
    add_pipe<DoubleSum>("fp64.sum", FP32, {ZEROS, RANDOM}, 4);
    add_pipe<DoubleFma>("fp64.fma", FP32, {ZEROS, RANDOM}, 4);
    add_pipe<DoubleFma>("fp64.fma.half", FP32, {RANDOM}, 4, 512, 32, 2);
    add_pipe<Sine>("sfu.sine", FP32, {ZEROS, RANDOM}, 8);
    add_pipe<Exponential>("sfu.exponential", FP32, {ZEROS, RANDOM}, 16);
    add_pipe<Convert>("sfu.convert", FP32, {RANDOM}, 8);
    add_pipe<Shuffle>("shuffle", INTEGER, {ZEROS, RANDOM}, 16);
}

}  // namespace power
