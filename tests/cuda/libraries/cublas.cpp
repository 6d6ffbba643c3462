// cuBLAS, against plain loops on the host.
#include <dlfcn.h>

#include "arrays.h"

using Handle = void *;
using In = const void *;

extern "C" {
int cublasCreate_v2(Handle *);
int cublasDestroy_v2(Handle);
int cublasSetStream_v2(Handle, cudaStream_t);
int cublasSetWorkspace_v2(Handle, void *, size_t);
int cublasSetPointerMode_v2(Handle, int);
int cublasSetMathMode(Handle, int);
const char *cublasGetStatusName(int);
int cublasGemmEx(Handle, int, int, int, int, int, In, In, int, int, In, int, int, In, void *, int, int, int, int);
int cublasGemmStridedBatchedEx(Handle, int, int, int, int, int, In, In, int, int, long long, In, int, int, long long, In, void *, int, int,
                               long long, int, int, int);
int cublasGemmBatchedEx(Handle, int, int, int, int, int, In, In, int, int, In, int, int, In, void *, int, int, int, int, int);
int cublasSgemm_v2(Handle, int, int, int, int, int, In, In, int, In, int, In, void *, int);
int cublasSgemm_v2_64(Handle, int, int, int64_t, int64_t, int64_t, In, In, int64_t, In, int64_t, In, void *, int64_t);
int cublasSetMatrix(int, int, int, In, int, void *, int);
int cublasGetMatrix(int, int, int, In, int, void *, int);
int cublasSetVector(int, int, In, int, void *, int);
int cublasGetVector(int, int, In, int, void *, int);
}

enum Operation { N, T, H };
enum Compute { IN_16F = 64, IN_32F = 68, IN_64F = 70, IN_32I = 72, IN_TF32 = 77 };
enum Status { NOT_INITIALIZED = 1, INVALID_VALUE = 7, ARCH_MISMATCH = 8, NOT_SUPPORTED = 15 };
const int ANY_ALGORITHM = -1;

Handle handle;

// The types of a GEMM.
struct Types {
  Type operands, result, scales;
  Compute compute;
};

const Types FLOATS = {F32, F32, F32, IN_32F};
const Types HALVES = {F16, F16, F32, IN_32F};

std::vector<Types> types_of_this_gpu() {
  std::vector<Types> all = {
      FLOATS, HALVES, {F32, F32, F32, IN_TF32}, {F64, F64, F64, IN_64F}, {F16, F16, F16, IN_16F}, {F16, F32, F32, IN_32F},
      {C32, C32, C32, IN_32F}, {C64, C64, C64, IN_64F}, {S8, S32, S32, IN_32I},
  };
  if (capability() >= 80) all.push_back({BF16, BF16, F32, IN_32F});
  return all;
}

// An array in the GPU's memory with the addresses of a batch's members, the last one first.
struct Addresses : Array {
  Addresses(Array &batch, size_t stride, int count) : Array(F64, count) {
    std::vector<void *> addresses;
    for (int member = count - 1; member >= 0; member--) addresses.push_back(batch.at(member * stride));
    OK(cudaMemcpy(device, addresses.data(), count * sizeof(void *), cudaMemcpyHostToDevice));
  }
};

struct Gemm {
  Types types;
  int m, n, k;
  int a_operation = N, b_operation = N;
  // The elements between one column and the next, and before the first.
  int gap = 0, misalignment = 0;
  int batches = 1;
  bool is_listed = false, has_device_scalars = false;
  // Whether the whole batch has one A.
  bool shares_a = false;
  Number alpha = {2, 1}, beta = {-1, 2};

