// Several passes over an array of one and a half times the L2 cache. Its words are offsets that rise slowly, as those of
// a sparse matrix do. With an argument they are random, and do not compress.
#include <cstdlib>
#include <vector>

constexpr int THREADS = 2048, PASSES = 6, WORDS = 96 << 10;

__global__ void sum_up(const int *offsets, int *sums) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x;
    int sum = 0;
#pragma unroll 1
    for (int word = thread; word < PASSES * WORDS; word += THREADS) sum += offsets[word % WORDS];
    sums[thread] = sum;
}

int main(int argc, char **) {
    std::vector<int> words(WORDS);
    for (int word = 0; word < WORDS; word++) words[word] = argc > 1 ? rand() : 3 * word + rand() % 3;
    int *offsets, *sums;
    cudaMalloc(&offsets, WORDS * sizeof(int));
    cudaMalloc(&sums, THREADS * sizeof(int));
    cudaMemcpy(offsets, words.data(), WORDS * sizeof(int), cudaMemcpyDefault);
    sum_up<<<THREADS / 1024, 1024>>>(offsets, sums);
    return cudaDeviceSynchronize();
}
