// A module so large that each kernel is parsed when it is first launched. All must see the same variables and functions.
#include <utility>

#include "expect.h"

constexpr int KERNELS = 40;
constexpr int STEPS = 150;

__device__ unsigned total;
__constant__ unsigned factor = 3;

__host__ __device__ inline unsigned scramble(unsigned value, unsigned kernel) {
#pragma unroll
  for (int step = 0; step < STEPS; step++) value = (value ^ value >> 7) * (2 * (step + kernel) + 1);
  return value;
}

template <int KERNEL>
__global__ void add(unsigned seed, unsigned *nowhere) {
  __shared__ unsigned cells[2];
  cells[threadIdx.x] = scramble(seed + threadIdx.x, KERNEL);
  __syncthreads();
  if (threadIdx.x == 0) total += factor * cells[1];
  if (seed == 0) *nowhere = 1;  // faults
}

__device__ __noinline__ unsigned twice(unsigned value) { return 2 * value; }
__device__ __noinline__ unsigned thrice(unsigned value) { return 3 * value; }
__device__ unsigned (*chosen)(unsigned);

__global__ void choose(bool is_twice) { chosen = is_twice ? twice : thrice; }
__global__ void call_chosen() { total = chosen(total); }

unsigned read_total() {
  unsigned value;
  OK(cudaMemcpyFromSymbol(&value, total, sizeof value));
  return value;
}

template <int... KERNEL>
void launch_each(std::integer_sequence<int, KERNEL...>) {
  unsigned expected = 5;
  OK(cudaMemcpyToSymbol(total, &expected, sizeof expected));
  for (auto [number, kernel] : {std::pair{KERNEL, add<KERNEL>}...}) {
    kernel<<<1, 2>>>(10, nullptr);
    expected += 3 * scramble(11, number);
    IS(read_total(), expected);
  }
}

void all() { launch_each(std::make_integer_sequence<int, KERNELS>()); }

void pointer() {
  add<7><<<1, 2>>>(10, nullptr);
  choose<<<1, 1>>>(false);
  call_chosen<<<1, 1>>>();
  IS(read_total(), 3 * 3 * scramble(11, 7));
}

void fault() {
  add<KERNELS / 2><<<1, 2>>>(0, nullptr);
  IS(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv, {{"all", all}, {"pointer", pointer}, {"fault", fault}});
}