  void check() const {
    CHECKING("%s to %s in %d, %dx%dx%d, operations %d %d, gap %d, %d batches, listed %d", types.operands.name, types.result.name,
             types.compute, m, n, k, a_operation, b_operation, gap, batches, is_listed);
    int lda = std::max(1, a_operation == N ? m : k) + gap;
    int ldb = std::max(1, b_operation == N ? k : n) + gap;
    int ldc = m + gap;
    size_t a_size = lda * (a_operation == N ? k : m);
    size_t a_stride = shares_a ? 0 : a_size;
    size_t b_stride = ldb * (b_operation == N ? n : k);
    size_t c_stride = ldc * n;
    Array a(types.operands, a_size * batches, misalignment);
    Array b(types.operands, b_stride * batches, misalignment);
    Array c(types.result, c_stride * batches, misalignment);
    if (beta == 0.0 && !(c.type == S32)) c.fill_with(NAN);
    Scalar alphas(types.scales, alpha);
    Scalar betas(types.scales, beta);
    In alpha = alphas.pointer(has_device_scalars);
    In beta = betas.pointer(has_device_scalars);
    int type = a.type.code;

    OK(cublasSetPointerMode_v2(handle, has_device_scalars));
    if (is_listed) {
      Addresses as(a, a_stride, batches), bs(b, b_stride, batches), cs(c, c_stride, batches);
      OK(cublasGemmBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, as.device, type, lda, bs.device, type, ldb, beta, cs.device,
                             c.type.code, ldc, batches, types.compute, ANY_ALGORITHM));
    } else if (batches > 1) {
      OK(cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a.device, type, lda, a_stride, b.device, type, ldb,
                                    b_stride, beta, c.device, c.type.code, ldc, c_stride, batches, types.compute, ANY_ALGORITHM));
    } else {
      OK(cublasGemmEx(handle, a_operation, b_operation, m, n, k, alpha, a.device, type, lda, b.device, type, ldb, beta, c.device,
                      c.type.code, ldc, types.compute, ANY_ALGORITHM));
    }

    for (int batch = 0; batch < batches; batch++)
      for (int column = 0; column < n; column++)
        for (int row = 0; row < m; row++) {
          Number sum = 0;
          for (int depth = 0; depth < k; depth++)
            sum += element(a, batch * a_stride, lda, a_operation, row, depth) * element(b, batch * b_stride, ldb, b_operation, depth, column);
          Number &result = c[batch * c_stride + column * ldc + row];
          result = blend(alphas[0], sum, betas[0], result);
        }
    c.check();
  }
};

void each_type() {
  for (Types types : types_of_this_gpu()) {
    Gemm{types, 80, 48, 144, T, N, 16}.check();
    Gemm{types, 37, 70, 45, N, H, 3, 1}.check();
  }
}

void transposes() {
  for (Types types : {HALVES, Types{C32, C32, C32, IN_32F}}) {
    int last = types.operands.is_complex() ? H : T;
    for (int a = N; a <= last; a++)
      for (int b = N; b <= last; b++) Gemm{types, 40, 24, 72, a, b, 8}.check();
  }
}

void batches() {
  for (Types types : {FLOATS, HALVES})
    for (bool is_listed : {false, true}) {
      Gemm gemm = {types, 24, 40, 32, T, N, 8, 0, 3, is_listed};
      gemm.check();
      gemm.shares_a = true;
      gemm.check();
      Gemm{types, 16, 12, 2048, T, N, 0, 0, 2, is_listed}.check();
    }
}

// A grid has at most 65,535 blocks in z.
void long_batches() {
  for (bool is_listed : {false, true}) Gemm{FLOATS, 1, 2, 2, N, N, 0, 0, 65540, is_listed}.check();
}

void scalars() {
  for (Types types : {FLOATS, HALVES})
    for (bool has_device_scalars : {false, true}) {
      Gemm gemm = {types, 24, 16, 32};
      gemm.has_device_scalars = has_device_scalars;
      gemm.check();
      gemm.k = 0;
      gemm.check();
      gemm.beta = 0;
      gemm.check();
      gemm.k = 32;
      gemm.check();
      gemm.alpha = 0;
      gemm.check();
    }
}

void skinny_and_deep() {
  for (Types types : {FLOATS, HALVES, Types{S8, S32, S32, IN_32I}, Types{C64, C64, C64, IN_64F}}) {
    Gemm{types, 200, 1, 320, T, N}.check();
    Gemm{types, 200, 2, 96, N, N}.check();
    Gemm{types, 5, 131, 77, T, T, 1, 1}.check();
    Gemm{types, 20, 12, 3000, T, N}.check();
  }
}

