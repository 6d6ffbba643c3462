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

// ptxas unrolls these too, and they have no access or sum to count their turns by.
__global__ void take_sines(float *values, int turns) {
  float value = values[threadIdx.x];
  for (int i = 0; i < turns; i++) value = __sinf(value);
  values[threadIdx.x] = value;
}

__global__ void multiply(float *sums, unsigned halves, int turns) {
  float sum[4] = {};
  for (int i = 0; i < turns; i++)
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4}, {%4}, {%0,%1,%2,%3};"
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                 : "r"(halves));
  sums[threadIdx.x] = sum[0] + sum[1] + sum[2] + sum[3];
}

void arithmetic() {
  float *values = (float *)device_words(32);
  take_sines<<<1, 32>>>(values, 1007);
  multiply<<<1, 32>>>(values, 0, 1007);
  OK(cudaDeviceSynchronize());
}

// A loop with such loads could be waiting for another warp, so it often gives up its turn.
__global__ void follow_chain(int *zeros) {
  int index = 0;
  for (int step = 0; step < 900; step++) index = __ldcg(zeros + index);
  zeros[1] = index;
}

void chain() {
  int *zeros = (int *)device_words(32);
  OK(cudaMemset(zeros, 0, 128));
  follow_chain<<<1, 1>>>(zeros);
  OK(cudaDeviceSynchronize());
}

// All lanes add to one word, by a shared address or by a generic one.
template <bool IS_GENERIC> __global__ void contend(float *sums, bool is_shared) {
  __shared__ float words[32];
  words[threadIdx.x] = 0;
  __syncthreads();
  float *target = !IS_GENERIC || is_shared ? words : sums;
  for (int i = 0; i < 32; i++) atomicAdd(target + i, 1.0f);
  __syncthreads();
  sums[threadIdx.x] = words[threadIdx.x];
}

void retries() {
  contend<false><<<1, 32>>>((float *)device_words(32), true);
  contend<true><<<1, 32>>>((float *)device_words(32), true);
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
  return run_scenario(argc, argv, {{"loops", loops}, {"arithmetic", arithmetic}, {"retries", retries},
                                   {"chain", chain}, {"spills", spills}, {"slow_paths", slow_paths}});
}
