// The driver API. It runs in the folder that holds scale.ptx.
#include "expect.h"
#include <cstring>
#include <cuda.h>
#include <dlfcn.h>
#include <iostream>
#include <sys/mman.h>

CUcontext start() {
  CUcontext context;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxPushCurrent(context));
  return context;
}

void contexts() {
  CUdeviceptr data;
  EXPECT(cuMemAlloc(&data, 4) == CUDA_ERROR_NOT_INITIALIZED);
  CUcontext primary = start(), other, owner;
#if CUDA_VERSION < 13000
  OK(cuCtxCreate(&other, 0, 0));
#else
  OK(cuCtxCreate(&other, nullptr, 0, 0));
#endif
  OK(cuMemAlloc(&data, 4));
  OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, data));
  EXPECT(owner == other);
  OK(cuCtxDestroy(other));
  EXPECT(cuCtxSetCurrent(other) == CUDA_ERROR_INVALID_CONTEXT && cuMemFree(data) == CUDA_ERROR_INVALID_VALUE);
  OK(cuCtxPopCurrent(&owner));
  EXPECT(owner == primary && cuMemAlloc(&data, 4) == CUDA_ERROR_INVALID_CONTEXT);
}

void kernels() {
  start();
  CUmodule module;
  CUfunction scale;
  CUdeviceptr data, offset;
  OK(cuModuleLoad(&module, "scale.ptx"));
  EXPECT(cuModuleGetFunction(&scale, module, "offset") == CUDA_ERROR_NOT_FOUND);
  OK(cuModuleGetFunction(&scale, module, "scale"));
  OK(cuModuleGetGlobal(&offset, nullptr, module, "offset"));
  float values[4] = {1, 2, 3, 4};
  OK(cuMemAlloc(&data, sizeof values));
  OK(cuMemcpyHtoD(data, values, sizeof values));

  struct {
    float factor;
    CUdeviceptr from, to;
  } packed = {10, data, data};
  size_t size = sizeof packed;
  void *pointers[] = {&packed.factor, &packed.from, &packed.to};
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  OK(cuLaunchKernel(scale, 2, 1, 1, 2, 1, 1, 0, nullptr, pointers, nullptr));
  OK(cuMemsetD32(offset, 0x3f800000, 1));
  OK(cuLaunchKernel(scale, 1, 1, 1, 3, 1, 1, 0, nullptr, nullptr, extra));
  OK(cuMemcpyDtoH(values, data, sizeof values));
  EXPECT(values[0] == 106 && values[2] == 306 && values[3] == 40.5f);

  size = 4;
  EXPECT(cuLaunchKernel(scale, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra) == CUDA_ERROR_INVALID_VALUE);
  OK(cuModuleUnload(module));
  EXPECT(cuLaunchKernel(scale, 1, 1, 1, 1, 1, 1, 0, nullptr, pointers, nullptr) == CUDA_ERROR_INVALID_HANDLE);
}

