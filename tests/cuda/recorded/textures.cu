// Textures and surfaces: every shape, format, address mode and filter.
#include <cuda_fp16.h>

#include <algorithm>
#include <cstring>

#include "digest.h"

using std::to_string;
constexpr int POINTS = 512;

enum Fetch { LINE, PLANE, VOLUME, LINES, PLANES, CUBE, CUBES, GATHER, LEVEL, INDEXED, SIZES };

__global__ void sample(cudaTextureObject_t texture, Fetch fetch, float4 *points) {
    float4 &p = points[blockIdx.x * blockDim.x + threadIdx.x];
    int *words = reinterpret_cast<int *>(&p);
    switch (fetch) {
    case LINE: p = tex1D<float4>(texture, p.x); break;
    case PLANE: p = tex2D<float4>(texture, p.x, p.y); break;
    case VOLUME: p = tex3D<float4>(texture, p.x, p.y, p.z); break;
    case LINES: p = tex1DLayered<float4>(texture, p.x, int(p.w)); break;
    case PLANES: p = tex2DLayered<float4>(texture, p.x, p.y, int(p.w)); break;
    case CUBE: p = texCubemap<float4>(texture, p.x, p.y, p.z); break;
    case CUBES: p = texCubemapLayered<float4>(texture, p.x, p.y, p.z, int(p.w)); break;
    case GATHER: p = tex2Dgather<float4>(texture, p.x, p.y, 2); break;
    case LEVEL: p = tex2DLod<float4>(texture, p.x, p.y, p.w); break;
    case INDEXED: p = tex1Dfetch<float4>(texture, int(p.x * 8)); break;
    case SIZES:
        asm("txq.width.b32 %0, [%2]; txq.height.b32 %1, [%2];" : "=r"(words[0]), "=r"(words[1]) : "l"(texture));
    }
}

struct Format {
    const char *name;
    cudaChannelFormatDesc channels;
    // Four bytes of texels.
    uint32_t random_word() const {
        float real = random_between(-4, 4);
        uint32_t bits = random_bits();
        if (channels.f != cudaChannelFormatKindFloat) return bits;
        if (channels.x == 32) memcpy(&bits, &real, 4);
        return channels.x == 32 ? bits : bits & 0xbfffbfff;
    }
    size_t bytes() const { return (channels.x + channels.y + channels.z + channels.w) / 8; }
};

void fill(cudaArray_t array, const Format &format) {
    cudaMemcpy3DParms copy = {};
    cudaArrayGetInfo(nullptr, &copy.extent, nullptr, array);
    auto &[width, height, depth] = copy.extent;
    height = std::max<size_t>(height, 1), depth = std::max<size_t>(depth, 1);
    std::vector<uint32_t> words(width * height * depth * format.bytes() / 4 + 1);
    for (auto &word : words) word = format.random_word();
    copy.srcPtr = make_cudaPitchedPtr(words.data(), width * format.bytes(), width, height);
    copy.dstArray = array, copy.kind = cudaMemcpyHostToDevice;
    cudaMemcpy3D(&copy);
}

cudaResourceDesc array(const Format &format, cudaExtent extent, unsigned flags = 0) {
    cudaResourceDesc resource = {cudaResourceTypeArray};
    cudaMalloc3DArray(&resource.res.array.array, &format.channels, extent, flags);
    fill(resource.res.array.array, format);
    return resource;
}

cudaTextureDesc sampler(int mode, int linear, int normalised, int fractions = 0) {
    auto address = cudaTextureAddressMode(mode);
    cudaTextureDesc sampler = {{address, address, address}, cudaTextureFilterMode(linear), cudaTextureReadMode(fractions)};
    sampler.borderColor[0] = -8, sampler.borderColor[1] = 0.3f, sampler.normalizedCoords = normalised;
    return sampler;
}

void check(const std::string &name, Fetch fetch, const cudaResourceDesc &resource, const cudaTextureDesc &sampler) {
    float reach = sampler.normalizedCoords ? 2 : 9;
    auto at = [&] { return random_between(-reach / 2, reach); };
    float4 *points = filled<float4>(POINTS, [&](size_t) { return float4{at(), at(), at(), random_between(0, 4)}; });
    cudaTextureObject_t texture = 0;
    if (!cudaCreateTextureObject(&texture, &resource, &sampler, nullptr)) sample<<<POINTS / 128, 128>>>(texture, fetch, points);
    report(name, points, POINTS);
    cudaDestroyTextureObject(texture);
}

