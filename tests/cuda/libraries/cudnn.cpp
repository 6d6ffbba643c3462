// cuDNN's convolutions and batch normalisation, against plain loops on the host.
#include "arrays.h"

using Handle = void *;
using In = const void *;
using Sizes = std::vector<int64_t>;

extern "C" {
int cudnnCreate(Handle *);
int cudnnCreateTensorDescriptor(Handle *);
int cudnnCreateFilterDescriptor(Handle *);
int cudnnCreateConvolutionDescriptor(Handle *);
int cudnnSetTensorNdDescriptorEx(Handle, int, int, int, const int *);
int cudnnSetFilterNdDescriptor(Handle, int, int, int, const int *);
int cudnnSetConvolutionNdDescriptor(Handle, int, const int *, const int *, const int *, int, int);
int cudnnSetConvolutionGroupCount(Handle, int);
int cudnnGetConvolutionNdForwardOutputDim(Handle, Handle, Handle, int, int *);
using WorkspaceSize = int(Handle, Handle, Handle, Handle, Handle, int, size_t *);
WorkspaceSize cudnnGetConvolutionForwardWorkspaceSize, cudnnGetConvolutionBackwardDataWorkspaceSize,
    cudnnGetConvolutionBackwardFilterWorkspaceSize;
using Convolve = int(Handle, In, Handle, In, Handle, In, Handle, int, void *, size_t, In, Handle, void *);
Convolve cudnnConvolutionForward, cudnnConvolutionBackwardData, cudnnConvolutionBackwardFilter;
int cudnnDeriveBNTensorDescriptor(Handle, Handle, int);
int cudnnBatchNormalizationForwardInference(Handle, int, In, In, Handle, In, Handle, void *, Handle, In, In, In, In, double);
int cudnnBatchNormalizationForwardTraining(Handle, int, In, In, Handle, In, Handle, void *, Handle, In, In, double, void *, void *, double,
                                           void *, void *);
int cudnnBatchNormalizationBackward(Handle, int, In, In, In, In, Handle, In, Handle, In, Handle, void *, Handle, In, void *, void *, double,
                                    In, In);
int cudnnBackendCreateDescriptor(int, Handle *);
int cudnnBackendSetAttribute(Handle, int, int, int64_t, In);
int cudnnBackendGetAttribute(Handle, int, int, int64_t, int64_t *, void *);
int cudnnBackendFinalize(Handle);
int cudnnBackendExecute(Handle, Handle, Handle);
}

enum Status { BAD_PARAM = 2000, NOT_SUPPORTED = 3000 };
enum Format { NCHW, NHWC };
enum Pass { FORWARD, DATA_GRADIENT, FILTER_GRADIENT };
enum Api { LEGACY, GRAPH };
enum NormMode { PER_ACTIVATION, SPATIAL };

Handle handle;

int data_type(Type type) { return type == BF16 ? 9 : type.code; }

Type scale_type(Type type) { return type == F64 ? F64 : F32; }

std::vector<int> ints(const Sizes &sizes) { return {sizes.begin(), sizes.end()}; }

int64_t product(const Sizes &sizes) {
  int64_t product = 1;
  for (int64_t size : sizes) product *= size;
  return product;
}

// Visits each position within some extents.
template <class Visit> void for_each(const Sizes &extents, Visit visit) {
  Sizes position(extents.size());
  for (int64_t left = product(extents); left > 0; left--) {
    visit(position);
    for (size_t axis = 0; axis < extents.size() && ++position[axis] == extents[axis]; axis++) position[axis] = 0;
  }
}

struct Tensor : Array {
  Sizes extents, strides;
  Handle legacy;

  Tensor(Type type, Format format, Sizes extents, bool is_filter = false) : Array(type, product(extents)), extents(extents), strides(extents) {
    int rank = extents.size();
    int64_t stride = format == NHWC ? extents[1] : 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
      bool is_innermost = format == NHWC && axis == 1;
      strides[axis] = is_innermost ? 1 : stride;
      if (!is_innermost) stride *= extents[axis];
    }
    OK(is_filter ? cudnnCreateFilterDescriptor(&legacy) : cudnnCreateTensorDescriptor(&legacy));
    OK(is_filter ? cudnnSetFilterNdDescriptor(legacy, data_type(type), format, rank, ints(extents).data())
                 : cudnnSetTensorNdDescriptorEx(legacy, format, data_type(type), rank, ints(extents).data()));
  }

  size_t index(const Sizes &position) const {
    size_t index = 0;
    for (size_t axis = 0; axis < position.size(); axis++) index += position[axis] * strides[axis];
    return index;
  }
};

