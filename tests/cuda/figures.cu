// Programs whose simulated figures are known, or known to be unreliable.
#include "expect.h"
#include <atomic>
#include <cuda/barrier>
#include <thread>

int *device_words(size_t count) {
  int *words;
  OK(cudaMalloc(&words, count * sizeof(int)) || cudaMemset(words, 0, count * sizeof(int)));
  return words;
}

__global__ void count_threads(int *counter) { atomicAdd(counter, 1); }
__global__ void take_tickets(int *counter, int *tickets) { tickets[atomicAdd(counter, 1)] = 1; }
__global__ void find_highest(int *highest) { atomicMax(highest, blockIdx.x ^ threadIdx.x); }
// ptxas cannot know that the stride is 0.
__global__ void count_each_lane(int *counter, int stride) { atomicAdd(counter + threadIdx.x * stride, 1); }

void atomics() {
  int *counters = device_words(3), *tickets = device_words(1 << 20);
  count_threads<<<4096, 256>>>(counters);
  take_tickets<<<4096, 256>>>(counters + 1, tickets);
  find_highest<<<4096, 256>>>(counters + 2);
  count_each_lane<<<512, 256>>>(counters, 0);
  OK(cudaDeviceSynchronize());
}

// Goes twice round 64 KiB, and gives the cycles of a load in the second round.
template <int> __global__ void time_hits(const int *zeros, int *cycles) {
  int zero = 0;
  long long start;
  for (int round = 0; round < 2; round++) {
    start = clock64();
    for (int line = 0; line < 512; line++) zero = __ldca(zeros + 32 * line + zero);
  }
  *cycles = (clock64() - start) / 512 + zero;
}

void carveouts() {
  int *zeros = device_words(32 * 512), *cycles = device_words(2), found[2];
  OK(cudaFuncSetCacheConfig(time_hits<0>, cudaFuncCachePreferL1));
  OK(cudaFuncSetAttribute(time_hits<1>, cudaFuncAttributePreferredSharedMemoryCarveout, 100));
  time_hits<0><<<1, 1>>>(zeros, cycles);
  time_hits<1><<<1, 1>>>(zeros, cycles + 1);
  OK(cudaMemcpy(found, cycles, sizeof found, cudaMemcpyDefault));
  EXPECT(found[0] < 50 && found[1] > 250);
}

enum Feature { NOTHING, PREFETCH, HINT, DISCARD, SLEEP, PRINT, MBARRIER, BULK };

// Only the feature that is executed counts.
__global__ void use(Feature feature, int *words) {
  __shared__ alignas(16) int tile[4];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  switch (feature) {
    case NOTHING: *words += 1; break;
    case PREFETCH: asm volatile("prefetch.global.L2 [%0];" ::"l"(words)); break;
    case HINT: __stcs(words, 1); break;
    case DISCARD: asm volatile("discard.global.L2 [%0], 128;" ::"l"(words)); break;
    case SLEEP: __nanosleep(1000); break;
    case PRINT: printf("%s", ""); break;
    case MBARRIER: init(&barrier, 1); break;
    case BULK:
      cuda::ptx::cp_async_bulk(cuda::ptx::space_global, cuda::ptx::space_shared, words, tile, 16u);
      cuda::ptx::cp_async_bulk_commit_group();
      cuda::ptx::cp_async_bulk_wait_group(cuda::ptx::n32_t<0>());
  }
}

__global__ void __cluster_dims__(2) in_pairs() {}

void instructions() {
  int *words = device_words(64);
  for (Feature feature : {NOTHING, PREFETCH, HINT, DISCARD, SLEEP, PRINT, MBARRIER, BULK}) use<<<1, 1>>>(feature, words);
  in_pairs<<<2, 1>>>();
  OK(cudaDeviceSynchronize());
}

__global__ void nothing() {}

// Like most benchmarks, it does not look at errors.
void faults() {
  use<<<1, 1>>>(DISCARD, device_words(32));
  use<<<1, 1>>>(NOTHING, nullptr);
  cudaDeviceSynchronize();
}

__constant__ int table[1024];
__global__ void look_up(int *word) { *word = table[*word]; }

// Prints the name and the capability, and whether each limit lets a request through.
void limits() {
  cudaDeviceProp properties;
  OK(cudaGetDeviceProperties(&properties, 0));
  printf("%s %d.%d ", properties.name, properties.major, properties.minor);
  void *large;
  printf("%d", cudaMalloc(&large, 64 << 20) == cudaSuccess);
  cudaGetLastError();
  nothing<<<8, 1>>>();
  printf("%d", cudaGetLastError() == cudaSuccess);
  nothing<<<1, 64>>>();
  printf("%d", cudaGetLastError() == cudaSuccess);
  nothing<<<1, 1, 4096>>>();
  printf("%d", cudaGetLastError() == cudaSuccess);
  look_up<<<1, 1>>>(device_words(1));
  printf("%d", cudaGetLastError() == cudaSuccess);
}

// Each reads what another thread of its block has just written.
__global__ void read_back_by_ldg(int *words, int *seen) {
  words[threadIdx.x] = threadIdx.x + 1;
  __syncthreads();
  seen[threadIdx.x] = __ldg(words + 63 - threadIdx.x);
}

__global__ void read_back_by_texture(int *words, cudaTextureObject_t texture, int *seen) {
  words[threadIdx.x] = threadIdx.x + 1;
  __syncthreads();
  seen[threadIdx.x] = tex1Dfetch<int>(texture, 63 - threadIdx.x);
}

void own_stores() {
  int *words = device_words(128), *seen = device_words(128);
  cudaResourceDesc resource = {cudaResourceTypeLinear};
  resource.res.linear = {words, cudaCreateChannelDesc<int>(), 64 * sizeof(int)};
  cudaTextureDesc description = {};
  cudaTextureObject_t texture;
  OK(cudaCreateTextureObject(&texture, &resource, &description, nullptr));
  read_back_by_texture<<<1, 64>>>(words, texture, seen);
  read_back_by_ldg<<<1, 64>>>(words + 64, seen + 64);
  int results[128];
  OK(cudaMemcpy(results, seen, sizeof results, cudaMemcpyDeviceToHost));
  for (int i = 0; i < 128; i++) EXPECT(results[i] == 64 - i % 64);
}

__global__ void count_with_the_host(int *counter) {
  for (int i = 0; i < 100; i++) atomicAdd_system(counter, 1);
}

void host_atomics() {
  int *counter, added = 0;
  OK(cudaMallocManaged(&counter, sizeof *counter));
  *counter = 0;
  std::atomic<bool> is_done(false);
  std::thread adder([&] {
    for (; !is_done; added++) __sync_fetch_and_add(counter, 1);
  });
  count_with_the_host<<<32, 128>>>(counter);
  OK(cudaDeviceSynchronize());
  is_done = true;
  adder.join();
  EXPECT(*counter == added + 32 * 128 * 100);
}

__global__ void dirty_lines(int *words) { words[(blockIdx.x * blockDim.x + threadIdx.x) * 32] = 1; }

void write_backs() {
  int *words = device_words(32 * 128 * 256);
  dirty_lines<<<128, 256>>>(words);
  OK(cudaDeviceSynchronize());
  nothing<<<1, 1>>>();
  OK(cudaDeviceSynchronize());
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv,
                      {{"atomics", atomics}, {"carveouts", carveouts}, {"instructions", instructions},
                       {"faults", faults}, {"limits", limits},
                       {"own_stores", own_stores}, {"host_atomics", host_atomics}, {"write_backs", write_backs}});
}
