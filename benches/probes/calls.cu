// What the API itself costs: small launches, large copies, and memory after a million calls. It prints `name = value`.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <unistd.h>
#include <vector>

constexpr int CALLS = 1000000, ROUNDS = 10;
constexpr size_t COPIED = 256 << 20;

__global__ void count(int *total) { atomicAdd(total, 1); }

// The seconds of the quickest of several rounds.
template <class Work> double quickest(Work work) {
    double best = 1e9;
    for (int round = 0; round < ROUNDS; round++) {
        auto start = std::chrono::steady_clock::now();
        work();
        cudaDeviceSynchronize();
        best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return best;
}

template <class Call> void report_call(const char *name, Call call) {
    double seconds = quickest([&] { for (int i = 0; i < CALLS / ROUNDS; i++) call(i); });
    printf("%s, us = %g\n", name, seconds * 1e6 * ROUNDS / CALLS);
}

template <class Copy> void report_copy(const char *name, Copy copy) {
    printf("%s, GB/s = %g\n", name, COPIED / quickest(copy) / 1e9);
}

double resident_megabytes() {
    long size = 0, pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    if (fscanf(file, "%ld %ld", &size, &pages) != 2) perror("statm");
    fclose(file);
    return pages * sysconf(_SC_PAGESIZE) / 1e6;
}

int main() {
    int *total, counted = 0;
    char *device;
    cudaMalloc(&total, 4);
    cudaMemset(total, 0, 4);
    count<<<1, 32>>>(total);
    cudaDeviceSynchronize();
    double before = resident_megabytes();
    report_call("launch", [&](int) { count<<<1, 32>>>(total); });
    report_call("launch and wait", [&](int) { count<<<1, 32>>>(total), cudaDeviceSynchronize(); });
    report_call("malloc and free", [&](int i) { cudaMalloc(&device, 1 + i % 5000), cudaFree(device); });
    report_call("the same in a stream", [&](int i) { cudaMallocAsync(&device, 1 + i % 5000, 0), cudaFreeAsync(device, 0); });
    printf("growth over those, MB = %g\n", resident_megabytes() - before);

    std::vector<char> source(COPIED, 1), copy(COPIED);
    cudaMalloc(&device, COPIED);
    report_copy("memcpy", [&] { memcpy(copy.data(), source.data(), COPIED); });
    report_copy("to the device", [&] { cudaMemcpy(device, source.data(), COPIED, cudaMemcpyHostToDevice); });
    report_copy("from the device", [&] { cudaMemcpy(copy.data(), device, COPIED, cudaMemcpyDeviceToHost); });
    cudaMemcpy(&counted, total, 4, cudaMemcpyDeviceToHost);
    return cudaGetLastError() || counted != 32 * (2 * CALLS + 1) || copy != source;
}