// The graph API's numbers for descriptors, for the types of values, and for attributes.
enum Kind { CONVOLUTION = 1, ENGINE = 2, CONFIGURATION = 3, HEURISTICS = 4, PLAN = 5, POINTWISE_OPERATION = 13, OPERATIONS = 15, VARIANTS = 16, TENSOR = 17 };
enum ValueType { HANDLE = 0, DATA_TYPE = 1, INT64 = 3, FLOAT = 4, DOUBLE = 5, POINTER = 6, MODE = 7, HEURISTICS_MODE = 8, DESCRIPTOR = 15 };
enum Attribute {
  SUM_TYPE = 100, CONVOLUTION_MODE, DILATIONS, FILTER_STRIDES, POST_PADDINGS, PRE_PADDINGS, SPATIAL_DIMS,
  SEARCH_MODE = 200, SEARCHED_GRAPH, RESULTS,
  PLAN_HANDLE = 400, PLAN_CONFIGURATION, PLAN_WORKSPACE,
  GRAPH_HANDLE = 800, GRAPH_OPERATIONS, ENGINE_COUNT,
  ALIGNMENT = 900, TENSOR_TYPE, DIMENSIONS, STRIDES, UNIQUE_ID = 906,
  VARIANT_IDS = 1000, VARIANT_POINTERS, VARIANT_WORKSPACE = 1003,
  ENGINE_GRAPH = 1300, ENGINE_INDEX,
};

// Each pass's kind of operation, and its attributes.
const struct { int kind, alpha, beta, settings, x, w, y; } OPERATION[] = {
    {10, 700, 701, 702, 704, 703, 705}, {12, 706, 707, 708, 710, 709, 711}, {11, 712, 713, 714, 716, 715, 717}};

struct Descriptor {
  Handle raw;

  explicit Descriptor(int kind) { OK(cudnnBackendCreateDescriptor(kind, &raw)); }

  template <class Value> Descriptor &set(int name, ValueType type, const std::vector<Value> &values) {
    OK(cudnnBackendSetAttribute(raw, name, type, values.size(), values.data()));
    return *this;
  }

  template <class Value> Descriptor &set(int name, ValueType type, Value value) { return set(name, type, std::vector<Value>{value}); }

  Handle finalized() {
    OK(cudnnBackendFinalize(raw));
    return raw;
  }
};

int64_t integer(Handle descriptor, Attribute name) {
  int64_t count, value;
  OK(cudnnBackendGetAttribute(descriptor, name, INT64, 1, &count, &value));
  IS(count, 1);
  return value;
}

Handle graph_of(std::vector<Handle> operations) {
  return Descriptor(OPERATIONS).set(GRAPH_HANDLE, HANDLE, handle).set(GRAPH_OPERATIONS, DESCRIPTOR, operations).finalized();
}

// Those that the heuristics offer for a graph.
std::vector<Handle> configurations(Handle graph) {
  Handle heuristics = Descriptor(HEURISTICS).set(SEARCH_MODE, HEURISTICS_MODE, 0).set(SEARCHED_GRAPH, DESCRIPTOR, graph).finalized();
  int64_t count;
  OK(cudnnBackendGetAttribute(heuristics, RESULTS, DESCRIPTOR, 0, &count, nullptr));
  std::vector<Handle> found;
  for (int index = 0; index < count; index++) found.push_back(Descriptor(CONFIGURATION).raw);
  OK(cudnnBackendGetAttribute(heuristics, RESULTS, DESCRIPTOR, count, &count, found.data()));
  return found;
}

struct Convolution {
  // The extents of the input and of the filter.
  Sizes input, filter;
  Sizes paddings, strides, dilations;
  bool mirrors = false;
  double alpha = 1, beta = 0;

  int groups() const { return input[1] / filter[1]; }

