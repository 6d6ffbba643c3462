// Memory beyond the GPU: pinned memory over the host's link, and managed memory with its page faults.
#pragma once

#include <cstring>

#include "memory.h"

namespace micro {

enum class Home { PINNED, MANAGED_ON_HOST, MANAGED_UNTOUCHED };

// Gives `measure` zeros that no kernel has touched yet.
template <class Measure> void add_beyond(std::string name, Home home, size_t bytes, Measure measure) {
    add(name, [=] {
        char *data;
        CUDA(home == Home::PINNED ? cudaMallocHost(&data, bytes) : cudaMallocManaged(&data, bytes));
        if (home != Home::MANAGED_UNTOUCHED) memset(data, 0, bytes);
        std::string result = measure(data, bytes);
        CUDA(home == Home::PINNED ? cudaFreeHost(data) : cudaFree(data));
        return result;
    });
}

inline void add_host_memory() {
    auto read = [](char *data, size_t bytes) { return sweep_all<Access::LOAD>(data, bytes, 1); };
    auto reread = [](char *data, size_t bytes) { return sweep_all<Access::LOAD>(data, bytes, 4); };
    auto write = [](char *data, size_t bytes) { return sweep_all<Access::STORE>(data, bytes, 1); };
    auto follow = [](char *data, size_t) { return timed(chase<Access::LOAD>, {1, 1}, 64, data, 1, 64, 4096); };
    auto gather = [](char *data, size_t bytes) {
        return launch(scatter<Access::LOAD>, {sms(), 256}, (int *)data, unsigned(bytes / 4), 1, 1);
    };
    add_beyond("pinned.latency", Home::PINNED, MB, follow);
    add_beyond("pinned.read", Home::PINNED, 8 * MB, read);
    add_beyond("pinned.reread", Home::PINNED, 2 * MB, reread);
    add_beyond("pinned.write", Home::PINNED, 8 * MB, write);
    add_beyond("pinned.latency.again", Home::PINNED, MB, [](char *data, size_t) {
        return timed(chase<Access::LOAD>, {1, 1}, 64, data, 2, 64, 4096);
    });
    add_beyond("pinned.gather", Home::PINNED, 32 * MB, gather);
    for (size_t kib : {4, 256, 2048, 8192, 32768}) {
        std::string size = std::to_string(kib) + "k";
        add_beyond("managed.read." + size, Home::MANAGED_ON_HOST, kib << 10, read);
        add_beyond("managed.untouched." + size, Home::MANAGED_UNTOUCHED, kib << 10, write);
    }
    constexpr cudaMemLocation GPU{cudaMemLocationTypeDevice, 0}, CPU{cudaMemLocationTypeHost, 0};
    auto add_managed = [=](std::string name, auto prepare) {
        add_beyond("managed." + name, Home::MANAGED_ON_HOST, 8 * MB, [=](char *data, size_t bytes) {
            prepare(data, bytes);
            return read(data, bytes);
        });
    };
    add_managed("again", read);
    add_managed("host_reads", [=](char *data, size_t bytes) {
        read(data, bytes);
        for (size_t i = 0; i < bytes / 2; i += 4096) ((volatile char *)data)[i];
    });
    add_managed("prefetched", [=](char *data, size_t bytes) { CUDA(cudaMemPrefetchAsync(data, bytes, GPU, 0)); });
    add_managed("filled", [](char *data, size_t bytes) { CUDA(cudaMemset(data, 0, bytes)); });
    add_managed("copied", [](char *data, size_t bytes) {
        CUDA(cudaMemcpy(data, Host<char>(bytes).data(), bytes, cudaMemcpyHostToDevice));
    });
    add_managed("accessed_by", [=](char *data, size_t bytes) {
        CUDA(cudaMemAdvise(data, bytes, cudaMemAdviseSetAccessedBy, GPU));
    });
    add_managed("prefers_host", [=](char *data, size_t bytes) {
        CUDA(cudaMemAdvise(data, bytes, cudaMemAdviseSetPreferredLocation, CPU));
    });
    add_managed("read_mostly", [=](char *data, size_t bytes) {
        CUDA(cudaMemAdvise(data, bytes, cudaMemAdviseSetReadMostly, GPU));
        read(data, bytes);
        for (size_t i = 0; i < bytes; i += 4096) ((volatile char *)data)[i];
    });
    add_beyond("managed.chase", Home::MANAGED_ON_HOST, 32 * MB, [](char *data, size_t) {
        return timed(chase<Access::LOAD>, {1, 1}, 16, data, 1, 16, 2 * MB);
    });
    add_beyond("managed.chase.pages", Home::MANAGED_ON_HOST, 2 * MB, [](char *data, size_t) {
        return timed(chase<Access::LOAD>, {1, 1}, 1, data, 1, 512, 4096);
    });
    add_beyond("managed.gather", Home::MANAGED_ON_HOST, 32 * MB, gather);
}

}  // namespace micro
