// Jacobi iteration, x = Ax + b, with a sparse matrix in compressed rows and one thread per row.
// Rows differ in length; three entries in four lie near the diagonal and the rest anywhere.
#include "harness.h"
using namespace bench;

constexpr int BLOCK = 128, SHORTEST = 4, LONGEST = 28, BAND = 512;

struct Size {
    int rows, iterations;
};
constexpr Size SIZES[] = {{16384, 6}, {65536, 30}, {262144, 160}};

struct Input : Size {
    Host<int> row_starts = random_row_starts(1, rows, SHORTEST, LONGEST);
    Host<int> columns = generate<int>(row_starts.back(), [this](uint32_t entry) {
        int near = entry / ((SHORTEST + LONGEST) / 2) + random_below(2, entry, BAND) - BAND / 2;
        return random_below(3, entry, 4) ? std::clamp(near, 0, rows - 1) : random_below(4, entry, rows);
    });
    Host<float> values = random_floats(5, columns.size(), 0, 0.12f);  // rows sum to 0.96 on average
    Host<float> b = random_floats(6, rows, -1, 1);
};

__host__ __device__ inline float row_product(const int *row_starts, const int *columns, const float *values,
                                             const float *x, int row) {
    float sum = 0;
    for (int entry = row_starts[row]; entry < row_starts[row + 1]; entry++)
        sum += values[entry] * x[columns[entry]];
    return sum;
}

__global__ void iterate(const int *__restrict__ row_starts, const int *__restrict__ columns,
                        const float *__restrict__ values, const float *__restrict__ b,
                        const float *__restrict__ x, float *__restrict__ next, int rows) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < rows) next[row] = row_product(row_starts, columns, values, x, row) + b[row];
}

static Host<float> on_gpu(const Input &in) {
    Device<int> row_starts(in.row_starts), columns(in.columns);
    Device<float> values(in.values), b(in.b), x(in.b), next(in.rows);
    for (int iteration = 0; iteration < in.iterations; iteration++) {
        iterate<<<blocks_for(in.rows, BLOCK), BLOCK>>>(row_starts, columns, values, b, x, next, in.rows);
        x.swap(next);
    }
    return x.download();
}

static Host<float> on_cpu(const Input &in) {
    Host<float> x = in.b, next(in.rows);
    for (int iteration = 0; iteration < in.iterations; iteration++) {
#pragma omp parallel for
        for (int row = 0; row < in.rows; row++)
            next[row] =
                row_product(in.row_starts.data(), in.columns.data(), in.values.data(), x.data(), row) +
                in.b[row];
        x.swap(next);
    }
    return x;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu, {1e-4}); }