  Sizes output() const {
    Sizes output = {input[0], filter[0]};
    for (size_t axis = 0; axis < strides.size(); axis++)
      output.push_back((input[2 + axis] + 2 * paddings[axis] - (filter[2 + axis] - 1) * dilations[axis] - 1) / strides[axis] + 1);
    return output;
  }

  Handle legacy_settings(Type type) const {
    Handle settings;
    OK(cudnnCreateConvolutionDescriptor(&settings));
    OK(cudnnSetConvolutionNdDescriptor(settings, strides.size(), ints(paddings).data(), ints(strides).data(), ints(dilations).data(), !mirrors,
                                       data_type(scale_type(type))));
    OK(cudnnSetConvolutionGroupCount(settings, groups()));
    return settings;
  }

  void run_legacy(Pass pass, Tensor &x, Tensor &w, Tensor &y) const {
    Handle settings = legacy_settings(x.type);
    std::vector<int> extents(input.size());
    OK(cudnnGetConvolutionNdForwardOutputDim(settings, x.legacy, w.legacy, extents.size(), extents.data()));
    EXPECT(extents == ints(output()));
    struct { WorkspaceSize *workspace_size; Convolve *convolve; Tensor &first, &second, &result; } calls[] = {
        {cudnnGetConvolutionForwardWorkspaceSize, cudnnConvolutionForward, x, w, y},
        {cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnConvolutionBackwardData, w, y, x},
        {cudnnGetConvolutionBackwardFilterWorkspaceSize, cudnnConvolutionBackwardFilter, x, y, w},
    };
    auto &[workspace_size, convolve, first, second, result] = calls[pass];
    const int ALGORITHM = 1;
    size_t bytes;
    OK(workspace_size(handle, first.legacy, second.legacy, settings, result.legacy, ALGORITHM, &bytes));
    Array workspace(F64, (bytes + 7) / 8);
    Scalar alphas(scale_type(x.type), alpha), betas(scale_type(x.type), beta);
    OK(convolve(handle, alphas.host, first.legacy, first.device, second.legacy, second.device, settings, ALGORITHM, workspace.device, bytes,
                betas.host, result.legacy, result.device));
  }

  Handle operation(Pass pass, Tensor &x, Tensor &w, Tensor &y) const {
    auto describe = [](Tensor &tensor, int64_t id) {
      return Descriptor(TENSOR).set(TENSOR_TYPE, DATA_TYPE, data_type(tensor.type)).set(DIMENSIONS, INT64, tensor.extents)
          .set(STRIDES, INT64, tensor.strides).set(UNIQUE_ID, INT64, id).set(ALIGNMENT, INT64, int64_t(16)).finalized();
    };
    Handle settings = Descriptor(CONVOLUTION).set(SUM_TYPE, DATA_TYPE, data_type(scale_type(x.type))).set(CONVOLUTION_MODE, MODE, int(!mirrors))
        .set(SPATIAL_DIMS, INT64, int64_t(strides.size())).set(PRE_PADDINGS, INT64, paddings).set(POST_PADDINGS, INT64, paddings)
        .set(FILTER_STRIDES, INT64, strides).set(DILATIONS, INT64, dilations).finalized();
    auto names = OPERATION[pass];
    Descriptor operation(names.kind);
    if (x.type == F64) operation.set(names.alpha, DOUBLE, alpha).set(names.beta, DOUBLE, beta);
    else operation.set(names.alpha, FLOAT, float(alpha)).set(names.beta, FLOAT, float(beta));
    return operation.set(names.settings, DESCRIPTOR, settings).set(names.x, DESCRIPTOR, describe(x, 'x'))
        .set(names.w, DESCRIPTOR, describe(w, 'w')).set(names.y, DESCRIPTOR, describe(y, 'y')).finalized();
  }

  // It takes the last engine, which has no tensor cores, for floats. The legacy API tries those.
  void run_graph(Pass pass, Tensor &x, Tensor &w, Tensor &y) const {
    std::vector<Handle> offered = configurations(graph_of({operation(pass, x, w, y)}));
    EXPECT(!offered.empty());
    Handle configuration = x.type == F32 ? offered.back() : offered.front();
    Handle plan = Descriptor(PLAN).set(PLAN_HANDLE, HANDLE, handle).set(PLAN_CONFIGURATION, DESCRIPTOR, configuration).finalized();
    Array workspace(F64, (integer(plan, PLAN_WORKSPACE) + 7) / 8);
    Handle variants = Descriptor(VARIANTS).set(VARIANT_IDS, INT64, Sizes{'y', 'x', 'w'})
        .set(VARIANT_POINTERS, POINTER, std::vector<char *>{y.device, x.device, w.device})
        .set(VARIANT_WORKSPACE, POINTER, workspace.device).finalized();
    OK(cudnnBackendExecute(handle, plan, variants));
  }

