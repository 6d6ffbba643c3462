// What CUDA's headers leave open: error codes, defaults, what a capture allows, occupancy, faults and early PTX.
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <functional>

#include "digest.h"

// Prints a call and what it gives.
#define SHOW(...) (printf("%s: %lld\n", #__VA_ARGS__, (long long)(__VA_ARGS__)), cudaGetLastError())
// A function of the driver's, to which the program is not linked.
#define DRIVER(name) ((decltype(&name))entry_point(#name))

void *entry_point(const char *name) {
    void *function = nullptr;
    cudaGetDriverEntryPointByVersion(name, &function, 13000, cudaEnableDefault);
    return function;
}

// Each part has a process of its own, since some end with a fault.
void apart(std::function<void()> part) {
    fflush(stdout);
    if (fork() == 0) {
        part();
        fflush(stdout);
        _exit(0);
    }
    wait(nullptr);
}

constexpr auto TO_DEVICE = cudaMemcpyHostToDevice;
constexpr auto TO_HOST = cudaMemcpyDeviceToHost;
constexpr cudaMemLocation DEVICE = {cudaMemLocationTypeDevice, 0};
constexpr cudaChannelFormatDesc BYTES = {8, 0, 0, 0, cudaChannelFormatKindUnsigned};
const char IDLE_PTX[] = ".version 8.0 .target sm_80 .address_size 64 .entry idle() { ret; }";

__global__ void idle() {}

template <class T = char> T *on_device(size_t bytes) {
    T *memory;
    cudaMalloc(&memory, bytes);
    return memory;
}

char *pinned(size_t bytes) {
    char *memory;
    cudaMallocHost(&memory, bytes);
    return memory;
}

cudaError_t batch_of_one(void *to, const void *from, size_t bytes, int order, cudaStream_t stream) {
    cudaMemcpyAttributes attributes = {cudaMemcpySrcAccessOrder(order)};
    size_t first = 0;
    return cudaMemcpyBatchAsync(&to, &from, &bytes, 1, &attributes, &first, 1, stream);
}

// For each layout of the destination: the error of each kind of copy and memset, or where its last byte went.
void layouts() {
    std::vector<char> ones(1024, 1);
    char *memory = on_device(1024);
    auto outcome = [&](int error) {
        char seen[1024];
        cudaMemcpy(seen, memory, 1024, TO_HOST);
        cudaMemset(memory, 0, 1024);
        if (error) printf(" error %d", error);
        else printf(" %ld", (char *)memrchr(seen, 1, 1024) - seen);
    };
    cudaMemset(memory, 0, 1024);
    for (size_t pitch : {0, 8, 24})
        for (size_t rows : {0, 1, 3})
            for (cudaExtent box : {cudaExtent{16, 1, 1}, {16, 2, 1}, {16, 2, 2}}) {
                printf("pitch %zu, %zu rows, box of %zu by %zu:", pitch, rows, box.height, box.depth);
                for (cudaPos at : {cudaPos{0, 0, 0}, {12, 0, 0}, {4, 1, 1}}) {
                    cudaMemcpy3DParms copy = {.srcPtr = {ones.data(), 16, 16, 2}, .dstPos = at,
                                              .dstPtr = {memory, pitch, 0, rows}, .extent = box, .kind = TO_DEVICE};
                    outcome(cudaMemcpy3D(&copy));
                    CUDA_MEMCPY3D driver_copy = {
                        .srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = ones.data(), .dstXInBytes = at.x, .dstY = at.y,
                        .dstZ = at.z, .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = CUdeviceptr(memory),
                        .dstPitch = pitch, .dstHeight = rows, .WidthInBytes = 16, .Height = box.height, .Depth = box.depth};
                    outcome(DRIVER(cuMemcpy3D)(&driver_copy));
                }
                outcome(cudaMemset3D({memory, pitch, 0, rows}, 1, box));
                outcome(cudaMemcpy2D(memory, pitch, ones.data(), 16, 16, box.height, TO_DEVICE));
                outcome(cudaMemset2D(memory, pitch, 1, 16, box.height));
                puts("");
            }
}

