// A CUDA 11.8 program, without that toolkit's nvcc: it registers a fatbin of plugin.cu as generated code does.
#include "expect.h"
#include <cstring>
#include <cuda_runtime.h>

asm(".section .nv_fatbin, \"a\"; .balign 8; fatbin: .incbin \"for-cuda11.fatbin\"; .text");
extern "C" {
extern const char fatbin[];
void **__cudaRegisterFatBinary(void *);
void __cudaRegisterFunction(void **, const char *, char *, const char *, int, void *, void *, void *, void *, int *);
void __cudaRegisterFatBinaryEnd(void **);
}

static struct { int magic, version; const void *fatbin, *objects; } wrapper = {0x466243b1, 1, fatbin};
static char advance, name[] = "_Z7advancePi";

int main() {
  void **module = __cudaRegisterFatBinary(&wrapper);
  __cudaRegisterFunction(module, &advance, name, name, -1, nullptr, nullptr, nullptr, nullptr, nullptr);
  __cudaRegisterFatBinaryEnd(module);

  struct { cudaDeviceProp p; int after = 42; } device;
  struct { cudaFuncAttributes a; int after = 42; } kernel;
  int version, *value;
  OK(cudaRuntimeGetVersion(&version) || cudaGetDeviceProperties(&device.p, 0));
  OK(cudaFuncGetAttributes(&kernel.a, (void *)&advance));
  EXPECT(version == CUDART_VERSION && device.after == 42 && kernel.after == 42);
  EXPECT(device.p.multiProcessorCount == 132 && device.p.memoryClockRate == 2619000);
  EXPECT(device.p.reservedSharedMemPerBlock == 1024 && kernel.a.maxDynamicSharedSizeBytes == 48 << 10);

  cudaGraph_t graph;
  cudaGraphExec_t exec;
  cudaGraphNode_t blamed;
  cudaGraphExecUpdateResult result;
  void *arguments[] = {&value};
  auto launch = [&](int threads) { return cudaLaunchKernel((void *)&advance, 1, threads, arguments, 0, cudaStreamPerThread); };
  OK(cudaMallocManaged(&value, 4) || cudaMemset(value, 0, 4) || cudaMemPrefetchAsync(value, 4, 0) || launch(1));
  EXPECT(launch(2000) == cudaErrorInvalidConfiguration);
  OK(cudaStreamBeginCapture(cudaStreamPerThread, {}) || launch(1) || cudaStreamEndCapture(cudaStreamPerThread, &graph));
  OK(cudaGraphInstantiate(&exec, graph, &blamed, nullptr, 0) || cudaGraphExecUpdate(exec, graph, &blamed, &result));
  OK(cudaGraphLaunch(exec, 0) || cudaDeviceSynchronize());
  EXPECT(*value == 21 && result == cudaGraphExecUpdateSuccess);
}
