// Launches within NVTX ranges. Each launch has as many blocks as its number, plus one.
#include <nvtx3/nvToolsExt.h>

#include <thread>

#include "expect.h"

__global__ void work() {}
__global__ void parent() { work<<<1, 1>>>(); }

static void launch(cudaStream_t stream = 0) {
  static int blocks = 0;
  work<<<++blocks, 32, 0, stream>>>();
}

static nvtxEventAttributes_t attributes(int type) {
  nvtxEventAttributes_t event = {};
  event.version = NVTX_VERSION;
  event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  event.messageType = type;
  return event;
}

static void layers() {
  for (int token = 0; token < 2; token++) {
    nvtxRangePushA(token ? "=second" : "<b>first</b>");
    for (const char *layer : {"attention", "mlp"}) {
      nvtxRangePushA(layer);
      launch();
      launch();
      nvtxRangePop();
    }
    nvtxRangePop();
  }
  launch();
  OK(cudaDeviceSynchronize());
}

static void forms() {
  // These come before CUDA has started.
  EXPECT(nvtxRangePop() < 0);
  IS(nvtxRangePushA("plain \"\xff"), 0);
  IS(nvtxRangePushW(L"wide \u00e9"), 1);
  nvtxEventAttributes_t ascii = attributes(NVTX_MESSAGE_TYPE_ASCII);
  ascii.message.ascii = "ex";
  IS(nvtxRangePushEx(&ascii), 2);
  launch();
  for (int level = 2; level >= 0; level--) IS(nvtxRangePop(), level);

  // Each domain has a stack of its own.
  nvtxDomainHandle_t domain = nvtxDomainCreateA("net");
  EXPECT(nvtxDomainCreateW(L"net") == domain);
  nvtxEventAttributes_t registered = attributes(NVTX_MESSAGE_TYPE_REGISTERED);
  registered.message.registered = nvtxDomainRegisterStringA(domain, "registered");
  nvtxRangePushA("outer");
  IS(nvtxDomainRangePushEx(domain, &registered), 0);
  launch();
  IS(nvtxRangePop(), 0);
  launch();
  IS(nvtxDomainRangePop(domain), 0);

  // Started ranges end in any order.
  nvtxEventAttributes_t wide = attributes(NVTX_MESSAGE_TYPE_UNICODE);
  wide.message.unicode = L"second";
  nvtxRangeId_t first = nvtxRangeStartA("first");
  nvtxRangeId_t second = nvtxDomainRangeStartEx(domain, &wide);
  nvtxRangeEnd(first);
  nvtxRangeEnd(first);
  launch();
  nvtxDomainRangeEnd(domain, second);

  // Nothing that is left out is fatal.
  nvtxMarkA("mark");
  nvtxEventAttributes_t empty = attributes(NVTX_MESSAGE_UNKNOWN);
  nvtxRangePushA(nullptr);
  nvtxRangePushEx(nullptr);
  nvtxRangePushEx(&empty);
  launch();
  OK(cudaDeviceSynchronize());
}

static void carriers() {
  nvtxRangeId_t process = nvtxRangeStartW(L"process");
  nvtxRangePushA("main");
  std::thread([] {
    nvtxRangePushA("worker");
    launch();
  }).join();
  nvtxRangeEnd(process);
  parent<<<1, 1>>>();
  OK(cudaDeviceSynchronize());

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t plan;
  OK(cudaStreamCreate(&stream));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  launch(stream);
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&plan, graph));
  nvtxRangePushA("replay");
  OK(cudaGraphLaunch(plan, stream));
  OK(cudaDeviceSynchronize());
  work<<<1, 4096>>>();
  OK(cudaDeviceSynchronize());
}

static void unbalanced() {
  for (int turn = 0; turn < 1000; turn++) nvtxRangePushA(std::to_string(turn).c_str());
  launch();
  OK(cudaDeviceSynchronize());
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv, {{"layers", layers}, {"forms", forms}, {"carriers", carriers}, {"unbalanced", unbalanced}});
}