// On a GPU with few SMs, this is enough for the largest tiles to be chosen.
void large() {
  for (Types types : {FLOATS, HALVES}) Gemm{types, 250, 248, 72, T, N}.check();
}

// What the checker and the timing model are tried on.
void small() {
  Gemm{HALVES, 72, 40, 136, T, N}.check();
  Gemm{HALVES, 17, 19, 33, N, T, 1, 1}.check();
  Gemm{FLOATS, 33, 20, 40}.check();
  Gemm{FLOATS, 64, 1, 2048, T, N}.check();
}

// The sum of 16 products of 1 and a float that TF32 rounds to 1.
double sum_of_fine_floats() {
  Array a(F32, 256), b(F32, 256), c(F32, 256);
  a.fill_with(1 + 0x1p-13);
  b.fill_with(1);
  float one = 1, zero = 0;
  OK(cublasSgemm_v2_64(handle, T, N, 16, 16, 16, &one, a.device, 16, b.device, 16, &zero, c.device, 16));
  return c.read()[0].real();
}

void math_modes() {
  const int TF32_MATH = 3;
  EXPECT(sum_of_fine_floats() == 16 + 0x1p-9);
  OK(cublasSetMathMode(handle, TF32_MATH));
  EXPECT(sum_of_fine_floats() == 16);
}

// Calls the function for a type. In its name, % is the type's letter, and $ that of its real part.
template <class... Arguments> int call(Type type, std::string name, Arguments... arguments) {
  bool is_double = type == F64 || type == C64;
  char real = is_double ? 'd' : 's';
  char own = !type.is_complex() ? real : is_double ? 'z' : 'c';
  if (name[0] == '$') name[0] = real;
  if (name[0] == real && !type.is_complex()) name.erase(0, 1);
  name[name.find('%')] = own;
  name[0] = toupper(name[0]);
  CHECKING("cublas%s", name.c_str());
  auto function = (int (*)(Handle, Arguments...))dlsym(RTLD_DEFAULT, subject);
  EXPECT(function != nullptr);
  return function(handle, arguments...);
}

const Type BLAS_TYPES[] = {F32, F64, C32, C64};

// A vector with an increment. A negative one puts its first element last.
struct Vector : Array {
  int length, increment;

  Vector(Type type, int length, int increment) : Array(type, length * abs(increment)), length(length), increment(increment) {}
  Number &operator()(int index) { return values.at((increment > 0 ? index : index + 1 - length) * increment); }
};

void vector_updates() {
  const int n = 150;
  for (Type type : BLAS_TYPES) {
    Vector x(type, n, 2), y(type, n, -3);
    Scalar alpha(type, {2, -1});
    OK(call(type, "%axpy_v2", n, alpha.host, x.device, 2, y.device, -3));
    for (int i = 0; i < n; i++) y(i) += alpha[0] * x(i);
    y.check();

    OK(call(type, "%scal_v2", n, alpha.host, x.device, 2));
    for (int i = 0; i < n; i++) x(i) *= alpha[0];
    x.check();

    OK(call(type, "%swap_v2", n, x.device, 2, y.device, -3));
    for (int i = 0; i < n; i++) std::swap(x(i), y(i));
    x.check();
    y.check();

    OK(call(type, "%copy_v2", n, x.device, 2, y.device, -3));
    for (int i = 0; i < n; i++) y(i) = x(i);
    y.check();
  }
}

