// Tensor copies, `wgmma`, clusters, and the `wmma` shapes whose elements are smaller than a byte.
#include <cuda.h>
#include <dlfcn.h>
#include <mma.h>

#include "digest.h"

using std::to_string;
constexpr int TILE_WORDS = 4096;

__device__ unsigned shared(const void *pointer) { return __cvta_generic_to_shared(pointer); }

__device__ void wait_for(uint64_t *barrier) {
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], 0; @!done bra again; }" ::"r"(
                     shared(barrier))
                 : "memory");
}

// Shows what a copy of so many bytes leaves in shared memory. `load` gets the addresses of the tile and the barrier.
template <class Load> __device__ unsigned show_tile(unsigned bytes, uint32_t *out, Load load) {
    __shared__ alignas(1024) uint32_t tile[TILE_WORDS];
    __shared__ uint64_t barrier;
    for (int i = threadIdx.x; i < TILE_WORDS; i += blockDim.x) tile[i] = 7;
    if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared(&barrier)));
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared(&barrier)), "r"(bytes) : "memory");
        load(shared(tile), shared(&barrier));
    }
    wait_for(&barrier);
    for (int i = threadIdx.x; i < TILE_WORDS; i += blockDim.x) out[i] = tile[i];
    return shared(tile);
}

#define LOAD_TENSOR(rank) "cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes"

__device__ unsigned show_box(const CUtensorMap *map, int x, int y, unsigned bytes, uint32_t *out) {
    return show_tile(bytes, out, [&](unsigned tile, unsigned barrier) {
        asm volatile(LOAD_TENSOR("2d") " [%0], [%1, {%2, %3}], [%4];" ::"r"(tile), "l"(map), "r"(x), "r"(y), "r"(barrier) : "memory");
    });
}

// Shows a box, and if it `adds`, adds it to the tensor eight rows further down.
__global__ void move_box(const __grid_constant__ CUtensorMap map, int x, int y, unsigned bytes, bool adds, uint32_t *out) {
    unsigned tile = show_box(&map, x, y, bytes, out);
    if (threadIdx.x == 0 && adds)
        asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {%1, %2}], [%3];"
                     "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(&map),
                     "r"(max(x, 0)), "r"(y + 8), "r"(tile)
                     : "memory");
}

__global__ void show_pixels(const __grid_constant__ CUtensorMap map, int4 at, ushort2 offsets, unsigned bytes, uint32_t *out) {
    show_tile(bytes, out, [&](unsigned tile, unsigned barrier) {
        asm volatile(LOAD_TENSOR("4d.im2col") " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(tile), "l"(&map), "r"(at.x),
                     "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier), "h"(offsets.x), "h"(offsets.y)
                     : "memory");
    });
}

__global__ void show_slice(const __grid_constant__ CUtensorMap map, int rank, int x, unsigned bytes, uint32_t *out) {
    show_tile(bytes, out, [&](unsigned tile, unsigned barrier) {
        if (rank == 3) asm volatile(LOAD_TENSOR("3d") " [%0], [%1, {%2, 1, 1}], [%3];" ::"r"(tile), "l"(&map), "r"(x), "r"(barrier) : "memory");
        else asm volatile(LOAD_TENSOR("4d") " [%0], [%1, {%2, 1, 1, 0}], [%3];" ::"r"(tile), "l"(&map), "r"(x), "r"(barrier) : "memory");
    });
}

// One warp makes a map of doubles from nothing, and uses it.
__global__ void make_map(const void *tensor, CUtensorMap *map, uint32_t *out) {
    __shared__ alignas(128) uint32_t draft[32];
    draft[threadIdx.x] = 0;
    __syncwarp();
#define REPLACE(field, type, value) "tensormap.replace.tile." #field ".shared::cta.b1024." #type " [%0], " value ";"
    if (threadIdx.x == 0)
        asm volatile(REPLACE(global_address, b64, "%1") REPLACE(rank, b32, "1") REPLACE(elemtype, b32, "9")
                     REPLACE(global_dim, b32, "0, 30") REPLACE(global_dim, b32, "1, 20") REPLACE(global_stride, b64, "0, 256")
                     REPLACE(box_dim, b32, "0, 8") REPLACE(box_dim, b32, "1, 10") REPLACE(element_stride, b32, "0, 1")
                     REPLACE(element_stride, b32, "1, 2") REPLACE(interleave_layout, b32, "0") REPLACE(swizzle_mode, b32, "2")
                     REPLACE(fill_mode, b32, "1") ::"r"(shared(draft)), "l"(tensor)
                     : "memory");
    __syncwarp();
    asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;"
                 "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map), "r"(shared(draft))
                 : "memory");
    show_box(map, 26, 13, 8 * 8 * 5, out);
}

