// Changes a tensor map's stride on the device, in the unit that this toolkit's ptxas expects, and copies through it.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>

#ifndef UNIT
constexpr uint64_t UNIT = __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1205 ? 16 : 1;
#endif
constexpr int ROWS = 4, COLUMNS = 4, WORDS = 8192;

__global__ void set_stride(CUtensorMap *map, uint64_t stride) {
    asm volatile("tensormap.replace.tile.global_stride.global.b1024.b64 [%0], 0, %1;"
                 "fence.proxy.tensormap::generic.release.gpu;" ::"l"(map), "l"(stride)
                 : "memory");
}

// Stores ones in the box at the tensor's start.
__global__ void mark_box(const CUtensorMap *map) {
    __shared__ alignas(128) uint32_t box[ROWS * COLUMNS];
    for (uint32_t &element : box) element = 1;
    asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128; fence.proxy.async;"
                 "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, 0}], [%1];"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(map), "r"(unsigned(__cvta_generic_to_shared(box)))
                 : "memory");
}

int main() {
    uint32_t *tensor;
    CUtensorMap *map;
    cudaMallocManaged(&tensor, 4 * WORDS), cudaMallocManaged(&map, sizeof *map);
    cudaMemset(tensor, 0, 4 * WORDS), cudaDeviceSynchronize();
    cuuint64_t sizes[] = {COLUMNS, ROWS}, stride = 4 * COLUMNS;
    cuuint32_t box[] = {COLUMNS, ROWS}, steps[] = {1, 1};
    auto encode = (decltype(&cuTensorMapEncodeTiled))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuTensorMapEncodeTiled");
    encode(map, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2, tensor, sizes, &stride, box, steps, {}, {}, {}, {});

    set_stride<<<1, 1>>>(map, 512 / UNIT);
    mark_box<<<1, 1>>>(map);
    if (cudaError_t error = cudaDeviceSynchronize()) return puts(cudaGetErrorName(error)), 1;
    printf("rows at");
    for (int word = 0; word < WORDS; word += COLUMNS)
        if (tensor[word]) printf(" %d", 4 * word);
    puts("");
}