  void check(Api api, Pass pass, Type type, Format format) const {
    CHECKING("API %d, pass %d, format %d, %ld to %ld channels in %d groups", api, pass, format, input[1], filter[0], groups());
    Tensor x(type, format, input), w(type, format, filter, true), y(type, format, output());
    Tensor &result = pass == FORWARD ? y : pass == DATA_GRADIENT ? x : w;
    if (beta == 0) result.fill_with(NAN);
    if (api == LEGACY) run_legacy(pass, x, w, y);
    else run_graph(pass, x, w, y);

    for (Number &value : result.values) value = blend(0, 0, beta, value);
    Sizes weights = filter, at_x = input, at_w = filter;
    weights[0] = 1;
    for_each(y.extents, [&](const Sizes &at_y) {
      Number &output = y[y.index(at_y)];
      int group = at_y[1] / (filter[0] / groups());
      for_each(weights, [&](const Sizes &weight) {
        at_w = weight;
        at_w[0] = at_y[1];
        at_x[0] = at_y[0];
        at_x[1] = group * filter[1] + weight[1];
        for (size_t axis = 2; axis < input.size(); axis++) {
          int tap = mirrors ? filter[axis] - 1 - weight[axis] : weight[axis];
          at_x[axis] = at_y[axis] * strides[axis - 2] + tap * dilations[axis - 2] - paddings[axis - 2];
          if (at_x[axis] < 0 || at_x[axis] >= input[axis]) return;
        }
        if (pass == FORWARD) output += alpha * x[x.index(at_x)] * w[w.index(at_w)];
        if (pass == DATA_GRADIENT) x[x.index(at_x)] += alpha * output * w[w.index(at_w)];
        if (pass == FILTER_GRADIENT) w[w.index(at_w)] += alpha * output * x[x.index(at_x)];
      });
    });
    result.check();
  }
};

const Convolution PLAIN = {{2, 8, 6, 7}, {16, 8, 3, 3}, {1, 1}, {1, 1}, {1, 1}};
const Convolution CONVOLUTIONS[] = {
    PLAIN,
    // Pointwise, and that with a stride.
    {{2, 16, 4, 4}, {24, 16, 1, 1}, {0, 0}, {1, 1}, {1, 1}},
    {{2, 16, 5, 4}, {8, 16, 1, 1}, {0, 0}, {2, 2}, {1, 1}},
    // Grouped and mirrored, with everything uneven.
    {{3, 6, 9, 8}, {10, 3, 3, 2}, {2, 0}, {2, 3}, {2, 1}, true, 2, -1},
    // Depthwise.
    {{2, 5, 6, 6}, {5, 1, 3, 3}, {1, 1}, {2, 1}, {1, 1}},
    // In three dimensions.
    {{1, 3, 4, 5, 4}, {4, 3, 2, 3, 1}, {1, 0, 1}, {1, 2, 1}, {1, 1, 1}, false, 0.5, 1},
};

void check_passes(const Convolution &convolution, Api api, Type type) {
  for (Format format : {NCHW, NHWC})
    for (Pass pass : {FORWARD, DATA_GRADIENT, FILTER_GRADIENT}) convolution.check(api, pass, type, format);
}

void legacy_convolutions() {
  for (const Convolution &convolution : CONVOLUTIONS) check_passes(convolution, LEGACY, F32);
  check_passes(PLAIN, LEGACY, F64);
}

void graph_convolutions() {
  for (const Convolution &convolution : CONVOLUTIONS) check_passes(convolution, GRAPH, F16);
  for (Type type : {F32, F64}) check_passes(CONVOLUTIONS[3], GRAPH, type);
  if (capability() >= 80) check_passes(PLAIN, GRAPH, BF16);
}

