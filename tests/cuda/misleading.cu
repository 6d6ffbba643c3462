// Programs whose figures could mislead. Like most benchmarks, they check no errors.
#include "expect.h"

extern "C" __global__ void store(int *to) { *to = 1; }

extern "C" __global__ void store_late(int *to, long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
  *to = 1;
}

extern "C" __global__ void spin(volatile int *flag) {
  while (*flag == 0) {}
}

template <class T> T *zeroed(size_t count) {
  T *values;
  OK(cudaMalloc(&values, count * sizeof(T)) || cudaMemset(values, 0, count * sizeof(T)));
  return values;
}

cudaStream_t new_stream() {
  cudaStream_t stream;
  OK(cudaStreamCreate(&stream));
  return stream;
}

void whole() { store<<<1, 1>>>(zeroed<int>(1)); }

void refusals() {
  int *word = zeroed<int>(1);
  store<<<1, 1>>>(word);
  store<<<1, 2000>>>(word);
  store<<<1, 1, 1 << 20>>>(word);
  void *arguments[] = {&word};
  cudaLaunchCooperativeKernel((void *)store, 1 << 20, 1, arguments);
  cudaLaunchKernel((void *)whole, 1, 1, arguments);
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaKernelNodeParams empty_grid = {(void *)store, 0, 1, 0, arguments};
  OK(cudaGraphCreate(&graph, 0));
  cudaGraphAddKernelNode(&node, graph, nullptr, 0, &empty_grid);
  store<<<1, 1>>>(word);
}

// One launch faults, one is queued behind it, and two come after the program has been told.
void fault() {
  int *word = zeroed<int>(1);
  cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  cudaGraphExec_t plan;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  store<<<1, 1, 0, stream>>>(word);
  OK(cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&plan, graph));
  store<<<1, 1, 0, stream>>>(nullptr);
  store<<<1, 1, 0, stream>>>(word);
  cudaDeviceSynchronize();
  store<<<1, 1>>>(word);
  cudaGraphLaunch(plan, stream);
}

void fault_beside() {
  store_late<<<1, 1, 0, new_stream()>>>(zeroed<int>(1), 100000);
  store<<<1, 1, 0, new_stream()>>>(nullptr);
}

void endless() { spin<<<1, 1>>>(zeroed<int>(1)); }

void endless_in_stream() { store_late<<<1, 1, 0, new_stream()>>>(zeroed<int>(1), 1ll << 60); }

// Each of these executes the same instructions whatever its `shape` is.
__global__ void through_banks(float *data, unsigned shape, int turn) {
  __shared__ volatile float words[1024];
  float sum = turn;
  for (int step = 0; step < 32; step++) sum += words[(threadIdx.x * (shape ? 32 : 1) + 32 * step) % 1024];
  data[threadIdx.x] = sum;
}

__global__ void through_sectors(float *data, unsigned shape, int turn) {
  float sum = turn;
  for (int step = 0; step < 16; step++) sum += data[(threadIdx.x + 256 * step) * (shape ? 32 : 1) % 4096];
  if (sum < 0) *data = sum;
}

__global__ void through_lines(float *data, unsigned shape, int turn) {
  float sum = turn;
  for (unsigned step = 0; step < 32; step++)
    sum += data[(threadIdx.x % 32 + 1024 * step + int(sum - turn)) & (shape ? ~0u : 1023)];
  if (sum < 0) *data = sum;
}

__global__ void through_atomics(float *data, unsigned shape, int turn) {
  for (int step = 0; step < 4; step++) atomicAdd(&data[shape ? 0 : threadIdx.x], turn);
}

__global__ void through_local(float *data, unsigned shape, int turn) {
  float own[32], sum = 0;
  for (int word = 0; word < 32; word++) own[word] = turn + word;
  for (int step = 0; step < 64; step++) sum += own[(threadIdx.x * shape + step) % 32];
  data[threadIdx.x] = sum;
}

__constant__ float weights[32];

__global__ void through_constants(float *data, unsigned shape, int turn) {
  float sum = turn;
  for (int step = 0; step < 32; step++) sum += weights[(threadIdx.x * shape + step) % 32];
  data[threadIdx.x] = sum;
}

// A quarter of the launches are slow, and no launch has the parameters of another.
template <void (*kernel)(float *, unsigned, int)> void phases() {
  float *data = zeroed<float>(1 << 16);
  for (int turn = 0; turn < 200; turn++) kernel<<<2, 256>>>(data, turn >= 75 && turn < 125, turn);
}

__global__ void scale(float *values, int count, bool backwards) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  values[backwards ? count - 1 - index : index] *= 2;
}

__global__ void norm(const float *values, int count, float *result) {
  float sum = 0;
  for (int index = blockIdx.x * blockDim.x + threadIdx.x; index < count; index += gridDim.x * blockDim.x)
    sum += values[index] * values[index];
  if (sum > 0) atomicAdd(result, sum);
}

// The second launch finds the cache full of the first one's latest stores.
template <bool backwards> void scale_then_norm() {
  const int count = 1 << 20;
  float *values = zeroed<float>(count);
  scale<<<count / 256, 256>>>(values, count, backwards);
  norm<<<120, 256>>>(values, count, values);
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv,
                      {{"whole", whole}, {"refusals", refusals}, {"fault", fault}, {"fault_beside", fault_beside},
                       {"endless", endless}, {"endless_in_stream", endless_in_stream},
                       {"banks", phases<through_banks>}, {"sectors", phases<through_sectors>},
                       {"local", phases<through_local>}, {"constants", phases<through_constants>},
                       {"lines", phases<through_lines>}, {"atomics", phases<through_atomics>},
                       {"forwards", scale_then_norm<false>}, {"backwards", scale_then_norm<true>}});
}
