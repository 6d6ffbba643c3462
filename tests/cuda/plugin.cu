// A shared library with its own copy of the runtime, kernels and variables.
__device__ int step = 10;

static __global__ void advance(int *value) { *value += step++; }

extern "C" int run_plugin(int *value) {
  advance<<<1, 1>>>(value);
  return cudaDeviceSynchronize();
}
