// Blocked LU decomposition in place: the diagonal tile, then its row and column, then the rest.
#include "harness.h"
using namespace bench;

constexpr int TILE = 16;

struct Size {
    int n;
};
constexpr Size SIZES[] = {{208}, {576}, {1600}};

struct Input : Size {
    Host<float> matrix = diagonally_dominant(1, n, n);
};

using Tile = float[TILE][TILE];

__device__ void load_column(Tile tile, const float *corner, int n, int column) {
    for (int row = 0; row < TILE; row++) tile[row][column] = corner[row * n + column];
}

__device__ void store_column(float *corner, const Tile tile, int n, int column) {
    for (int row = 0; row < TILE; row++) corner[row * n + column] = tile[row][column];
}

// Every kernel takes the top left corner of the part that is still to be factorised.
__global__ void factor_diagonal(float *corner, int n) {
    __shared__ Tile tile;
    int t = threadIdx.x;
    load_column(tile, corner, n, t);
    __syncthreads();
    for (int pivot = 0; pivot < TILE - 1; pivot++) {
        if (t > pivot) {
            float factor = tile[t][pivot] /= tile[pivot][pivot];
            for (int column = pivot + 1; column < TILE; column++)
                tile[t][column] -= factor * tile[pivot][column];
        }
        __syncthreads();
    }
    store_column(corner, tile, n, t);
}

// Half of the threads solve a tile right of the diagonal, the others a tile below it.
__global__ void solve_border(float *corner, int n) {
    __shared__ Tile diagonal, right, below;
    int t = threadIdx.x % TILE, offset = (blockIdx.x + 1) * TILE;
    bool upper = threadIdx.x < TILE;
    if (upper) {
        load_column(diagonal, corner, n, t);
        load_column(right, corner + offset, n, t);
    } else {
        load_column(below, corner + offset * n, n, t);
    }
    __syncthreads();
    if (upper) {
        for (int row = 1; row < TILE; row++)
            for (int k = 0; k < row; k++) right[row][t] -= diagonal[row][k] * right[k][t];
    } else {
        for (int column = 0; column < TILE; column++) {
            for (int k = 0; k < column; k++) below[t][column] -= below[t][k] * diagonal[k][column];
            below[t][column] /= diagonal[column][column];
        }
    }
    __syncthreads();
    if (upper)
        store_column(corner + offset, right, n, t);
    else
        store_column(corner + offset * n, below, n, t);
}

__global__ void update_interior(float *corner, int n) {
    __shared__ Tile left, top;
    int tx = threadIdx.x, ty = threadIdx.y;
    int column = (blockIdx.x + 1) * TILE + tx, row = (blockIdx.y + 1) * TILE + ty;
    left[ty][tx] = corner[row * n + tx];
    top[ty][tx] = corner[ty * n + column];
    __syncthreads();
    float sum = 0;
    for (int k = 0; k < TILE; k++) sum += left[ty][k] * top[k][tx];
    corner[row * n + column] -= sum;
}

static Host<float> on_gpu(const Input &in) {
    Device<float> matrix(in.matrix);
    for (int done = 0; done < in.n; done += TILE) {
        float *corner = matrix + done * (in.n + 1);
        int tiles = (in.n - done) / TILE - 1;
        factor_diagonal<<<1, TILE>>>(corner, in.n);
        if (tiles == 0) break;
        solve_border<<<tiles, 2 * TILE>>>(corner, in.n);
        update_interior<<<dim3(tiles, tiles), dim3(TILE, TILE)>>>(corner, in.n);
    }
    return matrix.download();
}

static Host<float> on_cpu(const Input &in) {
    Host<float> matrix = in.matrix;
    const int n = in.n;
    auto reduce_row = [&](int row, int first_pivot, int end_pivot) {
        float *values = &matrix[row * n];
        for (int pivot = first_pivot; pivot < end_pivot; pivot++) {
            const float *top = &matrix[pivot * n];
            float factor = values[pivot] /= top[pivot];
            for (int column = pivot + 1; column < n; column++) values[column] -= factor * top[column];
        }
    };
    for (int done = 0; done < n; done += TILE) {
        for (int row = done + 1; row < done + TILE; row++) reduce_row(row, done, row);
#pragma omp parallel for
        for (int row = done + TILE; row < n; row++) reduce_row(row, done, done + TILE);
    }
    return matrix;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu, {2e-5}); }