void vector_reductions() {
  const int n = 1500;
  for (Type type : BLAS_TYPES)
    for (bool is_on_device : {false, true}) {
      OK(cublasSetPointerMode_v2(handle, is_on_device));
      Vector x(type, n, 2), y(type, n, -1);
      auto gives = [&](Type result_type, Number wanted, const char *name, auto... arguments) {
        Scalar result(result_type, 77);
        OK(call(type, name, arguments..., result.pointer(is_on_device)));
        expect_near(result_type, is_on_device ? result.read()[0] : decode(result_type, result.host), wanted);
      };
      auto magnitude = [&](int i) { return std::abs(x(i).real()) + std::abs(x(i).imag()); };
      Number dot = 0, conjugated_dot = 0;
      double squares = 0, magnitudes = 0;
      int largest = 0, smallest = 0;
      for (int i = 0; i < n; i++) {
        dot += x(i) * y(i);
        conjugated_dot += std::conj(x(i)) * y(i);
        squares += std::norm(x(i));
        magnitudes += magnitude(i);
        if (magnitude(i) > magnitude(largest)) largest = i;
        if (magnitude(i) < magnitude(smallest)) smallest = i;
      }
      Type real = type == F32 || type == C32 ? F32 : F64;
      gives(type, dot, type.is_complex() ? "%dotu_v2" : "%dot_v2", n, x.device, 2, y.device, -1);
      gives(type, conjugated_dot, type.is_complex() ? "%dotc_v2" : "%dot_v2", n, x.device, 2, y.device, -1);
      gives(type, 0, type.is_complex() ? "%dotc_v2" : "%dot_v2", 0, x.device, 2, y.device, -1);
      gives(real, std::sqrt(squares), "$%nrm2_v2", n, x.device, 2);
      gives(real, 0, "$%nrm2_v2", 0, x.device, 2);
      gives(real, magnitudes, "$%asum_v2", n, x.device, 2);
      gives(S32, largest + 1, "i%amax_v2", n, x.device, 2);
      gives(S32, smallest + 1, "i%amin_v2", n, x.device, 2);
      gives(S32, 0, "i%amax_v2", n, x.device, -1);
    }
}

void matrix_and_vectors() {
  const int m = 45, n = 70, lda = 47;
  for (Type type : BLAS_TYPES) {
    Array a(type, lda * n);
    Scalar alpha(type, {2, 1}), beta(type, {-1, 2});
    for (int operation : {N, T, H}) {
      Vector x(type, operation == N ? n : m, -2), y(type, operation == N ? m : n, 3);
      OK(call(type, "%gemv_v2", operation, m, n, alpha.host, a.device, lda, x.device, -2, beta.host, y.device, 3));
      for (int row = 0; row < y.length; row++) {
        Number sum = 0;
        for (int column = 0; column < x.length; column++) sum += element(a, 0, lda, operation, row, column) * x(column);
        y(row) = blend(alpha[0], sum, beta[0], y(row));
      }
      y.check();
    }

    Vector x(type, m, 2), y(type, n, -1);
    OK(call(type, type.is_complex() ? "%gerc_v2" : "%ger_v2", m, n, alpha.host, x.device, 2, y.device, -1, a.device, lda));
    for (int column = 0; column < n; column++)
      for (int row = 0; row < m; row++) a[row + column * lda] += alpha[0] * x(row) * std::conj(y(column));
    a.check();
  }
}

void matrix_sums() {
  const int m = 20, n = 33, ld = 36;
  for (Type type : {F32, C64})
    for (int a_operation : {N, T, H})
      for (bool is_in_place : {false, true}) {
        Array a(type, ld * ld), other(type, ld * ld), c(type, ld * n);
        Array &b = is_in_place ? c : other;
        int b_operation = is_in_place ? N : H;
        Scalar alpha(type, {2, 1}), beta(type, {-1, 2});
        OK(call(type, "%geam", a_operation, b_operation, m, n, alpha.host, a.device, ld, beta.host, b.device, ld, c.device, ld));
        for (int column = 0; column < n; column++)
          for (int row = 0; row < m; row++)
            c[row + column * ld] =
                blend(alpha[0], element(a, 0, ld, a_operation, row, column), beta[0], element(b, 0, ld, b_operation, row, column));
        c.check();
      }
}

enum Entry { TRSM, TRSM_BATCHED, TRSV };