void codes() {
    char *device = on_device(64);
    char *host = pinned(64);
    char *managed = filled<char>(64, [](size_t) { return 0; });
    SHOW(cudaFreeAsync(managed, 0));
    SHOW(cudaHostUnregister(host));
    SHOW(cudaHostUnregister(&host));
    SHOW(cudaSetDeviceFlags(cudaDeviceScheduleSpin | cudaDeviceScheduleBlockingSync));
    SHOW(batch_of_one(device, host, 64, cudaMemcpySrcAccessOrderStream, cudaStreamPerThread));
    SHOW(batch_of_one(device, host, 64, cudaMemcpySrcAccessOrderStream, cudaStreamLegacy));
    SHOW(batch_of_one(device, host, 64, cudaMemcpySrcAccessOrderInvalid, cudaStreamPerThread));
    SHOW(batch_of_one(device, host, 0, cudaMemcpySrcAccessOrderAny, cudaStreamPerThread));
    for (char *memory : {device, host, managed}) {
        unsigned value = 7;
        DRIVER(cuPointerGetAttribute)(&value, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, CUdeviceptr(memory));
        printf("synchronous: %u\n", value);
    }

    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaMemsetParams no_bytes = {device, 0, 0, 1, 0, 1};
    cudaGraphCreate(&graph, 0);
    SHOW(cudaGraphAddMemsetNode(&node, graph, nullptr, 0, &no_bytes));

    for (int number = 0; number < 7; number++) {
        auto limit = cudaLimit(number);
        size_t first = 0, changed = 0;
        int error = cudaDeviceGetLimit(&first, limit);
        int change_error = cudaDeviceSetLimit(limit, 20);
        cudaDeviceGetLimit(&changed, limit);
        printf("limit %d: %zu, error %d; set to 20: %zu, error %d\n", number, first, error, changed, change_error);
    }

    for (const char *text : {IDLE_PTX, ".version 8.0 .target sm_80 .address_size 64 .entry idle() { rest; }"}) {
        char log[512];
        CUmodule module;
        CUjit_option options[] = {CU_JIT_WALL_TIME, CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
        uintptr_t values[] = {~0u, uintptr_t(log), sizeof log};
        SHOW(DRIVER(cuModuleLoadDataEx)(&module, text, 3, options, (void **)values));
        SHOW(values[0] != ~0u && values[2] == strlen(log));
    }
}

void reset() {
    int *pooled, value = 5, is_active;
    unsigned flags;
    CUdeviceptr fresh;
    auto get_state = DRIVER(cuDevicePrimaryCtxGetState);
    auto allocate = DRIVER(cuMemAlloc);
    cudaSetDeviceFlags(cudaDeviceScheduleYield);
    cudaMallocAsync(&pooled, 4, 0);
    cudaMemcpy(pooled, &value, 4, TO_DEVICE);
    cudaDeviceReset();
    get_state(0, &flags, &is_active);
    printf("after a reset: flags %u, active %d\n", flags, is_active);
    SHOW(allocate(&fresh, 4));
    value = 0;
    SHOW(cudaMemcpy(&value, pooled, 4, TO_HOST));
    SHOW(value);
    SHOW(allocate(&fresh, 4));
    SHOW(cudaFree(pooled));
}

cudaStream_t captured;

// In the global mode and then in the relaxed one: the call's error, the capture's, and the number of nodes.
void during_capture(const char *text, std::function<int()> call) {
    printf("%s:", text);
    for (auto mode : {cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed}) {
        cudaGraph_t graph = nullptr;
        size_t nodes = 0;
        cudaStreamBeginCapture(captured, mode);
        int error = call();
        int end_error = cudaStreamEndCapture(captured, &graph);
        if (graph) cudaGraphGetNodes(graph, nullptr, &nodes);
        cudaGetLastError();
        printf(" %d %d %zu;", error, end_error, nodes);
    }
    puts("");
}
#define CAPTURE(...) during_capture(#__VA_ARGS__, [&] { return int(__VA_ARGS__); })

void captures() {
    cudaStream_t other;
    cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
    cudaStreamCreate(&captured);
    char *device = on_device(256), *host = pinned(64), *spare;
    char *managed = filled<char>(64, [](size_t) { return 0; });
    cudaEvent_t unrecorded, stale;
    cudaEventCreate(&unrecorded);
    cudaEventCreate(&stale);
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal);
    idle<<<1, 1, 0, captured>>>();
    cudaEventRecord(stale, captured);
    cudaStreamEndCapture(captured, &graph);

    CAPTURE(cudaGraphInstantiate(&exec, graph));
    CAPTURE(cudaGraphUpload(exec, captured));
    CAPTURE(cudaGraphLaunch(exec, cudaStreamLegacy));
    CAPTURE(cudaGraphExecDestroy(exec));
    CAPTURE(cudaStreamWaitEvent(captured, stale));
    CAPTURE(cudaStreamQuery(cudaStreamLegacy));
    CAPTURE(cudaEventQuery(unrecorded));
    CAPTURE((idle<<<1, 2048, 0, captured>>>(), cudaGetLastError()));
    unsigned flags;
    CAPTURE(cudaStreamGetFlags(captured, &flags));
    CAPTURE(cudaStreamGetFlags(other, &flags));

    CAPTURE(cudaMemcpyAsync(device, host, 8, TO_DEVICE, captured));
    CAPTURE(cudaMemcpyAsync(device, host, 0, TO_DEVICE, captured));
    CAPTURE(cudaMemset2DAsync(device, 16, 0, 0, 2, captured));
    CAPTURE(cudaMemcpy(device, host, 0, TO_DEVICE));
    CAPTURE(cudaMemcpyPeerAsync(device, 0, device + 64, 0, 64, captured));
    CAPTURE(batch_of_one(device, host, 64, cudaMemcpySrcAccessOrderStream, captured));
    CAPTURE(cudaStreamAttachMemAsync(captured, managed, 0, cudaMemAttachGlobal));
    CAPTURE(cudaStreamAttachMemAsync(other, managed, 0, cudaMemAttachGlobal));
    CAPTURE(cudaMemAdvise(managed, 64, cudaMemAdviseSetReadMostly, DEVICE));

    CAPTURE(cudaMalloc(&spare, 0));
    CAPTURE(cudaMallocAsync(&spare, 64, other));
    CAPTURE(cudaFreeAsync(spare, other));
    cudaMemPool_t pool;
    cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned, .location = DEVICE};
    CAPTURE(cudaMemPoolCreate(&pool, &properties));
    CAPTURE(cudaMemPoolTrimTo(pool, 0));
    CAPTURE(cudaMemPoolDestroy(pool));
    cudaResourceDesc resource = {cudaResourceTypeArray};
    cudaTextureDesc sampler = {};
    cudaTextureObject_t texture;
    CAPTURE(cudaMallocArray(&resource.res.array.array, &BYTES, 4, 4));
    CAPTURE(cudaCreateTextureObject(&texture, &resource, &sampler, nullptr));
    CAPTURE(cudaDestroyTextureObject(texture));
    CAPTURE(cudaFreeArray(resource.res.array.array));
    CUmodule module;
    CAPTURE(DRIVER(cuModuleLoadData)(&module, IDLE_PTX));
    CAPTURE(DRIVER(cuModuleUnload)(module));
    CAPTURE(cudaDeviceSetLimit(cudaLimitStackSize, 1024));
    CAPTURE(cudaDeviceSetCacheConfig(cudaFuncCachePreferNone));
}

