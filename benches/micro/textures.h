// The texture path: the latency of a hit, and the rate for each kind of lookup.
#pragma once

#include "memory.h"

namespace micro {

enum class Lookup { FETCH, POINT, LINEAR, SURFACE };

// A texture and a surface of 64 by 64 zeros.
template <class Texel> struct Image {
    static constexpr int SIDE = 64;
    Device<Texel> line{Host<Texel>(SIDE * SIDE)};
    cudaArray_t array;
    unsigned long long object;
    Lookup lookup;

    explicit Image(Lookup lookup) : lookup(lookup) {
        auto format = cudaCreateChannelDesc<Texel>();
        size_t pitch = SIDE * sizeof(Texel);
        CUDA(cudaMallocArray(&array, &format, SIDE, SIDE, cudaArraySurfaceLoadStore));
        CUDA(cudaMemcpy2DToArray(array, 0, 0, line, pitch, pitch, SIDE, cudaMemcpyDeviceToDevice));
        cudaResourceDesc resource{cudaResourceTypeArray};
        resource.res.array.array = array;
        if (lookup == Lookup::FETCH) {
            resource.resType = cudaResourceTypeLinear;
            resource.res.linear = {(Texel *)line, format, SIDE * pitch};
        }
        cudaTextureDesc sampler{};
        sampler.filterMode = lookup == Lookup::LINEAR ? cudaFilterModeLinear : cudaFilterModePoint;
        CUDA(lookup == Lookup::SURFACE ? cudaCreateSurfaceObject(&object, &resource)
                                       : cudaCreateTextureObject(&object, &resource, &sampler, nullptr));
    }

    ~Image() {
        CUDA(lookup == Lookup::SURFACE ? cudaDestroySurfaceObject(object) : cudaDestroyTextureObject(object));
        CUDA(cudaFreeArray(array));
    }
};

__device__ inline int bits_of(float texel) { return __float_as_int(texel); }
__device__ inline int bits_of(float4 texel) {
    return bits_of(texel.x) | bits_of(texel.y) | bits_of(texel.z) | bits_of(texel.w);
}

// Each thread makes `CHAINS` chains of 256 lookups, each of which needs the 0 from the one before.
template <class Texel, Lookup LOOKUP, int CHAINS> __global__ void look_up(Reading *reading, unsigned long long image) {
    time_block(reading, 2, [&] {
        int zeros[CHAINS] = {}, lane = threadIdx.x % 32, sum = 0;
#pragma unroll 4
        for (int turn = 0; turn < 256; turn++)
#pragma unroll
            for (int row = 0; row < CHAINS; row++) {
                int x = lane + zeros[row];
                if constexpr (LOOKUP == Lookup::FETCH)
                    zeros[row] = bits_of(tex1Dfetch<Texel>(image, x + 64 * row));
                else if constexpr (LOOKUP == Lookup::SURFACE)
                    zeros[row] = bits_of(surf2Dread<Texel>(image, x * sizeof(Texel), row));
                else
                    zeros[row] = bits_of(tex2D<Texel>(image, x + 0.75f, row + 0.75f));
            }
        for (int zero : zeros) sum += zero;
        return sum;
    });
}

template <class Texel, Lookup LOOKUP> void add_lookup(std::string name) {
    add(name + ".latency", [] { return timed(look_up<Texel, LOOKUP, 1>, {1, 32}, 256, Image<Texel>(LOOKUP).object); });
    add(name + ".interval",
        [] { return timed(look_up<Texel, LOOKUP, 2>, {1, 1024}, 256 * 2 * 32, Image<Texel>(LOOKUP).object); });
}

inline void add_textures() {
    add_lookup<float, Lookup::FETCH>("texture.fetch");
    add_lookup<float4, Lookup::FETCH>("texture.fetch.16");
    add_lookup<float, Lookup::POINT>("texture.point");
    add_lookup<float, Lookup::LINEAR>("texture.linear");
    add_lookup<float4, Lookup::LINEAR>("texture.linear.16");
    add_lookup<float, Lookup::SURFACE>("surface");
}

}  // namespace micro
