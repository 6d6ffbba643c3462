// With callee.cu, a program whose device code is compiled separately.
#include "expect.h"

extern __device__ int offset;
__device__ int square(int);
__device__ int (*operations[])(int) = {square};
__device__ int *offset_pointer = &offset;
template <int N> __device__ __noinline__ int times(int x) { return N * x; }

extern "C" __global__ void combine() { printf("%d\n", operations[0](*offset_pointer) + times<1000>(2)); }
extern "C" __global__ void show_offset();

int main() {
  combine<<<1, 1>>>();
  show_offset<<<1, 1>>>();
  OK(cudaDeviceSynchronize());
}
