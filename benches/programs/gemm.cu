// Single-precision matrix multiplication through tiles in shared memory.
#include "harness.h"
using namespace bench;

constexpr int TILE = 16;

struct Size {
    int n;
};
constexpr Size SIZES[] = {{160}, {450}, {1250}};

struct Input : Size {
    Host<float> a = random_floats(1, n *n, -1, 1), b = random_floats(2, n *n, -1, 1);
};

__global__ void multiply(const float *a, const float *b, float *product, int n) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int column = blockIdx.x * TILE + tx, row = blockIdx.y * TILE + ty;
    float sum = 0;
    for (int base = 0; base < n; base += TILE) {
        a_tile[ty][tx] = row < n && base + tx < n ? a[row * n + base + tx] : 0;
        b_tile[ty][tx] = base + ty < n && column < n ? b[(base + ty) * n + column] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += a_tile[ty][k] * b_tile[k][tx];
        __syncthreads();
    }
    if (row < n && column < n) product[row * n + column] = sum;
}

static Host<float> on_gpu(const Input &in) {
    Device<float> a(in.a), b(in.b), product(in.a.size());
    int tiles = blocks_for(in.n, TILE);
    multiply<<<dim3(tiles, tiles), dim3(TILE, TILE)>>>(a, b, product, in.n);
    return product.download();
}

static Host<float> on_cpu(const Input &in) {
    const int n = in.n;
    Host<float> product(n * n);
#pragma omp parallel for
    for (int row = 0; row < n; row++)
        for (int k = 0; k < n; k++) {
            float factor = in.a[row * n + k];
            for (int column = 0; column < n; column++)
                product[row * n + column] += factor * in.b[k * n + column];
        }
    return product;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu, {1e-4}); }
