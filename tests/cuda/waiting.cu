// Kernels that wait for bulk copies, mbarriers, timers and each other.
#include "expect.h"
#include <cuda_runtime.h>

using Word = unsigned;

Word *new_words(size_t count) {
  Word *words;
  OK(cudaMalloc(&words, count * sizeof(Word)) || cudaMemset(words, 0, count * sizeof(Word)));
  return words;
}

Word read_word(const Word *word) {
  Word value;
  OK(cudaMemcpy(&value, word, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}

__device__ Word shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// The same place in the cluster's block with a rank.
__device__ Word in_block(const void *pointer, Word rank) {
  Word address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

__device__ void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
__device__ void fence_for_copies() { asm volatile("fence.proxy.async;" ::: "memory"); }

struct Mbarrier {
  unsigned long long state;

  // All threads of the block call it.
  __device__ void start(Word arrivals) {
    if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
    fence_for_copies();
    __syncthreads();
  }

  __device__ void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(this)) : "memory"); }

  __device__ void arrive_and_expect(Word bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes) : "memory");
  }

  // Arrives, and starts a bulk copy that ends the phase.
  __device__ void load(void *target, const void *source, Word bytes) {
    arrive_and_expect(bytes);
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(shared_address(target)), "l"(source), "r"(bytes), "r"(shared_address(this)) : "memory");
  }

  __device__ bool test_wait(Word parity) {
    Word is_over;
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(is_over) : "r"(shared_address(this)), "r"(parity) : "memory");
    return is_over;
  }

  __device__ bool try_wait(Word parity) {
    Word is_over;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(is_over) : "r"(shared_address(this)), "r"(parity) : "memory");
    return is_over;
  }

  __device__ void wait(Word parity) {
    while (!try_wait(parity)) {}
  }

  __device__ void spin(Word parity) {
    while (!test_wait(parity)) {}
  }
};

constexpr Word LINKS = 20, LINK_WORDS = 1024;

// Each copy's source depends on what the one before has brought.
__global__ void follow_chain(Word *zeros, Word links, bool spins) {
  __shared__ alignas(16) Word tile[4];
  __shared__ Mbarrier full;
  full.start(1);
  Word offset = 0;
  for (Word link = 0; link < links; link++) {
    full.load(tile, zeros + offset, sizeof tile);
    spins ? full.spin(link % 2) : full.wait(link % 2);
    offset += tile[0] + LINK_WORDS;
  }
  *zeros = offset;
}

template <Word COUNT, bool SPINS> void chain() {
  Word *zeros = new_words(COUNT * LINK_WORDS);
  follow_chain<<<1, 1>>>(zeros, COUNT, SPINS);
  IS(read_word(zeros), COUNT * LINK_WORDS);
}

__global__ void sleep_ten_times() {
  for (int turn = 0; turn < 10; turn++) __nanosleep(1000000);
}

void sleeps() {
  sleep_ten_times<<<1, 32>>>();
  OK(cudaDeviceSynchronize());
}

__global__ void try_once(Word *is_over) {
  __shared__ Mbarrier never;
  never.start(1);
  *is_over = never.try_wait(0);
}

void time_limit() {
  Word *is_over = new_words(1);
  try_once<<<1, 1>>>(is_over);
  IS(read_word(is_over), 0);
}

// The copy's phase ends, and the next does not.
__global__ void wait_once_too_often(Word *words, bool spins) {
  __shared__ alignas(16) Word tile[4];
  __shared__ Mbarrier full;
  full.start(1);
  if (threadIdx.x == 0) full.load(tile, words, sizeof tile);
  for (Word parity = 0; parity < 2; parity++) spins ? full.spin(parity) : full.wait(parity);
}

template <bool SPINS> void deadlock() {
  wait_once_too_often<<<2, 64>>>(new_words(4), SPINS);
  OK(cudaDeviceSynchronize());
}

// Each lane waits for the one before it, and adds to what that has left.
__global__ void pass_along_lanes(Word *sum) {
  __shared__ Mbarrier turns[32];
  __shared__ Word total;
  total = 0;
  for (Mbarrier &turn : turns) turn.start(1);
  Word lane = threadIdx.x;
  if (lane > 0) turns[lane - 1].wait(0);
  total = total + lane;
  turns[lane].arrive();
  if (lane == 31) *sum = total;
}

void lanes() {
  Word *sum = new_words(1);
  pass_along_lanes<<<1, 32>>>(sum);
  IS(read_word(sum), 31 * 32 / 2);
}

// Without `.noinc`, a copy's arrival is on top of those that the barrier was started with.
template <bool NOINC> __global__ void arrive_after_copies(Word *words) {
  __shared__ Word tile[64];
  __shared__ Mbarrier full;
  full.start(64);
  Word thread = threadIdx.x;
  words[thread] = thread;
  __syncthreads();
  Word sum = 0;
  for (Word parity = 0; parity < 2; parity++) {
    const Word *source = parity ? words + LINK_WORDS : words;
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(tile + thread)), "l"(source + thread) : "memory");
    if (NOINC) {
      asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&full)) : "memory");
    } else {
      asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_address(&full)) : "memory");
      full.arrive();
    }
    full.wait(parity);
    sum += tile[63 - thread];
    __syncthreads();
  }
  words[64 + thread] = sum;
}

