// Two block reductions with no barrier between the first one's result and the second one's parts. That is a race, which
// no GPU shows, since each warp waits for global memory in between.
#include <cstdio>

__device__ int block_sum(int value) {
    __shared__ int parts[32];
    int lane = threadIdx.x % 32;
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    if (lane == 0) parts[threadIdx.x / 32] = value;
    __syncthreads();
    value = lane < blockDim.x / 32 ? parts[lane] : 0;
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

__global__ void sum_rows(int *rows, int count) {
#pragma unroll 1
    for (int row = 0; row < count; row++) rows[row * blockDim.x + threadIdx.x] = block_sum(rows[row * blockDim.x + threadIdx.x]);
}

int main() {
    const int count = 3, threads = 128;
    int *rows, wrong = 0;
    cudaMallocManaged(&rows, count * threads * sizeof(int));
    for (int i = 0; i < count * threads; i++) rows[i] = 1 + i / threads;
    sum_rows<<<1, threads>>>(rows, count);
    cudaDeviceSynchronize();
    for (int i = 0; i < count * threads; i++) wrong += rows[i] != threads * (1 + i / threads);
    printf("%d wrong\n", wrong);
}
