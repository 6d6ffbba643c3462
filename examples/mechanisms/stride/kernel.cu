// Each thread adds one pair of numbers and ends, so no thread has a stride of its own. Few blocks fit on an SM, so
// little else hides the latency of DRAM.

constexpr int THREADS = 1 << 18, SHARED_BYTES = 48 << 10;

__global__ void add(const float *a, const float *b, float *sums) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x;
    sums[thread] = a[thread] + b[thread];
}

int main() {
    float *arrays;
    cudaMalloc(&arrays, 3 * THREADS * sizeof(float));
    cudaMemset(arrays, 0, 3 * THREADS * sizeof(float));
    add<<<THREADS / 128, 128, SHARED_BYTES>>>(arrays, arrays + THREADS, arrays + 2 * THREADS);
    return cudaDeviceSynchronize();
}