void other_graphs() {
  Tensor x(F32, NCHW, PLAIN.input), w(F32, NCHW, PLAIN.filter), y(F32, NCHW, PLAIN.output());
  Handle pointwise = Descriptor(POINTWISE_OPERATION).finalized();
  for (Handle graph : {graph_of({pointwise}), graph_of({PLAIN.operation(FORWARD, x, w, y), pointwise})}) {
    IS(integer(graph, ENGINE_COUNT), 0);
    EXPECT(configurations(graph).empty());
    IS(cudnnBackendFinalize(Descriptor(ENGINE).set(ENGINE_GRAPH, DESCRIPTOR, graph).set(ENGINE_INDEX, INT64, int64_t(0)).raw), NOT_SUPPORTED);
  }
}

// Trains, differentiates and infers.
void check_batch_norm(Type type, Format format, NormMode mode, Sizes extents) {
  CHECKING("batch norm in format %d and mode %d", format, mode);
  const double EPSILON = 1e-3, MOMENTUM = 0.25;
  Tensor x(type, format, extents), y(type, format, extents), dy(type, format, extents), dx(type, format, extents);
  Handle parameters;
  OK(cudnnCreateTensorDescriptor(&parameters));
  OK(cudnnDeriveBNTensorDescriptor(parameters, x.legacy, mode));
  size_t channels = mode == SPATIAL ? extents[1] : x.strides[0];
  auto channel_of = [&](size_t index) { return (mode == SPATIAL ? index / x.strides[1] : index) % channels; };
  size_t elements = x.values.size();
  double count = elements / channels;
  Type wide = scale_type(type);
  Array gain(wide, channels), bias(wide, channels), gain_gradient(wide, channels), bias_gradient(wide, channels);
  Array mean(wide, channels), inverse_deviation(wide, channels), running_mean(wide, channels), running_variance(wide, channels);
  running_variance.fill_with(2);
  Scalar one(wide, 1), zero(wide, 0), alpha(wide, 2), beta(wide, -1);

  // Each channel's sum of a term.
  auto sums = [&](auto term) {
    std::vector<Number> sums(channels);
    for (size_t index = 0; index < elements; index++) sums[channel_of(index)] += term(index);
    return sums;
  };
  auto centered = [&](size_t index) { return x[index] - mean[channel_of(index)]; };
  auto normalized = [&](size_t index) { return centered(index) * inverse_deviation[channel_of(index)]; };

  y.fill_with(NAN);
  OK(cudnnBatchNormalizationForwardTraining(handle, mode, one.host, zero.host, x.legacy, x.device, y.legacy, y.device, parameters, gain.device,
                                            bias.device, MOMENTUM, running_mean.device, running_variance.device, EPSILON, mean.device,
                                            inverse_deviation.device));
  mean.values = sums([&](size_t index) { return x[index] / count; });
  std::vector<Number> squares = sums([&](size_t index) { return std::norm(centered(index)); });
  for (size_t channel = 0; channel < channels; channel++) {
    inverse_deviation[channel] = 1.0 / std::sqrt(squares[channel] / count + EPSILON);
    running_mean[channel] = blend(MOMENTUM, mean[channel], 1 - MOMENTUM, running_mean[channel]);
    running_variance[channel] = blend(MOMENTUM, squares[channel] / (count - 1), 1 - MOMENTUM, running_variance[channel]);
  }
  for (size_t index = 0; index < elements; index++) y[index] = gain[channel_of(index)] * normalized(index) + bias[channel_of(index)];
  for (Array *array : std::initializer_list<Array *>{&mean, &inverse_deviation, &running_mean, &running_variance, &y}) array->check();

  std::vector<Number> dy_sums = sums([&](size_t index) { return dy[index]; });
  std::vector<Number> weighted_sums = sums([&](size_t index) { return dy[index] * normalized(index); });
  for (bool uses_saved : {true, false}) {
    dx.fill_with(1);
    OK(cudnnBatchNormalizationBackward(handle, mode, alpha.host, beta.host, one.host, one.host, x.legacy, x.device, dy.legacy, dy.device,
                                       dx.legacy, dx.device, parameters, gain.device, gain_gradient.device, bias_gradient.device, EPSILON,
                                       uses_saved ? mean.device : nullptr, uses_saved ? inverse_deviation.device : nullptr));
    for (size_t channel = 0; channel < channels; channel++) {
      bias_gradient[channel] += dy_sums[channel];
      gain_gradient[channel] += weighted_sums[channel];
    }
    for (size_t index = 0; index < elements; index++) {
      size_t channel = channel_of(index);
      Number explained = (dy_sums[channel] + normalized(index) * weighted_sums[channel]) / count;
      dx[index] = blend(alpha[0], gain[channel] * inverse_deviation[channel] * (dy[index] - explained), beta[0], dx[index]);
    }
    for (Array *array : std::initializer_list<Array *>{&bias_gradient, &gain_gradient, &dx}) array->check();
  }

  y.fill_with(1);
  OK(cudnnBatchNormalizationForwardInference(handle, mode, alpha.host, beta.host, x.legacy, x.device, y.legacy, y.device, parameters,
                                             gain.device, bias.device, running_mean.device, running_variance.device, EPSILON));
  for (size_t index = 0; index < elements; index++) {
    size_t channel = channel_of(index);
    Number standard = (x[index] - running_mean[channel]) / std::sqrt(running_variance[channel] + EPSILON);
    y[index] = blend(alpha[0], gain[channel] * standard + bias[channel], beta[0], y[index]);
  }
  y.check();
}

