// A library to preload, which repeats one launch of an unmodified program and then ends the process.
//
//     REPEAT_LAUNCH=N     the launch, counted from 0
//     REPEAT_TIMES=N      for a simulator: how often it runs
//     REPEAT_SECONDS=S    on a GPU: for how long it runs while the board is watched. With REPEAT_TIMES, the board is
//                         watched after those runs, while it is idle; and if they are 0, before CUDA has started.
//
// It prints what it has measured as lines of `name = value`. The program must be built with `-cudart shared`.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <string>

#include "meter.h"

namespace power {
namespace {

// The share of its time that a launch gets to reach a steady power and clock, before the board is watched.
constexpr double SETTLING_SHARE = 0.4;
// At its power limit, a card's clock swings about once a second. So it then gets this much more time.
constexpr double THROTTLED_SETTLING_SECONDS = 0.8, THROTTLED_SECONDS = 3.2;
// Launches are queued in batches of about this length.
constexpr double BATCH_SECONDS = 0.004;
// How much of each allocation is compared.
constexpr size_t COMPARED_BYTES = 1 << 20;

using Launch = std::function<int()>;

std::map<void *, size_t> allocations;

double setting(const char *name, double otherwise) {
    const char *text = getenv(name);
    return text ? atof(text) : otherwise;
}

void require(int status) {
    if (status == 0) return;
    fprintf(stderr, "a repeated launch has failed with error %d\n", status);
    _Exit(1);
}

void run(const Launch &launch, long times) {
    for (long i = 0; i < times; i++) require(launch());
}

[[noreturn]] void end_with(Reading reading) {
    printf("\nwatts = %.1f\nmemory_watts = %.1f\n", reading.watts, reading.memory_watts);
    printf("megahertz = %.0f\ncelsius = %.0f\n", reading.megahertz, reading.celsius);
    fflush(stdout);
    _Exit(0);
}

std::string sample_of_memory() {
    require(cudaDeviceSynchronize());
    std::string all;
    for (auto [start, bytes] : allocations) {
        std::string part(std::min(bytes, COMPARED_BYTES), 0);
        require(cudaMemcpy(part.data(), start, part.size(), cudaMemcpyDeviceToHost));
        all += part;
    }
    return all;
}

// Keeps two batches queued until `is_done`. Gives the seconds of one launch, since it last saw that the watch `restarts`.
double keep_busy(const Launch &launch, cudaStream_t stream, std::atomic<bool> &restarts, std::atomic<bool> &is_done) {
    const double start = seconds_now();
    run(launch, 4);
    require(cudaDeviceSynchronize());
    const long batch = 1 + BATCH_SECONDS / ((seconds_now() - start) / 4);
    cudaEvent_t ends[2];
    for (auto &end : ends) require(cudaEventCreateWithFlags(&end, cudaEventDisableTiming));
    double watched_since = 0;
    long watched_batches = 0;
    for (long turn = 0; !is_done; turn++) {
        run(launch, batch);
        require(cudaEventRecord(ends[turn % 2], stream));
        require(cudaEventSynchronize(ends[1 - turn % 2]));
        watched_batches++;
        if (restarts.exchange(false)) watched_since = seconds_now(), watched_batches = 0;
    }
    return (seconds_now() - watched_since) / (watched_batches * batch);
}

[[noreturn]] void measure(const Launch &launch, cudaStream_t stream, double seconds) {
    run(launch, 2);
    const std::string before = sample_of_memory();
    Meter meter;
    Reading reading;
    std::atomic<bool> restarts = false, is_done = false;
    std::thread watcher([&] {
        sleep_for(seconds * SETTLING_SHARE);
        restarts = true;
        reading = meter.watch(seconds * (1 - SETTLING_SHARE));
        if (meter.is_throttled(reading)) {
            sleep_for(THROTTLED_SETTLING_SECONDS);
            restarts = true;
            reading = meter.watch(THROTTLED_SECONDS);
        }
        is_done = true;
    });
    const double period = keep_busy(launch, stream, restarts, is_done);
    watcher.join();
    // A simulator makes only the first few runs, so it stands for the rest only if they leave memory alike.
    printf("\nmicroseconds = %.2f\nsettles = %s", period * 1e6, sample_of_memory() == before ? "true" : "false");
    end_with(reading);
}

int intercept(cudaStream_t stream, const Launch &launch) {
    static std::atomic<long> launches;
    if (launches++ != setting("REPEAT_LAUNCH", -1)) return launch();
    const double seconds = setting("REPEAT_SECONDS", 0);
    if (!getenv("REPEAT_TIMES")) measure(launch, stream, seconds);
    run(launch, setting("REPEAT_TIMES", 0));
    require(cudaDeviceSynchronize());
    if (seconds == 0) exit(0);
    sleep_for(seconds * SETTLING_SHARE);
    end_with(Meter().watch(seconds * (1 - SETTLING_SHARE)));
}

[[gnu::constructor]] void watch_sleeping_board() {
    if (setting("REPEAT_TIMES", 1) == 0) end_with(Meter().watch(setting("REPEAT_SECONDS", 1)));
}

}  // namespace
}  // namespace power

// The function of this name that the program would have called.
#define REAL(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))

extern "C" {

cudaError_t cudaMalloc(void **start, size_t bytes) {
    const cudaError_t status = REAL(cudaMalloc)(start, bytes);
    if (status == cudaSuccess) power::allocations[*start] = bytes;
    return status;
}

cudaError_t cudaFree(void *start) {
    power::allocations.erase(start);
    return REAL(cudaFree)(start);
}

// What `<<<...>>>` calls since CUDA 13.
cudaError_t __cudaLaunchKernel(void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared, cudaStream_t stream) {
    static auto real = REAL(__cudaLaunchKernel);
    return cudaError_t(power::intercept(stream, [&] { return real(kernel, grid, block, arguments, shared, stream); }));
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                             cudaStream_t stream) {
    static auto real = REAL(cudaLaunchKernel);
    return cudaError_t(power::intercept(stream, [&] { return real(kernel, grid, block, arguments, shared, stream); }));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel, void **arguments) {
    static auto real = REAL(cudaLaunchKernelExC);
    return cudaError_t(power::intercept(config->stream, [&] { return real(config, kernel, arguments); }));
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **arguments,
                        void **extra) {
    static auto real = REAL(cuLaunchKernel);
    return CUresult(power::intercept(stream, [&] {
        return real(kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, arguments, extra);
    }));
}
}
