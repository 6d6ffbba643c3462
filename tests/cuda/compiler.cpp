// Stands in for NVRTC as a library, and otherwise is a program that calls it both directly and by name.
#include <cstdio>
#include <dlfcn.h>

extern "C" int nvrtcCompileProgram(void *, int count, const char *const *options);

#ifdef LIBRARY
int nvrtcCompileProgram(void *, int count, const char *const *options) {
  for (int i = 0; i < count; i++) printf("%s ", options[i]);
  return puts("") < 0;
}
#else
int main() {
  const char *options[] = {"-arch=sm_90", "-G"};
  auto found = (decltype(&nvrtcCompileProgram))dlsym(dlopen("libnvrtc.so.13", RTLD_NOW), "nvrtcCompileProgram");
  return nvrtcCompileProgram(nullptr, 1, options) || found(nullptr, 0, nullptr) || found(nullptr, 2, options);
}
#endif
