// `fmodf` ends by choosing between a value and that value with another's sign, which LLVM can get wrong for AVX-512.
#include <cmath>

#include "expect.h"

constexpr int THREADS = 96;

__host__ __device__ float remainder_of(unsigned thread) {
  float x = 0.25f + thread / 32.0f;
  return fmodf(x * 64, x + 1);
}

__global__ void remainders(float *results) { results[threadIdx.x] = remainder_of(threadIdx.x); }

int main() {
  float *results;
  OK(cudaMallocManaged(&results, THREADS * sizeof(float)));
  remainders<<<1, THREADS>>>(results);
  OK(cudaDeviceSynchronize());
  for (int thread = 0; thread < THREADS; thread++) EXPECT(results[thread] == remainder_of(thread));
}
