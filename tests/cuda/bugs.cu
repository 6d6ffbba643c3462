// Small programs with one planted bug each. `bugs NAME` has the bug, and `bugs NAME fixed` is its corrected twin.
// A comment `// check: NAME` marks the line to be blamed, or `// check on host: NAME` a call from the host.
#include <cuda_pipeline.h>

#include <cstdio>
#include <cuda/atomic>
#include <map>
#include <string>

constexpr int N = 128;
constexpr unsigned ALL = 0xffffffff;

// `in` holds 0 to N - 1, `zeros` holds N zeros, and nothing has written `raw`.
struct Buffers {
    int *in, *out, *zeros, *raw;
    int bug;
};

std::map<std::string, void (*)(Buffers)> cases;

#define HOST(name) \
    void name(Buffers); \
    bool name##_is_listed = (cases[#name] = name); \
    void name(Buffers b)

#define KERNEL(name, blocks, threads, dynamic) \
    __device__ __forceinline__ void name##_body(Buffers, int, int); \
    __global__ void name##_kernel(Buffers b) { name##_body(b, threadIdx.x, blockIdx.x * blockDim.x + threadIdx.x); } \
    HOST(name) { name##_kernel<<<blocks, threads, dynamic>>>(b); } \
    __device__ __forceinline__ void name##_body(Buffers b, int t, int i)

__constant__ int table[8] = {1, 2, 3, 4, 5, 6, 7, 8};
__device__ int counts[8];
extern __shared__ int dynamic[];

KERNEL(read_past_end, 1, N, 0) {
    b.out[t] = b.in[t + b.bug];  // memory: read_past_end
}
KERNEL(write_past_end, 3, 64, 0) {
    if (i < N + b.bug) b.out[i] = i;  // memory: write_past_end
}
KERNEL(read_before_start, 1, N, 0) {
    b.out[t] = b.in[t - b.bug];  // memory: read_before_start
}
KERNEL(one_byte_past_end, 1, 1, 0) {
    ((char *)b.out)[4 * N - 1 + b.bug] = 1;  // memory: one_byte_past_end
}
KERNEL(vector_past_end, 1, N / 4, 0) {
    int4 four = ((int4 *)b.in)[t + b.bug];  // memory: vector_past_end
    b.out[t] = four.x + four.y + four.z + four.w;
}
KERNEL(gather_past_end, 1, N, 0) {
    b.out[t] = b.in[b.in[t] * 7 % (N + 9 * b.bug)];  // memory: gather_past_end
}
KERNEL(atomic_past_end, 1, N, 0) {
    atomicAdd(b.zeros + t + b.bug, 1);  // memory: atomic_past_end
}
KERNEL(null_pointer, 1, 1, 0) {
    *(b.bug ? *(int **)b.zeros : b.out) = 1;  // memory: null_pointer
}
KERNEL(misaligned, 1, 1, 0) {
    *b.out = *(int *)((char *)b.in + 4 + b.bug);  // memory: misaligned
}
KERNEL(shared_past_end, 1, 32, 0) {
    __shared__ int cells[32];
    cells[t] = t, __syncthreads();
    b.out[t] = cells[t + b.bug];  // memory: shared_past_end
}
KERNEL(shared_into_neighbour, 1, 32, 0) {
    __shared__ int first[32], second[32];
    first[t] = t, second[t] = 2 * t, __syncthreads();
    b.out[t] = first[t + b.bug] + second[31 - t];  // memory: shared_into_neighbour
}
KERNEL(shared_before_start, 1, 32, 0) {
    __shared__ int cells[32];
    cells[t] = t, __syncthreads();
    b.out[t] = cells[t - b.bug];  // memory: shared_before_start
}
KERNEL(dynamic_shared_too_small, 1, 32, 128 - 4 * b.bug) {
    dynamic[t] = t;  // memory: dynamic_shared_too_small
}
KERNEL(local_past_end, 1, 8, 0) {
    int own[8];
    for (int k = 0; k < 8; k++) own[k] = b.in[k] * t;
    b.out[t] = own[b.in[t] + b.bug];  // memory: local_past_end
}
KERNEL(constant_past_end, 1, 8, 0) {
    b.out[t] = table[t + b.bug];  // memory: constant_past_end
}
KERNEL(variable_past_end, 1, 8, 0) {
    counts[t + b.bug] = t;  // memory: variable_past_end
}
KERNEL(heap_past_end, 1, 1, 0) {
    volatile int *block = (int *)malloc(12);
    block[2 + b.bug] = 1;  // memory: heap_past_end
    free((void *)block);
}
__global__ void increment(int *to, const int *from) {
    to[threadIdx.x] = from[threadIdx.x] + 1;  // memory: use_after_free, init: half_copied
}
HOST(use_after_free) {
    int *stale, *fresh;
    cudaMalloc(&stale, 4 * N), cudaMemset(stale, 0, 4 * N), cudaFree(stale);
    cudaMalloc(&fresh, 4 * N), cudaMemset(fresh, 0, 4 * N);
    increment<<<1, N>>>(b.out, b.bug ? stale : fresh), cudaFree(fresh);
}
HOST(double_free) {
    int *buffer;
    cudaMalloc(&buffer, 4);
    for (int k = 0; k <= b.bug; k++) cudaFree(buffer);  // memory on host: double_free
}
HOST(free_inside) {
    int *buffer;
    cudaMalloc(&buffer, 64), cudaFree(buffer + b.bug);  // memory on host: free_inside
}
HOST(copy_too_long) {
    int host[N + 1];
    cudaMemcpy(host, b.in, 4 * (N + b.bug), cudaMemcpyDeviceToHost);  // memory on host: copy_too_long
}

KERNEL(sum_into_raw, 1, N, 0) {
    (b.bug ? b.raw : b.zeros)[t] += t;  // init: sum_into_raw
}
KERNEL(copy_of_raw, 1, N, 0) {
    b.out[t] = (b.bug ? b.raw : b.in)[t];  // init: copy_of_raw
}
KERNEL(counter_not_cleared, 1, N, 0) {
    atomicAdd(b.bug ? b.raw : b.zeros, 1);  // init: counter_not_cleared
}
HOST(half_copied) {
    cudaMemcpy(b.raw, b.in, 4 * N - b.bug, cudaMemcpyDeviceToDevice);
    increment<<<1, N>>>(b.out, b.raw);
}
KERNEL(shared_partly_written, 2, 32, 0) {
    __shared__ int cells[32];
    if (t < 32 - b.bug * int(blockIdx.x)) cells[t] = t;
    __syncthreads();
    b.out[i] = 2 * cells[31 - t];  // init: shared_partly_written
}
KERNEL(shared_bins_not_cleared, 1, 32, 0) {
    __shared__ int bins[4];
    if (t < 4 && !b.bug) bins[t] = 0;
    __syncthreads();
    atomicAdd(bins + t % 4, 1);  // init: shared_bins_not_cleared
}
KERNEL(shared_sum_not_cleared, 1, 32, 0) {
    __shared__ int sums[32];
    if (!b.bug) sums[t] = 0;
    __syncthreads();
    sums[t] += b.in[t];  // init: shared_sum_not_cleared
    __syncthreads(), b.out[t] = sums[31 - t];
}
KERNEL(branch_on_unwritten, 1, 32, 0) {
    __shared__ int flags[32];
    if (t >= b.bug) flags[t] = t;
    __syncthreads();
    if (__shfl_xor_sync(ALL, flags[31 - t], 1) > 9) atomicAdd(b.zeros, 1);  // init: branch_on_unwritten
}
struct alignas(8) Padded {
    char tag;
    int value;
};
KERNEL(member_not_written, 1, 1, 0) {
    auto *items = (Padded *)b.raw;
    ((volatile Padded *)items)->tag = 1;
    if (!b.bug) ((volatile Padded *)items)->value = 2;
    __syncthreads();
    *(Padded *)b.out = *items;
    __syncthreads();
    b.zeros[0] = 3 * items->value;  // init: member_not_written
}

KERNEL(read_without_barrier, 1, N, 0) {
    __shared__ int cells[N];
    cells[t] = 0, __syncthreads(), cells[t] = t;
    if (!b.bug) __syncthreads();
    b.out[t] = cells[N - 1 - t];  // race: read_without_barrier
}
KERNEL(overwrite_without_barrier, 1, N, 0) {
    __shared__ int cells[N];
    cells[t] = t, __syncthreads();
    b.out[t] = cells[(t + 32) % N];
    if (!b.bug) __syncthreads();
    cells[t] = b.in[t] + 1;  // race: overwrite_without_barrier
    __syncthreads(), b.zeros[t] = cells[t ^ 1];
}
KERNEL(overwrite_after_many_reads, 1, N, 0) {
    __shared__ int cells[2 * N];
    cells[t] = t, cells[N + t] = t, __syncthreads();
    int sum = cells[(t + 32) % N];
    for (int turn = 0; turn < 20000; turn++) sum += cells[N + b.in[turn % N]];
    if (!b.bug) __syncthreads();
    if (t >= N - 32) cells[t] = sum;  // race: overwrite_after_many_reads
    __syncthreads(), b.out[t] = sum + cells[t];
}
KERNEL(overwrite_without_syncwarp, 1, 32, 0) {
    __shared__ int cells[32];
    cells[t] = t, __syncthreads();
    b.out[t] = cells[t ^ 1];
    if (!b.bug) __syncwarp();
    cells[t] = b.in[t] + 1;  // race: overwrite_without_syncwarp
    __syncthreads(), b.zeros[t] = cells[t ^ 2];
}
KERNEL(lanes_without_syncwarp, 1, 32, 0) {
    __shared__ int cells[32];
    cells[t] = t;
    if (!b.bug) __syncwarp();
    b.out[t] = cells[t ^ 1];  // race: lanes_without_syncwarp
}
KERNEL(shuffle_for_syncwarp, 1, 32, 0) {
    __shared__ int cells[32];
    cells[t] = t;
    int other = __shfl_xor_sync(ALL, t, 1);
    if (!b.bug) __syncwarp();
    b.out[t] = cells[other];  // race: shuffle_for_syncwarp
}
KERNEL(syncwarp_for_half, 1, 32, 0) {
    __shared__ int cells[32];
    cells[t] = t, __syncwarp(t < 16 ? 0xffff : 0xffff0000);
    b.out[t] = cells[t ^ (b.bug ? 16 : 8)];  // race: syncwarp_for_half
}
KERNEL(all_write_one_cell, 1, 32, 0) {
    b.out[0] = b.bug * t;  // race: all_write_one_cell
}
KERNEL(count_without_atomic, 4, 1, 0) {
    if (b.bug) b.zeros[0]++;  // race: count_without_atomic
    else atomicAdd(b.zeros, 1);
}
KERNEL(stencil_in_place, 4, 32, 0) {
    int left = b.in[max(i / 32 * 32 - 1, 0)];  // race: stencil_in_place
    __syncthreads();
    (b.bug ? b.in : b.out)[i] = left + 1;
}
KERNEL(atomic_of_too_small_a_scope, 2, 32, 0) {
    if (b.bug) atomicAdd_block(b.zeros, 1);  // race: atomic_of_too_small_a_scope
    else atomicAdd(b.zeros + 1, 1);
}
KERNEL(clear_beside_atomics, 1, N, 0) {
    __shared__ int sum;
    if (t == 0) sum = 0;
    if (!b.bug) __syncthreads();
    atomicAdd(&sum, t);  // race: clear_beside_atomics
}
KERNEL(flag_without_fence, 2, 1, 0) {
    if (blockIdx.x == 0) {
        b.out[0] = 7;
        if (b.bug) __threadfence_block();
        else __threadfence();
        atomicExch(b.zeros, 1);
    } else {
        while (!atomicAdd(b.zeros, 0)) {}
        __threadfence();
        b.out[1] = b.out[0];  // race: flag_without_fence
    }
}
KERNEL(relaxed_flag, 2, 1, 0) {
    cuda::atomic_ref<int, cuda::thread_scope_device> flag(*b.zeros);
    if (blockIdx.x == 0) {
        b.out[0] = 7;
        b.bug ? flag.store(1, cuda::memory_order_relaxed) : flag.store(1, cuda::memory_order_release);
    } else {
        while (!flag.load(cuda::memory_order_acquire)) {}
        b.out[1] = b.out[0];  // race: relaxed_flag
    }
}
KERNEL(lock_released_early, 4, 64, 0) {
    if (t % 32) return;
    while (atomicCAS(b.zeros, 0, 1)) {}
    __threadfence();
    if (b.bug) atomicExch(b.zeros, 0);
    b.zeros[1] += i + 1;  // race: lock_released_early
    __threadfence();
    if (!b.bug) atomicExch(b.zeros, 0);
}
KERNEL(last_block_without_barrier, 2, 64, 0) {
    __shared__ bool is_last;
    b.out[i] = i;
    if (!b.bug) __syncthreads();
    if (t == 0) __threadfence(), is_last = atomicAdd(b.zeros, 1) == 1;
    __syncthreads();
    if (is_last) b.raw[t] = b.out[t] + b.out[64 + t];  // race: last_block_without_barrier
}
KERNEL(copy_without_wait, 1, 32, 0) {
    __shared__ int cells[32];
    __pipeline_memcpy_async(cells + t, b.in + t, 4), __pipeline_commit();
    if (!b.bug) __pipeline_wait_prior(0);
    __syncthreads();
    b.out[t] = cells[31 - t];  // race: copy_without_wait
}
KERNEL(named_barrier_for_others, 1, 96, 0) {
    __shared__ int cell;
    if (t == 0) cell = b.in[5];
    if (t / 32 != 2 - 2 * b.bug) asm volatile("bar.sync 1, 64;" ::: "memory");
    if (t == 32) *b.out = cell;  // race: named_barrier_for_others
}

KERNEL(barrier_for_some_warps, 1, N, 0) {
    if (t < N - 32 * b.bug) __syncthreads();  // sync: barrier_for_some_warps
    b.out[t] = t;
}
KERNEL(barrier_for_some_lanes, 1, 32, 0) {
    if (t < 32 - b.bug) __syncthreads();  // sync: barrier_for_some_lanes
    b.out[t] = t;
}
KERNEL(barrier_in_each_branch, 1, 64, 0) {
    if (t < 64 - 32 * b.bug) {
        b.out[t] = 1, __syncthreads(), b.raw[t] = 2;
    } else {
        atomicAdd(b.zeros, 1), __syncthreads(), atomicAdd(b.zeros + 1, 1);  // sync: barrier_in_each_branch
    }
}
KERNEL(barrier_in_uneven_loop, 1, 64, 0) {
    if (t >= 60) return;
    for (int k = 0; k < b.in[2] + b.bug * (t / 32); k++) __syncthreads();  // sync: barrier_in_uneven_loop
    b.out[t] = t;
}
KERNEL(mask_without_self, 1, 32, 0) {
    b.out[t] = __shfl_sync(ALL >> b.bug, t, 0);  // sync: mask_without_self
}
KERNEL(mask_with_absent_lanes, 1, 32, 0) {
    int value = t;
    if (t < 16) value = __shfl_sync(b.bug ? ALL : 0xffff, t, 0);  // sync: mask_with_absent_lanes
    b.out[t] = value;
}
KERNEL(barrier_that_never_fills, 1, 64, 0) {
    asm volatile("bar.sync %0, 64;" ::"r"(1 + b.bug * (t / 32)));  // sync: barrier_that_never_fills
}

// These have no bug. The first five must have no finding, and the others show what the limits and the seed do.
KERNEL(bit_fields, 1, N, 0) {
    struct Fields { unsigned low : 3, high : 9; };
    ((Fields *)b.raw)[t].high = t;
}
KERNEL(load_past_tile, 1, 32, 0) {
    __shared__ volatile int tile[33];
    tile[t] = t, __syncthreads();
    int next = tile[t + 1], bound = b.in[31];
    b.out[t] = t < bound && next > 7 ? next : 0;
}
KERNEL(scan_of_padding, 1, 32, 0) {
    __shared__ int cells[36];
    cells[t] = t, __syncthreads();
    if (t < 3)
        for (int k = 12 * t + 1; k < 12 * t + 12; k++) cells[k] += cells[k - 1];
    __syncthreads(), b.out[t] = cells[t];
}
KERNEL(shuffle_of_padding, 1, 32, 0) {
    __shared__ int cells[32];
    if (t < 20) cells[t] = t;
    __syncthreads();
    int own = cells[t], before = __shfl_up_sync(ALL, own, 1);
    if (t < 20) b.out[t] = own + before;
}
KERNEL(fence_before_barrier, 2, 64, 0) {
    __shared__ bool is_last;
    b.out[i] = i, __threadfence(), __syncthreads();
    if (t == 0) is_last = atomicAdd(b.zeros, 1) == 1;
    __syncthreads();
    if (is_last) b.raw[t] = b.out[t] + b.out[64 + t];
}
KERNEL(endless, 1, 64, 0) {
    for (volatile int *flag = b.zeros; !*flag;) b.out[t]++;
}
HOST(short_then_endless) {
    increment<<<1, N>>>(b.out, b.in), cudaDeviceSynchronize(), puts("started"), fflush(stdout), endless(b);
}
HOST(bare_exit) {
    increment<<<1, N>>>(b.out, b.in), cudaDeviceSynchronize(), _Exit(0);
}
KERNEL(order, 4, 64, 0) {
    if (t % 32 == 0) printf("%d ", i / 32);
}

int main(int argc, char **argv) {
    int numbers[N];
    for (int i = 0; i < N; i++) numbers[i] = i;
    Buffers b = {};
    for (int **buffer : {&b.in, &b.out, &b.zeros, &b.raw}) cudaMalloc(buffer, sizeof numbers);
    cudaMemcpy(b.in, numbers, sizeof numbers, cudaMemcpyHostToDevice), cudaMemset(b.zeros, 0, sizeof numbers);
    b.bug = argc < 3, cases.at(argv[1])(b), cudaDeviceSynchronize();
    for (int *buffer : {b.in, b.out, b.zeros}) cudaFree(buffer);
}