template <int NUMBER> __global__ void meet() { asm volatile("bar.sync %0, 32;" ::"r"(NUMBER)); }

__global__ void meet_at(int number) { asm volatile("bar.sync %0, 32;" ::"r"(number)); }

template <class Kernel> int resident(Kernel kernel, size_t shared) {
    int blocks = -1;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, 32, shared);
    return blocks;
}

void occupancy() {
    SHOW(resident(meet<1>, 0));
    SHOW(resident(meet<4>, 0));
    SHOW(resident(meet_at, 0));
    auto show = [](const char *state) {
        size_t spare = 0;
        cudaOccupancyAvailableDynamicSMemPerBlock(&spare, idle, 6, 32);
        int error = cudaLaunchCooperativeKernel(idle, 200, 32, nullptr, 7168);
        printf("%s: %d blocks, %zu bytes, cooperative %d\n", state, resident(idle, 7168), spare, error);
    };
    show("no preference");
    cudaDeviceSetCacheConfig(cudaFuncCachePreferL1);
    show("the context prefers L1");
    cudaFuncSetCacheConfig(idle, cudaFuncCachePreferEqual);
    show("the kernel prefers halves");
    cudaFuncSetAttribute(idle, cudaFuncAttributePreferredSharedMemoryCarveout, 8);
    show("the kernel asks for 8%");
    for (int percent : {-1, 0, 100, 101}) {
        cudaLaunchAttribute attributes[] = {{cudaLaunchAttributePreferredSharedMemoryCarveout}};
        attributes[0].val.sharedMemCarveout = percent;
        cudaLaunchConfig_t launch = {1, 32, 0, 0, attributes, 1};
        printf("a launch asks for %d%%: %d\n", percent, cudaLaunchKernelEx(&launch, idle));
    }
    cudaFuncAttributes attributes;
    cudaFuncSetAttribute(idle, cudaFuncAttributeClusterSchedulingPolicyPreference, cudaClusterSchedulingPolicyLoadBalancing);
    cudaFuncGetAttributes(&attributes, idle);
    SHOW(attributes.clusterSchedulingPolicyPreference);
    SHOW(attributes.nonPortableClusterSizeAllowed);
}

