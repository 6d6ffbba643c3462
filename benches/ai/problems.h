// What the kernels compute: each problem's tensors by name, and the host's formula for any element of a result.
#pragma once

#include <functional>
#include <map>

#include "tensor.h"

namespace ai {

inline bool inputs_are_zero;

class Problem {
  public:
    using Formula = std::function<double(size_t row, size_t column)>;

    Tensor &operator[](const std::string &name) {
        auto found = tensors_.find(name);
        if (found == tensors_.end()) fail("the problem has no tensor " + name);
        return found->second;
    }

    // Adds a tensor with no contents yet.
    Tensor &add(const std::string &name, Format format, size_t rows, size_t columns) {
        return tensors_.try_emplace(name, format, rows, columns).first->second;
    }

    const Tensor &input(const std::string &name, Format format, size_t rows, size_t columns) {
        Tensor &tensor = add(name, format, rows, columns);
        if (inputs_are_zero) tensor.clear();
        else tensor.randomise(tensors_.size());
        return tensor;
    }

    void output(const std::string &name, Format format, size_t rows, size_t columns, Formula formula) {
        add(name, format, rows, columns);
        formulas_[name] = formula;
    }

    // Whether a sample of each output agrees with its formula.
    bool is_solved() {
        constexpr int SAMPLES = 48;
        bool solved = true;
        for (auto &[name, formula] : formulas_) {
            Tensor &tensor = (*this)[name];
            tensor.download();
            Host<double> got, expected;
            for (int sample = 0; sample < SAMPLES; sample++) {
                size_t row = random_below(100, sample, tensor.rows);
                size_t column = random_below(101, sample, tensor.columns);
                got.push_back(tensor(row, column));
                expected.push_back(formula(row, column));
            }
            solved &= agree(got, expected, {0.03});
        }
        return solved;
    }

