// Single-precision matrix multiplication in which each thread keeps 4 x 4 results in registers.
// Eight loads from shared memory feed 16 multiply-adds, where gemm.cu needs two loads for each one.
#include "harness.h"
using namespace bench;

constexpr int SIDE = 16;                 // A block has SIDE x SIDE threads.
constexpr int PER_THREAD = 4;            // A thread computes PER_THREAD x PER_THREAD results.
constexpr int TILE = SIDE * PER_THREAD;  // A block computes TILE x TILE results.

struct Size {
    int n;
};
constexpr Size SIZES[] = {{200}, {550}, {1650}};

struct Input : Size {
    Host<float> a = random_floats(1, size_t(n) * n, -1, 1);
    Host<float> b = random_floats(2, size_t(n) * n, -1, 1);
};

// A tile that overhangs the matrix is padded with zeros, which add nothing to the sums.
__device__ float element_or_zero(const float *matrix, int n, int row, int column) {
    return row < n && column < n ? matrix[row * n + column] : 0;
}

// A thread's rows and columns lie SIDE apart, so neighbouring threads touch neighbouring addresses.
// The loops over i and j are unrolled because an array stays in registers only if its indices are constants.
__global__ void multiply(const float *a, const float *b, float *product, int n) {
    __shared__ float a_tile[TILE][SIDE];
    __shared__ float b_tile[SIDE][TILE];
    int tx = threadIdx.x;
    int ty = threadIdx.y;
    int first_row = blockIdx.y * TILE;
    int first_column = blockIdx.x * TILE;
    float sums[PER_THREAD][PER_THREAD] = {};

    for (int base = 0; base < n; base += SIDE) {
        // The block copies the next SIDE columns of a and SIDE rows of b into shared memory.
#pragma unroll
        for (int i = 0; i < PER_THREAD; i++) {
            int y = ty + i * SIDE;
            int x = tx + i * SIDE;
            a_tile[y][tx] = element_or_zero(a, n, first_row + y, base + tx);
            b_tile[ty][x] = element_or_zero(b, n, base + ty, first_column + x);
        }
        __syncthreads();

        // Each step adds the outer product of four values of a and four values of b to the sums.
        for (int k = 0; k < SIDE; k++) {
            float a_values[PER_THREAD];
            float b_values[PER_THREAD];
#pragma unroll
            for (int i = 0; i < PER_THREAD; i++) {
                a_values[i] = a_tile[ty + i * SIDE][k];
                b_values[i] = b_tile[k][tx + i * SIDE];
            }
#pragma unroll
            for (int i = 0; i < PER_THREAD; i++)
#pragma unroll
                for (int j = 0; j < PER_THREAD; j++) sums[i][j] += a_values[i] * b_values[j];
        }
        __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < PER_THREAD; i++)
#pragma unroll
        for (int j = 0; j < PER_THREAD; j++) {
            int row = first_row + ty + i * SIDE;
            int column = first_column + tx + j * SIDE;
            if (row < n && column < n) product[row * n + column] = sums[i][j];
        }
}

static Host<float> on_gpu(const Input &in) {
    Device<float> a(in.a);
    Device<float> b(in.b);
    Device<float> product(in.a.size());
    int tiles = blocks_for(in.n, TILE);
    multiply<<<dim3(tiles, tiles), dim3(SIDE, SIDE)>>>(a, b, product, in.n);
    return product.download();
}

// A CPU thread works on PER_THREAD rows at once, so that they share each row of b while it is cached.
static Host<float> on_cpu(const Input &in) {
    const int n = in.n;
    Host<float> product(n * n);
#pragma omp parallel for
    for (int first_row = 0; first_row < n; first_row += PER_THREAD) {
        int end_row = std::min(first_row + PER_THREAD, n);
        for (int k = 0; k < n; k++)
            for (int row = first_row; row < end_row; row++) {
                float factor = in.a[row * n + k];
                for (int column = 0; column < n; column++)
                    product[row * n + column] += factor * in.b[k * n + column];
            }
    }
    return product;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu, {1e-4}); }
