// `mma` by shape and type, and `ldmatrix` and `stmatrix` by the number of their matrices.
#pragma once

#include "hopper.h"
#include "pipes.h"

namespace micro {

#define FOUR_SUMS(NAME, A, TEXT)                                                               \
    struct NAME : Tensor {                                                                     \
        __device__ void step() {                                                               \
            asm volatile("{.reg .b32 a; mov.b32 a, %4; mma.sync.aligned." TEXT ", {%0,%1,%2,%3};}" \
                         : "+f"(x), "+f"(rest[0]), "+f"(rest[1]), "+f"(rest[2])                \
                         : "r"(__float_as_int(A)));                                            \
        }                                                                                      \
    }
FOUR_SUMS(MmaTf32K4, y, "m16n8k4.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {a,a}, {a}");
FOUR_SUMS(MmaTf32K8, y, "m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {a,a,a,a}, {a,a}");
FOUR_SUMS(MmaBf16, y, "m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {a,a,a,a}, {a,a}");
// The GPU makes a 16-bit product of this and adds that, so with fixed operands there would be only one.
FOUR_SUMS(MmaFp8, x, "m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0,%1,%2,%3}, {a,a,a,a}, {a,a}");

struct MmaInt8 : Value<int> {
    int rest[3] = {};
    __device__ void step() {
        asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%4,%4,%4}, {%4,%4}, "
                     "{%0,%1,%2,%3};"
                     : "+r"(x), "+r"(rest[0]), "+r"(rest[1]), "+r"(rest[2])
                     : "r"(y));
    }
};

struct MmaHalfSums : Value<int> {
    int rest = 0;
    __device__ void step() {
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%2,%2,%2}, {%2,%2}, {%0,%1};"
                     : "+r"(x), "+r"(rest)
                     : "r"(y));
    }
};

struct MmaDouble : Value<double> {
    double rest = 0;
    __device__ void step() {
        asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%2}, {%0,%1};"
                     : "+d"(x), "+d"(rest)
                     : "d"(y));
    }
};

// Gives the first word of what it has loaded.
template <int MATRICES> __device__ unsigned load_matrices(unsigned address) {
    unsigned w[4];
    if constexpr (MATRICES == 1)
        asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(w[0]) : "r"(address));
    if constexpr (MATRICES == 2)
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
                     : "=r"(w[0]), "=r"(w[1])
                     : "r"(address));
    if constexpr (MATRICES == 4)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                     : "r"(address));
    return w[0];
}

template <int MATRICES> __device__ void store_matrices(unsigned address, unsigned word) {
    if constexpr (MATRICES == 1)
        asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%1};" ::"r"(address), "r"(word));
    if constexpr (MATRICES == 2)
        asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1,%1};" ::"r"(address), "r"(word));
    if constexpr (MATRICES == 4)
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%1,%1,%1};" ::"r"(address), "r"(word));
}

constexpr int MATRIX_TURNS = 64;

// Each of `CHAINS` loads gives the address of a later one: every row holds the address of its own lanes' rows.
template <int MATRICES, int CHAINS> __global__ void chase_matrices(Reading *reading) {
    __shared__ unsigned rows[CHAINS][128];
    for (int word = threadIdx.x; word < 128 * CHAINS; word += blockDim.x)
        rows[word / 128][word % 128] = shared_address(&rows[word / 128][word % 32 * 4]);
    unsigned addresses[CHAINS];
    for (int chain = 0; chain < CHAINS; chain++) addresses[chain] = shared_address(&rows[chain][threadIdx.x % 32 * 4]);
    time_block(reading, 2, [&] {
#pragma unroll 8
        for (int turn = 0; turn < MATRIX_TURNS; turn++)
            for (auto &address : addresses) address = load_matrices<MATRICES>(address);
        unsigned sum = 0;
        for (auto address : addresses) sum += address;
        return sum;
    });
}

template <int MATRICES> __global__ void write_matrices(Reading *reading) {
    unsigned address = tile_memory() + threadIdx.x % 32 * 16;
    time_block(reading, 2, [&] {
#pragma unroll
        for (int turn = 0; turn < MATRIX_TURNS; turn++) store_matrices<MATRICES>(address + 512 * turn, address);
        return load_matrices<1>(address);
    });
}

template <int MATRICES> void add_matrix_moves() {
    add(numbered("ldmatrix.latency.x", MATRICES),
        [] { return timed(chase_matrices<MATRICES, 1>, {1, 32}, MATRIX_TURNS); });
    add(numbered("ldmatrix.interval.x", MATRICES),
        [] { return timed(chase_matrices<MATRICES, 4>, {1, 512}, MATRIX_TURNS * 4 * 16); });
    add(numbered("ldmatrix.one_warp.x", MATRICES),
        [] { return timed(chase_matrices<MATRICES, 16>, {1, 32}, MATRIX_TURNS * 16); });
    add(numbered("stmatrix.interval.x", MATRICES),
        [] { return timed(write_matrices<MATRICES>, {1, 512, SHARED_BYTES}, MATRIX_TURNS * 16); });
}

// Streams from DRAM, which takes the same time with an `mma` in each turn. So its cycles tell the SM clock.
// Even an `mma` whose predicate is false lowers the clock.
template <bool MULTIPLIES> __global__ void stream_and_multiply(int4 *data, unsigned count) {
    Tensor product;
    product.start(threadIdx.x, 0);
    int sum = 0;
    unsigned step = gridDim.x * blockDim.x;
#pragma unroll 1
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i + step < count; i += 2 * step) {
        int4 first = __ldcg(data + i), second = __ldcg(data + i + step);
        sum += first.x + first.y + first.z + first.w + second.x + second.y + second.z + second.w;
        if (MULTIPLIES) product.step();
    }
    if (sum + product.x == 0.5f) data->x = sum;
}

template <bool MULTIPLIES> void add_clock(std::string name) {
    add(name, [=] {
        constexpr unsigned COUNT = (192 << 20) / sizeof(int4);
        Device<int4> data(COUNT);
        launch(stream_and_multiply<false>, {2 * sms(), 1024}, data, COUNT);
        return launch(stream_and_multiply<MULTIPLIES>, {2 * sms(), 1024}, data, COUNT);
    });
}

inline void add_fragments() {
    add_clock<false>("clock.without_mma"), add_clock<true>("clock.with_mma");
    add_pipe<Tensor>("mma.f16.k8");
    add_pipe<MmaHalfSums>("mma.f16_sums");
    add_pipe<MmaBf16>("mma.bf16");
    add_pipe<MmaTf32K4>("mma.tf32.k4");
    add_pipe<MmaTf32K8>("mma.tf32.k8");
    add_pipe<MmaFp8>("mma.e4m3");
    add_pipe<MmaInt8>("mma.s8");
    add_pipe<MmaDouble>("mma.f64");
    add_matrix_moves<1>(), add_matrix_moves<2>(), add_matrix_moves<4>();
}

}  // namespace micro
