// A module that programs link several builds of. Each has a kernel of the same name, which reports its target.
#include <cstdio>

void add_part(void (*launch)(), void (*describe)());

static __device__ int table[1024] = {PART};

static __global__ void report() {
  __shared__ volatile int cell[25];
  cell[threadIdx.x] = table[threadIdx.x];
#ifdef __CUDA_ARCH__
  printf("part %d, target %d\n", cell[0], __CUDA_ARCH__ / 10);
#endif
}

static void describe() {
  cudaFuncAttributes attributes = {};
  cudaError_t error = cudaFuncGetAttributes(&attributes, report);
  printf("%s, %d registers, %zu bytes\n", cudaGetErrorName(error), attributes.numRegs, attributes.sharedSizeBytes);
}

static int added = (add_part([] { report<<<1, 1>>>(); }, describe), 0);
