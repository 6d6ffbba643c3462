// Each round reads a working set of half the L2 cache twice, and then scans more than the cache holds. With LRU, the scan
// leaves nothing of the working set.

constexpr int THREADS = 1024, ROUNDS = 8, WORKING_WORDS = 32 << 10, SCAN_WORDS = 96 << 10;

__global__ void mix(const int *working, const int *scanned, int *sums) {
    int sum = 0;
#pragma unroll 1
    for (int round = 0; round < ROUNDS; round++) {
#pragma unroll 1
        for (int word = threadIdx.x; word < 2 * WORKING_WORDS; word += THREADS) sum += working[word % WORKING_WORDS];
        __syncthreads();
#pragma unroll 1
        for (int word = threadIdx.x; word < SCAN_WORDS; word += THREADS) sum += scanned[round * SCAN_WORDS + word];
        __syncthreads();
    }
    sums[threadIdx.x] = sum;
}

int main() {
    int *working, *scanned, *sums;
    cudaMalloc(&working, WORKING_WORDS * sizeof(int));
    cudaMalloc(&scanned, ROUNDS * SCAN_WORDS * sizeof(int));
    cudaMalloc(&sums, THREADS * sizeof(int));
    cudaMemset(working, 0, WORKING_WORDS * sizeof(int));
    cudaMemset(scanned, 0, ROUNDS * SCAN_WORDS * sizeof(int));
    mix<<<1, THREADS>>>(working, scanned, sums);
    return cudaDeviceSynchronize();
}