#define DRIVER(name) ((decltype(&name))dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))

__device__ void share(__half *tile, const __half *halves) {
    for (int i = threadIdx.x; i < 4 * TILE_WORDS; i += blockDim.x) tile[i] = halves[i];
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
}

template <int TRANSPOSED> __global__ void group_product(const __half *halves, uint64_t layout, float *out) {
    __shared__ alignas(1024) __half tile[4 * TILE_WORDS];
    share(tile, halves);
    uint64_t a = layout | shared(tile) >> 4, b = a + 1024;
    float *d = out + 8 * threadIdx.x;
    asm volatile("wgmma.fence.sync.aligned;"
                 "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, 0, 1, -1, %10, %10;"
                 "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
                 : "l"(a), "l"(b), "n"(TRANSPOSED)
                 : "memory");
}

// A is sparse. Each four bits of metadata choose two of four elements.
template <int TRANSPOSED> __global__ void sparse_product(const __half *halves, uint64_t layout, float *out) {
    __shared__ alignas(1024) __half tile[4 * TILE_WORDS];
    share(tile, halves);
    uint64_t a = layout | shared(tile) >> 4, b = a + 1024;
    uint32_t metadata = 0;
    for (int i = 0; i < 8; i++) metadata |= (0xed9c84 >> (threadIdx.x * (i + 3) + i) % 6 * 4 & 15) << 4 * i;
    float *d = out + 8 * threadIdx.x;
    asm volatile("wgmma.fence.sync.aligned;"
                 "wgmma.mma_async.sp.sync.aligned.m64n16k32.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, %10, %11, 0, -1, 1, %11, %11;"
                 "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
                 : "l"(a), "l"(b), "r"(metadata), "n"(TRANSPOSED)
                 : "memory");
}

// Each block adds to the next block of its cluster, and some threads leave before the second barrier.
__global__ void __cluster_dims__(2, 2) pass_on(uint32_t *values) {
    __shared__ unsigned cells[80];
    uint32_t &own = values[(blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x];
    cells[threadIdx.x] = own;
    __cluster_barrier_arrive(), __cluster_barrier_wait();
    atomicAdd((unsigned *)__cluster_map_shared_rank(cells + threadIdx.x / 2, (__clusterRelativeBlockRank() + 1) % 4), own);
    if (threadIdx.x >= 64) return;
    __cluster_barrier_arrive(), __cluster_barrier_wait();
    own = cells[threadIdx.x] + __clusterIdx().x;
}

template <class Element, int K> __global__ void small_product(const uint32_t *bits, int *out) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 8, 8, K, Element, row_major> a;
    fragment<matrix_b, 8, 8, K, Element, col_major> b;
    fragment<accumulator, 8, 8, K, int> sums;
    load_matrix_sync(a, bits, 2 * K), load_matrix_sync(b, bits + 256, K), fill_fragment(sums, 3);
    if constexpr (K == 128) bmma_sync(sums, a, b, sums);
    else mma_sync(sums, a, b, sums);
    store_matrix_sync(out, sums, 8, mem_col_major);
}