template <bool NOINC> void copies_arrive() {
  Word *words = new_words(2 * LINK_WORDS);
  arrive_after_copies<NOINC><<<1, 64>>>(words);
  for (Word thread : {0, 40}) IS(read_word(words + 64 + thread), 63 - thread);
}

__global__ void store_and_read_back(Word *stored, Word *seen) {
  __shared__ alignas(16) Word tile[64], again[64];
  __shared__ Mbarrier full;
  Word thread = threadIdx.x;
  tile[thread] = thread + 1;
  full.start(1);
  if (thread == 0) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;" ::"l"(stored), "r"(shared_address(tile)) : "memory");
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
    full.load(again, stored, sizeof again);
  }
  __syncthreads();
  seen[thread] = stored[63 - thread];
  full.wait(0);
  seen[64 + thread] = again[63 - thread];
}

void read_back() {
  // The bytes span three lines.
  Word *stored = new_words(128) + 4, *seen = new_words(128);
  store_and_read_back<<<1, 64>>>(stored, seen);
  for (Word index = 0; index < 128; index++) IS(read_word(seen + index), 64 - index % 64);
}

// The two blocks swap a word in each turn, by bulk copies between their shared memories.
__global__ void __cluster_dims__(2) swap_with_peer(Word *sums) {
  __shared__ alignas(16) Word own[4], other[4];
  __shared__ Mbarrier full;
  full.start(1);
  Word peer = 1 - blockIdx.x, sum = 0;
  for (Word turn = 0; turn < 16; turn++) {
    own[0] = turn + 100 * blockIdx.x;
    fence_for_copies();
    full.arrive_and_expect(sizeof other);
    sync_cluster();
    asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 16, [%2];"
                 ::"r"(in_block(other, peer)), "r"(shared_address(own)), "r"(in_block(&full, peer)) : "memory");
    full.spin(turn % 2);
    sum += other[0];
    sync_cluster();
  }
  sums[blockIdx.x] = sum;
}

void peers() {
  Word *sums = new_words(2);
  swap_with_peer<<<2, 1>>>(sums);
  IS(read_word(sums), 120 + 1600);
  IS(read_word(sums + 1), 120);
}

// All lanes of a warp add to one word of the other block, and then three of them end three phases of its second mbarrier.
__global__ void __cluster_dims__(2) signal_together(Word *sums) {
  __shared__ Mbarrier added, arrived;
  __shared__ Word sum;
  sum = 0;
  added.start(1), arrived.start(1);
  if (threadIdx.x == 0) added.arrive_and_expect(32 * sizeof(Word));
  sync_cluster();
  Word peer = 1 - blockIdx.x;
  asm volatile("red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%0], %1, [%2];"
               :: "r"(in_block(&sum, peer)), "r"(threadIdx.x), "r"(in_block(&added, peer)) : "memory");
  if (threadIdx.x < 3) asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(&arrived, peer)) : "memory");
  sync_cluster();
  added.wait(0), arrived.wait(0);
  sums[blockIdx.x] = sum;
}

void together() {
  Word *sums = new_words(2);
  signal_together<<<2, 32>>>(sums);
  IS(read_word(sums), 496);
  IS(read_word(sums + 1), 496);
}

__global__ void multiply_for(unsigned long long nanoseconds, float *sums) {
  float sum[4] = {};
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4}, {%4}, {%0,%1,%2,%3};"
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                 : "r"(threadIdx.x));
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now - start < nanoseconds);
  if (sums) *sums = sum[0];
}

void lowered_clock() {
  multiply_for<<<1, 32>>>(200000, nullptr);
  OK(cudaDeviceSynchronize());
}

// A barrier for the grid. Nothing reads the result of a block's arrival, so a functional run may log that.
__global__ void meet(Word *arrivals, Word *release) {
  if (threadIdx.x != 0) return;
  atomicAdd(arrivals, 1);
  if (blockIdx.x == 0) {
    while (atomicAdd(arrivals, 0) < gridDim.x) {}
    atomicExch(release, 1);
  } else {
    while (__ldcg(release) == 0) __nanosleep(100);
  }
}

void logged_arrivals() {
  for (int launch = 0; launch < 20; launch++) {
    Word *arrivals = new_words(1);
    meet<<<16, 256>>>(arrivals, new_words(1));
    IS(read_word(arrivals), 16);
  }
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv,
                      {{"chain", chain<LINKS, false>}, {"spinning_chain", chain<LINKS, true>}, {"one_spin", chain<1, true>},
                       {"sleeps", sleeps}, {"time_limit", time_limit}, {"deadlock", deadlock<false>},
                       {"spinning_deadlock", deadlock<true>}, {"lanes", lanes}, {"copies_arrive", copies_arrive<false>},
                       {"copies_arrive_noinc", copies_arrive<true>}, {"read_back", read_back}, {"peers", peers},
                       {"together", together}, {"lowered_clock", lowered_clock}, {"logged_arrivals", logged_arrivals}});
}
