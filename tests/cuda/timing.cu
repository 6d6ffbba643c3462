// Programs whose threads wait for each other or read the time.
#include "expect.h"
#include <cooperative_groups.h>

const int BLOCKS = 40, THREADS = 64;

__device__ int lock_word, total, tickets, order[BLOCKS];
__device__ volatile int prefix[BLOCKS];

// Every thread takes the lock, so lanes of one warp wait for each other too.
__global__ void count_under_lock() {
  while (atomicCAS(&lock_word, 0, 1) != 0) {}
  __threadfence();
  *(volatile int *)&total = *(volatile int *)&total + 1;
  __threadfence();
  atomicExch(&lock_word, 0);
}

// The warps that spin are older than the one that they wait for.
__global__ void wait_for_the_youngest() {
  __shared__ int flag;
  if (threadIdx.x == 0) flag = 0;
  __syncthreads();
  if (threadIdx.x == blockDim.x - 1) atomicExch(&flag, 1);
  while (atomicAdd(&flag, 0) == 0) {}
}

__global__ void look_back() {
  if (threadIdx.x != 0) return;
  int ticket = atomicAdd(&tickets, 1), before = 0;
  order[ticket] = blockIdx.x;
  while (ticket > 0 && (before = prefix[ticket - 1]) == 0) {}
  prefix[ticket] = before + ticket + 1;
}

__global__ void __cluster_dims__(4) pass_round_cluster(int *out) {
  __shared__ int own;
  auto cluster = cooperative_groups::this_cluster();
  if (threadIdx.x == 0) own = blockIdx.x;
  cluster.sync();
  out[blockIdx.x] = *cluster.map_shared_rank(&own, (cluster.block_rank() + 1) % 4);
  cluster.sync();
}

__global__ void time_loads(const int *next, long long *cycles) {
  int at = 0;
  for (int round = 0; round < 2; round++) {
    long long start = clock64();
    for (int step = 0; step < 100; step++) at = next[at];
    if (at == 0) cycles[round] = clock64() - start;
  }
}

__global__ void sleep_for(unsigned long long nanoseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < nanoseconds);
}

__global__ void meet_at_different_barriers() {
  if (threadIdx.x < 32) asm volatile("bar.sync 1, 64;");
  else asm volatile("bar.sync 2, 64;");
}

// Blocks that have started wait for those that have no room to.
__global__ void wait_for_all_blocks() {
  if (threadIdx.x == 0) {
    atomicAdd(&tickets, 1);
    while (atomicAdd(&tickets, 0) < gridDim.x) {}
  }
  __syncthreads();
}

// From turn to turn, only memory changes.
__global__ void count_in_memory(int limit) {
  while (atomicAdd(&total, 1) < limit) {}
}

template <class T> T *managed(int count) {
  T *values;
  OK(cudaMallocManaged(&values, count * sizeof(T)));
  return values;
}

// Prints the order in which blocks got their tickets.
void waiting() {
  count_under_lock<<<4, THREADS>>>();
  wait_for_the_youngest<<<1, 1024>>>();
  look_back<<<BLOCKS, THREADS>>>();
  int *neighbours = managed<int>(BLOCKS), counted, sums[BLOCKS], blocks[BLOCKS];
  pass_round_cluster<<<BLOCKS, THREADS>>>(neighbours);
  OK(cudaMemcpyFromSymbol(&counted, total, sizeof counted));
  OK(cudaMemcpyFromSymbol(sums, prefix, sizeof sums));
  OK(cudaMemcpyFromSymbol(blocks, order, sizeof blocks));
  EXPECT(counted == 4 * THREADS && sums[BLOCKS - 1] == BLOCKS * (BLOCKS + 1) / 2);
  for (int block = 0; block < BLOCKS; block++) {
    EXPECT(neighbours[block] == block / 4 * 4 + (block + 1) % 4);
    printf("%d ", blocks[block]);
  }
}

// Prints the cycles of a load that misses and of one that hits, and the microseconds between two events.
void clocks() {
  int *next = managed<int>(100 * 32);
  for (int line = 0; line < 100; line++) next[line * 32] = (line + 1) % 100 * 32;
  auto *cycles = managed<long long>(2);
  time_loads<<<1, 1>>>(next, cycles);
  cudaEvent_t start, end;
  OK(cudaEventCreate(&start) || cudaEventCreate(&end) || cudaEventRecord(start));
  sleep_for<<<1, 1>>>(50000);
  float milliseconds;
  OK(cudaEventRecord(end) || cudaEventSynchronize(end) || cudaEventElapsedTime(&milliseconds, start, end));
  printf("%lld %lld %.0f\n", cycles[0] / 100, cycles[1] / 100, 1000 * milliseconds);
}

__global__ void add_after(int *value, int amount, unsigned long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
  *value = *value * 10 + amount;
}

// Prints the hundreds of microseconds of two launches in each of three streams, of which the last waits for the first.
void overlap() {
  int *values;
  OK(cudaMallocHost(&values, 3 * sizeof(int)));
  values[0] = values[1] = values[2] = 0;
  cudaStream_t streams[3];
  cudaEvent_t start, ends[3];
  OK(cudaEventCreate(&start) || cudaEventRecord(start));
  for (int i = 0; i < 3; i++) {
    OK(cudaStreamCreate(&streams[i]) || cudaEventCreate(&ends[i]));
    if (i == 2) OK(cudaStreamWaitEvent(streams[i], ends[0]));
    for (int amount : {1, 2}) add_after<<<1, 1, 0, streams[i]>>>(&values[i % 2], amount, 198000);
    OK(cudaEventRecord(ends[i], streams[i]));
  }
  OK(cudaDeviceSynchronize());
  EXPECT(values[0] == 1212 && values[1] == 12);
  for (cudaEvent_t end : ends) {
    float milliseconds;
    OK(cudaEventElapsedTime(&milliseconds, start, end));
    printf("%.0f ", 10 * milliseconds);
  }
  // The host may watch memory instead of waiting.
  add_after<<<1, 1, 0, streams[0]>>>(&values[2], 7, 0);
  while (*(volatile int *)&values[2] != 7) {}
}

void deadlock() {
  meet_at_different_barriers<<<1, 64>>>();
  EXPECT(cudaDeviceSynchronize() != cudaSuccess);
}

void livelock() {
  count_in_memory<<<1, 1>>>(300000);
  OK(cudaDeviceSynchronize());
  wait_for_all_blocks<<<100, THREADS>>>();
  EXPECT(cudaDeviceSynchronize() != cudaSuccess);
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv,
                      {{"waiting", waiting}, {"clocks", clocks}, {"overlap", overlap}, {"deadlock", deadlock},
                       {"livelock", livelock}});
}
