// cuBLASLt's epilogues, scales and layouts, against plain loops on the host.
#include "arrays.h"

using Handle = void *;
using In = const void *;

struct Heuristic {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

extern "C" {
int cublasLtCreate(Handle *);
int cublasLtMatmulDescCreate(Handle *, int, int);
int cublasLtMatmulDescDestroy(Handle);
int cublasLtMatmulDescSetAttribute(Handle, int, In, size_t);
int cublasLtMatmulDescGetAttribute(Handle, int, void *, size_t, size_t *);
int cublasLtMatrixLayoutCreate(Handle *, int, uint64_t, uint64_t, int64_t);
int cublasLtMatrixLayoutSetAttribute(Handle, int, In, size_t);
int cublasLtMatmulPreferenceCreate(Handle *);
int cublasLtMatmulAlgoGetHeuristic(Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Heuristic *, int *);
int cublasLtMatmul(Handle, Handle, In, In, Handle, In, Handle, In, In, Handle, void *, Handle, In, void *, size_t, cudaStream_t);
}

enum Attribute {
  POINTER_MODE = 2, TRANSA = 3, EPILOGUE = 7, BIAS_POINTER = 8, BIAS_BATCH_STRIDE = 10, AUX_POINTER = 11, AUX_LD = 12,
  AUX_BATCH_STRIDE = 13, ALPHA_BATCH_STRIDE = 14, A_SCALE = 17, B_SCALE = 18, C_SCALE = 19, D_SCALE = 20, AMAX_D = 21,
  FAST_ACCUM = 25, A_SCALE_MODE = 31, B_SCALE_MODE = 32,
};
enum LayoutAttribute { ORDER = 1, BATCH_COUNT = 5, BATCH_STRIDE = 6 };
// An epilogue is a set of these.
enum Flag { PLAIN = 1, RELU = 2, BIAS = 4, DRELU = 8, BGRAD = 16, GELU = 32, DGELU = 64, AUX = 128, BGRADA = 256, BGRADB = 512 };
enum PointerMode { HOST, DEVICE, VECTORS, ALPHA_VECTOR_BETA_ZERO, ALPHA_VECTOR_BETA_HOST };
enum ScaleMode { NO_SCALES = -1, SCALAR_SCALES = 0, BLOCK_SCALES = 2, VECTOR_SCALES = 3 };
enum Compute { IN_32F = 68, IN_64F = 70, IN_32I = 72 };
enum Status { NOT_INITIALIZED = 1, INVALID_VALUE = 7, NOT_SUPPORTED = 15 };

// The bits from one column of ReLU's mask to the next.
const int64_t MASK_LD = 128;

Handle handle;

template <class Value> int set(Handle operation, Attribute attribute, Value value) {
  return cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value);
}

Handle layout(Type type, int rows, int columns, int batches = 1, int is_row_major = false) {
  Handle layout;
  int64_t stride = rows * columns;
  OK(cublasLtMatrixLayoutCreate(&layout, type.code, rows, columns, is_row_major ? columns : rows));
  OK(cublasLtMatrixLayoutSetAttribute(layout, ORDER, &is_row_major, sizeof is_row_major));
  OK(cublasLtMatrixLayoutSetAttribute(layout, BATCH_COUNT, &batches, sizeof batches));
  OK(cublasLtMatrixLayoutSetAttribute(layout, BATCH_STRIDE, &stride, sizeof stride));
  return layout;
}

double gelu(double x) { return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))); }

double gelu_slope(double x) { return (gelu(x + 1e-5) - gelu(x - 1e-5)) / 2e-5; }

// D = A' B, with its epilogue.
struct Matmul {
  Type a_type, b_type, c_type, d_type;
  int epilogue = PLAIN;
  int m = 48, n = 20, k = 64, batches = 2;
  PointerMode pointer_mode = HOST;
  ScaleMode scale_mode = NO_SCALES;
  bool is_row_major = false, has_fast_sums = false;

  bool has(int flags) const { return epilogue & flags; }

