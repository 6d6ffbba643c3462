// Streams, transposes and stencils.
#pragma once

#include "kernels.h"

namespace kernels {

__global__ void copy_wide(const float4 *from, float4 *to) { to[thread_number()] = from[thread_number()]; }

__global__ void saxpy(int n, float a, const float *x, float *y) {
    int i = thread_number();
    if (i < n) y[i] = a * x[i] + y[i];
}

__global__ void triad(int n, double scale, const double *b, const double *c, double *a) {
    for (int i = thread_number(); i < n; i += gridDim.x * blockDim.x) a[i] = b[i] + scale * c[i];
}

__global__ void scale_every(const float *from, float *to, int stride) {
    to[thread_number()] = 2 * from[thread_number() * stride];
}

// Field `f` of record `r` is at `r * record_step + f * field_step`.
__global__ void advance_records(float *fields, int record_step, int field_step) {
    float *record = fields + thread_number() * record_step;
    for (int axis = 0; axis < 3; axis++) record[axis * field_step] += 0.01f * record[(axis + 4) * field_step];
}

__global__ void transpose_naive(const float *from, float *to, int n) {
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
    for (int j = 0; j < 32; j += 8) to[x * n + y + j] = from[(y + j) * n + x];
}

template <int PADDING> __global__ void transpose_tiled(const float *from, float *to, int n) {
    __shared__ float tile[32][32 + PADDING];
    int tx = threadIdx.x, ty = threadIdx.y;
    for (int j = 0; j < 32; j += 8)
        tile[ty + j][tx] = from[(blockIdx.y * 32 + ty + j) * n + blockIdx.x * 32 + tx];
    __syncthreads();
    for (int j = 0; j < 32; j += 8)
        to[(blockIdx.x * 32 + ty + j) * n + blockIdx.y * 32 + tx] = tile[tx][ty + j];
}

__global__ void jacobi(const float *from, float *to, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, i = y * n + x;
    if (x > 0 && y > 0 && x < n - 1 && y < n - 1)
        to[i] = 0.25f * (from[i - 1] + from[i + 1] + from[i - n] + from[i + n]);
}

__global__ void heat_3d(const double *__restrict__ from, double *__restrict__ to, int n, int depth) {
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y, plane = n * n;
    if (x == 0 || y == 0 || x == n - 1 || y == n - 1) return;
    for (int z = 1, i = plane + y * n + x; z < depth - 1; z++, i += plane)
        to[i] = 0.4 * from[i] + 0.1 * (from[i - 1] + from[i + 1] + from[i - n] + from[i + n] +
                                       from[i - plane] + from[i + plane]);
}

__constant__ float filter[5][5];

__global__ void convolve(const float *from, float *to, int n) {
    __shared__ float tile[20][20];
    int left = blockIdx.x * 16 - 2, top = blockIdx.y * 16 - 2;
    for (int i = threadIdx.y * 16 + threadIdx.x; i < 400; i += 256)
        tile[i / 20][i % 20] = from[min(max(top + i / 20, 0), n - 1) * n + min(max(left + i % 20, 0), n - 1)];
    __syncthreads();
    float sum = 0;
    for (int y = 0; y < 5; y++)
        for (int x = 0; x < 5; x++) sum += filter[y][x] * tile[threadIdx.y + y][threadIdx.x + x];
    to[(top + 2 + threadIdx.y) * n + left + 2 + threadIdx.x] = sum;
}

// A program that runs `kernel` on a square image, back and forth, with a block for each `tile`.
inline auto on_image(void (*kernel)(const float *, float *, int), int n, dim3 tile, dim3 block) {
    return [=] {
        Device<float> a(floats(n * n)), b(n * n);
        for (int turn = 0; turn < 2; turn++, a.swap(b))
            kernel<<<dim3(n / tile.x, n / tile.y), block>>>(a, b, n);
    };
}

inline void add_streaming() {
    programs["copy"] = [] {
        constexpr int N = 16 << 20;
        Device<float> from(floats(N)), to(N);
        copy_wide<<<N / 4 / BLOCK, BLOCK>>>((float4 *)(float *)from, (float4 *)(float *)to);
    };
    programs["saxpy"] = [] {
        constexpr int N = 10'000'000;
        Device<float> x(floats(N)), y(floats(N));
        saxpy<<<blocks_for(N, BLOCK), BLOCK>>>(N, 2, x, y);
    };
    programs["triad"] = [] {
        constexpr int N = 4'000'000;
        Device<double> a(N), b(Host<double>(N, 1.0)), c(Host<double>(N, 2.0));
        triad<<<1024, BLOCK>>>(N, 3, b, c, a);
    };
    for (int stride : {1, 16})
        programs[stride == 1 ? "read_coalesced" : "read_strided"] = [=] {
            constexpr int N = 2 << 20;
            Device<float> from(floats(N * stride)), to(N);
            scale_every<<<N / BLOCK, BLOCK>>>(from, to, stride);
        };
    for (bool apart : {false, true})
        programs[apart ? "fields_apart" : "fields_together"] = [=] {
            constexpr int N = 1 << 19;
            Device<float> fields(floats(8 * N));
            for (int turn = 0; turn < 2; turn++)
                advance_records<<<N / BLOCK, BLOCK>>>(fields, apart ? 1 : 8, apart ? N : 1);
        };
    programs["transpose_naive"] = on_image(transpose_naive, 1536, {32, 32}, {32, 8});
    programs["transpose_conflicting"] = on_image(transpose_tiled<0>, 1536, {32, 32}, {32, 8});
    programs["transpose_padded"] = on_image(transpose_tiled<1>, 1536, {32, 32}, {32, 8});
    programs["jacobi_32"] = on_image(jacobi, 1024, {32, 1}, {32, 1});
    programs["jacobi_256"] = on_image(jacobi, 1024, {32, 8}, {32, 8});
    programs["convolution"] = on_image(convolve, 768, {16, 16}, {16, 16});
    programs["heat_3d"] = [] {
        constexpr int N = 256, DEPTH = 48;
        Device<double> from(Host<double>(N * N * DEPTH, 1.0)), to(N * N * DEPTH);
        heat_3d<<<dim3(N / 32, N / 8), dim3(32, 8)>>>(from, to, N, DEPTH);
    };
}

}  // namespace kernels
