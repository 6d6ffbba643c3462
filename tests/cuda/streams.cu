// Capture, graphs, stream-ordered memory and launch attributes. It is built for per-thread default streams.
#include "expect.h"
#include <cooperative_groups.h>
#include <future>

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
  OK(cudaFreeAsync(second, 0) || cudaStreamSynchronize(0) || cudaMemGetInfo(&after, &total));
  EXPECT(used == 24 && peak == 1024 && after == before);
  IS(cudaFreeAsync(second, 0), cudaErrorInvalidValue);

  auto reserved = [&] {
    OK(cudaStreamSynchronize(0) || cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &used));
    return used;
  };
  IS(reserved(), 0);
  size_t everything = ~0ull;
  OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &everything));
  OK(cudaMallocAsync(&first, 1000, 0) || cudaFreeAsync(first, 0));
  IS(reserved(), 32 << 20);
  OK(cudaMemPoolTrimTo(pool, 0));
  IS(reserved(), 0);

  cudaMemPoolProps on_host = {cudaMemAllocationTypePinned, {}, {cudaMemLocationTypeHostNuma, 0}};
  on_host.maxSize = 32 << 20;
  OK(cudaMemPoolCreate(&pool, &on_host) || cudaMallocFromPoolAsync(&first, 4, pool, 0) || cudaStreamSynchronize(0));
  *(int *)first = 1;
  IS(cudaMallocFromPoolAsync(&second, 64 << 20, pool, 0), cudaErrorMemoryAllocation);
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

cudaGraphExec_t instantiate(cudaGraph_t graph) {
  cudaGraphExec_t exec;
  OK(cudaGraphInstantiate(&exec, graph));
  return exec;
}

// What a launch makes of `value`.
int result(cudaGraphExec_t exec, int start) {
  value = start;
  OK(cudaGraphLaunch(exec, 0) || cudaStreamSynchronize(0));
  return value;
}

template <class Work> cudaGraph_t record(Work work) {
  cudaGraph_t graph;
  OK(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal));
  work();
  OK(cudaStreamEndCapture(0, &graph));
  return graph;
}