__global__ void note_grid(unsigned long long *to) { asm volatile("mov.u64 %0, %%gridid;" : "=l"(*to)); }

void grid_ids() {
    auto *ids = filled<unsigned long long>(2, [](size_t) { return 0; });
    note_grid<<<1, 1>>>(ids);
    idle<<<1, 1>>>();
    note_grid<<<3, 32>>>(ids + 1);
    cudaDeviceSynchronize();
    printf("grids %llu and %llu\n", ids[0], ids[1]);
}

// Runs some instructions that make %y of %one and %tiny, which is subnormal.
void run_early(const std::string &head, const std::string &instructions, bool has_parameter_list = true) {
    std::string text = head + (has_parameter_list ? " .entry k(.param .u64 words) {" : " .entry k { .param .u64 words;") +
                       " .reg .u64 %at; .reg .f32 %one, %tiny, %y; .reg .f64 %wide; .reg .pred %p;"
                       " ld.param.u64 %at, [words]; ld.global.f32 %one, [%at]; ld.global.f32 %tiny, [%at+4]; " +
                       instructions + " st.global.f32 [%at], %y; exit; }";
    auto *words = filled<uint32_t>(4, [](size_t index) { return index ? 0x40 : 0x3f800000; });
    CUmodule module;
    CUfunction kernel;
    void *arguments[] = {&words};
    int error = DRIVER(cuModuleLoadData)(&module, text.c_str());
    if (!error) {
        DRIVER(cuModuleGetFunction)(&kernel, module, "k");
        DRIVER(cuLaunchKernel)(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr);
        error = cudaDeviceSynchronize();
    }
    printf("%s %s error %d, %08x %08x\n", head.c_str(), instructions.c_str(), error, words[0], words[3]);
}

void early_ptx() {
    for (auto head : {".version 1.4 .target sm_10, map_f64_to_f32", ".version 2.3 .target sm_12 .address_size 64",
                      ".version 2.3 .target sm_20 .address_size 64", ".version 3.2 .target sm_20 .address_size 64"})
        for (auto instructions : {"mad.f32 %y, %tiny, %one, %tiny;", "neg.f32 %y, %tiny;",
                                  "setp.eq.f32 %p, %tiny, 0f00000000; selp.f32 %y, %tiny, %one, %p;",
                                  "cvt.f64.f32 %wide, %tiny; st.global.f64 [%at+8], %wide; mov.f32 %y, %tiny;",
                                  "cvt.f64.f32 %wide, %one; mul.f64 %wide, %wide, 0d3720000000000000; cvt.rn.f32.f64 %y, %wide;"})
            run_early(head, instructions);
    run_early(".version 1.4 .target sm_13 .reg .u32 %argument<17>; .tex .u64 image;", "add.f32 %y, %one, %one;");
    for (auto instructions : {"add.f32 %y, %one, %one; div.f32 %y, %one, %y; ex2.f32 %y, %tiny;", "sqrt.f32 %y, %tiny;",
                              "cvt.f64.f32 %wide, %one; mad.f64 %wide, %wide, %wide, %wide; cvt.rn.f32.f64 %y, %wide;"})
        run_early(".version 1.3 .target sm_13", instructions, false);
}

enum Move { LOAD, LOAD_3D, LOAD_IM2COL, STORE, STORE_IM2COL, LOWEST, PREFETCH };

