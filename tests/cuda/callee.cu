// What caller.cu uses, and a second, weak definition of its template.
#include <cstdio>

__device__ int offset = 7;
template <int N> __device__ __noinline__ int times(int x) { return N * x; }
__device__ int square(int x) { return x * x + times<1000>(x); }

extern "C" __global__ void show_offset() { printf("offset %d\n", offset); }
