// One load streams through rows that are never read again, and pushes out of the L1 cache the table that another reads
// at random.

constexpr int THREADS = 2048, TURNS = 96, ROWS = 4, TABLE_WORDS = 7168;

__global__ void look_up(const int *stream, const int *table, int *sums) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned key = thread / 8;
    int sum = 0;
#pragma unroll 1
    for (int turn = 0; turn < TURNS; turn++) {
        for (int row = 0; row < ROWS; row++) key += stream[(turn * ROWS + row) * THREADS + thread];
        key = key * 1664525 + 1013904223;
        sum += table[(key >> 8) % (TABLE_WORDS / 32) * 32 + thread % 8 * 4];
    }
    sums[thread] = sum;
}

int main() {
    int *stream, *table, *sums;
    cudaMalloc(&stream, TURNS * ROWS * THREADS * sizeof(int));
    cudaMalloc(&table, TABLE_WORDS * sizeof(int));
    cudaMalloc(&sums, THREADS * sizeof(int));
    cudaMemset(stream, 0, TURNS * ROWS * THREADS * sizeof(int));
    cudaMemset(table, 0, TABLE_WORDS * sizeof(int));
    look_up<<<THREADS / 256, 256>>>(stream, table, sums);
    return cudaDeviceSynchronize();
}