  void check() const {
    CHECKING("%s to %s, %dx%dx%d, epilogue %d, pointer mode %d, scale mode %d", a_type.name, d_type.name, m, n, k, epilogue, pointer_mode,
             scale_mode);
    Type scale_type = d_type == S32 || d_type == F64 ? d_type : F32;
    Compute compute = a_type == S8 ? IN_32I : a_type == F64 ? IN_64F : IN_32F;
    Handle operation;
    OK(cublasLtMatmulDescCreate(&operation, compute, scale_type.code));
    OK(set(operation, TRANSA, 1));
    OK(set(operation, EPILOGUE, epilogue));
    OK(set(operation, FAST_ACCUM, int8_t(has_fast_sums)));
    Array a(a_type, batches * m * k), b(b_type, batches * n * k), c(c_type, batches * m * n), d(d_type, batches * m * n);

    // Small factors keep the sums where GELU is curved.
    Array alphas(scale_type, batches * m), betas(scale_type, m);
    alphas.fill([&](size_t index) { return (1 + index % 3) * (scale_type == S32 ? 1 : 0.0625); });
    betas.fill([&](size_t index) { return 2.0 - index % 4; });
    Scalar host_alpha(scale_type, alphas[0]), host_beta(scale_type, betas[0]);
    OK(set(operation, POINTER_MODE, pointer_mode));
    if (pointer_mode == ALPHA_VECTOR_BETA_HOST) OK(set(operation, ALPHA_BATCH_STRIDE, int64_t(m)));
    In alpha = pointer_mode == HOST ? host_alpha.host : alphas.device;
    In beta = pointer_mode == DEVICE || pointer_mode == VECTORS ? betas.device : host_beta.host;

    int64_t bias_length = has(BGRADB) ? n : m;
    Array bias(a_type.bytes == 1 && c_type == F32 ? BF16 : c_type, batches * bias_length);
    OK(set(operation, BIAS_POINTER, bias.device));
    OK(set(operation, BIAS_BATCH_STRIDE, bias_length));
    if (has(BGRAD | BGRADA | BGRADB)) bias.values.assign(bias.values.size(), 0);

    Array gelu_inputs(d_type, batches * m * n), mask(S32, batches * n * MASK_LD / 32);
    int64_t aux_ld = has(RELU | DRELU) ? MASK_LD : m;
    OK(set(operation, AUX_POINTER, has(RELU | DRELU) ? mask.device : gelu_inputs.device));
    OK(set(operation, AUX_LD, aux_ld));
    OK(set(operation, AUX_BATCH_STRIDE, aux_ld * n));

    Array a_scales(F32, m), b_scales(F32, n);
    a_scales.fill([](size_t index) { return 0.5 + index % 2; });
    b_scales.fill([](size_t index) { return 3.0 - index % 3; });
    Scalar c_scale(F32, 4), d_scale(F32, 0.25), largest(F32, 1e6);
    bool is_scaled = scale_mode != NO_SCALES;
    bool scales_d = is_scaled && d_type.bytes == 1;
    if (is_scaled) {
      OK(set(operation, A_SCALE, a_scales.device));
      OK(set(operation, B_SCALE, b_scales.device));
      OK(set(operation, A_SCALE_MODE, scale_mode));
      OK(set(operation, B_SCALE_MODE, scale_mode));
    }
    if (scales_d) {
      OK(set(operation, C_SCALE, c_scale.device));
      OK(set(operation, D_SCALE, d_scale.device));
      OK(set(operation, AMAX_D, largest.device));
      largest[0] = 0;
    }

    Handle a_layout = layout(a_type, k, m, batches), b_layout = layout(b_type, k, n, batches);
    Handle c_layout = layout(c_type, m, n, batches, is_row_major), d_layout = layout(d_type, m, n, batches, is_row_major);
    Handle preference;
    Heuristic heuristic;
    int found;
    OK(cublasLtMatmulPreferenceCreate(&preference));
    OK(cublasLtMatmulAlgoGetHeuristic(handle, operation, a_layout, b_layout, c_layout, d_layout, preference, 1, &heuristic, &found));
    EXPECT(found == 1 && heuristic.status == 0 && heuristic.workspace_bytes == 0);
    OK(cublasLtMatmul(handle, operation, alpha, a.device, a_layout, b.device, b_layout, beta, c.device, c_layout, d.device, d_layout,
                      heuristic.algorithm, nullptr, 0, nullptr));
    OK(cublasLtMatmulDescDestroy(operation));

    for (int batch = 0; batch < batches; batch++)
      for (int column = 0; column < n; column++)
        for (int row = 0; row < m; row++) {
          Number sum = 0;
          for (int depth = 0; depth < k; depth++) {
            Number left = a[(batch * m + row) * k + depth];
            Number right = b[(batch * n + column) * k + depth];
            sum += left * right;
            if (has(BGRADA) && column == 0) bias[batch * m + row] += left;
            if (has(BGRADB) && row == 0) bias[batch * n + column] += right;
          }
          if (is_scaled) sum *= scale_mode == VECTOR_SCALES ? a_scales[row] * b_scales[column] : a_scales[0] * b_scales[0];
          int index = batch * m * n + (is_row_major ? row * n + column : column * m + row);
          Number alpha = alphas[pointer_mode < VECTORS ? 0 : pointer_mode == ALPHA_VECTOR_BETA_HOST ? batch * m + row : row];
          Number beta = pointer_mode == ALPHA_VECTOR_BETA_ZERO ? 0 : betas[pointer_mode == VECTORS ? row : 0];
          double value = blend(alpha, sum, beta, scales_d ? c[index] * c_scale[0] : c[index]).real();
          if (has(BIAS)) value += bias[batch * m + row].real();

          Number &word = mask[((batch * n + column) * MASK_LD + row) / 32];
          int bits = word.real();
          int bit = 1u << row % 32;
          if (has(RELU) && has(AUX)) word = value > 0 ? bits | bit : bits & ~bit;
          if (has(GELU) && has(AUX)) gelu_inputs[index] = value;
          if (has(RELU)) value = std::max(value, 0.0);
          if (has(GELU)) value = gelu(value);
          if (has(DRELU) && !(bits & bit)) value = 0;
          if (has(DGELU)) value *= gelu_slope(gelu_inputs[index].real());
          if (has(BGRAD)) bias[batch * m + row] += value;

          if (scales_d) largest[0] = std::max(largest[0].real(), std::abs(value));
          if (scales_d) value *= d_scale[0].real();
          d[index] = d_type == S8 ? std::min(std::max(value, -128.0), 127.0) : value;
        }
    // The gradient of a bias is the sum of D as it was stored, so its error is that of all its terms.
    if (has(BGRAD)) bias.type.tolerance *= n;
    for (Array *array : std::initializer_list<Array *>{&d, &bias, &gelu_inputs, &mask, &largest}) array->check();
  }
};

