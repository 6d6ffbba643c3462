// Kernels whose machine code differs from their PTX in the ways that matter to its time.
#include "expect.h"

int *device_words(size_t count) {
  int *words;
  OK(cudaMalloc(&words, count * sizeof(int)) || cudaMemset(words, 0, count * sizeof(int)));
  return words;
}

// ptxas unrolls both loops. Each lane has its own number of turns in the first, and the second has barriers.
__global__ void sum_up(const int *words, int *sums, int turns) {
  __shared__ int tile[32];
  int sum = 0;
  for (int i = 0; i < turns + threadIdx.x % 3; i++) sum += words[32 * i + threadIdx.x];
  for (int i = 0; i < turns; i++) {
    tile[threadIdx.x] = words[32 * i + threadIdx.x];
    __syncthreads();
    sum += tile[31 - threadIdx.x];
    __syncthreads();
  }
  if (sum == 0) sums[threadIdx.x] = turns;
}

void loops() {
  int *words = device_words(32 * 64), *sums = device_words(32);
  for (int turns : {1, 7, 40}) sum_up<<<1, 32>>>(words, sums, turns);
  OK(cudaDeviceSynchronize());
}

template <int BLOCKS> __global__ void __launch_bounds__(256, BLOCKS) keep_many(int *words) {
  int kept[96];
#pragma unroll
  for (int i = 0; i < 96; i++) kept[i] = ((volatile int *)words)[i];
#pragma unroll
  for (int i = 96; i-- > 0;) ((volatile int *)words)[i] = kept[i];
}

void spills() {
  keep_many<1><<<1, 32>>>(device_words(96));
  keep_many<4><<<1, 32>>>(device_words(96));
  OK(cudaDeviceSynchronize());
}

__global__ void divide(float *quotient, float dividend, float divisor) { *quotient = dividend / divisor; }

void slow_paths() {
  float *quotient = (float *)device_words(1);
  divide<<<1, 1>>>(quotient, 1, 3);
  divide<<<1, 1>>>(quotient, 1e-38f, 3e3f);
  OK(cudaDeviceSynchronize());
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv, {{"loops", loops}, {"spills", spills}, {"slow_paths", slow_paths}});
}
