// What a host program does to its own process, and calls in great numbers. With -DPLUGIN, it is a plug-in that uses
// the GPU while the loader holds its lock.
#include "expect.h"
#include <atomic>
#include <csignal>
#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <thread>
#include <ucontext.h>
#include <unistd.h>
#include <vector>

static __global__ void count(int *total) { atomicAdd(total, 1); }

// It never ends if `step` is even.
static __global__ void walk(unsigned *to, unsigned from, unsigned step) {
  while (from) from -= step;
  *to = from;
}

template <class T = int> static T *zeroed(size_t bytes = 4) {
  T *memory;
  OK(cudaMalloc(&memory, bytes) || cudaMemset(memory, 0, bytes));
  return memory;
}

static int fetch(int *total) {
  int value;
  OK(cudaDeviceSynchronize() || cudaMemcpy(&value, total, 4, cudaMemcpyDefault));
  return value;
}

#ifdef PLUGIN
// Each step needs another of warpstep's threads: those for copies, for streams and for blocks.
static void work() {
  int *total = zeroed(16 << 20);
  OK(cudaLaunchHostFunc(0, [](void *) {}, nullptr));
  count<<<64, 32>>>(total);
  while (cudaStreamQuery(0) == cudaErrorNotReady) usleep(100);
  IS(fetch(total), 64 * 32);
}

static struct Loaded {
  Loaded() {
    if (getenv("WORK_WHILE_LOADING")) work();
  }
} loaded;

extern "C" void leave_work() { walk<<<1, 1>>>(zeroed<unsigned>(), 100000, 1); }
#else

void plugin() {
  void *library = dlopen(getenv("LIBRARY"), RTLD_NOW);
  EXPECT(library);
  ((void (*)())dlsym(library, "leave_work"))();
  dlclose(library);
}

void shared_runtime() {
  void *library = dlopen(getenv("LIBRARY"), RTLD_NOW);
  EXPECT(library);
  int devices = 0;
  OK(((decltype(&cudaGetDeviceCount))dlsym(library, "cudaGetDeviceCount"))(&devices));
  IS(devices, 1);
}

// Children that never touch CUDA are forked at all times, also while statistics are being written.
void forks() {
  int *total = zeroed();
  int gate[2];
  OK(pipe(gate));
  for (int child = 0; child < 300; child++) {
    for (int launch = 0; launch < 50; launch++) count<<<1, 1>>>(total);
    if (fork() == 0) {
      char byte;
      close(gate[1]);
      _exit(read(gate[0], &byte, 1));
    }
  }
  IS(fetch(total), 300 * 50);
}

void one_launch() {
  int *total = zeroed();
  count<<<1, 1>>>(total);
  IS(fetch(total), 1);
}

void counted_children() {
  static std::atomic<int> signals;
  signal(SIGCHLD, [](int) { signals++; });
  one_launch();
  IS(signals, 0);
}

void ignored_children() {
  signal(SIGCHLD, SIG_IGN);
  one_launch();
}

// A signal that all of the program's threads block must stay pending, though warpstep's were started before that.
void blocked_signal() {
  OK(cudaLaunchHostFunc(0, [](void *) {}, nullptr) || cudaDeviceSynchronize());
  sigset_t set;
  int taken;
  OK(sigemptyset(&set) || sigaddset(&set, SIGUSR1) || sigprocmask(SIG_BLOCK, &set, nullptr) || kill(getpid(), SIGUSR1));
  OK(sigwait(&set, &taken));
}

void small_stack() {
  pthread_attr_t attributes;
  pthread_t thread;
  OK(pthread_attr_init(&attributes) || pthread_attr_setstacksize(&attributes, 32 << 10));
  OK(pthread_create(&thread, &attributes, [](void *) -> void * { return one_launch(), nullptr; }, nullptr));
  OK(pthread_join(thread, nullptr));
}

void fibre() {
  static char stack[1 << 20];
  const size_t used = 16 << 10;
  ucontext_t caller, callee;
  OK(getcontext(&callee));
  callee.uc_stack = {stack + sizeof stack - used, 0, used};
  callee.uc_link = &caller;
  makecontext(&callee, one_launch, 0);
  OK(swapcontext(&caller, &callee));
  for (size_t byte = 0; byte < sizeof stack - used; byte++) IS(stack[byte], 0);
}

void endless() {
  one_launch();
  walk<<<1, 1>>>(zeroed<unsigned>(), 1, 2);
}

void gives_up() {
  endless();
  exit(3);
}

void exits_in_handler() {
  endless();
  signal(SIGALRM, [](int) { exit(0); });
  ualarm(100000, 0);
  cudaDeviceSynchronize();
}

void endless_graph() {
  cudaGraph_t graph;
  cudaGraphExec_t plan;
  cudaGraphNode_t node;
  cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
  loop.conditional.type = cudaGraphCondTypeWhile;
  loop.conditional.size = 1;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  OK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));
  unsigned *to = zeroed<unsigned>(), from = 1000000, step = 1;
  void *arguments[] = {&to, &from, &step};
  cudaKernelNodeParams body = {(void *)walk, 4, 32, 0, arguments};
  OK(cudaGraphAddKernelNode(&node, loop.conditional.phGraph_out[0], nullptr, 0, &body));
  OK(cudaGraphInstantiate(&plan, graph) || cudaGraphLaunch(plan, 0));
}