Matmul in(Type type, int epilogue = PLAIN) { return {type, type, type, type, epilogue}; }

void epilogues() {
  const int all[] = {PLAIN, BIAS, RELU, RELU | BIAS, RELU | AUX, RELU | AUX | BIAS, DRELU | AUX, DRELU | AUX | BGRAD,
                     GELU, GELU | BIAS, GELU | AUX, GELU | AUX | BIAS, DGELU | AUX, DGELU | AUX | BGRAD, BGRADA, BGRADB};
  for (int epilogue : all) in(F16, epilogue).check();
}

// The epilogue then runs in the other kernels: the ordinary one, the skinny one, and the one that sums slices.
void epilogues_by_shape() {
  for (int epilogue : {RELU | AUX | BIAS, GELU | AUX | BIAS, DGELU | AUX | BGRAD}) {
    Matmul matmul = in(F32, epilogue);
    matmul.check();
    matmul.n = 1;
    matmul.check();
    matmul.n = 12;
    matmul.k = 2048;
    matmul.check();
  }
}

void pointer_modes() {
  for (PointerMode mode : {DEVICE, VECTORS, ALPHA_VECTOR_BETA_ZERO, ALPHA_VECTOR_BETA_HOST}) {
    Matmul matmul = in(F16, BIAS);
    matmul.pointer_mode = mode;
    matmul.check();
  }
}

