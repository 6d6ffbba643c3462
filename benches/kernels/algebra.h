// Dense and sparse algebra, with and without tensor cores.
#pragma once

#include <mma.h>

#include "kernels.h"

namespace kernels {

__global__ void multiply_naive(const float *a, const float *b, float *c, int n) {
    int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[y * n + k] * b[k * n + x];
    c[y * n + x] = sum;
}

// Each of 16x16 threads makes `EACH` by `EACH` elements.
template <int EACH> __global__ void multiply_tiled(const float *a, const float *b, float *c, int n) {
    __shared__ float left[16 * EACH][16], right[16][16 * EACH];
    int tx = threadIdx.x, ty = threadIdx.y, x = blockIdx.x * 16 * EACH + tx, y = blockIdx.y * 16 * EACH + ty;
    float sums[EACH][EACH] = {};
    for (int base = 0; base < n; base += 16) {
        for (int i = 0; i < EACH; i++) {
            left[ty + 16 * i][tx] = a[(y + 16 * i) * n + base + tx];
            right[ty][tx + 16 * i] = b[(base + ty) * n + x + 16 * i];
        }
        __syncthreads();
#pragma unroll
        for (int k = 0; k < 16; k++)
            for (int i = 0; i < EACH; i++)
                for (int j = 0; j < EACH; j++) sums[i][j] += left[ty + 16 * i][k] * right[k][tx + 16 * j];
        __syncthreads();
    }
    for (int i = 0; i < EACH; i++)
        for (int j = 0; j < EACH; j++) c[(y + 16 * i) * n + x + 16 * j] = sums[i][j];
}

__device__ inline float warp_sum(float x) {
    for (int distance = 16; distance > 0; distance /= 2) x += __shfl_down_sync(~0u, x, distance);
    return x;
}

__global__ void matrix_vector(const float *matrix, const float *x, float *y, int n) {
    int row = thread_number() / 32, lane = threadIdx.x % 32;
    float sum = 0;
    for (int k = lane; k < n; k += 32) sum += matrix[row * n + k] * x[k];
    sum = warp_sum(sum);
    if (lane == 0) y[row] = sum;
}

__global__ void sparse_by_warp(const int *starts, const int *columns, const float *values, const float *x,
                               float *y) {
    int row = thread_number() / 32, lane = threadIdx.x % 32;
    float sum = 0;
    for (int k = starts[row] + lane; k < starts[row + 1]; k += 32) sum += values[k] * x[columns[k]];
    sum = warp_sum(sum);
    if (lane == 0) y[row] = sum;
}

__global__ void sparse_padded(int rows, int width, const int *columns, const float *values, const float *x,
                              float *y) {
    int row = thread_number();
    float sum = 0;
    for (int k = 0; k < width; k++) sum += values[k * rows + row] * x[columns[k * rows + row]];
    y[row] = sum;
}

namespace wmma = nvcuda::wmma;
using Left = wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major>;
using Right = wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major>;
using Sums = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;

// Each of four warps makes 16x16 elements, straight from global memory.
__global__ void tensor_direct(const half *a, const half *b, float *c, int n) {
    int warp = threadIdx.x / 32, x = blockIdx.x * 32 + warp % 2 * 16, y = blockIdx.y * 32 + warp / 2 * 16;
    Left left;
    Right right;
    Sums sums;
    wmma::fill_fragment(sums, 0);
    for (int k = 0; k < n; k += 16) {
        wmma::load_matrix_sync(left, a + y * n + k, n);
        wmma::load_matrix_sync(right, b + x * n + k, n);
        wmma::mma_sync(sums, left, right, sums);
    }
    wmma::store_matrix_sync(c + y * n + x, sums, n, wmma::mem_row_major);
}

// Each of four warps makes `EACH` by `EACH` fragments, from tiles of `DEPTH` in shared memory.
template <int EACH, int DEPTH> __global__ void tensor_tiled(const half *a, const half *b, float *c, int n) {
    constexpr int SIDE = 32 * EACH, PITCH = DEPTH + 8;
    __shared__ __align__(32) half rows[SIDE][PITCH], columns[SIDE][PITCH];
    int warp = threadIdx.x / 32, x = warp % 2 * 16 * EACH, y = warp / 2 * 16 * EACH;
    Sums sums[EACH][EACH];
    for (int i = 0; i < EACH * EACH; i++) wmma::fill_fragment(sums[i / EACH][i % EACH], 0);
    for (int base = 0; base < n; base += DEPTH) {
#pragma unroll
        for (int part = 0; part < SIDE * DEPTH / 8; part += 128) {
            int row = (part + threadIdx.x) / (DEPTH / 8), k = threadIdx.x % (DEPTH / 8) * 8;
            *(int4 *)&rows[row][k] = *(const int4 *)&a[(blockIdx.y * SIDE + row) * n + base + k];
            *(int4 *)&columns[row][k] = *(const int4 *)&b[(blockIdx.x * SIDE + row) * n + base + k];
        }
        __syncthreads();
#pragma unroll
        for (int k = 0; k < DEPTH; k += 16) {
            Left left[EACH];
            Right right[EACH];
            for (int i = 0; i < EACH; i++) {
                wmma::load_matrix_sync(left[i], &rows[y + 16 * i][k], PITCH);
                wmma::load_matrix_sync(right[i], &columns[x + 16 * i][k], PITCH);
            }
#pragma unroll
            for (int i = 0; i < EACH * EACH; i++)
                wmma::mma_sync(sums[i / EACH][i % EACH], left[i / EACH], right[i % EACH],
                               sums[i / EACH][i % EACH]);
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < EACH * EACH; i++) {
        float *corner =
            c + (blockIdx.y * SIDE + y + i / EACH * 16) * n + blockIdx.x * SIDE + x + i % EACH * 16;
        wmma::store_matrix_sync(corner, sums[i / EACH][i % EACH], n, wmma::mem_row_major);
    }
}

// A program that multiplies square matrices, with a block for each `tile` by `tile` elements.
template <class T>
auto product(void (*kernel)(const T *, const T *, float *, int), int n, int tile, dim3 block) {
    return [=] {
        Host<T> values = generate<T>(n * n, [](uint32_t i) { return T(random_between(1, i, -1, 1)); });
        Device<T> a(values), b(values);
        Device<float> c(n * n);
        kernel<<<dim3(n / tile, n / tile), block>>>(a, b, c, n);
    };
}

inline void add_algebra() {
    programs["matmul_naive"] = product(multiply_naive, 384, 16, {16, 16});
    programs["matmul_tiled"] = product(multiply_tiled<1>, 384, 16, {16, 16});
    programs["matmul_registers"] = product(multiply_tiled<4>, 512, 64, {16, 16});
    programs["tensor_direct"] = product(tensor_direct, 512, 32, 128);
    programs["tensor_tiled"] = product(tensor_tiled<2, 32>, 768, 64, 128);
    programs["tensor_deep"] = product(tensor_tiled<4, 64>, 768, 128, 128);
    programs["matvec"] = [] {
        constexpr int N = 4096;
        Device<float> matrix(floats(N * N)), x(floats(N)), y(N);
        matrix_vector<<<N * 32 / BLOCK, BLOCK>>>(matrix, x, y, N);
    };
    programs["spmv_warps"] = [] {
        constexpr int ROWS = 32768;
        Host<int> row_starts = random_row_starts(3, ROWS, 8, 120);
        Device<int> starts(row_starts), columns(random_integers<int>(4, row_starts[ROWS], ROWS));
        Device<float> values(floats(row_starts[ROWS])), x(floats(ROWS)), y(ROWS);
        sparse_by_warp<<<ROWS * 32 / BLOCK, BLOCK>>>(starts, columns, values, x, y);
    };
    programs["spmv_padded"] = [] {
        constexpr int ROWS = 131072, WIDTH = 16;
        Device<int> columns(random_integers<int>(4, ROWS * WIDTH, ROWS));
        Device<float> values(floats(ROWS * WIDTH)), x(floats(ROWS)), y(ROWS);
        sparse_padded<<<ROWS / BLOCK, BLOCK>>>(ROWS, WIDTH, columns, values, x, y);
    };
}

}  // namespace kernels