void batch_norm() {
  for (Type type : {F32, F16, F64}) {
    check_batch_norm(type, NCHW, SPATIAL, {3, 11, 13, 9});
    check_batch_norm(type, NHWC, SPATIAL, {3, 35, 7, 5});
    check_batch_norm(type, NCHW, PER_ACTIVATION, {9, 3, 4, 5});
  }
}

// What the checker is tried on.
void small() {
  check_passes(PLAIN, GRAPH, F16);
  check_batch_norm(F32, NCHW, SPATIAL, {2, 3, 5, 4});
}

void bad_arguments() {
  Tensor x(F32, NCHW, PLAIN.input), w(F32, NCHW, PLAIN.filter, true), y(F32, NCHW, PLAIN.output());
  Handle settings = PLAIN.legacy_settings(F32);
  float one = 1;
  auto convolve = [&](Handle handle, Handle output, void *data) {
    return cudnnConvolutionForward(handle, &one, x.legacy, x.device, w.legacy, w.device, settings, 1, nullptr, 0, &one, output, data);
  };
  IS(convolve(nullptr, y.legacy, y.device), BAD_PARAM);
  IS(convolve(handle, x.legacy, y.device), BAD_PARAM);
  IS(convolve(handle, y.legacy, nullptr), BAD_PARAM);
  OK(cudnnSetConvolutionGroupCount(settings, 2));
  IS(convolve(handle, y.legacy, y.device), BAD_PARAM);
  IS(cudnnSetConvolutionGroupCount(settings, 0), BAD_PARAM);
  IS(cudnnSetTensorNdDescriptorEx(x.legacy, NCHW, 0, 4, ints({1, 0, 2, 2}).data()), BAD_PARAM);
  IS(cudnnDeriveBNTensorDescriptor(w.legacy, x.legacy, 3), BAD_PARAM);

  // Training that fails leaves the running statistics as they were.
  Array vector(F32, 16);
  IS(cudnnBatchNormalizationForwardTraining(handle, SPATIAL, &one, &one, y.legacy, y.device, y.legacy, y.device, y.legacy, nullptr,
                                            vector.device, 1, vector.device, vector.device, 1e-3, nullptr, nullptr), BAD_PARAM);
  vector.check();

  Handle unfinished = Descriptor(POINTWISE_OPERATION).raw;
  IS(cudnnBackendSetAttribute(Descriptor(OPERATIONS).raw, GRAPH_OPERATIONS, DESCRIPTOR, 1, &unfinished), BAD_PARAM);
  IS(cudnnBackendFinalize(Descriptor(OPERATIONS).raw), BAD_PARAM);
  IS(cudnnBackendExecute(handle, unfinished, unfinished), BAD_PARAM);
  y.check();
}

int main(int argc, char **argv) {
  OK(cudnnCreate(&handle));
  return run_scenario(argc, argv, {
      {"legacy_convolutions", legacy_convolutions}, {"graph_convolutions", graph_convolutions}, {"other_graphs", other_graphs},
      {"batch_norm", batch_norm}, {"small", small}, {"bad_arguments", bad_arguments},
  });
}