void boxes() {
  start();
  CUdeviceptr plane;
  size_t pitch;
  OK(cuMemAllocPitch(&plane, &pitch, 8, 4, 4));
  OK(cuMemsetD2D16(plane, pitch, 0x0102, 4, 4));
  OK(cuMemsetD8(plane + 3 * pitch + 4, 9, 1));
  EXPECT(cuMemsetD32(plane + 2, 0, 1) == CUDA_ERROR_INVALID_VALUE);
  unsigned short flat[4] = {}, deep[4] = {};
  auto describe = [&](auto &copy, void *to) {
    copy.srcMemoryType = CU_MEMORYTYPE_DEVICE, copy.srcDevice = plane, copy.srcPitch = pitch;
    copy.dstMemoryType = CU_MEMORYTYPE_HOST, copy.dstHost = to, copy.dstPitch = 4;
    copy.srcXInBytes = 2, copy.WidthInBytes = 4;
  };
  CUDA_MEMCPY2D two = {};
  describe(two, flat);
  two.srcY = 2, two.Height = 2;
  OK(cuMemcpy2D(&two));
  CUDA_MEMCPY3D three = {};
  describe(three, deep);
  three.srcY = 1, three.srcHeight = 2, three.dstHeight = 1, three.Height = 1, three.Depth = 2;
  OK(cuMemcpy3D(&three));
  EXPECT(flat[0] == 0x0102 && flat[3] == 0x0109 && memcmp(flat, deep, sizeof flat) == 0);

  CUtensorMap map;
  cuuint64_t sizes[] = {128, 4}, strides[] = {pitch};
  cuuint32_t box[] = {16, 2}, steps[] = {1, 1};
  auto encode = [&](CUtensorMapSwizzle swizzle) {
    return cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, (void *)plane, sizes, strides, box, steps,
                                  CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  OK(encode(CU_TENSOR_MAP_SWIZZLE_64B));
  EXPECT(encode(CU_TENSOR_MAP_SWIZZLE_32B) == CUDA_ERROR_INVALID_VALUE);
}

void bad_images() {
  start();
  CUmodule module;
  char log[24];
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_ERROR_LOG_BUFFER};
  void *values[] = {(void *)sizeof log, log};
  const char *broken = ".version 7.0\n.target sm_70\n.address_size 64\n.entry k() { mov.u32 nowhere, 1; }\n";
  EXPECT(cuModuleLoadDataEx(&module, broken, 2, options, values) == CUDA_ERROR_INVALID_PTX);
  EXPECT(strlen(log) == sizeof log - 1);
  EXPECT(cuModuleLoadData(&module, "") == CUDA_ERROR_INVALID_IMAGE);
  EXPECT(cuModuleLoadData(&module, nullptr) == CUDA_ERROR_INVALID_VALUE);
  EXPECT(cuModuleLoad(&module, "absent.ptx") == CUDA_ERROR_FILE_NOT_FOUND);
  const unsigned long long huge_fatbin[] = {0x00100001ba55ed50, 1ull << 50};
  EXPECT(cuModuleLoadFatBinary(&module, huge_fatbin) == CUDA_ERROR_INVALID_IMAGE);
  auto *page = (unsigned long long *)mmap(nullptr, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  munmap(page + 512, 4096);
  page[0] = huge_fatbin[0], page[1] = 6000;
  IS(cuModuleLoadData(&module, page), CUDA_ERROR_INVALID_IMAGE);
}

// Asks for the capability, and only then brings PTX for a later GPU.
void late_ptx() {
  start();
  int major, minor, attribute, assembled_for;
  CUmodule module;
  CUfunction kernel;
  if (getenv("EARLY_PTX")) OK(cuModuleLoad(&module, "scale.ptx"));
  OK(cuDeviceComputeCapability(&major, &minor, 0));
  printf("%d.%d\n", major, minor);
  if (cuModuleLoadData(&module, ".version 8.7 .target sm_120 .address_size 64 .entry k() { ret; }")) return;
  OK(cuModuleGetFunction(&kernel, module, "k"));
  OK(cuDeviceGetAttribute(&attribute, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  OK(cuFuncGetAttribute(&assembled_for, CU_FUNC_ATTRIBUTE_BINARY_VERSION, kernel));
  EXPECT(attribute == major && assembled_for == 10 * major + minor);
}

// Loads the text in $PTX in the way that $ROUTE names, and prints the error.
void given_ptx() {
  start();
  std::string text = getenv("PTX"), route = getenv("ROUTE");
  CUmodule module;
  CUlibrary library;
  CUkernel kernel;
  CUlinkState link;
  void *image;
  int error;
  if (route == "module") {
    error = cuModuleLoadData(&module, text.c_str());
  } else if (route == "library") {
    OK(cuLibraryLoadData(&library, text.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    error = cuLibraryGetKernel(&kernel, library, "k");
  } else {
    OK(cuLinkCreate(0, nullptr, nullptr, &link));
    error = cuLinkAddData(link, CU_JIT_INPUT_PTX, text.data(), text.size(), "text", 0, nullptr, nullptr);
    if (!error) error = cuLinkComplete(link, &image, nullptr);
  }
  printf("%d", error);
}

// Calls a function that this toolkit's headers do not have yet.
template <class... Arguments> int later(const char *name, Arguments... arguments) {
  auto function = (int (*)(Arguments...))dlsym(RTLD_DEFAULT, name);
  EXPECT(function);
  return function(arguments...);
}

void later_runtime() {
  CUcontext primary = start(), context;
  CUstream stream;
  OK(later("cudaDeviceGetExecutionCtx", &context, 0) || later("cudaExecutionCtxStreamCreate", &stream, context, 0, 0));
  EXPECT(context == primary);

  CUdeviceptr word;
  int value = 4;
  unsigned attributes[6] = {2};
  OK(cuMemAlloc(&word, 4) || later("cudaMemcpyWithAttributesAsync", word, &value, size_t(4), attributes, stream));
  OK(later("cudaLaunchHostFunc_v2", stream, +[](int *value) { *value = 5; }, &value, 0));
  OK(later("cudaExecutionCtxSynchronize", context));
  IS(value, 5);
  OK(cuMemcpyDtoH(&value, word, 4));
  IS(value, 4);

  CUmodule module;
  CUfunction kernel;
  size_t count;
  OK(cuModuleLoadData(&module, ".version 7.0 .target sm_70 .address_size 64 .entry k(.param .u32 a, .param .u64 b) { ret; }"));
  OK(cuModuleGetFunction(&kernel, module, "k") || later("cudaFuncGetParamCount", kernel, &count));
  IS(count, 2);

  CUgraph graph, owner;
  CUgraphNode nodes[2];
  CUDA_MEMSET_NODE_PARAMS fill = {word, 0, 77, 4, 1, 1};
  OK(cuGraphCreate(&graph, 0) || cuGraphAddEmptyNode(nodes, graph, nullptr, 0));
  OK(cuGraphAddMemsetNode(nodes + 1, graph, nullptr, 0, &fill, context));
  unsigned number, described[64];
  OK(later("cudaGraphNodeGetContainingGraph", nodes[1], &owner) || later("cudaGraphNodeGetLocalId", nodes[1], &number));
  OK(later("cudaGraphNodeGetParams", nodes[1], described));
  EXPECT(owner == graph && number == 1 && described[0] == CU_GRAPH_NODE_TYPE_MEMSET);
  EXPECT(memcmp(described + 4, &fill, sizeof fill) == 0);
  IS(later("cudaGreenCtxCreate"), CUDA_ERROR_NOT_SUPPORTED);
}

// Starts a library that stands for NVIDIA's own runtime.
void vendor_runtime() {
  auto begin = (int (*)())dlsym(dlopen(getenv("RUNTIME"), RTLD_NOW), "begin");
  EXPECT(begin && begin() == CUDA_ERROR_NOT_SUPPORTED);
}

void one_instance() {
  CUcontext primary = start(), owner;
  CUdeviceptr from_runtime;
  OK(cuCtxSetCurrent(nullptr));
  OK(((int (*)(CUdeviceptr *, size_t))dlsym(RTLD_DEFAULT, "cudaMalloc"))(&from_runtime, 4));
  OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, from_runtime));
  EXPECT(owner == primary);
  for (const char *name : {"libcudart.so.11.0", "libcudart.so.12", "libcudart.so.13"}) {
    auto release = (int (*)(CUdeviceptr))dlsym(dlopen(name, RTLD_NOW), "cudaFree");
    CUdeviceptr data;
    OK(cuMemAlloc(&data, 4));
    OK(release(data));
  }
}

void libraries() {
  CUlibrary library;
  CUkernel kernel, listed[2];
  const char *name;
  CUfunction function;
  CUdeviceptr offset;
  unsigned count;
  int threads;
  float value = 0, factor = 4;
  OK(cuInit(0) || cuLibraryLoadFromFile(&library, "scale.ptx", nullptr, nullptr, 0, nullptr, nullptr, 0));
  OK(cuLibraryGetKernel(&kernel, library, "scale") || cuLibraryGetKernelCount(&count, library));
  OK(cuLibraryEnumerateKernels(listed, 2, library));
  OK(cuKernelGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernel, 0));
  OK(cuKernelGetName(&name, kernel) || strcmp(name, "scale"));
  EXPECT(count == 2 && (listed[0] == kernel || listed[1] == kernel) && threads == 1024);
  start();
  void *arguments[] = {&factor, &offset, &offset};
  OK(cuKernelGetFunction(&function, kernel) || cuLibraryGetGlobal(&offset, nullptr, library, "offset"));
  OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr) || cuMemcpyDtoH(&value, offset, 4));
  OK(cuLibraryUnload(library));
  EXPECT(value == 2.5f && cuKernelGetFunction(&function, kernel) == CUDA_ERROR_INVALID_HANDLE);
}

