// Kernels whose time depends on where their data is, and on what they ask of the caches.
#include "expect.h"
#include <cstring>
#include <sys/wait.h>
#include <unistd.h>

constexpr size_t MIB = 1 << 20;
constexpr cudaMemLocation GPU{cudaMemLocationTypeDevice, 0}, HOST{cudaMemLocationTypeHost, 0};

__global__ void read_all(const int4 *zeros) {
  if (zeros[blockIdx.x * blockDim.x + threadIdx.x].x) __trap();
}

__global__ void stream_all(const int4 *zeros) {
  if (__ldcs(zeros + blockIdx.x * blockDim.x + threadIdx.x).x) __trap();
}

void read(const void *zeros, size_t bytes, cudaStream_t stream = 0, void (*kernel)(const int4 *) = read_all) {
  kernel<<<bytes / sizeof(int4) / 256, 256, 0, stream>>>((const int4 *)zeros);
  OK(cudaDeviceSynchronize());
}

char *device_zeros(size_t bytes) {
  char *zeros;
  OK(cudaMalloc(&zeros, bytes) || cudaMemset(zeros, 0, bytes) || cudaDeviceSynchronize());
  return zeros;
}

// The host has written them.
char *managed_zeros(size_t bytes) {
  char *zeros;
  OK(cudaMallocManaged(&zeros, bytes));
  return (char *)memset(zeros, 0, bytes);
}

// Needs two GPUs.
void places() {
  char *pinned;
  OK(cudaMallocHost(&pinned, MIB) || cudaSetDevice(1));
  memset(pinned, 0, MIB);
  char *peer = device_zeros(MIB);
  OK(cudaSetDevice(0) || cudaDeviceEnablePeerAccess(1, 0));
  for (char *zeros : {device_zeros(MIB), peer, pinned, managed_zeros(MIB)}) read(zeros, MIB);
}

void migration() {
  char *zeros = managed_zeros(4 * MIB);
  read(zeros, 4 * MIB);
  read(zeros, 4 * MIB);
  memset(zeros, 0, MIB);
  read(zeros, 4 * MIB);
  OK(cudaMemPrefetchAsync(zeros, 2 * MIB, HOST, 0));
  read(zeros, 4 * MIB);
  memset(zeros, 0, 4 * MIB);
  OK(cudaMemPrefetchAsync(zeros, 4 * MIB, GPU, 0));
  read(zeros, 4 * MIB);
}

void advice() {
  char *mapped = managed_zeros(MIB), *copied = managed_zeros(MIB);
  OK(cudaMemAdvise(mapped, MIB, cudaMemAdviseSetAccessedBy, GPU));
  OK(cudaMemAdvise(copied, MIB, cudaMemAdviseSetReadMostly, GPU));
  read(mapped, MIB);
  read(copied, MIB);
  for (size_t i = 0; i < MIB; i += 4096) EXPECT(((volatile char *)copied)[i] == 0);
  read(copied, MIB);
  for (size_t i = 0; i < MIB / 2; i += 4096) copied[i + 4] = 1;
  read(copied, MIB);
}

__global__ void sleep_long() {
  for (int i = 0; i < 8; i++) __nanosleep(1000000);
}

// The host fills a buffer for one stream while another is at work.
void pipeline() {
  char *zeros = managed_zeros(MIB);
  cudaStream_t busy, reading;
  OK(cudaStreamCreate(&busy) || cudaStreamCreate(&reading));
  sleep_long<<<1, 1, 0, busy>>>();
  for (size_t filled : {size_t(0), MIB, size_t(0), MIB / 2}) {
    memset(zeros, 0, filled);
    read_all<<<MIB / sizeof(int4) / 256, 256, 0, reading>>>((const int4 *)zeros);
    OK(cudaStreamSynchronize(reading));
  }
  IS(cudaStreamQuery(busy), cudaErrorNotReady);
  OK(cudaDeviceSynchronize());
}

void forking() {
  char *zeros = managed_zeros(MIB);
  if (fork() == 0) {
    *(volatile char *)zeros = 1;
    _exit(0);
  }
  wait(nullptr);
  IS(*(volatile char *)zeros, 0);
}

void oversubscription() {
  char *zeros = managed_zeros(16 * MIB);
  read(zeros, 16 * MIB);
  read(zeros, 16 * MIB);
}

// Each third launch reads a table again, after a stream that is larger than the L2 cache.
void persistence() {
  char *table = device_zeros(MIB / 4), *other = device_zeros(4 * MIB);
  cudaStream_t stream;
  OK(cudaStreamCreate(&stream));
  auto round = [&](void (*streaming)(const int4 *)) {
    read(table, MIB / 4, stream);
    read(other, 4 * MIB, stream, streaming);
    read(table, MIB / 4, stream);
  };
  round(read_all);
  round(stream_all);
  cudaStreamAttrValue window = {};
  window.accessPolicyWindow = {table, MIB / 4, 1.0f, cudaAccessPropertyPersisting, cudaAccessPropertyNormal};
  OK(cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, MIB));
  OK(cudaStreamSetAttribute(stream, cudaStreamAttributeAccessPolicyWindow, &window));
  round(read_all);
  window.accessPolicyWindow.num_bytes = 0;
  OK(cudaStreamSetAttribute(stream, cudaStreamAttributeAccessPolicyWindow, &window) || cudaCtxResetPersistingL2Cache());
  round(read_all);
}

__global__ void look_up(cudaTextureObject_t texture, float *sums) {
  float sum = 0;
  for (int i = 0; i < 64; i++) sum += tex1Dfetch<float4>(texture, threadIdx.x + i).y;
  sums[threadIdx.x] = sum;
}

void textures() {
  cudaResourceDesc resource = {cudaResourceTypeLinear};
  resource.res.linear = {device_zeros(MIB), cudaCreateChannelDesc<float4>(), MIB};
  cudaTextureDesc description = {};
  cudaTextureObject_t texture;
  OK(cudaCreateTextureObject(&texture, &resource, &description, nullptr));
  look_up<<<1, 512>>>(texture, (float *)device_zeros(MIB));
  OK(cudaDeviceSynchronize());
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv,
                      {{"places", places}, {"migration", migration}, {"advice", advice}, {"pipeline", pipeline},
                       {"forking", forking},
                       {"oversubscription", oversubscription}, {"persistence", persistence}, {"textures", textures}});
}
