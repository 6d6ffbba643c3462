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

int main(int argc, char **argv) {
  return run_scenario(argc, argv,
                      {{"whole", whole}, {"refusals", refusals}, {"fault", fault}, {"fault_beside", fault_beside},
                       {"endless", endless}, {"endless_in_stream", endless_in_stream}});
}
