// Launches, tensor maps, and the driver's functions, which are found at run time because not every toolkit has a
// library to link against.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include "tensor.h"

namespace ai {

template <class Function, class... Arguments> void call_driver(const char *name, Arguments... arguments) {
    // The global scope lets a preloaded library stand in for a function.
    static void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    auto function = reinterpret_cast<Function *>(driver ? dlsym(RTLD_DEFAULT, name) : nullptr);
    if (!function) fail(dlerror());
    if (CUresult status = function(arguments...)) fail(name + (" failed with error " + std::to_string(status)));
}
#define DRIVER(name, ...) ai::call_driver<decltype(name)>(#name, __VA_ARGS__)

// Describes a tensor to the TMA, which then copies boxes of this size.
inline CUtensorMap tensor_map(const Tensor &tensor, int box_rows, int box_columns,
                              CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_128B) {
    const int bytes = tensor.format.bytes();
    CUtensorMapDataType type = CU_TENSOR_MAP_DATA_TYPE_UINT8;
    if (bytes == 2) type = CU_TENSOR_MAP_DATA_TYPE_UINT16;
    if (bytes == 4) type = CU_TENSOR_MAP_DATA_TYPE_UINT32;
    const cuuint64_t sizes[] = {tensor.columns, tensor.rows};
    const cuuint64_t pitch[] = {tensor.columns * bytes};
    const cuuint32_t box[] = {cuuint32_t(box_columns), cuuint32_t(box_rows)};
    const cuuint32_t steps[] = {1, 1};
    CUtensorMap map;
    DRIVER(cuTensorMapEncodeTiled, &map, type, 2, tensor.data(), sizes, pitch, box, steps,
           CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
           CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return map;
}

struct Geometry {
    dim3 grid;
    int threads;
    int shared_bytes;
    unsigned cluster = 1;  // blocks, along x
};

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), Geometry geometry, Arguments... arguments) {
    CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, geometry.shared_bytes));
    cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {geometry.cluster, 1, 1};
    cudaLaunchConfig_t config{geometry.grid, dim3(geometry.threads), size_t(geometry.shared_bytes)};
    config.attrs = &cluster;
    config.numAttrs = geometry.cluster > 1;
    CUDA(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace ai