__global__ void move_box(const char *map, Move move, int x, int y) {
    __shared__ alignas(128) uint32_t tile[64];
    __shared__ uint64_t barrier;
    unsigned box = __cvta_generic_to_shared(tile), signal = __cvta_generic_to_shared(&barrier), done = 0;
#define COPY(text) asm volatile(text ::"l"(map), "r"(x), "r"(y), "r"(box), "r"(signal), "h"(short(0)) : "memory")
    COPY("mbarrier.init.shared.b64 [%4], 1; fence.proxy.async; mbarrier.arrive.expect_tx.shared.b64 _, [%4], 64;");
    if (move == LOAD) COPY("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%3], [%0, {%1, %2}], [%4];");
    if (move == LOAD_3D) COPY("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%3], [%0, {%1, %2, 0}], [%4];");
    if (move == LOAD_IM2COL) COPY("cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%3], [%0, {%1, %2, 0}], [%4], {%5};");
    if (move == STORE) COPY("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];");
    if (move == STORE_IM2COL) COPY("cp.async.bulk.tensor.3d.global.shared::cta.im2col_no_offs.bulk_group [%0, {%1, %2, 0}], [%3];");
    if (move == LOWEST) COPY("cp.reduce.async.bulk.tensor.2d.global.shared::cta.min.bulk_group [%0, {%1, %2}], [%3];");
    if (move == PREFETCH) COPY("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];");
    COPY("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
    while (move < STORE && !done)
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(signal) : "memory");
}

enum Map { TILED, TILED_FLOATS, MISPLACED, PADDED_IM2COL, ZEROS };

void tensor_copy(const char *name, Map kind, Move move, int x, int y) {
    apart([=] {
        char *tensor = on_device(1 << 16);
        CUtensorMap map = {};
        cuuint64_t sizes[] = {32, 32, 2}, strides[] = {128, 4096};
        cuuint32_t box[] = {8, 2}, steps[] = {1, 1, 1};
        int edge = -1;
        auto type = kind == TILED_FLOATS ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32 : CU_TENSOR_MAP_DATA_TYPE_INT32;
        if (kind == PADDED_IM2COL)
            DRIVER(cuTensorMapEncodeIm2col)(&map, type, 3, tensor, sizes, strides, &edge, &edge, 8, 2, steps, {}, {}, {}, {});
        else if (kind != ZEROS)
            DRIVER(cuTensorMapEncodeTiled)(&map, type, 2, tensor, sizes, strides, box, steps, {}, {}, {}, {});
        char *place = on_device(256) + (kind == MISPLACED ? 32 : 64);
        cudaMemcpy(place, &map, sizeof map, TO_DEVICE);
        move_box<<<1, 1>>>(place, move, x, y);
        printf("%s: %s\n", name, cudaGetErrorName(cudaDeviceSynchronize()));
    });
}

int main() {
    for (auto part : {layouts, codes, reset, captures, occupancy, grid_ids, early_ptx}) apart(part);
    tensor_copy("a load before the tensor", TILED, LOAD, -4, -1);
    tensor_copy("a load at 8 bytes", TILED, LOAD, 2, 0);
    tensor_copy("a prefetch before the tensor", TILED, PREFETCH, -4, -1);
    tensor_copy("a prefetch at 8 bytes", TILED, PREFETCH, 2, 0);
    tensor_copy("a store past the end", TILED, STORE, 28, 31);
    tensor_copy("a store before the tensor", TILED, STORE, -4, 0);
    tensor_copy("three coordinates for two", TILED, LOAD_3D, 0, 0);
    tensor_copy("a map at 32 bytes", MISPLACED, LOAD, 0, 0);
    tensor_copy("no map", ZEROS, LOAD, 0, 0);
    tensor_copy("the lowest integers", TILED, LOWEST, 0, 0);
    tensor_copy("the lowest floats", TILED_FLOATS, LOWEST, 0, 0);
    tensor_copy("a tile of an im2col map", PADDED_IM2COL, LOAD_3D, 0, 0);
    tensor_copy("pixels from the padding on", PADDED_IM2COL, LOAD_IM2COL, 0, -1);
    tensor_copy("pixels from before the padding", PADDED_IM2COL, LOAD_IM2COL, 0, -2);
    tensor_copy("a store of padded pixels", PADDED_IM2COL, STORE_IM2COL, 0, 0);
}
