//! The C ABI of libcudart and libcuda.
