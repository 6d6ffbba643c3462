// Capture, graphs, stream-ordered memory and cooperative launches. It is built for per-thread default streams.
#include "expect.h"
#include <cooperative_groups.h>

__managed__ int value, cells[8];

__global__ void affine(int *to, int times, int plus) { *to = *to * times + plus; }

__global__ void rotate_cells(int steps) {
  auto grid = cooperative_groups::this_grid();
  for (int step = 0; step < steps && grid.is_valid(); step++) {
    int next = cells[(blockIdx.x + 1) % gridDim.x];
    grid.sync();
    cells[blockIdx.x] = next;
    grid.sync();
  }
}

// Makes `value` 2 * value + plus, by way of a second stream and memory of the graph's own.
cudaError_t capture_work(cudaGraph_t *graph, int plus, bool rejoin) {
  cudaStream_t side;
  cudaEvent_t event;
  int *scratch;
  OK(cudaStreamCreate(&side) || cudaEventCreate(&event));
  OK(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal));
  OK(cudaMallocAsync(&scratch, 4 << 20, 0));
  OK(cudaMemcpyAsync(scratch, &value, 4, cudaMemcpyDefault));
  OK(cudaEventRecord(event) || cudaStreamWaitEvent(side, event));
  affine<<<1, 1, 0, side>>>(scratch, 2, plus);
  if (rejoin) OK(cudaEventRecord(event, side) || cudaStreamWaitEvent(0, event));
  OK(cudaMemcpyAsync(&value, scratch, 4, cudaMemcpyDefault));
  OK(cudaFreeAsync(scratch, 0));
  return cudaStreamEndCapture(0, graph);
}

void capture() {
  cudaGraph_t graph, other;
  cudaGraphExec_t exec;
  cudaGraphExecUpdateResultInfo info;
  OK(capture_work(&graph, 1, true) || cudaGraphInstantiate(&exec, graph) || cudaGraphDestroy(graph));
  EXPECT(value == 0);
  OK(cudaGraphLaunch(exec, 0) || cudaGraphLaunch(exec, 0));
  OK(capture_work(&other, 100, true) || cudaGraphExecUpdate(exec, other, &info) || cudaGraphLaunch(exec, 0));
  OK(cudaDeviceSynchronize());
  EXPECT(value == 106);

  EXPECT(capture_work(&graph, 1, false) == cudaErrorStreamCaptureUnjoined && !graph);
  EXPECT(cudaStreamEndCapture(0, &graph) == cudaErrorIllegalState);
  EXPECT(cudaStreamBeginCapture(cudaStreamLegacy, {}) == cudaErrorStreamCaptureUnsupported);
  OK(cudaStreamBeginCapture(0, {}));
  EXPECT(cudaStreamSynchronize(0) == cudaErrorStreamCaptureUnsupported);
  EXPECT(cudaStreamEndCapture(0, &graph) == cudaErrorStreamCaptureInvalidated);
  OK(cudaStreamSynchronize(0));
}

void nodes() {
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  cudaGraphNode_t triple, fill, report, root;
  int *to = &value, times = 3, plus = 0;
  void *arguments[] = {&to, &times, &plus};
  cudaKernelNodeParams kernel = {(void *)affine, 1, 1, 0, arguments};
  cudaMemsetParams seven = {to, 0, 7, 4, 1, 1};
  cudaHostNodeParams host = {[](void *to) { *(int *)to += 1; }, to};
  OK(cudaGraphCreate(&graph, 0) || cudaGraphAddKernelNode(&triple, graph, nullptr, 0, &kernel));
  OK(cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &seven));
  OK(cudaGraphAddHostNode(&report, graph, &triple, 1, &host));
  OK(cudaGraphAddDependencies(graph, &fill, &triple, nullptr, 1));
  size_t roots = 1;
  OK(cudaGraphGetRootNodes(graph, &root, &roots));
  OK(cudaGraphInstantiate(&exec, graph) || cudaGraphLaunch(exec, 0) || cudaDeviceSynchronize());
  EXPECT(value == 22 && root == fill);
  OK(cudaGraphAddDependencies(graph, &report, &fill, nullptr, 1));
  EXPECT(cudaGraphInstantiate(&exec, graph) == cudaErrorInvalidValue);
}

void pools() {
  cudaMemPool_t pool;
  size_t used, peak, before, after, total;
  void *first, *second;
  OK(cudaDeviceGetDefaultMemPool(&pool, 0) || cudaMemGetInfo(&before, &total));
  OK(cudaMallocAsync(&first, 1000, 0) || cudaMallocFromPoolAsync(&second, 24, pool, 0) || cudaFree(first));
  OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
  OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &peak));
  OK(cudaFreeAsync(second, 0) || cudaMemGetInfo(&after, &total));
  EXPECT(used == 24 && peak == 1024 && after == before && cudaFreeAsync(second, 0) == cudaErrorInvalidValue);
}

void cooperative() {
  int steps = 3;
  void *arguments[] = {&steps};
  cells[0] = 1;
  rotate_cells<<<8, 1>>>(steps);
  OK(cudaLaunchCooperativeKernel((void *)rotate_cells, 8, 64, arguments) || cudaDeviceSynchronize());
  EXPECT(cells[5] == 1 && cells[0] == 0);
  EXPECT(cudaLaunchCooperativeKernel((void *)rotate_cells, 5000, 64, arguments) == cudaErrorCooperativeLaunchTooLarge);
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv,
                      {{"capture", capture}, {"nodes", nodes}, {"pools", pools}, {"cooperative", cooperative}});
}
