// Arrays of any element type in the GPU's memory, each with the values that it should hold.
#pragma once
#include <cuda_runtime_api.h>
#include <library_types.h>

#include <cmath>
#include <complex>
#include <cstdint>
#include <cstring>
#include <random>
#include <vector>

#include "../expect.h"

using Number = std::complex<double>;

struct Type {
  const char *name;
  // Its cudaDataType.
  int code;
  int bytes;
  // The relative error that a result may have.
  double tolerance;
  // Those of a float of 8 or 16 bits.
  int mantissa_bits = 0;
  int exponent_bias = 0;

  bool operator==(const Type &other) const { return code == other.code; }
  bool is_complex() const { return code == CUDA_C_32F || code == CUDA_C_64F; }
};

const Type F64 = {"f64", CUDA_R_64F, 8, 1e-11};
const Type F32 = {"f32", CUDA_R_32F, 4, 2e-5};
const Type C64 = {"c64", CUDA_C_64F, 16, 1e-11};
const Type C32 = {"c32", CUDA_C_32F, 8, 2e-5};
const Type F16 = {"f16", CUDA_R_16F, 2, 0x1p-10, 10, 15};
const Type BF16 = {"bf16", CUDA_R_16BF, 2, 0x1p-7, 7, 127};
const Type E4M3 = {"e4m3", CUDA_R_8F_E4M3, 1, 0x1p-4, 3, 7};
const Type E5M2 = {"e5m2", CUDA_R_8F_E5M2, 1, 0x1p-3, 2, 15};
const Type S32 = {"s32", CUDA_R_32I, 4, 0};
const Type S8 = {"s8", CUDA_R_8I, 1, 0.5};

// The bits of a narrow float. The value is zero, NaN, or a normal number that the type holds exactly.
inline unsigned narrow_bits(Type type, double value) {
  unsigned sign = 1u << (8 * type.bytes - 1);
  if (std::isnan(value)) return sign - 1;
  if (value == 0) return 0;
  int exponent = std::ilogb(value);
  unsigned fraction = std::ldexp(std::ldexp(std::abs(value), -exponent) - 1, type.mantissa_bits);
  return (value < 0 ? sign : 0) | (exponent + type.exponent_bias) << type.mantissa_bits | fraction;
}

inline double narrow_value(Type type, unsigned bits) {
  unsigned sign = 1u << (8 * type.bytes - 1);
  unsigned magnitude = bits & (sign - 1);
  if (magnitude == sign - 1) return NAN;
  int exponent = magnitude >> type.mantissa_bits;
  double fraction = std::ldexp(magnitude % (1 << type.mantissa_bits), -type.mantissa_bits);
  double value = std::ldexp(fraction + (exponent > 0), std::max(exponent, 1) - type.exponent_bias);
  return bits & sign ? -value : value;
}

inline void encode(Type type, Number value, void *place) {
  auto store = [&](auto element) { memcpy(place, &element, type.bytes); };
  switch (type.code) {
    case CUDA_R_64F: return store(value.real());
    case CUDA_R_32F: return store(float(value.real()));
    case CUDA_C_64F: return store(value);
    case CUDA_C_32F: return store(std::complex<float>(value));
    case CUDA_R_32I:
    case CUDA_R_8I: return store(int(value.real()));
    default: return store(narrow_bits(type, value.real()));
  }
}

inline Number decode(Type type, const void *place) {
  auto load = [&](auto element) {
    memcpy((void *)&element, place, type.bytes);
    return element;
  };
  switch (type.code) {
    case CUDA_R_64F: return load(0.0);
    case CUDA_R_32F: return load(0.0f);
    case CUDA_C_64F: return load(Number());
    case CUDA_C_32F: return Number(load(std::complex<float>()));
    case CUDA_R_32I: return load(0);
    case CUDA_R_8I: return load(int8_t());
    default: return narrow_value(type, load(0u));
  }
}