// Checks the error of a call during a capture, and then that of the capture.
#define IN_CAPTURE(mode, call, error, ending) \
  OK(cudaStreamBeginCapture(0, cudaStreamCaptureMode##mode)); \
  IS(call, error); \
  IS(cudaStreamEndCapture(0, &graph), ending)

void capture_rules() {
  const cudaError_t forbidden = cudaErrorStreamCaptureUnsupported, spoilt = cudaErrorStreamCaptureInvalidated;
  cudaGraph_t graph;
  cudaEvent_t outside, inside;
  cudaStreamCaptureStatus status;
  void *memory;
  auto elsewhere = [](auto call) { return std::async(std::launch::async, call).get(); };
  auto allocate = [&] { return cudaMalloc(&memory, 4); };
  OK(cudaEventCreate(&outside) || cudaEventCreate(&inside) || cudaEventRecord(outside));
  IN_CAPTURE(Global, allocate(), forbidden, spoilt);
  IN_CAPTURE(Global, elsewhere(allocate), forbidden, spoilt);
  IN_CAPTURE(ThreadLocal, elsewhere(allocate), cudaSuccess, cudaSuccess);
  IN_CAPTURE(Relaxed, allocate(), cudaSuccess, cudaSuccess);
  IN_CAPTURE(Global, cudaEventQuery(outside), forbidden, spoilt);
  IN_CAPTURE(Global, cudaFreeAsync(memory, 0), cudaErrorInvalidValue, cudaSuccess);
  IN_CAPTURE(Relaxed, cudaDeviceSynchronize(), forbidden, spoilt);
  IN_CAPTURE(Relaxed, cudaStreamQuery(0), forbidden, spoilt);
  IN_CAPTURE(Global, cudaMemsetAsync(memory, 0, 4, cudaStreamLegacy), cudaErrorStreamCaptureImplicit, spoilt);
  IN_CAPTURE(Global, cudaStreamIsCapturing(cudaStreamLegacy, &status), cudaErrorStreamCaptureImplicit, cudaSuccess);
  IN_CAPTURE(Global, cudaStreamWaitEvent(0, outside), cudaErrorStreamCaptureIsolation, spoilt);
  IN_CAPTURE(Relaxed, (cudaEventRecord(inside), cudaEventQuery(inside)), cudaErrorCapturedEvent, spoilt);
  IS(cudaStreamWaitEvent(0, inside), cudaErrorInvalidValue);
  IS(cudaEventRecordWithFlags(outside, 0, cudaEventRecordExternal), cudaErrorIllegalState);
  cudaGraphExec_t exec = instantiate(record([] { affine<<<1, 1>>>(&value, 1, 1); }));
  IN_CAPTURE(Global, cudaGraphLaunch(exec, 0), forbidden, spoilt);
  exec = instantiate(record([&] { OK(cudaMallocAsync(&memory, 4, 0)); }));
  OK(cudaGraphLaunch(exec, 0));
  IS(cudaGraphLaunch(exec, 0), cudaErrorInvalidValue);
  OK(cudaFree(memory) || cudaGraphLaunch(exec, 0));
}

void editing() {
  cudaGraphNode_t nodes[4], from, to, copied;
  cudaGraph_t clone, graph = record([] {
    affine<<<1, 1>>>(&value, 10, 1);
    affine<<<1, 1>>>(&value, 10, 2);
    OK(cudaMemcpyAsync(cells, &value, 4, cudaMemcpyDefault));
  });
  size_t count = 4, edges = 1;
  cudaGraphNodeType type;
  cudaKernelNodeParams kernel;
  cudaMemcpy3DParms copy;
  OK(cudaGraphGetNodes(graph, nodes, &count) || cudaGraphGetEdges(graph, &from, &to, nullptr, &edges));
  OK(cudaGraphNodeGetType(nodes[2], &type) || cudaGraphMemcpyNodeGetParams(nodes[2], &copy));
  OK(cudaGraphKernelNodeGetParams(nodes[1], &kernel));
  EXPECT(count == 3 && !nodes[3] && from == nodes[0] && to == nodes[1] && type == cudaGraphNodeTypeMemcpy);
  EXPECT(kernel.func == (void *)affine && *(int *)kernel.kernelParams[2] == 2 && copy.dstPtr.ptr == cells && copy.extent.width == 4);
  IS(cudaGraphKernelNodeGetParams(nodes[2], &kernel), cudaErrorInvalidValue);

  cudaGraphExec_t exec = instantiate(graph);
  int seven = 7;
  void *arguments[] = {kernel.kernelParams[0], kernel.kernelParams[1], &seven};
  kernel.kernelParams = arguments;
  OK(cudaGraphExecKernelNodeSetParams(exec, nodes[1], &kernel));
  OK(cudaGraphExecMemcpyNodeSetParams1D(exec, nodes[2], cells + 1, &value, 4, cudaMemcpyDefault));
  EXPECT(result(exec, 0) == 17 && cells[1] == 17 && result(instantiate(graph), 0) == 12);
  OK(cudaGraphNodeSetEnabled(exec, nodes[0], 0));
  EXPECT(result(exec, 0) == 7);

  OK(cudaGraphClone(&clone, graph) || cudaGraphNodeFindInClone(&copied, nodes[0], clone) || cudaGraphDestroyNode(copied));
  cudaGraphExecUpdateResultInfo info;
  IS(cudaGraphExecUpdate(exec, clone, &info), cudaErrorGraphExecUpdateFailure);
  EXPECT(info.result == cudaGraphExecUpdateErrorTopologyChanged && result(instantiate(clone), 0) == 2);
  OK(cudaGraphRemoveDependencies(graph, nodes, nodes + 1, nullptr, 1));
  OK(cudaGraphAddDependencies(graph, nodes + 2, nodes, nullptr, 1));
  OK(cudaGraphAddChildGraphNode(&to, graph, nodes, 1, clone) || cudaGraphDestroy(clone));
  OK(cudaGraphChildGraphNodeGetGraph(to, &clone) || cudaGraphGetNodes(clone, nullptr, &count));
  EXPECT(result(instantiate(graph), 0) == 212 && cells[0] == 212 && count == 2);
}

void special_nodes() {
  cudaGraph_t own_child;
  cudaGraphNode_t refused;
  cudaGraphNodeParams moved = {cudaGraphNodeTypeGraph};
  OK(cudaGraphCreate(&own_child, 0));
  moved.graph = {own_child, cudaGraphChildGraphOwnershipMove};
  IS(cudaGraphAddNode(&refused, own_child, nullptr, nullptr, 0, &moved), cudaErrorInvalidValue);
  IS(cudaGetLastError(), cudaErrorInvalidValue);

  cudaGraph_t graph;
  cudaGraphNode_t allocation, fill, copy, mark, release;
  cudaEvent_t event;
  cudaUserObject_t object;
  static std::promise<void> destroyed;
  cudaMemAllocNodeParams memory = {};
  memory.poolProps.allocType = cudaMemAllocationTypePinned, memory.poolProps.location = {cudaMemLocationTypeDevice, 0};
  memory.bytesize = 64;
  OK(cudaGraphCreate(&graph, 0) || cudaEventCreate(&event));
  OK(cudaGraphAddMemAllocNode(&allocation, graph, nullptr, 0, &memory));
  cudaGraphNodeParams nine = {cudaGraphNodeTypeMemset};
  nine.memset = {memory.dptr, 0, 9, 4, 1, 1};
  OK(cudaGraphAddNode(&fill, graph, &allocation, nullptr, 1, &nine));
  OK(cudaGraphAddMemcpyNode1D(&copy, graph, &fill, 1, &value, memory.dptr, 4, cudaMemcpyDefault));
  OK(cudaGraphAddEventRecordNode(&mark, graph, &copy, 1, event));
  OK(cudaGraphAddMemFreeNode(&release, graph, &mark, 1, memory.dptr));
  OK(cudaUserObjectCreate(&object, nullptr, [](void *) { destroyed.set_value(); }, 1, cudaUserObjectNoDestructorSync));
  OK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  cudaGraphExec_t exec = instantiate(graph);
  OK(cudaGraphDestroy(graph) || cudaGraphLaunch(exec, 0) || cudaEventSynchronize(event));
  auto ending = destroyed.get_future();
  EXPECT(value == 9 && result(exec, 0) == 9 && ending.wait_for(std::chrono::seconds(0)) == std::future_status::timeout);
  OK(cudaGraphExecDestroy(exec));
  ending.wait();
}

__global__ void decide(cudaGraphConditionalHandle condition, int limit) {
  cudaGraphSetConditional(condition, limit ? value < limit : value);
}

// Each body appends its number, from 1, to `value`. The loop goes on up to 1000.
void branches() {
  for (auto type : {cudaGraphCondTypeIf, cudaGraphCondTypeWhile, cudaGraphCondTypeSwitch}) {
    const bool loops = type == cudaGraphCondTypeWhile;
    cudaGraphNodeParams branch = {cudaGraphNodeTypeConditional};
    auto &how = branch.conditional;
    how.type = type, how.size = loops ? 1 : 2;
    cudaGraph_t graph = record([&] {
      cudaStreamCaptureStatus status;
      cudaGraph_t own;
      cudaGraphNode_t node;
      const cudaGraphNode_t *after;
      size_t count;
      OK(cudaStreamGetCaptureInfo(0, &status, nullptr, &own));
      OK(cudaGraphConditionalHandleCreate(&how.handle, own, 1, cudaGraphCondAssignDefault));
      if (!loops) decide<<<1, 1>>>(how.handle, 0);
      OK(cudaStreamGetCaptureInfo(0, &status, nullptr, nullptr, &after, nullptr, &count));
      OK(cudaGraphAddNode(&node, own, after, nullptr, count, &branch));
      OK(cudaStreamUpdateCaptureDependencies(0, &node, nullptr, 1, cudaStreamSetCaptureDependencies));
      affine<<<1, 1>>>(&value, -1, 0);
    });
    for (unsigned body = 0; body < how.size; body++) {
      OK(cudaStreamBeginCaptureToGraph(0, how.phGraph_out[body], nullptr, nullptr, 0, {}));
      affine<<<1, 1>>>(&value, 10, body + 1);
      if (loops) decide<<<1, 1>>>(how.handle, 1000);
      OK(cudaStreamEndCapture(0, nullptr));
    }
    cudaGraphExec_t exec = instantiate(graph);
    for (int start : {0, 1, 2}) printf("%d ", -result(exec, start));
  }
}

void hints() {
  char *managed;
  int answers[2], blocks;
  size_t spare;
  const cudaMemLocation gpu = {cudaMemLocationTypeDevice, 0};
  auto ask = [&](cudaMemRangeAttribute what, int offset, int bytes) {
    OK(cudaMemRangeGetAttribute(answers, what == cudaMemRangeAttributeAccessedBy ? 8 : 4, what, managed + offset, bytes));
    return answers[0];
  };
  OK(cudaMallocManaged(&managed, 4 << 20) || cudaMemAdvise(managed, 2 << 20, cudaMemAdviseSetPreferredLocation, gpu));
  OK(cudaMemAdvise(managed, 4 << 20, cudaMemAdviseSetAccessedBy, gpu));
  OK(cudaMemPrefetchAsync(managed, 4096, {cudaMemLocationTypeHost}, 0) || cudaDeviceSynchronize());
  EXPECT(ask(cudaMemRangeAttributePreferredLocation, 8, 8) == 0);
  EXPECT(ask(cudaMemRangeAttributePreferredLocation, 0, 3 << 20) == cudaInvalidDeviceId);
  EXPECT(ask(cudaMemRangeAttributeAccessedBy, 0, 3 << 20) == 0 && answers[1] == cudaInvalidDeviceId);
  EXPECT(ask(cudaMemRangeAttributeLastPrefetchLocation, 0, 8) == cudaCpuDeviceId);

  cudaStream_t streams[2];
  cudaStreamAttrValue window = {}, read;
  window.accessPolicyWindow = {managed, 4096, 0.5f, cudaAccessPropertyPersisting, cudaAccessPropertyStreaming};
  OK(cudaStreamCreateWithPriority(streams, 0, -100) || cudaStreamCreate(streams + 1));
  OK(cudaStreamSetAttribute(streams[0], cudaStreamAttributeAccessPolicyWindow, &window));
  OK(cudaStreamCopyAttributes(streams[1], streams[0]) || cudaStreamGetPriority(streams[1], answers));
  OK(cudaStreamGetAttribute(streams[1], cudaStreamAttributeAccessPolicyWindow, &read));
  EXPECT(read.accessPolicyWindow.hitRatio == 0.5f);
  IS(answers[0], -5);

  OK(cudaOccupancyAvailableDynamicSMemPerBlock(&spare, affine, 1, 64));
  IS(spare, 48 << 10);
  OK(cudaOccupancyAvailableDynamicSMemPerBlock(&spare, affine, 8, 64));
  IS(spare, 29184);
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, affine, 32, 100000) || blocks);
}

