// Two launches in two streams, each of many waves. One is bound by arithmetic, and the other by DRAM.

constexpr int BLOCKS = 256, THREADS = 256, ROWS = 16;

__global__ void compute(float *results) {
    float value = threadIdx.x;
    for (int turn = 0; turn < 600; turn++) value = value * value + 0.25f;
    results[threadIdx.x] = value;
}

__global__ void stream_through(const float *rows, float *results) {
    float sum = 0;
    for (int row = 0; row < ROWS; row++) sum += rows[(blockIdx.x * ROWS + row) * THREADS + threadIdx.x];
    results[threadIdx.x] = sum;
}

int main() {
    float *rows, *results;
    cudaMalloc(&rows, BLOCKS * ROWS * THREADS * sizeof(float));
    cudaMalloc(&results, 2 * THREADS * sizeof(float));
    cudaMemset(rows, 0, BLOCKS * ROWS * THREADS * sizeof(float));
    cudaStream_t streams[2];
    for (cudaStream_t &stream : streams) cudaStreamCreate(&stream);
    compute<<<BLOCKS, THREADS, 0, streams[0]>>>(results);
    stream_through<<<BLOCKS, THREADS, 0, streams[1]>>>(rows, results + THREADS);
    return cudaDeviceSynchronize();
}