// Every type holds these, so sums of their products are exact in any order.
inline double small_integer() {
  static std::minstd_rand generator;
  return int(generator() % 7) - 3;
}

// What the program is checking, for the message of a failure.
inline char subject[256];
#define CHECKING(...) snprintf(subject, sizeof subject, __VA_ARGS__)

inline void expect_near(Type type, Number actual, Number wanted, size_t index = 0) {
  double scale = type == S8 ? 1 : std::max(1.0, std::abs(wanted));
  if (std::abs(actual - wanted) <= type.tolerance * scale) return;
  if (std::isnan(actual.real()) && std::isnan(wanted.real())) return;
  fprintf(stderr, "%s: %s element %zu is %.9g%+gi, not %.9g%+gi\n", subject, type.name, index, actual.real(), actual.imag(),
          wanted.real(), wanted.imag());
  exit(99);
}

// It starts with small integers. A test works out in `values` what a call should leave, gaps included.
struct Array {
  Type type;
  std::vector<Number> values;
  void *allocation;
  char *device;

  // It starts so many elements after an aligned address.
  Array(Type type, size_t count, int misalignment = 0) : type(type), values(count) {
    OK(cudaMalloc(&allocation, std::max<size_t>(count + misalignment, 1) * type.bytes));
    device = (char *)allocation + misalignment * type.bytes;
    fill([&](size_t) { return Number(small_integer(), type.is_complex() ? small_integer() : 0); });
  }
  Array(const Array &) = delete;
  ~Array() { OK(cudaFree(allocation)); }

  Number &operator[](size_t index) { return values.at(index); }
  void *at(size_t index) const { return device + index * type.bytes; }

  template <class Value> void fill(Value value_at) {
    std::vector<char> bytes(values.size() * type.bytes);
    for (size_t index = 0; index < values.size(); index++) {
      values[index] = value_at(index);
      encode(type, values[index], &bytes[index * type.bytes]);
    }
    OK(cudaMemcpy(device, bytes.data(), bytes.size(), cudaMemcpyHostToDevice));
  }

  void fill_with(Number value) {
    fill([&](size_t) { return value; });
  }

  // What the GPU holds now.
  std::vector<Number> read() const {
    std::vector<char> bytes(values.size() * type.bytes);
    OK(cudaMemcpy(bytes.data(), device, bytes.size(), cudaMemcpyDeviceToHost));
    std::vector<Number> actual;
    for (size_t start = 0; start < bytes.size(); start += type.bytes) actual.push_back(decode(type, &bytes[start]));
    return actual;
  }

  void check() const {
    std::vector<Number> actual = read();
    for (size_t index = 0; index < values.size(); index++) expect_near(type, actual[index], values[index], index);
  }
};

// A scalar in both memories, for either pointer mode.
struct Scalar : Array {
  char host[sizeof(Number)];

  Scalar(Type type, Number value) : Array(type, 1) {
    fill_with(type.is_complex() ? value : value.real());
    encode(type, values[0], host);
  }

  void *pointer(bool is_on_device) { return is_on_device ? device : host; }
};

// `alpha * sum + beta * old`, in which a beta of zero hides even a NaN.
inline Number blend(Number alpha, Number sum, Number beta, Number old) { return alpha * sum + (beta == 0.0 ? 0 : beta * old); }

// The element of op(M) in a row and a column, for a cublasOperation_t and a matrix whose columns are contiguous.
inline Number element(Array &matrix, size_t start, int leading, int operation, int row, int column) {
  if (operation == 0) return matrix[start + row + size_t(column) * leading];
  Number mirrored = matrix[start + column + size_t(row) * leading];
  return operation == 2 ? std::conj(mirrored) : mirrored;
}

inline int capability() {
  cudaDeviceProp properties;
  OK(cudaGetDeviceProperties(&properties, 0));
  return 10 * properties.major + properties.minor;
}
