// Loads a PTX file through the driver API and runs its kernel `generated(float *data, int trips)`
// on one warp, so that nearly all of the time goes to reading and compiling it.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>

// The driver is found at run time because not every toolkit has a library to link against.
template <class Function, class... Arguments> static void call(const char *name, Arguments... arguments) {
    static void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    auto function = reinterpret_cast<Function *>(driver ? dlsym(driver, name) : nullptr);
    if (!function) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    if (CUresult status = function(arguments...)) {
        fprintf(stderr, "%s failed with error %d\n", name, status);
        exit(1);
    }
}
#define DRIVER(name, ...) call<decltype(name)>(#name, ##__VA_ARGS__)

constexpr size_t DATA_BYTES = 1 << 16;

int main(int argc, char **argv) {
    std::ostringstream ptx;
    if (argc != 2 || !(ptx << std::ifstream(argv[1]).rdbuf())) {
        fprintf(stderr, "usage: %s READABLE_PTX_FILE\n", argv[0]);
        return 2;
    }
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr data;
    int trips = 2;
    void *parameters[] = {&data, &trips};
    DRIVER(cuInit, 0);
    DRIVER(cuDevicePrimaryCtxRetain, &context, 0);
    DRIVER(cuCtxSetCurrent, context);
    DRIVER(cuModuleLoadData, &module, ptx.str().c_str());
    DRIVER(cuModuleGetFunction, &kernel, module, "generated");
    DRIVER(cuMemAlloc_v2, &data, DATA_BYTES);
    DRIVER(cuMemsetD8_v2, data, 0x3e, DATA_BYTES);
    DRIVER(cuLaunchKernel, kernel, 1, 1, 1, 32, 1, 1, 0, nullptr, parameters, nullptr);
    DRIVER(cuCtxSynchronize);
}
