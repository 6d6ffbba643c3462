// The microbenchmarks that `cargo xtask calibrate` runs. With no arguments it runs them all, and describes
// the GPU.
//
//     micro [NAME...]
#include "atomics.h"
#include "hints.h"
#include "host_memory.h"
#include "interference.h"
#include "launching.h"
#include "memory.h"
#include "on_chip.h"
#include "pipes.h"
#include "textures.h"
using namespace micro;

// Prints what the driver knows, under the keys of a configuration.
static void describe() {
    cudaDeviceProp device;
    CUDA(cudaGetDeviceProperties(&device, 0));
    printf("device.name = \"%s\"\ndevice.memory_bytes = %zu\n", device.name, device.totalGlobalMem);
    printf("device.capability = %d\n", 10 * device.major + device.minor);
    const std::pair<const char *, cudaDeviceAttr> keys[] = {
        {"sms", cudaDevAttrMultiProcessorCount},
        {"sm_clock_khz", cudaDevAttrClockRate},
        {"threads_per_sm", cudaDevAttrMaxThreadsPerMultiProcessor},
        {"blocks_per_sm", cudaDevAttrMaxBlocksPerMultiprocessor},
        {"registers_per_sm", cudaDevAttrMaxRegistersPerMultiprocessor},
        {"shared_per_sm", cudaDevAttrMaxSharedMemoryPerMultiprocessor},
        {"reserved_shared_per_block", cudaDevAttrReservedSharedMemoryPerBlock},
        {"l2.cache.bytes", cudaDevAttrL2CacheSize},
        {"dram.clock_khz", cudaDevAttrMemoryClockRate},
        {"memory_bus_bits", cudaDevAttrGlobalMemoryBusWidth},
    };
    for (auto [key, which] : keys) printf("device.%s = %d\n", key, attribute(which));
}

int main(int argc, char **argv) {
    add_pipes(), add_on_chip(), add_memory(), add_launching();
    add_interference(), add_atomics(), add_hints(), add_textures(), add_host_memory();
    if (argc == 1) describe();
    return run(argc, argv);
}
