// The microbenchmarks to which `cargo xtask calibrate` fits energies. Each makes one launch, which `repeat.cpp` repeats.
//
//     power NAME | --list
//
// nvcc: -gencode=arch=compute_90a,code=[sm_90a,compute_90a]
#include "memory.h"
#include "pipes.h"
#include "tensor_cores.h"
using namespace power;

int main(int argc, char **argv) {
    add_pipes(), add_memory(), add_tensor_cores();
    const std::string name = argc == 2 ? argv[1] : "";
    if (name == "--list") {
        for (auto &[name, _] : benchmarks) puts(name.c_str());
        return 0;
    }
    if (!benchmarks.count(name)) fail("there is no microbenchmark " + name + "; --list has them all");
    benchmarks[name]();
}