// The thread keeps the queue from ever being empty, and never waits for it.
void endless_thread() {
  unsigned *result = zeroed<unsigned>();
  std::thread([=] {
    for (;;) {
      walk<<<4, 32>>>(result, 3000000, 1);
      usleep(1000);
    }
  }).detach();
  usleep(20000);
}

void forgets_to_wait() { walk<<<64, 32>>>(zeroed<unsigned>(), 1000, 1); }

// Keeps the GPU busy until something has been written to standard error, which is a file.
void runs_until_told() {
  unsigned *result = zeroed<unsigned>();
  while (lseek(STDERR_FILENO, 0, SEEK_CUR) == 0) {
    walk<<<64, 32>>>(result, 10000, 1);
    OK(cudaDeviceSynchronize());
  }
}

void changes_directory() {
  OK(chdir("elsewhere"));
  one_launch();
}

// Launches, says so, and launches again once its input has ended.
void pauses() {
  one_launch();
  usleep(50000);
  puts("paused");
  fflush(stdout);
  getchar();
  one_launch();
}

static __global__ void scatter(char *memory) { *(int *)(memory + ((size_t)blockIdx.x << 21)) = 1; }

void sparse() {
  char *memory;
  OK(cudaMalloc(&memory, 32ull << 30));
  scatter<<<1024, 1>>>(memory);
  rusage usage;
  OK(cudaDeviceSynchronize() || getrusage(RUSAGE_SELF, &usage));
  EXPECT(usage.ru_maxrss < 400 << 10);
}

void many_registrations() {
  const int ranges = 100000;
  int *total = zeroed();
  char *memory = (char *)malloc(64 * ranges);
  for (int range = 0; range < ranges; range++) {
    OK(cudaHostRegister(memory + 64 * range, 32, 0));
    count<<<1, 1>>>(total);
  }
  IS(fetch(total), ranges);
}

// The streams are all held up at once, while another goes on.
void many_held_streams() {
  const int streams = 30000;
  static std::atomic<bool> is_open;
  int *total = zeroed();
  cudaStream_t gate, free_running, held;
  cudaEvent_t opened;
  OK(cudaStreamCreate(&gate) || cudaStreamCreate(&free_running) || cudaEventCreate(&opened));
  OK(cudaLaunchHostFunc(gate, [](void *) { while (!is_open) usleep(1000); }, nullptr) || cudaEventRecord(opened, gate));
  for (int stream = 0; stream < streams; stream++) {
    OK(cudaStreamCreate(&held) || cudaStreamWaitEvent(held, opened));
    count<<<1, 1, 0, held>>>(total);
    count<<<1, 1, 0, free_running>>>(total);
    OK(cudaStreamSynchronize(free_running));
  }
  is_open = true;
  IS(fetch(total), 2 * streams);
}

// Each allocation has pages of its own, so each free leaves a hole in what kernels may touch.
void many_holes() {
  std::vector<void *> buffers(200000);
  int *total = zeroed();
  for (void *&buffer : buffers) OK(cudaMallocManaged(&buffer, (1 << 20) + 1));
  for (size_t index = 0; index < buffers.size(); index += 2) {
    OK(cudaFree(buffers[index]));
    count<<<1, 1>>>(total);
  }
  IS(fetch(total), buffers.size() / 2);
}

// All threads wait at once, each for a job of its own.
void many_waiting_threads() {
  const int launches = 30;
  int *total = zeroed();
  std::vector<std::thread> threads(2000);
  pthread_barrier_t start;
  OK(pthread_barrier_init(&start, nullptr, threads.size()));
  for (auto &thread : threads)
    thread = std::thread([&] {
      cudaStream_t stream;
      OK(cudaStreamCreate(&stream));
      pthread_barrier_wait(&start);
      for (int launch = 0; launch < launches; launch++) {
        count<<<1, 1, 0, stream>>>(total);
        OK(cudaLaunchHostFunc(stream, [](void *) {}, nullptr) || cudaStreamSynchronize(stream));
      }
    });
  for (auto &thread : threads) thread.join();
  IS(fetch(total), launches * threads.size());
}

void deep_graph() {
  cudaGraph_t inner, outer;
  cudaGraphNode_t node;
  OK(cudaGraphCreate(&inner, 0));
  while (!cudaGraphCreate(&outer, 0) && !cudaGraphAddChildGraphNode(&node, outer, nullptr, 0, inner)) {
    OK(cudaGraphDestroy(inner));
    inner = outer;
  }
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv,
                      {{"plugin", plugin}, {"shared_runtime", shared_runtime}, {"forks", forks}, {"one_launch", one_launch},
                       {"counted_children", counted_children}, {"ignored_children", ignored_children},
                       {"blocked_signal", blocked_signal}, {"small_stack", small_stack}, {"fibre", fibre},
                       {"endless", endless}, {"endless_graph", endless_graph}, {"endless_thread", endless_thread},
                       {"gives_up", gives_up}, {"exits_in_handler", exits_in_handler},
                       {"forgets_to_wait", forgets_to_wait}, {"changes_directory", changes_directory}, {"pauses", pauses},
                       {"runs_until_told", runs_until_told}, {"sparse", sparse}, {"many_registrations", many_registrations},
                       {"many_held_streams", many_held_streams}, {"many_holes", many_holes},
                       {"many_waiting_threads", many_waiting_threads}, {"deep_graph", deep_graph}});
}
#endif