__global__ void count_blocks() { atomicAdd(&value, 1); }

void clusters() {
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeClusterDimension}, {cudaLaunchAttributeLaunchCompletionEvent}};
  cudaLaunchConfig_t launch = {32, 1, 0, 0, attributes, 2};
  int size, count;
  attributes[0].val.clusterDim = {16, 1, 1};
  OK(cudaEventCreateWithFlags(&attributes[1].val.launchCompletionEvent.event, cudaEventDisableTiming));
  IS(cudaLaunchKernelEx(&launch, count_blocks), cudaErrorInvalidClusterSize);
  cudaLaunchConfig_t plain = {32, 1};
  OK(cudaOccupancyMaxPotentialClusterSize(&size, count_blocks, &plain));
  IS(size, 8);
  OK(cudaFuncSetAttribute(count_blocks, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  OK(cudaOccupancyMaxActiveClusters(&count, count_blocks, &launch) || cudaLaunchKernelEx(&launch, count_blocks));
  OK(cudaEventSynchronize(attributes[1].val.launchCompletionEvent.event) || cudaDeviceSynchronize());
  EXPECT(value == 32 && count > 0);
  for (auto axis : {cudaFuncAttributeRequiredClusterWidth, cudaFuncAttributeRequiredClusterHeight, cudaFuncAttributeRequiredClusterDepth})
    OK(cudaFuncSetAttribute(count_blocks, axis, axis == cudaFuncAttributeRequiredClusterWidth ? 2 : 1));
  count_blocks<<<3, 1>>>();
  IS(cudaGetLastError(), cudaErrorInvalidClusterSize);
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv,
                      {{"capture", capture}, {"nodes", nodes}, {"pools", pools}, {"cooperative", cooperative},
                       {"capture_rules", capture_rules}, {"editing", editing}, {"special_nodes", special_nodes},
                       {"branches", branches}, {"hints", hints}, {"clusters", clusters}});
}