int main() {
    auto random = [](size_t) { return random_bits(); };
    uint32_t *tensor = filled<uint32_t>(64 * 40, random), *out = filled<uint32_t>(TILE_WORDS, random);
    for (int swizzle = 0; swizzle < 4; swizzle++)
        for (auto [x, y] : {int2{4, 3}, int2{-4, -2}, int2{60, 30}})
            for (unsigned width : {4u, 4u << swizzle}) {
                CUtensorMap map;
                cuuint64_t sizes[] = {62, 36}, pitch = 256;
                cuuint32_t box[] = {width, 12}, steps[] = {1, 2};
                DRIVER(cuTensorMapEncodeTiled)(&map, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2, tensor, sizes, &pitch, box, steps, {}, CUtensorMapSwizzle(swizzle), {}, {});
                move_box<<<1, 64>>>(map, x, y, 24 * width, true, out);
                std::string name = "swizzle " + to_string(swizzle) + " width " + to_string(width) + " at " + to_string(x);
                report("box with " + name, out, TILE_WORDS), report("sum with " + name, tensor, 64 * 40);
            }

    CUtensorMap map;
    cuuint64_t sizes[] = {8, 7, 5, 4}, strides[] = {32, 256, 1536};
    cuuint32_t box[] = {8, 7}, ones[] = {1, 1};
    DRIVER(cuTensorMapEncodeTiled)(&map, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 2, out, sizes, strides, box, ones, {}, {}, {}, {});
    const uint32_t edges[] = {0x3f801000, 0x3f803000, 0xbf801000, 0x00001800, 0x7f7fffff, 0x7f800001, 0xffc12345, 0x7f800000};
    DRIVER(cuTensorMapReplaceAddress)(&map, filled<uint32_t>(56, [&](size_t i) { return i < 8 ? edges[i] : random_bits(); }));
    move_box<<<1, 64>>>(map, 0, 0, 56 * 4, false, out);
    report("tf32", out, 56);

    for (unsigned step : {1, 2})
        for (int4 at : {int4{0, -1, -2, 0}, int4{4, 3, 2, 2}}) {
            int lower[] = {-1, -2}, upper[] = {-1, 0};
            cuuint32_t steps[] = {1, step, step, 1};
            DRIVER(cuTensorMapEncodeIm2col)(&map, CU_TENSOR_MAP_DATA_TYPE_UINT32, 4, tensor, sizes, strides, lower, upper, 8, 60, steps, {}, {}, {}, {});
            show_pixels<<<1, 64>>>(map, at, {2, 1}, 60 * 32, out);
            report("pixels with step " + to_string(step) + " from image " + to_string(at.w), out, 512);
        }

    for (int rank : {4, 3})
        for (unsigned interleave : {1, 2}) {
            cuuint64_t sizes[] = {8, 4, 3, 2}, strides[] = {256, 1024, 4096};
            cuuint32_t box[] = {4, 2, 2, 2}, steps[] = {interleave, 1, 1, 1};
            DRIVER(cuTensorMapEncodeTiled)(&map, CU_TENSOR_MAP_DATA_TYPE_UINT32, rank, tensor, sizes, strides, box, steps,
                                           CUtensorMapInterleave(interleave), CUtensorMapSwizzle(interleave == 1 ? 3 : 1), {}, {});
            show_slice<<<1, 64>>>(map, rank, 6, rank == 3 ? 128 : 256, out);
            report("interleave " + to_string(interleave) + " with rank " + to_string(rank), out, 256);
        }

    make_map<<<1, 32>>>(tensor, filled<CUtensorMap>(1, [](size_t) { return CUtensorMap{}; }), out);
    report("a map made on the device", out, 256);

    __half *halves = filled<__half>(4 * TILE_WORDS, [](size_t) { return __half(float(random_bits() % 9) - 4); });
    float *sums = filled<float>(8 * 128, [](size_t i) { return float(i); });
    for (uint64_t swizzle = 0; swizzle < 4; swizzle++)
        for (uint64_t start : {0, 3}) {
            int number = 0;
            for (auto kernel : {group_product<0>, group_product<1>, sparse_product<0>, sparse_product<1>}) {
                kernel<<<1, 128>>>(halves, swizzle << 62 | start << 49 | 64ull << 32 | 128 << 16 | start << 3, sums);
                report("product " + to_string(number++) + " with swizzle " + to_string(swizzle) + " from row " + to_string(start), sums, 8 * 128);
            }
        }

    pass_on<<<dim3(6, 2), 80>>>(out);
    report("cluster", out, TILE_WORDS);
    pass_on<<<dim3(3, 2), 80>>>(out);
    report("a grid of half clusters", out, 0);

    namespace precision = nvcuda::wmma::experimental::precision;
    small_product<precision::s4, 32><<<1, 32>>>(tensor, (int *)out);
    report("four bits", out, 64);
    small_product<precision::b1, 128><<<1, 32>>>(tensor, (int *)out);
    report("one bit", out, 64);
}
