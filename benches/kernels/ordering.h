// Sorts and scans.
#pragma once

#include "kernels.h"

namespace kernels {

// Each block sorts its own keys.
__global__ void bitonic(unsigned *all) {
    __shared__ unsigned own[2 * BLOCK];
    unsigned t = threadIdx.x, *part = all + 2 * BLOCK * blockIdx.x;
    own[t] = part[t], own[t + BLOCK] = part[t + BLOCK];
    for (unsigned size = 2; size <= 2 * blockDim.x; size *= 2)
        for (unsigned distance = size / 2; distance > 0; distance /= 2) {
            __syncthreads();
            unsigned low = 2 * t - (t & (distance - 1)), a = own[low], b = own[low + distance];
            if ((a > b) == ((low & size) == 0)) own[low] = b, own[low + distance] = a;
        }
    __syncthreads();
    part[t] = own[t], part[t + BLOCK] = own[t + BLOCK];
}

// Merges sorted runs in pairs: each key finds its rank in the other run.
__global__ void merge_runs(const unsigned *from, unsigned *to, int run) {
    int i = thread_number(), start = i & -run, other = start ^ run, low = 0, high = run;
    unsigned key = from[i];
    while (low < high) {
        int middle = (low + high) / 2;
        unsigned rival = from[other + middle];
        if (rival < key || (rival == key && other < start))
            low = middle + 1;
        else
            high = middle;
    }
    to[min(start, other) + i - start + low] = key;
}

// Each block sorts its keys by their low byte, one bit at a time.
__global__ void radix_split(unsigned *all) {
    __shared__ unsigned moved[BLOCK], counts[BLOCK / 32];
    unsigned key = all[thread_number()], lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (int bit = 0; bit < 8; bit++) {
        unsigned set = key >> bit & 1, votes = __ballot_sync(~0u, set);
        if (lane == 0) counts[warp] = __popc(votes);
        __syncthreads();
        unsigned before = __popc(votes & ((1u << lane) - 1)), total = 0;
        for (unsigned w = 0; w < BLOCK / 32; w++) before += w < warp ? counts[w] : 0, total += counts[w];
        moved[set ? BLOCK - total + before : threadIdx.x - before] = key;
        __syncthreads();
        key = moved[threadIdx.x];
    }
    all[thread_number()] = key;
}

// Each thread sorts a few keys in its local memory.
__global__ void insertion(unsigned *all, int count) {
    unsigned own[32];
    int threads = gridDim.x * blockDim.x;
    for (int i = 0; i < count; i++) {
        unsigned key = all[i * threads + thread_number()];
        int at = i;
        for (; at > 0 && own[at - 1] > key; at--) own[at] = own[at - 1];
        own[at] = key;
    }
    for (int i = 0; i < count; i++) all[i * threads + thread_number()] = own[i];
}

// Each block scans its own values, up and down a tree.
template <bool PADDED> __global__ void scan_tree(unsigned *all) {
    __shared__ unsigned sums[2 * BLOCK + 16];
    auto at = [&](int i) -> unsigned & { return sums[PADDED ? i + (i >> 5) : i]; };
    int t = threadIdx.x, step = 1;
    unsigned *part = all + 2 * BLOCK * blockIdx.x;
    at(t) = part[t], at(t + BLOCK) = part[t + BLOCK];
    for (int active = blockDim.x; active > 0; active /= 2, step *= 2) {
        __syncthreads();
        if (t < active) at(step * (2 * t + 2) - 1) += at(step * (2 * t + 1) - 1);
    }
    if (t == 0) at(2 * BLOCK - 1) = 0;
    for (int active = 1; active <= blockDim.x; active *= 2) {
        step /= 2;
        __syncthreads();
        if (t < active) {
            unsigned &left = at(step * (2 * t + 1) - 1), &right = at(step * (2 * t + 2) - 1), old = left;
            left = right, right += old;
        }
    }
    __syncthreads();
    part[t] = at(t), part[t + BLOCK] = at(t + BLOCK);
}

__device__ inline unsigned warp_scan(unsigned x) {
    for (int distance = 1; distance < 32; distance *= 2) {
        unsigned lower = __shfl_up_sync(~0u, x, distance);
        if (threadIdx.x % 32 >= distance) x += lower;
    }
    return x;
}

// The sum of `x` over this thread and those before it in the block.
__device__ inline unsigned block_scan(unsigned x) {
    __shared__ unsigned totals[32];
    x = warp_scan(x);
    if (threadIdx.x % 32 == 31) totals[threadIdx.x / 32] = x;
    __syncthreads();
    if (threadIdx.x < 32) totals[threadIdx.x] = warp_scan(totals[threadIdx.x]);
    __syncthreads();
    return x + (threadIdx.x >= 32 ? totals[threadIdx.x / 32 - 1] : 0);
}

__global__ void scan_shuffles(uint4 *all) {
    uint4 own = all[thread_number()];
    own.y += own.x, own.z += own.y, own.w += own.z;
    unsigned before = block_scan(own.w) - own.w;
    all[thread_number()] = {own.x + before, own.y + before, own.z + before, own.w + before};
}

// Keeps the odd keys. Each block takes its share of the output with an atomic.
__global__ void compact(const unsigned *from, unsigned *to, unsigned *kept) {
    __shared__ unsigned first;
    unsigned key = from[thread_number()], rank = block_scan(key & 1);
    if (threadIdx.x == blockDim.x - 1) first = atomicAdd(kept, rank);
    __syncthreads();
    if (key & 1) to[first + rank - 1] = key;
}

inline void add_ordering() {
    auto in_place = [](void (*kernel)(unsigned *), int n, int per_block) {
        return [=] { kernel<<<n / per_block, BLOCK>>>(Device<unsigned>(keys(n))); };
    };
    programs["sort_bitonic"] = in_place(bitonic, 1 << 18, 2 * BLOCK);
    programs["sort_radix"] = in_place(radix_split, 1 << 18, BLOCK);
    programs["scan_conflicting"] = in_place(scan_tree<false>, 1 << 20, 2 * BLOCK);
    programs["scan_padded"] = in_place(scan_tree<true>, 1 << 20, 2 * BLOCK);
    programs["sort_merge"] = [] {
        constexpr int N = 1 << 16;
        Device<unsigned> a(keys(N)), b(N);
        for (int run = 1; run < N; run *= 2, a.swap(b)) merge_runs<<<N / BLOCK, BLOCK>>>(a, b, run);
    };
    programs["sort_insertion"] = [] {
        insertion<<<128, BLOCK>>>(Device<unsigned>(keys(128 * BLOCK * 24)), 24);
    };
    programs["scan_shuffles"] = [] {
        constexpr int N = 4 << 20;
        Device<unsigned> all(keys(N));
        scan_shuffles<<<N / 4 / BLOCK, BLOCK>>>((uint4 *)(unsigned *)all);
    };
    programs["compact"] = [] {
        constexpr int N = 2 << 20;
        Device<unsigned> from(keys(N)), to(N), kept(Host<unsigned>(1));
        compact<<<N / BLOCK, BLOCK>>>(from, to, kept);
    };
}

}  // namespace kernels