void other_types() {
  in(F64, BIAS).check();
  Matmul{S8, S8, S32, S32}.check();
  Matmul{S8, S8, S8, S8}.check();
  Matmul by_rows = in(F16);
  by_rows.is_row_major = true;
  by_rows.check();
}

void fp8() {
  Matmul matmuls[] = {
      {E4M3, E4M3, BF16, BF16, BIAS}, {E4M3, E5M2, F32, F32, GELU | AUX | BIAS},
      {E5M2, E4M3, F16, E5M2}, {E4M3, E4M3, BF16, E4M3, RELU | BIAS},
  };
  for (Matmul matmul : matmuls) {
    matmul.scale_mode = SCALAR_SCALES;
    matmul.check();
    matmul.scale_mode = VECTOR_SCALES;
    matmul.has_fast_sums = true;
    matmul.k = 272;
    matmul.check();
    matmul.n = 1;
    matmul.check();
  }
}

// Multiplies 4 by 4 floats, unless a test changes something.
struct Call {
  Array data{F32, 16};
  Handle operation;
  Handle square = layout(F32, 4, 4), b_layout = square, c_layout = square;
  void *c = data.device;

  Call(Type scale_type = F32) { OK(cublasLtMatmulDescCreate(&operation, IN_32F, scale_type.code)); }

  int status(Handle library = handle) {
    float ones[] = {1, 1};
    int status = cublasLtMatmul(library, operation, ones, data.device, square, data.device, b_layout, ones, c, c_layout, data.device, square,
                                nullptr, nullptr, 0, nullptr);
    data.check();
    return status;
  }
};

template <class Change> int status_after(Change change) {
  Call call;
  change(call);
  return call.status();
}

void bad_arguments() {
  IS(Call().status(nullptr), NOT_INITIALIZED);
  IS(Call(F64).status(), INVALID_VALUE);
  IS(status_after([](Call &call) { call.operation = call.square; }), INVALID_VALUE);
  IS(status_after([](Call &call) { call.b_layout = layout(F32, 3, 4); }), INVALID_VALUE);
  IS(status_after([](Call &call) { call.b_layout = layout(F16, 4, 4); }), NOT_SUPPORTED);
  IS(status_after([](Call &call) { call.c_layout = layout(F16, 4, 4); }), NOT_SUPPORTED);
  IS(status_after([](Call &call) { call.c = nullptr; }), INVALID_VALUE);
  IS(status_after([](Call &call) { OK(set(call.operation, EPILOGUE, RELU | GELU)); }), INVALID_VALUE);
  IS(status_after([](Call &call) { OK(set(call.operation, EPILOGUE, BIAS)); }), INVALID_VALUE);

  Call call;
  OK(set(call.operation, EPILOGUE, RELU | AUX));
  OK(set(call.operation, AUX_POINTER, call.data.device));
  OK(set(call.operation, AUX_LD, int64_t(4)));
  IS(call.status(), INVALID_VALUE);
  IS(set(call.operation, EPILOGUE, int64_t(PLAIN)), INVALID_VALUE);
  int epilogue;
  size_t bytes;
  OK(cublasLtMatmulDescGetAttribute(call.operation, EPILOGUE, &epilogue, sizeof epilogue, &bytes));
  EXPECT(epilogue == (RELU | AUX) && bytes == sizeof epilogue);
}

void block_scales() {
  printf("%d\n", status_after([](Call &call) { OK(set(call.operation, A_SCALE_MODE, BLOCK_SCALES)); }));
}

int main(int argc, char **argv) {
  OK(cublasLtCreate(&handle));
  return run_scenario(argc, argv, {
      {"epilogues", epilogues}, {"epilogues_by_shape", epilogues_by_shape}, {"pointer_modes", pointer_modes},
      {"other_types", other_types}, {"fp8", fp8}, {"bad_arguments", bad_arguments}, {"block_scales", block_scales},
  });
}
