// Stands for NVIDIA's cuBLAS in a folder that a program's RPATH names.
extern "C" int cublasGetProperty(int, int *) { return 42; }
