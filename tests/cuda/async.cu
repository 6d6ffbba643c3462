// Streams that run beside the host and each other, many host threads, and several GPUs.
#include "expect.h"
#include <atomic>
#include <thread>
#include <unistd.h>
#include <vector>

__managed__ int everywhere = 1;
__device__ int own = 1;

extern "C" __global__ void affine(int *to, int times, int plus) { *to = *to * times + plus; }
__global__ void count(int *to) { atomicAdd(to, 1); }
__global__ void await(volatile int *flag, int *to) {
  while (!*flag) {}
  *to += *flag;
}
__global__ void add_variables() { everywhere += own++; }
__global__ void sweep(int *data, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) data[i]++;
}

int *zeroed(size_t count = 1) {
  int *device;
  OK(cudaMalloc(&device, 4 * count) || cudaMemset(device, 0, 4 * count) || cudaStreamSynchronize(0));
  return device;
}

int fetch(int *device, cudaStream_t stream = 0) {
  int value = -1;
  OK(cudaMemcpyAsync(&value, device, 4, cudaMemcpyDefault, stream));
  return value;
}

cudaStream_t new_stream(int flags = cudaStreamNonBlocking) {
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

// Hardware may wait for the device when it loads a kernel, so that is done before anything is held.
template <class... Kernels> void load(Kernels... kernels) {
  cudaFuncAttributes attributes;
  for (void *kernel : {(void *)kernels...}) OK(cudaFuncGetAttributes(&attributes, kernel));
}

// Holds a stream until it is opened.
struct Gate {
  std::atomic<bool> is_open{false};
  explicit Gate(cudaStream_t stream) {
    OK(cudaLaunchHostFunc(stream, [](void *gate) { while (!((Gate *)gate)->is_open) usleep(100); }, this));
  }
};

void held_stream() {
  load(affine);
  cudaStream_t held = new_stream(0), follower = new_stream(), other = new_stream();
  cudaEvent_t start, reached;
  int *value = zeroed(), *apart = zeroed(), source = 5;
  float milliseconds;
  OK(cudaEventCreate(&start) || cudaEventCreate(&reached) || cudaEventRecord(start, held));
  Gate gate(held);
  OK(cudaMemcpyAsync(value, &source, 4, cudaMemcpyHostToDevice, held));
  source = 0;
  affine<<<1, 1>>>(value, 10, 1);
  OK(cudaEventRecord(reached) || cudaStreamWaitEvent(follower, reached));
  affine<<<1, 1, 0, follower>>>(value, 10, 2);
  affine<<<1, 1, 0, other>>>(apart, 0, 7);
  EXPECT(fetch(apart, other) == 7 && fetch(value, other) == 0);
  for (cudaStream_t stream : {held, follower, cudaStreamLegacy}) IS(cudaStreamQuery(stream), cudaErrorNotReady);
  IS(cudaEventQuery(reached), cudaErrorNotReady);
  IS(cudaEventElapsedTime(&milliseconds, start, reached), cudaErrorNotReady);
  OK(cudaGetLastError() || cudaStreamDestroy(held));
  gate.is_open = true;
  EXPECT(fetch(value, follower) == 512);
  OK(cudaEventQuery(reached) || cudaEventElapsedTime(&milliseconds, start, reached));
}

// A kernel waits for the host, for a kernel that is launched later, and for a copy.
void waiting_kernels() {
  load(await, affine);
  cudaStream_t waiting = new_stream(), other = new_stream();
  int *pinned, *flag = zeroed(2), *sum = zeroed(), hundred = 100;
  OK(cudaMallocHost(&pinned, 4));
  for (int round = 0; round < 2; round++) {
    *pinned = 0;
    await<<<1, 1, 0, waiting>>>(pinned, sum);
    IS(cudaStreamQuery(waiting), cudaErrorNotReady);
    *(volatile int *)pinned = 1;
    OK(cudaStreamSynchronize(waiting));
  }
  await<<<1, 1, 0, waiting>>>(flag, sum);
  affine<<<1, 1, 0, other>>>(flag, 0, 10);
  await<<<1, 1, 0, waiting>>>(flag + 1, sum);
  OK(cudaMemcpyAsync(flag + 1, &hundred, 4, cudaMemcpyHostToDevice, other));
  EXPECT(fetch(sum, waiting) == 112);
}

// The host's pace, which the environment sets, must change nothing that is simulated.
void paced() {
  static int pause = atoi(getenv("PAUSE"));
  cudaStream_t streams[] = {new_stream(), new_stream()};
  for (int round = 0; round < 12; round++) {
    cudaStream_t stream = streams[round % 2];
    int *data, n = 1000 << round % 3;
    OK(cudaMallocAsync(&data, 4 * n, stream) || cudaMemsetAsync(data, 0, 4 * n, stream));
    OK(cudaLaunchHostFunc(stream, [](void *) { usleep(pause); }, nullptr));
    usleep(pause / 4);
    OK(cudaMemcpyAsync(data, &round, 4, cudaMemcpyHostToDevice, stream));
    sweep<<<2, 64, 0, stream>>>(data, n);
    OK(cudaFreeAsync(data, stream));
    printf("%p\n", data);
    usleep(round % 3 * pause);
  }
}

void stress() {
  const int threads = 16, rounds = 300;
  int *total = zeroed();
  static std::atomic<int> calls;
  std::vector<std::thread> workers;
  for (int worker = 0; worker < threads; worker++)
    workers.emplace_back([=] {
      cudaStream_t choices[] = {new_stream(), new_stream(0), cudaStreamPerThread, cudaStreamLegacy};
      cudaStream_t stream = choices[worker % 4], side = new_stream();
      cudaEvent_t event;
      OK(cudaEventCreate(&event));
      for (int round = 0; round < rounds; round++) {
        int *cell;
        OK(round % 8 ? cudaMallocAsync(&cell, 4 + round, stream) : cudaMalloc(&cell, 4 << 20));
        OK(cudaMemcpyAsync(cell, &round, 4, cudaMemcpyHostToDevice, stream));
        OK(cudaEventRecord(event, stream) || cudaStreamWaitEvent(side, event));
        affine<<<1, 1, 0, side>>>(cell, 100, worker);
        OK(cudaEventRecord(event, side) || cudaStreamWaitEvent(stream, event));
        count<<<2, 3, 0, stream>>>(total);
        OK(cudaLaunchHostFunc(stream, [](void *) { calls++; }, nullptr));
        if (round % 3 == 0) EXPECT(fetch(cell, stream) == 100 * round + worker);
        OK(round % 8 ? cudaFreeAsync(cell, stream) : cudaFree(cell));
      }
    });
  for (auto &worker : workers) worker.join();
  OK(cudaDeviceSynchronize());
  EXPECT(fetch(total) == threads * rounds * 6 && calls == threads * rounds);
}

void left_running() {
  int *value = zeroed();
  affine<<<1, 1>>>(value, 0, 0);
  await<<<1, 1>>>(value, value);
}

void host_function_waits() {
  static cudaError_t status;
  OK(cudaLaunchHostFunc(0, [](void *) { status = cudaDeviceSynchronize(); }, nullptr) || cudaDeviceSynchronize());
  IS(status, cudaErrorNotPermitted);
}

void list_gpus() {
  int gpus = -1, found;
  printf("%s:", cudaGetErrorName(cudaGetDeviceCount(&gpus)));
  for (int gpu = 0; gpu < gpus; gpu++) {
    cudaDeviceProp properties;
    char address[16];
    OK(cudaGetDeviceProperties(&properties, gpu) || cudaDeviceGetPCIBusId(address, 16, gpu));
    OK(cudaDeviceGetByPCIBusId(&found, address) || found != gpu);
    printf(" sm_%d%d on bus %d", properties.major, properties.minor, properties.pciBusID);
  }
}

void two_gpus() {
  int *first = zeroed(1 << 20), *second, current;
  size_t free, total;
  cudaEvent_t event;
  cudaPointerAttributes attributes;
  affine<<<1, 1>>>(first, 0, 3);
  add_variables<<<1, 1>>>();
  OK(cudaEventCreate(&event) || cudaEventRecord(event));

  IS(cudaSetDevice(2), cudaErrorInvalidDevice);
  OK(cudaSetDevice(1) || cudaMemGetInfo(&free, &total) || cudaStreamWaitEvent(0, event));
  IS(cudaEventRecord(event), cudaErrorInvalidResourceHandle);
  second = zeroed();
  OK(cudaPointerGetAttributes(&attributes, second) || cudaMemcpyPeer(second, 1, first, 0, 4));
  EXPECT(free == total && attributes.device == 1 && fetch(second) == 3);
  add_variables<<<1, 1>>>();
  OK(cudaDeviceEnablePeerAccess(0, 0));
  IS(cudaDeviceEnablePeerAccess(0, 0), cudaErrorPeerAccessAlreadyEnabled);
  affine<<<1, 1>>>(first, 10, 4);
  EXPECT(fetch(first) == 34 && everywhere == 3);
  std::thread([&] { OK(cudaGetDevice(&current)); }).join();

  OK(cudaDeviceDisablePeerAccess(0));
  affine<<<1, 1>>>(first, 10, 5);
  IS(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  OK(cudaDeviceReset() || cudaSetDevice(0));
  EXPECT(fetch(first) == 34 && current == 0);
}

// Sets a flag a little later, by which time a call that does not wait for it has long returned.
std::thread raise_later(volatile int *flag, int value) {
  *flag = 0;
  return std::thread([=] { usleep(100000), *flag = value; });
}

void peer_order() {
  int *flag, *near = zeroed(), *far;
  OK(cudaMallocHost(&flag, 4) || cudaSetDevice(1));
  far = zeroed();
  cudaStream_t stream = new_stream();
  for (int round = 1; round <= 2; round++) {
    std::thread raiser = raise_later(flag, 1);
    OK(cudaSetDevice(1));
    await<<<1, 1, 0, stream>>>(flag, far);
    OK(cudaSetDevice(0));
    OK(round == 1 ? cudaMemcpyPeer(near, 0, far, 1, 4) : cudaMemcpy(near, far, 4, cudaMemcpyDefault));
    IS(fetch(near), round);
    raiser.join();
  }
}

void copy_order() {
  int *flag, *source, *first = zeroed(), *second = zeroed(), pageable = 0;
  OK(cudaMallocHost(&flag, 4) || cudaMallocHost(&source, 4));
  // A copy within the device does not hold the host, which alone can end the kernel before it.
  *flag = 0;
  await<<<1, 1>>>(flag, first);
  OK(cudaMemcpy(second, first, 4, cudaMemcpyDeviceToDevice));
  *flag = 3;
  IS(fetch(second), 3);

  cudaStream_t stream = new_stream();
  auto copy = [&](int *from, cudaMemcpySrcAccessOrder order) {
    cudaMemcpyAttributes attributes = {order};
    size_t bytes = 4, index = 0;
    OK(cudaMemcpyBatchAsync((void **)&second, (const void **)&from, &bytes, 1, &attributes, &index, 1, stream));
  };
  std::thread raiser = raise_later(flag, 1);
  await<<<1, 1, 0, stream>>>(flag, first);
  *source = 7;
  copy(source, cudaMemcpySrcAccessOrderDuringApiCall);
  *source = 8;
  IS(fetch(second, stream), 7);
  raiser.join();

  raiser = raise_later(flag, 1);
  await<<<1, 1, 0, stream>>>(flag, first);
  OK(cudaLaunchHostFunc(stream, [](void *value) { *(int *)value = 9; }, &pageable));
  copy(&pageable, cudaMemcpySrcAccessOrderStream);
  IS(fetch(second, stream), 9);
  raiser.join();
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv,
                      {{"held_stream", held_stream}, {"waiting_kernels", waiting_kernels}, {"paced", paced},
                       {"stress", stress}, {"left_running", left_running}, {"host_function_waits", host_function_waits},
                       {"list_gpus", list_gpus}, {"two_gpus", two_gpus}, {"peer_order", peer_order},
                       {"copy_order", copy_order}});
}
