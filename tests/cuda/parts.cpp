// Uses the builds of part.cu that it is linked with. Each character of its argument is a step: a digit launches
// that part, a letter from `a` on describes one, and the rest are below.
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <unistd.h>

static struct { void (*launch)(), (*describe)(); } parts[1000];
static int count;

void add_part(void (*launch)(), void (*describe)()) { parts[count++] = {launch, describe}; }

static void show_capability() {
  cudaDeviceProp properties;
  int major, minor;
  cudaGetDeviceProperties(&properties, 0);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 0);
  printf("capability %d%d, %d%d\n", properties.major, properties.minor, major, minor);
}

int main(int, char **argv) {
  for (const char *step = argv[1]; *step; step++) {
    size_t free, total;
    cudaMemGetInfo(&free, &total);
    if (*step == '$') printf("%d parts, %zu KiB\n", count, (total - free) >> 10);
    else if (*step == '?') show_capability();
    else if (*step == '_') _exit(0);
    else if (*step == '!') quick_exit(0);
    else if (*step >= 'a') parts[*step - 'a'].describe();
    else parts[*step - '0'].launch();
    cudaDeviceSynchronize();
    fflush(stdout);
  }
}