// Multiplies a known solution by a triangle, and has the library find it again. What it must not read is NaN.
void check_solve(Type type, Entry entry, int is_right, int is_upper, int operation, int is_unit) {
  const int order = 70, ld = 72, stride = ld * order;
  int batches = entry == TRSM_BATCHED ? 2 : 1;
  int m = is_right ? 11 : order;
  int n = is_right ? order : entry == TRSV ? 1 : 11;
  Array a(type, stride * batches), solution(type, stride * batches), b(type, stride * batches);
  a.fill([&](size_t index) -> Number {
    int row = index % ld, column = index % stride / ld;
    if (row == column) return is_unit ? NAN : 2;
    return (row < column) == is_upper ? a[index] / 64.0 : NAN;
  });
  auto triangle = [&](int batch, int row, int column) {
    Number stored = element(a, batch * stride, ld, operation, row, column);
    return std::isnan(stored.real()) ? Number(row == column) : stored;
  };
  Scalar alpha(type, entry == TRSV ? 1 : 2);
  b.fill([&](size_t index) {
    int batch = index / stride, row = index % ld, column = index % stride / ld;
    if (row >= m || column >= n) return solution[index];
    Number sum = 0;
    for (int k = 0; k < order; k++)
      sum += is_right ? element(solution, batch * stride, ld, N, row, k) * triangle(batch, k, column)
                      : triangle(batch, row, k) * element(solution, batch * stride, ld, N, k, column);
    return sum / alpha[0];
  });

  Addresses as(a, stride, batches), bs(b, stride, batches);
  if (entry == TRSV) OK(call(type, "%trsv_v2", is_upper, operation, is_unit, m, a.device, ld, b.device, 1));
  if (entry == TRSM) OK(call(type, "%trsm_v2", is_right, is_upper, operation, is_unit, m, n, alpha.host, a.device, ld, b.device, ld));
  if (entry == TRSM_BATCHED)
    OK(call(type, "%trsmBatched", is_right, is_upper, operation, is_unit, m, n, alpha.host, as.device, ld, bs.device, ld, batches));
  b.values = solution.values;
  b.check();
}

void triangular_solves() {
  for (int is_upper : {0, 1})
    for (int operation : {N, T, H})
      for (int is_unit : {0, 1}) {
        for (int is_right : {0, 1}) {
          check_solve(F32, TRSM, is_right, is_upper, operation, is_unit);
          check_solve(C64, TRSM_BATCHED, is_right, is_upper, operation, is_unit);
        }
        check_solve(F64, TRSV, 0, is_upper, operation, is_unit);
      }
}

void transfers() {
  float host[12] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  Array matrix(F32, 15);
  OK(cublasSetMatrix(2, 3, sizeof(float), host, 4, matrix.device, 5));
  for (int column = 0; column < 3; column++)
    for (int row = 0; row < 2; row++) matrix[row + 5 * column] = host[row + 4 * column];
  OK(cublasSetVector(3, sizeof(float), host, 2, matrix.at(4), 5));
  for (int index = 0; index < 3; index++) matrix[4 + 5 * index] = host[2 * index];
  matrix.check();

  std::vector<float> back(9);
  OK(cublasGetMatrix(2, 3, sizeof(float), matrix.device, 5, back.data(), 3));
  EXPECT(back == std::vector<float>{1, 2, 0, 5, 6, 0, 9, 10, 0});
  OK(cublasGetVector(3, sizeof(float), matrix.at(4), 1, back.data(), 1));
  EXPECT(back == std::vector<float>{1, 5, 6, 5, 6, 0, 9, 10, 0});
}

// The product is deep enough to need scratch memory: first from the stream's pool, and then from a workspace.
void capture() {
  const int side = 16, k = 4096;
  cudaStream_t stream;
  OK(cudaStreamCreate(&stream));
  OK(cublasSetStream_v2(handle, stream));
  Array workspace(F32, 1 << 16);
  for (size_t workspace_bytes : {0, 1 << 18}) {
    Array a(F32, side * k), c(F32, side * side);
    a.fill_with(1);
    OK(cublasSetWorkspace_v2(handle, workspace.device, workspace_bytes));
    float scale = 1;
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cublasSgemm_v2(handle, T, N, side, side, k, &scale, a.device, k, a.device, k, &scale, c.device, side));
    OK(cudaStreamEndCapture(stream, &graph));
    c.check();
    size_t nodes;
    OK(cudaGraphGetNodes(graph, nullptr, &nodes));
    IS(nodes, workspace_bytes ? 2 : 4);

    // The graph has the scalars' values, and not their addresses.
    scale = 0;
    cudaGraphExec_t executable;
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaGraphLaunch(executable, stream));
    for (Number &value : c.values) value += 2 * k;
    c.check();
  }
}