__global__ void surfaces(cudaSurfaceObject_t plane, cudaSurfaceObject_t volume, cudaSurfaceObject_t layers, uint4 *out) {
    int x = int(threadIdx.x) - 2, y = int(threadIdx.y) - 1, z = blockIdx.x;
    uint4 &own = out[(z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x];
    own.x = surf2Dread<unsigned>(plane, 4 * x, y, cudaBoundaryModeClamp);
    own.y = surf3Dread<unsigned>(volume, 4 * x, y, z, cudaBoundaryModeZero);
    own.z = surf2DLayeredread<unsigned>(layers, 4 * x, y, z % 3, cudaBoundaryModeClamp);
    surf3Dwrite(own.x + 1, volume, 4 * x, y, z, cudaBoundaryModeZero);
    own.w = surf2Dread<unsigned short>(plane, 2 * x, y, cudaBoundaryModeZero);
}

__global__ void read_outside(cudaSurfaceObject_t plane, unsigned *out) { *out = surf2Dread<unsigned>(plane, 400, 0); }

int main() {
    const Format floats = {"f32", cudaCreateChannelDesc<float4>()}, words = {"u32", cudaCreateChannelDesc<unsigned>()};
    const Format fractions[] = {{"u8", cudaCreateChannelDesc<uchar4>()}, {"u16", cudaCreateChannelDesc<ushort2>()},
                                {"s16", cudaCreateChannelDesc<short4>()}, {"f16", cudaCreateChannelDescHalf4()}};
    for (int linear : {0, 1}) {
        std::string filter = linear ? "linear " : "point ";
        for (int mode = 0; mode < 4; mode++)
            for (int normalised : {0, 1}) {
                std::string name = filter + "mode " + to_string(mode) + (normalised ? " normalised " : " ");
                check(name + "line", LINE, array(floats, {7, 0, 0}), sampler(mode, linear, normalised));
                check(name + "plane", PLANE, array(floats, {7, 5, 0}), sampler(mode, linear, normalised));
                check(name + "volume", VOLUME, array(floats, {7, 5, 6}), sampler(mode, linear, normalised));
            }
        for (auto &format : fractions)
            check(filter + format.name, PLANE, array(format, {8, 6, 0}), sampler(3, linear, 0, format.name[0] != 'f'));
        check(filter + "lines", LINES, array(floats, {7, 0, 3}, cudaArrayLayered), sampler(1, linear, 0));
        check(filter + "planes", PLANES, array(floats, {7, 5, 3}, cudaArrayLayered), sampler(1, linear, 0));
        check(filter + "cube", CUBE, array(floats, {4, 4, 6}, cudaArrayCubemap), sampler(1, 0, 1));
        check(filter + "cubes", CUBES, array(floats, {4, 4, 12}, cudaArrayCubemap | cudaArrayLayered), sampler(1, 0, 1));
        check(filter + "integers", PLANE, array(words, {7, 5, 0}), sampler(1, linear, 0));

        cudaResourceDesc levels = {cudaResourceTypeMipmappedArray};
        cudaMallocMipmappedArray(&levels.res.mipmap.mipmap, &floats.channels, {16, 8, 0}, 4);
        for (cudaArray_t level; int index : {0, 1, 2, 3})
            cudaGetMipmappedArrayLevel(&level, levels.res.mipmap.mipmap, index), fill(level, floats);
        cudaTextureDesc blending = sampler(1, linear, 1);
        blending.mipmapFilterMode = blending.filterMode, blending.mipmapLevelBias = -0.3f, blending.maxMipmapLevelClamp = 2.6f;
        check(filter + "levels", LEVEL, levels, blending);
        check(filter + "sizes", SIZES, levels, blending);
    }
    check("gather", GATHER, array(floats, {7, 5, 0}, cudaArrayTextureGather), sampler(1, 0, 0));
    check("words as fractions", PLANE, array(words, {7, 5, 0}), sampler(1, 0, 0, 1));

    cudaResourceDesc memory = {cudaResourceTypeLinear};
    memory.res.linear = {filled<uint32_t>(1024, [&](size_t) { return floats.random_word(); }), floats.channels, 50 * 16};
    check("buffer", INDEXED, memory, sampler(1, 0, 0));
    memory.resType = cudaResourceTypePitch2D;
    memory.res.pitch2D.width = 7, memory.res.pitch2D.height = 5, memory.res.pitch2D.pitchInBytes = 256;
    check("pitched", PLANE, memory, sampler(1, 1, 0));

    const unsigned flag = cudaArraySurfaceLoadStore;
    cudaResourceDesc arrays[] = {array(words, {7, 5, 0}, flag), array(words, {7, 5, 3}, flag),
                                 array(words, {7, 5, 3}, flag | cudaArrayLayered)};
    cudaSurfaceObject_t objects[3];
    for (int i = 0; i < 3; i++) cudaCreateSurfaceObject(objects + i, arrays + i);
    uint4 *out = filled<uint4>(4 * 96, [](size_t) { return uint4{}; });
    for (const char *name : {"surfaces", "surfaces again"}) {
        surfaces<<<4, dim3(12, 8)>>>(objects[0], objects[1], objects[2], out);
        report(name, out, 4 * 96);
    }
    cudaMemcpy2DFromArray(out, 32, arrays[0].res.array.array, 4, 1, 20, 3, cudaMemcpyDefault);
    report("part of an array", out, 8);
    cudaMemcpy2DFromArray(out, 32, arrays[0].res.array.array, 12, 1, 20, 3, cudaMemcpyDefault);
    report("past an array's edge", out, 8);
    read_outside<<<1, 1>>>(objects[0], &out->x);
    report("outside a surface", out, 1);
}
