// Work on zeros and on random data, and what NVML then says.
#include <dlfcn.h>
#include <mma.h>

#include <vector>

#include "expect.h"

using namespace nvcuda;

constexpr int BLOCKS = 264, THREADS = 256, WORDS = BLOCKS * THREADS * 8;

__global__ void arithmetic(const float *from, float *to, int turns = 64) {
  __shared__ float tile[THREADS];
  int i = blockIdx.x * THREADS + threadIdx.x;
  tile[threadIdx.x] = from[i];
  __syncthreads();
  float sum = 0;
  for (int k = 0; k < turns; k++) sum = fmaf(tile[(threadIdx.x + k) % THREADS], from[i + k % 8 * BLOCKS * THREADS], sum);
  to[i] = sum;
}

__global__ void products(const half *from, float *to) {
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> b;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
  wmma::fill_fragment(sums, 0);
  for (int k = 0; k < 16; k++) {
    wmma::load_matrix_sync(a, from + 256 * k, 16);
    wmma::load_matrix_sync(b, from + 256 * (k + 16), 16);
    wmma::mma_sync(sums, a, b, sums);
  }
  wmma::store_matrix_sync(to + (blockIdx.x * THREADS + threadIdx.x) / 32 * 256, sums, 16, wmma::mem_row_major);
}

// Words that are small finite numbers both as floats and as pairs of halves.
float *filled(bool is_random) {
  std::vector<unsigned> words(WORDS);
  unsigned long long state = 1;
  for (unsigned &word : words) {
    state = state * 6364136223846793005 + 1442695040888963407;
    word = is_random ? state >> 32 & 0x8FFF8FFF | 0x30003000 : 0;
  }
  float *device;
  OK(cudaMalloc(&device, 4 * WORDS));
  OK(cudaMemcpy(device, words.data(), 4 * WORDS, cudaMemcpyHostToDevice));
  return device;
}

void data() {
  for (bool is_random : {false, true}) {
    arithmetic<<<BLOCKS, THREADS>>>(filled(is_random), filled(false));
    products<<<BLOCKS, THREADS>>>((half *)filled(is_random), filled(false));
  }
  OK(cudaDeviceSynchronize());
}

void repeats() {
  float *from = filled(true), *to = filled(false);
  for (int i = 0; i < 24; i++) arithmetic<<<BLOCKS, THREADS>>>(from, to);
  OK(cudaDeviceSynchronize());
}

void overlapping() {
  float *from = filled(true), *to[] = {filled(false), filled(false)};
  for (float *own : to) {
    cudaStream_t stream;
    OK(cudaStreamCreate(&stream));
    arithmetic<<<BLOCKS / 4, THREADS, 0, stream>>>(from, own, 1024);
  }
  OK(cudaDeviceSynchronize());
}

// Two streams in which a launch is always under way.
void staggered() {
  float *from = filled(true), *to[] = {filled(false), filled(false)};
  cudaStream_t streams[2];
  for (cudaStream_t &stream : streams) OK(cudaStreamCreate(&stream));
  for (int launch = 0; launch < 12; launch++) arithmetic<<<BLOCKS, THREADS, 0, streams[launch % 2]>>>(from, to[launch % 2], 512);
  OK(cudaDeviceSynchronize());
}

void two_gpus() {
  float *from[2], *to[2];
  for (int gpu : {0, 1}) {
    OK(cudaSetDevice(gpu));
    from[gpu] = filled(true), to[gpu] = filled(false);
  }
  for (int gpu : {0, 1}) {
    OK(cudaSetDevice(gpu));
    arithmetic<<<BLOCKS, THREADS>>>(from[gpu], to[gpu], 256);
  }
  for (int gpu : {0, 1}) {
    OK(cudaSetDevice(gpu));
    OK(cudaDeviceSynchronize());
  }
}

template <class... Arguments> int nvml(const char *name, Arguments... arguments) {
  return ((int (*)(Arguments...))dlsym(dlopen("libnvidia-ml.so.1", RTLD_NOW), name))(arguments...);
}

// Prints the millijoules of some launches, and then the milliwatts, the clock and the limit.
void sensors() {
  void *gpu;
  OK(nvml("nvmlInit_v2"));
  OK(nvml("nvmlDeviceGetHandleByIndex_v2", 0, &gpu));
  unsigned long long before, after;
  if (int status = nvml("nvmlDeviceGetTotalEnergyConsumption", gpu, &before)) return void(printf("status %d\n", status));
  repeats();
  OK(nvml("nvmlDeviceGetTotalEnergyConsumption", gpu, &after));
  unsigned milliwatts, megahertz, limit;
  OK(nvml("nvmlDeviceGetPowerUsage", gpu, &milliwatts));
  OK(nvml("nvmlDeviceGetClockInfo", gpu, 1, &megahertz));
  OK(nvml("nvmlDeviceGetPowerManagementLimit", gpu, &limit));
  struct {
    unsigned id, scope;
    long long times[2];
    int type, status;
    unsigned long long value;
  } fields[] = {{186}, {1}};
  OK(nvml("nvmlDeviceGetFieldValues", gpu, 2, &fields[0]));
  EXPECT(fields[0].status == 0 && fields[0].value > 0.9 * milliwatts && fields[1].status != 0);
  printf("%llu %u %u %u\n", after - before, milliwatts, megahertz, limit);
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv, {{"data", data}, {"repeats", repeats}, {"overlapping", overlapping},
                                   {"staggered", staggered}, {"two_gpus", two_gpus}, {"sensors", sensors}});
}
