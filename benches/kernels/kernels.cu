// Small programs that `cargo xtask correlate` times, in one executable so that they need one build.
//
//     kernels NAME
#include "algebra.h"
#include "arithmetic.h"
#include "irregular.h"
#include "ordering.h"
#include "streaming.h"
using namespace kernels;

int main(int argc, char **argv) {
    add_algebra(), add_arithmetic(), add_irregular(), add_ordering(), add_streaming();
    auto found = programs.find(argc == 2 ? argv[1] : "");
    if (found == programs.end()) {
        fprintf(stderr, "usage: %s NAME, which is one of:\n", argv[0]);
        for (auto &[name, _] : programs) fprintf(stderr, "%s\n", name.c_str());
        return 2;
    }
    found->second();
    CUDA(cudaGetLastError());
    CUDA(cudaDeviceSynchronize());
}
