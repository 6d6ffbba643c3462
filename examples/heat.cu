// Spreads heat over a plate, in as many steps as the first argument says.
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

constexpr int SIDE = 256;

__global__ void heat_middle(float *plate) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    plate[y * SIDE + x] = abs(x - SIDE / 2) < 8 && abs(y - SIDE / 2) < 8 ? 100 : 0;
}

__global__ void spread(float *next, const float *plate) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    float across = plate[y * SIDE + max(x - 1, 0)] + plate[y * SIDE + min(x + 1, SIDE - 1)];
    float along = plate[max(y - 1, 0) * SIDE + x] + plate[min(y + 1, SIDE - 1) * SIDE + x];
    next[y * SIDE + x] = 0.2f * (plate[y * SIDE + x] + across + along);
}

int main(int argc, char **argv) {
    int steps = argc > 1 ? atoi(argv[1]) : 10;
    std::vector<float> host(SIDE * SIDE);
    size_t bytes = host.size() * sizeof(float);
    dim3 block(32, 8), grid(SIDE / block.x, SIDE / block.y);

    float *plate, *next;
    cudaMalloc(&plate, bytes);
    cudaMalloc(&next, bytes);
    heat_middle<<<grid, block>>>(plate);
    for (int step = 0; step < steps; step++) {
        spread<<<grid, block>>>(next, plate);
        std::swap(next, plate);
    }
    cudaError_t error = cudaMemcpy(host.data(), plate, bytes, cudaMemcpyDeviceToHost);
    cudaFree(plate);
    cudaFree(next);

    printf("after %d steps the middle is at %.2f degrees\n", steps, host[SIDE / 2 * SIDE + SIDE / 2]);
    return error != cudaSuccess;
}
