// Steps of a stencil along one axis. Each block works on the same part of the arrays in every step.
#include <utility>

constexpr int CELLS = 1 << 18, STEPS = 4;

__global__ void start(float *cells) { cells[blockIdx.x * blockDim.x + threadIdx.x] = threadIdx.x; }

__global__ void smooth(const float *before, float *after) {
    int cell = blockIdx.x * blockDim.x + threadIdx.x;
    after[cell] = (before[max(cell - 1, 0)] + before[cell] + before[min(cell + 1, CELLS - 1)]) / 3;
}

int main() {
    float *before, *after;
    cudaMalloc(&before, CELLS * sizeof(float));
    cudaMalloc(&after, CELLS * sizeof(float));
    start<<<CELLS / 256, 256>>>(before);
    for (int step = 0; step < STEPS; step++) {
        smooth<<<CELLS / 256, 256>>>(before, after);
        std::swap(before, after);
    }
    return cudaDeviceSynchronize();
}
