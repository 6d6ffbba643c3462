// The structures and functions that changed between toolkits. It is compiled against each one's headers.
#include "expect.h"
#include <cstring>
#include <cuda_runtime.h>

// A structure that is full of ones, before a word that must stay as it is.
template <class T> struct Guarded {
  T value;
  long after = 42;
  Guarded() { memset((void *)&value, 0xff, sizeof value); }
  ~Guarded() { IS(after, 42); }
};

int attribute(cudaDeviceAttr which) {
  int value;
  OK(cudaDeviceGetAttribute(&value, which, 0));
  return value;
}

#define AGREES(field, name) IS(p.field, attribute(cudaDevAttr##name))

void properties() {
  Guarded<cudaDeviceProp> guarded;
  auto &p = guarded.value;
  OK(cudaGetDeviceProperties(&p, 0));
  EXPECT(strstr(p.name, "H100") && p.totalGlobalMem == 80ull << 30 && ((char *)&p)[sizeof p - 1] == 0);
  AGREES(sharedMemPerBlock, MaxSharedMemoryPerBlock), AGREES(regsPerBlock, MaxRegistersPerBlock);
  AGREES(warpSize, WarpSize), AGREES(memPitch, MaxPitch), AGREES(maxThreadsPerBlock, MaxThreadsPerBlock);
  AGREES(maxThreadsDim[2], MaxBlockDimZ), AGREES(maxGridSize[2], MaxGridDimZ);
  AGREES(totalConstMem, TotalConstantMemory), AGREES(major, ComputeCapabilityMajor);
  AGREES(textureAlignment, TextureAlignment), AGREES(texturePitchAlignment, TexturePitchAlignment);
  AGREES(multiProcessorCount, MultiProcessorCount), AGREES(canMapHostMemory, CanMapHostMemory);
  AGREES(maxTexture1D, MaxTexture1DWidth), AGREES(maxTexture1DMipmap, MaxTexture1DMipmappedWidth);
  AGREES(maxTexture2D[1], MaxTexture2DHeight), AGREES(maxTexture2DLinear[2], MaxTexture2DLinearPitch);
  AGREES(maxTexture3DAlt[2], MaxTexture3DDepthAlt), AGREES(maxTextureCubemapLayered[1], MaxTextureCubemapLayeredLayers);
  AGREES(maxSurface2D[1], MaxSurface2DHeight), AGREES(maxSurfaceCubemapLayered[1], MaxSurfaceCubemapLayeredLayers);
  AGREES(surfaceAlignment, SurfaceAlignment), AGREES(concurrentKernels, ConcurrentKernels), AGREES(pciBusID, PciBusId);
  AGREES(asyncEngineCount, AsyncEngineCount), AGREES(unifiedAddressing, UnifiedAddressing);
  AGREES(memoryBusWidth, GlobalMemoryBusWidth), AGREES(l2CacheSize, L2CacheSize);
  AGREES(persistingL2CacheMaxSize, MaxPersistingL2CacheSize), AGREES(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
  AGREES(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor), AGREES(managedMemory, ManagedMemory);
  AGREES(regsPerMultiprocessor, MaxRegistersPerMultiprocessor), AGREES(pageableMemoryAccess, PageableMemoryAccess);
  AGREES(concurrentManagedAccess, ConcurrentManagedAccess), AGREES(cooperativeLaunch, CooperativeLaunch);
  AGREES(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin), AGREES(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor);
  AGREES(accessPolicyMaxWindowSize, MaxAccessPolicyWindowSize), AGREES(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock);
#if CUDART_VERSION < 13000
  AGREES(clockRate, ClockRate), AGREES(memoryClockRate, MemoryClockRate), AGREES(deviceOverlap, GpuOverlap);
  AGREES(maxTexture1DLinear, MaxTexture1DLinearWidth), AGREES(singleToDoublePrecisionPerfRatio, SingleToDoublePrecisionPerfRatio);
#endif
#if CUDART_VERSION >= 12000
  AGREES(hostRegisterSupported, HostRegisterSupported), AGREES(memoryPoolsSupported, MemoryPoolsSupported);
  AGREES(ipcEventSupported, IpcEventSupport), AGREES(clusterLaunch, ClusterLaunch);
#endif
}

void memory() {
  int *managed, place;
  Guarded<cudaPointerAttributes> pointer;
  OK(cudaMallocManaged(&managed, 1024) || cudaPointerGetAttributes(&pointer.value, managed));
  EXPECT(pointer.value.type == cudaMemoryTypeManaged && pointer.value.hostPointer == managed);
#if CUDART_VERSION < 13000
  OK(cudaMemAdvise(managed, 4, cudaMemAdviseSetPreferredLocation, cudaCpuDeviceId));
#else
  OK(cudaMemAdvise(managed, 4, cudaMemAdviseSetPreferredLocation, {cudaMemLocationTypeHost}));
#endif
  OK(cudaMemRangeGetAttribute(&place, 4, cudaMemRangeAttributePreferredLocation, managed, 4));
  IS(place, cudaCpuDeviceId);

  cudaTextureObject_t texture;
  cudaResourceDesc resource = {cudaResourceTypeLinear};
  resource.res.linear = {managed, cudaCreateChannelDesc<int>(), 1024};
  cudaTextureDesc sampler = {};
  sampler.disableTrilinearOptimization = 1;
  Guarded<cudaTextureDesc> sampler_read;
  Guarded<cudaResourceDesc> resource_read;
  OK(cudaCreateTextureObject(&texture, &resource, &sampler, nullptr));
  OK(cudaGetTextureObjectTextureDesc(&sampler_read.value, texture));
  OK(cudaGetTextureObjectResourceDesc(&resource_read.value, texture));
  EXPECT(!memcmp(&sampler, &sampler_read.value, sizeof sampler) && resource_read.value.res.linear.sizeInBytes == 1024);
}

// CUDA 13 put the edges' data before each count.
#if CUDART_VERSION < 13000
#define COUNT(count) count
#define GET_CAPTURE_INFO cudaStreamGetCaptureInfo_v2
#else
#define COUNT(count) nullptr, count
#define GET_CAPTURE_INFO cudaStreamGetCaptureInfo
#endif

void graphs() {
  cudaStream_t stream;
  cudaStreamCaptureStatus status;
  cudaGraph_t graph;
  cudaGraphNode_t nodes[2], from, to;
  const cudaGraphNode_t *tips;
  size_t count;
  OK(cudaStreamCreate(&stream) || cudaStreamBeginCapture(stream, {}));
  OK(GET_CAPTURE_INFO(stream, &status, nullptr, &graph, &tips, COUNT(&count)));
  for (auto &node : nodes) OK(cudaGraphAddEmptyNode(&node, graph, nullptr, 0));
  OK(cudaGraphAddDependencies(graph, nodes, nodes + 1, COUNT(1)));
  OK(cudaStreamUpdateCaptureDependencies(stream, nodes + 1, COUNT(1), cudaStreamSetCaptureDependencies));
  OK(GET_CAPTURE_INFO(stream, &status, nullptr, nullptr, &tips, COUNT(&count)));
  EXPECT(status == cudaStreamCaptureStatusActive && count == 1 && tips[0] == nodes[1]);
  OK(cudaStreamEndCapture(stream, &graph) || cudaGraphGetEdges(graph, &from, &to, COUNT(&count)));
  EXPECT(from == nodes[0] && to == nodes[1]);
  OK(cudaGraphNodeGetDependencies(nodes[1], &to, COUNT(&count)) || cudaGraphNodeGetDependentNodes(nodes[0], &from, COUNT(&count)));
  EXPECT(from == nodes[1] && to == nodes[0]);
  OK(cudaGraphRemoveDependencies(graph, nodes, nodes + 1, COUNT(1)) || cudaGraphGetRootNodes(graph, nullptr, &count));
  IS(count, 2);
}

int main() { properties(), memory(), graphs(); }