  private:
    std::map<std::string, Tensor> tensors_;
    std::map<std::string, Formula> formulas_;
};

inline double dot(const Tensor &a, size_t a_row, const Tensor &b, size_t b_row) {
    double sum = 0;
    for (size_t i = 0; i < a.columns; i++) sum += a(a_row, i) * b(b_row, i);
    return sum;
}

// Products of fp16 are fp16, and all others bf16.
constexpr Format product_format(Format input) { return input.name == FP16.name ? FP16 : BF16; }

// c = a × bᵀ, as in a linear layer.
inline void gemm(Problem &problem, Format format, int m, int n, int k) {
    const Tensor &a = problem.input("a", format, m, k);
    const Tensor &b = problem.input("b", format, n, k);
    problem.output("c", product_format(format), m, n,
                   [&](size_t row, size_t column) { return dot(a, row, b, column); });
}

// c = a × b
inline void gemm_row_major(Problem &problem, Format format, int m, int n, int k) {
    const Tensor &a = problem.input("a", format, m, k);
    const Tensor &b = problem.input("b", format, k, n);
    problem.output("c", product_format(format), m, n, [&](size_t row, size_t column) {
        double sum = 0;
        for (size_t i = 0; i < a.columns; i++) sum += a(row, i) * b(i, column);
        return sum;
    });
}

// A mixture of experts: consecutive groups of a's rows, of uneven sizes, each have a b of their own.
inline void grouped_gemm(Problem &problem, Format format, int m, int n, int k, int experts) {
    auto expert_of = [=](size_t row) {
        constexpr int GROUP_ALIGNMENT = 128;
        double position = double(row - row % GROUP_ALIGNMENT) / m;
        return int(experts * position * position);
    };
    problem.add("experts", FP32, m, 1).fill<int32_t>(expert_of);
    const Tensor &a = problem.input("a", format, m, k);
    const Tensor &b = problem.input("b", format, experts * n, k);
    problem.output("c", product_format(format), m, n,
                   [=, &a, &b](size_t row, size_t column) { return dot(a, row, b, expert_of(row) * n + column); });
}

// o = softmax(q × kᵀ / √dimension) × v for each head. The heads lie one below the other.
inline void attention(Problem &problem, Format format, int heads, int queries, int keys, int dimension, bool causal) {
    const Tensor &q = problem.input("q", format, heads * queries, dimension);
    const Tensor &k = problem.input("k", format, heads * keys, dimension);
    const Tensor &v = problem.input("v", format, heads * keys, dimension);
    problem.output("o", format, heads * queries, dimension, [=, &q, &k, &v](size_t row, size_t column) {
        size_t first = row / queries * keys;
        size_t visible = causal ? row % queries + 1 : keys;
        double sum = 0, total_weight = 0;
        for (size_t key = first; key < first + visible; key++) {
            double weight = std::exp(dot(q, row, k, key) / std::sqrt(dimension));
            sum += weight * v(key, column);
            total_weight += weight;
        }
        return sum / total_weight;
    });
}

// The gradients of attention. The two numbers that a forward pass leaves for each query are random here, but of the
// usual size: `log_sum`, the binary logarithm of its softmax's denominator, and `delta`, the sum of o × d_o.
inline void attention_backward(Problem &problem, Format format, int heads, int length, int dimension, bool causal) {
    const size_t rows = heads * length;
    const Tensor &q = problem.input("q", format, rows, dimension);
    const Tensor &k = problem.input("k", format, rows, dimension);
    const Tensor &v = problem.input("v", format, rows, dimension);
    const Tensor &d_o = problem.input("d_o", format, rows, dimension);
    const Tensor &delta = problem.input("delta", FP32, rows, 1);
    Tensor &log_sum = problem.add("log_sum", FP32, rows, 1);
    log_sum.fill<float>([=](uint32_t row) { return std::log2(length) + random_between(0, row, 0, 1); });

    const double scale = 1 / std::sqrt(dimension);
    auto probability = [=, &q, &k, &log_sum](size_t query, size_t key) {
        return causal && key > query ? 0 : std::exp(scale * dot(q, query, k, key)) / std::exp2(log_sum(query, 0));
    };
    auto d_score = [=, &v, &d_o, &delta](size_t query, size_t key) {
        return scale * probability(query, key) * (dot(d_o, query, v, key) - delta(query, 0));
    };
    // Each gradient is a sum of another tensor's rows in the same head, with `weight(own row, other row)`.
    auto gradient = [&](const char *name, const Tensor &summed, auto weight) {
        problem.output(name, format, rows, dimension, [=, &summed](size_t row, size_t column) {
            size_t first = row - row % length;
            double sum = 0;
            for (size_t other = first; other < first + length; other++)
                sum += weight(row, other) * summed(other, column);
            return sum;
        });
    };
    gradient("d_q", k, d_score);
    gradient("d_k", q, [=](size_t key, size_t query) { return d_score(query, key); });
    gradient("d_v", d_o, [=](size_t key, size_t query) { return probability(query, key); });
}

// Layer norm if `centred`, else RMS norm.
inline void norm(Problem &problem, Format format, int rows, int columns, bool centred) {
    const Tensor &x = problem.input("x", format, rows, columns);
    const Tensor &weight = problem.input("weight", format, 1, columns);
    const Tensor &bias = problem.input("bias", format, 1, columns);
    problem.output("y", format, rows, columns, [=, &x, &weight, &bias](size_t row, size_t column) {
        double mean = 0;
        for (int i = 0; centred && i < columns; i++) mean += x(row, i) / columns;
        double variance = dot(x, row, x, row) / columns - mean * mean;
        double scaled = (x(row, column) - mean) / std::sqrt(variance) * weight(0, column);
        return centred ? scaled + bias(0, column) : scaled;
    });
}

inline void softmax(Problem &problem, Format format, int rows, int columns) {
    const Tensor &x = problem.input("x", format, rows, columns);
    problem.output("y", format, rows, columns, [&](size_t row, size_t column) {
        double sum = 0;
        for (size_t i = 0; i < x.columns; i++) sum += std::exp(x(row, i));
        return std::exp(x(row, column)) / sum;
    });
}

// y = SiLU(gate) × x
inline void swiglu(Problem &problem, Format format, int rows, int columns) {
    const Tensor &x = problem.input("x", format, rows, columns);
    const Tensor &gate = problem.input("gate", format, rows, columns);
    problem.output("y", format, rows, columns, [&](size_t row, size_t column) {
        return gate(row, column) / (1 + std::exp(-gate(row, column))) * x(row, column);
    });
}

// Sets up a problem, and returns what launches its kernels.
using Launcher = std::function<void()>;
using Case = std::function<Launcher(Problem &)>;

// Runs a case twice, so that the second run finds the caches as a loop would leave them, and checks its result.
inline bool run_case(const Case &set_up) {
    Problem problem;
    Launcher launch = set_up(problem);
    for (int run = 0; run < 2; run++) {
        launch();
        CUDA(cudaGetLastError());
        CUDA(cudaDeviceSynchronize());
    }
    return problem.is_solved();
}

}  // namespace ai
