// The latency and the interval of each kind of instruction, and what branches and barriers cost.
#pragma once

#include "micro.h"

namespace micro {

constexpr int CHAIN = 64, TURNS = 16, SUB_CORES = 4;

// Each of `CHAINS` values goes through `Step` again and again.
template <class Step, int CHAINS> __global__ void __launch_bounds__(1024) chains(Reading *reading, int zero) {
    Step steps[CHAINS];
    for (int i = 0; i < CHAINS; i++) steps[i].start(zero * (threadIdx.x + i), zero);
    time_block(reading, 2, [&] {
#pragma unroll 1
        for (int turn = 0; turn < TURNS; turn++)
#pragma unroll
            for (int i = 0; i < CHAIN; i++) steps[i % CHAINS].step();
        auto sum = steps[0].x;
        for (int i = 1; i < CHAINS; i++) sum += steps[i].x;
        return sum;
    });
}

// `NAME.latency` is for one warp with one chain; `NAME.interval` for each sub-core of a full block.
template <class Step> void add_pipe(std::string name) {
    add(name + ".latency", [] { return timed(chains<Step, 1>, {1, 32}, CHAIN * TURNS, 0); });
    add(name + ".interval",
        [] { return timed(chains<Step, 4>, {1, 1024}, CHAIN * TURNS * 32 / SUB_CORES, 0); });
}

template <class T> struct Value {
    T x, y;
    __device__ void start(int own, int zero) { x = T(own + 3), y = T(zero + 1); }
};

#define INSTRUCTION(Name, T, constraint, text)                                             \
    struct Name : Value<T> {                                                               \
        __device__ void step() { asm volatile(text : "+" constraint(x) : constraint(y)); } \
    }

INSTRUCTION(Shift, int, "r", "shf.l.wrap.b32 %0, %0, %0, %1;");
INSTRUCTION(Multiply, int, "r", "mad.lo.s32 %0, %0, %0, %1;");
INSTRUCTION(MultiplyHigh, int, "r", "mul.hi.u32 %0, %0, %1;");
INSTRUCTION(MultiplyWide, long long, "l", "{.reg .b32 a, b; mov.b64 {a, b}, %0; mad.wide.u32 %0, a, b, %1;}");
INSTRUCTION(Half, int, "r", "fma.rn.f16x2 %0, %0, %1, %1;");
INSTRUCTION(Single, float, "f", "fma.rn.f32 %0, %0, %1, %1;");
INSTRUCTION(Double, double, "d", "fma.rn.f64 %0, %0, %1, %1;");
INSTRUCTION(Exponential, float, "f", "ex2.approx.ftz.f32 %0, %0;");
INSTRUCTION(Count, int, "r", "popc.b32 %0, %0;");
INSTRUCTION(Select, float, "f", "{.reg .pred p; setp.lt.f32 p, %0, %1; selp.f32 %0, %0, 2.0, p;}");
INSTRUCTION(ToFloat, int, "r", "{.reg .f32 a; cvt.rn.f32.s32 a, %0; mov.b32 %0, a;}");
INSTRUCTION(ToInteger, float, "f", "{.reg .s32 a; cvt.rzi.s32.f32 a, %0; mov.b32 %0, a;}");
INSTRUCTION(Widen, float, "f",
            "{.reg .f64 a; cvt.f64.f32 a, %0; add.f64 a, a, 0d3FB999999999999A; cvt.rn.f32.f64 %0, a;}");
INSTRUCTION(Divide, float, "f", "div.rn.f32 %0, %1, %0;");
INSTRUCTION(Root, float, "f", "sqrt.rn.f32 %0, %0;");
INSTRUCTION(DivideDouble, double, "d", "div.rn.f64 %0, %1, %0;");
INSTRUCTION(RootDouble, double, "d", "sqrt.rn.f64 %0, %0;");
INSTRUCTION(DivideInteger, int, "r", "div.u32 %0, 1000, %0;");
INSTRUCTION(Shuffle, int, "r", "shfl.sync.idx.b32 %0, %0, %0, 31, -1;");
INSTRUCTION(Vote, int, "r", "{.reg .pred p; setp.gt.s32 p, %0, %1; vote.sync.ballot.b32 %0, p, -1;}");

struct Tensor : Value<float> {
    float rest[3] = {};
    __device__ void step() {
        asm volatile(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4}, {%4}, {%0,%1,%2,%3};"
            : "+f"(x), "+f"(rest[0]), "+f"(rest[1]), "+f"(rest[2])
            : "r"(__float_as_int(y)));
    }
};

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
struct DeepTensor : Tensor {
    __device__ void step() {
        asm volatile(
            "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4,%4,%4}, {%4,%4}, "
            "{%0,%1,%2,%3};"
            : "+f"(x), "+f"(rest[0]), "+f"(rest[1]), "+f"(rest[2])
            : "r"(__float_as_int(y)));
    }
};
#else
// Two products of half the depth do the same work.
struct DeepTensor : Tensor {
    __device__ void step() { Tensor::step(), Tensor::step(); }
};
#endif

struct Barrier : Value<int> {
    __device__ void step() { __syncthreads(); }
};

