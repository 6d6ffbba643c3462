// A program that is not linked to the libraries, and opens them by NVIDIA's names.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdint>
#include <cstring>

#include "../expect.h"

using Handle = void *;

struct Library {
  void *opened;

  explicit Library(const char *name) : opened(dlopen(name, RTLD_NOW)) { EXPECT(opened != nullptr); }

  template <class... Arguments> int operator()(const char *name, Arguments... arguments) const {
    auto function = (int (*)(Arguments...))dlsym(opened, name);
    EXPECT(function != nullptr);
    return function(arguments...);
  }
};

void versions() {
  for (const char *name : {"libcublas.so.12", "libcublas.so.13"}) {
    Handle handle;
    int version;
    OK(Library(name)("cublasCreate_v2", &handle));
    OK(Library(name)("cublasGetVersion_v2", handle, &version));
    IS(version, Library("libcublasLt.so.12")("cublasLtGetVersion"));
    EXPECT(version >= 130000);
  }
  IS(Library("libcudnn.so.9")("cudnnGetVersion") / 10000, 9);
}

// Prints what the first cublasGetProperty on the program's path returns.
void property() {
  int major;
  printf("%d\n", Library("libcublas.so.12")("cublasGetProperty", 0, &major));
}

void refused() {
  printf("%d ", Library("libcublas.so.12")("cublasSgetrfBatched"));
  printf("%d ", Library("libcudnn.so.9")("cudnnRNNForward"));
  printf("%d ", Library("libcurand.so.10")("curandGeneratePoisson"));
  printf("%d\n", Library("libcufft.so.11")("cufftPlan1d"));
}

void nvml() {
  enum { UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
  Library nvml("libnvidia-ml.so.1");
  unsigned count;
  IS(nvml("nvmlDeviceGetCount_v2", &count), UNINITIALIZED);
  OK(nvml("nvmlInit_v2"));
  OK(nvml("nvmlDeviceGetCount_v2", &count));
  IS(count, 1);
  Handle gpu, found;
  IS(nvml("nvmlDeviceGetHandleByIndex_v2", 1, &gpu), INVALID_ARGUMENT);
  OK(nvml("nvmlDeviceGetHandleByIndex_v2", 0, &gpu));

  cudaDeviceProp properties;
  OK(cudaGetDeviceProperties(&properties, 0));
  char text[96];
  IS(nvml("nvmlDeviceGetName", gpu, text, 4), INSUFFICIENT_SIZE);
  OK(nvml("nvmlDeviceGetName", gpu, text, 96));
  OK(strcmp(text, properties.name));
  int major, minor;
  OK(nvml("nvmlDeviceGetCudaComputeCapability", gpu, &major, &minor));
  EXPECT(major == properties.major && minor == properties.minor);

  OK(nvml("nvmlDeviceGetUUID", gpu, text, 96));
  OK(nvml("nvmlDeviceGetHandleByUUID", text, &found));
  EXPECT(found == gpu);
  IS(nvml("nvmlDeviceGetHandleByUUID", "GPU-00000000-0000-0000-0000-000000000001", &found), NOT_FOUND);
  OK(cudaDeviceGetPCIBusId(text, sizeof text, 0));
  found = nullptr;
  OK(nvml("nvmlDeviceGetHandleByPciBusId_v2", text, &found));
  EXPECT(found == gpu);

  struct { uint64_t total, free, used; } before, after;
  void *allocation;
  OK(nvml("nvmlDeviceGetMemoryInfo", gpu, &before));
  OK(cudaMalloc(&allocation, 1 << 24));
  OK(nvml("nvmlDeviceGetMemoryInfo", gpu, &after));
  IS(after.total, properties.totalGlobalMem);
  IS(after.used - before.used, 1 << 24);

  unsigned speed;
  IS(nvml("nvmlDeviceGetFanSpeed", gpu, &speed), NOT_SUPPORTED);
  OK(nvml("nvmlShutdown"));
  IS(nvml("nvmlShutdown"), UNINITIALIZED);
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv, {{"versions", versions}, {"property", property}, {"refused", refused}, {"nvml", nvml}});
}
