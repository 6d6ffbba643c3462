// A half-precision matrix product on the tensor cores, tiled through shared memory. The inputs
// are small whole numbers, so every sum is exact and a sample of them can be checked.
// nvcc: -arch=sm_80
#include <cuda_fp16.h>
#include <mma.h>

#include "../programs/harness.h"
using namespace bench;
using namespace nvcuda::wmma;

constexpr int SIDE = 2048, REPEATS = 2, TILE = 128, DEPTH = 32, PITCH = DEPTH + 8, THREADS = 256;

// A is in rows and B in columns. Each of a block's eight warps has 32 x 64 of its tile.
__global__ void multiply(const half *a, const half *b, float *c) {
    __shared__ alignas(32) half tiles[2][TILE][PITCH];
    int warp = threadIdx.x / 32, row = warp / 2 * 32, column = warp % 2 * 64;
    const half *sources[] = {a + blockIdx.y * TILE * SIDE, b + blockIdx.x * TILE * SIDE};
    fragment<accumulator, 16, 16, 16, float> sums[2][4];
    for (int i = 0; i < 8; i++) fill_fragment(sums[i / 4][i % 4], 0);
    for (int start = 0; start < SIDE; start += DEPTH) {
        for (int m = 0; m < 2; m++)
            for (int i = threadIdx.x; i < TILE * DEPTH / 8; i += THREADS)
                *(int4 *)&tiles[m][i / 4][i % 4 * 8] =
                    *(const int4 *)&sources[m][i / 4 * SIDE + start + i % 4 * 8];
        __syncthreads();
        for (int k = 0; k < DEPTH; k += 16) {
            fragment<matrix_a, 16, 16, 16, half, row_major> left[2];
            fragment<matrix_b, 16, 16, 16, half, col_major> right[4];
            for (int i = 0; i < 2; i++) load_matrix_sync(left[i], &tiles[0][row + 16 * i][k], PITCH);
            for (int j = 0; j < 4; j++) load_matrix_sync(right[j], &tiles[1][column + 16 * j][k], PITCH);
            for (int i = 0; i < 8; i++)
                mma_sync(sums[i / 4][i % 4], left[i / 4], right[i % 4], sums[i / 4][i % 4]);
        }
        __syncthreads();
    }
    c += (blockIdx.y * TILE + row) * SIDE + blockIdx.x * TILE + column;
    for (int i = 0; i < 8; i++)
        store_matrix_sync(c + i / 4 * 16 * SIDE + i % 4 * 16, sums[i / 4][i % 4], SIDE, mem_row_major);
}

int main() {
    auto element = [](int matrix, int i) { return random_below(matrix, i, 9) - 4; };
    auto matrix = [&](int m) { return generate<half>(SIDE * SIDE, [&](int i) { return half(element(m, i)); }); };
    Device<half> a(matrix(0)), b(matrix(1));
    Device<float> c(SIDE * SIDE);
    for (int i = 0; i < REPEATS; i++) multiply<<<dim3(SIDE / TILE, SIDE / TILE), THREADS>>>(a, b, c);
    Host<float> product = c.download();
    for (int i = 0; i < SIDE * SIDE; i += 4099) {
        int sum = 0;
        for (int k = 0; k < SIDE; k++) sum += element(0, i / SIDE * SIDE + k) * element(1, i % SIDE * SIDE + k);
        if (product[i] != sum) return fprintf(stderr, "element %d is wrong\n", i), 1;
    }
    printf("multiply_adds = %g\n", double(REPEATS) * SIDE * SIDE * SIDE);
}