void links() {
  char user[] = ".version 7.0\n.target sm_70\n.address_size 64\n.extern .global .f32 offset;\n"
                ".visible .entry reset() { st.global.f32 [offset], 9.0; }";
  CUlinkState link;
  CUmodule module;
  CUfunction reset;
  CUdeviceptr offset;
  void *image;
  size_t size;
  float value;
  start();
  char log[200] = "stale";
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, (void *)sizeof log};
  OK(cuLinkCreate(2, options, values, &link) || log[0]);
  OK(cuLinkAddData(link, CU_JIT_INPUT_PTX, user, sizeof user, nullptr, 0, nullptr, nullptr));
  EXPECT(cuLinkComplete(link, &image, &size) == CUDA_ERROR_INVALID_PTX && strstr(log, "offset"));
  OK(cuLinkAddFile(link, CU_JIT_INPUT_PTX, "scale.ptx", 0, nullptr, nullptr) || cuLinkComplete(link, &image, &size));
  OK(cuModuleLoadData(&module, image) || cuModuleGetFunction(&reset, module, "reset"));
  OK(cuLaunchKernel(reset, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
  OK(cuModuleGetGlobal(&offset, nullptr, module, "offset") || cuMemcpyDtoH(&value, offset, 4));
  OK(cuLinkAddFile(link, CU_JIT_INPUT_PTX, "scale.ptx", 0, nullptr, nullptr));
  EXPECT(value == 9 && cuLinkComplete(link, &image, &size) == CUDA_ERROR_INVALID_PTX);
  OK(cuLinkDestroy(link));
}

// The environment names a static library of callee.cu.
void archives() {
  CUlinkState link;
  CUmodule module;
  CUfunction show;
  void *image;
  start();
  OK(cuLinkCreate(0, nullptr, nullptr, &link));
  OK(cuLinkAddFile(link, CU_JIT_INPUT_LIBRARY, getenv("ARCHIVE"), 0, nullptr, nullptr) || cuLinkComplete(link, &image, nullptr));
  OK(cuModuleLoadData(&module, image) || cuModuleGetFunction(&show, module, "show_offset"));
  OK(cuLaunchKernel(show, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr) || cuCtxSynchronize());
}

void lookups() {
  CUdriverProcAddressQueryResult found;
  auto find = [&](const char *name, int version, int flags) {
    void *function;
    OK(cuGetProcAddress(name, &function, version, flags, &found));
    return function;
  };
  EXPECT(find("cuCtxCreate", 11000, 0) == dlsym(RTLD_DEFAULT, "cuCtxCreate_v2"));
  EXPECT(find("cuCtxCreate", 12000, 0) == dlsym(RTLD_DEFAULT, "cuCtxCreate_v3"));
  EXPECT(find("cuMemcpyHtoD", 12000, 2) == dlsym(RTLD_DEFAULT, "cuMemcpyHtoD_v2_ptds"));
  EXPECT(!find("cuLibraryUnload", 11080, 0) && found == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
  EXPECT(!find("cuserid", 12000, 0) && found == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}

// Runs `scale` on one float.
CUresult scale_one(CUdeviceptr to, CUdeviceptr from) {
  CUmodule module;
  CUfunction scale;
  float factor = 2;
  void *arguments[] = {&factor, &from, &to};
  OK(cuModuleLoad(&module, "scale.ptx") || cuModuleGetFunction(&scale, module, "scale"));
  OK(cuLaunchKernel(scale, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
  return cuCtxSynchronize();
}

void mappings() {
  start();
  CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle memory, again;
  CUdeviceptr base;
  size_t page, before, during, after, total;
  unsigned long long flags;
  OK(cuMemGetAllocationGranularity(&page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM) || cuMemGetInfo(&before, &total));
  IS(cuMemCreate(&memory, page / 2, &properties, 0), CUDA_ERROR_INVALID_VALUE);
  OK(cuMemCreate(&memory, page, &properties, 0) || cuMemAddressReserve(&base, 3 * page, 8 * page, 0, 0));
  OK(cuMemMap(base, page, 0, memory, 0) || cuMemMap(base + page, page, 0, memory, 0) || cuMemRelease(memory));
  OK(cuMemRetainAllocationHandle(&again, (void *)(base + page + 5)) || cuMemGetInfo(&during, &total));
  EXPECT(base % (8 * page) == 0 && again == memory && before - during >= page);
  IS(cuMemMap(base, page, 0, again, 0), CUDA_ERROR_INVALID_VALUE);
  IS(cuMemSetAccess(base, 3 * page, &access, 1), CUDA_ERROR_INVALID_VALUE);
  OK(cuMemRelease(again) || cuMemSetAccess(base, 2 * page, &access, 1) || cuMemGetAccess(&flags, &access.location, base));

  // Both mappings show the same bytes, so a copy across their border wraps round.
  float values[] = {3, 4}, result;
  OK(cuMemcpyHtoD(base + page - 4, values, 8) || scale_one(base + page + 8, base) || cuMemcpyDtoH(&result, base + 8, 4));
  EXPECT(result == 8.5f && flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  IS(cuMemAddressFree(base, 3 * page), CUDA_ERROR_INVALID_VALUE);
  OK(cuMemGetInfo(&during, &total) || cuMemUnmap(base, 2 * page) || cuMemGetInfo(&after, &total));
  EXPECT(after - during >= page);
  IS(scale_one(base, base), CUDA_ERROR_ILLEGAL_ADDRESS);
}

void words() {
  start();
  CUstream first, second;
  unsigned *words;
  OK(cuMemAllocHost((void **)&words, 16) || cuStreamCreate(&first, 1) || cuStreamCreate(&second, 1));
  memset(words, 0, 16);
  CUdeviceptr at = (CUdeviceptr)words;
  OK(cuStreamWaitValue32(first, at, 5, CU_STREAM_WAIT_VALUE_GEQ) || cuStreamWriteValue64(first, at + 8, 9ull << 32, 0));
  OK(cuStreamWaitValue32(second, at + 4, 6, CU_STREAM_WAIT_VALUE_AND) || cuStreamWriteValue32(second, at, 7, 0));
  IS(cuStreamQuery(first), CUDA_ERROR_NOT_READY);
  IS(cuStreamWriteValue32(second, at + 1, 0, 0), CUDA_ERROR_INVALID_VALUE);
  ((volatile unsigned *)words)[1] = 2;
  OK(cuStreamSynchronize(first));
  IS(words[3], 9);
}

// Calls each function that standard input names with nulls, and those that start with a handle also with a
// stale one.
void nulls() {
  struct Rest { long words[16]; };
  start();
  CUstream stale;
  OK(cuStreamCreate(&stale, 0) || cuStreamDestroy(stale));
  for (std::string name; std::cin >> name;) {
    auto function = (int (*)(void *, long, long, long, long, long, Rest))dlsym(RTLD_DEFAULT, name.c_str());
    printf("%s ", name.c_str()), fflush(stdout);
    printf("%d", function(nullptr, 0, 0, 0, 0, 0, {}));
    for (const char *verb : {"Destroy", "Synchronize", "Query", "Unload", "Release", "SetParams", "GraphLaunch"})
      if (name.find(verb) != name.npos) printf(" %d", function(stale, 0, 0, 0, 0, 0, {}));
    puts(""), start();
  }
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv,
                      {{"contexts", contexts}, {"kernels", kernels}, {"boxes", boxes}, {"bad_images", bad_images},
                       {"one_instance", one_instance}, {"libraries", libraries}, {"links", links},
                       {"lookups", lookups}, {"mappings", mappings}, {"words", words}, {"nulls", nulls},
                       {"archives", archives}, {"late_ptx", late_ptx}, {"given_ptx", given_ptx},
                       {"later_runtime", later_runtime}, {"vendor_runtime", vendor_runtime}});
}