struct Fence : Value<int> {
    __device__ void step() { __threadfence(); }
};

struct SystemFence : Value<int> {
    __device__ void step() { __threadfence_system(); }
};

// A loop that does nothing but count. Its turn is a product, a comparison and a taken branch.
__global__ void spin(Reading *reading, int turns, int one) {
    time_block(reading, 2, [&] {
        int left = turns + threadIdx.y;
#pragma unroll 1
        do left = left * one - 1;
        while (left > 0);
        return left;
    });
}

// Each step has a branch out of the loop that is never taken.
__global__ void pass_exits(Reading *reading, int never) {
    time_block(reading, 2, [&] {
        int x = threadIdx.x;
#pragma unroll 1
        for (int turn = 0; turn < TURNS; turn++)
#pragma unroll
            for (int i = 0; i < CHAIN; i++) {
                x = x * x + i;
                if (x == never) return turn + i;
            }
        return x;
    });
}

// In each turn, the lanes in `mask` take one long path and the others another.
__global__ void diverge(Reading *reading, int mask) {
    time_block(reading, 2, [&] {
        float x = threadIdx.x;
#pragma unroll 1
        for (int turn = 0; turn < 256; turn++)
            if ((threadIdx.x + turn) & mask)
                for (int i = 0; i < 24; i++) x = x * x + 1;
            else
                for (int i = 0; i < 24; i++) x = x * 0.5f + i;
        return x;
    });
}

// Straight code of 16 bytes for each step, whose steps do not wait for each other.
template <int STEPS> __global__ void straight(Reading *reading, int runs, float y) {
    time_block(reading, runs, [&] {
        // Starting from the clock keeps the work from being moved out of what is timed.
        float x[8], start = unsigned(clock());
        for (int i = 0; i < 8; i++) x[i] = start + i;
#pragma unroll
        for (int step = 0; step < STEPS / 8; step++)
#pragma unroll
            for (int i = 0; i < 8; i++) x[i] = x[i] * y + 1;
        return x[0] + x[1] + x[2] + x[3] + x[4] + x[5] + x[6] + x[7];
    });
}

template <int STEPS> void add_code() {
    std::string name = "code." + std::to_string(STEPS / 64) + "k";
    for (int runs : {1, 3})
        add(name + (runs == 1 ? ".cold" : ".warm"), [=] {
            timed(straight<STEPS>, {1, 32}, STEPS, 1, 1.f);
            return timed(straight<STEPS>, {1, 32}, STEPS, runs, 1.f);
        });
    add(name + ".4_warps", [] { return timed(straight<STEPS>, {1, 128}, STEPS, 3, 1.f); });
    add(name + ".16_warps", [] { return timed(straight<STEPS>, {1, 512}, STEPS, 3, 1.f); });
    add(name + ".all", [] { return launch(straight<STEPS>, {sms(), 128}, Device<Reading>(1), 3, 1.f); });
    add(name + ".all.once", [] { return launch(straight<STEPS>, {sms(), 128}, Device<Reading>(1), 1, 1.f); });
}

inline void add_pipes() {
    add_pipe<Shift>("int");
    add_pipe<Multiply>("int_multiply");
    add_pipe<MultiplyHigh>("multiply_high");
    add_pipe<MultiplyWide>("multiply_wide");
    add_pipe<Half>("fp16");
    add_pipe<Single>("fp32");
    add_pipe<Double>("fp64");
    add_pipe<Exponential>("sfu");
    add_pipe<Count>("count");
    add_pipe<Select>("select");
    add_pipe<ToFloat>("to_float");
    add_pipe<ToInteger>("to_integer");
    add_pipe<Widen>("widen");
    add_pipe<Divide>("divide");
    add_pipe<Root>("root");
    add_pipe<DivideDouble>("divide_f64");
    add_pipe<RootDouble>("root_f64");
    add_pipe<DivideInteger>("divide_int");
    add_pipe<Shuffle>("shuffle");
    add_pipe<Vote>("vote");
    add_pipe<DeepTensor>("tensor");
    add("fence.latency", [] { return timed(chains<Fence, 1>, {1, 32}, CHAIN * TURNS, 0); });
    add("fence.system", [] { return timed(chains<SystemFence, 1>, {1, 32}, CHAIN * TURNS, 0); });
    for (int warps : {1, 8, 32}) {
        std::string suffix = "." + std::to_string(warps);
        add("barrier" + suffix, [=] { return timed(chains<Barrier, 1>, {1, 32 * warps}, CHAIN * TURNS, 0); });
        add("loop" + suffix, [=] { return timed(spin, {1, 32 * warps}, 1000, 1000, 1); });
    }
    add("issue.fp32", [] { return timed(chains<Single, 8>, {1, 32}, CHAIN * TURNS, 0); });
    add("branch.not_taken", [] { return timed(pass_exits, {1, 32}, CHAIN * TURNS, -77); });
    add("branch.together", [] { return timed(diverge, {1, 32}, 256, 1024); });
    add("branch.apart", [] { return timed(diverge, {1, 32}, 256, 1); });
    add_code<128>();
    add_code<512>();
    add_code<1536>();
    add_code<4096>();
    add_code<12288>();
}

}  // namespace micro