void reset() {
  for (int round = 0; round < 2; round++) {
    Gemm{HALVES, 72, 40, 136, T, N}.check();
    OK(cublasDestroy_v2(handle));
    OK(cudaDeviceReset());
    OK(cublasCreate_v2(&handle));
  }
}

void bad_arguments() {
  Array matrix(F32, 16);
  void *data = matrix.device;
  float one = 1;
  auto sgemm = [&](Handle handle, int operation, int m, int lda, In alpha) {
    return cublasSgemm_v2(handle, operation, N, m, 4, 4, alpha, data, lda, data, 4, &one, data, 4);
  };
  auto gemm = [&](Type a, Type b, Type c, int compute) {
    return cublasGemmEx(handle, N, N, 2, 2, 2, &one, data, a.code, 2, data, b.code, 2, &one, data, c.code, 2, compute, ANY_ALGORITHM);
  };
  IS(sgemm(nullptr, N, 4, 4, &one), NOT_INITIALIZED);
  IS(sgemm(handle, 9, 4, 4, &one), INVALID_VALUE);
  IS(sgemm(handle, N, -1, 4, &one), INVALID_VALUE);
  IS(sgemm(handle, N, 4, 3, &one), INVALID_VALUE);
  IS(sgemm(handle, N, 4, 4, nullptr), INVALID_VALUE);
  OK(sgemm(handle, N, 0, 4, &one));
  IS(gemm(F16, F32, F32, IN_32F), NOT_SUPPORTED);
  IS(gemm(F32, F32, F32, IN_64F), NOT_SUPPORTED);
  if (capability() < 80) IS(gemm(BF16, BF16, BF16, IN_32F), ARCH_MISMATCH);
  IS(call(F32, "%gemv_v2", N, 2, 2, &one, data, 2, data, 0, &one, data, 1), INVALID_VALUE);
  IS(call(F32, "%geam", T, N, 2, 2, &one, data, 2, &one, data, 2, data, 2), INVALID_VALUE);
  IS(call(F32, "%trsm_v2", 2, 0, N, 0, 2, 2, &one, data, 2, data, 2), INVALID_VALUE);
  IS(cublasSetMatrix(1, 1, 4, &one, 0, data, 1), INVALID_VALUE);
  IS(cublasSetPointerMode_v2(handle, 2), INVALID_VALUE);
  IS(cublasSetWorkspace_v2(handle, matrix.at(1), 16), INVALID_VALUE);
  OK(cublasDestroy_v2(handle));
  IS(sgemm(handle, N, 4, 4, &one), NOT_INITIALIZED);
  OK(strcmp(cublasGetStatusName(INVALID_VALUE), "CUBLAS_STATUS_INVALID_VALUE"));
  matrix.check();
}

int main(int argc, char **argv) {
  OK(cublasCreate_v2(&handle));
  return run_scenario(argc, argv, {
      {"each_type", each_type}, {"transposes", transposes}, {"batches", batches}, {"long_batches", long_batches},
      {"scalars", scalars}, {"skinny_and_deep", skinny_and_deep}, {"large", large}, {"small", small}, {"math_modes", math_modes},
      {"vector_updates", vector_updates}, {"vector_reductions", vector_reductions}, {"matrix_and_vectors", matrix_and_vectors},
      {"matrix_sums", matrix_sums}, {"triangular_solves", triangular_solves}, {"transfers", transfers},
      {"capture", capture}, {"reset", reset}, {"bad_arguments", bad_arguments},
  });
}
