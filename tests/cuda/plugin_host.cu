// Shares one device with a library that it is linked to, and with a copy of that which it opens twice.
#include "expect.h"
#include <dlfcn.h>

extern "C" int run_plugin(int *value);

__global__ void twice(int *value) { *value *= 2; }

int main(int, char **argv) {
  int *value;
  OK(cudaMallocManaged(&value, sizeof *value));
  *value = 0;
  OK(run_plugin(value));
  for (int round = 0; round < 2; round++) {
    twice<<<1, 1>>>(value);
    void *plugin = dlopen(argv[1], RTLD_NOW);
    EXPECT(plugin);
    for (int call = 0; call < 2; call++) OK(((decltype(&run_plugin))dlsym(plugin, "run_plugin"))(value));
    dlclose(plugin);
    printf("%d\n", *value);
  }
}
