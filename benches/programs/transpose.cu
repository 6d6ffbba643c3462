// Transposes a matrix back and forth with two kernels in turn: a naive one, whose writes are strided,
// and one that passes tiles through shared memory, so that both reads and writes are coalesced.
#include "harness.h"
using namespace bench;

constexpr int TILE = 32;
constexpr int BLOCK_ROWS = 8;  // A block has TILE x BLOCK_ROWS threads.

struct Size {
    int rows;
    int columns;
    int passes;  // The count is odd, so that the result differs from the input.
};
constexpr Size SIZES[] = {{450, 550, 3}, {1500, 2000, 5}, {3000, 4000, 31}};

struct Input : Size {
    Host<float> matrix = random_floats(1, size_t(rows) * columns, -1, 1);
};

// A warp reads 32 neighbours in one row and writes them to 32 different rows.
__global__ void transpose_naive(const float *from, float *to, int rows, int columns) {
    int column = blockIdx.x * TILE + threadIdx.x;
    int row = blockIdx.y * BLOCK_ROWS + threadIdx.y;
    if (row < rows && column < columns) to[column * rows + row] = from[row * columns + column];
}

__global__ void transpose_tiled(const float *from, float *to, int rows, int columns) {
    // The extra column puts the 32 elements of a tile's column in 32 different banks.
    __shared__ float tile[TILE][TILE + 1];
    int first_row = blockIdx.y * TILE;
    int first_column = blockIdx.x * TILE;

    // Each warp copies rows of the input into rows of the tile.
    for (int step = 0; step < TILE; step += BLOCK_ROWS) {
        int y = threadIdx.y + step;
        int row = first_row + y;
        int column = first_column + threadIdx.x;
        if (row < rows && column < columns) tile[y][threadIdx.x] = from[row * columns + column];
    }
    __syncthreads();

    // Each warp copies columns of the tile into rows of the output.
    for (int step = 0; step < TILE; step += BLOCK_ROWS) {
        int x = threadIdx.y + step;
        int row = first_row + threadIdx.x;
        int column = first_column + x;
        if (row < rows && column < columns) to[column * rows + row] = tile[threadIdx.x][x];
    }
}

static Host<float> on_gpu(const Input &in) {
    Device<float> matrix(in.matrix);
    Device<float> transposed(in.matrix.size());
    int rows = in.rows;
    int columns = in.columns;
    dim3 block(TILE, BLOCK_ROWS);
    for (int pass = 0; pass < in.passes; pass++) {
        if (pass % 2 == 0) {
            dim3 grid(blocks_for(columns, TILE), blocks_for(rows, BLOCK_ROWS));
            transpose_naive<<<grid, block>>>(matrix, transposed, rows, columns);
        } else {
            dim3 grid(blocks_for(columns, TILE), blocks_for(rows, TILE));
            transpose_tiled<<<grid, block>>>(matrix, transposed, rows, columns);
        }
        matrix.swap(transposed);
        std::swap(rows, columns);
    }
    return matrix.download();
}

static void transpose_naive_on_cpu(const float *from, float *to, int rows, int columns) {
#pragma omp parallel for
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < columns; column++)
            to[column * rows + row] = from[row * columns + column];
}

// The CPU's cache holds the tile, as shared memory does on the GPU.
static void transpose_tiled_on_cpu(const float *from, float *to, int rows, int columns) {
#pragma omp parallel for
    for (int first_row = 0; first_row < rows; first_row += TILE)
        for (int first_column = 0; first_column < columns; first_column += TILE) {
            int end_row = std::min(first_row + TILE, rows);
            int end_column = std::min(first_column + TILE, columns);
            for (int column = first_column; column < end_column; column++)
                for (int row = first_row; row < end_row; row++)
                    to[column * rows + row] = from[row * columns + column];
        }
}

static Host<float> on_cpu(const Input &in) {
    Host<float> matrix = in.matrix;
    Host<float> transposed(matrix.size());
    int rows = in.rows;
    int columns = in.columns;
    for (int pass = 0; pass < in.passes; pass++) {
        if (pass % 2 == 0) {
            transpose_naive_on_cpu(matrix.data(), transposed.data(), rows, columns);
        } else {
            transpose_tiled_on_cpu(matrix.data(), transposed.data(), rows, columns);
        }
        matrix.swap(transposed);
        std::swap(rows, columns);
    }
    return matrix;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu); }
