// Solves a linear system by Gaussian elimination, two launches per pivot.
#include "harness.h"
using namespace bench;

constexpr int BLOCK = 256, TILE = 16;

struct Size {
    int n;
};
constexpr Size SIZES[] = {{112}, {320}, {1024}};

struct Input : Size {
    int width = n + 1;  // the right-hand side is the last column
    Host<float> system = diagonally_dominant(1, n, width);
};

__global__ void find_factors(const float *system, float *factors, int n, int pivot) {
    int row = pivot + 1 + blockIdx.x * blockDim.x + threadIdx.x;
    if (row < n) factors[row] = system[row * (n + 1) + pivot] / system[pivot * (n + 1) + pivot];
}

__global__ void eliminate(float *system, const float *factors, int n, int pivot) {
    int column = pivot + 1 + blockIdx.x * blockDim.x + threadIdx.x;
    int row = pivot + 1 + blockIdx.y * blockDim.y + threadIdx.y;
    if (row < n && column <= n)
        system[row * (n + 1) + column] -= factors[row] * system[pivot * (n + 1) + column];
}

static Host<float> substitute_back(const Input &in, const Host<float> &triangle) {
    Host<float> solution(in.n);
    for (int row = in.n - 1; row >= 0; row--) {
        const float *equation = &triangle[row * in.width];
        float rest = equation[in.n];
        for (int column = row + 1; column < in.n; column++) rest -= equation[column] * solution[column];
        solution[row] = rest / equation[row];
    }
    return solution;
}

static Host<float> on_gpu(const Input &in) {
    Device<float> system(in.system), factors(in.n);
    for (int pivot = 0; pivot < in.n - 1; pivot++) {
        int rows = in.n - 1 - pivot;
        find_factors<<<blocks_for(rows, BLOCK), BLOCK>>>(system, factors, in.n, pivot);
        dim3 grid(blocks_for(rows + 1, TILE), blocks_for(rows, TILE));
        eliminate<<<grid, dim3(TILE, TILE)>>>(system, factors, in.n, pivot);
    }
    return substitute_back(in, system.download());
}

static Host<float> on_cpu(const Input &in) {
    Host<float> system = in.system;
    for (int pivot = 0; pivot < in.n - 1; pivot++) {
        const float *top = &system[pivot * in.width];
#pragma omp parallel for
        for (int row = pivot + 1; row < in.n; row++) {
            float *equation = &system[row * in.width];
            float factor = equation[pivot] / top[pivot];
            for (int column = pivot + 1; column <= in.n; column++) equation[column] -= factor * top[column];
        }
    }
    return substitute_back(in, system);
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu, {1e-4}); }
