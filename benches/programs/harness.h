// What every benchmark shares: buffers, input generation, the command line and the self-check.
//
//     PROGRAM small|medium|large gpu|cpu|check
//
// `gpu` and `cpu` run one version and print a digest of its result, so that a timed process does
// nothing else. `check` runs both and fails unless they agree.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#define CUDA(call) bench::require((call), #call, __FILE__, __LINE__)

namespace bench {

inline void require(cudaError_t status, const char *call, const char *file, int line) {
    if (status == cudaSuccess) return;
    fprintf(stderr, "%s:%d: %s: %s\n", file, line, call, cudaGetErrorString(status));
    exit(1);
}

// Bytes in host and device buffers. What a process holds beyond the peak is the simulator's.
inline size_t live_bytes, peak_bytes;

inline void count_allocation(size_t bytes) {
    live_bytes += bytes;
    peak_bytes = std::max(peak_bytes, live_bytes);
}

template <class T> struct CountingAllocator {
    using value_type = T;
    T *allocate(size_t count) {
        count_allocation(count * sizeof(T));
        return std::allocator<T>().allocate(count);
    }
    void deallocate(T *data, size_t count) {
        live_bytes -= count * sizeof(T);
        std::allocator<T>().deallocate(data, count);
    }
    bool operator==(const CountingAllocator &) const { return true; }
    bool operator!=(const CountingAllocator &) const { return false; }
};

// An array in host memory.
template <class T> using Host = std::vector<T, CountingAllocator<T>>;

// An array in device memory. It converts to a pointer, so kernels take it as an argument.
template <class T> class Device {
  public:
    explicit Device(size_t count) : count_(count) {
        CUDA(cudaMalloc(&data_, bytes()));
        count_allocation(bytes());
    }
    explicit Device(const Host<T> &from) : Device(from.size()) { upload(from); }
    Device(const Device &) = delete;
    Device &operator=(const Device &) = delete;
    ~Device() {
        CUDA(cudaFree(data_));
        live_bytes -= bytes();
    }

    operator T *() const { return data_; }
    void swap(Device &other) {
        std::swap(data_, other.data_);
        std::swap(count_, other.count_);
    }
    void fill_bytes(int byte) { CUDA(cudaMemset(data_, byte, bytes())); }
    void upload(const Host<T> &from) {
        CUDA(cudaMemcpy(data_, from.data(), bytes(), cudaMemcpyHostToDevice));
    }
    void read(T *to, size_t count, size_t first = 0) const {
        CUDA(cudaMemcpy(to, data_ + first, count * sizeof(T), cudaMemcpyDeviceToHost));
    }
    Host<T> download() const {
        Host<T> all(count_);
        read(all.data(), count_);
        return all;
    }

  private:
    size_t bytes() const { return count_ * sizeof(T); }
    T *data_;
    size_t count_;
};

// atomicAdd with its result kept. Without a use, nvcc 12.4 emits `red`, which GPGPU-Sim cannot run;
// with one it emits `atom`, as nvcc 13 does in both cases.
template <class T, class Amount> __device__ void atomic_add(T *address, Amount amount) {
    T old = atomicAdd(address, T(amount));
    asm volatile("" ::"r"(reinterpret_cast<unsigned &>(old)));
}

constexpr int blocks_for(int items, int per_block) { return (items + per_block - 1) / per_block; }

// Element `index` of random sequence `stream`. Having no state lets input generation vectorise.
inline uint32_t random_bits(uint32_t stream, uint32_t index) {
    uint32_t x = (index + 1) * 0x9E3779B1u + stream * 0x7F4A7C15u;
    x = (x ^ x >> 15) * 0x2C1B3C6Du;
    x = (x ^ x >> 13) * 0x297A2D39u;
    return x ^ x >> 16;
}

inline int random_below(uint32_t stream, uint32_t index, int limit) {
    return uint64_t(random_bits(stream, index)) * limit >> 32;
}

inline float random_between(uint32_t stream, uint32_t index, float low, float high) {
    return low + (high - low) * 0x1p-24f * int(random_bits(stream, index) >> 8);
}

template <class T, class Element> Host<T> generate(size_t count, Element element) {
    Host<T> values(count);
    for (size_t i = 0; i < count; i++) values[i] = element(uint32_t(i));
    return values;
}

inline Host<float> random_floats(uint32_t stream, size_t count, float low, float high) {
    return generate<float>(count, [=](uint32_t i) { return random_between(stream, i, low, high); });
}

template <class T> Host<T> random_integers(uint32_t stream, size_t count, int limit) {
    return generate<T>(count, [=](uint32_t i) { return random_below(stream, i, limit); });
}

// Where each row of a sparse structure starts, for rows of `shortest` to `longest` entries.
inline Host<int> random_row_starts(uint32_t stream, int rows, int shortest, int longest) {
    Host<int> starts(rows + 1);
    for (int row = 0; row < rows; row++)
        starts[row + 1] = starts[row] + shortest + random_below(stream, row, longest - shortest + 1);
    return starts;
}

// A matrix that can be factorised without pivoting.
inline Host<float> diagonally_dominant(uint32_t stream, int rows, int columns) {
    Host<float> matrix = random_floats(stream, size_t(rows) * columns, -1, 1);
    for (int i = 0; i < rows; i++) matrix[size_t(i) * columns + i] += 0.6f * columns;
    return matrix;
}

// How far the two versions may differ. The default is not at all.
struct Tolerance {
    double relative = 0;  // of the expected value, or of the mean magnitude where that is larger
    double outliers = 0;  // the share of values that may be further off
};

template <class T> double mean_magnitude(const Host<T> &values) {
    double sum = 0;
    for (T value : values) sum += std::fabs(double(value));
    return sum / values.size();
}

template <class T> bool agree(const Host<T> &got, const Host<T> &expected, Tolerance tolerance) {
    double floor = mean_magnitude(expected);
    size_t wrong = 0, first = 0;
    for (size_t i = 0; i < expected.size(); i++) {
        double bound = tolerance.relative * std::max(floor, std::fabs(double(expected[i])));
        bool close = std::fabs(double(got.at(i)) - double(expected[i])) <= bound;  // false for NaN
        if (!close && wrong++ == 0) first = i;
    }
    if (wrong <= tolerance.outliers * expected.size()) return true;
    fprintf(stderr, "%zu of %zu values differ; value %zu is %.9g on the GPU and %.9g on the CPU\n", wrong,
            expected.size(), first, double(got[first]), double(expected[first]));
    return false;
}

inline int position(std::string_view word, std::initializer_list<std::string_view> choices) {
    auto found = std::find(choices.begin(), choices.end(), word);
    return found == choices.end() ? -1 : int(found - choices.begin());
}

// The whole of a benchmark's `main`. `Input` is made from one of the three `sizes`.
template <class Size, class Input, class T>
int run(int argc, char **argv, const Size (&sizes)[3], Host<T> on_gpu(const Input &),
        Host<T> on_cpu(const Input &), Tolerance tolerance = {}) {
    enum { GPU, CPU, CHECK };
    int size = argc == 3 ? position(argv[1], {"small", "medium", "large"}) : -1;
    int mode = argc == 3 ? position(argv[2], {"gpu", "cpu", "check"}) : -1;
    if (size < 0 || mode < 0) {
        fprintf(stderr, "usage: %s small|medium|large gpu|cpu|check\n", argv[0]);
        return 2;
    }
    const Input input{sizes[size]};
    Host<T> result = mode == CPU ? on_cpu(input) : on_gpu(input);
    if (mode != CPU) CUDA(cudaGetLastError());
    printf("digest = %.9g\nbuffer_bytes = %zu\n", mean_magnitude(result), peak_bytes);
    if (mode != CHECK) return 0;
    bool passed = agree(result, on_cpu(input), tolerance);
    printf("check = %s\n", passed ? "passed" : "failed");
    return passed ? 0 : 1;
}

}  // namespace bench
