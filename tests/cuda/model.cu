// What a framework and its libraries do around a model.
#include <cuda_profiler_api.h>
#include <dlfcn.h>

#include "expect.h"

#ifdef OWN_LIBRARY
__device__ int warpstep_library;
#endif

__global__ void work() {}

// One warp for each row.
__global__ void project(const float *weights, const float *in, float *out, int columns) {
  int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  float sum = 0;
  for (int column = threadIdx.x % 32; column < columns; column += 32) sum += weights[row * columns + column] * in[column];
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) out[row] = sum;
}

// One block for each head.
__global__ void attend(const float *cache, float *values, int tokens) {
  int own = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  for (int token = 0; token < tokens; token++) sum += cache[token * gridDim.x * blockDim.x + own] * values[own];
  values[own] = sum;
}

static float *floats(size_t count) {
  float *memory;
  OK(cudaMalloc(&memory, count * sizeof(float)));
  OK(cudaMemset(memory, 0, count * sizeof(float)));
  return memory;
}

// Each layer has its own weights and its own cache, which grows with each token. One kernel serves three shapes.
static void decode() {
  const int LAYERS = 12, WIDTH = 128, PROMPT = 32, TOKENS = 24;
  float *weights = floats(LAYERS * 9 * WIDTH * WIDTH), *caches = floats(LAYERS * (PROMPT + TOKENS) * WIDTH);
  float *state = floats(WIDTH), *mixed = floats(WIDTH), *hidden = floats(4 * WIDTH);
  for (int tokens = PROMPT; tokens < PROMPT + TOKENS; tokens++) {
    for (int layer = 0; layer < LAYERS; layer++) {
      float *own = weights + layer * 9 * WIDTH * WIDTH;
      project<<<WIDTH / 4, 128>>>(own, state, mixed, WIDTH);
      attend<<<WIDTH / 32, 32>>>(caches + layer * (PROMPT + TOKENS) * WIDTH, mixed, tokens);
      project<<<WIDTH, 128>>>(own + WIDTH * WIDTH, mixed, hidden, WIDTH);
      project<<<WIDTH / 4, 128>>>(own + 5 * WIDTH * WIDTH, hidden, state, 4 * WIDTH);
    }
  }
  OK(cudaDeviceSynchronize());
}

static void profiled() {
  auto stop_by_driver = (int (*)())dlsym(RTLD_DEFAULT, "cuProfilerStop");
  auto start_by_driver = (int (*)())dlsym(RTLD_DEFAULT, "cuProfilerStart");
  // Nothing waits, so it is the order of the calls that counts.
  work<<<1, 1>>>();
  OK(cudaProfilerStart());
  work<<<1, 1>>>();
  work<<<1, 1>>>();
  OK(cudaProfilerStop());
  work<<<1, 1>>>();
  OK(start_by_driver());
  work<<<1, 1>>>();
  OK(stop_by_driver());
  work<<<1, 1>>>();
  OK(cudaDeviceSynchronize());
}

static void launch() {
  work<<<1, 1>>>();
  OK(cudaDeviceSynchronize());
}

static void launch_two() {
  project<<<1, 32>>>(nullptr, nullptr, floats(1), 0);
  work<<<1, 4096>>>();
  cudaDeviceSynchronize();
}

static void idle() { floats(1); }

static void refuse() {
  auto refuse = (void (*)(const char *))dlsym(RTLD_DEFAULT, "warpstepRefuse");
  for (const char *message : {"first is not supported", "second is not supported", "first is not supported"}) refuse(message);
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv,
                      {{"decode", decode}, {"profiled", profiled}, {"launch", launch}, {"launch_two", launch_two}, {"idle", idle}, {"refuse", refuse}});
}
