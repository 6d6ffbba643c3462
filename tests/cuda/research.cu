// Kernels for plug-ins, classes of the configuration's own, and traces.
#include "expect.h"

constexpr int TURNS = 100;

__global__ void triple(const int *words, int *results) { results[threadIdx.x] = 3 * words[threadIdx.x]; }

// Lane i reads 1000 + i.
void values() {
  int host[32], *words;
  for (int lane = 0; lane < 32; lane++) host[lane] = 1000 + lane;
  OK(cudaMalloc(&words, 2 * sizeof host) || cudaMemcpy(words, host, sizeof host, cudaMemcpyDefault));
  for (int launch = 0; launch < 3; launch++) triple<<<1, 32>>>(words, words + 32);
  OK(cudaMemcpy(host, words + 32, sizeof host, cudaMemcpyDefault) || host[31] != 3093);
}

__device__ __noinline__ float refine(float value) {
#pragma unroll 1
  for (int step = 0; step < 20; step++) value = value * value + 0.25f;
  return value;
}

__global__ void call(float *values) {
  float value = threadIdx.x;
#pragma unroll 1
  for (int turn = 0; turn < TURNS; turn++) value = refine(value);
  values[threadIdx.x] = value;
}

__global__ void marked(float *values) {
  float value = threadIdx.x;
#pragma unroll 1
  for (int turn = 0; turn < TURNS; turn++) asm volatile(".pragma \"warpstep magic\"; div.rn.f32 %0, %0, 0f3F800001;" : "+f"(value));
  values[threadIdx.x] = value;
}

__global__ void count_bits(unsigned *values) {
  unsigned value = threadIdx.x;
#pragma unroll 1
  for (int turn = 0; turn < TURNS; turn++) value = __popc(value);
  values[threadIdx.x] = value;
}

template <int OFFSET> __device__ __noinline__ float fetch(const float *values) { return __ldcg(values + OFFSET) * 3; }

__global__ void call_template(float *values) {
  float sum = 0;
#pragma unroll 1
  for (int turn = 0; turn < TURNS; turn++) sum += fetch<1>(values + turn % 8);
  values[threadIdx.x] = sum;
}

void classes() {
  float *values;
  OK(cudaMalloc(&values, 32 * sizeof(float)));
  call<<<1, 32>>>(values);
  marked<<<1, 32>>>(values);
  count_bits<<<1, 32>>>((unsigned *)values);
  call_template<<<1, 32>>>(values);
  OK(cudaDeviceSynchronize());
}

__device__ int arrived;

__global__ void wait_for_all_blocks() {
  atomicAdd(&arrived, 1);
  while (*(volatile int *)&arrived < gridDim.x) {}
}

void meeting() {
  wait_for_all_blocks<<<2, 1>>>();
  OK(cudaDeviceSynchronize());
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv, {{"values", values}, {"classes", classes}, {"meeting", meeting}});
}
